"""Activations, products and normalization."""

from typing import Any

from .....ops.arithmetic import widened
from .....ops.index.gathers import gather
from .....ops.linalg.products import matmul
from .....ops.nn.activations import gelu, sigmoid
from .....ops.reduce.reductions import reduce_sum
from .....ops.shape.creation import positions
from .....ops.shape.shapes import swapaxes
from .....tensor import Tensor, as_dtype
from ...table import choice, entry
from ..layers import layer_norm, rms_norm


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@entry("com.microsoft.Gelu com.microsoft.BiasGelu", wide=True)
def exact_gelu(x: Tensor, bias: Any = None) -> Tensor:
    return gelu(plus(x, bias))


@entry("com.microsoft.FastGelu", wide=True)
def fast_gelu(x: Tensor, bias: Any = None) -> Tensor:
    return gelu(plus(x, bias), "tanh")


@entry("com.microsoft.QuickGelu", wide=True)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * sigmoid(x * alpha)


@entry("com.microsoft.FusedMatMul", wide=True)
def scaled_product(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    choice("transBatchA", transBatchA, [0])
    choice("transBatchB", transBatchB, [0])
    a, b = (swapaxes(x, -1, -2) if is_turned and x.ndim > 1 else x for x, is_turned in ((a, transA), (b, transB)))
    return matmul(a, b) * alpha


@entry("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, beta: Any = None, bias: Any = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = plus(widened(x) + skip, bias)
    result, mean, factor = layer_norm(total, gamma, beta, epsilon=epsilon)
    return as_dtype(result, x.dtype.numpy), mean, factor, as_dtype(total, x.dtype.numpy)


@entry("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(x: Tensor, skip: Tensor, gamma: Tensor, bias: Any = None, *, epsilon: float = 1e-12) -> Any:
    total = plus(widened(x) + skip, bias)
    return rms_norm(total, gamma, epsilon=epsilon), None, None, as_dtype(total, x.dtype.numpy)


@entry("com.microsoft.EmbedLayerNormalization")
def embedding_layer_norm(
    tokens: Tensor,
    segments: Any,
    words: Tensor,
    places: Tensor,
    kinds: Any,
    gamma: Tensor,
    beta: Tensor,
    mask: Any = None,
    position_ids: Any = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Also each sequence's length, if `mask_index_type` asks for it, and the sum of the embeddings."""
    at = positions(tokens.shape[1], 1, 2) if position_ids is None else position_ids
    total = plus(
        gather(words, tokens, 0) + gather(places, at, 0), None if segments is None else gather(kinds, segments, 0)
    )
    choice("mask_index_type", mask_index_type, (0, 1))
    lengths = reduce_sum(tokens * 0 if mask is None else mask, 1)
    return layer_norm(total, gamma, beta, epsilon=epsilon)[0], lengths, total
