"""Fixes the order in which kernels run."""

from itertools import pairwise

import networkx as nx

from ...ir.graph import Graph, Node
from ...ir.primitives import COLLECTIVES
from ...ir.sizes import is_measured, size_hint
from ...ir.walks import postorder
from .in_place import may_fail, readers_of
from .memory import lifetimes, overwritten


def schedule(graph: Graph) -> None:
    """Runs each kernel just before it is needed, unless the program's own order holds less memory at its peak."""
    written = graph.ordered()
    orders = [_with_early_collectives(graph, order) for order in (written, _depth_first(graph, written))]
    graph.set_order(min(orders, key=lambda order: _peak(graph, order)))


def _with_early_collectives(graph: Graph, order: list[Node]) -> list[Node]:
    """Each runs as soon as it can, and so do the kernels that give its operands. The rest then hides its time."""
    if not (collectives := graph.ordered(*COLLECTIVES)):
        return order
    sources = [value.node for node in collectives for value in node.operands]
    urgent = {*collectives, *(node for node in sources if not any(map(is_measured, node.symbols)))}
    place, readers, before = {node: i for i, node in enumerate(order)}, readers_of(order), nx.DiGraph()
    before.add_nodes_from(order)
    before.add_edges_from(pairwise(filter(may_fail, order)))
    for node in order:
        earlier = [*graph.predecessors(node), *(reader for _, old in overwritten(node) for reader in readers[old])]
        before.add_edges_from((each, node) for each in earlier if each in place and each is not node)
    return list(nx.lexicographical_topological_sort(before, key=lambda node: (node not in urgent, place[node])))


def _depth_first(graph: Graph, written: list[Node]) -> list[Node]:
    """What may fail goes first, and whatever reads a value goes before the node that overwrites it."""
    place, readers = {node: i for i, node in enumerate(written)}, readers_of(written)
    roots = [node for node in written if may_fail(node)] + [value.node for value in graph.outputs]

    def needs(node: Node) -> list[Node]:
        earlier = [reader for _, old in overwritten(node) for reader in readers[old]]
        return [operand.node for operand in node.operands] + earlier[::-1]

    return postorder(roots, needs, place.__contains__)


def _peak(graph: Graph, order: list[Node]) -> int:
    held = peak = 0
    for born, dying in lifetimes(graph, order):
        held += sum(size_hint(value.type.nbytes) for value in born)
        peak = max(peak, held)
        held -= sum(size_hint(value.type.nbytes) for value in dying)
    return peak
