"""Takes arrays from other libraries without a copy, through DLPack and `__cuda_array_interface__`."""

from typing import Any

import numpy as np

from ...ir.errors import ArgumentTypeError
from .buffers import Array, contiguous
from .capsules import CUDA
from .device_arrays import DeviceArray


def is_on_gpu(source: Any) -> bool:
    if hasattr(source, "__dlpack_device__"):
        return source.__dlpack_device__()[0] == CUDA
    return hasattr(source, "__cuda_array_interface__")


def share(source: Any) -> Array:
    """An array in the memory of `source`, which must be contiguous."""
    if not is_on_gpu(source):
        if not hasattr(source, "__dlpack__"):
            kind = type(source).__name__
            raise ArgumentTypeError(f"needs an object with __dlpack__ or __cuda_array_interface__, but got {kind}.")
        return contiguous(np.from_dlpack(source))
    from ..cuda.runtime.sharing import share_on_gpu  # a program for the CPU starts sooner without CUDA

    return share_on_gpu(source)


def as_array(source: Any) -> Array:
    """A Program's input: a GPU's array is shared, and anything else becomes a contiguous NumPy array."""
    if not isinstance(source, np.ndarray) and is_on_gpu(source):
        if isinstance(source, DeviceArray):
            return source
        return source.__device_array__() if hasattr(source, "__device_array__") else share(source)
    array = np.asarray(source, order="C")
    return array if array.flags.aligned else array.copy()
