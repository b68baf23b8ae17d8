"""Where only one end of an order is read, as in `topk`, the CPU's heap need not sort the rest."""

from ...ir.graph import Graph
from ...ir.primitives import ARGSORT, SLICE
from ...ir.primitives.movement import with_item


def shorten_sorts(graph: Graph) -> None:
    for node in graph.ordered(ARGSORT):
        (user, *others), axis = graph.users(node.result), node.attrs["axis"]
        if others or user.prim is not SLICE or user.symbols or node.symbols or set(user.attrs["steps"]) != {1}:
            continue
        start, count, length = user.attrs["starts"][axis], user.result.shape[axis], node.result.shape[axis]
        if 0 < count < length and start in (0, length - count) and "count" not in node.attrs:
            order = graph.add(ARGSORT, *node.operands, like=node, axis=axis, count=-count if start else count)
            graph.rewrite(user, SLICE, [order], **user.attrs | {"starts": with_item(user.attrs["starts"], axis, 0)})
