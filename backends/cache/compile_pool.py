"""Compiles on several cores. Numba and llvmlite each hold a lock, so the helpers are processes.

A helper only fills the disk cache. It starts from the far end of the jobs, while the caller does them all from the
front and finds more and more of them done. So one that fails, or is late, costs only the time it would have saved.

The pool is loky's, because the standard library's either runs `__main__` again or forks a process that has threads.
"""

import multiprocessing
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from ..runtime.cores import Machine, thread_count
from ..runtime.locks import interrupt_deferred
from .disk import CompileJob, is_cached

START_UP_JOBS = 10  # the caller does about as many while a helper starts
JOBS_FOR_A_HELPER = 8
MOST_HELPERS = 8
IDLE_SECONDS = 5  # after which a helper asks to end. If the caller was killed, it ends half a minute later

T = TypeVar("T")

_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "ignore", "OPENBLAS_NUM_THREADS": "1"}


def in_rounds(work: Sequence[T]) -> list[Sequence[T]]:
    """The ranks on a machine compile the same kernels at the same time, and have one cache.

    So each does its own share first. It then takes the others' from their far ends, and finds most of them done.
    """
    count = len(Machine.cpus) or 1
    others = [each for number, each in enumerate(work) if number % count != Machine.place]
    return [work[Machine.place :: count], others[::-1]]


@contextmanager
def helping_with(jobs: Sequence[CompileJob]) -> Iterator[None]:
    missing = [job for job in jobs if not is_cached(job.key)]
    count = min(thread_count() - 1, (len(missing) - START_UP_JOBS) // JOBS_FOR_A_HELPER, MOST_HELPERS)
    with ExitStack() as ending:
        if count > 0 and _may_start_helpers():
            # A system may refuse more processes, threads or semaphores.
            with interrupt_deferred(), suppress(OSError, RuntimeError):
                from loky import ProcessPoolExecutor

                ignore_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
                pool = ProcessPoolExecutor(count, timeout=IDLE_SECONDS, env=_ENVIRONMENT, **ignore_ctrl_c)
                # It waits, because a process of `multiprocessing` that ends during the shutdown would hang in it.
                ending.callback(pool.shutdown)
                for job in reversed(missing):
                    ending.callback(pool.submit(_fill_cache, job).cancel)
        yield


def _fill_cache(job: CompileJob) -> None:
    job.run()


def _may_start_helpers() -> bool:
    """In an application that embeds Python, or is frozen, `sys.executable` would start that application again."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not multiprocessing.current_process().daemon
