"""A scatter that writes to its tensor, which may be a view such as one layer's part of a cache."""

import math

from ....ir import primitives as prims
from ....ir.sizes import divides, symbols_in
from ....ir.types import I64
from ...tensor import Tensor, apply, apply_in_place, base_of, check_writable, constant, layout_of, steps_of
from ...tracing.trace import active_trace
from ...views import Detach, Layout, Slice, Window
from ..arguments import as_int


def scatter_in_place(x: Tensor, rows: Tensor, updates: Tensor, depth: int, op: str) -> None:
    """In a graph, a part of a tensor would be copied out and back. So its rows are found in the whole instead."""
    if not depth or not _is_part(x):
        apply_in_place(prims.SCATTER, x, rows, updates, depth=depth, op=op)
        return
    check_writable(x)
    prims.SCATTER.infer(x.ir_type, rows.ir_type, updates.ir_type, depth=depth, op=op)
    base, layout = base_of(x), layout_of(x)
    whole = base.ir_type
    inner = next(axis for axis in range(depth, x.ndim + 1) if _are_rows(layout, axis, whole.size))
    width = math.prod(layout.shape[inner:])
    places = _places(rows, layout, depth, inner, width)
    count = places.ir_type.size
    table = apply(
        prims.SCATTER,
        apply(prims.RESHAPE, base, shape=(whole.size // width, width)),
        apply(prims.RESHAPE, places, shape=(count,)),
        apply(prims.RESHAPE, updates, shape=(count, width)),
        depth=1,
        op=op,
    )
    base.assign(apply(prims.RESHAPE, table, shape=whole.shape))


def _is_part(x: Tensor) -> bool:
    """Whether a trace has it as a slice of a row-major tensor, of which only the first axis may vary in size."""
    kinds = set(map(type, steps_of(x)))
    if not active_trace() or kinds.isdisjoint((Slice, Window)) or Detach in kinds:
        return False
    layout = layout_of(x)
    is_fixed = not symbols_in((layout.shape[1:], layout.strides))
    return is_fixed and 0 not in layout.shape and layout_of(base_of(x)).is_contiguous


def _are_rows(layout: Layout, axis: int, total: int) -> bool:
    """Whether the axes from this one on are always a whole row of the base, if that is cut into rows of their size."""
    width = math.prod(layout.shape[axis:])
    steps = [stride for size, stride in zip(layout.shape[:axis], layout.strides, strict=False) if size != 1]
    steps += [stride for _, stride in layout.shifts]
    is_aligned = all(divides(width, each) for each in (total, layout.offset, *steps))
    return is_aligned and Layout(layout.shape[axis:], layout.strides[axis:]).is_contiguous


def _places(rows: Tensor, layout: Layout, depth: int, inner: int, width: int) -> Tensor:
    """The base's rows for each of the view's. The axes from `depth` to `inner` become further axes of the result."""
    places = constant(as_int(layout.offset // width, "offset"), I64)
    for start, stride in layout.shifts:
        places = places + start * constant(as_int(stride // width, "stride"), I64)
    for axis in reversed(range(1, depth)):
        size = constant(layout.shape[axis], I64)
        places = places + apply(prims.REM, rows, size) * (layout.strides[axis] // width)
        rows = apply(prims.DIV, rows, size)
    places = places + rows * (layout.strides[0] // width)
    for axis in range(depth, inner):
        places = places[..., None] + apply(prims.IOTA, size=layout.shape[axis]) * (layout.strides[axis] // width)
    return places
