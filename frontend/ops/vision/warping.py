"""Operators that read an image between its pixels, at positions that come from data."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ....ir import primitives as prims
from ....ir.primitives.checks import window_counts
from ....ir.primitives.movement import padded_shape
from ....ir.types import F32, FLOATS, I32, I64, NUMBERS
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_ints, need_rank, need_shape, one_of, only_default, per_axis, positive, require
from ..arithmetic import add, ceil, clamp, floor, floor_mod, maximum, minimum, mul, rint, select, trunc
from ..calling import Matching, Positive
from ..index.gathers import checked
from ..nn.channels import channels_first, in_format
from ..nn.windows import convolve, explicit_padding
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce_sum
from ..shape.creation import positions
from ..shape.shapes import reshape, swapaxes, transpose
from ..shape.slices import unstack
from .resizing import cubic_weights

IMAGE, GRID = Random(2, 3, 4, 5), Random(2, 3, 2, 2, low=-1.2, high=1.2)


class Taps(NamedTuple):
    """How to read along one axis: whole positions, as floats, and what to make of the pixels there."""

    places: Sequence[Tensor]
    mix: Callable[..., Tensor] = lambda pixel: pixel


def _linear(place: Tensor) -> Taps:
    below = floor(place)
    return Taps((below, below + 1), lambda first, second: first + (second - first) * (place - below)[..., None])


def _cubic(place: Tensor) -> Taps:
    below = floor(place)
    weights = cubic_weights((place - below)[..., None])
    return Taps([below + n for n in range(-1, 3)], lambda *pixels: reduce(add, map(mul, pixels, weights)))


def _sampled(images: Tensor, which: Tensor, axes: Sequence[Taps]) -> Tensor:
    """From images with the channels last, which the result has last too. Outside an image are zeros."""
    pixels = reshape(images, (math.prod(images.shape[:-1]), images.shape[-1]))

    def along(axis: int, row: Tensor) -> Tensor:
        if axis == len(axes):
            return apply(prims.GATHER, pixels, row, axis=0)
        size, found = images.shape[axis + 1], []
        for place in axes[axis].places:
            value = along(axis + 1, row * size + clamp(as_dtype(place, I64), 0, size - 1))
            found.append(select(((place < 0) | (place >= size))[..., None], 0, value))
        return axes[axis].mix(*found)

    return along(0, which)


@operator("grid_sample", Sample(IMAGE, GRID, "bilinear", "reflection"), dtypes=FLOATS, wide=True)
def grid_sample(
    input: Tensor, grid: Matching, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: Any = None
) -> Tensor:
    """The grid's last axis holds x, y and perhaps z, each from -1 to 1."""
    need_rank(input, 4, 5)
    need_shape(grid, (input.shape[0], *[None] * (input.ndim - 2), input.ndim - 2), "a grid")
    mode = one_of(mode, ("nearest", "bilinear", "bicubic"), "mode")
    padding_mode = one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode")

    def taps(unit: Tensor, size: int) -> Taps:
        start, span = (0, size - 1) if align_corners else (-0.5, size)

        def brought_in(place: Tensor) -> Tensor:
            if padding_mode == "reflection" and span:
                place = start + span - abs(floor_mod(place - start, 2 * span) - span)
            return place if padding_mode == "zeros" else clamp(place, 0, size - 1)

        place = (unit + 1) * (span / 2) + start
        if mode == "bicubic":
            places, mix = _cubic(place)
            return Taps(list(map(brought_in, places)), mix)
        return _linear(brought_in(place)) if mode == "bilinear" else Taps([rint(brought_in(place))])

    axes = list(map(taps, unstack(grid, axis=-1)[::-1], input.shape[2:]))
    return channels_first(_sampled(in_format(input), positions(input.shape[0], 0, input.ndim - 1), axes))


def _define_grid_sampler(rank: int, sample: Sample) -> Any:
    @operator(f"GridSampler{rank}D", sample, dtypes=FLOATS)
    def body(
        input_x: Tensor,
        grid: Tensor,
        *,
        interpolation_mode: str = "bilinear",
        padding_mode: str = "zeros",
        align_corners: bool = False,
    ) -> Tensor:
        need_rank(input_x, rank + 2)
        return grid_sample(input_x, grid, interpolation_mode, padding_mode, align_corners)

    return body


