"""What makes two calls able to share a compiled graph, and how a call's arguments enter a trace."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtype import Type
from .parameter import Parameter
from .tensor import Tensor, array_of
from .trace import Trace
from .trees import is_mapping, is_sequence, map_leaves

PLAIN_VALUES = (bool, int, float, str, bytes, type(None), type(...), np.generic, Type)


@dataclass(frozen=True, eq=False)
class _Identity:
    """Keeps the object alive, so that its id is not given to another."""

    target: Any

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target


def describe(values: Any, key: list[Hashable], arrays: dict[int, np.ndarray]) -> None:
    """Add each of `values` to a signature, and collect the arrays of their distinct tensors."""
    for value in values:
        if type(value) is Tensor or (isinstance(value, Tensor) and not isinstance(value, Parameter)):
            if id(value) in arrays:
                key.append(list(arrays).index(id(value)))
            else:
                array = value._data
                arrays[id(value)] = array if type(array) is np.ndarray else array_of(value)
                key += (array.dtype, array.shape)
        elif isinstance(value, PLAIN_VALUES):  # 1, 1.0 and True differ, as do 0.0 and -0.0
            key += (type(value), repr(value) if isinstance(value, float | np.generic) else value)
        elif is_sequence(value):
            key += (type(value), len(value))
            describe(value, key, arrays)
        elif is_mapping(value):
            key += (type(value), tuple(value))
            describe(value.values(), key, arrays)
        elif isinstance(value, np.ndarray):
            key += (np.ndarray, value.dtype, value.shape, value.tobytes())
        elif isinstance(value, slice):
            key += (slice, repr(value))
        else:
            key.append(_Identity(value))


def stand_ins(trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The arguments, with each distinct plain Tensor made an input of the graph, in the order of `describe`."""
    known: dict[int, Tensor] = {}

    def enter(name: str, tree: Any) -> Any:
        def stand_in(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or isinstance(leaf, Parameter):
                trace.guards.watch(leaf)
                return leaf
            if id(leaf) not in known:
                known[id(leaf)] = trace.add_argument(array_of(leaf), name)
            return known[id(leaf)]

        return map_leaves(stand_in, tree)

    positional = tuple(map(enter, argument_names(function, len(args)), args))
    return positional, {name: enter(name, tree) for name, tree in kwargs.items()}


def construct_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a Cell or its `__call__`, the method that names its arguments."""
    if getattr(function, "__name__", "__call__") != "__call__":
        return function
    return getattr(getattr(function, "__self__", function), "construct", function)


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(construct_of(function)).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "input")
    return (names + [f"{rest}{number}" for number in range(count)])[:count]
