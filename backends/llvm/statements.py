"""Loops, stack slots and block moves, in the function that is being built."""

from contextlib import AbstractContextManager
from typing import Any

from numba.core import cgutils

from .vectors import Lanes, builder


def counted_loop(count: Any) -> AbstractContextManager[Any]:
    """What is built inside it runs `count` times. It gives a loop, whose `index` counts from 0."""
    return cgutils.for_range(builder(), count)


def stack_slot(type: Any, count: int | None = None) -> Any:
    """Returns a pointer to room that is reserved once, as the function starts."""
    return cgutils.alloca_once(builder(), type, count)


class StackVariable:
    """On the stack, from where LLVM moves it to a register."""

    def __init__(self, start: Lanes) -> None:
        self.start, self.place = start, stack_slot(start.value.type)
        self.set(start)

    def get(self) -> Lanes:
        return self.start.like(builder().load(self.place))

    def set(self, value: Lanes) -> None:
        builder().store(value.value, self.place)


def memcpy(target: Any, source: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder(), target, source, count, 1)


def global_constant(name: str, value: Any) -> Any:
    return cgutils.global_constant(builder().module, name, value)
