"""Inline math and conversions, against float64 and against NumPy's casts."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same
from support.cuda import cuda_target

import mindspore as ms
from cellc.backends.build import build
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from cellc.ir.types import ALL
from mindspore import Tensor, ops

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 1e-45, 3e38, -3e38, math.inf, -math.inf, math.nan]
EVERY_1021ST_FLOAT = np.arange(0, 2**32, 1021).astype(np.uint32).view(np.float32)
POWER_BOUNDS = {"cpu": 0.51, "cuda": 1}  # the CPU has float64 to spare
erf = np.vectorize(math.erf)


def ulps(actual, exact):
    """Where either is not finite, both must be the same."""
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    assert_same(actual[~finite], rounded[~finite])
    return np.max(np.abs(actual[finite] - exact[finite]) / np.spacing(np.minimum(np.abs(rounded[finite]), 3e38)))


@pytest.mark.parametrize(
    ("operator", "reference", "bound"),
    [
        (ops.exp, np.exp, 1.5),
        (ops.log, np.log, 1.5),
        (ops.tanh, np.tanh, 3),
        (ops.erf, erf, 1.5),
        (ops.expm1, np.expm1, 2),
        (ops.log1p, np.log1p, 2),
        (ops.sin, np.sin, 0.6),
        (ops.cos, np.cos, 0.6),
    ],
)
def test_float32_bounds(compile, operator, reference, bound):
    x = np.concatenate([EVERY_1021ST_FLOAT, np.float32(SPECIAL)])
    with np.errstate(all="ignore"):
        program = compile(operator, x)
        by_libdevice = program.target == "cuda" and operator in (ops.sin, ops.cos)
        assert ulps(program(x), reference(x.astype(np.float64))) <= (2 if by_libdevice else bound)


@pytest.mark.parametrize(
    ("operator", "reference"),
    [(ops.exp, np.exp), (ops.log, np.log), (ops.tanh, np.tanh), (ops.expm1, np.expm1), (ops.log1p, np.log1p)],
)
def test_float64_stays_near_the_c_library(compile, operator, reference):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.uniform(-750, 750, 10**5), rng.normal(0, 2, 10**5), np.exp2(rng.uniform(-1074, 1023, 10**5)), SPECIAL]
    )
    with np.errstate(all="ignore"):
        actual, expected = compile(operator, x)(x), reference(x)
        np.testing.assert_allclose(actual, expected, rtol=4 * 2.0**-52, atol=5e-324)


def test_power(compile):
    rng = np.random.default_rng(0)
    x, y = np.exp2(rng.uniform(-20, 20, 10**6)), rng.uniform(-8, 8, 10**6)
    x, y = np.float32(np.concatenate([[x, y], np.transpose(list(itertools.product(SPECIAL, SPECIAL)))], axis=1))
    with np.errstate(all="ignore"):
        program, exact = compile(ops.pow, x, y), np.power(np.float64(x), np.float64(y))
        actual = program(x, y)
        assert ulps(actual, exact) <= POWER_BOUNDS[program.target]
    assert_same(np.signbit(actual[~np.isnan(exact)]), np.signbit(exact[~np.isnan(exact)]))


@pytest.mark.parametrize("exponent", [3, -1, -6, 0.5])
def test_power_to_a_known_exponent(compile, exponent):
    x = np.concatenate([EVERY_1021ST_FLOAT, np.float32(SPECIAL)])
    with np.errstate(all="ignore"):
        exact = np.power(np.float64(x), np.full(x.shape, float(exponent)))
        program = compile(lambda x: x**exponent, x)
        assert ulps(program(x), exact) <= POWER_BOUNDS[program.target]


def test_odd_functions_keep_the_sign_of_zero(compile):
    x = np.float32([0.0, -0.0])
    for result in compile(lambda x: (ops.tanh(x), ops.erf(x), ops.sin(x), ops.expm1(x), ops.log1p(x)), x)(x):
        assert np.signbit(result).tolist() == [False, True]


@pytest.mark.parametrize(
    "target",
    [host, lambda: replace(host(), converts_half=False), pytest.param(cuda_target, marks=pytest.mark.cuda)],
    ids=["host", "by integers", "cuda"],
)
def test_float16_conversions_round_as_numpy_does(target):
    def convert(x, dtype):
        return build(*trace_whole(lambda x: x.astype(dtype), [x])[0], single=True, target=target())(x)

    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    assert_same(convert(halves, np.float32), halves.astype(np.float32))
    exact = np.sort(halves[np.isfinite(halves)]).astype(np.float64)
    ties = (exact[1:] + exact[:-1]) / 2
    with np.errstate(all="ignore"):
        for x in (np.concatenate([EVERY_1021ST_FLOAT, np.float32(ties)]), np.outer(ties, [1 - 1e-12, 1, 1 + 1e-12])):
            assert_same(convert(x, np.float16), x.astype(np.float16))


def edge_values(dtype):
    if dtype.kind not in "biu":
        return Tensor([*SPECIAL, 300.7, -129.2, 7e4, 3e9, -3e9, 2.0**31, 2.0**63, 1.5e19, 2.0**64], ms.float64).astype(
            dtype
        )
    info = np.iinfo(np.int8 if dtype.kind == "b" else dtype)
    return Tensor(
        np.array([0, 1, 2, 3, 7, 100, info.min, info.max, info.max - 1, *([-1, -2, -7] * (info.min < 0))], dtype)
    )


@pytest.mark.parametrize("source", ALL, ids=str)
def test_every_cast_agrees_with_eager_at_the_edges(compile, source):
    def casts(x):
        return tuple(x.astype(target) for target in ALL)

    x = edge_values(source)
    for got, want in zip(compile(casts, x)(x), casts(x), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("i1", "u1", "i4", "i8", "u8", "f2", "f4")], ids=str)
def test_binary_operators_agree_with_eager_at_the_edges(compile, dtype):
    def function(x, y):
        exact = x + y, x * y, ops.RealDiv()(x, y), x // y, x % y, ops.Mod()(x, y), ops.minimum(x, y), x <= y, x != y
        return *exact, abs(x) - y, x**y if dtype.kind != "f" else -x

    y = edge_values(dtype)
    for got, want in zip(compile(function, y[:, None], y)(y[:, None], y), function(y[:, None], y), strict=True):
        assert_same(got, want)
