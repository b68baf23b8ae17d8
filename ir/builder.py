"""Arithmetic on a graph's values, for passes that write many nodes. A Python number takes the other operand's dtype."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import primitives as prims
from .graph import Graph, Node, Value
from .primitive import Primitive
from .primitives.movement import with_item
from .sizes import Size, at_most, maximum
from .types import DType, Shape


@dataclass(frozen=True)
class Term:
    """The nodes that it makes take their origin, and their place in the order, from `like`."""

    graph: Graph
    like: Any
    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def place(self) -> Node | None:
        """The node beside which its new nodes go, if they do not go at the end."""
        return self.like if isinstance(self.like, Node) else None

    def of(self, value: Value) -> Term:
        return Term(self.graph, self.like, value)

    def constant(self, number: Any, dtype: DType | None = None) -> Term:
        dtype = self.dtype if dtype is None else dtype
        if isinstance(number, Size):
            return self.of(self.graph.add(prims.SIZE, like=self.like, value=number)).cast(dtype)
        return self.of(self.graph.add(prims.CONST, like=self.like, value=np.array(number, dtype)))

    def apply(self, prim: Primitive, *others: Any, **attrs: Any) -> Term:
        """With this as the first operand."""
        values = [(each if isinstance(each, Term) else self.constant(each)).value for each in others]
        return self.of(self.graph.add(prim, self.value, *values, like=self.like, **attrs))

    def full(self, number: Any, shape: Sequence[int] | None = None) -> Term:
        return self.constant(number).broadcast(self.shape if shape is None else shape)

    def iota(self, size: int) -> Term:
        """Of just that size. The primitive's is `max(size, 0)` where a formula might be negative."""
        numbers = self.of(self.graph.add(prims.IOTA, like=self.like, size=size))
        return numbers if numbers.shape == (size,) else numbers.slice([0], [size])

    def where(self, mask: Term, otherwise: Any) -> Term:
        """This where the mask holds."""
        return mask.apply(prims.SELECT, self, otherwise if isinstance(otherwise, Term) else self.constant(otherwise))

    def cast(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else self.apply(prims.CAST, dtype=dtype)

    def reshape(self, shape: Sequence[int]) -> Term:
        return self if tuple(shape) == self.shape else self.apply(prims.RESHAPE, shape=tuple(shape))

    def broadcast(self, shape: Sequence[int]) -> Term:
        return self if tuple(shape) == self.shape else self.apply(prims.BROADCAST, shape=tuple(shape))

    def transpose(self, axes: Sequence[int]) -> Term:
        return self if list(axes) == sorted(axes) else self.apply(prims.TRANSPOSE, axes=tuple(axes))

    def move_axes(self, source: int, target: int, count: int = 1) -> Term:
        """The run of axes that starts at `source` then starts at `target`."""
        axes = [axis for axis in range(len(self.shape)) if not source <= axis < source + count]
        axes[target:target] = range(source, source + count)
        return self.transpose(axes)

    def slice(self, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int] = ()) -> Term:
        return self.apply(prims.SLICE, starts=tuple(starts), sizes=tuple(sizes), steps=tuple(steps or [1] * len(sizes)))

    def pad(self, padding: Sequence[tuple[int, int]], fill: Any = 0) -> Term:
        return self.apply(prims.PAD, fill, padding=tuple(padding)) if any(map(any, padding)) else self

    def reduce(self, axes: Sequence[int], op: str = "add", **attrs: bool) -> Term:
        return self.apply(prims.REDUCE, op=op, axes=tuple(axes), **attrs) if axes else self

    def along(self, axis: int, start: int, size: int) -> Term:
        """A slice of one axis."""
        return self.slice(with_item([0] * len(self.shape), axis, start), with_item(self.shape, axis, size))

    def pad_along(self, axis: int, widths: tuple[int, int], fill: Any = 0) -> Term:
        return self.pad(with_item([(0, 0)] * len(self.shape), axis, widths), fill)

    def shifted(self, axis: int, by: int, fill: Any) -> Term:
        """Each element that much further along the axis."""
        return self.pad_along(axis, (by, 0), fill).along(axis, 0, self.shape[axis])

    def flipped(self, axes: Sequence[int]) -> Term:
        starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(self.shape)]
        steps = [-1 if axis in axes else 1 for axis in range(len(starts))]
        return self.slice(starts, self.shape, steps) if axes else self

    def spread(self, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Term:
        """Zeros of this shape, with element i at `start + i * step`, wherever that is inside."""
        x = self.flipped([axis for axis, step in enumerate(steps) if step < 0])
        starts = [start + (n - 1) * min(step, 0) for start, n, step in zip(starts, x.shape, steps, strict=True)]
        for axis, step in enumerate(map(abs, steps)):
            if step > 1:
                apart = x.reshape((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])).pad_along(axis + 1, (0, step - 1))
                x = apart.reshape(with_item(x.shape, axis, x.shape[axis] * step))
        ends = [size - start - n for start, n, size in zip(starts, x.shape, shape, strict=True)]
        x = x.pad([(maximum(start, 0), maximum(end, 0)) for start, end in zip(starts, ends, strict=True)])
        fits = x.shape == tuple(shape) and all(at_most(0, start) for start in starts)
        return x if fits else x.slice([maximum(-start, 0) for start in starts], shape)

    def positions(self, axis: int) -> Term:
        """Those along one axis, in a shape that broadcasts with this one."""
        return self.iota(self.shape[axis]).reshape(with_item([1] * len(self.shape), axis, self.shape[axis]))

    def conjugate(self) -> Term:
        parts = self.apply(prims.AS_REAL)
        return (parts * parts.constant([1, -1])).apply(prims.AS_COMPLEX)

    def equals(self, other: Any) -> Term:
        return self.apply(prims.EQUAL, other)

    def __lt__(self, other: Any) -> Term:
        return self.apply(prims.LESS, other)

    def __gt__(self, other: Any) -> Term:
        return (other if isinstance(other, Term) else self.constant(other)) < self

    def __neg__(self) -> Term:
        return self.apply(prims.NEG)

    def __add__(self, other: Any) -> Term:
        return self.apply(prims.ADD, other)

    def __sub__(self, other: Any) -> Term:
        return self.apply(prims.SUB, other)

    def __rsub__(self, number: float) -> Term:
        return self.constant(number) - self

    def __mul__(self, other: Any) -> Term:
        return self.apply(prims.MUL, other)

    def __truediv__(self, other: Any) -> Term:
        return self.apply(prims.DIV, other)

    def __and__(self, other: Any) -> Term:
        return self.apply(prims.AND, other)

    def __or__(self, other: Any) -> Term:
        return self.apply(prims.OR, other)

    def __xor__(self, other: Any) -> Term:
        return self.apply(prims.XOR, other)

    def __invert__(self) -> Term:
        return self.apply(prims.NOT)

    def __matmul__(self, other: Term) -> Term:
        return self.apply(prims.MATMUL, other)


def terms(graph: Graph, like: Node | Any, values: Sequence[Value]) -> list[Term]:
    return [Term(graph, like, value) for value in values]
