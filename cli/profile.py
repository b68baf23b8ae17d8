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
from ..ir.types import BITS, TensorType, sizes_given
from .arrays import read_array
from .entries import load_entry
from .explain import mention
from .main import UsageError
from .models import read_model, with_slots
from .paths import check_outputs
from .terminal import counted, table

EXAMPLE_SIZE = 8  # for a symbol, where no array gives it


class Span(NamedTuple):
    """One launch, in nanoseconds."""

    kernel: int
    start: int
    end: int


def main(options: Namespace) -> None:
    if options.runs < 1:
        raise UsageError(f"--runs must be 1 or more, but is {options.runs}.")
    check_outputs([options.trace] if options.trace else [], [".json"])
    is_changed = options.checkpoint or options.arch or options.weights
    is_own = not is_changed and all(each.lower().endswith(".npy") for each in options.input)
    if options.model.lower().endswith(".cellc") and is_own:  # time its own code
        program = load_entry(options.model, options.target, options.entry)
        examples = list(map(read_array, options.input))
    else:
        source = read_model(options)
        program, examples = source._replace(traced=with_slots(source.traced)).build(), source.examples
    inputs = [_example(each) if isinstance(each, TensorType) else each for each in examples or program.inputs.values()]
    runs = measure(program, inputs, options.runs)
    sizes = sizes_given([type for _, type in program.executable.inputs[: len(inputs)]], [each.shape for each in inputs])
    kernels = resolved(program.kernels, sizes)
    print(
        _table(
            kernels,
            runs,
            " ".join([f"on {program.memory}", *(f"with {name.removesuffix('?')}={n}" for name, n in sizes.items())]),
        )
    )
    if options.trace:
        write_atomically(options.trace, json.dumps(_chrome_trace(kernels, runs), default=str).encode())


def _example(type: TensorType) -> np.ndarray:
    """Integers are zeros, which any axis takes as an index."""
    type = resolved(type, dict.fromkeys(symbols_in(type), EXAMPLE_SIZE))
    values = np.random.default_rng(0).uniform(0.5, 1.5, type.shape) if type.dtype not in BITS else np.zeros(type.shape)
    return np.asarray(values, type.dtype)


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


def _table(kernels: Sequence[Kernel], runs: list[list[Span]], where: str) -> str:
    totals, launches = np.zeros((2, len(runs), len(kernels)))
    for number, spans in enumerate(runs):
        for step, start, end in spans:
            totals[number, step] += end - start
            launches[number, step] += 1
    times, counts = np.median(totals, 0), np.median(launches, 0)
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
