"""Products whose sums CUDA cuts into parts: their values, and the blocks that they get at full size."""

import numpy as np
import pytest
from support import assert_same, numbers
from support.attention import causal, reference, tril_and_fill, with_gradients
from support.cuda import cuda_target, on_cuda, with_cublas

import cellc
from cellc.backends.build import passes_for, write_kernels
from cellc.backends.cuda.target import BUSY_BLOCKS
from cellc.frontend.api.compile import trace_whole
from cellc.ir.interpreter import interpret
from cellc.passes.pipeline import run_passes
from mindspore import nn, ops

pytestmark = pytest.mark.cuda
thorough = pytest.mark.thorough


def is_split(program):
    return "parts=" in str(program.graph)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((9, 2003), (2003, 21), "f4"),  # the last part is shorter
        pytest.param((1, 4096), (4096, 40), "f2", marks=thorough),  # no tile
        pytest.param((2, 12, 2048), (2, 2048, 130), "bfloat16", marks=thorough),
        pytest.param((40, 3000), (3000, 7), "i4", marks=thorough),
        pytest.param((5, 2003), (2003, 5), "f8", marks=thorough),
    ],
)
def test_a_deep_matmul(a, b, dtype):
    a, b = numbers(*a, dtype=dtype), numbers(*b, dtype=dtype, seed=1)
    if dtype != "i4":
        a[..., 0, -1] = b[..., -1, 0] = np.inf  # which a step past the end must not meet with a zero
    program = on_cuda(lambda a, b: ops.relu(a @ b), a, b)
    assert is_split(program)
    assert not any(kernel.spills for kernel in program.kernels)
    with np.errstate(invalid="ignore"):
        expected = np.maximum(a.astype("f8") @ b.astype("f8"), 0).astype(dtype)
    assert_same(program(a, b), expected)


@thorough
def test_cublas_takes_the_parts_as_a_batch():
    a, b = numbers(2048, 12), numbers(2048, 20, seed=1)
    program = on_cuda(lambda a, b: a.T @ b, a, b, target=with_cublas())
    assert program.kernels[0].gemm.batch > 1
    assert_same(program(a, b), a.T @ b)


@thorough
@pytest.mark.parametrize("weights", ["bf16", "int8", "int4"])
def test_narrow_weights_for_any_number_of_rows(weights):
    layer = nn.Dense(4096, 40)
    program, on_cpu = (cellc.compile(layer, "f32[N,4096]", weights=weights, target=each) for each in ("cuda", "cpu"))
    assert is_split(program)
    for rows in (0, 1, 37):
        assert_same(program(numbers(rows, 4096)), on_cpu(numbers(rows, 4096)), 1e-4, 1e-4)


@thorough
def test_queries_whose_number_varies_share_a_long_cache():
    k, v = numbers(1, 1, 600, 8) / 4, numbers(1, 1, 600, 8, seed=1)
    program = on_cuda(tril_and_fill, "f32[1,2,L,8]", k, v)
    assert is_split(program)
    for queries in (0, 1, 70):
        q = numbers(1, 2, queries, 8)
        assert_same(np.float64(program(q, k, v)), reference(q, k, v, causal), 2e-5, 2e-5)


def lowered(function, *inputs):
    (graph, *_), _ = trace_whole(function, inputs)
    run_passes(graph, passes_for(cuda_target()))
    return graph


def test_the_interpreter_adds_up_the_parts_too():
    a, b = numbers(5, 2003, dtype="f2"), numbers(2003, 6, dtype="f2")
    graph = lowered(ops.matmul, a, b)
    assert "parts=" in str(graph)
    assert_same(interpret(graph, [a, b])[0], (a.astype("f4") @ b.astype("f4")).astype("f2"))


def convolution(stride, groups=1):
    return with_gradients(lambda x, w: ops.conv2d(x, w, None, stride, "pad", w.shape[2] // 2, groups=groups))


@pytest.mark.parametrize(
    ("function", "types"),
    [
        (convolution(2), ["f32[128,3,224,224]", "f32[64,3,7,7]", "f32[128,64,112,112]"]),
        (convolution(2), ["f32[32,256,14,14]", "f32[512,256,3,3]", "f32[32,512,7,7]"]),
        (convolution(1), ["f32[1,32,509,509]", "f32[32,32,3,3]", "f32[1,32,509,509]"]),
        (convolution(1, 96), ["f32[64,96,56,56]", "f32[96,1,7,7]", "f32[64,96,56,56]"]),
        (with_gradients(ops.matmul), ["f32[100003,96]", "f32[96,80]", "f32[100003,80]"]),
        (with_gradients(tril_and_fill), ["f32[1,2,2048,64]"] * 4),
    ],
)
def test_large_kernels_fill_the_device_and_do_only_the_needed_work(function, types):
    written = write_kernels(lowered(function, *types), cuda_target())
    assert min(code.blocks for kernel, code, _ in written if kernel.flops > 6e8) >= BUSY_BLOCKS
    if len(types) == 3:  # each gradient takes as much as the result
        _, w, g = (np.array(each[4:-1].split(","), int) for each in types)
        assert 1 <= sum(kernel.flops for kernel, *_ in written) / (3 * 2 * g.prod() * w.prod() / g[1]) < 1.15
