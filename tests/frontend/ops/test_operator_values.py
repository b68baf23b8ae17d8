"""Operators against NumPy, or against values worked out by hand. Their samples tie the compiled form to these."""

import math

import numpy as np
import pytest
from support import assert_same, normal, run

import mindspore as ms
from cellc.ir.errors import UnsupportedError
from mindspore import Tensor, nn, ops

X, Y, W = normal(2, 4, 6), normal(4, 6, seed=1), normal(6)
IMAGE = np.arange(20, dtype=np.float32).reshape(1, 1, 4, 5)
PICKS = np.int32([[1, -1], [0, 1]])


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + np.float32(eps))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CASES = {
    "arithmetic": (lambda x, y: 2 - x / y + 3 / y - abs(-x) ** 1.5 * 2**y, None),
    "floor division": (lambda x, y: x // y + x % y + 3 // y + 3 % y, None),
    "logic": (lambda x, y: (x > y) & ~(x >= 1) | (x < 0) ^ (y <= x) | (x == y) & (x != 0), None),
    "matmul": (lambda x, y: x @ y.T + (x @ y[0])[..., None] + y[0] @ y[1], None),
    "methods": (lambda x, y: x.transpose(2, 0, 1).swapaxes(0, 1).reshape(-1, 4).clip(-1, 1).flatten(), None),
    "reductions": (lambda x, y: x.sum(0) + x.mean((0, 1)) + x.prod(0) + x.max(axis=0) + x.min(), None),
    "spread": (lambda x, y: x.var(0, ddof=1) + x.std(), None),
    "argmax": (lambda x, y: x.argmax(1) + x.argmin(), None),
    "any and all": (lambda x, y: (x > 1).any(0) ^ (x > -1).all(0), None),
    "rounding": (
        lambda x, y: ops.floor(x) + 3 * ops.ceil(x) + 9 * ops.trunc(x) + 27 * ops.round(x) + ops.sign(y),
        np.floor(X) + 3 * np.ceil(X) + 9 * np.trunc(X) + 27 * np.round(X) + np.sign(Y),
    ),
    "transcendental": (
        lambda x, y: ops.sin(x) + ops.cos(y) + ops.expm1(x) + ops.log1p(x * x) + ops.rsqrt(y * y),
        np.sin(X) + np.cos(Y) + np.expm1(X) + np.log1p(X * X) + 1 / abs(Y),
    ),
    "sigmoid, silu": (lambda x, y: ops.sigmoid(x) + ops.silu(y), 1 / (1 + np.exp(-X)) + Y / (1 + np.exp(-Y))),
    "hard activations": (
        lambda x, y: ops.hardswish(x * 3) + ops.relu6(y * 9),
        X * np.clip(X * 3 + 3, 0, 6) / 2 + np.clip(Y * 9, 0, 6),
    ),
    "leaky, elu": (
        lambda x, y: nn.LeakyReLU(0.1)(x) + nn.ELU(2)(y),
        np.maximum(X, X / 10) + np.where(Y > 0, Y, 2 * np.expm1(Y)),
    ),
    "softplus": (lambda x, y: ops.Softplus()(x * 50), np.logaddexp(X * 50, 0)),
    "gelu": (lambda x, y: ops.gelu(x), X / 2 * (1 + np.float32(np.vectorize(math.erf)(X / 2**0.5)))),
    "gelu by tanh": (lambda x, y: nn.GELU()(x), X / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (X + 0.044715 * X**3)))),
    "softmax": (lambda x, y: ops.softmax(x + 200, 1) + ops.log_softmax(y), softmax(X, 1) + np.log(softmax(Y, -1))),
    "layer norm": (lambda x, y: ops.LayerNorm(1, 2, 0.1)(x, y[0], y[1])[0], standardized(X, (1, 2), 0.1) * Y[0] + Y[1]),
    "group norm": (lambda x, y: nn.GroupNorm(2, 4)(x), standardized(X.reshape(2, 2, 12), 2, 1e-5).reshape(X.shape)),
    "bias": (lambda x, y: ops.BiasAdd()(x, y[:, 0]), X + Y[:, :1]),
    "concat, stack": (
        lambda x, y: ops.concat([x, ops.stack([y, -y], 0)], -1),
        np.concatenate([X, np.stack([Y, -Y])], -1),
    ),
    "split": (
        lambda x, y: ops.split(x, 4, 2)[1] + ops.Split(2, 3)(x)[0] + x.chunk(4, -1)[1],
        X[..., 4:] + X[..., :2] + X[..., 2:4],
    ),
    "unstack, flip": (lambda x, y: ops.unstack(x, 1)[2].flip((1,)), X[:, 2, ::-1]),
    "slices": (
        lambda x, y: (
            ops.Slice()(x, (1, 0, 2), (1, -1, 3))
            + ops.StridedSlice(shrink_axis_mask=1)(x, (0, 3, 0), (1, 2, 6), (1, -1, 2))
        ),
        X[1:, :, 2:5] + X[0, 3:2:-1, ::2],
    ),
    "pad": (lambda x, y: ops.pad(y, (1, -2, 0, 3), value=7), np.pad(Y[:, :-2], [(0, 3), (1, 0)], constant_values=7)),
    "mirror": (lambda x, y: nn.Pad(((1, 2), (3, 0)), "REFLECT")(y), np.pad(Y, [(1, 2), (3, 0)], "reflect")),
    "gather": (lambda x, y: ops.gather(x, Tensor(PICKS), 1), np.take(X, PICKS, 1)),
    "gather nd": (lambda x, y: ops.gather_nd(x, Tensor([[1, 3], [0, 2]])), X[[1, 0], [3, 2]]),
    "gather elements": (lambda x, y: ops.gather_elements(y, 1, Tensor(PICKS)), np.take_along_axis(Y[:2], PICKS, 1)),
    "one hot": (lambda x, y: ops.one_hot(Tensor([2, 0, 5]), 3), np.int64([[0, 0, 1], [1, 0, 0], [0, 0, 0]])),
    "creation": (
        lambda x, y: ops.arange(1, 4, 0.5) + ops.ones((2, 1)) + ops.zeros_like(y[0]),
        np.float32([np.arange(2, 5, 0.5)] * 2),
    ),
}


