"""Shares the time of each kernel among the operators in it, and adds that up by operator, by Cell and by line."""

import linecache
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from ..ir.errors import Origin
from ..ir.graph import Node
from ..ir.index import free_vars, span
from ..ir.primitive import Kind
from ..ir.primitives import CONST, RESHAPE
from ..ir.sizes import Values, resolve, size_hint
from ..passes.planning.fusion import operand_reads

K = TypeVar("K")
Times = Mapping[Origin, float]

ORDERED_COST = 32  # for each element of a sort, a scan or a scatter, whose steps wait for each other


def shares(kernel: Node, sizes: Values) -> dict[Origin, float]:
    """Returns fractions that add up to 1. They follow the arithmetic, or in a kernel that has none, the moves."""
    nodes = kernel.attrs["body"].ordered()
    work = {node: _arithmetic(node, sizes) for node in nodes}
    if not any(work.values()):
        work = {node: int(node.prim not in (CONST, RESHAPE)) for node in nodes}
    if not (total := sum(work.values())):
        return {kernel.origin: 1}
    return added_up((node.origin, amount / total) for node, amount in work.items() if amount)


def _arithmetic(node: Node, sizes: Values) -> int:
    """Estimates the instructions that a node takes, as fusion does."""

    def count(extents: Iterable[int]) -> int:
        return math.prod(size_hint(resolve(extent, sizes)) for extent in extents)

    shape = node.results[0].shape
    if node.prim.kind is Kind.ORDERED:
        return ORDERED_COST * count(shape)
    if not node.prim.kind.has_inner_loops:
        return node.prim.cost * count(shape)
    at = span("i", shape)
    loops = [free_vars([*at, *position]) for _, position in operand_reads(node, at)]
    return max((count(var.extent for var in each) for each in loops), default=0)


def added_up(pairs: Iterable[tuple[K, float]]) -> dict[K, float]:
    """Returns the sum for each key, the largest first."""
    sums: dict[K, float] = defaultdict(float)
    for key, amount in pairs:
        sums[key] += amount
    return dict(sorted(sums.items(), key=lambda item: -item[1]))


def by_operator(times: Times) -> dict[str, float]:
    return added_up((origin.operator or "(no operator)", time) for origin, time in times.items())


def by_line(times: Times) -> dict[str, float]:
    return added_up((_line(origin), time) for origin, time in times.items())


def _line(origin: Origin) -> str:
    """An origin that was read from text has no function, and its file may be another one by now."""
    if not origin.line:
        return "(no line)"
    code = linecache.getline(origin.file, origin.line).strip() if origin.function else ""
    return f"{origin.place}  {code}".rstrip()


def by_cell(times: Times, joins_blocks: bool) -> dict[tuple[str, ...], float]:
    """A Cell's time includes that of the Cells in it, which follow it. A path has the names of attributes.

    With `joins_blocks`, numbered Cells that hold others count as one, as in `layers.*.mlp`.
    """
    paths = {origin: tuple(filter(None, origin.scope.split("."))) for origin in times}
    if joins_blocks:
        blocks = {path[:end] for path in paths.values() for end in range(1, len(path)) if path[end - 1].isdecimal()}
        paths = {
            origin: tuple("*" if path[: place + 1] in blocks else name for place, name in enumerate(path))
            for origin, path in paths.items()
        }
    totals = added_up((path[:end], times[origin]) for origin, path in paths.items() for end in range(1, len(path) + 1))

    def rank(path: tuple[str, ...]) -> list[tuple[float, str]]:
        return [(-totals[path[: place + 1]], name) for place, name in enumerate(path)]

    # `layers.*` adds nothing to `layers`, unless that holds other things too.
    kept = [path for path in totals if path[-1] != "*" or totals[path] != totals.get(path[:-1])]
    return {path: totals[path] for path in sorted(kept, key=rank)}
