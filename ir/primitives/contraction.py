"""Matrix products and convolution.

`panel` changes no value. A pass sets it on the products that a tile will compute, to say that the second operand lies
in memory in panels of that many columns. The CPU's register tile needs narrow panels; on a GPU all columns are one.
Nor does `interleave`, which says that so many steps of the sum lie side by side there, for a dot product instruction.

`parts` has a number for each axis of the sum, and cuts it into so many. The result gets an axis in front for each, and
is not rounded to 16 bits. Only its sum over those axes is defined: which terms a part takes is up to the target.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import scalar
from ..conditions import sizes_differ
from ..errors import ChannelError, ShapeError
from ..index import At
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..sizes import divides
from ..types import COMPLEX, FLOATS, NUMBERS, Axes, DType, Fixed, Shape, TensorType, computed_as
from .checks import broadcast_dims, common_dtype, window_counts
from .im2col import convolve
from .movement import Padding, padded_shape
from .reduction import check_window_rank, window_position


def _product(a: Scalar, b: Scalar) -> Scalar:
    wide = computed_as(a.dtype)
    return scalar.make("mul", wide, scalar.cast(a, wide), scalar.cast(b, wide))


def check_panel(panel: int) -> None:
    if panel < 0:
        raise ShapeError(f"needs a panel of 0 or more columns, but got {panel}.")


def type_in_parts(whole: TensorType, parts: Axes, axes: int) -> TensorType:
    """`axes` counts those of the sum."""
    if not parts:
        return whole
    if len(parts) != axes or min(parts) < 1:
        raise ShapeError(f"needs {axes} positive numbers of parts, but got {parts}.")
    return TensorType(computed_as(whole.dtype), (*parts, *whole.shape))


def eager_in_parts(eager: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Makes an `eager` rule take `parts`. The first part has all the terms."""

    def with_parts(*operands: np.ndarray, parts: Axes = (), **attrs: Any) -> np.ndarray:
        if not parts:
            return eager(*operands, **attrs)
        whole = eager(*(each.astype(computed_as(each.dtype)) for each in operands), **attrs)
        result = np.zeros((*parts, *whole.shape), whole.dtype)
        result[(0,) * len(parts)] = whole
        return result

    return with_parts


