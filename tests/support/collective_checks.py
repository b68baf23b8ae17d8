"""What each rank of `test_collectives.py` runs. Rank 0 prints the names of the checks that have passed.

Every rank knows all ranks' data, so NumPy gives what to expect.
"""

import json
import sys
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import cellc
import mindspore as ms
from cellc.backends.runtime.executable import Kernel
from cellc.backends.runtime.transfers import Start, Wait
from cellc.frontend.eager.plans import policy
from cellc.frontend.ops import collectives
from cellc.ir import mpi
from cellc.ir.errors import CollectiveError, UnsupportedError
from cellc.ir.types import ALL, BOOL, C64, F16, F32, FLOATS, computed_as
from mindspore import Parameter, Tensor, ops
from mindspore.communication import create_group, get_group_size, get_rank, init
from support import assert_same, normal, numbers

RANK = SIZE = 0
CHECKS = {}
UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
total, gathered = ops.AllReduce(), ops.AllGather()


def check(function):
    return CHECKS.setdefault(function.__name__, function)


def shares(*shape, dtype=F32):
    return [numbers(*shape, dtype=dtype, seed=rank) for rank in range(SIZE)]


@contextmanager
def transfers(count):
    before = mpi.transfer_count()
    yield
    assert mpi.transfer_count() - before == count


@check
def every_reduction_in_every_dtype():
    for dtype in ALL:
        xs = shares(2 * SIZE, 3, dtype=dtype)
        for op, ufunc in UFUNCS.items():
            expected = reduce(ufunc, [x.astype(computed_as(dtype)) for x in xs]).astype(dtype)
            assert_same(ops.AllReduce(op)(Tensor(xs[RANK])), expected)
            assert_same(ops.ReduceScatter(op)(Tensor(xs[RANK])), expected[2 * RANK : 2 * RANK + 2])
        assert_same(gathered(Tensor(xs[RANK])), np.concatenate(xs))
        assert_same(ops.Broadcast(1)((Tensor(xs[RANK]), Tensor(xs[RANK][0])))[1], xs[1][0])
    assert_same(ops.AllReduce("avg")(Tensor(np.full(2, 6e4, F16))), np.full(2, 6e4, F16))
    assert_same(total(Tensor(np.array([1 + 2j], C64))), np.array([SIZE + 2j * SIZE], C64))
    assert_same(gathered(Tensor(np.zeros((0, 2), BOOL))), np.zeros((0, 2), BOOL))


@check
def all_ranks_get_the_same_bits():
    odd = np.array([np.nan if RANK == 1 else 1, 0.0 if RANK else -0.0, -0.0 if RANK else 0.0])
    results = [ops.AllReduce(op)(Tensor(odd.astype(dtype))) for op in ("max", "min") for dtype in FLOATS]
    assert all(np.isnan(each.asnumpy().astype(F32)[0]) for each in results)
    results += [total(Tensor(normal(count, seed=RANK))) for count in (7, 100_003)]
    assert len(set(mpi.gather_objects(b"".join(each.asnumpy().tobytes() for each in results), (*range(SIZE),)))) == 1


@check
def a_group_has_only_its_members():
    if RANK in (0, SIZE - 1):
        create_group("ends", [0, SIZE - 1])
        x = Tensor([float(RANK)])
        assert ops.AllGather(group="ends")(x).tolist() == [0, SIZE - 1]
        assert ops.Broadcast(SIZE - 1, group="ends")((x,))[0].tolist() == [SIZE - 1]


@check
def gradients_are_those_of_the_sum_of_all_losses():
    xs, ws = np.array(shares(2 * SIZE, 4)), np.array([normal(2 * SIZE, 4, seed=rank) for rank in range(SIZE)])
    x, rows = Tensor(xs[RANK]), slice(2 * RANK, 2 * RANK + 2)
    slopes = {"sum": 1, "avg": 1 / SIZE, "prod": np.delete(xs, RANK, 0).prod(0)}
    slopes |= {"max": xs[RANK] == xs.max(0), "min": xs[RANK] == xs.min(0)}
    for op, slope in slopes.items():
        found = ms.grad(lambda x, op=op: ops.AllReduce(op)(x) * Tensor(ws[RANK]))(x)
        assert_same(found, (slope * ws.sum(0)).astype(F32), 1e-5, 1e-5)
        found = ms.grad(lambda x, op=op: ops.ReduceScatter(op)(x) * Tensor(ws[RANK, :2]))(x)
        assert_same(found, (slope * np.concatenate(ws[:, :2])).astype(F32), 1e-5, 1e-5)
    assert_same(ms.grad(lambda x: gathered(x) * Tensor(ws[RANK]))(x[:2]), ws.sum(0)[rows], 1e-5, 1e-5)
    assert_same(ms.grad(lambda x: ops.Broadcast(0)((x,))[0] * Tensor(ws[RANK]))(x), ws[RANK])


def _branching(x, test):
    if test > 0:
        return (total(x * x) * x).sum()
    return (x * gathered(x)[:2]).sum()


def _looping(x, w):
    return ops.ForiLoop()(0, 10, lambda _, x: total(x * w) * x + total(w), x).sum()


def _waiting(x, count):
    while count > 0:
        x, count = total(x) * 0.5, count - 1
    return x.sum()


