"""A symbol may be 0: an empty past, an empty batch. What needs an element refuses such a call, with the user's line."""

import pickle

import numpy as np
import pytest
from fuzzing.fences import fenced
from support import assert_same, numbers
from support.cuda import on_cuda, with_cublas

import cellc
import mindspore as ms
from cellc.backends.build import build
from cellc.ir.errors import ShapeError, SizeError
from cellc.ir.parser import parse
from cellc.ir.sizes import at_most, at_most_unless_empty, parse_sizes
from mindspore import Tensor, nn, ops

TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
W = numbers(8, 20)


def extend(x, past):
    keys = ops.cat([past, x], 1)
    sees = ops.tril(ops.ones((x.shape[1], keys.shape[1])), past.shape[1]) > 0
    return (ops.softmax(ops.where(sees, x @ keys.swapaxes(1, 2) / 8, -np.inf), -1) @ keys)[:, -1], keys


@pytest.mark.parametrize("target", TARGETS)
def test_an_empty_past_and_an_empty_batch(target):
    program = pickle.loads(pickle.dumps(cellc.compile(extend, "f32[B,T,8]", "f32[B,P,8]", target=target)))
    assert list(map(str, [*program.inputs.values(), *program.outputs])) == [
        "f32[B,T,8]",
        "f32[B,P,8]",
        "f32[B,8]",
        "f32[B,T+P,8]",
    ]
    for batch, new, old in (2, 3, 0), (2, 1, 3), (0, 2, 1), (0, 1, 0):
        x, past = numbers(batch, new, 8), numbers(batch, old, 8, seed=1)
        keys = np.concatenate([past, x], 1)
        weights = np.exp(x[:, -1:].astype(float) @ keys.swapaxes(1, 2) / 8)
        last, present = program(fenced(x, True), fenced(past, True))
        assert_same(last, ((weights / weights.sum(2, keepdims=True)) @ keys)[:, 0].astype("f4"), 1e-5)
        assert_same(present, keys)
    with pytest.raises(SizeError, match=r"1 <= T, but T is 0\.\s+in extend"):
        program(numbers(2, 0, 8), numbers(2, 3, 8))


@pytest.mark.parametrize("target", TARGETS)
def test_reductions_of_nothing(target):
    def function(x):
        return x.sum(0), x.prod(0), x.mean(0), (x > 0).any(0), (x > 0).all(0), x.T @ x, x[1:] @ Tensor(W), len(x)

    program = cellc.compile(function, "f32[N,8]", target=target)
    for x in numbers(0, 8), numbers(4, 8):
        with np.errstate(invalid="ignore"):
            mean = x.sum(0) / np.float32(len(x))
        expected = x.sum(0), x.prod(0), mean, (x > 0).any(0), (x > 0).all(0), x.T @ x, x[1:] @ W, np.int64(len(x))
        for found, wanted in zip(program(fenced(x, True)), expected, strict=True):
            assert_same(found, wanted)


