"""From a traced graph to a Program: run the passes, compile the kernels, and tell each where its buffers are."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from typing import Any, TypeVar

from ..ir.graph import Graph, Node, Value
from ..ir.primitive import Kind
from ..ir.primitives import CHECK_INDEX, CONST, fused_nodes
from ..ir.printer import freeze, input_names
from ..ir.verifier import assumptions
from ..passes.pipeline import Observer, Pass, run_passes
from .cpu import backend as cpu
from .cpu.target import host
from .cuda import backend as cuda
from .executables import remembered
from .helpers import with_help
from .linking import Linker
from .loops import lower
from .program import Model, Program
from .slots import Slot
from .steps import Executable, Kernel, Target
from .work import flops, traffic

# Each is a module with `passes`, `write_kernel`, `compiler`, `compile_kernel` and `runtime`.
_BACKENDS: dict[str, Any] = {"cpu": cpu, "cuda": cuda}
T = TypeVar("T")


def passes_for(target: Target) -> dict[str, Pass]:
    return _BACKENDS[target.name].passes(target)


def build(
    graph: Graph,
    slots: Sequence[Slot] = (),
    updates: Sequence[Slot] = (),
    *,
    single: bool = False,
    observe: Observer | None = None,
    target: Target | None = None,
    first: dict[str, Pass] | None = None,
) -> Program:
    """Compile a graph, which the passes may edit in place. The passes in `first` become part of the Model."""
    if observe:
        observe("traced", graph)
    run_passes(graph, first or {}, observe)
    model, target = Model(freeze(graph), slots, updates, single), target or host()
    make = cache(partial(make_executable, graph, len(slots), target, observe))
    program = Program.of(model, make() if observe else remembered(graph, model.graph, len(slots), target, make))
    if make.cache_info().currsize:
        program.graph = graph  # its origins have whole paths, unlike those of the text
    return program


def make_executable(graph: Graph, slots: int, target: Target, observe: Observer | None = None) -> Executable[Any]:
    needs = assumptions(graph)
    run_passes(graph, passes_for(target), observe)
    written, backend = write_kernels(graph, target), _BACKENDS[target.name]
    jobs = list({code.source: backend.compiler(code, target) for _, code, _ in written}.values())
    with closing(with_help(jobs)) as due:
        for job in _with_progress(due, len(jobs)):
            job()
    compiled = [(compile_kernel(kernel, code, target), buffers) for kernel, code, buffers in written]
    linked = Linker(graph, slots, compiled)
    inputs = [(name, value.type) for value, name in input_names(graph).items()]
    outputs, runtime = [value.type for value in graph.outputs], backend.runtime()
    plan = linked.steps, linked.arena_ends, needs
    return Executable(target, freeze(graph), inputs, outputs, *plan, runtime, linked.lasting)


def write_kernels(graph: Graph, target: Target) -> list[tuple[Kernel, Any, list[Value]]]:
    """For a graph that has been through the passes: each kernel, its code, and the values that it is passed."""
    written: list[tuple[Kernel, Any, list[Value]]] = []
    for number, node in enumerate(fused_nodes(graph)):
        values = (*node.operands, *node.results)
        for nest in lower(node):
            code = _BACKENDS[target.name].write_kernel(nest, target)
            name, work = f"k{len(written)}_{_summary(node)}_{code.style}", (flops(nest), traffic(nest, values))
            kernel = Kernel(name, code.source, _blamed(node).origin, number, *work, tuple(code.sizes))
            written.append((kernel, code, [values[buffer] for buffer in code.buffers]))
    return written


def compile_kernel(kernel: Kernel, code: Any, target: Target) -> Kernel:
    return _BACKENDS[target.name].compile_kernel(kernel, code, target)


def _with_progress(kernels: Iterable[T], count: int) -> Iterable[T]:
    if count < 2 or not (sys.stderr and sys.stderr.isatty()):
        return kernels
    from tqdm import tqdm

    return tqdm(kernels, "Compiling", count, unit=" kernels", delay=1, leave=False)


def _summary(kernel: Node) -> str:
    nodes = kernel.attrs["body"].ordered()
    computing = [node for node in nodes if node.prim.kind is not Kind.VIEW] or nodes
    return "_".join(list(dict.fromkeys(node.prim.name for node in computing if node.prim is not CONST))[:4])


def _blamed(kernel: Node) -> Node:
    """The node that a fault in this kernel is reported for."""
    root = kernel.attrs["body"].outputs[0].node
    return root if root.prim is CHECK_INDEX else kernel
