"""Moves a guard against NaN from an attention's weights to its result.

PyTorch's exporters write `where(isnan(p), 0, p) @ v`, so that a query which sees no key gives zeros. With the guard
behind the product, the attention can be fused.
"""

from ...ir import primitives as prims
from ...ir.builder import terms
from ...ir.graph import Graph, Value
from ...ir.index import span
from .constant_folding import constant
from .softmax import Element, softmax_input


def move_nan_guards(graph: Graph) -> None:
    """A softmax's row is all NaN or has none. Where it is, the result is `0 * v`, summed: 0, unless v is not finite.

    A result that is NaN for another reason has such a v, and so it stays NaN.
    """
    for node in graph.ordered(prims.MATMUL):
        if (unguarded := _guarded_softmax(node.operands[0])) and not node.attrs:
            weights, v = terms(graph, node, [unguarded, node.operands[1]])
            result, axis = weights @ v, len(v.shape) - 2
            blank = (v * 0).reduce([axis]).reshape((*v.shape[:axis], 1, v.shape[-1]))
            graph.replace(node, result.where(result.equals(result), blank).value)
    graph.sweep()


def _guarded_softmax(value: Value) -> Value | None:
    if value.node.prim is not prims.SELECT:
        return None
    test, fill, weights = value.node.operands
    is_nan = test.node.prim is prims.NOT_EQUAL and all(each is weights for each in test.node.operands)
    if not is_nan or (zero := constant(fill)) is None or zero.any() or weights.type != value.type:
        return None
    at = span("s", weights.shape)
    return weights if at[-1].vars and softmax_input(Element(weights, at), *at[-1].vars) else None
