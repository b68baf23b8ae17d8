"""Stands in for NVIDIA's driver, with the functions in `driver.SIGNATURES`. Kernels run on the host, at once.

It refuses what the driver would, and more: memory starts out as NaN, and has guard bytes on both sides.
"""

import bisect
import ctypes
import functools
import itertools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ...cpu.compiler import compile_native
from ...cpu.runtime import objects
from ..runtime import driver
from ..runtime.binaries import Binary
from . import host_kernel, host_threads

DEVICES = 2
MEMORY_BYTES = 8 << 30  # of each device
GUARD_BYTES, GUARD, POISON = 256, 0xA5, 0xFF
MAX_THREADS, MAX_SHARED_BYTES, MAX_ARGUMENTS = 1024, 48 << 10, 512

INVALID_VALUE, INVALID_CONTEXT, ILLEGAL_ADDRESS, MISALIGNED, LAUNCH_FAILED, CAPTURE_STATE = 1, 201, 700, 716, 719, 401
NOT_INITIALIZED, INVALID_DEVICE, INVALID_IMAGE, NO_BINARY_FOR_GPU, INVALID_HANDLE = 3, 101, 200, 209, 400
NOT_SUPPORTED = 801
_FAULTS = {
    host_threads.OUT_OF_BOUNDS: (ILLEGAL_ADDRESS, "a kernel reached outside its buffers"),
    host_threads.MISALIGNED: (MISALIGNED, "a kernel used a misaligned address"),
    host_threads.DIVERGED: (LAUNCH_FAILED, "threads waited at different barriers"),
    host_threads.FRAME_TOO_LARGE: (LAUNCH_FAILED, "a thread holds too much to be emulated"),
}


def _refuse(status: int, text: str) -> NoReturn:
    raise driver.failure("the emulator", status, text)


def _aligned(size: int) -> np.ndarray:
    block = np.empty(size + 256, np.uint8)
    return block[-block.ctypes.data % 256 :][:size]


class _Allocation:
    """Of its `capacity`, the first `size` bytes may be touched."""

    def __init__(self, size: int, device: int) -> None:
        self.block, self.device = _aligned(size + 2 * GUARD_BYTES), device
        self.size = self.capacity = size
        self.start = self.block.ctypes.data + GUARD_BYTES
        self.block[:GUARD_BYTES] = self.block[-GUARD_BYTES:] = GUARD

    def check_guards(self) -> None:
        if {*self.block[:GUARD_BYTES].tobytes(), *self.block[-GUARD_BYTES:].tobytes()} != {GUARD}:
            _refuse(ILLEGAL_ADDRESS, f"the guard bytes round a buffer of {self.size} bytes were overwritten")


@dataclass(frozen=True)
class _Function:
    address: int
    parameters: list[str]
    max_threads: int
    device: int


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.stack: list[int] = []


