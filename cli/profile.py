"""`cellc profile`."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..backends.formats.atomic import write_atomically
from ..backends.program import Program
from ..backends.runtime.executable import Count, Jump, Kernel
from ..ir.drawing.svg import printable
from ..ir.errors import Origin
from ..ir.graph import Graph, Node
from ..ir.primitives import FUSED, fused_nodes
from ..ir.sizes import resolve, resolved, size_hint, symbols_in
from . import explain
from .attribution import Times, added_up, by_cell, by_line, by_operator, shares
from .calls import example_inputs, find_sizes, read_program, with_sizes
from .main import UsageError
from .paths import check_outputs
from .terminal import counted, shortened, table
from .words import Words

SHORT = {"operator": 6, "cell": 10, "line": 6, "kernel": 5}  # rows of each table, unless --by asks for it
COSTLY, MOST_COPIES = 0.01, 3  # a copy with this share of the time is explained
BETWEEN = Origin("(between kernels)")  # copies of state, reading a size that data decides, and waits for other ranks


class Span(NamedTuple):
    """One step of a call, in nanoseconds. It has the number of its kernel, or None if it is another kind of step."""

    kernel: int | None
    start: int
    end: int


class Profile(NamedTuple):
    """The medians of several calls. The kernels' `flops` and `traffic` are those for the `sizes`.

    nanoseconds  for each kernel, of all its `launches` in one call
    between      the time of the steps that are no kernels
    whole        the time of a call in which no step is timed
    """

    kernels: Sequence[Kernel]
    nanoseconds: list[float]
    launches: list[float]
    sizes: dict[str, int]
    runs: list[list[Span]]
    between: float
    whole: float

    @property
    def total(self) -> float:
        return sum(self.nanoseconds) + self.between

    def columns(self, nanoseconds: float) -> list[str]:
        return [f"{nanoseconds / 1e6:,.3f}", f"{nanoseconds / max(self.total, 1):.1%}"]


def main(options: Namespace) -> None:
    if options.runs < 1:
        raise UsageError(f"--runs must be 1 or more, but is {options.runs}.")
    check_outputs([options.trace] if options.trace else [], [".json"])
    program, examples = read_program(options)
    measured = profile(program, examples, options.size, options.runs)
    kernels = counted(len(measured.kernels), "kernel")
    print(f"A call takes {measured.whole / 1e6:,.3f} ms on {program.memory}{with_sizes(measured.sizes)}.")
    print(f"Timed one by one, its {kernels} take {measured.total / 1e6:,.3f} ms: medians of {options.runs} calls.")
    for part in _report(measured, program.graph, options.by, Words(options.only)):
        print(f"\n{part}")
    if options.trace:
        write_atomically(options.trace, json.dumps(_chrome_trace(measured), default=str).encode())


def profile(program: Program, examples: Sequence[Any], given: Sequence[str] = (), count: int = 20) -> Profile:
    """Each kernel runs in its place in the whole call, and so meets the caches as it usually would.

    `examples` are those of a ModelSource, and `given` has the texts of --size.
    """
    sizes, steps = find_sizes(program, examples, given), program.executable.steps
    arrays = list(map(program.memory.put, program.check(example_inputs(program, examples, sizes))))
    launching = [number for number, (action, _) in enumerate(steps) if isinstance(action, Kernel)]
    timed: dict[int, int | None] = {step: kernel for kernel, step in enumerate(launching)}
    timed |= {n: None for n, (action, _) in enumerate(steps) if not isinstance(action, Kernel | Jump | Count)}

    def arguments() -> list[Any]:
        return [each.copy() if number in program.model.written else each for number, each in enumerate(arrays)]

    def step_by_step() -> list[Span]:
        ticks: list[tuple[int, int]] = []
        program.run(arguments(), lambda step: ticks.append((step, time.perf_counter_ns())))
        return [Span(timed[step], start, end) for (step, start), (_, end) in pairwise(ticks) if step in timed]

    def whole() -> int:
        fresh, start = arguments(), time.perf_counter_ns()
        program.run(fresh)
        if program.target == "cuda":
            program.memory.synchronize()  # pyright: ignore[reportAttributeAccessIssue]
        return time.perf_counter_ns() - start

    # The first calls prepare weights and touch new memory.
    runs, wholes = zip(*[(step_by_step(), whole()) for _ in range(count + 2)][2:], strict=True)
    totals, launches = np.zeros((2, count, len(launching) + 1))
    for number, spans in enumerate(runs):
        for kernel, start, end in spans:
            totals[number, -1 if kernel is None else kernel] += end - start
            launches[number, -1 if kernel is None else kernel] += 1
    (*times, between), (*counts, _) = np.median(totals, 0).tolist(), np.median(launches, 0).tolist()
    return Profile(resolved(program.kernels, sizes), times, counts, sizes, [*runs], between, float(np.median(wholes)))


def _report(measured: Profile, graph: Graph, by: str | None, words: Words) -> Iterator[str]:
    """Gives one whole table, or else the top of each, and the reasons for costly copies."""
    nodes = fused_nodes(graph)
    fractions = [shares(node, measured.sizes) for node in nodes]
    parts = [
        (number, origin, spent * fraction)
        for number, (kernel, spent) in enumerate(zip(measured.kernels, measured.nanoseconds, strict=True))
        for origin, fraction in fractions[kernel.node].items()
        if words.are_in([explain.mention(origin)])
    ]
    if words and not parts:
        yield f"No kernel has an operator, a Cell or a line with {words}."
        return
    times = added_up((origin, spent) for _, origin, spent in parts)
    if measured.between and not words:
        times[BETWEEN] = measured.between
    chosen = sorted({number for number, _, _ in parts}, key=lambda number: (-measured.nanoseconds[number], number))
    limits: Mapping[str, int | None] = {by: None} if by else SHORT
    if "operator" in limits:
        yield _totals(measured, "Operator", by_operator(times), limits["operator"])
    if by == "cell" or (not by and any(origin.scope for origin in times)):
        yield _cells(measured, times, limits["cell"])
    if by == "line" or (not by and any(origin.line for origin in times)):
        yield _totals(measured, "Line", by_line(times), limits["line"])
    if "kernel" in limits:
        yield _kernels(measured, chosen, limits["kernel"])
    if not by:
        spent = added_up((nodes[measured.kernels[number].node], measured.nanoseconds[number]) for number in chosen)
        yield from _costly_copies(measured, graph, spent, words)


def _costly_copies(measured: Profile, graph: Graph, spent: Mapping[Node, float], words: Words) -> Iterator[str]:
    """`spent` has the kernels' times, the longest first. Copies between kernels share one time, and go by size."""
    copies, least = explain.copies(graph), COSTLY * measured.total
    kernels = {each.node: each for each in copies if each.node.prim is FUSED}
    for node in [node for node in spent if node in kernels and spent[node] >= least][:MOST_COPIES]:
        yield f"{measured.columns(spent[node])[1]} of the time: {kernels[node]}"
    if measured.between >= least:
        others = [each for each in copies if each.node.prim is not FUSED and words.are_in([str(each)])]
        others.sort(key=lambda each: -size_hint(resolve(each.value.type.nbytes, measured.sizes)))
        for each in others[:MOST_COPIES]:
            yield f"Between kernels: {each}"


