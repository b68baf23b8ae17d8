"""Each primitive's derivative.

A rule takes the result's gradient, the result, the operands and the attributes. It gives a function for each operand,
so that only the gradients that are wanted become nodes, or None where there is none. A gradient may still have the
axes along which its operand was broadcast.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir import primitives as prims
from ...ir.builder import Term
from ...ir.errors import UnsupportedError
from ...ir.primitive import Primitive
from ...ir.primitives.movement import Padding, with_item
from ...ir.sizes import at_most, maximum
from ...ir.types import COMPLEX, FLOATS, I32, I64, INTEGERS, Shape
from ..lowering.windows import read_window

Gradients = Sequence[Callable[[], Term] | None]
RULES: dict[Primitive, Callable[..., Gradients]] = {}


def rule(*primitives: Primitive) -> Callable[[Callable[..., Gradients]], Callable[..., Gradients]]:
    def register(function: Callable[..., Gradients]) -> Callable[..., Gradients]:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def _of_one(prim: Primitive, gradient: Callable[..., Term]) -> None:
    RULES[prim] = lambda *operands, **attrs: [lambda: gradient(*operands, **attrs)]


# Elementwise.

_of_one(prims.NEG, lambda g, y, x: -g)
_of_one(prims.ABS, lambda g, y, x: g * ((x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)))
_of_one(prims.SQRT, lambda g, y, x: g * 0.5 / y)
_of_one(prims.EXP, lambda g, y, x: g * y)
_of_one(prims.EXPM1, lambda g, y, x: g * x.apply(prims.EXP))
_of_one(prims.LOG, lambda g, y, x: g / x)
_of_one(prims.LOG1P, lambda g, y, x: g / (x + 1))
_of_one(prims.TANH, lambda g, y, x: g * (1 - y * y))
_of_one(prims.ERF, lambda g, y, x: g * (-x * x).apply(prims.EXP) * (2 / math.sqrt(math.pi)))
_of_one(prims.SIN, lambda g, y, x: g * x.apply(prims.COS))
_of_one(prims.COS, lambda g, y, x: -g * x.apply(prims.SIN))

rule(prims.ADD)(lambda g, y, a, b: [lambda: g, lambda: g])
rule(prims.SUB)(lambda g, y, a, b: [lambda: g, lambda: -g])
rule(prims.MUL)(lambda g, y, a, b: [lambda: g * b, lambda: g * a])
rule(prims.DIV)(lambda g, y, a, b: [lambda: g / b, lambda: -(g / b) * y])
rule(prims.REM)(lambda g, y, a, b: [lambda: g, lambda: g * ((y - a) / b)])
rule(prims.SCALE_SHIFT)(lambda g, y, x, scale, shift: [lambda: g * scale, lambda: g * x, lambda: g])
rule(prims.SELECT)(lambda g, y, mask, a, b: [None, lambda: g.where(mask, 0), lambda: g.constant(0).where(mask, g)])


@rule(prims.FLOOR, prims.CEIL, prims.TRUNC, prims.RINT, prims.NOT, prims.AND, prims.OR, prims.XOR)
@rule(prims.CHECK_INDEX, prims.ARGSORT)
def _in_steps(g: Term, y: Term, *operands: Term, **_: Any) -> Gradients:
    return [None] * len(operands)


@rule(prims.CAST)
def _cast(g: Term, y: Term, x: Term, *, dtype: Any) -> Gradients:
    if dtype in COMPLEX and x.dtype not in COMPLEX:
        g = g.apply(prims.AS_REAL).along(len(g.shape), 0, 1).reshape(g.shape)
    return [None if x.dtype in FLOATS and dtype in INTEGERS else lambda: g.cast(x.dtype)]


@rule(prims.POW)
def _power(g: Term, y: Term, a: Term, b: Term) -> Gradients:
    """At a zero base or exponent the formulas would give NaN for a slope that is 0."""
    by_base = lambda: g * b * a.apply(prims.POW, b.constant(1).where(b.equals(0), b - 1))  # noqa: E731
    by_exponent = lambda: g * y * a.constant(1).where(a.equals(0), a).apply(prims.LOG)  # noqa: E731
    return [by_base, by_exponent if a.dtype in FLOATS else None]


@rule(prims.MINIMUM, prims.MAXIMUM)
def _extreme(g: Term, y: Term, a: Term, b: Term) -> Gradients:
    """Floats that tie get half each. Of integers, the first gets all."""

    def share(own: Term, whole: bool) -> Term:
        tied = g * 0.5 if g.dtype in FLOATS else g if whole else g.constant(0)
        return tied.where(a.equals(b), g.where(own.equals(y), 0))

    return [lambda: share(a, True), lambda: share(b, False)]


# Movement.

_of_one(prims.RESHAPE, lambda g, y, x, shape: g.reshape(x.shape))
_of_one(prims.BROADCAST, lambda g, y, x, shape: g)
_of_one(prims.AS_REAL, lambda g, y, x: g.apply(prims.AS_COMPLEX))
_of_one(prims.AS_COMPLEX, lambda g, y, x: g.apply(prims.AS_REAL))
_of_one(prims.COPY, lambda g, y, x: g)
_of_one(prims.TRANSPOSE, lambda g, y, x, axes: g.apply(prims.TRANSPOSE, axes=tuple(map(axes.index, range(len(axes))))))
_of_one(prims.SLICE, lambda g, y, x, starts, sizes, steps: _spread(g, starts, steps, x.shape))


def _flipped(x: Term, axes: Sequence[int]) -> Term:
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape)]
    return x.slice(starts, x.shape, [-1 if axis in axes else 1 for axis in range(len(starts))]) if axes else x


def _spread(x: Term, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Term:
    """Zeros of this shape, with element i of x at `start + i * step`, wherever that is inside."""
    x = _flipped(x, [axis for axis, step in enumerate(steps) if step < 0])
    starts = [start + (n - 1) * min(step, 0) for start, n, step in zip(starts, x.shape, steps, strict=True)]
    for axis, step in enumerate(map(abs, steps)):
        if step > 1:
            apart = x.reshape((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
            apart = apart.pad(with_item([(0, 0)] * len(apart.shape), axis + 1, (0, step - 1)))
            x = apart.reshape(with_item(x.shape, axis, x.shape[axis] * step))
    ends = [size - start - n for start, n, size in zip(starts, x.shape, shape, strict=True)]
    x = x.pad([(maximum(start, 0), maximum(end, 0)) for start, end in zip(starts, ends, strict=True)])
    fits = x.shape == tuple(shape) and all(at_most(0, start) for start in starts)
    return x if fits else x.slice([maximum(-start, 0) for start in starts], shape)


@rule(prims.TILE)
def _tile(g: Term, y: Term, x: Term, *, multiples: Shape) -> Gradients:
    shape = [size for pair in zip(multiples, x.shape, strict=True) for size in pair]
    return [lambda: g.reshape(shape).reduce(range(0, len(shape), 2))]


@rule(prims.PAD)
def _pad(g: Term, y: Term, x: Term, fill: Term, *, padding: Padding) -> Gradients:
    return [lambda: g.slice([before for before, _ in padding], x.shape), lambda: g * x.full(0).pad(padding, 1)]


@rule(prims.CONCAT)
def _concat(g: Term, y: Term, *parts: Term, axis: int) -> Gradients:
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    corners = [with_item([0] * len(g.shape), axis, start) for start in starts]
    return [lambda c=corner, p=part: g.slice(c, p.shape) for corner, part in zip(corners, parts, strict=False)]


# Positions from data.


def _added_at(zeros: Term, rows: Term, updates: Term) -> Term:
    count = math.prod(rows.shape)
    return zeros.apply(
        prims.SCATTER, rows.reshape([count]), updates.reshape((count, *zeros.shape[1:])), depth=1, op="add"
    )


@rule(prims.GATHER)
def _gather(g: Term, y: Term, x: Term, indices: Term, *, axis: int) -> Gradients:
    def by_table() -> Term:
        zeros = x.full(0, (x.shape[axis], *x.shape[:axis], *x.shape[axis + 1 :]))
        return _added_at(zeros, indices, g.move_axes(axis, 0, len(indices.shape))).move_axes(0, axis)

    return [by_table, None]


@rule(prims.SCATTER)
def _scatter(g: Term, y: Term, base: Term, rows: Term, updates: Term, *, depth: int, op: str) -> Gradients:
    count = math.prod(base.shape[:depth])

    def landed() -> Term:
        return g.reshape((count, *base.shape[depth:])).apply(prims.GATHER, rows, axis=0)

    def survived() -> Term:
        numbers = rows.iota(rows.shape[0])
        last = numbers.full(0, [count]).apply(prims.SCATTER, rows, numbers, depth=1, op="set")
        won = last.apply(prims.GATHER, rows, axis=0).equals(numbers)
        return landed().where(won.reshape(won.shape + (1,) * (len(updates.shape) - 1)), 0)

    if op == "add":
        return [lambda: g, None, landed]
    if op != "set":
        raise UnsupportedError(f"has no gradient for a scatter by {op}.")
    return [lambda: g.apply(prims.SCATTER, rows, updates.full(0), depth=depth, op=op), None, survived]


@rule(prims.DYNAMIC_SLICE)
def _dynamic_slice(g: Term, y: Term, x: Term, *starts: Term, axes: Shape, sizes: Shape) -> Gradients:
    steps = (1,) * len(axes)
    return [lambda: x.full(0).apply(prims.UPDATE_SLICE, g, *starts, axes=axes, steps=steps), *[None] * len(starts)]


@rule(prims.UPDATE_SLICE)
def _update_slice(g: Term, y: Term, x: Term, update: Term, *starts: Term, axes: Shape, steps: Shape) -> Gradients:
    return [
        lambda: g.apply(prims.UPDATE_SLICE, update.full(0), *starts, axes=axes, steps=steps),
        lambda: read_window(g, update.shape, starts, axes, steps),
        *[None] * len(starts),
    ]


# Sums.


def _product_before(x: Term, axis: int) -> Term:
    return x.shifted(axis, 1, 1).apply(prims.SCAN, op="mul", axis=axis)


@rule(prims.REDUCE)
def _reduce(g: Term, y: Term, x: Term, *, op: str, axes: Shape) -> Gradients:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]

    def of_product() -> Term:
        """The product of the others is that of those before, times that of those after. Nothing is divided out."""
        order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
        moved, last = x.transpose(order), len(x.shape) - len(axes)
        lines = moved.reshape((*moved.shape[:last], math.prod(moved.shape[last:])))
        others = _product_before(lines, last) * _flipped(_product_before(_flipped(lines, [last]), last), [last])
        return g.reshape(kept) * others.reshape(moved.shape).transpose(np.argsort(order).tolist())

    def of_extreme() -> Term:
        """Ties share it."""
        is_best = x.equals(y.reshape(kept))
        return (g / is_best.cast(x.dtype).reduce(axes)).reshape(kept).where(is_best, 0)

    return [{"add": lambda: g.reshape(kept).broadcast(x.shape), "mul": of_product}.get(op, of_extreme)]


@rule(prims.SCAN)
def _scan(g: Term, y: Term, x: Term, *, op: str, axis: int) -> Gradients:
    def onward(terms: Term) -> Term:
        """The sum of each and all after it."""
        return _flipped(_flipped(terms, [axis]).apply(prims.SCAN, op="add", axis=axis), [axis])

    def of_product() -> Term:
        """Solves `total[i] = g[i] + x[i + 1] * total[i + 1]` by doubling. As a polynomial, it is exact to any order."""
        if not isinstance(size := x.shape[axis], int):
            return of_product_by_division()
        total, factor = _flipped(g, [axis]), _flipped(x, [axis]).shifted(axis, 1, 1)
        for level in range(max(size - 1, 0).bit_length()):
            reached = (factor * total.shifted(axis, 1 << level, 0)).where(x.positions(axis) > (1 << level) - 1, 0)
            total, factor = total + reached, factor * factor.shifted(axis, 1 << level, 1)
        return _product_before(x, axis) * _flipped(total, [axis])

    def of_product_by_division() -> Term:
        """For a length that varies. The first zero gets the products without it; so does the second, whose gradient
        is 0 but has a slope."""
        is_zero = x.equals(0)
        zeros = is_zero.cast(I64).apply(prims.SCAN, op="add", axis=axis)
        result = onward(g * y) / x.constant(1).where(is_zero, x)
        for is_it in (is_zero & zeros.equals(1), is_zero & zeros.equals(2)):
            without = x.constant(1).where(is_it, x).apply(prims.SCAN, op=op, axis=axis)
            result = onward(g * without).where(is_it, result)
        return result

    def of_extreme() -> Term:
        """Each result's goes to the latest element that equals it."""
        positions = x.iota(math.prod(x.shape)).reshape(x.shape)
        best = positions.where(x.equals(y), 0).apply(prims.SCAN, op="maximum", axis=axis)
        return _added_at(x.full(0, [math.prod(x.shape)]), best, g).reshape(x.shape)

    return [{"add": lambda: onward(g), "mul": of_product}.get(op, of_extreme)]


