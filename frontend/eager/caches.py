"""What eager mode has learned from the calls so far, which decides how later ones run."""

import weakref
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

OVERHEAD = 32  # of an entry for a graph, where sizes count nodes


class Cache(Generic[T]):
    """Forgets its oldest entries once the sizes of all pass its `room`. `get` is that of a dict."""

    def __init__(self, room: int) -> None:
        self._entries: dict[Hashable, T] = {}
        self._sizes: dict[Hashable, int] = {}
        self._room, self._used, self.get = room, 0, self._entries.get
        _caches.add(weakref.ref(self, _caches.discard))

    def put(self, key: Hashable, value: T, size: int = 1) -> T:
        self._used += size - self._sizes.get(key, 0)
        self._entries[key], self._sizes[key] = value, size
        if self._used > self._room:
            for oldest in list(self._sizes)[:-1][: len(self._sizes) // 2 + 1]:
                self._entries.pop(oldest, None)
                self._used -= self._sizes.pop(oldest, 0)
        return value

    def clear(self) -> None:
        self._entries.clear()
        self._sizes.clear()
        self._used = 0


_caches: set[weakref.ref[Cache[Any]]] = set()  # unlike a WeakSet, it can be copied while another thread adds to it


def forget_history() -> None:
    """After this, calls run as they would in a new process, and so round alike. Machine code is kept."""
    for reference in _caches.copy():
        if (cache := reference()) is not None:
            cache.clear()
