"""Primitives that move elements without computing. In a kernel they are index arithmetic."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import scalar
from ..conditions import assume, sizes_differ
from ..errors import ShapeError
from ..index import At, Index, flatten, unflatten
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..sizes import at_most, maximum
from ..types import I64, STORED, Axes, Fixed, Shape, TensorType, type_of
from .checks import at_least, broadcast_dims, check_axes, common_dtype, listed

Padding = tuple[tuple[int, int], ...]


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    if not assume(math.prod(shape), "==", x.size) or not at_least(0, *shape):
        raise ShapeError(f"cannot reshape {x}, which has {x.size} elements, to {shape}.")
    return TensorType(x.dtype, shape)


def _reshape_element(at: At, x: Operand, *, shape: Shape) -> Scalar:
    """Each run of axes that keeps its size is reshaped alone, so a position in some padding disturbs no other run."""
    ends = {math.prod(x.shape[:axis]): axis for axis in range(len(x.shape) + 1)}
    position, first = [], 0
    for last in range(len(shape) + 1):
        if (end := ends.get(math.prod(shape[:last]), 0)) > len(position) or last == len(shape):
            run = [(index, size) for index, size in zip(at[first:last], shape[first:last], strict=True) if size != 1]
            offset = flatten([index for index, _ in run], [size for _, size in run])
            old = x.shape[len(position) : end if last < len(shape) else None]
            inside = iter(unflatten(offset, [size for size in old if size != 1]))
            position += [Index() if size == 1 else next(inside) for size in old]
            first = last
    return x[position]


def _transpose_type(x: TensorType, *, axes: Axes) -> TensorType:
    if sorted(axes) != list(range(x.rank)):
        raise ShapeError(f"needs a permutation of the axes of {x}, but got {axes}.")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))


def _broadcast_type(x: TensorType, *, shape: Shape) -> TensorType:
    result = TensorType(x.dtype, shape)
    if not at_least(0, *shape) or broadcast_dims([x, result]) != shape:
        raise ShapeError(f"cannot broadcast {x} to {shape}.")
    return result


def broadcast_pair(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.broadcast_arrays` stops at 32 axes."""
    shape = broadcast_dims([type_of(a), type_of(b)])
    return np.broadcast_to(a, shape), np.broadcast_to(b, shape)


def _tile_type(x: TensorType, *, multiples: tuple[int, ...]) -> TensorType:
    if len(multiples) != x.rank or not at_least(0, *multiples):
        raise ShapeError(f"cannot repeat {x} by {multiples}: each axis needs a multiple of 0 or more.")
    return TensorType(x.dtype, tuple(size * m for size, m in zip(x.shape, multiples, strict=True)))


def _slice_type(x: TensorType, *, starts: Shape, sizes: Shape, steps: Shape) -> TensorType:
    def fits(size: int, start: int, count: int, step: int) -> bool:
        low, high = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
        return assume(step, "!=", 0) and (count == 0 or at_least(0, count, low, size - 1 - high))

    if not x.rank == len(starts) == len(sizes) == len(steps) or not all(map(fits, x.shape, starts, sizes, steps)):
        raise ShapeError(f"cannot take {sizes} elements of {x} from {starts} in steps of {steps}.")
    return TensorType(x.dtype, sizes)


def _slice(x: np.ndarray, *, starts: Shape, sizes: Shape, steps: Shape) -> np.ndarray:
    onward = tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    return x[*onward, ...][*map(slice, sizes), ...]


def padded_shape(x: TensorType, shape: Sequence[int], padding: Padding) -> Shape:
    if len(padding) != len(shape) or not all(at_least(0, *pair) for pair in padding):
        raise ShapeError(f"cannot pad {x} by {padding}: each axis needs two widths of 0 or more.")
    return tuple(before + size + after for size, (before, after) in zip(shape, padding, strict=True))


def _pad_type(x: TensorType, fill: TensorType, *, padding: Padding) -> TensorType:
    if fill.rank:
        raise ShapeError(f"needs one value to fill with, but got {fill}.")
    return TensorType(common_dtype([x, fill], STORED), padded_shape(x, x.shape, padding))