@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_against_numpy(function, expected):
    """With no expected value given, the same expression is evaluated on arrays."""
    assert_same(function(Tensor(X), Tensor(Y)), function(X, Y) if expected is None else expected, 1e-4, 1e-5)


INDICES = [
    1, -1, (0, 2, 3), slice(None, None, -1), (..., slice(5, 0, -2)), (None, 0, None), slice(3, 1), (), [1, 1, 0],
    (slice(None), PICKS), (PICKS, PICKS), (PICKS, slice(1, 3), [0, 5]), (0, slice(None), [1, 2]),
    (slice(None), 0, [1, 2]), ([0], ..., [1], [2]), ([0], None, [1]), X > 0, X[..., 0] > 0, (1, Y > 0),
    [], True, np.int64(1),
]  # fmt: skip


@pytest.mark.parametrize("index", INDICES, ids=lambda index: " ".join(str(index).split())[:40])
def test_subscripts(index, mode):
    def as_tensor(item):
        return Tensor(item) if isinstance(item, np.ndarray) else item

    def function(x, index):
        y = x * 1
        y[index] = x[index] + 100
        return x[index], y

    expected = X.copy()
    expected[index] = X[index] + 100
    read, written = run(function, X, tuple(map(as_tensor, index)) if isinstance(index, tuple) else as_tensor(index))
    assert_same(read, X[index])
    assert_same(written, expected)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.MaxPool2d(2), IMAGE[..., 1:, 1:]),
        (nn.MaxPool2d(2, 2, "same"), [[6, 8, 9], [16, 18, 19]]),
        (nn.MaxPool2d(2, 2, "pad", ceil_mode=True), [[6, 8, 9], [16, 18, 19]]),
        (nn.MaxPool2d(2, 2, "pad", 1, dilation=2), [[6, 8, 8], [16, 18, 18]]),
        (nn.AvgPool2d(2, 2, "same"), [[3, 5, 6.5], [13, 15, 16.5]]),
        (nn.AvgPool2d(2, 3, "pad", 1), [[0, 1.25], [6.25, 15]]),
        (nn.AvgPool2d(2, 3, "pad", 1, count_include_pad=False), [[0, 2.5], [12.5, 15]]),
        (nn.AdaptiveAvgPool2d((2, 1)), [[4.5], [14.5]]),
        (nn.AdaptiveAvgPool2d((3, 2)), [[3.5, 5.5], [8.5, 10.5], [13.5, 15.5]]),
        (nn.Conv2d(1, 1, 2, 2, weight_init="ones"), [[12, 20, 13], [52, 60, 33]]),
    ],
)
def test_windows(layer, expected, mode):
    assert_same(layer(Tensor(IMAGE))[0, 0], np.float32(expected).reshape(np.shape(expected)[-2:]))


def test_padding_never_wins_a_maximum(mode):
    assert_same(nn.MaxPool2d(3, 1, "same")(Tensor(IMAGE * 0 - 5)), IMAGE * 0 - 5)


def test_batch_norm_in_training_updates_its_statistics(mode):
    norm, x = nn.BatchNorm2d(4).set_train(), normal(3, 4, 5, 2)
    assert_same(norm(Tensor(x)), standardized(x, (0, 2, 3), 1e-5), 1e-5, 1e-6)
    assert_same(norm.moving_mean, 0.1 * x.mean((0, 2, 3)), 1e-5, 1e-7)
    assert_same(norm.moving_variance, 0.9 + 0.1 * x.var((0, 2, 3), ddof=1), 1e-5)
    mean, variance = (each.asnumpy()[:, None, None] for each in (norm.moving_mean, norm.moving_variance))
    assert_same(norm.set_train(False)(Tensor(x)), (x - mean) / np.sqrt(variance + 1e-5), 1e-5, 1e-6)


@pytest.mark.parametrize(("layer", "kept"), [(nn.Dropout(0.8), 0.8), (nn.Dropout(p=0.8), 0.2)])
def test_dropout(layer, kept, mode):
    ms.set_seed(0)
    x = ops.ones(20_000)
    assert_same(layer.set_train(False)(x), x)
    first, second = (layer.set_train()(x).asnumpy() for _ in range(2))
    assert np.unique(first) == pytest.approx([0, 1 / kept])
    assert np.mean(first > 0) == pytest.approx(kept, abs=0.02)
    assert (first != second).any()


def test_an_unsupported_option_is_named():
    with pytest.raises(UnsupportedError, match="Conv2D supports only mode=1, but got 2"):
        ops.Conv2D(1, 1, mode=2)(ops.ones((1, 1, 1, 1)), ops.ones((1, 1, 1, 1)))
