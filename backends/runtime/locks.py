"""Keeps threads, `fork` and Ctrl-C out of each other's way while Numba or LLVM is at work."""

import gc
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
_has_paused_collector = False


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


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects that live until it ends, and looking for garbage takes up to a third of its time."""
    global _has_paused_collector
    if not gc.isenabled():
        yield
        return
    try:
        _has_paused_collector = True
        gc.disable()
        yield
    finally:
        _resume_collector()


def _resume_collector() -> None:
    global _has_paused_collector
    if _has_paused_collector:
        _has_paused_collector = False
        gc.enable()


def hold_across_fork(lock: Any) -> None:
    """A child has only the thread that forked, so a lock that another one held would never be released there.

    Locks that are named later are taken first.
    """
    if sys.platform != "win32":
        release = partial(lock.__exit__, None, None, None)
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


hold_across_fork(binding.LOCK)
hold_across_fork(_compiler)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_resume_collector)  # the thread that paused it is not there
