"""Reads the arguments that must be known while tracing: axes, sizes and options."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.conditions import Condition
from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError, UnsupportedError
from ...ir.sizes import Size
from ..tensor import Tensor
from ..tracing.symbolic_sizes import TracedSize
from ..tracing.trace import active_trace


def as_int(value: Any, what: str) -> int:
    """A size that is known only at run time stays one."""
    if isinstance(value, TracedSize | Size) and (trace := active_trace()):
        return trace.symbols.outer(trace.symbols.inner(value))
    if isinstance(value, bool) or not isinstance(value, int | np.integer | Tensor | TracedSize):
        raise ArgumentTypeError(f"needs whole numbers as its {what}, but got {value!r}.")
    return operator.index(value)


def as_size(value: Any, what: str) -> int:
    """For the arithmetic of `ir.sizes`, which decides nothing, and so restricts no sizes."""
    size = as_int(value, what)
    return size.symbols.inner(size) if isinstance(size, TracedSize) else size


def require_positive(size: int) -> None:
    """If it is a run-time size, a call in which it is less than 1 is refused."""
    if isinstance(size, TracedSize | Size) and (trace := active_trace()):
        trace.symbols.require(Condition(1, "<=", trace.symbols.inner(size)))


def as_ints(value: Any, what: str) -> tuple[int, ...]:
    """From a number, a sequence or a Tensor."""
    items = value.tolist() if isinstance(value, Tensor | np.ndarray) else value
    return tuple(as_int(item, what) for item in (items if isinstance(items, tuple | list | range) else [items]))


def unpacked(args: Sequence[Any]) -> Any:
    """`x.reshape(2, 3)` and `x.reshape((2, 3))` mean the same."""
    return args[0] if len(args) == 1 else args


def as_axis(x: Tensor, axis: Any, added: int = 0) -> int:
    """Counted from the front. `added` is the number of axes that the result has beyond those of x."""
    axis, rank = operator.index(as_int(axis, "axis")), x.ndim + added
    if not -rank <= axis < rank:
        raise ShapeError(f"got the axis {axis}, which is out of range for {x.ir_type}.")
    return axis % rank


def as_axes(x: Tensor, axes: Any) -> tuple[int, ...]:
    """None and () mean all. A tensor without axes accepts 0 and -1."""
    given = () if axes is None else as_ints(axes, "axes")
    if not given or (not x.ndim and given in ((0,), (-1,))):
        return tuple(range(x.ndim))
    return tuple(sorted(as_axis(x, axis) for axis in given))


def per_axis(value: Any, count: int, what: str) -> tuple[int, ...]:
    """A window's size, stride or dilation: one number, one for each spatial axis, or those after two ones."""
    sizes = as_ints(value, what)
    if len(sizes) == 1:
        sizes *= count
    elif len(sizes) == count + 2 and sizes[:2] == (1, 1):
        sizes = sizes[2:]
    if len(sizes) != count or min(sizes) < 1:
        raise ArgumentError(f"needs one positive number, or {count}, as its {what}, but got {value!r}.")
    return sizes


def positive(value: Any, what: str) -> int:
    if (number := as_int(value, what)) < 1:
        raise ArgumentError(f"needs a positive {what}, but got {value}.")
    return number


def one_of(value: Any, choices: Sequence[str], what: str) -> str:
    """Whatever its letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ArgumentError(f"needs a {what} of {', '.join(map(repr, choices))}, but got {value!r}.")
    return value.lower()


def only_default(**options: tuple[Any, Any]) -> None:
    """Each option is (given, supported)."""
    for name, (given, supported) in options.items():
        if given != supported:
            raise UnsupportedError(f"supports only {name}={supported!r}, but got {given!r}.")


def need_rank(x: Tensor, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise ShapeError(f"needs an input of {' or '.join(map(str, ranks))} axes, but got {x.ir_type}.")


def require(condition: bool, wanted: str) -> None:
    if not condition:
        raise ArgumentError(f"needs {wanted}.")


def need_shape(x: Tensor, shape: tuple[int | None, ...], what: str) -> None:
    """None stands for any size."""
    if x.ndim != len(shape) or any(size not in (None, own) for size, own in zip(shape, x.shape, strict=True)):
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        raise ShapeError(f"needs {what} of shape [{sizes}], but got {x.ir_type}.")
