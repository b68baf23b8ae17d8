"""Operators that write at positions from data. Of two updates at one position, the later wins; other ways combine."""

import math
from typing import Any

from ml_dtypes import finfo

from ....ir import primitives as prims
from ....ir.errors import ArgumentTypeError, ShapeError
from ....ir.primitives.checks import common_dtype
from ....ir.primitives.movement import with_item
from ....ir.types import ALL, BOOL, FLOATS, HALVES, I32, I64, NUMBERS, extremes
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_axis, as_int, as_ints, need_rank, one_of
from ..arithmetic import cast, equal, maximum, minimum, mul, real_div, select
from ..calling import Matching
from ..operator import Operator, Random, Sample, operator
from ..reduce.cumulative import doublings, scan, shifted
from ..reduce.sorting import order
from ..shape.creation import fill, zeros
from ..shape.shapes import broadcast_to, reshape
from ..shape.slices import padded, take_slices
from .gathers import checked, element_positions, gather, row_positions, row_starts
from .in_place import scatter_in_place
from .subscripts import getitem, set_picked_items
from .subscripts import with_item as with_subscript

X = Random(5, 4, 3)
PICKS, PAIRS = Random(4, dtype=I32, low=0, high=3), Random(4, 2, dtype=I32, low=0, high=2)


def scattered(how: str, base: Tensor, rows: Tensor, updates: Tensor, depth: int = 1, in_place: bool = False) -> Tensor:
    """`rows` are checked positions in the first `depth` axes of the base, flattened. In place, it returns the base."""
    dtype = common_dtype([base.ir_type, updates.ir_type], ALL if how in ("update", "add") else NUMBERS)
    if updates.shape != (expected := rows.shape + base.shape[depth:]):
        raise ShapeError(f"needs updates of shape {expected} for these indices, but got {updates.ir_type}.")
    rows, updates = reshape(rows, rows.size), reshape(updates, (rows.size, *base.shape[depth:]))
    if how in ("add", "sub"):
        updates, op = updates if how == "add" else -updates, "maximum" if dtype == BOOL else "add"
    else:
        op = "set"
        if how != "update":
            table = reshape(base, (math.prod(base.shape[:depth]), *base.shape[depth:]))
            rows, updates = _combined(how, table, rows, updates)
    if not in_place:
        return apply(prims.SCATTER, base, rows, updates, depth=depth, op=op)
    scatter_in_place(base, rows, updates, depth, op)
    return base


