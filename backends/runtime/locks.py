"""Keeps threads, `fork` and Ctrl-C out of each other's way while Numba or LLVM is at work."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..llvm import binding

_compiler = threading.RLock()


@contextmanager
def using_compiler() -> Iterator[None]:
    """For one kernel at a time. Other threads, a fork and the first Ctrl-C wait until it is done.

    None of them may cut in: Numba cannot be imported again once that has been interrupted, and llvmlite would free
    twice what LLVM had just taken over.
    """
    with _compiler, interrupt_deferred():
        yield


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """The first Ctrl-C takes effect only once the block has ended."""
    handler, received = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def note(*arguments: Any) -> None:
        received.append(arguments)
        signal.signal(signal.SIGINT, handler)  # whoever presses it again means it

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


def hold_across_fork(lock: Any) -> None:
    """A child has only the thread that forked, so a lock that another one held would never be released there.

    Locks that are named later are taken first.
    """
    if sys.platform != "win32":
        release = partial(lock.__exit__, None, None, None)
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


hold_across_fork(binding.LOCK)
hold_across_fork(_compiler)
