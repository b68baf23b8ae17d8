"""Bessel functions of order 0 and 1: a power series near 0, and beyond it an envelope that is fitted in 1 / x."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ...tensor import Tensor
from ..arithmetic import POSITIVE, cos, equal, exp, isinf, log, select, sin, sqrt
from ..operator import Operator, operator
from .series import fitted, in_float64, integral, polynomial

Formula = Callable[[Tensor], Tensor]
BESSEL: dict[str, Operator] = {}


def _series(n: int, x: Tensor, sign: int, weight: Callable[[int], float] = lambda k: 1) -> Tensor:
    """Without weights, I for a sign of 1 and J for -1."""
    coefficients = [sign**k * weight(k) / (math.factorial(k) * math.factorial(k + n)) for k in range(24)]
    total = polynomial(x * x / 4, coefficients)
    return total * x / 2 if n else total


def _singular_series(n: int, x: Tensor, sign: int) -> Tensor:
    """K for a sign of 1, and -Y * pi / 2 for -1."""

    def mean_digamma(k: int) -> float:
        return sum(0.5 / j for last in (k, k + n) for j in range(1, last + 1)) - np.euler_gamma

    regular = _series(n, x, sign, mean_digamma) - log(x / 2) * _series(n, x, sign)
    return select(equal(x, 0), math.inf, 1 / x - sign * regular if n else regular)


def _hankel(n: int, reciprocal: np.ndarray) -> np.ndarray:
    """K(z) * exp(z) * sqrt(2 z / pi), from 1 / z. An imaginary z gives the envelopes of J and Y."""
    total = integral(lambda u: np.exp(-u * u) * u ** (2 * n) * (1 + u * u * reciprocal / 2) ** (n - 0.5), 6.5)
    return total * 2 / math.gamma(n + 0.5)


def _scaled_i(n: int, x: np.ndarray) -> np.ndarray:
    """I(x) * exp(-x) * sqrt(x)."""
    limit = np.minimum(math.pi, 12 / np.sqrt(x))
    return integral(lambda t: np.exp(-2 * x * np.sin(t / 2) ** 2) * np.cos(n * t), limit) * np.sqrt(x) / math.pi


def _joined(x: Tensor, border: float, near: Formula, far: Formula) -> Tensor:
    is_far = x > border
    return select(is_far, select(isinf(x), 0, far(select(is_far, x, border))), near(select(is_far, border, x)))


def _define(n: int) -> None:
    i_envelope, k_envelope = fitted(lambda t: _scaled_i(n, 8 / t)), fitted(lambda t: _hankel(n, t / 2))
    in_phase, out_of_phase = (fitted(lambda t, f=f: f(_hankel(n, 1j * t / 4))) for f in (np.real, np.imag))

    def wave(quarter_turns: int, x: Tensor) -> Tensor:
        phase = x - (2 * (n + quarter_turns) + 1) * math.pi / 4
        return sqrt(2 / math.pi / x) * (in_phase(4 / x) * cos(phase) - out_of_phase(4 / x) * sin(phase))

    def mirrored(formula: Formula, x: Tensor) -> Tensor:
        result = formula(select(x < 0, -x, x))
        return select(x < 0, -result, result) if n else result

    def scaled_i(x: Tensor) -> Tensor:
        return _joined(x, 8, lambda x: _series(n, x, 1) * exp(-x), lambda x: i_envelope(8 / x) / sqrt(x))

    def scaled_k(x: Tensor) -> Tensor:
        near = lambda x: _singular_series(n, x, 1) * exp(x)  # noqa: E731
        return _joined(x, 2, near, lambda x: k_envelope(2 / x) * sqrt(math.pi / 2 / x))

    formulas: dict[str, Formula] = {
        f"I{n}": partial(mirrored, lambda x: select(isinf(x), x, scaled_i(x) * exp(x / 2) * exp(x / 2))),
        f"I{n}e": partial(mirrored, scaled_i),
        f"J{n}": partial(mirrored, lambda x: _joined(x, 4, lambda x: _series(n, x, -1), partial(wave, 0))),
        f"Y{n}": lambda x: _joined(x, 4, lambda x: _singular_series(n, x, -1) * (-2 / math.pi), partial(wave, 1)),
        f"K{n}": lambda x: scaled_k(x) * exp(-x),
        f"K{n}e": scaled_k,
    }
    for name, formula in formulas.items():
        BESSEL[name] = _publish(f"Bessel{name} bessel_{name.lower()}" + (" i0 .i0" if name == "I0" else ""), formula)


def _publish(spellings: str, formula: Formula) -> Operator:
    @operator(spellings, POSITIVE)
    @in_float64
    def body(input: Tensor) -> Tensor:
        return formula(input)

    return body


_define(0)
_define(1)