def test_a_softmax_of_nothing():
    def function(q, k):
        def attend(q, k):
            return ops.softmax(q @ k.T, -1) @ k

        gradients = ms.grad(lambda q, k: attend(q, k).square().sum(), (0, 1))(q, k)
        mapped = ms.vmap(ops.softmax, 1)(k)
        return attend(q * 2, k), *gradients, mapped, ops.log_softmax(k, 0), ops.logsumexp(k, 0)

    program, q = cellc.compile(function, "f32[3,8]", "f32[N,8]"), numbers(3, 8) / 8
    empty = np.zeros((0, 8), "f4")
    expected = 0 * abs(q), 0 * abs(q), empty, empty.T, empty, np.full(8, -np.inf, "f4")
    for found, wanted in zip(program(q, fenced(empty, True)), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    for found, wanted in zip(program(q, k := numbers(5, 8) / 8), function(Tensor(q), Tensor(k)), strict=True):
        assert_same(found, wanted.asnumpy(), 1e-4, 1e-5)


@pytest.mark.cuda
def test_cublas_multiplies_matrices_that_may_be_empty():
    program = on_cuda(lambda a, b: a @ b, "f32[M,K]", "f32[K,N]", target=with_cublas())
    assert [kernel.name.split("_")[-1] for kernel in program.kernels] == ["cublas"]
    for m, k, n in (3, 4, 5), (3, 0, 5), (0, 4, 5), (3, 4, 0):
        assert_same(program(a := numbers(m, k), b := numbers(k, n)), a @ b)


def only_with_a_past(x):
    if x.shape[0]:
        x = ops.cat([x, x])
    return x


def only_if_longer(x):
    return x.sum() if len(x) > 0 else x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0],
        lambda x: x[-1],
        lambda x: x - x[:1],
        lambda x: x.argmax(0),
        lambda x: x.reshape(len(x), -1),
        only_with_a_past,
        only_if_longer,
    ],
)
def test_what_needs_an_element_is_refused_with_its_line(function):
    program = cellc.compile(function, "f32[N,2]")
    assert_same(program(x := numbers(3, 2)), function(Tensor(x)))
    for each in program, pickle.loads(pickle.dumps(program)):
        with pytest.raises(SizeError, match=r"1 <= N, but N is 0\.\s+(in \S+, )?test_empty_sizes\.py:\d+"):
            each(x[:0])
    with pytest.raises(ShapeError):
        nn.GraphCell(program)(Tensor(x[:0]))


def test_an_empty_batch_leaves_the_statistics_alone():
    net = nn.BatchNorm1d(2).set_train()
    with pytest.raises(SizeError, match="N is 0"):
        cellc.compile(net, "f32[N,2]")(numbers(0, 2))
    assert net.moving_mean.tolist() == [0, 0]


def test_sizes_that_agree_only_at_0_do_not_compile():
    with pytest.raises(ShapeError, match=r"f32\[N\] and f32\[2\*N\]"):
        cellc.compile(lambda x: x + ops.cat([x, x]), "f32[N]")
    with pytest.raises(ShapeError, match=r"cannot reshape f32\[N\]"):
        cellc.compile(lambda x: x.reshape(len(x), 2), "f32[N]")


def test_many_cuts_serve_the_sizes_that_they_can():
    program = cellc.compile(lambda x: x[1:][1:][1:], "f32[N]")
    assert [len(program(numbers(n))) for n in (1, 2, 3, 4, 9)] == [0, 0, 0, 1, 6]


def test_text_without_the_mark_still_means_1_or_more():
    text = 'graph(%x: f32[N]):\n    %0: f32[] = reduce(%x, op="add", axes=(0,))\n    return %0'
    program = build(parse(text), single=True)
    with pytest.raises(SizeError, match="1 <= N, but N is 0"):
        program(numbers(0))
    with pytest.raises(ShapeError):
        nn.GraphCell(program)(Tensor(numbers(0)))
    assert build(parse(text.replace("N", "N?")), single=True)(numbers(0)) == 0


def test_what_can_be_proved_of_a_size_that_may_be_0():
    n, maybe, other = parse_sizes("N, M?, L?")
    assert at_most(1, n) and at_most(0, maybe) and not at_most(1, maybe)
    assert at_most_unless_empty(1, maybe, [3 * maybe * other])
    assert not at_most_unless_empty(1, maybe, [maybe + other, other])
    assert not at_most_unless_empty(2, maybe, [maybe])


@pytest.mark.parametrize("mode", [ms.GRAPH_MODE, ms.PYNATIVE_MODE])
def test_a_cell_with_open_sizes_takes_0(mode):
    ms.set_context(mode=mode)
    declared = [Tensor(shape=[None, 2], dtype=ms.float32)] * 2
    joined = ms.jit(lambda x, past: ops.cat([past, x]) if len(past) else x * 2, input_signature=declared)
    replayed = nn.GraphCell(cellc.compile(lambda x, past: ops.cat([past, x]), *declared))
    replayed.set_inputs(*declared)
    for old in 3, 0, 1:
        x, past = numbers(2, 2), numbers(old, 2)
        assert_same(joined(Tensor(x), Tensor(past)), np.vstack([past, x]) if old else x * 2)
        assert_same(replayed(Tensor(x), Tensor(past)), np.vstack([past, x]))
