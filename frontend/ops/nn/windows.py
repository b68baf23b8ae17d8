"""Sliding windows: the convolution and the pools on which those in `neural` are built."""

import math
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError
from ....ir.primitives.movement import Padding
from ....ir.types import BOOL, FLOATS, I64, NUMBERS, Shape, extremes
from ...tensor import Tensor, apply, composite, constant
from ..arguments import as_ints, need_rank, one_of, per_axis, positive, require
from ..arithmetic import select
from ..calling import Matching
from ..operator import Random, Sample, basic_operator
from ..reduce.reductions import reduce_mean, reduce_sum
from ..shape.creation import ones
from ..shape.shapes import reshape
from ..shape.slices import padded
from .channels import per_channel

IMAGE = Random(2, 6, 9, 10)


def explicit_padding(pad_mode: str, padding: Any, rank: int) -> Padding:
    """From one width, one for each spatial axis, or two for each."""
    mode, widths = one_of(pad_mode, ("same", "valid", "pad"), "pad_mode"), as_ints(padding, "padding")
    if len(widths) not in (1, rank, 2 * rank) or min(widths) < 0:
        raise ArgumentError(f"needs 1, {rank} or {2 * rank} widths of 0 or more as its padding, but got {padding}.")
    if mode != "pad" and any(widths):
        raise ArgumentError(
            f"needs a padding of 0 with pad_mode={pad_mode!r}, but got {padding}.", "Use pad_mode='pad'."
        )
    widths = tuple(width for width in widths for _ in range(2 * rank // len(widths)))
    return tuple(zip(widths[::2], widths[1::2], strict=True))


def mode_and_widths(padding: Any) -> tuple[str, Any]:
    """PyTorch's one argument for both."""
    return (one_of(padding, ("same", "valid"), "padding"), 0) if isinstance(padding, str) else ("pad", padding)


def window_padding(x: Tensor, pad_mode: str, padding: Any, window: Shape, strides: Shape, dilations: Shape) -> Padding:
    need_rank(x, len(window) + 2)
    explicit = explicit_padding(pad_mode, padding, len(window))
    if pad_mode.lower() != "same":
        return explicit
    axes = zip(x.shape[2:], window, strides, dilations, strict=True)
    totals = [max(0, (size - 1) // stride * stride + (taps - 1) * gap + 1 - size) for size, taps, stride, gap in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


def convolve(
    x: Tensor, w: Tensor, bias: Any, stride: Any, pad_mode: str, padding: Any, dilation: Any, groups: int
) -> Tensor:
    rank = w.ndim - 2
    strides, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    padding = window_padding(x, pad_mode, padding, w.shape[2:], strides, dilations)
    y = apply(prims.CONV, x, w, strides=strides, padding=padding, dilations=dilations, groups=positive(groups, "group"))
    if bias is None:
        return y
    geometry = {"strides": strides, "padding": padding, "dilations": dilations, "groups": groups}
    return composite("conv", y + per_channel(y, bias), x, w, bias, **geometry)


def _define_convolution(rank: int, *samples: Sample) -> Any:
    @basic_operator(f"Conv{rank}d! conv{rank}d", *samples, dtypes=FLOATS, wide=True)
    def convolution(
        input: Tensor,
        weight: Matching,
        bias: Any = None,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        need_rank(weight, rank + 2)
        return convolve(input, weight, bias, stride, pad_mode, padding, dilation, groups)

    return convolution


conv1d = _define_convolution(1, Sample(Random(2, 3, 30), Random(5, 3, 4), Random(5), 2, "same"))
conv2d = _define_convolution(
    2,
    Sample(IMAGE, Random(20, 6, 3, 3), Random(20), 2, "same"),
    Sample(IMAGE, Random(10, 3, 2, 3), None, 1, "pad", (1, 0, 2, 1), 2, 2),
    Sample(IMAGE, Random(6, 1, 3, 3), None, 1, "same", 0, 1, 6),
)
conv3d = _define_convolution(3, Sample(Random(1, 2, 4, 5, 6), Random(8, 2, 2, 3, 3), None, 1, "pad", 1))


def rounded_up(x: Tensor, padding: Padding, window: Shape, strides: Shape, dilations: Shape) -> Padding:
    """More padding at the end, for a last window that starts inside the input and overhangs."""
    result = []
    for size, (before, after), taps, stride, gap in zip(x.shape[2:], padding, window, strides, dilations, strict=True):
        room = before + size + after - (taps - 1) * gap - 1
        extra = -room % stride
        result.append((before, after + (extra if room + extra < before + size else 0)))
    return tuple(result)


def _pool(op: str, x: Tensor, padding: Padding, fill: float, window: Shape, strides: Shape, dilations: Shape) -> Tensor:
    x = padded(x, ((0, 0), (0, 0), *padding), value=fill)
    return apply(prims.POOL, x, op=op, window=window, strides=strides, dilations=dilations)


@basic_operator(
    "MaxPool!", Sample(IMAGE, (3, 3), 2, "same"), Sample(IMAGE, (2, 3), 2, "pad", 1, 2, True), dtypes=NUMBERS
)
def max_pool(
    x: Tensor, window: Any, stride: Any, pad_mode: str, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    geometry = window, per_axis(stride, len(window), "stride"), per_axis(dilation, len(window), "dilation")
    padding = window_padding(x, pad_mode, padding, *geometry)
    padding = rounded_up(x, padding, *geometry) if ceil_mode else padding
    result = _pool("maximum", x, padding, extremes(x.dtype.numpy)[0], *geometry)
    return composite("max_pool", result, x, padding=padding, geometry=tuple(map(tuple, geometry)))


@basic_operator(
    "AvgPool!", Sample(IMAGE, (3, 3), 2, "same"), Sample(IMAGE, (3, 2), 2, "pad", 1, True), dtypes=FLOATS, wide=True
)
def avg_pool(
    x: Tensor,
    window: Any,
    stride: Any,
    pad_mode: str,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Tensor:
    """The padding of `pad_mode="same"`, and any overhang, never count."""
    geometry = window, per_axis(stride, len(window), "stride"), (1,) * len(window)
    padding = window_padding(x, pad_mode, padding, *geometry)
    whole = rounded_up(x, padding, *geometry) if ceil_mode else padding
    sums = _pool("add", x, whole, 0, *geometry)
    counted = padding if count_include_pad and pad_mode.lower() == "pad" else ((0, 0),) * len(window)
    if divisor or whole == counted:
        result = sums / (divisor or math.prod(window))
    else:
        cells = ones((1, 1, *(size + sum(pair) for size, pair in zip(x.shape[2:], counted, strict=True))), x.dtype)
        rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(whole, counted, strict=True))
        result = sums / apply(prims.COPY, _pool("add", cells, rest, 0, *geometry))
    attrs = {"padding": whole, "counted": counted, "geometry": tuple(map(tuple, geometry))}
    return result if divisor else composite("avg_pool", result, x, **attrs)


def adaptive_bins(x: Tensor, output_size: Any, rank: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of the last `rank` axes, where its bins start and end. A size of None keeps the axis as it is."""
    need_rank(x, rank + 1, rank + 2)
    wanted = output_size.tolist() if isinstance(output_size, Tensor) else output_size
    wanted, sizes = wanted if isinstance(wanted, tuple | list) else (wanted,) * rank, x.shape[-rank:]
    require(len(wanted) == rank, f"one output size, or {rank}, but got {output_size}")
    counts = [size if n is None else positive(n, "output_size") for n, size in zip(wanted, sizes, strict=True)]
    edges = [np.arange(count + 1) * size for count, size in zip(counts, sizes, strict=True)]
    return [(each[:-1] // count, -(-each[1:] // count)) for each, count in zip(edges, counts, strict=True)]


def adaptive_avg_pool(x: Tensor, output_size: Any, rank: int) -> Tensor:
    if not isinstance(output_size, Tensor) and output_size in (1, (1,) * rank, [1] * rank):  # for any size of x
        need_rank(x, rank + 1, rank + 2)
        return reduce_mean(x, range(-rank, 0), keep_dims=True)
    bins, lead = adaptive_bins(x, output_size, rank), x.shape[:-rank]
    cuts = [(len(starts), size // len(starts)) for (starts, _), size in zip(bins, x.shape[-rank:], strict=True)]
    if tuple(map(math.prod, cuts)) == x.shape[-rank:]:
        return reduce_mean(reshape(x, sum(cuts, lead)), range(1 - 2 * rank, 0, 2))
    for axis, (starts, ends) in enumerate(bins, len(lead)):
        taps, later = starts[:, None] + np.arange(max(ends - starts)), (1,) * (x.ndim - axis - 1)
        inside = constant((taps < ends[:, None]).reshape(taps.shape + later), BOOL)
        taken = apply(prims.GATHER, x, constant(taps.clip(max=x.shape[axis] - 1), I64), axis=axis)
        counts = constant((ends - starts).reshape(-1, *later), x.dtype.numpy)
        x = reduce_sum(select(inside, taken, 0), axis + 1) / counts
    return x


def _define_adaptive_average(rank: int, *samples: Sample) -> Any:
    @basic_operator(
        f"adaptive_avg_pool{rank}d" + (f" AdaptiveAvgPool{rank}D" if rank > 1 else ""),
        *samples,
        dtypes=FLOATS,
        wide=True,
    )
    def body(input: Tensor, *, output_size: Any) -> Tensor:
        return adaptive_avg_pool(input, output_size, rank)

    return body


adaptive_avg_pool1d = _define_adaptive_average(1, Sample(Random(2, 3, 10), 4))
adaptive_avg_pool2d = _define_adaptive_average(2, Sample(IMAGE, 1), Sample(IMAGE, (4, None)))
adaptive_avg_pool3d = _define_adaptive_average(3, Sample(IMAGE, (2, 3, 5)))
