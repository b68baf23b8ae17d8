"""`Generator`: a random stream that a program seeds, saves and restores by itself."""

import itertools
import os
from typing import Any, Self

import numpy as np

from ....backends.runtime.random import Stream, first_state
from ....ir.errors import ArgumentTypeError
from ....ir.types import U8, U64
from ...origins import blaming
from ...tensor import Tensor, constant, tracer
from ...tracing.counters import as_parameter, parameter_for
from ...versioned import Versioned
from ..arguments import as_int, require

__all__ = ["Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

_keys = itertools.count(-(2**16), -1)  # by which a saved program tells its streams apart


class Generator(Versioned):
    """`set_seed` leaves it alone. An operator takes its `counter` as a seed."""

    def __init__(self) -> None:
        self.counter = as_parameter(Stream(next(_keys)))
        self.manual_seed(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)

    def _start(self, seed: int, position: Any) -> None:
        self._seed = seed
        if tracer():
            self.counter.assign(constant(int(position), U64))
        else:
            assert isinstance(self.counter.slot, Stream)
            self.counter.slot.restart([np.array(position, U64)])

    def manual_seed(self, seed: int) -> Self:
        with blaming("manual_seed"):
            number = as_int(seed, "seed")
            require(-(2**63) <= number < 2**64, f"a seed of 64 bits, but got {number}")
        self._start(number % 2**64, first_state(number % 2**64))
        return self

    def seed(self) -> int:
        """Takes a new seed from the system, and returns it."""
        if trace := tracer():
            trace.needs_python("it takes a seed from the system")  # pyright: ignore[reportAttributeAccessIssue]
        return self.manual_seed(int.from_bytes(os.urandom(7))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """Returns 16 bytes: the seed, and the stream's position."""
        return Tensor(np.array([self._seed, self.counter.item()], "<u8").view(U8))

    def set_state(self, state: Tensor) -> None:
        with blaming("set_state"):
            if not isinstance(state, Tensor) or state.dtype.numpy != U8 or state.shape != (16,):
                raise ArgumentTypeError("needs what `get_state` returns: a Tensor of 16 bytes.")
        self._start(*np.array(state).view("<u8").tolist())


default_generator = Generator.__new__(Generator)
"""Stands for the shared stream, from which every operator without a seed or a generator draws."""
default_generator.counter, default_generator._seed = parameter_for(None), 0

get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state
initial_seed, manual_seed, seed = default_generator.initial_seed, default_generator.manual_seed, default_generator.seed
