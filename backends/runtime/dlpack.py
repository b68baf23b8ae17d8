"""Takes arrays from other libraries without a copy, through DLPack and `__cuda_array_interface__`."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..cuda.runtime import driver
from ..cuda.runtime.device import Device, Resource, gpu
from .buffers import Array
from .capsules import CPU, CUDA, ORDERED_STREAMS, device_of, posing_as_numpy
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
        return _contiguous(np.from_dlpack(source))
    device, posing = _from_dlpack(source) if hasattr(source, "__dlpack__") else _from_interface(source)
    address = _contiguous(posing).ctypes.data if posing.size else 0
    # Its owner may use the memory again at once, on any stream, so cellc's work on it must end first.
    wait = Resource(device, "cuStreamSynchronize", driver.LEGACY_STREAM, keeps=posing)
    return DeviceArray(device, address, posing.shape, posing.dtype, wait)


def _contiguous(array: np.ndarray) -> np.ndarray:
    if not array.flags.c_contiguous or not array.flags.aligned:
        message = f"needs a contiguous array, but one of shape {array.shape} has the strides {array.strides}."
        raise ArgumentError(message, "Make a contiguous copy first.")
    return array


def _from_dlpack(source: Any) -> tuple[Device, np.ndarray]:
    capsule = source.__dlpack__(stream=1)
    place = device_of(capsule)
    found, place[:] = tuple(place), (CPU, 0)
    on_host: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    try:
        return gpu(found[1]), np.from_dlpack(on_host)
    except (BufferError, RuntimeError) as error:
        raise ArgumentTypeError(f"cannot take this array: {error}") from None
    finally:
        place[:] = found


def _from_interface(source: Any) -> tuple[Device, np.ndarray]:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError("cannot take a masked array.")
    address = interface["data"][0]
    device = gpu(gpu(0).driver.cuPointerGetAttribute(driver.POINTER_DEVICE_ORDINAL, address) if address else 0)
    if interface.get("stream") not in ORDERED_STREAMS:
        with device as functions:
            functions.cuStreamSynchronize(interface["stream"])
    return device, posing_as_numpy(interface, source)


def as_array(source: Any) -> Array:
    """A Program's input: a GPU's array is shared, and anything else becomes a contiguous NumPy array."""
    if not isinstance(source, np.ndarray) and is_on_gpu(source):
        return source if isinstance(source, DeviceArray) else share(source)
    array = np.asarray(source, order="C")
    return array if array.flags.aligned else array.copy()
