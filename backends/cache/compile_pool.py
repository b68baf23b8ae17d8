"""Compiles on several cores. Numba and llvmlite each hold a lock, so the helpers are processes.

A helper only fills the disk cache. It starts from the far end of the jobs, while the caller does them all from the
front and finds more and more of them done. So one that fails, or is late, costs only the time it would have saved.
"""

import contextlib
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

from ..runtime.cores import thread_count

Job = Callable[[], object]
"""It can be pickled, and leaves its result in the disk cache."""

SLOW_SECONDS = 0.1  # a job that takes this long was not in the cache
JOBS_FOR_A_HELPER = 6  # with fewer, they are done before it has started up
MOST_HELPERS = 8

_HELP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); [job() for job in pickle.load(sys.stdin.buffer)]"
)


def with_help(jobs: Sequence[Job]) -> Generator[Job, None, None]:
    """Each of the jobs, for the caller to do."""
    with contextlib.ExitStack() as helpers:
        has_asked = False
        for number, job in enumerate(jobs):
            start = time.perf_counter()
            yield job
            if not has_asked and (has_asked := time.perf_counter() - start > SLOW_SECONDS):
                left = jobs[:number:-1]
                count = min(thread_count() - 1, len(left) // JOBS_FOR_A_HELPER, MOST_HELPERS) * _is_python()
                for first in range(count):
                    with contextlib.suppress(OSError):
                        helpers.enter_context(_helper(left[first::count]))


def _is_python() -> bool:
    """In an application that embeds Python, or is frozen, `sys.executable` would start that application again."""
    return Path(sys.executable or "").name.lower().startswith("python")


@contextlib.contextmanager
def _helper(jobs: Sequence[Job]) -> Iterator[None]:
    with tempfile.TemporaryFile() as orders:
        orders.write(pickle.dumps(sys.path) + pickle.dumps(jobs))
        orders.seek(0)
        quiet = subprocess.DEVNULL
        with subprocess.Popen([sys.executable, "-P", "-c", _HELP], stdin=orders, stdout=quiet, stderr=quiet) as process:
            try:
                yield
            finally:
                process.kill()
