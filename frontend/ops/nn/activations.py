"""Activation functions."""

import math
from typing import Any

import numpy as np

from ....ir.types import FLOATS, NUMBERS
from ...tensor import Tensor, as_dtype, composite, with_gradient_of, without_gradient
from ..arguments import as_axes, one_of, only_default, require
from ..arithmetic import as_float, cast, clamp, erf, exp, expm1, log, log1p, maximum, minimum, select, tanh
from ..operator import Random, Sample, operator
from ..reduce.reductions import peak, reduce
from ..shape.creation import ones_like, zeros_like
from ..shape.slices import split_evenly
from .channels import per_channel

ONE = Sample(Random(3, 37))
ROWS = Sample(Random(5, 37)), Sample(Random(3, 4, 20), axis=1)


@operator("ReLU relu .relu", ONE, dtypes=NUMBERS)
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Its gradient at 0 is 0."""
    only_default(inplace=(inplace, False))
    # The next layer's gradient keeps the result anyway, so the input need not be kept.
    result = composite("relu", maximum(input, 0), input)
    return with_gradient_of(result, lambda: select(result > 0, input, 0))


@operator("ReLU6 relu6", ONE, dtypes=NUMBERS)
def relu6(x: Tensor) -> Tensor:
    return with_gradient_of(clamp(x, 0, 6), lambda: select((x > 0) & (x <= 6), x, 0))


@operator("leaky_relu", ONE, dtypes=FLOATS, wide=True)
def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    return composite("leaky_relu", select(input < 0, input * alpha, input), input, alpha=alpha)


@operator("PReLU prelu", Sample(Random(2, 3, 7), Random(3)), Sample(Random(7), Random(1)), dtypes=FLOATS, wide=True)
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    slope = weight.reshape(()) if weight.size == 1 else per_channel(x, weight)
    return composite("prelu", select(x > 0, x, x * slope), x, slope)


@operator("Elu elu", ONE, dtypes=FLOATS, wide=True)
def elu(input_x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return composite("elu", select(input_x < 0, expm1(minimum(input_x, 0)) * alpha, input_x), input_x, alpha=alpha)


@operator("Sigmoid sigmoid .sigmoid", ONE, dtypes=FLOATS, wide=True)
def sigmoid(input: Tensor) -> Tensor:
    """The gradient of this formula would be inf / inf far to the left."""
    return with_gradient_of(composite("sigmoid", 1 / (1 + exp(-input)), input), lambda: 0.5 * tanh(0.5 * input))


@operator("SiLU silu", ONE, dtypes=FLOATS, wide=True)
def silu(input: Tensor) -> Tensor:
    return with_gradient_of(composite("silu", input / (1 + exp(-input)), input), lambda: input * sigmoid(input))


@operator("HSigmoid hardsigmoid", ONE, dtypes=FLOATS, wide=True)
def hardsigmoid(input: Tensor) -> Tensor:
    return composite("hard_sigmoid", relu6(input + 3) / 6, input)


@operator("HSwish hardswish", ONE, dtypes=FLOATS, wide=True)
def hardswish(input: Tensor) -> Tensor:
    return composite("hard_swish", input * hardsigmoid(input), input)


@operator("Softplus", ONE, dtypes=FLOATS, wide=True)
def softplus(input: Tensor) -> Tensor:
    positive = input > 0  # unlike `abs` and `relu`, one side's formula has the right gradient at 0 too
    return composite("softplus", select(positive, input, 0) + log1p(exp(select(positive, -input, input))), input)


@operator("GeLU Gelu", ONE, dtypes=FLOATS, wide=True)
def gelu_tanh(x: Tensor) -> Tensor:
    slope = math.sqrt(2 / math.pi)
    return composite("gelu", 0.5 * x * (1 + tanh(x * (slope + slope * 0.044715 * (x * x)))), x, approximate="tanh")


@operator("gelu", ONE, Sample(Random(37), "tanh"), dtypes=FLOATS, wide=True)
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if one_of(approximate, ("none", "tanh"), "approximate") == "tanh":
        return gelu_tanh(input)
    return composite("gelu", 0.5 * input * (1 + erf(input * math.sqrt(0.5))), input, approximate="none")


def _shifted(logits: Tensor, axis: Any) -> Tensor:
    """The shift keeps exp finite, and cancels in the result, so it needs no gradient."""
    shift = peak(logits, axis) if logits.ir_type.size else logits
    return logits - with_gradient_of(shift, lambda: zeros_like(shift))


@operator("Softmax", *ROWS, dtypes=FLOATS, wide=True)
def softmax(input: Tensor, *, axis: Any = -1) -> Tensor:
    """A weight below the smallest normal number is 0: arithmetic on it would take a hundred times as long."""
    shifted = _shifted(input, axis)
    weights = exp(select(shifted < math.log(np.finfo(input.dtype.numpy).smallest_normal), -math.inf, shifted))
    result = weights * (1 / reduce("add", weights, axis, keep_dims=True))  # the sum is at least 1
    result = composite("softmax", result, input, axes=as_axes(input, axis))
    return with_gradient_of(result, lambda: _reweighted(without_gradient(result), input, axis))


def _reweighted(shares: Tensor, logits: Tensor, axis: Any) -> Tensor:
    """The softmax as a function of the logits' change, which is 0 here. Its gradient reads nothing but the shares."""
    weights = shares * exp(with_gradient_of(zeros_like(logits), lambda: logits))
    total = reduce("add", weights, axis, keep_dims=True)
    return weights * (1 / with_gradient_of(ones_like(total), lambda: total))