def sum_of_products(
    dtype: DType, at: At, sizes: Shape, factors: Callable[[At], tuple[Scalar, Scalar]], parts: Axes
) -> Scalar:
    """Sums over `sizes`. The `parts` cut its first axes, and `at` starts with the number of a part along each."""
    runs = [-(-size // count) for size, count in zip(sizes, parts, strict=False)]

    def term(inner: At) -> Scalar:
        place = [part * run + step for part, run, step in zip(at, runs, inner, strict=False)]
        exists, pair = scalar.inside(place, sizes[: len(parts)]), factors((*place, *inner[len(parts) :]))
        return _product(*(scalar.where(exists, each, scalar.const(0, each.dtype)) for each in pair))

    return scalar.reduction("add", computed_as(dtype) if parts else dtype, at, (*runs, *sizes[len(parts) :]), term)


def _matmul_type(
    a: TensorType, b: TensorType, *, widens: bool = False, panel: Fixed = 0, interleave: Fixed = 1, parts: Axes = ()
) -> TensorType:
    check_panel(panel)
    factors = [each._replace(dtype=computed_as(each.dtype)) for each in (a, b)] if widens else [a, b]
    dtype = common_dtype(factors, NUMBERS + COMPLEX)
    if min(a.rank, b.rank) < 2:
        raise ShapeError(f"cannot multiply {a} by {b}: each needs two axes or more.")
    if a.shape[-1] != b.shape[-2]:
        message = f"cannot multiply {a} by {b}: inner sizes {a.shape[-1]} and {b.shape[-2]} differ."
        raise sizes_differ(message, a.shape[-1:], b.shape[-2:-1])
    if interleave < 1 or not divides(interleave, a.shape[-1]):
        raise ShapeError(f"cannot cut the rows of {a} into runs of {interleave}.")
    return type_in_parts(TensorType(dtype, (*broadcast_dims([a, b], skip_last=2), a.shape[-2], b.shape[-1])), parts, 1)


def _matmul(a: np.ndarray, b: np.ndarray, *, widens: bool = False, **layout: int) -> np.ndarray:
    if (wide := computed_as(a.dtype)) == a.dtype == b.dtype:
        return np.matmul(a, b)
    total = np.matmul(a.astype(wide), b.astype(wide))
    return total if widens else total.astype(a.dtype)


def _matmul_element(
    at: At, a: Operand, b: Operand, *, widens: bool = False, panel: int = 0, interleave: int = 1, parts: Axes = ()
) -> Scalar:
    *batch, row, column = at

    def factors(inner: At) -> tuple[Scalar, Scalar]:
        k = inner[0] * interleave + inner[1]
        return a.broadcast((*batch, row, k)), b.broadcast((*batch, k, column))

    dtype = computed_as(a.dtype) if widens else a.dtype
    return sum_of_products(dtype, at, (a.shape[-1] // interleave, interleave), factors, parts)


def _conv_type(
    x: TensorType,
    w: TensorType,
    *,
    strides: Shape,
    padding: Padding,
    dilations: Shape,
    groups: int,
    panel: Fixed = 0,
    across_groups: bool = False,
    parts: Axes = (),
) -> TensorType:
    check_panel(panel)
    dtype = common_dtype([x, w], FLOATS)
    if x.rank != w.rank or x.rank < 3:
        raise ShapeError(f"cannot convolve {x} with weights {w}: it needs an input of {max(w.rank, 3)} axes.")
    check_window_rank(x)
    if groups < 1 or w.shape[0] % groups:
        raise ShapeError(f"cannot divide the {w.shape[0]} filters of {w} into {groups} groups.")
    if x.shape[1] != w.shape[1] * groups:
        raise ChannelError(f"expects {w.shape[1] * groups} input channels for weights {w}, but {x} has {x.shape[1]}.")
    counts = window_counts(x, padded_shape(x, x.shape[2:], padding), w.shape[2:], strides, dilations)
    return type_in_parts(TensorType(dtype, (x.shape[0], w.shape[0], *counts)), parts, w.rank - 1)


def _conv_element(
    at: At,
    x: Operand,
    w: Operand,
    *,
    strides: Shape,
    padding: Padding,
    dilations: Shape,
    groups: int,
    parts: Axes = (),
    **_: int,
) -> Scalar:
    batch, out_channel, *place = at[len(parts) :]
    filters, channels, *window = w.shape

    def factors(inner: At) -> tuple[Scalar, Scalar]:
        taps, channel = inner[:-1], inner[-1]
        padded = window_position(tuple(place), taps, strides, dilations)
        position = [index - before for index, (before, _) in zip(padded, padding, strict=True)]
        pixel = x[batch, out_channel // (filters // groups) * channels + channel, *position]
        pixel = scalar.where(scalar.inside(position, x.shape[2:]), pixel, scalar.const(0, x.dtype))
        return pixel, w[out_channel, channel, *taps]

    return sum_of_products(x.dtype, at, (*window, channels), factors, parts)


_STEP_BY_STEP: dict[str, Any] = {"strides": (1, 1), "dilations": (1, 1), "groups": 1}


def _winograd_type(
    x: TensorType, w: TensorType, transformed: TensorType, *, padding: Padding, panel: Fixed = 0
) -> TensorType:
    if w.shape[2:] != (3, 3) or transformed != TensorType(w.dtype, (*w.shape[:2], 16)):
        raise ShapeError(f"needs 3x3 weights and 16 numbers for each window of them, but got {w} and {transformed}.")
    return _conv_type(x, w, **_STEP_BY_STEP, padding=padding, panel=panel)


def _winograd_gradient_type(
    x: TensorType, g: TensorType, *, padding: Padding, parts: Fixed, panel: Fixed = 0
) -> TensorType:
    w = TensorType(g.dtype, (*g.shape[1:2], *x.shape[1:2], 3, 3))
    if _conv_type(x, w, **_STEP_BY_STEP, padding=padding, panel=panel) != g:
        raise ShapeError(f"needs the gradient of a 3x3 convolution of {x}, but got {g}.")
    if parts < 1 or not divides(parts, x.shape[0]):
        raise ShapeError(f"cannot cut the batch of {x} into {parts} parts.")
    return TensorType(w.dtype, (parts, *w.shape))


def _winograd_gradient(x: np.ndarray, g: np.ndarray, *, parts: int, **attrs: Any) -> np.ndarray:
    pairs = zip(*(np.split(each.swapaxes(0, 1), parts, 1) for each in (x, g)), strict=True)
    return np.stack([convolve(*pair, **_STEP_BY_STEP, **attrs).swapaxes(0, 1) for pair in pairs])


def _winograd_gradient_element(
    at: At, x: Operand, g: Operand, *, padding: Padding, parts: int, panel: int = 0
) -> Scalar:
    (part, filter, channel, *taps), images = at, x.shape[0] // parts

    def term(inner: At) -> Scalar:
        image, place = part * images + inner[0], inner[1:]
        position = [index + tap - before for index, tap, (before, _) in zip(place, taps, padding, strict=True)]
        pixel = scalar.where(
            scalar.inside(position, x.shape[2:]), x[image, channel, *position], scalar.const(0, x.dtype)
        )
        return _product(pixel, g[image, filter, *place])

    return scalar.reduction("add", x.dtype, at, [images, *g.shape[2:]], term)


# If it `widens`, an operand of float16 or bfloat16 counts as one of float32, but stays narrow in memory.
MATMUL = Primitive("matmul", Kind.CONTRACTION, _matmul_type, eager_in_parts(_matmul), _matmul_element, cost=1)

# [batch, channels, *space] with weights [filters, channels / groups, *window], in any number of dimensions.
# Its sum runs over the window's axes, and then over the channels.
# A panel that goes `across_groups` has the filters of one or more whole groups, in one register of the CPU.
CONV = Primitive("conv", Kind.CONTRACTION, _conv_type, eager_in_parts(convolve), _conv_element, cost=1)

# A `conv` with a 3x3 window that moves by 1. Like `panel`, the third operand changes no value: it is the weights again,
# as [filters, channels, 16], in the form with which the CPU needs fewer multiplications.
WINOGRAD = Primitive(
    "winograd",
    Kind.CONTRACTION,
    infer=_winograd_type,
    eager=lambda x, w, _, **attrs: convolve(x, w, **_STEP_BY_STEP, **attrs),
    element=lambda at, x, w, _, **attrs: _conv_element(at, x, w, **_STEP_BY_STEP, **attrs),
    cost=1,
)

# The gradient for the weights of such a `conv`, from its input and its result's gradient. It has one term for each of
# the equal `parts` of the batch: [parts, filters, channels, 3, 3].
WINOGRAD_GRADIENT = Primitive(
    "winograd_gradient",
    Kind.CONTRACTION,
    infer=_winograd_gradient_type,
    eager=_winograd_gradient,
    element=_winograd_gradient_element,
    cost=1,
)
