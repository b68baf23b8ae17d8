"""Kills, threads, forks, Ctrl-C, vast allocations, wrong inputs and odd names. docs/faults.md says what each gives."""

import builtins
import json
import os
import signal
import stat
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from support import Call, assert_same, normal, numbers, python

import cellc
import mindspore as ms
from cellc.backends.formats import atomic
from cellc.cli.main import main
from cellc.ir.parser import parse
from cellc.ir.printer import to_text
from mindspore import Parameter, Tensor, nn, ops

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, modes and pipes")


class Counter(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total, self.calls = Parameter(np.zeros(3, np.float32)), Parameter(np.zeros((), np.float32))

    def construct(self, x):
        ops.assign_add(self.calls, 1)
        return ops.assign_add(self.total, x)


KILLED_SAVE = """
import os, resource, signal, sys, cellc
program = cellc.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
program.save(sys.argv[2])
"""


@posix
def test_a_kill_during_a_save_leaves_the_old_file_and_a_later_save_cleans_up(tmp_path):
    (program := cellc.compile(Counter(), "f32[3]")).save(tmp_path / "new.cellc")
    (path := tmp_path / "old.cellc").write_bytes(b"old")
    assert python("-B", "-c", KILLED_SAVE, tmp_path / "new.cellc", path).returncode == -signal.SIGKILL
    (partial,) = tmp_path.glob(f"{atomic.PARTIAL}*/old.cellc")
    assert (path.read_bytes(), partial.stat().st_size) == (b"old", 1000)
    for aged in (partial.parent, partial):  # until both are old, a writer may be at work
        assert partial.exists()
        os.utime(aged, (time.time() - 2 * atomic.ABANDONED_SECONDS,) * 2)
        program.save(path)
    assert sorted(os.listdir(tmp_path)) == ["new.cellc", "old.cellc"]


@posix
def test_a_save_keeps_a_files_mode_and_leaves_a_pipe_a_pipe(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    atomic.write_atomically(private, b"new")
    assert (private.read_bytes(), stat.S_IMODE(private.stat().st_mode)) == (b"new", 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        atomic.write_atomically(pipe, b"new")
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


def on_eight_threads(work):
    """They start together, and take turns far more often than usual."""
    start, interval = threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: (start.wait(), work(number)), range(8)))
    finally:
        sys.setswitchinterval(interval)


class Layer(nn.Cell):
    def __init__(self, seed):
        super().__init__()
        self.weight = Parameter(numbers(5, seed=seed))

    @ms.jit
    def scaled(self, x):
        return x * self.weight

    def construct(self, x):
        return self.scaled(x).sum()


@pytest.mark.parametrize("cells", [1, 8])
def test_eight_threads_trace_call_and_differentiate(mode, cells):
    layers = [Layer(seed) for seed in range(cells)]
    gradients = [ms.value_and_grad(layer, 0, [layer.weight]) for layer in layers]

    def work(number):
        layer, weight = layers[number % cells], numbers(5, seed=number % cells)
        for step in range(4):
            x = numbers(2 + (number + step) % 2, 5, seed=8 * step + number)
            assert_same(layer(Tensor(x)), (x * weight).sum())
            value, (by_input, (by_weight,)) = gradients[number % cells](Tensor(x))
            assert_same(value, (x * weight).sum())
            assert_same(by_input, np.broadcast_to(weight, x.shape))
            assert_same(by_weight, x.sum(0))

    on_eight_threads(work)


def test_threads_that_trace_one_cell_at_once_lose_no_update(graph_mode):
    counter, x = Counter(), Tensor(np.ones(3, np.float32))
    on_eight_threads(lambda _: [counter(x) for _ in range(300)])
    assert (counter.calls.item(), counter.total.tolist()) == (2400, [2400] * 3)


def test_threads_share_the_workers_and_each_gets_its_own_error():
    table = numbers(400, 300)
    program = cellc.compile(lambda table, rows: ops.gather(table, rows, 0) * 2, table, "i32[N]")

    def work(number):
        for step in range(5):
            rows = np.arange(number, 390 - step, dtype=np.int32)
            assert_same(program(table, rows), table[rows] * 2)
            with pytest.raises(IndexError, match=f"index {400 + number},"):
                program(table, np.int32([*rows, 400 + number]))

    on_eight_threads(work)


FORK = """
import os, signal, threading, numpy as np, cellc
from cellc.backends.runtime.locks import using_compiler
from mindspore import Parameter, ops

x, last = np.zeros(1 << 20, np.float32), Parameter(np.zeros(1 << 20, np.float32))
program = cellc.compile(lambda x: ops.assign(last, x + 1), x)
program(x)
assert threading.active_count() > 1, "the workers have not started"
busy, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)  # this runs before cellc's own, which wait for the locks

def stay(*_):
    busy.set()
    forking.wait()

def stay_inside(lock):
    with lock:
        stay()

for activity in [
    lambda: program.run([x], clock=stay),  # it has the Program's lock and the workers
    lambda: stay_inside(using_compiler()),
    lambda: stay_inside(np.random.get_bit_generator().lock),
]:
    busy.clear(), forking.clear()
    (thread := threading.Thread(target=activity)).start()
    busy.wait()
    if (child := os.fork()) == 0:
        signal.alarm(280)  # a deadlock must not outlive the test
        fresh = cellc.compile(lambda x: ops.assign(last, x + 1), x)
        print(program(x + 4).min(), fresh(x + 2).min(), flush=True)
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
    thread.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_fork_while_other_threads_run_compile_and_draw():
    result = python("-c", FORK, CELLC_THREADS="3")
    assert result.stdout == "5.0 3.0\n0\n" * 3, result.stderr


INTERRUPTS = """
import os, signal, sys, numpy as np, cellc

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
due, x = [], np.ones(50, np.float32)

def interrupt(event, args):
    if due and due[0] in (event, event == "import" and f"import {args[0]}"):
        due.pop()
        signal.raise_signal(signal.SIGINT)

def model(x):
    return [x[:n] * os.getpid() for n in range(1, 5)]

sys.addaudithook(interrupt)
for due in (["import numba.core.decorators"], ["tempfile.mkdtemp"]):
    try:
        cellc.compile(model, x)
    except KeyboardInterrupt:
        print("interrupted")
print(all((each == os.getpid()).all() for each in cellc.compile(model, x)(x)))
"""


@posix
def test_after_ctrl_c_in_a_compile_the_next_one_works():
    """The first comes while Numba is being imported, and the second while an entry of the cache is written."""
    result = python("-c", INTERRUPTS)
    assert (result.stdout, result.stderr) == ("interrupted\ninterrupted\nTrue\n", "")


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: ops.cumsum(y, 0)[-1]], ids=["result", "arena"])
def test_too_large_an_allocation_changes_nothing(finish):
    calls = Parameter(np.float32(0))

    def function(x):
        ops.assign_add(calls, 1)
        return finish(x[:, None, None] * x[:, None] * x)

    program = cellc.compile(function, "f32[N]")
    for size, message in [(1 << 19, "Unable to allocate"), (1 << 22, "more than a process can address")]:
        with pytest.raises(MemoryError, match=message):
            program(np.zeros(size, np.float32))
    assert calls.item() == 0
    assert_same(program(numbers(3)), function(Tensor(numbers(3))))


def test_too_large_a_tensor_is_a_memory_error(mode):
    with pytest.raises(MemoryError, match="Unable to allocate"):
        Call(lambda x: ops.tile(x, (1 << 56,)))(Tensor(numbers(3)))


def test_wrong_inputs_to_a_saved_program(tmp_path):
    cellc.compile(lambda x, y: x + y, "f32[N,3]", "f32[N,1]").save(tmp_path / "varying.cellc")
    cellc.compile(lambda x, y: x + y, "f32[2,3]", "f32[2,1]").save(tmp_path / "fixed.cellc")
    x, y = numbers(2, 3), numbers(2, 1)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(2, 3)
    for program in map(cellc.load, tmp_path.iterdir()):
        for fine in (x, np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], unaligned, Tensor(x), x.tolist()):
            assert_same(program(fine, y), x + y)
        for wrong in (None, "text", {"x": x}, x.astype(">f4"), x.view(np.int32), x.astype(object)):
            with pytest.raises(TypeError, match=r"compiled for x: f32\[.,3\], but got (the dtype|None|a str|a dict)"):
                program(wrong, y)
        for wrong in (y[:1], y[:0], y.T, y[None], y[0, 0], x):
            with pytest.raises(ValueError, match=r"compiled for y: f32\[.,1\], but got f32\["):
                program(x, wrong)
        for arguments in ([], [x], [x, y, y]):
            with pytest.raises(TypeError, match="takes the arguments"):
                program(*arguments)
        assert_same(program(x, y), x + y)


NAME = "a\"'\\\n\r\t`$(b) <i>&amp;{c} %s # é\u2028\udc80"
ODD_MODEL = f"""from mindspore import Parameter, nn, ops

def construct(self, x):
    return ops.softmax(ops.matmul(self.cells()[0](x), self.weight))

net = type({NAME[:-1]!r}, (nn.Cell,), {{"construct": construct}})()
net.insert_child_to_cell({NAME!r}, nn.Dense(4, 4))
net.weight = Parameter(ops.eye(4), {NAME!r})
"""


def test_names_stay_text_in_code_and_in_files(compile, tmp_path):
    exec(builtins.compile(ODD_MODEL, f"{NAME}.py", "exec"), scope := {"__name__": "odd"})
    program, x = compile(scope["net"], "f32[2,4]"), normal(2, 4)
    assert not any("$(b)" in kernel.name + kernel.source for kernel in program.kernels)
    graph = parse(text := to_text(program.graph, constants=True))
    assert to_text(graph, constants=True) == text
    assert NAME in [value.node.attrs["name"] for value in graph.inputs]
    assert NAME in [node.origin.scope for node in parse(program.model.graph.text)]
    program.save(tmp_path / "odd.cellc")
    assert_same(cellc.load(tmp_path / "odd.cellc")(x), scope["net"](Tensor(x)), 1e-5)


@posix
def test_names_stay_text_in_commands(workspace, capsys):
    (workspace / f"{(stem := NAME[:-1])}.py").write_text(ODD_MODEL, encoding="utf-8")
    np.save("x.npy", normal(2, 4))
    model = f"{stem}.py:net", "-i", "f32[2,4]"
    for command in [
        ("compile", *model, "-o", f"{stem}.cellc"),
        ("predict", f"{stem}.cellc", "x.npy", "-o", f"{stem}.npy"),
        ("profile", *model, "--runs", "1", "--trace", "trace.json"),
        *(("dump", *model, *option) for option in ([], ["--why"], ["--schedule"], ["--kernels"])),
        *(("view", *model, "-o", f"graph.{suffix}") for suffix in ("html", "svg", "dot")),
    ]:
        assert main(command) == 0, (command, capsys.readouterr().err)
    assert_same(np.load(f"{stem}.npy").sum(1), np.ones(2, np.float32), 1e-5)
    assert json.loads((workspace / "trace.json").read_text())["traceEvents"]
    assert b"<i>" not in (workspace / "graph.html").read_bytes()
    assert any("<i>" in (each.text or "") for each in ElementTree.parse("graph.svg").iter())
