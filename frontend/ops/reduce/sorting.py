"""Sorting, and what follows from the order of elements. Every sort is stable, and takes NaN for the largest."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ShapeError
from ....ir.primitives.movement import with_item
from ....ir.types import F64, FLOATS, I32, I64, NUMBERS
from ...dtype import TYPES, to_numpy
from ...tensor import Tensor, apply, as_dtype, composite, constant
from ..arguments import as_axis, as_int, need_rank, one_of
from ..arithmetic import ceil, equal, floor, isfinite, isnan, maximum, minimum, select
from ..calling import Compared, Positive
from ..index.gathers import checked, take_along
from ..math.pointwise import lerp
from ..operator import Operator, Random, Sample, operator
from ..shape.creation import zeros
from ..shape.shapes import broadcast_to, expand_dims, identity, reshape, squeeze
from ..shape.slices import flip, take_slice
from .cumulative import doublings
from .reductions import reduce

X = Random(3, 6, 5)


def order(x: Tensor, axis: Any, descending: bool = False) -> Tensor:
    """The int64 positions that sort x."""
    if not x.ndim:
        return reshape(order(reshape(x, 1), axis), ())
    axis = as_axis(x, axis)
    if not descending:
        return apply(prims.ARGSORT, x, axis=axis)
    places = x.shape[axis] - 1 - flip(order(flip(x, axis), axis), axis)
    return composite("top_k", places, x, axis=axis, largest=True)


@operator("Sort sort", Sample(X, axis=1, descending=True))
def sort(input: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    places = order(input, axis, descending)
    return take_along(input, places, as_axis(input, axis)) if input.ndim else identity(input), as_dtype(places, I32)


@operator("argsort", Sample(X))
def argsort(input: Tensor, axis: Any = -1, descending: bool = False) -> Tensor:
    return as_dtype(order(input, axis, descending), I32)


@operator("msort .msort", Sample(X))
def msort(input: Tensor) -> Tensor:
    return sort(input, 0)[0]


@operator("topk .topk", Sample(X, 2, 1, False))
def topk(input: Tensor, k: Any, dim: Any = None, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The result is sorted in any case."""
    if not input.ndim and as_int(k, "k") == 1:
        return sort(input)
    axis, k = as_axis(input, -1 if dim is None else dim), as_int(k, "k")
    if not 0 <= k <= input.shape[axis]:
        raise ShapeError(f"cannot take {k} elements along axis {axis} of {input.ir_type}.")
    if largest:  # as `order` does it, but with the slice first, which lets a pass sort only that end
        length = input.shape[axis]
        places = length - 1 - flip(take_slice(order(flip(input, axis), axis), axis, length - k, length), axis)
    else:
        places = take_slice(order(input, axis), axis, k)
    places = composite("top_k", places, input, axis=axis, largest=bool(largest))
    return take_along(input, places, axis), as_dtype(places, I32)


