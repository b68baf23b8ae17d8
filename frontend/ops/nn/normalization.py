"""Normalization."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.sizes import divides, size_hint
from ....ir.types import FLOATS
from ...origins import blaming
from ...tensor import Tensor, apply, as_dtype, composite, with_gradient_of, without_gradient
from ...tracing.symbolic_sizes import larger
from ..arguments import as_axes, as_axis, as_ints, need_rank, one_of, positive, require, require_positive
from ..arithmetic import maximum, rsqrt, sqrt, square, widened
from ..collectives import all_gather
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce_mean, reduce_sum
from ..shape.creation import ones_like, zeros_like
from ..shape.shapes import reshape, stack, swapaxes
from ..shape.slices import padded
from .channels import affine, channels_first, in_format, per_channel

BAND = 1 << 15  # elements that stay in a core's own cache
IMAGE, CHANNELS, VARIANCES = Random(3, 6, 4, 5), Random(6), Random(6, low=0.5)


def _moments(x: Tensor, axes: Any) -> tuple[Tensor, Tensor, Tensor]:
    """x less its mean, the mean, and the variance. That is taken about the mean, so a large mean costs no accuracy."""
    mean = reduce_mean(x, axes, keep_dims=True)
    centred = x - mean
    return centred, mean, reduce_mean(square(centred), axes, keep_dims=True)


def standardize(x: Tensor, axes: Any, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Also the mean and the variance."""
    centred, mean, variance = _moments(x, axes)
    result = centred * rsqrt(variance + epsilon)
    return composite("standardize", result, x, axes=as_axes(x, axes), epsilon=epsilon), mean, variance


