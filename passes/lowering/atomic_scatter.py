"""Prepares long scatters for threads that apply their updates in any order, with atomic instructions."""

from collections.abc import Callable

from ...ir.builder import Term, terms
from ...ir.graph import Graph
from ...ir.primitives import GATHER, SCATTER
from ...ir.sizes import at_most
from ...ir.types import F32, FLOATS, I32, I64


def make_scatters_atomic(graph: Graph, in_order: Callable[[int], bool]) -> None:
    """`in_order` tells, from the number of its updates, whether the target leaves a scatter as it is."""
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
    """Each row finds the highest number among its updates, and then gathers that update."""
    count = rows.value.type.size
    numbers = rows.iota(count).cast(I32 if at_most(count, 2**31 - 1) else I64)
    winners = numbers.full(-1, base.shape[:depth]).apply(SCATTER, rows, numbers, depth=depth, op="maximum")
    aligned = winners.reshape(winners.shape + (1,) * (len(base.shape) - depth))
    return base.where(aligned < 0, updates.apply(GATHER, winners.cast(I64), axis=0))
