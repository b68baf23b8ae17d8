"""Where arrays live. On the host: aligned arrays, and large results whose memory is used again."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Protocol, TypeAlias

import numpy as np

from ...ir.errors import ArgumentError
from ...ir.types import ALIGNMENT, TensorType
from .device_arrays import DeviceArray

Array: TypeAlias = np.ndarray | DeviceArray

RECYCLED_FROM = 1 << 16  # bytes. The allocator reuses smaller blocks itself; larger ones would pay page faults
HUGE_PAGE = 1 << 21
SPARES = 2  # for each result: a caller often holds one call's result during the next


def aligned_bytes(size: int, alignment: int = ALIGNMENT) -> np.ndarray:
    try:
        block = np.empty(size + alignment, np.uint8)
    except MemoryError:  # NumPy's own message would name an array of bytes that the user has never seen
        raise MemoryError(f"Unable to allocate {size:,} bytes for a compiled program's arrays.") from None
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def working_bytes(size: int) -> np.ndarray:
    """Whole huge pages, which NumPy asks Linux for in a block of two or more. Small pages fill a cache unevenly."""
    if size < HUGE_PAGE // 4:
        return aligned_bytes(size)
    return aligned_bytes(size + -size % HUGE_PAGE, HUGE_PAGE)[:size]


def aligned_copies(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """In one block, which pays for fewer page faults."""
    starts = list(accumulate((each.nbytes + -each.nbytes % ALIGNMENT for each in arrays), initial=0))
    block = aligned_bytes(starts[-1])
    copies = [np.ndarray(each.shape, each.dtype, block, start) for each, start in zip(arrays, starts, strict=False)]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return copies


def aligned_copy(array: Array) -> Array:
    """For an array that kernels may update in place. NumPy's own would have vectors straddle cache lines."""
    return aligned_copies([array])[0] if isinstance(array, np.ndarray) and array.nbytes >= 4096 else array.copy()


def _allocator(type: TensorType, recycles: bool = True) -> Callable[[], np.ndarray]:
    shape, dtype, size = type.shape, type.dtype, type.nbytes
    if size < RECYCLED_FROM or not recycles:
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


class Memory(Protocol):
    """The host's, or a GPU's. `str()` names it."""

    def put(self, array: Array, /) -> Array:
        """The array itself if kernels here can use it, or else a copy that they can."""
        ...

    def allocator(self, type: TensorType, /, recycles: bool = True) -> Callable[[], Array]:
        """A function that returns arrays of this type that nothing else refers to. One that `recycles` holds spares."""
        ...


class _Host:
    put = staticmethod(np.asarray)
    allocator = staticmethod(_allocator)

    def __str__(self) -> str:
        return "CPU"


HOST: Memory = _Host()


def overlap(a: Array, b: Array) -> bool:
    """Whether two contiguous arrays share memory. The host and its GPUs have one space of addresses."""
    starts = [each.address if isinstance(each, DeviceArray) else each.ctypes.data for each in (a, b)]
    return max(starts) < min(starts[0] + a.nbytes, starts[1] + b.nbytes)


def contiguous(array: np.ndarray) -> np.ndarray:
    """Returns another library's array, if kernels can use it where it is."""
    if not array.flags.c_contiguous or not array.flags.aligned:
        message = f"needs a contiguous array, but one of shape {array.shape} has the strides {array.strides}."
        raise ArgumentError(message, "Make a contiguous copy first.")
    return array
