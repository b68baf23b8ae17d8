"""Nothing piles up over many calls or many Cells. benchmarks/memory.py measures the same at full size."""

import gc
import sys
import tracemalloc
import weakref
from array import array

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import assert_same, numbers, python

import cellc
import mindspore as ms
from mindspore import Tensor, nn, ops


@pytest.fixture(autouse=True)
def only_new_objects():
    """The collector skips what earlier tests have left, which is most of its work."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_calls_leave_nothing_behind():
    layer, x, large = nn.ReLU(), Tensor(numbers(3)), numbers(1 << 15)
    compiled, program = ms.jit(layer), cellc.compile(lambda x: x + 1, large)
    varying = cellc.compile(lambda x, i: ops.gather(x, i, 0), "f32[N]", "i32[]")

    def call_often():
        for _ in range(50):
            layer(x), compiled(x), program(large), varying(large, np.int32(0))
            with pytest.raises(IndexError):
                varying(large, np.int32(1 << 20))

    call_often()
    tracemalloc.start()
    try:
        sizes = array("q", [0] * 5)
        for number in range(len(sizes)):
            call_often()
            gc.collect()
            getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # of the last names that were looked up
            sizes[number] = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert np.diff(sizes).min() < 50 * 8  # a pointer for each call. A leak shows in every round, and noise does not


USES = {
    "call": lambda net, x: net(x),
    "grad": lambda net, x: ms.grad(net, None, net.trainable_params())(x),
    "vjp": lambda net, x: ms.vjp(net, x),
}


@pytest.mark.parametrize("use", USES)
def test_a_dropped_cell_takes_its_weights_along(mode, use):
    net = nn.Dense(4, 4, has_bias=False)
    USES[use](net, Tensor(numbers(2, 4)))
    cell, weight = weakref.ref(net), weakref.ref(net.weight.slot.array)
    del net
    gc.collect()
    assert cell() is None
    assert weight() is None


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
from cellc.backends.cpu import compiler, target
from cellc.backends.cpu.runtime import objects
for number in range(220):
    text = "define i64 @%s() { ret i64 " + str(number) + " }"
    objects.Library([compiler.compile(text, target.host(), text.__mod__)])
    if number in (19, 219):
        with open("/proc/self/statm") as file:
            print(int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_llvm_keeps_little_of_a_kernel():
    before, after = map(int, python("-c", COMPILES, CELLC_CACHE_MB="0").stdout.split())
    assert after - before < 200 * 15_000  # a pass manager or an engine that stays is 50,000 bytes
