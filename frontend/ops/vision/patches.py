"""Operators that cut an image into patches, or move its pixels between channels."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.primitives.checks import window_counts
from ....ir.types import FLOATS, NUMBERS
from ...tensor import Tensor, apply
from ..arguments import need_rank, need_shape, one_of, per_axis, positive
from ..calling import Matching
from ..nn.channels import channels_first, in_format, is_channels_last
from ..nn.windows import window_padding
from ..operator import Random, Sample, operator
from ..pullbacks import pulled_back
from ..reduce.reductions import reduce_max
from ..shape.creation import positions, zeros
from ..shape.shapes import reshape, swapaxes, transpose
from ..shape.slices import padded

IMAGE = Random(2, 4, 6, 6)


def patches(
    x: Tensor, kernel_size: Any, stride: Any, dilation: Any, pad_mode: str, padding: Any = 0, fill: float = 0
) -> Tensor:
    """[batch, channels, window's rows, window's columns, rows, columns]"""
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    geometry = [per_axis(value, 2, name) for name, value in given.items()]
    x = padded(x, ((0, 0), (0, 0), *window_padding(x, pad_mode, padding, *geometry)), value=fill)
    counts = window_counts(x.ir_type, x.shape[2:], *geometry)
    for axis, count, taps, step, gap in zip((2, 4), counts, *geometry, strict=True):
        x = apply(prims.GATHER, x, positions(taps, 0, 2) * gap + positions(count, 1, 2) * step, axis=axis)
    return swapaxes(x, 3, 4)


@operator("Im2Col", Sample(IMAGE, ksizes=2, strides=2))
def im2col(x: Tensor, *, ksizes: Any, strides: Any = 1, dilations: Any = 1, pads: Any = 0) -> Tensor:
    cut = patches(x, ksizes, strides, dilations, "pad", pads)
    return reshape(cut, (*cut.shape[:2], math.prod(cut.shape[2:4]), math.prod(cut.shape[4:])))


@operator("unfold .unfold", Sample(IMAGE, (2, 3), 2, 1, 2))
def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    return im2col(input, kernel_size, stride, dilation, padding).flatten(1, 2)


@operator("Col2Im col2im .col2im", Sample(Random(2, 3, 4, 12), (4, 5), kernel_size=2), dtypes=NUMBERS, wide=True)
def col2im(
    x: Tensor, output_size: Any, *, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    """Puts patches back, and adds where they overlap."""
    need_rank(x, 4)

    def cut(image: Tensor) -> Tensor:
        result = im2col(image, kernel_size, stride, dilation, padding)
        need_shape(x, result.shape, "patches")
        return result

    return pulled_back(cut, x, zeros((*x.shape[:2], *per_axis(output_size, 2, "output_size")), x.dtype))[0]


@operator("fold .fold", Sample(Random(2, 8, 9), (4, 4), 2, 1, 1, 2), dtypes=NUMBERS)
def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    need_rank(input, 3)
    cut = reshape(input, (input.shape[0], -1, math.prod(per_axis(kernel_size, 2, "kernel_size")), input.shape[2]))
    return col2im(cut, output_size, kernel_size, dilation, padding, stride)


@operator("ExtractImagePatches", Sample(IMAGE, ksizes=(1, 1, 2, 3), strides=2, rates=1, padding="same"))
def extract_image_patches(x: Tensor, *, ksizes: Any, strides: Any, rates: Any, padding: str = "valid") -> Tensor:
    """The channels of the result go by the window's row, its column, and then the input's channel."""
    cut = patches(x, ksizes, strides, rates, one_of(padding, ("same", "valid"), "padding"))
    return transpose(cut, (0, 2, 3, 1, 4, 5)).flatten(1, 3)


@operator("Dilation2D", Sample(IMAGE, Random(4, 2, 3), stride=1, dilation=1), dtypes=FLOATS)
def dilation2d(
    x: Tensor, filter: Matching, *, stride: Any, dilation: Any, pad_mode: str = "SAME", data_format: str = "NCHW"
) -> Tensor:
    """The morphological dilation: a convolution of each channel with maximum for sum, and sum for product."""
    need_rank(x, 4)
    x = channels_first(x, data_format)
    filter = transpose(filter, (2, 0, 1)) if is_channels_last(data_format) else filter
    need_shape(filter, (x.shape[1], None, None), "a filter")
    cut = patches(x, filter.shape[1:], stride, dilation, one_of(pad_mode, ("same", "valid"), "pad_mode"), 0, -math.inf)
    return in_format(reduce_max(cut + filter[..., None, None], (2, 3)), data_format)


def _divided(x: Tensor, axis: int, factor: int) -> int:
    if x.ndim < 3 or x.shape[axis] % factor:
        raise ShapeError(f"needs 3 axes or more, and a multiple of {factor} on axis {axis}, but got {x.ir_type}.")
    return x.shape[axis] // factor


@operator("pixel_shuffle", Sample(IMAGE, 2))
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    n = positive(upscale_factor, "upscale_factor")
    channels, (*lead, _, height, width) = _divided(input, -3, n * n), input.shape
    blocks = reshape(input, (math.prod(lead) * channels, n, n, height, width))
    return reshape(transpose(blocks, (0, 3, 1, 4, 2)), (*lead, channels, height * n, width * n))


@operator("pixel_unshuffle", Sample(IMAGE, 3))
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    n = positive(downscale_factor, "downscale_factor")
    height, width, (*lead, channels, _, _) = _divided(input, -2, n), _divided(input, -1, n), input.shape
    blocks = reshape(input, (math.prod(lead) * channels, height, n, width, n))
    return reshape(transpose(blocks, (0, 2, 4, 1, 3)), (*lead, channels * n * n, height, width))


@operator("channel_shuffle", Sample(IMAGE, 2))
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    grouped = reshape(x, (x.shape[0], groups, _divided(x, 1, positive(groups, "group")), *x.shape[2:]))
    return reshape(swapaxes(grouped, 1, 2), x.shape)


@operator("ChannelShuffle", Sample(IMAGE, group=2))
def channel_shuffle_class(x: Tensor, *, group: int) -> Tensor:
    return channel_shuffle(x, group)
