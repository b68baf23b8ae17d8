"""Primitives that read or replace a window, which may start where data says.

They clamp their starts so that the window fits, and so are safe on any input. `check_index` is what raises.
"""

from collections.abc import Sequence

import numpy as np

from .. import scalar
from ..conditions import assume
from ..errors import ShapeError
from ..index import At, Index, total
from ..primitive import Kind, Primitive, on_a_copy
from ..scalar import Operand, Scalar
from ..sizes import maximum, minimum
from ..types import I64, STORED, Axes, Fixed, Shape, TensorType
from .checks import at_least, check_axes, common_dtype, listed


def reach(count: int, step: int) -> int:
    """How many elements a window of `count` spans, with the gaps between them."""
    return count if abs(step) == 1 else maximum((count - 1) * abs(step) + 1, 0)


def _check_starts(starts: Sequence[TensorType], **attrs: Sequence[int]) -> None:
    if any(start != TensorType(I64, ()) for start in starts):
        raise ShapeError(f"needs an i64[] for each start, but got {listed(starts)}.")
    for name, items in attrs.items():
        if len(items) != len(starts):
            raise ShapeError(f"has {len(starts)} starts, but {len(items)} items in {name}.")


def _dynamic_slice_type(x: TensorType, *starts: TensorType, axes: Axes, sizes: Shape) -> TensorType:
    check_axes(x, axes)
    _check_starts(starts, axes=axes, sizes=sizes)
    lengths = dict(zip(axes, sizes, strict=True))
    if not all(at_least(0, size) and assume(size, "<=", x.shape[axis]) for axis, size in lengths.items()):
        raise ShapeError(f"cannot take {sizes} elements along the axes {axes} of {x}.")
    return TensorType(x.dtype, tuple(lengths.get(axis, size) for axis, size in enumerate(x.shape)))


def _dynamic_slice(x: np.ndarray, *starts: np.ndarray, axes: Axes, sizes: Shape) -> np.ndarray:
    key = [slice(None)] * x.ndim
    for axis, start, size in zip(axes, starts, sizes, strict=True):
        key[axis] = _clamped_slice(int(start), size, 1, x.shape[axis])
    return x[*key, ...]


def _clamped_slice(start: int, count: int, step: int, size: int) -> slice:
    span = reach(count, step)
    low = min(max(start if step > 0 else start - span + 1, 0), size - span)
    if step > 0 or not count:
        return slice(low, low + span, abs(step))
    return slice(low + span - 1, low - 1 if low else None, step)


def _dynamic_slice_element(at: At, x: Operand, *starts: Operand, axes: Axes, sizes: Shape) -> Scalar:
    position = list(at)
    for axis, start, size in zip(axes, starts, sizes, strict=True):
        position[axis] += scalar.lookup(start[()], x.shape[axis] - size + 1)
    return x[position]


def _update_slice_type(
    x: TensorType, update: TensorType, *starts: TensorType, axes: Axes, steps: tuple[Fixed, ...]
) -> TensorType:
    common_dtype([x, update], STORED)
    check_axes(x, axes)
    _check_starts(starts, axes=axes, steps=steps)
    step_of = dict(zip(axes, steps, strict=True))
    spans = [reach(count, step_of.get(axis, 1)) for axis, count in enumerate(update.shape)]
    if 0 in steps or update.rank != x.rank or not all(map(assume, spans, ["<="] * x.rank, x.shape)):
        raise ShapeError(f"cannot fit {update} in {x}, with steps of {steps} along the axes {axes}.")
    return x


def _update_slice(x: np.ndarray, update: np.ndarray, *starts: np.ndarray, axes: Axes, steps: Shape) -> None:
    key = list(map(slice, update.shape))
    for axis, start, step in zip(axes, starts, steps, strict=True):
        key[axis] = _clamped_slice(int(start), update.shape[axis], step, x.shape[axis])
    x[*key, ...] = update.copy() if np.may_share_memory(x, update) else update


def _update_strided_type(
    x: TensorType, update: TensorType, *starts: TensorType, offset: int, strides: Shape, limits: Shape, scales: Shape
) -> TensorType:
    common_dtype([x, update], STORED)
    _check_starts(starts, limits=limits, scales=scales)
    moves = [(count - 1) * stride for count, stride in zip(update.shape, strides, strict=False)]
    moves += [limit * scale for limit, scale in zip(limits, scales, strict=True)]
    low, high = (offset + sum(extreme(move, 0) for move in moves) for extreme in (minimum, maximum))
    if len(strides) != update.rank or not at_least(0, *limits, low, x.size - 1 - high):
        raise ShapeError(f"cannot fit {update} in {x}, from the offset {offset} with the strides {strides}.")
    return x


def _update_strided(
    x: np.ndarray, update: np.ndarray, *starts: np.ndarray, offset: int, strides: Shape, limits: Shape, scales: Shape
) -> None:
    for start, limit, scale in zip(starts, limits, scales, strict=True):
        offset += min(max(int(start), 0), limit) * scale
    if update.size:
        np.ndarray(update.shape, x.dtype, x, offset * x.itemsize, [each * x.itemsize for each in strides])[...] = update


def strided_offset(
    at: At, starts: Sequence[Scalar], *, offset: int, strides: Shape, limits: Shape, scales: Shape
) -> Index:
    """Where an `update_strided` puts the element of its update at this position."""
    moves = [
        scalar.lookup(start, limit + 1) * scale for start, limit, scale in zip(starts, limits, scales, strict=True)
    ]
    return total([*moves, *(index * stride for index, stride in zip(at, strides, strict=True))]) + offset


# Along each of `axes`, that many elements from its start. The other axes are whole.
DYNAMIC_SLICE = Primitive("dynamic_slice", Kind.VIEW, _dynamic_slice_type, _dynamic_slice, _dynamic_slice_element)

# `x`, with element i of the update at `start + i * step` along each of `axes`, and at i along the others.
UPDATE_SLICE = Primitive(
    "update_slice", Kind.ORDERED, _update_slice_type, on_a_copy(_update_slice), cost=1, in_place=_update_slice
)

# What a pass makes of `update_slice`, and of a nest of them: `x`, with the update at these strides among its elements
# in row-major order. Each start is clamped between 0 and its limit, and moves the offset by that many times its scale.
UPDATE_STRIDED = Primitive(
    "update_strided", Kind.ORDERED, _update_strided_type, on_a_copy(_update_strided), cost=1, in_place=_update_strided
)
