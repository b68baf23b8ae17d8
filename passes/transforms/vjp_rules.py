"""Each primitive's derivative.

A rule takes the result's gradient, the result, the operands and the attributes. It gives a function for each operand,
so that only the gradients that are wanted become nodes, or None where there is none. A gradient may still have the
axes along which its operand was broadcast.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...ir import primitives as prims
from ...ir.builder import Term
from ...ir.errors import UnsupportedError
from ...ir.graph import Node
from ...ir.primitive import Primitive
from ...ir.primitives.movement import Padding, with_item
from ...ir.types import COMPLEX, FLOATS, I64, INTEGERS, Shape
from ..lowering.windows import read_window
from .conv_gradients import conv_by_input, conv_by_weight
from .pool_gradients import extreme_pool_by_input, sum_pool_by_input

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
_of_one(prims.SLICE, lambda g, y, x, starts, sizes, steps: g.spread(starts, steps, x.shape))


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
def _reduce(g: Term, y: Term, x: Term, *, op: str, axes: Shape, may_be_empty: bool = False) -> Gradients:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]

    def of_product() -> Term:
        """The product of the others is that of those before, times that of those after. Nothing is divided out."""
        order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
        moved, last = x.transpose(order), len(x.shape) - len(axes)
        lines = moved.reshape((*moved.shape[:last], math.prod(moved.shape[last:])))
        others = _product_before(lines, last) * _product_before(lines.flipped([last]), last).flipped([last])
        return g.reshape(kept) * others.reshape(moved.shape).transpose(np.argsort(order).tolist())

    def of_extreme() -> Term:
        """Ties share it."""
        is_best = x.equals(y.reshape(kept))
        return (g / is_best.cast(x.dtype).reduce(axes)).reshape(kept).where(is_best, 0)

    return [{"add": lambda: g.reshape(kept).broadcast(x.shape), "mul": of_product}.get(op, of_extreme)]


def lengths_of_products(nodes: Iterable[Node]) -> list[int]:
    """Those of running products. A third derivative is exact only where they are numbers."""
    found = []
    for node in nodes:
        if node.prim is prims.SCAN and node.attrs["op"] == "mul":
            found.append(node.result.shape[node.attrs["axis"]])
        found += lengths_of_products(itertools.chain(*node.bodies()))
    return found


@rule(prims.SCAN)
def _scan(g: Term, y: Term, x: Term, *, op: str, axis: int) -> Gradients:
    def onward(terms: Term) -> Term:
        """The sum of each and all after it."""
        return terms.flipped([axis]).apply(prims.SCAN, op="add", axis=axis).flipped([axis])

    def of_product() -> Term:
        """Solves `total[i] = g[i] + x[i + 1] * total[i + 1]` by doubling. As a polynomial, it is exact to any order."""
        if not isinstance(size := x.shape[axis], int):
            return of_product_by_division()
        total, factor = g.flipped([axis]), x.flipped([axis]).shifted(axis, 1, 1)
        for level in range(max(size - 1, 0).bit_length()):
            reached = (factor * total.shifted(axis, 1 << level, 0)).where(x.positions(axis) > (1 << level) - 1, 0)
            total, factor = total + reached, factor * factor.shifted(axis, 1 << level, 1)
        return _product_before(x, axis) * total.flipped([axis])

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


@rule(prims.POOL)
def _pool(g: Term, y: Term, x: Term, *, op: str, **geometry: Shape) -> Gradients:
    if op == "mul":
        raise UnsupportedError("has no gradient for a pool by mul.")
    if op == "add":
        return [lambda: sum_pool_by_input(g, x.shape[2:], **geometry)]
    return [lambda: extreme_pool_by_input(g, y, x, op, **geometry)]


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
def _conv(g: Term, y: Term, x: Term, w: Term, *, panel: int = 0, **attrs: Any) -> Gradients:
    return [lambda: conv_by_input(g, w, x.shape[2:], **attrs), lambda: conv_by_weight(g, x, w.shape[2:], **attrs)]
