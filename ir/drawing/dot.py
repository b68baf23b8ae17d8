"""A graph in Graphviz's language. Cells and operators are clusters, and a kernel is one node."""

from collections.abc import Iterator

from ..graph import Graph
from .boxes import Box, as_boxes
from .svg import FILLS, printable


def to_dot(graph: Graph) -> str:
    leaves: list[Box] = []

    def lines(box: Box) -> Iterator[str]:
        for child in box.children:
            fill = f'fillcolor="{FILLS.get(child.kind, "white")}"'
            if child.kind in ("cell", "operator"):
                yield f"subgraph cluster_{child.kind}_{len(leaves)}_{len(list(child.walk()))} {{"
                yield f"    label={_quoted(child.title)}; style=filled; {fill};"
                yield from (f"    {line}" for line in lines(child))
                yield "}"
            else:
                yield f"n{len(leaves)} [label={_quoted(child.title, child.subtitle)}, {fill}];"
                leaves.append(child)

    body = ['node [shape=box, style="rounded,filled", fontname=monospace];', *lines(as_boxes(graph))]
    sources = {value: number for number, box in enumerate(leaves) for value in box.gives}
    body += dict.fromkeys(
        f"n{sources[value]} -> n{number};" for number, box in enumerate(leaves) for value in box.reads
    )
    return "\n    ".join(["digraph {", *body]) + "\n}\n"


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
