"""The random state of a process, which eager operators and all Programs, loaded or compiled, draw from.

A stream is a 64-bit counter that each draw advances. How often a call draws may depend on its data, so a call cannot
reserve its numbers beforehand. It borrows the counter instead, and a thread that finds it taken borrows a substream,
which starts far away. So nobody waits, no number comes twice, and calls that do not overlap form one sequence.
"""

from __future__ import annotations

import itertools
import os
import random
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.types import U64, TensorType
from .buffers import Array, Memory
from .slots import Slot

NAME, STATE = "random_state", TensorType(U64, ())  # of a stream, as an input of a graph
_NAMES = re.compile(rf"{NAME}([._]\d+)?")

Key = int | None
"""Names a stream: None for the shared one, or else an operator's own seed. See `streams_among` for negative ones."""


def first_state(entropy: int, *branch: int) -> np.ndarray:
    return np.random.SeedSequence(entropy, spawn_key=branch).generate_state(1, U64).reshape(())


def streams_among(weights: Mapping[int, tuple[str, TensorType]]) -> dict[int, Key]:
    """For a file that holds streams as plain weights: the key for each that has a stream's name and type.

    Their seeds are not known. The first becomes the shared stream, and the others get streams that are seeded alike.
    """
    found = [number for number, (name, type) in weights.items() if type == STATE and _NAMES.fullmatch(name)]
    return {number: -place or None for place, number in enumerate(found)}


@dataclass(eq=False)
class _Counter:
    array: Array


class _Counters:
    """A stream's own counter, which is number 0, and those of its substreams."""

    def __init__(self, states: list[np.ndarray]) -> None:
        self.entropy = int(states[0])
        self.by_number = dict(enumerate(map(_Counter, states)))
        self.borrowers: dict[int, object] = {}

    def borrow(self, borrower: object) -> int:
        """Takes the first that is free. `setdefault` is atomic, so there is no lock for a fork to leave held."""
        number = next(each for each in itertools.count() if self.borrowers.setdefault(each, borrower) is borrower)
        if number not in self.by_number:
            self.by_number[number] = _Counter(first_state(self.entropy, number))
        return number


class _Loan(_Counter):
    """A copy of a counter, for one thread to advance."""

    def __init__(self, counters: _Counters) -> None:
        self.counters, self.number = counters, counters.borrow(self)
        self.array = counters.by_number[self.number].array.copy()

    def end(self, has_succeeded: bool) -> None:
        if has_succeeded:
            self.counters.by_number[self.number].array = self.array
        self.counters.borrowers.pop(self.number, None)


class _Thread(threading.local):
    loans: dict[Stream, _Loan] | None = None  # None outside `drawing`
    seeding: list[int] | None = None


_thread = _Thread()


class drawing:
    """Inside `with drawing():`, a stream that this thread touches is its alone. An exception undoes its draws.

    Of nested blocks, the outermost counts.
    """

    def __enter__(self) -> None:
        self._is_outermost = _thread.loans is None
        if self._is_outermost:
            _thread.loans = {}

    def __exit__(self, failure: object, *_: object) -> None:
        if self._is_outermost:
            loans, _thread.loans = _thread.loans or {}, None
            for loan in loans.values():
                loan.end(has_succeeded=failure is None)


class Stream(Slot):
    """A slot whose array is the counter that the calling thread has borrowed. `stream` gives the one for a key."""

    volatile = True

    def __init__(self, key: Key) -> None:
        self.key = key
        self.restart()

    def __reduce__(self) -> tuple[Any, ...]:
        return stream, (self.key,)

    def restart(self, states: list[np.ndarray] | None = None) -> None:
        """Goes on from these states, or else from its seed. What is on loan meanwhile does not come back."""
        self._counters = _Counters(states or [self._first_state()])
        if _thread.loans:
            _thread.loans.pop(self, None)

    def _first_state(self) -> np.ndarray:
        if self.key is not None and self.key >= 0:
            return first_state(self.key)
        if _seed is None:
            return np.frombuffer(os.urandom(8), U64).reshape(()).copy()  # importing numpy.random would slow the start
        return first_state(_seed) if self.key is None else first_state(_seed, 0, -self.key)

    def states(self) -> list[int]:
        counters = self._counters.by_number.copy()
        return [int(np.asarray(counters[number].array)) for number in sorted(counters)]

    def _counter(self) -> _Counter:
        if (loans := _thread.loans) is None:
            return self._counters.by_number[0]
        if self not in loans:
            loans[self] = _Loan(self._counters)
        return loans[self]

    @property
    def array(self) -> Array:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._counter().array

    @property
    def version(self) -> object:
        return object()

    def write(self, array: Array) -> None:
        self._counter().array = array

    def writable(self) -> Array:
        return self.array

    def lend(self) -> np.ndarray:
        return np.array(self.array)

    def share(self) -> Array:
        return self.array.copy()

    def read(self, memory: Memory) -> Array:
        counter = self._counter()
        counter.array = memory.put(counter.array)
        return counter.array


