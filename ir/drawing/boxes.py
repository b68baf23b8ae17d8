"""A graph as boxes within boxes: Cells hold kernels or operators, which hold primitives.

Constants and weights get no box, and what `prepare` gives gets no edge: they would bury the flow of the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ..graph import Graph, Node, Value
from ..primitive import Kind
from ..primitives import CONST, PREPARE

OPEN_BOXES = 60  # groups are unfolded, a level at a time, for as long as no more boxes than this are seen
OUTSIDE = -1  # as the end of an edge


@dataclass(eq=False)
class Box:
    """`kind` is "cell", "kernel", "operator", "port" or a primitive's. `edges` join children by their numbers."""

    kind: str
    title: str
    subtitle: str
    reads: list[Value]
    gives: list[Value]
    node: Node | None = None
    children: list[Box] = field(default_factory=list)
    edges: list[tuple[int, int]] = field(default_factory=list)
    is_open: bool = False

    def walk(self) -> Iterator[Box]:
        yield self
        for child in self.children:
            yield from child.walk()


def as_boxes(graph: Graph) -> Box:
    arguments = [value for value in graph.inputs if not value.node.attrs["weight"]]
    starts = [Box("port", value.node.attrs["name"], str(value.type), [], [value], value.node) for value in arguments]
    ends = [Box("port", "result", str(value.type), [value], []) for value in graph.outputs]
    middle = _in_scopes(graph, [node for node in _drawn(graph) if node.prim is not PREPARE], 0)
    prepared = list(map(_box, graph.ordered(PREPARE)))
    root = Box("cell", "", "", [], [], children=[*starts, *middle, *ends, *prepared], is_open=True)
    root.edges = _edges(root.children, [], [])
    level, seen = middle, len(root.children)
    while (inner := [child for box in level for child in box.children]) and (seen := seen + len(inner)) <= OPEN_BOXES:
        for box in level:
            box.is_open = True
        level = inner
    return root


def _drawn(graph: Graph) -> list[Node]:
    return [node for node in graph.ordered() if node.prim is not CONST]


def _is_flow(value: Value) -> bool:
    return value.node.prim not in (CONST, PREPARE) and not value.node.attrs.get("weight")


def _in_scopes(graph: Graph, nodes: Sequence[Node], depth: int) -> list[Box]:
    """A group is a run of the nodes' order, so no path leaves it and comes back, even if a Cell is called twice."""

    def key(node: Node) -> object:
        path = node.origin.scope.split(".") if node.origin.scope else []
        return path[depth] if depth < len(path) else node if node.bodies() or not any(node.origin) else node.origin

    boxes = []
    for name, run in ((name, list(run)) for name, run in groupby(nodes, key)):
        first = run[0]
        if isinstance(name, str):
            title, kind, inner = (
                ".".join(first.origin.scope.split(".")[: depth + 1]),
                "cell",
                _in_scopes(graph, run, depth + 1),
            )
        else:
            title, kind, inner = first.origin.operator, "operator", list(map(_box, run))
        if len(inner) == 1 and kind == "cell" and inner[0].kind != "cell":
            inner[0].subtitle = f"{title}  {inner[0].subtitle}" if title == first.origin.scope else inner[0].subtitle
        boxes.append(inner[0] if len(inner) == 1 else _group(graph, kind, title, inner))
    return boxes


def _group(graph: Graph, kind: str, title: str, children: list[Box]) -> Box:
    made = {value: None for child in children for value in child.gives}
    inside = {box.node for child in children for box in child.walk()}
    reads = list({value: None for child in children for value in child.reads if value not in made})
    gives = [value for value in made if not inside.issuperset(graph.users(value))]
    subtitle = ", ".join(str(value.type) for value in gives[:2])
    return Box(kind, title, subtitle, reads, gives, None, children, _edges(children, reads, gives))


def _box(node: Node) -> Box:
    reads, types = list(filter(_is_flow, node.operands)), ", ".join(str(value.type) for value in node.results[:2])
    box = Box(node.prim.kind.name.lower(), node.prim.name, types, reads, list(node.results), node)
    if node.prim.kind is not Kind.STRUCTURE:
        box.title += f" · {node.origin.operator}" * (node.origin.operator.lower() not in ("", node.prim.name))
        return box
    inputs, outputs = [], []
    for body in node.bodies():
        box.children += map(_box, _drawn(body))
        inputs += [
            inner for inner, outer in zip(body.inputs[::-1], node.operands[::-1], strict=False) if outer in reads
        ]
        outputs += body.outputs
    operators = list(dict.fromkeys(child.node.origin.operator or child.title for child in box.children if child.node))
    if all(child.kind == "view" for child in box.children):  # such as the padding for a convolution
        operators = list(dict.fromkeys(child.title for child in box.children))
    box.kind, box.edges = "kernel", _edges(box.children, inputs, outputs)
    if node.prim is PREPARE:
        box.subtitle = "weights"
        return box
    box.title += ": " + " + ".join(operators[:4]) + " + …" * (len(operators) > 4)
    return box


def _edges(children: Sequence[Box], reads: Sequence[Value], gives: Sequence[Value]) -> list[tuple[int, int]]:
    sources = dict.fromkeys(reads, OUTSIDE) | {value: n for n, child in enumerate(children) for value in child.gives}
    inward = [(sources[value], n) for n, child in enumerate(children) for value in child.reads if value in sources]
    outward = [(sources[value], OUTSIDE) for value in gives if sources.get(value, OUTSIDE) != OUTSIDE]
    return list(dict.fromkeys(inward + outward))
