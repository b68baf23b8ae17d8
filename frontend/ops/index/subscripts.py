"""`x[index]` and `x[index] = value`, by NumPy's rules."""

import math
import sys
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ArgumentTypeError, BoundsError, out_of_range
from ....ir.primitives.checks import at_least
from ....ir.types import BOOL, I32, I64
from ...origins import is_assignment_target
from ...tensor import Tensor, apply, constant
from ...tracing.symbolic_sizes import TracedSize
from ..arguments import as_int, as_ints, as_size
from ..arithmetic import cast, select
from ..operator import Random, Sample, basic_operator
from ..shape.shapes import broadcast_to, reshape, transpose
from ..shape.slices import Run, take_ranges
from .gathers import checked
from .selecting import true_positions

X = Random(5, 4, 19)
PICKS = Random(3, dtype=I32, high=4)


def _as_item(item: Any) -> Any:
    """An int, a slice, None, the ellipsis or a Tensor."""
    if isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray):
        array = np.asarray(item)
        return constant(array, array.dtype if array.size or array.dtype == BOOL else I64)
    if item is None or item is ... or isinstance(item, slice | Tensor | TracedSize):
        return item
    if not isinstance(item, int | np.integer):
        raise ArgumentTypeError(f"cannot index with {item!r}.")
    return int(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype.numpy == BOOL


def _items(x: Tensor, index: Any) -> list[Any]:
    """The index, with exactly one ellipsis."""
    items = [_as_item(item) for item in (index if isinstance(index, tuple) else [index])]
    ellipses = sum(item is ... for item in items)
    if ellipses > 1 or _axes_used(items) > x.ndim:
        raise BoundsError(f"got too many indices for {x.ir_type}.")
    return items if ellipses else [*items, ...]


def _axes_used(items: list[Any]) -> int:
    return sum(item.ndim if _is_mask(item) else 1 for item in items if item is not None and item is not ...)


@basic_operator(
    "getitem!",
    Sample(X, (1, slice(None, None, -1), None, slice(2, 18, 3))),
    Sample(X, (..., PICKS)),
    Sample(X, (PICKS, slice(1, 3), [0, -1, 2])),
)
def getitem(x: Tensor, index: Any) -> Tensor:
    items = _items(x, index)
    advanced = any(isinstance(item, Tensor) for item in items)
    ranges: list[Run] = []
    shape: list[int] = []  # after the slices; an axis that tensors pick from is still whole
    picks: dict[int, Tensor] = {}  # by their axis in `shape`
    for item in items:
        sizes = x.shape[len(ranges) :]
        if item is None:
            shape.append(1)
        elif isinstance(item, Tensor):
            sizes = sizes[: item.ndim if _is_mask(item) else 1]
            picks[len(shape)] = _mask_positions(item, sizes) if _is_mask(item) else checked(item, sizes[0], True)
            ranges += (Run.of(slice(None), size) for size in sizes)
            shape.append(math.prod(sizes))
        elif isinstance(item, int | TracedSize):
            size = as_size(sizes[0], "size")
            start = as_size(item, "index") + (size if item < 0 else 0)
            if not at_least(0, start, size - 1 - start):
                raise out_of_range(item, size)
            ranges.append(Run(start, 1))
            if advanced:  # beside tensors, a number counts as one, which decides where the picked axes go
                picks[len(shape)] = constant(0, I64)
                shape.append(1)
        else:
            new = list(map(Run.of, [slice(None)] * (x.ndim - _axes_used(items)) if item is ... else [item], sizes))
            ranges += new
            shape += (as_int(run.length, "size") for run in new)
    x = reshape(take_ranges(x, ranges), shape)
    places = [n for n, item in enumerate(items) if isinstance(item, Tensor | int | TracedSize)]
    return _pick(x, picks, adjacent=places[-1] - places[0] < len(places)) if picks else x


def _mask_positions(mask: Tensor, sizes: tuple[int, ...]) -> Tensor:
    if mask.shape != sizes:
        raise BoundsError(f"got a mask {mask.ir_type} for axes of sizes {sizes}.")
    return true_positions(mask)


def _pick(x: Tensor, picks: dict[int, Tensor], adjacent: bool) -> Tensor:
    """Merge the picked axes into one, in their place if they are adjacent and otherwise first, and gather."""
    axes, others = list(picks), [axis for axis in range(x.ndim) if axis not in picks]
    place = axes[0] if adjacent else 0
    offsets = [picks[axis] * math.prod(x.shape[later] for later in axes[n + 1 :]) for n, axis in enumerate(axes)]
    shape = [x.shape[axis] for axis in others]
    shape.insert(place, math.prod(x.shape[axis] for axis in axes))
    merged = reshape(transpose(x, others[:place] + axes + others[place:]), shape)
    return apply(prims.GATHER, merged, sum(offsets[1:], offsets[0]), axis=place)


@basic_operator("setitem!", Sample(X, (slice(1, 4), PICKS), Random(19)), Sample(X, Random(5, 4, dtype=BOOL), 1))
def with_item(x: Tensor, index: Any, value: Any) -> Tensor:
    """What x would be after `x[index] = value`."""
    value = cast(value, x.dtype)
    if _is_mask(index) and value.ir_type.size == 1 and index.shape == x.shape[: index.ndim]:
        return select(reshape(index, index.shape + (1,) * (x.ndim - index.ndim)), reshape(value, ()), x)
    targets = getitem(reshape(apply(prims.IOTA, size=x.size), x.shape), index)
    while value.ndim > targets.ndim and value.shape[0] == 1:
        value = reshape(value, value.shape[1:])
    updates = reshape(broadcast_to(value, targets.shape), targets.size)
    return apply(prims.SCATTER, x, reshape(targets, targets.size), updates, depth=x.ndim, op="set")


def _subscript(x: Tensor, index: Any) -> Tensor:
    part = getitem.run(x, index)
    if is_assignment_target(sys._getframe(1)):
        vars(part)["_source"] = x, index
    return part


def _assign_subscript(x: Tensor, index: Any, value: Any) -> None:
    """A subscript is a copy, but in `x[i][j] = value` the write must reach x."""
    x.assign(with_item.run(x, index, value))
    if source := vars(x).pop("_source", None):
        _assign_subscript(source[0], source[1], x)


Tensor.__getitem__, Tensor.__setitem__ = _subscript, _assign_subscript  # pyright: ignore[reportAttributeAccessIssue]


@basic_operator(
    "StridedSlice strided_slice", Sample(X, (1, 0, 17), (4, 3, 2), (1, 1, -4), end_mask=2, shrink_axis_mask=1)
)
def strided_slice(
    input_x: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    bounds = as_ints(begin, "begin"), as_ints(end, "end"), as_ints(strides, "strides")
    if len(set(map(len, bounds))) > 1:
        raise ArgumentError(f"needs begin, end and strides of one length, but got {bounds}.")

    def item(bit: int, start: int, stop: int, step: int) -> Any:
        for mask, meaning in ((ellipsis_mask, ...), (new_axis_mask, None), (shrink_axis_mask, start)):
            if mask & bit:
                return meaning
        return slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)

    return getitem(input_x, tuple(item(1 << n, *each) for n, each in enumerate(zip(*bounds, strict=True))))
