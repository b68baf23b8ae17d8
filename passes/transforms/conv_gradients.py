"""The two gradients of a convolution, which are convolutions too."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ...ir.builder import Term
from ...ir.primitives import CONCAT, CONV
from ...ir.primitives.movement import Padding, with_item
from ...ir.sizes import at_most, symbols_in
from ...ir.types import Shape


def reaches_of(window: Shape, dilations: Shape) -> list[int]:
    """How far a window's last tap is from its first."""
    return [(taps - 1) * gap for taps, gap in zip(window, dilations, strict=True)]


def seen_from_the_input(g: Term, space: Shape, window: Shape, strides: Shape, dilations: Shape, before: Shape) -> Term:
    """`g`, laid out so that a window without strides finds the results that each input went into, last first."""
    reaches = reaches_of(window, dilations)
    starts = [reach - width for reach, width in zip(reaches, before, strict=True)]
    return g.spread((0, 0, *starts), (1, 1, *strides), (*g.shape[:2], *map(sum, zip(space, reaches, strict=True))))


def conv_by_weight(
    g: Term, x: Term, window: Shape, *, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Term:
    """The batch takes the place of the channels, and `g` that of the filters."""
    axes = zip(reaches_of(window, dilations), reaches_of(g.shape[2:], strides), strict=True)
    (batch, channels), space = x.shape[:2], [sum(reaches) + 1 for reaches in axes]
    images = x.pad([(0, 0), (0, 0), *padding]).slice([0] * len(x.shape), (batch, channels, *space))
    if groups > 1:
        images = images.reshape((batch, groups, channels // groups, *space)).move_axes(1, 0)
        images = images.reshape((groups * batch, channels // groups, *space))
    geometry = {"strides": dilations, "padding": ((0, 0),) * len(window), "dilations": strides}
    return images.move_axes(1, 0).apply(CONV, g.move_axes(1, 0), groups=groups, **geometry).move_axes(1, 0)


def conv_by_input(
    g: Term, w: Term, space: Shape, *, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Term:
    (filters, channels), window, rank = w.shape[:2], w.shape[2:], len(space)
    if groups > 1:
        w = w.reshape((groups, filters // groups, channels, *window)).move_axes(2, 1)
        w = w.reshape((groups * channels, filters // groups, *window))
    mirrored = (w if groups > 1 else w.move_axes(1, 0)).flipped(range(2, 2 + rank))
    before = tuple(pair[0] for pair in padding)
    if max(strides) > 1 and max(dilations) == 1 and not symbols_in((window, before)):
        return _by_phases(g, mirrored, space, strides, before, groups)
    margins = tuple((n - a, n - b) for n, (a, b) in zip(reaches_of(window, dilations), padding, strict=True))
    if max(strides) > 1 or not all(at_most(0, width) for width in chain(*margins)):
        g, margins = seen_from_the_input(g, space, window, strides, dilations, before), ((0, 0),) * rank
    return g.apply(CONV, mirrored, strides=(1,) * rank, padding=margins, dilations=dilations, groups=groups)


class _Phases(NamedTuple):
    """Along one axis of the padded input, cut into runs of a stride: some places in a run that as many taps meet."""

    first: int
    number: int
    taps: int
    runs: tuple[int, int]  # the start and the end of those in which these places are no padding


def _runs(first: int, number: int, stride: int, before: int, size: int) -> tuple[int, int]:
    return -((first + number - 1 - before) // stride), (before + size - 1 - first) // stride + 1


def _phases(taps: int, stride: int, before: int, size: int) -> list[_Phases]:
    most, rest = -(-taps // stride), taps % stride
    found = []
    for first, number, count in [(0, rest, most), (rest, stride - rest, taps // stride)]:
        start, end = _runs(first, number, stride, before, size)
        if number and count:
            runs = (start, end) if at_most(start + 1, end) else _runs(0, stride, stride, before, size)
            found.append(_Phases(first, number, count, runs))
    return found


def _by_phases(g: Term, mirrored: Term, space: Shape, strides: Shape, before: Shape, groups: int) -> Term:
    """An input meets only the taps that are in phase with it, so each phase is a convolution without strides.

    Phases with as many taps are the filters of one convolution. No zeros are put between the elements of `g`.
    """
    rank, window, batch, channels = len(space), mirrored.shape[2:], g.shape[0], mirrored.shape[0]
    phases = list(map(_phases, window, strides, before, space))
    starts, ends = zip(*(_runs(0, n, n, *axis) for n, *axis in zip(strides, before, space, strict=True)), strict=True)
    lows = [start - each[0].taps + 1 for start, each in zip(starts, phases, strict=True)]
    sizes = (end - low for low, end in zip(lows, ends, strict=True))
    g = g.spread((0, 0, *(-low for low in lows)), (1,) * (2 + rank), (*g.shape[:2], *sizes))

    def convolved(chosen: Sequence[_Phases]) -> Term:
        """As [batch, channels, runs, phases, runs, phases...]."""
        corner = (each.runs[0] - each.taps + 1 - low for each, low in zip(chosen, lows, strict=True))
        part = g.slice((0, 0, *corner), (*g.shape[:2], *(end - start + n - 1 for _, _, n, (start, end) in chosen)))
        plain = {"strides": (1,) * rank, "padding": ((0, 0),) * rank, "dilations": (1,) * rank}
        sums = part.apply(CONV, _taps_of(mirrored, chosen, strides, groups), groups=groups, **plain)
        runs, numbers = sums.shape[2:], [each.number for each in chosen]
        if math.prod(numbers) > 1:
            sums = sums.reshape((batch, groups, *numbers, channels // groups, *runs))
            sums = sums.transpose((0, 1, 2 + rank, *chain(*((3 + rank + axis, 2 + axis) for axis in range(rank)))))
        sums = sums.reshape((batch, channels, *chain(*zip(runs, numbers, strict=True))))
        margins = ((each.runs[0] - a, b - each.runs[1]) for each, a, b in zip(chosen, starts, ends, strict=True))
        return sums.pad([(0, 0), (0, 0), *chain(*((margin, (0, 0)) for margin in margins))])

    def interleaved(chosen: Sequence[_Phases]) -> Term:
        if (axis := len(chosen)) == rank:
            return convolved(chosen)
        first, *others = (interleaved([*chosen, each]) for each in phases[axis])
        joined = first.apply(CONCAT, *others, axis=3 + 2 * axis) if others else first
        return joined.pad_along(3 + 2 * axis, (0, strides[axis] - joined.shape[3 + 2 * axis]))

    whole = interleaved([])
    whole = whole.reshape((batch, channels, *(count * n for count, n in zip(whole.shape[2::2], strides, strict=True))))
    return whole.slice(
        (0, 0, *(width % n for width, n in zip(before, strides, strict=True))), (batch, channels, *space)
    )


def _taps_of(w: Term, chosen: Sequence[_Phases], strides: Shape, groups: int) -> Term:
    """From mirrored weights, those of some phases. Each group's filters become [*phases, filters]."""
    axes = list(zip(chosen, w.shape[2:], strides, strict=True))
    if all(each.number == 1 for each in chosen):
        starts = ((size - 1 - each.first) % stride for each, size, stride in axes)
        return w.slice((0, 0, *starts), (*w.shape[:2], *(each.taps for each in chosen)), (1, 1, *strides))
    for axis, (each, size, stride) in reversed(list(enumerate(axes, 2))):
        length = each.taps * stride
        w = w.pad_along(axis, (stride, 0)).along(axis, size + stride - each.first - length, length)
        runs = w.reshape((groups, w.shape[0] // groups, *w.shape[1:axis], each.taps, stride, *w.shape[axis + 1 :]))
        taken = runs.flipped([axis + 2]).along(axis + 2, 0, each.number).move_axes(axis + 2, 1)
        w = taken.reshape((w.shape[0] * each.number, *with_item(w.shape, axis, each.taps)[1:]))
    return w
