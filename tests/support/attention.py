"""Attention as people spell it. Each function takes q, k and v as [batch, heads, length, width]."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import mindspore as ms
from mindspore import Tensor, ops


def reference(q, k, v, score=lambda scores, queries, keys: scores):
    """In float64. `score` is given the scaled products, and the positions of the queries and of the keys."""
    q, k, v = (np.asarray(each, np.float64) for each in (q, k, v))
    k, v = (np.repeat(each, q.shape[1] // k.shape[1], 1) for each in (k, v))
    rows, keys = q.shape[2], k.shape[2]
    with np.errstate(all="ignore"):
        products = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3])
        scores = score(products, np.arange(keys - rows, keys)[:, None], np.arange(keys))
        weights = np.exp(scores - scores.max(3, keepdims=True, initial=-np.inf))
        return weights / weights.sum(3, keepdims=True) @ v


def causal(scores, queries, keys):
    return np.where(keys <= queries, scores, -np.inf)


def repeat_kv(x, heads):
    batch, own, length, width = x.shape
    return ops.broadcast_to(x[:, :, None], (batch, own, heads // own, length, width)).reshape(
        batch, heads, length, width
    )


def scaled(q, k):
    return ops.matmul(q, repeat_kv(k, q.shape[1]).swapaxes(2, 3)) / math.sqrt(q.shape[3])


def weigh(scores, v):
    return ops.matmul(ops.softmax(scores, -1), repeat_kv(v, scores.shape[1]))


def positions(q, k):
    return (ops.arange(q.shape[2]) + (k.shape[2] - q.shape[2]))[:, None], ops.arange(k.shape[2])


def visible(q, k):
    queries, keys = positions(q, k)
    return keys <= queries


def plain(q, k, v):
    return weigh(scaled(q, k), v)


def tril_and_fill(q, k, v):
    mask = ops.tril(ops.ones((q.shape[2], k.shape[2])), diagonal=k.shape[2] - q.shape[2])
    return weigh(scaled(q, k).masked_fill(mask == 0, -math.inf), v)


def added_triu(q, k, v):
    mask = ops.triu(ops.full((q.shape[2], k.shape[2]), -1e9, dtype=ms.float32), diagonal=k.shape[2] - q.shape[2] + 1)
    return weigh(scaled(q, k) + mask, v)


def bmm_in_three_axes(q, k, v):
    batch, heads, rows, depth = q.shape
    k, v = (ops.repeat_interleave(x, heads // x.shape[1], 1).reshape(batch * heads, -1, x.shape[3]) for x in (k, v))
    scores = ops.bmm(q.reshape(-1, rows, depth) * depth**-0.5, k.swapaxes(1, 2)).reshape(batch, heads, rows, -1)
    keep = ops.arange(k.shape[1]) <= (ops.arange(rows) + (k.shape[1] - rows))[:, None]
    scores = (scores + (1 - keep.astype(ms.float32)) * -10000).reshape(batch * heads, rows, -1)
    return ops.bmm(ops.softmax(scores, -1), v).reshape(batch, heads, rows, -1)


def grouped_rows(q, k, v):
    batch, heads, rows, depth = q.shape
    scores = ops.matmul(q.reshape(batch, k.shape[1], -1, depth), (k / math.sqrt(depth)).swapaxes(2, 3))
    scores = ops.where(visible(q, k), scores.reshape(batch, heads, rows, -1), float(np.finfo(np.float32).min))
    weights = ops.softmax(scores, -1).reshape(batch, k.shape[1], -1, k.shape[2])
    return ops.matmul(weights, v).reshape(batch, heads, rows, -1)


def grouped_only_for_values(q, k, v):
    weights = ops.softmax(scaled(q, k), -1).reshape(q.shape[0], k.shape[1], -1, k.shape[2])
    return ops.matmul(weights, v).reshape(*q.shape[:3], -1)


def grouped_einsum(q, k, v):
    batch, heads, rows, depth = q.shape
    grouped = q.swapaxes(1, 2).reshape(batch, rows, k.shape[1], -1, depth)
    scores = ops.einsum("bqhgd,bhkd->bhgqk", grouped, k) * depth**-0.5
    weights = ops.softmax(scores.masked_fill(~visible(q, k), -1e9), -1)
    return ops.einsum("bhgqk,bhkd->bhgqd", weights, v).reshape(batch, heads, rows, -1)


def keys_as_rows(q, k, v):
    k, v = (repeat_kv(x, q.shape[1]) for x in (k, v))
    weights = ops.softmax(ops.matmul(k, q.swapaxes(2, 3)) * q.shape[3] ** -0.5, 2)
    return ops.matmul(v.swapaxes(2, 3), weights).swapaxes(2, 3)


def softmax_by_hand(q, k, v):
    scores = scaled(q, k)
    powers = ops.exp(scores - scores.max(axis=-1, keepdims=True))
    return ops.matmul(powers / powers.sum(-1, keepdims=True), repeat_kv(v, q.shape[1]))


def shifted_twice(q, k, v):
    scores = scaled(q, k)
    return weigh(scores - scores.max(axis=-1, keepdims=True), v)


def from_log_softmax(q, k, v):
    return ops.matmul(ops.exp(ops.log_softmax(scaled(q, k), -1)), repeat_kv(v, q.shape[1]))


def capped_window(q, k, v):
    queries, keys = positions(q, k)
    hidden = ops.logical_or(keys > queries, queries - keys >= 21)
    return weigh((ops.tanh(scaled(q, k) / 2) * 2).masked_fill(hidden, -math.inf), v)


def _capped_window(scores, queries, keys):
    return np.where(queries - keys < 21, causal(np.tanh(scores / 2) * 2, queries, keys), -np.inf)


def _slopes(heads):
    return 0.5 ** np.arange(1, heads + 1, dtype=np.float32)[:, None, None]


def alibi(q, k, v):
    queries, keys = positions(q, k)
    return weigh(scaled(q, k) - Tensor(_slopes(q.shape[1])) * ops.abs(queries - keys).astype(ms.float32), v)


def _alibi(scores, queries, keys):
    return scores - _slopes(scores.shape[1]) * abs(queries - keys)


TABLE = np.float32([0.5, -1, 2, 0, 1, -2, 0.25])


def relative_bias(q, k, v):
    queries, keys = positions(q, k)
    return weigh(scaled(q, k) + Tensor(TABLE)[ops.clamp(keys - queries, -3, 3) + 3], v)


def _relative_bias(scores, queries, keys):
    return scores + TABLE[np.clip(keys - queries, -3, 3) + 3]


class Spelling(NamedTuple):
    function: Callable
    score: Callable = lambda scores, queries, keys: scores

    def expected(self, q, k, v):
        return reference(q, k, v, self.score)


SPELLINGS = {
    each.function.__name__: each
    for each in [
        *map(Spelling, [plain, grouped_only_for_values, keys_as_rows, softmax_by_hand, from_log_softmax]),
        *(Spelling(f, causal) for f in [tril_and_fill, added_triu, bmm_in_three_axes, grouped_rows, grouped_einsum]),
        Spelling(shifted_twice),
        Spelling(capped_window, _capped_window),
        Spelling(alibi, _alibi),
        Spelling(relative_bias, _relative_bias),
    ]
}


def assert_gradients(gradients, function, arrays, seed, tolerance):
    """Those of `sum(function(*arrays) * seed)`, against float64 differences along some random directions."""
    arrays, rng, step = [np.asarray(each, np.float64) for each in arrays], np.random.default_rng(0), 1e-6
    assert [each.shape for each in gradients] == [each.shape for each in arrays]
    for number, gradient in [*enumerate(gradients)] * 2:
        direction = rng.standard_normal(gradient.shape)
        above, below = (
            function(*arrays[:number], arrays[number] + by * direction, *arrays[number + 1 :]) for by in (step, -step)
        )
        change, gradient = ((above - below) * seed).sum() / (2 * step), np.asarray(gradient, np.float64)
        assert abs((gradient * direction).sum() - change) <= tolerance * (np.linalg.norm(gradient) + 1), number


def with_gradients(function):
    """A function of the same inputs and then a seed, which gives the result and each input's gradient."""

    def both(*inputs):
        result, pull_back = ms.vjp(function, *inputs[:-1])
        return result, *pull_back(inputs[-1])

    return both
