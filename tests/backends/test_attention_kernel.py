"""The CPU's attention kernel, against float64 NumPy."""

import math
import platform

import numpy as np
import pytest
from support import ROOT, assert_same, normal, python
from support.attention import SPELLINGS, causal, plain, reference, repeat_kv, scaled, visible, weigh

import cellc
import mindspore as ms
from cellc.backends.build import build
from cellc.ir.parser import parse
from cellc.passes.planning.memory import arena_size
from mindspore import Parameter, Tensor, nn, ops

LOWEST = float(np.finfo(np.float32).min)
ON_X86 = platform.machine() == "x86_64"


def styles(program):
    return [kernel.name.rpartition("_")[2] for kernel in program.kernels]


def operands(batch, heads, groups, rows, keys, depth, width):
    return (
        normal(batch, heads, rows, depth),
        normal(batch, groups, keys, depth),
        normal(batch, groups, keys, width, seed=1),
    )


def check(actual, expected, tolerance=2e-5):
    assert_same(np.asarray(actual, np.float64), expected, tolerance, tolerance)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_one_kernel(name):
    q, k, v = operands(2, 6, 2, 37, 150, 20, 24)
    program = cellc.compile(SPELLINGS[name].function, q, k, v)
    check(program(q, k, v), SPELLINGS[name].expected(q, k, v))
    assert styles(program).count("attention") == 1
    if name != "relative_bias":  # a gather is too slow to repeat for each head
        assert "panels" not in styles(program)


def masked(q, k, v, mask):
    return weigh(scaled(q, k) + mask, v)


def positional(q, k, v, position):
    return weigh(scaled(q, k).masked_fill(ops.arange(k.shape[2]) > position[:, None], -math.inf), v)


@pytest.mark.parametrize("arch", ["native", "x86-64-v3"] if ON_X86 else ["native"])
def test_one_program_serves_all_lengths(arch):
    types = "f32[B,6,M,20]", "f32[B,2,N,20]", "f32[B,2,N,70]"
    program = cellc.compile(SPELLINGS["tril_and_fill"].function, *types, arch=arch)
    assert styles(program) == ["attention"]
    for batch, rows, keys in [
        (0, 2, 5),
        (1, 0, 5),
        (1, 1, 1),
        (2, 1, 131),
        (1, 4, 16),
        (1, 5, 21),
        (2, 67, 300),
        (1, 129, 129),
    ]:
        q, k, v = operands(batch, 6, 2, rows, keys, 20, 70)
        check(program(q, k, v), reference(q, k, v, causal))


@pytest.mark.parametrize("rows", [1, 40])
def test_hidden_keys_and_rows(rows):
    q, k, v = operands(1, 2, 1, rows, 633, 8, 8)
    program = cellc.compile(masked, q, k, v, np.zeros((rows, 633), np.float32))
    for fill in (-np.inf, LOWEST, -1e9, -10000):
        mask, holed = np.zeros((rows, 633), np.float32), [k.copy(), v.copy()]
        for run in (slice(0, 32), slice(96, 208), slice(608, None)):
            mask[:, run] = fill
            holed[0][:, :, run] = holed[1][:, :, run] = np.nan  # which would spread if it were read
        check(program(q, *holed, mask), reference(q, k, v, lambda scores, *_: scores + mask))  # noqa: B023
        mask[-1] = fill
        written = reference(q, k, v, lambda scores, *_: (scores.astype(np.float32) + mask).astype(float))  # noqa: B023
        assert np.isnan(written).any() == (fill == -np.inf)
        check(program(q, k, v, mask), written, 1e-3 if fill == -10000 else 2e-5)


def test_a_large_bias_that_the_product_makes_up_for_hides_nothing():
    def nearest(q, k, v):
        return weigh(2 * ops.matmul(q, k.swapaxes(2, 3)) - (k * k).sum(3)[:, :, None], v)

    q, k, v = np.full((1, 1, 2, 4), 50, np.float32), np.zeros((1, 1, 32, 4), np.float32), normal(1, 1, 32, 4)
    k[:, :, 16:] = 51
    program = cellc.compile(nearest, q, k, v)
    assert "attention" in styles(program)
    check(program(q, k, v), np.tile(v[:, :, 16:].mean(2, float), (1, 1, 2, 1)))


