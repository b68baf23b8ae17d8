"""Operators that ask for a shape, make a tensor of one, or rearrange elements."""

import itertools
import math
from typing import Any

import numpy as np

from .....ir import primitives as prims
from .....ir.errors import ShapeError
from .....ir.types import F32, F64, FLOATS, I64
from ....ops.arguments import as_axis, as_size, require
from ....ops.arithmetic import ceil, clamp, equal, floor_div, floor_mod, maximum, real_div, select
from ....ops.index.gathers import checked
from ....ops.index.windows import slice_at
from ....ops.reduce.reductions import reduce_prod
from ....ops.shape import shapes
from ....ops.shape.creation import positions
from ....ops.shape.shapes import laid_along, reshape, transpose
from ....ops.shape.slices import Run, flip, take_range, take_ranges, take_slice
from ....tensor import Tensor, apply, as_dtype, constant
from ....tracing.symbolic_sizes import larger
from ..known import formula, formulas, number, numbers, settled, size_of, sizes_of
from ..stored import dtype_of
from ..table import choice, entry

ENDLESS = (1 << 31) - 1  # as the bound of a slice, exporters mean by it "as far as there is"


def axes_of(x: Tensor, axes: Any, added: int = 0) -> list[int]:
    found = [as_axis(x, each, added) for each in numbers(axes)]
    require(len(set(found)) == len(found), f"distinct axes, but got {found}")
    return found


def with_size(x: Tensor, axis: int, size: int) -> Tensor:
    """For a model that leaves a size open although its weights fix it: the size is required to be that."""
    if type(x.shape[axis]) is int or x.shape[axis] != size:
        return x
    return take_range(x, axis, Run(0, size))


