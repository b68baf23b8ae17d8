"""The error function's relatives, and the gamma function's."""

import math
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError
from ...tensor import Tensor, with_gradient_of, without_gradient
from ..arguments import as_int, positive
from ..arithmetic import (
    ONE,
    POSITIVE,
    as_float,
    equal,
    erf,
    exp,
    expm1,
    floor,
    isinf,
    isnan,
    log,
    log1p,
    power,
    rint,
    select,
    sin,
    sqrt,
)
from ..calling import Unwrapped
from ..operator import Random, Sample, operator
from .elementary import BELOW_ONE, copysign, tan
from .series import fitted, in_float64, integral, polynomial, summed

# The Bernoulli numbers, by their index. The asymptotic series that they give are exact in float64 from SHIFT on.
BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
SHIFT = 10
STEPS = np.arange(SHIFT)[:, None]
TWO_POSITIVE = Sample(Random(3, 7, low=1.25), Random(7, low=0.25))


@fitted
def _scaled_erfc(t: np.ndarray) -> np.ndarray:
    """erfc(x) * exp(x * x) / t, where t is 3 / (3 + x)."""
    x = 3 / t - 3
    return integral(lambda u: np.exp(-u * (u + 2 * x)), np.minimum(6.5, 20 / x)) * 2 / math.sqrt(math.pi) / t


@operator("Erfc erfc .erfc", ONE, wide=True)
def erfc(input: Tensor) -> Tensor:
    x = as_float(input)
    t = 3 / (3 + abs(x))
    tail = exp(-x * x) * t * _scaled_erfc(t)
    return with_gradient_of(select(equal(x, 0), 1, select(x < 0, 2 - tail, tail)), lambda: -erf(x))


@operator("Erfinv erfinv .erfinv", BELOW_ONE, wide=True)
def erfinv(input: Tensor) -> Tensor:
    """A guess of three digits, and two steps of Halley's method. The steps alone carry the gradient."""
    x = as_float(input)
    size = select(x < 0, -x, x)
    spread = -log1p(-size) - log1p(size)
    bend = 2 / (math.pi * 0.147) - spread / 2
    root = without_gradient(select(size < 0.01, size * 0.886, sqrt(sqrt(bend * bend + spread / 0.147) - bend)))
    for _ in range(2):
        miss = select(size < 0.5, erf(root) - size, 1 - size - erfc(root))
        root = root - miss / (2 / math.sqrt(math.pi) * exp(-root * root) + root * miss)
    return select(equal(size, 1), copysign(math.inf, x), select(x < 0, -root, root))


def _reflected(x: Tensor) -> tuple[Tensor, Tensor]:
    """A positive argument, and the angle that the reflection formula needs where x is not that one."""
    return select(x > 0, x, 1 - x), select(x > 0, 0.25, x - rint(x)) * math.pi


@operator("Lgamma lgamma .lgamma", POSITIVE)
@in_float64
def lgamma(input: Tensor) -> Tensor:
    x, angle = _reflected(input)
    z = x + SHIFT
    series = polynomial(1 / (z * z), [number / (n * (n - 1)) for n, number in BERNOULLI.items()]) / z
    result = (z - 0.5) * log(z) - z + math.log(2 * math.pi) / 2 + series - summed(lambda k, x: log(x + k), STEPS, x)
    result = select(input > 0, result, math.log(math.pi) - log(abs(sin(angle))) - result)
    exact = select(isinf(input), math.inf, select(equal(input, 1) | equal(input, 2), 0, result))
    return with_gradient_of(exact, lambda: result)


@operator("Mvlgamma mvlgamma .mvlgamma", Sample(Random(3, 7, low=1.25), p=3))
@in_float64
def mvlgamma(input: Tensor, *, p: int) -> Tensor:
    halves = np.arange(positive(p, "p"))[:, None] / 2
    return summed(lambda half, x: lgamma(x - half), halves, input) + p * (p - 1) / 4 * math.log(math.pi)