@operator("Softmax! softmax .softmax", Sample(Random(2, 3), 0), dtypes=FLOATS)
def softmax_function(input: Tensor, axis: Any = -1, *, dtype: Any = None) -> Tensor:
    return softmax(input if dtype is None else cast(input, dtype), axis=axis)


@operator("LogSoftmax log_softmax .log_softmax", *ROWS, dtypes=FLOATS, wide=True)
def log_softmax(logits: Tensor, *, axis: int = -1) -> Tensor:
    shifted = _shifted(logits, axis)
    result = shifted - log(reduce("add", exp(shifted), axis, keep_dims=True))
    return composite("log_softmax", result, logits, axes=as_axes(logits, axis))


@operator("softmin", ROWS[1], dtypes=FLOATS, wide=True)
def softmin(input: Tensor, *, axis: Any = -1, dtype: Any = None) -> Tensor:
    return softmax(-(input if dtype is None else cast(input, dtype)), axis=axis)


@operator("softplus", Sample(Random(3, 37), 2, 6), dtypes=FLOATS, wide=True)
def scaled_softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return select(input * beta > threshold, input, softplus(input * beta) / beta)


@operator("logsigmoid", ONE, dtypes=FLOATS, wide=True)
def logsigmoid(input: Tensor) -> Tensor:
    return -softplus(-input)


@operator("Softsign softsign", ONE, dtypes=FLOATS, wide=True)
def softsign(input: Tensor) -> Tensor:
    return input / (1 + abs(input))


@operator("SeLU selu", ONE, dtypes=FLOATS, wide=True)
def selu(input: Tensor) -> Tensor:
    return 1.0507009873554805 * elu(input, alpha=1.6732632423543772)


@operator("CeLU celu", Sample(Random(3, 37), alpha=2.0), dtypes=FLOATS, wide=True)
def celu(input: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "an alpha other than 0")
    return select(input < 0, expm1(minimum(input, 0) / alpha) * alpha, input)


@operator("Mish mish", ONE, dtypes=FLOATS, wide=True)
def mish(input: Tensor) -> Tensor:
    return input * tanh(softplus(input))


@operator("FastGeLU FastGelu fast_gelu", ONE, dtypes=FLOATS, wide=True)
def fast_gelu(input: Tensor) -> Tensor:
    return input * sigmoid(1.702 * input)


def _halves(x: Tensor, axis: int) -> tuple[Tensor, ...]:
    return split_evenly(x, axis=axis, output_num=2)


@operator("GLU glu", Sample(Random(3, 36)), dtypes=FLOATS, wide=True)
def glu(input: Tensor, *, axis: int = -1) -> Tensor:
    value, gate = _halves(input, axis)
    return value * sigmoid(gate)


@operator("swiglu", Sample(Random(3, 36)), dtypes=FLOATS, wide=True)
def swiglu(input: Tensor, dim: int = -1) -> Tensor:
    gate, value = _halves(input, dim)
    return value * silu(gate)


@operator("HShrink hardshrink .hardshrink", ONE, dtypes=FLOATS)
def hardshrink(input: Tensor, *, lambd: float = 0.5) -> Tensor:
    return select(abs(input) <= lambd, 0, input)


@operator("SoftShrink softshrink soft_shrink", ONE, dtypes=FLOATS, wide=True)
def softshrink(input: Tensor, *, lambd: float = 0.5) -> Tensor:
    require(lambd >= 0, f"a lambd of 0 or more, but got {lambd}")
    return input - clamp(input, -lambd, lambd)


@operator("tanhshrink", ONE, wide=True, dtypes=NUMBERS)
def tanhshrink(input: Tensor) -> Tensor:
    return as_float(input) - tanh(as_float(input))


@operator("hardtanh", ONE, dtypes=NUMBERS)
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return as_dtype(clamp(input, min_val, max_val), input.dtype.numpy)


@operator("threshold", Sample(Random(3, 37), 1, 7), dtypes=NUMBERS)
def threshold(input: Tensor, thr: float, value: float) -> Tensor:
    return select(input <= thr, cast(value, input.dtype), input)
