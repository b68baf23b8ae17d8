"""One HTML page with a graph at every stage. It gets its data as JSON, and `page.js` shows all of it as text."""

import json
import linecache
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from ...backends.runtime.executable import Kernel
from ...ir.drawing.boxes import Box, as_boxes
from ...ir.drawing.placement import place
from ...ir.drawing.svg import FILLS
from ...ir.errors import Origin
from ...ir.graph import INPUT, Graph, Node
from ...ir.primitives import FUSED, fused_nodes
from ...ir.printer import Printer

CONTEXT_LINES = 4


class Page:
    def __init__(self, title: str) -> None:
        self.title, self.printer, self.last_text = title, Printer(), ""
        self.stages: list[dict[str, Any]] = []
        self.origins: dict[Origin, int] = {}
        self.fused: dict[Node, int] = {}
        self.kernels: list[dict[str, Any]] = []

    def add_stage(self, name: str, graph: Graph) -> None:
        """A stage that changed nothing has no boxes of its own."""
        text = self.printer.text(graph)
        root = self._encode(as_boxes(graph)) if text != self.last_text else None
        self.stages.append({"name": name, "root": root, "nodes": len(graph.operations())})
        self.last_text = text

    def add_kernels(self, graph: Graph, kernels: Sequence[Kernel]) -> None:
        nodes = fused_nodes(graph)
        for kernel in kernels:
            node = nodes[kernel.node]
            origins = {self.origins.get(each.origin) for each in node.attrs["body"].operations() if any(each.origin)}
            self.kernels.append(
                {"name": kernel.name, "source": kernel.source, "fused": self.fused[node], "origins": list(origins)}
            )

    def _encode(self, box: Box) -> dict[str, Any]:
        data: dict[str, Any] = {"kind": box.kind, "title": box.title, "subtitle": box.subtitle}
        if (node := box.node) and node.prim is not INPUT:
            data |= {
                "text": self.printer.statement(node),
                "origin": self.origins.setdefault(node.origin, len(self.origins)),
            }
            if node.prim is FUSED:
                data |= {"fused": self.fused.setdefault(node, len(self.fused)), "why": node.attrs.get("why", ())}
        if box.children:
            data |= {"children": list(map(self._encode, box.children)), "edges": box.edges, "open": box.is_open}
            data |= place(box)._asdict()
        return data

    def html(self, first_stage: str) -> str:
        data = {
            "title": self.title,
            "stages": self.stages,
            "first": first_stage,
            "kernels": self.kernels,
            "fills": FILLS,
        }
        text = json.dumps(data | {"origins": list(map(_excerpt, self.origins))}, separators=(",", ":"))
        page, script = (files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js"))
        # With no "<" in it, no name can end the script element.
        return page.replace("/* page.js */", script).replace('"DATA"', text.replace("<", "\\u003c"))


def _excerpt(origin: Origin) -> dict[str, Any]:
    first = max(1, origin.line - CONTEXT_LINES)
    lines = linecache.getlines(origin.file)[first - 1 : origin.line + CONTEXT_LINES] if origin.function else []
    place = origin.place if origin.line else ""
    return {
        "operator": origin.operator,
        "scope": origin.scope,
        "place": place,
        "line": origin.line,
        "first": first,
        "lines": lines,
    }