_streams: dict[Key, Stream] = {}
_seed: int | None = None


def stream(key: Key) -> Stream:
    return _streams.get(key) or _streams.setdefault(key, Stream(key))


def set_seed(seed: int) -> None:
    """Starts every stream again, and seeds the global generators of NumPy and Python."""
    global _seed
    if not isinstance(seed, int | np.integer) or isinstance(seed, bool):
        raise ArgumentTypeError(f"set_seed needs an int, but got {seed!r}.")
    if not 0 <= seed < 2**32:
        raise ArgumentError(f"set_seed needs a seed from 0 to 2^32 - 1, but got {seed}.")
    _seed = int(seed)
    _thread.seeding = [_seed]
    np.random.seed(_seed)
    random.seed(_seed)
    for each in list(_streams.values()):
        each.restart()


def get_seed() -> int | None:
    return _seed


def latest_seeding() -> list[int] | None:
    """The seed that this thread has set last, in a list that is new for each call of `set_seed`."""
    return _thread.seeding


def get_state() -> dict[str, Any]:
    """Returns the position of every stream and of both global generators, as data that JSON can hold."""
    stream(None)
    numpy_state: Any = np.random.get_state(legacy=False)
    return {
        "streams": [[key, each.states()] for key, each in list(_streams.items())],
        "numpy": _as_lists(numpy_state),
        "python": random.getstate(),
    }


def _as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _as_lists(each) for key, each in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


@contextmanager
def restoring(state: Any) -> Iterator[None]:
    """Checks what `get_state` once returned, runs the block, and goes on from that state if the block succeeds."""
    try:
        states = {key: [np.array(each, U64).reshape(()) for each in counters] for key, counters in state["streams"]}
        if not all(isinstance(key, Key) and counters for key, counters in states.items()):
            raise ValueError("a stream has no seed or no state")
        version, words, gauss = state["python"]
        random.Random().setstate(python_state := (version, tuple(words), gauss))
        np.random.RandomState(type(_numpy_generator())()).set_state(state["numpy"])
        if not 0 <= state["numpy"]["state"].get("pos", 0) <= 624:  # NumPy would read outside its table
            raise ValueError("NumPy's generator has no such position")
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise ArgumentError(f"cannot restore the random state: {error}.") from None
    yield
    np.random.set_state(state["numpy"])
    random.setstate(python_state)
    for key in {*_streams, *states}:
        stream(key).restart(states.get(key))


def _numpy_generator() -> Any:
    return np.random.get_bit_generator()  # pyright: ignore[reportAttributeAccessIssue]


def _after_fork() -> None:
    """Without a seed, a child must not repeat its parent and its siblings. Python's generator sees to that itself."""
    for key, each in _streams.items():
        if _seed is None and (key is None or key < 0):
            each.restart()
        else:
            _forget_other_threads(each)
    # Its `seed_seq` is gone once anybody has called `numpy.random.seed`.
    if "numpy.random" in sys.modules and (generator := _numpy_generator()).seed_seq is not None:
        np.random.set_bit_generator(type(generator)())  # pyright: ignore[reportAttributeAccessIssue]


def _forget_other_threads(each: Stream) -> None:
    own = (_thread.loans or {}).get(each)
    each._counters.borrowers = {own.number: own} if own else {}


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
