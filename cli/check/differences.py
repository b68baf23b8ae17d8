"""Finds the first kernel or pass at which a program's values leave those that the interpreter gives for its trace."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends.build import passes_for
from ...backends.program import Program
from ...backends.runtime.buffers import Array
from ...backends.runtime.executable import Target
from ...backends.runtime.slots import Slot
from ...backends.runtime.state import State
from ...ir.errors import Origin
from ...ir.graph import Graph, Node, Value
from ...ir.parser import thaw
from ...ir.primitive import Kind
from ...passes.pipeline import run_passes
from ..explain import mention
from .kernels import BadKernel, first_bad_kernel, has_attention
from .rounding import Mismatch, Reference, errors, sample, tolerance
from .walk import Frame, Item, Walk, copy_of


class Difference(NamedTuple):
    """`culprit` says in words what goes wrong, and `origins` has the operators in which that first shows."""

    culprit: str
    mismatch: Mismatch
    origins: Sequence[Origin] = ()
    path: Sequence[Frame] = ()

    def __str__(self) -> str:
        return f"{self.culprit}, for {', '.join(map(mention, self.origins))}" if self.origins else self.culprit


def first_difference(program: Program, arguments: Sequence[Array]) -> Difference | None:
    inputs = [*map(np.asarray, arguments), *values_of(program.model.slots)]
    reference = Reference(thaw(program.model.graph), inputs, may_lose_nan=has_attention(program.graph))
    return explain(program, reference, outputs_of(program, inputs[: len(arguments)]))


def values_of(slots: Sequence[Slot]) -> list[np.ndarray]:
    return [np.asarray(slot.values()) for slot in slots]


def outputs_of(program: Program, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Makes one ordinary call, on copies of all that it writes to. Returns its traced graph's outputs."""
    model = program.model
    copies = {slot.identity: Slot(np.array(slot.values(), order="C")) for slot in model.updates}
    arrays = [np.array(each, order="C") for each in arguments]
    results = program.with_state(State(), copies).run(arrays)
    written = [*(arrays[number] for number in model.written), *(copies[slot.identity].array for slot in model.updates)]
    return [*map(np.asarray, (*results, *written))]


def explain(program: Program, reference: Reference, actual: Sequence[np.ndarray]) -> Difference | None:
    """Takes the traced graph's reference, and the outputs of a call. A bad kernel need not show in those."""
    only_written = program.model.state[len(program.model.slots) :]
    stepped = first_bad_kernel(program, [*reference.inputs, *values_of(only_written)])
    if isinstance(stepped, BadKernel):
        names = " or ".join(kernel.name for kernel in stepped.kernels)
        nodes = [stepped.first] if stepped.first else _computing(stepped.node.attrs["body"].ordered())
        origins = list(dict.fromkeys(node.origin for node in nodes))
        culprit = f"the kernel {names} on {program.memory} differs from NumPy"
        return Difference(culprit, stepped.mismatch, origins, stepped.path)
    if not (mismatch := reference.mismatch(actual)):
        return None
    if not reference.mismatch(stepped):
        return Difference("each kernel is right by itself, so a call gives one of them the wrong memory", mismatch)
    found = first_bad_pass(reference, program.executable.target)
    return found or Difference("no pass or kernel is wrong by itself, but their errors add up", mismatch)


def first_bad_pass(reference: Reference, target: Target) -> Difference | None:
    graph, found = copy_of(reference.graph), list[Difference]()
    walks: list[_Sampler] = []

    def observe(name: str, graph: Graph) -> None:
        if found:
            return
        walks[:] = [*walks[-1:], walk := _Sampler()]
        if mismatch := reference.mismatch(walk.results(graph, reference.inputs)):
            origins = _first_changed(walks[0].samples, walk.samples, graph.outputs[mismatch.result])
            found.append(Difference(f"the pass {name!r} changes the result", mismatch, origins))

    run_passes(graph, {"traced": lambda graph: None} | passes_for(target), observe)
    return found[0] if found else None


class _Sampler(Walk):
    """It keeps a few elements of each value, from the first time that it is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.samples: dict[Value, np.ndarray] = {}

    def apply(self, node: Node, operands: Sequence[Item]) -> list[Item]:
        results = super().apply(node, operands)
        for value, item in zip(node.results, results, strict=True):
            if value not in self.samples:
                self.samples[value] = sample(item.array)
        return results


def _first_changed(before: dict[Value, np.ndarray], after: dict[Value, np.ndarray], output: Value) -> list[Origin]:
    """Of the values that a pass has kept, takes the first that has changed. Blames the new nodes just before that."""

    def has_changed(old: np.ndarray, new: np.ndarray) -> bool:
        return old.shape != new.shape or errors(new, old).max(initial=0) > tolerance(old)

    first = next((value for value in after if value in before and has_changed(before[value], after[value])), output)
    new = [each.node for each in first.node.operands if each in after and each not in before]
    return list(dict.fromkeys(node.origin for node in (_computing(new) if new and first in before else [first.node])))


def _computing(nodes: Sequence[Node]) -> Sequence[Node]:
    return [node for node in nodes if node.prim.kind is not Kind.VIEW] or nodes
