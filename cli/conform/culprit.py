"""Finds the first pass or kernel after which a program's values are no longer those of its traced graph."""

from collections.abc import Sequence

import numpy as np

from ...backends.build import make_executable, passes_for
from ...backends.program import Program
from ...backends.runtime.buffers import Array
from ...backends.runtime.executable import Target
from ...ir.graph import Graph, Node, Value
from ...ir.interpreter import evaluate, interpret
from ...ir.parser import thaw
from ...ir.primitives import CONTROL, FUSED, fused_nodes
from ...passes.pipeline import run_passes
from ...passes.planning.layout import memory_order
from ...passes.planning.memory import plan_memory
from ..explain import mention

# By a float's bytes, and relative to the largest element: loose enough for a sum in another order.
_TOLERANCES = {2: 2e-2, 4: 2e-4, 8: 1e-9}


def first_difference(program: Program, arguments: Sequence[Array]) -> str:
    """In words, or "" if every stage agrees."""
    inputs = [np.asarray(each) for each in (*arguments, *(slot.array for slot in program.model.slots))]
    target = program.executable.target
    try:
        return first_bad_pass(thaw(program.model.graph), inputs, target) or _first_bad_kernel(program, inputs)
    except Exception:  # the call itself raised, as for an index out of range; a search must not cost the result
        return ""


def first_bad_pass(graph: Graph, inputs: Sequence[np.ndarray], target: Target) -> str:
    expected = interpret(graph, inputs)
    for name, each in passes_for(target).items():
        run_passes(graph, {name: each})
        if not _agree(interpret(graph, inputs), expected):
            return f"the pass {name!r} changes the result"
    return ""


def _first_bad_kernel(program: Program, inputs: Sequence[np.ndarray]) -> str:
    """Runs the same kernels with all that they store as results, and repeats each with NumPy on what it really read."""

    def keep_everything(stage: str, graph: Graph) -> None:
        if stage == "plan_memory":  # the last: the verifier would refuse results that are not row-major
            stored = [value for node in graph.ordered(FUSED, *CONTROL) for value in node.results]
            graph.set_outputs(dict.fromkeys([*graph.outputs, *stored]))
            for node in graph.ordered(FUSED, *CONTROL):
                graph.set_attrs(node, in_place=())
            plan_memory(graph)

    graph, model = thaw(program.model.graph), program.model._replace(updates=(), written=())
    probe = Program.of(model, make_executable(graph, len(model.slots), program.executable.target, keep_everything))
    results = probe.run([np.array(each, order="C") for each in inputs[: len(inputs) - len(model.slots)]])
    values = dict(zip(graph.inputs, inputs, strict=True))
    values |= {value: _logical(value, np.asarray(raw)) for value, raw in zip(graph.outputs, results, strict=True)}
    for node in graph.ordered():
        expected = evaluate(node, [values[operand] for operand in node.operands])
        if not _agree([values.setdefault(*pair) for pair in zip(node.results, expected, strict=True)], expected):
            return f"{_name(probe, graph, node)} on {probe.memory} differs from NumPy, for {mention(node.origin)}"
    return ""


def _name(program: Program, graph: Graph, node: Node) -> str:
    nodes = fused_nodes(graph)
    names = [kernel.name for kernel in program.kernels if nodes[kernel.node] is node]
    return f"the kernel {' or '.join(names)}" if names else f"a kernel inside {node.prim.name!r}"


def _logical(value: Value, raw: np.ndarray) -> np.ndarray:
    order = memory_order(value)
    return raw.reshape([raw.shape[axis] for axis in order]).transpose(np.argsort(order))


def _agree(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    return all(map(_is_close, actual, expected))


def _is_close(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or want.dtype.kind in "biu":
        return np.array_equal(got, want)
    tolerance, scale = _TOLERANCES[np.real(want).dtype.itemsize], float(np.abs(want[np.isfinite(want)]).max(initial=0))
    return np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True)
