"""The CPU back end: register tiles, other CPUs, the executor, result buffers and the disk cache."""

import os
import platform
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, normal, numbers, python

import cellc
from cellc.backends.build import build, compile_kernel, passes_for, write_kernels
from cellc.backends.cpu.target import describe, host
from cellc.frontend.api.compile import trace_whole
from cellc.passes.pipeline import run_passes
from mindspore import Tensor, nn, ops

CPUS = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="builds code for x86 CPUs")


@pytest.mark.parametrize(
    ("channels", "groups", "tiled"), [(64, 1, True), (63, 3, True), (21, 21, False), (2, 1, False)]
)
def test_convolutions_use_the_register_tile_where_they_fill_it(channels, groups, tiled):
    program = cellc.compile(nn.Conv2d(21, channels, 3, group=groups), "f32[2,21,9,9]")
    assert ("register_tile" in program.kernels[-1].source) == tiled


def small_model():
    layers = nn.Conv2d(3, 70, 3), nn.GELU(False), nn.MaxPool2d(3, 2, "same"), nn.Conv2d(70, 130, 1), nn.Tanh()
    net = nn.SequentialCell(*layers, nn.Flatten(), nn.Dense(130 * 25, 75), nn.LogSoftmax())
    return lambda x: ops.floor(abs(x.half()).float() ** 1.5).sum() + net(x)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(replace(host(), vector_bytes=64, registers=32), id="the shapes for AVX-512, on this CPU"),
        pytest.param(replace(host(), vector_bytes=16, registers=32), id="the shapes for NEON, on this CPU"),
        pytest.param(describe(host().triple, "x86-64", ""), id="SSE2 alone", marks=on_x86),
    ],
)
def test_other_vector_widths_give_the_same(target):
    function, x = small_model(), normal(3, 3, 9, 9)
    program = build(*trace_whole(function, [x])[0], single=True, target=target)
    assert_same(program(x), function(Tensor(x)), 1e-5)


@on_x86
@pytest.mark.parametrize(
    ("cpu", "features", "register", "totals"),
    [("haswell", "+avx", "ymm", 12), ("skylake-avx512", "+avx512f", "zmm", 24)],
)
def test_each_cpu_keeps_a_full_tile_in_registers_of_its_own_width(cpu, features, register, totals):
    target = describe(host().triple, cpu, features)
    graph = trace_whole(nn.Dense(256, 256, activation="tanh"), ["f32[48,256]"])[0].graph
    run_passes(graph, passes_for(target))
    ((kernel, code, _),) = write_kernels(graph, target)
    assembly = compile_kernel(kernel, code, target).assembly
    innermost = max(re.split(r"^\.LBB\w+:", assembly, flags=re.MULTILINE), key=lambda block: block.count("vfmadd"))
    innermost = innermost[: innermost.index("\tj")]
    assert len(re.findall(rf"vfmadd\w+ps.*%{register}", innermost)) == 4 * totals
    assert not re.search(r"mm\d+.*\(%r[sb]p\)|\(%rsp\).*mm\d+", innermost.replace("(%rbp,", ""))  # no spills
    assert len(re.findall(r"\tcallq?\t", assembly)) == 1  # of the tile's routine


def test_products_of_one_tile_shape_share_their_microkernel():
    program = cellc.compile(nn.SequentialCell(nn.Dense(40, 64), nn.Dense(64, 128), nn.Dense(128, 64)), "f32[48,40]")
    assert len({kernel.binary.symbol for kernel in program.kernels}) == 3
    assert len({kernel.binary.routines for kernel in program.kernels}) == 1


def test_kernels_that_differ_only_in_offsets_or_names_are_one():
    def slices(x, y):
        return [*(x[n, :, n : n + 4] * 2 for n in range(3)), y[1:] * 2, y[:-1][None] * 2]

    x, y = numbers(3, 5, 9), numbers(11)
    program = cellc.compile(slices, x, y)
    assert (len(program.kernels), len({kernel.binary for kernel in program.kernels})) == (5, 2)
    for result, expected in zip(program(x, y), slices(x, y), strict=True):
        assert_same(result, expected)


PADS = """
import numpy as np, cellc
from mindspore import ops
for dtype, width, left, right in [("f4", 16, 9, 0), ("f4", 3, 9, 2), ("i4", 3, 4, 9), ("f8", 5, 4, 4), ("i8", 7, 9, 1)]:
    x = np.arange(300 * width, dtype=dtype).reshape(300, width)[20:277]
    program = cellc.compile(lambda x: ops.pad(x, [left, right, 9, 1], value=-1), x, arch="x86-64-v3")
    print(np.array_equal(program(x), np.pad(x, [(9, 1), (left, right)], constant_values=-1)))
"""


