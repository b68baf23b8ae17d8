"""Operators for training that imitates quantization, with BatchNorm folded into the convolution before it."""

from typing import Any

from ...ir.types import F32, FLOATS, I32
from ..ops.arguments import as_axis, need_shape, only_default, require
from ..ops.arithmetic import clamp, floor, maximum, minimum, select, sqrt, square
from ..ops.calling import Matching
from ..ops.nn.channels import per_channel
from ..ops.operator import Random, Sample, operator
from ..ops.pullbacks import pulled_back
from ..ops.reduce.reductions import reduce_max, reduce_mean, reduce_min
from ..ops.shape.shapes import laid_along, reshape
from ..ops.state import assign
from ..tensor import Tensor, with_gradient_of

# Rounding passes gradients straight through, which finite differences would not confirm. They skip float32.
ROUNDED, X, CHANNELS, STEP = Random(3, 3, 5, dtype=F32), Random(4, 3, 5), Random(3, low=0.5), Random(1, dtype=I32)


def _along(values: Tensor, x: Tensor, axis: int | None) -> Tensor:
    """One value for each channel, or without an axis for the whole tensor."""
    if axis is None:
        return reshape(values, ())
    axis = as_axis(x, axis) if x.ndim > 1 else 0
    need_shape(values, (x.shape[axis],), "one value for each channel")
    return laid_along(values, axis, x.ndim)


def _quantized(x: Tensor, low: Tensor, high: Tensor, bits: int, symmetric: bool, narrow_range: bool) -> Tensor:
    """The range is shifted so that 0 is one of its levels. Inside it, the gradient goes straight through."""
    require(2 <= bits <= 16, f"2 to 16 bits, but got {bits}")
    if symmetric:
        low, high = -maximum(abs(low), high), maximum(abs(low), high)
    steps = 2**bits - 1 - narrow_range
    step = (high - low) / steps
    divisor = select(step == 0, 1, step)
    zero = floor(clamp(-low / divisor, 0, steps) + 0.5)
    low, high = -zero * step, (steps - zero) * step
    result = floor((clamp(x, low, high) - low) / divisor + 0.5) * step + low
    return with_gradient_of(result, lambda: select((x >= low) & (x <= high), x, 0))


def _define_fake_quantization(kind: str, default_axis: int | None, gradient_axis: int | None, channels: int) -> None:
    bounds = Random(channels, dtype=F32, high=-1), Random(channels, dtype=F32, low=1)

    @operator(f"FakeQuantPer{kind}", Sample(ROUNDED, *bounds), dtypes=FLOATS, wide=True)
    def forward(
        x: Tensor,
        min: Tensor,
        max: Tensor,
        *,
        num_bits: int = 8,
        ema: bool = False,
        ema_decay: float = 0.999,
        quant_delay: int = 0,
        symmetric: bool = False,
        narrow_range: bool = False,
        training: bool = True,
        channel_axis: Any = default_axis,
    ) -> Tensor:
        """`ema` and `ema_decay` have no effect: MinMaxUpdate is what moves the range."""
        only_default(quant_delay=(quant_delay if training else 0, 0))
        low, high = _along(min, x, channel_axis), _along(max, x, channel_axis)
        return _quantized(x, low, high, num_bits, symmetric, narrow_range)

    @operator(f"FakeQuantPer{kind}Grad", Sample(ROUNDED, ROUNDED, *bounds), dtypes=FLOATS, wide=True)
    def gradient(
        dout: Tensor,
        x: Matching,
        min: Tensor,
        max: Tensor,
        *,
        num_bits: int = 8,
        quant_delay: int = 0,
        symmetric: bool = False,
        narrow_range: bool = False,
        channel_axis: Any = gradient_axis,
    ) -> Tensor:
        """Unlike the forward operator, it takes the first axis for the channels by default."""
        options = num_bits, False, 0, quant_delay, symmetric, narrow_range, True, channel_axis
        return pulled_back(lambda own: forward(own, min, max, *options), dout, x)[0]

    @operator(f"MinMaxUpdatePer{kind}", Sample(X, *[Random(channels)] * 2, ema=True), dtypes=FLOATS, wide=True)
    def new_range(
        x: Tensor,
        min: Tensor,
        max: Tensor,
        *,
        ema: bool = False,
        ema_decay: float = 0.999,
        channel_axis: Any = default_axis,
    ) -> tuple[Tensor, Tensor]:
        """That of x, or with `ema` the old one moved toward it. It always holds 0."""
        shape = _along(min, x, channel_axis).shape or (1,) * x.ndim
        axes, decay = [axis for axis, size in enumerate(shape) if size == 1], ema_decay * ema
        low, high = (reshape(extreme(x, axes) if axes else x, min.shape) for extreme in (reduce_min, reduce_max))
        return minimum(min * decay + low * (1 - decay), 0), maximum(max * decay + high * (1 - decay), 0)


