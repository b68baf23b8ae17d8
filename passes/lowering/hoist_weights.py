"""Takes work that depends on weights alone out of the call."""

from collections.abc import Callable, Iterable

from ...ir.graph import INPUT, Graph, Node, Value, extract
from ...ir.primitive import Kind
from ...ir.primitives import BROADCAST, IOTA, PREPARE, TILE
from ...ir.walks import reachable


def steady_values(graph: Graph, weights: Iterable[Value] = ()) -> set[Value]:
    """Values that stay the same until a weight changes, and that take at most twice the room of their sources.

    `weights` are inputs that count as such, beside those that are marked.
    """
    steady = {*weights, *(value for value in graph.inputs if value.node.attrs["weight"])}
    expanded: set[Value] = set()
    for node in graph.ordered():
        if node.has_effect or node.prim.kind is Kind.STRUCTURE or not steady.issuperset(node.operands) or node.symbols:
            continue
        if node.bodies():  # a saved program could not evaluate it, having no graphs
            continue
        if node.prim.kind is Kind.VIEW:
            steady.add(node.result)
            if node.prim in (BROADCAST, TILE, IOTA) or not expanded.isdisjoint(node.operands):
                expanded.add(node.result)
        elif node.result.type.size <= 2 * sum(
            operand.type.size for operand in node.operands if operand not in expanded
        ):
            steady.add(node.result)
    return steady


def prepare_weights(graph: Graph) -> None:
    """Gathers the work on weights alone into a `prepare` node, which runs again only when they change."""
    order, steady = graph.ordered(), steady_values(graph)
    varying = set(graph.inputs) - steady
    met: list[Value] = []
    for node in order:
        if not varying.isdisjoint(node.operands) or node.symbols:
            varying.update(node.results)
            met += [operand for operand in node.operands if operand in steady]
    # A view costs its reader nothing, so what is kept is the value behind it.
    behind = _upstream(met, through=lambda node: node.prim.kind is Kind.VIEW)
    kept = [node for node in order if node in behind and node.prim.kind is not Kind.VIEW]
    if not kept:
        return
    results = [node.result for node in kept]
    needed = _upstream(results, through=lambda node: node.prim is not INPUT)
    body, weights = extract([node for node in order if node in needed], results)
    prepare = graph.append(PREPARE, weights, {"body": body}, kept[0].origin)
    for node, result in zip(kept, prepare.results, strict=True):
        graph.replace(node, result)
    graph.set_order([prepare, *(node for node in order if node in graph)])


def _upstream(values: Iterable[Value], through: Callable[[Node], bool]) -> set[Node]:
    def sources(node: Node) -> list[Node]:
        return [operand.node for operand in node.operands] if through(node) else []

    return set(reachable((value.node for value in values), sources))
