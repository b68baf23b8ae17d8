"""The dataflow graph. networkx holds who depends on whom; a node holds the order of its operands."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from .errors import Origin
from .primitive import Kind, Primitive
from .types import DType, Shape, TensorType

# A weight is an input that changes seldom, so work on it alone is worth keeping between calls.
INPUT = Primitive("input", Kind.STRUCTURE, lambda *, type, name, weight: type, eager=NotImplemented)
RETURN = Primitive("return", Kind.STRUCTURE, lambda *results: [], eager=lambda *results: [], effect=True)

NOWHERE = Origin()


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """One result of a node."""

    node: Node
    position: int
    type: TensorType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def __repr__(self) -> str:
        return f"<{self.type} from {self.node.prim}>"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """Read freely; only Graph's methods edit a node."""

    prim: Primitive
    operands: tuple[Value, ...]
    attrs: dict[str, Any]
    origin: Origin
    rank: tuple[int, int]  # breaks ties in the order of nodes
    results: tuple[Value, ...] = field(default=(), init=False)

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def has_effect(self) -> bool:
        return self.prim.effect or any(node.has_effect for body in self.bodies() for node in body.operations())

    def bodies(self) -> list[Graph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    def infer(self) -> list[TensorType]:
        types = self.prim.infer(*(operand.type for operand in self.operands), **self.attrs)
        return types if isinstance(types, list) else [types]

    def __repr__(self) -> str:
        return f"<{self.prim} at {self.origin.place}>"


class Graph(nx.DiGraph):
    """Any of networkx's algorithms can read it. Only the methods here keep operands and edges in step."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Value] = []
        self._serial = itertools.count()
        self.sink = Node(RETURN, (), {}, NOWHERE, (0, 0))  # joins the graph when the outputs are set

    def __str__(self) -> str:
        from .printer import to_text  # the printer reads graphs

        return to_text(self)

    def _repr_svg_(self) -> str:
        """The picture that Jupyter shows."""
        from .drawing.svg import to_svg

        return to_svg(self)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.sink.operands

    def operations(self) -> list[Node]:
        """Every node but the inputs and the return, in no useful order."""
        return [node for node in self if node.prim is not INPUT and node is not self.sink]

    def ordered(self, *prims: Primitive) -> list[Node]:
        """A snapshot of `operations`, or of those with these primitives: producers first, ties by rank."""
        order = nx.lexicographical_topological_sort(self, key=lambda node: (node.prim is not INPUT, node.rank))
        return [node for node in order if (node.prim in prims if prims else node.prim not in (INPUT, RETURN))]

    def users(self, value: Value) -> list[Node]:
        return [node for node in self.successors(value.node) if len(value.node.results) == 1 or value in node.operands]

    def append(
        self, prim: Primitive, operands: Iterable[Value], attrs: Mapping[str, Any], origin: Origin | Node
    ) -> Node:
        """Add a node. Given another node in place of an origin, it takes that one's origin and place in the order."""
        serial = next(self._serial)
        if isinstance(origin, Node):
            node = Node(prim, tuple(operands), dict(attrs), origin.origin, (origin.rank[0], serial))
        else:
            node = Node(prim, tuple(operands), dict(attrs), origin, (serial, serial))
        node.results = tuple(Value(node, position, type) for position, type in enumerate(node.infer()))
        self.add_node(node)
        self.add_edges_from((operand.node, node) for operand in node.operands)
        return node

    def add(self, prim: Primitive, /, *operands: Value, like: Origin | Node = NOWHERE, **attrs: Any) -> Value:
        """`append` for a primitive with one result."""
        return self.append(prim, operands, attrs, like).result

    def add_input(self, type: TensorType, name: str, weight: bool = False) -> Value:
        self.inputs.append(self.add(INPUT, type=type, name=name, weight=weight))
        return self.inputs[-1]

    def set_inputs(self, inputs: Sequence[Value]) -> None:
        """Reorder the inputs, leaving out any that nothing uses."""
        self.remove_nodes_from(value.node for value in set(self.inputs).difference(inputs))
        self.inputs = list(inputs)

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        self.add_node(self.sink)
        self.set_operands(self.sink, outputs)

    def set_operands(self, node: Node, operands: Iterable[Value]) -> None:
        self.remove_edges_from([(operand.node, node) for operand in node.operands])
        node.operands = tuple(operands)
        self.add_edges_from((operand.node, node) for operand in node.operands)

    def set_attrs(self, node: Node, **attrs: Any) -> None:
        """Change attributes that leave the node's types as they are."""
        node.attrs = node.attrs | attrs

    def set_order(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            serial = next(self._serial)
            node.rank = (serial, serial)

    def replace(self, node: Node, *values: Value) -> None:
        """Remove a node. Its users read `values` instead."""
        new = dict(zip(node.results, values, strict=True))
        for user in list(self.successors(node)):
            self.add_edges_from((new[operand].node, user) for operand in user.operands if operand in new)
            user.operands = tuple(new.get(operand, operand) for operand in user.operands)
        self.remove_node(node)

    def rewrite(self, node: Node, prim: Primitive, operands: Iterable[Value], **attrs: Any) -> Value:
        """Replace a node by another computation of the same result, keeping its origin."""
        value = self.add(prim, *operands, like=node, **attrs)
        self.replace(node, value)
        return value

    def remove(self, nodes: Iterable[Node]) -> None:
        """Remove nodes that no other node reads, whatever their effects."""
        self.remove_nodes_from(nodes)

    def sweep(self) -> None:
        """Remove the nodes that lead to no result and no effect."""
        live = {node for node in self if node.has_effect}
        stack = list(live)
        while stack:
            fresh = set(self.predecessors(stack.pop())) - live
            live |= fresh
            stack += fresh
        self.remove([node for node in self.operations() if node not in live])


def extract(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """Copy nodes, given in order, into a graph of their own. Also return the values that are its inputs."""
    body, outer = Graph(), []
    inner: dict[Value, Value] = {}
    for node in nodes:
        for operand in node.operands:
            if operand not in inner:
                inner[operand] = body.add_input(operand.type, f"in{len(outer)}")
                outer.append(operand)
        copy = body.append(node.prim, [inner[operand] for operand in node.operands], node.attrs, node.origin)
        inner.update(zip(node.results, copy.results, strict=True))
    body.set_outputs(inner[result] for result in results)
    return body, outer
