"""The worker threads, which all programs of a process share."""

import ctypes
import os
import sys
import threading
import timeit
from functools import partial
from typing import Any

import numpy as np

from ...runtime.buffers import aligned_bytes, working_bytes
from ...runtime.cores import thread_count
from ...runtime.locks import using_compiler
from . import objects

# The pool's state, in bytes. What threads write at different times lies on different pairs of cache lines.
THREADS, SPINS, WAKE, SLEEP, YIELD = range(0, 40, 8)  # the last three are C functions
STOPPING = 40  # never set in Python, whose workers stay for ever
FUNCTION, ARGS, TASKS, SHARES = range(128, 160, 8)  # of the step that is being shared
FINISHED = 256  # how many shares the workers have ever run
OWNED = 384
SEATS, SEAT_BYTES = 512, 128
# A thread's seat. Its range of shares is one word: `front << 32 | back`. It sleeps on a lock that is otherwise held.
RANGE, IS_ASLEEP, LOCK = range(0, 24, 8)

WORKSPACE_BYTES = 1 << 22  # the most that a kernel may use
SPIN_SECONDS = 5e-5  # a worker waits so long for the next call, and then sleeps
ROUNDS = 4  # of that length, for which a thread spins inside a call
TRIAL_SPINS = 1000

Native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
"""The type of all functions that the executor calls."""


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _held_lock() -> int:
    """Python's own locks are portable, and need no GIL."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))()
    Native(address(ctypes.pythonapi.PyThread_acquire_lock))(lock, 1, 0, 0)
    return lock


class ThreadPool:
    """Python threads that never come back from `native_executor.work`, so they never compete for the GIL."""

    def __init__(self, work: int, threads: int) -> None:
        self.work, self.threads = work, threads
        self.state = aligned_bytes(SEATS + SEAT_BYTES * threads, SEAT_BYTES)
        objects.keep_forever(self.state)
        self._spins = TRIAL_SPINS
        self._reset()
        # A spin takes ten times as long on some CPUs as on others.
        trial = partial(Native(work), self.state.ctypes.data, -1, 0, 0)
        self._spins = 1 + int(TRIAL_SPINS * SPIN_SECONDS / min(timeit.repeat(trial, number=1)))
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        give_way = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        functions = ctypes.pythonapi.PyThread_release_lock, ctypes.pythonapi.PyThread_acquire_lock, give_way
        self.state[:] = 0
        self.state[: YIELD + 8].view(np.int64)[:] = self.threads, self._spins, *map(address, functions)
        self.is_started, self._workers, self._starting = False, 0, threading.Lock()

    def start(self) -> None:
        with self._starting:
            locks = self.state[SEATS + LOCK :].view(np.int64)[:: SEAT_BYTES // 8]
            locks[:] = [lock or _held_lock() for lock in locks]
            while self._workers < self.threads - 1:
                self._workers += 1  # first, so that Ctrl-C cannot leave two in one seat
                threading.Thread(target=self._serve, args=[self._workers], name="cellc worker", daemon=True).start()
            self.is_started = True

    def _serve(self, number: int) -> None:
        objects.keep_forever(workspace := working_bytes(WORKSPACE_BYTES))
        Native(self.work)(self.state.ctypes.data, number, workspace.ctypes.data, 0)


_pool: ThreadPool | None = None


def shared_pool(work: objects.Object) -> ThreadPool:
    """The process's one, which is made when it is first needed."""
    global _pool
    if _pool is None:
        with using_compiler():
            _pool = _pool or ThreadPool(objects.load(work), thread_count())
    return _pool


def resize_pool() -> None:
    """Programs that are made from now on get as many threads as `thread_count` now gives."""
    global _pool
    if _pool and _pool.threads != thread_count():
        _pool = None