def test_scores_that_are_not_finite_spoil_their_row_alone():
    q, k, v = operands(1, 2, 1, 40, 333, 8, 8)
    mask = np.zeros((40, 333), np.float32)
    mask[3, 200], mask[5, 7], mask[9, 332] = np.nan, np.inf, np.nan
    check(cellc.compile(masked, q, k, v, mask)(q, k, v, mask), reference(q, k, v, lambda scores, *_: scores + mask))


class Decoder(nn.Cell):
    def __init__(self, dtype, heads_first):
        super().__init__()
        shape = (1, 3, 320, 64) if heads_first else (1, 320, 3, 64)
        self.keys, self.values = (Parameter(ops.full(shape, math.nan, dtype=dtype)) for _ in "kv")
        self.heads_first = heads_first

    def construct(self, q, k, v, position):
        cached = []
        for cache, new in ((self.keys, k), (self.values, v)):
            view = cache if self.heads_first else cache.swapaxes(1, 2)
            view[:, :, position] = new.astype(cache.dtype)
            cached.append(view.astype(ms.float32))
        return positional(q, *cached, position)


@pytest.mark.parametrize(("dtype", "heads_first"), [(ms.float32, False), (ms.float16, True), (ms.bfloat16, False)])
def test_decoding_reads_the_filled_part_of_a_cache_where_it_lies(dtype, heads_first):
    q, k, v = operands(1, 9, 3, 208, 208, 64, 64)
    k, v = (Tensor(x).astype(dtype).astype(ms.float32).asnumpy() for x in (k, v))
    net, expected = Decoder(dtype, heads_first), reference(q, k, v, causal)
    for part in (slice(0, 208), slice(207, 208), slice(15, 16)):
        inputs = [*(x[:, :, part] for x in (q, k, v)), np.arange(208)[part]]
        program = cellc.compile(net, *inputs)
        check(program(*inputs), expected[:, :, part])
    assert arena_size(program.graph) < 320 * 64


def test_a_past_that_is_also_a_result_is_stored_once():
    def step(q, k, v, past_k, past_v):
        k, v = ops.cat((past_k, k), 2), ops.cat((past_v, v), 2)
        return plain(q, k, v), k, v

    q, k, v = operands(1, 9, 3, 1, 201, 64, 64)
    program = cellc.compile(step, q, *["f32[1,3,1,64]"] * 2, *["f32[1,3,T,64]"] * 2)
    for past in (0, 200):
        keys, values = k[:, :, : past + 1], v[:, :, : past + 1]
        result, *present = program(q, keys[:, :, past:], values[:, :, past:], k[:, :, :past], v[:, :, :past])
        check(result, reference(q, keys, values))
        assert_same(present, [keys, values])
    assert len(program.kernels) == 4  # the last combines the parts


@pytest.mark.parametrize("take", [lambda mask, at: mask[at], lambda mask, at: mask[40:41]])
def test_one_row_of_a_computed_mask_is_all_that_is_computed(take):
    def step(q, k, v, position):
        return weigh(scaled(q, k).masked_fill(take(ops.tril(ops.ones((300, 300))), position) == 0, -math.inf), v)

    q, k, v = operands(1, 2, 1, 1, 300, 8, 8)
    program = cellc.compile(step, q, k, v, np.array([40]))
    check(program(q, k, v, np.array([40])), reference(q, k[:, :, :41], v[:, :, :41]))
    assert arena_size(program.graph) < 300 * 16


def test_a_slice_of_a_stored_mask_hides_keys():
    stored = Tensor(np.tril(np.ones((1, 1, 200, 200), np.float32)))

    def sliced(q, k, v):
        return weigh(scaled(q, k).masked_fill(stored[:, :, : q.shape[2], : k.shape[2]] == 0, -1e9), v)

    q, k, v = operands(1, 2, 2, 20, 150, 8, 8)
    expected = reference(q, k[:, :, :20], v[:, :, :20], causal)
    v[:, :, 32:] = np.nan
    program = cellc.compile(sliced, q, k, v)
    check(program(q, k, v), expected)
    assert styles(program) == ["attention"]


