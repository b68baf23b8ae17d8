"""A gradient as one node, so that a trace can be looked up by its structure before anything is differentiated."""

from ...ir.graph import Graph
from ...ir.primitive import Kind, Primitive
from .autodiff import pull_back

# Its operands are `count` results, the gradient of each, and the values whose gradients it gives.
PULL_BACK = Primitive(
    "pull_back", Kind.STRUCTURE, lambda *types, count: list(types[2 * count :]), NotImplemented, is_listed=False
)


def expand_gradients(graph: Graph) -> None:
    """Replaces each such node by the nodes that compute it. The graph must be in the order in which it was traced."""
    for node in graph.ordered(PULL_BACK):
        count, operands = node.attrs["count"], node.operands
        seeds = list(zip(operands[:count], operands[count:], strict=False))
        graph.replace(node, *pull_back(graph, seeds, operands[2 * count :], {}))
