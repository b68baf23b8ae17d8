"""Attention and rotary embeddings."""

import math
from typing import Any

from ......ir.errors import UnsupportedError
from ......ir.types import I64
from .....ops.arithmetic import select
from .....ops.index.gathers import checked, gather
from .....ops.linalg.products import matmul
from .....ops.nn.activations import softmax
from .....ops.shape.creation import positions
from .....ops.shape.shapes import concat, laid_along, reshape, stack
from .....ops.shape.slices import split
from .....tensor import Tensor, as_dtype, constant
from ...table import choice, entry
from ..attention import capped, for_heads, join_heads, products, rotated, split_heads
from .layers import plus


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
    cos, sin = (gather(each, places, 0)[..., :pairs] for each in (cos, sin))
    result = rotated(heads, cos, sin, interleaved)
    return result if x.ndim == 4 else join_heads(result)


def _attended(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, bias: Any, fill: float, scale: float, unidirectional: int
) -> Tensor:
    """The mask has each sequence's length, or a flag for each key. `fill` is added to the scores that it hides."""
    scores, keys = plus(products(q, k, scale or None), bias), positions(k.shape[2], 3, 4)
    if mask is not None:
        if mask.ndim > 2 or mask.shape[0] != q.shape[0]:
            raise UnsupportedError(
                f"supports a length for each sequence, or a flag for each key, but got {mask.ir_type}."
            )
        is_seen = keys < laid_along(mask, 0, 4) if mask.ndim == 1 else mask[:, None, None] > 0
        scores = scores + select(is_seen, constant(0, q.dtype.numpy), fill)
    if unidirectional:
        scores = select(keys <= positions(q.shape[2], 2, 4) + (k.shape[2] - q.shape[2]), scores, -math.inf)
    return join_heads(matmul(softmax(scores, axis=-1), v))


@entry("com.microsoft.Attention", wide=True)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Any = None,
    mask: Any = None,
    past: Any = None,
    attention_bias: Any = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    qkv_hidden_sizes: Any = None,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor | None]:
    """The past and the present hold the keys and then the values."""
    parts = split(plus(matmul(x, weights), bias), qkv_hidden_sizes or [weights.shape[1] // 3] * 3, 2)
    q, k, v = (split_heads(each, num_heads) for each in parts)
    if past is not None:
        k, v = concat([past[0], k], axis=2), concat([past[1], v], axis=2)
    y = _attended(q, k, v, mask, attention_bias, mask_filter_value, scale, unidirectional)
    return y, stack([k, v]) if k.shape == v.shape else None


@entry("com.microsoft.MultiHeadAttention", wide=True)
def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Any = None,
    mask: Any = None,
    attention_bias: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Keys and values that come in heads have had their bias."""
    width = q.shape[-1]
    biases = [None] * 3 if bias is None else split(bias, [width, width, bias.shape[0] - 2 * width])
    q, k, v = (
        x if x.ndim == 4 else split_heads(plus(x, own), num_heads) for x, own in zip((q, k, v), biases, strict=True)
    )
    if past_key is not None:
        k, v = concat([past_key, k], axis=2), concat([past_value, v], axis=2)
    return _attended(q, k, v, mask, attention_bias, mask_filter_value, scale, unidirectional), k, v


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
