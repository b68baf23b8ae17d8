"""Writes a sort as a bitonic network, for an export: each step compares every element with one partner.

Every step puts the smaller element first. A line of any length then needs no padding: a partner past its end is larger.
"""

from ...ir import primitives as prims
from ...ir.builder import Term
from ...ir.types import FLOATS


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
