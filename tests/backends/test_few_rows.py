"""Few rows times a matrix that is not packed, and products that share an input."""

import numpy as np
import pytest
from support import assert_same, numbers, stages

import cellc
from cellc.ir.types import BF16
from mindspore import Parameter, Tensor, ops


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((1, 300), (300, 9001), np.float32),
        ((2, 3, 261), (261, 130), np.float64),
        ((3, 1, 5, 7), (2, 7, 4803), np.float32),
        ((32, 64), (64, 1100), np.float16),
        ((2, 16), (16, 2048), BF16),
    ],
)
def test_a_matrix_is_read_as_it_lies(a, b, dtype):
    a, b, bias = numbers(*a, dtype=dtype), numbers(*b, dtype=dtype), numbers(b[-1], dtype=dtype, seed=1)
    program = cellc.compile(lambda a, b, bias: ops.relu(a @ b + bias), a, b, bias)
    assert [kernel.name.split("_")[-1] for kernel in program.kernels] == ["bands"]
    assert_same(program(a, b, bias), np.maximum(np.float64(a) @ np.float64(b) + np.float64(bias), 0).astype(dtype))


def test_a_broadcast_matrix_meets_more_rows_than_it_seems_to():
    a, b = numbers(9, 5, 256), numbers(256, 200)
    assert_same(cellc.compile(lambda a, b: a @ b.broadcast_to((9, 256, 200)), a, b)(a, b), a @ b)


def test_the_matrix_may_have_any_size():
    program = cellc.compile(lambda a, b, c: (a @ b[:, 5:], c @ b.T), "f32[3,512]", "f32[512,N]", "f32[2,N]")
    for columns in (6, 37, 1029):
        a, b, c = numbers(3, 512), numbers(512, columns), numbers(2, columns)
        for got, want in zip(program(a, b, c), (a @ b[:, 5:], c @ b.T), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("rows", [(1,), (2,), (2, 2), (2, 3), (17,)])
def test_a_transposed_matrix_is_not_copied(rows):
    a, b = numbers(*rows, 261), numbers(1003, 261)
    program = cellc.compile(lambda a, b: a @ b.T + 1, a, b)
    assert program.executable.arena_bytes < b.nbytes // 4
    assert_same(program(a, b), a @ b.T + 1)


def projections(widths, dtype=np.float32):
    weights = [numbers(width, 24, seed=n, dtype=dtype) for n, width in enumerate(widths)]
    return weights, [numbers(width, seed=n, dtype=dtype) for n, width in enumerate(widths)]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_products_that_share_an_input_are_one_with_their_biases(dtype):
    weights, biases = projections([32, 16, 48], dtype)
    layers = [[Parameter(Tensor(each)) for each in pair] for pair in zip(weights, biases, strict=True)]

    def project(x):
        q, k, v = (ops.relu(ops.dense(x, *layer)) for layer in layers)
        return ops.cat([q, k], -1) * v

    x = numbers(2, 5, 24, dtype=dtype)
    text = stages(project, x)["merge_products"]
    assert (text.count("matmul("), text.count("add("), text.count("maximum(")) == (1, 1, 1)
    program = cellc.compile(project, x)
    for _ in range(2):
        q, k, v = (np.maximum(x @ w.T + b, 0) for w, b in zip(weights, biases, strict=True))
        assert_same(program(x), np.concatenate([q, k], -1) * v)
        layers[1][0].set_data(Tensor(-weights[1]))
        weights[1] = -weights[1]


def test_only_the_steps_that_are_alike_are_merged():
    (u, v), (b, _) = projections([16, 16])
    p, q, bias = (Parameter(Tensor(each)) for each in (u, v, b))
    x = numbers(16, 24)
    for function, expected in [
        (lambda x: (x @ p.T - bias, bias - x @ q.T), (x @ u.T - b, b - x @ v.T)),
        (lambda x: (x @ p.T * 2, x @ q.T * 3), (x @ u.T * 2, x @ v.T * 3)),
        (lambda x: (x @ p.T + bias[:, None], x @ q.T + bias[:, None]), (x @ u.T + b[:, None], x @ v.T + b[:, None])),
    ]:
        assert stages(function, x)["merge_products"].count("matmul(") == 1
        assert_same(cellc.compile(function, x)(x), expected)


def test_a_weight_with_another_reader_is_not_merged():
    u, v = (Parameter(Tensor(each)) for each in projections([16, 16])[0])
    text = stages(lambda x, y: (x @ u.T, x @ v.T, y @ u.T), "f32[2,24]", "f32[3,24]")["merge_products"]
    assert text.count("matmul(") == 3
