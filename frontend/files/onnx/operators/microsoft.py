"""The commonest of ONNX Runtime's own operators, which its optimizers and quantizers write into models."""

import math
from typing import Any

from .....ir.errors import UnsupportedError
from .....ir.types import F32, I64, U8
from ....ops.arguments import positive
from ....ops.arithmetic import real_div, select, widened
from ....ops.index.gathers import checked, gather
from ....ops.linalg.products import matmul
from ....ops.nn.activations import gelu, sigmoid, softmax
from ....ops.reduce.reductions import reduce_mean
from ....ops.shape.creation import positions
from ....ops.shape.shapes import concat, expand_dims, laid_along, reshape, swapaxes
from ....ops.shape.slices import split
from ....tensor import Tensor, as_dtype, constant
from ..table import choice, entry
from .attention import capped, for_heads, join_heads, products, rotated, split_heads
from .layers import layer_norm, rms_norm
from .quantized import dequantize, integer_product, quantize, quantize_by_range


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@entry("com.microsoft.Gelu com.microsoft.BiasGelu", wide=True)
def exact_gelu(x: Tensor, bias: Any = None) -> Tensor:
    return gelu(_plus(x, bias))


@entry("com.microsoft.FastGelu", wide=True)
def fast_gelu(x: Tensor, bias: Any = None) -> Tensor:
    return gelu(_plus(x, bias), "tanh")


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
    total = _plus(widened(x) + skip, bias)
    result, mean, factor = layer_norm(total, gamma, beta, epsilon=epsilon)
    return as_dtype(result, x.dtype.numpy), mean, factor, as_dtype(total, x.dtype.numpy)


@entry("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(x: Tensor, skip: Tensor, gamma: Tensor, bias: Any = None, *, epsilon: float = 1e-12) -> Any:
    total = _plus(widened(x) + skip, bias)
    return rms_norm(total, gamma, epsilon=epsilon), None, None, as_dtype(total, x.dtype.numpy)


@entry("com.microsoft.RotaryEmbedding", wide=True)
def rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """One position alone is that of the first token."""
    choice("is_packed_batching", is_packed_batching, [0])
    choice("scale", scale, [1.0])
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    places = places if places.ndim == 2 else reshape(places, ()) + positions(heads.shape[2], 1, 2)
    result = rotated(heads, *(gather(each, places, 0)[..., :pairs] for each in (cos, sin)), interleaved)
    return result if x.ndim == 4 else join_heads(result)


@entry("com.microsoft.GroupQueryAttention", wide=True)
def group_query_attention(
    q: Tensor,
    k: Any,
    v: Any,
    past_key: Any,
    past_value: Any,
    last_places: Tensor,
    total: Tensor,
    cos: Any = None,
    sin: Any = None,
    *,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """For a past that grows with each call. `last_places` has the position of each sequence's last key."""
    choice("smooth_softmax", smooth_softmax, (-1, 0))
    choice("local_window_size", local_window_size, [-1])
    if k is None:
        width = q.shape[2] // (num_heads + 2 * kv_num_heads)
        q, k, v = split(q, [num_heads * width, kv_num_heads * width, kv_num_heads * width], 2)
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    (batch, _, length, _), before = q.shape, 0 if past_key is None else past_key.shape[2]
    # A first prompt may be padded at its end. Any other call that is not of one full past is refused, as a bad index.
    lengths = as_dtype(reshape(last_places, (batch,)), I64) + 1
    checked(as_dtype(reshape(total, ()), I64) - (before + length), 1, from_end=False)
    checked(select(constant(before, I64) > 0, lengths - (before + length), 0), 1, from_end=False)
    rows = positions(length, 0, 1) + before
    if do_rotary:
        q, k = (rotated(each, gather(cos, rows, 0), gather(sin, rows, 0), rotary_interleaved) for each in (q, k))
    if past_key is not None:
        k, v = concat([past_key, k], axis=2), concat([past_value, v], axis=2)
    keys = positions(k.shape[2], 3, 4)
    is_seen = (keys <= laid_along(rows, 2, 4)) & (keys < laid_along(lengths, 0, 4))
    weights = softmax(select(is_seen, capped(products(q, k, scale or None), softcap), -math.inf), axis=-1)
    return join_heads(matmul(weights, for_heads(v, num_heads))), k, v


@entry("com.microsoft.MatMulIntegerToFloat")
def scaled_integer_product(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_zero: Any = None, b_zero: Any = None, bias: Any = None
) -> Tensor:
    sums = as_dtype(integer_product(a, b, a_zero, b_zero), F32)
    return as_dtype(_plus(sums * (widened(a_scale) * b_scale), bias), a_scale.dtype.numpy)


@entry("com.microsoft.DynamicQuantizeMatMul")
def quantizing_product(a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Any = None) -> Tensor:
    codes, scale, zero = quantize_by_range(a)
    return scaled_integer_product(codes, b, scale, b_scale, zero, b_zero, bias)


def _define_quantized(name: str, function: Any) -> None:
    @entry(f"com.microsoft.QLinear{name}")
    def body(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Any,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Any,
        scale: Tensor,
        zero: Any = None,
    ) -> Tensor:
        zero = constant(0, a.dtype.numpy) if zero is None else zero
        return quantize(function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero)


_define_quantized("Add", lambda a, b: a + b)
_define_quantized("Mul", lambda a, b: a * b)


@entry("com.microsoft.QLinearGlobalAveragePool")
def quantized_average(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    space = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return quantize(reduce_mean(dequantize(x, x_scale, x_zero), space, keep_dims=True), scale, zero)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The numbers in each byte of a matrix's rows, from the lowest bits up."""
    places = constant([1 << shift for shift in range(0, 8, bits)], U8)
    return reshape(real_div(expand_dims(packed, 2), places) & ((1 << bits) - 1), (packed.shape[0], -1))


@entry("com.microsoft.MatMulNBits", wide=True)
def narrow_product(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
) -> Tensor:
    """The weights are widened once. `accuracy_level` allows less precision, and has no effect."""
    if groups is not None:
        raise UnsupportedError("does not support its input g_idx.")
    blocks, bits = -(-K // positive(block_size, "block_size")), choice("bits", bits, (2, 4, 8))
    if zeros is None:
        zeros = constant(1 << (bits - 1), U8)
    else:
        zeros = reshape(zeros, (N, -1))
        zeros = expand_dims((_unpacked(zeros, bits) if zeros.dtype.numpy == U8 else zeros)[:, :blocks], 2)
    numbers = reshape(_unpacked(reshape(codes, (N, -1)), bits), (N, blocks, block_size))
    weights = (as_dtype(numbers, F32) - as_dtype(zeros, F32)) * reshape(scales, (N, blocks, 1))
    return _plus(matmul(a, swapaxes(reshape(weights, (N, -1))[:, :K], 0, 1)), bias)