grid_sampler2d = _define_grid_sampler(2, Sample(IMAGE, GRID))
_define_grid_sampler(3, Sample(Random(1, 2, 3, 3, 3), Random(1, 2, 2, 2, 3, low=-1, high=1)))


@operator("AffineGrid affine_grid", Sample(Random(2, 2, 3), (2, 1, 3, 4)), dtypes=FLOATS, wide=True)
def affine_grid(theta: Tensor, size: Any, *, align_corners: bool = False) -> Tensor:
    shape = as_ints(size, "size")
    require(len(shape) in (4, 5) and min(shape) > 0, f"4 or 5 positive sizes, but got {shape}")
    batch, _, *space = shape
    need_shape(theta, (batch, len(space), len(space) + 1), "theta")
    lines = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in space]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], -1).reshape(-1, len(space) + 1)
    moved = apply(prims.MATMUL, constant(points, theta.dtype.numpy), swapaxes(theta, 1, 2))
    return reshape(moved, (batch, *space, len(space)))


@operator(
    "CropAndResize crop_and_resize",
    Sample(IMAGE, Random(3, 4, low=-0.1, high=1.1), Random(3, dtype=I32, low=0, high=2), (2, 3)),
    dtypes=NUMBERS,
)
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Any,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """NHWC, to float32. A box is (top, left, bottom, right), from 0 to 1.

    "bilinear_v2" cuts out whole pixels and resizes those, with half-pixel centres. It never extrapolates.
    """
    need_rank(image, 4)
    need_shape(boxes, (None, 4), "boxes")
    need_shape(box_indices, boxes.shape[:1], "box_indices")
    method = one_of(method, ("bilinear", "bilinear_v2", "nearest"), "method")
    corners, axes, is_outside = unstack(as_dtype(boxes, F32)[..., None, None], axis=1), [], []
    for axis, count in enumerate(per_axis(crop_size, 2, "crop_size")):
        start, end, last = corners[axis], corners[axis + 2], image.shape[axis + 1] - 1
        numbers = positions(count, axis + 1, 3)
        if method == "bilinear_v2":
            first = trunc(start * (last + 1))
            extent = maximum(trunc(end * (last + 1)) - first + 1, 1)
            within = minimum(maximum((numbers + 0.5) * (extent / count) - 0.5, 0), extent - 1)
            place = minimum(maximum(first + within, 0), last)
        elif count > 1:
            place = start * last + numbers * ((end - start) * last / (count - 1))
        else:
            place = (start + end) * (last / 2)
        axes.append(Taps([floor(place + 0.5)]) if method == "nearest" else _linear(place))
        is_outside.append((place < 0) | (place > last))
    which = checked(box_indices, image.shape[0], from_end=False)[:, None, None]
    crops = _sampled(as_dtype(image, F32), which, axes)
    return select((is_outside[0] | is_outside[1])[..., None], extrapolation_value, crops)


BINS = {"pooled_height": 2, "pooled_width": 2, "spatial_scale": 4.0}
ROIS = Random(3, 5, dtype=F32, low=0, high=0.9)


