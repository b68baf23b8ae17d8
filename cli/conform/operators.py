"""Runs the checks of some operators' samples, in a worker."""

import os
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ...frontend import context
from ...frontend.ops.operator import OPERATORS
from ...ir.errors import DeviceError
from . import samples
from .results import SKIPPED, Result, of_error
from .worker import Job, Journal, Setup

OPERATORS_IN_A_JOB = 16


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
        labels = {
            n: names[n] + (f"#{names[: n + 1].count(names[n])}" if names[n] in names[:n] else "") for n in self.places
        }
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
                reason = check(operator, setup.all_dtypes)
            except Exception as error:
                journal.finish(of_error(id, error, traceback.format_exc()))
            else:
                journal.finish(Result(id, SKIPPED, reason) if reason else Result(id))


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
