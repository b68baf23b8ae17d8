"""Inside a worker process: sets cellc up as the command asks, runs one job, and sends its results back."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from ...backends.program import Program
from ...backends.runtime.buffers import Array
from ...frontend.api.modules import install
from ..check.differences import first_difference
from .results import WRONG, Result, of_error

EXAMINED_CALLS = 16  # of a test that gave a wrong value, the last so many


class Setup(NamedTuple):
    """Without a mode or a target, each test chooses its own."""

    mode: str | None
    target: str | None
    keyword: str
    all_dtypes: bool


class Journal:
    """Sees every Program that runs in this process, and tells the parent about each test."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self.send, self.since = send, time.monotonic()
        self.calls: deque[tuple[Program, list[Array]]] = deque(maxlen=EXAMINED_CALLS)
        self.ran_on: set[str] = set()
        run = Program.run

        def watched(program: Program, arrays: Iterable[Array], *args: Any) -> list[Array]:
            self.calls.append((program, arrays := list(arrays)))
            self.ran_on.add(str(program.memory))
            return run(program, arrays, *args)

        Program.run = watched  # pyright: ignore[reportAttributeAccessIssue]

    def start(self, id: str) -> None:
        self.calls.clear()
        self.ran_on.clear()
        self.since = time.monotonic()
        self.send(id)

    def finish(self, result: Result) -> None:
        result = replace(result, ran_on=tuple(sorted(self.ran_on)), seconds=round(time.monotonic() - self.since, 3))
        self.send(result)  # first, so that it stands even if the search below hangs
        for call in list(self.calls) if result.outcome == WRONG else ():
            with suppress(Exception):  # the call itself raised, as for an index out of range
                if difference := first_difference(*call):
                    self.send(replace(result, cause=str(difference), message=""))
                    break


class Job(Protocol):
    def test_ids(self) -> list[str]:
        """As far as they can be known without running anything."""
        ...

    def run(self, setup: Setup, done: Collection[str], journal: Journal) -> None: ...


def serve(job: Job, setup: Setup, done: Collection[str], pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    install()
    if setup.target in ("cuda", "emulate"):
        os.environ["CELLC_CUDA"] = "require" if setup.target == "cuda" else "emulate"
    try:
        job.run(setup, done, Journal(pipe.send))
    except Exception as error:
        for id in job.test_ids():
            if id not in done:
                pipe.send(of_error(id, error, traceback.format_exc()))
    pipe.send(None)


def _end_with_parent() -> None:
    """A parent that is killed cannot do that."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
