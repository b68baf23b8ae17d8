"""Traces that serve one call, and run in parts as Python needs their values."""

from collections.abc import Callable
from typing import Any

from ...backends.runtime.random import drawing
from ...ir.errors import UnsupportedError
from ..context import GRAPH_MODE, PYNATIVE_MODE, settings
from ..eager.parts import Parts
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor, base_of
from ..tracing.trace import Trace, active_trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from .arguments import trace_call
from .program_cache import Programs


def finish_by_parts(trace: Trace, result: Any) -> Any:
    trace.finish_by_parts()

    def finished(leaf: Any) -> Any:
        if isinstance(leaf, Number):
            return leaf.item()
        if not isinstance(leaf, Tensor) or (tensor := trace.as_the_caller_has_it(leaf)) is leaf:
            return leaf
        return tensor.snapshot() if isinstance(base := base_of(tensor), Parameter) and base is not tensor else tensor

    is_same = all(finished(leaf) is leaf for leaf in leaves(result))  # then a list or a dict stays the same object
    result = result if is_same else map_leaves(finished, result)
    trace.unlink()
    return result


def run_once(function: Callable[[], Any], earlier: Trace | None = None) -> Any:
    """Trace a function that needs a graph, for this call alone, or go on with an earlier such trace."""
    if trace := active_trace():
        if earlier not in (None, trace):
            raise UnsupportedError("A function from vjp cannot be traced apart from that call.").at(user_origin())
        return function()
    trace = earlier or Trace(_parts[settings["mode"]].run, reusable=False)
    with drawing():
        return finish_by_parts(trace, trace_call(trace, function, (), {}))


_programs = Programs(run_once)
_parts = {mode: Parts(_programs, at_once=mode == GRAPH_MODE) for mode in (GRAPH_MODE, PYNATIVE_MODE)}
