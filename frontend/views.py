"""Views: tensors that are a rearrangement of another tensor's elements, and share them.

A view is a chain of steps from its base. Each step can be read and written with pure primitives, which is how a trace
functionalizes it, and says where its elements lie in the base, which is how an eager call reaches them without a copy.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir import primitives as prims
from ..ir.conditions import Condition
from ..ir.errors import Origin
from ..ir.primitive import bind
from ..ir.primitives.movement import with_item
from ..ir.sizes import Size, Values, resolved
from ..ir.types import I64, Axes, DType, Shape, TensorType

Operand: TypeAlias = Any
"""What `bind` takes: an array, or in a trace a value of the graph."""


class Layout(NamedTuple):
    """Where a tensor's elements lie among those of its base, counted in elements.

    Each of the `shifts` is a tensor of one integer, which moves the offset by that many times the stride beside it.
    """

    shape: Shape
    strides: Shape
    offset: int = 0
    shifts: tuple[tuple[Any, int], ...] = ()

    @staticmethod
    @lru_cache(maxsize=1024)
    def row_major(shape: Shape) -> Layout:
        strides, stride = [], 1
        for size in reversed(shape):
            strides.append(stride)
            stride = stride * size
        return Layout(shape, tuple(strides[::-1]))

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected = expected * size
        return True

    def runs(self) -> list[tuple[int, int]]:
        """The length and the stride of each group of axes that could be one axis."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if runs and runs[-1][1] == size * stride:
                size = size * runs.pop()[0]
            runs.append((size, stride))
        return runs

    def start(self, number: Callable[[Any], int] = int) -> int:
        if not self.shifts:
            return self.offset
        return self.offset + sum(number(position) * stride for position, stride in self.shifts)


def _number(value: int) -> Operand:
    return bind(prims.SIZE, value=value) if isinstance(value, Size) else bind(prims.CONST, value=np.array(value, I64))


# The steps. `infer` checks one, `read` gives its elements of x, and `write` gives x with those replaced.


class Reshape(NamedTuple):
    shape: Shape

    def infer(self, x: TensorType) -> Any:
        return prims.RESHAPE.infer(x, shape=self.shape)

    def read(self, x: Operand) -> Operand:
        return bind(prims.RESHAPE, x, shape=self.shape)

    def write(self, x: Operand, new: Operand) -> Operand:
        return bind(prims.RESHAPE, new, shape=x.shape)

    def layout(self, parent: Layout, shape: Shape) -> Layout | None:
        """None where no strides can give it, as after most transposes. As in NumPy, the result is then a copy."""
        if parent.is_contiguous:
            return Layout(shape, Layout.row_major(shape).strides, parent.offset, parent.shifts)
        runs, strides, taken = parent.runs(), [], 1
        for size in reversed(shape):
            strides.append(runs[-1][1] * taken if runs else 1)
            taken = taken * size
            if len(runs) > 1 and taken == runs[-1][0]:
                runs.pop()
                taken = 1
        return None if len(runs) > 1 else parent._replace(shape=shape, strides=tuple(strides[::-1]))


class Contiguous(NamedTuple):
    """The same elements. It is a view only of what is contiguous already."""

    def infer(self, x: TensorType) -> Any:
        return x

    def read(self, x: Operand) -> Operand:
        return x

    def write(self, x: Operand, new: Operand) -> Operand:
        return new

    def layout(self, parent: Layout, shape: Shape) -> Layout | None:
        return parent if parent.is_contiguous else None


class Transpose(NamedTuple):
    axes: Axes

    def infer(self, x: TensorType) -> Any:
        return prims.TRANSPOSE.infer(x, axes=self.axes)

    def read(self, x: Operand) -> Operand:
        return bind(prims.TRANSPOSE, x, axes=self.axes)

    def write(self, x: Operand, new: Operand) -> Operand:
        return bind(prims.TRANSPOSE, new, axes=tuple(map(self.axes.index, range(len(self.axes)))))

    def layout(self, parent: Layout, shape: Shape) -> Layout:
        return parent._replace(shape=shape, strides=tuple(parent.strides[axis] for axis in self.axes))