@pytest.mark.parametrize(("dtype", "tolerance"), [(ms.float16, 5e-3), (ms.bfloat16, 4e-2), (ms.float64, 1e-12)])
def test_other_precisions(dtype, tolerance):
    def model(*operands):
        q, k, v = (x.astype(dtype) for x in operands)
        scores = scaled(q, k).masked_fill(~visible(q, k), -60000)
        weights = ops.softmax(scores, -1, dtype=ms.float64 if dtype == ms.float64 else ms.float32).astype(dtype)
        return ops.matmul(weights, repeat_kv(v, 4))

    q, k, v = operands(1, 4, 2, 19, 45, 16, 5)
    program = cellc.compile(model, q, k, v)
    assert "attention" in styles(program)
    check(program(q, k, v), reference(q, k, v, causal), tolerance)


@pytest.mark.parametrize(("rows", "kernels"), [(50, 1), (2800, 3)])
def test_operands_in_any_order_of_memory_and_an_epilogue(rows, kernels):
    def channels_first(q, k, v):
        weights = ops.softmax(ops.bmm(q.swapaxes(1, 2), k) * 12**-0.5, 2)
        return ops.relu(ops.bmm(v, weights.swapaxes(1, 2)) + q)

    q, k, v = normal(2, 12, rows), normal(2, 12, 141), normal(2, 12, 141, seed=1)
    program = cellc.compile(channels_first, q, k, v)
    attended = reference(*(x.swapaxes(1, 2)[:, None] for x in (q, k, v)))[:, 0].swapaxes(1, 2)
    check(program(q, k, v), np.maximum(attended + q, 0))
    assert (styles(program).count("attention"), len(program.kernels)) == (1, kernels)


def test_no_keys_give_zeros():
    text = """graph(%q: f32[2,4], %k: f32[N,4], %v: f32[N,3]):
        %keys: f32[N-1,4] = slice(%k, starts=(0, 0), sizes=({N-1}, 4), steps=(1, 1))
        %values: f32[N-1,3] = slice(%v, starts=(0, 0), sizes=({N-1}, 3), steps=(1, 1))
        %0: f32[2,3] = attention(%q, %keys, %values)
            score(%products: f32[2,N-1]):
                return %products
        return %0"""
    for graph in (text, text.replace("[2,", "[20,")):  # in parts, and whole
        program, q = build(parse(graph), single=True), normal(*parse(graph).inputs[0].shape)
        assert_same(program(q, normal(1, 4), normal(1, 3)), np.zeros((len(q), 3), np.float32))
        assert_same(program(q, normal(2, 4), normal(2, 3)), np.tile(normal(2, 3)[0], (len(q), 1)))


def test_the_library_layer_gets_the_kernel():
    layer, x = nn.MultiheadAttention(24, 3, batch_first=True), normal(2, 21, 24)
    padding = np.arange(21) >= np.array([[21], [4]])
    program = cellc.compile(lambda x, padding: layer(x, x, x, padding)[0], x, padding)
    assert "attention" in styles(program)
    q, k, v = (x @ layer.in_proj_weight.asnumpy().T).reshape(2, 21, 3, 3, 8).transpose(2, 0, 3, 1, 4)
    heads = reference(q, k, v, lambda scores, *_: np.where(padding[:, None, None], -np.inf, scores))
    weight, bias = (each.asnumpy() for each in (layer.out_proj.weight, layer.out_proj.bias))
    check(program(x, padding), heads.swapaxes(1, 2).reshape(x.shape) @ weight.T + bias)


def test_the_bits_do_not_depend_on_the_threads():
    script = """if True:
        import hashlib, cellc, numpy as np
        from support import normal
        from support.attention import tril_and_fill
        for rows in (1, 300):
            q, k = normal(1, 2, rows, 8), normal(1, 1, 2000, 8)
            print(hashlib.sha256(cellc.compile(tril_and_fill, q, k, k)(q, k, k).tobytes()).hexdigest())"""
    one, three = (python("-c", script, cwd=ROOT / "tests", CELLC_THREADS=count).stdout for count in "13")
    assert one == three
    assert len(one.split()) == 2
