"""`sort` and `topk` on CUDA, against NumPy's stable sort."""

import numpy as np
import pytest
from support import assert_same, styles
from support.cuda import on_cuda

from cellc.backends.cuda.runtime.driver import calls
from cellc.ir.types import ALL, FLOATS, extremes
from mindspore import Tensor, ops

pytestmark = pytest.mark.cuda
thorough = pytest.mark.thorough


def with_ties(shape, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype in FLOATS:
        return rng.choice([np.nan, -np.nan, -np.inf, -0.0, 0, np.inf, *rng.normal(size=99)], shape).astype(dtype)
    return rng.choice(np.array([*extremes(dtype), *range(99)], dtype), shape)


def check(program, x, count=None, axis=-1, descending=False):
    lines = np.moveaxis(x.astype("f8") if x.dtype in FLOATS else x, axis, -1)
    if descending:
        order = lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(lines, kind="stable")
    order = np.moveaxis(order[..., :count], -1, axis)
    values, positions = program(x)
    assert_same(positions, order.astype("i4"))
    assert values.tobytes() == np.take_along_axis(x, order, axis).tobytes()


@pytest.mark.parametrize(
    ("shape", "dtype", "axis", "kernels"),
    [
        ((1024,), "f4", 0, ["sort"]),
        ((2, 9001), "f8", 1, ["sort", "merge"]),
        pytest.param((5, 301), "i1", 0, ["sort"], marks=thorough),
        pytest.param((70000,), "u8", 0, ["sort", "merge", "merge"], marks=thorough),
        *(pytest.param((3, 4096), dtype, 1, ["sort"], marks=thorough, id=str(dtype)) for dtype in ALL),
    ],
)
def test_sort(shape, dtype, axis, kernels):
    x = with_ties(shape, dtype)
    program = on_cuda(lambda x: ops.sort(x, axis), x)
    check(program, x, axis=axis)
    assert [style for style in styles(program) if style != "elements"] == kernels
    assert not any(kernel.spills for kernel in program.kernels)


@pytest.mark.parametrize(
    ("shape", "dtype", "k", "largest", "sorts"),
    [
        ((3, 9001), "f2", 5, True, 2),
        pytest.param((200, 7), "i4", 1, False, 1, marks=thorough),
        pytest.param((1, 20481), "i8", 1000, False, 3, marks=thorough),
        pytest.param((2, 5000), "f4", 2000, True, 1, marks=thorough),
    ],
)
def test_topk(shape, dtype, k, largest, sorts):
    x = with_ties(shape, dtype)
    program = on_cuda(lambda x: ops.topk(x, k, largest=largest), x)
    check(program, x, k, descending=largest)
    assert styles(program).count("sort") == sorts


@thorough
@pytest.mark.parametrize("k", [None, 3])
def test_rows_of_any_length_never_make_the_host_wait(k, gpu):
    program = on_cuda(lambda x: ops.topk(x, k) if k else ops.sort(x, descending=True), "f32[B,N]")
    for shape in [(0, 4), (5, 3), (3, 33), (2, 4097), (1, 70000)]:
        check(program, with_ties(shape, "f4"), k, descending=True)
    x, before = Tensor(with_ties((2, 9000), "f4")), calls.copy()
    program(x)
    assert not [name for name in calls - before if "DtoH" in name]
