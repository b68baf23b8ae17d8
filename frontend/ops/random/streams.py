"""The state of random operators. Each stream is a Parameter, so that a compiled function draws anew on every call."""

import contextvars
import secrets

import numpy as np

from ...parameter import Parameter
from ...tensor import untracked

_streams: dict[int | None, Parameter] = {}
_seed: list[int | None] = [None]


def _start(number: int | None) -> np.ndarray:
    entropy = _seed[0] if number is None else number
    return (
        np.random.SeedSequence(secrets.randbits(64) if entropy is None else entropy)
        .generate_state(1, np.uint64)
        .reshape(())
    )


def stream(number: int | None) -> Parameter:
    """The one of an operator's own seed, or the shared one."""
    if number not in _streams:  # made outside any trace, which would take it for a constant
        _streams[number] = contextvars.Context().run(
            lambda: Parameter(untracked(_start(number)), "random_state", False)
        )
    return _streams[number]


def set_seed(seed: int) -> None:
    """Seeds initializers and shuffling, through NumPy's global generator, and starts every stream again."""
    np.random.seed(seed)
    _seed[0] = seed
    for number, state in _streams.items():
        state.slot.write(_start(number))


def get_seed() -> int | None:
    return _seed[0]
