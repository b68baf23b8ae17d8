"""Normalization."""

import math
from typing import Any

from ...ir import primitives as prims
from ...ir.errors import ShapeError
from ...ir.types import FLOATS, computed_as
from ..parameter import Parameter
from ..tensor import Tensor, apply, as_dtype
from .arguments import as_axis, as_ints, only_default
from .arithmetic import rsqrt, square
from .operator import Random, Sample, operator
from .products import per_channel
from .reductions import reduce_mean
from .shapes import reshape

IMAGE, CHANNELS, VARIANCES = Random(3, 6, 4, 5), Random(6), Random(6, low=0.5)


def _standardize(x: Tensor, axes: Any, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Also the mean and the variance. That is taken about the mean, so a large mean costs no accuracy."""
    mean = reduce_mean(x, axes, keep_dims=True)
    centred = x - mean
    variance = reduce_mean(square(centred), axes, keep_dims=True)
    return centred * rsqrt(variance + epsilon), mean, variance


@operator("LayerNorm", Sample(Random(5, 37), Random(37), Random(37)), dtypes=FLOATS)
def layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> tuple[Tensor, Tensor, Tensor]:
    expected = x.shape[as_axis(x, begin_params_axis) :]
    if not gamma.shape == beta.shape == expected:
        raise ShapeError(
            f"needs gamma and beta of shape {expected} for {x.ir_type}, but got {gamma.ir_type} and {beta.ir_type}."
        )
    wide = as_dtype(x, computed_as(x.dtype.numpy))  # the mean and the variance stay wide
    standard, mean, variance = _standardize(wide, range(as_axis(x, begin_norm_axis), x.ndim), epsilon)
    return as_dtype(standard * gamma + beta, x.dtype.numpy), mean, variance


@operator("layer_norm", Sample(IMAGE, (4, 5), Random(4, 5)), dtypes=FLOATS, wide=True)
def layer_norm_function(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    shape = as_ints(normalized_shape, "normalized_shape")
    if input.shape[input.ndim - len(shape) :] != shape:
        raise ShapeError(f"needs an input that ends in {shape}, but got {input.ir_type}.")
    result = _standardize(input, range(-len(shape), 0), eps)[0]
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


@operator("GroupNorm!", Sample(IMAGE, 2, CHANNELS, CHANNELS, 1e-5), dtypes=FLOATS, wide=True)
def group_norm(x: Tensor, groups: int, gamma: Tensor, beta: Tensor, eps: float) -> Tensor:
    gamma, beta = per_channel(x, gamma), per_channel(x, beta)
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return reshape(_standardize(grouped, range(2, grouped.ndim), eps)[0], x.shape) * gamma + beta


@operator(
    "BatchNorm",
    *(Sample(IMAGE, CHANNELS, CHANNELS, CHANNELS, VARIANCES, is_training=training) for training in (False, True)),
    dtypes=FLOATS,
)
def batch_norm(
    input_x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    data_format: str = "NCHW",
) -> tuple[Tensor, ...]:
    """Returns the result, the mean and variance that it used, and copies of scale and bias.

    In training, Parameters given as `mean` and `variance` move toward the batch's, by the fraction `momentum`.
    """
    only_default(data_format=(data_format, "NCHW"))
    wide = computed_as(input_x.dtype.numpy)
    x, *statistics = (as_dtype(each, wide) for each in (input_x, scale, bias, mean, variance))
    gamma, beta, centre, spread = (per_channel(x, each) for each in statistics)
    if is_training:
        standard, centre, spread = _standardize(x, [0, *range(2, x.ndim)], epsilon)
        result, count = standard * gamma + beta, x.shape[0] * math.prod(x.shape[2:])
        for moving, batch in ((mean, centre), (variance, spread * (count / max(count - 1, 1)))):
            if isinstance(moving, Parameter):
                moving.set_data(moving * (1 - momentum) + reshape(batch, -1) * momentum)
    else:
        factor = gamma * rsqrt(spread + epsilon)
        result = apply(prims.SCALE_SHIFT, x, factor, beta - centre * factor)
    return as_dtype(result, input_x.dtype.numpy), *(reshape(each, -1) for each in (centre, spread, gamma, beta))
