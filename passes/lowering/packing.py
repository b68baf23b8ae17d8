"""Lays out the operands of matmuls and convolutions the way a tile reads them.

Packing is written as ordinary movement into a `copy` and back, so the interpreter can check it, and so that it
fuses into the operand's producer, or moves into `prepare` when the operand is a weight.
"""

import math

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Kind, Primitive
from ...ir.primitives import CONV, COPY, MATMUL, PAD, QUANTIZED_MATMUL, TRANSPOSE
from ...ir.primitives.quantized import GROUP, zero_code
from ...ir.sizes import size_hint, symbols_in
from ...ir.types import BF16, F32, FLOATS, I16, I32, computed_as
from ..simplify.cse import merge_duplicates
from .halves import both_narrow, pointwise_as_matmul, unwidened
from .hoist_weights import steady_values
from .panels import LINE, NARROWEST, Interleave, PanelWidth, in_panels, interleaved, packed_filters, stored_as
from .small_groups import conv_across_groups, has_small_groups
from .weight_gradients import is_weight_gradient, packed_weight_gradient
from .winograd import suits_winograd, winograd_conv

WIDEST = 64  # a first factor whose steps are further apart than this meets few sets of the cache, so it is packed too
FEWEST_PAIRS = 8
PAIRED_ROWS = 64  # for fewer, dot products save less than it costs to interleave a factor on each call


def pack_operands(graph: Graph, panel_width: PanelWidth, interleave: Interleave) -> None:
    steady = steady_values(graph)
    for node in _unpacked_products(graph, MATMUL, CONV):
        is_steady, dtype = node.operands[1] in steady, node.result.dtype
        # Halves are widened once here, rather than in the innermost loop. Only a weight matrix is worth keeping narrow.
        a, b = (each.cast(computed_as(dtype)) for each in terms(graph, node, node.operands))
        if node.prim is MATMUL:
            result = _packed_matmul(node, a, b, panel_width, is_steady, interleave(16) == 2)
        elif is_weight_gradient(node):
            result = packed_weight_gradient(node, a, b, panel_width)
        elif has_small_groups(node, lanes := panel_width(b.dtype, 1)):
            result = conv_across_groups(node, a, b, lanes)
        elif suits_winograd(node, is_steady, panel_width):
            result = winograd_conv(node, a, b, panel_width(b.dtype, b.shape[0]), is_steady)
        else:
            result = _packed_conv(node, a, b, panel_width)
        if result:
            graph.replace(node, result.cast(dtype).value)
    for node in _unpacked_products(graph, QUANTIZED_MATMUL):
        if size_hint(node.result.shape[-1]) >= NARROWEST:
            graph.replace(node, _packed_quantized(graph, node, panel_width, interleave).value)
    merge_duplicates(graph)  # two products may share a weight
    graph.sweep()
    _keep_only_padded(graph)


def mark_products(graph: Graph, for_library: bool) -> None:
    """Marks the matmuls and convolutions that get a tile in shared memory, or that go to a library.

    Such a tile reads through any strides and masks: only convolutions' weights move.

    A matmul that is `for_library` is stored as it is, since a library has no epilogue. Weight matrices stay narrow.
    """
    if for_library:
        for node in _unpacked_products(graph, CONV):
            if product := pointwise_as_matmul(node, *terms(graph, node, node.operands)):
                graph.replace(node, product.value)
    steady = steady_values(graph)
    for node in _unpacked_products(graph, MATMUL, CONV):
        a, b = terms(graph, node, node.operands)
        if node.prim is CONV:
            rows, columns = node.result.type.size // b.shape[0], b.shape[0] // node.attrs["groups"]
            b = _filters_last(b) if b.value in steady else b
        else:
            rows, columns = node.result.type.size // (b.shape[-1] * _matrices(b)), b.shape[-1]
        attrs = node.attrs | (
            {"panel": size_hint(columns)} if min(size_hint(rows), size_hint(columns)) >= NARROWEST else {}
        )
        if node.prim is MATMUL and for_library and (factors := both_narrow(a, b)):
            (a, b), attrs = factors, attrs | {"widens": True}
        elif node.prim is MATMUL and b.value in steady and (narrow := unwidened(b)):
            b, attrs = narrow, attrs | {"widens": True}
        result = a.apply(node.prim, b, **attrs)
        alone = for_library and node.prim is MATMUL and a.dtype == b.dtype and a.dtype in FLOATS and "panel" in attrs
        graph.replace(node, (result.apply(COPY) if alone else result).value)
    for node in _unpacked_products(graph, QUANTIZED_MATMUL):
        *rows, columns = map(size_hint, node.result.shape)
        if min(math.prod(rows), columns) >= NARROWEST:
            graph.set_attrs(node, panel=columns)
    merge_duplicates(graph)


def _unpacked_products(graph: Graph, *prims: Primitive) -> list[Node]:
    products = graph.ordered(*prims)
    return [node for node in products if all(each.type.size for each in node.operands) and not node.attrs.get("panel")]


