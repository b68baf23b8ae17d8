"""`cellc conform`: runs MindSpore-style tests, ONNX's, or the operators' own samples, and reports on them."""

import importlib.util
import os
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from ...backends.cuda.runtime.device import Device
from ...backends.cuda.target import on_device
from ...backends.formats.atomic import write_atomically
from ...backends.runtime.cores import thread_count
from ...ir.errors import DeviceError
from ..main import UsageError
from ..paths import check_outputs
from . import baseline, page, reports
from .operators import OperatorJob
from .pool import run_jobs
from .results import Result
from .worker import Job, Setup

FORMATS = {"json": reports.as_json, "xml": reports.as_junit, "html": page.as_html}


def main(options: Namespace) -> int:
    outputs = {suffix: path for suffix in FORMATS if (path := getattr(options, suffix))}
    _check(options, outputs)
    known = baseline.read(options.baseline, missing_ok=options.update_baseline) if options.baseline else set()
    setup = Setup(options.mode, options.target, options.keyword, options.all_dtypes)
    jobs = _jobs(options)
    results = _run(jobs, setup, options.jobs or thread_count(), options.timeout)
    if not results:
        raise UsageError("found no tests.")

    for suffix, path in outputs.items():
        write_atomically(path, FORMATS[suffix](results).encode("utf-8", "backslashreplace"))
    print(reports.as_text(results, options.verbose))
    if not options.baseline:
        return int(any(each.failed for each in results))
    change = baseline.compare(options.baseline, known, results)
    print(f"\n{change}")
    if options.update_baseline:
        baseline.write(options.baseline, known.union(change.regressed).difference(change.fixed))
    return int(bool(change.regressed) and not options.update_baseline)


def _check(options: Namespace, outputs: dict[str, str]) -> None:
    """Before a run that may take an hour."""
    if options.update_baseline and not options.baseline:
        raise UsageError("needs --baseline FILE with --update-baseline.")
    if options.timeout <= 0 or (options.jobs is not None and options.jobs < 1):
        raise UsageError("needs a positive --timeout and --jobs.")
    if options.onnx and options.paths:
        raise UsageError("takes a PATH or --onnx, but not both.")
    if options.all_dtypes if options.paths or options.onnx else options.mode:
        raise UsageError("takes --mode only with a PATH or --onnx, and --all-dtypes only without those.")
    if options.target in ("cuda", "emulate"):
        try:
            on_device(Device(options.target == "emulate", 0), False)
        except DeviceError as error:
            raise UsageError(f"--target {options.target} {error}") from None
    written = outputs | ({"txt": options.baseline} if options.update_baseline else {})
    for suffix, path in written.items():
        check_outputs([path], [f".{suffix}"], [each for key, each in written.items() if key != suffix])
        if not Path(path).resolve().parent.is_dir():
            raise UsageError(f"cannot write {path}: there is no such folder.")


def _jobs(options: Namespace) -> list[Job]:
    if not options.onnx:
        return _file_jobs(options.paths) if options.paths else OperatorJob.all(options.keyword)
    if not importlib.util.find_spec("onnx"):
        raise UsageError('needs the onnx package for --onnx. Install cellc with its extra "onnx".')
    from .onnx import OnnxJob

    return OnnxJob.all(options.keyword)


def _file_jobs(paths: list[str]) -> list[Job]:
    if not importlib.util.find_spec("pytest"):
        raise UsageError('needs pytest to run test files. Install cellc with its extra "conform".')
    from .files import FileJob

    found: list[Job] = []
    for given in paths:
        name, separator, test = given.partition("::")
        if not (path := Path(os.path.normpath(name))).exists():
            raise UsageError(f"there is no file or folder {name!r}.")
        inside = sorted({*path.rglob("test_*.py"), *path.rglob("*_test.py")})
        visible = [each for each in inside if not any(part[0] == "." for part in each.relative_to(path).parts)]
        found += [FileJob(each.as_posix(), separator + test) for each in (visible if path.is_dir() else [path])]
    return list(dict.fromkeys(found))


def _run(jobs: list[Job], setup: Setup, processes: int, timeout: float) -> list[Result]:
    results: dict[str, Result] = {}
    # In a log, a line every half minute; on a terminal, a live bar.
    pace = {} if sys.stderr.isatty() else {"mininterval": 30, "maxinterval": 30, "delay": 30}
    with tqdm(total=len(jobs), desc="Running", unit=" jobs", leave=False, **pace) as bar:  # pyright: ignore[reportCallIssue, reportArgumentType]
        for finished in run_jobs(jobs, setup, processes, timeout):
            results |= {each.id: each for each in finished}
            bar.set_postfix_str(reports.tally(Counter(each.outcome for each in results.values())), refresh=False)
            bar.update()
    return sorted(results.values(), key=lambda each: each.id.partition("::")[0])
