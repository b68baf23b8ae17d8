"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side: the table of steps, and the worker threads. `native_executor` is the compiled side.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError, out_of_range
from ..buffers import Array, aligned_bytes
from ..steps import Executable, Kernel, Launch
from . import objects
from .target import Target

MAX_BUFFERS = 1023  # of one kernel
POOL_BYTES = 256
FAULT_BYTES = 24  # after the arena, where a kernel reports a bad index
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
    words = [pool.state.ctypes.data, pool.work, len(steps), arena_bytes, 0]
    parallel = False
    for kernel, places in steps:
        if len(places) > MAX_BUFFERS:
            raise UnsupportedError(f"A kernel may use {MAX_BUFFERS} buffers, but one needs {len(places)}.")
        most = min(kernel.shares[0], kernel.shares[1] * pool.threads) if pool.threads > 1 else 1
        parallel |= most > 1
        words += [objects.load(kernel.binary), kernel.tasks, max(1, most), len(places)]
        words += [word for place in places for word in place]
    table = _as_table(words)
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
            arena = aligned_bytes(arena_bytes + FAULT_BYTES)
            arena[-FAULT_BYTES:] = 0
        if failed := run(chosen, (arena, *passed), lasting):
            _, index, size = arena[-FAULT_BYTES:].view(np.int64)
            raise out_of_range(index, size).at(steps[failed - 1].kernel.origin)
        arenas.append(arena)

    return launch


def _as_table(words: list[int]) -> ctypes.c_void_p:
    return np.array(words, np.int64).ctypes.data_as(ctypes.c_void_p)  # the pointer keeps the array alive
