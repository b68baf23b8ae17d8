"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side: the table of steps, and the worker threads. `native_executor` is the compiled side.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError
from ..buffers import aligned_bytes
from ..program import Launch
from . import objects
from .target import host

MAX_BUFFERS = 1023  # of one kernel
POOL_BYTES = 256
SPINS = 4000  # about 0.1 ms. An idle worker spins for up to two such rounds, then sleeps


class Place(NamedTuple):
    """A buffer, as an offset in one of the arrays that a Launch is given."""

    lasting: bool
    number: int
    offset: int


class Shares(NamedTuple):
    """How finely a kernel's tasks are worth dividing."""

    most: int
    per_thread: int


class Step(NamedTuple):
    function: int
    tasks: int
    shares: Shares
    buffers: Sequence[Place]


def thread_count() -> int:
    if text := os.environ.get("CELLC_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise ArgumentError(f"CELLC_THREADS must be a whole number from 1 to 1024, but is {text!r}.")
        return int(text)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _native(name: str) -> int:
    """The layout of tuples and arrays is compiled in, so the key names the interpreter."""
    source = f"{name} for {sys.version}"
    return objects.load(source, host(), lambda: getattr(import_module(".native_executor", __package__), name))


class _Pool:
    """Python threads that spend their time in native code. They sleep on a lock, which is portable."""

    def __init__(self) -> None:
        self.threads = thread_count()
        self.state = aligned_bytes(POOL_BYTES)
        self.work = _native("work")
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


_pool = cache(_Pool)
_pool_lock = threading.Lock()


def launcher(steps: Sequence[Step]) -> Launch:
    with _pool_lock:
        pool = _pool()
    words = [pool.state.ctypes.data, pool.work, len(steps)]
    parallel = False
    for function, tasks, shares, buffers in steps:
        if len(buffers) > MAX_BUFFERS:
            raise UnsupportedError(f"A kernel may use {MAX_BUFFERS} buffers, but one needs {len(buffers)}.")
        count = max(1, min(tasks, shares.most, shares.per_thread * pool.threads)) if pool.threads > 1 else 1
        parallel |= count > 1
        words += [function, tasks, count, len(buffers), *(word for place in buffers for word in place)]
    table = np.array(words, np.int64).ctypes.data_as(ctypes.c_void_p)  # the pointer keeps the array alive
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(_native("run"))

    def wake_and_run(passed: tuple[np.ndarray, ...], bound: tuple[np.ndarray, ...]) -> int:
        pool.wake()
        return run(table, passed, bound)

    return wake_and_run if parallel else partial(run, table)
