"""The functions of NVIDIA's driver that cellc calls. `emulator` has the same ones, and nothing else is replaced.

They go through ctypes, so that kernels from the disk cache run without any of NVIDIA's Python packages.
"""

import ctypes
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

from ....ir.errors import DeviceError, DeviceMemoryError

LEGACY_STREAM = None  # PyTorch's and CuPy's default too, which keeps work on shared memory in order
OLDEST_VERSION = 12000  # CUDA 12.0, as the driver counts
OUT_OF_MEMORY = 2
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
MEMORY_POOLS_SUPPORTED = 115
POINTER_DEVICE_ORDINAL = 9
POOL_RELEASE_THRESHOLD = 4
STREAM_NON_BLOCKING = 1
CAPTURE_RELAXED = 2

calls: Counter[str] = Counter()
"""How often this process has called each function of the driver, real or emulated, and of cuBLAS."""


class Out(NamedTuple):
    """A parameter through which the function gives its result. Callers leave it out, and get the value."""

    type: Any


SIGNATURES: dict[str, Sequence[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [Out(c_int)],
    "cuDeviceGetCount": [Out(c_int)],
    "cuDeviceGet": [Out(c_int), c_int],
    "cuDeviceGetAttribute": [Out(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [Out(c_void_p), c_int],
    "cuCtxGetCurrent": [Out(c_void_p)],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [Out(c_void_p)],
    "cuDeviceGetDefaultMemPool": [Out(c_void_p), c_int],
    "cuMemPoolSetAttribute": [c_void_p, c_int, c_void_p],
    "cuMemAllocAsync": [Out(c_uint64), c_size_t, c_void_p],
    "cuMemFreeAsync": [c_uint64, c_void_p],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, c_void_p],
    "cuMemsetD8Async": [c_uint64, c_ubyte, c_size_t, c_void_p],
    "cuPointerGetAttribute": [Out(c_int), c_int, c_uint64],
    "cuModuleLoadData": [Out(c_void_p), c_void_p],
    "cuModuleGetFunction": [Out(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuStreamCreate": [Out(c_void_p), c_uint],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamBeginCapture_v2": [c_void_p, c_int],
    "cuStreamEndCapture": [c_void_p, Out(c_void_p)],
    "cuGraphInstantiateWithFlags": [Out(c_void_p), c_void_p, c_uint64],
    "cuGraphDestroy": [c_void_p],
    "cuGraphLaunch": [c_void_p, c_void_p],
    "cuGraphExecDestroy": [c_void_p],
}


def failure(function: str, status: int, text: str) -> DeviceError:
    kind = DeviceMemoryError if status == OUT_OF_MEMORY else DeviceError
    return kind(f"failed on the GPU: {function} returned {status} ({text}).")


def load() -> Any:
    name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        return connect(ctypes.CDLL(name))
    except OSError:
        raise DeviceError(f"needs a GPU, but NVIDIA's driver ({name}) is not installed.") from None


def version_name(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def connect(library: Any) -> Any:
    def fail(function: str, status: int) -> DeviceError:
        library.cuGetErrorString(status, ctypes.byref(text := c_char_p()))
        return failure(function, status, (text.value or b"unknown").decode())

    # An old driver lacks some, and is refused by its version before any of those is called.
    return declare(library, {name: each for name, each in SIGNATURES.items() if hasattr(library, name)}, fail)


def declare(library: Any, signatures: Mapping[str, Sequence[Any]], fail: Callable[[str, int], Exception]) -> Any:
    """A library's functions, which return a status, as functions that raise."""

    def checked(name: str, parameters: Sequence[Any]) -> Callable[..., Any]:
        function = getattr(library, name)
        function.argtypes = [c_void_p if isinstance(each, Out) else each for each in parameters]

        def call(*args: Any) -> None:
            calls[name] += 1
            if status := function(*args):
                raise fail(name, status)

        def call_for_result(*args: Any) -> Any:
            result = parameters[places[0]].type()
            call(*args[: places[0]], ctypes.byref(result), *args[places[0] :])
            return result.value

        places = [place for place, each in enumerate(parameters) if isinstance(each, Out)]
        return call_for_result if places else call

    return SimpleNamespace(**{name: checked(name, parameters) for name, parameters in signatures.items()})
