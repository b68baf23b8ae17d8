"""Brings each `argsort` into the form that the target's kernel sorts: rows of integer keys.

Where only one end of an order is read, as in `topk`, the rest is not sorted. The CPU sorts int32 in whole vectors, so
it sorts keys of 64 bits twice, as in a radix sort: by their lower halves, and then by their upper ones.
"""

import math
from collections.abc import Callable

from ...ir.builder import Term
from ...ir.graph import Graph, Node
from ...ir.primitives import ARGSORT, COPY, FLOAT_BITS, GATHER, SLICE
from ...ir.primitives.movement import with_item
from ...ir.sizes import Size, at_most
from ...ir.types import FLOATS, I32, I64, U32, U64, computed_as, extremes

MOST_SELECTED = 1 << 16  # twice as many candidates must fit in a thread's workspace
SHORTEST_FILTERED = 128
FILTERED_SHARE = 8  # a row is at least so many times as long as what is selected from it


First = Callable[[Term, int], Term]
"""From rows of int32 or int64 keys and a count, gives that many positions from the start of each row's order."""


def lower_sorts(graph: Graph, first: First) -> None:
    for node in graph.ordered(ARGSORT):
        x, axis = Term(graph, node, node.operands[0]), node.attrs["axis"]
        if not node.result.type.size or x.shape[axis] == 1:
            graph.replace(node, x.constant(0, I64).broadcast(node.result.shape).value)
            continue
        user, count = _end_that_is_read(graph, node)
        lines = _as_integers(x).move_axes(axis, len(x.shape) - 1)
        keys = lines.reshape((math.prod(lines.shape[:-1]), length := lines.shape[-1]))
        keys = keys if axis == len(x.shape) - 1 else keys.apply(COPY)  # which turns whole tiles
        if count < 0:
            order = keys.constant(length - 1, I64) - first(~keys.flipped([1]), -count).flipped([1])
        else:
            order = first(keys, count or length)
        order = order.reshape((*lines.shape[:-1], order.shape[1])).move_axes(len(x.shape) - 1, axis).value
        if user:
            graph.rewrite(user, SLICE, [order], **user.attrs | {"starts": with_item(user.attrs["starts"], axis, 0)})
        else:
            graph.replace(node, order)


def _end_that_is_read(graph: Graph, node: Node) -> tuple[Node | None, int]:
    """The slice that reads it, if any, and the primitive's `count` for that end."""
    users, axis = graph.users(node.result), node.attrs["axis"]
    if "count" not in node.attrs and [user.prim for user in users] == [SLICE] and users[0].attrs["steps"][axis] == 1:
        start, count = users[0].attrs["starts"][axis], users[0].result.shape[axis]
        if not isinstance(count, Size) and count and start in (0, node.result.shape[axis] - count):
            return users[0], count if start == 0 else -count
    return None, node.attrs.get("count", 0)


def _as_integers(x: Term) -> Term:
    """int32 or int64 in the same order. Both zeros give 0, and every NaN gives the largest."""
    if x.dtype in FLOATS:
        x = x.cast(computed_as(x.dtype))
        bits = x.apply(FLOAT_BITS)
        lowest, highest = extremes(bits.dtype)
        return (lowest - bits).where(bits < 0, bits).where(x.equals(x), highest)
    keys = x.cast(I64 if x.dtype.itemsize == 8 else I32)
    return keys ^ extremes(keys.dtype)[0] if x.dtype in (U32, U64) else keys


def first_by_vectors(keys: Term, count: int, lanes: int) -> Term:
    """The CPU's `First`. `lanes` is the number of int64 in a vector."""
    length = keys.shape[1]
    is_few = not isinstance(count, Size) and count <= MOST_SELECTED
    if not is_few or at_most(length, max(SHORTEST_FILTERED, FILTERED_SHARE * count)):
        return _order(keys, lanes).along(1, 0, count)
    if keys.dtype == I32:
        return keys.apply(ARGSORT, axis=1, count=count)
    # Only the keys whose upper half is that of the last one to be chosen are in doubt. Their lower halves decide,
    # and the others get a number just outside the range of those.
    keys = keys.apply(COPY)
    upper, lower = _halves(keys)
    last = taken(upper, first_by_vectors(upper, count, lanes).along(1, count - 1, 1))
    lowest, highest = extremes(I32)
    certain = keys.constant(lowest - 1).where(upper < last, highest + 1)
    chosen = lower.cast(I64).where(upper.equals(last), certain).apply(ARGSORT, axis=1, count=count)
    return taken(chosen, _order(taken(keys, chosen), lanes))


def _order(keys: Term, lanes: int) -> Term:
    length = keys.shape[1]
    if length == 1:
        return keys.constant(0, I64).broadcast(keys.shape)
    if keys.dtype == I64:
        upper, lower = _halves(keys)
        by_lower = _order(lower, lanes)
        return taken(by_lower, _order(taken(upper, by_lower), lanes))
    width = lanes if isinstance(length, Size) else min(lanes, 1 << (length - 1).bit_length() - 1)
    padded = keys.pad_along(1, (0, -length % width), extremes(I32)[1])  # the sort is stable, so padding stays last
    return padded.apply(ARGSORT, axis=1).along(1, 0, length)


def _halves(keys: Term) -> tuple[Term, Term]:
    """The upper and the lower, each as int32 in the order in which it counts."""
    return ((keys & -(1 << 32)) / (1 << 32)).cast(I32), keys.cast(I32) ^ extremes(I32)[0]


def taken(x: Term, positions: Term) -> Term:
    """From each row of `x`, the elements that the same row of `positions` names."""
    offsets = positions + positions.positions(0) * x.shape[1]
    return x.reshape([math.prod(x.shape)]).apply(GATHER, offsets, axis=0)
