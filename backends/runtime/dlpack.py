"""Shares memory with other libraries, through DLPack and `__cuda_array_interface__`.

NumPy makes and reads the capsules, and so keeps their owners alive. For that, a GPU's memory poses as a NumPy array,
which is never read, and the capsule's device is changed on the way.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..cuda.runtime import driver
from ..cuda.runtime.device import Device, DeviceArray, Resource, gpu
from .buffers import Array

CPU, CUDA = 1, 2  # DLPack's kinds of device
ORDERED_STREAMS = (None, 1, -1)  # the legacy stream, which is cellc's own, and "do not synchronize"
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_of(capsule: Any) -> Any:
    """The capsule's (kind, number), which can be written to."""
    name = _capsule_name(capsule)
    return (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name])


def _posing(interface: dict[str, Any], owner: object) -> np.ndarray:
    layout = {key: interface.get(key) for key in ("shape", "typestr", "strides")}
    address = interface["data"][0] or 256  # an empty array has none, and NumPy insists on one
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (address, False)}, owner=owner))


def export(array: DeviceArray, *, stream: Any = None, dl_device: Any = None, copy: Any = None, **version: Any) -> Any:
    if dl_device is not None and tuple(dl_device) != array.__dlpack_device__():
        if dl_device[0] != CPU or copy is False:
            raise BufferError(f"{array!r} cannot be shared with the DLPack device {dl_device}.")
        return np.asarray(array).__dlpack__(**version)
    array = array.copy() if copy else array
    if stream not in ORDERED_STREAMS:
        array.device.synchronize()
    interface = {"shape": array.shape, "typestr": array.dtype.str, "data": (array.address, False)}
    capsule = _posing(interface, array).__dlpack__(**version)
    _device_of(capsule)[:] = array.__dlpack_device__()
    return capsule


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
    place = _device_of(capsule)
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
    return device, _posing(interface, source)


def as_array(source: Any) -> Array:
    """A Program's input: a GPU's array is shared, and anything else becomes a contiguous NumPy array."""
    if not isinstance(source, np.ndarray) and is_on_gpu(source):
        return source if isinstance(source, DeviceArray) else share(source)
    array = np.asarray(source, order="C")
    return array if array.flags.aligned else array.copy()
