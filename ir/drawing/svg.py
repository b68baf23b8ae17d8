"""A graph as SVG, with no program outside Python. `cli/viewer/geometry.js` finds its pixels in the same way."""

from collections.abc import Iterator, Sequence
from functools import partial
from html import escape
from itertools import accumulate
from typing import NamedTuple

from ..graph import Graph
from .boxes import ENDS, Box
from .grouping import as_boxes
from .placement import Grid, place

FILLS = {"cell": "#f6f7f9", "range": "#f6f7f9", "kernel": "#fff4dc", "operator": "#eef4ff", "port": "#e2f5e6"}
FILLS |= {"contraction": "#ffdcd2", "reduction": "#ebe0ff", "view": "#eceff1", "control": "#e0f5f7", "test": "#a8e4ea"}
OPEN_BOXES = 60  # groups are unfolded, a level at a time, for as long as no more boxes than this are seen
LETTER, HEAD, GAP, SPACE = 7.3, 38, 26, 14  # pixels


class _Drawing(NamedTuple):
    """Its x is 0 on its track. `inlets` and `outlets` have the x of each, if it is open."""

    left: float = 0
    right: float = 0
    height: float = 0
    markup: str = ""
    inlets: Sequence[float] = ()
    outlets: Sequence[float] = ()


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def caption(box: Box) -> str:
    """The line under a box's title."""
    return box.subtitle if box.kind == "cell" else f"{box.scope}  {box.subtitle}".strip()


def displayable(graph: Graph, arguments: int) -> Graph:
    """Makes Jupyter show this graph as its picture."""
    vars(graph)["_repr_svg_"] = partial(to_svg, graph, arguments)
    return graph


def to_svg(graph: Graph, arguments: int | None = None) -> str:
    root = as_boxes(graph, arguments)
    left, right, height, markup, _, _ = _contents(root, _opened(root))
    style = 'font-family="monospace" font-size="12" text-anchor="middle" style="background:white"'
    size = f'width="{left + right:.0f}" height="{height:.0f}" viewBox="{-left:.0f} 0 {left + right:.0f} {height:.0f}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{markup}</svg>\n'


def _opened(root: Box) -> set[Box]:
    """Branches and loops are open wherever they are seen, since a still picture has no other way to show them."""
    opened, level, seen = set(), root.children, len(root.children)
    while level:
        level = [box for box in level if box.kind != "prepare"]
        seen += sum(child.kind not in ENDS for box in level for child in box.children)
        level = [box for box in level if seen <= OPEN_BOXES or box.kind in ("control", "arm", "range")]
        opened.update(level)
        level = [child for box in level for child in box.children]
    return opened


def _draw(box: Box, opened: set[Box]) -> _Drawing:
    if box.kind in ENDS:
        return _Drawing()
    title, subtitle = printable(box.title), printable(caption(box))
    half = LETTER * max(len(title), len(subtitle)) / 2 + 10
    inner = _contents(box, opened) if box in opened and box.children else _Drawing()
    left, right, height = max(half, inner.left), max(half, inner.right), HEAD + inner.height
    corner = HEAD / 2 if box.kind in ("port", "test") else 6
    markup = (
        f'<rect x="{-left:.0f}" width="{left + right:.0f}" height="{height:.0f}" rx="{corner:.0f}"'
        f' fill="{FILLS.get(box.kind, "white")}" stroke="#99a"/>'
        f'<text y="16" font-weight="bold">{escape(title)}</text><text y="31" fill="#556">{escape(subtitle)}</text>'
        f'<g transform="translate(0 {HEAD})">{inner.markup}</g>'
    )
    return inner._replace(left=left, right=right, height=height, markup=markup)


def _contents(box: Box, opened: set[Box]) -> _Drawing:
    layout, drawings = place(box), [_draw(child, opened) for child in box.children]
    rows = [first for first, _ in layout.spans[: len(drawings)]]
    heights = [0.0] * layout.rows
    for row, drawing in zip(rows, drawings, strict=True):
        heights[row] = max(heights[row], drawing.height)
    tops = list(accumulate((height + GAP for height in heights), initial=0.0))
    reach, xs = {side: [0.0] * len(heights) for side in (-1, 1)}, {}
    for side, items in layout.tracks:
        parts = [(slice(*layout.spans[item]), drawings[item] if item < len(drawings) else _Drawing()) for item in items]
        distances = (max(reach[side][span]) + SPACE + (each.left if side > 0 else each.right) for span, each in parts)
        xs |= dict.fromkeys(items, x := side * max(distances) if side else 0)
        for span, each in parts:
            for edge in [side] if side else reach:
                reach[edge][span] = [edge * x + (each.right if edge > 0 else each.left)] * (span.stop - span.start)
    markup = list(_wires(layout, drawings, xs, tops))
    for number, (row, drawing) in enumerate(zip(rows, drawings, strict=True)):
        markup.append(f'<g transform="translate({xs[number]:.0f} {tops[row]:.0f})">{drawing.markup}</g>')
    ends = ([xs[number] for number, child in enumerate(box.children) if child.kind == kind] for kind in ENDS)
    return _Drawing(max(reach[-1]) + SPACE, max(reach[1]) + SPACE, tops[-2], "".join(markup), *ends)


def _wires(layout: Grid, drawings: Sequence[_Drawing], xs: dict[int, float], tops: Sequence[float]) -> Iterator[str]:
    inlets, outlets = [iter(each.inlets) for each in drawings], [iter(each.outlets) for each in drawings]
    for lane, (source, targets, is_back) in enumerate(layout.wires, len(drawings)):
        row, start = layout.spans[source][0], xs[source] + next(outlets[source], 0)
        bottom, path = tops[row + 1] - GAP, ""
        for target in targets:
            last, drawing = layout.spans[target][0], drawings[target]
            x = xs[lane] if is_back or last > row + 1 else start
            aside = max(-drawing.left / 2, min(drawing.right / 2, (x - xs[target]) / 4))
            end = xs[target] + next(inlets[target], aside)
            path += f"M{start:.0f} {tops[row] + drawings[source].height:.0f}V{bottom:.0f}"
            if is_back:
                path += f"v{GAP / 3:.0f}H{x:.0f}V{tops[last] - GAP / 2:.0f}H{end:.0f}V{tops[last]:.0f}"
            else:
                path += (
                    f"{_bend(x - start)}V{tops[last] - GAP:.0f}{_bend(end - x)}" if last > row + 1 else _bend(end - x)
                )
            path += "l-3 -6m6 0l-3 6" if drawing.height else ""
        stroke = 'stroke="#0b7f8c" stroke-dasharray="5 3"' if is_back else 'stroke="#667"'
        yield f'<path d="{path}" fill="none" {stroke}/>'


def _bend(across: float) -> str:
    """Crosses the gap between two rows."""
    return f"c0 {GAP * 0.7:.0f} {across:.0f} {GAP * 0.1:.0f} {across:.0f} {GAP}"
