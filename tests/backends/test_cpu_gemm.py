"""Matmul and convolution on the CPU: blocks, slabs, ragged panels, and Winograd's transforms."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, compile_and_check, normal, numbers

import cellc
import mindspore as ms
from cellc.backends.build import build
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from mindspore import Parameter, Tensor, nn, ops


def convolution(weights, padding=1):
    """With an epilogue that reads another tensor, as a residual block's does."""
    w = Parameter(Tensor(weights))
    return lambda x, r: ops.relu(ops.conv2d(x, w, pad_mode="pad", padding=padding) + r)


def check(program, function, *arrays):
    assert_same(program(*arrays), function(*map(Tensor, arrays)))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1030, 127), (203, 261, 97), (97, 129, 200), (1100, 7, 70)])
def test_products_of_several_blocks_slabs_and_panels(rows, depth, columns):
    w, x, r = Parameter(Tensor(numbers(depth, columns))), numbers(rows, depth), numbers(rows, columns, seed=1)
    check(cellc.compile(function := lambda x, r: x @ w + r, x, r), function, x, r)


@pytest.mark.parametrize(
    ("shape", "filters", "padding", "width"),
    [
        ((1, 64, 56, 56), 64, 1, 0),
        ((3, 27, 13, 15), 70, 1, 32),
        ((2, 150, 11, 12), 33, 0, 16),
        ((1, 24, 9, 20), 24, 2, 64),
    ],
)
def test_winograd_is_exact_on_small_whole_numbers(shape, filters, padding, width):
    function, x = convolution(numbers(filters, shape[1], 3, 3), padding), numbers(*shape)
    r = numbers(shape[0], filters, *(size + 2 * padding - 2 for size in shape[2:]), seed=1)
    target = replace(host(), vector_bytes=width) if width else host()
    program = build(*trace_whole(function, [x, r])[0], single=True, target=target)
    assert "transform_patch" in program.kernels[-1].source
    check(program, function, x, r)


def test_winograd_keeps_infinities_and_nan_where_the_direct_sum_has_them():
    weights, x, r = abs(numbers(40, 24, 3, 3)) + 1, numbers(1, 24, 13, 14), numbers(1, 40, 13, 14)
    weights[7, 3, 0, 2] = np.inf
    x[0, 1, 4, 5], x[0, 2, 9, 0], x[0, 5, 12, 13], x[0, 9, 0, 9] = np.inf, np.nan, np.inf, -np.inf
    program = cellc.compile(function := convolution(weights), x, r)
    assert "transform_patch" in program.kernels[-1].source
    assert np.isposinf(program(x, r)[0, 0]).sum() == 9 + 4
    check(program, function, x, r)


def test_winograd_is_as_accurate_as_the_direct_sum_and_keeps_a_huge_pixel_to_its_windows():
    weights, x, r = normal(32, 128, 3, 3), normal(1, 128, 14, 14), np.zeros((1, 32, 14, 14), np.float32)
    x[0, 0, 5, 6] = 1e30
    exact = convolution(weights.astype(np.float64))(Tensor(x.astype(np.float64)), Tensor(r.astype(np.float64)))
    errors = abs(cellc.compile(convolution(weights), x, r)(x, r) - exact.asnumpy())
    errors[..., 4:7, 5:8] = 0
    assert errors.max() < 2e-6 * np.sqrt(128 * 9)


def test_winograd_serves_variable_sizes_and_an_input_that_is_not_channels_last():
    w = Parameter(Tensor(numbers(24, 24, 3, 3)))

    def function(x):
        y = x * 2
        return ops.conv2d(y, w, pad_mode="pad", padding=1) + y.reshape(-1).sum()

    program = cellc.compile(function, "f32[N,24,H,W]")
    assert any("transform_patch" in kernel.source for kernel in program.kernels)
    for shape in [(1, 24, 1, 1), (2, 24, 7, 10), (3, 24, 21, 5)]:
        check(program, function, numbers(*shape))


def test_the_layout_follows_the_channels_through_a_transpose():
    """As in ConvNeXt, whose dense layers work on [batch, height, width, channels]."""
    layers = nn.Conv2d(32, 32, 3, group=32), nn.Dense(32, 64), nn.Dense(64, 32), nn.Conv2d(32, 32, 1)

    def function(x):
        y = layers[2](ops.relu(layers[1](layers[0](x).transpose(0, 2, 3, 1))))
        return layers[3](y.transpose(0, 3, 1, 2))

    program = compile_and_check(function, normal(2, 32, 5, 6))
    assert not any("scatter(" in kernel.source for kernel in program.kernels[1:-1])


def test_every_convolution_of_a_gradient_is_tiled():
    net = nn.SequentialCell(nn.Conv2d(3, 128, 3), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Conv2d(128, 128, 3, 2))
    gradients = ms.grad(lambda x: (net(x) ** 2).mean(), None, net.trainable_params())
    program = compile_and_check(gradients, normal(2, 3, 11, 12), tolerance=1e-4)
    assert {kernel.name.rpartition("_")[2] for kernel in program.kernels if "conv" in kernel.name} == {"panels"}


@pytest.mark.parametrize("filters", [19, 35, 67, 131])
def test_groups_that_all_read_one_value_and_end_inside_a_panel(filters):
    """The input does not tell the groups apart, so their filters are one run of columns, with gaps in its packing."""
    w, x = Parameter(Tensor(numbers(2 * filters, 12, 1, 1))), np.float32([3])

    def function(x):
        return ops.conv2d(x.broadcast_to((2, 24, 3, 6)), w, groups=2)

    check(cellc.compile(function, x), function, x)


@pytest.mark.parametrize(
    ("shape", "declared", "filters", "dtype"),
    [((2, 37, 23, 25), "f32[B,37,23,25]", 70, "f4"), ((3, 5, 7, 9), "", 19, "f4"), ((1, 40, 20, 15), "", 9, "f8")],
)
def test_a_convolution_between_planes_copies_and_turns_them(shape, declared, filters, dtype):
    w, x = numbers(filters, shape[1], 1, 1, dtype=dtype), numbers(*shape, dtype=dtype)
    r, function = numbers(shape[0], filters, *shape[2:], dtype=dtype), convolution(w, 0)
    (kernel,) = (program := cellc.compile(function, declared or x, declared.replace("37", "70") or r)).kernels
    assert "turn(" in kernel.source and ("copied" in kernel.source) == (shape[1] > 5)
    assert_same(program(x, r), np.maximum(np.einsum("fc,ncyx->nfyx", w[:, :, 0, 0], x) + r, 0))


def test_channels_stay_innermost_through_a_bilinear_resize():
    w = Parameter(Tensor(numbers(16, 16, 1, 1)))

    def function(x):
        return ops.conv2d(ops.interpolate(ops.conv2d(x, w), (12, 14), mode="bilinear"), w)

    program = compile_and_check(function, numbers(1, 16, 6, 7), tolerance=1e-4)
    assert not any(word in kernel.source for kernel in program.kernels[1:-1] for word in ("gather(", "scatter("))
