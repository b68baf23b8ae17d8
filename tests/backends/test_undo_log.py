"""Loops that write into the caller's state. NumPy runs the same statements, and a call that fails changes nothing."""

import signal
import sys
import tracemalloc

import numpy as np
import pytest
from support import assert_same, numbers
from support.cuda import cuda_target

import cellc
from cellc.backends.build import build
from cellc.backends.runtime.executable import Jump
from cellc.backends.runtime.slots import Slot
from cellc.backends.runtime.undo import Save, UndoLog
from cellc.ir.errors import SizeError
from cellc.ir.parser import parse
from cellc.ir.types import DTYPES
from mindspore import Parameter, Tensor, nn

ROWS, WIDTH = 80, 256
TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def rows(cache, x, at, n):
    for i in range(n):
        cache[at[i]] = cache[at[i]] + i
        x[:, i : i + 1] = 7


def nested(cache, x, at, n):
    cache[0] = 5
    for i in range(n):
        for j in range(i + 1):
            cache[at[j], j] = cache[at[j], j] * 2 + i
        if at[i] > 2:
            x[at[i], ::-2] = i
    x[...] = x + 1


def decoding(cache, x, at, n):
    """Where a step writes depends on what the step before has written."""
    for i in range(n):
        cache[i + 1] = cache[i] * 0 + at[i]
        x[cache[i + 1, 3]] = cache[i]


def scattering(cache, x, at, n):
    for i in range(n):
        cache[at[:2] + i] = x[:2] + i
        x.T[at[:2] + i] = i
        x[at[i], 0] = 9


def shifting(cache, x, at, n):
    """Each step needs the old value after the new one, so it overwrites all of the state."""
    for i in range(n):
        old = cache * 1
        cache[at[i]] = i
        x[...] = x + cache * old[::-1]


def measuring(cache, x, at, n):
    for i in range(n):
        cache[at[i], : i + 1] = x[1, : i + 1] + i


def compiled(function, target, cache, *arguments):
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.cache = Parameter(Tensor(cache))

        def construct(self, x, at, n):
            function(self.cache, x, at, n)
            return n

    return cellc.compile(net := Net(), *arguments, target=target), net.cache


def state(seed, count=ROWS):
    return numbers(count, WIDTH, dtype=np.int32, seed=seed)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("function", [rows, nested, decoding, scattering, shifting, measuring])
def test_a_loop_writes_what_numpy_does_or_nothing(function, target):
    cache, x, at = state(0), state(1), np.array([3, 1, 3, 70, ROWS, 2], np.int32)
    program, parameter = compiled(function, target, cache, given := x.copy(), at, np.array(0, np.int32))
    assert any(isinstance(action, Save) for action, _ in program.executable.steps)
    for count in (0, 3, 6, 4, 5, 1):
        if count > 4:
            with pytest.raises(IndexError):
                program(given, at, np.array(count, np.int32))
        else:
            program(given, at, np.array(count, np.int32))
            function(cache, x, at, count)
        assert_same([np.array(parameter.asnumpy()), given], [cache, x])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bool", "bf16", "c64"])
def test_an_argument_of_a_run_time_size_is_restored_in_any_dtype(dtype, target):
    table, row = f"{dtype}[N,L]", f"{dtype}[1,L]"
    text = f"""graph(%x: {table}, %u: {row}, %n: i64[]):
        %go: bool[] = const(value=True)
        %zero: i64[] = const(value=0)
        %0: {table}, %1: i64[] = while(%go, %x, %zero, %u, %n)
        body(%x: {table}, %i: i64[], %u: {row}, %n: i64[]):
            %size: i64[] = size(value={{N}})
            %at: i64[] = check_index(%i, %size, from_end=False)
            %0: {table} = update_slice(%x, %u, %at, axes=(0,), steps=(1,))
            %two: i64[] = const(value=2)
            %next: i64[] = add(%i, %two)
            %more: bool[] = less(%next, %n)
            return %more, %0, %next
        return %0"""
    program = build(parse(text), written=[0], target=cuda_target() if target == "cuda" else None)
    assert 'logged="windows"' in str(program.graph) and '"all"' not in str(program.graph)
    for count, width in [(5, 3), (9, 700)]:
        x, new = np.zeros((count, width), DTYPES[dtype]), np.ones((1, width), DTYPES[dtype])
        given = program.memory.put(x.copy())
        with pytest.raises(IndexError):
            program(given, new, np.array(20))
        assert_same(np.asarray(given), x)
        program(given, new, np.array(count))
        x[::2] = new
        assert_same(np.asarray(given), x)


def test_a_call_touches_only_what_it_writes():
    x, at, n = state(1, 1 << 14), np.arange(6, dtype=np.int32), np.array(6, np.int32)
    program, _ = compiled(decoding, "cpu", x, x, at, n)
    program(x, at, n)
    assert program.executable.arena_bytes < 8 * WIDTH * 4
    tracemalloc.start()
    try:
        program(x, at, n)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 100
    finally:
        tracemalloc.stop()


