"""How operators seed the process's random streams, and draw from them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ....backends.runtime import random
from ....backends.runtime.random import Key, drawing, first_state
from ....backends.runtime.random import get_seed as get_seed
from ....ir.errors import ArgumentError
from ....ir.types import U64
from ...eager.caches import forget_history
from ...parameter import Parameter
from ...tensor import Tensor, constant, untracked
from ...tracing.counters import counters, parameter_for
from ...tracing.trace import active_trace
from ..arguments import as_int
from ..operator import Operator, operator

STEP = 0x9E3779B97F4A7C15  # SplitMix64's


def set_seed(seed: int) -> None:
    """Starts every stream again, and seeds the global generators of NumPy and Python."""
    forget_history()
    if not (trace := active_trace()):
        return random.set_seed(seed)
    trace.needs_python("it sets the seed")
    # The draws that are traced but have not run need the old state, and the later ones the new.
    pending = [(each, each.slot.share()) for each in counters() if id(each) in trace.writes]
    random.set_seed(seed)
    for counter, old in pending:
        counter.assign(untracked(counter.slot.share()))
        counter.slot.write(old)


def with_streams(weights: Sequence[Parameter], keys: Mapping[int, Key]) -> list[Parameter]:
    """Returns a loaded model's weights, with the process's streams at the places that `keys` names."""
    return [parameter_for(keys[number]) if number in keys else each for number, each in enumerate(weights)]


class Repeating:
    """A seed with which every call of an operator gives the same numbers. Its stream lasts for that call."""

    def __init__(self, seed: Any) -> None:
        self.state = int(first_state(_checked(seed)))


def repeating(seed: Any) -> Repeating | None:
    return None if seed is None else Repeating(seed)


def advance(seed: Any) -> Tensor:
    """Returns the next state of the shared stream, of the one that an operator's seed names, or of a Generator's."""
    if isinstance(seed, Repeating):
        seed.state = (seed.state + STEP) % 2**64
        return constant(seed.state, U64)
    is_counter = isinstance(seed, Parameter) and seed.slot.volatile
    counter = seed if is_counter else parameter_for(None if seed is None else _checked(seed))
    counter.assign(state := counter + constant(STEP, U64))
    return state


def _checked(seed: Any) -> int:
    if (number := as_int(seed, "seed")) < 0:
        raise ArgumentError(f"needs a seed of 0 or more, but got {number}.")
    return number


def random_operator(spellings: str, **options: Any) -> Callable[[Callable[..., Any]], Operator]:
    """`operator`, for a body that draws. No other thread gets its numbers, and a call that raises has drawn none."""

    def define(body: Callable[..., Any]) -> Operator:
        @functools.wraps(body)
        def draw(*args: Any, **attrs: Any) -> Any:
            with drawing():
                return body(*args, **attrs)

        return operator(spellings, **options)(draw)

    return define
