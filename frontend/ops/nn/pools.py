"""The functions and classes of pooling, and the pools that say where each maximum is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.primitives.checks import window_counts
from ....ir.primitives.movement import padded_shape
from ....ir.types import FLOATS, I32, I64, NUMBERS
from ...dtype import int64, to_numpy
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_ints, need_rank, need_shape, one_of, per_axis, require
from ..arithmetic import equal, isnan, select
from ..index.gathers import checked, from_rows, row_starts
from ..operator import Operator, Random, Sample, operator
from ..reduce.reductions import reduce
from ..shape.creation import positions, zeros
from ..shape.shapes import reshape
from .channels import channels_first, in_format, on_batch
from .windows import adaptive_bins, avg_pool, explicit_padding, max_pool, rounded_up, window_padding

INPUTS = {1: Random(2, 3, 11), 2: Random(2, 3, 6, 7), 3: Random(1, 2, 4, 5, 6)}


def maxima(x: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The first maximum of each window, and its position in the flattened last axes, which the windows slide over.

    For each of those axes, `windows` has the positions [1, or the other axes flattened; windows; taps].
    """
    rank = len(windows)
    lead, space = x.shape[:-rank], x.shape[-rank:]
    rows, places = reshape(x, (math.prod(lead), math.prod(space))), constant(0, I64)
    for axis, each in enumerate(windows):
        shape = (each.shape[0], *(1, 1) * axis, *each.shape[1:], *(1, 1) * (rank - axis - 1))
        places = places * space[axis] + reshape(each, shape)
    values, taps = from_rows(rows, places), range(2, 2 * rank + 1, 2)
    is_best = equal(values, reduce("maximum", values, taps, True)) | isnan(values)
    first = reduce("minimum", select(is_best, places, rows.shape[1]), taps, False)
    return reshape(from_rows(rows, first), lead + first.shape[1:]), reshape(first, lead + first.shape[1:])


