"""Tile folding. The tracer has turned each tile's multiples into literals, since the result's shape needs them."""

from ...ir.graph import Graph
from ...ir.primitives import BROADCAST, RESHAPE, TILE


def fold_tiles(graph: Graph) -> None:
    """Merges a tile of a tile, drops one that repeats nothing, and makes one of size-1 axes a broadcast.

    What is left becomes a modulo in its reader's index.
    """
    for node in graph.ordered(TILE):
        (x,), multiples = node.operands, node.attrs["multiples"]
        # Multiples that outnumber the axes put a reshape, which adds axes in front, between two tiles.
        inner = x.node.operands[0] if x.node.prim is RESHAPE else x
        added = (1,) * (x.type.rank - inner.type.rank)
        if inner.node.prim is TILE and x.shape == added + inner.shape:
            multiples = tuple(a * b for a, b in zip(added + inner.node.attrs["multiples"], multiples, strict=True))
            (x,) = inner.node.operands
            x = graph.add(RESHAPE, x, like=node, shape=added + x.shape) if added else x
            graph.rewrite(node, TILE, [x], multiples=multiples)
    for node in graph.ordered(TILE):
        (x,), multiples = node.operands, node.attrs["multiples"]
        if all(m == 1 for m in multiples):
            graph.replace(node, x)
        elif all(1 in pair for pair in zip(multiples, x.shape, strict=True)):
            graph.rewrite(node, BROADCAST, [x], shape=node.result.shape)
