"""Lays out the operands of matmuls and convolutions the way a tile reads them.

Packing is written as ordinary movement into a `copy` and back, so the interpreter can check it, and so that it
fuses into the operand's producer, or moves into `prepare` when the operand is a weight.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..ir.graph import INPUT, Graph, Node, Value
from ..ir.primitive import Kind
from ..ir.primitives import CAST, CONST, CONV, COPY, MATMUL, PAD, RESHAPE, SLICE, TRANSPOSE, WINOGRAD
from ..ir.primitives.movement import with_item
from ..ir.sizes import Size, typical
from ..ir.types import F32, HALVES, DType
from .cse import merge_duplicates
from .weights import steady_values

PanelWidth = Callable[[DType, int], int]
"""How many columns the target computes at once, given a product's dtype and columns."""

NARROWEST = 4  # below this many columns, or rows that share an unpacked operand, plain loops do as well

# With fewer channels, the transforms cost what they save. With fewer patches, so does fetching the larger weights.
WINOGRAD_CHANNELS, WINOGRAD_PATCHES = 24, 32
_WINOGRAD_TAPS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def pack_operands(graph: Graph, panel_width: PanelWidth) -> None:
    steady = steady_values(graph)
    for node in graph.ordered(MATMUL, CONV):
        a, b = node.operands
        if not a.type.size or not b.type.size or node.attrs.get("panel"):
            continue
        reused = b in steady or typical(node.result.type.size // node.result.shape[-1]) >= NARROWEST * typical(
            _matrices(b)
        )
        if (dtype := node.result.dtype) in HALVES:  # widened once here, rather than in the innermost loop
            a, b = (graph.add(CAST, operand, like=node, dtype=F32) for operand in (a, b))
        if node.prim is CONV and b in steady and _suits_winograd(node):
            result = _winograd_conv(graph, node, a, b, panel_width(b.dtype, b.shape[0]))
        elif node.prim is CONV:
            result = _packed_conv(graph, node, a, b, panel_width)
        elif reused and typical(b.shape[-1]) >= NARROWEST:
            width = panel_width(b.dtype, typical(b.shape[-1]))
            b = _in_panels(graph, node, b, b.type.rank - 1, width, depth=[b.type.rank - 2])
            result = graph.add(MATMUL, a, b, like=node, panel=width)
        else:
            continue
        graph.replace(node, graph.add(CAST, result, like=node, dtype=dtype) if dtype in HALVES else result)
    merge_duplicates(graph)  # two products may share a weight


def mark_products(graph: Graph, for_library: bool) -> None:
    """For a tile in shared memory, which reads through any strides and masks: only convolutions' weights move.

    A matmul that is `for_library` is stored as it is, since a library has no epilogue.
    """
    steady = steady_values(graph)
    for node in graph.ordered(MATMUL, CONV):
        a, b = node.operands
        if not a.type.size or not b.type.size or node.attrs.get("panel"):
            continue
        if node.prim is CONV:
            columns = b.shape[0] // node.attrs["groups"]
            rows = node.result.type.size // b.shape[0]
            b = _stored_as(graph, node, b, _filters_last(b)) if b in steady else b
        else:
            rows, columns = node.result.type.size // (b.shape[-1] * _matrices(b)), b.shape[-1]
        attrs = node.attrs | ({"panel": typical(columns)} if min(typical(rows), typical(columns)) >= NARROWEST else {})
        result = graph.add(node.prim, a, b, like=node, **attrs)
        alone = for_library and node.prim is MATMUL and a.dtype.kind == "f" and "panel" in attrs
        graph.replace(node, graph.add(COPY, result, like=node) if alone else result)
    merge_duplicates(graph)


def _filters_last(w: Value) -> list[int]:
    return [*range(2, w.type.rank), 1, 0]


def _matrices(b: Value) -> int:
    return b.type.size // (b.shape[-1] * b.shape[-2])


