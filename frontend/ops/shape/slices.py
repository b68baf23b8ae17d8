"""Operators that cut tensors by bounds that are known while tracing, and that pad them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir import primitives as prims
from ....ir.conditions import Condition
from ....ir.errors import ArgumentError, ShapeError
from ....ir.primitives.movement import with_item
from ....ir.sizes import Size, at_most, is_measured, minimum, symbols_in, without_zero
from ....ir.types import I64
from ...tensor import Tensor, apply, constant, view_of
from ...tracing.symbolic_sizes import TracedSize
from ...tracing.trace import active_trace
from ...views import Slice
from ..arguments import as_axis, as_int, as_ints, as_size, one_of, positive, require
from ..calling import Positive
from ..operator import Random, Sample, basic_operator, operator
from .shapes import X, squeeze

MOST_MINIMA = 4


def _least(a: int, b: int) -> int:
    """Each cut of a cut doubles the formula of a run-time size, so after a few the trace decides."""
    if not isinstance(a - b, Size) or str(a - b).count("min(") <= MOST_MINIMA:
        return minimum(a, b)
    if str(without_zero(a - b)).count("min(") <= MOST_MINIMA and (trace := active_trace()):
        return trace.symbols.simplified(minimum(a, b))
    return a if as_int(a, "size") <= as_int(b, "size") else b


def _only_position(item: slice, size: int) -> int | None:
    """The `n` of `x[n : n + 1]`, if that is a size of the inputs. The graph then requires it to lie inside x.

    The length is then 1, which broadcasts, rather than a formula for "1, or 0 past the end", which does not.
    """
    trace = active_trace()
    if not trace or trace.speculating or not all(isinstance(each, TracedSize) for each in (item.start, item.stop)):
        return None
    start, stop = as_size(item.start, "slice"), as_size(item.stop, "slice")
    fits = Condition(stop, "<=", size)
    if stop - start != 1 or not at_most(0, start) or any(map(is_measured, symbols_in(fits))):
        return None
    if False in (fits.verdict(trace.symbols.examples), fits.verdict_without_zero()):
        return None
    trace.symbols.require(fits)
    return start


class Run(NamedTuple):
    """Like a range, but its start and its length may be run-time sizes."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(item: slice, size: Any) -> "Run":
        """By Python's rules for slices."""
        size, step = as_size(size, "size"), 1 if item.step is None else int(as_int(item.step, "step"))
        if not step:
            raise ArgumentError(f"cannot use {item}: its step is zero.")
        if step == 1 and (start := _only_position(item, size)) is not None:
            return Run(start, 1)
        lowest, highest = (0, size) if step > 0 else (-1, size - 1)

        def place(bound: Any, default: int) -> int:
            if bound is None:
                return default
            exact = as_size(bound := as_int(int(bound) if isinstance(bound, bool) else bound, "slice"), "slice")
            return -_least(-exact - size, -lowest) if bound < 0 else _least(exact, highest)

        start, stop = map(place, (item.start, item.stop), (lowest, highest)[:: 1 if step > 0 else -1])
        length = (abs(step) - 1 - _least(start - stop if step > 0 else stop - start, 0)) // abs(step)
        return Run(start, as_size(length, "size"), step)


def take_ranges(x: Tensor, ranges: Sequence[range | Run]) -> Tensor:
    runs = [Run(each.start, len(each), each.step) if isinstance(each, range) else each for each in ranges]
    starts = tuple(run.start if run.length != 0 else 0 for run in runs)
    steps = tuple(1 if run.length in (0, 1) else run.step for run in runs)
    return view_of(x, Slice(starts, tuple(run.length for run in runs), steps))


def take_range(x: Tensor, axis: int, along: range | Run) -> Tensor:
    return take_ranges(x, with_item([Run(0, size) for size in x.ir_type.shape], axis, along))


def take_slices(x: Tensor, slices: Sequence[slice]) -> Tensor:
    return take_ranges(x, list(map(Run.of, slices, x.shape)))


def take_slice(x: Tensor, axis: int, *bounds: Any) -> Tensor:
    """The bounds are those of a `slice`."""
    return take_range(x, axis, Run.of(slice(*bounds), x.shape[axis]))


@basic_operator("Slice slice", Sample(X, (0, 1, 2), (-1, 2, 17)), view=True)
def slice_of(input_x: Tensor, begin: Any, size: Any) -> Tensor:
    starts, sizes = as_ints(begin, "begin"), as_ints(size, "size")
    axes = zip(input_x.shape, starts, sizes, strict=False)
    sizes = tuple(whole - start if n == -1 else n for whole, start, n in axes)
    return view_of(input_x, Slice(starts, sizes, (1,) * len(as_ints(size, "size"))))


@basic_operator("ReverseV2 flip reverse .flip", Sample(X, axis=(0, -1)))
def flip(input: Tensor, *, axis: Any) -> Tensor:
    axes = [as_axis(input, each) for each in as_ints(axis, "axes")]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"needs distinct axes of {input.ir_type}, but got {axis}.")
    return take_slices(input, [slice(None, None, -1 if each in axes else 1) for each in range(input.ndim)])


