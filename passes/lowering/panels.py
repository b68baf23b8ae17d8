"""The movements that store a value in the order in which a tile reads it."""

from collections.abc import Callable, Sequence

from ...ir.builder import Term
from ...ir.primitives import COPY, SLICE
from ...ir.types import DType

PanelWidth = Callable[[DType, int], int]
"""How many columns the target computes at once, given a product's dtype and columns."""

Interleave = Callable[[int], int]
"""How many steps of a sum one of the target's dot products takes, given the weights' bits. 16 stands for bfloat16."""

NARROWEST = 4  # below this many columns, or rows that share an unpacked operand, plain loops do as well
LINE = 16  # numbers in a cache line


def in_panels(x: Term, axis: int, width: int, depth: Sequence[int], inner: Sequence[int] = ()) -> Term:
    """`x`, stored as [*others, panel, *depth, width, *inner], where a panel is `width` steps along `axis`."""
    padded = x.pad_along(axis, (0, -x.shape[axis] % width))
    cut = padded.reshape((*x.shape[:axis], padded.shape[axis] // width, width, *x.shape[axis + 1 :]))
    innermost = [axis, *(a + (a > axis) for a in depth), axis + 1, *(a + (a > axis) for a in inner)]
    stored = stored_as(cut, [a for a in range(len(cut.shape)) if a not in innermost] + innermost).reshape(padded.shape)
    return stored if padded is x else stored.along(axis, 0, x.shape[axis])


def interleaved(x: Term, axis: int, width: int, depth: int, run: int) -> Term:
    """`in_panels`, where each column has a `run` of steps along the axis `depth` side by side."""
    if run == 1:
        return in_panels(x, axis, width, [depth])
    cut = x.reshape((*x.shape[:depth], x.shape[depth] // run, run, *x.shape[depth + 1 :]))
    return in_panels(cut, axis + (axis > depth), width, [depth], [depth + 1]).reshape(x.shape)


def packed_filters(w: Term, groups: int, width: int, channels_first: bool = False) -> Term:
    source = w.value.node
    if source.prim is SLICE and min(source.attrs["steps"]) > 0 and source.operands[0].shape[:2] == w.shape[:2]:
        whole = packed_filters(w.of(source.operands[0]), groups, width, channels_first)
        return whole.apply(SLICE, **source.attrs)  # the phases of a strided gradient share one packing
    taps = range(3, len(w.shape) + 1)
    grouped = w.reshape((groups, w.shape[0] // groups, *w.shape[1:]))
    return in_panels(grouped, 1, width, depth=[2, *taps] if channels_first else [*taps, 2]).reshape(w.shape)


def stored_as(x: Term, order: list[int]) -> Term:
    return x.transpose(order).apply(COPY).transpose([order.index(axis) for axis in range(len(order))])
