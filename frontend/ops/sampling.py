"""Random operators. An element is a hash of its position and of a stream's state, so they fuse like any others."""

import math
from typing import Any

from ...ir.errors import ArgumentError
from ...ir.types import F32, F64, FLOATS, I64, U32, U64, DType, computed_as
from ..dtype import TYPES, to_numpy
from ..streams import stream
from ..tensor import Tensor, as_dtype, constant
from .arguments import as_int, as_ints, unpacked
from .arithmetic import cos, floor, log, real_div, select, sqrt
from .calling import promote_all
from .operator import operator
from .shapes import positions, reshape


def _scrambled(x: Tensor, *rounds: tuple[int, int]) -> Tensor:
    """Each round folds the high bits into the low ones, and multiplies."""
    for shift, factor in rounds:
        x = (x ^ real_div(x, 1 << shift)) * constant(factor, x.dtype.numpy)
    return x


def _words(shape: Any, seed: Any) -> Tensor:
    """Uniform uint32. The factors are those of SplitMix64, and of Wellons's lowbias32."""
    state, sizes = stream(None if seed is None else as_int(seed, "seed")), as_ints(shape, "shape")
    if min(sizes, default=0) < 0 or math.prod(sizes) > 2**32:
        raise ArgumentError(f"draws up to 2^32 numbers at once, but got the shape {sizes}.")
    state.assign(state + constant(0x9E3779B97F4A7C15, U64))
    key = _scrambled(state, (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
    words = as_dtype(reshape(positions(math.prod(sizes), 0, 1), sizes), U32)
    for half in (key, real_div(key, 1 << 32)):
        words = _scrambled(words + as_dtype(half, U32), (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))
    return words


def _fractions(shape: Any, seed: Any, dtype: DType) -> Tensor:
    """From 0 up to but not 1, in even steps that the dtype holds exactly."""
    if dtype not in FLOATS:
        raise ArgumentError(f"draws floats, but got the dtype {TYPES[dtype]}.")
    bits = {2: 11, 4: 24, 8: 32}[dtype.itemsize]
    words = _words(shape, seed)
    fractions = as_dtype(real_div(words, 1 << 32 - bits) if bits < 32 else words, computed_as(dtype)) * 2.0**-bits
    return (
        fractions + _fractions(shape, seed, F32).astype(F64) // 2.0**-21 * 2.0**-53
        if dtype == F64
        else as_dtype(fractions, dtype)
    )


def _float(dtype: Any) -> DType:
    return F32 if dtype is None else to_numpy(dtype)


@operator("rand")
def rand(*size: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return _fractions(unpacked(size), seed, _float(dtype))


@operator("randn")
def randn(*size: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    radius, turn = (_fractions(unpacked(size), seed, computed_as(_float(dtype))) for _ in range(2))
    return as_dtype(sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn), _float(dtype))


@operator("randint")
def randint(low: Any, high: Any, size: Any, seed: Any = None, *, dtype: Any = None) -> Tensor:
    if not 0 < (count := as_int(high, "high") - as_int(low, "low")) <= 2**48:
        raise ArgumentError(f"needs high to be 1 to 2^48 above low, but got {low} and {high}.")
    numbers = as_dtype(floor(_fractions(size, seed, F64) * count), I64) + low
    return numbers if dtype is None else as_dtype(numbers, to_numpy(dtype))


@operator("standard_normal")
def standard_normal(shape: Any, seed: Any = None) -> Tensor:
    return randn(shape, seed=seed)


@operator("normal")
def normal(shape: Any, mean: Any, stddev: Any, seed: Any = None) -> Tensor:
    return randn(shape, seed=seed) * stddev + mean


@operator("uniform")
def uniform(shape: Any, minval: Any, maxval: Any, seed: Any = None, dtype: Any = None) -> Tensor:
    if _float(dtype) not in FLOATS:
        return randint(minval, maxval, shape, seed, dtype=dtype)
    low, high = promote_all([minval, maxval])
    return as_dtype(rand(shape, dtype=dtype, seed=seed) * (high - low) + low, _float(dtype))


@operator("bernoulli .bernoulli")
def bernoulli(input: Tensor, p: Any = 0.5, seed: Any = None) -> Tensor:
    return as_dtype(rand(input.shape, seed=seed) < p, input.dtype.numpy)


def _own_seed(seed: int, seed2: int) -> int | None:
    return (seed << 32) + seed2 or None


@operator("StandardNormal")
def standard_normal_class(shape: Any, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return randn(shape, seed=_own_seed(seed, seed2))


@operator("UniformReal")
def uniform_real(shape: Any, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return rand(shape, seed=_own_seed(seed, seed2))


@operator("Dropout", dtypes=FLOATS, wide=True)
def dropout_with_mask(x: Tensor, *, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> tuple[Tensor, Tensor]:
    if not 0 < keep_prob <= 1:
        raise ArgumentError(f"must keep a fraction above 0 and up to 1, but got {keep_prob}.")
    kept = rand(x.shape, seed=_own_seed(Seed0, Seed1)) < keep_prob
    return select(kept, x / keep_prob, 0), as_dtype(kept, x.dtype.numpy)


@operator("dropout", dtypes=FLOATS, wide=True)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, seed: Any = None) -> Tensor:
    if not 0 <= p < 1:
        raise ArgumentError(f"must drop a fraction from 0 to below 1, but got {p}.")
    return select(rand(input.shape, seed=seed) < 1 - p, input / (1 - p), 0) if training and p else input
