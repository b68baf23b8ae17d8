"""Aligned arrays, and large results whose memory is used again once nothing refers to them."""

import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from ..ir.types import ALIGNMENT, TensorType

RECYCLED_FROM = 1 << 16  # bytes. The allocator reuses smaller blocks itself; larger ones would pay page faults
SPARES = 2  # for each result: a caller often holds one call's result during the next


def aligned_bytes(size: int) -> np.ndarray:
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def allocator(type: TensorType) -> Callable[[], np.ndarray]:
    """A function that returns arrays of this type that nothing else refers to."""
    shape, dtype, size = type.shape, type.dtype, type.nbytes
    if size < RECYCLED_FROM:
        return partial(np.empty, shape, dtype)
    spares: deque[memoryview] = deque(maxlen=SPARES)

    def allocate() -> np.ndarray:
        try:
            block = spares.pop()
        except IndexError:
            block = aligned_bytes(size).data
        # Every view of this array has it as its base, so it dies only when the last of them has.
        array = np.frombuffer(block, dtype)
        weakref.finalize(array, spares.append, block)
        return array.reshape(shape)

    return allocate
