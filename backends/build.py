"""From a traced graph to a Program: run the passes, write the kernels, and tell each where its buffers are."""

import operator
from collections.abc import Sequence

import numpy as np

from ..ir.graph import Graph, Node, Value
from ..ir.interpreter import evaluate
from ..ir.primitive import Kind
from ..ir.primitives import CHECK_INDEX, CONST, FUSED, PREPARE
from ..passes.memory import arena_offset, arena_size
from ..passes.pipeline import Observer, pipeline, run_passes
from .buffers import aligned_copy
from .cpu import executor, objects
from .cpu.code import Code
from .cpu.kernels import write_kernel
from .cpu.target import Target, host
from .loops import lower
from .program import FAULT_BYTES, Executable, Kernel, Program, Slot


def build(
    graph: Graph,
    slots: Sequence[Slot] = (),
    updates: Sequence[Slot] = (),
    *,
    single: bool = False,
    observe: Observer | None = None,
    target: Target | None = None,
) -> Program:
    """Compile a graph, which the passes edit in place. See Program for the other arguments."""
    target = target or host()
    run_passes(graph, pipeline(target.panel_width), observe)
    arguments = len(graph.inputs) - len(slots)
    lasting = _LastingArrays(graph, graph.inputs[arguments:])
    passed = [*graph.inputs[:arguments], *graph.outputs]
    places = {value: executor.Place(False, 1 + number, 0) for number, value in enumerate(passed)}
    places |= {value: executor.Place(True, number, 0) for number, value in enumerate(lasting.values)}

    def place(value: Value) -> executor.Place:
        offset = arena_offset(value)
        return places[value] if offset is None else executor.Place(False, 0, FAULT_BYTES + offset)

    written = write_kernels(graph, target)
    steps = [
        executor.Step(objects.load_kernel(code.source, target), code.tasks, code.shares, list(map(place, buffers)))
        for _, code, buffers in written
    ]
    kernels = tuple(kernel for kernel, _, _ in written)
    executable = Executable("cpu", kernels, executor.launcher(steps), lasting.bind, arena_size(graph))
    return Program(graph, executable, slots, updates, single)


def write_kernels(graph: Graph, target: Target) -> list[tuple[Kernel, Code, list[Value]]]:
    """For a graph that has been through the passes: each kernel, its code, and the values that it is passed."""
    written: list[tuple[Kernel, Code, list[Value]]] = []
    for node in graph.ordered(FUSED):
        values = (*node.operands, *node.results)
        for nest in lower(node):
            code = write_kernel(nest, target)
            kernel = Kernel(f"k{len(written)}_{_describe(node)}_{code.style}", code.source, _blamed(node).origin)
            written.append((kernel, code, [values[number] for number in code.buffers]))
    return written


def _describe(kernel: Node) -> str:
    nodes = kernel.attrs["body"].ordered()
    computing = [node for node in nodes if node.prim.kind is not Kind.VIEW] or nodes
    return "_".join(list(dict.fromkeys(node.prim.name for node in computing if node.prim is not CONST))[:4])


def _blamed(kernel: Node) -> Node:
    """The node that a fault in this kernel is reported for."""
    root = kernel.attrs["body"].outputs[0].node
    return root if root.prim is CHECK_INDEX else kernel


class _LastingArrays:
    """The arrays that outlive a call: those of the slots, constants, and prepared weights."""

    def __init__(self, graph: Graph, slots: list[Value]) -> None:
        self.slots, self.nodes = slots, graph.ordered(CONST, PREPARE)
        self.values = slots + [result for node in self.nodes for result in node.results]
        self.computed: dict[Node, tuple[list[np.ndarray], list[np.ndarray]]] = {}

    def bind(self, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        known = dict(zip(self.slots, arrays, strict=True))
        for node in self.nodes:
            operands = [known[operand] for operand in node.operands]
            last = self.computed.get(node)
            if last is None or not all(map(operator.is_, operands, last[0])):
                last = self.computed[node] = operands, list(map(aligned_copy, evaluate(node, operands)))
            known.update(zip(node.results, last[1], strict=True))
        return tuple(known[value] for value in self.values)
