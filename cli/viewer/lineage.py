"""Follows nodes through the passes, so that a box of one stage can be found in another, and in the kernels."""

from collections.abc import Iterator

from ...ir.errors import Origin
from ...ir.graph import Graph, Node


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.ordered():
        yield node
        for body in node.bodies():
            yield from all_nodes(body)


class Lineage:
    """Numbers the nodes of each stage. A copy that takes the place of a node keeps its number.

    A pass gives a new node the Origin of one that it is made from. Equal Origins do not tell which, since a line may
    run many times, so each node gets an Origin object of its own, whose identity then names the parent.
    """

    def __init__(self) -> None:
        self.numbers: dict[Node, int] = {}  # for the latest stage
        self.parents: list[int | None] = []
        self.births: list[int] = []  # stages
        self.origins: list[Origin] = []

    def follow(self, graph: Graph, stage: int) -> None:
        earlier, nodes = self.numbers, dict.fromkeys(all_nodes(graph))
        owners, gone = {id(node.origin): node for node in earlier}, earlier.keys() - nodes
        self.numbers = {}
        for node in nodes:
            if node in earlier:
                self.numbers[node] = earlier[node]
                continue
            parent, node.origin = owners.get(id(node.origin)), Origin(*node.origin)
            if parent in gone and _is_alike(parent, node):
                gone.remove(parent)
                self.numbers[node] = earlier[parent]
            else:
                self.numbers[node] = len(self.parents)
                self.parents.append(earlier[parent] if parent else None)
                self.births.append(stage)
                self.origins.append(node.origin)


def _is_alike(old: Node, new: Node) -> bool:
    return old.prim is new.prim and [each.type for each in old.results] == [each.type for each in new.results]
