"""What makes two calls able to share a compiled graph, and how a call's arguments enter a trace."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .dtype import Type
from .guards import items_of, same_items
from .parameter import Parameter
from .tensor import Tensor, array_of
from .trace import Trace
from .trees import is_mapping, is_sequence, map_items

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


class StandIns:
    """The arguments, with each distinct plain Tensor made an input of the graph, in the order of `describe`."""

    def __init__(self, trace: Trace, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._trace = trace
        self._entered: dict[int, Any] = {}  # by the id of the caller's object
        self._originals: dict[int, Any] = {}  # by the id of its stand-in
        self._copies: list[tuple[Any, tuple[Any, ...]]] = []  # each container's, with the items that it started with
        self.args = tuple(map(self._enter, argument_names(function, len(args)), args))
        self.kwargs = {name: self._enter(name, value) for name, value in kwargs.items()}

    def _enter(self, name: str, value: Any) -> Any:
        if id(value) in self._entered:
            return self._entered[id(value)]
        if is_mapping(value) or is_sequence(value):
            entered = map_items(partial(self._enter, name), value)
            self._copies.append((entered, items_of(entered)))
        elif isinstance(value, Tensor) and not isinstance(value, Parameter):
            entered = self._trace.add_argument(array_of(value), name)
        else:
            self._trace.watcher.watch(entered := value)
        self._entered[id(value)], self._originals[id(entered)] = entered, value
        return entered

    def write_back(self) -> bool:
        """Repeat on the caller's lists and dicts what the function did to their copies. False if it did nothing."""
        changed = [copy for copy, before in self._copies if not same_items(items_of(copy), before)]
        for copy in changed:
            original = self._originals[id(copy)]
            items = map_items(lambda item: self._originals.get(id(item), item), copy)
            original.clear()
            original.update(items) if is_mapping(copy) else original.extend(items)
        return bool(changed)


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
