"""Checks of a transform's arguments. Each returns the argument in its standard form."""

import math
from enum import Enum
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError
from ...dtype import Type

Member = TypeVar("Member", bound=Enum)
Interval = tuple[float, float]


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real):
        raise ArgumentTypeError(f"needs a number for `{name}`, but got {value!r}.")
    if not low <= float(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ArgumentError(f"needs `{name}` to be {bounds}, but got {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ArgumentError(f"needs `{name}` to be positive, but got {value!r}.")
    return float(value)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    if not isinstance(value, Integral):
        raise ArgumentTypeError(f"needs an int for `{name}`, but got {value!r}.")
    number(name, value, low, high)
    return int(value)


def probability(value: Any, name: str = "prob") -> float:
    return number(name, value, 0, 1)


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"needs a str for `{name}`, but got {value!r}.")
    return value


def sequence(name: str, value: Any, *lengths: int) -> tuple[Any, ...]:
    """Takes a list, tuple or vector that has one of the `lengths`, if any are given."""
    if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
        raise ArgumentTypeError(f"needs a list or tuple for `{name}`, but got {value!r}.")
    if lengths and len(value) not in lengths:
        raise ArgumentError(f"needs {' or '.join(map(str, lengths))} values for `{name}`, but got {value!r}.")
    return tuple(value)


def pair(name: str, value: Any, low: int = 1) -> tuple[int, int]:
    """Takes two ints, or one that stands for both."""
    first, second = (value, value) if isinstance(value, Real) else sequence(name, value, 2)
    return integer(name, first, low), integer(name, second, low)


def interval(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Interval:
    start, stop = (number(name, end, low, high) for end in sequence(name, value, 2))
    if start > stop:
        raise ArgumentError(f"needs `{name}` in the order (min, max), but got {value!r}.")
    return start, stop


def member(name: str, value: Any, kind: type[Member]) -> Member:
    if not isinstance(value, kind):
        example = f"{kind.__name__}.{next(iter(kind)).name}"
        raise ArgumentTypeError(f"needs a value such as {example} for `{name}`, but got {value!r}.")
    return value


def numeric_dtype(name: str, value: Any) -> np.dtype:
    """Takes MindSpore's, NumPy's or Python's name for a type of number."""
    if isinstance(value, Type):
        return np.dtype(value.numpy)
    try:
        dtype = np.dtype(value)
    except TypeError:
        dtype = np.dtype(object)
    if value is None or dtype.kind not in "biuf":
        raise ArgumentTypeError(f"needs a numeric dtype such as mindspore.float32 for `{name}`, but got {value!r}.")
    return dtype


def functions(name: str, value: Any) -> list[Any]:
    if not sequence(name, value):
        raise ArgumentError(f"needs at least one transform in `{name}`.")
    for position, function in enumerate(value):
        if isinstance(function, type) and hasattr(function, "parts"):
            raise ArgumentTypeError(f"got the class {function.__name__} in `{name}`.", f"Write {function.__name__}().")
        if not callable(function):
            raise ArgumentTypeError(f"needs callables in `{name}`, but item {position} is {function!r}.")
    return list(value)
