"""Slices that move up past products."""

import re

import numpy as np
import pytest
from support import assert_same, numbers, stages

import cellc
from cellc.frontend.api.compile import trace_whole
from cellc.ir.interpreter import interpret
from cellc.passes.pipeline import run_passes
from cellc.passes.simplify.unread_rows import skip_unread_rows
from mindspore import Parameter, Tensor, ops


def products(text):
    return re.findall(r"f32\[([\w,]+)\] = (?:matmul|conv)\(", text)


def test_only_the_last_token_meets_the_last_weights():
    u, v = numbers(6, 6), numbers(6, 10)

    def model(x, u, v, numpy):
        hidden = x + numpy.maximum(x @ u, x)
        return ((hidden - hidden.sum(-1, keepdims=True)) @ v)[:, -1]

    weights = [Parameter(Tensor(each)) for each in (u, v)]
    function = lambda x: model(x, *weights, ops)  # noqa: E731
    assert products(stages(function, "f32[2,L,6]")["unread_rows"]) == ["2,1,6", "2,1,10"]
    program = cellc.compile(function, "f32[2,L,6]")
    for length in (1, 7):
        assert_same(program(x := numbers(2, length, 6)), model(x, u, v, np))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x @ x.T)[2:4], ["2,8"]),
        (lambda x: (x @ x.T)[:, 5], ["8,1"]),
        (lambda x: (x @ x.T + x[0])[1:4, 2:7][:1], ["3,8"]),
        (lambda x: ((x @ x.T)[4:] @ x)[1], ["4,8", "1,8"]),
        (lambda x: (x @ x.T).T.reshape(8, 2, 4)[:3], ["8,3"]),
        (lambda x: ops.cat([x @ x.T, x], 1)[7], ["1,8"]),
        (lambda x: ops.conv2d(x.reshape(4, 1, 4, 4), x[:2, :4].reshape(2, 1, 2, 2))[1], ["1,2,3,3"]),
        # Other rows are needed.
        (lambda x: (x @ x)[0], ["8,8"]),
        (lambda x: ((y := x @ x.T)[0], y[1]), ["8,8"]),
        (lambda x: ((y := x @ x.T) - y.sum(0))[0], ["8,8"]),
        (lambda x: ((y := x @ x.T) + y.T)[0], ["8,8"]),
        (lambda x: (x @ x.T).cumsum(0)[3], ["8,8"]),
        (lambda x: ops.cat([x @ x.T, x])[1], ["8,8"]),
        (lambda x: ((y := x @ x.T), y[0]), ["8,8"]),
    ],
)
def test_the_values_stay(function, expected):
    graph, x = trace_whole(function, ["f32[8,8]"])[0].graph, numbers(8, 8)
    before = interpret(graph, [x])
    run_passes(graph, {"tested": skip_unread_rows})
    assert products(str(graph)) == expected
    for got, want in zip(interpret(graph, [x]), before, strict=True):
        assert_same(got, want)
