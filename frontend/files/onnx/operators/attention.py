"""Attention and rotary embeddings, written so that the passes find one fused attention."""

import math
from functools import reduce
from typing import Any

from .....ir import primitives as prims
from .....ir.errors import ShapeError
from .....ir.primitives.movement import with_item
from .....ir.types import BOOL, F64
from ....ops.arguments import need_rank, positive, require
from ....ops.arithmetic import logical_and, select, tanh
from ....ops.index.gathers import gather
from ....ops.linalg.products import matmul
from ....ops.nn.activations import softmax
from ....ops.reduce.reductions import reduce_any
from ....ops.shape.creation import positions
from ....ops.shape.shapes import concat, expand_dims, laid_along, reshape, stack, swapaxes
from ....ops.shape.slices import padded
from ....tensor import Tensor, apply, as_dtype, constant
from ..stored import dtype_of
from ..table import choice, entry


def split_heads(x: Tensor, heads: Any) -> Tensor:
    """From [batch, length, heads * width] to [batch, heads, length, width]."""
    need_rank(x, 3)
    return swapaxes(reshape(x, (*x.shape[:2], heads, x.shape[2] // positive(heads, "number of heads"))), 1, 2)


def join_heads(x: Tensor) -> Tensor:
    return reshape(swapaxes(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def for_heads(x: Tensor, heads: int) -> Tensor:
    """Each head of keys or values, repeated for the queries that share it."""
    if heads == (own := x.shape[1]):
        return x
    require(heads % own == 0, f"heads of keys that divide {heads}, but got {x.ir_type}")
    apart = expand_dims(x, 2)
    return reshape(
        apply(prims.BROADCAST, apart, shape=with_item(apart.shape, 2, heads // own)), with_item(x.shape, 1, heads)
    )


def products(q: Tensor, k: Tensor, scale: Any) -> Tensor:
    return matmul(q, swapaxes(for_heads(k, q.shape[1]), 2, 3)) * (q.shape[3] ** -0.5 if scale is None else scale)


def capped(scores: Tensor, limit: float) -> Tensor:
    return tanh(scores / limit) * limit if limit else scores


@entry("Attention", wide=True)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    lengths: Any = None,
    *,
    is_causal: int = 0,
    kv_num_heads: Any = None,
    left_window_size: int = -1,
    q_num_heads: Any = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: Any = None,
    softcap: float = 0.0,
    softmax_precision: Any = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    """A query that sees no key gives zeros. The softmax is never less precise than float32."""
    if is_joined := q.ndim == 3:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    for x, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)):
        if x.ndim != 4 or (heads is not None and heads != x.shape[1]):
            raise ShapeError(f"needs 3 axes, or 4 with the heads that it states, but got {x.ir_type}.")
    require((past_key is None) == (past_value is None), "both past keys and past values, or neither")
    require(past_key is None or lengths is None, "a past or the lengths of the keys, but not both")
    if past_key is not None:
        k, v = concat([past_key, k], axis=2), concat([past_value, v], axis=2)

    stages = [scores := products(q, k, scale), scores := capped(scores, softcap)]
    rows, keys, seen = positions(q.shape[2], 2, 4), positions(k.shape[2], 3, 4), []
    if lengths is not None:
        seen.append(keys < (lengths := laid_along(lengths, 0, 4)))
    rows = rows + (past_key.shape[2] if past_key is not None else 0 if lengths is None else lengths - q.shape[2])
    for limit, distance in (
        (0 if is_causal else -1, keys - rows),
        (right_window_size, keys - rows),
        (left_window_size, rows - keys),
    ):
        seen += [distance <= limit] if limit >= 0 else []
    bias = None
    if mask is not None:
        is_boolean, own = mask.dtype.numpy == BOOL, mask.ir_type.shape[-1]
        if type(own) is int and type(k.shape[2]) is int and own < k.shape[2]:
            padding = [*[(0, 0)] * (mask.ndim - 1), (0, k.shape[2] - own)]
            mask = padded(mask, padding, value=False if is_boolean else -math.inf)
        seen, bias = ([*seen, mask], None) if is_boolean else (seen, as_dtype(mask, q.dtype.numpy))
    if seen:
        zero = constant(0, q.dtype.numpy)
        bias = select(reduce(logical_and, seen), zero if bias is None else bias, -math.inf)
    stages.append(scores := scores if bias is None else scores + bias)

    is_wider = softmax_precision is not None and dtype_of(softmax_precision) == F64
    weights = as_dtype(softmax(as_dtype(scores, F64) if is_wider else scores, axis=-1), q.dtype.numpy)
    y = matmul(as_dtype(weights, v.dtype.numpy), for_heads(v, q.shape[1]))
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        sees_any = reduce_any(bias != -math.inf, -1, keep_dims=True)
        y, weights = select(sees_any, y, 0), select(sees_any, weights, 0)
    shown = [*stages, weights][choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))]
    y = as_dtype(y, q.dtype.numpy)
    return (join_heads(y) if is_joined else y, k, v, shown)[: max(outputs, 1)]


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """x is [batch, heads, length, width], and the angles are [batch, length, pairs]. Later elements stay."""
    count, cos, sin = 2 * cos.shape[-1], expand_dims(cos, -3), expand_dims(sin, -3)
    require(count <= x.shape[3], f"at most {x.shape[3]} elements to rotate, but got {count}")
    a, b = (x[..., 0:count:2], x[..., 1:count:2]) if interleaved else (x[..., : count // 2], x[..., count // 2 : count])
    parts = [cos * a - sin * b, sin * a + cos * b]
    parts = [reshape(stack(parts, axis=-1), (*x.shape[:3], count))] if interleaved else parts
    return concat(parts if count == x.shape[3] else [*parts, x[..., count:]], axis=3)


@entry("RotaryEmbedding", wide=True)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    places: Any = None,
    *,
    interleaved: int = 0,
    num_heads: Any = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    require(cos.shape[-1] >= pairs, f"{pairs} angles for each position, but got {cos.ir_type}")
    cos, sin = ((each if places is None else gather(each, places, 0))[..., :pairs] for each in (cos, sin))
    result = rotated(heads, cos, sin, interleaved)
    return result if x.ndim == 4 else join_heads(result)
