"""Lays out the operands of matmuls and convolutions the way a tile reads them.

Packing is written as ordinary movement into a `copy` and back, so the interpreter can check it, and so that it
fuses into the operand's producer, or moves into `prepare` when the operand is a weight.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...ir.builder import Term, terms
from ...ir.graph import INPUT, Graph, Node
from ...ir.primitive import Kind
from ...ir.primitives import CONV, COPY, MATMUL, WINOGRAD
from ...ir.sizes import Size, size_hint
from ...ir.types import F32, DType, computed_as
from ..simplify.cse import merge_duplicates
from .hoist_weights import steady_values

PanelWidth = Callable[[DType, int], int]
"""How many columns the target computes at once, given a product's dtype and columns."""

NARROWEST = 4  # below this many columns, or rows that share an unpacked operand, plain loops do as well

# With fewer channels, the transforms cost what they save. With fewer patches, so does fetching the larger weights.
WINOGRAD_CHANNELS, WINOGRAD_PATCHES = 24, 32
_WINOGRAD_TAPS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def pack_operands(graph: Graph, panel_width: PanelWidth) -> None:
    steady = steady_values(graph)
    for node in _unpacked_products(graph):
        is_steady, dtype = node.operands[1] in steady, node.result.dtype
        # Halves are widened once here, rather than in the innermost loop.
        a, b = (each.cast(computed_as(dtype)) for each in terms(graph, node, node.operands))
        if node.prim is MATMUL:
            result = _packed_matmul(node, a, b, panel_width, is_steady)
        elif is_steady and _suits_winograd(node):
            result = _winograd_conv(node, a, b, panel_width(b.dtype, b.shape[0]))
        else:
            result = _packed_conv(node, a, b, panel_width)
        if result:
            graph.replace(node, result.cast(dtype).value)
    merge_duplicates(graph)  # two products may share a weight


def mark_products(graph: Graph, for_library: bool) -> None:
    """For a tile in shared memory, which reads through any strides and masks: only convolutions' weights move.

    A matmul that is `for_library` is stored as it is, since a library has no epilogue.
    """
    steady = steady_values(graph)
    for node in _unpacked_products(graph):
        a, b = terms(graph, node, node.operands)
        if node.prim is CONV:
            rows, columns = node.result.type.size // b.shape[0], b.shape[0] // node.attrs["groups"]
            b = _filters_last(b) if b.value in steady else b
        else:
            rows, columns = node.result.type.size // (b.shape[-1] * _matrices(b)), b.shape[-1]
        attrs = node.attrs | (
            {"panel": size_hint(columns)} if min(size_hint(rows), size_hint(columns)) >= NARROWEST else {}
        )
        result = a.apply(node.prim, b, **attrs)
        alone = for_library and node.prim is MATMUL and a.dtype.kind == "f" and "panel" in attrs
        graph.replace(node, (result.apply(COPY) if alone else result).value)
    merge_duplicates(graph)


def _unpacked_products(graph: Graph) -> list[Node]:
    products = graph.ordered(MATMUL, CONV)
    return [node for node in products if all(each.type.size for each in node.operands) and not node.attrs.get("panel")]


def _matrices(b: Term) -> int:
    return math.prod(b.shape[:-2])


def _packed_matmul(node: Node, a: Term, b: Term, panel_width: PanelWidth, is_steady: bool) -> Term | None:
    *_, columns = shape = node.result.shape
    is_reused = is_steady or size_hint(math.prod(shape[:-1])) >= NARROWEST * size_hint(_matrices(b))
    if not is_reused or size_hint(columns) < NARROWEST:
        return None
    width, rank = panel_width(b.dtype, size_hint(columns)), len(b.shape)
    return a.apply(MATMUL, _in_panels(b, rank - 1, width, depth=[rank - 2]), panel=width)


def _packed_conv(node: Node, x: Term, w: Term, panel_width: PanelWidth) -> Term:
    groups, padding = node.attrs["groups"], node.attrs["padding"]
    if size_hint(filters := w.shape[0] // groups) < NARROWEST:
        # Plain loops run across the groups, as in a depthwise convolution, so those go innermost.
        return x.apply(CONV, _filters_last(w), **node.attrs)
    x = x.pad([(0, 0), (0, 0), *padding])  # a copy of the input costs less than a test in the innermost loop
    width = panel_width(w.dtype, size_hint(filters))
    packed = _in_panels(w.reshape((groups, filters, *w.shape[1:])), 1, width, depth=[*range(3, len(w.shape) + 1), 2])
    return x.apply(CONV, packed.reshape(w.shape), **node.attrs | {"padding": ((0, 0),) * len(padding), "panel": width})


def _suits_winograd(node: Node) -> bool:
    (filters, channels, *window), attrs = node.operands[1].shape, node.attrs
    if node.result.dtype != F32 or window != [3, 3] or {*attrs["strides"], *attrs["dilations"], attrs["groups"]} != {1}:
        return False
    batch = size_hint(node.result.shape[0], 1)  # if it varies: a small one would lose more than a large one gains
    height, width = map(size_hint, node.result.shape[2:])
    patches = -(-height // 2) * -(-width // 2)
    saves = 16 * patches <= 0.65 * 9 * height * width and batch * patches >= WINOGRAD_PATCHES
    return saves and not isinstance(filters * channels, Size) and min(filters, channels) >= WINOGRAD_CHANNELS


def _winograd_conv(node: Node, x: Term, w: Term, width: int) -> Term:
    taps = w.constant(np.kron(_WINOGRAD_TAPS, _WINOGRAD_TAPS).T.copy())
    transformed = (w.reshape((w.shape[0] * w.shape[1], 9)) @ taps).reshape((*w.shape[:2], 16))
    if x.value.node.prim is INPUT or x.value.node.prim.kind is Kind.VIEW or x.value in x.graph.outputs:
        x = x.apply(COPY)  # whose channels can go innermost
    packed = (_in_panels(each, 0, width, [*range(2, len(each.shape)), 1]) for each in (w, transformed))
    return x.apply(WINOGRAD, *packed, padding=node.attrs["padding"], panel=width)


def _in_panels(x: Term, axis: int, width: int, depth: Sequence[int]) -> Term:
    """`x`, stored as [*other axes, panel, *depth axes, width], where a panel is `width` steps along `axis`."""
    padded = x.pad_along(axis, (0, -x.shape[axis] % width))
    cut = padded.reshape((*x.shape[:axis], padded.shape[axis] // width, width, *x.shape[axis + 1 :]))
    innermost = [axis, *(a + (a > axis) for a in depth), axis + 1]
    stored = _stored_as(cut, [a for a in range(len(cut.shape)) if a not in innermost] + innermost).reshape(padded.shape)
    return stored if padded is x else stored.along(axis, 0, x.shape[axis])


def _filters_last(w: Term) -> Term:
    return _stored_as(w, [*range(2, len(w.shape)), 1, 0])


def _stored_as(x: Term, order: list[int]) -> Term:
    return x.transpose(order).apply(COPY).transpose([order.index(axis) for axis in range(len(order))])
