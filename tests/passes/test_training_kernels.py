"""What a training step stores and packs."""

import numpy as np
from support import assert_same, normal, numbers

import cellc
import mindspore as ms
from mindspore import Tensor, ops


def test_a_large_embeddings_gradient_is_never_stored_whole():
    def step(table, rows, weights):
        gradient = ms.grad(lambda table: (ops.gather(table, rows, 0) * weights).sum())(table)
        return table - gradient

    arrays = normal(1 << 15, 8), np.int32([5, 32767, 5, 0, 9, 5]), normal(6, 8)
    program = cellc.compile(step, *arrays)
    assert program.executable.arena_bytes < arrays[0].nbytes / 2
    assert sum(kernel.traffic >= arrays[0].nbytes for kernel in program.kernels) == 1
    assert_same(program(*arrays), step(*map(Tensor, arrays)))


def test_batch_norm_stores_only_its_result_and_its_gradient():
    def function(x, g, gamma):
        y, pull_back = ms.vjp(lambda x: ops.batch_norm(x, ops.zeros(8), ops.ones(8), gamma, None, True), x)
        return y, *pull_back(g)

    x, g, gamma = normal(2, 8, 96, 90) + 100, normal(2, 8, 96, 90, seed=1), normal(8)
    axes, wide = (0, 2, 3), x.astype(np.float64)
    factor = 1 / np.sqrt(wide.var(axes, keepdims=True) + 1e-5)
    standard = (wide - wide.mean(axes, keepdims=True)) * factor
    slope = factor * (g - g.mean(axes, keepdims=True) - standard * (g * standard).mean(axes, keepdims=True))
    program = cellc.compile(function, x, g, gamma)
    assert program.executable.arena_bytes < x.nbytes / 8
    for result, expected in zip(program(x, g, gamma), (standard, slope), strict=True):
        np.testing.assert_allclose(result, expected * gamma[:, None, None], atol=1e-4)


def test_batch_norm_makes_no_demand_on_sizes_that_vary():
    def function(x):
        return ops.batch_norm(x, ops.zeros(8), ops.ones(8), training=True)

    x = normal(1, 8, 96, 90)
    assert_same(cellc.compile(function, "f32[N,8,H,W]")(x), function(Tensor(x)), atol=1e-5)


def test_of_few_rows_and_a_large_transposed_matrix_the_rows_are_packed():
    x, w = numbers(11, 70), numbers(300, 70, seed=1)
    program = cellc.compile(lambda x, w: ops.relu(x @ w.T), x, w)
    assert program.executable.arena_bytes < w.nbytes / 4
    assert_same(program(x, w), np.maximum(x @ w.T, 0))
