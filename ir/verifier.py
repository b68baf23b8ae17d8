"""Checks the invariants that every pass must keep."""

from itertools import chain

import networkx as nx

from .conditions import Condition, noting_assumptions
from .errors import CellcError, IRError, Origin
from .graph import INPUT, Graph, Node


def verify(graph: Graph) -> None:
    if not nx.is_directed_acyclic_graph(graph):
        raise IRError(f"The graph has a cycle through {[node for node, _ in nx.find_cycle(graph)]}.")
    if {node for node in graph if node.prim is INPUT} != {value.node for value in graph.inputs}:
        raise IRError("The graph's input nodes differ from its list of inputs.")
    for node in graph:
        if fault := _fault(graph, node):
            raise IRError(f"The {node.prim} node {fault}").at(node.origin._replace(operator=""))
        for body in node.bodies():
            verify(body)


def assumptions(graph: Graph) -> list[tuple[Condition, Origin]]:
    """What its nodes take for granted about run-time sizes, each with the first that does."""
    found: dict[Condition, Origin] = {}
    for node in graph.ordered() if any(node.symbols for node in graph) else ():
        with noting_assumptions() as noted:
            node.infer()
        for condition, origin in [*((each, node.origin) for each in noted), *chain(*map(assumptions, node.bodies()))]:
            found.setdefault(condition, origin)
    return list(found.items())


def _fault(graph: Graph, node: Node) -> str:
    if {operand.node for operand in node.operands} != set(graph.predecessors(node)):
        return "has operands that differ from its edges: one is from another graph, or was removed."
    try:
        inferred = node.infer()
    except CellcError as error:
        return error.message
    if inferred != (stated := [result.type for result in node.results]):
        return f"gives {', '.join(map(str, inferred))}, but its readers expect {', '.join(map(str, stated))}."
    return ""
