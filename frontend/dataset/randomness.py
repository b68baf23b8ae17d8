"""Where a pipeline's random draws come from.

An order of rows is seeded from NumPy's global generator. A transform draws for each row from a stream of its own, named
by the stage's seed for this epoch and the row's position, so a draw depends neither on its worker nor on the timing.
"""

from __future__ import annotations

import gc
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends.runtime import random as streams

Key = tuple[int, ...]

# A stream that follows `set_seed` and goes into checkpoints. Unlike NumPy's, no script draws from it.
_STAGE_SEEDS = -(2**31)


class _Current(threading.local):
    key: Key | None = None
    stream: np.random.Generator | None = None


_current = _Current()


def generator() -> np.random.Generator:
    """What a random transform draws from: the stream of the row at hand, or outside a pipeline, NumPy's global one."""
    if _current.key is None:
        return np.random.Generator(np.random.get_bit_generator())  # pyright: ignore[reportAttributeAccessIssue]
    if _current.stream is None:
        _current.stream = np.random.default_rng(_current.key)
    return _current.stream


def keyed(key: Key | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, for which `generator()` is the stream that `key` names."""
    before = _current.key, _current.stream
    _current.key, _current.stream = key, None
    try:
        return function(*arguments)
    finally:
        _current.key, _current.stream = before


def stage_seed() -> int:
    with streams.drawing():
        stream = streams.stream(_STAGE_SEEDS)
        seed = int(stream.lend())
        stream.write(streams.first_state(seed))
    return seed


def seed_globals(key: Key) -> None:
    """For a worker process, which would otherwise go on from its parent's position and repeat the others' draws."""
    words = np.random.SeedSequence(key).generate_state(4)
    np.random.seed(words)
    random.seed(words.tobytes())
    streams.stream(None).restart([words.view(np.uint64)[0, ...].copy()])


def kept_generators() -> list[Any]:
    """For a worker process: its generator objects, but for the global ones. A dataset may reach its own in any way."""
    found: set[Any] = set()
    kinds = {random.Random, np.random.Generator, np.random.RandomState}
    for each in [each for each in gc.get_objects() if type(each) in kinds]:
        if type(each) is random.Random:
            found.add(each)
        elif (bits := each._bit_generator) and bits.lock.acquire(blocking=False):  # unless a thread had it at the fork
            bits.lock.release()
            found.add(bits)
    return list(found - {np.random.get_bit_generator(), random.random.__self__})  # pyright: ignore[reportAttributeAccessIssue, reportFunctionMemberAccess]


def reseeder(kept: Any) -> Callable[[Key], None]:
    """Its seeds depend on the generator's present state too, so two generators draw alike only if they did before."""
    if isinstance(kept, random.Random):
        salt = kept.getrandbits(64)
        return lambda key: kept.seed(repr((salt, key)))
    salt = int(kept.random_raw())
    return lambda key: setattr(kept, "state", type(kept)([salt, *key]).state)


def order_seed() -> int:
    return int(generator().integers(2**63))


def undoing_draws() -> Any:
    """A context for a look at the data, such as a count of its rows, which must not change the epochs that follow."""
    return streams.restoring(streams.get_state())
