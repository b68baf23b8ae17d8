"""Puts probes where Cells give their results."""

from difflib import get_close_matches
from typing import Any

from ...frontend.cell import Cell
from ...frontend.files.networks import Network
from ...frontend.tensor import Tensor
from ...frontend.tracing.trace import active_trace
from ...frontend.trees import leaves
from ...ir.graph import Graph
from ...ir.primitives import regions
from ..main import UsageError
from .walk import PROBE


def instrument(model: Cell | Network) -> None:
    """Makes each call of a Cell below this one leave a probe in the trace, or names each node of a file."""
    if isinstance(model, Network):
        model.names_nodes = True
        return
    for path, cell in model.cells_and_names():
        if path and not any(hook.function is _record for hook in getattr(cell.construct, "hooks", ())):
            cell.register_forward_hook(_record)


def _record(cell: Cell, args: Any, result: Any) -> None:
    trace = active_trace()
    # `vmap` has no rule for a probe, and the gradient of a branch or loop would repeat it.
    if trace and not trace.mapping and not (trace.differentiating and trace.speculating):
        values = [trace.value_of(leaf) for leaf in leaves(result) if isinstance(leaf, Tensor)]
        trace.record_all(PROBE, values, name=trace.scope)


def probe_scope(graph: Graph, name: str) -> None:
    """Makes sure of probes for this Cell. A file does not say what a Cell returns, so they get all that leaves it."""
    nodes = [(region, node) for region in regions(graph) for node in region.ordered()]
    if any(node.prim is PROBE and node.attrs["name"] == name for _, node in nodes):
        return
    inside = {node for _, node in nodes if node.prim is not PROBE and name in _prefixes(node.origin.scope)}
    if not inside:
        known = list(dict.fromkeys(each for _, node in nodes for each in _prefixes(node.origin.scope)))
        near = ", ".join(map(repr, get_close_matches(name, known, 5) or known[:5]))
        hint = f"It has {near}." if near else "None has a name."
        raise UsageError(f"the model runs no Cell or node {name!r}. {hint}")
    own_bodies = {body for node in inside for body in node.bodies()}
    for region, node in nodes:
        if node in inside and node.operands and region not in own_bodies:
            for value in node.results:
                if any(user not in inside and user.prim is not PROBE for user in region.users(value)):
                    region.append(PROBE, [value], {"name": name}, node)


def _prefixes(scope: str) -> list[str]:
    """An ONNX node's name has slashes where a Cell's path has dots."""
    return [scope[:end] for end in range(1, len(scope) + 1) if scope[end : end + 1] in ("", ".", "/")]
