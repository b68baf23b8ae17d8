"""Removes the structure that kernels do not need: gradient marks, requirements, and decided or cheap branches."""

from ...ir.graph import Graph, Node, Value, inline
from ...ir.primitive import Kind
from ...ir.primitives import COND, MATMUL, REQUIRE, SELECT, WITH_GRADIENT
from ...ir.sizes import at_most
from .constant_folding import constant

CHEAP = 256  # elements that both branches may compute in all, for which a jump would cost more


def inline_structure(graph: Graph, keeps_cheap_branches: bool = False) -> None:
    for node in graph.ordered(WITH_GRADIENT, REQUIRE, COND):
        if node.prim is not COND:
            if node.attrs.get("same"):
                _take_the_shorter_way(graph, *node.operands)
            graph.replace(node, *node.operands[: len(node.results)])
        elif (known := constant(node.operands[0])) is not None:
            graph.replace(node, *inline(graph, node.attrs["then" if known else "otherwise"], node.operands[1:], node))
        elif not keeps_cheap_branches and _is_cheap(node):
            select_between_branches(graph, node)


def _take_the_shorter_way(graph: Graph, value: Value, longer: Value) -> None:
    """The nodes that a gradient added for `value` move up to the forward pass. A loop may have parted the two."""
    if longer.node.prim is MATMUL and longer.type == value.type:
        late = [value.node]
        for node in late:
            late += [each for each in graph.predecessors(node) if each.rank > longer.node.rank and each not in late]
        graph.move(sorted(late, key=lambda node: node.rank), longer.node)
        graph.replace(longer.node, value)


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
