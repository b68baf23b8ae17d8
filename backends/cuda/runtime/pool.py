"""A GPU's spare memory. It stands in front of the driver's pool, so that a steady loop neither allocates nor frees.

All work is on one stream, so a block may be used again at once. It may come back at any moment, on any thread, from the
collector. So there is no lock, and each step is atomic.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ....ir.errors import DeviceMemoryError
from ...runtime.device_arrays import Accelerator
from .driver import LEGACY_STREAM

SPARE_BYTES = 64 << 20  # are held at most, beyond twice the most that was in use at once


def size_class(size: int) -> int:
    """There are 16 for each power of two, from 512 bytes to 2 MB apart."""
    return size + -size % (1 << min(max(size.bit_length() - 5, 9), 21))


class Block:
    """It goes back to its pool once nothing refers to it. Of its `size`, so many bytes are `used`."""

    __slots__ = ("address", "pool", "size", "used")

    def __init__(self, pool: MemoryPool, address: int, size: int) -> None:
        self.pool, self.address, self.size, self.used = pool, address, size, 0

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:  # then globals may be gone
        if not is_finalizing():
            self.pool.give_back(self.address, self.size)


class MemoryPool:
    """An `emulator` is told how much of each block is in use, and so still finds stray accesses and missing stores."""

    def __init__(self, device: Accelerator, emulator: Any = None) -> None:
        self._device, self._emulator = device, emulator
        self._spares: dict[int, list[int]] = defaultdict(list)  # addresses by size
        self._held_bytes = self._most_used = 0
        self._arenas: list[Block] = []

    def take(self, size: int) -> Block:
        rounded = size_class(size)
        try:
            address = self._spares[rounded].pop()
        except IndexError:
            address = self._allocate(rounded, size)
        return self._in_use(Block(self, address, rounded), size)

    def give_back(self, address: int, size: int) -> None:
        if self._emulator:
            self._emulator.mark_used(address, 0)
        self._spares[size].append(address)

    def take_arena(self, size: int) -> Block:
        """All programs share one, which stays where it is until a call needs more. A graph can rely on that."""
        with suppress(IndexError):
            if (arena := self._arenas.pop()).size >= size:
                return self._in_use(arena, size)
            del arena  # its memory may be needed for the new one
        return self._in_use(self.take(max(size, 1)), size)

    def keep_arena(self, arena: Block) -> None:
        self._arenas.append(arena)

    def _in_use(self, block: Block, size: int) -> Block:
        block.used = size
        if self._emulator:
            self._emulator.mark_used(block.address, size)
        return block

    def _allocate(self, size: int, asked: int) -> int:
        spare = sum(each * len(addresses) for each, addresses in list(self._spares.items()))
        most_used = max(self._most_used, self._held_bytes - spare + size)
        with self._device as driver:
            if self._held_bytes + size > 2 * most_used + SPARE_BYTES:
                self._free_spares(driver)
            try:
                address = driver.cuMemAllocAsync(size, LEGACY_STREAM)
            except DeviceMemoryError:
                self._arenas.clear()
                self._free_spares(driver)
                try:
                    address = driver.cuMemAllocAsync(size, LEGACY_STREAM)
                except DeviceMemoryError:
                    message = f"ran out of memory on {self._device}, asking for {asked:,} bytes."
                    raise DeviceMemoryError(message) from None
        self._held_bytes, self._most_used = self._held_bytes + size, most_used
        return address

    def _free_spares(self, driver: Any) -> None:
        """The driver's pool can join and split them."""
        for size, addresses in list(self._spares.items()):
            with suppress(IndexError):
                while True:
                    driver.cuMemFreeAsync(addresses.pop(), LEGACY_STREAM)
                    self._held_bytes -= size
