"""Operators that draw random numbers. They use cellc's streams, so the numbers are not those of another runtime."""

import struct
from typing import Any

from .....ir.types import BOOL, F32
from ....dtype import TYPES
from ....ops.arguments import need_rank, positive
from ....ops.arithmetic import log, select
from ....ops.random.distributions import rand, randn
from ....ops.shape.creation import ones
from ....ops.shape.shapes import expand_dims, reshape
from ....tensor import Tensor, as_dtype
from ..known import formula
from ..stored import dtype_of
from ..table import entry


def _stream(seed: Any) -> int | None:
    """ONNX's seeds are floats."""
    return None if seed is None else int.from_bytes(struct.pack("<f", seed), "little")


def _dtype(given: Any, like: Tensor) -> Any:
    return like.dtype if given is None else TYPES[dtype_of(given)]


@entry("RandomUniformLike", is_operator=False)
def uniform_like(x: Tensor, *, dtype: Any = None, high: float = 1.0, low: float = 0.0, seed: Any = None) -> Tensor:
    return rand(x.shape, dtype=_dtype(dtype, x), seed=_stream(seed)) * (high - low) + low


@entry("RandomUniform", is_operator=False)
def uniform(*, shape: Any, dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: Any = None) -> Tensor:
    return uniform_like(ones(shape), dtype=dtype, high=high, low=low, seed=seed)


@entry("RandomNormalLike", is_operator=False)
def normal_like(x: Tensor, *, dtype: Any = None, mean: float = 0.0, scale: float = 1.0, seed: Any = None) -> Tensor:
    return randn(x.shape, dtype=_dtype(dtype, x), seed=_stream(seed)) * scale + mean


@entry("RandomNormal", is_operator=False)
def normal(*, shape: Any, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: Any = None) -> Tensor:
    return normal_like(ones(shape), dtype=dtype, mean=mean, scale=scale, seed=seed)


@entry("Bernoulli", is_operator=False)
def bernoulli(x: Tensor, *, dtype: Any = None, seed: Any = None) -> Tensor:
    return as_dtype(rand(x.shape, seed=_stream(seed)) < x, _dtype(dtype, x).numpy)


@entry("Multinomial", is_operator=False)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: Any = None) -> Tensor:
    """The largest of the logits, each with noise from Gumbel's distribution."""
    need_rank(logits, 2)
    shape = (logits.shape[0], positive(sample_size, "sample_size"), logits.shape[1])
    noisy = expand_dims(logits, 1) - log(-log(rand(shape, seed=_stream(seed))))
    return as_dtype(noisy.argmax(2), dtype_of(dtype))


@entry("Dropout", is_operator=False)
def dropout(
    x: Tensor, ratio: Any = 0.5, training: Any = None, *, seed: Any = None, opset: int
) -> tuple[Tensor, Tensor]:
    mask_type = TYPES[BOOL] if opset >= 10 else x.dtype
    if training is None or formula(training) is False:
        return x, ones(x.shape, mask_type)
    share = select(reshape(training, ()), as_dtype(reshape(ratio, ()), F32) if isinstance(ratio, Tensor) else 0.5, 0.0)
    is_kept = rand(x.shape, seed=_stream(seed)) >= share
    return select(is_kept, as_dtype(x / (1 - share), x.dtype.numpy), 0), is_kept
