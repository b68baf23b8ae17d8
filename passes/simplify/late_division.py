"""Moves the division of a hand-written softmax from behind the product with the values to before it.

With `p = exp(x - max(x))`, `(p @ v) / sum(p)` becomes `(p / sum(p)) @ v`, which is how attention is recognized.
"""

from collections.abc import Callable

from ...ir import primitives as prims
from ...ir.builder import terms
from ...ir.graph import Graph, Node, Value
from ...ir.index import Var, free_vars, index_of, span
from ...ir.primitives.movement import with_item
from .softmax import Element, is_reduction, quotients


def divide_first(graph: Graph, is_attention: Callable[[Node], bool]) -> None:
    """The two forms round differently, so a product is changed only if it then `is_attention`."""
    for node in graph.ordered(prims.DIV, prims.MUL):
        for dividend, total in quotients(Element(node.result, span("r", node.result.shape))):
            product = dividend.source()
            if _is_only_divided(graph, product, node) and _divide_weights(graph, product, total, is_attention):
                graph.replace(node, dividend.value)
                break
    graph.sweep()


def _is_only_divided(graph: Graph, product: Element, division: Node) -> bool:
    if product.prim is not prims.MATMUL or product.value.node.attrs or product.path[0].node is not division:
        return False
    between = [step.node for step in product.path[1:]]
    if any(each.prim is prims.WITH_GRADIENT or each.result.type.size != division.result.type.size for each in between):
        return False
    has_one_reader = all(_reads(graph, each.result) == 1 for each in (*between, product.value.node))
    return has_one_reader and (between[0].result if between else product.value).type == division.result.type


def _reads(graph: Graph, value: Value) -> int:
    return sum(user.operands.count(value) for user in graph.users(value))


def _divide_weights(graph: Graph, product: Element, total: Element, is_attention: Callable[[Node], bool]) -> bool:
    """If `total` is the sum of a factor along the product's own sum, that factor is divided by it."""
    last = product.value.node
    for side, factor in enumerate(product.operands()):
        inner = [var for var in free_vars(factor.at) if var.depth]
        if len(inner) != 1 or not factor.made_by(prims.EXP):
            continue
        key = Var("key", inner[0].extent, 0)
        power = Element(factor.value, tuple(index.substitute({inner[0]: index_of(key)}) for index in factor.at))
        if is_reduction(total, "add", power, key):
            return _try_quotient(graph, last, side, is_attention)
    return False


def _try_quotient(graph: Graph, last: Node, side: int, is_attention: Callable[[Node], bool]) -> bool:
    written = list(last.operands)
    (powers,) = terms(graph, last, [written[side]])
    axis = len(powers.shape) - 1 - side
    weights = powers / powers.reduce([axis]).reshape(with_item(powers.shape, axis, 1))
    graph.set_operands(last, with_item(written, side, weights.value))
    if not (is_kept := is_attention(last)):
        graph.set_operands(last, written)
    return is_kept
