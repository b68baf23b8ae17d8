"""A GPU and its memory. All work goes to one stream, so it happens in the order of the calls."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, DeviceError
from ....ir.types import DType, Shape, TensorType
from ...runtime.device_arrays import DeviceArray
from . import cublas, driver
from .binaries import Binary
from .cublas import Cublas
from .driver import LEGACY_STREAM
from .pool import MemoryPool

WIDEST_ACCESS = 16  # bytes. Kernels take every buffer to start at a multiple of this
SETTINGS = ("auto", "require", "emulate")


def setting() -> str:
    text = os.environ.get("CELLC_CUDA", "")
    if (choice := text.strip().lower() or "auto") not in SETTINGS:
        raise ArgumentError(f"needs CELLC_CUDA to be one of {', '.join(SETTINGS)}, but it is {text!r}.")
    return choice


def gpu(number: int) -> Device:
    """The driver is not loaded until the device is used."""
    return _device(setting() == "emulate", number)


class _Process:
    has_started = False  # the driver
    is_forked = False  # from a process that had


def _after_fork() -> None:
    _Process.is_forked = _Process.has_started


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _refuse_after_fork() -> None:
    if _Process.is_forked:
        message = "cannot use a GPU in a process that was forked after its parent had begun to use CUDA."
        raise DeviceError(message, 'Start it with the method "spawn", or fork before the target is set to the GPU.')


@cache
def _driver(emulated: bool) -> Any:
    if emulated:
        from ..emulator.driver import Emulator  # it imports Numba

        return started(Emulator())
    return started(driver.load())


def started(functions: Any) -> Any:
    if (version := functions.cuDriverGetVersion()) < driver.OLDEST_VERSION:
        oldest, found = map(driver.version_name, (driver.OLDEST_VERSION, version))
        message = f"needs an NVIDIA driver for CUDA {oldest} or later, but this one is for CUDA {found}."
        raise DeviceError(message, "Update the driver.")
    functions.cuInit(0)
    _Process.has_started = True
    return functions


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[tuple[Device, bool]] = []  # each with whether it has displaced another context


_thread = _Thread()


class Device:
    """`with device as driver:` makes it this thread's current one, and afterwards restores any other.

    That takes one call of the driver, or none inside another such block. Only then does the device get a context.
    """

    def __init__(self, emulated: bool, number: int) -> None:
        self.emulated, self.number = emulated, number
        self.counts: Counter[str] = Counter()  # of "kernels" that have run, graph "replays", "uploads" and "downloads"
        self.lock = threading.RLock()  # held while a program's kernels are queued
        self._functions: dict[tuple[bytes, int], int] = {}

    def __str__(self) -> str:
        return f"emulated GPU:{self.number}" if self.emulated else f"GPU:{self.number}"

    @cached_property
    def driver(self) -> Any:
        return _driver(self.emulated)

    @cached_property
    def version(self) -> int:
        """Of CUDA, the latest that the driver supports: 12040 for 12.4."""
        return self.driver.cuDriverGetVersion()

    @cached_property
    def _handle(self) -> int:
        if self.number not in range(count := self.driver.cuDeviceGetCount()):
            raise ArgumentError(f"cannot use the device_id {self.number}: the number of GPUs is {count}.")
        handle = self.driver.cuDeviceGet(self.number)
        if not self.driver.cuDeviceGetAttribute(driver.MEMORY_POOLS_SUPPORTED, handle):
            raise DeviceError(f"needs a GPU with memory pools (cuMemAllocAsync), but {self} has none.")
        return handle

    def check(self) -> None:
        """Raises a DeviceError if no program at all can run here."""
        _refuse_after_fork()
        _ = self._handle

    @cached_property
    def _context(self) -> int:
        context = self.driver.cuDevicePrimaryCtxRetain(self._handle)
        # Otherwise the pool gives its memory back at each synchronization, and the next call must map it again.
        self.driver.cuCtxPushCurrent_v2(context)
        try:
            pool, everything = self.driver.cuDeviceGetDefaultMemPool(self._handle), ctypes.c_uint64(2**64 - 1)
            self.driver.cuMemPoolSetAttribute(pool, driver.POOL_RELEASE_THRESHOLD, ctypes.addressof(everything))
        finally:
            self.driver.cuCtxPopCurrent_v2()
        return context

    @cached_property
    def arch(self) -> str:
        attributes = driver.COMPUTE_CAPABILITY_MAJOR, driver.COMPUTE_CAPABILITY_MINOR
        return "sm_" + "".join(str(self.driver.cuDeviceGetAttribute(each, self._handle)) for each in attributes)

    @cached_property
    def pool(self) -> MemoryPool:
        return MemoryPool(self, self.driver if self.emulated else None)

    @cached_property
    def cublas_library(self) -> Any:
        """None where it is not installed."""
        return None if self.emulated else cublas.load()

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self, self.cublas_library)

    @cached_property
    def capture_stream(self) -> int:
        """The legacy stream cannot be captured."""
        with self as functions:
            return functions.cuStreamCreate(driver.STREAM_NON_BLOCKING)

    def __enter__(self) -> Any:
        _refuse_after_fork()
        functions, entered, displaces = self.driver, _thread.entered, False
        if not entered or entered[-1][0] is not self:
            # As with NVIDIA's runtime, a thread that has no context keeps the first that it uses.
            if not (current := functions.cuCtxGetCurrent()):
                functions.cuCtxSetCurrent(self._context)
            elif displaces := current != self._context:
                functions.cuCtxPushCurrent_v2(self._context)
        entered.append((self, displaces))
        return functions

    def __exit__(self, *_: object) -> None:
        if _thread.entered.pop()[1]:
            self.driver.cuCtxPopCurrent_v2()

    def synchronize(self) -> None:
        with self as functions:
            functions.cuStreamSynchronize(LEGACY_STREAM)

    def function(self, binary: Binary) -> int:
        """Equal kernels are loaded once. One cubin may come from two LLVM texts, and the emulator runs the text."""
        if (key := (binary.cubin, hash(binary.llvm))) not in self._functions:
            with self as functions:
                module = functions.cuModuleLoadData(binary)
                self._functions[key] = functions.cuModuleGetFunction(module, binary.ENTRY.encode())
        return self._functions[key]

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        if not (size := math.prod(shape) * dtype.itemsize):
            return DeviceArray(self, 0, shape, dtype, None)
        block = self.pool.take(size)
        return DeviceArray(self, block.address, shape, dtype, block)

    def allocator(self, type: TensorType, recycles: bool = True) -> Callable[[], DeviceArray]:
        """Its `pool` always recycles."""
        return partial(self.empty, type.shape, type.dtype)

    def put(self, array: np.ndarray | DeviceArray) -> DeviceArray:
        if isinstance(array, DeviceArray) and array.device is self and not array.address % WIDEST_ACCESS:
            return array
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def download(self, target: np.ndarray, source: DeviceArray) -> None:
        with self as functions:
            functions.cuMemcpyDtoH_v2(target.ctypes.data, source.address, target.nbytes)
        self.counts["downloads"] += 1

    def fill(self, target: DeviceArray, source: np.ndarray | DeviceArray) -> None:
        with self as functions:
            if isinstance(source, DeviceArray) and source.device is self:
                functions.cuMemcpyDtoDAsync_v2(target.address, source.address, target.nbytes, LEGACY_STREAM)
            else:
                staged = np.asarray(source, order="C")
                functions.cuMemcpyHtoD_v2(target.address, staged.ctypes.data, target.nbytes)
                self.counts["uploads"] += 1


_device = cache(Device)


class Resource:
    """Calls a function of the driver once nothing refers to this, and only then lets go of what it `keeps`."""

    def __init__(self, device: Device, release: str, *args: Any, keeps: object = None) -> None:
        self.device, self.release, self.args, self.keeps = device, release, args, keeps

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:  # then globals may be gone
        if is_finalizing():
            return
        try:
            with self.device as functions:
                getattr(functions, self.release)(*self.args)
        except DeviceError:  # the context is lost, after a fault or a fork, and all that it held is too
            pass
