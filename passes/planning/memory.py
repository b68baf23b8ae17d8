"""The memory plan: how long each value lives, and where it lies."""

import bisect
import functools
import itertools
from collections import defaultdict

from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.primitives import ASSIGN, COLLECTIVES, CONTROL, FUSED, MEASURE
from ...ir.sizes import Size, content, divides, maximum
from ...ir.types import ALIGNMENT

STEPS = (FUSED, *CONTROL, *COLLECTIVES)  # the nodes that write values while a program runs


def overwritten(node: Node) -> list[tuple[Value, Value]]:
    """Each result that takes over an operand's memory, with that operand."""
    pairs = zip(node.results, node.attrs.get("in_place", ()), strict=False)
    return [(result, node.operands[number]) for result, number in pairs if number is not None]


def owners(graph: Graph, order: list[Node]) -> dict[Value, Value]:
    """For values that follow each other in one piece of memory, the one whose place they all have.

    That is the first of them, unless it is no input and the last is an output.
    """
    first: dict[Value, Value] = {}
    for node in order:
        for result, operand in overwritten(node):
            first[result] = first.setdefault(operand, operand)
    last = {first[value]: value for value in graph.outputs if value in first and first[value].node.prim is not INPUT}
    return {value: last.get(owner, owner) for value, owner in first.items()}


def lifetimes(graph: Graph, order: list[Node]) -> list[tuple[list[Value], list[Value]]]:
    """For each node, the values that it takes room in the arena for, and those whose room is free after it."""
    owner = owners(graph, order)
    elsewhere = {*graph.outputs, *(value for value in owner if owner[value] is not value)}
    born = [[value for value in node.results if value not in elsewhere] if node.prim in STEPS else [] for node in order]
    last = {value: step for step, values in enumerate(born) for value in values}
    for step, node in enumerate(order):
        for operand in node.operands:
            if (value := owner.get(operand, operand)) in last:
                last[value] = max(last[value], len(order) - 1 if node.prim is ASSIGN else step)
    dying: dict[int, list[Value]] = defaultdict(list)
    for value, step in last.items():
        dying[step].append(value)
    return [(values, dying[step]) for step, values in enumerate(born)]


def plan_memory(graph: Graph) -> None:
    """Places the values that pass between kernels in one arena, where a dead value's room is used again.

    Values that grow alike with the run-time sizes share a region, which is planned in units of that growth.

    Regions lie in the order of their first use, so no value's place depends on a size that is measured after it.
    """
    order = graph.ordered(*STEPS, MEASURE, ASSIGN)
    regions: dict[int, _Region] = defaultdict(_Region)
    places: dict[Value, tuple[int, int, int]] = {}
    for born, dying in lifetimes(graph, order):
        for value in born:
            unit, count = _in_units(value)
            places[value] = unit, regions[unit].take(count), count
        for value in dying:
            unit, start, count = places[value]
            regions[unit].give_back(start, count)
    bases = itertools.accumulate((region.size * maximum(unit, 0) for unit, region in regions.items()), initial=0)
    base = dict(zip(regions, bases, strict=False))
    offsets = {value: base[unit] + start * maximum(unit, 0) for value, (unit, start, _) in places.items()}
    for node in order:
        if node.prim in STEPS:
            graph.set_attrs(node, offsets=tuple(offsets.get(value) for value in node.results))


def arena_offset(value: Value) -> int | None:
    return value.node.attrs["offsets"][value.position] if value.node.prim in STEPS else None


def arena_size(graph: Graph) -> int:
    """Where the last region ends."""
    ends: dict[int, list[int]] = defaultdict(list)
    for value in (value for node in graph.ordered(*STEPS) for value in node.results):
        if (offset := arena_offset(value)) is not None:
            unit, count = _in_units(value)
            ends[unit].append(offset + count * maximum(unit, 0))
    return functools.reduce(maximum, [*ends.values()][-1]) if ends else 0


def _in_units(value: Value) -> tuple[int, int]:
    """How its room grows with the run-time sizes, and how many times that it takes."""
    return room(value) // (count := content(room(value))), count


def room(value: Value) -> int:
    """Of a run-time size it is the growth that is rounded up, so that values which grow alike stay alike."""
    size = value.type.nbytes or 1
    step = content(size) if isinstance(size, Size) and not divides(ALIGNMENT, size) else 1
    return -(-(size // step) // ALIGNMENT) * ALIGNMENT * step


class _Region:
    """Best fit. Its gaps are listed by start, by end and by length, and the last one has no end."""

    def __init__(self) -> None:
        self.size = 0
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self._by_length: list[tuple[int, int]] = []
        self._open(0, 1 << 80)

    def take(self, size: int) -> int:
        _, start = self._by_length[bisect.bisect(self._by_length, (size,))]
        if start + size < (end := self._close(start)):
            self._open(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        end = self._close(start + size) if start + size in self._end_of else start + size
        if start in self._start_of:
            self._close(start := self._start_of[start])
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        self._end_of[start], self._start_of[end] = end, start
        bisect.insort(self._by_length, (end - start, start))

    def _close(self, start: int) -> int:
        del self._start_of[end := self._end_of.pop(start)]
        del self._by_length[bisect.bisect_left(self._by_length, (end - start, start))]
        return end
