"""Each kind of kernel, on each back end, at sizes that leave remainders and need many threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, normal, numbers

import cellc
from cellc.ir.errors import BoundsError
from cellc.ir.types import ALL
from mindspore import Tensor, nn, ops

NUMERIC = [dtype for dtype in ALL if dtype.kind != "b"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2"])
@pytest.mark.parametrize("shape", [(70001,), (33, 1028), (130, 67)])
def test_elementwise_with_a_broadcast_row(compile, shape, dtype):
    x, row = numbers(*shape, dtype=dtype), numbers(shape[-1], dtype=dtype, seed=1)
    total, order = compile(lambda x, row: (x * row + x, x < row), x, row)(x, row)
    assert_same(total, x * row + x)
    assert_same(order, x < row)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((256, 192), (1, 0)), ((67, 130), (1, 0)), ((3, 20, 7, 9), (0, 2, 3, 1)), ((5, 36, 8), (2, 0, 1))],
)
def test_transpose(compile, shape, axes):
    x = normal(*shape)
    assert_same(compile(lambda x: x.transpose(axes) + 1, x)(x), x.transpose(axes) + 1)


def test_equal_parts_are_joined_without_masks(compile):
    x = numbers(3, 17)
    program = compile(lambda x: ops.concat([x * x, -x, x], 1) + ops.pad(x, (17, 17)), x)
    assert_same(program(x), np.concatenate([x * x, x - x, x], 1))
    assert not any("select" in kernel.source for kernel in program.kernels)


def test_slices_pads_and_concats_at_odd_offsets(compile):
    def function(x):
        return ops.concat([x[:, 1:65], ops.pad(x[:, ::-3], (3, 2)), ops.tile(x[:, 2:6], (1, 5))], 1)

    x = normal(70, 132)
    parts = [x[:, 1:65], np.pad(x[:, ::-3], [(0, 0), (3, 2)]), np.tile(x[:, 2:6], (1, 5))]
    assert_same(compile(function, x)(x), np.concatenate(parts, 1))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300, 33), (1,)), ((5, 4100), (1,)), ((2, 70001), (1,)), ((400_003,), (0,)), ((3000, 50), (0,)),
        ((9, 20000), (0,)), ((70000, 3), (0,)), ((7, 30, 11, 12), (0, 2, 3)), ((40, 9, 130), (1,)),
    ],
)  # fmt: skip
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_reductions(compile, shape, axes, dtype):
    x = numbers(*shape, dtype=dtype)
    x.flat[x.size * 2 // 3] = 9
    total, most = compile(lambda x: (ops.ReduceSum()(x, axes), ops.ReduceMax()(x, axes)), x)(x)
    assert_same(total, x.sum(axes))
    assert_same(most, x.max(axes))


@pytest.mark.parametrize(("shape", "axis"), [((1 << 22,), 0), ((140, 70000), 1), ((70000, 130), 0)])
def test_a_long_sum_does_not_drift(compile, shape, axis):
    x = np.full(shape, 0.1, np.float32)
    assert_same(compile(lambda x: x.sum(axis), x)(x), np.float32(x.sum(axis, np.float64)), rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [((37, 128), 1), ((9, 777), 1), ((3, 9001), 1), ((100, 5), 1), ((50, 70), 0)]
)
def test_softmax_is_one_kernel(compile, shape, axis):
    x = normal(*shape) * 5
    program, exact = compile(lambda x: ops.softmax(x, axis), x), np.exp(np.float64(x))
    assert len(program.kernels) == 1
    assert_same(program(x), np.float32(exact / exact.sum(axis, keepdims=True)), rtol=1e-5)


@pytest.mark.parametrize("width", [24, 768, 5003])
def test_layer_norm_is_one_kernel(compile, width):
    x = normal(19, width) + 100
    program, exact = compile(nn.LayerNorm([width]), x), np.float64(x) - x.mean(1, np.float64, keepdims=True)
    assert len(program.kernels) == 1
    assert_same(program(x), np.float32(exact / np.sqrt(exact.var(1, keepdims=True) + 1e-7)), atol=1e-4)


def test_pooling(compile):
    x = numbers(2, 19, 31, 30)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
    most, mean = compile(lambda x: (nn.MaxPool2d(3, 2)(x), nn.AvgPool2d(3, 2)(x)), x)(x)
    assert_same(most, windows.max((4, 5)))
    assert_same(mean, windows.mean((4, 5)), 1e-6)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_a_scatter_adds_up_duplicates(compile, dtype):
    rows, updates = np.random.default_rng(0).integers(0, 7, (3001, 1)), numbers(3001, 3, dtype=dtype)
    expected = np.zeros((9, 3), dtype)
    np.add.at(expected, rows[:, 0], updates)
    assert_same(compile(lambda i, x: ops.scatter_nd(i, x, (9, 3)), rows, updates)(rows, updates), expected)


def test_a_scatter_keeps_subnormal_numbers(compile):
    rows, updates = np.arange(500)[:, None] % 2, np.full(500, 2.0**-149, np.float32)
    result = compile(lambda i, x: ops.scatter_nd(i, x, (2,)), rows, updates)(rows, updates)
    assert result.tolist() == [250 * 2.0**-149] * 2


@pytest.mark.parametrize("count", [40, 3000])
def test_the_last_of_several_assignments_to_a_row_wins(compile, count):
    def assign(x, rows, updates):
        x = x + 0
        x[rows] = updates
        return x

    x, rows, updates = normal(900, 6), np.random.default_rng(0).integers(-30, 800, count), normal(count, 6)
    rows[::7] = 5
    assert_same(compile(assign, x, rows, updates)(x, rows, updates), assign(x, rows, updates))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 7), (7, 5)), ((6, 1), (1, 16)), ((49, 33), (33, 100)), ((130, 70), (70, 1)), ((3, 1, 9, 20), (4, 20, 17)),
        ((200, 1500), (1500, 67)), ((700, 900), (900, 80)), ((5, 20011), (20011, 19)),
        ((1, 300), (300, 777)), ((4, 0), (0, 8)), ((0, 4), (4, 8)),
    ],
)  # fmt: skip
def test_matmul(compile, a, b):
    a, b = numbers(*a), numbers(*b)
    assert_same(compile(ops.matmul, a, b)(a, b), a @ b)


def test_a_long_product_is_summed_in_blocks(compile):
    a, b = np.full((4, 300_000), 0.7, np.float32), np.full((300_000, 4), 0.5, np.float32)
    assert_same(compile(ops.matmul, a, b)(a, b), np.full((4, 4), 105_000, np.float32), rtol=1e-4)


def convolve(x, w, stride, padding, dilation, groups):
    """By the definition, a tap at a time."""
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    height, width = ((x.shape[axis] - (w.shape[axis] - 1) * dilation - 1) // stride + 1 for axis in (2, 3))
    y = np.zeros((len(x), groups, len(w) // groups, height, width), x.dtype)
    for i, j in np.ndindex(w.shape[2:]):
        seen = x[:, :, i * dilation :: stride, j * dilation :: stride][:, :, :height, :width]
        taps = w[:, :, i, j].reshape(groups, -1, w.shape[1])
        y += np.einsum("ngchw,goc->ngohw", seen.reshape(len(x), groups, -1, height, width), taps)
    return y.reshape(len(x), len(w), height, width)


@pytest.mark.parametrize(
    ("x", "w", "stride", "padding", "dilation", "groups"),
    [
        ((1, 3, 23, 20), (64, 3, 7, 7), 2, 3, 1, 1),
        ((3, 17, 9, 11), (37, 17, 3, 2), 1, 1, 2, 1),
        ((2, 20, 7, 7), (24, 20, 1, 1), 2, 0, 1, 1),
        ((2, 12, 8, 8), (60, 4, 3, 3), 1, 1, 1, 3),
        ((1, 1100, 4, 4), (16, 1100, 3, 3), 1, 1, 1, 1),
        ((2, 21, 9, 9), (21, 1, 3, 3), 2, 1, 1, 21),
        ((1, 5, 9, 30), (2, 5, 3, 3), 1, 1, 1, 1),
    ],
)
def test_convolution(compile, x, w, stride, padding, dilation, groups):
    x, w = numbers(*x), numbers(*w)
    program = compile(lambda x, w: ops.conv2d(x, w, None, stride, "pad", padding, dilation, groups), x, w)
    expected = convolve(x, w, stride, padding, dilation, groups)
    assert_same(program(x, w), expected)
    assert_same(ops.conv2d(Tensor(x), Tensor(w), None, stride, "pad", padding, dilation, groups), expected)


@pytest.mark.parametrize("dtype", ["f2", "f8", "i4", "i1"])
def test_matmul_in_other_dtypes(compile, dtype):
    a, b = numbers(70, 45, dtype=dtype), numbers(83, 45, dtype=dtype)
    assert_same(compile(lambda a, b: ops.matmul(a, b.T), a, b)(a, b), a @ b.T)


def test_a_bad_index_stops_the_program_before_it_is_used(compile):
    table, program = normal(5, 3), compile(lambda x, i: ops.gather(x, i, 0) * 2, "f32[5,3]", "i64[100]")
    for bad in (5, -6, 2**40, -(2**63)):
        with pytest.raises(BoundsError, match=rf"Gather got the index {bad}, .* size 5.\n  in .*test_kernels.py"):
            program(table, np.int64([0] * 97 + [bad, 7, 0]))
    assert_same(program(table, np.full(100, -1)), np.tile(table[-1] * 2, (100, 1)))


def test_threads_share_one_program(compile):
    net = nn.SequentialCell(nn.Dense(200, 300), nn.ReLU(), nn.Dense(300, 100))
    program, inputs = compile(net, "f32[64,200]"), [normal(64, 200, seed=seed) for seed in range(8)]
    expected = [program(x) for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for got, want in zip(pool.map(program, inputs * 10), expected * 10, strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "f8"])
@pytest.mark.parametrize(("shape", "axes"), [((70, 129), (1, 0)), ((3, 17, 5, 40), (0, 3, 2, 1))])
def test_a_large_transpose_goes_by_tiles(shape, axes, dtype):
    x, y = numbers(*shape, dtype=dtype), numbers(*np.take(shape, axes), dtype=dtype, seed=1)
    program = cellc.compile(lambda x, y: ops.maximum(x.transpose(axes), y), x, y)
    assert "turn(" in program.kernels[0].source
    assert_same(program(x, y), np.maximum(x.transpose(axes), y))


def test_tiles_read_nothing_of_a_padding():
    x = numbers(45, 37)
    program = cellc.compile(lambda x: ops.pad(x.T, (3, 16), value=7), x)
    assert "turn(" in program.kernels[0].source
    assert_same(program(x), np.pad(x.T, ((0, 0), (3, 16)), constant_values=7))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("k", "axis"), [(1, 1), (2, 0), (7, 1), (40, 1)])
def test_topk_of_short_lines(k, axis, largest):
    x = numbers(6, 41)
    x[2, 5] = x[2, 30] = x[4, 0] = np.nan
    program = cellc.compile(lambda x: ops.topk(x, k, axis, largest)[1], x)
    keys = np.nan_to_num(x, nan=9) * (-1 if largest else 1)
    assert_same(program(x), np.argsort(keys, axis, kind="stable").take(range(k), axis).astype(np.int32))


def test_what_depends_on_the_columns_alone_is_computed_and_stored_before_the_rows():
    def function(x, variance):
        scale = 1 / ops.sqrt(variance)
        return x * scale, scale

    x, variance = numbers(300, 45), np.exp2(2 * numbers(45))
    program = cellc.compile(function, x, variance)
    (kernel,) = program.kernels
    assert "sqrt" not in kernel.source.partition("for task")[2]
    for got, want in zip(program(x, variance), (x / np.sqrt(variance), 1 / np.sqrt(variance)), strict=True):
        assert_same(got, want)
