"""`cellc profile`."""

import json
import time
from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..backends.formats.atomic import write_atomically
from ..backends.program import Program
from ..backends.runtime.executable import Kernel
from ..ir.sizes import resolved, symbols_in
from .calls import example_inputs, find_sizes, read_program, with_sizes
from .explain import mention
from .main import UsageError
from .paths import check_outputs
from .terminal import counted, table


class Span(NamedTuple):
    """One launch, in nanoseconds."""

    kernel: int
    start: int
    end: int


class Profile(NamedTuple):
    """The medians of several calls, for each kernel. Its `flops` and `traffic` are those for the `sizes`."""

    kernels: Sequence[Kernel]
    nanoseconds: list[float]  # of all its launches in one call
    launches: list[float]
    sizes: dict[str, int]
    runs: list[list[Span]]


def main(options: Namespace) -> None:
    if options.runs < 1:
        raise UsageError(f"--runs must be 1 or more, but is {options.runs}.")
    check_outputs([options.trace] if options.trace else [], [".json"])
    program, examples = read_program(options)
    measured = profile(program, examples, options.size, options.runs)
    print(_table(measured, f"on {program.memory}{with_sizes(measured.sizes)}"))
    if options.trace:
        write_atomically(
            options.trace, json.dumps(_chrome_trace(measured.kernels, measured.runs), default=str).encode()
        )


def profile(program: Program, examples: Sequence[Any], given: Sequence[str] = (), count: int = 20) -> Profile:
    """`examples` are those of a Source, and `given` has the texts of --size."""
    sizes = find_sizes(program, examples, given)
    runs, kernels = measure(program, example_inputs(program, examples, sizes), count), resolved(program.kernels, sizes)
    totals, launches = np.zeros((2, len(runs), len(kernels)))
    for number, spans in enumerate(runs):
        for step, start, end in spans:
            totals[number, step] += end - start
            launches[number, step] += 1
    return Profile(kernels, np.median(totals, 0).tolist(), np.median(launches, 0).tolist(), sizes, runs)


def measure(program: Program, inputs: Sequence[Any], runs: int) -> list[list[Span]]:
    """Each kernel runs in its place in the whole call, and so meets the caches as it usually would."""
    arrays = list(map(program.memory.put, program.check(inputs)))

    steps = [number for number, (action, _) in enumerate(program.executable.steps) if isinstance(action, Kernel)]
    kernels = {step: number for number, step in enumerate(steps)}

    def run() -> list[Span]:
        ticks: list[tuple[int, int]] = []
        fresh = [each.copy() if number in program.model.written else each for number, each in enumerate(arrays)]
        program.run(fresh, lambda step: ticks.append((step, time.perf_counter_ns())))
        return [Span(kernels[step], start, end) for (step, start), (_, end) in pairwise(ticks) if step in kernels]

    return [run() for _ in range(runs + 2)][2:]  # the first calls prepare weights and touch new memory


def _table(measured: Profile, where: str) -> str:
    kernels, times, counts, runs = measured.kernels, np.array(measured.nanoseconds), measured.launches, measured.runs
    rows = []
    for step in np.argsort(-times, kind="stable"):
        kernel, spent = kernels[step], max(times[step], 1)
        rates = ("-" if symbols_in(n) else f"{n * counts[step] / spent:,.1f}" for n in (kernel.flops, kernel.traffic))
        rows.append([kernel.name, f"{spent / 1e3:,.1f}", f"{spent / times.sum():.1%}", *rates, mention(kernel.origin)])
    summary = f"{times.sum() / 1e6:,.3f} ms in {counted(len(kernels), 'kernel')} {where}: medians of {len(runs)} calls."
    return f"{table(['Kernel', 'us', 'Share', 'GFLOP/s', 'GB/s', 'Source'], rows, range(1, 5))}\n\n{summary}"


def _chrome_trace(kernels: Sequence[Kernel], runs: list[list[Span]]) -> dict[str, Any]:
    spans = [span for each in runs for span in each]

    def event(span: Span) -> dict[str, Any]:
        kernel = kernels[span.kernel]
        times = {"ts": (span.start - spans[0].start) / 1e3, "dur": (span.end - span.start) / 1e3}
        details = {"source": mention(kernel.origin), "flops": kernel.flops, "bytes": kernel.traffic}
        return {"name": kernel.name, "cat": "kernel", "ph": "X", "pid": 0, "tid": 0, **times, "args": details}

    return {"traceEvents": list(map(event, spans))}
