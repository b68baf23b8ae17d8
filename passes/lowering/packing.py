"""Lays out the operands of matmuls and convolutions the way a tile reads them.

Packing is written as ordinary movement into a `copy` and back, so the interpreter can check it, and so that it
fuses into the operand's producer, or moves into `prepare` when the operand is a weight.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...ir.builder import Term, terms
from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.primitive import Kind
from ...ir.primitives import CONV, COPY, MATMUL, PAD, SLICE, TRANSPOSE, WINOGRAD, WINOGRAD_GRADIENT
from ...ir.sizes import Size, divides, size_hint, symbols_in
from ...ir.types import F32, DType, computed_as
from ..planning.layout import is_convolved
from ..simplify.constant_folding import constant
from ..simplify.cse import merge_duplicates
from .hoist_weights import steady_values

PanelWidth = Callable[[DType, int], int]
"""How many columns the target computes at once, given a product's dtype and columns."""

NARROWEST = 4  # below this many columns, or rows that share an unpacked operand, plain loops do as well

LINE = 16  # numbers in a cache line
WIDEST = 64  # a first factor whose steps are further apart than this meets few sets of the cache, so it is packed too
LARGE_GRADIENT = 1 << 13  # elements
SHORT_ROW = 8  # of an image: too few steps for a tile's innermost loop
ENOUGH_TILES, DEEP = 256, 1024  # a product with fewer tiles is cut into parts of its sum, of at least so many steps

# With fewer channels, the transforms cost what they save. With fewer patches, so does fetching the larger weights.
WINOGRAD_CHANNELS, WINOGRAD_PATCHES = 24, 32
GRADIENT_PATCHES, ENOUGH_TASKS = 64, 16
CHANGING_PATCHES = 128  # that pay for transforming the weights on every call
_WINOGRAD_TAPS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def pack_operands(graph: Graph, panel_width: PanelWidth) -> None:
    steady = steady_values(graph)
    for node in _unpacked_products(graph):
        is_steady, dtype = node.operands[1] in steady, node.result.dtype
        # Halves are widened once here, rather than in the innermost loop.
        a, b = (each.cast(computed_as(dtype)) for each in terms(graph, node, node.operands))
        if node.prim is MATMUL:
            result = _packed_matmul(node, a, b, panel_width, is_steady)
        elif _has_batch_as_channels(node.operands[0]):
            result = _winograd_gradient(node, a, b, panel_width) or _packed_weight_gradient(node, a, b, panel_width)
            result = _ready_to_turn(result, panel_width) if node.attrs["groups"] == 1 else result
        elif _suits_winograd(node, WINOGRAD_PATCHES if is_steady else CHANGING_PATCHES, panel_width):
            result = _winograd_conv(node, a, b, panel_width(b.dtype, b.shape[0]))
        else:
            result = _packed_conv(node, a, b, panel_width)
        if result:
            graph.replace(node, result.cast(dtype).value)
    merge_duplicates(graph)  # two products may share a weight
    graph.sweep()
    _keep_only_padded(graph)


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
    if _is_transposed(a.value) and min(size_hint(a.shape[-2]), size_hint(columns)) > WIDEST:
        a = _in_panels(a, len(a.shape) - 2, LINE, depth=[len(a.shape) - 1])
    return a.apply(MATMUL, _in_panels(b, rank - 1, width, depth=[rank - 2]), panel=width)


def _is_transposed(x: Value) -> bool:
    return x.node.prim is TRANSPOSE and x.node.attrs["axes"][-2] == x.type.rank - 1 and not symbols_in(x.shape[-2])


