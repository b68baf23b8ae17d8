"""From a traced graph to a Program: run the passes, compile the kernels, and tell each where its buffers are."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..ir.conditions import assumptions
from ..ir.errors import Origin
from ..ir.graph import Graph, Node, Value
from ..ir.primitive import Kind
from ..ir.primitives import ASSIGN, CHECK_INDEX, CONST, fused_nodes
from ..ir.printer import freeze, input_names, to_text
from ..passes.pipeline import Observer, Pass, run_passes
from ..passes.planning.in_place import declare_state
from ..passes.planning.layout import memory_order
from .cache import programs
from .cache.compile_pool import helping_with, in_rounds
from .codegen.cost import flops, traffic
from .codegen.linking import Linker
from .codegen.loop_nests import lower
from .codegen.nests import Nest
from .codegen.offsets import without_offsets
from .codegen.persistent import packing_graphs
from .codegen.undo_records import record_parts
from .cpu import backend as cpu
from .cpu.target import host
from .cuda import backend as cuda
from .narrowing import with_narrow_weights
from .program import Program
from .runtime.buffers import HOST
from .runtime.executable import Executable, Kernel, Model, Packer, Step, Target
from .runtime.locks import collector_paused
from .runtime.signature import Signature
from .runtime.slots import Slot

# Each is a module with `passes`, `write_kernel`, `job`, `compile_kernel`, `runtime` and `BUFFER_ALIGNMENT`.
_BACKENDS: dict[str, Any] = {"cpu": cpu, "cuda": cuda}
T = TypeVar("T")

_Written = tuple[str, Any, int, int, tuple[int, ...]]
"""A kernel's summary, code, flops, traffic and offsets."""


def passes_for(target: Target) -> dict[str, Pass]:
    return _BACKENDS[target.name].passes(target)


def build(
    graph: Graph,
    slots: Sequence[Slot] = (),
    updates: Sequence[Slot] = (),
    written: Sequence[int] = (),
    *,
    signature: Signature | None = None,
    single: bool = False,
    observe: Observer | None = None,
    target: Target | None = None,
    first: dict[str, Pass] | None = None,
    weights: str | None = None,
) -> Program:
    """Compile a graph, which the passes may edit in place. The passes in `first` become part of the Model.

    Without a `signature`, a call takes the graph's arguments, and returns a tuple or its `single` result.
    """
    if observe:
        observe("traced", graph)
    run_passes(graph, first or {}, observe)
    if weights is not None:
        slots = with_narrow_weights(graph, slots, weights, observe)
    signature = signature or flat_signature(graph, len(slots), len(updates) + len(written), single)
    model, target = Model(freeze(graph), slots, updates, signature, tuple(written)), target or host()
    assigned = assigned_inputs(graph, slots, updates, written)
    key = None if observe else programs.key_for(graph, model.graph, (len(slots), *assigned), target)
    if key and (executable := programs.recall(key)):
        return Program.of(model, executable)
    executable = make_executable(graph, len(slots), target, observe, assigned)
    if key:
        programs.keep(key, executable)
    return Program.of(model, executable, graph)


def flat_signature(graph: Graph, slots: int, assigned: int, single: bool) -> Signature:
    """`slots` counts the last inputs, which are no arguments, and `assigned` the outputs after the results."""
    names = list(input_names(graph).values())
    return Signature.flat(names[: len(names) - slots], len(graph.outputs) - assigned, single)


def assigned_inputs(
    graph: Graph, slots: Sequence[Slot], updates: Sequence[Slot], written: Sequence[int] = ()
) -> list[int]:
    """For each of the last outputs, the number of the input that it replaces. Slots that are not read count on."""
    numbers = {slot.identity: number for number, slot in enumerate(slots, len(graph.inputs) - len(slots))}
    unread = dict.fromkeys(slot.identity for slot in updates if slot.identity not in numbers)
    numbers |= {identity: number for number, identity in enumerate(unread, len(graph.inputs))}
    return [*written, *(numbers[slot.identity] for slot in updates)]


