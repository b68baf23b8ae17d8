"""From a traced graph to a Program: run the passes, write the kernels, and tell each where its buffers are."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..ir.graph import Graph, Node, Value
from ..ir.interpreter import evaluate
from ..ir.primitive import Kind
from ..ir.primitives import CHECK_INDEX, CONST, FUSED, PREPARE
from ..passes.memory import arena_offset, arena_size
from ..passes.pipeline import Observer, Pass, run_passes
from .buffers import Array, Memory, aligned_copy
from .cpu import backend as cpu
from .cpu.target import host
from .cuda import backend as cuda
from .loops import lower
from .program import Executable, Program, Slot
from .steps import Kernel, Place, Step

Target: TypeAlias = cpu.Target | cuda.Target


def _backend(target: Target) -> Any:
    """A module with NAME, `memory`, `passes`, `write_kernel`, `describe` and `launcher`."""
    return cpu if isinstance(target, cpu.Target) else cuda


def passes_for(target: Target) -> dict[str, Pass]:
    return _backend(target).passes(target)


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
    backend = _backend(target)
    run_passes(graph, passes_for(target), observe)
    written = write_kernels(graph, target)
    arguments = len(graph.inputs) - len(slots)
    passed = [*graph.inputs[:arguments], *graph.outputs]
    places = {value: Place(False, 1 + number, 0) for number, value in enumerate(passed)}
    lasting = _LastingArrays(graph, graph.inputs[arguments:], backend.memory(target))

    def place(value: Value) -> Place:
        if (offset := arena_offset(value)) is not None:
            return Place(False, 0, offset)
        return places[value] if value in places else Place(True, lasting.number(value), 0)

    steps = [Step(kernel, code, list(map(place, buffers))) for kernel, code, buffers in written]
    launch = backend.launcher(steps, arena_size(graph), target)
    executable = Executable(backend.NAME, lasting.memory, tuple(step.kernel for step in steps), launch, lasting.bind)
    return Program(graph, executable, slots, updates, single)


def write_kernels(graph: Graph, target: Target) -> list[tuple[Kernel, Any, list[Value]]]:
    """For a graph that has been through the passes: each kernel, its code, and the values that it is passed."""
    backend = _backend(target)
    written: list[tuple[Kernel, Any, list[Value]]] = []
    for node in graph.ordered(FUSED):
        values = (*node.operands, *node.results)
        for nest in lower(node):
            code = backend.write_kernel(nest, target)
            name = f"k{len(written)}_{_summary(node)}_{code.style}"
            kernel = backend.describe(name, code, _blamed(node).origin, target)
            written.append((kernel, code, [values[number] for number in code.buffers]))
    return written


def _summary(kernel: Node) -> str:
    nodes = kernel.attrs["body"].ordered()
    computing = [node for node in nodes if node.prim.kind is not Kind.VIEW] or nodes
    return "_".join(list(dict.fromkeys(node.prim.name for node in computing if node.prim is not CONST))[:4])


def _blamed(kernel: Node) -> Node:
    """The node that a fault in this kernel is reported for."""
    root = kernel.attrs["body"].outputs[0].node
    return root if root.prim is CHECK_INDEX else kernel


class _LastingArrays:
    """The arrays that outlive a call: those of the slots, constants, and prepared weights."""

    def __init__(self, graph: Graph, inputs: list[Value], memory: Memory) -> None:
        self.inputs, self.nodes, self.memory = inputs, graph.ordered(CONST, PREPARE), memory
        self.numbers: dict[Value, int] = {}  # only those that kernels read go to their memory
        self.computed: dict[Node, tuple[list[Array], list[Array]]] = {}

    def number(self, value: Value) -> int:
        return self.numbers.setdefault(value, len(self.numbers))

    def bind(self, slots: Sequence[Slot]) -> tuple[Array, ...]:
        pairs = zip(self.inputs, slots, strict=True)
        known = {value: slot.read(self.memory) if value in self.numbers else slot.array for value, slot in pairs}
        for node in self.nodes:
            operands = [known[operand] for operand in node.operands]
            last = self.computed.get(node)
            if last is None or not all(map(operator.is_, operands, last[0])):
                results = evaluate(node, list(map(np.asarray, operands)))
                last = self.computed[node] = operands, [self.memory.put(aligned_copy(each)) for each in results]
            known.update(zip(node.results, last[1], strict=True))
        return tuple(known[value] for value in self.numbers)
