"""The CPU's sorts and selections, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

import cellc
from cellc.backends.build import build
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from cellc.ir.errors import ShapeError
from cellc.ir.types import BF16, computed_as
from mindspore import ops


def keys(shape, dtype):
    """With many ties, the dtype's extremes, and for 64 bits many keys that differ in one half only."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    bits = rng.integers(0, 256, (300, dtype.itemsize), np.uint8)
    if dtype.itemsize == 8:
        bits[:100, 4:], bits[100:200, :4] = bits[:4, 4:].repeat(25, 0), np.uint8([[0], [255]]).repeat(50, 0)
    if dtype.kind in "iu":
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    else:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    return rng.choice(np.concatenate([bits.view(dtype)[:, 0], np.array(special * 5, dtype)]), shape)


def rising(x, axis=-1):
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        return np.argsort(x.astype(computed_as(x.dtype)), axis, kind="stable")


def falling(x, axis=-1):
    return x.shape[axis] - 1 - np.flip(rising(np.flip(x, axis), axis), axis)


def styles(program):
    return {kernel.name.rsplit("_")[-1] for kernel in program.kernels}


@pytest.mark.parametrize("dtype", ["f2", BF16, "f4", "f8", "i1", "i4", "i8", "u2", "u4", "u8", "?"], ids=str)
def test_every_dtype_is_sorted_stably(dtype):
    x = keys((3, 1003), dtype)
    np.testing.assert_array_equal(cellc.compile(ops.argsort, x)(x), rising(x))


@pytest.mark.parametrize(("shape", "axis"), [((50, 2), 1), ((9, 3), 1), ((4, 37, 19), 1), ((200, 3, 5), 0)])
def test_short_lines_in_falling_order(shape, axis):
    x = keys(shape, "f4")
    values, order = cellc.compile(lambda x: ops.sort(x, axis, descending=True), x)(x)
    np.testing.assert_array_equal(order, falling(x, axis))
    np.testing.assert_array_equal(values.view("i4"), np.take_along_axis(x, order, axis).view("i4"))


@pytest.mark.parametrize(("width", "registers"), [(16, 16), (32, 16), (64, 32)])
@pytest.mark.parametrize("rows", [1, 5])
def test_one_program_sorts_any_length(rows, width, registers):
    target = replace(host(), vector_bytes=width, registers=registers)
    program = build(*trace_whole(ops.argsort, [f"f32[{rows},N]"])[0], single=True, target=target)
    assert ("merge" in styles(program)) == (rows == 1)
    for length in [0, 1, 2, 7, 31, 128, 129, 385, 1024, 1025, 2500, 8193, 33000, 150001][: None if rows == 1 else -1]:
        x = np.random.default_rng(length).integers(-length, length + 1, (rows, length)).astype("f4")
        np.testing.assert_array_equal(program(x), rising(x))


@pytest.mark.parametrize(("dtype", "k"), [("f4", 1), ("f4", 50), ("i4", 200), ("f8", 40), ("i8", 70)])
def test_top_k_filters_whatever_order_the_keys_come_in(dtype, k):
    x = keys((5, 3001), dtype)
    x[1], x[2], x[3] = x[1][rising(x[1])], x[2][falling(x[2])], x[3, 0]
    program = cellc.compile(lambda x: (ops.topk(x, k)[1], ops.topk(x + 0, k, largest=False)[1]), x)
    assert "select" in styles(program)
    largest, smallest = program(x)
    np.testing.assert_array_equal(largest, falling(x)[:, :k])
    np.testing.assert_array_equal(smallest, rising(x)[:, :k])


def test_top_k_of_any_length():
    program = cellc.compile(lambda x: ops.topk(x, 3, 0)[1], "f32[N,B]")
    assert "select" in styles(program)
    for shape in [(3, 1), (5, 0), (17, 4), (1000, 3)]:
        x = keys(shape, "f4")
        np.testing.assert_array_equal(program(x), falling(x, 0)[:3])


def test_a_line_whose_positions_exceed_int32_is_refused():
    with pytest.raises(ShapeError, match="can sort 2,147,483,648 elements"):
        cellc.compile(ops.argsort, f"i8[{2**31 + 1}]")
