"""Queues a program's kernels. Once a call's addresses have come up before, it is replayed as one CUDA graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np

from ....ir.errors import out_of_range
from ....ir.sizes import resolver
from ....ir.types import ALIGNMENT, I64, U8, U64
from ...runtime.device_arrays import DeviceArray
from ...runtime.executable import Copy, Count, Executable, Jump, Kernel, Measure, Pause, Sizing, Step
from ...runtime.locks import interrupt_deferred
from ...runtime.transfers import Start, Transfers, Wait
from ...runtime.undo import Save, UndoLog
from .binaries import Binary
from .cublas import Gemm
from .device import Device, Resource
from .driver import CAPTURE_RELAXED, LEGACY_STREAM

# Each kernel that checks indices has a record after the arena: the low and the high half of a bad index, then those
# of its axis's size. Above each half stands a rank, which is higher for an earlier place and never 0.
FAULT_WORDS = 4
WORTH_A_GRAPH, MOST_IN_A_GRAPH = 3, 1 << 16  # launches
REMEMBERED_CALLS = 16


class _Call(NamedTuple):
    """The steps from `first` up to a Measure, the end, or one of `stops`, with these addresses."""

    addresses: tuple[int, ...]
    first: int
    stops: frozenset[int]


@dataclass(frozen=True, repr=False)
class CudaKernel(Kernel):
    """`spills` and `shared_bytes` are in bytes. A call of cuBLAS has a `gemm`, and no code or blocks of its own.

    Its arguments are its buffers, then a fault record if it `checks` indices, then its `numbers` and its `sizes`.
    """

    binary: Binary = Binary("", "", b"", 0, 0)  # noqa: RUF009  (it is frozen)
    gemm: Gemm | None = None
    numbers: Sequence[int] = ()
    checks: bool = False
    blocks: int = 0
    threads: int = 0
    shared_bytes: int = 0

    llvm = property(lambda self: self.binary.llvm)
    ptx = assembly = property(lambda self: self.binary.ptx)
    cubin = property(lambda self: self.binary.cubin)
    registers = property(lambda self: self.binary.registers)
    spills = property(lambda self: self.binary.spills)

    def __str__(self) -> str:
        shape = f"{self.blocks} x {self.threads} threads, {self.shared_bytes} bytes shared"
        return self.name + f": {shape}, {self.registers} registers, {self.spills} bytes spilled" * bool(self.blocks)


def _launch_counts(steps: Sequence[Step[CudaKernel]]) -> list[int]:
    """How many kernels each step launches in a call, if data decides no jump."""
    counts = [int(isinstance(action, CudaKernel)) for action, _ in steps]
    for end, (action, _) in enumerate(steps):
        if isinstance(action, Count) and action.target:
            counts[action.target : end] = [count * action.limit for count in counts[action.target : end]]
    return counts


def executor(executable: Executable[CudaKernel]) -> Callable[[Sizing], "Launcher"]:
    steps_for = resolver(executable.steps)
    return lambda sizing: Launcher(executable, steps_for(sizing.values), sizing.arena_bytes)


class Launcher:
    """The `steps` are the Executable's, with numbers as their sizes."""

    def __init__(self, executable: Executable[CudaKernel], steps: Sequence[Step[CudaKernel]], arena_bytes: int) -> None:
        self.steps, self.device = steps, cast(Device, executable.target.memory)
        self.checking = [action for action, _ in steps if isinstance(action, CudaKernel) and action.checks]
        self._kernels_before = list(accumulate(_launch_counts(steps), initial=0))
        self.replays = WORTH_A_GRAPH <= self._kernels_before[-1] <= MOST_IN_A_GRAPH and not any(
            isinstance(action, Measure | Save | Start) or (isinstance(action, Jump) and places)
            for action, places in steps
        )
        self.stores = frozenset(executable.stores)
        self.faults_at, self.arena_bytes = arena_bytes, arena_bytes + 8 * FAULT_WORDS * len(self.checking)
        # A masked load reads its buffer's start. An array that turns out to be empty gets a start in the arena.
        self.arena_bytes += ALIGNMENT * any(isinstance(action, Kernel) and bool(action.sizes) for action, _ in steps)
        assert arena_bytes % ALIGNMENT == 0
        self.graphs: dict[_Call, Resource | None] = {}  # None for one that has come up once

        # Every argument of every kernel is one of a call's addresses, or zero, plus a number that is known now.
        sources, offsets, starts = [], [], []
        fault = arena_bytes
        for action, places in steps:
            checks, numbers = (
                (action.checks, [*action.numbers, *(size % 2**64 for size in action.sizes)])
                if isinstance(action, CudaKernel)
                else (False, ())
            )
            starts.append(len(sources))
            sources += [-1 - place.number if place.persistent else 1 + place.number for place in places]
            sources += [1] * checks + [0] * len(numbers)
            offsets += [*(place.offset % 2**64 for place in places), *[fault] * checks, *numbers]
            fault += 8 * FAULT_WORDS * checks
        self.sources, self.offsets = np.array(sources, np.intp), np.array(offsets, U64)
        self.arguments = np.zeros(len(sources), U64)
        self.pointers = self.arguments.ctypes.data + 8 * np.arange(len(sources), dtype=U64)
        self._starts = starts
        self._moving = [
            [(start + number, place.moves) for number, place in enumerate(places) if place.moves]
            for start, (_, places) in zip(starts, steps, strict=True)
        ]
        self._launches = [self._prepare(step.action, start) for step, start in zip(steps, starts, strict=True)]

    def _prepare(self, kernel: object, start: int) -> Callable[[int | None], None]:
        if not isinstance(kernel, CudaKernel | Copy) or not (
            kernel.size if isinstance(kernel, Copy) else kernel.gemm or kernel.blocks
        ):
            return lambda stream: None
        if isinstance(kernel, Copy):
            ends, copy = self.arguments[start : start + 2], self.device.driver.cuMemcpyDtoDAsync_v2
            return lambda stream: copy(*ends[::-1].tolist(), kernel.size, stream)
        if gemm := kernel.gemm:
            cublas, addresses = self.device.cublas, self.arguments[start : start + 3]
            assert cublas
            (m, n, k), size, clear = gemm.sizes, gemm.dtype.itemsize, self.device.driver.cuMemsetD8Async
            if min(m, n, gemm.batch) <= 0:  # cuBLAS refuses some empty matrices
                return lambda stream: None
            if k <= 0:  # a product fills its whole result
                first, count = gemm.matrices[2].start * size, m * n * gemm.batch * size
                return lambda stream: clear(int(addresses[2]) + first, 0, count, stream)
            return lambda stream: cublas.multiply(gemm, addresses.tolist(), stream)
        function, arguments = self.device.function(kernel.binary), self.pointers.ctypes.data
        shape = kernel.blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        launch = partial(self.device.driver.cuLaunchKernel, function, *shape)
        return lambda stream: launch(stream, arguments + 8 * start, None)

    def __call__(
        self,
        passed: tuple[Any, ...],
        persistent: tuple[Any, ...],
        clock: Any,
        pause: Pause | None = None,
        log: UndoLog | None = None,
    ) -> Pause | None:
        device, stop = self.device, pause.step + 1 if pause else 0
        last, counters = pause.arena if pause else (None, {})  # the host counts the steps of loops
        # A new arena comes from the driver's pool, which all programs share.
        arena = last if last is not None and last.nbytes >= self.arena_bytes else device.empty((self.arena_bytes,), U8)
        addresses = (0, arena.address, *[each.address or arena.address for each in (*passed, *persistent[::-1])])
        if pause or self.checking:
            with device as driver:
                if last is not None and last is not arena and (kept := min(last.nbytes, self.faults_at)):
                    driver.cuMemcpyDtoDAsync_v2(arena.address, last.address, kept, LEGACY_STREAM)
                if self.checking:
                    size = self.arena_bytes - self.faults_at
                    driver.cuMemsetD8Async(arena.address + self.faults_at, 0, size, LEGACY_STREAM)
        # The first store waits until the call is known to succeed, and then Ctrl-C waits for the last.
        is_sure = self.stores and self.replays and not self.checking
        if not is_sure:
            stop = self._run(_Call(addresses, stop, self.stores), counters, arena, clock, log)
            if self.checking:
                self._raise_first_fault(arena)
        if is_sure or stop in self.stores:
            with interrupt_deferred():
                if log:
                    log.commit()
                stop = self._run(_Call(addresses, stop, frozenset()), counters, arena, clock, None)
        if stop == len(self.steps):
            return None
        count = DeviceArray(device, arena.address + self.steps[stop].places[0].offset, (), I64, arena)
        return Pause(stop, int(np.asarray(count)), (arena, counters))

    def _run(self, call: _Call, counters: dict[int, int], arena: DeviceArray, clock: Any, log: UndoLog | None) -> int:
        """Returns the number of the step before which it has stopped."""
        with self.device.lock, self.device as driver:
            stop = min(call.stops, default=len(self.steps))
            if self.replays and not clock and call.first < stop and (graph := self._graph(call)):
                driver.cuGraphLaunch(*graph.args, LEGACY_STREAM)
                self.device.counts.update(
                    replays=1, kernels=self._kernels_before[stop] - self._kernels_before[call.first]
                )
                return stop
            return self._queue(call, LEGACY_STREAM, counters, arena, clock, log)

    def _queue(
        self,
        call: _Call,
        stream: int | None,
        counters: dict[int, int],
        arena: Any = None,
        clock: Any = None,
        log: UndoLog | None = None,
    ) -> int:
        # The driver copies a kernel's arguments as it is launched.
        self.arguments[:] = unmoved = np.array(call.addresses, U64)[self.sources] + self.offsets
        number, transfers = call.first, Transfers()
        while number < len(self.steps) and not (number in call.stops or isinstance(self.steps[number].action, Measure)):
            action, places = self.steps[number]
            if clock:
                self.device.synchronize()
                clock(number)
            for at, moves in self._moving[number]:
                self.arguments[at] = int(unmoved[at]) + sum(counters[counter] * stride for counter, stride in moves)
            if isinstance(action, Count):
                following = counters.get(places[0].offset, 0) + 1
                counters[places[0].offset] = following if following <= action.limit else 0
                number = action.target if following <= action.limit else number + 1
            elif isinstance(action, Jump):
                number = number + 1 if places and self._holds(number, arena) else action.target
            elif isinstance(action, Save):
                assert log
                source = int(self.arguments[self._starts[number] + 1])
                log.save(action, places[0], DeviceArray(self.device, source, (action.size,), U8, None))
                number += 1
            elif isinstance(action, Start):
                if self.checking:
                    self._raise_first_fault(arena)
                pairs = zip(self.arguments[self._starts[number] :][: len(places)].tolist(), action.types, strict=True)
                transfers.start(
                    action, [DeviceArray(self.device, at, each.shape, each.dtype, None) for at, each in pairs]
                )
                number += 1
            elif isinstance(action, Wait):
                transfers.wait()
                number += 1
            else:
                self._launches[number](stream)
                self.device.counts["kernels"] += isinstance(action, CudaKernel) and arena is not None
                number += 1
        if clock and number not in call.stops:
            self.device.synchronize()
            clock(-1)
        return number

    def _holds(self, jump: int, arena: Any) -> bool:
        """The host decides, so it waits for the GPU. A loop must not go on after a bad index."""
        if self.checking:
            self._raise_first_fault(arena)
        return bool(np.asarray(DeviceArray(self.device, int(self.arguments[self._starts[jump]]), (), U8, None)))

    def _graph(self, call: _Call) -> Resource | None:
        """A graph fixes its addresses. Those of a loop's calls repeat, since the pool gives back what was freed."""
        graph = None
        if call in self.graphs:
            graph = self.graphs.pop(call) or self._capture(call)
        elif len(self.graphs) >= REMEMBERED_CALLS:
            del self.graphs[next(iter(self.graphs))]
        self.graphs[call] = graph
        return graph

    def _capture(self, call: _Call) -> Resource:
        driver, stream = self.device.driver, self.device.capture_stream
        driver.cuStreamBeginCapture_v2(stream, CAPTURE_RELAXED)  # the garbage collector may free arrays meanwhile
        try:
            self._queue(call, stream, {})
        finally:
            recorded = Resource(self.device, "cuGraphDestroy", driver.cuStreamEndCapture(stream))
        return Resource(self.device, "cuGraphExecDestroy", driver.cuGraphInstantiateWithFlags(*recorded.args, 0))

    def _raise_first_fault(self, arena: DeviceArray) -> None:
        """This waits for the GPU. Kernels after a bad index have run too, which is safe because they clamp it."""
        shape = len(self.checking), FAULT_WORDS
        records = np.asarray(DeviceArray(self.device, arena.address + self.faults_at, shape, U64, arena))
        for kernel, record in zip(self.checking, records, strict=True):
            if record[0]:
                index, size = record.astype(np.uint32).view(np.int64)
                raise out_of_range(index, size).at(kernel.origin)
