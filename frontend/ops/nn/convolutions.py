"""The classes of convolutions, and their transposes, which are their gradients for the input."""

from typing import Any

from ....ir.errors import ShapeError
from ....ir.types import FLOATS, Shape
from ...tensor import Tensor, composite
from ..arguments import as_ints, need_rank, one_of, only_default, per_axis, positive, require
from ..calling import Matching, Positive
from ..operator import Operator, Random, Sample, operator
from ..pullbacks import pulled_back
from ..shape.creation import zeros
from ..shape.shapes import reshape, swapaxes
from ..shape.slices import padded
from .channels import affine, channels_first, in_format, is_channels_last, on_batch
from .windows import convolve, explicit_padding, window_padding

IMAGE, FILTERS, RESULT = Random(2, 4, 7, 8), Random(6, 4, 3, 3), Random(2, 6, 5, 6)
VOLUME, CUBES = Random(1, 2, 3, 4, 5), Random(2, 2, 2, 2, 2)


def _steps(value: Any, rank: int, what: str, data_format: str) -> Shape:
    """A stride or dilation for every axis may also follow the order of a format with the channels last."""
    sizes = as_ints(value, what)
    follows = is_channels_last(data_format) and len(sizes) == rank + 2 and sizes[0] == sizes[-1] == 1
    return per_axis(sizes[1:-1] if follows else sizes, rank, what)


def _define_class(rank: int, layout: str, *samples: Sample) -> Operator:
    @operator(f"Conv{rank}D", *samples, dtypes=FLOATS, wide=True)
    def body(
        x: Tensor,
        weight: Matching,
        bias: Any = None,
        *,
        out_channel: Positive,
        kernel_size: Any,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = layout,
    ) -> Tensor:
        """The weights have their channels where the input has."""
        only_default(mode=(mode, 1))
        x, weight = channels_first(x, data_format), channels_first(weight, data_format)
        if weight.shape[:1] + weight.shape[2:] != (out_channel, *per_axis(kernel_size, rank, "kernel_size")):
            raise ShapeError(f"has {out_channel=} and {kernel_size=}, which do not match the weights {weight.ir_type}.")
        stride, dilation = _steps(stride, rank, "stride", data_format), _steps(dilation, rank, "dilation", data_format)
        return in_format(convolve(x, weight, bias, stride, pad_mode, pad, dilation, group), data_format)

    return body


conv2d_class = _define_class(
    2, "NCHW", Sample(Random(2, 7, 8, 3), Random(6, 3, 3, 3), out_channel=6, kernel_size=3, data_format="NHWC")
)
_define_class(3, "NCDHW", Sample(VOLUME, CUBES, out_channel=2, kernel_size=2))


@operator(
    "DepthwiseConv2dNative", Sample(IMAGE, Random(2, 4, 3, 3), channel_multiplier=2, kernel_size=3), dtypes=FLOATS
)
def depthwise_conv2d(
    x: Tensor,
    weight: Matching,
    *,
    channel_multiplier: int,
    kernel_size: Any,
    mode: int = 3,
    pad_mode: str = "valid",
    pad: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
) -> Tensor:
    """The weights are [multiplier, channels, height, width]."""
    only_default(mode=(mode, 3), group=(group, 1))
    need_rank(x, 4)
    if weight.shape != (expected := (channel_multiplier, x.shape[1], *per_axis(kernel_size, 2, "kernel_size"))):
        raise ShapeError(f"needs weights of shape {expected} for {x.ir_type}, but got {weight.ir_type}.")
    filters = reshape(swapaxes(weight, 0, 1), (-1, 1, *expected[2:]))
    return convolve(x, filters, None, stride, pad_mode, pad, dilation, x.shape[1])


