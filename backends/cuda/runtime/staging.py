"""Gives a CUDA graph, which fixes its addresses, the same ones in every call.

An array whose address varies gets a home after the arena. One launch copies all such inputs there, and one brings back
all that the call has written.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ....ir.types import U64
from ...runtime.device_arrays import DeviceArray
from .copier import Copier

SMALL = 1 << 16  # bytes. To copy this costs nothing, once another array is copied
BYTES_PER_LAUNCH = 4 << 20  # which a large GPU copies in about the time that the host takes to launch a kernel
HOME_ALIGNMENT = 256  # as the driver's, since cuBLAS chooses its kernels by alignment


class Staging:
    """For the arrays at these `positions` among a call's. Their homes take `size` bytes."""

    def __init__(
        self, positions: np.ndarray, sizes: np.ndarray, roles: "Roles", copier: Callable[[np.ndarray], Copier]
    ) -> None:
        rooms = (sizes[positions] + HOME_ALIGNMENT - 1) // HOME_ALIGNMENT * HOME_ALIGNMENT
        self.positions, self.size, self._homes = positions, int(rooms.sum()), rooms.cumsum() - rooms
        self._read, self._written = positions[roles.is_read[positions]], positions[roles.is_written[positions]]
        self._inward, self._outward = copier(sizes[self._read]), copier(sizes[self._written])

    def staged(self, addresses: np.ndarray, start: int) -> np.ndarray:
        """Returns the addresses that kernels get, if the homes begin at `start`."""
        staged = addresses.copy()
        staged[self.positions] = self._homes + U64.type(start)
        return staged

    def copy_in(self, addresses: np.ndarray, staged: np.ndarray) -> None:
        self._inward(addresses[self._read], staged[self._read])

    def copy_out(self, addresses: np.ndarray, staged: np.ndarray) -> None:
        self._outward(staged[self._written], addresses[self._written])


class Roles:
    """What an Executable does with each of a call's arrays: its arguments, its results, then the persistent ones."""

    def __init__(self, arguments: int, results: int, persistent: int, assigned: Collection[int]) -> None:
        positions = np.arange(arguments + results + persistent)
        self.is_passed = positions < arguments + results
        self.is_read = (positions < arguments) | ~self.is_passed
        self.is_written = ~self.is_read | np.isin(positions, list(assigned))


class Stager:
    """Learns which addresses vary between the calls of one size, which launch this many `kernels`."""

    def __init__(self, roles: Roles, kernels: int, copier: Callable[[np.ndarray], Copier]) -> None:
        self._roles, self._most_bytes, self._copier = roles, kernels * BYTES_PER_LAUNCH, copier
        self._previous: np.ndarray | None = None
        self._has_moved = np.zeros(len(roles.is_passed), bool)
        self._staging: Staging | None = None

    def staging_for(self, arrays: Sequence[DeviceArray], addresses: np.ndarray) -> Staging | None:
        previous, self._previous = self._previous, addresses
        if previous is not None and ((addresses != previous) & ~self._has_moved).any():
            self._has_moved = self._has_moved | (addresses != previous)
            self._staging = self._choose(np.array([each.nbytes for each in arrays], U64))
        return self._staging

    def _choose(self, sizes: np.ndarray) -> Staging | None:
        """A weight moves seldom, and then for good, but each call has its own copy of a random stream's counter."""
        is_passed, exists = self._roles.is_passed, sizes > 0
        chosen = self._has_moved & exists & (is_passed | (sizes <= U64.itemsize))
        if sizes[chosen].sum() > self._most_bytes:
            chosen &= sizes <= SMALL
        if not chosen.any():
            return None
        chosen |= is_passed & exists & (sizes <= SMALL)
        return Staging(np.flatnonzero(chosen), sizes, self._roles, self._copier)