@pytest.mark.skipif("+avx2" not in host().features, reason="runs AVX2")
def test_a_register_that_is_all_padding_is_not_loaded():
    assert python("-c", PADS).stdout.split() == ["True"] * 5  # in another process, since LLVM may abort


def test_a_scatter_adds_in_order_on_many_threads():
    rows, updates = np.random.default_rng(0).integers(0, 301, (20000, 1)), normal(20000, 33)
    expected = np.zeros((301, 33), np.float32)
    np.add.at(expected, rows[:, 0], updates)
    assert_same(cellc.compile(lambda i, x: ops.scatter_nd(i, x, (301, 33)), rows, updates)(rows, updates), expected)


SCRIPT = """
import os, sys, threading, numpy as np, cellc
x = np.ones((600, 600), np.float32)
program = cellc.compile(lambda x: x * 3, x)
assert program(x).sum() == 3 * x.size
print(threading.active_count(), "numba" in sys.modules)
"""


def test_a_warm_cache_needs_no_numba_and_a_damaged_one_is_rebuilt(tmp_path):
    env = {"CELLC_CACHE_DIR": str(tmp_path / "caché dir"), "CELLC_THREADS": "1024"}
    cold = f"{min(CPUS, 1024)} True\n"  # no more threads than CPUs
    assert python("-c", SCRIPT, **env).stdout == cold
    assert python("-c", SCRIPT, **env | {"CELLC_THREADS": "1"}).stdout == "1 False\n"
    for entry in (tmp_path / "caché dir").glob("*.o"):
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert python("-c", SCRIPT, **env).stdout == cold


def test_a_cache_that_cannot_be_written_is_one_warning(tmp_path):
    (tmp_path / "file").touch()
    result = python("-c", SCRIPT, CELLC_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert result.returncode == 0
    assert result.stderr.count("UserWarning: cellc cannot write") == 1


def test_a_wrong_thread_count_is_named():
    assert "CELLC_THREADS must be" in python("-c", SCRIPT, CELLC_THREADS="many").stderr


@pytest.mark.skipif(not hasattr(os, "fork") or sys.platform == "darwin", reason="needs a safe fork")
def test_a_forked_child_starts_workers_of_its_own():
    fork = """
if (child := os.fork()) == 0:
    os._exit(10 * int(program(x).sum() == 3 * x.size) + threading.active_count())
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert python("-c", SCRIPT + fork, CELLC_THREADS="3").stdout.split()[-1] == str(10 + min(CPUS, 3))


def test_results_that_go_past_the_caches_are_whole():
    a, b = numbers(3, 1_400_003), numbers(1_400_003)
    program = cellc.compile(lambda a, b: a * b, a, b)
    assert "stream(" in program.kernels[0].source
    assert_same(program(a, b), a * b)


def test_a_daemon_thread_may_be_inside_a_call_at_exit():
    script = SCRIPT + "threading.Thread(target=lambda: [program(x) for _ in iter(int, 1)], daemon=True).start()"
    result = python("-c", script + "; import time; time.sleep(0.05)")
    assert (result.returncode, result.stderr) == (0, "")


MODEL = """
import sys, numpy as np, cellc
from mindspore import nn, ops
cellc.set_seed(int(sys.argv[1]))
net = nn.SequentialCell([layer for n in range(3, 17) for layer in (nn.Dense(n, n + 1), nn.Tanh())])
def model(x, i):
    return ops.gather(net(x), i, 1) + cellc.Tensor(np.arange(900.0).reshape(300, 1, 3), cellc.float32)
x, i = np.ones((5, 3), np.float32), np.int32([0, 4, 16])
program = cellc.compile(model, "f32[N,3]", i)
assert np.allclose(program(x, i), model(cellc.Tensor(x), cellc.Tensor(i)).asnumpy(), atol=1e-5)
print(program._graph is not None, len(program.graph))
program(x, i + 1)
"""


def test_a_graph_that_was_compiled_before_skips_the_passes_and_reads_its_own_weights(tmp_path):
    (script := tmp_path / "model.py").write_text(MODEL)
    cold, warm = (python(script, seed, CELLC_CACHE_DIR=str(tmp_path / "cache")) for seed in (0, 1))
    assert cold.stdout.startswith("True ")
    assert warm.stdout == cold.stdout.replace("True", "False")
    assert "model.py:7: return ops.gather" in warm.stderr
