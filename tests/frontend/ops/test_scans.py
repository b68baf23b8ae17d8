"""Scans and sorts, against NumPy."""

import numpy as np
import pytest

import cellc
from cellc.frontend.tensor import apply
from cellc.ir import primitives as prims
from mindspore import Tensor, grad

TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("op", "dtype", "shape", "axis"),
    [("add", "f4", (70001,), 0), ("add", "f2", (3, 50, 37), 1), ("maximum", "i1", (5, 9), 1), ("mul", "f8", (1, 4), 0)],
)
def test_scan(target, op, dtype, shape, axis):
    x = np.random.default_rng(0).uniform(1, 9, shape).astype(dtype)
    program = cellc.compile(lambda x: apply(prims.SCAN, x + x, op=op, axis=axis), x, target=target)
    expected = getattr(np, {"mul": "multiply"}.get(op, op)).accumulate(2.0 * x, axis, np.float64)
    np.testing.assert_allclose(program(x), expected, rtol=1e-3 if dtype == "f2" else 2e-6)


@pytest.mark.parametrize(
    ("op", "dtype", "declared"), [("add", "f4", "f32[3,7,301]"), ("mul", "f4", "f32[B,7,301]"), ("minimum", "i8", "")]
)
def test_lines_that_share_a_tile_are_each_combined_in_order(op, dtype, declared):
    x = np.random.default_rng(0).normal(0, 10 if dtype == "i8" else 1.5, (3, 7, 301)).astype(dtype)
    if dtype == "f4":
        x[0, 0], x[0, 1, :4], x[1, 2, 70], x[2, 6, 9] = -0.0, [0, 1, 3e38, 3e38], np.nan, np.inf
    program = cellc.compile(lambda x: apply(prims.SCAN, x, op=op, axis=2), declared or x)
    assert f"scan_{op}" in program.kernels[-1].source
    with np.errstate(all="ignore"):
        expected = getattr(np, {"mul": "multiply"}.get(op, op)).accumulate(x, 2)
    np.testing.assert_array_equal(program(x), expected)
    np.testing.assert_array_equal(np.signbit(program(x)[0, 0]), np.signbit(expected[0, 0]))


def test_a_scan_of_any_length():
    program = cellc.compile(lambda x: apply(prims.SCAN, x, op="add", axis=1), "i32[B,N]")
    for shape in [(0, 5), (5, 0), (1, 1), (17, 300), (2, 23000)]:
        x = np.random.default_rng(0).integers(-9, 9, shape, np.int32)
        np.testing.assert_array_equal(program(x), x.cumsum(1))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("shape", "axis"), [((3, 77), 1), ((16, 5), 0), ((1,), 0), ((2, 3, 2), 2)])
def test_argsort_is_stable_and_puts_nan_last(target, shape, axis):
    x = np.random.default_rng(0).choice([np.nan, -np.inf, -0.0, 0, 1, 2, np.inf], shape).astype("f4")
    program = cellc.compile(lambda x: apply(prims.ARGSORT, x, axis=axis), x, target=target)
    np.testing.assert_array_equal(program(x), np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize(
    ("op", "expected"), [("add", [5, 4, 3, 2, 1]), ("mul", [1, 8, 0, 0, 0]), ("maximum", [2, 0, 2, 0, 1])]
)
def test_gradient_of_a_scan(op, expected):
    x = Tensor([2.0, 0, 3, 0, 5])
    assert grad(lambda x: apply(prims.SCAN, x, op=op, axis=0).sum())(x).tolist() == expected
