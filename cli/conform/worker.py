"""Inside a worker process: sets cellc up as the command asks, runs one job, and sends its results back."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from ...backends.buffers import Array
from ...backends.program import Program
from ...frontend import context
from ...frontend.modules import install
from ...frontend.ops.operator import OPERATORS
from ...ir.errors import DeviceError
from . import samples
from .culprit import first_difference
from .results import SKIPPED, WRONG, Result, of_error

EXAMINED_CALLS = 16  # of a test that gave a wrong value, the last so many
OPERATORS_IN_A_JOB = 16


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
            if culprit := first_difference(*call):
                self.send(replace(result, cause=culprit))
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


@dataclass(frozen=True)
class OperatorJob:
    """The checks of some operators, which are given by their places among all."""

    places: tuple[int, ...]

    @staticmethod
    def all(keyword: str) -> list[Job]:
        chosen = [n for n, each in enumerate(OPERATORS) if each.samples and keyword.lower() in each.name.lower()]
        starts = range(0, len(chosen), OPERATORS_IN_A_JOB)
        return [OperatorJob(tuple(chosen[start : start + OPERATORS_IN_A_JOB])) for start in starts]

    def _checks(self) -> dict[str, tuple[Any, samples.Check]]:
        names = [each.name for each in OPERATORS]
        labels = {n: names[n] + f"#{names[: n + 1].count(names[n])}" * (names[n] in names[:n]) for n in self.places}
        return {f"{labels[n]}::{name}": (OPERATORS[n], each) for n in labels for name, each in samples.CHECKS.items()}

    def test_ids(self) -> list[str]:
        return list(self._checks())

    def run(self, setup: Setup, done: Collection[str], journal: Journal) -> None:
        obstacle = "the target is the CPU" if setup.target == "cpu" else _cuda_obstacle(setup.target)
        for id, (operator, check) in self._checks().items():
            if id in done:
                continue
            journal.start(id)
            context.set_context(device_target="CPU")
            if check is samples.check_cuda and obstacle:
                journal.finish(Result(id, SKIPPED, obstacle))
                continue
            try:
                check(operator, setup.all_dtypes)
            except Exception as error:
                journal.finish(of_error(id, error, traceback.format_exc()))
            else:
                journal.finish(Result(id))


def _cuda_obstacle(target: str | None) -> str:
    """Unless told which, this settles on a GPU if there is one, and else on the emulator."""
    obstacle = ""
    for choice in ("require", "emulate") if not target and os.environ.get("CELLC_CUDA") != "emulate" else ():
        os.environ["CELLC_CUDA"] = choice
        try:
            context.set_context(device_target="GPU")
        except DeviceError as error:
            obstacle = f"CUDA {error.message}"
        else:
            return ""
    return obstacle