def _matrices(b: Term) -> int:
    return math.prod(b.shape[:-2])


def _packed_matmul(
    node: Node, a: Term, b: Term, panel_width: PanelWidth, is_steady: bool, bfloat16_dots: bool
) -> Term | None:
    *_, columns = shape = node.result.shape
    is_reused = is_steady or size_hint(math.prod(shape[:-1])) >= NARROWEST * size_hint(_matrices(b))
    if not is_reused or size_hint(columns) < NARROWEST:
        return None
    width, rank = panel_width(b.dtype, size_hint(columns)), len(b.shape)
    narrow, pays = unwidened(b), is_steady or size_hint(math.prod(shape[:-1])) >= PAIRED_ROWS * size_hint(_matrices(b))
    if narrow and bfloat16_dots and pays and (rows := _in_pairs(a, narrow)):
        packed = interleaved(narrow, rank - 1, width, rank - 2, 2)
        return rows.apply(MATMUL, packed, widens=True, panel=width, interleave=2)
    if is_transposed(a.value) and min(size_hint(a.shape[-2]), size_hint(columns)) > WIDEST:
        a = in_panels(a, len(a.shape) - 2, LINE, depth=[len(a.shape) - 1])
    if narrow and is_steady:
        return a.apply(MATMUL, in_panels(narrow, rank - 1, width, depth=[rank - 2]), widens=True, panel=width)
    return a.apply(MATMUL, in_panels(b, rank - 1, width, depth=[rank - 2]), panel=width)


def _in_pairs(a: Term, b: Term) -> Term | None:
    """If both factors are bfloat16: the first, stored so that its rows can be read two numbers at a time."""
    narrow, depth = unwidened(a), a.shape[-1]
    if not narrow or {narrow.dtype, b.dtype} != {BF16} or symbols_in(depth) or depth % 2 or depth < 2 * FEWEST_PAIRS:
        return None
    return narrow.apply(COPY)


def _packed_quantized(graph: Graph, node: Node, panel_width: PanelWidth, interleave: Interleave) -> Term:
    a, a_scales, b, b_scales = terms(graph, node, node.operands[:4])
    bits, depth = node.attrs["bits"], len(b.shape) - 1
    width, run = panel_width(F32, size_hint(b.shape[-2])), interleave(bits)
    # A run of codes fills 32 bits. A kernel that stores them group by group can store their scales too.
    groups = (a.cast(I16) if run == 2 else a).reshape((*a_scales.shape, GROUP)).apply(COPY)
    a, offsets = groups.reshape(a.shape), (groups.cast(I32).reduce([len(a.shape)]) * -zero_code(bits)).apply(COPY)
    b, b_scales = interleaved(b, depth - 1, width, depth, run), in_panels(b_scales, depth - 1, width, [depth])
    return a.apply(QUANTIZED_MATMUL, a_scales, b, b_scales, offsets, bits=bits, panel=width, interleave=run)


def is_transposed(x: Value) -> bool:
    return x.node.prim is TRANSPOSE and x.node.attrs["axes"][-2] == x.type.rank - 1 and not symbols_in(x.shape[-2])


def _packed_conv(node: Node, x: Term, w: Term, panel_width: PanelWidth) -> Term:
    groups, padding = node.attrs["groups"], node.attrs["padding"]
    if size_hint(filters := w.shape[0] // groups) < NARROWEST:
        # Plain loops run across the groups, as in a depthwise convolution, so those go innermost.
        return x.apply(CONV, _filters_last(w), **node.attrs)
    x = x.pad([(0, 0), (0, 0), *padding])  # a copy of the input costs less than a test in the innermost loop
    width = panel_width(w.dtype, size_hint(filters))
    packed = packed_filters(w, groups, width)
    return x.apply(CONV, packed, **node.attrs | {"padding": ((0, 0),) * len(padding), "panel": width})


def _keep_only_padded(graph: Graph) -> None:
    """What is stored with a border for a convolution is read from there by its other readers too."""
    for node in graph.ordered(PAD):
        x, padding = node.operands[0], node.attrs["padding"]
        others = [user for user in graph.users(x) if user is not node]
        if x.node.prim.kind is not Kind.MAP or not others or any(map(any, padding[:2])):
            continue
        if any(user.prim.kind is Kind.STRUCTURE for user in others) or not _is_multiplied(graph, node.result):
            continue
        padded = Term(graph, x.node, graph.add(PAD, *node.operands, like=x.node, padding=padding)).apply(COPY)
        inside = padded.slice([before for before, _ in padding], x.shape).value
        for user in others:
            graph.set_operands(user, [inside if operand is x else operand for operand in user.operands])
        graph.replace(node, padded.value)


def _is_multiplied(graph: Graph, value: Value) -> bool:
    """Whether a convolution reads it, through any views."""
    users = graph.users(value)
    return any(
        user.prim is CONV or (user.prim.kind is Kind.VIEW and _is_multiplied(graph, user.result)) for user in users
    )


def _filters_last(w: Term) -> Term:
    return stored_as(w, [*range(2, len(w.shape)), 1, 0])
