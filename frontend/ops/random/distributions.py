"""Random numbers. An element is a hash of its position and of a stream's state, so they fuse like any others."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from ....ir.errors import ArgumentError
from ....ir.primitives import CHECK_INDEX
from ....ir.primitives.checks import broadcast_dims
from ....ir.types import F32, F64, FLOATS, I32, I64, U32, DType, Shape, TensorType, computed_as
from ...control.staging import repeat
from ...dtype import TYPES, to_numpy
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_int, as_ints, require, unpacked
from ..arithmetic import as_float, cos, exp, floor, log, real_div, select, sin, sqrt
from ..calling import promote_all
from ..shape.creation import positions, zeros
from ..shape.shapes import reshape
from .streams import advance, random_operator, repeating


def _scrambled(x: Tensor, *rounds: tuple[int, int]) -> Tensor:
    """Each round folds the high bits into the low ones, and multiplies."""
    for shift, factor in rounds:
        x = (x ^ real_div(x, 1 << shift)) * constant(factor, x.dtype.numpy)
    return x


def _words(shape: Any, seed: Any) -> Tensor:
    """Uniform uint32. The factors are those of SplitMix64, and of Wellons's lowbias32."""
    sizes = as_ints(shape, "shape")
    if any(size < 0 for size in sizes) or math.prod(sizes) > 2**32:
        raise ArgumentError(f"draws up to 2^32 numbers at once, but got the shape {sizes}.")
    key = _scrambled(advance(seed), (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
    words = as_dtype(reshape(positions(math.prod(sizes), 0, 1), sizes), U32)
    for half in (key, real_div(key, 1 << 32)):
        words = _scrambled(words + as_dtype(half, U32), (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))
    return words


def _fractions(shape: Any, seed: Any, dtype: DType) -> Tensor:
    """From 0 up to but not 1, in even steps that the dtype holds exactly."""
    if dtype not in FLOATS:
        raise ArgumentError(f"draws floats, but got the dtype {TYPES[dtype]}.")
    bits = min(ml_dtypes.finfo(dtype).nmant + 1, 32)
    words = _words(shape, seed)
    fractions = as_dtype(real_div(words, 1 << 32 - bits) if bits < 32 else words, computed_as(dtype)) * 2.0**-bits
    if dtype == F64:
        return fractions + _fractions(shape, seed, F32).astype(F64) // 2.0**-21 * 2.0**-53
    return as_dtype(fractions, dtype)


def _float(dtype: Any) -> DType:
    return F32 if dtype is None else to_numpy(dtype)


def _with(shape: Any, *parameters: Any) -> Shape:
    """The shape, broadcast with those of a distribution's parameters."""
    types = [each.ir_type for each in parameters if isinstance(each, Tensor)]
    return TensorType(F32, broadcast_dims([TensorType(F32, as_ints(shape, "shape")), *types])).shape


@random_operator("rand")
def rand(*size: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return _fractions(unpacked(size), seed, _float(dtype))


@random_operator("randn")
def randn(*size: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    radius, turn = (_fractions(unpacked(size), seed, computed_as(_float(dtype))) for _ in range(2))
    return as_dtype(sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn), _float(dtype))


@random_operator("randint")
def randint(low: Any, high: Any, size: Any, seed: Any = None, *, dtype: Any = None) -> Tensor:
    if not 0 < (count := as_int(high, "high") - as_int(low, "low")) <= 2**48:
        raise ArgumentError(f"needs high to be 1 to 2^48 above low, but got {low} and {high}.")
    numbers = as_dtype(floor(_fractions(size, seed, F64) * count), I64) + low
    return numbers if dtype is None else as_dtype(numbers, to_numpy(dtype))


@random_operator("standard_normal")
def standard_normal(shape: Any, seed: Any = None) -> Tensor:
    return randn(shape, seed=seed)


@random_operator("normal")
def normal(shape: Any, mean: Any, stddev: Any, seed: Any = None) -> Tensor:
    return randn(_with(shape, mean, stddev), seed=seed) * stddev + mean


@random_operator("uniform")
def uniform(shape: Any, minval: Any, maxval: Any, seed: Any = None, dtype: Any = None) -> Tensor:
    low, high = promote_all([minval, maxval])
    shape = _with(shape, low, high)
    if _float(dtype) not in FLOATS:
        if not isinstance(minval, Tensor) and not isinstance(maxval, Tensor):
            return randint(minval, maxval, shape, seed, dtype=dtype)
        count = as_dtype(high, I64) - as_dtype(low, I64)
        steps = as_dtype(floor(_fractions(shape, seed, F64) * count), I64)
        return as_dtype(apply(CHECK_INDEX, steps, count, from_end=False) + low, _float(dtype))  # an empty range raises
    return as_dtype(rand(shape, dtype=dtype, seed=seed) * (high - low) + low, _float(dtype))


@random_operator("bernoulli .bernoulli")
def bernoulli(input: Tensor, p: Any = 0.5, seed: Any = None) -> Tensor:
    return as_dtype(rand(input.shape, seed=repeating(seed)) < p, input.dtype.numpy)


@random_operator("dropout", dtypes=FLOATS, wide=True)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, seed: Any = None) -> Tensor:
    require(0 <= p <= 1, f"to drop a fraction from 0 to 1, but got {p}")
    return select(rand(input.shape, seed=seed) < 1 - p, input / (1 - p or 1), 0) if training and p else input


def own_seed(seed: int, seed2: int) -> int | None:
    return (seed << 32) + seed2 or None


@random_operator("StandardNormal")
def standard_normal_class(shape: Any, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return randn(shape, seed=own_seed(seed, seed2))


@random_operator("UniformReal")
def uniform_real(shape: Any, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return rand(shape, seed=own_seed(seed, seed2))


@random_operator("UniformInt")
def uniform_int(shape: Any, minval: Any, maxval: Any, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return uniform(shape, minval, maxval, own_seed(seed, seed2), TYPES[I32])


@random_operator("Bernoulli")
def bernoulli_class(x: Tensor, p: Any, *, seed: int = -1, offset: int = 0) -> Tensor:
    return bernoulli(x, p, None if seed == -1 else (seed << 32) + offset)


@random_operator("rand_like")
def rand_like(input: Tensor, seed: Any = None, *, dtype: Any = None) -> Tensor:
    return rand(input.shape, dtype=dtype or input.dtype, seed=seed)


@random_operator("randn_like")
def randn_like(input: Tensor, seed: Any = None, *, dtype: Any = None) -> Tensor:
    return randn(input.shape, dtype=dtype or as_float(input).dtype, seed=seed)


@random_operator("randint_like")
def randint_like(input: Tensor, low: Any, high: Any, seed: Any = None, *, dtype: Any = None) -> Tensor:
    return randint(low, high, input.shape, seed, dtype=dtype or input.dtype)


@random_operator("standard_laplace")
def standard_laplace(shape: Any, seed: Any = None) -> Tensor:
    return log((1 - rand(shape, seed=seed)) / (1 - rand(shape, seed=seed)))


@random_operator("StandardLaplace")
def standard_laplace_class(shape: Any, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return standard_laplace(shape, own_seed(seed, seed2))


@random_operator("laplace")
def laplace(shape: Any, mean: Any, lambda_param: Any, seed: Any = None) -> Tensor:
    return standard_laplace(_with(shape, mean, lambda_param), seed) * lambda_param + mean


@random_operator("Cauchy")
def cauchy(*, size: Any, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    angle = (rand(size, dtype=TYPES[F64]) - 0.5) * math.pi
    return as_dtype(sin(angle) / cos(angle) * sigma + median, F32)


@random_operator("LogNormalReverse", dtypes=FLOATS)
def log_normal(input: Tensor, *, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return exp(randn_like(input) * std + mean)


def _first_accepted(propose: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    """Rejection sampling. `propose` gives new candidates, and which of them it accepts."""

    def again(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (values, done), (candidates, accepted) = state, propose()
        return select(done, values, candidates), done | accepted

    return repeat(lambda state: ~state[1].all(), again, propose())[0]


@random_operator("TruncatedNormal")
def truncated_normal(shape: Any, *, dtype: Any = None, seed: int = 0, seed2: int = 0) -> Tensor:
    """Within two standard deviations."""
    return _first_accepted(lambda: (x := randn(shape, dtype=dtype, seed=own_seed(seed, seed2)), abs(x) <= 2))


def _gammas(shape: Shape, alpha: Tensor, seed: Any) -> Tensor:
    """Marsaglia and Tsang's method, for alpha + 1 and then scaled down. NaN where alpha is not positive."""
    alpha = as_dtype(alpha, F64)
    base = select((alpha > 0) & alpha.isfinite(), alpha, math.nan) + 2 / 3

    def propose() -> tuple[Tensor, Tensor]:
        x = randn(shape, dtype=TYPES[F64], seed=seed)
        cube = (1 + x / sqrt(9 * base)) ** 3
        bound = x * x / 2 + base * (1 - cube + log(cube))
        return base * cube, (log(_fractions(shape, seed, F64)) < bound) | base.isnan()

    return _first_accepted(propose) * (1 - _fractions(shape, seed, F64)) ** (1 / alpha)


def _poissons(shape: Shape, rate: Tensor, seed: Any) -> Tensor:
    """Below a rate of 10, by counting arrivals; from there, by Hörmann's transformed rejection."""
    rate = as_dtype(rate, F64)
    is_large = (rate >= 10) & rate.isfinite()
    small, large = select(rate < 10, rate, 0), select(is_large, rate, 10)
    b = 0.931 + 2.53 * sqrt(large)
    a = 0.02483 * b - 0.059

    def wait(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        left = state[1] + log(1 - _fractions(shape, seed, F64))
        return state[0] + (left > 0), left

    def propose() -> tuple[Tensor, Tensor]:
        u, v = _fractions(shape, seed, F64) - 0.5, _fractions(shape, seed, F64)
        edge = 0.5 - abs(u)
        k = floor((2 * a / edge + b) * u + large + 0.43)
        height = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        return k, (k >= 0) & (height <= k * log(large) - large - (k + 1).lgamma())

    blank = zeros(shape, TYPES[F64])
    counts = repeat(lambda state: (state[1] > 0).any(), wait, (blank, blank + small))[0]
    return select(is_large, _first_accepted(propose), select(rate.isfinite(), counts, rate))


@random_operator("random_gamma")
def random_gamma(shape: Any, alpha: Tensor, seed: Any = None) -> Tensor:
    """`shape` values for each alpha."""
    return as_dtype(_gammas(as_ints(shape, "shape") + alpha.shape, alpha, seed), as_float(alpha).dtype.numpy)


@random_operator("random_poisson")
def random_poisson(shape: Any, rate: Tensor, seed: Any = None, dtype: Any = None) -> Tensor:
    """`shape` values for each rate."""
    return as_dtype(_poissons(as_ints(shape, "shape") + rate.shape, rate, seed), _float(dtype))


@random_operator("gamma")
def gamma(shape: Any, alpha: Tensor, beta: Tensor, seed: Any = None) -> Tensor:
    """`beta` is the scale."""
    return as_dtype(_gammas(_with(shape, alpha, beta), alpha, seed) * beta, F32)


@random_operator("poisson")
def poisson(shape: Any, mean: Tensor, seed: Any = None) -> Tensor:
    return as_dtype(_poissons(_with(shape, mean), mean, seed), I32)


@random_operator("Gamma")
def gamma_class(shape: Any, alpha: Tensor, beta: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return gamma(shape, alpha, beta, own_seed(seed, seed2))


@random_operator("Poisson")
def poisson_class(shape: Any, mean: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return poisson(shape, mean, own_seed(seed, seed2))


@random_operator("RandomGamma")
def random_gamma_class(shape: Any, alpha: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return random_gamma(shape, alpha, own_seed(seed, seed2))


@random_operator("RandomPoisson")
def random_poisson_class(shape: Any, rate: Tensor, *, seed: int = 0, seed2: int = 0, dtype: Any = TYPES[I64]) -> Tensor:
    return random_poisson(shape, rate, own_seed(seed, seed2), dtype)
