"""Makes many copies on a GPU with one call of the driver."""

import numpy as np

from ....ir.types import U64
from .binaries import Binary
from .device import Device
from .driver import LEGACY_STREAM

COPIES = 128  # of one launch. Each has four arguments, and a kernel's may take 4,096 bytes
THREADS, BLOCK_BYTES = 256, 1 << 14


class Copier:
    """For copies of these sizes, none 0. The kernel takes each one's source, target, size and first block."""

    def __init__(self, device: Device, binary: Binary, sizes: np.ndarray) -> None:
        self._device, self._binary, self._count = device, binary, len(sizes)
        self._arguments = np.zeros((len(sizes) + -len(sizes) % COPIES, 4), U64)
        self._arguments[: len(sizes), 2] = sizes
        blocks = ((self._arguments[:, 2] + BLOCK_BYTES - 1) // BLOCK_BYTES).reshape(-1, COPIES)
        self._arguments[:, 3] = (blocks.cumsum(1) - blocks).reshape(-1)
        self._pointers = self._arguments.ctypes.data + 8 * np.arange(self._arguments.size, dtype=U64)
        starts = range(self._pointers.ctypes.data, self._pointers.ctypes.data + self._pointers.nbytes, 32 * COPIES)
        self._launches = list(zip(blocks.sum(1).tolist(), starts, strict=True))

    def __call__(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """Each address is a multiple of 16."""
        if not self._count:
            return
        with self._device as driver, self._device.lock:
            function = self._device.function(self._binary)
            self._arguments[: self._count, 0], self._arguments[: self._count, 1] = sources, targets
            for blocks, arguments in self._launches:
                driver.cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, LEGACY_STREAM, arguments, None)
