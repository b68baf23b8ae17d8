"""Runs one test file with pytest, in a worker."""

import ast
import os
import sys
from collections.abc import Collection, Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from ...frontend import context
from .results import ERROR, SKIPPED, Result, of_error, of_message
from .worker import Journal, Setup

# What NumPy has dropped since the tests of MindSpore 1.x were written.
_NUMPY_ALIASES = {
    **{kind.__name__: kind for kind in (int, float, complex, object, str)},
    **{"bool8": np.bool_, "float_": np.float64, "complex_": np.complex128, "string_": np.bytes_, "unicode_": np.str_},
    **{"Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf, "NaN": np.nan},
    **{"alltrue": np.all, "sometrue": np.any, "product": np.prod, "cumproduct": np.cumprod, "round_": np.round},
    "asscalar": lambda array: array.item(),
}
LONGEST_OUTPUT = 20_000  # characters of one test
_MODES = {"graph": context.GRAPH_MODE, "pynative": context.PYNATIVE_MODE}


@dataclass(frozen=True)
class FileJob:
    path: str
    selection: str = ""  # such as "::test_add"

    def test_ids(self) -> list[str]:
        """So that a file which fails to import still counts once for each test that it defines."""
        try:
            found = _test_names(ast.parse(Path(self.path).read_bytes()).body)
        except (OSError, SyntaxError, ValueError):
            found = []
        return [self.path + name for name in ([self.selection] if self.selection else found or [""])]

    def run(self, setup: Setup, done: Collection[str], journal: Journal) -> None:
        for name in _NUMPY_ALIASES.keys() - vars(np).keys():
            setattr(np, name, _NUMPY_ALIASES[name])
        if setup.mode:
            context.pin(mode=_MODES[setup.mode])
        if setup.target:
            context.pin(device_target="CPU" if setup.target == "cpu" else "GPU")
        sys.dont_write_bytecode = True
        sys.path.insert(0, os.getcwd())
        os.environ.pop("PYTEST_ADDOPTS", None)
        folder = os.path.dirname(os.path.abspath(self.path))
        options = ["-c", os.devnull, "--rootdir", folder, "-p", "no:cacheprovider", "--tb=short", "-k", setup.keyword]
        plugin = _Plugin(self, done, journal)
        status = pytest.main([os.path.abspath(self.path) + self.selection, *options], [plugin])
        for id in plugin.unfinished:
            journal.send(Result(id, ERROR, "pytest stopped before this test had ended"))
        if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR) and plugin.result == Result(""):
            raise RuntimeError("pytest could not start: check the test's name, -k, and any conftest.py.")


def _test_names(body: list[ast.stmt]) -> list[str]:
    names = []
    for each in body:
        if isinstance(each, ast.FunctionDef) and each.name.startswith("test"):
            names.append(f"::{each.name}")
        elif isinstance(each, ast.ClassDef) and each.name.startswith("Test"):
            names += [f"::{each.name}{name}" for name in _test_names(each.body)]
    return names


class _Plugin:
    def __init__(self, job: FileJob, done: Collection[str], journal: Journal) -> None:
        self.job, self.done, self.journal = job, done, journal
        self.result, self.unfinished = Result(""), list[str]()

    def _id(self, node: Any) -> str:
        return f"{self.job.path}::{node.nodeid.partition('::')[2]}"

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if self._id(item) not in self.done]

    def pytest_collection_finish(self, session: Any) -> None:
        self.unfinished = list(map(self._id, session.items))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        report = yield
        if not report.passed:
            self.result = result = _of_report("", report, report.call)
            cause, message = (each and f"{each} (on import)" for each in (result.cause, result.message))
            for id in self.job.test_ids():
                self.journal.send(replace(result, id=id, cause=cause, message=message, output=_output(report)))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, Any]:
        self.result = Result(self._id(item))
        self.journal.start(self.result.id)
        finished = yield
        self.journal.finish(self.result)
        self.unfinished.remove(self.result.id)
        return finished

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        """Of setup, call and teardown, the first that does not pass decides."""
        report = yield
        if not report.passed and not self.result.cause:
            self.result = _of_report(self.result.id, report, call)
        self.result = replace(self.result, output=_output(report))
        return report


def _output(report: Any) -> str:
    """Returns what pytest has captured in this phase and the earlier ones. A long text loses its middle."""
    text = "\n".join(filter(None, [report.capstdout.rstrip(), report.capstderr.rstrip(), report.caplog.rstrip()]))
    if (excess := len(text) - LONGEST_OUTPUT) <= 0:
        return text
    return f"{text[: LONGEST_OUTPUT // 2]}\n[{excess:,} characters are left out]\n{text[-LONGEST_OUTPUT // 2 :]}"


def _of_report(id: str, report: Any, call: Any) -> Result:
    if report.skipped:
        expected = hasattr(report, "wasxfail")
        return of_message(id, SKIPPED, "expected to fail" if expected else report.longrepr[2])
    if not call.excinfo:
        return of_message(id, ERROR, report.longreprtext, report.longreprtext)
    error = call.excinfo.value
    if isinstance(error, pytest.FixtureLookupError):
        return Result(id, ERROR, f"there is no fixture {error.argname!r}", detail=report.longreprtext)
    error = error.__cause__ or error if isinstance(error, pytest.Collector.CollectError) else error
    return of_error(id, error, report.longreprtext)
