"""Takes another library's array on a GPU, without a copy."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError
from ...runtime.buffers import contiguous
from ...runtime.capsules import CPU, ORDERED_STREAMS, device_of, is_versioned, posing_as_numpy
from ...runtime.device_arrays import DeviceArray
from . import driver
from .device import Device, Resource, gpu

# NumPy reads the capsule. Older ones know no flags, or take every array for read-only.
_VERSION = {"max_version": (1, 0)} if np.lib.NumpyVersion(np.__version__) >= "2.2.5" else {}


def share_on_gpu(source: Any) -> DeviceArray:
    device, posing, is_read_only = _from_dlpack(source) if hasattr(source, "__dlpack__") else _from_interface(source)
    address = contiguous(posing).ctypes.data if posing.size else 0
    # Its owner may use the memory again at once, on any stream, so cellc's work on it must end first.
    wait = Resource(device, "cuStreamSynchronize", driver.LEGACY_STREAM, keeps=posing)
    return DeviceArray(device, address, posing.shape, posing.dtype, wait, is_read_only)


def _from_dlpack(source: Any) -> tuple[Device, np.ndarray, bool]:
    try:
        capsule = source.__dlpack__(stream=1, **_VERSION)
    except TypeError:  # as DLPack has it, that means a library from before its version 1
        capsule = source.__dlpack__(stream=1)
    place, has_flags = device_of(capsule), is_versioned(capsule)
    found, place[:] = tuple(place), (CPU, 0)
    on_host: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    try:
        posing = np.from_dlpack(on_host)
        return gpu(found[1]), posing, has_flags and not posing.flags.writeable
    except (BufferError, RuntimeError) as error:
        raise ArgumentTypeError(f"cannot take this array: {error}") from None
    finally:
        place[:] = found


def _from_interface(source: Any) -> tuple[Device, np.ndarray, bool]:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError("cannot take a masked array.")
    address, is_read_only = interface["data"]
    device = gpu(gpu(0).driver.cuPointerGetAttribute(driver.POINTER_DEVICE_ORDINAL, address) if address else 0)
    device.check()
    if interface.get("stream") not in ORDERED_STREAMS:
        with device as functions:
            functions.cuStreamSynchronize(interface["stream"])
    return device, posing_as_numpy(interface, source), bool(is_read_only)
