"""Where arrays live. On the host: aligned arrays, and large results whose memory is used again."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Protocol, TypeAlias

import numpy as np

from ...ir.errors import ArgumentError
from ...ir.types import ALIGNMENT, TensorType
from .device_arrays import DeviceArray
from .recycling import Recycler, size_class

Array: TypeAlias = np.ndarray | DeviceArray

RECYCLED_FROM = 1 << 16  # bytes. The allocator reuses smaller blocks itself; larger ones would pay page faults
HUGE_PAGE = 1 << 21


def aligned_bytes(size: int, alignment: int = ALIGNMENT, make: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    try:
        block = make(size + alignment, np.uint8)
    except MemoryError:  # NumPy's own message would name an array of bytes that the user has never seen
        raise MemoryError(f"Unable to allocate {size:,} bytes for a compiled program's arrays.") from None
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def working_size(size: int) -> int:
    """Whole huge pages, which NumPy asks Linux for in a block of two or more. Small pages fill a cache unevenly."""
    return size_class(size if size < HUGE_PAGE // 4 else size + -size % HUGE_PAGE)


def working_bytes(size: int) -> np.ndarray:
    """For a `working_size` or a `size_class`."""
    return aligned_bytes(size, ALIGNMENT if size % HUGE_PAGE else HUGE_PAGE)


BLOCKS = Recycler(working_bytes)


def aligned_arrays(types: Sequence[TensorType]) -> list[np.ndarray]:
    """Uninitialized, and in one block, which pays for fewer page faults."""
    starts = list(accumulate((each.nbytes + -each.nbytes % ALIGNMENT for each in types), initial=0))
    block = aligned_bytes(starts[-1])
    return [np.ndarray(each.shape, each.dtype, block, start) for each, start in zip(types, starts, strict=False)]


def aligned_copies(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    copies = aligned_arrays([TensorType(each.dtype, each.shape) for each in arrays])
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return copies


def aligned_copy(array: Array) -> Array:
    """For an array that kernels may update in place. NumPy's own would have vectors straddle cache lines."""
    if not isinstance(array, np.ndarray) or array.nbytes < 4096:
        return array.copy()
    if not any(array.strides) and is_zero(array):  # the pages of a cache then take memory only as it fills
        return np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes, make=np.zeros))
    return aligned_copies([array])[0]


def zeros(type: TensorType) -> np.ndarray:
    """A read-only array that takes no memory."""
    return np.broadcast_to(np.zeros((), type.dtype), type.shape)


def is_zero(array: np.ndarray) -> bool:
    """Whether every bit is zero, which those of -0.0 are not."""
    distinct = array[*(slice(None if stride else 1) for stride in array.strides), ...]
    content = np.ascontiguousarray(distinct).reshape(-1).view(np.uint8)
    return not content[:4096].max(initial=0) and not content.max(initial=0)


def _allocator(type: TensorType, recycles: bool = True) -> Callable[[], np.ndarray]:
    """It holds no spares of its own, so it always recycles."""
    if type.nbytes < RECYCLED_FROM:
        return partial(np.empty, type.shape, type.dtype)
    return partial(BLOCKS.lend, size_class(type.nbytes), type.dtype, math.prod(type.shape), type.shape)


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


def is_writable(array: Array) -> bool:
    return array.flags.writeable if isinstance(array, np.ndarray) else not array.is_read_only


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