def _reaches(window: Shape, dilations: Shape) -> list[int]:
    return [(taps - 1) * gap for taps, gap in zip(window, dilations, strict=True)]


def _seen_from_the_input(g: Term, space: Shape, window: Shape, strides: Shape, dilations: Shape, before: Shape) -> Term:
    """`g`, laid out so that a window without strides finds the results that each input went into, last first."""
    reaches = _reaches(window, dilations)
    starts = [reach - width for reach, width in zip(reaches, before, strict=True)]
    return _spread(g, (0, 0, *starts), (1, 1, *strides), (*g.shape[:2], *map(sum, zip(space, reaches, strict=True))))


def _to_first_best(g: Term, y: Term, x: Term, window: Shape, strides: Shape, dilations: Shape) -> Term:
    """The first best element of each window gets it all. Each element asks the windows that it lies in.

    An axis is cut into runs of one stride. Such a window starts in the element's own run, or `back` runs earlier.
    """
    reaches = [reach + 1 for reach in _reaches(window, dilations)]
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


MAX_UNROLLED_TAPS = 27  # `_to_first_best` makes the faster kernels, but it has nodes for each tap


@rule(prims.POOL)
def _pool(g: Term, y: Term, x: Term, *, op: str, window: Shape, strides: Shape, dilations: Shape) -> Gradients:
    rank = len(window)

    def of_sum() -> Term:
        laid_out = _seen_from_the_input(g, x.shape[2:], window, strides, dilations, (0,) * rank)
        return laid_out.apply(prims.POOL, op=op, window=window, strides=(1,) * rank, dilations=dilations)

    if op == "mul":
        raise UnsupportedError("has no gradient for a pool by mul.")
    if op == "add":
        return [of_sum]
    if at_most(math.prod(window), MAX_UNROLLED_TAPS):
        return [lambda: _to_first_best(g, y, x, window, strides, dilations)]
    return [lambda: _to_first_best_by_axes(g, x, op, window, strides, dilations)]


