"""Random sizes for the CPU's tiled kernels, at each vector width. Buffers end at pages that must not be touched."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same

from cellc.backends.build import build
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from fuzzing.fences import fenced
from mindspore import Parameter, Tensor, ops

SEEDS = "0:27"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def size(rng, most):
    return int(np.exp(rng.uniform(0, math.log(most + 1))))


def matmul(rng, draw):
    batch, rows, depth, columns = [size(rng, 3)] * rng.integers(2), size(rng, 500), size(rng, 700), size(rng, 300)
    is_turned, w = rng.integers(2), draw(*batch * rng.integers(2), depth, columns)
    x = draw(*batch, *((depth, rows) if is_turned else (rows, depth)))

    def function(x, r, w=Parameter(Tensor(w))):  # noqa: B008
        return (x.swapaxes(-1, -2) if is_turned else x) @ w + r

    return function, [x, draw(rows, columns), w][: rng.integers(2, 4)]


def convolution(rng, draw):
    is_usual = rng.integers(2)
    groups, window, stride = (1, 3, 1) if is_usual else (size(rng, 4), size(rng, 4), size(rng, 2))
    channels, filters = (23 * is_usual + size(rng, 150) for _ in range(2))
    w, padding = Parameter(Tensor(draw(filters * groups, channels, window, window))), int(rng.integers(3))
    x = draw(size(rng, 3), channels * groups, *rng.integers(window, 24, 2))
    return lambda x: ops.relu(ops.conv2d(x, w, None, stride, "pad", padding, 1, groups)), [x]


def depthwise(rng, draw):
    channels, window, stride = size(rng, 300), size(rng, 5), size(rng, 2)
    w, first = (Parameter(Tensor(draw(channels, *each))) for each in [(1, window, window), (3, 1, 1)])
    x = draw(size(rng, 2), 3, *rng.integers(window, 16, 2))
    return lambda x: ops.conv2d(ops.conv2d(x, first), w, None, stride, "pad", window // 2, 1, channels).sum(2), [x]


def small_groups(rng, draw):
    filters, window, stride, dilation = size(rng, 16), size(rng, 9), size(rng, 2), size(rng, 2)
    groups, channels = size(rng, 20) + 16 // filters, min(size(rng, 2 * filters), 16)
    w, padding = Parameter(Tensor(draw(groups * filters, channels, size(rng, 3), window))), int(rng.integers(4))
    x = draw(size(rng, 2), groups * channels, 4 + size(rng, 20), 2 * window + size(rng, 70))
    return lambda x: ops.conv2d(x, w, None, stride, "pad", padding, dilation, groups), [x]


def planes(rng, draw):
    shape, filters = (size(rng, 3), 20 + size(rng, 60), *rng.integers(5, 30, 2)), size(rng, 150)
    w = Parameter(Tensor(draw(filters, shape[1], 1, 1)))
    return lambda x, r: ops.conv2d(x, w) + r, [draw(*shape), draw(shape[0], filters, *shape[2:])]


def lines(rng, draw):
    shape = [size(rng, 40), size(rng, 3000), size(rng, 2)]
    k = size(rng, shape[1])
    return lambda x: ops.topk(ops.cumsum(x, 1), k, 1)[1], [draw(*shape)]


def transpose(rng, draw):
    shape, padding = [size(rng, 4), *rng.integers(1, 100, 2)], tuple(map(int, rng.integers(0, 20, 2)))
    axes, step = tuple(map(int, rng.permutation(3))), int(rng.choice([1, 1, -1, 2]))
    return lambda x: ops.pad(x.transpose(axes), padding)[..., ::step] * 2, [draw(*shape)]


def scatter(rng, draw):
    rows, count, width = size(rng, 3000), size(rng, 5000), size(rng, 200)
    return lambda i, x: ops.scatter_nd(i, x, (rows, width)), [rng.integers(0, rows, (count, 1)), draw(count, width)]


def test_random_kernel(program_seed):
    """Small whole numbers make every sum exact."""
    makers = [matmul, convolution, transpose, matmul, depthwise, scatter, small_groups, planes, lines]
    rng, make = np.random.default_rng(program_seed), makers[program_seed % len(makers)]
    function, arrays = make(rng, lambda *shape: rng.integers(-2, 3, shape).astype(np.float32))
    target = replace(host(), vector_bytes=int(rng.choice([16, 32, 64])), registers=int(rng.choice([16, 32])))
    program = build(*trace_whole(function, arrays)[0], single=True, target=target)
    expected = function(*map(Tensor, arrays))
    for at_end in (False, True):
        assert_same(program(*(fenced(array, at_end) for array in arrays)), expected)
