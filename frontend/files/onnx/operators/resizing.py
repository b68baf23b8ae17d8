"""Resizing, which goes one axis at a time, and reading an image at positions from data."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from .....ir import primitives as prims
from .....ir.errors import UnsupportedError
from .....ir.primitives.movement import with_item
from .....ir.types import F32, F64, FLOATS, I64
from ....ops.arguments import require
from ....ops.arithmetic import add, ceil, equal, floor, maximum, select, widened
from ....ops.reduce.reductions import reduce_max, reduce_min
from ....ops.shape.creation import positions
from ....ops.shape.shapes import expand_dims, reshape
from ....ops.vision import warping
from ....tensor import Tensor, apply, as_dtype, constant
from ..known import formula, number, size_of, sizes_of
from ..table import choice, entry
from .shapes import axes_of

_GRIDS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn"
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda place: ceil(place - 0.5),
    "round_prefer_ceil": lambda place: floor(place + 0.5),
    "floor": floor,
    "ceil": ceil,
}


class _Axis(NamedTuple):
    """`scale` is a number if it is known, and otherwise a tensor. `region` is its start and its end."""

    axis: int
    size: int
    new_size: int
    scale: Any
    region: Any

    def places(self, grid: str, dtype: Any) -> Tensor:
        """Where each element of the result lies in the input."""
        at = as_dtype(positions(self.new_size, 0, 1), dtype)
        size, count, scale = (_scalar(each, dtype) for each in (self.size, self.new_size, self.scale))
        if grid == "asymmetric":
            return at / scale
        if grid == "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        if grid == "align_corners":
            return select(count > 1, at * (size - 1) / (count - 1), 0)
        if grid == "tf_crop_and_resize":
            start, end = (as_dtype(each, dtype) for each in self.region)
            spread = start * (size - 1) + at * (end - start) * (size - 1) / (count - 1)
            return select(count > 1, spread, (start + end) * (size - 1) / 2)
        centres = (at + 0.5) / scale - 0.5
        if grid == "half_pixel_symmetric":
            return size / 2 * (1 - count / (scale * size)) + centres
        return select(count > 1, centres, 0) if grid == "pytorch_half_pixel" else centres


def _scalar(value: Any, dtype: Any) -> Tensor:
    return as_dtype(value, dtype) if isinstance(value, Tensor) else constant(value, dtype)


def _is_given(value: Any) -> bool:
    return value is not None and (not isinstance(value, Tensor) or value.ir_type.size != 0)


def _targets(x: Tensor, axes: list[int], scales: Any, sizes: Any, policy: str) -> list[tuple[int, Any]]:
    """Each axis's new size and its scale."""
    require(_is_given(scales) != _is_given(sizes), "either scales or sizes")
    own = [x.shape[axis] for axis in axes]
    if _is_given(scales):
        scales = scales if isinstance(scales, Tensor) else constant(scales, F32)
        require(scales.shape == (len(axes),), f"{len(axes)} scales, but got {scales.ir_type}")
        counts = [size_of(as_dtype(floor(constant(size, F32) * scales[n]), I64)) for n, size in enumerate(own)]
        return [(count, _known(scales[n])) for n, count in enumerate(counts)]
    counts = sizes_of(sizes)
    if choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller")) == "stretch":
        return [(count, _ratio(count, size)) for count, size in zip(counts, own, strict=True)]
    scale = (reduce_min if policy == "not_larger" else reduce_max)(constant(counts, F64) / constant(own, F64))
    return [(size_of(as_dtype(floor(scale * size + 0.5), I64)), _known(scale)) for size in own]


def _known(scale: Tensor) -> Any:
    return found if isinstance(found := formula(scale), int | float) else scale


