"""A large embedding's gradient is never stored whole."""

import numpy as np
from support import assert_same, normal

import cellc
import mindspore as ms
from mindspore import Tensor, ops


def test_an_update_reads_only_the_rows_that_were_looked_up():
    def step(table, rows, weights):
        gradient = ms.grad(lambda table: (ops.gather(table, rows, 0) * weights).sum())(table)
        return table - gradient

    arrays = normal(1 << 15, 8), np.int32([5, 32767, 5, 0, 9, 5]), normal(6, 8)
    program = cellc.compile(step, *arrays)
    assert program.executable.arena_bytes < arrays[0].nbytes / 2
    assert sum(kernel.traffic >= arrays[0].nbytes for kernel in program.kernels) == 1
    assert_same(program(*arrays), step(*map(Tensor, arrays)))
