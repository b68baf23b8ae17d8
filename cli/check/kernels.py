"""Runs a program's own machine code one fused node at a time, and holds each against the interpreter."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends.build import compile_kernel, write_kernels
from ...backends.program import Program
from ...backends.runtime.buffers import aligned_bytes
from ...backends.runtime.executable import Executable, Kernel, Place, Sizing, Step
from ...backends.targets import executor_for
from ...ir.errors import CellcError
from ...ir.graph import Graph, Node, Value, extract
from ...ir.loops import ancestors
from ...ir.primitive import Kind
from ...ir.primitives import ATTENTION, ATTENTION_GRADIENT, FUSED, fused_nodes
from ...ir.sizes import Values, resolved
from ...passes.planning.layout import memory_order
from ...passes.planning.memory import overwritten
from .rounding import Mismatch, Reference
from .walk import Frame, Item, Walk

_Launches = Sequence[tuple[Kernel, Sequence[Value]]]
"""The kernels of one fused node, each with the values that it is passed."""


class BadKernel(NamedTuple):
    """`first` is the first node of the body that goes wrong, unless the fault shows only in the kernel as it is."""

    kernels: Sequence[Kernel]
    node: Node
    first: Node | None
    mismatch: Mismatch
    path: Sequence[Frame]


class _Found(Exception):
    pass


def first_bad_kernel(program: Program, inputs: Sequence[np.ndarray]) -> BadKernel | list[np.ndarray]:
    """Returns the graph's outputs if none is bad. Each kernel reads what those before it gave, as it does in a call."""
    try:
        return _Stepper(program).results(program.graph, inputs)
    except _Found as found:
        return found.args[0]


def has_attention(graph: Graph) -> bool:
    """Such a kernel does not read the keys that a mask hides, and so may miss a NaN in those."""
    own = (node.prim in (ATTENTION, ATTENTION_GRADIENT) for node in graph)
    return any(own) or any(has_attention(body) for node in graph for body in node.bodies())


class _Stepper(Walk):
    """An Item's shadow is what the interpreter gives, where a kernel is free to give something else."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.executable, nodes = program.executable, fused_nodes(program.graph)
        compiled = {kernel.name: kernel for kernel in program.kernels}
        self.launches = defaultdict[Node, list[tuple[Kernel, list[Value]]]](list)
        for kernel, _, buffers in write_kernels(program.graph, self.executable.target):
            self.launches[nodes[kernel.node]].append((compiled[kernel.name], buffers))
        self.runners: dict[Node, _Runner] = {}

    def apply(self, node: Node, operands: Sequence[Item]) -> list[Item]:
        if node.prim is not FUSED:
            return super().apply(node, operands)
        runner = self.runners.get(node) or _Runner(node, self.launches[node], self.executable)
        if self.path:  # it may come again
            self.runners[node] = runner
        body, inputs = node.attrs["body"], [array if shadow is None else shadow for array, shadow in operands]
        reference = Reference(body, inputs, self.sizes, may_lose_nan=has_attention(body))
        actual = runner.run([each.array for each in operands], self.sizes)
        if _gives_parts(body):  # only their sum is defined, so the next kernel answers for both
            return [*map(Item, actual, reference.results)]
        if mismatch := reference.mismatch(actual):
            kernels, first = [kernel for kernel, _ in self.launches[node]], self._first_bad_node(body, inputs)
            raise _Found(BadKernel(kernels, node, first, mismatch, tuple(self.path)))
        return [*map(Item, actual)]

    def _first_bad_node(self, body: Graph, inputs: Sequence[np.ndarray]) -> Node | None:
        """Compiles ever more of the body, up to the end of each operator in it."""
        nodes, target = body.ordered(), self.executable.target
        ends = {node.origin: node for node in nodes if node.prim.kind is not Kind.VIEW}
        for end in (node for node in nodes if ends.get(node.origin) is node):
            needed = ancestors(end.results, body.inputs)
            part, graph = extract([node for node in nodes if node in needed], end.results, body.inputs)[0], Graph()
            operands = [graph.add_input(value.type, f"in{n}") for n, value in enumerate(part.inputs)]
            try:
                graph.set_outputs((fused := graph.append(FUSED, operands, {"body": part}, end.origin)).results)
                written = write_kernels(graph, target)
                launches = [(compile_kernel(kernel, code, target), buffers) for kernel, code, buffers in written]
            except CellcError:  # this part can be no kernel by itself
                continue
            actual = _Runner(fused, launches, self.executable).run(inputs, self.sizes)
            if Reference(part, inputs, self.sizes, may_lose_nan=has_attention(part)).mismatch(actual):
                return end
        return None


def _gives_parts(body: Graph) -> bool:
    parts = [node.attrs.get("parts", 0) for node in body.ordered(ATTENTION, ATTENTION_GRADIENT)]
    return max(parts, default=0) > 1


class _Runner:
    """One fused node as an Executable of its own, in which each value has an array in the place of the arena."""

    def __init__(self, node: Node, launches: _Launches, like: Executable[Any]) -> None:
        self.node, self.memory, self.homes = node, like.target.memory, dict(overwritten(node))
        used = (*node.operands, *node.results, *(value for _, buffers in launches for value in buffers))
        self.values = list(dict.fromkeys(self.homes.get(value, value) for value in used))
        steps = [
            Step(kernel, [Place(False, 1 + self._number(v), at) for v, at in zip(buffers, kernel.offsets, strict=True)])
            for kernel, buffers in launches
        ]
        self.executor = executor_for(dataclasses.replace(like, steps=steps, stores=(), arena_ends=[0]))

    def _number(self, value: Value) -> int:
        return self.values.index(self.homes.get(value, value))

    def run(self, operands: Sequence[np.ndarray], sizes: Values) -> list[np.ndarray]:
        given, buffers = dict(zip(self.node.operands, operands, strict=True)), []
        for value in self.values:
            content = aligned_bytes(resolved(value.type.nbytes, sizes))
            if value in given:
                _elements(content, value, sizes)[...] = given[value]
            else:
                content.fill(0xFF)  # so an element that no kernel writes is NaN
            buffers.append(self.memory.put(content))
        self.executor(Sizing(sizes, 0, 0))(tuple(buffers), (), None)
        return [_elements(np.asarray(buffers[self._number(each)]), each, sizes) for each in self.node.results]


def _elements(content: np.ndarray, value: Value, sizes: Values) -> np.ndarray:
    """Views a value's bytes with its axes in their logical order."""
    order, shape = memory_order(value), resolved(value.shape, sizes)
    return np.ndarray([shape[axis] for axis in order], value.dtype, content).transpose(np.argsort(order))
