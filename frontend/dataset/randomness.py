"""Where a pipeline's random draws come from.

A stage draws for each row from a stream of its own, which the seed, the epoch, the stage and the row's position name.
So a draw depends neither on the worker that makes it nor on when it does.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

Key = tuple[int, ...]


class _Current(threading.local):
    key: Key | None = None
    stream: np.random.Generator | None = None


_current = _Current()
_outside = np.random.default_rng()


def generator() -> np.random.Generator:
    """What a random transform draws from: the stream of the row at hand, or outside a pipeline, the seed's own."""
    if _current.key is None:
        return _outside
    if _current.stream is None:
        _current.stream = np.random.default_rng(_current.key)
    return _current.stream


def keyed(key: Key, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, for which `generator()` is the stream that `key` names."""
    before = _current.key, _current.stream
    _current.key, _current.stream = key, None
    try:
        return function(*arguments)
    finally:
        _current.key, _current.stream = before


def restart(seed: int | None) -> None:
    global _outside
    _outside = np.random.default_rng(seed)