def _misses(index: Index, size: int) -> bool:
    return at_most(index.high, -1) or at_most(size, index.low)


def _pad_element(at: At, x: Operand, fill: Operand, *, padding: Padding) -> Scalar:
    inner = [index - before for index, (before, _) in zip(at, padding, strict=True)]
    if any(map(_misses, inner, x.shape)):
        return fill[()]
    return scalar.where(scalar.inside(inner, x.shape), x[inner], fill[()])


def with_item(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _concat_type(first: TensorType, *rest: TensorType, axis: Fixed) -> TensorType:
    parts = first, *rest
    check_axes(first, [axis])
    for part in rest:
        if part.rank != first.rank or with_item(part.shape, axis, 0) != with_item(first.shape, axis, 0):
            others = (with_item(each.shape, axis, 0) for each in (first, part))
            raise sizes_differ(f"cannot join {listed(parts)} along axis {axis}: the other axes differ.", *others)
    return TensorType(
        common_dtype(parts, STORED), with_item(first.shape, axis, sum(part.shape[axis] for part in parts))
    )


def _concat_element(at: At, *parts: Operand, axis: int) -> Scalar:
    result, index = None, at[axis]
    for part in parts:
        size = part.shape[axis]
        if size and not _misses(index, size):
            value = part[with_item(at, axis, index)]
            result = value if result is None else scalar.where(scalar.inside([index], [size]), value, result)
        index -= size
    return scalar.const(0, parts[0].dtype) if result is None else result


def _iota_type(*, size: int) -> TensorType:
    return TensorType(I64, (maximum(size, 0),))


def _size_type(*, value: int) -> TensorType:
    return TensorType(I64, ())


RESHAPE = Primitive(
    "reshape",
    Kind.VIEW,
    infer=_reshape_type,
    eager=lambda x, *, shape: x.reshape(shape),
    element=_reshape_element,
)

TRANSPOSE = Primitive(
    "transpose",
    Kind.VIEW,
    infer=_transpose_type,
    eager=np.transpose,
    element=lambda at, x, *, axes: x[(at[axes.index(axis)] for axis in range(len(axes)))],
)

BROADCAST = Primitive(
    "broadcast",
    Kind.VIEW,
    infer=_broadcast_type,
    eager=np.broadcast_to,
    element=lambda at, x, *, shape: x.broadcast(at),
)

TILE = Primitive(
    "tile",
    Kind.VIEW,
    infer=_tile_type,
    eager=lambda x, *, multiples: np.tile(x, multiples),
    element=lambda at, x, *, multiples: x[
        (i % n if m != 1 else i for i, n, m in zip(at, x.shape, multiples, strict=True))
    ],
)

SLICE = Primitive(
    "slice",
    Kind.VIEW,
    infer=_slice_type,
    eager=_slice,
    element=lambda at, x, *, starts, sizes, steps: x[(i * k + s for i, k, s in zip(at, steps, starts, strict=True))],
)

PAD = Primitive(
    "pad",
    Kind.VIEW,
    infer=_pad_type,
    eager=lambda x, fill, *, padding: np.pad(x, padding, constant_values=fill) if padding else x,
    element=_pad_element,
)

CONCAT = Primitive(
    "concat",
    Kind.MAP,
    infer=_concat_type,
    eager=lambda *parts, axis: np.concatenate(parts, axis),
    element=_concat_element,
    cost=8,
)

IOTA = Primitive(
    "iota",
    Kind.VIEW,
    infer=_iota_type,
    eager=lambda *, size: np.arange(size, dtype=I64),
    element=lambda at, *, size: scalar.make("position", I64, index=at[0]),
)

SIZE = Primitive(
    "size",
    Kind.VIEW,
    infer=_size_type,
    eager=lambda *, value: np.array(value, I64),
    element=lambda at, *, value: scalar.number(value),
)

# Passes put a copy where data must really be laid out in memory: nothing is simplified or fused across it.
COPY = Primitive("copy", Kind.BARRIER, infer=lambda x: x, eager=lambda x: x, element=lambda at, x: x[at])