@check
def branches_and_loops_communicate_once_each_way():
    x, w = Tensor(normal(2, seed=RANK) / 9), Tensor(normal(2, seed=9 + RANK) / 9)
    cases = [(_branching, Tensor(1), 0, 2), (_branching, Tensor(-1), 0, 2), (_looping, w, (0, 1), 40)]
    for function, other, places, count in [*cases, (_waiting, Tensor(3), 0, 6)]:
        both = ms.value_and_grad(function, places)
        with transfers(count):
            expected = both(x, other)
        with transfers(count):
            found = ms.jit(both)(x, other)
        for got, want in zip(found, expected, strict=True):
            assert_same(ops.stack(got) if places and type(got) is tuple else got, np.array(want, F32), 1e-5, 1e-6)
    with transfers(3):
        assert_same(
            cellc.compile(_waiting, x, Tensor(3))(np.ones(2, F32), np.array(3)), np.float32(2 * (SIZE / 2) ** 3)
        )


@check
def python_sees_a_result_that_was_made_once():
    seen = []

    def peeking(x):
        seen.append(float(total(Tensor([1.0]))[0]))
        y = total(x)
        seen.append(y.asnumpy().tolist())
        return (y * y).sum()

    for function in (ms.grad(peeking), ms.jit(ms.grad(peeking))):
        with transfers(3):
            assert function(Tensor([2.0])).tolist() == [4 * SIZE * SIZE]
    assert seen == [SIZE, [2 * SIZE]] * 2
    with transfers(40):  # more than it takes for an operator to get a graph of its own
        assert {float(total(Tensor(1.0))) for _ in range(40)} == {SIZE}
    token = policy.set("always")
    with transfers(2):
        assert ms.grad(lambda x: total(x).sum())(Tensor([2.0])).tolist() == [SIZE]
    policy.reset(token)


@check
def vmap_maps_them():
    xs = np.array(shares(2, SIZE, 3))
    found = ms.vmap(lambda x: (total(x), gathered(x), ops.ReduceScatter()(x)))(Tensor(xs[RANK]))
    for got, want in zip(found, (xs.sum(0), np.concatenate(xs, 1), xs.sum(0)[:, RANK : RANK + 1]), strict=True):
        assert_same(got, want)


def _varying(x):
    return total(x), gathered(x), ops.ReduceScatter()(gathered(x))


@check
def saved_programs_of_any_size_on_both_targets():
    for target in ("cpu", "cuda"):
        path = Path(f"{target}{RANK}.cellc")
        cellc.compile(_varying, "f32[N,2]", target=target).save(path)
        program = cellc.load(path)
        for count in (1, 5):
            xs = shares(count, 2)
            for got, want in zip(program(xs[RANK]), (sum(xs), np.concatenate(xs), SIZE * xs[RANK]), strict=True):
                assert_same(got, want)


@check
def files_for_other_runtimes_refuse_them():
    x = Tensor([1.0])
    for kind in ("ONNX", "MINDIR"):
        with pytest.raises(UnsupportedError, match=r"AllReduce.*communication between ranks"):
            ms.export(lambda x: total(x), x, file_name="model", file_format=kind)
    with pytest.raises(UnsupportedError, match="AllReduce communicates between ranks"):
        cellc.compile(lambda x: total(x), x).save("model.o")


@check
def a_step_reduces_beside_its_backward_pass_and_applies_all_or_nothing():
    first = [normal(128, 128, seed=seed) / 16 for seed in range(3)]
    weights, xs = [Parameter(Tensor(each.copy()), f"w{n}") for n, each in enumerate(first)], shares(4, 128)

    def loss(x):
        return reduce(lambda x, w: ops.tanh(x @ w), weights, x).sum()

    def step(x, last):
        for weight, gradient in zip(weights, collectives.all_reduce_in_buckets(slopes(x)), strict=True):
            ops.assign_sub(weight, gradient)
        return total(last)

    slopes = ms.grad(loss, None, weights)
    expected = [w - g.asnumpy() for w, g in zip(first, slopes(Tensor(np.concatenate(xs))), strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collectives, "BUCKET_BYTES", 1)
        program = cellc.compile(step, xs[RANK], "f32[N]")
    steps = [action for action, _ in program.executable.steps]
    starts = [number for number, each in enumerate(steps) if isinstance(each, Start)]
    waits = [number for number, each in enumerate(steps) if isinstance(each, Wait)]
    assert all(isinstance(steps[number + 1], Kernel) for number in starts[:2])
    assert starts[-1] < waits[0] < waits[-1] < min(program.executable.stores)
    assert all(places[0] == places[1] for _, places in map(program.executable.steps.__getitem__, starts[:3]))
    assert "copied" not in str(program.graph)

    with pytest.raises(CollectiveError, match=rf"rank \d is in all_reduce by add of f32\[\d\], while rank {RANK}"):
        program(xs[RANK], np.ones(1 + RANK, F32))
    for weight, old in zip(weights, first, strict=True):
        assert_same(weight, old)
    program(xs[RANK], np.ones(1, F32))
    for weight, new in zip(weights, expected, strict=True):
        assert_same(weight, new, 1e-4, 1e-4)


@check
def ranks_that_differ_get_both_sides():
    x = Tensor([1.0])
    others = {"all_gather of f32": lambda: gathered(x), "by add of i32": lambda: total(x.astype(ms.int32))}
    for words, other in (others | {"by maximum of": lambda: ops.AllReduce("max")(x)}).items():
        with pytest.raises(CollectiveError, match=r"collective_checks\.py") as caught:
            other() if RANK == 1 else total(x)
        assert words in caught.value.message
        assert "all_reduce by add of f32[1]" in caught.value.message


if __name__ == "__main__":
    init()
    RANK, SIZE, names = get_rank(), get_group_size(), sys.argv[1:] or [*CHECKS]
    for name in names:
        CHECKS[name]()
    if RANK == 0:
        print(json.dumps(names))
