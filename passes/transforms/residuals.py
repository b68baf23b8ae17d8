"""Chooses the values of a loop's step that are stacked for its gradient. The way back computes the others again."""

from collections.abc import Collection, Sequence

import networkx as nx

from ...ir.graph import Node, Value
from ...ir.loops import ancestors
from ...ir.primitive import Kind
from ...ir.primitives import MEASURE, WITH_GRADIENT
from ...ir.sizes import size_hint, symbols_in

STACK_COST = 16  # bytes that a stack counts for beside those of its row


def choose_residuals(
    varying: Sequence[Value], nodes: Sequence[Node], needed: Collection[Value], stacked: Collection[Value]
) -> list[Value]:
    """The fewest bytes from which the `needed` values follow by elementwise work: a minimum cut.

    `varying` are the step's inputs that are not fixed. What is `stacked` anyway is only read, and counts half.
    """
    own_sizes = {node.attrs["name"] for node in nodes if node.prim is MEASURE}
    values, relevant = dict.fromkeys(varying), ancestors(needed, varying)
    flow = nx.DiGraph()  # an edge without a capacity cannot be cut
    flow.add_edges_from(("step", (value, "made")) for value in varying)
    for node in nodes:
        if node in relevant and (sources := [operand for operand in node.operands if operand in values]):
            values.update(dict.fromkeys(node.results))
            for value in node.results:
                flow.add_edges_from(((source, "known"), (value, "made")) for source in sources)
                if _is_costly(node) and own_sizes.isdisjoint(symbols_in(value.shape)):
                    flow.add_edge("step", (value, "made"))
    for value in values:
        flow.add_edge((value, "made"), (value, "known"))
        if own_sizes.isdisjoint(symbols_in(value.shape)):
            cost = size_hint(value.type.nbytes) * (1 if value in stacked else 2) + 2 * STACK_COST
            # Of equal cuts this finds the latest, but to stack a view would take a kernel that copies it.
            flow[value, "made"][value, "known"]["capacity"] = cost + (1 if value.node.prim.kind is Kind.VIEW else 0)
        if value in needed:
            flow.add_edge((value, "known"), "gradient")
    if "gradient" not in flow:
        return []
    _, (before, after) = nx.minimum_cut(flow, "step", "gradient", flow_func=nx.flow.boykov_kolmogorov)
    return [value for value in values if (value, "made") in before and (value, "known") in after]


def _is_costly(node: Node) -> bool:
    return node.prim.kind not in (Kind.VIEW, Kind.MAP) and node.prim is not WITH_GRADIENT
