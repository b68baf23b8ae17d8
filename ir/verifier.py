"""Checks the invariants that every pass must keep."""

from itertools import pairwise

import networkx as nx

from .errors import CellcError, IRError
from .graph import INPUT, Graph, Node, Value
from .primitive import Kind
from .primitives import CONST, FUSED, PREPARE


def verify(graph: Graph) -> None:
    if not _lists_producers_first(graph) and not nx.is_directed_acyclic_graph(graph):
        raise IRError(f"The graph has a cycle through {[node for node, _ in nx.find_cycle(graph)]}.")
    if len(collectives := graph.collectives()) > 1 and not nx.is_directed_acyclic_graph(
        nx.DiGraph([*graph.edges, *pairwise(collectives)])
    ):
        raise IRError("The graph has a collective that needs the result of a later one.")
    if {node for node in graph if node.prim is INPUT} != {value.node for value in graph.inputs}:
        raise IRError("The graph's input nodes differ from its list of inputs.")
    for node in graph:
        if fault := _fault(graph, node):
            raise IRError(f"The {node.prim} node {fault}").at(node.origin._replace(operator=""))
        for body in node.bodies():
            verify(body)


def _lists_producers_first(graph: Graph) -> bool:
    """Most graphs do, which is a quick proof that they have no cycle."""
    seen: set[Node] = set()
    for node in graph:
        if not seen.issuperset(graph.predecessors(node)):
            return False
        seen.add(node)
    return True


def _fault(graph: Graph, node: Node) -> str:
    if {operand.node for operand in node.operands} != set(graph.predecessors(node)):
        return "has operands that differ from its edges: one is from another graph, or was removed."
    try:
        inferred = node.infer()
    except CellcError as error:
        return error.message
    if inferred != (stated := [result.type for result in node.results]):
        return f"gives {', '.join(map(str, inferred))}, but its readers expect {', '.join(map(str, stated))}."
    if node.prim is PREPARE and not all(map(_outlasts_a_call, node.operands)):
        return "reads a value that is neither a weight nor a constant."
    if node.prim.kind is Kind.STRUCTURE and node.prim is not FUSED and not all(map(_is_row_major, node.operands)):
        return "needs row-major operands, but one is stored in another order."
    return ""


def _outlasts_a_call(value: Value) -> bool:
    return value.node.prim in (CONST, PREPARE) or bool(value.node.attrs.get("weight"))


def _is_row_major(value: Value) -> bool:
    orders = value.node.attrs.get("orders")
    return not orders or orders[value.position] == tuple(range(value.type.rank))
