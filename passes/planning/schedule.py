"""Fixes the order in which kernels run."""

from ...ir.graph import Graph, Node
from ...ir.sizes import size_hint
from .in_place import may_fail, readers_of
from .memory import lifetimes, overwritten


def schedule(graph: Graph) -> None:
    """Runs each kernel just before it is needed, unless the program's own order holds less memory at its peak."""
    written = graph.ordered()
    graph.set_order(min(written, _depth_first(graph, written), key=lambda order: _peak(graph, order)))


def _depth_first(graph: Graph, written: list[Node]) -> list[Node]:
    """What may fail goes first, and whatever reads a value goes before the node that overwrites it."""
    place, readers = {node: i for i, node in enumerate(written)}, readers_of(written)
    roots = [node for node in written if may_fail(node)] + [value.node for value in graph.outputs]
    stack = [(node, False) for node in reversed(roots)]
    order: list[Node] = []
    seen: set[Node] = set()
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node in place and node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(reader, False) for _, old in overwritten(node) for reader in readers[old]]
            stack += [(operand.node, False) for operand in reversed(node.operands)]
    return order


def _peak(graph: Graph, order: list[Node]) -> int:
    held = peak = 0
    for born, dying in lifetimes(graph, order):
        held += sum(size_hint(value.type.nbytes) for value in born)
        peak = max(peak, held)
        held -= sum(size_hint(value.type.nbytes) for value in dying)
    return peak
