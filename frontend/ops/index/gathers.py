"""Operators that take positions from data. Every such position is checked before it is used."""

import math
from collections.abc import Sequence
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ....ir.primitives.movement import with_item
from ....ir.types import I32, I64, INTEGERS
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_axis, as_ints, need_rank, one_of, positive
from ..arithmetic import clamp, equal, floor_mod, select
from ..calling import Promoted
from ..operator import Random, Sample, basic_operator
from ..shape.creation import positions, zeros
from ..shape.shapes import broadcast_to, expand_dims, laid_along, reshape, stack

X = Random(5, 4, 19)


def checked(indices: Tensor, sizes: int | Sequence[int], from_end: bool) -> Tensor:
    """As int64 positions. With `from_end`, a negative index counts from the end."""
    if indices.dtype.numpy not in INTEGERS:
        raise ArgumentTypeError(f"needs integer indices, but got {indices.ir_type}.")
    indices = indices if indices.dtype.numpy == I32 else as_dtype(indices, I64)
    return apply(prims.CHECK_INDEX, indices, constant(sizes, I64), from_end=from_end)


def row_positions(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """The last axis of `indices` holds positions in the first axes of `shape`. Returns them flattened."""
    depth = indices.shape[-1] if indices.ndim else 0
    if not 1 <= depth <= len(shape):
        raise ShapeError(f"needs indices whose last axis has 1 to {len(shape)} entries, but got {indices.ir_type}.")
    places = checked(indices, shape[:depth], from_end=False)
    return sum((places[..., axis] * math.prod(shape[axis + 1 : depth]) for axis in range(depth - 1)), places[..., -1])


def _flattened(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """Positions in the flattened x: the places along one axis, and their own positions along the others."""
    along = with_item([positions(size, each, places.ndim) for each, size in enumerate(places.shape)], axis, places)
    offsets: list[Tensor] = [place * math.prod(x.shape[each + 1 :]) for each, place in enumerate(along)]
    return sum(offsets[1:], offsets[0])


def row_starts(rows: int, width: int, rank: int) -> Tensor:
    """Where each row of a matrix starts when that is flattened, along the first of `rank` axes."""
    return positions(rows, 0, rank) * width


def from_rows(matrix: Tensor, columns: Tensor) -> Tensor:
    """`matrix[i, columns[i, ...]]`, for int64 columns that are known to be in range."""
    rows, width = matrix.shape
    return apply(prims.GATHER, reshape(matrix, matrix.size), columns + row_starts(rows, width, columns.ndim), axis=0)


def element_positions(x: Tensor, axis: Any, index: Tensor) -> Tensor:
    axis = as_axis(x, axis)
    if index.ndim != x.ndim or any(index.shape[each] > x.shape[each] for each in range(x.ndim) if each != axis):
        raise ShapeError(f"needs indices that fit in {x.ir_type} on every axis but {axis}, but got {index.ir_type}.")
    return _flattened(x, checked(index, x.shape[axis], from_end=True), axis)


def take_along(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """`gather_elements`, for int64 places that need no check."""
    return apply(prims.GATHER, reshape(x, x.size), _flattened(x, places, axis), axis=0)


@basic_operator("Gather GatherV2 gather", *(Sample(X, Random(2, 3, dtype=I32, high=4), axis) for axis in (0, -1)))
def gather(input_params: Tensor, input_indices: Tensor, axis: Any, *, batch_dims: int = 0) -> Tensor:
    """The first `batch_dims` axes are shared: each batch of indices picks from its own batch."""
    x, axis = input_params, as_axis(input_params, axis)
    places = checked(input_indices, x.shape[axis], from_end=True)
    if not batch_dims:
        return apply(prims.GATHER, x, places, axis=axis)
    shared = batch_dims + places.ndim if batch_dims < 0 else batch_dims
    if not 0 <= shared <= axis or places.shape[:shared] != x.shape[:shared]:
        raise ShapeError(f"cannot share {batch_dims} axes of {x.ir_type} and {places.ir_type} before axis {axis}.")
    own = places.shape[shared:]
    places = reshape(places, with_item(x.shape[:shared] + (1,) * (x.ndim - shared), axis, math.prod(own)))
    picked = take_along(x, broadcast_to(places, with_item(x.shape, axis, math.prod(own))), axis)
    return reshape(picked, x.shape[:axis] + own + x.shape[axis + 1 :])


@basic_operator("GatherNd gather_nd .gather_nd", Sample(X, Random(3, 2, dtype=I64, low=0, high=4)))
def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    rows, depth = row_positions(indices, input_x.shape), indices.shape[-1]
    flat = reshape(input_x, (math.prod(input_x.shape[:depth]), *input_x.shape[depth:]))
    return apply(prims.GATHER, flat, rows, axis=0)


@basic_operator("GatherD gather_d gather_elements .gather_elements", Sample(X, 1, Random(5, 2, 19, dtype=I32, high=4)))
def gather_elements(input: Tensor, dim: Any, index: Tensor) -> Tensor:
    return apply(prims.GATHER, reshape(input, input.size), element_positions(input, dim, index), axis=0)


@basic_operator("Gather! .gather", Sample(X, Random(3, dtype=I32, high=4), 1))
def gather_method(
    input: Tensor, input_indices: Any = None, axis: Any = 0, batch_dims: int = 0, index: Any = None
) -> Tensor:
    """Also takes `(dim, index)`, and is then `gather_elements`."""
    if isinstance(input_indices, Tensor):
        return gather(input, input_indices, axis, batch_dims)
    dim, index = (axis, index) if input_indices is None else (input_indices, axis if index is None else index)
    return gather_elements(input, dim, index)


@basic_operator("index_select .index_select", Sample(X, 1, Random(3, dtype=I32, high=4)))
def index_select(input: Tensor, axis: Any, index: Tensor) -> Tensor:
    need_rank(index, 0, 1)
    return gather(input, reshape(index, index.size), axis)


@basic_operator(".take", Sample(X, Random(2, 3, dtype=I32, high=9), 1, "wrap"))
def take(input: Tensor, indices: Tensor, axis: Any = None, mode: str = "clip") -> Tensor:
    """Without an axis, from the flattened tensor. In every mode, a negative index counts from the end."""
    input, axis = (reshape(input, input.size), 0) if axis is None else (input, as_axis(input, axis))
    indices = select(indices < 0, indices + input.shape[axis], indices) if mode == "clip" else indices
    return gather(input, brought_in_range(indices, input.shape[axis], mode), axis)


def _roomy(indices: Tensor) -> Tensor:
    """For arithmetic with a size, which narrow integers may not hold."""
    return as_dtype(indices, I64) if indices.dtype.numpy in INTEGERS and indices.itemsize < 8 else indices


def brought_in_range(indices: Tensor, size: int, mode: str) -> Tensor:
    indices, mode = _roomy(indices), one_of(mode, ("clip", "wrap", "raise"), "mode")
    return indices if mode == "raise" else floor_mod(indices, size) if mode == "wrap" else clamp(indices, 0, size - 1)


@basic_operator("SparseGatherV2", Sample(X, Random(2, 3, dtype=I32), 1))
def gather_or_zeros(input_params: Tensor, input_indices: Tensor, axis: Any) -> Tensor:
    """An index that is negative or too large gives zeros."""
    axis = as_axis(input_params, axis)
    held = (input_indices >= 0) & (input_indices < input_params.shape[axis])
    found = gather(input_params, select(held, input_indices, 0), axis)
    return select(reshape(held, held.shape + (1,) * (input_params.ndim - 1 - axis)), found, zeros((), found.dtype))


@basic_operator("EmbeddingLookup", Sample(X, Random(2, 3, dtype=I32), 1))
def embedding_lookup(input_params: Tensor, input_indices: Tensor, offset: Any) -> Tensor:
    """For a table that is a part of a longer one, from row `offset` on. The other rows are zeros."""
    return gather_or_zeros(input_params, _roomy(input_indices) - offset, 0)


@basic_operator("ReverseSequence reverse_sequence .reverse_sequence", Sample(X, Random(5, dtype=I32, low=0), seq_dim=1))
def reverse_sequence(x: Tensor, seq_lengths: Tensor, *, seq_dim: int = 0, batch_dim: int = 0) -> Tensor:
    axis, batch = as_axis(x, seq_dim), as_axis(x, batch_dim)
    if axis == batch or seq_lengths.shape != (x.shape[batch],):
        raise ShapeError(
            f"needs two axes of {x.ir_type} and a length for each sequence, but got {seq_lengths.ir_type}."
        )
    lengths = laid_along(checked(seq_lengths, x.shape[axis] + 1, False), batch, x.ndim)
    steps = positions(x.shape[axis], axis, x.ndim)
    return take_along(x, broadcast_to(select(steps < lengths, lengths - 1 - steps, steps), x.shape), axis)


@basic_operator("InvertPermutation", Sample((2, 0, 1)))
def invert_permutation(input_x: Any) -> tuple[int, ...]:
    places = as_ints(input_x, "permutation")
    if sorted(places) != list(range(len(places))):
        raise ArgumentError(f"needs a permutation, but got {places}.")
    return tuple(map(places.index, range(len(places))))


@basic_operator("UnravelIndex", Sample(Random(6, dtype=I32, low=0), (2, 3)), dtypes=(I32, I64))
def unravel_index(indices: Tensor, dims: Any) -> Tensor:
    sizes = as_ints(dims, "dims")
    flat = as_dtype(checked(indices, math.prod(sizes), from_end=False), indices.dtype.numpy)
    return stack([floor_mod(flat // math.prod(sizes[axis + 1 :]), size) for axis, size in enumerate(sizes)])


@basic_operator("OneHot", Sample(Random(6, dtype=I32), 4, Random(), Random()))
def one_hot(indices: Tensor, depth: Any, on_value: Promoted, off_value: Promoted, *, axis: int = -1) -> Tensor:
    """An index that is out of range gives a row of `off_value`."""
    if indices.dtype.numpy not in INTEGERS:
        raise ArgumentTypeError(f"needs integer indices, but got {indices.ir_type}.")
    numbers = positions(positive(depth, "depth"), as_axis(indices, axis, added=1), indices.ndim + 1)
    return select(equal(as_dtype(expand_dims(indices, axis), I64), numbers), on_value, off_value)


@basic_operator("one_hot", Sample(Random(6, dtype=I32), 4))
def one_hot_function(indices: Tensor, depth: Any, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    return one_hot(indices, depth, on_value, off_value, axis=axis)
