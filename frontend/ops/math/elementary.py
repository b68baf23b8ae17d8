"""Trigonometric and hyperbolic functions, their inverses, and logarithms. Integers give float32.

A branch that is not taken still gets a gradient of zero, so it is given an argument at which its slope is finite.
"""

import math

import numpy as np

from ....ir.types import BOOL, F64, FLOATS, NUMBERS
from ...tensor import Tensor, as_dtype, with_gradient_of, without_gradient
from ..arithmetic import (
    ONE,
    POSITIVE,
    TWO,
    as_float,
    cos,
    equal,
    exp,
    isfinite,
    isinf,
    log,
    log1p,
    maximum,
    power,
    rint,
    select,
    sign,
    sin,
    sqrt,
    tanh,
)
from ..calling import Unwrapped
from ..operator import Random, Sample, operator
from .series import fitted

BELOW_ONE = Sample(Random(3, 37, low=-0.9, high=1))


@operator("signbit .signbit", ONE)
def signbit(input: Tensor) -> Tensor:
    """True for -0.0 too, and never for NaN."""
    return (input < 0) | (1 / input < 0) if input.dtype.numpy in FLOATS else input < 0


@operator("copysign .copysign", TWO, dtypes=NUMBERS)
def copysign(input: Unwrapped, other: Unwrapped) -> Tensor:
    size = abs(as_float(input))
    return select(signbit(other), -size, size)


@operator("Tan tan .tan", Sample(Random(3, 37, low=-1.4, high=1.4)), wide=True)
def tan(input: Tensor) -> Tensor:
    return sin(x := as_float(input)) / cos(x)


@operator("Sinc sinc .sinc", ONE, wide=True)
def sinc(input: Tensor) -> Tensor:
    angle = as_float(input) * math.pi
    small = abs(angle) < 1e-4
    safe = select(small, 1, angle)
    return select(small, 1 - angle * angle / 6, sin(safe) / safe)


_atan_ratio = fitted(lambda square: np.arctan(np.sqrt(square)) / np.sqrt(square))


@operator("Atan2 atan2 arctan2 .atan2 .arctan2", TWO, wide=True)
def atan2(input: Unwrapped, other: Unwrapped) -> Tensor:
    y, x = as_float(input), as_float(other)
    steep = abs(y) > abs(x)
    rise, run = select(steep, x, y), select(steep, y, x)
    run = select(equal(run, 0), 1, select(isinf(rise) & isinf(run), sign(run), run))
    slope = select(isinf(rise), sign(rise), rise) / run
    angle, right_angle = slope * _atan_ratio(slope * slope), copysign(math.pi / 2, y)
    return select(steep, right_angle - angle, select(signbit(x), angle + 2 * right_angle, angle))


@operator("Atan atan arctan .atan .arctan", ONE, wide=True)
def atan(input: Tensor) -> Tensor:
    return atan2(input, 1.0)


def _other_leg(x: Tensor) -> Tensor:
    return sqrt((1 - x) * (1 + x))


@operator("Asin asin arcsin .asin .arcsin", BELOW_ONE, wide=True)
def asin(input: Tensor) -> Tensor:
    return atan2(x := as_float(input), _other_leg(x))


@operator("ACos acos arccos .acos .arccos", BELOW_ONE, wide=True)
def acos(input: Tensor) -> Tensor:
    return atan2(_other_leg(x := as_float(input)), x)


@operator("Cosh cosh .cosh", ONE, wide=True)
def cosh(input: Tensor) -> Tensor:
    """In halves, since exp overflows before cosh does."""
    up, down = exp(half := as_float(input) * 0.5), exp(-half)
    return 0.5 * up * up + 0.5 * down * down


@operator("Sinh sinh .sinh", ONE, wide=True)
def sinh(input: Tensor) -> Tensor:
    x = as_float(input)
    return with_gradient_of(tanh(x) * cosh(x), lambda: 0.5 * (exp(x) - exp(-x)))


