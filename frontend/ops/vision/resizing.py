"""Resizing. It goes one axis at a time."""

import math
from collections.abc import Sequence
from typing import Any

from ....ir import primitives as prims
from ....ir.primitives.movement import with_item
from ....ir.types import F32, F64, FLOATS, I64, NUMBERS, DType
from ...tensor import Tensor, apply, as_dtype, composite
from ..arguments import as_ints, need_rank, one_of, per_axis, require
from ..arithmetic import clamp, floor, widened
from ..nn.windows import adaptive_avg_pool
from ..operator import Operator, Random, Sample, operator
from ..shape.creation import positions
from ..shape.shapes import broadcast_to, expand_dims, reshape

IMAGE, VOLUME = Random(2, 3, 4, 5), Random(1, 2, 2, 3, 4)


def cubic_weights(t: Any, a: float = -0.75) -> list[Any]:
    """Keys's kernel, for the four neighbours of a point that lies `t` after the second."""
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [a * d * (1 - d) * (1 - d) for d in (t, 1 - t)]
    return [far[0], *near, far[1]]


def _repeated(x: Tensor, axis: int, factor: int) -> Tensor:
    """Index arithmetic, without a table."""
    copies = broadcast_to(expand_dims(x, axis + 1), with_item([-1] * (x.ndim + 1), axis + 1, factor))
    return reshape(copies, with_item(x.shape, axis, x.shape[axis] * factor))


def _resized_axis(x: Tensor, axis: int, count: int, step: Any, kernel: str, grid: str) -> Tensor:
    size, half = x.shape[axis], 0.5 if grid == "centres" else 0.0
    numbers = as_dtype(positions(count, 0, x.ndim - axis), F64) + half

    def taken(places: Tensor) -> Tensor:
        return apply(prims.GATHER, x, clamp(as_dtype(reshape(places, count), I64), 0, size - 1), axis=axis)

    if kernel == "nearest":  # in float32, as other frameworks: it decides the side that a boundary falls on
        return taken(as_dtype(numbers, F32) * step + (0.5 if grid == "corners" else 0.0))
    below = floor(numbers * step - half)
    t = numbers * step - half - below
    places = [below + offset for offset in ((0, 1) if kernel == "linear" else (-1, 0, 1, 2))]
    weights = [1 - t, t] if kernel == "linear" else cubic_weights(t)
    if kernel == "soft cubic" and grid == "centres":  # as in TensorFlow: on the pixels that there are
        weights = [w * ((place >= 0) & (place < size)) for w, place in zip(cubic_weights(t, -0.5), places, strict=True)]
        weights = [weight / sum(weights) for weight in weights]
    first, *rest = (taken(place) * as_dtype(w, x.dtype.numpy) for place, w in zip(places, weights, strict=True))
    return (
        apply(prims.COPY, sum(rest, first)) if axis > 2 else sum(rest, first)
    )  # the next axis reads each element again


def resize(x: Tensor, sizes: Sequence[int], kernel: str, grid: str, scales: Sequence[float] = ()) -> Tensor:
    """The kernel is "nearest", "linear", "cubic" as in PyTorch, or "soft cubic" as in TensorFlow.

    The grid says what the input and the result have in common.

    corners  the centres of their first pixels, and of their last
    centres  their outer edges
    starts   the centres of their first pixels, while the scale is that of "centres"
    """
    need_rank(x, len(sizes) + 2)
    require(all(size > 0 for size in (*x.shape[2:], *sizes)), f"positive sizes, but got {sizes} for {x.ir_type}")
    source = x
    for axis, count in reversed(list(enumerate(sizes, 2))):  # the last axis is the slow one, so do it while x is small
        size = x.shape[axis]
        scale = scales[axis - 2] if scales else count / size
        if grid == "corners":
            x = _resized_axis(x, axis, count, (size - 1) / (count - 1) if count > 1 else 0, kernel, grid)
        elif isinstance(scale, int | float) and (scale == 1 or (kernel == "nearest" and scale % 1 == 0)):
            x = _repeated(x, axis, int(scale))
        else:
            x = _resized_axis(x, axis, count, 1 / scale if scales else size / count, kernel, grid)
    return composite("resize", x, source, kernel=kernel, grid=grid, scales=tuple(scales))


def grid_of(align_corners: bool, half_pixel_centers: bool) -> str:
    require(not (align_corners and half_pixel_centers), "align_corners or half_pixel_centers to be False")
    return "corners" if align_corners else "centres" if half_pixel_centers else "starts"


