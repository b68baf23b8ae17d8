"""Removes the structure that kernels do not need: gradient marks, requirements, and decided or cheap branches."""

from ...ir.graph import Graph, Node, inline
from ...ir.primitive import Kind
from ...ir.primitives import COND, REQUIRE, SELECT, WITH_GRADIENT
from ...ir.sizes import at_most
from .constant_folding import constant

CHEAP = 256  # elements that both branches may compute in all, for which a jump would cost more


def inline_structure(graph: Graph) -> None:
    for node in graph.ordered(WITH_GRADIENT, REQUIRE, COND):
        if node.prim is not COND:
            graph.replace(node, *node.operands[: len(node.results)])
        elif (known := constant(node.operands[0])) is not None:
            graph.replace(node, *inline(graph, node.attrs["then" if known else "otherwise"], node.operands[1:], node))
        elif _is_cheap(node):
            select_between_branches(graph, node)


def _is_cheap(node: Node) -> bool:
    inner = [each for body in node.bodies() for each in body.operations()]
    harmless = all(each.prim.kind in (Kind.MAP, Kind.VIEW, Kind.REDUCTION) for each in inner)
    sizes = [value.type.size for each in inner for value in each.operands] + [value.type.size for value in node.results]
    return harmless and at_most(sum(sizes), CHEAP)


def select_between_branches(graph: Graph, node: Node) -> None:
    """Both run, so neither may have an effect."""
    test, *operands = node.operands
    pairs = zip(*(inline(graph, node.attrs[name], operands, node) for name in ("then", "otherwise")), strict=True)
    graph.replace(node, *(graph.add(SELECT, test, a, b, like=node) for a, b in pairs))
