"""Operators that make tensors, rearrange them or ask for their shape."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir import primitives as prims
from ...ir.conditions import assume
from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ...ir.primitives.movement import with_item
from ...ir.sizes import Size, minimum
from ...ir.types import F32, F64, I64
from ..dtype import TYPES, to_numpy
from ..symbols import is_whole
from ..tensor import Tensor, apply, as_dtype, constant
from .arguments import as_axis, as_int, as_ints, as_size, one_of, positive, unpacked
from .arithmetic import cast
from .calling import Positive, Tensors
from .operator import Random, Sample, operator

X = Random(2, 3, 20)
MOST_MINIMA = 4


@operator("Shape shape", Sample(X))
def shape_of(input: Tensor) -> tuple[int, ...]:
    return input.shape


@operator("TensorShape DynamicShape dyn_shape", Sample(X))
def tensor_shape(input: Tensor) -> Tensor:
    return constant(input.shape, I64)


@operator("Rank rank", Sample(X))
def rank(input: Tensor) -> int:
    return input.ndim


@operator("Size size numel", Sample(X))
def size_of(input: Tensor) -> int:
    return input.size


@operator("DType dtype", Sample(X))
def dtype_of(input: Tensor) -> Any:
    return input.dtype


@operator("Identity identity .copy .contiguous .__pos__", Sample(X))
def identity(input: Tensor) -> Tensor:
    return input


@operator("IdentityN", Sample([X, X]))
def identities(x: Any) -> tuple[Tensor, ...]:
    return tuple(map(identity, x))


@operator("Reshape reshape", Sample(X, (4, -1)))
def reshape(input: Tensor, shape: Any) -> Tensor:
    sizes, whole = tuple(as_size(each, "shape") for each in as_ints(shape, "shape")), input.ir_type.size
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and assume(1, "<=", known) and assume(whole % known, "==", 0):
        sizes = tuple(whole // known if size == -1 else size for size in sizes)
    return apply(prims.RESHAPE, input, shape=sizes)


@operator("Reshape! .reshape .view", Sample(X, 6, 20))
def reshape_method(input: Tensor, *shape: Any) -> Tensor:
    return reshape(input, unpacked(shape))


@operator("ExpandDims expand_dims unsqueeze .expand_dims .unsqueeze", Sample(X, -2))
def expand_dims(input: Tensor, axis: Any) -> Tensor:
    axis = as_axis(input, axis, added=1)
    return reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@operator("Squeeze squeeze .squeeze", Sample(Random(1, 3, 1)), Sample(Random(1, 3, 1), axis=-1))
def squeeze(input: Tensor, *, axis: Any = ()) -> Tensor:
    """Axes of another size than 1 stay."""
    axes = {as_axis(input, each) for each in as_ints(() if axis is None else axis, "axes")} or range(input.ndim)
    return reshape(input, [size for each, size in enumerate(input.shape) if each not in axes or size != 1])


@operator("Flatten", Sample(X))
def flatten_class(input: Tensor) -> Tensor:
    return reshape(input, (*(input.shape[:1] or [1]), math.prod(input.shape[1:])))


@operator("Flatten! flatten", Sample(X))
def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return flatten_method(input, 0 if input.ndim <= 1 and start_dim == 1 else start_dim, end_dim, order)


@operator("Flatten! .flatten .ravel", Sample(X), Sample(X, 1))
def flatten_method(input: Tensor, start_dim: Any = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
    """The order may also come first. With "F", the first axis changes fastest."""
    order, start_dim = (start_dim, 0) if isinstance(start_dim, str) else (order, start_dim)
    input = permute(input, range(input.ndim)[::-1]) if one_of(order, ("c", "f"), "order") == "f" else input
    input = input if input.ndim else reshape(input, 1)
    start, end = as_axis(input, start_dim), as_axis(input, end_dim) + 1
    if start >= end:
        raise ArgumentError(f"needs start_dim {start_dim} to come no later than end_dim {end_dim}.")
    return reshape(input, (*input.shape[:start], math.prod(input.shape[start:end]), *input.shape[end:]))


@operator("Transpose transpose permute", Sample(X, (2, 0, 1)))
def transpose(input: Tensor, input_perm: Any) -> Tensor:
    return apply(prims.TRANSPOSE, input, axes=tuple(as_axis(input, axis) for axis in as_ints(input_perm, "axes")))


@operator("Transpose! .permute", Sample(X, 0, 2, 1))
def permute(input: Tensor, *axes: Any) -> Tensor:
    return transpose(input, unpacked(axes))


@operator("Transpose! .transpose", Sample(X), Sample(X, (0, 2, 1)), Sample(X, -1, 1))
def transpose_method(input: Tensor, *axes: Any) -> Tensor:
    """No axes reverses them all, and two numbers swap those axes. Anything else is a permutation."""
    return swapaxes(input, *axes) if len(axes) == 2 else permute(input, *(axes or [range(input.ndim)[::-1]]))


@operator("swapaxes swapdims .swapaxes .swapdims", Sample(X, 0, -1))
def swapaxes(input: Tensor, axis0: Any, axis1: Any) -> Tensor:
    a, b = as_axis(input, axis0), as_axis(input, axis1)
    return transpose(input, [b if axis == a else a if axis == b else axis for axis in range(input.ndim)])


@operator("BroadcastTo broadcast_to .broadcast_to", Sample(Random(3, 1), shape=(2, -1, 20)))
def broadcast_to(input: Tensor, *, shape: Any) -> Tensor:
    sizes = as_ints(shape, "shape")
    own = (-1,) * (len(sizes) - input.ndim) + input.shape
    return apply(prims.BROADCAST, input, shape=tuple(b if a == -1 else a for a, b in zip(sizes, own, strict=False)))


@operator(".expand_as", Sample(Random(3, 1), X))
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return broadcast_to(input, other.shape)


@operator("Tile tile", Sample(X, (2, 1, 3)), Sample(Random(3), (2, 2)), Sample(X, (0,)), Sample(Random(), (5,)))
def tile(input: Tensor, dims: Any) -> Tensor:
    """The multiples may be a tuple or a Tensor, and may outnumber the axes."""
    if not isinstance(dims, tuple | Tensor):
        raise ArgumentTypeError(f"needs a tuple or a Tensor of multiples, but got {dims!r}.")
    multiples = as_ints(dims, "multiples")
    if len(multiples) > input.ndim:
        input = reshape(input, (1,) * (len(multiples) - input.ndim) + input.shape)
    return apply(prims.TILE, input, multiples=(1,) * (input.ndim - len(multiples)) + multiples)


@operator("Tile! .tile", Sample(X, 2, 1, 3))
def tile_method(input: Tensor, *dims: Any) -> Tensor:
    return tile(input, as_ints(unpacked(dims), "multiples"))


@operator("Concat concat cat", Sample([X, Random(2, 3, 7), X], axis=-1), Sample([X, X]))
def concat(tensors: Tensors, *, axis: int = 0) -> Tensor:
    return apply(prims.CONCAT, *tensors, axis=as_axis(tensors[0], axis))


@operator("Stack Pack stack", Sample([X, X, X], axis=1), Sample([X, X], axis=-1))
def stack(tensors: Tensors, *, axis: int = 0) -> Tensor:
    return concat([expand_dims(each, axis) for each in tensors], axis=axis)


def _least(a: int, b: int) -> int:
    """Each cut of a cut doubles the formula of a run-time size, so after a few the trace decides."""
    if not isinstance(a - b, Size) or str(a - b).count("min(") <= MOST_MINIMA:
        return minimum(a, b)
    return a if as_int(a, "size") <= as_int(b, "size") else b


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
        lowest, highest = (0, size) if step > 0 else (-1, size - 1)

        def place(bound: Any, default: int) -> int:
            if bound is None:
                return default
            exact = as_size(bound := as_int(int(bound) if isinstance(bound, bool) else bound, "slice"), "slice")
            return -_least(-exact - size, -lowest) if bound < 0 else _least(exact, highest)

        start, stop = map(place, (item.start, item.stop), (lowest, highest)[:: 1 if step > 0 else -1])
        return Run(start, (abs(step) - 1 - _least(start - stop if step > 0 else stop - start, 0)) // abs(step), step)


def take_ranges(x: Tensor, ranges: Sequence[range | Run]) -> Tensor:
    runs = [Run(each.start, len(each), each.step) if isinstance(each, range) else each for each in ranges]
    starts, steps = (
        tuple(r.start if r.length != 0 else 0 for r in runs),
        tuple(1 if r.length in (0, 1) else r.step for r in runs),
    )
    return apply(prims.SLICE, x, starts=starts, sizes=tuple(run.length for run in runs), steps=steps)


def take_range(x: Tensor, axis: int, along: range | Run) -> Tensor:
    return take_ranges(x, with_item([Run(0, size) for size in x.ir_type.shape], axis, along))


def take_slices(x: Tensor, slices: Sequence[slice]) -> Tensor:
    return take_ranges(x, list(map(Run.of, slices, x.shape)))


def take_slice(x: Tensor, axis: int, *bounds: Any) -> Tensor:
    """The bounds are those of a `slice`."""
    return take_range(x, axis, Run.of(slice(*bounds), x.shape[axis]))


@operator("Slice slice", Sample(X, (0, 1, 2), (-1, 2, 17)))
def slice_of(input_x: Tensor, begin: Any, size: Any) -> Tensor:
    starts, sizes = as_ints(begin, "begin"), as_ints(size, "size")
    sizes = tuple(
        whole - start if n == -1 else n for whole, start, n in zip(input_x.shape, starts, sizes, strict=False)
    )
    return apply(prims.SLICE, input_x, starts=starts, sizes=sizes, steps=(1,) * len(as_ints(size, "size")))


@operator("ReverseV2 flip reverse .flip", Sample(X, axis=(0, -1)))
def flip(input: Tensor, *, axis: Any) -> Tensor:
    axes = [as_axis(input, each) for each in as_ints(axis, "axes")]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"needs distinct axes of {input.ir_type}, but got {axis}.")
    return take_slices(input, [slice(None, None, -1 if each in axes else 1) for each in range(input.ndim)])


@operator("split .split", Sample(X, 8, -1), Sample(X, [1, 2], 1))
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


@operator("Split", Sample(X, axis=2, output_num=4))
def split_evenly(input: Tensor, *, axis: int = 0, output_num: Positive = 1) -> tuple[Tensor, ...]:
    size, rest = divmod(input.shape[as_axis(input, axis)], output_num)
    if rest:
        raise ShapeError(f"cannot cut axis {axis} of {input.ir_type} into {output_num} equal parts.")
    return split(input, [size] * output_num, axis)


@operator("chunk .chunk", Sample(X, 3, -1))
def chunk(input: Tensor, chunks: Any, axis: int = 0) -> tuple[Tensor, ...]:
    return split(input, max(1, -(-input.shape[as_axis(input, axis)] // positive(chunks, "number of chunks"))), axis)


@operator("Unstack Unpack unstack unbind .unbind", Sample(X, axis=1))
def unstack(input: Tensor, *, axis: int = 0) -> tuple[Tensor, ...]:
    axis = as_axis(input, axis)
    return tuple(squeeze(take_range(input, axis, range(i, i + 1)), axis=axis) for i in range(input.shape[axis]))


def padded(x: Tensor, padding: Sequence[Sequence[int]], mode: str = "constant", value: float = 0) -> Tensor:
    pairs = tuple(as_ints(pair, "paddings") for pair in padding)
    if len(pairs) != x.ndim or any(len(pair) != 2 for pair in pairs):
        raise ShapeError(f"needs a pair of paddings for each axis of {x.ir_type}, but got {padding}.")
    if mode == "constant":
        return apply(prims.PAD, x, constant(value, x.dtype.numpy), padding=pairs)
    for axis, pair in enumerate(pairs):
        widest = math.inf if mode == "edge" and x.shape[axis] else max(x.shape[axis] - (mode == "reflect"), 0)
        if min(pair) < 0 or max(pair) > widest:
            raise ShapeError(f"cannot pad axis {axis} of {x.ir_type} by {pair} in the mode {mode!r}.")
        if any(pair):
            positions = np.pad(np.arange(x.shape[axis]), pair, mode)  # pyright: ignore
            x = apply(prims.GATHER, x, constant(positions, I64), axis=axis)
    return x


@operator("Pad", Sample(X, paddings=((0, 0), (1, 2), (3, 1))))
def pad_with_zeros(input_x: Tensor, *, paddings: Any) -> Tensor:
    return padded(input_x, paddings)


@operator("MirrorPad", Sample(X, ((0, 0), (1, 2), (3, 1))))
def mirror_pad(input_x: Tensor, paddings: Any, *, mode: str = "REFLECT") -> Tensor:
    pairs = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    return padded(input_x, pairs, one_of(mode, ("reflect", "symmetric"), "mode"))


@operator("pad", Sample(X, (1, -2, 0, 3), "constant", 1), Sample(X, (2, 1), "replicate"))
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


@operator("Fill fill", Sample(TYPES[F32], (2, 3), 1.5))
def fill(type: Any, shape: Any, value: Any) -> Tensor:
    return apply(prims.BROADCAST, cast(value, type), shape=as_ints(shape, "shape"))


@operator("full", Sample((2, 3), 7))
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return fill(dtype or Tensor(fill_value).dtype, size, fill_value)


@operator("Zeros zeros", Sample((2, 3)))
def zeros(size: Any, dtype: Any = None) -> Tensor:
    return fill(dtype or TYPES[F32], size, 0)


@operator("Ones ones", Sample((2, 3)))
def ones(shape: Any, dtype: Any = None) -> Tensor:
    return fill(dtype or TYPES[F32], shape, 1)


@operator("ZerosLike zeros_like", Sample(X))
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return zeros(input.shape, dtype or input.dtype)


@operator("OnesLike ones_like", Sample(X))
def ones_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return ones(input.shape, dtype or input.dtype)


@operator("arange", Sample(7), Sample(1, -2, -0.5))
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    numbers = [each.item() if isinstance(each, Tensor | np.generic) else each for each in (start, end, step)]
    start, end, step = (0, numbers[0], numbers[2]) if end is None else numbers
    if not step:
        raise ArgumentError("needs a step other than 0.")
    own = I64 if all(map(is_whole, (start, end, step))) else F32
    values = apply(prims.IOTA, size=-((start - end) // step) if own == I64 else math.ceil((end - start) / step))
    values = values * step + start if own == I64 else as_dtype(values, F64) * step + start
    return as_dtype(values, own if dtype is None else to_numpy(dtype))


def positions(size: Any, axis: int, rank: int) -> Tensor:
    """0, 1, ... along one axis of a tensor whose other axes have size 1."""
    return reshape(apply(prims.IOTA, size=as_int(size, "size")), with_item([1] * rank, axis, size))