def _target(x: Tensor, size: Any, scale_factor: Any) -> tuple[Sequence[int], Sequence[float]]:
    """The sizes of the result, and the scales if those were given."""
    require((size is None) != (scale_factor is None), "either a size or a scale_factor")
    if size is not None:
        return per_axis(size, x.ndim - 2, "size"), ()
    scales = scale_factor if isinstance(scale_factor, tuple | list) else (scale_factor,) * (x.ndim - 2)
    require(len(scales) == x.ndim - 2, f"a scale for each spatial axis of {x.ir_type}, but got {scale_factor}")
    pairs = zip(x.shape[2:], scales, strict=True)
    return [math.floor(int(size) * scale) if scale % 1 else size * int(scale) for size, scale in pairs], scales


_RANKS = {"linear": 3, "bilinear": 4, "trilinear": 5, "bicubic": 4}


@operator("interpolate upsample", Sample(IMAGE, (8, 7)), Sample(IMAGE, 7, None, "bilinear"), dtypes=FLOATS, wide=True)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    return interpolated(input, size, scale_factor, mode, align_corners, recompute_scale_factor, "soft cubic")


def interpolated(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    cubic: str = "cubic",
) -> Tensor:
    need_rank(input, 3, 4, 5)
    mode = one_of(mode, ("nearest", "nearest-exact", "area", *_RANKS), "mode")
    sizes, scales = _target(input, size, scale_factor)
    scales = () if recompute_scale_factor else scales
    if mode in _RANKS:
        need_rank(input, _RANKS[mode])
        is_aligned = align_corners or tuple(sizes) == (1,)  # a line of one element is the input's first
        kernel = cubic if mode == "bicubic" else "linear"
        return resize(input, sizes, kernel, "corners" if is_aligned else "centres", scales)
    require(align_corners is None, f"no align_corners with mode={mode!r}")
    if mode == "area":
        return adaptive_avg_pool(input, sizes, len(sizes))
    return resize(input, sizes, "nearest", "starts" if mode == "nearest" else "centres", scales)


def _define_class(name: str, kernel: str, dtypes: Sequence[DType] = FLOATS) -> Operator:
    @operator(name, Sample(IMAGE, (6, 3), align_corners=True), dtypes=dtypes, wide=True)
    def body(x: Tensor, size: Any, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        sizes = as_ints(size, "size")
        require(len(sizes) == 2, f"a height and a width, but got {size}")
        return resize(x, sizes, kernel, grid_of(align_corners, half_pixel_centers))

    return body


resize_nearest = _define_class("ResizeNearestNeighborV2", "nearest", NUMBERS)
resize_bilinear = _define_class("ResizeBilinearV2", "linear")
resize_bicubic = _define_class("ResizeBicubic", "soft cubic")


@operator("ResizeNearestNeighbor", Sample(IMAGE, size=(3, 7)), dtypes=NUMBERS)
def resize_nearest_v1(x: Tensor, *, size: Any, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    return resize_nearest(x, size, align_corners, half_pixel_centers)


@operator("ResizeBilinear", Sample(IMAGE, size=(3, 7)), dtypes=FLOATS)
def resize_bilinear_v1(
    x: Tensor, *, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """Unlike its successor, it gives float32 for float16."""
    return resize_bilinear(widened(x), size, align_corners, half_pixel_centers)


@operator("ResizeLinear1D", Sample(Random(2, 3, 5), (8,)), dtypes=FLOATS, wide=True)
def resize_linear(x: Tensor, size: Any, *, coordinate_transformation_mode: str = "align_corners") -> Tensor:
    mode = one_of(coordinate_transformation_mode, ("align_corners", "half_pixel"), "coordinate_transformation_mode")
    return interpolate(x, size, None, "linear", mode == "align_corners")


@operator("UpsampleNearest3D", Sample(VOLUME, (3, 4, 5)), dtypes=NUMBERS)
def upsample_nearest3d(x: Tensor, output_size: Any = None, scales: Any = None) -> Tensor:
    need_rank(x, 5)
    sizes, scales = _target(x, output_size, scales)
    return resize(x, sizes, "nearest", "starts", scales)


@operator("UpsampleTrilinear3D", Sample(VOLUME, None, (2.0, 1.0, 1.5)), dtypes=FLOATS)
def upsample_trilinear3d(
    x: Tensor, output_size: Any = None, scales: Any = None, *, align_corners: bool = False
) -> Tensor:
    return interpolate(x, output_size, scales, "trilinear", align_corners)
