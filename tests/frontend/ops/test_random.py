"""Random operators, against SciPy's distributions. The seed is fixed, so no test fails by chance."""

import copy

import numpy as np
import pytest
from scipy import stats
from support import assert_same

import mindspore as ms
from mindspore import Tensor, mint, ops

N = 20_000
WEIGHTS = np.float32([1, 0, 5, 2])


@pytest.fixture(autouse=True)
def seeded():
    ms.set_seed(3)


CONTINUOUS = {
    "laplace": (lambda: ops.laplace((N,), 1.0, 2.0), stats.laplace(1, 2)),
    "Cauchy": (lambda: ops.Cauchy([N], 1.0, 2.0)(), stats.cauchy(1, 2)),
    "LogNormalReverse": (lambda: ops.LogNormalReverse(0.0, 0.5)(ops.zeros(N)), stats.lognorm(0.5)),
    "TruncatedNormal": (lambda: ops.TruncatedNormal()((N,)), stats.truncnorm(-2, 2)),
    "gamma": (lambda: ops.gamma((N,), Tensor(7.0), Tensor(2.0)), stats.gamma(7, scale=2)),
    "random_gamma": (lambda: ops.random_gamma((N,), Tensor(0.3)), stats.gamma(0.3)),
    "rrelu": (lambda: ops.rrelu(-ops.ones(N), 0.25, 0.75), stats.uniform(-0.75, 0.5)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    draw, distribution = CONTINUOUS[name]
    assert stats.kstest(draw().asnumpy(), distribution.cdf).pvalue > 1e-3


BY_WEIGHT, ROWS = stats.rv_discrete(values=(range(4), WEIGHTS / 8)), np.tile(WEIGHTS, (N, 1))
DISCRETE = {
    "small poisson": (lambda: ops.poisson((N,), Tensor(2.5)), stats.poisson(2.5)),
    "large poisson": (lambda: ops.random_poisson((N,), Tensor(40.0)), stats.poisson(40)),
    "UniformInt": (lambda: ops.UniformInt()((N,), Tensor(2), Tensor(9)), stats.randint(2, 9)),
    "multinomial": (lambda: ops.multinomial(Tensor(WEIGHTS), N), BY_WEIGHT),
    "without replacement": (lambda: ops.multinomial(Tensor(ROWS), 3, False)[:, 0], BY_WEIGHT),
    "random_categorical": (lambda: ops.random_categorical(Tensor(ROWS[:1]).log(), N)[0], BY_WEIGHT),
    "gumbel_softmax": (lambda: ops.gumbel_softmax(Tensor(ROWS).log(), 0.5, True).argmax(1), BY_WEIGHT),
    "dropout1d": (lambda: ops.dropout1d(ops.ones((N, 2)), 0.25)[:, 1] > 0, stats.bernoulli(0.75)),
    "DropoutDoMask": (
        lambda: ops.DropoutDoMask()(ops.ones(N), ops.DropoutGenMask()((N,), 0.25), 0.25) / 4,
        stats.bernoulli(0.25),
    ),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    draw, distribution = DISCRETE[name]
    shares = np.bincount(draw().asnumpy().astype(int), minlength=100) / N
    assert abs(shares.cumsum() - distribution.cdf(range(100))).max() < 2 / N**0.5
    assert not shares[distribution.pmf(range(100)) == 0].any()


def test_permutations():
    for drawn in (ops.randperm(50), ops.shuffle(ops.arange(50)), ops.Randperm(60)(Tensor([50]))[:50]):
        assert sorted(drawn.tolist()) == list(range(50)) != drawn.tolist()
    assert ops.Randperm(4, -7)(Tensor([1])).tolist() == [0, -7, -7, -7]


def test_choice_with_mask_finds_every_true_element():
    mask = np.eye(3, 4, 1, bool)
    places, is_used = ops.choice_with_mask(Tensor(mask), 14)
    assert sorted(places[:3].tolist()) == np.argwhere(mask).tolist()
    assert_same(is_used, np.arange(14) < 3)
    assert not places[3:].any()


def test_candidates_avoid_the_true_classes():
    candidates, of_true, _ = ops.uniform_candidate_sampler(
        Tensor([[1], [4]]), 1, 3, True, 5, remove_accidental_hits=True
    )
    assert sorted(candidates.tolist()) == [0, 2, 3]
    assert_same(of_true, np.full((2, 1), 0.6, np.float32))


def test_channel_dropout_keeps_whole_channels():
    result, mask = ops.Dropout2D(0.5)(ops.ones((4, 8, 2, 3)))
    assert_same(result, np.float32(mask.asnumpy()[..., :1, :1] * np.full((2, 3), 2)))
    assert 0 < mask.sum() < mask.size


def test_a_rejection_loop_compiles_to_the_same_draws():
    expected = ops.TruncatedNormal()((99,))
    ms.set_seed(3)
    assert_same(ms.compile(lambda: ops.TruncatedNormal()((99,)))(), expected, 1e-4, 1e-5)


def test_a_generator_is_a_stream_of_its_own(mode):
    generator = ms.Generator().manual_seed(5)
    draw = ms.jit(lambda: mint.rand(3, generator=generator))
    state, shared = generator.get_state(), ms.get_rng_state()
    first, second = draw().tolist(), draw().tolist()
    assert first != second
    assert ms.get_rng_state().tolist() == shared.tolist()
    ms.set_seed(1)
    generator.set_state(state)
    twin = copy.deepcopy(generator)
    assert [mint.rand(3, generator=each).tolist() for each in (generator, twin, generator)] == [first, first, second]
    assert twin.initial_seed() == 5
    assert mint.randperm(9, generator=twin).tolist() != mint.randperm(9, generator=twin).tolist()


def test_the_shared_stream_is_seeded_saved_and_restored():
    ms.manual_seed(3)
    first, state, second = ops.rand(2).tolist(), ms.get_rng_state(), ops.rand(2).tolist()
    ms.set_rng_state(state)
    assert ops.rand(2).tolist() == second != first
    ms.manual_seed(3)
    assert (mint.rand(2, generator=ms.default_generator).tolist(), ms.initial_seed()) == (first, 3)
