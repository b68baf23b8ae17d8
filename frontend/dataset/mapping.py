"""The work of `map` on one row."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.errors import CellcError, FileError, Origin
from ..origins import is_ours
from .operation import Operation
from .randomness import Key, keyed_for_row
from .rows import FileContent, Row, as_row, private


def is_built_in(operation: Any) -> bool:
    """A user's subclass of a transform may do anything, as may a callable of theirs inside one."""
    return _is_our_transform(operation) and all(map(is_built_in, operation.parts()))


def _is_our_transform(operation: Any) -> bool:
    return isinstance(operation, Operation) and is_ours({"__name__": type(operation).__module__})


def _flattened(operations: Iterable[Any]) -> Iterator[Any]:
    for operation in operations:
        steps = operation.steps() if _is_our_transform(operation) else [operation]
        yield from steps if len(steps) == 1 and steps[0] is operation else _flattened(steps)


def planned(operations: Iterable[Any]) -> list[Any]:
    """The operations, with compositions taken apart and neighbours fused."""
    plan: list[Any] = []
    for operation in _flattened(operations):
        if plan and is_built_in(plan[-1]) and is_built_in(operation) and (both := plan[-1].fused(operation)):
            plan[-1] = both
        else:
            plan.append(operation)
    return plan


class Columns:
    """Where the results go: in the places of the inputs if they are as many, or else first."""

    def __init__(self, names: Sequence[str], places: Sequence[int], outputs: Sequence[str]) -> None:
        self.places, self.outputs = places, outputs
        # A result that has the name of another column replaces it.
        self.others = [place for place, name in enumerate(names) if place not in places and name not in outputs]
        joined = [*outputs, *(names[place] for place in self.others)]
        self.order = list(range(len(joined)))
        if len(outputs) == len(places):
            self.order.sort(key=[*places, *self.others].__getitem__)
        self.names = [joined[place] for place in self.order]

    def merge(self, results: Row, row: Row) -> Row:
        joined = *results, *[row[place] for place in self.others]
        return tuple([joined[place] for place in self.order])


@dataclass
class Steps:
    """Some consecutive operations of a map. What passes between two such parts is the row and the values so far."""

    operations: Sequence[Any]
    keys: Sequence[Key | None]  # for each, the stream that it shares with its like on other columns
    columns: Columns
    origin: Origin
    is_first: bool
    is_last: bool

    def __post_init__(self) -> None:
        self.are_built_in = [is_built_in(operation) for operation in self.operations]

    def __call__(self, item: Any) -> Any:
        row, values = (item, None) if self.is_first else item
        inputs = [row[place] for place in self.columns.places]
        if values is None:
            values = tuple([np.asarray(each) if type(each) is FileContent else each for each in inputs])
        try:
            values = self._apply(values)
            if not self.is_last:
                return row, values
            convert = np.asarray if all(self.are_built_in) else np.array
            return self.columns.merge(as_row(values, self.columns.outputs, convert), row)
        except Exception as error:
            path = next((each.path for each in inputs if type(each) is FileContent), "")
            raise blamed(error, self.origin, path)  # noqa: B904

    def _apply(self, values: Any) -> Any:
        is_from_user = False
        for operation, key, is_pure in zip(self.operations, self.keys, self.are_built_in, strict=True):
            values = values if isinstance(values, tuple) else (values,)
            if is_from_user and isinstance(operation, Operation) and not operation.needs_pil:
                values = [np.asarray(each) if hasattr(each, "__array_interface__") else each for each in values]
            values = values if is_pure else map(private, values)
            values = keyed_for_row(key, operation, *values) if key else operation(*values)
            is_from_user = not isinstance(operation, Operation)
        return values


def blamed(error: Exception, origin: Origin, path: str = "") -> Exception:
    """Adds the line that made the stage, since a worker's frames do not have it, and the file that the row is from."""
    if not isinstance(error, CellcError):
        error.add_note(f"  {origin.operator} was called {origin.describe()}")
        if path:
            error.add_note(f"  The row is from {path}.")
        return error
    frames = traceback.walk_tb(error.__traceback__)
    if error.origin is None:
        error.at(origin)
    elif all(is_ours(frame.f_globals) or frame.f_globals is vars(contextlib) for frame, _ in frames):
        error.origin = origin._replace(operator=error.origin.operator)  # no code of the user's is closer
    if path and not isinstance(error, FileError):
        error.hint = f"The row is from {path}. {error.hint}".rstrip()
    return error
