"""Arrays in an accelerator's memory. They know their device only by its protocol."""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from ...ir.errors import ArgumentError
from ...ir.types import DType, Shape, TensorType
from . import capsules


class Accelerator(Protocol):
    """A device with memory of its own. `with device:` makes it this thread's current one, and `str()` names it."""

    number: int

    def __enter__(self) -> Any: ...

    def __exit__(self, *_: object) -> None: ...

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray: ...

    def download(self, target: np.ndarray, source: DeviceArray) -> None:
        """Copies one of its arrays to the host."""

    def fill(self, target: DeviceArray, source: np.ndarray | DeviceArray) -> None:
        """Copies an array from anywhere into one of its own."""

    def synchronize(self) -> None:
        """Waits for all the work that is queued."""


class DeviceArray:
    """A contiguous array on a GPU. `numpy.asarray` copies it back; DLPack and `__cuda_array_interface__` share it."""

    __slots__ = ("address", "device", "dtype", "is_read_only", "owner", "shape")

    def __init__(
        self, device: Accelerator, address: int, shape: Shape, dtype: DType, owner: object, is_read_only: bool = False
    ) -> None:
        self.device, self.address, self.shape, self.dtype, self.owner = device, address, shape, dtype, owner
        self.is_read_only = is_read_only

    def __repr__(self) -> str:
        return f"<{TensorType(self.dtype, self.shape)} on {self.device}>"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"An array on {self.device} must be copied to become a NumPy array.")
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.device.download(array, self)
        return np.asarray(array, dtype)

    def __setitem__(self, index: Any, source: np.ndarray | DeviceArray) -> None:
        """Only `array[...] = source`, for a source of the same type."""
        if index is not ... or (source.shape, source.dtype) != (self.shape, self.dtype):
            raise ArgumentError(f"{self!r} can only be assigned as a whole, from an array of the same type.")
        if self.is_read_only:
            raise ArgumentError(f"{self!r} is read-only.")
        if self.nbytes:
            self.device.fill(self, source)

    def part(self, start: int, shape: Shape) -> DeviceArray:
        """The contiguous array that begins `start` elements into this one, and shares its memory."""
        address = self.address + start * self.dtype.itemsize
        return DeviceArray(self.device, address, shape, self.dtype, self, self.is_read_only)

    def copy(self) -> DeviceArray:
        copy = self.device.empty(self.shape, self.dtype)
        copy[...] = self
        return copy

    def tobytes(self) -> bytes:
        return np.asarray(self).tobytes()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle, or a deep copy, holds the values on the host."""
        return np.asarray, (np.asarray(self),)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # Some readers ignore the stream that this could name, so the values are made ready for all.
        self.device.synchronize()
        return self._interface()

    def _interface(self) -> dict[str, Any]:
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, self.is_read_only), "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsules.CUDA, self.device.number

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, copy: Any = None, **version: Any) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != capsules.CPU or copy is False:
                raise BufferError(f"{self!r} cannot be shared with the DLPack device {dl_device}.")
            return np.asarray(self).__dlpack__(**version)
        array = self.copy() if copy else self
        if stream not in capsules.ORDERED_STREAMS:
            self.device.synchronize()
        capsule = capsules.posing_as_numpy(array._interface(), array).__dlpack__(**version)
        capsules.device_of(capsule)[:] = self.__dlpack_device__()
        return capsule
