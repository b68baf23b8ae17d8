"""Makes each `update_slice` one strided write into the value that lies behind its views.

A write through a chain of views comes as a nest: each level reads a window, updates that, and writes it back. All but
the innermost write put back what was there, so that one alone is kept.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...ir.builder import Term
from ...ir.graph import Graph, Node, Value
from ...ir.primitives import CONST, DYNAMIC_SLICE, RESHAPE, SIZE, SLICE, TRANSPOSE, UPDATE_SLICE, UPDATE_STRIDED
from ...ir.primitives.windows import reach
from ...ir.sizes import divides, maximum, minimum
from ...ir.types import Shape
from .windows import lowest_position

MOST_VIEWS = 32  # in a chain that is followed, which keeps the pass linear


class _Start(NamedTuple):
    """A start from data. Clamped between 0 and its limit, it moves a window by that many times its scale."""

    value: Value
    limit: int
    scale: int


class _Layout(NamedTuple):
    """Where a view's elements lie among those of another value, in row-major order."""

    shape: Shape
    strides: Shape
    offset: int = 0
    starts: tuple[_Start, ...] = ()

    def key(self) -> Hashable:
        """The same for two that have the same elements in the same order, whatever their axes of size 1."""
        steps = tuple((size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size != 1)
        return steps, self.offset, frozenset(Counter(self.starts).items())


def merge_windows(graph: Graph) -> None:
    if updates := graph.ordered(UPDATE_SLICE):
        merger = _Merger(graph)
        for node in updates:
            merger.rewrite(node)


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.originals: dict[Value, Node] = {}  # the `update_slice` that a value has replaced
        # A call checks that each slice fits, so a write to the same window needs no clamp.
        self.fitting: set[tuple[int, ...]] = set()
        for node in graph.ordered(SLICE):
            starts, steps = node.attrs["starts"], node.attrs["steps"]
            self.fitting.update(zip(node.operands[0].shape, starts, node.result.shape, steps, strict=True))

    def rewrite(self, node: Node) -> None:
        base, update, *_ = node.operands
        if not update.type.size:
            return self.graph.replace(node, base)
        root, layout = _behind_views(base)
        window = self._window(node, layout)
        while inner := self._inner_write(update, root, window):
            update, window = inner
        values, limits, scales = zip(*window.starts, strict=True) if window.starts else ((), (), ())
        attrs = {"offset": window.offset, "strides": window.strides, "limits": limits, "scales": scales}
        result = self.graph.add(UPDATE_STRIDED, root, update, *values, like=node, **attrs)
        result = _viewed(Term(self.graph, node, result), layout).value
        self.graph.replace(node, result)
        self.originals[result] = node

    def _inner_write(self, update: Value, root: Value, window: _Layout) -> tuple[Value, _Layout] | None:
        """If the update is what the window holds already, but for another write: that one's update and window."""
        outer: list[Node] = []
        while update not in self.originals:
            if update.node.prim not in (RESHAPE, TRANSPOSE) or len(outer) == MOST_VIEWS:
                return None
            outer.append(update.node)
            update = update.node.operands[0]
        inner = self.originals[update]
        base = put_back = self._layout_in(root, inner.operands[0])
        for view in reversed(outer):
            put_back = put_back and self._through(view, put_back)
        if base and put_back and put_back.key() == window.key():
            return inner.operands[1], self._window(inner, base)
        return None

    def _layout_in(self, root: Value, value: Value) -> _Layout | None:
        views: list[Node] = []
        while value is not root:
            if value.node.prim not in (RESHAPE, TRANSPOSE, SLICE, DYNAMIC_SLICE) or len(views) == MOST_VIEWS:
                return None
            views.append(value.node)
            value = value.node.operands[0]
        layout = _dense(root.shape)
        for view in reversed(views):
            layout = layout and self._through(view, layout)
        return layout

    def _through(self, view: Node, layout: _Layout) -> _Layout | None:
        shape = view.result.shape
        if view.prim in (RESHAPE, TRANSPOSE):
            return _rearranged(view, layout)
        if view.prim is DYNAMIC_SLICE:
            axes = view.attrs["axes"]
            return self._narrowed(view, layout, shape, view.operands[1:], axes, [1] * len(axes))
        offset = sum(start * stride for start, stride in zip(view.attrs["starts"], layout.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(view.attrs["steps"], layout.strides, strict=True))
        return _Layout(shape, strides, layout.offset + offset, layout.starts)

    def _window(self, node: Node, base: _Layout) -> _Layout:
        _, update, *starts = node.operands
        return self._narrowed(node, base, update.shape, starts, node.attrs["axes"], node.attrs["steps"])

    def _narrowed(
        self,
        node: Node,
        base: _Layout,
        shape: Shape,
        starts: Sequence[Value],
        axes: Sequence[int],
        steps: Sequence[int],
    ) -> _Layout:
        offset, strides, moving = base.offset, list(base.strides), list(base.starts)
        for axis, start, step in zip(axes, starts, steps, strict=True):
            span = reach(shape[axis], step)
            limit, ahead = base.shape[axis] - span, 0 if step > 0 else span - 1
            if start.node.prim in (CONST, SIZE):
                first = start.node.attrs["value"].item() if start.node.prim is CONST else start.node.attrs["value"]
                if (base.shape[axis], first, shape[axis], step) not in self.fitting:
                    first = minimum(maximum(first - ahead, 0), limit) + ahead
            else:
                first = ahead
                if limit != 0:
                    moving.append(
                        _Start(lowest_position(Term(self.graph, node, start), span, step).value, limit, strides[axis])
                    )
            offset += first * strides[axis]
            strides[axis] *= step
        return _Layout(shape, tuple(strides), offset, tuple(moving))


def _dense(shape: Shape) -> _Layout:
    return _Layout(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def _behind_views(value: Value) -> tuple[Value, _Layout]:
    """The earliest value of which this one has all elements at fixed strides, and those strides."""
    views: list[Node] = []
    while value.node.prim in (RESHAPE, TRANSPOSE) and len(views) < MOST_VIEWS:
        views.append(value.node)
        value = value.node.operands[0]
    layout = _dense(value.shape)
    for view in reversed(views):
        if not (layout := _rearranged(view, layout)):
            value, layout = view.result, _dense(view.result.shape)
    return value, layout


def _viewed(x: Term, layout: _Layout) -> Term:
    """The view that has this layout, and all of the elements."""
    order, left, stride = [], [axis for axis, size in enumerate(layout.shape) if size != 1], 1
    while left:
        axis = next(axis for axis in left if layout.strides[axis] == stride)
        left.remove(axis)
        order.insert(0, axis)
        stride *= layout.shape[axis]
    if order != sorted(order):
        x = x.reshape([layout.shape[axis] for axis in order]).transpose([order.index(axis) for axis in sorted(order)])
    return x.reshape(layout.shape)


def _rearranged(view: Node, layout: _Layout) -> _Layout | None:
    """None for a reshape that no strides describe."""
    shape = view.result.shape
    if view.prim is TRANSPOSE:
        return layout._replace(shape=shape, strides=tuple(layout.strides[axis] for axis in view.attrs["axes"]))
    runs: list[tuple[int, int]] = []  # of elements that lie at one stride: how many, and that stride
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if size != 1:
            runs.append((runs.pop()[0] * size if runs and runs[-1][1] == size * stride else size, stride))
    strides: list[int] = []
    left, stride = 1, 1
    for size in reversed(shape):
        if size != 1 and left == 1 and runs:
            left, stride = runs.pop()
        if size == 0 or not divides(size, left):
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return layout._replace(shape=shape, strides=tuple(strides[::-1])) if left == 1 and not runs else None
