"""What a device's executor is given: kernels in order, and where each finds its buffers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from ..ir.errors import Origin
from .buffers import Array

Code = TypeVar("Code")


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    origin: Origin

    def __str__(self) -> str:
        return self.name


class Place(NamedTuple):
    """A buffer, as an offset in an array: a lasting one, or one of (the arena, *the arrays that a call passes)."""

    lasting: bool
    number: int
    offset: int


class Step(NamedTuple, Generic[Code]):
    kernel: Kernel
    code: Code
    places: list[Place]


Launch: TypeAlias = Callable[[tuple[Array, ...], tuple[Array, ...]], None]
"""Runs every step on (*arguments, *outputs) and the arrays that outlive a call. It raises for a bad index."""