def _moments_of_bands(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each channel, in each of some equal runs of an image's rows."""
    (batch, channels, height, *others), sizes = x.shape, x.ir_type.shape  # of these, asking requires nothing
    bands = next((n for n in range(size_hint(math.prod(sizes[1:])) // BAND, 1, -1) if divides(n, sizes[2])), 1)
    cut = reshape(x, (batch, channels, bands, height // bands, *others))
    _, means, variances = _moments(cut, range(3, cut.ndim))
    shape = (batch, channels, bands, *[1] * len(others))
    return reshape(means, shape), reshape(variances, shape)


def _normalize_batch(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, group: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Any]:
    """Also the mean and the variance, and of how many values they are. With a `group`, the batch is all its ranks'.

    It is written for few passes over memory, forward and backward. Each band of an image gives its own moments while
    it is in a cache, and those are combined. The batch is centred on a constant that equals its mean. Their
    difference, `drift`, is 0, but carries the mean's gradient, which so takes no sum of its own over the batch.
    """
    require_positive(x.ir_type.size)  # an empty batch would leave NaN in a Program's statistics for good
    space, count = range(2, x.ndim), x.shape[0] * math.prod(x.shape[2:])
    means, variances = _moments_of_bands(x) if space else (x, 0)
    mean = reduce_mean(means, [0, *space], keep_dims=True)
    centred, drift = x - without_gradient(mean), mean - without_gradient(mean)
    variance = with_gradient_of(
        reduce_mean(square(means - mean) + variances, [0, *space], keep_dims=True),
        lambda: reduce_mean(square(centred), [0, *space], keep_dims=True) - square(drift),
    )
    if group is not None:
        centre, (mean, variance, count) = without_gradient(mean), _pooled(mean, variance, count, group)
        drift = mean - centre
    factor = gamma * rsqrt(variance + epsilon)
    return apply(prims.SCALE_SHIFT, centred, factor, beta - drift * factor), mean, variance, count


def _pooled(mean: Tensor, variance: Tensor, count: int, group: str) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the count of all ranks' values, from each rank's own, in one collective."""
    gathered = all_gather(stack([mean, variance, ones_like(mean) * count])[None], group=group)
    means, variances, counts = (gathered[:, number] for number in range(3))
    shares = counts / (total := reduce_sum(counts, 0))
    mean = means[0] + reduce_sum(shares * (means - means[0]), 0)  # the shares add up to 1 only roughly
    return mean, reduce_sum(shares * (variances + square(means - mean)), 0), total


def _track(mean: Any, variance: Any, centre: Tensor, spread: Tensor, count: Any, momentum: float) -> None:
    """Moves the mean and the variance toward the statistics of `count` values; the variance, toward the unbiased."""
    freedom = maximum(count - 1, 1) if isinstance(count, Tensor) else larger(count - 1, 1)
    for moving, batch in ((mean, centre), (variance, spread * (count / freedom))):
        if isinstance(moving, Tensor):
            moving.assign(as_dtype(moving * (1 - momentum) + reshape(batch, -1) * momentum, moving.dtype.numpy))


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
    wide = widened(x)  # the mean and the variance stay wide
    standard, mean, variance = standardize(wide, range(axis := as_axis(x, begin_norm_axis), x.ndim), epsilon)
    result = as_dtype(standard * gamma + beta, x.dtype.numpy)
    return composite("layer_norm", result, x, gamma, beta, axis=axis, epsilon=epsilon), mean, variance


@operator("layer_norm", Sample(IMAGE, (4, 5), Random(4, 5)), dtypes=FLOATS, wide=True)
def layer_norm_function(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    shape = as_ints(normalized_shape, "normalized_shape")
    if input.shape[input.ndim - len(shape) :] != shape:
        raise ShapeError(f"needs an input that ends in {shape}, but got {input.ir_type}.")
    result = standardize(input, range(-len(shape), 0), eps)[0]
    result = result if weight is None else result * weight
    result = result if bias is None else result + bias
    return composite("layer_norm", result, input, weight, bias, axis=input.ndim - len(shape), epsilon=eps)


@operator("GroupNorm! group_norm", Sample(IMAGE, 2, CHANNELS, CHANNELS), dtypes=FLOATS, wide=True)
def group_norm(x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    if x.ndim < 2 or x.shape[1] % positive(num_groups, "num_groups"):
        raise ShapeError(f"cannot divide the channels of {x.ir_type} into {num_groups} groups.")
    grouped = reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    return affine(reshape(standardize(grouped, range(2, grouped.ndim), eps)[0], x.shape), weight, bias)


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

    In training, `mean` and `variance` move toward the batch's, by the fraction `momentum`.
    """
    x = widened(channels_first(input_x, data_format))
    statistics = [as_dtype(each, x.dtype.numpy) for each in (scale, bias, mean, variance)]
    gamma, beta, centre, spread = (per_channel(x, each) for each in statistics)
    if is_training:
        result, centre, spread, count = _normalize_batch(x, gamma, beta, epsilon)
        _track(mean, variance, centre, spread, count, momentum)
    else:
        factor = gamma * rsqrt(spread + epsilon)
        result = apply(prims.SCALE_SHIFT, x, factor, beta - centre * factor)
        result = composite("batch_norm", result, x, *statistics, epsilon=epsilon)
    result = in_format(as_dtype(result, input_x.dtype.numpy), data_format)
    return result, *(reshape(each, -1) for each in (centre, spread, gamma, beta))


def sync_batch_norm(
    input: Tensor, scale: Tensor, bias: Tensor, mean: Any, variance: Any, epsilon: float, momentum: float, group: str
) -> Tensor:
    """A training step of `batch_norm` on the batches of all the group's ranks, which may differ in size."""
    with blaming("SyncBatchNorm"):
        require(input.ir_type.dtype in FLOATS, f"floats, but got {input.ir_type}")
        x = widened(input)
        gamma, beta = (per_channel(x, as_dtype(each, x.dtype.numpy)) for each in (scale, bias))
        result, centre, spread, count = _normalize_batch(x, gamma, beta, epsilon, group)
        _track(mean, variance, centre, spread, count, momentum)
        return as_dtype(result, input.dtype.numpy)


@operator("batch_norm", Sample(IMAGE, CHANNELS, VARIANCES, CHANNELS, None), dtypes=FLOATS)
def batch_norm_function(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    weight = ones_like(running_mean) if weight is None else weight
    bias = zeros_like(running_mean) if bias is None else bias
    options = {"is_training": training, "momentum": momentum, "epsilon": eps}
    return batch_norm(input, weight, bias, running_mean, running_var, **options)[0]


@operator("InstanceNorm", Sample(IMAGE, CHANNELS, CHANNELS, CHANNELS, VARIANCES), dtypes=FLOATS)
def instance_norm(
    x: Tensor, gamma: Any, beta: Any, mean: Any, variance: Any, *, epsilon: float = 1e-5, momentum: float = 0.1
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result, and the mean and variance of each channel of each image. It tracks them as BatchNorm does."""
    need_rank(x, 3, 4, 5)
    standard, centre, spread = standardize(widened(x), range(2, x.ndim), epsilon)
    _track(mean, variance, reduce_mean(centre, 0), reduce_mean(spread, 0), math.prod(x.shape[2:]), momentum)
    return as_dtype(affine(standard, gamma, beta), x.dtype.numpy), reshape(centre, -1), reshape(spread, -1)


@operator("RmsNorm rms_norm", Sample(Random(5, 37), Random(37)), dtypes=FLOATS)
def rms_norm(x: Tensor, gamma: Tensor, *, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Over the axes that gamma has. Also returns the factor."""
    if not gamma.ndim or x.shape[-gamma.ndim :] != gamma.shape:
        raise ShapeError(f"needs gamma to have the last axes of {x.ir_type}, but got {gamma.ir_type}.")
    wide = widened(x)
    factor = rsqrt(reduce_mean(square(wide), range(-gamma.ndim, 0), keep_dims=True) + epsilon)
    return as_dtype(wide * factor * gamma, x.dtype.numpy), factor


@operator("L2Normalize", Sample(IMAGE, axis=1), dtypes=FLOATS, wide=True)
def l2_normalize(x: Tensor, *, axis: Any = 0, epsilon: float = 1e-4) -> Tensor:
    return x / sqrt(maximum(reduce_sum(square(x), axis, keep_dims=True), epsilon))


@operator("LRN lrn", Sample(IMAGE, depth_radius=1, beta=0.75), dtypes=FLOATS, wide=True)
def lrn(
    x: Tensor,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    need_rank(x, 4)
    one_of(norm_region, ("across_channels",), "norm_region")
    require(depth_radius >= 0, f"a depth_radius of 0 or more, but got {depth_radius}")
    squares = padded(swapaxes(square(x), 1, 2), ((0, 0), (0, 0), (depth_radius,) * 2, (0, 0)))
    sums = apply(prims.POOL, squares, op="add", window=(2 * depth_radius + 1, 1), strides=(1, 1), dilations=(1, 1))
    return x * (bias + alpha * swapaxes(sums, 1, 2)) ** -beta