@operator("Asinh asinh arcsinh .asinh .arcsinh", ONE, wide=True)
def asinh(input: Tensor) -> Tensor:
    x = as_float(input)
    size = select(x < 0, -x, x)  # unlike abs, this has a slope at 0
    huge = size > 1e17
    modest = select(huge, 0, size)
    result = log1p(size + modest * modest / (1 + sqrt(1 + modest * modest)))
    return select(x < 0, -1, 1) * select(huge, result + math.log(2), result)


@operator("Acosh acosh arccosh .acosh .arccosh", Sample(Random(3, 37, low=1.25)), wide=True)
def acosh(input: Tensor) -> Tensor:
    return 2 * asinh(sqrt((as_float(input) - 1) * 0.5))


@operator("Atanh atanh arctanh .atanh .arctanh", BELOW_ONE, wide=True)
def atanh(input: Tensor) -> Tensor:
    return 0.5 * (log1p(x := as_float(input)) - log1p(-x))


@operator("deg2rad .deg2rad", ONE, wide=True)
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@operator("rad2deg .rad2deg", ONE, wide=True)
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


@operator("Hypot hypot .hypot", TWO, wide=True)
def hypot(input: Unwrapped, other: Unwrapped) -> Tensor:
    x, y = as_float(input), as_float(other)
    scale = without_gradient(maximum(abs(x), abs(y)))
    scale = select(scale > 0, scale, 1)
    x, y, endless = x / scale, y / scale, isinf(x) | isinf(y)
    return select(endless, math.inf, scale * sqrt(x * x + y * y))


def _logarithm(x: Tensor, base: float) -> Tensor:
    """Exact at the powers of the base, where a floor or a comparison would show the least error."""
    result = log(x) / math.log(base)
    return with_gradient_of(select(equal(power(base, whole := rint(result)), x), whole, result), lambda: result)


@operator("log2 .log2", POSITIVE, wide=True)
def log2(input: Tensor) -> Tensor:
    return _logarithm(as_float(input), 2)


@operator("log10 .log10", POSITIVE, wide=True)
def log10(input: Tensor) -> Tensor:
    return _logarithm(as_float(input), 10)


@operator("exp2", ONE)
def exp2(input: Tensor) -> Tensor:
    return power(2.0, input)


@operator("ldexp .ldexp", Sample(Random(40), Random(40, dtype=BOOL)), wide=True)
def ldexp(input: Unwrapped, other: Unwrapped) -> Tensor:
    return as_float(input) * exp2(other)


@operator("float_power .float_power", Sample(Random(40, low=0.25), Random(40)))
def float_power(input: object, other: object) -> Tensor:
    return power(*(as_dtype(each, F64) if isinstance(each, Tensor) else each for each in (input, other)))


@operator("logaddexp .logaddexp", TWO, wide=True)
def logaddexp(input: Unwrapped, other: Unwrapped) -> Tensor:
    x, y = as_float(input), as_float(other)
    high, low = select(x > y, x, y), select(x > y, y, x)
    return high + log1p(exp(select(equal(x, y) & ~isfinite(x), 0, low - high)))


@operator("logaddexp2 .logaddexp2", TWO, wide=True)
def logaddexp2(input: Unwrapped, other: Unwrapped) -> Tensor:
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@operator("Logit logit .logit", Sample(Random(40, low=0.1, high=2), eps=0.25), wide=True)
def logit(input: Tensor, *, eps: float | None = None) -> Tensor:
    """With an `eps` of 0 or more, the input is first clamped to [eps, 1 - eps]."""
    x = as_float(input)
    x = x if eps is None or eps < 0 else select(x < eps, eps, select(x > 1 - eps, 1 - eps, x))
    return log(x / (1 - x))


@operator("Xlogy xlogy .xlogy", Sample(Random(5, 19), Random(19, low=0.25)), wide=True)
def xlogy(input: Unwrapped, other: Unwrapped) -> Tensor:
    """0 where the input is 0, unless the other is NaN."""
    x, y = as_float(input), as_float(other)
    return x * log(select(equal(x, 0) & ((y <= 0) | isinf(y)), 1, y))
