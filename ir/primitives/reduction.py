"""Primitives that combine many elements into one, by "add", "mul", "maximum" or "minimum"."""

import functools
import itertools

import numpy as np

from .. import scalar
from ..errors import ArgumentError, ShapeError
from ..index import At
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..types import ALL, F64, NUMBERS, Shape, TensorType, computed_as
from .checks import check_axes, common_dtype, window_counts

_UFUNCS = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def _check_op(x: TensorType, op: str) -> None:
    if op not in _UFUNCS:
        raise ArgumentError(f"can reduce by {', '.join(_UFUNCS)}, but got {op!r}.")
    common_dtype([x], NUMBERS if op in ("add", "mul") else ALL)


def _reduce_type(x: TensorType, *, op: str, axes: tuple[int, ...]) -> TensorType:
    _check_op(x, op)
    check_axes(x, axes)
    if op in ("maximum", "minimum") and any(x.dims[axis] == 0 for axis in axes):
        raise ShapeError(f"cannot take the {op} over an empty axis of {x}.")
    return TensorType(x.dtype, tuple(dim for axis, dim in enumerate(x.dims) if axis not in axes))


def _reduce(x: np.ndarray, *, op: str, axes: tuple[int, ...]) -> np.ndarray:
    # NumPy sums pairwise along the last axis only, so the others need a wider total.
    wide = F64 if op == "add" and x.dtype.kind == "f" else computed_as(x.dtype)
    return _UFUNCS[op].reduce(x, axes, wide).astype(computed_as(x.dtype)).astype(x.dtype)


def _reduce_element(at: At, x: Operand, *, op: str, axes: tuple[int, ...]) -> Scalar:
    def term(inner: At) -> Scalar:
        kept, reduced = iter(at), dict(zip(axes, inner, strict=True))
        return x[[reduced[axis] if axis in axes else next(kept) for axis in range(len(x.shape))]]

    return scalar.reduction(op, x.dtype, at, [x.shape[axis] for axis in axes], term)


def _pool_type(x: TensorType, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> TensorType:
    _check_op(x, op)
    return TensorType(x.dtype, x.dims[:2] + window_counts(x, x.shape[2:], window, strides, dilations))


def windows(x: np.ndarray, window: Shape, strides: Shape, dilations: Shape) -> np.ndarray:
    """A view of shape [batch, channels, *positions, *window]."""
    reaches = tuple((taps - 1) * gap + 1 for taps, gap in zip(window, dilations, strict=True))
    view = np.lib.stride_tricks.sliding_window_view(x, reaches, tuple(range(2, x.ndim)))  # pyright: ignore
    return view[:, :, *(slice(None, None, step) for step in strides + dilations)]


def window_position(at: At, taps: At, strides: Shape, dilations: Shape) -> At:
    return tuple(i * stride + tap * gap for i, tap, stride, gap in zip(at, taps, strides, dilations, strict=True))


def _pool(x: np.ndarray, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> np.ndarray:
    view = windows(x.astype(computed_as(x.dtype), copy=False), window, strides, dilations)
    taps = (view[..., *tap] for tap in itertools.product(*map(range, window)))
    return functools.reduce(_UFUNCS[op], taps).astype(x.dtype)


def _pool_element(at: At, x: Operand, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> Scalar:
    return scalar.reduction(
        op, x.dtype, at, window, lambda taps: x[*at[:2], *window_position(at[2:], taps, strides, dilations)]
    )


REDUCE = Primitive("reduce", Kind.REDUCTION, _reduce_type, _reduce, _reduce_element, cost=1)

# A sliding window over the axes after batch and channels. Padding is a `pad` before it.
POOL = Primitive("pool", Kind.REDUCTION, _pool_type, _pool, _pool_element, cost=1)
