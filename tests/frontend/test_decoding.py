"""The ways in which decoders keep a cache and cut their masks, against NumPy."""

import numpy as np
import pytest
from support import assert_same, normal
from support.attention import causal, reference, scaled, weigh

import cellc
import mindspore as ms
from cellc.ir.errors import BoundsError, SizeError
from cellc.ir.primitives import SCATTER, fused_nodes
from mindspore import Parameter, Tensor, ops

LOWEST = float(np.finfo(np.float32).min)


def attention_kernels(program):
    return sum(kernel.name.endswith("attention") for kernel in program.kernels)


def test_a_row_of_a_stored_mask_is_one_row():
    allowed = Tensor(np.tri(12, dtype=bool))

    def step(q, k, v, past):
        k, v = ops.cat([past[0], k], 2), ops.cat([past[1], v], 2)
        rows, keys = q.shape[2], k.shape[2]
        return weigh(ops.where(allowed[keys - rows : keys, :keys], scaled(q, k), LOWEST), v)

    program = cellc.compile(step, *["f32[1,2,1,8]"] * 3, ["f32[1,2,P,8]"] * 2)
    assert attention_kernels(program) == 1
    q, k, v = normal(1, 2, 1, 8), normal(1, 2, 13, 8, seed=1), normal(1, 2, 13, 8, seed=2)

    def called(n):
        return program(q, k[:, :, n : n + 1], v[:, :, n : n + 1], [k[:, :, :n], v[:, :, :n]])

    for n in (0, 11):
        assert_same(called(n).astype(float), reference(q, k[:, :, : n + 1], v[:, :, : n + 1], causal), 1e-5, 1e-5)
    with pytest.raises(SizeError, match="P <= 11, but P is 12"):
        called(12)


def test_a_row_past_the_end_is_empty_in_graph_mode(graph_mode):
    table = normal(3, 2)

    @ms.jit(input_signature=Tensor(shape=[None], dtype=ms.float32))
    def row(x):
        return Tensor(table)[len(x) : len(x) + 1] * 2

    for n in (2, 3, 1, 5):
        assert_same(row(ops.zeros(n)).asnumpy(), table[n : n + 1] * 2)


@pytest.mark.parametrize(
    "masked", [lambda x, keep: x + (1 - keep) * LOWEST, lambda x, keep: ops.where(keep > 0, x, LOWEST)]
)
def test_a_mask_may_have_a_symbol_of_its_own(masked):
    def step(q, k, v, keep):
        k, v = ops.cat([k, q], 2), ops.cat([v, q], 2)
        return weigh(masked(scaled(q, k), keep[:, None, None]), v)

    program = cellc.compile(step, "f32[1,2,1,8]", "f32[1,2,P,8]", "f32[1,2,P,8]", "f32[1,S]")
    assert attention_kernels(program) == 1
    q, k, v = normal(1, 2, 1, 8), normal(1, 2, 5, 8, seed=1), normal(1, 2, 5, 8, seed=2)
    expected = reference(q, *(np.concatenate([each[:, :, 2:], q], 2) for each in (k, v)))
    assert_same(program(q, k, v, [[0, 0, 1, 1, 1, 1]]).astype(float), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("rows", "target"), [(1, "cpu"), (40, "cpu"), pytest.param(1, "cuda", marks=pytest.mark.cuda)])
def test_a_window_of_a_cache_is_read_where_it_lies(rows, target):
    def step(q, k, v, slot, end):
        k, v = (each[slot][None, :, end - 150 : end] for each in (k, v))
        return weigh(scaled(q, k), v)

    q, k, v = normal(1, 4, rows, 16), normal(3, 2, 200, 16, seed=1), normal(3, 2, 200, 16, seed=2)
    program = cellc.compile(step, q, k, v, "i64[]", "i64[]", target=target)
    assert attention_kernels(program) == 1
    assert not any(150 in each.shape for node in fused_nodes(program.graph) for each in node.results)
    assert not any(200 in each.shape for node in fused_nodes(program.graph) for each in node.results)
    for slot, end in [(0, 150), (2, 200), (1, 173)]:
        expected = reference(q, *(each[slot][None, :, end - 150 : end] for each in (k, v)))
        assert_same(program(q, k, v, slot, end).astype(float), expected, 1e-5, 1e-5)


PARTS = {
    "layer": lambda x, n, size: x[1],
    "nested": lambda x, n, size: x[2][1:],
    "reversed": lambda x, n, size: x[::-2, 1, :, ::-1],
    "transposed": lambda x, n, size: x[1].swapaxes(1, 2),
    "unaligned": lambda x, n, size: x[0, :, :, 1:4],
    "at_a_position": lambda x, n, size: x[n : n + 2, 0],
    "at_a_size": lambda x, n, size: x[size, :size],
}


@pytest.mark.parametrize("name", PARTS)
def test_picked_rows_of_a_part_are_written_in_the_whole(name):
    def write(x, n, picks):
        part = PARTS[name](x, n, len(picks))
        part[:, picks] = -part[:, picks + 1]
        return picks

    x, picks = normal(3, 3, 5, 6), np.array([3, 0])
    program, expected = cellc.compile(write, x, "i64[]", "i64[N]"), x.copy()
    write(expected, 1, picks)
    program(x, 1, picks)
    assert_same(x, expected)
    scatters = [
        node for kernel in fused_nodes(program.graph) for body in kernel.bodies() for node in body.ordered(SCATTER)
    ]
    assert [node.result.type.size for node in scatters] == [x.size]


def test_a_gradient_flows_through_picked_rows_of_a_part(mode):
    x, rows, seed = normal(2, 4, 3), normal(2, 3, seed=1), normal(2, 4, 3, seed=2)

    def loss(x, rows):
        x = x * 1
        x[1].index_copy_(0, Tensor([3, 1]), rows)
        return (x * Tensor(seed)).sum()

    of_x, of_rows = ms.jit(ms.grad(loss, (0, 1)))(Tensor(x), Tensor(rows))
    assert_same(of_rows.asnumpy(), seed[1, [3, 1]])
    seed[1, [3, 1]] = 0
    assert_same(of_x.asnumpy(), seed)


@pytest.mark.parametrize("length", ["3", "L"])
def test_a_write_past_a_cache_names_its_last_position_and_changes_nothing(length):
    cache = Parameter(ops.zeros(8), requires_grad=False)

    def write(x, start):
        cache[start : start + len(x)] = x
        return x

    program = cellc.compile(write, f"f32[{length}]", "i64[]")
    program([1, 2, 3], 5)
    for start, index in [(6, 8), (-1, -1)]:
        with pytest.raises(BoundsError, match=f"index {index}, which is out of range for an axis of size 8"):
            program([4, 5, 6], start)
    with pytest.raises(BoundsError):
        program([4, 5, 6], 2**63 - 1)
    if length == "L":
        program(np.zeros(0, np.float32), 8)
    assert cache.asnumpy().tolist() == [0, 0, 0, 0, 0, 1, 2, 3]
