"""Random programs agree: eagerly, after each pass in the interpreter, through their text, and compiled."""

import ctypes
import math
import mmap
import random
import sys
from dataclasses import replace

import numpy as np
import pytest
from cuda_support import cuda_target, with_cublas
from support import assert_same, numbers

import mindspore as ms
from cellc.backends.build import build
from cellc.backends.cpu.target import host
from cellc.frontend.compile import trace_whole
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.printer import to_text
from mindspore import Parameter, Tensor, ops

SEEDS = "0:28"
SIZES = [1, 1, 2, 3, 4, 4, 5, 6, 8, 12, 16, 17, 24, 33, 48]
LARGEST = 60_000
# Any CPU can run the loops that are shaped for another, since LLVM splits or joins the vectors.
TARGETS = [host(), replace(host(), vector_bytes=64, registers=32), replace(host(), vector_bytes=16, registers=16)]


class Builder:
    """Makes the same choices each time it runs. Values stay small whole numbers, so every order of sums is exact."""

    def __init__(self, seed, inputs, weights):
        self.random, self.values, self.weights = random.Random(seed), list(inputs), weights
        self.used = 0

    def weight(self, *shape, dtype):
        if self.used == len(self.weights):
            kind = Parameter if self.used % 3 else Tensor
            self.weights.append(kind(Tensor(numbers(*shape, seed=self.used), dtype)))
        self.used += 1
        return self.weights[self.used - 1]

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def partner(self, x):
        """A value that broadcasts against x."""
        fitting = [y for y in self.values if y.ndim <= x.ndim and all(map(fits, y.shape[::-1], x.shape[::-1]))]
        if self.random.random() < 0.7:
            return self.random.choice(fitting).astype(x.dtype)
        return self.weight(*(self.random.choice([1, n, n]) for n in x.shape[self.axis(x) :]), dtype=x.dtype)

    def binary(self, x):
        return self.random.choice([ops.add, ops.sub, ops.maximum, ops.minimum, ops.mul])(x, self.partner(x))

    def choose(self, x):
        return ops.where(x > self.partner(x), x, self.partner(x) - 1)

    def costly(self, x):
        return ops.round(ops.tanh(x.astype(ms.float32)) * 3).astype(x.dtype)

    def cast(self, x):
        return x.astype(self.random.choice([ms.float32, ms.float32, ms.int32, ms.int64, ms.float64]))

    def transpose(self, x):
        return ops.transpose(x, self.random.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        shape, left = [], x.size
        for _ in range(self.random.randrange(4)):
            shape.append(self.random.choice([n for n in range(1, 50) if left % n == 0]))
            left //= shape[-1]
        return x.reshape(*shape, left)

    def tile(self, x):
        return ops.tile(x, tuple(self.random.choice([1, 1, 2, 3]) for _ in x.shape))

    def slice(self, x):
        steps = [self.random.choice([1, 1, 1, 2, -1, 5]) for _ in x.shape]
        return x[tuple(slice(self.random.choice([None, n // 3]), None, k) for n, k in zip(x.shape, steps, strict=True))]

    def pad(self, x):
        return ops.pad(x, [self.random.choice([0, 0, 1, 3]) for _ in range(2 * x.ndim)], value=2)

    def concat(self, x):
        return ops.concat([x, self.binary(x), -x][: self.random.choice([2, 3])], self.axis(x))

    def reduce(self, x):
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        return self.random.choice([ops.ReduceSum, ops.ReduceMax])(self.random.random() < 0.5)(x, axes)

    def normalize(self, x):
        axis = self.random.choice([-1, -1, self.axis(x)])
        y = self.costly(x - x.amax(axis, True))
        return y + y.sum(self.random.choice([axis, axis, self.axis(x)]), keepdims=True).astype(x.dtype)

    def matmul(self, x):
        if x.ndim > 1 and self.random.random() < 0.4:
            return x @ self.binary(x).swapaxes(-1, -2)
        return x @ self.weight(x.shape[-1], self.random.choice(SIZES), dtype=x.dtype)

    def conv(self, x):
        x = x.reshape((1,) * (4 - x.ndim) + x.shape).astype(ms.float32)
        groups = self.random.choice([n for n in (1, 1, 2, x.shape[1]) if x.shape[1] % n == 0])
        filters, window = groups * self.random.choice([1, 4, 16, 19]), self.random.choices([1, 2, 3], k=2)
        weight = self.weight(filters, x.shape[1] // groups, *window, dtype=x.dtype)
        return ops.conv2d(x, weight, None, self.random.choice([1, 2]), "same", 0, self.random.choice([1, 2]), groups)

    def pool(self, x):
        return ops.MaxPool(self.random.choice([2, 3]), self.random.choice([1, 2]), "same")(
            x.reshape((1,) * (4 - x.ndim) + x.shape)
        )

    def gather(self, x):
        axis, source = self.axis(x), self.random.choice(self.values).reshape(-1)[:7]
        return ops.gather(x, source.astype(ms.int32) % x.shape[axis], axis)

    def scatter(self, x):
        rows = x.reshape(x.shape[0], -1)[:, :1].astype(ms.int64) % 5
        return ops.scatter_nd(rows, self.binary(x), (5, *x.shape[1:]))

    def build(self):
        steps = [each for name, each in vars(Builder).items() if name in STEPS] + [Builder.binary] * 4
        for _ in range(self.random.randint(2, 14)):
            x = self.random.choice([self.values[-1]] * 3 + [self.random.choice(self.values)])
            step = self.random.choice(steps)
            y = step(self, x) if x.ndim else x.reshape(1)
            if y.size <= LARGEST and y.ndim <= 4:
                self.values.append(y.clamp(-9, 9) if step.__name__ in GROWING else y)
        return self.values[-1], *self.random.sample(self.values, self.random.randrange(3))


GROWING = ("binary", "reduce", "normalize", "matmul", "conv", "scatter", "concat")
STEPS = (*GROWING, "choose", "costly", "cast", "transpose", "reshape", "tile", "slice", "pad", "pool", "gather")


def fits(size, whole):
    return size in (1, whole)


def fenced(array, at_end):
    """A copy that touches a page which cannot be read, so that a stray load crashes."""
    if sys.platform != "linux":
        return array
    page, room = mmap.PAGESIZE, math.ceil(array.nbytes / mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check_stages(seed, target):
    """Returns the Program, its inputs, and a function that checks its results."""
    choose = random.Random(seed)
    shapes = [choose.choices(SIZES, k=choose.randint(1, 4)) for _ in range(2)]
    arrays = [numbers(*(shape if math.prod(shape) < LARGEST else shape[:2]), seed=seed) for shape in shapes]
    weights = []

    def function(*inputs):
        return Builder(seed, inputs, weights).build()

    expected = [result.asnumpy() for result in function(*map(Tensor, arrays))]

    def check(results):
        for got, want in zip(results, expected, strict=True):
            assert_same(got, want)

    graphs = {}

    def keep(stage, graph):
        graphs[stage] = to_text(graph, constants=True)

    program = build(*trace_whole(function, arrays)[0], observe=keep, target=target)
    for text in dict.fromkeys(graphs.values()):
        graph = parse(text)
        assert to_text(graph, constants=True) == text
        check(interpret(graph, arrays + [slot.array for slot in program.model.slots]))
    return program, arrays, check


def test_random_program(program_seed):
    program, arrays, check = check_stages(program_seed, TARGETS[program_seed % len(TARGETS)])
    for at_end in (False, True):
        check(program(*(fenced(array, at_end) for array in arrays)))


@pytest.mark.cuda
def test_random_program_on_cuda(program_seed):
    target = with_cublas() if program_seed % 3 == 1 else cuda_target(general=program_seed % 3 == 2)
    program, arrays, check = check_stages(program_seed, target)
    for _ in range(3):  # later calls replay a graph
        check(program(*arrays))
