"""The dataflow graph. networkx holds who depends on whom; a node holds the order of its operands."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import networkx as nx

from .errors import Origin
from .primitive import PRIMITIVES, Kind, Primitive
from .sizes import Values, resolved, symbols_in
from .types import DType, Shape, TensorType
from .walks import reachable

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
    operands: list[Value]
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
        if self.prim.effect or self.prim.kind is not Kind.STRUCTURE or not self.attrs:
            return self.prim.effect
        return any(node.has_effect for body in self.bodies() for node in body.operations())

    @property
    def communicates(self) -> bool:
        """Whether it is a collective, or has one in a body."""
        if self.prim.kind is not Kind.STRUCTURE or self.prim is INPUT or not self.attrs:
            return False
        return self.prim.communicates or any(body.collectives() for body in self.bodies())

    @property
    def symbols(self) -> frozenset[str]:
        """The run-time sizes that its results depend on, apart from those of its operands."""
        inner = [node.symbols for body in self.bodies() for node in body]
        return symbols_in([*self.attrs.values(), *(value.shape for value in self.results)]).union(*inner)

    @property
    def serial(self) -> int:
        """Until a pass reorders a graph, this counts its nodes as they were added."""
        return self.rank[1]

    def body_names(self) -> list[str]:
        return [name for name, attr in self.attrs.items() if isinstance(attr, Graph)]

    def bodies(self) -> list[Graph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    def infer(self) -> list[TensorType]:
        types = self.prim.infer(*[operand.type for operand in self.operands], **self.attrs)
        return types if isinstance(types, list) else [types]

    def __repr__(self) -> str:
        return f"<{self.prim} at {self.origin.place}>"


class Graph(nx.DiGraph):
    """Any of networkx's algorithms can read it. Only the methods here keep operands and edges in step.

    An edge has the `places` among its target's operands that come from its source. A return or a concat may have
    thousands of operands, so replacing one must not search or copy them.

    A node that communicates has a turn, and `ordered` follows the turns whatever a pass does to operands and ranks.
    """

    _node: dict[Node, Any]
    _succ: dict[Node, dict[Node, Any]]
    _pred: dict[Node, dict[Node, Any]]

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Value] = []
        self._serial = itertools.count()
        self._turns: dict[Node, tuple[int, ...]] = {}  # one that is added in another's place extends that one's turn
        self.sink = Node(RETURN, [], {}, NOWHERE, (0, 0))  # joins the graph when the outputs are set

    def __str__(self) -> str:
        from .printer import to_text  # the printer reads graphs

        return to_text(self)

    @property
    def outputs(self) -> Sequence[Value]:
        return self.sink.operands

    def operations(self) -> list[Node]:
        """Every node but the inputs and the return, in no useful order."""
        return [node for node in self if node.prim is not INPUT and node is not self.sink]

    def ordered(self, *prims: Primitive) -> list[Node]:
        """A snapshot of `operations`, or of those with these primitives: producers first, ties by rank."""
        chosen = [node for node in self if node.prim in prims] if prims else self.operations()
        if len(chosen) < 2 or self._follows_ranks():
            return sorted(chosen, key=attrgetter("rank"))
        before: nx.DiGraph = self
        if in_turn := list(itertools.pairwise(self.collectives())):
            before = nx.DiGraph([*self.edges, *in_turn])
            before.add_nodes_from(self)
        order = nx.lexicographical_topological_sort(before, key=lambda node: (node.prim is not INPUT, node.rank))
        return list(filter(set(chosen).__contains__, order))

    def collectives(self) -> list[Node]:
        """The nodes that communicate, in their turns."""
        return sorted(filter(self._node.__contains__, self._turns), key=self._turns.__getitem__)

    def _follows_ranks(self) -> bool:
        """As it usually does, which is several times quicker to see than to sort."""
        pairs = ((value.node, node) for node in self if node is not self.sink for value in node.operands)
        pairs = itertools.chain(pairs, itertools.pairwise(self.collectives()))
        return all(source.rank < node.rank or source.prim is INPUT for source, node in pairs)

    def now(self) -> int:
        return next(self._serial)

    def since(self, serial: int) -> list[Node]:
        """For a graph that is being traced: the nodes from that one on, without the inputs."""
        latest = itertools.takewhile(lambda node: node.serial >= serial or node is self.sink, reversed(self._node))
        return [node for node in latest if node.prim is not INPUT and node is not self.sink][::-1]

    def users(self, value: Value) -> list[Node]:
        return [node for node in self.successors(value.node) if len(value.node.results) == 1 or value in node.operands]

    def append(
        self,
        prim: Primitive,
        operands: Iterable[Value],
        attrs: Mapping[str, Any],
        origin: Origin | Node,
        types: Sequence[TensorType] = (),
    ) -> Node:
        """Add a node. Given another node in place of an origin, it takes that one's origin and place in the order.

        A caller that knows the results' `types` spares their inference.
        """
        serial = next(self._serial)
        if isinstance(origin, Node):
            node = Node(prim, list(operands), dict(attrs), origin.origin, (origin.rank[0], serial))
        else:
            node = Node(prim, list(operands), dict(attrs), origin, (serial, serial))
        if len(types := types or node.infer()) == 1:
            node.results = (Value(node, 0, types[0]),)
        else:
            node.results = tuple([Value(node, position, type) for position, type in enumerate(types)])
        # Eager gradients add nodes on every step, and `add_node` and `add_edge` take three times as long as this.
        self._node[node], self._succ[node], self._pred[node] = {}, {}, {}
        if node.operands:
            self._connect(node, range(len(node.operands)))
        if attrs and node.communicates:
            self._turns[node] = (*(self._turns.get(origin, ()) if isinstance(origin, Node) else ()), serial)
        return node

    def _connect(self, node: Node, places: Iterable[int]) -> None:
        edges = self._pred[node]
        for place in places:
            if (source := node.operands[place].node) in edges:
                edges[source]["places"].append(place)
            elif source in self._succ:
                edges[source] = self._succ[source][node] = {"places": [place]}
            else:
                self.add_edge(source, node, places=[place])

    def add(self, prim: Primitive, /, *operands: Value, like: Origin | Node = NOWHERE, **attrs: Any) -> Value:
        """`append` for a primitive with one result."""
        return self.append(prim, operands, attrs, like).result

    def alias(self, value: Value) -> Value:
        """The same elements as another value, whose readers can be told from the first one's."""
        return self.add(PRIMITIVES["reshape"], value, like=value.node.origin, shape=value.shape)

    def add_input(self, type: TensorType, name: str, weight: bool = False) -> Value:
        (value,) = self.append(INPUT, (), {"type": type, "name": name, "weight": weight}, NOWHERE, [type]).results
        self.inputs.append(value)
        return value

    def set_inputs(self, inputs: Sequence[Value]) -> None:
        """Reorder the inputs, leaving out any that nothing uses."""
        self.remove_nodes_from(value.node for value in set(self.inputs).difference(inputs))
        self.inputs = list(inputs)

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        self.add_node(self.sink)
        self.set_operands(self.sink, outputs)

    def set_operands(self, node: Node, operands: Iterable[Value]) -> None:
        self.remove_edges_from([(operand.node, node) for operand in node.operands])
        node.operands = list(operands)
        self._connect(node, range(len(node.operands)))

    def set_attrs(self, node: Node, **attrs: Any) -> None:
        """Change attributes that leave the node's types as they are."""
        node.attrs = node.attrs | attrs

    def add_results(self, node: Node, **attrs: Any) -> None:
        """Change attributes so that the node has more results, after those that it has."""
        self.set_attrs(node, **attrs)
        node.results += tuple(Value(node, *each) for each in enumerate(node.infer()))[len(node.results) :]

    def resolve_sizes(self, values: Values) -> None:
        """Give symbols values, in bodies too."""
        for node in self:
            node.attrs = {name: resolved(attr, values) for name, attr in node.attrs.items()}
            for value in node.results:
                value.type = resolved(value.type, values)
            for body in node.bodies():
                body.resolve_sizes(values)

    def set_order(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            serial = next(self._serial)
            node.rank = (serial, serial)

    def move(self, nodes: Iterable[Node], place: Node) -> None:
        """Put nodes, in this order, just after that one."""
        for node in nodes:
            node.rank = (place.rank[0], next(self._serial))

    def replace(self, node: Node, *values: Value) -> None:
        """Remove a node. Its users read `values` instead."""
        new = dict(zip(node.results, values, strict=True))
        reads = [(user, self.get_edge_data(node, user)["places"]) for user in self.successors(node)]
        self.remove_node(node)
        for user, places in reads:
            for place in places:
                user.operands[place] = new[user.operands[place]]
            self._connect(user, places)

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
        live = set(reachable((node for node in self if node.has_effect), self.predecessors))
        self.remove([node for node in self.operations() if node not in live])


def copy_node(graph: Graph, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    """Adds the same computation on other operands, and returns its results. A composite becomes its body."""
    if (body := node.prim.body) is None:
        return graph.append(node.prim, operands, node.attrs, node.origin).results
    values = dict(zip(body.inputs, operands, strict=True))
    for inner in body.ordered():
        copy = graph.append(inner.prim, [values[each] for each in inner.operands], inner.attrs, node.origin)
        values.update(zip(inner.results, copy.results, strict=True))
    return [values[output] for output in body.outputs]


def extract(nodes: Sequence[Node], results: Sequence[Value], first: Sequence[Value] = ()) -> tuple[Graph, list[Value]]:
    """Copy nodes, given in order, into a graph of their own. Also return the values that are its inputs.

    Those are `first`, and then whatever else it needs.
    """
    body, outer = Graph(), []
    inner: dict[Value, Value] = {}

    def enter(value: Value) -> Value:
        if value not in inner:
            inner[value] = body.add_input(value.type, f"in{len(outer)}")
            outer.append(value)
        return inner[value]

    for value in first:
        enter(value)
    for node in nodes:
        inner.update(zip(node.results, copy_node(body, node, list(map(enter, node.operands))), strict=True))
    body.set_outputs(list(map(enter, results)))
    return body, outer


def outline(
    graph: Graph, parts: Sequence[tuple[Sequence[Node], Sequence[Value]]], first: Sequence[Value] = ()
) -> tuple[list[Graph], list[Value]]:
    """Move the nodes of each part, with its results, out to a body. All take `first`, and then the values returned."""
    bodies, inputs = [], list(first)
    for _ in range(2):  # the second round knows all the inputs
        bodies.clear()
        for nodes, results in parts:
            read = {value.node: None for value in (*results, *(each for node in nodes for each in node.operands))}
            # Each body gets its own copy of a number, so that kernels have it in their source.
            numbers = [node for node in read if node.prim.name == "const" and node.result.type.size == 1]
            body, inputs = extract(list(dict.fromkeys([*numbers, *nodes])), results, inputs)
            bodies.append(body)
    graph.remove(node for nodes, _ in parts for node in nodes)
    return bodies, inputs[len(first) :]


def inline(graph: Graph, body: Graph, operands: Sequence[Value], place: Node | None = None) -> list[Value]:
    """Copy a body into a graph, at the end of its order or in the place of a node. Returns the body's outputs."""
    values = dict(zip(body.inputs, operands, strict=True))
    for node in body.ordered():
        copy = graph.append(node.prim, [values[operand] for operand in node.operands], node.attrs, place or node.origin)
        copy.origin = node.origin
        values.update(zip(node.results, copy.results, strict=True))
    return [values[output] for output in body.outputs]
