"""Merges the products of one input with several weights, such as attention's Q, K and V, into one wide product.

It does not ask how many rows there are, so that a model's entry points lay out their weights alike and share them.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Kind
from ...ir.primitives import CAST, CONCAT, MATMUL, QUANTIZED_MATMUL, TRANSPOSE
from ...ir.structural import attr_key
from ..lowering.hoist_weights import steady_values
from ..lowering.panels import LINE
from ..lowering.splitting import CONCAT_WIDTH


def merge_products(graph: Graph) -> None:
    steady = steady_values(graph)
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.ordered(MATMUL, QUANTIZED_MATMUL):
        inputs, (weight, *scales) = _factors(node)
        is_matrix = weight.type.rank == 2 and steady.issuperset([weight, *scales]) and steady.isdisjoint(inputs)
        # Each part starts at a cache line, so its readers' vectors stay aligned.
        if is_matrix and not node.attrs.get("panel") and not node.result.shape[-1] % LINE:
            source = _source(graph, weight)
            if source is not None:
                siblings[*inputs, _operation(node), source.dtype].append(node)
    for nodes in siblings.values():
        for start in range(0, len(nodes) - 1, CONCAT_WIDTH):
            _merge(graph, nodes[start : start + CONCAT_WIDTH], steady)


def _factors(node: Node) -> tuple[list[Value], list[Value]]:
    """The operands of each. A quantized factor has its codes and its scales."""
    count = 1 if node.prim is MATMUL else 2
    return node.operands[:count], node.operands[count:]


def _operation(node: Node) -> Hashable:
    return node.prim, frozenset((name, attr_key(attr)) for name, attr in node.attrs.items())


def _source(graph: Graph, weight: Value) -> Value | None:
    """What is stored for a weight. None if something else reads that too, since merging would then hold it twice."""
    while len(graph.users(weight)) == 1:
        if weight.node.prim not in (CAST, TRANSPOSE):
            return weight
        (weight,) = weight.node.operands
    return None


def _merge(graph: Graph, nodes: Sequence[Node], steady: set[Value]) -> None:
    """The steps that follow all of them alike, such as adding a bias, are merged too, and so stay an epilogue."""
    first = nodes[0]
    (x, *scales), columns = terms(graph, first, _factors(first)[0]), 1 if first.prim is MATMUL else 0
    alike = zip(*(_factors(node)[1] for node in nodes), strict=True)
    weights = [_joined(terms(graph, first, parts), columns) for parts in alike]
    merged = x.apply(first.prim, *scales, *weights, **first.attrs)
    while following := _alike_steps(graph, nodes, steady):
        operands = [terms(graph, first, each) for each in zip(*(node.operands for node in following), strict=True)]
        head, *others = (
            merged if parts[0].value is nodes[0].result else _joined(parts, 0) if parts[0].shape else parts[0]
            for parts in operands
        )
        merged, nodes = head.apply(following[0].prim, *others, **following[0].attrs), following
    start = 0
    for node in nodes:
        width = node.result.shape[-1]
        graph.replace(node, Term(graph, node, merged.value).along(len(merged.shape) - 1, start, width).value)
        start += width


def _alike_steps(graph: Graph, nodes: Sequence[Node], steady: set[Value]) -> list[Node]:
    """The one reader of each, if they differ only in weights that have an element for each column."""
    users = [graph.users(node.result) for node in nodes]
    if any(len(each) != 1 or each[0].prim.kind is not Kind.MAP or each[0].has_effect for each in users):
        return []

    def role(operand: Value, product: Value) -> Hashable:
        if operand is product:
            return "product"
        if operand in steady and operand.shape == product.shape[-1:]:
            return "columns"
        return operand if operand in steady and not operand.shape else object()

    steps = [step for (step,) in users]
    kinds = {
        (_operation(step), *(role(operand, node.result) for operand in step.operands))
        for node, step in zip(nodes, steps, strict=True)
    }
    return (
        steps
        if len(kinds) == 1 and all(s.result.shape == n.result.shape for n, s in zip(nodes, steps, strict=True))
        else []
    )


def _joined(parts: Sequence[Term], axis: int) -> Term:
    """Casts and transposes stay outside the concat, where packing looks for them."""
    node, nodes = parts[0].value.node, [part.value.node for part in parts]
    if node.prim in (CAST, TRANSPOSE) and len({(_operation(each), each.operands[0].dtype) for each in nodes}) == 1:
        sources = [parts[0].of(each.operands[0]) for each in nodes]
        inner = node.attrs["axes"][axis] if node.prim is TRANSPOSE else axis
        return _joined(sources, inner).apply(node.prim, **node.attrs)
    return parts[0].apply(CONCAT, *parts[1:], axis=axis)
