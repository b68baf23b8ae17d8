"""Where a pipeline's random draws come from.

An order of rows is seeded from NumPy's global generator. A transform draws for each row from a stream of its own, named
by the stage's seed for this epoch and the row's position, so a draw depends neither on its worker nor on the timing.

After `set_seed`, MindSpore starts every transform and sampler from that seed, and scripts rely on it to treat an image
and its mask alike. So then the whole tree has a common key for the epoch.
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
    seeding: list[int] | None = None


_current = _Current()


def generator() -> np.random.Generator:
    """What a random transform draws from: the stream of the row at hand, or outside a pipeline, NumPy's global one."""
    if _current.key is None:
        return np.random.Generator(np.random.get_bit_generator())  # pyright: ignore[reportAttributeAccessIssue]
    if (seeding := streams.latest_seeding()) is not _current.seeding:  # the user's function has set the seed
        _current.seeding, _current.stream = seeding, np.random.default_rng(seeding)
    if _current.stream is None:
        _current.stream = np.random.default_rng(_current.key)
    return _current.stream


def keyed(key: Key | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, for which `generator()` is the stream that `key` names."""
    before = _current.key, _current.stream, _current.seeding
    _current.key, _current.stream, _current.seeding = key, None, streams.latest_seeding()
    try:
        return function(*arguments)
    finally:
        _current.key, _current.stream, _current.seeding = before


def keyed_for_row(key: Key, function: Callable[..., Any], *arguments: Any) -> Any:
    """The same, with the position of the row at hand added to the key."""
    assert _current.key
    return keyed((*key, _current.key[-1]), function, *arguments)


def common_key() -> Key | None:
    return None if streams.get_seed() is None else (stage_seed(),)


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


def ordering_by(key: Key, draw: Callable[[], Any]) -> Any:
    """Draws an order that depends on the key alone."""
    before = np.random.get_state(legacy=False)
    np.random.seed(np.random.SeedSequence(key).generate_state(4))
    try:
        return draw()
    finally:
        np.random.set_state(before)


def undoing_draws() -> Any:
    """A context for a look at the data, such as a count of its rows, which must not change the epochs that follow."""
    return streams.restoring(streams.get_state())
