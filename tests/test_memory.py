"""Nothing piles up over many calls or many Cells. benchmarks/memory.py measures the same at full size."""

import gc
import sys
import tracemalloc

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import assert_same, numbers, python

import cellc
import mindspore as ms
from mindspore import Tensor, nn, ops


def growth(action, rounds):
    """In bytes of Python's and NumPy's, over these rounds, after as many to fill the caches."""
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            for _ in range(rounds):
                action()
            gc.collect()
            sys._clear_type_cache()  # it keeps the last 4,096 names that were looked up
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]


def test_calls_leave_nothing_behind(mode):
    net, x, large = nn.Dense(4, 4), Tensor(numbers(2, 4)), numbers(1 << 15)
    program = cellc.compile(lambda x: x + 1, large)
    varying = cellc.compile(lambda x, i: ops.gather(x, i, 0), "f32[N]", "i32[]")

    def calls():
        net(x), program(large), varying(large, np.int32(0))
        with pytest.raises(IndexError):
            varying(large, np.int32(1 << 20))

    calls()
    assert growth(calls, 500) < 500 * 8  # less than a pointer for each


def test_dropped_cells_leave_nothing_behind(mode):
    x = Tensor(numbers(2, 200))

    def use_a_cell():
        net = nn.Dense(200, 200)
        net(x), ms.grad(net, None, net.trainable_params())(x)

    use_a_cell()
    assert growth(use_a_cell, 3) < 4 * 200 * 200  # less than one of the weights


def engines():
    gc.collect()
    return sum(type(each) is llvm.ExecutionEngine for each in gc.get_objects())


def test_machine_code_is_unloaded_with_its_cell(graph_mode):
    nn.ReLU()(Tensor(numbers(1)))
    before, cells = engines(), [nn.ReLU() for _ in range(3)]
    for size, cell in enumerate(cells, 1):
        cell(Tensor(numbers(size)))
    assert engines() == before + 3
    del cells, cell
    assert engines() == before


def test_code_stays_loaded_for_a_finalizer_in_the_same_cycle():
    x, results = numbers(3), []

    class Owner:
        def __del__(self):
            results.append(self.program(x))

    (program := cellc.compile(lambda x: x + 1, x))(x)
    owner = Owner()  # younger than the code, so it is finalized later
    owner.program, owner.cycle = program, owner
    del program, owner
    gc.collect()
    assert_same(results[0], x + 1)


COMPILES = """
import os
from cellc.backends.cpu import objects, target
for number in range(220):
    text = "define i64 @%s() { ret i64 " + str(number) + " }"
    objects.Library([objects.compile(text, target.host(), text.__mod__)])
    if number in (19, 219):
        with open("/proc/self/statm") as file:
            print(int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_llvm_keeps_little_of_a_kernel():
    before, after = map(int, python("-c", COMPILES, CELLC_CACHE_MB="0").stdout.split())
    assert after - before < 200 * 15_000  # a pass manager or an engine that stays is 50,000 bytes
