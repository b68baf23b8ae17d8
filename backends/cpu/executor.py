"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side: the table of steps, and the worker threads. `native_executor` is the compiled side.
"""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError, out_of_range
from ..buffers import Array, aligned_bytes
from ..steps import Copy, Executable, Jump, Kernel, Launch
from . import objects
from .target import Target

MAX_BUFFERS = 1023  # of one kernel
POOL_BYTES = 256
TAIL_BYTES = 40  # after the arena: three words where a kernel reports a bad index, then where a paused call goes on
PAUSED = -1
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
_Clock = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)


def launcher(executable: Executable[CpuKernel]) -> Launch:
    steps, arena_bytes, runtime = executable.steps, executable.arena_bytes, executable.runtime
    with _pool_lock:
        _pools[:] = _pools or [_Pool(objects.load(runtime.work))]
    (pool,) = _pools
    entries = _entries(executable, pool.threads)
    words = [pool.state.ctypes.data, pool.work, len(steps), arena_bytes, 0, *itertools.chain(*entries)]
    table, parallel = _as_table(words), any(function > 0 and shares > 1 for function, _, shares, *_ in entries)
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
        objects.load(runtime.run)
    )
    arenas: list[np.ndarray] = []  # one for each thread that has been inside a call at once

    def launch(
        passed: tuple[Array, ...], lasting: tuple[Array, ...], clock: Callable[[int], object] | None = None
    ) -> None:
        chosen = table
        if clock:
            tick = _Clock(lambda step, *_: clock(step))
            chosen = _as_table([*words[:4], ctypes.cast(tick, ctypes.c_void_p).value or 0, *words[5:]])
        if parallel:
            pool.wake()
        try:
            arena = arenas.pop()
        except IndexError:
            arena = aligned_bytes(arena_bytes + TAIL_BYTES)
            arena[-TAIL_BYTES:] = 0
        while (failed := run(chosen, (arena, *passed), lasting)) == PAUSED:
            pass  # a long loop comes up for air, so that Python can see Ctrl-C
        if failed:
            _, index, size = arena[-TAIL_BYTES:].view(np.int64)[:3]
            raise out_of_range(index, size).at(cast(Kernel, steps[failed - 1].action).origin)
        arenas.append(arena)

    return launch


def _entries(executable: Executable[CpuKernel], threads: int) -> list[list[int]]:
    """For each step: its function, tasks, shares and number of places, and then those.

    In the place of the first three, a jump has the fuel that it uses, negated, then its target's bytes and number.
    """
    steps, entries = executable.steps, []
    starts = list(itertools.accumulate((8 * (4 + 3 * len(places)) for _, places in steps), initial=0))
    costs = [each.flops + each.traffic if isinstance(each, Kernel) else 0 for each, _ in steps]
    spent = list(itertools.accumulate((STEP_COST + cost for cost in costs), initial=0))
    for number, (action, places) in enumerate(steps):
        if len(places) > MAX_BUFFERS:
            raise UnsupportedError(f"A kernel may use {MAX_BUFFERS} buffers, but one needs {len(places)}.")
        match action:
            case Jump(target):
                head = -max(1, spent[number] - spent[target]), starts[target], target
            case Copy(size):
                head = objects.load(executable.runtime.copy), size, 1
            case _:
                most = min(action.shares[0], action.shares[1] * threads) if threads > 1 else 1
                head = objects.load(action.binary), action.tasks, max(1, most)
        entries.append([*head, len(places), *itertools.chain(*places)])
    return entries


def _as_table(words: list[int]) -> ctypes.c_void_p:
    return np.array(words, np.int64).ctypes.data_as(ctypes.c_void_p)  # the pointer keeps the array alive