@operator("ROIAlign", Sample(IMAGE, ROIS, **BINS), dtypes=FLOATS, wide=True)
def roi_align(
    features: Tensor,
    rois: Tensor,
    *,
    pooled_height: Positive,
    pooled_width: Positive,
    spatial_scale: float,
    sample_num: int = 2,
    roi_end_mode: int = 1,
) -> Tensor:
    """A region is (image, left, top, right, bottom). Without a positive sample_num, a bin takes one for each pixel."""
    need_rank(features, 4)
    need_shape(rois, (None, 5), "regions")
    require(roi_end_mode in (0, 1), f"a roi_end_mode of 0 or 1, but got {roi_end_mode}")
    # The axes are regions, rows of bins, columns of bins, rows of samples and columns of samples.
    which, *corners = unstack(reshape(as_dtype(rois, features.dtype.numpy), (*rois.shape, 1, 1, 1, 1)), axis=1)
    axes, shares = [], []
    for axis, bins in enumerate((pooled_height, pooled_width)):
        start, size = corners[1 - axis] * spatial_scale, features.shape[axis + 2]
        extent = (corners[3 - axis] + roi_end_mode) * spatial_scale - start
        step = (extent if roi_end_mode else maximum(extent, 1)) / bins
        count = sample_num if sample_num > 0 else ceil(step)
        most = max(int(count.max()), 1) if isinstance(count, Tensor) and count.size else max(sample_num, 1)
        numbers = positions(most, axis + 3, 5)
        place = start + (positions(bins, axis + 1, 5) + (numbers + 0.5) / maximum(count, 1)) * step
        counts = (numbers < count) & (place >= -1) & (place <= size)
        shares.append(as_dtype(counts, step.dtype.numpy) / maximum(count, 1))
        axes.append(_linear(clamp(place, 0, size - 1)))
    samples = _sampled(in_format(features), checked(as_dtype(which, I64), features.shape[0], False), axes)
    return channels_first(reduce_sum(samples * (shares[0] * shares[1])[..., None], (3, 4)))


@operator(
    "DeformableOffsets",
    Sample(Random(1, 2, 3, 3), Random(1, 12, 2, 2, low=-1, high=1), strides=1, pads=0, ksize=2),
    dtypes=FLOATS,
    wide=True,
)
def deformable_offsets(
    x: Tensor,
    offsets: Matching,
    *,
    strides: Any,
    pads: Any,
    ksize: Any,
    dilations: Any = 1,
    data_format: str = "NCHW",
    deformable_groups: int = 1,
    modulated: bool = True,
) -> Tensor:
    """The displaced windows, side by side. The channels of `offsets` are (x, y, mask) by group by tap."""
    only_default(modulated=(modulated, True))
    need_rank(x, 4)
    x, offsets = channels_first(x, data_format), channels_first(offsets, data_format)
    (batch, channels, *space), groups = x.shape, positive(deformable_groups, "deformable_groups")
    geometry = per_axis(ksize, 2, "ksize"), per_axis(strides, 2, "strides"), per_axis(dilations, 2, "dilations")
    window, padding = geometry[0], explicit_padding("pad", pads, 2)
    counts = window_counts(x.ir_type, padded_shape(x.ir_type, space, padding), *geometry)
    need_shape(offsets, (batch, 3 * groups * math.prod(window), *counts), "offsets")
    # The axes are images, groups, rows, the window's rows, columns and the window's columns.
    *shifts, mask = unstack(transpose(reshape(offsets, (batch, 3, groups, *window, *counts)), (1, 0, 2, 5, 3, 6, 4)))
    axes = [
        _linear(shift + (positions(count, axis, 6) * step + positions(taps, axis + 1, 6) * gap - before))
        for axis, shift, count, (before, _), taps, step, gap in zip(
            (2, 4), shifts[::-1], counts, padding, *geometry, strict=True
        )
    ]
    which = positions(batch, 0, 6) * groups + positions(groups, 1, 6)
    samples = _sampled(in_format(reshape(x, (batch * groups, -1, *space))), which, axes) * mask[..., None]
    shape = (batch, channels, counts[0] * window[0], counts[1] * window[1])
    return in_format(reshape(transpose(samples, (0, 1, 6, 2, 3, 4, 5)), shape), data_format)


@operator(
    "deformable_conv2d",
    Sample(Random(1, 2, 3, 3), Random(3, 2, 2, 2), Random(1, 12, 2, 2, low=-1, high=1), 2, 1, 0),
    dtypes=FLOATS,
    wide=True,
)
def deformable_conv2d(
    x: Tensor,
    weight: Matching,
    offsets: Tensor,
    kernel_size: Any,
    strides: Any,
    padding: Any,
    bias: Any = None,
    dilations: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> Tensor:
    need_shape(weight, (None, None, *per_axis(kernel_size, 2, "kernel_size")), "weights")
    geometry = strides, padding, kernel_size, dilations
    windows = deformable_offsets(x, offsets, *geometry, "NCHW", deformable_groups, modulated)
    return convolve(windows, weight, bias, kernel_size, "valid", 0, 1, groups)
