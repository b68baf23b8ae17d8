"""The ways to run a graph, each held against the bounds that the interpreter gives."""

import traceback
from collections import Counter
from dataclasses import replace
from functools import cached_property
from unittest import mock

import numpy as np
from support.cuda import cuda_target, with_cublas

from cellc.backends import build
from cellc.backends.cpu.runtime.executor import CpuKernel
from cellc.backends.cpu.target import LEVELS, for_arch, host
from cellc.backends.program import Program
from cellc.backends.runtime.executable import Model
from cellc.backends.runtime.signature import Signature
from cellc.backends.runtime.slots import Slot
from cellc.ir.errors import BoundsError
from cellc.ir.graph import Graph, inline
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse, thaw
from cellc.ir.printer import freeze
from cellc.passes.pipeline import run_passes

from .bounds import bounds
from .fences import FencedKernels, fenced

NOTABLE = "matmul", "conv", "reduce", "gather", "scatter", "cond", "while", "loop"
THREADS = 1, 2, 3, 8
CUDA_KINDS = "cuda", "cuda-cublas", "cuda-general", "cuda-deterministic"


def ways_for(seed):
    return "cpu16", "cpu32", "cpu64", CUDA_KINDS[seed % len(CUDA_KINDS)]


def target_for(way):
    """Vectors of each width, in the instructions that have it. For any that this CPU lacks, LLVM splits them."""
    if way.startswith("cuda"):
        return with_cublas() if way == "cuda-cublas" else cuda_target(**dict.fromkeys(way.split("-")[1:], True))
    width = int(way.removeprefix("cpu"))
    if host().vector_bytes > width:
        return for_arch(list(LEVELS)[0 if width == 16 else 2])
    return host() if host().vector_bytes == width else replace(host(), vector_bytes=width, registers=width // 2)


class Failure(Exception):
    """`stage` says which way of running went wrong. Shrinking keeps it the same."""

    def __init__(self, stage, message):
        super().__init__(stage, message)
        self.stage = stage

    def __str__(self):
        return ": ".join(self.args)


class Case:
    """A graph as IR text, and the arrays of each call. Its weights come last."""

    def __init__(self, text, trials):
        self.text, self.trials = text, trials

    def __reduce__(self):
        return Case, (self.text, self.trials)

    @cached_property
    def _graph(self):
        return parse(self.text)

    def graph(self):
        """A copy to edit."""
        copy = Graph()
        inputs = [copy.add_input(**value.node.attrs) for value in self._graph.inputs]
        copy.set_outputs(inline(copy, self._graph, inputs))
        return copy

    @cached_property
    def expected(self):
        return [bounds(self._graph, arrays) for arrays in self.trials]

    def counts(self):
        """How much a check of this Case says."""
        counts = Counter(programs=1, calls=len(self.trials))
        counts["calls that must raise"] = self.expected.count(BoundsError)
        counts["calls with an empty input"] = sum(any(not each.size for each in arrays) for arrays in self.trials)
        for bound in (each for results in self.expected if results is not BoundsError for each in results):
            counts["elements that must be exact"] += int((bound.doubt == 0).sum())
            counts["elements with a bound"] += int(((bound.doubt > 0) & np.isfinite(bound.doubt)).sum())
            counts["elements that may be anything"] += int(np.isinf(bound.doubt).sum())
        return counts + Counter(f"programs with {name}" for name in NOTABLE if f"= {name}(" in self.text)

    def compare(self, stage, run):
        """`run(arrays, number of the trial)` gives the outputs."""
        for number, (arrays, expected) in enumerate(zip(self.trials, self.expected, strict=True)):
            try:
                results = run(arrays, number)
            except BoundsError as error:
                if expected is not BoundsError:
                    raise Failure(stage, f"raised {error}") from None
                continue
            if expected is BoundsError:
                raise Failure(stage, "let an index that is out of range pass")
            for place, (result, bound) in enumerate(zip(results, expected, strict=True)):
                if fault := bound.fault(np.asarray(result)):
                    raise Failure(stage, f"in call {number}, result {place} {fault}")

    def check(self, way, seen=None):
        """Raises a Failure. Stages that are in `seen` have been interpreted already.

        A way that ends in `-passes` stops before any kernel is compiled, and is far quicker.
        """
        try:
            self._check(way, set() if seen is None else seen)
        except Failure:
            raise
        except Exception as error:
            raise Failure(f"{way} {type(error).__name__}", traceback.format_exc(-4)) from None

    def _check(self, way, seen):
        graph, target = self.graph(), target_for(way.removesuffix("-passes"))

        def observe(stage, graph):
            if (nodes := _summary(graph)) not in seen:
                seen.add(nodes)
                self.compare(f"{way} pass {stage}", lambda arrays, _: interpret(graph, arrays))

        if way.endswith("-passes"):
            run_passes(graph, build.passes_for(target), observe)
            build.write_kernels(graph, target)
            return
        slots = [Slot(None) for value in graph.inputs if value.node.attrs["weight"]]
        with mock.patch.object(build, "_compile_all", wraps=build._compile_all) as compile_all:
            executable = _eager_to_share(build.make_executable(graph, len(slots), target, observe))
        if freeze(thaw(executable.graph)).text != executable.graph.text:
            raise Failure(f"{way} text", "the last stage's text reads as another graph")
        signature = Signature.flat(
            [name for name, _ in executable.inputs][: len(executable.inputs) - len(slots)],
            len(executable.outputs),
            False,
        )
        program = Program.of(Model(executable.graph, slots, (), signature), executable)

        def call(arrays, number):
            arguments = len(arrays) - len(slots)
            for slot, array in zip(slots, arrays[arguments:], strict=True):
                slot.write(array)
            return program(*(_disguised(array, number + place) for place, array in enumerate(arrays[:arguments])))

        if target.name == "cpu":
            kernels = FencedKernels(graph, *compile_all.call_args.args)
            for place, threads in enumerate(THREADS if kernels.can_share else THREADS[:2]):
                self.compare(f"{way} kernels", lambda arrays, _, n=threads, at=place % 2: kernels(arrays, n, at))
        self.compare(f"{way} program", call)


def _summary(graph):
    """Equal for two stages that the interpreter would run alike. Printing them would cost more than running them."""

    def summary(attr):
        return _summary(attr) if isinstance(attr, Graph) else attr.tobytes() if isinstance(attr, np.ndarray) else attr

    return frozenset(
        (
            node.prim,
            node.serial,
            tuple((value.node.serial, value.position, value.type) for value in node.operands),
            tuple(summary(attr) for name, attr in node.attrs.items() if name not in ("orders", "offsets", "panel")),
        )
        for node in graph
    )


def _eager_to_share(executable):
    """Even the smallest kernel goes to the worker threads."""
    steps = [
        step._replace(action=replace(step.action, shares=(step.action.tasks, step.action.shares[1])))
        if isinstance(step.action, CpuKernel) and "checked(" not in step.action.source
        else step
        for step in executable.steps
    ]
    return replace(executable, steps=steps)


def _disguised(array, kind):
    """The same elements, laid out in memory in one of four ways."""
    match kind % 4:
        case 0:
            return fenced(array, at_end=True)
        case 1:
            return np.stack([array, array], -1)[..., 1]
        case 2:
            return np.flip(np.flip(array).copy("F")) if array.ndim else array
    unaligned = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    unaligned[...] = array
    return unaligned
