"""The undo log, which lets a call write into the caller's state although it may yet fail.

Before such a store, a `Save` step records what it will replace. If the call fails, the records are put back, the
latest first. Once they add up to a good part of the state, one snapshot of that stands in for all further ones.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...ir.sizes import maximum
from .buffers import Array

Place = tuple[bool, int, int, tuple[tuple[int, int], ...]]  # as in `executable`


class SavedWindow(NamedTuple):
    """Describes a record that has `repeats` windows of this shape, and that ends with an int64 offset for each.

    Strides and offsets count elements.
    """

    itemsize: int
    repeats: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Save(NamedTuple):
    """A step that records this many bytes at its second place: windows of the state at its first, or all of that."""

    size: int
    window: SavedWindow | None


class Record(NamedTuple):
    """`content` has the bytes that the Save found at its second place."""

    state: Place
    window: SavedWindow | None
    content: Array


Batch = Callable[[], Iterable[Record]]
"""Gives some records, the latest first. Only a call that fails pays for telling them apart."""

MOST_LOGGED = 0.25  # of the size of the state
LEAST_ROOM = 1024  # bytes that a record counts for, which bounds the time to put back very many small ones


def room_for(save: Save) -> int:
    return maximum(save.size + -save.size % 8, LEAST_ROOM)


class UndoLog:
    """One call's log. Ctrl-C may strike between any two lines that fill it, so a record may be in it twice.

    pending  the records that an executor still holds itself, or None once that has run the call to its end
    """

    def __init__(self, state: Mapping[Place, Array]) -> None:
        self._state, self._batches = state, list[Batch]()
        self._room = int(MOST_LOGGED * sum(array.nbytes for array in state.values()))
        self.pending: Callable[[], Iterable[Record] | None] = tuple
        self.has_snapshot = False

    def add_batch(self, batch: Batch, size: int) -> None:
        """For records that take this many bytes."""
        self._batches.append(batch)
        self._room -= size
        if self._room <= 0:
            self._take_snapshot()

    def save(self, action: Save, state: Place, source: Array) -> None:
        """Does the work of one step, given the bytes at its second place."""
        if room_for(action) < self._room:
            record = Record(state, action.window, source.copy())
            self.add_batch(lambda: [record], room_for(action))
        else:
            self._take_snapshot()

    def _take_snapshot(self) -> None:
        if not self.has_snapshot:
            snapshot = [Record(place, None, array.copy()) for place, array in self._state.items()]
            self._batches.append(lambda: snapshot)
            self._room, self.has_snapshot = 0, True

    def commit(self) -> None:
        """The call can no longer fail, and its further stores are not recorded."""
        self.pending = lambda: None

    def roll_back(self) -> bool:
        """Returns False, and does nothing, if the call has committed. State on a GPU comes to the host for this."""
        if (pending := self.pending()) is None:
            return False
        restored: dict[Place, np.ndarray] = {}
        for records in (pending, *(batch() for batch in reversed(self._batches))):
            for place, window, content in records:
                if place not in restored:
                    restored[place] = np.asarray(self._state[place])
                _put_back(as_bytes(restored[place]), window, as_bytes(np.asarray(content)))
        for place, array in restored.items():
            if not isinstance(self._state[place], np.ndarray):
                self._state[place][...] = array
        return True


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _put_back(state: np.ndarray, window: SavedWindow | None, content: np.ndarray) -> None:
    if window is None:
        state[...] = content
        return
    itemsize, count, shape, strides = window
    if min(count, state.size, *shape) <= 0:
        return
    element = np.dtype(f"u{itemsize}")
    old = content[: count * math.prod(shape) * itemsize].view(element).reshape(count, *shape)
    offsets = content[-8 * count :].view(np.int64)
    low, high = int(offsets.min()), int(offsets.max())
    steps = [each * itemsize for each in (1, *strides)]
    windows = np.ndarray((high - low + 1, *shape), element, state, low * itemsize, steps)  # one at every offset
    windows[offsets - low] = old