def _packed_conv(node: Node, x: Term, w: Term, panel_width: PanelWidth) -> Term:
    groups, padding = node.attrs["groups"], node.attrs["padding"]
    if size_hint(filters := w.shape[0] // groups) < NARROWEST:
        # Plain loops run across the groups, as in a depthwise convolution, so those go innermost.
        return x.apply(CONV, _filters_last(w), **node.attrs)
    x = x.pad([(0, 0), (0, 0), *padding])  # a copy of the input costs less than a test in the innermost loop
    width = panel_width(w.dtype, size_hint(filters))
    packed = _packed_filters(w, groups, width)
    return x.apply(CONV, packed, **node.attrs | {"padding": ((0, 0),) * len(padding), "panel": width})


def _packed_filters(w: Term, groups: int, width: int, channels_first: bool = False) -> Term:
    source = w.value.node
    if source.prim is SLICE and min(source.attrs["steps"]) > 0 and source.operands[0].shape[:2] == w.shape[:2]:
        whole = _packed_filters(w.of(source.operands[0]), groups, width, channels_first)
        return whole.apply(SLICE, **source.attrs)  # the phases of a strided gradient share one packing
    taps = range(3, len(w.shape) + 1)
    grouped = w.reshape((groups, w.shape[0] // groups, *w.shape[1:]))
    return _in_panels(grouped, 1, width, depth=[2, *taps] if channels_first else [*taps, 2]).reshape(w.shape)


def _has_batch_as_channels(x: Value) -> bool:
    """As the input of a gradient for the weights has."""
    return x.node.prim is TRANSPOSE and x.node.attrs["axes"] == (1, 0, *range(2, x.type.rank))


def _packed_weight_gradient(node: Node, x: Term, g: Term, panel_width: PanelWidth) -> Term:
    """Its sum runs over the images and their pixels, and its few rows are the channels at each tap."""
    groups, (channels, _, *window), batch = node.attrs["groups"], node.result.shape, g.shape[1]
    filters, depth, space = g.shape[0] // groups, size_hint(math.prod(g.shape[1:])), range(2, len(g.shape))
    if symbols_in((channels, filters)) or any(map(any, node.attrs["padding"])):
        return _packed_conv(node, x, g, panel_width)
    is_tiled = filters >= NARROWEST
    width = panel_width(g.dtype, filters)
    tiles = groups * -(-filters // width) * size_hint(channels * math.prod(window)) // NARROWEST
    wanted = min(ENOUGH_TILES // max(tiles, 1), depth // DEEP) if is_tiled else size_hint(batch)
    parts = _parts(batch, wanted)
    if parts > 1:  # each is a group of its own
        g = g.reshape((groups, filters, parts, batch // parts, *g.shape[2:])).move_axes(2, 1)
        g = g.reshape((groups * parts * filters, batch // parts, *g.shape[4:]))
    attrs = node.attrs | {"groups": groups * parts}
    if is_tiled:
        by_images = size_hint(g.shape[-1]) >= min(SHORT_ROW, size_hint(g.shape[1]))
        if channels > LINE or groups > 1 or not by_images:
            grouped = x.reshape((channels, groups * parts, *g.shape[1:2], *x.shape[2:]))
            pixels = [axis + 1 for axis in space]
            order = [2, *pixels] if by_images else [*pixels, 2]
            x = _in_panels(grouped, 0, min(channels, LINE), order).reshape(x.shape)
        sums = x.apply(CONV, _packed_filters(g, groups * parts, width, by_images), **attrs | {"panel": width})
    else:
        sums = x.apply(CONV, g, **attrs)
    if parts == 1:
        return sums
    sums = sums.reshape((channels, groups, parts, filters, *window))
    if not is_tiled:  # plain loops follow the order in which they store
        sums = _stored_as(sums, [2, *range(4, len(sums.shape)), 0, 1, 3])
    return sums.reduce([2]).reshape(node.result.shape)


def _keep_only_padded(graph: Graph) -> None:
    """What is stored with a border for a convolution is read from there by its other readers too."""
    for node in graph.ordered(PAD):
        x, padding = node.operands[0], node.attrs["padding"]
        others = [user for user in graph.users(x) if user is not node]
        if x.node.prim.kind is not Kind.MAP or not others or any(map(any, padding[:2])):
            continue
        if any(user.prim.kind is Kind.STRUCTURE for user in others) or not is_convolved(graph, node.result):
            continue
        padded = Term(graph, x.node, graph.add(PAD, *node.operands, like=x.node, padding=padding)).apply(COPY)
        inside = padded.slice([before for before, _ in padding], x.shape).value
        for user in others:
            graph.set_operands(user, [inside if operand is x else operand for operand in user.operands])
        graph.replace(node, padded.value)


def _suits_winograd(node: Node, fewest: int, panel_width: PanelWidth, swapped: bool = False) -> bool:
    """`fewest` is the number of patches from which it pays. In a `swapped` one, the result is the weights' gradient."""
    w, y = (node.result.shape, node.operands[1].shape) if swapped else (node.operands[1].shape, node.result.shape)
    (filters, channels, *window), attrs = (y[0], w[0], *w[2:]) if swapped else w, node.attrs
    if node.result.dtype != F32 or window != [3, 3] or {*attrs["strides"], *attrs["dilations"], attrs["groups"]} != {1}:
        return False
    batch = size_hint(y[swapped], 1)  # if it varies: a small one would lose more than a large one gains
    height, width = map(size_hint, y[2:])
    patches = -(-height // 2) * -(-width // 2)
    saves = 16 * patches <= 0.65 * 9 * height * width and batch * patches >= fewest
    least = min(WINOGRAD_CHANNELS, max(LINE, 2 * panel_width(F32, 1)))
    return saves and not isinstance(filters * channels, Size) and min(filters, channels) >= least


def _winograd_conv(node: Node, x: Term, w: Term, width: int) -> Term:
    """The weights are packed first, so that their transform reads and writes whole vectors."""
    (filters, channels), panels = w.shape[:2], -(-w.shape[0] // width)
    packed = _in_panels(w.pad_along(0, (0, -filters % width)), 0, width, [2, 3, 1])
    taps = packed.reshape((panels, width, channels, 9)).transpose([0, 3, 2, 1]).reshape((panels, 9, channels * width))
    transformed = (w.constant(np.kron(_WINOGRAD_TAPS, _WINOGRAD_TAPS)) @ taps).apply(COPY)
    transformed = transformed.reshape((panels, 16, channels, width)).transpose([0, 3, 2, 1])
    weights = (each.along(0, 0, filters) for each in (packed, transformed.reshape((panels * width, channels, 16))))
    return _own(x).apply(WINOGRAD, *weights, padding=node.attrs["padding"], panel=width)


def _own(x: Term) -> Term:
    """The same, stored where its channels can go innermost."""
    is_given = x.value.node.prim is INPUT or x.value.node.prim.kind is Kind.VIEW or x.value in x.graph.outputs
    return x.apply(COPY) if is_given else x


def _winograd_gradient(node: Node, x: Term, g: Term, panel_width: PanelWidth) -> Term | None:
    if not _suits_winograd(node, GRADIENT_PATCHES, panel_width, swapped=True) or not _has_batch_as_channels(g.value):
        return None
    if x.dtype != node.result.dtype or symbols_in((x.shape, g.shape)):
        return None
    x, g = (each.of(each.value.node.operands[0]) for each in (x, g))
    (batch, filters, *space), channels, padding = g.shape, x.shape[1], node.attrs["padding"]
    if filters % (width := panel_width(F32, filters)) or channels % 8:
        return None
    pad = x.value.node
    if pad.prim is PAD and not any(map(any, (*padding, *pad.attrs["padding"][:2]))) and constant(pad.operands[1]) == 0:
        x, padding = x.of(pad.operands[0]), pad.attrs["padding"][2:]
    blocks = -(-channels // WIDEST) * -(-filters // WIDEST)
    wanted = min(-(-ENOUGH_TASKS // blocks), batch * math.prod(space) // (4 * GRADIENT_PATCHES))
    parts = _parts(batch, wanted)
    if blocks * parts == 1:
        return None
    terms = _own(x).apply(WINOGRAD_GRADIENT, _own(g), padding=padding, parts=parts, panel=width)
    return (terms.reduce([0]) if parts > 1 else terms.reshape(terms.shape[1:])).move_axes(1, 0)


def _parts(batch: int, wanted: int) -> int:
    return next((n for n in range(wanted, 1, -1) if divides(n, batch)), 1)


def _ready_to_turn(gradient: Term, panel_width: PanelWidth) -> Term:
    """A large gradient is stored in panels of filters, which are written, and then read, in their order in memory."""
    filters = gradient.shape[1]
    if symbols_in(gradient.shape) or math.prod(gradient.shape) < LARGE_GRADIENT:
        return gradient
    width = panel_width(gradient.dtype, filters)
    return gradient if filters % width else _in_panels(gradient, 1, width, [0, *range(2, len(gradient.shape))])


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
