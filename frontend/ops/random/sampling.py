"""Random operators that drop, choose or shuffle."""

import math
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.types import BOOL, F32, FLOATS, I32, I64, NUMBERS, U8
from ...dtype import float64, int32, int64, to_numpy
from ...tensor import Tensor, apply, as_dtype, constant, with_gradient_of
from ..arguments import as_axis, as_int, as_ints, need_rank, need_shape, per_axis, positive, require
from ..arithmetic import equal, expm1, floor, log, log1p, select
from ..calling import Positive
from ..index.gathers import checked
from ..nn.activations import softmax
from ..nn.channels import channels_first, in_format
from ..nn.pools import maxima
from ..operator import Operator, operator
from ..reduce.reductions import reduce_any, reduce_sum
from ..shape.creation import positions
from ..shape.shapes import broadcast_to, expand_dims, identity, reshape, stack
from ..shape.slices import padded
from .distributions import own_seed, rand
from .streams import random_operator, repeating


def _kept(x: Tensor, mask: Tensor, keep_prob: Any) -> Tensor:
    return select(mask, as_dtype(x / keep_prob, x.dtype.numpy), constant(0, x.dtype.numpy))


@random_operator("Dropout", dtypes=FLOATS, wide=True)
def dropout_with_mask(x: Tensor, *, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> tuple[Tensor, Tensor]:
    require(0 < keep_prob <= 1, f"to keep a fraction above 0 and up to 1, but got {keep_prob}")
    mask = rand(x.shape, seed=own_seed(Seed0, Seed1)) < keep_prob
    return _kept(x, mask, keep_prob), as_dtype(mask, x.dtype.numpy)


def _define_channel_dropout(rank: int) -> Operator:
    def whole_channels(x: Tensor, keep_prob: float) -> tuple[Tensor, Tensor]:
        need_rank(x, rank + 1, rank + 2)
        require(0 <= keep_prob <= 1, f"to keep a fraction from 0 to 1, but got {keep_prob}")
        mask = broadcast_to(rand(x.shape[:-rank] + (1,) * rank) < keep_prob, x.shape)
        return _kept(x, mask, keep_prob or 1), mask

    @random_operator(f"dropout{rank}d", dtypes=NUMBERS, wide=True)
    def function(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
        return whole_channels(input, 1 - p)[0] if training else input

    def with_mask(x: Tensor, *, keep_prob: float = 0.5) -> tuple[Tensor, Tensor]:
        return whole_channels(x, keep_prob)

    if rank > 1:
        random_operator(f"Dropout{rank}D", dtypes=NUMBERS, wide=True)(with_mask)
    return function


dropout1d, dropout2d, dropout3d = map(_define_channel_dropout, (1, 2, 3))
_BITS = [1 << place for place in range(8)]


@random_operator("DropoutGenMask")
def dropout_bits(shape: Any, keep_prob: Any, *, Seed0: int = 0, Seed1: int = 0) -> Tensor:
    """One bit for each element, the lowest first, in whole blocks of 16 bytes."""
    count = -(-math.prod(as_ints(shape, "shape")) // 128) * 16
    return reduce_sum((rand(count, 8, seed=own_seed(Seed0, Seed1)) < keep_prob) * constant(_BITS, U8), 1)


@operator("DropoutDoMask", dtypes=NUMBERS, wide=True)
def dropout_by_bits(input_x: Tensor, mask: Tensor, keep_prob: Any) -> Tensor:
    bits = reshape((expand_dims(mask, -1) & constant(_BITS, U8)) > 0, -1)
    return _kept(input_x, reshape(bits[: input_x.size], input_x.shape), keep_prob)


@random_operator("rrelu", dtypes=FLOATS, wide=True)
def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3) -> Tensor:
    require(lower <= upper, f"lower to be at most upper, but got {lower} and {upper}")
    return select(input < 0, input * (rand(input.shape) * (upper - lower) + lower), input)


def _waits(shape: Any, seed: Any = None) -> Tensor:
    """Exponentially distributed, and never 0."""
    return 1e-300 - log1p(-rand(shape, dtype=float64, seed=seed))


@random_operator("gumbel_softmax", dtypes=FLOATS, wide=True)
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, dim: int = -1) -> Tensor:
    require(tau > 0, f"a positive tau, but got {tau}")
    dim, dtype = as_axis(logits, dim), logits.dtype.numpy
    soft = softmax((logits - as_dtype(log(_waits(logits.shape)), dtype)) / tau, axis=dim)
    if not hard:
        return soft
    is_best = equal(soft.argmax(dim, True), positions(soft.shape[dim], dim, soft.ndim))
    return with_gradient_of(as_dtype(is_best, dtype), lambda: soft)


def _race(weights: Tensor, seed: Any) -> Tensor:
    """A random order of the last axis, as if drawn by weight without replacement. A weight of 0 comes last."""
    return apply(prims.ARGSORT, _waits(weights.shape, seed) / weights, axis=weights.ndim - 1)


def permutation(count: int, seed: Any) -> Tensor:
    return _race(broadcast_to(constant(1, F32), count), seed)


@random_operator("multinomial .multinomial", dtypes=NUMBERS)
def multinomial(input: Tensor, num_samples: Any, replacement: bool = True, seed: Any = None) -> Tensor:
    """Each row holds weights, which need not sum to 1."""
    need_rank(input, 1, 2)
    count = positive(num_samples, "num_samples")
    if not replacement:
        require(count <= input.shape[-1], f"at most {input.shape[-1]} samples without replacement, but got {count}")
        return as_dtype(_race(input, seed)[..., :count], I32)
    totals = apply(prims.SCAN, input.astype(float64), op="add", axis=input.ndim - 1)
    draws = rand(*input.shape[:-1], count, dtype=float64, seed=seed) * totals[..., -1:]
    return (totals[..., None, :-1] <= draws[..., None]).sum(-1, int32)


@random_operator("Multinomial", dtypes=NUMBERS)
def multinomial_class(x: Tensor, num_samples: Any, *, seed: int = 0, seed2: int = 0, dtype: Any = int32) -> Tensor:
    return multinomial(x, num_samples, True, own_seed(seed, seed2)).astype(dtype)


@random_operator("MultinomialWithReplacement multinomial_with_replacement", dtypes=FLOATS)
def multinomial_with_replacement(
    x: Tensor, seed: Any, offset: Any, *, numsamples: int, replacement: bool = False
) -> Any:
    seed, offset = as_int(seed, "seed"), as_int(offset, "offset")
    return multinomial(x, numsamples, replacement, None if seed == -1 else repeating(own_seed(seed, offset))).astype(
        int64
    )


@random_operator("RandomCategorical random_categorical .random_categorical", dtypes=FLOATS, wide=True)
def random_categorical(logits: Tensor, num_sample: Any, seed: Any = 0, *, dtype: Any = int64) -> Tensor:
    need_rank(logits, 2)
    return multinomial(softmax(logits), num_sample, True, as_int(seed, "seed") or None).astype(dtype)


@random_operator("randperm")
def randperm(n: Any, *, seed: int = 0, offset: int = 0, dtype: Any = int64) -> Tensor:
    return permutation(as_int(n, "n"), None if seed == -1 else repeating(own_seed(seed, offset))).astype(dtype)


@random_operator("Randperm")
def padded_permutation(n: Tensor, *, max_length: Positive = 1, pad: int = -1, dtype: Any = int32) -> Tensor:
    """A permutation of n numbers, and then `pad` up to the length."""
    is_used = positions(max_length, 0, 1) < checked(reshape(n, ()), max_length + 1, False)
    return as_dtype(select(is_used, _race(is_used, None), pad), to_numpy(dtype))


@random_operator("shuffle")
def shuffle(x: Tensor, seed: Any = None) -> Tensor:
    return apply(prims.GATHER, x, permutation(x.shape[0], seed), axis=0) if x.ndim else identity(x)


@random_operator("RandomShuffle")
def shuffle_class(x: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return shuffle(x, own_seed(seed, seed2))


@random_operator("choice_with_mask", dtypes=[BOOL])
def choice_with_mask(input_x: Tensor, count: int = 256, seed: Any = None) -> tuple[Tensor, Tensor]:
    """The coordinates of `count` true elements, and which rows hold one. Other rows are zeros."""
    need_rank(input_x, 1, 2, 3, 4, 5)
    is_used = positions(positive(count, "count"), 0, 1) < input_x.sum()
    order = padded(_race(reshape(input_x, input_x.size), seed)[:count], [(0, max(count - input_x.size, 0))])
    places, shape = select(is_used, order, 0), input_x.shape
    coordinates = [places // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    return as_dtype(stack(coordinates, axis=1), I32), is_used


@random_operator("RandomChoiceWithMask", dtypes=[BOOL])
def choice_with_mask_class(input_x: Tensor, *, count: int = 256, seed: int = 0, seed2: int = 0) -> Any:
    return choice_with_mask(input_x, count, own_seed(seed, seed2))


@random_operator("UniformCandidateSampler uniform_candidate_sampler", dtypes=(I32, I64))
def uniform_candidate_sampler(
    true_classes: Tensor,
    *,
    num_true: int,
    num_sampled: Positive,
    unique: bool,
    range_max: Positive,
    seed: int = 0,
    remove_accidental_hits: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates, and how often each true class and each candidate is expected among them."""
    need_shape(true_classes, (None, num_true), "true_classes")
    classes = positions(range_max, 0, 1)
    allowed = ~reduce_any(classes == reshape(true_classes, (-1, 1)), 0) if remove_accidental_hits else classes >= 0
    candidates = multinomial(as_dtype(allowed, F32), num_sampled, not unique, seed or None)
    expected = constant(num_sampled / range_max, F32)
    counts = broadcast_to(expected, true_classes.shape), broadcast_to(expected, num_sampled)
    return candidates.astype(true_classes.dtype), *counts


@random_operator("LogUniformCandidateSampler log_uniform_candidate_sampler", dtypes=(I32, I64))
def log_uniform_candidate_sampler(
    true_classes: Tensor,
    *,
    num_true: int = 1,
    num_sampled: Positive = 5,
    unique: bool = True,
    range_max: Positive = 5,
    seed: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """As the uniform one, by Zipf's law. For unique candidates, the counts are those of `num_sampled` tries."""
    need_shape(true_classes, (None, num_true), "true_classes")

    def chance(classes: Tensor) -> Tensor:
        return log1p(1 / (as_dtype(classes, F32) + 1)) / math.log1p(range_max)

    def expected(classes: Tensor) -> Tensor:
        return -expm1(log1p(-chance(classes)) * num_sampled) if unique else chance(classes) * num_sampled

    candidates = multinomial(chance(positions(range_max, 0, 1)), num_sampled, not unique, seed or None)
    return as_dtype(candidates, I64), expected(true_classes), expected(candidates)


def _define_fractional_pool(rank: int) -> Operator:
    @random_operator(f"fractional_max_pool{rank}d", dtypes=NUMBERS)
    def body(
        input: Tensor,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Any = None,
    ) -> Any:
        """Each channel has a random phase for each axis, which decides where the windows start."""
        need_rank(input, rank + 1, rank + 2)
        require(output_size is not None or output_ratio is not None, "an output_size or an output_ratio")
        space, rows, windows = input.shape[-rank:], math.prod(input.shape[:-rank]), []
        if output_size is None:
            output_size = np.multiply(space, np.array(output_ratio)).astype(I64)
        phases = rand(rows, rank) if _random_samples is None else reshape(_random_samples, (rows, rank))
        geometry = space, per_axis(kernel_size, rank, "kernel_size"), per_axis(output_size, rank, "output_size")
        for axis, (size, taps, count) in enumerate(zip(*geometry, strict=True)):
            require(count + taps - 1 <= size, f"room for {count} windows of {taps} in {input.ir_type}")
            phase = phases[:, rank - 1 - axis if rank == 2 else axis, None, None]
            numbers, step = positions(count, 1, 3), (size - taps) / max(count - 1, 1)
            starts = as_dtype(floor((numbers + phase) * step) - floor(phase * step), I64)
            windows.append(select(numbers < count - 1, starts, size - taps) + positions(taps, 2, 3))
        return maxima(input, windows) if return_indices else maxima(input, windows)[0]

    return body


def _define_fractional_class(name: str, layout: str, pool: Operator) -> None:
    @operator(name, dtypes=NUMBERS)
    def body(x: Tensor, random_samples: Tensor, *, ksize: Any, output_shape: Any, data_format: str = layout) -> Any:
        results = pool(channels_first(x, data_format), ksize, output_shape, None, True, random_samples)
        return tuple(in_format(each, data_format) for each in results)


fractional_max_pool2d, fractional_max_pool3d = map(_define_fractional_pool, (2, 3))
_define_fractional_class("FractionalMaxPoolWithFixedKsize", "NCHW", fractional_max_pool2d)
_define_fractional_class("FractionalMaxPool3DWithFixedKsize", "NCDHW", fractional_max_pool3d)