@operator("Digamma digamma .digamma", POSITIVE)
@in_float64
def digamma(input: Tensor) -> Tensor:
    x, angle = _reflected(input)
    z = x + SHIFT
    series = polynomial(1 / (z * z), [0, *(number / n for n, number in BERNOULLI.items())])
    result = log(z) - 0.5 / z - series - summed(lambda k, x: 1 / (x + k), STEPS, x)
    at_poles = select(equal(input, 0), -1 / select(equal(input, 0), without_gradient(input), 1), math.nan)
    return select(input > 0, result, select(equal(angle, 0), at_poles, result - math.pi / tan(angle)))


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """For a positive q: some terms, and the rest by the formula of Euler and Maclaurin."""
    z = q + SHIFT
    rest, factor = z / (s - 1) + 0.5, s / z
    for n, number in BERNOULLI.items():
        rest, factor = rest + factor * (number / math.factorial(n)), factor * (s + (n - 1)) * (s + n) / (z * z)
    return summed(lambda k, s, q: power(q + k, -s), STEPS, s, q) + select(isinf(z), 0, power(z, -s) * rest)


@operator("Zeta zeta", TWO_POSITIVE)
@in_float64
def zeta(input: Unwrapped, other: Unwrapped) -> Tensor:
    """Hurwitz's: the sum of (other + k) ** -input over k from 0 on."""
    s, q = input, other
    fraction = select(q > 0, 0.5, q - floor(q))
    negative_terms = _hurwitz(s, 1 - fraction) - _hurwitz(s, select(q > 0, 1, 1 - q))
    total = _hurwitz(s, select(q > 0, q, fraction)) + select(q > 0, 0, power(-1, without_gradient(s))) * negative_terms
    return select(s < 1, math.nan, select(equal(s, 1) | equal(fraction, 0), math.inf, total))


@operator("Polygamma polygamma", Sample(2, Random(3, 7, low=0.5)))
def polygamma(n: Any, input: Tensor) -> Tensor:
    if (order := as_int(n, "order")) < 0:
        raise ArgumentError(f"needs an order of 0 or more, but got {order}.")
    scaled = in_float64(lambda x: zeta(order + 1, x) * float((-1) ** (order + 1) * math.factorial(order)))
    return scaled(input) if order else digamma(input)


# Points and weights for an integral from 0 to infinity, of a function that decays exponentially.
_T = np.arange(-32, 160) / 8
_POINTS = np.exp(_T - np.exp(-_T))
_RULE = np.stack([_POINTS, _POINTS * (1 + np.exp(-_T)) / 8], axis=1)


def _incomplete_gamma(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """Integrates the tail that leads away from the peak, so that a small result keeps its digits."""

    def term(point: Tensor, weight: Tensor, a: Tensor, x: Tensor) -> Tensor:
        scale = without_gradient(1 / (abs(x - a) + sqrt(x)))
        u = point * scale
        return weight * scale * exp(select(x > a + 1, (a - 1) * log1p(u) - x * u, -a * u - x * expm1(-u)))

    at_an_end = equal(x, 0) | isinf(x)
    inner = select(at_an_end, 1, x)
    tail = select(at_an_end, 0, exp(a * log(inner) - inner - lgamma(a)) * summed(term, _RULE, a, inner))
    return select((a <= 0) | (x < 0) | isnan(a), math.nan, select(equal(x > a + 1, upper), tail, 1 - tail))


@operator("Igamma igamma .igamma", TWO_POSITIVE)
@in_float64
def igamma(input: Unwrapped, other: Unwrapped) -> Tensor:
    return _incomplete_gamma(input, other, upper=False)


@operator("Igammac igammac .igammac", TWO_POSITIVE)
@in_float64
def igammac(input: Unwrapped, other: Unwrapped) -> Tensor:
    return _incomplete_gamma(input, other, upper=True)