def _ratio(count: int, size: int) -> Any:
    if type(whole := count // size) is int and type(rest := count - whole * size) is int and not rest:
        return whole
    return count / size if type(count) is type(size) is int else constant(count, F64) / constant(size, F64)


def _take(x: Tensor, axis: int, places: Tensor) -> Tensor:
    return apply(prims.GATHER, x, as_dtype(places, I64), axis=axis)  # it clamps them


def _repeated(x: Tensor, axis: int, factor: int) -> Tensor:
    """Index arithmetic, without a table."""
    apart = expand_dims(x, axis + 1)
    copies = apply(prims.BROADCAST, apart, shape=with_item(apart.shape, axis + 1, factor))
    return reshape(copies, with_item(x.shape, axis, x.shape[axis] * factor))


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return select(distance <= 1, near, select(distance < 2, a * (distance - 1) * (distance - 2) * (distance - 2), 0))


def _mixed(x: Tensor, along: _Axis, places: Tensor, cubic: float | None, antialias: int, excludes: int) -> Tensor:
    """With `antialias`, the filter widens by as much as the axis shrinks."""
    shrink = min(number(along.scale), 1) if antialias else 1
    reach, below = math.ceil((1 if cubic is None else 2) / shrink), floor(places)
    require(reach <= 512, "an antialiasing filter of at most 1,024 taps")
    taps = [below + offset for offset in range(1 - reach, reach + 1)]
    distances = [abs(tap - places) * shrink for tap in taps]
    weights = [maximum(1 - each, 0) if cubic is None else _cubic(each, cubic) for each in distances]
    if excludes:
        weights = [
            select((tap >= 0) & (tap < along.size), weight, 0) for tap, weight in zip(taps, weights, strict=True)
        ]
    if excludes or antialias:
        total = reduce(add, weights)
        weights = [select(equal(total, 0), 0, weight / total) for weight in weights]
    later = (1,) * (x.ndim - along.axis - 1)
    weights = [reshape(as_dtype(weight, x.dtype.numpy), (along.new_size, *later)) for weight in weights]
    return reduce(add, (_take(x, along.axis, tap) * weight for tap, weight in zip(taps, weights, strict=True)))


@entry("Resize")
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    grid = choice(
        "coordinate_transformation_mode", coordinate_transformation_mode, [*_GRIDS.split(), "tf_crop_and_resize"]
    )
    is_nearest = choice("mode", mode, ("nearest", "linear", "cubic")) == "nearest"
    choice("nearest_mode", nearest_mode, _ROUNDINGS)
    if opset < 11:
        roi, scales, grid, nearest_mode = None, roi, "asymmetric", ""
    chosen, dtype, crops = axes_of(x, axes or list(range(x.ndim))), x.dtype.numpy, grid == "tf_crop_and_resize"
    if not is_nearest and dtype not in FLOATS:
        raise UnsupportedError(f"supports integers only with mode='nearest', but got {x.ir_type}.")
    require(not crops or (_is_given(roi) and roi.shape == (2 * len(chosen),)), "a start and an end for each axis")
    steps = [
        _Axis(axis, x.shape[axis], count, scale, (roi[n], roi[n + len(chosen)]) if crops else None)
        for n, (axis, (count, scale)) in enumerate(
            zip(chosen, _targets(x, chosen, scales, sizes, keep_aspect_ratio_policy), strict=True)
        )
    ]
    x, outside, is_mixed = x if is_nearest else widened(x), [], False
    for along in sorted(steps, key=lambda each: -each.axis):  # the last axis is the slow one, so do it while x is small
        is_known = not isinstance(along.scale, Tensor)
        require(not is_known or along.scale > 0, "positive scales")
        rounding = nearest_mode or ("floor" if number(along.scale) >= 1 else "ceil")
        is_aligned = (grid, rounding) == ("asymmetric", "floor") or ("half_pixel" in grid[-10:] and "round" in rounding)
        if is_known and along.scale == 1 and not crops and grid != "tf_half_pixel_for_nn":
            continue
        if is_nearest and is_known and along.scale % 1 == 0 and is_aligned:
            x = _repeated(x, along.axis, int(along.scale))
            continue
        # In float32, as in ONNX Runtime: it decides the side that a boundary falls on.
        places = along.places(grid, F32 if is_nearest or crops else F64)
        if is_nearest:
            x = _take(x, along.axis, _ROUNDINGS[rounding](places))
        else:
            x = apply(prims.COPY, x) if is_mixed else x  # each element is read again
            cubic = cubic_coeff_a if mode == "cubic" else None
            x, is_mixed = _mixed(x, along, places, cubic, antialias, exclude_outside), True
        if crops:
            later = (1,) * (x.ndim - along.axis - 1)
            outside.append(reshape((places < 0) | (places > along.size - 1), (along.new_size, *later)))
    for each in outside:
        x = select(each, constant(extrapolation_value, x.dtype.numpy), x)
    return as_dtype(x, dtype)


@entry("Upsample")
def upsample(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    return resize(
        x, scales, mode=choice("mode", mode, {"nearest": mode, "linear": mode, "bilinear": "linear"}), opset=10
    )


@entry("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    modes = {
        "nearest": "nearest",
        "linear": "bilinear",
        "bilinear": "bilinear",
        "cubic": "bicubic",
        "bicubic": "bicubic",
    }
    if x.dtype.numpy not in FLOATS or x.ndim not in (4, 5):
        raise UnsupportedError(f"supports floats with 4 or 5 axes, but got {x.ir_type}.")
    wide = F64 if F64 in (x.dtype.numpy, grid.dtype.numpy) else F32
    options = choice("mode", mode, modes), padding_mode, bool(align_corners)
    return as_dtype(warping.grid_sample(as_dtype(x, wide), as_dtype(grid, wide), *options), x.dtype.numpy)


@entry("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *space = sizes_of(size)
    rank, dtype = len(space), widened(theta).dtype.numpy
    require(
        theta.shape == (batch, rank, rank + 1),
        f"a matrix of {rank} by {rank + 1} for each image, but got {theta.ir_type}",
    )
    columns = reshape(widened(theta), (batch, *[1] * rank, rank, rank + 1))
    result = columns[..., rank]
    for axis, count in enumerate(space):
        at, whole = as_dtype(positions(count, axis + 1, rank + 2), dtype), constant(count, dtype)
        line = 2 * at / maximum(whole - 1, 1) - 1 if align_corners else (2 * at + 1) / whole - 1
        result = result + line * columns[..., rank - 1 - axis]
    return as_dtype(result, theta.dtype.numpy)
