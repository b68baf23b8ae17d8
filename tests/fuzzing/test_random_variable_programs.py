"""Random programs whose sizes are symbols, each compiled once and run at several sizes."""

import random

import pytest
from support import assert_same, numbers

import cellc
from cellc.ir.errors import SizeError
from fuzzing.fences import fenced
from mindspore import Tensor, ops

SEEDS = "0:8"
SIZES = (1, 2, 3, 5, 8, 17, 37, 70)


def step(rng, x, y):
    """Of two matrices, to another. Values stay small whole numbers, so that every sum is exact."""
    cut = slice(*(rng.choice([None, None, 1, 2, -1, -3]) for _ in range(2)), rng.choice([1, 1, 2, -1, -3]))
    return rng.choice(
        [
            lambda: x.T,
            lambda: x[cut],
            lambda: x[:, cut],
            lambda: x[: len(y)],
            lambda: x.T.reshape(x.shape) + x,
            lambda: ops.tile(x, (rng.randint(1, 2), 2)),
            lambda: ops.pad(x, (rng.randint(0, 2), 1, 0, rng.randint(0, 2)), value=1),
            lambda: ops.concat([x, x * 2, x[:, cut]], 1),
            lambda: x - x.sum(rng.randrange(2), keepdims=True),
            lambda: x.sum(1, keepdims=True) * y.sum(0),
            lambda: x + y.sum(),
            lambda: x @ x.T,
            lambda: x.T @ x,
            lambda: x[:, :, None].broadcast_to((*x.shape, 4)).reshape(len(x), 4 * x.shape[1]),
            lambda: x[x.sum(1) > 0],
            lambda: ops.cumsum(x, rng.randrange(2)),
            lambda: ops.conv2d(ops.pad(x, (1, 2, 1, 2))[None, None], Tensor(numbers(5, 1, 3, 3)), stride=2)[0].sum(0),
        ]
    )().clamp(-3, 3)


def check(seed, target):
    def function(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(rng.randint(2, 6)):
            values.append(step(rng, rng.choice(values[-2:]), rng.choice(values)))
        return values[-1], rng.choice(values)

    program, rng = cellc.compile(function, "f32[N,L]", "f32[L,16]", target=target), random.Random(seed)
    for trial, empty in enumerate(["", "", "", "", "N", "L", "NL"]):
        n, length = rng.choices(SIZES[: 8 if target == "cpu" else 7], k=2)
        n, length = 0 if "N" in empty else n, 0 if "L" in empty else length
        arrays = numbers(n, length, seed=seed), numbers(length, 16, seed=trial)
        cellc.set_context(device_target="CPU")
        try:
            results = program(*(fenced(array, trial % 2) for array in arrays))
        except SizeError as error:  # a cut such as [:1] is taken to give one element
            assert empty and error.origin.operator == "getitem"
            continue
        for got, want in zip(results, function(*map(Tensor, arrays)), strict=True):
            assert_same(got, want)


def test_random_variable_program(program_seed):
    check(program_seed, "cpu")


@pytest.mark.cuda
def test_random_variable_program_on_cuda(program_seed):
    check(program_seed, "cuda")
