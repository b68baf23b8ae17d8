"""The gradients of collectives. Each rank has a loss of its own, and gets the gradient of the sum of all of them."""

from collections.abc import Sequence
from typing import Any

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Primitive
from ...ir.primitives import ALL_GATHER, ALL_REDUCE, BROADCAST_FROM, REDUCE_SCATTER
from ...ir.types import I32


def collective_gradients(graph: Graph, node: Node, gradients: Sequence[Value | None]) -> Sequence[Value | None]:
    """Takes one for each result, and gives one for each operand."""
    if node.prim is BROADCAST_FROM:  # as in MindSpore, each rank keeps its own
        return gradients
    group = {name: node.attrs[name] for name in ("size", "ranks") if name in node.attrs}

    def together(prim: Primitive, *operands: Term, **attrs: Any) -> list[Term]:
        values = [each.value for each in operands]
        return terms(graph, node.origin, graph.append(prim, values, attrs | group, node.origin).results)

    given = {number: Term(graph, node.origin, each) for number, each in enumerate(gradients) if each}
    if node.prim is ALL_GATHER:
        return [together(REDUCE_SCATTER, given[0], op="add")[0].value]
    is_whole = node.prim is ALL_REDUCE
    totals = together(ALL_REDUCE, *given.values(), op="add") if is_whole else together(ALL_GATHER, given[0])
    found: dict[int, Value] = {}
    for number, total in zip(given, totals, strict=True):
        x, result = terms(graph, node.origin, [node.operands[number], node.results[number]])
        if node.attrs["op"] == "mul":  # the product of the others, without a division by zero
            is_zero = x.equals(0)
            factor, is_counted = x.constant(1).where(is_zero, x), is_zero.cast(I32)
            (product,), (zeros,) = together(ALL_REDUCE, factor, op="mul"), together(ALL_REDUCE, is_counted, op="add")
            total = (total * product / factor).where(zeros.equals(is_counted), 0)
        elif node.attrs["op"] != "add":
            total = total.where(x.equals(result if is_whole else together(ALL_GATHER, result)[0]), 0)
        found[number] = total.value
    return [found.get(number) for number in range(len(gradients))]