@basic_operator("split .split", Sample(X, 8, -1), Sample(X, [1, 2], 1), view=True)
def split(tensor: Tensor, split_size_or_sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    axis = as_axis(tensor, axis)
    whole = tensor.shape[axis]
    if isinstance(split_size_or_sections, tuple | list):
        sizes = as_ints(split_size_or_sections, "sections")
        if sum(sizes) != whole or min(sizes, default=-1) < 0:
            raise ShapeError(f"cannot cut axis {axis} of {tensor.ir_type} into {sizes}.")
        edges = [0, *itertools.accumulate(sizes)]
    else:
        edges = [*range(0, max(whole, 1), positive(split_size_or_sections, "size")), whole]
    return tuple(take_range(tensor, axis, Run(start, end - start)) for start, end in itertools.pairwise(edges))


@basic_operator("Split", Sample(X, axis=2, output_num=4), view=True)
def split_evenly(input: Tensor, *, axis: int = 0, output_num: Positive = 1) -> tuple[Tensor, ...]:
    size, rest = divmod(input.shape[as_axis(input, axis)], output_num)
    if rest:
        raise ShapeError(f"cannot cut axis {axis} of {input.ir_type} into {output_num} equal parts.")
    return split(input, [size] * output_num, axis)


@operator("SplitV", Sample(Random(2, 3), size_splits=(1, -1), split_dim=1, num_split=2), view=True)
def split_by_sizes(input_x: Tensor, *, size_splits: Any, split_dim: int, num_split: int) -> tuple[Tensor, ...]:
    """A size of -1 stands for the rest."""
    sizes = as_ints(size_splits, "size_splits")
    require(len(sizes) == num_split and sizes.count(-1) < 2, f"{num_split} sizes with at most one -1, but got {sizes}")
    rest = input_x.shape[as_axis(input_x, split_dim)] - sum(sizes) - 1
    return split(input_x, [rest if size == -1 else size for size in sizes], split_dim)


@basic_operator("chunk .chunk", Sample(X, 3, -1), view=True)
def chunk(input: Tensor, chunks: Any, axis: int = 0) -> tuple[Tensor, ...]:
    return split(input, max(1, -(-input.shape[as_axis(input, axis)] // positive(chunks, "number of chunks"))), axis)


@basic_operator("Unstack Unpack unstack unbind .unbind", Sample(X, axis=1), view=True)
def unstack(input: Tensor, *, axis: int = 0, num: int | None = None) -> tuple[Tensor, ...]:
    axis = as_axis(input, axis)
    if num is not None and num != input.shape[axis]:
        raise ShapeError(f"cannot take {num} tensors from axis {axis} of {input.ir_type}.")
    return tuple(squeeze(take_range(input, axis, range(i, i + 1)), axis=axis) for i in range(input.shape[axis]))


def padded(x: Tensor, padding: Sequence[Sequence[int]], mode: str = "constant", value: float = 0) -> Tensor:
    pairs = tuple(as_ints(pair, "paddings") for pair in padding)
    if len(pairs) != x.ndim or any(len(pair) != 2 for pair in pairs):
        raise ShapeError(f"needs a pair of paddings for each axis of {x.ir_type}, but got {padding}.")
    if mode == "constant":
        return apply(prims.PAD, x, constant(value, x.dtype.numpy), padding=pairs)
    for axis, pair in enumerate(pairs):
        if not any(pair):
            continue
        widest = math.inf if mode == "edge" and x.shape[axis] else max(x.shape[axis] - (mode == "reflect"), 0)
        if min(pair) < 0 or max(pair) > widest:
            raise ShapeError(f"cannot pad axis {axis} of {x.ir_type} by {pair} in the mode {mode!r}.")
        positions = np.pad(np.arange(x.shape[axis]), pair, mode)  # pyright: ignore
        x = apply(prims.GATHER, x, constant(positions, I64), axis=axis)
    return x


@basic_operator("Pad", Sample(X, paddings=((0, 0), (1, 2), (3, 1))))
def pad_with_zeros(input_x: Tensor, *, paddings: Any) -> Tensor:
    return padded(input_x, paddings)


@basic_operator("MirrorPad", Sample(X, ((0, 0), (1, 2), (3, 1))))
def mirror_pad(input_x: Tensor, paddings: Any, *, mode: str = "REFLECT") -> Tensor:
    pairs = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    return padded(input_x, pairs, one_of(mode, ("reflect", "symmetric"), "mode"))


@basic_operator("pad", Sample(X, (1, -2, 0, 3), "constant", 1), Sample(X, (2, 1), "replicate"))
def pad(input_x: Tensor, padding: Any, mode: str = "constant", value: Any = None) -> Tensor:
    """Pairs of widths, starting from the last axis. A negative width cuts."""
    widths = as_ints(padding, "padding")
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    if len(widths) % 2 or len(widths) > 2 * input_x.ndim:
        raise ShapeError(f"needs up to one pair of widths for each axis of {input_x.ir_type}, but got {widths}.")
    pairs = [(0, 0)] * (input_x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    kept = [slice(max(-a, 0), b if b < 0 else None) for a, b in pairs]
    growth = [(max(a, 0), max(b, 0)) for a, b in pairs]
    return padded(take_slices(input_x, kept), growth, modes[one_of(mode, list(modes), "mode")], value or 0)


@operator("Padding padding", Sample(Random(2, 1), pad_dim_size=3))
def pad_last_axis(x: Tensor, *, pad_dim_size: Positive = 8) -> Tensor:
    require(x.ndim > 1 and x.shape[-1] == 1, f"two axes or more, the last of size 1, but got {x.ir_type}")
    return pad(x, (0, pad_dim_size - 1))
