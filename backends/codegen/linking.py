"""Turns a scheduled graph, with its branches and loops, into one list of steps over one arena."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...ir.errors import IRError
from ...ir.frozen import FrozenGraph
from ...ir.graph import Graph, Node, Value, extract
from ...ir.interpreter import evaluate
from ...ir.parser import thaw
from ...ir.primitives import ASSIGN, COND, CONST, CONTROL, FUSED, MEASURE, PREPARE, fused_nodes, regions
from ...ir.printer import freeze
from ...ir.types import ALIGNMENT, sizes_given
from ...passes.planning.memory import arena_offset, arena_size, owners, room
from ..runtime.buffers import aligned_copies
from ..runtime.executable import Copy, Jump, Kernel, Measure, Place, Step
from ..runtime.slots import Slot
from ..runtime.undo import Save
from .undo_records import window_of


class Linker:
    """A body's own values lie after those of the graph around it, and its results go straight to where they are due."""

    def __init__(self, graph: Graph, arguments: int, kernels: Iterable[tuple[Kernel, list[Value]]]) -> None:
        nodes = fused_nodes(graph)
        self.steps: list[Step[Any]] = []
        self.stores: list[int] = []
        self._ends: dict[int, None] = {}
        self.persistent = PersistentArrays(graph, graph.inputs[arguments:])
        self._kernels: dict[Node, list[tuple[Kernel, list[Value]]]] = defaultdict(list)
        for kernel, buffers in kernels:
            self._kernels[nodes[kernel.node]].append((kernel, buffers))
        passed = [*graph.inputs[:arguments], *(value for value in graph.outputs if value.node.prim is not ASSIGN)]
        self._places = {value: Place(False, 1 + number, 0) for number, value in enumerate(passed)}
        self._state = {self._place(node.operands[0]) for node in graph.ordered(ASSIGN)}  # which the caller sees
        self._known = set(sizes_given([value.type for value in graph.inputs], [value.shape for value in graph.inputs]))
        self._link(graph, 0)
        self.arena_ends = list(self._ends)

    def _place(self, value: Value) -> Place:
        return self._places.get(value) or Place(True, self.persistent.number(value), 0)

    def _link(self, graph: Graph, start: int) -> None:
        end, order = start + arena_size(graph), graph.ordered(FUSED, MEASURE, *CONTROL)
        self._reach(end)
        owner = owners(graph, order)
        for node in order:
            for value in node.results:
                if (offset := arena_offset(value)) is not None:
                    self._places[value] = Place(False, 0, start + offset)
                elif value in owner:
                    self._places[value] = self._place(owner[value])
            if node.prim is MEASURE:
                self._measure(node, end)
            elif node.prim is FUSED:
                self._launch(node, end)
            else:
                (self._branch if node.prim is COND else self._loop)(node, end)
        for node in graph.ordered(ASSIGN):
            state, value = node.operands
            self._copy(value, self._place(value), self._place(state), node.attrs.get("logged", False))

    def _launch(self, node: Node, end: int) -> None:
        if unknown := node.symbols - self._known:
            raise IRError(f"needs the size {min(unknown)} before an input or a measure gives it.").at(node.origin)
        kernels, logged = self._kernels[node], node.attrs.get("logged")
        written = dict.fromkeys(value for _, buffers in kernels for value in buffers if value.node is node)
        record = [value for value in written if value not in node.results]  # its `record_parts`
        self._lay_out(record, end)
        for kernel, buffers in kernels:
            step = Step(kernel, list(map(self._place, buffers)))
            if logged == "windows":
                self.steps.append(step)
            else:
                self._add(step, {self._place(each): each for each in buffers if each.node is node}, bool(logged))
            if record and record[-1] in buffers:
                save = Save(room(record[0]) + record[1].type.nbytes, window_of(node))
                self.steps.append(Step(save, [self._place(node.result), self._place(record[0])]))

    def _lay_out(self, values: Iterable[Value], start: int) -> None:
        for value in values:
            self._places[value] = Place(False, 0, start)
            start += room(value)
        self._reach(start)

    def _add(self, step: Step[Any], written: dict[Place, Value], is_logged: bool) -> None:
        state = {place: value for place, value in written.items() if place in self._state}
        if is_logged:
            self.steps += [Step(Save(value.type.nbytes, None), [place, place]) for place, value in state.items()]
        elif state:
            self.stores.append(len(self.steps))
        self.steps.append(step)

    def _reach(self, end: int) -> None:
        self._ends[end] = None

    def _measure(self, node: Node, end: int) -> None:
        spare = Place(False, 0, end)
        self._reach(end + ALIGNMENT)
        self._copy(node.operands[0], self._place(node.operands[0]), spare)
        self.steps.append(Step(Measure(node.attrs["name"]), [spare]))
        self._known.add(node.attrs["name"])

    def _enter(self, body: Graph, inputs: Sequence[Place], outputs: Sequence[Place], start: int) -> None:
        """An input that the body assigns to moves to the place of that output, unless it lies there already."""
        self._places.update(zip((*body.inputs, *body.outputs), (*inputs, *outputs), strict=True))
        for node in body.ordered(ASSIGN):
            state = node.operands[0]
            self._copy(state, self._places[state], self._places[node.result])
            self._places[state] = self._places[node.result]
        self._link(body, start)

    def _branch(self, node: Node, start: int) -> None:
        (test, *operands), results = map(self._place, node.operands), list(map(self._place, node.results))
        first = self._reserve()
        self._enter(node.attrs["then"], operands, results, start)
        second = self._reserve()
        self._enter(node.attrs["otherwise"], operands, results, start)
        self.steps[first] = Step(Jump(second + 1), [test])
        self.steps[second] = Step(Jump(len(self.steps)), [])

    def _loop(self, node: Node, start: int) -> None:
        """The state lies where the results are due, and the body assigns to it there."""
        test, operands = Place(False, 0, start), list(map(self._place, node.operands))
        homes = [test, *map(self._place, node.results)]
        for value, source, home in zip(node.operands, operands, homes, strict=False):
            self._copy(value, source, home)
        top = self._reserve()
        self._enter(node.attrs["body"], [*homes[1:], *operands[len(homes) :]], homes, start + ALIGNMENT)
        self.steps.append(Step(Jump(top), []))
        self.steps[top] = Step(Jump(len(self.steps)), [test])

    def _reserve(self) -> int:
        self.steps.append(Step(Jump(0), []))
        return len(self.steps) - 1

    def _copy(self, value: Value, source: Place, target: Place, is_logged: bool = False) -> None:
        if value.type.size and source != target:
            self._add(Step(Copy(value.type.nbytes), [source, target]), {target: value}, is_logged)