_define_fake_quantization("Layer", None, None, 1)
_define_fake_quantization("Channel", 1, 0, 3)


@operator("CorrectionMul", Sample(X, CHANNELS, CHANNELS, channel_axis=1), dtypes=FLOATS, wide=True)
def correction_mul(x: Tensor, batch_std: Tensor, running_std: Tensor, *, channel_axis: int = 0) -> Tensor:
    return x * _along(batch_std, x, channel_axis) / _along(running_std, x, channel_axis)


@operator("CorrectionMulGrad", Sample(X, X, CHANNELS, CHANNELS, channel_axis=1), dtypes=FLOATS, wide=True)
def correction_mul_grad(dout: Tensor, x: Tensor, gamma: Tensor, running_std: Tensor, *, channel_axis: int = 0) -> Any:
    return pulled_back(lambda *own: correction_mul(*own, running_std, channel_axis), dout, x, gamma)


def _is_learning(global_step: Tensor, freeze_bn: int) -> Tensor:
    return reshape(global_step, ()) < freeze_bn


@operator("BatchNormFold", Sample(X, CHANNELS, CHANNELS, STEP, freeze_bn=9), dtypes=FLOATS)
def batch_norm_fold(
    x: Tensor,
    mean: Matching,
    variance: Matching,
    global_step: Tensor,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_training: bool = True,
    freeze_bn: int = 0,
) -> tuple[Tensor, ...]:
    """The batch's mean and deviation, and the running ones as they were. Those move until the step `freeze_bn`.

    From then on, the batch's are given as 0 and 1.
    """
    axes, count = (0, *range(2, x.ndim)), x.size // per_channel(x, mean).size
    learns, before = _is_learning(global_step, freeze_bn) & is_training, (mean.snapshot(), sqrt(variance + epsilon))
    centre = reduce_mean(x, axes)
    spread = reduce_mean(square(x - per_channel(x, centre)), axes)
    for moving, batch in ((mean, centre), (variance, spread * (count / max(count - 1, 1)))):
        assign(moving, select(learns, moving * momentum + batch * (1 - momentum), moving))
    return select(learns, centre, 0), select(learns, sqrt(spread + epsilon), 1), *before


@operator("BatchNormFoldGrad", Sample(*[CHANNELS] * 2, X, *[CHANNELS] * 2, STEP, freeze_bn=9), dtypes=FLOATS, wide=True)
def batch_norm_fold_grad(
    d_batch_mean: Tensor,
    d_batch_std: Tensor,
    x: Tensor,
    batch_mean: Tensor,
    batch_std: Tensor,
    global_step: Tensor,
    *,
    epsilon: float = 1e-5,
    is_training: bool = True,
    freeze_bn: int = 0,
) -> Tensor:
    """`epsilon` has no effect: it is part of `batch_std`."""
    d_mean, d_std, mean, std = (per_channel(x, each) for each in (d_batch_mean, d_batch_std, batch_mean, batch_std))
    count = x.size // mean.size
    gradient = d_mean / count + d_std * (x - mean) / std / count
    return select(_is_learning(global_step, freeze_bn) & is_training, gradient, 0)


@operator("BatchNormFold2", Sample(X, *[CHANNELS] * 6, STEP, freeze_bn=9), dtypes=FLOATS, wide=True)
def batch_norm_fold2(
    x: Tensor,
    beta: Tensor,
    gamma: Tensor,
    batch_std: Tensor,
    batch_mean: Tensor,
    running_std: Tensor,
    running_mean: Tensor,
    global_step: Tensor,
    *,
    freeze_bn: int = 0,
) -> Tensor:
    """Finishes the BatchNorm of a convolution whose weights were scaled by gamma / running_std."""
    learns = _is_learning(global_step, freeze_bn)
    mean, std = select(learns, batch_mean, running_mean), select(learns, batch_std, running_std)
    return x * per_channel(x, running_std / std) + per_channel(x, beta - gamma * mean / std)
