"""More ways to move, join, cut and repeat axes. Each is a few of the operators in `shapes`."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ....ir.primitives.movement import with_item
from ....ir.types import I64
from ...tensor import Tensor, apply, constant
from ...tracing.symbolic_sizes import TracedSize, as_number, smaller
from ..arguments import as_axis, as_int, as_ints, as_size, need_rank, one_of, positive, unpacked
from ..calling import Tensors, promote_all
from ..index.windows import is_position, window_at
from ..operator import Operator, Random, Sample, operator
from ..reduce.reductions import accumulated, reduce
from .shapes import broadcast_to, concat, expand_dims, laid_along, reshape, stack, swapaxes, transpose
from .slices import Run, flip, pad, take_range, take_slice

X, LINE = Random(2, 4, 6), Random(4)


def _need_axes(x: Tensor, least: int) -> None:
    if x.ndim < least:
        raise ShapeError(f"needs an input of {least} axes or more, but got {x.ir_type}.")


@operator("moveaxis movedim .moveaxis .movedim", Sample(X, (0, 1), (-1, 0)), view=True)
def moveaxis(input: Tensor, source: Any, destination: Any) -> Tensor:
    old, new = ([as_axis(input, axis) for axis in as_ints(each, "axes")] for each in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise ShapeError(f"needs two equally long lists of distinct axes, but got {source} and {destination}.")
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(input.ndim) if axis not in old)
    return transpose(input, [moved[axis] if axis in moved else next(others) for axis in range(input.ndim)])


@operator("t .t", Sample(Random(3, 5)), view=True)
def transposed_matrix(input: Tensor) -> Tensor:
    need_rank(input, 0, 1, 2)
    return input.T


@operator("adjoint .adjoint", Sample(X))
def adjoint(input: Tensor) -> Tensor:
    return swapaxes(input, -1, -2).conj()


@operator("ravel", Sample(X), view=True)
def ravel(input: Tensor) -> Tensor:
    return reshape(input, input.size)


@operator("narrow .narrow", Sample(X, 2, -4, 3), view=True)
def narrow(input: Tensor, axis: Any, start: Any, length: Any) -> Tensor:
    axis, length = as_axis(input, axis), as_int(length, "length")
    position = start if isinstance(start, TracedSize) else as_number(start)
    if is_position(position) and (window := window_at(input, axis, position, length)) is not None:
        return window
    start = as_int(start, "start")
    first = start + input.shape[axis] if start < 0 else start
    if not 0 <= first <= first + length <= input.shape[axis]:
        raise ShapeError(f"cannot take {length} elements from {start} along axis {axis} of {input.ir_type}.")
    return take_range(input, axis, Run(as_size(first, "start"), as_size(length, "length")))


@operator("fliplr .fliplr", Sample(X))
def fliplr(input: Tensor) -> Tensor:
    return flip(input, 1)


@operator("flipud .flipud", Sample(X))
def flipud(input: Tensor) -> Tensor:
    return flip(input, 0)


@operator("rot90 .rot90", Sample(X, 3, (2, 1)))
def rot90(input: Tensor, k: Any = 1, dims: Any = (0, 1)) -> Tensor:
    axes = [as_axis(input, axis) for axis in as_ints(dims, "axes")]
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ShapeError(f"needs two distinct axes, but got {dims}.")
    for _ in range(as_int(k, "number of turns") % 4):
        input = swapaxes(flip(input, axes[1]), *axes)
    return input


@operator("roll .roll", Sample(X, (1, -8), (1, 2)))
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if dims is None:
        return reshape(roll(ravel(input), shifts, 0), input.shape)
    distances, axes = as_ints(shifts, "shifts"), [as_axis(input, axis) for axis in as_ints(dims, "axes")]
    if len(distances) != len(axes):
        raise ArgumentError(f"needs one shift for each axis, but got {shifts} for {dims}.")
    for distance, axis in zip(distances, axes, strict=True):
        cut = -distance % input.shape[axis] if input.ir_type.size else 0
        input = concat([take_slice(input, axis, cut, None), take_slice(input, axis, cut)], axis)
    return input


@operator("Roll", Sample(X, shift=2, axis=-1))
def roll_class(input: Tensor, *, shift: Any, axis: Any) -> Tensor:
    return roll(input, shift, axis)


def _at_least(x: Tensor, rank: int) -> Tensor:
    """As in NumPy, the first new axis of a vector goes before it, and the next after it."""
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"needs Tensors, but got {type(x).__name__}.")
    shape = (1,) * (min(rank, 2) - x.ndim) + x.shape
    return reshape(x, shape + (1,) * (rank - len(shape)))


def _define_at_least(rank: int) -> None:
    @operator(f"atleast_{rank}d", Sample([LINE, Random()]), view=True)
    def body(inputs: Any) -> Any:
        several = isinstance(inputs, tuple | list)
        return tuple(_at_least(each, rank) for each in inputs) if several else _at_least(inputs, rank)


def _define_stack(spellings: str, axis: int, prepare: Callable[[Tensor], Tensor]) -> Operator:
    @operator(spellings, Sample([LINE, LINE]))
    def body(tensors: Any) -> Tensor:
        if not isinstance(tensors, tuple | list):
            raise ArgumentTypeError(f"needs a tuple or list of Tensors, but got {type(tensors).__name__}.")
        parts = [prepare(_at_least(each, 1)) for each in tensors]
        return concat(parts and promote_all(parts), min(axis, parts[0].ndim - 1) if parts else 0)

    return body


@operator("tensor_split .tensor_split", Sample(X, 4, -1), view=True)
def tensor_split(input: Tensor, indices_or_sections: Any, axis: Any = 0) -> tuple[Tensor, ...]:
    """Into that many parts, the longer first, or at those positions."""
    axis = as_axis(input, axis)
    if isinstance(indices_or_sections, tuple | list):
        cuts = as_ints(indices_or_sections, "indices")
    else:
        size, longer = divmod(input.shape[axis], count := positive(indices_or_sections, "number of sections"))
        cuts = [part * size + smaller(part, longer) for part in range(1, count)]
    return tuple(take_slice(input, axis, *bounds) for bounds in itertools.pairwise([None, *cuts, None]))


def _define_split(name: str, axis: int, least: int) -> None:
    @operator(f"{name} .{name}", Sample(X, [1]), view=True)
    def body(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
        _need_axes(input, least)
        return tensor_split(input, indices_or_sections, min(axis, input.ndim - 1))


for _rank in (1, 2, 3):
    _define_at_least(_rank)
_define_stack("vstack row_stack", 0, lambda x: _at_least(x, 2))
_define_stack("hstack", 1, lambda x: x)
_define_stack("dstack", 2, lambda x: _at_least(x, 3))
_define_stack("column_stack", 1, lambda x: expand_dims(x, 1) if x.ndim == 1 else x)
_define_split("vsplit", 0, least=2)
_define_split("hsplit", 1, least=1)
_define_split("dsplit", 2, least=3)


@operator("repeat_interleave .repeat_interleave", Sample(X, 2), Sample(X, (2, 0, 1, 3), 1))
def repeat_interleave(input: Tensor, repeats: Any, axis: Any = None, *, output_size: Any = None) -> Tensor:
    input, axis = (ravel(input), 0) if axis is None else (input, as_axis(input, axis))
    counts, size = as_ints(repeats, "repeats"), input.shape[axis]
    if min(counts, default=0) < 0 or len(counts) not in (1, size):
        raise ArgumentError(f"needs one count of 0 or more, or {size}, but got {counts}.")
    if output_size not in (None, total := counts[0] * size if len(counts) == 1 else sum(counts)):
        raise ShapeError(f"gives {total} elements along its axis, but got an output_size of {output_size}.")
    if len(counts) != 1:
        return apply(prims.GATHER, input, constant(np.repeat(np.arange(size), counts), I64), axis=axis)
    apart = expand_dims(input, axis + 1)
    repeated = broadcast_to(apart, with_item(apart.shape, axis + 1, counts[0]))
    return reshape(repeated, with_item(input.shape, axis, total))


@operator("repeat_elements", Sample(X, 3, 1))
def repeat_elements(x: Tensor, rep: Any, axis: Any = 0) -> Tensor:
    return repeat_interleave(x, positive(rep, "number of repeats"), as_axis(x, axis))


@operator(".sum_to_size", Sample(X, 4, 1))
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    shape = as_ints(unpacked(size), "size")
    aligned = (1,) * (input.ndim - len(shape)) + shape
    if len(shape) > input.ndim or any(a not in (1, b) for a, b in zip(aligned, input.shape, strict=True)):
        raise ShapeError(f"needs a size that broadcasts to {input.ir_type}, but got {shape}.")
    axes = [axis for axis, own in enumerate(input.shape) if aligned[axis] != own]
    return reshape(reduce("add", accumulated(input, None), axes, False) if axes else input, shape)


@operator("Meshgrid", Sample([LINE, Random(3), Random(2)]))
def grids(inputs: Tensors, *, indexing: str = "xy") -> tuple[Tensor, ...]:
    axes = list(range(len(inputs)))
    if one_of(indexing, ("xy", "ij"), "indexing") == "xy":
        axes[:2] = axes[1::-1]
    for each in inputs:
        need_rank(each, 0, 1)
    shape = [inputs[axis].size for axis in axes]
    lines = (laid_along(x, axis, len(axes)) for x, axis in zip(inputs, axes, strict=True))
    return tuple(broadcast_to(line, shape) for line in lines)


@operator("meshgrid", Sample(LINE, Random(3), indexing="ij"))
def meshgrid(*inputs: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    return grids(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs, indexing)


@operator("cartesian_prod", Sample(LINE, Random(3)))
def cartesian_prod(*inputs: Any) -> Tensor:
    return stack([ravel(each) for each in grids(inputs, "ij")], 1)


@operator("combinations", Sample(LINE, 3, True))
def combinations(input: Tensor, r: Any = 2, with_replacement: bool = False) -> Tensor:
    need_rank(input, 1)
    if as_int(r, "length") < 0:
        raise ArgumentError(f"needs a length of 0 or more, but got {r}.")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.reshape(list(choose(range(input.size), r)), (-1, r)) if r else []
    return apply(prims.GATHER, input, constant(places, I64), axis=0)


@operator("PadV3", Sample(X, (1, 2, 0, 1), mode="edge"))
def pad_v3(
    x: Tensor, paddings: Any, constant_value: Any = None, *, mode: str = "constant", paddings_contiguous: bool = True
) -> Tensor:
    """As `pad`. If they are not contiguous, the paddings list all starts and then all ends."""
    widths = as_ints(paddings, "paddings")
    widths = widths if paddings_contiguous else np.reshape(widths, (2, -1)).T.ravel()
    value = constant_value.item() if isinstance(constant_value, Tensor) else constant_value
    return pad(x, widths, "replicate" if mode == "edge" else mode, value)
