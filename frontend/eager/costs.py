"""Estimates whether a graph is worth compiling. Nothing is timed, so every run decides alike."""

import math
from typing import NamedTuple

from ...ir.graph import Graph, Node
from ...ir.primitive import Kind
from ...ir.sizes import size_hint

# Seconds that NumPy takes beyond what a kernel does.
PER_NODE, PER_ELEMENT, PER_PRODUCT = 3e-6, 2e-10, 4e-11
TYPICAL_TRIPS = 32  # of a loop

TRACING, TRACING_A_NODE = 7e-4, 2e-4  # seconds to trace an operator and to plan its graph

# Seconds to compile.
PER_KERNEL, IN_PASSES, START_UP = 0.02, 5e-4, 0.6  # for each distinct kernel, for each node, and for each process


# A graph with fewer operations than this, whose elements take less time than this, is never compiled.
FEW_NODES, LITTLE_TIME = 20, 15e-6


class Estimate(NamedTuple):
    """The operations of one call, the seconds that its elements take, and those that compiling takes."""

    nodes: int
    seconds: float
    cost: float

    @property
    def saving(self) -> float:
        return self.nodes * PER_NODE + self.seconds

    @property
    def is_small(self) -> bool:
        return self.nodes < FEW_NODES and self.seconds < LITTLE_TIME


def estimate(graph: Graph) -> Estimate:
    nodes = [node for node in graph.operations() if node.operands]
    bodies = [estimate(body) for node in nodes for body in node.bodies()]
    copied = sum(size_hint(value.type.size) for value in graph.outputs if value.node.prim.kind is Kind.VIEW)
    roots = [node for node in nodes if node.prim.kind not in (Kind.VIEW, Kind.MAP)]
    roots += [value.node for value in graph.outputs]
    kernels = {(node.prim, *[value.type for value in node.operands]) for node in roots}
    return Estimate(
        len(nodes) + TYPICAL_TRIPS * sum(body.nodes for body in bodies),
        sum(map(_seconds, nodes)) + 2 * PER_ELEMENT * copied + TYPICAL_TRIPS * sum(body.seconds for body in bodies),
        PER_KERNEL * len(kernels) + IN_PASSES * len(nodes) + sum(body.cost for body in bodies),
    )


def share_of_tracing(graph: Graph) -> float:
    """Returns the part of its tracing that one compiled call of an operator's graph repays."""
    return estimate(graph).seconds / (TRACING + TRACING_A_NODE * len(graph.operations()))


def _seconds(node: Node) -> float:
    if node.prim.kind is Kind.VIEW and len(node.operands) == 1 and node.result.type.size == node.operands[0].type.size:
        return 0
    sizes = [size_hint(value.type.size) for value in (*node.operands, *node.results)]
    if node.prim.kind is Kind.CONTRACTION:  # for a matmul, the root is just the number of products
        return PER_ELEMENT * sum(sizes) + PER_PRODUCT * math.sqrt(math.prod(sizes))
    if node.prim.kind in (Kind.VIEW, Kind.MAP):  # a slice or a gather reads only what it gives
        sizes = [min(size, sizes[-1]) for size in sizes]
    return PER_ELEMENT * (sum(sizes) + node.prim.cost * sizes[-1])
