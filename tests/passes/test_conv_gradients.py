"""A convolution and its two gradients, in NumPy and compiled, against a sum over the taps."""

import numpy as np
import pytest
from support import assert_same, numbers
from support.cuda import on_cuda

import cellc
import mindspore as ms
from cellc.frontend.tensor import apply
from cellc.ir.primitives import CONV, im2col
from mindspore import Tensor


def by_taps(x, w, g, strides, padding, dilations, groups):
    """The result, and the gradients of its product with g."""
    padded = np.pad(x, ((0, 0), (0, 0), *padding))
    y, dx, dw = np.zeros_like(g), np.zeros_like(padded), np.zeros_like(w)
    for tap in np.ndindex(*w.shape[2:]):
        axes = zip(tap, dilations, strides, g.shape[2:], strict=True)
        seen = [slice(t * gap, t * gap + (n - 1) * step + 1, step) for t, gap, step, n in axes]
        for filters, channels in zip(*(np.split(np.arange(n), groups) for n in (len(w), x.shape[1])), strict=True):
            part, taps = padded[:, channels][:, :, *seen], w[filters, :, *tap]
            y[:, filters] += np.einsum("nc...,fc->nf...", part, taps)
            dx[:, channels[0] : channels[-1] + 1, *seen] += np.einsum("nf...,fc->nc...", g[:, filters], taps)
            dw[filters, :, *tap] = np.tensordot(g[:, filters], part, [[0, *range(2, x.ndim)]] * 2)
    return y, dx[:, :, *(slice(a, a + n) for (a, _), n in zip(padding, x.shape[2:], strict=True))], dw


def case(shape, filters, window, strides, padding, dilations=None, groups=1):
    """A function that gives all three, its arguments, and what it should give."""
    attrs = {"strides": strides, "padding": padding, "dilations": dilations or (1,) * len(window), "groups": groups}
    x, w = numbers(*shape), numbers(filters, shape[1] // groups, *window, seed=1)
    g = numbers(*im2col.convolve(x, w, **attrs).shape, seed=2)

    def function(x, w, g):
        y, pull_back = ms.vjp(lambda x, w: apply(CONV, x * 1, w, **attrs), x, w)
        return y, *pull_back(g)

    return function, (x, w, g), by_taps(x, w, g, **attrs)


def check(results, expected):
    for result, each in zip(results, expected, strict=True):
        assert_same(result, each)


def random_case(rng, most=4):
    rank, groups = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 3]))
    window, strides = (tuple(rng.integers(1, top, rank).tolist()) for top in (6, 5))
    dilations = tuple(rng.choice([1, 1, 1, 1, 2], rank).tolist())
    padding = tuple(map(tuple, rng.integers(0, 4, (rank, 2)).tolist()))
    least = [max(1, (n - 1) * gap + 1 - sum(pair)) for n, gap, pair in zip(window, dilations, padding, strict=True)]
    batch, channels, filters = rng.integers(1, [5, most, most]).tolist()
    shape = batch, groups * channels, *(size + int(rng.integers(6)) for size in least)
    return case(shape, groups * filters, window, strides, padding, dilations, groups)


@pytest.mark.parametrize("block", [7, 200, im2col.BLOCK])
def test_any_geometry_in_numpy_with_blocks_of_any_size(block, monkeypatch):
    monkeypatch.setattr(im2col, "BLOCK", block)
    for seed in range(block, block + 15):
        function, arrays, expected = random_case(np.random.default_rng(seed))
        check(function(*map(Tensor, arrays)), expected)


SAME = ((1, 1), (1, 1))


@pytest.mark.parametrize(
    "geometry",
    [
        ((4, 5, 47, 48), 9, (3, 3), (2, 2), SAME),  # four phases, and a sum that is cut into parts
        ((6, 70, 3, 4), 24, (3, 3), (1, 1), SAME),  # many channels, and rows too short for a loop
        ((3, 10, 7, 9), 10, (3, 3), (2, 1), SAME, None, 10),
    ],
)
def test_compiled(geometry):
    function, arrays, expected = case(*geometry)
    check(cellc.compile(function, *arrays)(*arrays), expected)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "geometry",
    [
        ((2, 5, 17, 37), 9, (2, 3), (1, 1), SAME),  # the weights' gradient is cut along the rows of the images
        pytest.param(((4, 5, 47, 48), 9, (3, 3), (2, 2), SAME), marks=pytest.mark.thorough),
        pytest.param(((1, 160, 4, 4), 136, (3, 3), (1, 1), SAME, None, 2), marks=pytest.mark.thorough),  # by taps
        pytest.param(((7, 10, 53, 59), 10, (3, 3), (2, 1), SAME, None, 10), marks=pytest.mark.thorough),
        pytest.param(((1, 4, 2003), 6, (2,), (1,), ((0, 0),), (3,)), marks=pytest.mark.thorough),  # unequal parts
    ],
)
def test_sums_in_parts_on_cuda(geometry):
    function, arrays, expected = case(*geometry)
    program = on_cuda(function, *arrays)
    assert "parts=" in str(program.graph)
    assert not any(kernel.spills for kernel in program.kernels)
    check(program(*arrays), expected)


def test_winograd_gradient_is_exact_and_keeps_infinities_where_the_direct_sum_has_them():
    function, (x, w, g), (_, _, expected) = case((6, 72, 11, 13), 64, (3, 3), (1, 1), ((1, 0), (2, 1)))
    program = cellc.compile(lambda x, w, g: function(x, w, g)[2], x, w, g)
    assert any("transform_gradient" in kernel.source for kernel in program.kernels)
    assert_same(program(x, w, g), expected)
    x[4, 40, 10, 0], g[...] = np.inf, abs(g) + 1
    gradient = program(x, w, g)
    assert np.isposinf(gradient).sum() == 64 * 3
    assert_same(gradient, function(*map(Tensor, (x, w, g)))[2])


def test_a_strided_gradient_multiplies_no_zeros_between_the_results():
    function, (x, w, g), _ = case((1, 1, 6), 1, (3,), (2,), ((0, 0),))
    w[..., 1], g[...] = np.inf, 1
    assert np.isfinite(function(*map(Tensor, (x, w, g)))[1].asnumpy()[..., ::2]).all()
