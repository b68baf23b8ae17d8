"""Queues a program's kernels. From the third call of one size or so, it is replayed as a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from ....ir.errors import out_of_range
from ....ir.types import ALIGNMENT, I64, U8, U64
from ...runtime.device_arrays import DeviceArray
from ...runtime.executable import Copy, Count, Executable, Jump, Kernel, Measure, Pause, Place, Sizing
from ...runtime.locks import interrupt_deferred
from ...runtime.transfers import Start, Transfers, Wait
from ...runtime.undo import Record, Save, UndoLog
from .copier import Copier
from .cublas import Gemm
from .device import Device, Resource
from .driver import CAPTURE_RELAXED, LEGACY_STREAM
from .pool import Block
from .staging import BYTES_PER_LAUNCH, HOME_ALIGNMENT, Roles, Stager
from .table import ARENA, FAULT_BYTES, FAULTS, CudaKernel, Table

WORTH_A_GRAPH, MOST_IN_A_GRAPH = 3, 1 << 16  # launches
REMEMBERED_CALLS = 16


class _Graph(NamedTuple):
    """Some steps of a call, with where they stop, the loops' counters there, and what their Saves record."""

    graph: Resource
    stop: int
    counters: dict[int, int]
    kernels: int
    saved: list[tuple[Save, Place, int]]


class _Call:
    """`graphs` go by their first step and whether they stop at a store. A call that has none launches each kernel."""

    def __init__(self, addresses: np.ndarray, arena: Block, counters: dict[int, int], clock: Any, log: UndoLog | None):
        self.addresses, self.arena, self.counters, self.clock, self.log = addresses, arena, counters, clock, log
        self.graphs: dict[tuple[int, bool], _Graph] | None = None
        self.kernels = 0


class Executor:
    """What all sizes of an Executable share."""

    def __init__(self, executable: Executable[CudaKernel]) -> None:
        self.device, self.stores = cast(Device, executable.target.memory), frozenset(executable.stores)
        recipe, results = executable.persistent, len(executable.outputs)
        arguments = len(executable.inputs) - recipe.slots
        self.table = table = Table(executable, arguments + results)
        self.roles = Roles(arguments, results, len(recipe.outputs), [*map(table.position, executable.assigned)])
        self.copier = partial(Copier, self.device, executable.runtime)
        self.asks_the_host = any(
            isinstance(action, Measure | Start) or (isinstance(action, Jump) and places)
            for action, places in table.steps
        )
        if table.calls_cublas:
            _ = self.device.cublas  # if that fails, it must do so before any store
        self.has_sizes = any(isinstance(action, Kernel) and action.sizes for action, _ in table.steps)

    def __call__(self, sizing: Sizing) -> "Launcher":
        return Launcher(self, sizing)


