"""One HTML page with a graph at every stage. `model.js` reads the data, and `main.js` is where the script starts."""

import gzip
import json
import linecache
from base64 import b64encode
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from ...backends.runtime.executable import Kernel
from ...backends.runtime.locks import collector_paused
from ...ir.drawing.boxes import Box
from ...ir.drawing.grouping import as_boxes
from ...ir.drawing.placement import place
from ...ir.errors import Origin
from ...ir.graph import Graph, Node
from ...ir.primitive import Kind
from ...ir.primitives import CONST, CONTROL, FUSED, fused_nodes
from ...ir.printer import Printer
from ...passes.pipeline import Pass, describe
from .. import changes, explain
from ..profile import Profile
from .lineage import Lineage, all_nodes

CONTEXT_LINES = 4


class _Table(dict[Any, int]):
    """Numbers its keys, so that the page holds each only once: stages and layers have most things in common."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


class _Statements(Printer):
    """Keeps the line of each node that it has printed."""

    def __init__(self) -> None:
        super().__init__(origins=False)
        self.lines: dict[Node, str] = {}

    def statement(self, node: Node) -> str:
        line = self.lines[node] = super().statement(node)
        return line


class Page:
    def __init__(self, title: str, passes: Mapping[str, Pass], arguments: int) -> None:
        self.passes, self.arguments, self.lineage, self.printer = passes, arguments, Lineage(), _Statements()
        self.boxes, self.layouts, self.sources = _Table(), _Table(), _Table()
        self.data: dict[str, Any] = {"title": title, "stages": []}
        self._drawn: tuple[str, int] | None = None
        self._snapshot: list[changes.NodeSummary] = []

    def add_stage(self, name: str, graph: Graph) -> None:
        """This is an Observer, which must see every stage."""
        stages = self.data["stages"]
        with collector_paused():
            self.lineage.follow(graph, len(stages))
            stage = {"name": name, "about": describe(self.passes[name]) if stages else "The program as it was traced."}
            if (drawn := (self.printer.text(graph), len(self.lineage.births))) == self._drawn:
                stages.append(stages[-1] | stage | {"summary": ""})
                return
            before, self._snapshot, self._drawn = self._snapshot, changes.snapshot(graph), drawn
            summary = changes.summary(before, self._snapshot) if stages else ""
            root = self._add(as_boxes(graph, self.arguments))
            stages.append(stage | {"summary": summary, "nodes": len(self._snapshot), "root": root})

    def _add(self, box: Box) -> int:
        node = (self.lineage.numbers[box.node], self.printer.lines[box.node]) if box.node else None
        weights = tuple(f"{value.node.attrs['name']}: {value.type}" for value in box.weights)
        inside = (self.layouts[place(box)], *map(self._add, box.children)) if box.children else None
        return self.boxes[box.kind, box.title, box.subtitle, box.scope, node, weights, inside]

    def add_kernels(self, graph: Graph, kernels: Sequence[Kernel], where: str, profile: Profile | None = None) -> None:
        """`graph` is that of the last stage."""
        nodes, numbers = fused_nodes(graph), self.lineage.numbers
        steps = dict(_launches(graph, 1))
        records = [self._kernel(each, nodes[each.node]) | {"launches": steps[nodes[each.node]]} for each in kernels]
        if profile:
            for record, nanoseconds, launches in zip(records, profile.nanoseconds, profile.launches, strict=True):
                record |= {"time": nanoseconds, "launches": launches}
        refusals = [
            {
                "producer": numbers[each.producer],
                "readers": [numbers[reader] for reader in each.readers],
                "from": numbers[each.value.node],
                "to": [numbers[node] for node in each.kernels if node in numbers],
                "mentions": [*explain.mentions([each.producer]), ", ".join(explain.mentions(each.readers))],
                "why": each.why,
            }
            for each in explain.refusals(graph)
        ]
        copies = [{"node": numbers[each.node], "text": " ".join(str(each).split())} for each in explain.copies(graph)]
        self.data |= {"kernels": records, "refusals": refusals, "copies": copies, "where": where}

    def _kernel(self, kernel: Kernel, node: Node) -> dict[str, Any]:
        """Its `views` are those that it only reads through, which every other reader of theirs repeats."""
        body, numbers = node.attrs["body"], self.lineage.numbers
        members, stored = [each for each in all_nodes(body) if each.prim is not CONST], {v.node for v in body.outputs}
        views = {each: None for each in members if each.prim.kind is Kind.VIEW and each not in stored}
        return {
            "name": kernel.name,
            "node": numbers[node],
            "members": [numbers[each] for each in members if each not in views],
            "views": [numbers[each] for each in views],
            "source": self.sources[kernel.source],
            "flops": kernel.flops,
            "bytes": kernel.traffic,
        }

    def html(self, first_stage: str) -> str:
        origins, lineage = _Table(), self.lineage
        nodes = {"parents": lineage.parents, "births": lineage.births, "origins": [origins[x] for x in lineage.origins]}
        tables = {"boxes": self.boxes, "layouts": self.layouts, "sources": self.sources}
        data = self.data | {name: list(table) for name, table in tables.items()} | {"nodes": nodes}
        data |= {"first": first_stage} | _without_folders(list(origins))
        packed = gzip.compress(json.dumps(data, separators=(",", ":"), default=str).encode(), 6, mtime=0)
        folder = files(__name__)
        scripts = sorted((each.name, each.read_bytes()) for each in folder.iterdir() if each.name.endswith(".js"))
        modules = {name: f"data:text/javascript;base64,{b64encode(code).decode()}" for name, code in scripts}
        page, style = (folder.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css"))
        return Template(page).substitute(style=style, modules=json.dumps(modules), data=b64encode(packed).decode())


def _launches(graph: Graph, times: int) -> Iterator[tuple[Node, int]]:
    """Says how often each kernel runs in a call. An arm, or a loop of unknown length, counts once."""
    for node in graph.ordered(FUSED, *CONTROL):
        yield node, times
        count = node.attrs.get("count")
        for body in node.bodies() if node.prim is not FUSED else ():
            yield from _launches(body, times * count if isinstance(count, int) else times)


def _without_folders(origins: Sequence[Origin]) -> dict[str, Any]:
    """The page has the lines around each origin, and no more of the user's files or their paths."""
    paths, lines, records = _Table(), defaultdict[int, dict[int, str]](dict), []
    for origin in origins:
        file, first = paths[origin.file], max(1, origin.line - CONTEXT_LINES)
        if origin.function:  # otherwise the file is only a name from IR text
            excerpt = linecache.getlines(origin.file)[first - 1 : origin.line + CONTEXT_LINES]
            lines[file].update(enumerate(map(str.rstrip, excerpt), first))
        records.append([origin.operator, origin.scope, origin.place if origin.line else "", file, origin.line])
    return {"origins": records, "files": lines}
