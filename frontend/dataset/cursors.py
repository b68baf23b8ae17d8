"""Passes over a source that is its own iterator, and so has just one position.

A second pass, such as the count for a `len` inside the training loop, would move that position under the first.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Self
from weakref import WeakValueDictionary

from ...ir.errors import UnsupportedError

_under_way: WeakValueDictionary[int, Cursor] = WeakValueDictionary()  # by the id of the source


class Cursor:
    """The newest pass has the source itself. One that it interrupts goes on with a copy."""

    def __init__(self, source: Iterator[Any]) -> None:
        if earlier := _under_way.pop(id(source), None):
            earlier._step_aside()
        self._items: Iterator[Any] | Exception = iter(source)
        if self._items is source:
            _under_way[id(source)] = self

    def _step_aside(self) -> None:
        try:
            self._items = copy.deepcopy(self._items)
        except Exception as error:  # which matters only if this pass is taken up again
            self._items = error.with_traceback(None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if isinstance(self._items, Exception):
            raise UnsupportedError(
                f"has had its source restarted in the middle of an epoch, and could not copy it: {self._items}.",
                "Ask for the dataset's size and shapes before the loop, or write __iter__ as a generator.",
            )
        return next(self._items)
