"""The worker threads, which all programs of a process share."""

import contextlib
import ctypes
import os
import sys
import threading
import timeit
from functools import partial

import numpy as np

from ....ir.errors import ArgumentError
from ...runtime.buffers import aligned_bytes, working_bytes
from ...runtime.locks import using_compiler
from . import objects

POOL_BYTES, RANGE_BYTES = 256, 128  # of the pool's state, and then for each thread
WORKSPACE_BYTES = 1 << 22  # the most that a kernel may use
SPIN_SECONDS = 2e-4  # an idle worker spins for up to two such rounds, then sleeps
TRIAL_SPINS = 1000

Native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
"""The type of all functions that the executor calls."""


def thread_count() -> int:
    if text := os.environ.get("CELLC_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise ArgumentError(f"CELLC_THREADS must be a whole number from 1 to 1024, but is {text!r}.")
        return int(text)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Pool:
    """Python threads that spend their time in `native_executor.work`. They sleep on a lock, which is portable."""

    def __init__(self, work: int, threads: int) -> None:
        self.work, self.threads = work, threads
        self.state = aligned_bytes(POOL_BYTES + RANGE_BYTES * threads)
        objects.keep_forever(self.state)
        self._reset()
        # A spin takes ten times as long on some CPUs as on others.
        trial = partial(Native(work), self.state.ctypes.data, TRIAL_SPINS, 0, 0)
        self._spins = int(TRIAL_SPINS * SPIN_SECONDS / min(timeit.repeat(trial, number=1)))
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.state[:] = 0
        self.state.view(np.int64)[0] = self.threads
        self._alarms: list[threading.Lock] = []
        self._starting = threading.Lock()

    def wake(self) -> None:
        """A worker that is awake already keeps the signal, so none can be lost as it goes to sleep."""
        if not self._alarms:
            self._start()
        for alarm in self._alarms:
            if alarm.locked():
                with contextlib.suppress(RuntimeError):  # another caller was first
                    alarm.release()

    def _start(self) -> None:
        with self._starting:
            while len(self._alarms) < self.threads - 1:
                self._alarms.append(alarm := threading.Lock())
                arguments = alarm, len(self._alarms)
                threading.Thread(target=self._serve, args=arguments, name="cellc worker", daemon=True).start()

    def _serve(self, alarm: threading.Lock, number: int) -> None:
        objects.keep_forever(workspace := working_bytes(WORKSPACE_BYTES))
        work = partial(Native(self.work), self.state.ctypes.data, self._spins, number, workspace.ctypes.data)
        while alarm.acquire():
            work()


_pool: Pool | None = None


def shared_pool(work: objects.Object) -> Pool:
    """The process's one, which is made when it is first needed."""
    global _pool
    if _pool is None:
        with using_compiler():
            _pool = _pool or Pool(objects.load(work), thread_count())
    return _pool