class Slice(NamedTuple):
    starts: Shape
    sizes: Shape
    steps: Shape

    def infer(self, x: TensorType) -> Any:
        return prims.SLICE.infer(x, starts=self.starts, sizes=self.sizes, steps=self.steps)

    def read(self, x: Operand) -> Operand:
        return bind(prims.SLICE, x, starts=self.starts, sizes=self.sizes, steps=self.steps)

    def write(self, x: Operand, new: Operand) -> Operand:
        axes = tuple(axis for axis, whole in enumerate(x.shape) if self.sizes[axis] != whole or self.steps[axis] != 1)
        if not axes:
            return new
        starts = [_number(self.starts[axis]) for axis in axes]
        return bind(prims.UPDATE_SLICE, x, new, *starts, axes=axes, steps=tuple(self.steps[axis] for axis in axes))

    def layout(self, parent: Layout, shape: Shape) -> Layout:
        offset = parent.offset + sum(map(operator.mul, self.starts, parent.strides))
        return Layout(shape, tuple(map(operator.mul, self.steps, parent.strides)), offset, parent.shifts)


class Window(NamedTuple):
    """A slice whose `start` is a checked i64[] that nothing writes to: a Tensor, or an Operand in a read or write."""

    axis: int
    start: Any
    size: int

    def infer(self, x: TensorType) -> Any:
        return prims.DYNAMIC_SLICE.infer(x, TensorType(I64, ()), axes=(self.axis,), sizes=(self.size,))

    def read(self, x: Operand) -> Operand:
        return bind(prims.DYNAMIC_SLICE, x, self.start, axes=(self.axis,), sizes=(self.size,))

    def write(self, x: Operand, new: Operand) -> Operand:
        return bind(prims.UPDATE_SLICE, x, new, self.start, axes=(self.axis,), steps=(1,))

    def layout(self, parent: Layout, shape: Shape) -> Layout:
        return parent._replace(shape=shape, shifts=(*parent.shifts, (self.start, parent.strides[self.axis])))


class Broadcast(NamedTuple):
    """As in NumPy, such a view is read-only, so `write` is only for one that repeats nothing."""

    shape: Shape

    def infer(self, x: TensorType) -> Any:
        return prims.BROADCAST.infer(x, shape=self.shape)

    def read(self, x: Operand) -> Operand:
        return bind(prims.BROADCAST, x, shape=self.shape)

    def write(self, x: Operand, new: Operand) -> Operand:
        return bind(prims.RESHAPE, new, shape=x.shape)

    def layout(self, parent: Layout, shape: Shape) -> Layout:
        own = (0 if size == 1 else stride for size, stride in zip(parent.shape, parent.strides, strict=True))
        return parent._replace(shape=shape, strides=(0,) * (len(shape) - len(parent.shape)) + tuple(own))


class Diagonal(NamedTuple):
    """The diagonal of the last two axes, which both have this size."""

    size: int

    def infer(self, x: TensorType) -> Any:
        return TensorType(x.dtype, x.shape[:-1])

    def _positions(self) -> Operand:
        return bind(prims.IOTA, size=self.size)

    def read(self, x: Operand) -> Operand:
        flat = bind(prims.RESHAPE, x, shape=(*x.shape[:-2], math.prod(x.shape[-2:])))
        places = bind(prims.MUL, self._positions(), _number(self.size + 1))
        return bind(prims.GATHER, flat, places, axis=len(flat.shape) - 1)

    def write(self, x: Operand, new: Operand) -> Operand:
        rows = bind(prims.RESHAPE, self._positions(), shape=(self.size, 1))
        line = bind(prims.RESHAPE, new, shape=(*new.shape, 1))
        return bind(prims.SELECT, bind(prims.EQUAL, rows, self._positions()), line, x)

    def layout(self, parent: Layout, shape: Shape) -> Layout:
        return parent._replace(
            shape=shape, strides=with_item(parent.strides[:-1], len(shape) - 1, sum(parent.strides[-2:]))
        )


