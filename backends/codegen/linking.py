"""Turns a scheduled graph, with its branches and loops, into one list of steps over one arena."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, cast

from ...ir.errors import IRError
from ...ir.graph import Graph, Node, Value
from ...ir.loops import Loop
from ...ir.primitives import ASSIGN, COND, FUSED, LOOP, MEASURE, fused_nodes
from ...ir.sizes import divides, resolve
from ...ir.types import ALIGNMENT, sizes_given
from ...passes.planning.memory import STEPS, arena_offset, arena_size, owners, room
from ..runtime.executable import Copy, Count, Jump, Kernel, Measure, Place, Step
from ..runtime.transfers import Start, Wait
from ..runtime.undo import Save
from .persistent import recipe_for
from .undo_records import window_of


class Linker:
    """A body's own values lie after those of the graph around it, and its results go straight to where they are due.

    Kernels take each buffer to start at a multiple of `alignment`.
    """

    def __init__(
        self, graph: Graph, arguments: int, kernels: Iterable[tuple[Kernel, list[Value]]], alignment: int
    ) -> None:
        nodes, self._alignment = fused_nodes(graph), alignment
        self.steps: list[Step[Any]] = []
        self.stores: list[int] = []
        self._ends: dict[int, None] = {}
        self._under_way: dict[Node, int] = {}  # the collectives that nothing has waited for, with their steps
        self._persistent: dict[Value, int] = {}
        self._kernels: dict[Node, list[tuple[Kernel, list[Value]]]] = defaultdict(list)
        for kernel, buffers in kernels:
            self._kernels[nodes[kernel.node]].append((kernel, buffers))
        passed = [*graph.inputs[:arguments], *(value for value in graph.outputs if value.node.prim is not ASSIGN)]
        self._places = {value: Place(False, 1 + number, 0) for number, value in enumerate(passed)}
        self.state = {self._place(node.operands[0]) for node in graph.ordered(ASSIGN)}  # which the caller sees
        self._known = set(sizes_given([value.type for value in graph.inputs], [value.shape for value in graph.inputs]))
        self._link(graph, 0)
        self.arena_ends = list(self._ends)
        self.persistent = recipe_for(graph, graph.inputs[arguments:], list(self._persistent))

    def _place(self, value: Value) -> Place:
        return self._places.get(value) or Place(True, self._persistent.setdefault(value, len(self._persistent)), 0)

    def _link(self, graph: Graph, start: int) -> None:
        whole, order = start + arena_size(graph), graph.ordered(*STEPS, MEASURE)
        self._reach(whole)
        owner = owners(graph, order)
        # What lies after the graph's values must not move when a size is forgotten, as it is when a loop comes round.
        unmeasured = {node.attrs["name"]: 0 for node in order if node.prim is MEASURE}
        for node in order:
            end = resolve(whole, unmeasured) if unmeasured else whole
            for value in node.results:
                if (offset := arena_offset(value)) is not None:
                    self._places[value] = Place(False, 0, start + offset)
                elif value in owner:
                    self._places[value] = self._place(owner[value])
            self._wait_before(node)
            if node.prim.communicates:
                self._start(graph, node)
            elif node.prim is MEASURE:
                self._measure(node, end)
                unmeasured.pop(node.attrs["name"], None)
            elif node.prim is FUSED:
                self._launch(node, end)
            elif node.prim is COND:
                self._branch(node, end)
            else:
                (self._loop if node.prim is LOOP else self._while)(node, end)
        self._wait_for(self._under_way)
        for node in graph.ordered(ASSIGN):
            state, value = node.operands
            self._copy(value, self._place(value), self._place(state), node.attrs.get("logged", False))

    def _start(self, graph: Graph, node: Node) -> None:
        self._check_sizes(node)
        values = [*node.operands, *node.results]
        attrs = {name: each for name, each in node.attrs.items() if name not in ("in_place", "offsets")}
        start = Start(node.prim.name, attrs, [value.type for value in values], node.origin, overlaps=True)
        self._under_way[node] = len(self.steps)
        self.steps.append(Step(start, list(map(self._place, values))))
        if not all(map(graph.users, node.results)):  # the room of a result that nothing reads is free at once
            self._wait_for([node])

    def _wait_before(self, node: Node) -> None:
        """No collective may be under way across a jump or a change of sizes, or fail after a store into the state."""
        if not self._under_way:
            return
        if (node.prim is FUSED or node.prim.communicates) and self.state.isdisjoint(map(self._place, node.results)):
            self._wait_for([value.node for value in node.operands])
        else:
            self._wait_for(self._under_way)

    def _wait_for(self, nodes: Iterable[Node]) -> None:
        """They end in the order in which they have started."""
        last = max((self._under_way.get(node, -1) for node in nodes), default=-1)
        for node, number in [*self._under_way.items()]:
            if number == last == len(self.steps) - 1:  # nothing runs beside it, so another thread would only add time
                start, places = self.steps[number]
                self.steps[number] = Step(cast(Start, start)._replace(overlaps=False), places)
            elif number <= last:
                self.steps.append(Step(Wait(number), []))
            else:
                return
            del self._under_way[node]

    def _check_sizes(self, node: Node) -> None:
        if unknown := node.symbols - self._known:
            raise IRError(f"needs the size {min(unknown)} before an input or a measure gives it.").at(node.origin)

    def _launch(self, node: Node, end: int) -> None:
        self._check_sizes(node)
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
        state = {place: value for place, value in written.items() if place in self.state}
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

    def _while(self, node: Node, start: int) -> None:
        """The state lies where the results are due, and the body assigns to it there."""
        test, operands = Place(False, 0, start), list(map(self._place, node.operands))
        homes = [test, *map(self._place, node.results)]
        for value, source, home in zip(node.operands, operands, homes, strict=False):
            self._copy(value, source, home)
        top = self._reserve()
        self._enter(node.attrs["body"], [*homes[1:], *operands[len(homes) :]], homes, start + ALIGNMENT)
        self.steps.append(Step(Jump(top), []))
        self.steps[top] = Step(Jump(len(self.steps)), [test])

    def _loop(self, node: Node, start: int) -> None:
        """As for a `while`. The rows stay in their stacks, at places that move with the counter, which starts at 1."""
        loop, counter, free = Loop.of(node), Place(False, 0, start), start + ALIGNMENT
        carried, homes = len(loop.state), list(map(self._place, node.results))
        for value, home in zip(loop.state, homes, strict=False):
            self._copy(value, self._place(value), home)
        self.steps.append(Step(Count(0, 0), [counter]))
        entry = self._reserve()

        rows = [*loop.split(loop.body.inputs)[1], *loop.outputs[carried:]]
        stacks = [*map(self._place, loop.stacks), *homes[carried:]]
        in_stacks, places = [], []
        for row, stack in zip(rows, stacks, strict=True):
            size = row.type.nbytes
            first, stride = (loop.count * size, -size) if loop.reverse else (-size, size)
            in_stacks.append(stack._replace(offset=stack.offset + first, moves=(*stack.moves, (start, stride))))
            if row.type.size == 1 or divides(self._alignment, size):
                places.append(in_stacks[-1])
            else:  # kernels get a copy
                places.append(Place(False, 0, free))
                free += room(row)
        sliced, triples = len(loop.stacks), list(zip(rows, in_stacks, places, strict=True))
        for row, in_stack, place in triples[:sliced]:
            self._copy(row, in_stack, place)
        inputs = [*homes[:carried], *places[:sliced], *map(self._place, loop.fixed)]
        self._enter(loop.body, inputs, [*homes[:carried], *places[sliced:]], free)
        for row, in_stack, place in triples[sliced:]:
            self._copy(row, place, in_stack)
        self.steps[entry] = Step(Jump(len(self.steps)), [])
        self.steps.append(Step(Count(entry + 1, loop.count), [counter]))

    def _reserve(self) -> int:
        self.steps.append(Step(Jump(0), []))
        return len(self.steps) - 1

    def _copy(self, value: Value, source: Place, target: Place, is_logged: bool = False) -> None:
        if value.type.size and source != target:
            self._add(Step(Copy(value.type.nbytes), [source, target]), {target: value}, is_logged)
