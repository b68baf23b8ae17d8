"""Probability distributions, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

import mindspore as ms
import mindspore.nn.probability.bijector as msb
import mindspore.nn.probability.distribution as msd
from mindspore import Tensor

KINDS = {
    "Normal": ((1.0, 2.0), (0.5, 3.0), stats.norm),
    "Uniform": ((-0.5, 2.0), (-1.0, 3.0), lambda low, high: stats.uniform(low, high - low)),
    "Exponential": ((2.0,), (0.5,), lambda rate: stats.expon(scale=1 / rate)),
    "Bernoulli": ((0.3,), (0.6,), stats.bernoulli),
}


def log_density(distribution):
    return getattr(distribution, "logpmf", None) or distribution.logpdf


@pytest.mark.parametrize("name", KINDS)
def test_formulas(name):
    own, other, make = KINDS[name]
    ours, theirs, x = getattr(msd, name)(*own), make(*own), np.float32([0, 1] + [-1, 2.5] * (name != "Bernoulli"))
    pairs = [
        (ours.log_prob(Tensor(x)), log_density(theirs)(x)),
        (ours("cdf", Tensor(x)), theirs.cdf(x)),
        (ours.survival_function(Tensor(x)), theirs.sf(x)),
        (ours.mean(), theirs.mean()),
        (ours.sd(*other), make(*other).std()),
        (ours.entropy(), theirs.entropy()),
        (ours.cross_entropy(name, *other), -theirs.expect(log_density(make(*other)))),
    ]
    for got, expected in pairs:
        np.testing.assert_allclose(got, expected, atol=1e-5)
    ms.set_seed(0)
    drawn = ours.sample((20000,)).asnumpy()
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [theirs.mean(), theirs.std()], atol=0.05)


def test_parameters_are_checked():
    assert msd.Normal([0, 1], 1).sample((3,)).shape == (3, 2)
    with pytest.raises(ValueError, match="out of range"):
        msd.Normal(0, -1)
    with pytest.raises(ValueError, match="needs mean and sd"):
        msd.Normal().mean()


@pytest.mark.parametrize(
    ("name", "parameters", "theirs"),
    [
        ("Categorical", ([0.25, 0, 0.75],), stats.rv_discrete(values=([0, 1, 2], [0.25, 0, 0.75]))),
        ("Geometric", (0.4,), stats.geom(0.4, -1)),
        ("Poisson", (2.5,), stats.poisson(2.5)),
        ("Gamma", (2.0, 3.0), stats.gamma(2, scale=1 / 3)),
        ("Beta", (2.0, 3.0), stats.beta(2, 3)),
        ("LogNormal", (0.5, 0.25), stats.lognorm(0.25, scale=np.exp(0.5))),
        ("Logistic", (0.5, 2.0), stats.logistic(0.5, 2)),
        ("Cauchy", (0.5, 2.0), stats.cauchy(0.5, 2)),
        ("Gumbel", (0.5, 2.0), stats.gumbel_r(0.5, 2)),
        ("Laplace", (0.5, 2.0), stats.laplace(0.5, 2)),
    ],
)
def test_densities_and_samples(name, parameters, theirs):
    ms.set_seed(0)
    ours, points = getattr(msd, name)(*parameters), np.float32(theirs.ppf([0.2, 0.8]))
    np.testing.assert_allclose(ours.log_prob(Tensor(points)), log_density(theirs)(points), atol=1e-5)
    below = (ours.sample((4000,)).asnumpy()[:, None] <= points).mean(0)
    np.testing.assert_allclose(below, theirs.cdf(points), atol=0.03)


def test_a_policys_gradient_goes_through_a_categorical(mode):
    def chosen(chances):
        return msd.Categorical(chances).log_prob(Tensor([0, 1])).sum()

    assert ms.grad(chosen)(Tensor([[1.0, 0.0], [0.75, 0.25]])).tolist() == [[1, 0], [0, 4]]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: msd.HalfNormal(0.1, 2.0), stats.halfnorm(0.1, 2)),
        (lambda: msd.StudentT(5.0, 1.0, 2.0), stats.t(5, 1, 2)),
        (lambda: msd.TransformedDistribution(msb.Exp(), msd.Normal(0.0, 0.5)), stats.lognorm(0.5)),
        (lambda: msb.ScalarAffine(-2.0, 1.0)(msd.Normal(1.0, 0.5)), stats.norm(-1, 1)),
        (lambda: msb.Invert(msb.GumbelCDF(1.0, 2.0))(msd.Uniform(0.0, 1.0)), stats.gumbel_r(1, 2)),
    ],
)
def test_derived_distributions(ours, theirs):
    x = np.float32([0.2, 1.5])
    np.testing.assert_allclose(ours().log_prob(Tensor(x)), theirs.logpdf(x), atol=1e-5)
    ms.set_seed(0)
    assert stats.kstest(ours().sample((500,)).asnumpy(), theirs.cdf).pvalue > 0.01


def test_bijectors_agree_with_their_inverses_and_derivatives():
    x = np.float32([-1.0, 0.2, 1.5])
    for bijector, y in (msb.PowerTransform(0.5), (1 + x / 2) ** 2), (msb.Softplus(2.0), np.logaddexp(0, 2 * x) / 2):
        slope = np.log(ms.grad(bijector.forward)(Tensor(x)).asnumpy())
        found = bijector("forward", x), bijector.inverse(y), bijector.forward_log_jacobian(x)
        np.testing.assert_allclose([*found, bijector.inverse_log_jacobian(y)], [y, x, slope, -slope], atol=1e-5)
    with pytest.raises(ValueError, match="needs a power that is not negative"):
        msb.PowerTransform(-1.0)
