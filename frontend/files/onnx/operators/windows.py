"""Convolutions and pools."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .....ir import primitives as prims
from .....ir.errors import ShapeError, UnsupportedError
from .....ir.primitives.movement import Padding
from .....ir.types import I64, Shape, extremes
from ....ops.arguments import need_rank, need_shape, per_axis, positive, require
from ....ops.index.gathers import checked, row_starts
from ....ops.index.scatters import scattered
from ....ops.nn.channels import affine
from ....ops.nn.convolutions import conv_transpose
from ....ops.nn.pools import max_pool_with_indices
from ....ops.nn.windows import rounded_up
from ....ops.reduce.reductions import reduce_max, reduce_mean, reduce_sum
from ....ops.shape.creation import ones, positions, zeros
from ....ops.shape.shapes import reshape
from ....tensor import Tensor, apply, constant
from ....tracing.symbolic_sizes import larger
from ..known import numbers, sizes_of
from ..table import choice, entry
from .shapes import with_size

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Geometry(NamedTuple):
    padding: Padding
    window: Shape
    strides: Shape
    dilations: Shape

    @staticmethod
    def of(x: Tensor, window: Any, strides: Any, dilations: Any, pads: Any, auto_pad: str) -> "Geometry":
        need_rank(x, (rank := len(window)) + 2)
        strides, dilations = _steps(strides, rank, "strides"), _steps(dilations, rank, "dilations")
        padding = _pairs(pads, rank, auto_pad)
        if auto_pad.startswith("SAME"):
            axes = zip(x.shape[2:], window, strides, dilations, strict=True)
            totals = [(size - 1) // step * step + (taps - 1) * gap + 1 - size for size, taps, step, gap in axes]
            padding = tuple(_halves(larger(total, 0), auto_pad) for total in totals)
        return Geometry(padding, tuple(window), strides, dilations)

    def rounded_up(self, x: Tensor, ceil_mode: int) -> "Geometry":
        return self._replace(padding=rounded_up(x, *self)) if ceil_mode else self

    def pool(self, op: str, x: Tensor, fill: Any = 0) -> Tensor:
        x = apply(prims.PAD, x, constant(fill, x.dtype.numpy), padding=((0, 0), (0, 0), *self.padding))
        return apply(prims.POOL, x, op=op, window=self.window, strides=self.strides, dilations=self.dilations)


def _steps(given: Any, rank: int, what: str) -> Shape:
    require(not given or len(given) == rank, f"{rank} {what}, but got {given}")
    return per_axis(given or 1, rank, what)


def _pairs(pads: Any, rank: int, auto_pad: str = "NOTSET") -> Padding:
    pads = pads or (0,) * 2 * rank
    require(len(pads) == 2 * rank and min(pads) >= 0, f"{2 * rank} pads of 0 or more, but got {pads}")
    require(choice("auto_pad", auto_pad, _AUTO_PADS) == "NOTSET" or not any(pads), "pads or auto_pad, but not both")
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _window_of(w: Tensor, kernel_shape: Any) -> Shape:
    if w.ndim < 3 or (kernel_shape and kernel_shape != w.shape[2:]):
        given = f", with {kernel_shape=}" if kernel_shape else ""
        raise ShapeError(f"cannot take {w.ir_type} as its weights{given}.")
    return w.shape[2:]


@entry("Conv", wide=True)
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    padding, _, strides, dilations = Geometry.of(x, _window_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    x = with_size(x, 1, w.shape[1] * (groups := positive(group, "group")))
    return affine(
        apply(prims.CONV, x, w, strides=strides, padding=padding, dilations=dilations, groups=groups), None, bias
    )


@entry("ConvTranspose", wide=True)
def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    """With an `output_shape`, ONNX ignores the pads."""
    need_rank(x, (rank := len(window := _window_of(w, kernel_shape))) + 2)
    strides, dilations = _steps(strides, rank, "strides"), _steps(dilations, rank, "dilations")
    padding, extras = _pairs(pads, rank, auto_pad), output_padding or (0,) * rank
    beyond = ((0, 0),) * rank  # where the result is larger than all windows reach
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(x.shape[2:], window, strides, dilations, extras, strict=True))
        wanted = output_shape[-rank:] if output_shape else [size * step for size, _, step, _, _ in axes]
        reaches = [(size - 1) * step + (taps - 1) * gap + 1 + extra for size, taps, step, gap, extra in axes]
        totals = [reach - size for reach, size in zip(reaches, wanted, strict=True)]
        padding = tuple(_halves(larger(total, 0), auto_pad) for total in totals)
        beyond = tuple((0, larger(-total, 0)) for total in totals)
    widths = [width for pair in padding for width in pair]
    y = conv_transpose(with_size(x, 1, w.shape[0]), w, None, strides, "pad", widths, dilations, group, extras)
    return affine(apply(prims.PAD, y, constant(0, y.dtype.numpy), padding=((0, 0), (0, 0), *beyond)), None, bias)


@entry("Col2Im", wide=True)
def columns_to_image(
    x: Tensor, image_shape: Tensor, block_shape: Tensor, *, dilations: Any = None, pads: Any = None, strides: Any = None
) -> Tensor:
    space, window = sizes_of(image_shape), numbers(block_shape)
    need_rank(x, 3)
    shape = (x.shape[0], x.shape[1] // math.prod(window), *space)
    padding, *geometry = Geometry.of(zeros(shape, x.dtype), window, strides, dilations, pads, "NOTSET")
    # The axes are the planes, the taps and the windows. A tap in the padding goes to a spare element.
    rank, places, inside = len(space), constant(0, I64), True
    for axis, (size, (before, after), taps, step, gap) in enumerate(zip(space, padding, *geometry, strict=True)):
        count = (before + size + after - (taps - 1) * gap - 1) // step + 1
        own = positions(taps, axis, 2 * rank) * gap + positions(count, rank + axis, 2 * rank) * step - before
        places, inside = places * size + own, (own >= 0) & (own < size) & inside
    planes, area = shape[0] * shape[1], math.prod(space)
    places = (places - area) * inside + area + row_starts(planes, area + 1, 2 * rank + 1)
    sums = scattered("add", zeros((planes, area + 1), x.dtype), places, reshape(x, places.shape), 2)
    return reshape(sums[:, :area], shape)


@entry("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
    outputs: int,
) -> Any:
    geometry = Geometry.of(x, kernel_shape, strides, dilations, pads, auto_pad).rounded_up(x, ceil_mode)
    if outputs < 2:
        return geometry.pool("maximum", x, extremes(x.dtype.numpy)[0])
    widths, space = [width for pair in geometry.padding for width in pair], x.shape[2:]
    y, places = max_pool_with_indices(x, geometry.window, geometry.strides, "pad", widths, geometry.dilations)
    if choice("storage_order", storage_order, (0, 1)):
        digits = [places // math.prod(space[axis + 1 :]) % size for axis, size in enumerate(space)]
        places = sum(digit * math.prod(space[:axis]) for axis, digit in enumerate(digits))
    planes = row_starts(math.prod(x.shape[:2]), math.prod(space), 1)
    return y, places + reshape(planes, x.shape[:2] + (1,) * len(space))


@entry("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Any = None, *, kernel_shape: Any, pads: Any = None, strides: Any = None
) -> Tensor:
    need_shape(indices, x.shape, "indices")
    padding, window, strides, _ = Geometry.of(x, kernel_shape, strides, None, pads, "NOTSET")
    axes = zip(x.shape[2:], window, strides, padding, strict=True)
    shape = x.shape[:2] + tuple((size - 1) * step + taps - sum(pair) for size, taps, step, pair in axes)
    shape = shape if output_shape is None else sizes_of(output_shape)
    return scattered("update", zeros(shape, x.dtype), checked(indices, math.prod(shape), False), x, x.ndim)


@entry("AveragePool", wide=True)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    """What a last window overhangs never counts, as in PyTorch and ONNX Runtime."""
    geometry = Geometry.of(x, kernel_shape, strides, dilations, pads, auto_pad)
    whole = geometry.rounded_up(x, ceil_mode)
    if count_include_pad and max(geometry.dilations) > 1 and whole.padding != geometry.padding:
        hint = "ONNX and ONNX Runtime disagree on whether the overhang counts."
        raise UnsupportedError("does not support count_include_pad=1 for a dilated window that overhangs.", hint)
    counted = geometry.padding if count_include_pad else ((0, 0),) * len(kernel_shape)
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(whole.padding, counted, strict=True))
    if all(type(width) is int and not width for pair in rest for width in pair):
        return whole.pool("add", x) / math.prod(kernel_shape)
    cells = ones((1, 1, *(size + sum(pair) for size, pair in zip(x.shape[2:], counted, strict=True))), x.dtype)
    return whole.pool("add", x) / apply(prims.COPY, whole._replace(padding=rest).pool("add", cells))


def _norm(x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    return total(abs(x) ** positive(p, "p")) ** (1 / p)


@entry("LpPool", wide=True)
def norm_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    p: int = 2,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    geometry = Geometry.of(x, kernel_shape, strides, dilations, pads, auto_pad).rounded_up(x, ceil_mode)
    return _norm(x, p, lambda powers: geometry.pool("add", powers))


def _space(x: Tensor) -> range:
    require(x.ndim > 2, f"three axes or more, but got {x.ir_type}")
    return range(2, x.ndim)


@entry("GlobalAveragePool")
def global_average(x: Tensor) -> Tensor:
    return reduce_mean(x, _space(x), keep_dims=True)


@entry("GlobalMaxPool")
def global_maximum(x: Tensor) -> Tensor:
    return reduce_max(x, _space(x), keep_dims=True)


@entry("GlobalLpPool", wide=True)
def global_norm(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, lambda powers: reduce_sum(powers, _space(x), keep_dims=True))
