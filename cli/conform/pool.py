"""Gives each job a process of its own. After a crash or a hang, a new process goes on with the job's next test."""

import multiprocessing
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any

from .results import ERROR, Result
from .worker import Job, Setup, serve

# A server that has imported these forks a worker in milliseconds, where a new interpreter needs a second.
_PRELOADED = [f"{__package__}.operators", f"{__package__}.files", "cellc.backends.llvm.toolchain"]
STARTUP_SECONDS = 30  # beyond the timeout, for the imports before a worker's first test


class _Running:
    """A worker sends a test's id as it starts, then its Result, perhaps amended, and at last None."""

    def __init__(self, context: Any, job: Job, setup: Setup, timeout: float) -> None:
        self.context, self.job, self.setup, self.timeout = context, job, setup, timeout
        self.results: dict[str, Result] = {}
        self._start()

    def _start(self) -> None:
        self.pipe, far_end = self.context.Pipe(duplex=False)
        self.process = self.context.Process(target=serve, args=(self.job, self.setup, set(self.results), far_end))
        self.process.start()
        far_end.close()
        self.test, self.since = "", time.monotonic()

    @property
    def time_left(self) -> float:
        return self.since + self.timeout + (0 if self.test else STARTUP_SECONDS) - time.monotonic()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def is_over(self) -> bool:
        """Takes in what has happened since the last call."""
        try:
            while self.pipe.poll():
                match self.pipe.recv():
                    case None:
                        self.stop()
                        return True
                    case Result() as result:
                        self.results[result.id] = result
                    case test:
                        self.test, self.since = test, time.monotonic()
        except (EOFError, OSError):
            self.process.join(1)
            return self._recover(f"the process ended with {_status(self.process.exitcode)}")
        return self.time_left <= 0 and self._recover(f"no result within {self.timeout:g} s")

    def _recover(self, cause: str) -> bool:
        self.stop()
        for id in [self.test] if self.test else self.job.test_ids():
            self.results.setdefault(id, Result(id, ERROR, cause, seconds=time.monotonic() - self.since))
        if not self.test:  # it would end before its first test again
            return True
        self._start()
        return False


def _status(code: int | None) -> str:
    return f"a signal: {signal.strsignal(-code)}" if code and code < 0 else f"the status {code}"


def run_jobs(jobs: Sequence[Job], setup: Setup, processes: int, timeout: float) -> Iterator[list[Result]]:
    """Each job's results, as it ends. The timeout is for one test."""
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(_PRELOADED)
    waiting, running = list(reversed(jobs)), list[_Running]()
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                running.append(_Running(context, waiting.pop(), setup, timeout))
            wait([each.pipe for each in running], min(1, *(each.time_left for each in running)))
            for each in [each for each in running if each.is_over()]:
                running.remove(each)
                yield list(each.results.values())
    finally:
        for each in running:
            each.stop()