@rule(prims.MATMUL)
def _matmul(g: Term, y: Term, a: Term, b: Term, **_: Any) -> Gradients:
    def transposed(x: Term) -> Term:
        return x.move_axes(len(x.shape) - 1, len(x.shape) - 2)

    def rows(x: Term) -> Term:
        """One product, rather than one for each of a batch and their sum."""
        return x.reshape((math.prod(x.shape[:-1]), x.shape[-1])) if len(b.shape) == 2 else x

    if b.value.node.prim is prims.TRANSPOSE:  # as a Dense layer's weight is, whose gradient then needs no transpose
        return [lambda: g @ transposed(b), lambda: transposed(transposed(rows(g)) @ rows(a))]
    return [lambda: g @ transposed(b), lambda: transposed(rows(a)) @ rows(g)]


@rule(prims.CONV)
def _conv(
    g: Term, y: Term, x: Term, w: Term, *, strides: Shape, padding: Padding, dilations: Shape, groups: int, **_: Any
) -> Gradients:
    """Both are convolutions too."""
    filters, channels, window, rank = w.shape[0], w.shape[1], w.shape[2:], len(strides)

    def by_input() -> Term:
        laid_out = _seen_from_the_input(g, x.shape[2:], window, strides, dilations, tuple(pair[0] for pair in padding))
        swapped = w.reshape((groups, filters // groups, *w.shape[1:])).move_axes(2, 1)
        mirrored = _flipped(swapped.reshape((groups * channels, filters // groups, *window)), range(2, 2 + rank))
        plain = {"strides": (1,) * rank, "padding": ((0, 0),) * rank}
        return laid_out.apply(prims.CONV, mirrored, dilations=dilations, groups=groups, **plain)

    def by_weight() -> Term:
        """The batch takes the place of the channels, and `g` that of the filters."""
        batch, space = x.shape[0], x.shape[2:]
        images = x.reshape((batch, groups, channels, *space)).move_axes(2, 0).move_axes(2, 1)
        images = images.reshape((channels, groups * batch, *space))
        sums = images.apply(
            prims.CONV, g.move_axes(1, 0), strides=dilations, padding=padding, dilations=strides, groups=groups
        )
        return sums.slice((0,) * (2 + rank), (channels, filters, *window)).move_axes(1, 0)

    return [by_input, by_weight]
