"""Prepares long scatters for threads that apply their updates in any order, with atomic instructions."""

import math
from collections.abc import Callable

from ...ir.builder import Term, terms
from ...ir.graph import Graph
from ...ir.primitives import GATHER, MAXIMUM, MINIMUM, SCATTER
from ...ir.sizes import Size, at_most, size_hint
from ...ir.types import F32, FLOATS, I32, I64

SPARSE = 4  # rows for each update, from which a scatter costs less than a pass over all of them


def make_scatters_atomic(graph: Graph, in_order: Callable[[int], bool]) -> None:
    # `in_order` tells, from the number of its updates, whether the target leaves a scatter as it is.
    for node in graph.ordered(SCATTER):
        base, rows, updates = terms(graph, node, node.operands)
        if in_order(rows.value.type.size):
            continue
        if node.attrs["op"] == "set":
            graph.replace(node, _last_update_wins(base, rows, updates, node.attrs["depth"]).value)
        elif base.dtype.itemsize < 4:  # there are no atomics for these; integers wrap alike in a wider total
            wide = F32 if base.dtype in FLOATS else I32
            total = base.cast(wide).apply(SCATTER, rows, updates.cast(wide), **node.attrs)
            graph.replace(node, total.cast(base.dtype).value)


def _last_update_wins(base: Term, rows: Term, updates: Term, depth: int) -> Term:
    """Each row takes the update that has the highest number among its own.

    If most rows stay as they are, it remains a scatter, which can be in place. Its updates for one row are then equal.
    """
    count, places = rows.value.type.size, math.prod(base.shape[:depth])
    numbers = rows.iota(count).cast(I32 if at_most(count, 2**31 - 1) else I64)
    winners = numbers.full(-1, base.shape[:depth]).apply(SCATTER, rows, numbers, depth=depth, op="maximum")
    if size_hint(places) < SPARSE * size_hint(count):
        aligned = winners.reshape(winners.shape + (1,) * (len(base.shape) - depth))
        return base.where(aligned < 0, updates.apply(GATHER, winners.cast(I64), axis=0))
    if not isinstance(count, Size) and count**2 < size_hint(places):  # comparing all pairs costs less than the table
        clamped = rows.apply(MINIMUM, places - 1).apply(MAXIMUM, 0)
        last = numbers.where(clamped.reshape([count, 1]).equals(clamped), 0).reduce([1], "maximum")
    else:
        last = winners.reshape([places]).apply(GATHER, rows, axis=0)
    return base.apply(SCATTER, rows, updates.apply(GATHER, last.cast(I64), axis=0), depth=depth, op="set")
