"""`x[index]` and `x[index] = value`, by NumPy's rules."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ArgumentTypeError, BoundsError, out_of_range
from ....ir.primitive import recorder
from ....ir.primitives.checks import at_least
from ....ir.types import BOOL, I32, I64
from ...origins import blaming
from ...tensor import Tensor, Variable, apply, constant, view_of
from ...tracing.symbolic_sizes import TracedSize, as_number
from ...tracing.trace import active_trace
from ...views import Broadcast, Reshape, Slice
from ..arguments import as_int, as_ints, as_size, require_positive
from ..arithmetic import cast, select
from ..operator import Random, Sample, basic_operator
from ..shape.shapes import laid_along, reshape, transpose
from ..shape.slices import Run, take_ranges
from .gathers import checked
from .in_place import scatter_in_place
from .selecting import true_positions
from .windows import element_at, is_position, slice_at

X = Random(5, 4, 19)
PICKS = Random(3, dtype=I32, high=4)
_PLAIN = {int, type(None)}


def _as_item(item: Any) -> Any:
    """An int, a slice, None, the ellipsis or a Tensor."""
    if isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray):
        array = np.asarray(item)
        return constant(array, array.dtype if array.size or array.dtype == BOOL else I64)
    if isinstance(item, Variable) and not isinstance(item, TracedSize):
        return item.number()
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


def _is_advanced(index: Any) -> bool:
    """Whether the index picks elements, which makes a copy. As in MindSpore, a tensor without axes is a number."""

    def picks(item: Any) -> bool:
        if isinstance(item, Tensor):
            return bool(item.ndim) or item.dtype.numpy.kind not in "iu"
        return isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray)

    return any(map(picks, index)) if isinstance(index, tuple) else picks(index)


def _narrowed(x: Tensor, items: list[Any], advanced: bool) -> tuple[Tensor, list[Any]]:
    """A view that the positions among the items lead to, and the items that are left to apply to it."""
    rest, axis = [], 0
    for item in items:
        if isinstance(item, Tensor) and not advanced:
            x, item = (element_at(x, axis, item), 0) if is_position(item) else (x, int(item))
        elif isinstance(item, slice) and active_trace():
            start, stop = (
                each if isinstance(each, TracedSize) else as_number(each) for each in (item.start, item.stop)
            )
            if is_position(start) or is_position(stop):
                window = slice_at(x, axis, slice(start, stop, item.step))
                x, item = (x, item) if window is None else (window, slice(None))
        rest.append(item)
        axis += x.ndim - _axes_used(items) if item is ... else _axes_used([item])
    return x, rest


class _Selection(NamedTuple):
    """What an index takes from x.

    runs      along each axis of x. Those that tensors pick from are whole
    shape     of those runs, without the axes that a number took, with new axes, and with a mask's axes as one
    axes      for each axis in `shape`, the last axis of x that it stands for; None for a new one
    picks     checked positions, by their axis in `shape`
    adjacent  whether the picks' axes stay in their place, rather than go first
    """

    x: Tensor
    runs: list[Run]
    shape: list[int]
    axes: list[int | None]
    picks: dict[int, Tensor]
    adjacent: bool


def _select(x: Tensor, index: Any) -> _Selection:
    advanced = _is_advanced(index)
    x, items = _narrowed(x, _items(x, index), advanced)
    runs: list[Run] = []
    kept: list[tuple[int, int | None]] = []
    picks: dict[int, Tensor] = {}
    for item in items:
        sizes = x.shape[len(runs) :]
        if item is None:
            kept.append((1, None))
        elif isinstance(item, Tensor):
            sizes = sizes[: item.ndim if _is_mask(item) else 1]
            picks[len(kept)] = _mask_positions(item, sizes) if _is_mask(item) else checked(item, sizes[0], True)
            runs += (Run.of(slice(None), size) for size in sizes)
            kept.append((math.prod(sizes), len(runs) - 1 if sizes else None))
        elif isinstance(item, int | TracedSize):
            size = as_size(sizes[0], "size")
            start = as_size(item, "index") + (size if (is_from_end := bool(item < 0)) else 0)
            if not at_least(0, start, size - 1 - start):
                raise out_of_range(item, size)
            require_positive(start + 1 if is_from_end else size - start)  # even if nothing reads that element
            runs.append(Run(start, 1))
            if advanced:  # beside tensors, a number counts as one, which decides where the picked axes go
                picks[len(kept)] = constant(0, I64)
                kept.append((1, None))
        else:
            for run in map(Run.of, [slice(None)] * (x.ndim - _axes_used(items)) if item is ... else [item], sizes):
                kept.append((as_int(run.length, "size"), len(runs)))
                runs.append(run)
    places = [n for n, item in enumerate(items) if isinstance(item, Tensor | int | TracedSize)]
    adjacent = not places or places[-1] - places[0] < len(places)
    return _Selection(x, runs, [size for size, _ in kept], [axis for _, axis in kept], picks, adjacent)


def _sliced(selection: _Selection) -> Tensor:
    x, shape = take_ranges(selection.x, selection.runs), tuple(as_size(each, "size") for each in selection.shape)
    return x if shape == x.ir_type.shape else view_of(x, Reshape(shape))


@basic_operator("getitem!", Sample(X, (1, slice(None, None, -1), None, slice(2, 18, 3))), view=True)
def getitem(x: Tensor, index: Any) -> Tensor:
    return picked_items.run(x, index) if _is_advanced(index) else _sliced(_select(x, index))


@basic_operator("getitem!", Sample(X, (..., PICKS)), Sample(X, (PICKS, slice(1, 3), [0, -1, 2])))
def picked_items(x: Tensor, index: Any) -> Tensor:
    """Merges the picked axes into one, and gathers along it."""
    selection = _select(x, index)
    x, picks = _sliced(selection), selection.picks
    axes, others = list(picks), [axis for axis in range(x.ndim) if axis not in picks]
    place = axes[0] if selection.adjacent else 0
    offsets = [picks[axis] * math.prod(x.shape[later] for later in axes[n + 1 :]) for n, axis in enumerate(axes)]
    shape = [x.shape[axis] for axis in others]
    shape.insert(place, math.prod(x.shape[axis] for axis in axes))
    merged = reshape(transpose(x, others[:place] + axes + others[place:]), shape)
    return apply(prims.GATHER, merged, sum(offsets[1:], offsets[0]), axis=place)


def _mask_positions(mask: Tensor, sizes: tuple[int, ...]) -> Tensor:
    if mask.shape != sizes:
        raise BoundsError(f"got a mask {mask.ir_type} for axes of sizes {sizes}.")
    return true_positions(mask)


def _rows(selection: _Selection) -> tuple[Tensor, int]:
    """The rows of x that the selection has, in its own shape, and how many axes of x count rows.

    The work is that of the selection's size, whatever the size of x. Whole axes at the end belong to the rows.
    """
    x, runs, shape, axes, picks, adjacent = selection
    depth, count = x.ndim, len(shape)
    while (
        count - 1 > max(picks)
        and axes[count - 1] == depth - 1
        and runs[depth - 1] == (0, x.ir_type.shape[depth - 1], 1)
    ):
        depth, count = depth - 1, count - 1
    strides = [math.prod(x.shape[axis + 1 : depth]) for axis in range(depth)]

    def stride(place: int) -> Any:
        return 0 if (axis := axes[place]) is None else strides[axis] * runs[axis].step

    first = sum(as_int(run.start, "start") * each for run, each in zip(runs, strides, strict=False))
    picked = sum((positions * stride(place) for place, positions in picks.items()), constant(first, I64))
    others = [place for place in range(count) if place not in picks]
    before = min(picks) if adjacent else 0
    rank = len(others) + picked.ndim
    rows = reshape(picked, (1,) * before + picked.shape + (1,) * (len(others) - before))
    for number, place in enumerate(others):
        along = apply(prims.IOTA, size=shape[place]) * stride(place)
        rows = rows + laid_along(along, number if number < before else number + picked.ndim, rank)
    return rows, depth


def _fitted(value: Any, x: Tensor, shape: Sequence[int]) -> Tensor:
    """As NumPy takes a value for a part of x that has this shape."""
    shape = tuple(as_size(each, "size") for each in shape)
    if not isinstance(value, Tensor) or value.dtype != x.dtype:
        value = cast(value, x.dtype)
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = reshape(value, value.shape[1:])
    return value if value.ir_type.shape == shape else view_of(value, Broadcast(shape))


@basic_operator("setitem!", Sample(X, (1, slice(None, None, -2)), Random(19)), view=True, in_place=True)
def setitem(x: Tensor, index: Any, value: Any) -> None:
    if _is_advanced(index):
        set_picked_items.run(x, index, value)
    else:
        target = _sliced(_select(x, index))
        target.assign(_fitted(value, x, target.shape))


@basic_operator(
    "setitem!", Sample(X, (slice(1, 4), PICKS), Random(19)), Sample(X, Random(5, 4, dtype=BOOL), 1), in_place=True
)
def set_picked_items(x: Tensor, index: Any, value: Any, *, op: str = "set") -> None:
    """With the op "add", each value is added, as often as its place is picked."""
    is_one = not isinstance(value, Tensor | list | tuple | np.ndarray) or (
        isinstance(value, Tensor) and value.ir_type.size == 1
    )
    if op == "set" and is_one and _is_mask(index) and index.shape == x.shape[: index.ndim]:
        x.assign(select(reshape(index, index.shape + (1,) * (x.ndim - index.ndim)), _fitted(value, x, ()), x))
        return
    selection = _select(x, index)
    (rows, depth), x = _rows(selection), selection.x
    updates = reshape(_fitted(value, x, rows.shape + x.shape[depth:]), (rows.size, *x.shape[depth:]))
    if x.dtype.numpy == BOOL and op == "add":
        op = "maximum"
    scatter_in_place(x, reshape(rows, rows.size), updates, depth, op)


def with_item(x: Tensor, index: Any, value: Any) -> Tensor:
    """What x would be after `x[index] = value`."""
    setitem(result := x.copy(), index, value)
    return result


def _plain_view(x: Tensor, index: Any) -> Tensor | None:
    """An eager loop over rows spends its time on numbers and slices, so those skip the operator. None for the rest."""
    items, shape = index if type(index) is tuple else (index,), x._data.shape
    if recorder.get() or len(items) > len(shape):
        return None
    runs, kept = [], []
    for item, size in zip((*items, *[slice(None)] * (len(shape) - len(items))), shape, strict=True):
        if type(item) is int and -size <= item < size:
            runs.append((item % size, 1, 1))
        elif type(item) is slice and {type(item.start), type(item.stop), type(item.step)} <= _PLAIN and item.step != 0:
            run = range(size)[item]
            runs.append((run.start if run else 0, len(run), run.step if len(run) > 1 else 1))
            kept.append(len(run))
        else:
            return None
    if not runs:
        return None
    step = Slice(*zip(*runs, strict=True))
    view = view_of(x, step, step.sizes)
    return view if len(kept) == len(runs) else view_of(view, Reshape(tuple(kept)), tuple(kept))


def _subscript(x: Tensor, index: Any) -> Tensor:
    return getitem.run(x, index) if (view := _plain_view(x, index)) is None else view


def _assign_subscript(x: Tensor, index: Any, value: Any) -> None:
    if (view := _plain_view(x, index)) is None:
        setitem.run(x, index, value)
    else:
        with blaming(setitem.name):
            view.assign(_fitted(value, x, view.shape))


Tensor.__getitem__, Tensor.__setitem__ = _subscript, _assign_subscript  # pyright: ignore[reportAttributeAccessIssue]


@basic_operator(
    "StridedSlice strided_slice",
    Sample(X, (1, 0, 17), (4, 3, 2), (1, 1, -4), end_mask=2, shrink_axis_mask=1),
    view=True,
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
