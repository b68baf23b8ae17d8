"""Primitives whose positions come from data.

`gather` and `scatter` clamp their indices, so they are safe on any input. `check_index` is what raises.
"""

import math

import numpy as np

from .. import scalar
from ..conditions import sizes_differ
from ..errors import ArgumentError, out_of_range
from ..index import At, span
from ..primitive import Kind, Primitive, on_a_copy
from ..scalar import Operand, Scalar
from ..types import ALL, BOOL, COMPLEX, I32, I64, NUMBERS, STORED, Fixed, Shape, TensorType
from .checks import broadcast_dims, check_axes, common_dtype
from .movement import broadcast_pair


def _check_type(indices: TensorType, sizes: TensorType, *, from_end: bool) -> TensorType:
    common_dtype([indices], [I32, I64])
    return TensorType(common_dtype([sizes], [I64]), broadcast_dims([indices, sizes]))


def _check(indices: np.ndarray, sizes: np.ndarray, *, from_end: bool) -> np.ndarray:
    indices = indices.astype(I64)
    if sizes.ndim:
        indices, sizes = broadcast_pair(indices, sizes)
    positions = np.where(indices < 0, indices + sizes, indices) if from_end else indices.copy()
    if np.count_nonzero(bad := (positions < 0) | (positions >= sizes)):
        indices, sizes = broadcast_pair(indices, sizes)
        raise out_of_range(indices[bad][0], sizes[bad][0])
    return positions


def _check_element(at: At, indices: Operand, sizes: Operand, *, from_end: bool) -> Scalar:
    index, size, zero = scalar.cast(indices.broadcast(at), I64), sizes.broadcast(at), scalar.const(0, I64)
    position = index
    if from_end:
        position = scalar.where(scalar.make("less", BOOL, index, zero), scalar.make("add", I64, index, size), index)
    return scalar.make("checked", I64, position, size, index)


def _gather_type(x: TensorType, indices: TensorType, *, axis: Fixed) -> TensorType:
    check_axes(x, [axis])
    common_dtype([indices], [I64])
    return TensorType(x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _gather(x: np.ndarray, indices: np.ndarray, *, axis: int) -> np.ndarray:
    if not x.shape[axis]:
        return np.zeros(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype)
    return np.take(x, indices, axis, mode="clip")


def _gather_element(at: At, x: Operand, indices: Operand, *, axis: int) -> Scalar:
    end = axis + len(indices.shape)
    return x[*at[:axis], scalar.lookup(indices[at[axis:end]], x.shape[axis]), *at[end:]]


def _scatter_type(base: TensorType, rows: TensorType, updates: TensorType, *, depth: Fixed, op: str) -> TensorType:
    if op not in ("add", "maximum", "set"):
        raise ArgumentError(f"can 'add', 'set' or take the 'maximum', but got {op!r}.")
    common_dtype([rows], [I64])
    common_dtype([base, updates], {"add": NUMBERS + COMPLEX, "set": STORED}.get(op, ALL))
    if rows.rank != 1 or not 0 <= depth <= base.rank or updates.shape != rows.shape + base.shape[depth:]:
        message = f"cannot write {updates} to the rows {rows} of {base}, whose first {depth} axes count rows."
        raise sizes_differ(message, updates.shape, rows.shape + base.shape[depth:])
    return base


def _scatter(base: np.ndarray, rows: np.ndarray, updates: np.ndarray, *, depth: int, op: str) -> None:
    assert base.flags.c_contiguous, "a reshape of any other array may be a copy"
    if not base.size:
        return
    count, row = math.prod(base.shape[:depth]), math.prod(base.shape[depth:])
    table = base.reshape(count) if row == 1 else base.reshape(count, row)  # `at` is fastest on one axis
    rows, updates = rows.clip(0, count - 1), updates.reshape(len(rows), *table.shape[1:])
    if np.may_share_memory(updates, base):
        updates = updates.copy()
    if op == "set":
        table[rows] = updates
    else:
        getattr(np, op).at(table, rows, updates)


def scatter_positions(updates: Shape) -> tuple[At, At]:
    """The elements of `rows` and of `updates` that a scatter's loops visit."""
    at = span("u", updates)
    return at[:1], at


# The indices as int64 positions. With `from_end`, a negative index counts from the end.
CHECK_INDEX = Primitive("check_index", Kind.BARRIER, _check_type, _check, _check_element, cost=4, effect=True)

GATHER = Primitive("gather", Kind.MAP, _gather_type, _gather, _gather_element, cost=8)

# `base`, with updates[i] combined with or set in row rows[i], in order. The first `depth` axes, flattened, count rows.
SCATTER = Primitive("scatter", Kind.ORDERED, _scatter_type, on_a_copy(_scatter), cost=2, in_place=_scatter)
