"""Update rules and the optimizers on them, against their formulas."""

import numpy as np
import pytest
from support import assert_same, normal

import mindspore as ms
from mindspore import Parameter, Tensor, nn, ops

W, G = normal(4, 3), normal(4, 3, seed=1)
A, B, C = (abs(normal(4, 3, seed=seed)) + 0.5 for seed in (2, 3, 4))
MEAN, SQUARES, TOTAL = 0.8 * A + 0.2 * G, 0.9 * B + 0.1 * G * G, A + G * G
ADAM, RATE = (0.36, 0.75, 0.1, 0.8, 0.9, 0.01), 0.1 * 0.5 / 0.64
LINEAR = B + G - (TOTAL**0.5 - A**0.5) / 0.1 * W


def shrunk(x, by):
    return np.sign(x) * np.maximum(abs(x) - by, 0)


RULES = [
    (ops.ApplyGradientDescent(), [W], [0.1, G], W - 0.1 * G),
    (ops.ApplyMomentum(True, gradient_scale=2), [W, A], [0.1, G, 0.9], W - 0.1 * (2 * G + 0.9 * (0.9 * A + 2 * G))),
    (ops.ApplyKerasMomentum(), [W, A], [0.1, G, 0.9], W + 0.9 * A - 0.1 * G),
    (ops.Adam(), [W, A, B], [*ADAM, G], W - RATE * MEAN / (SQUARES**0.5 + 0.01)),
    (ops.ApplyAdamWithAmsgradV2(), [W, A, B, C], [*ADAM, G], W - RATE * MEAN / (np.maximum(C, SQUARES) ** 0.5 + 0.01)),
    (ops.AdamWeightDecay(), [W, A, B], [*ADAM[2:], 2, G], W - 0.1 * (MEAN / (SQUARES**0.5 + 0.01) + 2 * W)),
    (ops.ApplyAdaMax(), [W, A, B], [0.5, *ADAM[2:], G], W - 0.2 * MEAN / (np.maximum(0.9 * B, abs(G)) + 0.01)),
    (ops.ApplyAdadelta(), [W, B, A], [0.1, 0.9, 0.01, G], W - 0.1 * G * ((A + 0.01) / (SQUARES + 0.01)) ** 0.5),
    (ops.ApplyAdagradV2(0.5), [W, A], [0.1, G], W - 0.1 * G / (TOTAL**0.5 + 0.5)),
    (ops.ApplyRMSProp(), [W, B, A], [0.1, G, 0.9, 0.5, 0.01], W - 0.5 * A - 0.1 * G / (SQUARES + 0.01) ** 0.5),
    (ops.ApplyAddSign(), [W, A], [0.1, 1, 0.5, 0.8, G], W - 0.1 * (1 + 0.5 * np.sign(G * MEAN)) * G),
    (ops.ApplyPowerSign(), [W, A], [0.1, 2, 0.5, 0.8, G], W - 0.1 * np.exp(np.sign(G * MEAN)) * G),
    (ops.ApplyProximalGradientDescent(), [W], [0.1, 5, 2, G], shrunk(W - 0.1 * G, 0.5) / 1.2),
    (ops.ApplyProximalAdagrad(), [W, A], [1, 0.5, 2, G], shrunk(W * TOTAL**0.5 - G, 0.5) / (TOTAL**0.5 + 2)),
    (ops.ApplyAdagradDA(), [W, B, A], [G, 0.1, 0.5, 5, 2], -0.1 * shrunk(B + G, 1) / (1 + TOTAL**0.5)),
    (ops.ApplyFtrl(), [W, A, B], [G, 0.1, 1, 2, -0.5], -shrunk(LINEAR, 1) / (TOTAL**0.5 / 0.1 + 4)),
]


def updated(operator, states, others):
    parameters = [Parameter(each) for each in states]
    operator(*parameters, *(Tensor(each) if isinstance(each, np.ndarray) else each for each in others))
    return [each.asnumpy() for each in parameters]


@pytest.mark.parametrize(("operator", "states", "others", "expected"), RULES, ids=[row[0].name for row in RULES])
def test_one_step(operator, states, others, expected):
    assert_same(updated(operator, states, others)[0], expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("sparse", "dense", "before", "after", "is_lazy"),
    [
        (ops.FusedSparseAdam(), ops.Adam(), ADAM, (), False),
        (ops.FusedSparseLazyAdam(), ops.Adam(), ADAM, (), True),
        (ops.SparseApplyFtrl(0.1, 1, 2, -0.5), ops.ApplyFtrl(), (), (0.1, 1, 2, -0.5), True),
    ],
)
def test_a_sparse_rule_adds_repeated_rows(sparse, dense, before, after, is_lazy):
    whole = np.array([G[1], 0 * G[0], G[0] + G[2], 0 * G[0]])
    found = updated(sparse, [W, A, B], [*before, G[:3], np.int32([2, 0, 2])])
    for got, want, old in zip(found, updated(dense, [W, A, B], [*before, whole, *after]), [W, A, B], strict=True):
        assert_same(got, np.where(whole != 0, want, old) if is_lazy else want, 1e-6)


def test_a_float16_parameter_is_updated_in_float32():
    weight, accum = Parameter(Tensor([1], ms.float16)), Parameter(Tensor([0], ms.float16))
    ops.ApplyAdagrad()(weight, accum, 0.5, Tensor([1e-4], ms.float16))  # whose square is below float16's least
    assert weight.tolist() == [0.5]


def norm(x):
    return np.linalg.norm(x)


FIRST_STEPS = {
    "AdaMax": (lambda p: nn.AdaMax(p, 0.1), W - 0.1 * np.sign(G)),
    "Adadelta": (lambda p: nn.Adadelta(p, epsilon=0.01), W - 0.1 * G / (0.1 * G * G + 0.01) ** 0.5),
    "ASGD": (lambda p: nn.ASGD(p, 0.1, 2.0), 0.8 * W - 0.1 * G),
    "FTRL": (lambda p: nn.FTRL(p, 1.0, 0.1), W - (W + 0.1 * G) / (1 + G * G) ** 0.5),
    "ProximalAdagrad": (lambda p: nn.ProximalAdagrad(p, 1.0, 0.1), W - 0.1 * G / (1 + G * G) ** 0.5),
    "Rprop": (nn.Rprop, W - 0.1 * np.sign(G)),
    "Lamb": (lambda p: nn.Lamb(p, 0.1, weight_decay=2.0), W - 0.1 * norm(W) * (d := np.sign(G) + 2 * W) / norm(d)),
    "LARS": (
        lambda p: nn.LARS(nn.SGD(p, 0.1, weight_decay=2.0, loss_scale=4.0), coefficient=0.5),
        W - 0.05 * norm(W) * (G / 4 + 2 * W) / (norm(G / 4) + 2 * norm(W)),
    ),
}


@pytest.mark.parametrize("name", FIRST_STEPS)
def test_an_optimizers_first_step(name):
    make, expected = FIRST_STEPS[name]
    optimizer = make([weight := Parameter(W, "w")])
    optimizer((Tensor(G),))
    assert_same(weight.asnumpy(), expected, 1e-4, 1e-5)
    assert optimizer.global_step.tolist() == [1]


def test_rprop_speeds_up_and_holds_back():
    optimizer = nn.Rprop([weight := Parameter(Tensor([0.0, 0.0]), "w")], 1.0)
    for gradient in ([1.0, 1.0], [3.0, -1.0], [2.0, -1.0]):
        optimizer((Tensor(gradient),))
    assert_same(weight.asnumpy(), np.float32([-1 - 1.2 - 1.44, -1 + 0.5]), 1e-6)
