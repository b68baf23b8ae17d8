"""Keeps the gradient of a large embedding table as the few rows that were looked up."""

import math

from ...ir.builder import terms
from ...ir.graph import Graph
from ...ir.primitive import Kind
from ...ir.primitives import BROADCAST, GATHER, SCATTER
from ...ir.sizes import size_hint

LARGE_TABLE = 1 << 18  # elements
SHORTEST_ROW = 8
SPARSE = 4  # rows of the table for each update, at least


def compact_scatters(graph: Graph) -> None:
    """Turns a scatter of few rows into a filled table into a gather from a small one, which fuses into its readers.

    Each row of the large table gets the number of its last update, or else that of a spare row. The updates are
    combined in their own order, so every bit stays the same.
    """
    for node in graph.ordered(SCATTER):
        base, rows, updates = terms(graph, node, node.operands)
        fill, count = base.value.node, rows.shape[0]
        if node.attrs["depth"] != 1 or fill.prim is not BROADCAST or fill.operands[0].type.size != 1:
            continue
        height, width = size_hint(base.shape[0]), size_hint(math.prod(base.shape[1:]))
        is_sparse = height >= SPARSE * size_hint(count) and width >= SHORTEST_ROW and height * width >= LARGE_TABLE
        if is_sparse and all(user.prim.kind in (Kind.MAP, Kind.REDUCTION) for user in graph.users(node.result)):
            numbers = rows.iota(count)
            places = numbers.full(count, base.shape[:1]).apply(SCATTER, rows, numbers, depth=1, op="set")
            small = base.of(fill.operands[0]).broadcast((count + 1, *base.shape[1:]))
            small = small.apply(SCATTER, places.apply(GATHER, rows, axis=0), updates, **node.attrs)
            graph.replace(node, small.apply(GATHER, places, axis=0).value)