def max_pool_with_indices(
    x: Tensor, window: Any, stride: Any, pad_mode: str, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """As `max_pool`. An index counts within one channel of one image."""
    geometry = window, per_axis(stride, len(window), "stride"), per_axis(dilation, len(window), "dilation")
    padding = window_padding(x, pad_mode, padding, *geometry)
    padding = rounded_up(x, padding, *geometry) if ceil_mode else padding
    counts, windows = window_counts(x.ir_type, padded_shape(x.ir_type, x.shape[2:], padding), *geometry), []
    for size, count, (before, _), taps, step, gap in zip(x.shape[2:], counts, padding, *geometry, strict=True):
        places = np.add.outer(np.arange(count) * step - before, np.arange(taps) * gap)
        inside = (places >= 0) & (places < size)
        require(bool(inside.any(1).all()), f"every window to touch the input, but got a padding of {padding}")
        # A tap in the padding repeats one that is not, which leaves the maximum as it is.
        windows.append(constant([np.where(inside, places, np.where(inside, places, 0).max(1, keepdims=True))], I64))
    return maxima(x, windows)


def _define_functions(rank: int) -> tuple[Operator, ...]:
    x = INPUTS[rank]

    @operator(f"avg_pool{rank}d", Sample(x, 3, 2, 1), dtypes=FLOATS)
    def average(
        input_x: Tensor,
        kernel_size: Any = 1,
        stride: Any = 1,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = 0,
    ) -> Tensor:
        need_rank(input_x, rank + 1, rank + 2)
        window, options = per_axis(kernel_size, rank, "kernel_size"), (ceil_mode, count_include_pad, divisor_override)
        return on_batch(lambda x: avg_pool(x, window, stride or window, "pad", padding, *options), input_x, rank)

    @operator(f"adaptive_max_pool{rank}d", Sample(x, 3, True), dtypes=NUMBERS)
    def adaptive(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        bins = adaptive_bins(input, output_size, rank)
        taps = [np.minimum(starts[:, None] + np.arange(max(ends - starts)), ends[:, None] - 1) for starts, ends in bins]
        values, indices = maxima(input, [constant([each], I64) for each in taps])
        return (values, as_dtype(indices, I32 if rank == 3 else I64)) if return_indices else values

    places = Random(*x.shape, dtype=I64, low=0, high=20)

    @operator(f"max_unpool{rank}d", Sample(x, places, 2), dtypes=NUMBERS)
    def unpool(
        x: Tensor, indices: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, output_size: Any = None
    ) -> Tensor:
        need_rank(x, rank + 1, rank + 2)
        need_shape(indices, x.shape, "indices")
        window, lead = per_axis(kernel_size, rank, "kernel_size"), x.shape[:-rank]
        strides = per_axis(stride, rank, "stride") if any(as_ints(stride or 0, "stride")) else window
        axes = zip(x.shape[-rank:], window, strides, explicit_padding("pad", padding, rank), strict=True)
        least = tuple((size - 1) * step + taps - sum(pair) for size, taps, step, pair in axes)
        space = as_ints(output_size or least, "output_size")[-rank:]
        if len(space) != rank or any(abs(a - b) > step for a, b, step in zip(space, least, strides, strict=True)):
            raise ShapeError(f"needs an output_size within a stride of {least}, but got {output_size}.")
        rows, width = math.prod(lead), math.prod(space)
        columns = reshape(checked(indices, width, from_end=False), (rows, math.prod(x.shape[-rank:])))
        targets, blank = reshape(columns + row_starts(rows, width, 2), x.size), zeros(lead + space, x.dtype)
        return apply(prims.SCATTER, blank, targets, reshape(x, x.size), depth=x.ndim, op="set")

    return average, adaptive, unpool


avg_pool1d, adaptive_max_pool1d, max_unpool1d = _define_functions(1)
avg_pool2d, adaptive_max_pool2d, max_unpool2d = _define_functions(2)
avg_pool3d, adaptive_max_pool3d, max_unpool3d = _define_functions(3)


def _max_pool(x: Tensor, rank: int, kernel_size: Any, stride: Any, *options: Any, with_indices: bool) -> Any:
    need_rank(x, rank + 1, rank + 2)
    window, pool = per_axis(kernel_size, rank, "kernel_size"), max_pool_with_indices if with_indices else max_pool
    return on_batch(lambda batch: pool(batch, window, stride or window, "pad", *options), x, rank)


@operator("max_pool2d", Sample(INPUTS[2], 3, 2, 1, 1, True), dtypes=NUMBERS)
def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    return _max_pool(x, 2, kernel_size, stride, padding, dilation, ceil_mode, with_indices=return_indices)


@operator("max_pool3d", Sample(INPUTS[3], 2), dtypes=NUMBERS)
def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return _max_pool(x, 3, kernel_size, stride, padding, dilation, ceil_mode, with_indices=return_indices)


def _define_power_pool(rank: int) -> Operator:
    @operator(f"lp_pool{rank}d", Sample(INPUTS[rank], 2, 3), dtypes=FLOATS, wide=True)
    def body(x: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False) -> Tensor:
        require(norm_type != 0, "a norm_type other than 0")
        if norm_type == math.inf:
            return _max_pool(x, rank, kernel_size, stride, 0, 1, ceil_mode, with_indices=False)
        need_rank(x, rank + 1, rank + 2)
        window = per_axis(kernel_size, rank, "kernel_size")
        means = on_batch(lambda x: avg_pool(x**norm_type, window, stride or window, "valid", 0, ceil_mode), x, rank)
        return (means * math.prod(window)) ** (1 / norm_type)

    return body


lp_pool1d, lp_pool2d = _define_power_pool(1), _define_power_pool(2)


def _define_class(name: str, pool: Operator) -> Operator:
    @operator(name, Sample(INPUTS[2], kernel_size=2, strides=2), dtypes=pool.dtypes)
    def body(
        x: Tensor, *, kernel_size: Any = 1, strides: Any = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> Tensor:
        window, mode = per_axis(kernel_size, 2, "kernel_size"), one_of(pad_mode, ("same", "valid"), "pad_mode")
        return in_format(pool(channels_first(x, data_format), window, strides, mode), data_format)

    return body


max_pool_class, avg_pool_class = _define_class("MaxPool", max_pool), _define_class("AvgPool", avg_pool)


@operator("MaxPool3D", Sample(INPUTS[3], kernel_size=2, pad_mode="same"), dtypes=NUMBERS)
def max_pool3d_class(
    x: Tensor,
    *,
    kernel_size: Any = 1,
    strides: Any = 1,
    pad_mode: str = "VALID",
    pad_list: Any = 0,
    ceil_mode: Any = None,
    data_format: str = "NCDHW",
) -> Tensor:
    x, window = channels_first(x, data_format), per_axis(kernel_size, 3, "kernel_size")
    return in_format(max_pool(x, window, strides, pad_mode, pad_list, 1, bool(ceil_mode)), data_format)


@operator("AvgPool3D", Sample(INPUTS[3], kernel_size=2), dtypes=FLOATS)
def avg_pool3d_class(
    x: Tensor,
    *,
    kernel_size: Any = 1,
    strides: Any = 1,
    pad_mode: str = "valid",
    pad: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    data_format: str = "NCDHW",
) -> Tensor:
    x, window = channels_first(x, data_format), per_axis(kernel_size, 3, "kernel_size")
    widths = window_padding(x, pad_mode, pad, window, per_axis(strides, 3, "strides"), (1, 1, 1))  # "same" counts too
    result = avg_pool(x, window, strides, "pad", sum(widths, ()), ceil_mode, count_include_pad, divisor_override)
    return in_format(result, data_format)


@operator("MaxPoolWithArgmax", Sample(INPUTS[2], kernel_size=2, strides=2), dtypes=NUMBERS)
def max_pool_with_argmax(
    x: Tensor, *, kernel_size: Any = 1, strides: Any = 1, pad_mode: str = "valid", data_format: str = "NCHW"
) -> tuple[Tensor, Tensor]:
    """An index counts through all channels of one image, in the order NCHW."""
    x, mode = channels_first(x, data_format), one_of(pad_mode, ("same", "valid"), "pad_mode")
    values, indices = max_pool_with_indices(x, per_axis(kernel_size, 2, "kernel_size"), strides, mode)
    indices = as_dtype(indices + positions(x.shape[1], 1, 4) * math.prod(x.shape[2:]), I32)
    return in_format(values, data_format), in_format(indices, data_format)


@operator("MaxPoolWithArgmaxV2", Sample(INPUTS[2], kernel_size=2), dtypes=NUMBERS)
def max_pool_with_argmax_v2(
    x: Tensor,
    *,
    kernel_size: Any,
    strides: Any = None,
    pads: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    argmax_type: Any = int64,
) -> tuple[Tensor, Tensor]:
    values, indices = max_pool2d(x, kernel_size, strides, pads, dilation, True, ceil_mode)
    return values, as_dtype(indices, to_numpy(argmax_type))


@operator("MaxPool3DWithArgmax", Sample(INPUTS[3], ksize=2, strides=2, pads=0), dtypes=NUMBERS)
def max_pool3d_with_argmax(
    x: Tensor,
    *,
    ksize: Any,
    strides: Any,
    pads: Any,
    dilation: Any = 1,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    argmax_type: Any = int64,
) -> tuple[Tensor, Tensor]:
    values, indices = max_pool3d(channels_first(x, data_format), ksize, strides, pads, dilation, ceil_mode, True)
    return in_format(values, data_format), in_format(as_dtype(indices, to_numpy(argmax_type)), data_format)


@operator("AdaptiveMaxPool2D", Sample(INPUTS[2], output_size=(2, None)), dtypes=NUMBERS)
def adaptive_max_pool2d_class(input: Tensor, *, output_size: Any) -> tuple[Tensor, Tensor]:
    return adaptive_max_pool2d(input, output_size, True)


@operator("AdaptiveMaxPool3D", Sample(INPUTS[3], (2, 2, 3)), dtypes=NUMBERS)
def adaptive_max_pool3d_class(x: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
    return adaptive_max_pool3d(x, output_size, True)


def _define_unpool_class(rank: int, layout: str, unpool: Operator) -> None:
    @operator(f"MaxUnpool{rank}D", Sample(*unpool.samples[0].args[:2], ksize=2), dtypes=NUMBERS)
    def body(
        x: Tensor,
        argmax: Tensor,
        *,
        ksize: Any,
        strides: Any = 0,
        pads: Any = 0,
        output_shape: Any = (),
        data_format: str = layout,
    ) -> Tensor:
        space = output_shape if data_format == layout else output_shape[:-1]
        operands = channels_first(x, data_format), channels_first(argmax, data_format)
        return in_format(unpool(*operands, ksize, strides, pads, space), data_format)


_define_unpool_class(2, "NCHW", max_unpool2d)
_define_unpool_class(3, "NCDHW", max_unpool3d)
