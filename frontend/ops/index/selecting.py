"""Operators whose results have a size that depends on data."""

from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.types import BOOL, I32, I64
from ...tensor import Tensor, apply, as_dtype, constant
from ...tracing.trace import active_trace
from ..arguments import as_axis, need_rank
from ..operator import Random, Sample, basic_operator
from ..shape.shapes import broadcast_to, reshape, stack
from ..shape.slices import take_slices

X = Random(4, 9, low=-1, high=2)


def _set_at(size: Any, rows: Tensor, values: Tensor, elsewhere: Any = 0) -> Tensor:
    base = broadcast_to(constant(elsewhere, values.dtype.numpy), (size,))
    return apply(prims.SCATTER, base, rows, values, depth=1, op="set")


def _running_count(mask: Tensor) -> Tensor:
    return apply(prims.SCAN, as_dtype(mask, I64), op="add", axis=0)


def true_positions(mask: Tensor) -> Tensor:
    """The row-major offsets of the elements that are true, in order."""
    if not (trace := active_trace()) or not trace.can_measure(mask):
        return constant(np.flatnonzero(np.asarray(mask._values())), I64)
    mask = reshape(as_dtype(mask, BOOL), (mask.size,))
    count = trace.symbols.measure(apply(prims.REDUCE, as_dtype(mask, I64), op="add", axes=(0,)))
    rows = apply(prims.SELECT, mask, _running_count(mask) - 1, constant(count, I64))  # the others share a spare row
    offsets = _set_at(count + 1, rows, apply(prims.IOTA, size=mask.size))
    return apply(prims.SLICE, offsets, starts=(0,), sizes=(count,), steps=(1,))


@basic_operator("NonZero argwhere .argwhere", Sample(Random(4, 9, dtype=I32, low=0, high=2)))
def argwhere(input: Tensor) -> Tensor:
    """One row for each element that is not zero: its position."""
    offsets, places = true_positions(input), []
    for size in input.shape[:0:-1]:
        offsets, places = offsets // size, [offsets % size, *places]
    return stack([offsets, *places], axis=1) if input.ndim else take_slices(offsets[:, None], [slice(None), slice(0)])


@basic_operator("nonzero .nonzero", Sample(Random(4, 9, dtype=BOOL), as_tuple=True))
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if not as_tuple:
        return argwhere(input)
    places = argwhere(input if input.ndim else reshape(input, 1))
    return tuple(places[:, axis] for axis in range(places.shape[1]))


@basic_operator("MaskedSelect masked_select .masked_select", Sample(X, Random(9, dtype=BOOL)))
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input = apply(prims.SELECT, mask, input, input)  # both in the shape that they broadcast to
    return apply(prims.GATHER, reshape(input, (input.size,)), true_positions(broadcast_to(mask, input.shape)), axis=0)


def _unique(x: Tensor) -> tuple[Tensor, Tensor]:
    def take(values: Tensor, indices: Tensor) -> Tensor:
        return apply(prims.GATHER, values, indices, axis=0)

    order, numbers = apply(prims.ARGSORT, x, axis=0), apply(prims.IOTA, size=x.size)
    ranked = take(x, order)
    starts_run = (ranked != take(ranked, numbers - 1)) | (numbers == 0)
    run_start = apply(prims.SCAN, numbers * starts_run, op="maximum", axis=0)
    first_equal = _set_at(x.size, order, take(order, run_start))  # the sort is stable
    is_first = apply(prims.EQUAL, first_equal, numbers)
    return take(x, true_positions(is_first)), take(_running_count(is_first) - 1, first_equal)


@basic_operator("Unique", Sample(Random(19, dtype=I32)))
def unique_of_vector(input_x: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values in the order of their first occurrence, and each element's place among them."""
    need_rank(input_x, 1)
    values, places = _unique(input_x)
    return values, as_dtype(places, I64 if input_x.dtype.numpy == I64 else I32)


@basic_operator("Unique! unique", Sample(X))
def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    values, places = unique_of_vector(reshape(input, (input.size,)))
    return values, reshape(places, input.shape)


@basic_operator("UniqueWithPad unique_with_pad .unique_with_pad", Sample(Random(19, dtype=I32), -9))
def unique_with_pad(x: Tensor, pad_num: Any) -> tuple[Tensor, Tensor]:
    """As `Unique`, with the values padded to the input's length."""
    values, places = unique_of_vector(x)
    return _set_at(x.size, apply(prims.IOTA, size=values.size), values, pad_num), places


@basic_operator(
    "UniqueConsecutive unique_consecutive .unique_consecutive", Sample(Random(19, dtype=BOOL), return_counts=True)
)
def unique_consecutive(
    input: Tensor, *, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """The first of each run of equal elements, or slices; which run each is in; and the lengths of the runs."""
    x, axis = (reshape(input, (input.size,)), 0) if dim is None else (input, as_axis(input, dim))
    numbers = apply(prims.IOTA, size=x.shape[axis])
    differs = apply(prims.NOT_EQUAL, x, apply(prims.GATHER, x, numbers - 1, axis=axis))
    others = [each for each in range(x.ndim) if each != axis]
    starts_run = (differs.any(others) if others else differs) | (numbers < 1)
    starts, runs = true_positions(starts_run), _running_count(starts_run) - 1
    results = [apply(prims.GATHER, x, starts, axis=axis)]
    if return_inverse:
        results.append(reshape(runs, input.shape) if dim is None else runs)
    if return_counts:
        results.append(_set_at(starts.size, runs, numbers + 1) - starts)
    return tuple(results) if len(results) > 1 else results[0]