class Detach(NamedTuple):
    """The same elements, hidden from gradients: none comes back from a read, and a write leaves the base's as it is."""

    def infer(self, x: TensorType) -> Any:
        return x

    def read(self, x: Operand) -> Operand:
        return x if isinstance(x, np.ndarray) else bind(prims.WITH_GRADIENT, x, count=1, rule=None)

    def write(self, x: Operand, new: Operand) -> Operand:
        return new if isinstance(new, np.ndarray) else bind(prims.WITH_GRADIENT, new, x, count=1, rule=None)

    def layout(self, parent: Layout, shape: Shape) -> Layout:
        return parent


Step: TypeAlias = Reshape | Contiguous | Transpose | Slice | Window | Broadcast | Diagonal | Detach


def copy_conditions(parent: Layout, step: Step) -> list[Condition]:
    """For a step that has no layout: conditions on run-time sizes under which it has none in a call either."""
    runs, shape = parent.runs(), step.shape if type(step) is Reshape else ()
    ends = [math.prod(shape[axis:]) for axis in range(1, len(shape))]
    # Each is enough: a gap between two runs, which lies inside an axis of the result.
    reasons = [
        [(outer, 1), (size, 1), (jump, size * stride), *((math.prod(n for n, _ in runs[place:]), end) for end in ends)]
        for place, ((outer, jump), (size, stride)) in enumerate(itertools.pairwise(runs), 1)
    ]
    if type(step) is Contiguous:
        reasons.append([(each, 1) for each in runs[-1]])
    found = []
    for unequal in reasons:
        verdicts = {(each := Condition(a, "!=", b)): each.verdict_without_zero() for a, b in unequal}
        if False not in verdicts.values():
            found.append([each for each, verdict in verdicts.items() if verdict is None])
    return min(found, key=len, default=[Condition(math.prod(parent.shape), "==", 0)])


@dataclass(eq=False, repr=False)
class View:
    """What a Tensor holds in the place of an array, if its elements are those of `base`: a Tensor that is no view.

    `step` leads here from `parent`, or from the base if that is None. In a trace, `origin` says where it was taken.
    """

    base: Any
    base_shape: Shape
    parent: View | None
    step: Step
    dtype: DType
    layout: Layout
    is_read_only: bool
    origin: Origin | None = None

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def chain(self, until: Callable[[View], bool] = lambda _: False) -> list[View]:
        """The views on the way here from the base, or from just after the nearest for which `until` holds."""
        found, view = [], self
        while view and not until(view):
            found.append(view)
            view = view.parent
        return found[::-1]

    def steps(self) -> tuple[Step, ...]:
        return tuple(view.step for view in self.chain())

    def needs_strides(self) -> bool:
        """Whether its last step would be a copy of some layouts."""
        before = self.parent.shape if self.parent else self.base_shape
        return self.step.layout(Layout(before, (2,) * len(before)), self.shape) is None

    def resolve_sizes(self, values: Values) -> None:
        self.base_shape, self.step, self.layout = resolved((self.base_shape, self.step, self.layout), values)


def strided(array: np.ndarray, layout: Layout, start: int) -> np.ndarray:
    """NumPy's view of a base's contiguous array."""
    if 0 in layout.shape:
        return np.empty(layout.shape, array.dtype)
    size = array.itemsize
    return np.ndarray(layout.shape, array.dtype, array, start * size, [stride * size for stride in layout.strides])


def with_operands(steps: Sequence[Step], operand: Callable[[Any], Operand]) -> list[Step]:
    """The steps as `read` and `write` need them, with an operand in the place of each tensor."""
    return [step._replace(start=operand(step.start)) if isinstance(step, Window) else step for step in steps]


def read_through(x: Operand, steps: Sequence[Step]) -> Operand:
    for step in steps:
        x = step.read(x)
    return x


def write_through(x: Operand, steps: Sequence[Step], new: Operand) -> Operand:
    """x, with `new` in the place of the elements that the steps lead to."""
    parents = [x]
    for step in steps[:-1]:
        parents.append(step.read(parents[-1]))
    for step, parent in zip(reversed(steps), reversed(parents), strict=True):
        new = step.write(parent, new)
    return new
