"""The CUDA attention kernel, against float64 NumPy."""

import math
import re

import numpy as np
import pytest
from support import assert_same, normal
from support.attention import SPELLINGS, causal, reference, repeat_kv, scaled, weigh
from support.cuda import cuda_target, on_cuda

import mindspore as ms
from cellc.backends.cuda.target import BUSY_BLOCKS
from mindspore import Tensor, ops

pytestmark = pytest.mark.cuda


def operands(heads, groups, rows, keys, depth, width):
    return normal(1, heads, rows, depth), normal(1, groups, keys, depth), normal(1, groups, keys, width, seed=1)


def check(actual, expected, tolerance=2e-5):
    assert_same(np.asarray(actual, np.float64), expected, tolerance, tolerance)


def attentions(program):
    return [kernel for kernel in program.kernels if kernel.name.endswith("_attention")]


def masked(q, k, v, mask):
    return weigh(scaled(q, k) + mask, v)


@pytest.mark.parametrize("rows", [1, 70])
def test_hidden_keys_and_rows(rows):
    q, k, v = operands(3, 1, rows, 525, 7, 9)
    program = on_cuda(masked, q, k, v, np.zeros((rows, 525), np.float32))
    assert [kernel.blocks > 1 for kernel in attentions(program)] == [True]
    for fill in (-np.inf, float(np.finfo(np.float32).min), -1e9, -10000):
        mask, holed = np.zeros((rows, 525), np.float32), [k.copy(), v.copy()]
        for run in (slice(0, 64), slice(192, 320), slice(448, None)):
            mask[:, run] = fill
            holed[0][:, :, run] = holed[1][:, :, run] = np.nan  # which would spread if it were read
        check(program(q, *holed, mask), reference(q, k, v, lambda scores, *_: scores + mask))  # noqa: B023
        mask[-1] = fill
        written = reference(q, k, v, lambda scores, *_: (scores.astype(np.float32) + mask).astype(float))  # noqa: B023
        assert np.isnan(written).any() == (fill == -np.inf)
        check(program(q, k, v, mask), written, 1e-3 if fill == -10000 else 2e-5)


def test_decoding_reads_the_filled_part_of_a_cache_of_halves():
    def step(q, k, v, position):
        hidden = ops.arange(k.shape[2]) > position
        weights = ops.softmax(scaled(q, k).masked_fill(hidden, -math.inf), -1, dtype=ms.float32)
        return ops.matmul(weights.astype(v.dtype), repeat_kv(v, 4)).astype(ms.float32)

    program = on_cuda(step, "f16[1,4,1,64]", *["f16[1,2,N,64]"] * 2, "i64[]")
    assert attentions(program)[0].blocks >= BUSY_BLOCKS
    q, k, v = (x.astype(np.float16) for x in operands(4, 2, 1, 300, 64, 64))
    k[:, :, 192:] = v[:, :, 192:] = np.nan
    for last in (0, 150):
        check(program(q, k, v, np.int64(last)), reference(q, k[:, :, : last + 1], v[:, :, : last + 1]), 5e-3)


def test_wide_heads_in_any_order_of_memory_and_an_epilogue():
    def channels_first(q, k, v):
        weights = ops.softmax(ops.bmm(q.swapaxes(1, 2), k) * 270**-0.5, 2)
        return ops.relu(ops.bmm(v, weights.swapaxes(1, 2)) + q)

    q, k, v = normal(2, 270, 35), normal(2, 270, 67), normal(2, 270, 67, seed=1)
    program = on_cuda(channels_first, q, k, v)
    attended = reference(*(x.swapaxes(1, 2)[:, None] for x in (q, k, v)))[:, 0].swapaxes(1, 2)
    check(program(q, k, v), np.maximum(attended + q, 0))
    assert len(attentions(program)) == len(program.kernels) == 1


def test_blocks_of_the_full_height_in_bfloat16():
    q, k, v = (Tensor(x).astype(ms.bfloat16).asnumpy() for x in operands(2 * BUSY_BLOCKS, BUSY_BLOCKS, 32, 32, 4, 4))
    program = on_cuda(SPELLINGS["tril_and_fill"].function, q, k, v)
    assert [kernel.blocks for kernel in attentions(program)] == [BUSY_BLOCKS]  # one for each group of heads
    check(program(q, k, v), reference(q, k, v, causal), 4e-2)


def test_a_prefill_builds_without_spills_and_loads_16_bytes_at_once():
    q, k = "f32[1,32,4096,128]", "f32[1,8,4096,128]"
    (kernel,) = on_cuda(SPELLINGS["tril_and_fill"].function, q, k, k, target=cuda_target(arch="sm_90")).kernels
    assert (kernel.spills, kernel.blocks) == (0, 32 * 4096 // 64)
    assert not re.search(r"\.f64|\.local", kernel.ptx)
    assert {".v4." in access for access in re.findall(r"(?:ld|st)\.(?:global|shared)\S*\.f32", kernel.ptx)} == {True}
