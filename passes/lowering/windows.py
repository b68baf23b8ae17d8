"""`dynamic_slice` and `update_slice` in terms of other primitives, for gradients, `vmap` and export."""

import math
from collections.abc import Callable, Sequence

from ...ir import primitives as prims
from ...ir.builder import Term
from ...ir.primitive import Primitive
from ...ir.primitives.windows import reach
from ...ir.types import Axes, Shape


def read_window(x: Term, shape: Shape, starts: Sequence[Term], axes: Axes, steps: Shape) -> Term:
    """The elements that an `update_slice` of this shape would replace."""
    spans = [reach(shape[axis], step) for axis, step in zip(axes, steps, strict=True)]
    lows = map(lowest_position, starts, spans, steps)
    block = x.apply(prims.DYNAMIC_SLICE, *lows, axes=axes, sizes=tuple(spans))
    all_steps = _for_each_axis(axes, steps, len(shape), 1)
    firsts = [0 if step > 0 else size - 1 for size, step in zip(block.shape, all_steps, strict=True)]
    return block.slice(firsts, shape, all_steps)


def _for_each_axis(axes: Axes, items: Sequence[int], rank: int, default: int) -> list[int]:
    given = dict(zip(axes, items, strict=True))
    return [given.get(axis, default) for axis in range(rank)]


def lowest_position(start: Term, span: int, step: int) -> Term:
    """A window that runs backward starts at its highest position."""
    return start if step > 0 else start.apply(prims.MAXIMUM, 0) - (span - 1)


def _positions(start: Term, count: int, step: int, size: int) -> Term:
    span = reach(count, step)
    low = lowest_position(start, span, step).apply(prims.MAXIMUM, 0).apply(prims.MINIMUM, size - span)
    return low.iota(count) * step + (low if step > 0 else low + (span - 1))


def slice_by_gathers(x: Term, *starts: Term, axes: Axes, sizes: Shape) -> Term:
    for axis, start, size in zip(axes, starts, sizes, strict=True):
        x = x.apply(prims.GATHER, _positions(start, size, 1, x.shape[axis]), axis=axis)
    return x


def update_by_scatter(x: Term, update: Term, *starts: Term, axes: Axes, steps: Shape) -> Term:
    """The axes that the window does not fill go first, and count the scatter's rows."""
    along = {
        axis: _positions(start, update.shape[axis], step, x.shape[axis])
        for axis, start, step in zip(axes, starts, steps, strict=True)
    }
    along |= {axis: x.iota(n) for axis, n in enumerate(update.shape) if axis not in along and n != x.shape[axis]}
    if not along:
        return update
    cut, *rest = leading = sorted(along)
    rows = along[cut]
    for axis in rest:
        rows = rows.reshape((*rows.shape, 1)) * x.shape[axis] + along[axis]
    order = [*leading, *(axis for axis in range(len(x.shape)) if axis not in along)]
    count, table = math.prod(rows.shape), x.transpose(order)
    updates = update.transpose(order).reshape((count, *table.shape[len(leading) :]))
    result = table.apply(prims.SCATTER, rows.reshape([count]), updates, depth=len(leading), op="set")
    return result.transpose([order.index(axis) for axis in range(len(order))])


BY_POSITIONS: dict[Primitive, Callable[..., Term]] = {
    prims.DYNAMIC_SLICE: slice_by_gathers,
    prims.UPDATE_SLICE: update_by_scatter,
}
