"""Computes only those rows of a product that something reads, as in `lm_head(hidden)[:, -1]`.

A slice moves up through every node that works on each position of its axis alone, as the `element` rules tell.
"""

from typing import NamedTuple

from ...ir.builder import Term
from ...ir.graph import Graph, Node, Value
from ...ir.index import index_of, span
from ...ir.primitive import Kind
from ...ir.primitives import BROADCAST, RESHAPE, SLICE, TILE
from ...ir.primitives.movement import with_item
from ...ir.sizes import at_most, size_hint
from ..lowering.hoist_weights import steady_values
from ..planning.fusion import operand_reads

_SHAPES = {RESHAPE: "shape", BROADCAST: "shape", SLICE: "sizes"}  # the attribute that has the result's
_KINDS = (Kind.VIEW, Kind.MAP, Kind.REDUCTION, Kind.CONTRACTION)


class _Window(NamedTuple):
    axis: int
    start: int
    size: int


def skip_unread_rows(graph: Graph) -> None:
    if not any(map(_window_of, graph.ordered(SLICE))):
        return
    order, steady = graph.ordered(), steady_values(graph)
    read: dict[Node, dict[Value, _Window]] = {}  # of each node's operands, those of which it needs just a window
    needed: dict[Node, _Window] = {}
    for node in reversed(order):
        if node.prim.kind not in _KINDS or node.has_effect or node.bodies() or node.result in steady:
            continue
        windows = {read.get(user, {}).get(node.result) for user in graph.users(node.result)}
        window = windows.pop() if len(windows) == 1 else None
        if window and (operands := _operand_windows(node, window)):
            if node.prim.kind is not Kind.CONTRACTION or steady.isdisjoint(operands):  # a packed weight stays whole
                read[node], needed[node] = operands, window
        elif node.prim is SLICE and (window := _window_of(node)):
            read[node] = {node.operands[0]: window}

    # Fusion skips what nobody reads of the other nodes, so only products, and what follows them, change.
    parts: dict[Value, Value] = {}
    slices: dict[Node, Value] = {}
    for node in filter(read.__contains__, order):
        if node.prim.kind is Kind.CONTRACTION or not parts.keys().isdisjoint(read[node]):
            if node in needed:
                parts[node.result] = _narrowed(graph, node, needed[node], read[node], parts)
            else:
                ((whole, window),) = read[node].items()
                attrs = node.attrs | {"starts": with_item(node.attrs["starts"], window.axis, 0)}
                slices[node] = graph.add(SLICE, parts[whole], like=node, **attrs)
    for node, value in slices.items():
        graph.replace(node, value)


def _window_of(node: Node) -> _Window | None:
    """The first axis of which a slice takes no more than half."""
    sizes = zip(node.operands[0].shape, node.attrs["starts"], node.result.shape, node.attrs["steps"], strict=True)
    for axis, (whole, start, size, step) in enumerate(sizes):
        if step == 1 and at_most(1, size) and 2 * size_hint(size) <= size_hint(whole):
            return _Window(axis, start, size)
    return None


def _operand_windows(node: Node, window: _Window) -> dict[Value, _Window]:
    """Empty if a position on the window's axis depends on others."""
    at, size = span("i", node.result.shape), node.result.shape[window.axis]
    if node.prim is TILE or not node.result.type.size:
        return {}
    (var,) = at[window.axis].vars
    axes: dict[Value, list[int]] = {}
    for operand, position in operand_reads(node, at):
        found = [axis for axis, index in enumerate(position) if var in index.vars]
        is_plain = all(position[axis] == index_of(var) and operand.shape[axis] == size for axis in found)
        if not is_plain or len(found) > 1 or axes.setdefault(operand, found) != found:
            return {}
    if axes.keys() != set(node.operands):
        return {}
    return {operand: window._replace(axis=found[0]) for operand, found in axes.items() if found}


def _narrowed(
    graph: Graph, node: Node, window: _Window, read: dict[Value, _Window], parts: dict[Value, Value]
) -> Value:
    operands = [
        each if each not in read else parts.get(each) or Term(graph, node, each).along(*read[each]).value
        for each in node.operands
    ]
    shape = {_SHAPES[node.prim]: with_item(node.result.shape, window.axis, window.size)} if node.prim in _SHAPES else {}
    return graph.add(node.prim, *operands, like=node, **node.attrs | shape)
