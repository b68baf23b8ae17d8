"""Chooses the form of a few rows times a large matrix that is no weight.

Packing that matrix would take longer than the product, so it is read once, as it lies.
"""

import math

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node
from ...ir.primitive import Kind
from ...ir.primitives import COPY, MATMUL
from ...ir.sizes import size_hint, symbols_in
from ...ir.types import FLOATS, Shape, computed_as
from .hoist_weights import steady_values
from .packing import is_transposed
from .panels import NARROWEST, PanelWidth, in_panels

# The most rows for each form. The last two are for a transposed matrix.
MOST_ROWS, MOST_DOTS, MOST_SWAPPED = 32, 4, 64
WIDE = 128  # columns
LARGE = 1 << 15  # elements


def leave_unpacked(graph: Graph, panel_width: PanelWidth) -> None:
    steady = steady_values(graph)
    for node in graph.ordered(MATMUL):
        a, b = terms(graph, node, node.operands)
        if b.value in steady or b.dtype not in FLOATS or node.attrs.get("panel") or not a.value.type.size:
            continue
        rows, (depth, columns) = _rows_per_matrix(node.result.shape, b.shape), map(size_hint, b.shape[-2:])
        if symbols_in(rows):
            continue
        is_large = columns >= WIDE and depth * columns >= LARGE
        if is_large and (depth >= WIDE and 1 < rows <= MOST_DOTS if is_transposed(b.value) else rows <= MOST_ROWS):
            graph.set_attrs(node, panel=columns)
        elif is_transposed(b.value) and len(b.shape) == 2 and NARROWEST <= rows <= min(MOST_SWAPPED, columns // 4):
            graph.replace(node, _swapped(node, a, b, panel_width).value)


def _rows_per_matrix(result: Shape, b: Shape) -> int:
    own = (1,) * (len(result) - len(b)) + b[:-2]
    return result[-2] * math.prod(size for size, count in zip(result[:-2], own, strict=True) if count == 1)


def _swapped(node: Node, a: Term, b: Term, panel_width: PanelWidth) -> Term:
    """`(b.T @ a.T).T`, in which the few rows are what is packed."""
    rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
    rows, matrix = (each.cast(computed_as(each.dtype)).move_axes(1, 0) for each in (rows, b))
    width = panel_width(rows.dtype, rows.shape[1])
    product = matrix.apply(MATMUL, in_panels(rows, 1, width, [0]), panel=width).move_axes(1, 0).cast(a.dtype)
    has_epilogue = [user.prim.kind for user in a.graph.users(node.result)] == [Kind.MAP]
    return (product if has_epilogue else product.apply(COPY)).reshape(node.result.shape)