@operator("TopK top_k .top_k", Sample(X, 3))
def top_k(input: Tensor, k: Any, *, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The result is sorted in any case."""
    return topk(input, k)


@operator("InTopK intopk", Sample(Random(4, 9), Random(4, dtype=I32), k=3), dtypes=FLOATS)
def in_top_k(x1: Tensor, x2: Tensor, *, k: Positive) -> Tensor:
    """Whether fewer than k of a row's scores beat that of its target. A target that is out of range gives False."""
    need_rank(x1, 2)
    if x2.shape != x1.shape[:1]:
        raise ShapeError(f"needs one target for each row of {x1.ir_type}, but got {x2.ir_type}.")
    valid = (x2 >= 0) & (x2 < x1.shape[1])
    own = take_along(x1, checked(expand_dims(select(valid, x2, 0), 1), x1.shape[1], False), 1)
    return valid & isfinite(own[:, 0]) & (reduce("add", as_dtype(x1 > own, I32), 1, False) < k)


def _count(mask: Tensor, axis: int) -> Tensor:
    return reduce("add", as_dtype(mask, I64), axis, keep_dims=True)


def _ranked(x: Tensor, axis: Any, keep_dims: bool, rank: Any) -> tuple[Tensor, Tensor]:
    """The element that sorting would put at `rank(x, axis)`, and its position."""
    line = x if x.ndim else reshape(x, 1)
    axis = as_axis(line, axis)
    if not line.shape[axis]:
        raise ShapeError(f"cannot pick from an empty axis of {x.ir_type}.")
    place = take_along(order(line, axis), broadcast_to(rank(line, axis), with_item(line.shape, axis, 1)), axis)
    results = take_along(line, place, axis), place
    return results if keep_dims and x.ndim else tuple(squeeze(each, axis) for each in results)


@operator(".kthvalue", Sample(X, 2), dtypes=NUMBERS)
def kthvalue(input: Tensor, k: Any, dim: Any = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def rank(x: Tensor, axis: int) -> Tensor:
        if not 1 <= as_int(k, "k") <= x.shape[axis]:
            raise ArgumentError(f"needs a k from 1 to {x.shape[axis]}, but got {k}.")
        return constant(k - 1, I64)

    return _ranked(input, dim, keepdim, rank)


@operator("median .median", Sample(X, 1), dtypes=NUMBERS)
def median(input: Tensor, axis: Any = -1, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of two in the middle, or NaN if there is any."""

    def rank(x: Tensor, axis: int) -> Tensor:
        numbers = _count(~isnan(x), axis)
        return select(numbers < x.shape[axis], numbers, (x.shape[axis] - 1) // 2)

    return _ranked(input, axis, keepdims, rank)


@operator("nanmedian .nanmedian", Sample(X, 0, True), dtypes=NUMBERS)
def nanmedian(input: Tensor, axis: Any = -1, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(input, axis, keepdims, lambda x, axis: maximum(_count(~isnan(x), axis) - 1, 0) // 2)


@operator("Median", Sample(X, global_median=True), dtypes=NUMBERS)
def median_class(
    x: Tensor, *, global_median: bool = False, axis: int = 0, keep_dims: bool = False, ignore_nan: bool = False
) -> tuple[Tensor, Tensor]:
    function = nanmedian if ignore_nan else median
    return function(reshape(x, x.size)) if global_median else function(x, axis, keep_dims)


def _quantile(name: str, skips_nan: bool) -> Operator:
    @operator(f"{name} .{name}", Sample(X, (0.3, 0.9), 1), dtypes=FLOATS, wide=True)
    def body(input: Tensor, q: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        """Linear between neighbours. The axis of q, if it has one, comes first."""
        shares = as_dtype(q, F64) if isinstance(q, Tensor) else constant(q, F64)
        if shares.ndim > 1 or not all(0 <= share <= 1 for share in reshape(shares, shares.size).tolist()):
            raise ArgumentError(f"needs a number or a vector in [0, 1] as its q, but got {q}.")
        x, along = (reshape(input, (1, input.size)), 1) if axis is None else (input[None], as_axis(input, axis) + 1)
        count = _count(~isnan(x), along)
        rank = reshape(shares, (shares.size,) + (1,) * (x.ndim - 1)) * as_dtype(maximum(count - 1, 0), F64)
        values = broadcast_to(sort(x, along)[0], (shares.size, *x.shape[1:]))
        low, high = (take_along(values, as_dtype(each(rank), I64), along) for each in (floor, ceil))
        result = select(equal(low, high), low, lerp(low, high, as_dtype(rank - floor(rank), x.dtype.numpy)))
        result = result if skips_nan else select(count < x.shape[along], math.nan, result)
        kept = (1,) * input.ndim if axis is None else result.shape[1:]
        return reshape(result, shares.shape + (kept if keepdims else squeeze(result, along).shape[1:]))

    return body


quantile, nanquantile = _quantile("quantile", False), _quantile("nanquantile", True)


def _bisect(sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    """How many of the sequence's elements come before each value, bit by bit."""
    if not sequence.ndim or sequence.shape[:-1] not in ((), values.shape[:-1]):
        raise ShapeError(f"needs one sequence, or one for each row of {values.ir_type}, but got {sequence.ir_type}.")
    size, rows = sequence.shape[-1], values if sequence.ndim > 1 else reshape(values, values.size)
    count = zeros(rows.shape, TYPES[I64])
    for step in reversed(doublings(size + 1)):
        probe = take_along(sequence, minimum(count + step, size) - 1, sequence.ndim - 1)
        is_before = (probe <= rows) | isnan(rows) if right else (probe < rows) | (isnan(rows) & ~isnan(probe))
        count = select(is_before & (count + step <= size), count + step, count)
    return reshape(count, values.shape)


@operator("searchsorted", Sample(Random(3, 9), Random(3, 4), side="right"), dtypes=NUMBERS)
def searchsorted(
    sorted_sequence: Compared,
    values: Compared,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Tensor:
    if side is not None and one_of(side, ("left", "right"), "side") == "left" and right:
        raise ArgumentError("cannot search from the right with side='left'.")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape:
            raise ShapeError(f"needs a sorter of the shape of {sorted_sequence.ir_type}, but got {sorter.ir_type}.")
        sorted_sequence = take_along(sorted_sequence, checked(sorter, sorter.shape[-1], False), sorter.ndim - 1)
    return as_dtype(_bisect(sorted_sequence, values, right or side == "right"), I32 if out_int32 else I64)


@operator("SearchSorted", Sample(Random(9), Random(3, 4)), dtypes=NUMBERS)
def search_class(
    sorted_sequence: Tensor,
    values: Tensor,
    sorter: Any = None,
    *,
    dtype: Any = TYPES[I64],
    right: bool = False,
    out_int32: bool = False,
) -> Tensor:
    """`out_int32` is the older way to give the dtype."""
    found = searchsorted(sorted_sequence, values, right=right, sorter=sorter)
    return as_dtype(found, I32 if out_int32 else to_numpy(dtype))


def _define_bound(name: str, right: bool) -> None:
    @operator(name, Sample(Random(2, 3), Random(2, 2)), dtypes=NUMBERS)
    def body(sorted_x: Tensor, values: Tensor, *, out_type: Any = TYPES[I32]) -> Tensor:
        return as_dtype(searchsorted(sorted_x, values, right=right), to_numpy(out_type))


_define_bound("LowerBound", right=False)
_define_bound("UpperBound", right=True)


@operator("bucketize", Sample(X, boundaries=[-1.0, 0.5, 2.0]), dtypes=NUMBERS)
def bucketize(input: Tensor, *, boundaries: Any, right: bool = False) -> Tensor:
    edges = boundaries if isinstance(boundaries, Tensor) else Tensor(boundaries, TYPES[F64])
    edges = as_dtype(edges, input.dtype.numpy) if input.dtype.numpy in FLOATS else edges
    return searchsorted(edges, input, out_int32=True, right=right)


@operator("Bucketize", Sample(X, boundaries=[0.0, 1.0]), dtypes=NUMBERS)
def bucketize_class(input: Tensor, *, boundaries: Any) -> Tensor:
    return bucketize(input, boundaries, right=True)
