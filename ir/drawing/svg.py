"""A graph as SVG, with no program outside Python."""

from collections import defaultdict
from functools import partial
from html import escape
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..graph import Graph
from .boxes import OUTSIDE, Box, as_boxes
from .placement import place

FILLS = {"cell": "#f6f7f9", "kernel": "#fff4dc", "operator": "#eef4ff", "port": "#e2f5e6", "contraction": "#ffdcd2"}
FILLS |= {"reduction": "#ebe0ff", "view": "#eceff1"}
LETTER, HEAD, GAP = 7.3, 38, 22  # pixels


class _Drawing(NamedTuple):
    width: float
    height: float
    markup: str


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def displayable(graph: Graph) -> Graph:
    """Makes Jupyter show this graph as its picture."""
    vars(graph)["_repr_svg_"] = partial(to_svg, graph)
    return graph


def to_svg(graph: Graph) -> str:
    width, height, markup = _contents(as_boxes(graph), 0)
    style = 'font-family="monospace" font-size="12" text-anchor="middle" style="background:white"'
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{markup}</svg>\n'


def _draw(box: Box) -> _Drawing:
    title, subtitle = printable(box.title), printable(box.subtitle)
    label = LETTER * max(len(title), len(subtitle)) + 16
    width, height, inner = _contents(box, label) if box.is_open and box.children else (label, 0, "")
    size, middle = f'width="{width:.0f}" height="{HEAD + height:.0f}"', f"{width / 2:.0f}"
    markup = (
        f'<rect {size} rx="6" fill="{FILLS.get(box.kind, "white")}" stroke="#99a"/>'
        f'<text x="{middle}" y="16" font-weight="bold">{escape(title)}</text>'
        f'<text x="{middle}" y="31" fill="#556">{escape(subtitle)}</text>'
        f'<g transform="translate(0 {HEAD})">{inner}</g>'
    )
    return _Drawing(width, HEAD + height, markup)


def _contents(box: Box, least_width: float) -> _Drawing:
    (cells, lanes), drawings = place(box), list(map(_draw, box.children))
    widths, heights = (
        defaultdict[int, float](float, {lane: 0 for lane in lanes if lane is not None}),
        defaultdict[int, float](float),
    )
    for (row, column), drawing in zip(cells, drawings, strict=True):
        widths[column], heights[row] = max(widths[column], drawing.width), max(heights[row], drawing.height)
    lefts, tops = (
        list(accumulate((sizes[n] + GAP for n in range(max(sizes, default=-1) + 1)), initial=GAP))
        for sizes in (widths, heights)
    )
    width = max(lefts[-1], least_width)
    middles = [(width - lefts[-1] + left + right - GAP) / 2 for left, right in pairwise(lefts)]
    parts = []
    for (source, target), lane in zip(box.edges, lanes, strict=True):
        first, last = (
            -1 if source == OUTSIDE else cells[source][0],
            len(tops) - 1 if target == OUTSIDE else cells[target][0],
        )
        start, end = (width / 2 if each == OUTSIDE else middles[cells[each][1]] for each in (source, target))
        y = 0 if source == OUTSIDE else tops[first] + drawings[source].height
        path = f"M{start:.0f} {y:.0f}V{tops[first + 1] - GAP:.0f}"
        if lane is not None:
            path += _bend(start, start := middles[lane]) + f"V{tops[last] - GAP:.0f}"
        parts.append(f'<path d="{path}{_bend(start, end)}l-3 -6m6 0l-3 6" fill="none" stroke="#667"/>')
    for (row, column), drawing in zip(cells, drawings, strict=True):
        parts.append(
            f'<g transform="translate({middles[column] - drawing.width / 2:.0f} {tops[row]:.0f})">{drawing.markup}</g>'
        )
    return _Drawing(width, tops[-1], "".join(parts))


def _bend(start: float, end: float) -> str:
    """Across the gap between two rows."""
    return f"c0 {GAP * 0.7:.0f} {end - start:.0f} {GAP * 0.1:.0f} {end - start:.0f} {GAP}"