class PersistentArrays:
    """An Executable's `persistent`. It prepares weights again only when one of their sources has a new version."""

    def __init__(self, graph: Graph, inputs: list[Value]) -> None:
        self.inputs, self.nodes = inputs, [node for each in regions(graph) for node in each.ordered(CONST, PREPARE)]
        self.numbers: dict[Value, int] = {}  # of those that steps read
        self.computed: dict[Node, tuple[list[object], list[np.ndarray], object]] = {}

    def frozen(self) -> FrozenGraph:
        return freeze(extract(self.nodes, list(self.numbers), self.inputs)[0])

    @staticmethod
    def thawed(frozen: FrozenGraph) -> "PersistentArrays":
        persistent = PersistentArrays(graph := thaw(frozen), graph.inputs)
        persistent.numbers = {value: number for number, value in enumerate(graph.outputs)}
        return persistent

    def number(self, value: Value) -> int:
        return self.numbers.setdefault(value, len(self.numbers))

    def __call__(self, slots: Sequence[Slot]) -> list[int | np.ndarray]:
        sources = dict(zip(self.inputs, slots, strict=True))
        known: dict[Value, Any] = {value: slot.array for value, slot in sources.items()}
        for node in self.nodes:
            versions = [
                sources[each].version if each in sources else self.computed[each.node][2] for each in node.operands
            ]
            last = self.computed.get(node)
            if last is None or versions != last[0]:
                results = evaluate(node, [np.asarray(known[operand]) for operand in node.operands])
                last = self.computed[node] = versions, aligned_copies(results), object()
            known.update(zip(node.results, last[1], strict=True))
        known.update({value: number for number, value in enumerate(self.inputs)})
        return [known[value] for value in self.numbers]