class Launcher:
    """After its arena come the fault records, and in a replayed call the undo records and the homes of `staging`."""

    def __init__(self, executor: Executor, sizing: Sizing) -> None:
        self.executor, self.device, self.table = executor, executor.device, executor.table
        self.offsets, self.blocks, self.actions, self.places = self.table.fill(sizing.values)
        self.faults_at, self.fault_bytes = sizing.arena_bytes, FAULT_BYTES * len(self.table.checking)
        assert self.faults_at % ALIGNMENT == 0
        # A masked load reads its buffer's start. An array that turns out to be empty gets a start in the arena.
        self.arena_bytes = self.faults_at + self.fault_bytes + (ALIGNMENT if executor.has_sizes else 0)
        self._is_new = True
        self._graphs: dict[bytes, dict[tuple[int, bool], _Graph]] = {}  # by the addresses that kernels get

    @cached_property
    def _replaying(self) -> tuple[Stager, int] | None:
        """If calls are worth a graph: their Stager, and where its homes begin."""
        if self.executor.asks_the_host:
            return None
        repeats = [1] * len(self.actions)
        for end, action in enumerate(self.actions):
            if isinstance(action, Count) and action.target:
                repeats[action.target : end] = [count * action.limit for count in repeats[action.target : end]]
        steps = list(zip(self.table.steps, self.actions, repeats, strict=True))
        kernels = sum(count for step, _, count in steps if isinstance(step.action, CudaKernel))
        saved = sum(count * action.size for _, action, count in steps if isinstance(action, Save))
        if not WORTH_A_GRAPH <= kernels <= MOST_IN_A_GRAPH or saved > kernels * BYTES_PER_LAUNCH:
            return None
        end = self.arena_bytes + saved
        return Stager(self.executor.roles, kernels, self.executor.copier), end + -end % HOME_ALIGNMENT

    def __call__(
        self,
        passed: tuple[Any, ...],
        persistent: tuple[Any, ...],
        clock: Any,
        pause: Pause | None = None,
        log: UndoLog | None = None,
    ) -> Pause | None:
        device, arrays = self.device, (*passed, *persistent)
        own = np.array([*[each.address for each in arrays], 0, 0, 0], U64)
        # Many sizes come only once, and cuBLAS should have run a product before that is captured.
        replaying, self._is_new = None if self._is_new or clock else self._replaying, False
        with device:
            staging, size = None, self.arena_bytes
            if replaying:
                with device.lock:
                    staging = replaying[0].staging_for(arrays, own[:-3].copy())
                size = replaying[1] + (staging.size if staging else 0)
            arena = self._arena_after(pause) if pause else device.pool.take_arena(size)
            own[:-3][own[:-3] == 0] = own[ARENA] = arena.address
            own[FAULTS] = arena.address + self.faults_at
            call = _Call(own, arena, pause.arena[2] if pause else {}, clock, log)
            if replaying:
                staged = staging.staged(own, arena.address + replaying[1]) if staging else own
                if (graphs := self._graphs_for(staged)) is not None:
                    call.addresses, call.graphs = staged, graphs
            copies = None if call.addresses is own else staging
            if copies:
                copies.copy_in(own, call.addresses)

            # The first store waits until the call is known to succeed, and then Ctrl-C waits for the last.
            stop, stores = pause.step + 1 if pause else 0, self.executor.stores
            is_sure = stores and call.graphs is not None and not self.fault_bytes
            if not is_sure:
                stop = self._run(call, stop, until_store=True)
                self._raise_first_fault(arena)
            if is_sure or stop in stores or ((log or copies) and stop == len(self.actions)):
                with interrupt_deferred():
                    if log:
                        log.commit()
                    if stop < len(self.actions):
                        stop = self._run(call, stop, until_store=False)
                    if copies:
                        copies.copy_out(own, call.addresses)
            if stop == len(self.actions):
                device.pool.keep_arena(arena)
                return None
            count = DeviceArray(device, arena.address + self.places[stop][0].offset, (), I64, arena)
            return Pause(stop, int(np.asarray(count)), (arena, self.faults_at, call.counters))

    def _arena_after(self, pause: Pause) -> Block:
        last, used, _ = pause.arena
        if last.used >= self.arena_bytes:
            return last
        arena = self.device.pool.take_arena(self.arena_bytes)
        if kept := min(used, self.faults_at):
            self.device.driver.cuMemcpyDtoDAsync_v2(arena.address, last.address, kept, LEGACY_STREAM)
        return arena

    def _graphs_for(self, addresses: np.ndarray) -> dict[tuple[int, bool], _Graph] | None:
        """None unless a recent call had the same addresses. A graph takes longer to make than it saves in one call."""
        with self.device.lock:
            graphs = self._graphs.pop(key := addresses.tobytes(), None)
            if len(self._graphs) >= REMEMBERED_CALLS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[key] = {} if graphs is None else graphs
            return graphs

    def _run(self, call: _Call, first: int, until_store: bool) -> int:
        """Returns the number of the step before which it has stopped."""
        device = self.device
        with device.lock:
            if call.graphs is None:
                try:
                    return self._queue(call, first, until_store, LEGACY_STREAM, partial(self._save_now, call))
                finally:
                    device.counts["kernels"] += call.kernels
                    call.kernels = 0
            if (key := (first, until_store)) not in call.graphs:
                call.graphs[key] = self._capture(call, first, until_store)
            graph, stop, counters, kernels, saved = call.graphs[key]
            if saved and call.log:
                with interrupt_deferred():
                    device.driver.cuGraphLaunch(*graph.args, LEGACY_STREAM)
                    call.log.add_batch(partial(self._records, saved, call.arena), 0)
            else:
                device.driver.cuGraphLaunch(*graph.args, LEGACY_STREAM)
            call.counters = dict(counters)
            device.counts["replays"] += 1
            device.counts["kernels"] += kernels
            return stop

    def _save_now(self, call: _Call, action: Save, state: Place, source: int) -> None:
        assert call.log
        call.log.save(action, state, DeviceArray(self.device, source, (action.size,), U8, None))

    def _records(self, saved: Sequence[tuple[Save, Place, int]], arena: Block) -> list[Record]:
        return [
            Record(state, action.window, DeviceArray(self.device, address, (action.size,), U8, arena))
            for action, state, address in reversed(saved)
        ]

    def _capture(self, call: _Call, first: int, until_store: bool) -> _Graph:
        driver, stream, saved = self.device.driver, self.device.capture_stream, list[tuple[Save, Place, int]]()

        def save(action: Save, state: Place, source: int) -> None:
            address = saved[-1][2] + saved[-1][0].size if saved else call.arena.address + self.arena_bytes
            if action.size > 0:
                driver.cuMemcpyDtoDAsync_v2(address, source, action.size, stream)
                saved.append((action, state, address))

        call.kernels = 0
        with interrupt_deferred():  # the stream must not be left capturing
            driver.cuStreamBeginCapture_v2(stream, CAPTURE_RELAXED)  # the collector may call the driver meanwhile
            try:
                stop = self._queue(call, first, until_store, stream, save)
            finally:
                recorded = Resource(self.device, "cuGraphDestroy", driver.cuStreamEndCapture(stream))
        graph = Resource(self.device, "cuGraphExecDestroy", driver.cuGraphInstantiateWithFlags(*recorded.args, 0))
        return _Graph(graph, stop, dict(call.counters), call.kernels, saved)

    def _queue(
        self, call: _Call, first: int, until_store: bool, stream: int | None, save: Callable[[Save, Place, int], None]
    ) -> int:
        """The host counts the steps of loops, and decides their jumps."""
        table, driver, counters, clock = self.table, self.device.driver, call.counters, call.clock
        arguments, pointers, stops = table.arguments, table.pointers.ctypes.data, self.executor.stores
        arguments[:] = unmoved = call.addresses[table.sources] + self.offsets
        if until_store and self.fault_bytes:
            driver.cuMemsetD8Async(int(call.addresses[FAULTS]), 0, self.fault_bytes, stream)
        number, transfers = first, Transfers()
        while number < len(self.actions) and not (until_store and number in stops):
            action, places, start = self.actions[number], self.places[number], table.starts[number]
            if isinstance(action, Measure):
                break
            if clock:
                self.device.synchronize()
                clock(number)
            for at, place in enumerate(places, start):
                if place.moves:
                    arguments[at] = int(unmoved[at]) + sum(counters[each] * stride for each, stride in place.moves)
            following = number + 1
            if action is None:
                call.kernels += 1
                if (blocks := self.blocks[number]) > 0:
                    kernel = cast(CudaKernel, table.steps[number].action)
                    shape = blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
                    driver.cuLaunchKernel(table.functions[number], *shape, stream, pointers + 8 * start, None)
            elif isinstance(action, Gemm):
                call.kernels += 1
                self._multiply(action, [int(arguments[start + each.buffer]) for each in action.matrices], stream)
            elif isinstance(action, Copy):
                if action.size > 0:
                    driver.cuMemcpyDtoDAsync_v2(int(arguments[start + 1]), int(arguments[start]), action.size, stream)
            elif isinstance(action, Save):
                save(action, places[0], int(arguments[start + 1]))
            elif isinstance(action, Count):
                count = counters.get(places[0].offset, 0) + 1
                counters[places[0].offset] = count if count <= action.limit else 0
                following = action.target if count <= action.limit else following
            elif isinstance(action, Start):
                self._raise_first_fault(call.arena)
                pairs = zip(arguments[start : start + len(places)].tolist(), action.types, strict=True)
                transfers.start(action, [DeviceArray(self.device, at, of.shape, of.dtype, None) for at, of in pairs])
            elif isinstance(action, Wait):
                transfers.wait()
            elif not places or not self._holds(int(arguments[start]), call.arena):
                following = action.target
            number = following
        if clock and not (until_store and number in stops):
            self.device.synchronize()
            clock(-1)
        return number

    def _multiply(self, gemm: Gemm, addresses: list[int], stream: int | None) -> None:
        (m, n, k), result = gemm.sizes, gemm.matrices[2]
        if min(m, n, gemm.batch) <= 0:  # cuBLAS refuses some empty matrices
            return
        if k > 0:
            self.device.cublas.multiply(gemm, addresses, stream)
        else:  # a product fills its whole result
            size = result.dtype.itemsize
            self.device.driver.cuMemsetD8Async(addresses[2] + result.start * size, 0, m * n * gemm.batch * size, stream)

    def _holds(self, test: int, arena: Block) -> bool:
        """The host decides, so it waits for the GPU. A loop must not go on after a bad index."""
        self._raise_first_fault(arena)
        return bool(np.asarray(DeviceArray(self.device, test, (), U8, None)))

    def _raise_first_fault(self, arena: Block) -> None:
        """This waits for the GPU. Kernels after a bad index have run too, which is safe because they clamp it."""
        if not (checking := self.table.checking):
            return
        shape = len(checking), FAULT_BYTES // 8
        records = np.asarray(DeviceArray(self.device, arena.address + self.faults_at, shape, U64, arena))
        for number in np.flatnonzero(records[:, 0]):
            index, size = records[number].astype(np.uint32).view(np.int64)
            raise out_of_range(index, size).at(checking[number].origin)