def _packed_conv(graph: Graph, node: Node, x: Value, w: Value, panel_width: PanelWidth) -> Value:
    groups, padding = node.attrs["groups"], node.attrs["padding"]
    filters, rank = w.shape[0] // groups, w.type.rank
    if typical(filters) < NARROWEST:
        # Plain loops run across the groups, as in a depthwise convolution, so those go innermost.
        return graph.add(CONV, x, _stored_as(graph, node, w, _filters_last(w)), like=node, **node.attrs)
    if any(map(any, padding)):  # a copy of the input costs less than a test in the innermost loop
        x = _zero_padded(graph, node, x, ((0, 0), (0, 0), *padding))
    width = panel_width(w.dtype, typical(filters))
    grouped = graph.add(RESHAPE, w, like=node, shape=(groups, filters, *w.shape[1:]))
    packed = _in_panels(graph, node, grouped, 1, width, depth=[*range(3, rank + 1), 2])
    attrs = node.attrs | {"padding": ((0, 0),) * len(padding), "panel": width}
    return graph.add(CONV, x, graph.add(RESHAPE, packed, like=node, shape=w.shape), like=node, **attrs)


def _suits_winograd(node: Node) -> bool:
    (filters, channels, *window), attrs = node.operands[1].shape, node.attrs
    if node.result.dtype != F32 or window != [3, 3] or {*attrs["strides"], *attrs["dilations"], attrs["groups"]} != {1}:
        return False
    batch = typical(node.result.shape[0], 1)  # if it varies: a small one would lose more than a large one gains
    height, width = map(typical, node.result.shape[2:])
    patches = -(-height // 2) * -(-width // 2)
    saves = 16 * patches <= 0.65 * 9 * height * width and batch * patches >= WINOGRAD_PATCHES
    return saves and not isinstance(filters * channels, Size) and min(filters, channels) >= WINOGRAD_CHANNELS


def _winograd_conv(graph: Graph, node: Node, x: Value, w: Value, width: int) -> Value:
    taps = graph.add(CONST, like=node, value=np.kron(_WINOGRAD_TAPS, _WINOGRAD_TAPS).T.astype(w.dtype, order="C"))
    windows = graph.add(RESHAPE, w, like=node, shape=(w.shape[0] * w.shape[1], 9))
    transformed = graph.add(RESHAPE, graph.add(MATMUL, windows, taps, like=node), like=node, shape=(*w.shape[:2], 16))
    if x.node.prim is INPUT or x.node.prim.kind is Kind.VIEW or x in graph.outputs:
        x = graph.add(COPY, x, like=node)  # whose channels can go innermost
    packed = (_in_panels(graph, node, each, 0, width, [*range(2, each.type.rank), 1]) for each in (w, transformed))
    return graph.add(WINOGRAD, x, *packed, like=node, padding=node.attrs["padding"], panel=width)


def _in_panels(graph: Graph, node: Node, x: Value, axis: int, width: int, depth: Sequence[int]) -> Value:
    """`x`, stored as [*other axes, panel, *depth axes, width], where a panel is `width` steps along `axis`."""
    shape, rank = x.shape, x.type.rank
    spare = -shape[axis] % width
    if spare:
        x = _zero_padded(graph, node, x, with_item([(0, 0)] * rank, axis, (0, spare)))
    cut = graph.add(RESHAPE, x, like=node, shape=(*shape[:axis], x.shape[axis] // width, width, *shape[axis + 1 :]))
    innermost = [axis, *(a + (a > axis) for a in depth), axis + 1]
    cut = _stored_as(graph, node, cut, [a for a in range(rank + 1) if a not in innermost] + innermost)
    x = graph.add(RESHAPE, cut, like=node, shape=x.shape)
    return graph.add(SLICE, x, like=node, starts=(0,) * rank, sizes=shape, steps=(1,) * rank) if spare else x


def _stored_as(graph: Graph, node: Node, x: Value, order: Sequence[int]) -> Value:
    stored = graph.add(COPY, graph.add(TRANSPOSE, x, like=node, axes=tuple(order)), like=node)
    return graph.add(TRANSPOSE, stored, like=node, axes=tuple(map(list(order).index, range(len(order)))))


def _zero_padded(graph: Graph, node: Node, x: Value, padding: tuple[tuple[int, int], ...]) -> Value:
    return graph.add(PAD, x, graph.add(CONST, like=node, value=np.zeros((), x.dtype)), like=node, padding=padding)