@operator(
    "ConvTranspose!",
    Sample(RESULT, Random(6, 2, 4, 2), None, 2, "same"),
    Sample(RESULT, Random(6, 2, 3, 3), Random(4), 2, "pad", 1, 1, 2, 1),
    dtypes=FLOATS,
    wide=True,
)
def conv_transpose(
    x: Tensor,
    weight: Matching,
    bias: Any = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Tensor:
    """In any number of dimensions. The weights are [channels of x, channels of the result / groups, *window]."""
    if x.ndim != weight.ndim or x.ndim < 3 or x.shape[1] != weight.shape[0]:
        raise ShapeError(f"needs weights with a row for each channel of {x.ir_type}, but got {weight.ir_type}.")
    rank, mode = x.ndim - 2, one_of(pad_mode, ("same", "valid", "pad"), "pad_mode")
    strides, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    widths = explicit_padding(pad_mode, padding, rank)
    extras = [after for _, after in explicit_padding(pad_mode, as_ints(output_padding, "padding")[-rank:], rank)]
    sizes, overhang = [], [(0, 0), (0, 0)]
    axes = zip(x.shape[2:], weight.shape[2:], strides, dilations, widths, extras, strict=True)
    for size, taps, step, gap, pair, extra in axes:
        require(extra < max(step, gap), f"an output_padding below the stride or the dilation, but got {output_padding}")
        whole = (size - 1) * step + (taps - 1) * gap + 1
        sizes.append({"same": size * step, "valid": max(whole, size * step)}.get(mode, whole - sum(pair) + extra))
        overhang.append((0, extra // step))  # results that the convolution of so large an input would have too
    if min(sizes) < 1:
        raise ShapeError(f"would give sizes of {tuple(sizes)} for {x.ir_type}: the padding is too wide.")
    require(x.shape[1] % positive(groups, "group") == 0, f"channels that make {groups} groups, but got {x.ir_type}")
    blank = zeros((x.shape[0], weight.shape[1] * groups, *sizes), x.dtype)
    extended = padded(x, overhang) if any(map(any, overhang)) else x
    options = strides, mode, padding, dilations, groups
    (result,) = pulled_back(lambda image: convolve(image, weight, None, *options), extended, blank)
    cropped = window_padding(blank, mode, padding, weight.shape[2:], strides, dilations)
    geometry = {"strides": strides, "starts": tuple(pair[0] for pair in cropped), "dilations": dilations}
    return composite("conv_transpose", affine(result, None, bias), x, weight, bias, groups=groups, **geometry)


@operator("conv_transpose2d", Sample(RESULT, FILTERS), dtypes=FLOATS)
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    need_rank(input, 3, 4)
    options = stride, "pad", padding, dilation, groups, output_padding
    return on_batch(lambda batch: conv_transpose(batch, weight, bias, *options), input, 2)


@operator("conv3d_transpose", Sample(VOLUME, CUBES), dtypes=FLOATS)
def conv3d_transpose(
    inputs: Tensor,
    weight: Tensor,
    pad_mode: str = "valid",
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    output_padding: Any = 0,
) -> Tensor:
    need_rank(inputs, 5)
    return conv_transpose(inputs, weight, None, stride, pad_mode, padding, dilation, group, output_padding)


@operator("Conv3DTranspose", Sample(VOLUME, CUBES, in_channel=2, out_channel=2, kernel_size=2), dtypes=FLOATS)
def conv3d_transpose_class(
    dout: Tensor,
    weight: Tensor,
    bias: Any = None,
    *,
    in_channel: int,
    out_channel: Positive,
    kernel_size: Any,
    mode: int = 1,
    pad_mode: str = "valid",
    pad: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    output_padding: Any = 0,
    data_format: str = "NCDHW",
) -> Tensor:
    only_default(mode=(mode, 1), data_format=(data_format, "NCDHW"))
    expected = (in_channel, out_channel // positive(group, "group"), *per_axis(kernel_size, 3, "kernel_size"))
    if weight.shape != expected:
        raise ShapeError(f"needs weights of shape {expected}, but got {weight.ir_type}.")
    return conv_transpose(dout, weight, bias, stride, pad_mode, pad, dilation, group, output_padding)


def _define_gradient(spellings: str, forward: Operator, layout: str, for_weight: bool, sample: Sample) -> None:
    @operator(spellings, sample, dtypes=FLOATS, wide=True)
    def body(
        dout: Tensor,
        other: Matching,
        shape: Any,
        *,
        out_channel: Positive,
        kernel_size: Any,
        pad_mode: str = "valid",
        pad: Any = 0,
        pad_list: Any = None,
        mode: int = 1,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = layout,
    ) -> Tensor:
        """The gradient for the operand of this shape, given the other. A `pad_list` that is not 0 is the padding.

        `out_channel` and `kernel_size` have no effect: the weights' shape tells both.
        """
        if pad_list is not None and any(as_ints(pad_list, "pad_list")):
            pad_mode, pad = "pad", pad_list

        def convolution(own: Tensor) -> Tensor:
            operands = (other, own) if for_weight else (own, other)
            filters, _, *window = channels_first(operands[1], data_format).shape
            return forward(*operands, None, filters, window, mode, pad_mode, pad, stride, dilation, group, data_format)

        return pulled_back(convolution, dout, zeros(shape, dout.dtype))[0]


for _spellings, _other, _own in (
    ("Conv2DBackpropInput Conv2DTranspose", FILTERS, IMAGE),
    ("Conv2DBackpropFilter", IMAGE, FILTERS),
):
    _sample = Sample(RESULT, _other, _own.shape, out_channel=6, kernel_size=3)
    _define_gradient(_spellings, conv2d_class, "NCHW", _own is FILTERS, _sample)
