"""Merges nodes that compute the same value: common subexpression elimination."""

from collections.abc import Hashable

from ...ir.graph import Graph, Node
from ...ir.structural import attr_key


def merge_duplicates(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}
    for node in graph.ordered():
        if node.communicates:
            continue
        attrs = frozenset((name, attr_key(attr)) for name, attr in node.attrs.items())
        if (twin := first.setdefault((node.prim, attrs, *node.operands), node)) is not node:
            graph.replace(node, *twin.results)
