"""Runs a stage's function on each row: ahead of the consumer, on threads or processes, and in order.

The consumer's thread drives everything. It takes a fixed number of rows from upstream before it hands the first one on,
and that number depends neither on the workers nor on the timing. So what runs in that thread runs in one order.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import signal
import stat
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backends.runtime.cores import usable_cores
from ...backends.runtime.random import get_state, restoring
from ...ir.errors import CellcError, Origin
from ..context import pin
from ..eager.plans import uncounted
from . import config
from .randomness import Key, kept_generators, keyed, reseeder, seed_globals, stage_seed

_WORTH_A_THREAD = 150e-6  # seconds a row; below that, threads mostly wait for the interpreter's lock


class WorkerError(CellcError, RuntimeError):
    """A worker process has died, or cannot send what it has."""


@dataclass(frozen=True)
class Stage:
    """A function for each item. Unless it is the user's, it is pure but for its draws from `generator()`."""

    items: Iterable[Any]
    function: Callable[[Any], Any]
    origin: Origin
    workers: int | None  # None if the user has not chosen
    is_users: bool = False
    forks: bool = False

    def count_workers(self) -> int:
        """The user's code need not be thread-safe unless they ask for workers."""
        return self.workers or (1 if self.is_users and not self.forks else config.get_num_parallel_workers())

    def then(self, function: Callable[[Any], Any], workers: int | None) -> Stage:
        """One stage for two of cellc's own. It has the workers of both, as far as there are cores for them."""
        counts = self.count_workers(), workers or config.get_num_parallel_workers()
        first, total = self.function, min(sum(counts), max(*counts, usable_cores()))
        return Stage(self.items, lambda item: function(first(item)), self.origin, total)


class _Chunk(NamedTuple):
    """Consecutive rows of a stage's input or output, and the error that follows them, if one does."""

    start: int
    rows: list[Any]
    error: Exception | None = None


def _chunks(items: Iterable[Any], size: int) -> Iterator[_Chunk]:
    start, rows = 0, []
    try:
        for item in items:
            rows.append(item)
            if len(rows) == size:
                yield _Chunk(start, rows)
                start, rows = start + size, []
    except Exception as error:
        yield _Chunk(start, rows, error)
    else:
        if rows:
            yield _Chunk(start, rows)


@uncounted()  # which thread gets a row, and when, depends on timing
def _compute(function: Callable[[Any], Any], seed: int, start: int, items: list[Any]) -> _Chunk:
    rows = []
    for position, item in enumerate(items, start):
        try:
            if function is _forked:
                seed_globals((seed, position, 1))
            rows.append(keyed((seed, position), function, item))
        except Exception as error:
            return _Chunk(start, rows, error)
    return _Chunk(start, rows)


_forked: Any = None  # in a worker process, its function, which it inherits and so need not unpickle
_reseeders: list[Callable[[Key], None]] = []


def _reopen_files() -> None:
    """A fork shares the position in each open file, so one worker's seek would move another's read."""
    import fcntl

    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
            flags = fcntl.fcntl(number, fcntl.F_GETFL)
            if stat.S_ISREG(os.fstat(number).st_mode) and flags & os.O_ACCMODE == os.O_RDONLY:
                with open(f"/proc/self/fd/{number}", "rb", buffering=0) as own:
                    own.seek(os.lseek(number, 0, os.SEEK_CUR))
                    os.dup2(own.fileno(), number, os.get_inheritable(number))


def _start_process(function: Callable[[Any], Any]) -> None:
    import multiprocessing

    def end_with_parent() -> None:
        parent: Any = multiprocessing.parent_process()
        parent.join()
        os._exit(1)

    global _forked
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the consumer's to report
    _forked, _reseeders[:] = function, map(reseeder, kept_generators())
    _reopen_files()
    pin(device_target="CPU")  # a forked process cannot use its parent's GPU
    threading.Thread(target=end_with_parent, daemon=True).start()