def looping(target, count=ROWS, measures=False):
    """Adds 1 to row `i % 64` in step i, up to the `last`, and fails in step `bad`. Then it negates a second slot."""
    table, row = f"i32[{count},{WIDTH}]", f"i32[1,{WIDTH}]"
    sized = 'measure(%i, name="_0")\n%part: i32[_0,1] = slice(%x, starts=(0, 0), sizes=({_0}, 1), steps=(1, 1))'
    text = f"""graph(%last: i64[], %bad: i64[], %x: {table}, %y: i32[4]):
        %go: bool[] = const(value=True)
        %zero: i64[] = const(value=0)
        %0: {table}, %1: i64[] = while(%go, %x, %zero, %last, %bad)
        body(%x: {table}, %i: i64[], %last: i64[], %bad: i64[]):
            %checked: i64[] = check_index(%i, %bad, from_end=False)
            {sized if measures else ""}
            %period: i64[] = const(value=64)
            %at: i64[] = rem(%i, %period)
            %old: {row} = dynamic_slice(%x, %at, axes=(0,), sizes=(1,))
            %unit: i32[] = const(value=1)
            %new: {row} = add(%old, %unit)
            %0: {table} = update_slice(%x, %new, %at, axes=(0,), steps=(1,))
            %one: i64[] = const(value=1)
            %next: i64[] = add(%i, %one)
            %more: bool[] = less(%i, %last)
            return %more, %0, %next
        %2: i32[4] = neg(%y)
        return %0, %2"""
    slots = [Slot(np.zeros((count, WIDTH), np.int32)), Slot(np.ones(4, np.int32))]
    return build(parse(text), slots, slots, target=cuda_target() if target == "cuda" else None), slots


def sums(slots):
    return [int(np.asarray(slot.array).sum()) for slot in slots]


@pytest.mark.parametrize(
    ("target", "count", "steps"),
    [
        ("cpu", 1 << 14, 3000),
        ("cpu", 1 << 14, 5000),
        ("cpu", ROWS, 200_000),
        pytest.param("cuda", ROWS, 100, marks=pytest.mark.cuda),
    ],
)
def test_a_long_loop_is_undone_and_its_log_stays_bounded(target, count, steps):
    program, slots = looping(target, count)
    tracemalloc.start()
    try:
        with pytest.raises(IndexError):
            program(np.array(steps), np.array(steps))
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert not np.asarray(slots[0].array).any()
    program(np.array(steps - 1), np.array(steps))
    assert sums(slots) == [steps * WIDTH, -4]


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_is_refused_in_a_late_step_changes_nothing(target):
    program, slots = looping(target, measures=True)
    with pytest.raises(SizeError):
        program(np.array(ROWS + 1), np.array(1000))
    assert sums(slots) == [0, 4]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("target", TARGETS)
def test_ctrl_c_in_a_loop_changes_nothing(target):
    program, slots = looping(target)
    program(np.array(2), np.array(9))
    interrupted(program, np.array(2**62), np.array(2**62))
    assert sums(slots) == [3 * WIDTH, -4]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("target", TARGETS)
def test_one_ctrl_c_stops_a_loop_on_an_argument_that_is_copied_in(target):
    def endless(cache, x, at, n):
        while n > 0:
            cache[at[0]], x[at[1]] = 1, 2

    x, at = state(1)[::-1], np.arange(2, dtype=np.int32)
    program, parameter = compiled(endless, target, state(0), x, at, np.array(0, np.int32))
    program(x, at, np.array(0, np.int32))
    interrupted(program, x, at, np.array(1, np.int32))
    assert_same([np.array(parameter.asnumpy()), x], [state(0), state(1)[::-1]])


def interrupted(program, *arguments):
    """Ctrl-C comes once the process has computed for a while, however busy the machine is."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            program(*arguments)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_ctrl_c_just_after_the_last_step_undoes_nothing(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    program, slots = looping("cpu")
    monkeypatch.setattr(UndoLog, "commit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        program(np.array(2), np.array(9))
    assert sums(slots) == [3 * WIDTH, -4]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.cuda
def test_ctrl_c_at_any_step_on_a_gpu_leaves_all_or_nothing():
    program, slots = looping("cuda")
    steps = program.executable.steps
    end = max(number for number, (action, _) in enumerate(steps) if isinstance(action, Jump))
    for chosen in range(len(steps)):
        with pytest.raises(KeyboardInterrupt):
            program.run(
                [np.array(2), np.array(9)], lambda at, due=chosen: at == due and signal.raise_signal(signal.SIGINT)
            )
        assert sums(slots) == ([0, 4] if chosen <= end else [3 * WIDTH, -4])


def test_a_saved_program_keeps_its_log(tmp_path):
    looping("cpu")[0].save(path := tmp_path / "loop.cellc")
    with pytest.raises(IndexError):
        (loaded := cellc.load(path))(np.array(9), np.array(5))
    assert sums(loaded.model.slots) == [0, 4]
