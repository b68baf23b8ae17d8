"""The record that defines a primitive, and `bind`, through which every use of one goes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from .scalar import Scalar
from .types import TensorType, type_of


class Kind(Enum):
    """What fusion may do with a primitive."""

    VIEW = auto()  # index arithmetic alone: every reader repeats it
    MAP = auto()  # computes each element from a few others
    REDUCTION = auto()
    CONTRACTION = auto()  # a sum of products, which a register tile can compute
    ORDERED = auto()  # a kernel of its own, in which a step reads what earlier ones wrote
    BARRIER = auto()  # its result is always stored
    STRUCTURE = auto()  # never part of a kernel's body

    @property
    def has_inner_loops(self) -> bool:
        return self in (Kind.REDUCTION, Kind.CONTRACTION)


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Every rule takes the operands, then the attributes by name.

    infer     the result's type, or a list of types; it refuses whatever the other rules could not handle
    eager     the result, with NumPy
    element   one element of the result, as a Scalar; it takes that element's position first
    cost      of one element, roughly in vector instructions
    effect    whether it must run even when nothing reads its result
    communicates  whether it is a collective: an effect that must run just once, and in its turn among the others
    in_place  for an update of part of its first operand: makes that array the result, with NumPy
    body      for a composite: the Graph that it stands for, and which a copy of its node becomes
    is_listed whether it is part of the IR's text, or only something that a trace holds for a while
    """

    name: str
    kind: Kind
    infer: Callable[..., TensorType | list[TensorType]]
    eager: Callable[..., Any]
    element: Callable[..., Scalar] | None = None
    cost: int = 0
    effect: bool = False
    communicates: bool = False
    in_place: Callable[..., None] | None = None
    body: Any = None
    is_listed: bool = True

    def __post_init__(self) -> None:
        if self.is_listed:
            PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name


def on_a_copy(in_place: Callable[..., None]) -> Callable[..., np.ndarray]:
    """The `eager` rule of a primitive that has this `in_place` rule."""

    def eager(base: np.ndarray, *operands: np.ndarray, **attrs: Any) -> np.ndarray:
        in_place(result := np.array(base, order="C"), *operands, **attrs)
        return result

    return eager


class PrimitiveRecorder(Protocol):
    def record(self, prim: Primitive, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Any: ...


recorder: ContextVar[PrimitiveRecorder | None] = ContextVar("recorder", default=None)
"""A layer above installs one to trace primitives instead of running them."""


def bind(prim: Primitive, *operands: Any, **attrs: Any) -> Any:
    """Run a primitive on arrays, or record it. A result never shares memory with an operand."""
    if active := recorder.get():
        return active.record(prim, operands, attrs)
    prim.infer(*map(type_of, operands), **attrs)
    with np.errstate(all="ignore"):
        result = np.asarray(prim.eager(*operands, **attrs), order="C")
    shared = not result.flags.writeable or any(np.may_share_memory(result, operand) for operand in operands)
    return result.copy() if shared else result