@entry("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: Any = None) -> Tensor:
    return constant(x.shape[start:end], I64)


@entry("Size")
def element_count(x: Tensor) -> Tensor:
    return constant(x.size, I64)


@entry("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    value = np.zeros((), F32) if value is None else value.reshape(())
    return apply(prims.BROADCAST, constant(value, value.dtype), shape=tuple(sizes_of(shape)))


@entry("EyeLike")
def eye_like(x: Tensor, *, dtype: Any = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    is_one = equal(positions(rows, 0, 2) + k, positions(columns, 1, 2))
    return as_dtype(is_one, x.dtype.numpy if dtype is None else dtype_of(dtype))


@entry("Range")
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype, (first, last, step) = start.dtype.numpy, map(formula, (start, limit, delta))
    wide = (
        I64
        if dtype not in FLOATS
        else dtype
        if dtype.itemsize > 2
        else choice("stash_type", stash_type, {1: F32, 11: F64})
    )
    start, limit, delta = (as_dtype(reshape(each, ()), wide) for each in (start, limit, delta))
    require(not isinstance(step, int | float) or step != 0, "a step other than 0")
    first, step = (int(each) if isinstance(each, float) and each.is_integer() else each for each in (first, step))
    if type(step) is int and not any(each is None or isinstance(each, float) for each in (first, last)):
        count = larger(-((first - last) // step), 0)
    elif dtype in FLOATS:
        count = size_of(as_dtype(maximum(ceil(as_dtype(limit - start, F64) / as_dtype(delta, F64)), 0), I64))
    else:
        count = size_of(maximum(-floor_div(start - limit, delta), 0))
    return as_dtype(as_dtype(positions(count, 0, 1), wide) * delta + start, dtype)


@entry("Reshape")
def reshaped(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = formulas(shape)
    if any(each is None for each in sizes):
        sizes = _measured_shape(x, shape, sizes, allowzero)
    elif not allowzero:
        sizes = [x.shape[axis] if type(each) is int and not each else each for axis, each in enumerate(sizes)]
    return reshape(x, sizes)


def _measured_shape(x: Tensor, shape: Tensor, known: list[Any], allowzero: int) -> list[Any]:
    """Where sizes come from data, the graph finds what a 0 or a -1 among them stands for."""
    if not allowzero:
        shape = select(equal(shape, 0), constant((*x.shape, *[0] * len(known))[: len(known)], I64), shape)
    rest = real_div(constant(x.size, I64), maximum(abs(reduce_prod(shape)), 1))
    shape = select(equal(shape, -1), rest, shape)
    return [
        size_of(shape[axis])
        if each is None
        else x.shape[axis]
        if type(each) is int and not each and not allowzero
        else each
        for axis, each in enumerate(known)
    ]


@entry("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else as_axis(x, axis)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@entry("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    """Without `axes`, a size that varies is required to be 1 or not to be, as it is in the trace."""
    dropped = [] if axes is None else axes_of(x, axes)
    dropped = dropped or [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(type(x.shape[axis]) is int and x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"needs the size 1 along the axes {dropped}, but got {x.ir_type}.")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@entry("Unsqueeze")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    count, sizes = len(numbers(axes)), iter(x.shape)
    added = axes_of(x, axes, count)
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(x.ndim + count)])


@entry("Transpose")
def transposed(x: Tensor, *, perm: Any = None) -> Tensor:
    return transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@entry("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    """An empty tensor adds nothing, whatever its other sizes, as in ONNX Runtime."""
    filled = [each for each in inputs if each.ir_type.shape[as_axis(each, axis)] != 0]
    return shapes.concat(filled or inputs, axis=axis)


@entry("Split")
def split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: Any = None, outputs: int) -> list[Tensor]:
    axis = as_axis(x, axis)
    whole = x.shape[axis]
    require(num_outputs in (None, outputs), f"{num_outputs} outputs, but has {outputs}")
    if split is not None:
        sizes = sizes_of(split)
    elif num_outputs is None:
        sizes = [whole // outputs] * outputs
    else:
        sizes = [part := -(-whole // outputs)] * (outputs - 1) + [whole - part * (outputs - 1)]
    if len(sizes) != outputs:
        raise ShapeError(f"has {outputs} outputs, but {len(sizes)} sizes.")
    return cut(x, axis, sizes)


def cut(x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    if sum(sizes) != x.shape[axis]:
        raise ShapeError(f"cannot cut axis {axis} of {x.ir_type} into {sizes}.")
    starts = itertools.accumulate(sizes, initial=0)
    runs = (Run(as_size(start, "size"), as_size(size, "size")) for start, size in zip(starts, sizes, strict=False))
    return [take_range(x, axis, run) for run in runs]


@entry("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = formulas(shape)
    own = (1,) * (len(wanted) - x.ndim) + x.shape
    wanted, sizes = [1] * (len(own) - len(wanted)) + wanted, []
    for axis, (size, asked) in enumerate(zip(own, wanted, strict=True), -len(own)):
        is_one = type(size) is int and size == 1
        if asked is None:
            asked = size_of(shape[axis] if is_one else select(equal(shape[axis], 1), size, shape[axis]))
        sizes.append(size if type(asked) is int and asked == 1 else asked)
    return apply(prims.BROADCAST, x, shape=tuple(sizes))


@entry("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return apply(prims.TILE, x, multiples=tuple(sizes_of(repeats)))


@entry("Slice")
def sliced(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = formulas(starts), formulas(ends)
    chosen = axes_of(x, list(range(len(firsts))) if axes is None else axes)
    strides = [1] * len(firsts) if steps is None else numbers(steps)
    for place, (axis, start, end, step) in enumerate(zip(chosen, firsts, lasts, strides, strict=True)):
        if start is None or end is None:
            start, end = (
                _item(bounds, place) if each is None else each for each, bounds in ((start, starts), (end, ends))
            )
            x = _slice_by_data(x, axis, start, end, step)
        else:
            x = _slice(x, axis, start, end, step)
    return settled(x)


def _item(bounds: Tensor, place: int) -> Tensor:
    return reshape(bounds, ()) if bounds.size == 1 else bounds[place]


def _slice(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    """As Python's, except that a slice which runs backward starts at the first element at the least."""
    if type(start) is int and step < 0 and start < -1:
        start = larger(start + x.shape[axis], 0)
    is_last = [type(each) is int and each >= ENDLESS and not _is_vast(x, axis) for each in (start, end)]
    is_first = [type(each) is int and each <= -ENDLESS and not _is_vast(x, axis) for each in (start, end)]
    start = None if (is_first if step > 0 else is_last)[0] else start
    end = None if (is_last if step > 0 else is_first)[1] else end
    return take_slice(x, axis, start, end, step)


def _is_vast(x: Tensor, axis: int) -> bool:
    return type(x.shape[axis]) is int and x.shape[axis] >= ENDLESS


def _slice_by_data(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    if step < 0:
        size = x.shape[axis]
        start, end = (each if isinstance(each, Tensor) else constant(each, I64) for each in (start, end))
        start, end = (select(each < 0, as_dtype(each, I64) + size, as_dtype(each, I64)) for each in (start, end))
        start, end = (size - 1 - clamp(each, low, larger(size - 1, low)) for each, low in ((start, 0), (end, -1)))
        x, step = flip(x, axis=axis), -step
    if (window := slice_at(x, axis, slice(start, end, step))) is not None:
        return window
    return take_slice(x, axis, *(number(each) for each in (start, end)), step)


@entry("Pad")
def pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Tensor:
    choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    chosen, widths = axes_of(x, list(range(x.ndim)) if axes is None else axes), formulas(pads)
    require(len(widths) == 2 * len(chosen), f"two widths for each of {len(chosen)} axes, but got {len(widths)}")
    fill = reshape(value, ()) if isinstance(value, Tensor) else constant(value or 0, x.dtype.numpy)
    pairs = [(0, 0)] * x.ndim  # that one primitive adds, and one slice takes off
    for place, axis in enumerate(chosen):
        before, after = (pads[n] if widths[n] is None else widths[n] for n in (place, place + len(chosen)))
        if mode == "constant" and not isinstance(before, Tensor) and not isinstance(after, Tensor):
            pairs[axis] = before, after
        elif any(type(each) is not int or each for each in (before, after)):
            x = _padded_by_gather(x, axis, before, after, mode, fill)
    x = apply(prims.PAD, x, fill, padding=tuple((larger(a, 0), larger(b, 0)) for a, b in pairs))
    kept = [(larger(-a, 0), size - larger(-a, 0) - larger(-b, 0)) for size, (a, b) in zip(x.shape, pairs, strict=True)]
    return take_ranges(x, [Run(as_size(start, "pads"), as_size(size, "pads")) for start, size in kept])


def _padded_by_gather(x: Tensor, axis: int, before: Any, after: Any, mode: str, fill: Tensor) -> Tensor:
    """A width may be a tensor. What a negative one cuts off is not repeated at the other end."""
    size = x.shape[axis]
    places = positions(size_of(before + after + size), 0, 1) - before
    if mode == "constant":
        is_inside = laid_along((places >= 0) & (places < size), axis, x.ndim)
        return select(is_inside, apply(prims.GATHER, x, places, axis=axis), fill)
    start, end = (maximum(-each if isinstance(each, Tensor) else constant(-each, I64), 0) for each in (before, after))
    last = checked(size - start - end - 1, size, from_end=False)  # an element must be left
    places = places - start
    if mode == "reflect":
        places = last - abs(floor_mod(places, maximum(2 * last, 1)) - last)
    places = floor_mod(places, last + 1) if mode == "wrap" else clamp(places, 0, last)
    return apply(prims.GATHER, x, places + start, axis=axis)


@entry("Trilu")
def triangle(x: Tensor, k: Any = None, *, upper: int = 1) -> Tensor:
    offsets = positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)
    diagonal = 0 if k is None else reshape(k, ())
    return select(offsets >= diagonal if upper else offsets <= diagonal, x, constant(0, x.dtype.numpy))


@entry("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth, is_last = channels // blocksize**2, choice("mode", mode, {"DCR": True, "CRD": False})
    x = reshape(x, (batch, *((*block, depth) if is_last else (depth, *block)), height, width))
    x = transpose(x, (0, 3, 4, 1, 5, 2) if is_last else (0, 1, 4, 2, 5, 3))
    return reshape(x, (batch, depth, height * blocksize, width * blocksize))


@entry("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    x = reshape(x, (batch, channels, height // blocksize, blocksize, width // blocksize, blocksize))
    x = transpose(x, choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}))
    return reshape(x, (batch, channels * blocksize**2, height // blocksize, width // blocksize))