def _combined(how: str, table: Tensor, rows: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    """Sorts the updates by row and scans each run of them, so that a row's last update is its result."""
    places, dtype = order(rows, 0), table.dtype.numpy
    rows, totals = (apply(prims.GATHER, each, places, axis=0) for each in (rows, updates))
    if how == "div" and dtype.itemsize < 8 and dtype not in FLOATS:  # the product of the divisors must not wrap
        totals = as_dtype(totals, I64)
    combine = {"max": maximum, "min": minimum}.get(how, mul)
    for distance in doublings(rows.size):
        same = reshape(equal(rows, shifted(rows, 0, distance, -1)), rows.shape + (1,) * (totals.ndim - 1))
        totals = select(same, combine(shifted(totals, 0, distance, 1), totals), totals)
    old = as_dtype(apply(prims.GATHER, table, rows, axis=0), totals.dtype.numpy)
    return rows, as_dtype((real_div if how == "div" else combine)(old, totals), dtype)


def _at_points(how: str, base: Tensor, indices: Tensor, updates: Tensor, in_place: bool = False) -> Tensor:
    if indices.ndim < 2:
        raise ShapeError(f"needs indices of two axes or more, but got {indices.ir_type}.")
    return scattered(how, base, row_positions(indices, base.shape), updates, indices.shape[-1], in_place)


def _along(how: str, base: Tensor, axis: Any, indices: Tensor, updates: Tensor, in_place: bool = False) -> Tensor:
    axis = as_axis(base, axis)
    need_rank(indices, 0, 1)
    if updates.shape != (expected := with_item(base.shape, axis, indices.size)):
        raise ShapeError(f"needs updates of shape {expected} for these indices, but got {updates.ir_type}.")
    rows = checked(reshape(indices, indices.size), base.shape[axis], from_end=True)
    if axis:
        rows = reshape(row_starts(math.prod(base.shape[:axis]), base.shape[axis], 2) + rows, expected[: axis + 1])
    return scattered(how, base, rows, updates, axis + 1, in_place)


def _at_elements(
    base: Tensor, indices: Tensor, updates: Any, axis: Any, reduction: str, in_place: bool = False
) -> Tensor:
    how = one_of(reduction, ("none", "add", "mul", "max", "min"), "reduction").replace("none", "update")
    updates = updates if isinstance(updates, Tensor) else fill(base.dtype, indices.shape, updates)
    if updates.ndim != indices.ndim or any(a < b for a, b in zip(updates.shape, indices.shape, strict=True)):
        raise ShapeError(f"needs an update for each of the indices {indices.ir_type}, but got {updates.ir_type}.")
    places = element_positions(base, axis, indices)
    return scattered(how, base, places, take_slices(updates, list(map(slice, indices.shape))), base.ndim, in_place)


def _define(how: str) -> Operator:
    name, dtypes = how.title(), ALL if how in ("update", "add") else NUMBERS
    by_points = Sample(X, PAIRS, Random(4, 3, low=1))
    method = f" .scatter_{how}" if how not in ("update", "add") else ""

    def updated(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        if x.dtype.numpy in HALVES and how in ("add", "sub", "mul", "div"):  # only the result is rounded
            x.assign(of_a_copy(x, indices, updates))
            return x
        return _at_points(how, x, indices, updates, in_place=True)

    @operator(f"Scatter{name} scatter_{how}", Sample(X, PICKS, Random(4, 4, 3, low=1)), dtypes=dtypes, in_place=True)
    def by_row(input_x: Tensor, indices: Tensor, updates: Tensor, *, use_locking: bool = False) -> Tensor:
        """Updates its input, and returns the new value. `use_locking` has no effect: no update is ever lost."""
        indices, updates = (indices, updates) if indices.ndim else (indices[None], updates[None])
        return updated(input_x, indices[..., None], updates)

    @operator(f"ScatterNd{name} scatter_nd_{how}", by_points, dtypes=dtypes, in_place=True)
    def by_point(input_x: Tensor, indices: Tensor, updates: Tensor, *, use_locking: bool = False) -> Tensor:
        """Updates its input, and returns the new value. `use_locking` has no effect: no update is ever lost."""
        return updated(input_x, indices, updates)

    @operator(f"TensorScatter{name} tensor_scatter_{how}{method}", by_points, dtypes=dtypes, wide=True)
    def of_a_copy(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return _at_points(how, input_x, indices, updates)

    return of_a_copy


TENSOR_SCATTERS = {how: _define(how) for how in ("update", "add", "sub", "mul", "div", "max", "min")}


@operator("ScatterNd scatter_nd", Sample(PAIRS, Random(4), (4, 5)), Sample(PAIRS, Random(4, 19), (5, 4, 19)))
def scatter_nd(indices: Tensor, updates: Tensor, shape: Any) -> Tensor:
    """Zeros, with each update added at its index."""
    sizes = as_ints(shape, "shape")
    if min(sizes, default=0) < 1:
        raise ShapeError(f"needs a shape of positive sizes, but got {sizes}.")
    return TENSOR_SCATTERS["add"](zeros(sizes, updates.dtype), indices, updates)


@operator("SparseToDense", Sample(PAIRS, Random(4), (4, 5)))
def sparse_to_dense(indices: Tensor, values: Tensor, sparse_shape: Any) -> Tensor:
    return _at_points("update", zeros(sparse_shape, values.dtype), indices, values)


@operator("TensorScatterElements tensor_scatter_elements", Sample(X, Random(5, 2, 3, dtype=I32, high=4), X, axis=1))
def scatter_elements(
    input_x: Tensor, indices: Tensor, updates: Matching, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """The inverse of `gather_elements`. Updates beyond the shape of the indices are left out."""
    return _at_elements(input_x, indices, updates, axis, reduction)


@operator("scatter .scatter", Sample(X, 0, Random(2, 4, 3, dtype=I64, high=4), 1))
def scatter(input: Tensor, axis: Any, index: Tensor, src: Any, *, reduce: str = "none") -> Tensor:
    return _at_elements(input, index, src, axis, "mul" if reduce == "multiply" else reduce)


@operator("IndexAdd index_add", Sample(X, PICKS, X, axis=1), dtypes=NUMBERS, in_place=True)
def index_add(
    x: Tensor, indices: Tensor, y: Tensor, *, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Updates x, and returns the new value. No update is ever lost, and indices are always checked."""
    return _along("add", x, axis, indices, y, in_place=True)


@operator("InplaceIndexAdd inplace_index_add", Sample(X, PICKS, X, axis=1), dtypes=NUMBERS, in_place=True)
def inplace_index_add(var: Tensor, indices: Tensor, updates: Tensor, *, axis: int) -> Tensor:
    return _along("add", var, axis, indices, updates, in_place=True)


@operator("index_copy! .index_copy", Sample(X, 1, PICKS, X))
def index_copy(input: Tensor, dim: Any, index: Tensor, tensor: Tensor) -> Tensor:
    return _along("update", input, dim, index, tensor)


@operator("IndexFill index_fill .index_fill", Sample(X, 1, PICKS, 1))
def index_fill(x: Tensor, axis: Any, index: Tensor, value: Any) -> Tensor:
    return index_copy(x, axis, index, fill(x.dtype, with_item(x.shape, as_axis(x, axis), index.size), value))


def _define_for_rows(how: str) -> Operator:
    @operator(
        f"Inplace{how.title()} inplace_{how}" + (" .inplace_update" if how == "update" else ""),
        Sample(X, Random(2, 4, 3), indices=(3, 0)),
        dtypes=NUMBERS,
    )
    def body(x: Tensor, v: Tensor, *, indices: Any) -> Tensor:
        """Despite its name, it leaves x alone."""
        return _along(how, x, 0, indices if isinstance(indices, Tensor) else constant(as_ints(indices, "rows"), I64), v)

    return body


inplace_update, _, _ = map(_define_for_rows, ("update", "add", "sub"))


@operator("InplaceUpdateV2", Sample(X, PICKS, Random(4, 4, 3)), dtypes=NUMBERS)
def update_rows(x: Tensor, indices: Any, v: Tensor) -> Tensor:
    return inplace_update(x, v, indices)


@operator("UpdateCache", Sample(X, Random(4, dtype=I32), Random(4, 4, 3), 4), dtypes=NUMBERS, in_place=True)
def update_cache(input_x: Tensor, indices: Tensor, updates: Tensor, max_num: Any) -> Tensor:
    """Sets the rows whose indices lie in [0, max_num), and returns [0]."""
    ids = reshape(indices, indices.size)
    input_x.assign(_with_spare_row("update", input_x, select(ids < max_num, ids, -1), updates))
    return zeros(1, input_x.dtype)


# For the methods that update a few places of their tensor, at the cost of those places.


@operator("index_put_!", Sample(X, [PICKS, PICKS], Random(3), True), in_place=True)
def index_put_(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    if accumulate:
        set_picked_items(x, tuple(each if each.ndim else each[None] for each in indices), values, op="add")
    else:
        x[tuple(indices)] = values
    return x


@operator("index_add_!", Sample(X, 1, PICKS, X, alpha=2), dtypes=NUMBERS, in_place=True)
def index_add_(x: Tensor, dim: Any, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return _along("add", x, dim, index, source if alpha == 1 else source * alpha, in_place=True)


@operator("index_copy_!", Sample(X, 1, PICKS, X), in_place=True)
def index_copy_(x: Tensor, dim: Any, index: Tensor, tensor: Tensor) -> Tensor:
    return _along("update", x, dim, index, tensor, in_place=True)


@operator("index_fill_!", Sample(X, 1, PICKS, 1), in_place=True)
def index_fill_(x: Tensor, axis: Any, index: Tensor, value: Any) -> Tensor:
    filling = fill(x.dtype, with_item(x.shape, as_axis(x, axis), index.size), value)
    return _along("update", x, axis, index, filling, in_place=True)


@operator("scatter_!", Sample(X, 0, Random(2, 4, 3, dtype=I64, high=4), 1), in_place=True)
def scatter_(x: Tensor, axis: Any, index: Tensor, src: Any, *, reduce: str = "none") -> Tensor:
    return _at_elements(x, index, src, axis, "mul" if reduce == "multiply" else reduce, in_place=True)


@operator("scatter_add_!", Sample(X, 0, Random(2, 4, 3, dtype=I64, high=4), X), in_place=True)
def scatter_add_(x: Tensor, dim: Any, index: Tensor, src: Tensor) -> Tensor:
    return _at_elements(x, index, src, dim, "add", in_place=True)


@operator("IndexPut", Sample(X, Random(3), [PICKS, PICKS], accumulate=1))
def index_put(x1: Tensor, x2: Matching, indices: Any, *, accumulate: int = 0) -> Tensor:
    return index_put_(x1.copy(), indices, x2, bool(accumulate))


@operator("slice_scatter .slice_scatter", Sample(X, Random(5, 2, 3), 1, 1, None, 2))
def slice_scatter(
    input: Tensor, src: Tensor, axis: Any = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    index = (slice(None),) * as_axis(input, axis) + (slice(start, end, step),)
    if src.shape != (expected := getitem(input, index).shape):
        raise ShapeError(f"needs a source of the slice's shape {expected}, but got {src.ir_type}.")
    return with_subscript(input, index, src)


@operator("select_scatter .select_scatter", Sample(X, Random(5, 3), 1, -2))
def select_scatter(input: Tensor, src: Tensor, axis: Any, index: Any) -> Tensor:
    return index_copy(input, axis, constant([as_int(index, "index")], I64), cast(src, input.dtype).unsqueeze(axis))


@operator("MaskedScatter .masked_scatter", Sample(X, Random(4, 3, dtype=BOOL), Random(60)))
def masked_scatter(input: Tensor, mask: Tensor, source: Matching) -> Tensor:
    """The source's elements, in order, go where the mask is true."""
    if mask.dtype.numpy != BOOL:
        raise ArgumentTypeError(f"needs a boolean mask, but got {mask.ir_type}.")
    mask = broadcast_to(mask, input.shape)
    turns = maximum(scan("add", as_dtype(reshape(mask, mask.size), I64), 0) - 1, 0)
    if not source.size:
        return input
    return select(mask, gather(reshape(source, source.size), reshape(turns, mask.shape), 0), input)


def _with_spare_row(how: str, base: Tensor, ids: Tensor, updates: Tensor) -> Tensor:
    """Updates with a negative id go to a row that is then dropped."""
    rows = select(ids < 0, 0, checked(maximum(ids, 0), base.shape[0], from_end=False) + 1)
    grown = padded(base, with_item([(0, 0)] * base.ndim, 0, (1, 0)))
    return scattered(how, grown, rows, updates)[1:]


def _define_segments(name: str, how: str) -> Operator:
    spellings = f"UnsortedSegment{name.title()} unsorted_segment_{name} .unsorted_segment_{name}"

    @operator(
        spellings, Sample(X, Random(5, 4, dtype=I32, low=-1, high=3), 3), dtypes=NUMBERS, wide=how in ("add", "mul")
    )
    def body(input_x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
        """A negative id belongs to no segment. An empty segment's extreme is the dtype's opposite finite one."""
        dtype, (count,) = input_x.dtype.numpy, as_ints(num_segments, "number of segments")
        if count < 1 or segment_ids.shape != input_x.shape[: segment_ids.ndim]:
            raise ShapeError(f"cannot put {input_x.ir_type} into {count} segments by the ids {segment_ids.ir_type}.")
        lowest, highest = (finfo(dtype).min, finfo(dtype).max) if dtype in FLOATS else extremes(dtype)
        shape = (count, *input_x.shape[segment_ids.ndim :])
        base = broadcast_to(constant({"add": 0, "mul": 1, "max": lowest, "min": highest}[how], dtype), shape)
        if how in ("max", "min"):  # an infinity beats that, so a segment starts from one of its own elements
            base = _with_spare_row("update", base, segment_ids, input_x)
        return _with_spare_row(how, base, segment_ids, input_x)

    return body


segment_sum, segment_prod, segment_max, segment_min = map(
    _define_segments, ("sum", "prod", "max", "min"), ("add", "mul", "max", "min")
)