def _totals(measured: Profile, title: str, totals: Mapping[str, float], limit: int | None) -> str:
    listed = list(totals.items())
    if limit and len(rest := listed[limit:]) > 1:
        listed[limit:] = [(f"({len(rest):,} more)", sum(spent for _, spent in rest))]
    rows = [[*measured.columns(spent), shortened(printable(name))] for name, spent in listed]
    return table(["ms", "Share", title], rows, [0, 1])


def _cells(measured: Profile, times: Times, limit: int | None) -> str:
    """The rows that are not indented add up to the whole."""
    totals = by_cell(times, joins_blocks=bool(limit))
    shown = set(sorted(totals, key=lambda path: -totals[path])[:limit])  # of equals, the outer Cell comes first
    listed = [
        ("  " * sum(path[:end] in shown for end in range(len(path))) + ".".join(path), spent)
        for path, spent in totals.items()
        if path in shown
    ]
    if rest := [spent for path, spent in totals.items() if len(path) == 1 and path not in shown]:
        listed.append((f"({len(rest):,} more)", sum(rest)))
    if own := [spent for origin, spent in times.items() if not origin.scope]:
        listed.append(("(in none of these)", sum(own)))
    return table(["ms", "Share", "Cell"], [[*measured.columns(n), printable(name)] for name, n in listed], [0, 1])


def _kernels(measured: Profile, chosen: Sequence[int], limit: int | None) -> str:
    rows = []
    for number in chosen[:limit]:
        kernel, spent, launches = measured.kernels[number], measured.nanoseconds[number], measured.launches[number]
        rates = [
            "-" if symbols_in(n) or not spent else f"{n * launches / spent:,.1f}"
            for n in (kernel.flops, kernel.traffic)
        ]
        rows.append([*measured.columns(spent), kernel.name, f"{launches:,.0f}", *rates, explain.mention(kernel.origin)])
    if rest := [measured.nanoseconds[number] for number in chosen[len(rows) :]]:
        rows.append([*measured.columns(sum(rest)), f"({len(rest):,} more)", "", "", "", ""])
    return table(["ms", "Share", "Kernel", "Runs", "GFLOP/s", "GB/s", "Source"], rows, [0, 1, 3, 4, 5])


def _chrome_trace(measured: Profile) -> dict[str, Any]:
    spans = [span for each in measured.runs for span in each]

    def event(span: Span) -> dict[str, Any]:
        times = {
            "ph": "X",
            "pid": 0,
            "tid": 0,
            "ts": (span.start - spans[0].start) / 1e3,
            "dur": (span.end - span.start) / 1e3,
        }
        if span.kernel is None:
            return {"name": "between kernels", "cat": "other", **times}
        kernel = measured.kernels[span.kernel]
        details = {"source": explain.mention(kernel.origin), "flops": kernel.flops, "bytes": kernel.traffic}
        return {"name": kernel.name, "cat": "kernel", **times, "args": details}

    return {"traceEvents": list(map(event, spans))}
