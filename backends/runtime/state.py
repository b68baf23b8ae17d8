"""The slots that a Program updates, with the values that `reset` gives them again."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ...ir.errors import ShapeError
from ...ir.types import type_of
from .buffers import is_zero, zeros
from .locks import interrupt_deferred
from .slots import Slot
from .turns import Access, in_turn


class State:
    """Random streams are no part of it: they belong to the process."""

    def __init__(self, initial: Iterable[tuple[Slot, np.ndarray]] = ()) -> None:
        """Takes slots with read-only arrays. For a slot that comes twice, the first holds."""
        self._initial: dict[int, tuple[Slot, np.ndarray]] = {}
        for slot, values in initial:
            self._initial.setdefault(slot.identity, (slot, values))
        self._identities = frozenset(self._initial)

    @staticmethod
    def starting_now(updates: Iterable[Slot]) -> State:
        slots = [slot for slot in updates if not slot.volatile]
        access = Access(frozenset(slot.identity for slot in slots))
        return in_turn(access, lambda: State((slot, _present_values(slot)) for slot in slots))

    @staticmethod
    def joined(states: Iterable[State]) -> State:
        return State(pair for state in states for pair in state._initial.values())

    def reset(self) -> None:
        in_turn(Access(self._identities, self._identities), self._reset)

    def _reset(self) -> None:
        for slot, values in self._initial.values():
            if (now := slot.type) != (then := type_of(values)):
                raise ShapeError(f"Cannot reset a tensor that was {then} when it was compiled, and is now {now}.")
        with interrupt_deferred():
            for slot, values in self._initial.values():
                slot.restore(values)

    def clone(self) -> tuple[State, dict[int, Slot]]:
        """Returns an independent State with the same values, and its slots by the identities of those here."""
        copies = in_turn(Access(self._identities), lambda: {key: self._initial[key][0].copy() for key in self._initial})
        return State((copies[key], values) for key, (_, values) in self._initial.items()), copies


def _present_values(slot: Slot) -> np.ndarray:
    """Zeros take no memory, and other values none until the slot is written to."""
    values = np.asarray(slot.share())
    values.flags.writeable = False
    return zeros(type_of(values)) if is_zero(values) else values
