"""Places the values that pass between kernels in one arena, where a dead value's room is used again."""

import bisect
from collections import defaultdict

from ..ir.graph import Graph, Node, Value
from ..ir.primitives import CONTROL, FUSED
from ..ir.types import ALIGNMENT

STEPS = (FUSED, *CONTROL)  # the nodes that write values while a program runs


def lifetimes(graph: Graph, order: list[Node]) -> list[tuple[list[Value], list[Value]]]:
    """For each node, the arena values that it writes, and those that nothing reads after it."""
    outputs = set(graph.outputs)
    born = [[value for value in node.results if value not in outputs] if node.prim in STEPS else [] for node in order]
    last = {value: step for step, values in enumerate(born) for value in values}
    last |= {value: step for step, node in enumerate(order) for value in node.operands if value in last}
    dying: dict[int, list[Value]] = defaultdict(list)
    for value, step in last.items():
        dying[step].append(value)
    return [(values, dying[step]) for step, values in enumerate(born)]


def plan_memory(graph: Graph) -> None:
    order = graph.ordered(*STEPS)
    arena = _Arena()
    offsets: dict[Value, int] = {}
    for kernel, (born, dying) in zip(order, lifetimes(graph, order), strict=True):
        offsets |= {value: arena.take(room(value)) for value in born}
        graph.set_attrs(kernel, offsets=tuple(offsets.get(value) for value in kernel.results))
        for value in dying:
            arena.give_back(offsets[value], room(value))


def arena_offset(value: Value) -> int | None:
    return value.node.attrs["offsets"][value.position] if value.node.prim in STEPS else None


def arena_size(graph: Graph) -> int:
    placed = [(arena_offset(value), value) for node in graph.operations() for value in node.results]
    return max((offset + room(value) for offset, value in placed if offset is not None), default=0)


def room(value: Value) -> int:
    return -(-max(value.type.nbytes, 1) // ALIGNMENT) * ALIGNMENT


class _Arena:
    """Best fit over a sorted list of gaps. The last gap has no end."""

    def __init__(self) -> None:
        self.gaps = [(0, 1 << 80)]

    def take(self, size: int) -> int:
        _, i = min((end - start, i) for i, (start, end) in enumerate(self.gaps) if end - start >= size)
        start, end = self.gaps[i]
        self.gaps[i : i + 1] = [(start + size, end)] if start + size < end else []
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        i = bisect.bisect(self.gaps, (start, end))
        if self.gaps[i][0] == end:
            end = self.gaps.pop(i)[1]
        if i and self.gaps[i - 1][1] == start:
            i -= 1
            start = self.gaps.pop(i)[0]
        self.gaps.insert(i, (start, end))
