"""Rows, and how values enter and leave them.

A row holds an array or a dict for each column. A writable array belongs to its row alone: whatever the user's code
hands over is copied, and so is whatever it is handed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ..context import Placement
from ..conversions import check_dtype
from ..tensor import Tensor, wrap

Row = tuple[Any, ...]
METADATA = "_meta-"  # starts the name of a column that iterators leave out, until it is renamed


class FileContent(np.ndarray):
    """A file's bytes, with its path, so that a transform that fails on them can name it."""

    path = ""

    @classmethod
    def of(cls, data: Any, path: str) -> Self:
        content = np.frombuffer(data, np.uint8).view(cls)
        content.path = path
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        return FileContent.of, (self.tobytes(), self.path)


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def distinct_names(given: Any, what: str) -> list[str]:
    names = as_list(given)
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ArgumentTypeError(f"needs a name or a list of names as {what}, but got {given!r}.")
    if len(set(names)) < len(names):
        raise ArgumentError(f"needs {what} that differ, but got {', '.join(names)}.")
    return names


def _nested(leaf: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _nested(leaf, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_nested(leaf, each) for each in value)
    return leaf(value) if isinstance(value, np.ndarray | np.generic | Tensor | int | float | str | bytes) else value


def as_column(value: Any, convert: Callable[[Any], np.ndarray] = np.array) -> Any:
    """A dict keeps its structure, with arrays for its numbers and strings."""
    if type(value) is not np.ndarray and isinstance(value, Mapping):
        return _nested(convert, value)
    try:
        array = convert(value)
    except ValueError as error:
        raise ShapeError(f"cannot make an array of a column's value: {error}") from None
    if array.dtype.hasobject:
        array = np.array(array.tolist())  # pandas holds strings, and rows of mixed numbers, as objects
    if array.dtype.hasobject:
        raise ArgumentTypeError(f"needs arrays, numbers, strings or dicts in a row, but got {value!r:.80}.")
    return array


def as_row(values: Any, names: Sequence[str], convert: Callable[[Any], np.ndarray] = np.array) -> Row:
    """A tuple has a value for each column. So has a list, unless there is just one column."""
    if not isinstance(values, tuple) and not (isinstance(values, list) and len(names) > 1):
        values = (values,)
    if len(values) != len(names):
        raise ArgumentError(f"got {len(values)} values, for the columns {', '.join(names)}.")
    return tuple([as_column(value, convert) for value in values])


def private(value: Any) -> Any:
    """A copy that the user's code may change."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    return _nested(np.array, value) if isinstance(value, dict) else value


def _owned(value: Any) -> np.ndarray:
    return np.require(value, requirements=["C", "A", "W", "E"])


def _tensor(value: Any) -> Any:
    array = _owned(value)
    if array.dtype.kind in "SU":
        return array
    check_dtype(array, array)
    return wrap(Placement.memory.put(array))


def as_arrays(value: Any) -> Any:
    return _nested(_owned, value) if isinstance(value, dict) else _owned(value)


def as_tensors(value: Any) -> Any:
    """Strings stay in arrays."""
    return _nested(_tensor, value) if isinstance(value, dict) else _tensor(value)
