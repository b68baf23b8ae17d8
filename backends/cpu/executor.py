"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side: the table of steps, and the worker threads. `native_executor` is the compiled side.
"""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
import timeit
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError, out_of_range
from ...ir.types import ALIGNMENT
from ..buffers import Array, aligned_bytes, working_bytes
from ..steps import Clock, Copy, Executable, Jump, Kernel, Launch, Measure, Pause, Place
from . import objects
from .target import Target

MAX_BUFFERS = 1023  # of one kernel
POOL_BYTES, RANGE_BYTES = 256, 128  # of the pool's state, and then for each thread
WORKSPACE_BYTES = 1 << 22  # the most that a kernel may use
MOST_SHARES = 1 << 20
EVEN_ENOUGH = 8  # shares for each thread, beyond which one more hardly matters
# After the arena: three words where a kernel reports a bad index, two for where a call goes on, and its last jump.
TAIL_WORDS = 6
PAUSED = -1
FUEL = 1 << 30  # of a call, before it pauses: about a tenth of a second
STEP_COST = 200  # like a kernel's flops and bytes, in which a loop's fuel is counted
SPIN_SECONDS = 2e-4  # an idle worker spins for up to two such rounds, then sleeps
TRIAL_SPINS = 1000


@dataclass(frozen=True, repr=False)
class CpuKernel(Kernel):
    """It runs any range of its `tasks`. See `Code` for the rest."""

    target: Target
    binary: objects.Object
    tasks: int
    shares: tuple[int, int]
    workspace: int

    def shares_for(self, threads: int) -> int:
        most, best = self.shares
        best += -best % threads * (best < EVEN_ENOUGH * threads)
        return max(1, min(self.tasks, most, best, MOST_SHARES)) if threads > 1 else 1

    @property
    def llvm(self) -> str:
        return str(self._optimized())

    @property
    def assembly(self) -> str:
        return objects.machine(self.target).emit_assembly(self._optimized())

    def _optimized(self) -> objects.llvm.ModuleRef:
        return objects.optimized(objects.kernel_llvm(self.source, self.name), self.target)


class Runtime(NamedTuple):
    """The functions of `native_executor`."""

    run: objects.Object
    work: objects.Object
    copy: objects.Object


def thread_count() -> int:
    if text := os.environ.get("CELLC_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise ArgumentError(f"CELLC_THREADS must be a whole number from 1 to 1024, but is {text!r}.")
        return int(text)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Pool:
    """Python threads that spend their time in native code. They sleep on a lock, which is portable."""

    def __init__(self, work: int) -> None:
        self.threads = thread_count()
        self.state = aligned_bytes(POOL_BYTES + RANGE_BYTES * self.threads)
        self.work = work
        objects.keep_forever(self.state)
        self.reset()
        # A spin takes ten times as long on some CPUs as on others.
        trial = partial(_Native(work), self.state.ctypes.data, TRIAL_SPINS, 0, 0)
        self.spins = int(TRIAL_SPINS * SPIN_SECONDS / min(timeit.repeat(trial, number=1)))
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.state[:] = 0
        self.state.view(np.int64)[0] = self.threads
        self.alarms: list[threading.Lock] = []
        self.starting = threading.Lock()

    def wake(self) -> None:
        """A worker that is awake already keeps the signal, so none can be lost as it goes to sleep."""
        if not self.alarms:
            self._start()
        for alarm in self.alarms:
            if alarm.locked():
                with contextlib.suppress(RuntimeError):  # another caller was first
                    alarm.release()

    def _start(self) -> None:
        with self.starting:
            while len(self.alarms) < self.threads - 1:
                self.alarms.append(alarm := threading.Lock())
                threading.Thread(
                    target=self._serve, args=[alarm, len(self.alarms)], name="cellc worker", daemon=True
                ).start()

    def _serve(self, alarm: threading.Lock, number: int) -> None:
        objects.keep_forever(workspace := working_bytes(WORKSPACE_BYTES))
        work, arguments = _Native(self.work), (self.state.ctypes.data, self.spins, number, workspace.ctypes.data)
        while alarm.acquire():
            work(*arguments)


_pools: list[_Pool] = []  # the process's one, once it is needed
_pool_lock = threading.Lock()
_Native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_PYTHONS = [
    _address(ctypes.pythonapi[name]) for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong")
]


def launcher(executable: Executable[CpuKernel], arenas: list[np.ndarray], is_shared: bool) -> Launch:
    """`arenas` has one for each thread that has been inside a call at once. It `is_shared` with other sizes."""
    steps, arena_bytes, runtime = executable.steps, executable.arena_bytes, executable.runtime
    with _pool_lock:
        _pools[:] = _pools or [_Pool(objects.load(runtime.work))]
    (pool,) = _pools
    entries, starts, sizes = _entries(executable, pool.threads)
    tail = np.array([0] * TAIL_WORDS + sizes, np.int64).view(np.uint8).data
    after = slice(arena_bytes, arena_bytes + len(tail))
    workspace = after.stop + -after.stop % ALIGNMENT
    room = workspace + max((each.workspace for each, _ in steps if isinstance(each, CpuKernel)), default=0)
    parallel = any(function > 0 and shares > 1 for function, _, shares, *_ in entries)
    header = [pool.state.ctypes.data, pool.work * parallel, len(steps), arena_bytes, 0, workspace, *_PYTHONS]
    words = [*header, *itertools.chain(*entries)]
    plain_run = objects.as_builtin(runtime.run, np.array(words, np.int64))

    def launch(
        passed: tuple[Array, ...], lasting: tuple[Array, ...], clock: Clock, pause: Pause | None = None
    ) -> Pause | None:
        run = plain_run
        if clock:
            tick = _Native(lambda step, *_: clock(step))
            run = objects.as_builtin(runtime.run, np.array([*words[:4], _address(tick), *words[5:]], np.int64))
        if parallel:
            pool.wake()
        try:
            arena = pause.arena if pause else arenas.pop()
        except IndexError:
            arena = None
        if arena is None or is_shared:
            arena = prepared(arena, pause)
        # A long loop comes up for air too, so that Python can see Ctrl-C.
        while (failed := run(arena, passed, lasting)) == PAUSED:
            action, places = steps[number := int(arena[after].view(np.int64)[5])]
            if isinstance(action, Measure):
                return Pause(number, int(arena[places[0].offset :][:8].view(np.int64)[0]), arena)
        if failed:
            _, index, size = arena[after].view(np.int64)[:3]
            raise out_of_range(index, size).at(cast(Kernel, steps[failed - 1].action).origin)
        arenas.append(arena)
        return None

    def prepared(arena: np.ndarray | None, pause: Pause | None) -> np.ndarray:
        """A call that ends well leaves the tail as the next one needs it."""
        if arena is None or len(arena) < room:
            arena = working_bytes(room)
            if pause:
                arena[: len(pause.arena)] = pause.arena
        arena.data[after] = tail
        if pause:
            arena[after].view(np.int64)[3:5] = starts[pause.step + 1], pause.step + 1
        return arena

    return launch


def _entries(executable: Executable[CpuKernel], threads: int) -> tuple[list[list[int]], list[int], list[int]]:
    """For each step: its function, tasks, shares and number of places, and then those. Also where each step's entry
    starts, in bytes, and all the kernels' run-time sizes, which lie after the arena's tail.

    In the place of the first three, a jump has the fuel that it uses, negated, then its target's bytes and number.
    """
    steps, entries, sizes = executable.steps, [], []
    for action, places in steps:
        if len(places) >= MAX_BUFFERS:
            raise UnsupportedError(f"A kernel may use {MAX_BUFFERS - 1} buffers, but one needs {len(places)}.")
        own = [] if isinstance(action, Measure) else [*places]
        if isinstance(action, Kernel) and action.sizes:
            own.append(Place(False, 0, executable.arena_bytes + 8 * (TAIL_WORDS + len(sizes))))
            sizes += action.sizes
        entries.append([0, 0, 0, len(own), *itertools.chain(*own)])
    starts = list(itertools.accumulate((8 * len(entry) for entry in entries), initial=0))
    costs = [each.flops + each.traffic if isinstance(each, Kernel) else 0 for each, _ in steps]
    spent = list(itertools.accumulate((STEP_COST + max(cost, 0) for cost in costs), initial=0))
    for number, (action, _) in enumerate(steps):
        match action:
            case Jump(target):
                head = -min(max(1, spent[number] - spent[target]), FUEL), starts[target], target
            case Measure():
                head = -FUEL, starts[number + 1], number + 1
            case Copy(size):
                head = objects.load(executable.runtime.copy), size, 1
            case _:
                head = objects.load(action.binary), action.tasks, action.shares_for(threads)
        entries[number][:3] = head
    return entries, starts, sizes
