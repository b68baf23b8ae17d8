"""Blocks of host memory that all Programs use again, for arenas and large results. Fresh ones would pay page faults.

A block may come back at any moment, on any thread, from the collector. So there is no lock, and each step is atomic.
"""

import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np

SPARE_BYTES = 1 << 28  # are kept at most, beyond twice what the largest call of a living Program needs


def size_class(size: int) -> int:
    """The size of the blocks that serve this one. There are four for each power of two."""
    return size + -size % (1 << max(size.bit_length() - 3, 12))


class Recycler:
    """The block that came back last is taken first, since it may still be in the cache."""

    def __init__(self, allocate: Callable[[int], np.ndarray]) -> None:
        self._allocate = allocate
        self._spares: OrderedDict[int, deque[np.ndarray]] = OrderedDict()  # by size, the longest unused first
        self._bytes, self._limit = 0, SPARE_BYTES
        self._lent: dict[int, tuple[object, np.ndarray]] = {}  # by the id of the weak reference in each
        self._needs: dict[object, int] = {}

    def take(self, size: int) -> np.ndarray:
        """For a `size_class`."""
        try:
            block = self._spares[size].pop()
        except LookupError:
            return self._allocate(size)
        self._bytes -= size
        return block

    def give_back(self, block: np.ndarray) -> None:
        size = len(block)
        try:
            self._spares.move_to_end(size)
        except KeyError:
            self._spares.setdefault(size, deque())
        self._spares[size].append(block)
        self._bytes += size
        if self._bytes > self._limit:
            self._trim()

    def lend(self, size: int, dtype: np.dtype, count: int, shape: tuple[int, ...]) -> np.ndarray:
        """An array whose block comes back by itself."""
        block = self.take(size)
        # Every view of this array has it as its base, so it dies only when the last of them has.
        array = np.frombuffer(block.data, dtype, count)
        reference = weakref.ref(array, self._returned)
        self._lent[id(reference)] = reference, block
        return array.reshape(shape)

    def _returned(self, reference: object) -> None:
        self.give_back(self._lent.pop(id(reference))[1])

    def expect(self, user: object, size: int) -> None:
        """For as long as `user` lives, there will be calls that need this many bytes."""
        if size > SPARE_BYTES // 8:
            self._needs[weakref.ref(user, self._forget)] = size
            self._trim()

    def _forget(self, user: object) -> None:
        del self._needs[user]
        self._trim()

    def _trim(self) -> None:
        self._limit = SPARE_BYTES + 2 * max([*self._needs.values()], default=0)
        sizes = [*self._spares]
        self._bytes = sum(size * len(self._spares[size]) for size in sizes)
        for size in sizes:
            with suppress(IndexError):
                while self._bytes > self._limit:
                    self._spares[size].popleft()
                    self._bytes -= size
