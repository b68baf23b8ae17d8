"""Writes a sort as a bitonic network, for a GPU or an export: each step compares every element with one partner.

Every step puts the smaller element first. A line of any length then needs no padding: a partner past its end is larger.
"""

import numpy as np

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node
from ...ir.types import FLOATS, I64, TensorType


def sort_in_loops(graph: Graph) -> None:
    for node in graph.ordered(prims.ARGSORT):
        _sort_in_a_loop(graph, node)


def _sort_in_a_loop(graph: Graph, node: Node) -> None:
    """A block is merged by a step whose mask is all its bits, then one for each bit below its highest."""
    keys, axis = Term(graph, node, node.operands[0]), node.attrs["axis"]
    body, number = Graph(), TensorType(I64, ())
    types = {"keys": keys.value.type, "order": node.result.type, "block": number, "mask": number}
    line, order, block, mask = terms(body, node.origin, [body.add_input(type, name) for name, type in types.items()])
    lines = _exchange(line, order, mask, axis)
    mask = (block / 4).where(mask.equals(block - 1), mask / 2)
    block = (block * 2).where(mask.equals(0), block)
    mask = (block - 1).where(mask.equals(0), mask)
    body.set_outputs(each.value for each in (block / 2 < keys.shape[axis], *lines, block, mask))
    order = keys.positions(axis).broadcast(keys.shape)
    start = keys.constant(True, np.dtype(bool)), keys, order, order.constant(2), order.constant(1)
    graph.replace(node, graph.append(prims.WHILE, [each.value for each in start], {"body": body}, node).results[1])


def sort_unrolled(keys: Term, axis: int) -> Term:
    """The order, for a framework without loops."""
    order = keys.positions(axis).broadcast(keys.shape)
    for level in range((keys.shape[axis] - 1).bit_length()):
        for mask in [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]:
            keys, order = _exchange(keys, order, order.constant(mask), axis)
    return order


def _exchange(keys: Term, order: Term, mask: Term, axis: int) -> list[Term]:
    """Equal keys are told apart by where they started, which makes the sort stable."""
    here, size = keys.positions(axis), keys.shape[axis]
    partner = (here ^ mask).where((here ^ mask) < size, here)
    other, other_order = (each.apply(prims.GATHER, partner.reshape([size]), axis=axis) for each in (keys, order))
    other_is_first = _before(other, keys) | (~_before(keys, other) & (other_order < order))
    swaps = other_is_first.equals(here < partner)
    return [other.where(swaps, keys), other_order.where(swaps, order)]


def _before(a: Term, b: Term) -> Term:
    return (a < b) | (a.equals(a) & ~b.equals(b)) if a.dtype in FLOATS else a < b