def _in_context(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(self: "Emulator", *args: Any) -> Any:
        if not self.contexts.stack:
            _refuse(INVALID_CONTEXT, f"{method.__name__} needs a current context")
        self.check_process()
        with self.lock:
            return method(self, *args)

    return checked


def _counted(name: str, method: Callable[..., Any], *args: Any) -> Any:
    driver.calls[name] += 1
    return method(*args)


class Emulator:
    """A context is its device's number plus one. Other handles are keys of `self.handles`.

    By default it is a driver for CUDA 13.0, with two GPUs of compute capability 9.0.
    """

    def __init__(self, version: int = 13000, capability: int = 90, has_pools: bool = True) -> None:
        self.version, self.capability, self.has_pools = version, capability, has_pools
        self.process: int | None = None  # that has initialized it
        self.retained: set[int] = set()  # the devices that have a context
        self.lock, self.contexts = threading.RLock(), _Contexts()
        for name in driver.SIGNATURES:
            setattr(self, name, functools.partial(_counted, name, getattr(self, name)))
        self.starts: list[int] = []
        self.live: dict[int, _Allocation] = {}
        self.used: dict[int, int] = defaultdict(int)
        self.handles: dict[int, Any] = {}
        self.captures: dict[int, list[Callable[[], None]]] = {}
        self.serial = itertools.count(16)
        self.records = _aligned(MAX_THREADS * host_threads.RECORD_BYTES)
        self.shared, self.spare = _aligned(MAX_SHARED_BYTES), _aligned(256)
        self.check = objects.load(compile_native("emulator check", lambda: host_threads.check))
        run_grid = objects.load(compile_native("emulator run_grid", lambda: host_threads.run_grid))
        self.run_grid = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(run_grid)

    def _handle(self, value: Any) -> int:
        self.handles[handle := next(self.serial)] = value
        return handle

    @property
    def _device(self) -> int:
        return self.contexts.stack[-1] - 1

    def _allocation_at(self, address: int) -> _Allocation | None:
        found = self.live[self.starts[place - 1]] if (place := bisect.bisect(self.starts, address)) else None
        return found if found and address < found.start + found.size else None

    def _find(self, address: int) -> _Allocation:
        if (found := self._allocation_at(address)) is None:
            _refuse(INVALID_VALUE, f"{address:#x} is not an address on a GPU")
        return found

    def memory(self, address: int, size: int) -> np.ndarray:
        found = self._find(address)
        if found.device != self._device or address + size > found.start + found.size:
            _refuse(ILLEGAL_ADDRESS, f"{size} bytes at {address:#x} are not in one buffer of the current device")
        found.check_guards()
        return found.block[GUARD_BYTES + address - found.start :][:size]

    def mark_used(self, address: int, size: int) -> None:
        """No driver has this. The runtime says that it has put an allocation to a new use, which takes `size` bytes."""
        found = self.live[address]
        found.size = size
        found.block[GUARD_BYTES : GUARD_BYTES + size] = POISON

    def check_process(self) -> None:
        if self.process != os.getpid():  # a forked child has no driver, and cannot initialize it again
            _refuse(NOT_INITIALIZED, "initialization error")

    def queue(self, stream: int | None, work: Callable[[], None]) -> None:
        if stream and self.handles.get(stream) != ("stream", self._device):
            _refuse(INVALID_HANDLE, "this is no stream of the current device")
        self.captures[stream].append(work) if stream in self.captures else work()

    # Devices and contexts.

    def cuInit(self, flags: int) -> None:
        self.process = self.process or os.getpid()
        self.check_process()

    def cuDriverGetVersion(self) -> int:
        return self.version

    def cuDeviceGetCount(self) -> int:
        self.check_process()
        return DEVICES

    def cuDeviceGet(self, number: int) -> int:
        self.check_process()
        if number not in range(DEVICES):
            _refuse(INVALID_DEVICE, "invalid device ordinal")
        return number

    def cuDeviceGetAttribute(self, attribute: int, device: int) -> int:
        self.check_process()
        return {
            driver.COMPUTE_CAPABILITY_MAJOR: self.capability // 10,
            driver.COMPUTE_CAPABILITY_MINOR: self.capability % 10,
            driver.MEMORY_POOLS_SUPPORTED: int(self.has_pools),
        }[attribute]

    def cuDevicePrimaryCtxRetain(self, device: int) -> int:
        self.check_process()
        self.retained.add(device)
        return device + 1

    def cuCtxGetCurrent(self) -> int | None:
        self.check_process()
        return self.contexts.stack[-1] if self.contexts.stack else None

    def cuCtxSetCurrent(self, context: int | None) -> None:
        self.contexts.stack[-1:] = [self._context(context)] if context else []

    def cuCtxPushCurrent_v2(self, context: int) -> None:
        self.contexts.stack.append(self._context(context))

    @_in_context
    def cuCtxPopCurrent_v2(self) -> int:
        return self.contexts.stack.pop()

    def _context(self, context: int) -> int:
        self.check_process()
        if context - 1 not in self.retained:
            _refuse(INVALID_CONTEXT, "invalid device context")
        return context

    # Memory.

    def cuDeviceGetDefaultMemPool(self, device: int) -> int:
        if not self.has_pools:
            _refuse(NOT_SUPPORTED, "operation not supported")
        return device + 1

    def cuMemPoolSetAttribute(self, pool: int, attribute: int, value: int) -> None:
        pass

    @_in_context
    def cuMemAllocAsync(self, size: int, stream: int | None) -> int:
        if not self.has_pools or not size:
            _refuse(INVALID_VALUE if self.has_pools else NOT_SUPPORTED, "this cannot be allocated")
        if self.used[self._device] + size > MEMORY_BYTES:
            _refuse(driver.OUT_OF_MEMORY, "out of memory")
        found = _Allocation(size, self._device)
        self.used[self._device] += size
        self.live[found.start] = found
        self.mark_used(found.start, size)
        bisect.insort(self.starts, found.start)
        return found.start

    @_in_context
    def cuMemFreeAsync(self, address: int, stream: int | None) -> None:
        if (found := self.live.pop(address, None)) is None:
            _refuse(INVALID_VALUE, f"{address:#x} is not the start of an allocation")
        self.starts.pop(bisect.bisect_left(self.starts, address))
        self.used[found.device] -= found.capacity

    @_in_context
    def cuMemcpyHtoD_v2(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(self.memory(target, size).ctypes.data, source, size)

    @_in_context
    def cuMemcpyDtoH_v2(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, self.memory(source, size).ctypes.data, size)

    @_in_context
    def cuMemcpyDtoDAsync_v2(self, target: int, source: int, size: int, stream: int | None) -> None:
        if abs(target - source) < size:
            _refuse(INVALID_VALUE, "the two sides of a copy overlap")
        self.queue(stream, lambda: np.copyto(self.memory(target, size), self.memory(source, size)))

    @_in_context
    def cuMemsetD8Async(self, target: int, value: int, size: int, stream: int | None) -> None:
        self.queue(stream, lambda: self.memory(target, size).fill(value))

    def cuPointerGetAttribute(self, attribute: int, address: int) -> int:
        with self.lock:
            return {driver.POINTER_DEVICE_ORDINAL: self._find(address).device}[attribute]

    # Kernels.

    @_in_context
    def cuModuleLoadData(self, image: Binary) -> int:
        built = int(re.findall(r"\.target sm_(\d+)", image.ptx)[0])
        if built // 10 != self.capability // 10 or built > self.capability:
            _refuse(NO_BINARY_FOR_GPU, f"a cubin for sm_{built} does not run on sm_{self.capability}")
        if int(re.findall(r"release (\d+)\.", image.ptx)[0]) > self.version // 1000:
            _refuse(INVALID_IMAGE, "the cubin is from a later release of CUDA than the driver")
        if len(host_kernel.parameters_of(image.llvm)) > MAX_ARGUMENTS:
            _refuse(INVALID_IMAGE, "the kernel has too many arguments")
        max_threads = int(image.ptx.partition(".maxntid")[2].split(",")[0])
        function = _Function(
            host_kernel.load(image.llvm), host_kernel.parameters_of(image.llvm), max_threads, self._device
        )
        return self._handle({image.ENTRY.encode(): self._handle(function)})

    @_in_context
    def cuModuleGetFunction(self, module: int, name: bytes) -> int:
        return self.handles[module][name]

    @_in_context
    def cuLaunchKernel(self, handle: int, *rest: Any) -> None:
        blocks, y, z, threads, height, depth, shared_bytes, stream, pointers, extra = rest
        function: _Function = self.handles[handle]
        fits = 0 < blocks < 2**31 and 0 < threads <= function.max_threads and shared_bytes <= MAX_SHARED_BYTES
        if not fits or threads % host_threads.WARP or (y, z, height, depth, extra) != (1, 1, 1, 1, None):
            _refuse(INVALID_VALUE, f"{blocks} blocks of {threads} threads and {shared_bytes} shared bytes do not fit")
        if function.device != self._device:
            _refuse(INVALID_CONTEXT, "the kernel was loaded on another device")
        places = (ctypes.c_uint64 * len(function.parameters)).from_address(pointers)
        arguments = [ctypes.c_uint64.from_address(place).value for place in places]
        self.queue(stream, lambda: self._run(function, arguments, blocks, threads, shared_bytes))

    def _run(self, function: _Function, arguments: list[int], blocks: int, threads: int, shared_bytes: int) -> None:
        # As on a GPU, only an access faults. A pointer into an array that turns out to be empty may lie anywhere.
        pointers = [each for each, kind in zip(arguments, function.parameters, strict=True) if kind == "ptr"]
        buffers = list(filter(None, map(self._allocation_at, pointers)))
        ranges = [(self.shared.ctypes.data, shared_bytes), *dict.fromkeys((each.start, each.size) for each in buffers)]
        values = np.array(arguments, np.uint64)
        head = [function.address, self.check, values.ctypes.data, blocks, threads, self.records.ctypes.data]
        bounds = [edge for start, size in ranges for edge in (start, start + size)]
        launch = np.array([*head, self.spare.ctypes.data, 0, 0, len(ranges), *bounds], np.uint64)
        for each in buffers:
            self.memory(each.start, each.size)
        self.run_grid(launch.ctypes.data, 0, 0)
        if error := launch[host_threads.ERROR // 8]:
            _refuse(*_FAULTS[int(error)])
        for each in buffers:
            each.check_guards()

    # Streams and graphs.

    @_in_context
    def cuStreamCreate(self, flags: int) -> int:
        return self._handle(("stream", self._device))

    @_in_context
    def cuStreamSynchronize(self, stream: int | None) -> None:
        if stream in self.captures:
            _refuse(CAPTURE_STATE, "a stream cannot be synchronized while it is captured")

    @_in_context
    def cuStreamBeginCapture_v2(self, stream: int | None, mode: int) -> None:
        if not stream or stream in self.captures:
            _refuse(CAPTURE_STATE, "this stream cannot be captured")
        self.captures[stream] = []

    @_in_context
    def cuStreamEndCapture(self, stream: int) -> int:
        return self._handle(self.captures.pop(stream))

    @_in_context
    def cuGraphInstantiateWithFlags(self, graph: int, flags: int) -> int:
        return self._handle((self._device, *self.handles[graph]))

    @_in_context
    def cuGraphLaunch(self, graph: int, stream: int | None) -> None:
        device, *steps = self.handles[graph]
        if device != self._device:
            _refuse(INVALID_CONTEXT, "the graph was made on another device")
        for work in steps:
            self.queue(stream, work)

    def cuGraphDestroy(self, graph: int) -> None:
        del self.handles[graph]

    cuGraphExecDestroy = cuGraphDestroy
