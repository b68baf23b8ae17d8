"""Prepares long scatters for threads that apply their updates in any order, with atomic instructions."""

from collections.abc import Callable

import numpy as np

from ..ir.graph import Graph, Node, Value
from ..ir.primitives import BROADCAST, CAST, CONST, GATHER, IOTA, LESS, RESHAPE, SCATTER, SELECT
from ..ir.sizes import at_most
from ..ir.types import F32, FLOATS, I32, I64


def make_scatters_atomic(graph: Graph, in_order: Callable[[int], bool]) -> None:
    """`in_order` tells, from the number of its updates, whether the target leaves a scatter as it is."""
    for node in graph.ordered(SCATTER):
        base, rows, updates = node.operands
        if in_order(rows.type.size):
            continue
        if node.attrs["op"] == "set":
            graph.replace(node, _last_update_wins(graph, node))
        elif base.dtype.itemsize < 4:  # there are no atomics for these; integers wrap alike in a wider total
            wide = F32 if base.dtype in FLOATS else I32
            operands = graph.add(CAST, base, like=node, dtype=wide), graph.add(CAST, updates, like=node, dtype=wide)
            total = graph.add(SCATTER, operands[0], rows, operands[1], like=node, **node.attrs)
            graph.rewrite(node, CAST, [total], dtype=base.dtype)


def _last_update_wins(graph: Graph, node: Node) -> Value:
    """Each row finds the highest number among its updates, and then gathers that update."""
    (base, rows, updates), depth = node.operands, node.attrs["depth"]
    dtype = I32 if at_most(rows.type.size, 2**31 - 1) else I64
    numbers = graph.add(CAST, graph.add(IOTA, like=node, size=rows.type.size), like=node, dtype=dtype)
    none, zero = (graph.add(CONST, like=node, value=np.array(number, dtype)) for number in (-1, 0))
    start = graph.add(BROADCAST, none, like=node, shape=base.shape[:depth])
    winners = graph.add(SCATTER, start, rows, numbers, like=node, depth=depth, op="maximum")
    chosen = graph.add(GATHER, updates, graph.add(CAST, winners, like=node, dtype=I64), like=node, axis=0)
    aligned = graph.add(RESHAPE, winners, like=node, shape=winners.shape + (1,) * (base.type.rank - depth))
    return graph.add(SELECT, graph.add(LESS, aligned, zero, like=node), base, chosen, like=node)