def make_executable(
    graph: Graph, slots: int, target: Target, observe: Observer | None = None, assigned: Sequence[int] = ()
) -> Executable[Any]:
    """`slots` counts the inputs that are no arguments, and `assigned` is what `assigned_inputs` gives."""
    needs, arguments = assumptions(graph), len(graph.inputs) - slots
    with collector_paused():
        optimize(graph, target, observe, assigned)
        written = write_kernels(graph, target)
    kernels = _compile_all(written, target)
    linked = Linker(graph, arguments, kernels, _BACKENDS[target.name].BUFFER_ALIGNMENT)
    inputs = [(name, value.type) for value, name in input_names(graph).items()]
    outputs = [value.type for value in graph.outputs if value.node.prim is not ASSIGN]
    plan = list(map(_with_offsets, linked.steps)), linked.stores, linked.arena_ends, needs, sorted(linked.state)
    runtime, recipe = _BACKENDS[target.name].runtime(target), linked.persistent
    packing = [] if target.memory is HOST else packing_graphs(recipe, [type for _, type in inputs[arguments:]])
    # Each job gets a Program for one call, which needs no runtime.
    packers = [Packer(replace(make_executable(each, 0, target), runtime=None), jobs) for each, jobs in packing]
    return Executable(target, freeze(graph), inputs, outputs, *plan, runtime, recipe, packers)


def optimize(graph: Graph, target: Target, observe: Observer | None = None, assigned: Sequence[int] = ()) -> None:
    """Runs all of the target's passes, which leave a graph of kernels with their memory plan."""
    declare_state(graph, assigned)
    run_passes(graph, passes_for(target), observe, trusted=not observe)


def write_kernels(graph: Graph, target: Target) -> list[tuple[Kernel, Any, list[Value]]]:
    """For a graph that has been through the passes: each kernel, its code, and the values that it is passed."""
    written: list[tuple[Kernel, Any, list[Value]]] = []
    known: dict[Hashable, list[_Written]] = {}  # a model's layers repeat
    for number, node in enumerate(fused_nodes(graph)):
        values = (*node.operands, *node.results)
        plan = node.attrs.get("in_place"), node.attrs.get("logged"), *map(memory_order, values)
        key, values = (to_text(node.attrs["body"], origins=False), *plan), (*values, *record_parts(node))
        if key not in known:
            known[key] = [_write(node, nest, values, target) for nest in lower(node)]
        for summary, code, operations, moved, offsets in known[key]:
            name, origin = f"k{len(written)}_{summary}_{code.style}", _origin_of_faults(node)
            kernel = Kernel(name, code.source, origin, number, operations, moved, tuple(code.sizes), offsets)
            written.append((kernel, code, [values[buffer] for buffer in code.buffers]))
    return written


def _write(node: Node, nest: Nest, values: Sequence[Value], target: Target) -> _Written:
    backend = _BACKENDS[target.name]
    moved, offsets = without_offsets(nest, backend.BUFFER_ALIGNMENT)
    code = backend.write_kernel(moved, target)
    return _summary(node), code, flops(nest), traffic(nest, values), tuple(offsets.get(n, 0) for n in code.buffers)


def _with_offsets(step: Step[Any]) -> Step[Any]:
    if not isinstance(step.action, Kernel) or not any(step.action.offsets):
        return step
    pairs = zip(step.places, step.action.offsets, strict=True)
    return Step(step.action, [place._replace(offset=place.offset + offset) for place, offset in pairs])


def compile_kernel(kernel: Kernel, code: Any, target: Target) -> Kernel:
    return _BACKENDS[target.name].compile_kernel(kernel, code, target)


def _compile_all(written: list[tuple[Kernel, Any, list[Value]]], target: Target) -> list[tuple[Kernel, list[Value]]]:
    """Kernels of one source follow each other, so it is compiled once even where the disk cache keeps nothing."""
    alike, compiled = defaultdict(list), {}
    for kernel, code, _ in written:
        alike[code.source].append((kernel, code))
    for groups in in_rounds(list(alike.values())):
        jobs = [job for group in groups if (job := _BACKENDS[target.name].job(group[0][1], target))]
        with helping_with(jobs):
            for group in _with_progress(groups, len(groups)):
                compiled |= {kernel.name: compile_kernel(kernel, code, target) for kernel, code in group}
    return [(compiled[kernel.name], buffers) for kernel, _, buffers in written]


def _with_progress(kernels: Iterable[T], count: int) -> Iterable[T]:
    if count < 2 or not (sys.stderr and sys.stderr.isatty()):
        return kernels
    from tqdm import tqdm

    return tqdm(kernels, "Compiling", count, unit=" kernels", delay=1, leave=False)


def _summary(kernel: Node) -> str:
    nodes = kernel.attrs["body"].ordered()
    computing = [node for node in nodes if node.prim.kind is not Kind.VIEW] or nodes
    return "_".join(list(dict.fromkeys(node.prim.name for node in computing if node.prim is not CONST))[:4])


def _origin_of_faults(kernel: Node) -> Origin:
    root = kernel.attrs["body"].outputs[0].node
    return (root if root.prim is CHECK_INDEX else kernel).origin
