"""Passes an operator's tensors to its graph in the cheapest form: Parameters as weights, and views as their bases."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...backends.runtime.buffers import Array
from ...ir.graph import Graph, inline
from ...ir.types import TensorType
from ..context import Placement
from ..jit.program_cache import Programs
from ..tensor import Tensor
from ..tracing.trace import Trace, Traced
from ..views import View, read_through
from .costs import estimate
from .plans import Plan, WeightedPlan, has_products

MOST_VIEWS = 16  # ways in which the operands of one signature are views, beyond which those are copied

Runner = Callable[[Sequence[Any]], list[Array]]
"""Takes the tensors, and returns a graph's outputs."""


def runner(graph: Graph, programs: Programs, when: str, tensors: Sequence[Tensor]) -> Runner:
    """For a graph that writes nothing, and tensors of the signature that these have."""
    plain, multiplies = _runner(graph, programs, when, tensors), has_products(graph)
    if when != "always" and estimate(graph).is_small:
        return plain
    by_views: dict[Hashable, Runner] = {}

    def is_followed(view: Any) -> bool:
        """Whether the graph should take this view's steps itself: to pack a weight, or to spare a copy."""
        if type(view) is not View or view.layout.shifts or view.base._strides:
            return False
        if (whole := view.base._data).shape != view.base_shape or whole.dtype != view.dtype:
            return False
        return (multiplies and view.base._has_slot) or not view.layout.is_contiguous

    def run(tensors: Sequence[Any]) -> list[Array]:
        views = {number: each._data for number, each in enumerate(tensors) if is_followed(each._data)}
        if not views:
            return plain(tensors)
        bases = [views[number].base if number in views else each for number, each in enumerate(tensors)]
        key = tuple([(number, type(view.base), view.base_shape, *_typed_steps(view)) for number, view in views.items()])
        if key not in by_views:
            if len(by_views) >= MOST_VIEWS:
                return plain(tensors)
            by_views[key] = _runner(_from_bases(graph, views), programs, when, bases)
        return by_views[key](bases)

    return run


def _typed_steps(view: View) -> list[Any]:
    """Steps of two kinds may be equal as tuples."""
    return [(type(each.step), each.step) for each in view.chain()]


def _from_bases(graph: Graph, views: dict[int, View]) -> Graph:
    trace, operands = Trace(None, reusable=False), []
    with trace.active():
        for number, value in enumerate(graph.inputs):
            view = views.get(number)
            base = trace.graph.add_input(TensorType(value.dtype, view.base_shape) if view else value.type, "x")
            operands.append(read_through(base, view.steps()) if view else base)
    trace.graph.set_outputs(inline(trace.graph, graph, operands))
    return trace.graph


def _runner(graph: Graph, programs: Programs, when: str, tensors: Sequence[Tensor]) -> Runner:
    parameters, memory = [number for number, each in enumerate(tensors) if each._has_slot], Placement.memory
    if not (parameters and has_products(graph)) or (when != "always" and estimate(graph).is_small):
        plan = Plan(Traced(graph, [], []), programs, when, parameters)
        return lambda tensors: plan.run([each._read(memory) for each in tensors])
    weighted = WeightedPlan(graph, programs, when, parameters)
    return lambda tensors: weighted.run([each._read(memory) for each in tensors], [tensors[n].slot for n in parameters])
