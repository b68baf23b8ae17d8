"""Gradient operators with a formula of their own: those given what the forward operator found, such as its result."""

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.types import FLOATS, NUMBERS
from ..ops.arguments import as_axis, need_rank, need_shape, require
from ..ops.arithmetic import exp, rsqrt, select, sign, sqrt, widened
from ..ops.calling import Promoted
from ..ops.nn.channels import channels_first, in_format, per_channel
from ..ops.nn.normalization import CHANNELS, IMAGE, VARIANCES, standardize
from ..ops.operator import Random, Sample, operator
from ..ops.pullbacks import pulled_back
from ..ops.reduce.reductions import reduce_mean, reduce_sum
from ..ops.shape.creation import zeros_like
from ..ops.shape.shapes import reshape
from ..tensor import Tensor

X, FRACTIONS = Random(4, 7), Random(4, 7, low=0.1, high=0.9)

# Each takes the forward operator's input x, or its result y, and the gradient dy of that.
_POINTWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "AbsGrad": lambda x, dy: dy * sign(x),
    "ACosGrad": lambda x, dy: -dy / sqrt(1 - x * x),
    "AsinGrad": lambda x, dy: dy / sqrt(1 - x * x),
    "AtanGrad": lambda x, dy: dy / (1 + x * x),
    "AcoshGrad": lambda y, dy: dy / y.sinh(),
    "AsinhGrad": lambda y, dy: dy / y.cosh(),
    "ReciprocalGrad InvGrad": lambda y, dy: -dy * y * y,
    "RsqrtGrad": lambda y, dy: -0.5 * dy * (y * y * y),
    "SqrtGrad": lambda y, dy: dy / (2 * y),
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
    "EluGrad": lambda dy, y: select(y > 0, dy, dy * (y + 1)),
}


def _define_pointwise(spellings: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(spellings, Sample(FRACTIONS, FRACTIONS), dtypes=FLOATS, wide=True)
    def body(first: Promoted, second: Promoted) -> Tensor:
        return formula(first, second)


for _spellings, _formula in _POINTWISE.items():
    _define_pointwise(_spellings, _formula)


def _define_extreme(name: str, first_wins: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, Sample(X, Random(7), X), dtypes=NUMBERS, wide=True)
    def body(x: Promoted, y: Promoted, dy: Promoted, *, grad_x: bool = True, grad_y: bool = True) -> Any:
        """At a tie, x gets it all. A gradient that is not asked for is zeros."""
        of_x, of_y = pulled_back(lambda a, b: select(first_wins(a, b), a, b), dy, x, y)
        return of_x if grad_x else zeros_like(x), of_y if grad_y else zeros_like(y)


_define_extreme("MaximumGrad", lambda x, y: x >= y)
_define_extreme("MinimumGrad", lambda x, y: x <= y)


@operator("LogSoftmaxGrad", Sample(FRACTIONS, X), dtypes=FLOATS, wide=True)
def log_softmax_grad(y: Promoted, dy: Promoted, *, axis: int = -1) -> Tensor:
    return dy - exp(y) * reduce_sum(dy, axis, keep_dims=True)


@operator("DropoutGrad", Sample(X, X), dtypes=FLOATS, wide=True)
def dropout_grad(dy: Promoted, mask: Promoted, *, keep_prob: float = 0.5) -> Tensor:
    require(0 < keep_prob <= 1, f"to keep a fraction above 0 and up to 1, but got {keep_prob}")
    return dy * mask / keep_prob


def _by_channel(x: Tensor) -> Tensor:
    return reduce_sum(x, (0, *range(2, x.ndim)))


@operator("BiasAddGrad", Sample(IMAGE), dtypes=NUMBERS)
def bias_add_grad(dy: Tensor, *, data_format: str = "NCHW") -> Tensor:
    need_rank(dy, 2, 3, 4, 5)
    return _by_channel(channels_first(dy, data_format))


def _through_statistics(slope: Tensor, standard: Tensor, axes: Sequence[int]) -> Tensor:
    """What is left of a gradient when the mean and the variance depend on the input too."""
    return slope - reduce_mean(slope, axes, True) - standard * reduce_mean(slope * standard, axes, True)


@operator("BatchNormGrad", Sample(IMAGE, IMAGE, CHANNELS, CHANNELS, VARIANCES, is_training=True), dtypes=FLOATS)
def batch_norm_grad(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    reserve: Any = None,
    *,
    is_training: bool = False,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """For x, the scale and the bias. `reserve` has no effect."""
    need_shape(dy, x.shape, "a gradient")
    slope, image = (widened(channels_first(each, data_format)) for each in (dy, x))
    gamma, centre, spread = (per_channel(image, widened(each)) for each in (scale, mean, variance))
    factor = rsqrt(spread + epsilon)
    standard = (image - centre) * factor
    inner = _through_statistics(slope, standard, (0, *range(2, x.ndim))) if is_training else slope
    of_x = in_format(inner * (gamma * factor), data_format)
    return of_x.astype(x.dtype), *(_by_channel(each).astype(scale.dtype) for each in (slope * standard, slope))


ROWS = X, X, Random(4, 1, low=0.5), Random(4, 1), Random(7)


@operator("LayerNormGrad", Sample(*ROWS), dtypes=FLOATS, wide=True)
def layer_norm_grad(
    x: Tensor,
    dy: Tensor,
    variance: Tensor,
    mean: Tensor,
    gamma: Tensor,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
) -> tuple[Tensor, ...]:
    """For x, gamma and beta."""
    need_shape(dy, x.shape, "a gradient")
    need_shape(gamma, x.shape[as_axis(x, begin_params_axis) :], "gamma")
    factor = rsqrt(variance + 1e-12)
    standard = (x - mean) * factor
    of_x = _through_statistics(dy * gamma, standard, range(as_axis(x, begin_norm_axis), x.ndim)) * factor
    return of_x, *(reduce_sum(reshape(each, (-1, *gamma.shape)), 0) for each in (dy * standard, dy))


@operator("LayerNormGradGrad", Sample(*ROWS, X, Random(7), Random(7)), dtypes=FLOATS, wide=True)
def layer_norm_grad_grad(
    x: Tensor,
    dy: Tensor,
    variance: Tensor,
    mean: Tensor,
    gamma: Tensor,
    d_dx: Tensor,
    d_dgamma: Tensor,
    d_dbeta: Tensor,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
) -> tuple[Tensor, ...]:
    """For x, dy and gamma. The variance and the mean are functions of x, and are computed from it again."""

    def first_order(x: Tensor, dy: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
        _, centre, spread = standardize(x, range(as_axis(x, begin_norm_axis), x.ndim), 0)
        return layer_norm_grad(x, dy, spread, centre, gamma, begin_norm_axis, begin_params_axis)

    seeds = d_dx, reshape(d_dgamma, gamma.shape), reshape(d_dbeta, gamma.shape)
    return pulled_back(first_order, seeds, x, dy, gamma)
