"""Other forms of `dynamic_slice` and `update_slice`: a strided write for kernels, and gathers and scatters."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...ir import primitives as prims
from ...ir.builder import Term, terms
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Primitive
from ...ir.primitives.windows import reach
from ...ir.sizes import maximum, minimum
from ...ir.types import Axes, Shape


def read_window(x: Term, shape: Shape, starts: Sequence[Term], axes: Axes, steps: Shape) -> Term:
    """The elements that an `update_slice` of this shape would replace."""
    spans = [reach(shape[axis], step) for axis, step in zip(axes, steps, strict=True)]
    lows = map(_lowest, starts, spans, steps)
    block = x.apply(prims.DYNAMIC_SLICE, *lows, axes=axes, sizes=tuple(spans))
    all_steps = _for_each_axis(axes, steps, len(shape), 1)
    firsts = [0 if step > 0 else size - 1 for size, step in zip(block.shape, all_steps, strict=True)]
    return block.slice(firsts, shape, all_steps)


def _for_each_axis(axes: Axes, items: Sequence[int], rank: int, default: int) -> list[int]:
    given = dict(zip(axes, items, strict=True))
    return [given.get(axis, default) for axis in range(rank)]


def _lowest(start: Term, span: int, step: int) -> Term:
    """A window that runs backward starts at its highest position."""
    return start if step > 0 else start.apply(prims.MAXIMUM, 0) - (span - 1)


def _positions(start: Term, count: int, step: int, size: int) -> Term:
    span = reach(count, step)
    low = _lowest(start, span, step).apply(prims.MAXIMUM, 0).apply(prims.MINIMUM, size - span)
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


class _Start(NamedTuple):
    value: Value
    limit: int
    scale: int


def merge_windows(graph: Graph) -> None:
    for node in graph.ordered(prims.UPDATE_SLICE):
        _to_strided(graph, node)


def _to_strided(graph: Graph, node: Node) -> None:
    x, update, *starts = terms(graph, node, node.operands)
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape))]
    offset, moving = 0, []
    for axis, start, step in zip(node.attrs["axes"], starts, node.attrs["steps"], strict=True):
        span = reach(update.shape[axis], step)
        limit = x.shape[axis] - span
        if start.value.node.prim in (prims.CONST, prims.SIZE):
            known = start.value.node.attrs["value"]
            known = known.item() if start.value.node.prim is prims.CONST else known
            offset += minimum(maximum(known if step > 0 else known - span + 1, 0), limit) * strides[axis]
        else:
            moving.append(_Start(_lowest(start, span, step).value, limit, strides[axis]))
        offset += 0 if step > 0 else (span - 1) * strides[axis]
        strides[axis] *= step
    values, limits, scales = zip(*moving, strict=True) if moving else ((), (), ())
    attrs = {"offset": offset, "strides": tuple(strides), "limits": limits, "scales": scales}
    graph.rewrite(node, prims.UPDATE_STRIDED, [x.value, update.value, *values], **attrs)
