"""Cuts a product's deep sum into parts for the blocks of a GPU, and adds their results in a fixed order.

This is split-K. It serves where a result has too few elements to keep the device busy, as a weight's gradient has.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value
from ...ir.index import LARGE, Index, span
from ...ir.primitives import CONCAT, CONV, COPY, MATMUL, QUANTIZED_MATMUL
from ...ir.primitives.quantized import GROUP
from ...ir.sizes import content, divides, size_hint, symbols_in
from ...ir.types import DType, Shape
from ..simplify.softmax import Element
from .hoist_weights import steady_values
from .panels import stored_as
from .splitting import Parts
from .weight_gradients import is_weight_gradient
from .winograd import equal_parts

COUNTS = sorted(factor << shift for factor in (2, 3) for shift in range(10))  # of parts, that are tried
SHALLOWEST = 128  # steps of a part's sum
ALIGNED = 8  # elements. A part starts at a multiple of this, so that loads stay wide
UNEQUAL_RUN = 8  # steps along an axis in each part, from which a short last part wastes little


class ProductSize(NamedTuple):
    """A `batch` of products, each of [rows, depth] by [depth, columns]."""

    dtype: DType
    batch: int
    rows: int
    columns: int
    depth: int


TileParts = Callable[[ProductSize, Iterable[int]], int]
"""Chooses into how many parts the sum of a tiled product is cut. It is given the numbers that are possible."""


def split_sums(graph: Graph, tile_parts: TileParts, parts: Parts, for_library: Callable[[Node], bool]) -> None:
    # `parts` decides for the products that have no tile. A library takes only equal parts.
    steady = steady_values(graph)
    for node in graph.ordered(MATMUL, QUANTIZED_MATMUL, CONV):
        extents = _sum_of(node)
        if node.result in steady or node.attrs.get("parts") or 0 in (*extents, *node.result.shape):
            continue
        size = _size_of(node, extents)
        most = min(size.depth // SHALLOWEST, _room_for(node))
        aligned = 1 if node.prim is QUANTIZED_MATMUL else ALIGNED
        cuts = {math.prod(cut): cut for cut in (_cut(extents, n, aligned) for n in COUNTS if n <= most)}
        if for_library(node):
            cuts = {count: cut for count, cut in cuts.items() if all(map(divides, cut, extents))}
        if not cuts:
            continue
        if node.attrs.get("panel"):
            count = tile_parts(size, [1, *cuts])
        else:
            wanted = parts(size.batch * size.rows * size.columns, size.depth, _runs_along_the_sum(node))
            count = max(each for each in (1, *cuts) if each <= wanted)
        if count > 1:
            graph.replace(node, _in_parts(graph, node, cuts[count]).value)


def _sum_of(node: Node) -> Shape:
    """The extents of the axes that the primitive's `parts` cut."""
    a, b, *_ = node.operands
    return (*b.shape[2:], b.shape[1]) if node.prim is CONV else (a if node.prim is MATMUL else b).shape[-1:]


def _size_of(node: Node, extents: Shape) -> ProductSize:
    result, b = node.result, node.operands[2 if node.prim is QUANTIZED_MATMUL else 1]
    if node.prim is CONV:
        batch, columns = node.attrs["groups"], size_hint(result.shape[1]) // node.attrs["groups"]
    else:
        batch, columns = size_hint(math.prod(b.shape[:-2])), size_hint(result.shape[-1])
    depth = size_hint(math.prod(extents)) * (GROUP if node.prim is QUANTIZED_MATMUL else 1)
    return ProductSize(result.dtype, batch, -(-size_hint(result.type.size) // (batch * columns)), columns, depth)


def _room_for(node: Node) -> float:
    """Limits the parts of a result that may turn out to be large, so that they are no larger than the operands."""
    if not symbols_in(node.result.shape):
        return math.inf
    return sum(size_hint(each.type.size, LARGE) for each in node.operands) // size_hint(node.result.type.size, LARGE)


def _cut(extents: Sequence[int], wanted: int, aligned: int) -> tuple[int, ...]:
    """Gives each axis its number of parts, the outermost first. Equal parts need no masks, so they are preferred."""
    cut = []
    for axis, extent in enumerate(extents, 1):
        most, run = min(wanted, size_hint(extent)), math.gcd(content(extent), aligned) if axis == len(extents) else 1
        equal = equal_parts(extent // run, most)
        cut.append(most if 2 * equal <= most <= size_hint(extent) // UNEQUAL_RUN else equal)
        wanted //= cut[-1]
    return tuple(cut)


def _runs_along_the_sum(node: Node) -> bool:
    """Whether the steps of the sum follow each other in the larger operand."""
    if node.prim is not MATMUL:
        return node.prim is QUANTIZED_MATMUL
    a, b = node.operands
    return _is_innermost(a, -1) if size_hint(a.type.size) > size_hint(b.type.size) else _is_innermost(b, -2)


def _is_innermost(x: Value, axis: int) -> bool:
    at = span("i", x.shape)
    source = Element(x, at).source()
    while source.prim is CONCAT:  # of the weights of sibling products
        source = source.operands()[0].source()
    return bool(at[axis].vars & next((index for index in reversed(source.at) if index.vars), Index()).vars)


def _in_parts(graph: Graph, node: Node, cut: tuple[int, ...]) -> Term:
    first, *others = terms(graph, node, node.operands)
    partial, own = first.apply(node.prim, *others, **node.attrs, parts=cut), range(len(cut))
    if node.prim is not CONV:
        return partial.apply(COPY).reduce(own).cast(node.result.dtype)
    # Channels go innermost, as they are in the operands. In a weight's gradient, so does what stands for the batch.
    space, is_gradient = range(2, node.result.type.rank), is_weight_gradient(node)
    order = [*space, 0, 1] if is_gradient else [0, *space, 1]
    total = stored_as(partial, [*own, *(len(cut) + axis for axis in order)]).reduce(own).cast(node.result.dtype)
    return stored_as(total, order) if is_gradient else total
