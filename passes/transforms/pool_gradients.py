"""The gradients of pools. Each element of the input gathers its own, so nothing is scattered."""

import functools
import itertools
import math

import numpy as np

from ...ir import primitives as prims
from ...ir.builder import Term
from ...ir.primitives.movement import with_item
from ...ir.sizes import at_most
from ...ir.types import I32, Shape
from .conv_gradients import reaches_of, seen_from_the_input

MAX_UNROLLED_TAPS = 27  # `_to_first_best` makes the faster kernels, but it has nodes for each tap


def sum_pool_by_input(g: Term, space: Shape, window: Shape, strides: Shape, dilations: Shape) -> Term:
    rank = len(window)
    if window == strides and max(dilations) == 1:  # each element lies in one window
        lead, counts = g.shape[:2], g.shape[2:]
        apart = g.reshape((*lead, *(size for count in counts for size in (count, 1))))
        repeated = apart.broadcast((*lead, *itertools.chain(*zip(counts, window, strict=True))))
        whole = repeated.reshape((*lead, *map(math.prod, zip(counts, window, strict=True))))
        return whole.spread((0,) * (2 + rank), (1,) * (2 + rank), (*lead, *space))
    laid_out = seen_from_the_input(g, space, window, strides, dilations, (0,) * rank)
    return laid_out.apply(prims.POOL, op="add", window=window, strides=(1,) * rank, dilations=dilations)


def extreme_pool_by_input(g: Term, y: Term, x: Term, op: str, window: Shape, strides: Shape, dilations: Shape) -> Term:
    if at_most(math.prod(window), MAX_UNROLLED_TAPS):
        return _to_first_best(g, y, x, window, strides, dilations)
    return _to_first_best_by_axes(g, x, op, window, strides, dilations)


def _to_first_best(g: Term, y: Term, x: Term, window: Shape, strides: Shape, dilations: Shape) -> Term:
    """The first best element of each window gets it all. Each element asks the windows that it lies in.

    An axis is cut into runs of one stride. Such a window starts in the element's own run, or `back` runs earlier.
    """
    reaches = [reach + 1 for reach in reaches_of(window, dilations)]
    overlaps = [-(-reach // stride) for reach, stride in zip(reaches, strides, strict=True)]
    codes = np.arange(math.prod(overlaps) * math.prod(strides), dtype=I32).reshape(np.multiply(overlaps, strides))
    *taps, last = itertools.product(*map(range, [0] * len(window), reaches, dilations))
    best = x.constant(codes[last], I32).broadcast(y.shape)
    for tap in reversed(taps):
        best = best.constant(codes[tap]).where(x.slice((0, 0, *tap), y.shape, (1, 1, *strides)).equals(y), best)
    runs = [-(-size // stride) for size, stride in zip(x.shape[2:], strides, strict=True)]

    def moved(each: Term, back: Shape) -> Term:
        padding = [(n, count - size) for n, count, size in zip(back, runs, y.shape[2:], strict=True)]
        whole = each.pad([(0, 0), (0, 0), *padding]).slice([0] * len(y.shape), (*y.shape[:2], *runs))
        return whole.reshape((*y.shape[:2], *(size for count in runs for size in (count, 1))))

    def share(back: Shape) -> Term:
        own = codes[*(slice(n * stride, (n + 1) * stride) for n, stride in zip(back, strides, strict=True))]
        is_best = moved(best, back).equals(own.reshape([size for stride in strides for size in (1, stride)]))
        return moved(g, back).where(is_best, 0)

    total = functools.reduce(Term.__add__, map(share, itertools.product(*map(range, overlaps))))
    whole = total.reshape((*x.shape[:2], *(count * stride for count, stride in zip(runs, strides, strict=True))))
    return whole.slice([0] * len(x.shape), x.shape)


def _to_first_best_along(g: Term, y: Term, x: Term, axis: int, taps: int, stride: int, gap: int) -> Term:
    """As `_to_first_best` for a window along one axis, but the taps and the windows asked are axes of their own."""
    count, size, last = y.shape[axis], x.shape[axis], len(x.shape) - 1
    g, y, x = (each.move_axes(axis, last) for each in (g, y, x))
    places = (x.iota(count) * stride).reshape((count, 1)) + x.iota(taps) * gap
    is_best = x.apply(prims.GATHER, places, axis=last).equals(y.reshape((*y.shape, 1)))
    best = places.where(is_best, places.along(1, taps - 1, 1)).reduce([last + 1], "minimum")

    own, overlaps = x.iota(size).reshape((size, 1)), (taps - 1) * gap // stride + 1
    latest = (own / stride).apply(prims.MINIMUM, count - 1)
    asked = latest - x.iota(count if at_most(count, overlaps) else overlaps)
    is_chosen = best.apply(prims.GATHER, asked, axis=last).equals(own) & (asked > -1)
    return g.apply(prims.GATHER, asked, axis=last).where(is_chosen, 0).reduce([last + 1]).move_axes(last, axis)


def _to_first_best_by_axes(g: Term, x: Term, op: str, window: Shape, strides: Shape, dilations: Shape) -> Term:
    """The pool is one along each axis, from the last. The first best element is the first in the first best row."""
    steps, ones = [], (1,) * len(window)
    for axis in reversed(range(len(window))):
        sizes = {"window": window[axis], "strides": strides[axis], "dilations": dilations[axis]}
        if (window[axis], strides[axis]) != (1, 1):
            y = x.apply(prims.POOL, op=op, **{name: with_item(ones, axis, size) for name, size in sizes.items()})
            steps.append((y, x, 2 + axis, *sizes.values()))
            x = y
    for step in reversed(steps):
        g = _to_first_best_along(g, *step)
    return g
