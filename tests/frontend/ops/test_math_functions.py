"""Elementwise functions against NumPy and SciPy, over their whole range and at its edges."""

import numpy as np
import pytest
from scipy import special
from support import assert_same

import mindspore as ms
from mindspore import Tensor, ops

SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 41), np.linspace(0.013, 12, 120), [0, 0.5, 1, 2, 89, np.inf]])
EVERYWHERE = np.concatenate([SIZES, -SIZES, [np.nan]])
MODEST = EVERYWHERE[abs(EVERYWHERE) < 100]
FEW = np.array([0.0, -0.0, 1e-20, 0.3, 1, -1, 2.5, -7, 1e30, np.inf, -np.inf, np.nan])
BESSEL = ("i0", "i0e", "i1", "i1e", "j0", "j1", "y0", "y1", "k0", "k0e", "k1", "k1e")

LIKE_NUMPY = "tan arctan arcsin arccos sinh cosh arcsinh arccosh arctanh log2 log10 exp2 deg2rad rad2deg"
UNARY = {name: (getattr(np, name), EVERYWHERE) for name in LIKE_NUMPY.split()}
UNARY |= {name: (getattr(special, name), EVERYWHERE) for name in ("erfc", "erfinv", "logit")}
UNARY |= {f"bessel_{name}": (getattr(special, name), MODEST) for name in BESSEL}
UNARY |= {
    "sinc": (np.sinc, MODEST),
    "lgamma": (special.gammaln, EVERYWHERE[-np.inf != EVERYWHERE]),
    "digamma": (special.digamma, MODEST),
    "frac": (lambda x: x - np.trunc(x), EVERYWHERE),
}
NEAR_ROOTS = ("bessel_j", "bessel_y", "lgamma", "digamma", "sinc", "logit")  # there, only the absolute error is small

BINARY = {
    name: getattr(np, name) for name in ["arctan2", "hypot", "logaddexp", "logaddexp2", "fmax", "fmin", "heaviside"]
}
BINARY |= {"xlogy": special.xlogy, "isclose": np.isclose}

each_precision = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])


def quietly(function, *arrays):
    with np.errstate(all="ignore"):
        result = function(*map(np.float64, arrays))
        return result if result.dtype == bool else result.astype(arrays[0].dtype)


@each_precision
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_argument(name, dtype, tolerance):
    reference, x = UNARY[name][0], UNARY[name][1].astype(dtype)
    floor = tolerance / 10 if name.startswith(NEAR_ROOTS) else np.finfo(dtype).tiny
    assert_same(getattr(ops, name)(Tensor(x)), quietly(reference, x), tolerance, floor)


@each_precision
@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_arguments(name, dtype, tolerance):
    x, y = FEW.astype(dtype)[:, None], FEW.astype(dtype)
    assert_same(getattr(ops, name)(Tensor(x), Tensor(y)), quietly(BINARY[name], x, y), tolerance, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nextafter_is_exact(dtype):
    powers = np.ldexp(dtype(1), np.arange(np.finfo(dtype).minexp - 9, np.finfo(dtype).maxexp - 1))
    x = np.concatenate([powers, -powers, powers * dtype(1.3), np.nextafter(powers, dtype(0)), dtype(FEW)])
    for toward in (dtype(np.inf), dtype(-np.inf)):
        assert_same(ops.nextafter(Tensor(x), Tensor(toward)), np.nextafter(x, toward))


def test_the_incomplete_gamma_functions():
    a, x = np.geomspace(1e-2, 1e4, 25)[:, None], np.array([0, *np.geomspace(1e-6, 1e4, 41), np.inf])
    assert_same(ops.igamma(Tensor(a), Tensor(x)), special.gammainc(a, x), 1e-9, 1e-300)
    assert_same(ops.igammac(Tensor(a), Tensor(x)), special.gammaincc(a, x), 1e-9, 1e-300)


def test_zeta_and_its_relatives():
    s, q = np.array([[0.5], [1], [1.01], [2], [3], [7.5], [40]]), np.array([-6.3, -0.25, 1e-3, 1, 2.5, 60, 1e6])
    assert_same(ops.zeta(Tensor(s), Tensor(q)), special.zeta(s, q), 1e-11)
    for order in range(4):
        assert_same(ops.polygamma(Tensor(order), Tensor(q)), special.polygamma(order, q), 1e-11)
    assert_same(ops.mvlgamma(Tensor(q[4:]), 3), special.multigammaln(q[4:], 3), 1e-12)


def test_logarithms_of_powers_are_whole():
    assert_same(ops.log2(Tensor(np.float32(2.0 ** np.arange(-99, 99)))), np.arange(-99, 99, dtype=np.float32))
    assert_same(ops.log10(Tensor(10.0 ** np.arange(20))), np.arange(20.0))


@pytest.mark.parametrize("name", ["asin", "atan", "sinh", "asinh", "atanh", "tan"])
def test_odd_functions_have_a_slope_of_one_at_zero(name):
    assert_same(ms.grad(getattr(ops, name))(Tensor([0.0])), np.float32([1]), 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integer_functions(dtype):
    info = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(info.min + 1, info.max, (2, 2000), dtype)
    x[:3], y[1:4] = 0, 0
    counts = np.arange(2000).astype(dtype) % dtype(info.bits + 2)
    assert_same(ops.gcd(Tensor(x), Tensor(y)), np.gcd(x, y))
    assert_same(ops.lcm(Tensor(x % 11), Tensor(y % 11)), np.lcm(x % 11, y % 11))
    assert_same(Tensor(x) << Tensor(counts), x << counts)
    assert_same(Tensor(x) >> Tensor(counts), x >> counts)
    assert_same(ops.invert(Tensor(x)), ~x)
    assert_same(ops.population_count(Tensor(x)), np.unpackbits(x[:, None].view(np.uint8), axis=1).sum(1, np.uint8))
