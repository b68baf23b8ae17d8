"""A graph in Graphviz's language. Cells, operators, branches and loops are clusters, and a kernel is one node."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from ..graph import Graph, Value
from .boxes import ENDS, Box
from .grouping import as_boxes
from .svg import FILLS, caption, printable


def to_dot(graph: Graph, arguments: int | None = None) -> str:
    names: dict[Box, str] = {}
    sources = defaultdict[Value, list[str]](list)  # a branch's result has one in each arm
    edges: dict[str, None] = {}
    clusters = count()

    def lines(box: Box) -> Iterator[str]:
        for child in (each for each in box.children if each.kind not in ENDS):
            fill = f'fillcolor="{FILLS.get(child.kind, "white")}"'
            if child.kind == "range":
                yield from lines(child)
            elif child.children and child.kind not in ("kernel", "prepare"):
                yield f"subgraph cluster_{next(clusters)} {{"
                yield f"    label={_quoted(child.title)}; style=filled; {fill};"
                yield from (f"    {line}" for line in lines(child))
                yield "}"
            else:
                name = names[child] = f"n{len(names)}"
                shape = ", shape=diamond, style=filled" if child.kind == "test" else ""
                yield f"{name} [label={_quoted(child.title, caption(child))}, {fill}{shape}];"
                edges.update({f"{source} -> {name};": None for value in child.reads for source in sources[value]})
                for value in child.gives:
                    sources[value].append(name)
                if child.returns_to:
                    edges[f"{name} -> {names[child.returns_to]} [style=dashed, constraint=false];"] = None

    style = 'node [shape=box, style="rounded,filled", fontname=monospace];'
    body = [style, *lines(as_boxes(graph, arguments)), *edges]
    return "\n    ".join(["digraph {", *body]) + "\n}\n"


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
