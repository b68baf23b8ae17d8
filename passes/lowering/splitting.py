"""Cuts a long reduction or scan into parts for threads, and a wide concat into a tree."""

import math
from collections.abc import Callable

from ...ir.builder import Term
from ...ir.graph import Graph, Node
from ...ir.primitive import PRIMITIVES
from ...ir.primitives import CONCAT, COPY, REDUCE, SCAN
from ...ir.scalar import identity
from ...ir.sizes import Size, at_most, divides, size_hint
from ...ir.types import computed_as

CONCAT_WIDTH = 8
SCAN_RUN = 256
CACHED = 1 << 15  # elements

Parts = Callable[[int, int, bool], int]
"""Into how many parts the target wants each row cut, to keep its threads busy.

It is given the number of rows, their length, and whether they lie along the innermost axis.
"""


def split_long_nodes(graph: Graph, parts: Parts) -> None:
    for node in graph.ordered(REDUCE, CONCAT, SCAN):
        x = Term(graph, node, node.operands[0])
        if node.prim is CONCAT:
            _nest_concat(graph, node)
        elif node.prim is SCAN:
            graph.replace(node, _scan_in_runs(x.cast(computed_as(x.dtype)), **node.attrs).cast(x.dtype).value)
        elif rows := node.result.type.size:
            length = math.prod(size_hint(x.shape[axis]) for axis in node.attrs["axes"])
            # A sum over the batch keeps features or channels, which lie innermost.
            is_innermost = len(x.shape) - 1 in node.attrs["axes"] and (0 not in node.attrs["axes"] or rows == 1)
            if (wanted := parts(size_hint(rows), length, is_innermost)) > 1:
                total = _reduce_in_two_steps(x.cast(computed_as(x.dtype)), wanted, **node.attrs)
                graph.replace(node, total.cast(x.dtype).value)


def _nest_concat(graph: Graph, node: Node) -> None:
    """Each element of a concat tests every operand, so a wide one becomes a tree of narrow ones."""
    parts = list(node.operands)
    while len(parts) > CONCAT_WIDTH:
        runs = [parts[start : start + CONCAT_WIDTH] for start in range(0, len(parts), CONCAT_WIDTH)]
        parts = [graph.add(COPY, graph.add(CONCAT, *run, like=node, **node.attrs), like=node) for run in runs]
    graph.set_operands(node, parts)


def _scan_in_runs(x: Term, op: str, axis: int, is_totals: bool = False) -> Term:
    """Threads can share short runs, and rounding errors stay small. Each run then takes in the total before it."""
    size, start = x.shape[axis], identity(op, x.dtype)
    if at_most(size, 4 * SCAN_RUN) or (is_totals and isinstance(size, Size)):
        return x.apply(SCAN, op=op, axis=axis)
    count = -(-size // SCAN_RUN)
    whole = x.pad_along(axis, (0, count * SCAN_RUN - size), start)
    runs = whole.reshape((*x.shape[:axis], count, SCAN_RUN, *x.shape[axis + 1 :])).apply(SCAN, op=op, axis=axis + 1)
    earlier = _scan_in_runs(runs.along(axis + 1, SCAN_RUN - 1, 1), op, axis, True).shifted(axis, 1, start)
    return earlier.apply(PRIMITIVES[op], runs).reshape(whole.shape).along(axis, 0, size)


def _reduce_in_two_steps(x: Term, wanted: int, op: str, axes: tuple[int, ...], **attrs: bool) -> Term:
    """Threads share a kernel's results, so a long reduction with few results first gives partial ones."""
    usual = list(map(size_hint, x.shape))
    axis = next((a for a in sorted(axes) if 4 * usual[a] >= wanted), max(axes, key=usual.__getitem__))
    size = x.shape[axis]
    parts = next((n for n in range(wanted, max(1, wanted // 4 - 1), -1) if divides(n, size)), min(usual[axis], wanted))
    x = x.pad_along(axis, (0, -size % parts), identity(op, x.dtype))
    x = x.reshape((*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :]))
    cuts, summed = [axis], [a + (a >= axis) for a in axes]
    if axis == 0 and len(axes) > 1:  # a part is gone through once for each few channels, so it should fit in a cache
        second, most = sorted(summed)[1], math.prod(map(size_hint, x.shape[1:])) // CACHED
        if bands := next((n for n in range(most, 1, -1) if divides(n, x.shape[second])), 0):
            x = x.reshape((*x.shape[:second], bands, x.shape[second] // bands, *x.shape[second + 1 :]))
            cuts, summed = [axis, second], [a + (a >= second) for a in summed]
    partial, places = x.reduce(summed, op, **attrs), [cut - sum(a < cut for a in summed) for cut in cuts]
    if 0 in axes:  # what is kept lies innermost, as channels do
        partial = partial.transpose([*places, *(a for a in range(len(partial.shape)) if a not in places)])
        places = range(len(places))
    return partial.apply(COPY).reduce(places, op, **attrs)
