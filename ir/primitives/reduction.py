"""Primitives that combine elements along axes, by "add", "mul", "maximum" or "minimum", or that rank them."""

import functools
import itertools

import numpy as np

from .. import scalar
from ..errors import ArgumentError, ShapeError
from ..index import At
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..types import (
    ALL,
    COMPLEX,
    F64,
    FLOATS,
    I64,
    MAX_RANK,
    NUMBERS,
    Axes,
    DType,
    Fixed,
    Shape,
    TensorType,
    computed_as,
)
from .checks import at_least, check_axes, common_dtype, window_counts
from .movement import with_item

LONGEST_SORT = 1 << 31  # operators give the positions as int32

_UFUNCS = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def _check_op(x: TensorType, op: str) -> None:
    if op not in _UFUNCS:
        raise ArgumentError(f"can reduce by {', '.join(_UFUNCS)}, but got {op!r}.")
    common_dtype([x], {"add": NUMBERS + COMPLEX, "mul": NUMBERS}.get(op, ALL))


def _reduce_type(x: TensorType, *, op: str, axes: Axes, may_be_empty: bool = False) -> TensorType:
    _check_op(x, op)
    check_axes(x, axes)
    if op in ("maximum", "minimum") and not may_be_empty and not at_least(1, *(x.shape[axis] for axis in axes)):
        raise ShapeError(f"cannot take the {op} over an empty axis of {x}.")
    return TensorType(x.dtype, tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes))


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(computed_as(x.dtype), copy=False)


def _total_dtype(x: np.ndarray, op: str) -> DType:
    """NumPy sums pairwise only in a reduction along the last axis, so other sums need a wider total."""
    return (
        np.promote_types(computed_as(x.dtype), F64)
        if op == "add" and x.dtype in FLOATS + COMPLEX
        else computed_as(x.dtype)
    )


def _reduce(x: np.ndarray, *, op: str, axes: tuple[int, ...], may_be_empty: bool = False) -> np.ndarray:
    if may_be_empty and not x.size:
        return np.full(x.sum(axes).shape, scalar.identity(op, x.dtype), x.dtype)
    return _UFUNCS[op].reduce(_widened(x), axes, _total_dtype(x, op)).astype(computed_as(x.dtype)).astype(x.dtype)


def _reduce_element(at: At, x: Operand, *, op: str, axes: tuple[int, ...], may_be_empty: bool = False) -> Scalar:
    def term(inner: At) -> Scalar:
        kept, reduced = iter(at), dict(zip(axes, inner, strict=True))
        return x[[reduced[axis] if axis in axes else next(kept) for axis in range(len(x.shape))]]

    return scalar.reduction(op, x.dtype, at, [x.shape[axis] for axis in axes], term)


def check_window_rank(x: TensorType) -> None:
    most = MAX_RANK // 2 + 1  # `windows` has each axis of space twice
    if not 3 <= x.rank <= most:
        raise ShapeError(f"needs a batch, channels and 1 to {most - 2} axes to slide along, but got {x}.")


def _pool_type(x: TensorType, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> TensorType:
    _check_op(x, op)
    check_window_rank(x)
    return TensorType(x.dtype, x.shape[:2] + window_counts(x, x.shape[2:], window, strides, dilations))


def windows(x: np.ndarray, window: Shape, strides: Shape, dilations: Shape) -> np.ndarray:
    """A view of shape [batch, channels, *positions, *window]."""
    reaches = tuple((taps - 1) * gap + 1 for taps, gap in zip(window, dilations, strict=True))
    view = np.lib.stride_tricks.sliding_window_view(x, reaches, tuple(range(2, x.ndim)))  # pyright: ignore
    return view[:, :, *(slice(None, None, step) for step in strides + dilations)]


def window_position(at: At, taps: At, strides: Shape, dilations: Shape) -> At:
    return tuple(i * stride + tap * gap for i, tap, stride, gap in zip(at, taps, strides, dilations, strict=True))


def _pool(x: np.ndarray, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> np.ndarray:
    view = windows(_widened(x), window, strides, dilations)
    taps = (view[..., *tap] for tap in itertools.product(*map(range, window)))
    return functools.reduce(_UFUNCS[op], taps).astype(x.dtype)


def _pool_element(at: At, x: Operand, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> Scalar:
    return scalar.reduction(
        op, x.dtype, at, window, lambda taps: x[*at[:2], *window_position(at[2:], taps, strides, dilations)]
    )


def _scan_type(x: TensorType, *, op: str, axis: Fixed) -> TensorType:
    _check_op(x, op)
    check_axes(x, [axis])
    return x


def _scan(x: np.ndarray, *, op: str, axis: int) -> np.ndarray:
    return _UFUNCS[op].accumulate(_widened(x), axis, _total_dtype(x, op)).astype(computed_as(x.dtype)).astype(x.dtype)


def _argsort_type(x: TensorType, *, axis: Fixed, count: Fixed = 0, segment: Fixed = 0, merges: Fixed = 0) -> TensorType:
    common_dtype([x], ALL)
    check_axes(x, [axis])
    if min(segment, merges) < 0 or (segment and count) or (merges and (not segment or segment % merges)):
        raise ShapeError(f"cannot sort segments of {segment} from runs of {merges}, with a count of {count}.")
    if not at_least(x.shape[axis], LONGEST_SORT):
        raise ShapeError(f"can sort {LONGEST_SORT:,} elements in a line, but axis {axis} of {x} is longer.")
    if count and not at_least(abs(count), x.shape[axis]):
        raise ShapeError(f"cannot choose {abs(count)} elements along axis {axis} of {x}.")
    return TensorType(I64, with_item(x.shape, axis, abs(count)) if count else x.shape)


def _argsort(x: np.ndarray, *, axis: int, count: int = 0, segment: int = 0, merges: int = 0) -> np.ndarray:
    order = np.argsort(_widened(x), axis, kind="stable").astype(I64)
    if segment:
        return np.take_along_axis(order, np.argsort(order // segment, axis, kind="stable"), axis)
    return order.take(range(count) if count > 0 else range(count, 0), axis) if count else order


# A maximum or minimum needs an element, unless it `may_be_empty`. It is then the lowest or the highest value.
REDUCE = Primitive("reduce", Kind.REDUCTION, _reduce_type, _reduce, _reduce_element, cost=1)

# A sliding window over the axes after batch and channels. Padding is a `pad` before it.
POOL = Primitive("pool", Kind.REDUCTION, _pool_type, _pool, _pool_element, cost=1)

# Each element combined with all before it along the axis. The `element` rule gives what one step takes in.
SCAN = Primitive("scan", Kind.ORDERED, _scan_type, _scan, lambda at, x, **_: x[at], cost=2)

# The positions that put each line along the axis in rising order. It is stable, and NaN comes last.
# With a `count`, only that many of the first, or if it is negative of the last.
# With a `segment`, each run of so many elements is sorted on its own. One that `merges` needs the runs of that shorter
# length to be in order already.
ARGSORT = Primitive(
    "argsort",
    Kind.ORDERED,
    _argsort_type,
    _argsort,
    lambda at, x, **_: x[at],
)
