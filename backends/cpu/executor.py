"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side: the table of steps, and the worker threads. `native_executor` is the compiled side.
"""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError, out_of_range
from ..buffers import Array, aligned_bytes
from ..steps import Clock, Copy, Executable, Jump, Kernel, Launch, Measure, Pause, Place
from . import objects
from .target import Target

MAX_BUFFERS = 1023  # of one kernel
POOL_BYTES = 256
# After the arena: three words where a kernel reports a bad index, two for where a call goes on, and its last jump.
TAIL_WORDS = 6
PAUSED = -1
FUEL = 1 << 30  # of a call, before it pauses: about a tenth of a second
STEP_COST = 200  # like a kernel's flops and bytes, in which a loop's fuel is counted
SPINS = 4000  # about 0.1 ms. An idle worker spins for up to two such rounds, then sleeps


@dataclass(frozen=True, repr=False)
class CpuKernel(Kernel):
    """It runs any range of its `tasks`. `shares` is how many ranges are worth making, in all and for each thread."""

    target: Target
    binary: objects.Object
    tasks: int
    shares: tuple[int, int]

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
        self.state = aligned_bytes(POOL_BYTES)
        self.work = work
        objects.keep_forever(self.state)
        self.reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.state[:] = 0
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
                threading.Thread(target=self._serve, args=[alarm], name="cellc worker", daemon=True).start()

    def _serve(self, alarm: threading.Lock) -> None:
        work, state = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self.work), self.state.ctypes.data
        while alarm.acquire():
            work(state, SPINS, 0)


_pools: list[_Pool] = []  # the process's one, once it is needed
_pool_lock = threading.Lock()
_Tick = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)
_Run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)


def launcher(executable: Executable[CpuKernel], arenas: list[np.ndarray]) -> Launch:
    """`arenas` has one for each thread that has been inside a call at once. Launches for other sizes may share it."""
    steps, arena_bytes, runtime = executable.steps, executable.arena_bytes, executable.runtime
    with _pool_lock:
        _pools[:] = _pools or [_Pool(objects.load(runtime.work))]
    (pool,) = _pools
    entries, starts, sizes = _entries(executable, pool.threads)
    words = [pool.state.ctypes.data, pool.work, len(steps), arena_bytes, 0, *itertools.chain(*entries)]
    table, parallel = _as_table(words), any(function > 0 and shares > 1 for function, _, shares, *_ in entries)
    run = _Run(objects.load(runtime.run))
    tail = np.array([0] * TAIL_WORDS + sizes, np.int64).view(np.uint8).data
    after = slice(arena_bytes, arena_bytes + len(tail))

    def launch(
        passed: tuple[Array, ...], lasting: tuple[Array, ...], clock: Clock, pause: Pause | None = None
    ) -> Pause | None:
        chosen = table
        if clock:
            tick = _Tick(lambda step, *_: clock(step))
            chosen = _as_table([*words[:4], ctypes.cast(tick, ctypes.c_void_p).value or 0, *words[5:]])
        if parallel:
            pool.wake()
        try:
            arena = pause.arena if pause else arenas.pop()
        except IndexError:
            arena = None
        if arena is None or len(arena) < after.stop:
            arena = aligned_bytes(after.stop)
            if pause:
                arena[: len(pause.arena)] = pause.arena
        arena.data[after] = tail
        if pause:
            arena[after].view(np.int64)[3:5] = starts[pause.step + 1], pause.step + 1
        # A long loop comes up for air too, so that Python can see Ctrl-C.
        while (failed := run(chosen, (arena, *passed), lasting)) == PAUSED:
            action, places = steps[number := int(arena[after].view(np.int64)[5])]
            if isinstance(action, Measure):
                return Pause(number, int(arena[places[0].offset :][:8].view(np.int64)[0]), arena)
        if failed:
            _, index, size = arena[after].view(np.int64)[:3]
            raise out_of_range(index, size).at(cast(Kernel, steps[failed - 1].action).origin)
        arenas.append(arena)
        return None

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
                most = min(action.tasks, action.shares[0], action.shares[1] * threads) if threads > 1 else 1
                head = objects.load(action.binary), action.tasks, max(1, most)
        entries[number][:3] = head
    return entries, starts, sizes


def _as_table(words: list[int]) -> ctypes.c_void_p:
    return np.array(words, np.int64).ctypes.data_as(ctypes.c_void_p)  # the pointer keeps the array alive
