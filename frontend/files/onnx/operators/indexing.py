"""Operators that read or write at positions from data, and those whose results have a size from data."""

import math
from typing import Any

from .....ir import primitives as prims
from .....ir.errors import ShapeError
from .....ir.primitives.movement import with_item
from .....ir.sizes import at_most
from .....ir.types import FLOATS, I64
from ....ops.arguments import as_axis, need_rank, need_shape, require
from ....ops.arithmetic import equal, floor_div, floor_mod, not_equal, select
from ....ops.index import gathers
from ....ops.index.gathers import checked, element_positions, row_starts
from ....ops.index.scatters import scattered
from ....ops.index.selecting import argwhere, true_positions
from ....ops.reduce.cumulative import scan
from ....ops.reduce.reductions import reduce_any
from ....ops.reduce.sorting import order, topk
from ....ops.shape.creation import ones, positions, zeros
from ....ops.shape.rearranging import moveaxis
from ....ops.shape.shapes import expand_dims, laid_along, reshape, swapaxes
from ....ops.shape.slices import Run, take_range
from ....tensor import Tensor, apply, as_dtype
from ..known import fixed_number, settled, size_of
from ..table import choice, entry

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "mean"}


@entry("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """One index that is known to be in range takes a slice, which needs no check and fuses better."""
    axis = as_axis(x, axis)
    size = x.ir_type.shape[axis]
    if indices.ir_type.size == 1 and type(index := fixed_number(indices)) is int:
        start = index + size if index < 0 else index
        if at_most(0, start) and at_most(start + 1, size):
            shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
            return settled(reshape(take_range(x, axis, Run(start, 1)), shape))
    return gathers.gather(x, indices, axis)


@entry("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gathers.gather_elements(x, axis, indices)


def _rows(indices: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The last axis of `indices` holds positions in the first axes of `shape`. Returns them flattened."""
    if not indices.ndim or not 0 <= (depth := int(indices.shape[-1])) <= len(shape):
        raise ShapeError(f"needs indices whose last axis has up to {len(shape)} entries, but got {indices.ir_type}.")
    places = checked(indices, shape[:depth], from_end=True)
    offsets = [places[..., axis] * math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
    return sum(offsets[1:], offsets[0]) if offsets else zeros(places.shape[:-1], places.dtype)


@entry("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < min(x.ndim, indices.ndim), f"fewer batch_dims than axes, but got {batch_dims}")
    batch, end = x.shape[:batch_dims], batch_dims + int(indices.shape[-1])
    need_shape(indices, (*batch, *[None] * (indices.ndim - batch_dims)), "indices")
    rows = _rows(indices, x.shape[batch_dims:])
    if batch:
        starts = row_starts(math.prod(batch), math.prod(x.shape[batch_dims:end]), 1)
        rows = rows + reshape(starts, batch + (1,) * (rows.ndim - batch_dims))
    return apply(prims.GATHER, reshape(x, (math.prod(x.shape[:end]), *x.shape[end:])), rows, axis=0)


def _scatter(reduction: str, x: Tensor, rows: Tensor, updates: Tensor, depth: int) -> Tensor:
    if (how := choice("reduction", reduction, _REDUCTIONS)) != "mean":
        return scattered(how, x, rows, updates, depth)
    dtype = x.dtype.numpy
    x, updates = (each if dtype in FLOATS else as_dtype(each, I64) for each in (x, updates))
    totals = scattered("add", x, rows, updates, depth)
    counts = scattered("add", ones(x.shape, x.dtype), rows, ones(updates.shape, x.dtype), depth)
    return as_dtype(totals / counts if dtype in FLOATS else floor_div(totals, counts), dtype)


@entry("ScatterND", wide=True)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(reduction, x, _rows(indices, x.shape), updates, int(indices.shape[-1]))


@entry("ScatterElements Scatter", wide=True)
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scatter(reduction, x, element_positions(x, axis, indices), updates, x.ndim)


@entry("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    require((axis := as_axis(cache, axis)) > 0, "an axis other than the batch's")
    places, size = positions(update.shape[axis], axis, axis + 1), cache.shape[axis]
    places = places if starts is None else places + laid_along(starts, 0, axis + 1)
    is_circular = choice("mode", mode, {"linear": False, "circular": True})
    places = floor_mod(places, size) if is_circular else checked(places, size, from_end=False)
    rows = reshape(row_starts(math.prod(cache.shape[:axis]), size, 1), (*cache.shape[:axis], 1)) + places
    return scattered("update", cache, rows, update, axis + 1)


@entry("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    need_shape(values, (2,), "values")
    size, axis, places = size_of(as_dtype(depth, I64)), as_axis(indices, axis, added=1), as_dtype(indices, I64)
    places = select(places < 0, places + size, places) if opset >= 11 else places
    return select(equal(expand_dims(places, axis), positions(size, axis, indices.ndim + 1)), values[1], values[0])


@entry("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return gathers.reverse_sequence(x, lengths, seq_dim=time_axis, batch_dim=batch_axis)


@entry("TopK")
def top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """The result is sorted in any case."""
    values, places = topk(x, size_of(k), axis, bool(largest))
    return values, as_dtype(places, I64)


@entry("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return swapaxes(argwhere(x), 0, 1)


@entry("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: Any = None) -> Tensor:
    need_rank(condition, 1)
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis)
    return gathers.gather(x, true_positions(condition), axis)


def _take(x: Tensor, places: Tensor, axis: int = 0) -> Tensor:
    return apply(prims.GATHER, x, places, axis=axis)


@entry("Unique")
def unique(x: Tensor, *, axis: Any = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """The distinct slices, the first position of each, each slice's place among them, and how often each occurs."""
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, as_axis(x, axis))
    count, width = x.shape[axis], int(math.prod(with_item(x.shape, axis, 1)))
    rows, numbers = reshape(moveaxis(x, axis, 0), (count, width)), positions(count, 0, 1)
    ranked = numbers
    for column in reversed(range(width)):  # each sort is stable
        ranked = _take(ranked, order(_take(rows[:, column], ranked), 0))
    rows = _take(rows, ranked)
    is_first = reduce_any(not_equal(rows, _take(rows, numbers - 1)), 1) | equal(numbers, 0)
    firsts, runs = _take(ranked, true_positions(is_first)), scan("add", as_dtype(is_first, I64), 0) - 1
    if not sorted:
        runs, firsts = _take(order(places := order(firsts, 0), 0), runs), _take(firsts, places)
    inverse = scattered("update", numbers, ranked, runs)
    counts = scattered("add", zeros(firsts.shape, firsts.dtype), runs, ones(runs.shape, runs.dtype))
    return _take(x, firsts, axis), firsts, inverse, counts
