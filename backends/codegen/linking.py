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
from ...ir.primitives import COND, CONST, CONTROL, FUSED, MEASURE, PREPARE, fused_nodes, regions
from ...ir.printer import freeze
from ...ir.types import ALIGNMENT, sizes_given
from ...passes.planning.memory import arena_offset, arena_size, room
from ..runtime.buffers import aligned_copies
from ..runtime.executable import Copy, Jump, Kernel, Measure, Place, Step
from ..runtime.slots import Slot


class Linker:
    """A body's own values lie after those of the graph around it, and its results go straight to where they are due."""

    def __init__(self, graph: Graph, slots: int, kernels: Iterable[tuple[Kernel, list[Value]]]) -> None:
        arguments, nodes = len(graph.inputs) - slots, fused_nodes(graph)
        self.steps: list[Step[Any]] = []
        self._ends: dict[int, None] = {}
        self.persistent = PersistentArrays(graph, graph.inputs[arguments:])
        self._kernels: dict[Node, list[tuple[Kernel, list[Value]]]] = defaultdict(list)
        for kernel, buffers in kernels:
            self._kernels[nodes[kernel.node]].append((kernel, buffers))
        passed = [*graph.inputs[:arguments], *graph.outputs]
        self._places = {value: Place(False, 1 + number, 0) for number, value in enumerate(passed)}
        self._known = set(sizes_given([value.type for value in graph.inputs], [value.shape for value in graph.inputs]))
        self._link(graph, 0)
        self.arena_ends = list(self._ends)

    def _place(self, value: Value) -> Place:
        return self._places.get(value) or Place(True, self.persistent.number(value), 0)

    def _link(self, graph: Graph, start: int) -> None:
        end = start + arena_size(graph)
        self._reach(end)
        for node in graph.ordered(FUSED, MEASURE, *CONTROL):
            for value in node.results:
                if (offset := arena_offset(value)) is not None:
                    self._places[value] = Place(False, 0, start + offset)
            if node.prim is MEASURE:
                self._measure(node, end)
            elif node.prim is FUSED:
                if unknown := node.symbols - self._known:
                    raise IRError(f"needs the size {min(unknown)} before an input or a measure gives it.").at(
                        node.origin
                    )
                self.steps += [Step(kernel, list(map(self._place, buffers))) for kernel, buffers in self._kernels[node]]
            else:
                (self._branch if node.prim is COND else self._loop)(node, end)

    def _reach(self, end: int) -> None:
        self._ends[end] = None

    def _measure(self, node: Node, end: int) -> None:
        spare = Place(False, 0, end)
        self._reach(end + ALIGNMENT)
        self._copy(node.operands, [self._place(node.operands[0])], [spare])
        self.steps.append(Step(Measure(node.attrs["name"]), [spare]))
        self._known.add(node.attrs["name"])

    def _enter(self, body: Graph, inputs: Sequence[Value], outputs: Iterable[Place], start: int) -> None:
        self._places.update(zip((*body.inputs, *body.outputs), (*map(self._place, inputs), *outputs), strict=True))
        self._link(body, start)

    def _branch(self, node: Node, start: int) -> None:
        (test, *operands), results = node.operands, list(map(self._place, node.results))
        first = self._reserve()
        self._enter(node.attrs["then"], operands, results, start)
        second = self._reserve()
        self._enter(node.attrs["otherwise"], operands, results, start)
        self.steps[first] = Step(Jump(second + 1), [self._place(test)])
        self.steps[second] = Step(Jump(len(self.steps)), [])

    def _loop(self, node: Node, start: int) -> None:
        """The body cannot write over the state that it reads, so it writes beside it, and that is copied."""
        body, state, due = node.attrs["body"], node.results, []
        for value in body.outputs:
            due.append(Place(False, 0, start))
            start += room(value)
        homes = [due[0], *map(self._place, state)]
        self._copy(body.outputs, list(map(self._place, node.operands[: len(homes)])), homes)
        top = self._reserve()
        self._enter(body, [*state, *node.operands[len(homes) :]], due, start)
        self._copy(state, due[1:], homes[1:])
        self.steps.append(Step(Jump(top), []))
        self.steps[top] = Step(Jump(len(self.steps)), [due[0]])

    def _reserve(self) -> int:
        self.steps.append(Step(Jump(0), []))
        return len(self.steps) - 1

    def _copy(self, values: Sequence[Value], sources: Sequence[Place], targets: Sequence[Place]) -> None:
        moves = zip(values, sources, targets, strict=True)
        self.steps += [Step(Copy(value.type.nbytes), places) for value, *places in moves if value.type.size]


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
        slots = [each if hasattr(each, "identity") else Slot(each) for each in slots]  # pyright: ignore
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
