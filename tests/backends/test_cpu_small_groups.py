"""Convolutions whose vectors take whole groups, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, numbers

import cellc
from cellc.backends.build import build
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from mindspore import Parameter, Tensor, grad, ops


def direct(x, w, stride, padding, dilation):
    x = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in padding)])
    reaches = [(taps - 1) * dilation + 1 for taps in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(x, reaches, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    groups = x.shape[1] // w.shape[1]
    windows, w = windows.reshape(len(x), groups, -1, *windows.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    with np.errstate(invalid="ignore"):
        return np.einsum("ngcyxij,gfcij->ngfyx", windows, w).reshape(len(x), -1, *windows.shape[3:5])


def convolution(w, groups, stride=1, dilation=1):
    weights, padding = Parameter(Tensor(w)), tuple(taps // 2 for taps in w.shape[2:])

    def function(x):
        return ops.conv2d(x, weights, None, stride, "pad", padding, dilation, groups) + 1

    return function, lambda x: direct(x, w, stride, padding, dilation) + 1


def is_grouped(program):
    return any(kernel.name.endswith("_groups") for kernel in program.kernels)


@pytest.mark.parametrize(
    ("groups", "filters", "channels", "window", "stride", "dilation", "size", "width", "dtype"),
    [
        (37, 1, 1, (7, 7), 1, 1, (17, 61), 64, "f4"),
        (24, 1, 1, (5, 7), 2, 1, (9, 12), 32, "f4"),
        (16, 1, 1, (1, 31), 1, 1, (1, 40), 32, "f8"),
        (9, 4, 4, (3, 3), 1, 2, (8, 13), 64, "f4"),
        (5, 4, 2, (3, 3), 2, 1, (7, 6), 16, "f4"),
        (7, 3, 5, (3, 1), 1, 1, (5, 1), 64, "f4"),
        (3, 8, 8, (3, 3), 1, 1, (4, 9), 32, "f2"),
    ],
)
def test_small_groups_are_exact_on_small_whole_numbers(
    groups, filters, channels, window, stride, dilation, size, width, dtype
):
    x, w = numbers(2, groups * channels, *size, dtype=dtype), numbers(groups * filters, channels, *window, dtype=dtype)
    function, expected = convolution(w, groups, stride, dilation)
    target = replace(host(), vector_bytes=width, registers=32 if width == 64 else 16)
    program = build(*trace_whole(function, [x])[0], target=target)
    assert is_grouped(program)
    assert_same(*program.run([x]), expected(x))


def test_images_of_any_size_keep_nan_and_infinities_in_their_own_groups():
    w = numbers(32, 4, 3, 3)
    w[5, 1, 0, 0] = np.inf  # times the border's zeros too
    function, expected = convolution(w, 8)
    program = cellc.compile(function, "f32[B,32,H,W]")
    assert is_grouped(program)
    for shape in [(1, 32, 1, 1), (3, 32, 15, 9), (1, 32, 3, 115)]:
        x = numbers(*shape)
        x[0, 9, 0, 0], x[0, 30, -1, -1] = np.nan, np.inf
        assert_same(program(x), expected(x))
    assert program(numbers(0, 32, 4, 5)).shape == (0, 32, 4, 5)


def test_a_sequence_and_its_gradient():
    w, x = numbers(20, 1, 11), numbers(2, 20, 33)
    weights = Parameter(Tensor(w))
    program = cellc.compile(grad(lambda x: (ops.conv1d(x, weights, None, 1, "pad", 5, 1, 20) ** 2).sum()), x)
    assert sum(kernel.name.endswith("_groups") for kernel in program.kernels) == 2
    y = direct(x[:, :, None], w[:, :, None], 1, (0, 5), 1)
    assert_same(program(x), direct(2 * y, w[:, :, None, ::-1], 1, (0, 5), 1)[:, :, 0])


@pytest.mark.parametrize("declared", ["f32[4,18,9,10]", "f32[B,18,9,10]"])
def test_the_gradient_for_the_weights_keeps_nan_in_its_own_group(declared):
    x, w, g = numbers(4, 18, 9, 10), numbers(24, 3, 3, 3), numbers(4, 24, 7, 8)
    x[1, 4, 5, 5] = np.nan
    gradient = grad(lambda w, x, g: (ops.conv2d(x, w, groups=6) * g).sum())
    program = cellc.compile(gradient, w, declared, declared.replace("18,9,10", "24,7,8"))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)).reshape(4, 6, 3, 7, 8, 3, 3)
    expected = np.einsum("ngcyxij,ngfyx->gfcij", windows, g.reshape(4, 6, 4, 7, 8)).reshape(w.shape)
    assert_same(program(w, x, g), expected)
