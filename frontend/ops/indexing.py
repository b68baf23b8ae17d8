"""Operators that take positions from data. Every such position is checked before it is used."""

import math
from collections.abc import Sequence
from typing import Any

from ...ir import primitives as prims
from ...ir.errors import ArgumentTypeError, ShapeError
from ...ir.types import I32, I64, INTEGERS, NUMBERS
from ..tensor import Tensor, apply, as_dtype, constant
from .arguments import as_axis, as_ints, only_default, positive
from .arithmetic import equal, select
from .calling import Promoted
from .operator import Random, Sample, operator
from .shapes import expand_dims, fill, positions, reshape

X = Random(5, 4, 19)


def checked(indices: Tensor, sizes: int | Sequence[int], from_end: bool) -> Tensor:
    """As int64 positions. With `from_end`, a negative index counts from the end."""
    if indices.dtype.numpy not in INTEGERS:
        raise ArgumentTypeError(f"needs integer indices, but got {indices.ir_type}.")
    indices = indices if indices.dtype.numpy == I32 else as_dtype(indices, I64)
    return apply(prims.CHECK_INDEX, indices, constant(sizes, I64), from_end=from_end)


def _rows(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """The last axis of `indices` holds positions in the first axes of `shape`. Returns them flattened."""
    depth = indices.shape[-1] if indices.ndim else 0
    if not 1 <= depth <= len(shape):
        raise ShapeError(f"needs indices whose last axis has 1 to {len(shape)} entries, but got {indices.ir_type}.")
    places = checked(indices, shape[:depth], from_end=False)
    return sum((places[..., axis] * math.prod(shape[axis + 1 : depth]) for axis in range(depth - 1)), places[..., -1])


@operator("Gather GatherV2 gather", *(Sample(X, Random(2, 3, dtype=I32, high=4), axis) for axis in (0, -1)))
def gather(input_params: Tensor, input_indices: Tensor, axis: Any, *, batch_dims: int = 0) -> Tensor:
    only_default(batch_dims=(batch_dims, 0))
    axis = as_axis(input_params, axis)
    return apply(prims.GATHER, input_params, checked(input_indices, input_params.shape[axis], True), axis=axis)


@operator("GatherNd gather_nd", Sample(X, Random(3, 2, dtype=I64, low=0, high=4)))
def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    rows, depth = _rows(indices, input_x.shape), indices.shape[-1]
    flat = reshape(input_x, (math.prod(input_x.shape[:depth]), *input_x.shape[depth:]))
    return apply(prims.GATHER, flat, rows, axis=0)


@operator("GatherD gather_elements .gather_elements", Sample(X, 1, Random(5, 2, 19, dtype=I32, high=4)))
def gather_elements(input: Tensor, dim: Any, index: Tensor) -> Tensor:
    dim = as_axis(input, dim)
    if index.ndim != input.ndim or any(index.shape[a] > input.shape[a] for a in range(input.ndim) if a != dim):
        raise ShapeError(f"needs indices that fit in {input.ir_type} on every axis but {dim}, but got {index.ir_type}.")
    places = [positions(size, axis, index.ndim) for axis, size in enumerate(index.shape)]
    places[dim] = checked(index, input.shape[dim], from_end=True)
    offsets = [place * math.prod(input.shape[axis + 1 :]) for axis, place in enumerate(places)]
    return apply(prims.GATHER, reshape(input, input.size), sum(offsets[1:], offsets[0]), axis=0)


@operator("Gather! .gather", Sample(X, Random(3, dtype=I32, high=4), 1))
def gather_method(input: Tensor, input_indices: Any, axis: Any) -> Tensor:
    """Also takes `(dim, index)`, and is then `gather_elements`."""
    return (gather if isinstance(input_indices, Tensor) else gather_elements)(input, input_indices, axis)


def _scatter(op: str, base: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if indices.ndim < 2:
        raise ShapeError(f"needs indices of two axes or more, but got {indices.ir_type}.")
    rows, depth = _rows(indices, base.shape), indices.shape[-1]
    if updates.shape != (expected := rows.shape + base.shape[depth:]):
        raise ShapeError(f"needs updates of shape {expected} for indices {indices.ir_type}, but got {updates.ir_type}.")
    updates = reshape(updates, (rows.size, *base.shape[depth:]))
    return apply(prims.SCATTER, base, reshape(rows, rows.size), updates, depth=depth, op=op)


ROWS = Random(7, 2, dtype=I32, low=0, high=4)


@operator("ScatterNd scatter_nd", Sample(ROWS, Random(7), (4, 5)), Sample(ROWS, Random(7, 19), (5, 4, 19)))
def scatter_nd(indices: Tensor, updates: Tensor, shape: Any) -> Tensor:
    """Zeros, with each update added at its index."""
    sizes = as_ints(shape, "shape")
    if min(sizes, default=0) < 1:
        raise ShapeError(f"needs a shape of positive sizes, but got {sizes}.")
    return scatter_add(fill(updates.dtype, sizes, 0), indices, updates)


@operator("TensorScatterAdd tensor_scatter_add", Sample(X, ROWS, Random(7, 19)), wide=True)
def scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if input_x.dtype.numpy in NUMBERS:
        return _scatter("add", input_x, indices, updates)
    return _scatter("add", as_dtype(input_x, I32), indices, as_dtype(updates, I32)) > 0


@operator("TensorScatterUpdate tensor_scatter_update", Sample(X, ROWS, Random(7, 19)))
def scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Of two updates at one index, the later wins."""
    return _scatter("set", input_x, indices, updates)


@operator("OneHot", Sample(Random(6, dtype=I32), 4, Random(), Random()))
def one_hot(indices: Tensor, depth: Any, on_value: Promoted, off_value: Promoted, *, axis: int = -1) -> Tensor:
    """An index that is out of range gives a row of `off_value`."""
    if indices.dtype.numpy not in INTEGERS:
        raise ArgumentTypeError(f"needs integer indices, but got {indices.ir_type}.")
    numbers = positions(positive(depth, "depth"), as_axis(indices, axis, added=1), indices.ndim + 1)
    return select(equal(as_dtype(expand_dims(indices, axis), I64), numbers), on_value, off_value)


@operator("one_hot", Sample(Random(6, dtype=I32), 4))
def one_hot_function(indices: Tensor, depth: Any, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    return one_hot(indices, depth, on_value, off_value, axis=axis)
