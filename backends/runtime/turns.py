"""Orders the threads that use one slot. Updates are in place, so nobody may see one half done, or start another.

Each user joins one queue, and waits for those ahead of it that write what it uses or use what it writes. So readers
run side by side, nobody starves, and there is no order of locks to get wrong.
"""

import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Access(NamedTuple):
    """Identities of slots. `uses` includes `writes`."""

    uses: frozenset[int]
    writes: frozenset[int] = frozenset()

    def excludes(self, other: "Access") -> bool:
        return not (self.writes.isdisjoint(other.uses) and other.writes.isdisjoint(self.uses))


_queue: dict[threading.Lock, tuple[int, Access]] = {}  # by a lock that is held until that user is done


def in_turn(access: Access, function: Callable[..., T], *args: Any) -> T:
    busy = threading.Lock()
    with busy:
        try:
            _queue[busy] = threading.get_ident(), access
            if len(_queue) > 1:
                _wait(busy, access)
            return function(*args)
        finally:
            _queue.pop(busy, None)


def _wait(own: threading.Lock, access: Access) -> None:
    ahead = list(itertools.takewhile(lambda entry: entry[0] is not own, _queue.copy().items()))
    if any(thread == threading.get_ident() and busy.locked() for busy, (thread, _) in ahead):
        return  # this thread has its turn already, and others may be waiting for that to end
    for busy, (_, other) in ahead:
        if access.excludes(other):
            with busy:
                pass


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_queue.clear)  # the other threads are not in the child
