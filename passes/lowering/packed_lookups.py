"""Lets a lookup read a weight where it is packed for a product, so that a tied embedding is held once."""

from collections.abc import Iterator

from ...ir.builder import Term
from ...ir.graph import INPUT, Graph, Value
from ...ir.primitive import PRIMITIVES
from ...ir.primitives import COPY, GATHER
from ...ir.rearranging import Movement, inverses
from .hoist_weights import steady_values


def look_up_in_packed(graph: Graph) -> None:
    lookups = [node for node in graph.ordered(GATHER) if node.operands[0].node.prim is INPUT]
    if not lookups:
        return
    steady = steady_values(graph)
    homes: dict[Value, tuple[Value, list[Movement]]] = {}
    for node in graph.ordered(COPY):
        for weight, movements in _rearranged_in(node.result) if node.result in steady else ():
            homes.setdefault(weight, (node.result, movements))
    for node in lookups:
        if (table := node.operands[0]) in homes and node.result not in steady:
            packed, movements = homes[table]
            term = Term(graph, node, packed)
            for primitive, attrs in movements:
                term = term.apply(PRIMITIVES[primitive], **attrs)
            graph.set_operands(node, [term.value, *node.operands[1:]])


def _rearranged_in(packed: Value) -> Iterator[tuple[Value, list[Movement]]]:
    """Each input whose elements it holds, with the movements that give that back."""
    pending, seen = [(packed, list[Movement]())], {packed}
    while pending:
        value, movements = pending.pop()
        if (node := value.node).prim is INPUT:
            yield value, movements
        undone = inverses(node.prim.name, node.attrs, [operand.shape for operand in node.operands])
        for operand, more in zip(node.operands, undone or (), strict=False):
            if operand not in seen:
                seen.add(operand)
                pending.append((operand, movements + more))