def _compute_in_process(seed: int, start: int, items: list[Any]) -> _Chunk:
    for reseed in _reseeders:  # or each process would make the same draws, and again in each epoch
        reseed((seed, start))
    chunk = _compute(_forked, seed, start, items)
    if (error := chunk.error) is None:
        return chunk
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # its class is local, or has a constructor of its own
        error = WorkerError(f"{type(error).__name__}: {error}")
    error.add_note(f"In a worker process:\n{frames}")
    return chunk._replace(error=error)


def _can_fork() -> bool:
    import multiprocessing

    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _is_cheap(stage: Stage, items: Iterable[Any], seed: int) -> bool:
    """The fastest of three rows counts, since the first may import a library."""
    for item in itertools.islice(items, 3):
        start = time.perf_counter()
        _compute(stage.function, seed, 0, [item])
        if time.perf_counter() - start < _WORTH_A_THREAD:
            return True
    return False


class Runner:
    """Computes chunks on a pool, or without one, in this thread when their rows are wanted."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.seed = stage, stage_seed()
        self.pool: Executor | None = None
        self.task: tuple[Any, ...] = _compute, stage.function

    def start(self, first: list[_Chunk]) -> list[Future[_Chunk] | None]:
        stage, workers = self.stage, self.stage.count_workers()
        if len(first) < 2 or (stage.is_users and workers == 1):
            return [None] * len(first)
        if stage.forks and _can_fork():
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            self.pool = ProcessPoolExecutor(workers, get_context("fork"), _start_process, (stage.function,))
            self.task = (_compute_in_process,)
        elif stage.is_users or not _is_cheap(stage, (row for chunk in first for row in chunk.rows), self.seed):
            self.pool = ThreadPoolExecutor(workers, "cellc-dataset")
            if stage.is_users:
                return self._try_threads(first)
        return [self.submit(chunk) for chunk in first]

    def _try_threads(self, first: list[_Chunk]) -> list[Future[_Chunk] | None]:
        """Code that draws from a global generator would race for it, so it starts again, in this thread."""
        before = get_state()
        futures: list[Any] = [self.submit(chunk) for chunk in first]
        wait(futures)
        if get_state() == before:
            return futures
        with restoring(before):
            self.stop()
        return [None] * len(first)

    def submit(self, chunk: _Chunk) -> Future[_Chunk] | None:
        return self.pool and self.pool.submit(*self.task, self.seed, chunk.start, chunk.rows)

    def results(self, chunk: _Chunk, future: Future[_Chunk] | None) -> Iterator[Any]:
        done = future.result() if future else _compute(self.stage.function, self.seed, chunk.start, chunk.rows)
        yield from done.rows
        if error := done.error or chunk.error:
            raise error

    def stop(self) -> None:
        """The workers end after their current chunks. Waiting for that could hang a collection or a Ctrl-C."""
        if self.pool:
            self.pool.shutdown(wait=False, cancel_futures=True)
        self.pool = None


def run(stage: Stage, demand: int, prefetch: int, at_work: set[Runner]) -> Iterator[Any]:
    """The consumer takes `demand` rows at a time. So many, and `prefetch` more, are under way while it is busy."""
    size = max(1, min(8, demand // 8))
    chunks, runner = _chunks(stage.items, size), Runner(stage)
    at_work.add(runner)
    try:
        first = list(itertools.islice(chunks, -(-(demand + prefetch) // size)))
        window = deque(zip(first, runner.start(first), strict=True))
        del first
        while window:
            yield from runner.results(*window.popleft())
            window.extend((chunk, runner.submit(chunk)) for chunk in itertools.islice(chunks, 1))
    except BrokenExecutor:
        hint = "It may have run out of memory. With num_parallel_workers=1, the code runs in this process."
        raise WorkerError("has lost a worker process.", hint).at(stage.origin) from None
    finally:
        runner.stop()
        at_work.discard(runner)
