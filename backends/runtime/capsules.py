"""DLPack's capsules, for memory on a GPU.

NumPy makes and reads the capsules, and so keeps their owners alive. For that, a GPU's memory poses as a NumPy array,
which is never read, and the capsule's device is changed on the way.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

CPU, CUDA = 1, 2  # DLPack's kinds of device
ORDERED_STREAMS = (None, 1, -1)  # the legacy stream, which is cellc's own, and "do not synchronize"
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_of(capsule: Any) -> Any:
    """Returns the capsule's (kind, number), which can be written to."""
    name = _capsule_name(capsule)
    return (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name])


def is_versioned(capsule: Any) -> bool:
    """Only such a one can say that its array is read-only."""
    return _capsule_name(capsule) == b"dltensor_versioned"


def posing_as_numpy(interface: dict[str, Any], owner: object) -> np.ndarray:
    layout = {key: interface.get(key) for key in ("shape", "typestr", "strides")}
    address, is_read_only = interface["data"]
    data = address or 256, bool(is_read_only)  # an empty array has no address, and NumPy insists on one
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": data}, owner=owner))
