"""Keeps a Program from running on a value that Python read from a tensor, once that tensor has changed.

The check is part of the graph, so it goes along into a file, a pickle or a GraphCell, and precedes every store.
"""

import networkx as nx
import numpy as np

from ...ir.errors import STALE_VALUE, TraceError
from ...ir.graph import Graph, Value
from ...ir.primitives import CHECK_INDEX, CONST
from ...ir.types import I64
from ..ops.arithmetic import equal, not_equal, select
from ..parameter import Parameter
from ..tensor import Tensor, apply, array_of, constant
from ..tracing.trace import Trace


def pin_values(trace: Trace, names: dict[int, str]) -> None:
    """Adds a check for each tensor that Python has read. `names` has those of buffers, by their ids."""
    for key, (tensor, origin) in list(trace.read_by_python.items()):
        name = tensor.name if isinstance(tensor, Parameter) else names.get(key, "a captured tensor")
        origin = origin._replace(operator=f"The value of {name}")
        if key in trace.writes:
            hint = "Use the tensor itself there. GRAPH_MODE can also run it, by tracing it on each call."
            raise TraceError("is read by Python and also assigned to, so one graph cannot follow it.", hint).at(origin)
        values, first = np.array(array_of(tensor)), trace.graph.now()
        with trace.active():
            _check(tensor, constant(values, values.dtype))
        for node in trace.graph.since(first):
            node.origin = origin


def _check(now: Tensor, then: Tensor) -> None:
    is_same = equal(now, then) | (not_equal(now, now) & not_equal(then, then))  # NaN stays NaN
    index = select(is_same.all(), constant(0, I64), constant(STALE_VALUE, I64))
    apply(CHECK_INDEX, index, constant(1, I64), from_end=False)


def pinned_inputs(graph: Graph) -> list[Value]:
    """Returns the inputs of a traced graph for which it has such a check."""
    codes = [node for node in graph.ordered(CONST) if np.array_equal(node.attrs["value"], STALE_VALUE)]
    checks = [node for code in codes for node in nx.descendants(graph, code) if node.prim is CHECK_INDEX]
    sources = set().union(*(nx.ancestors(graph, check) for check in checks))
    return [value for value in graph.inputs if value.node in sources]
