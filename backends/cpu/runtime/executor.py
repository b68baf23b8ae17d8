"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side, which hands a `table` and the `pool` to `native_executor`.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from ....ir.errors import out_of_range
from ....ir.sizes import maximum, resolved
from ....ir.types import ALIGNMENT
from ...runtime.buffers import BLOCKS, Array, working_size
from ...runtime.executable import Clock, Copy, Executable, Kernel, Launch, Measure, Pause, Place, Sizing, Step
from ...runtime.transfers import Start, Transfers, Wait
from ...runtime.undo import Record, Save, UndoLog, as_bytes, room_for
from ..compiler import listing
from ..target import Target
from . import objects
from .pool import Native, address, shared_pool
from .table import (
    AXIS_SIZE,
    BAD_INDEX,
    HAS_FAULT,
    HEADER_WORDS,
    LAST_JUMP,
    LOG_BYTES,
    LOG_USED,
    NEXT_ENTRY,
    NEXT_STEP,
    PAUSED,
    Table,
    Work,
)

SMALL_ARENA = 4096  # bytes. A Program keeps such a one, since taking it anew would add a third to its call


@dataclass(frozen=True, repr=False)
class CpuKernel(Kernel):
    """It runs any range of its `tasks`. See `Code` for the rest."""

    target: Target
    binary: objects.Object
    tasks: int
    shares: tuple[int, int]
    workspace: int

    @property
    def llvm(self) -> str:
        return listing(self.source, self.name, self.target, assembly=False)

    @property
    def assembly(self) -> str:
        return listing(self.source, self.name, self.target, assembly=True)


class Runtime(NamedTuple):
    """The functions of `native_executor`."""

    from_python: objects.Object
    run: objects.Object
    work: objects.Object
    copy: objects.Object
    save: objects.Object


_PYTHONS = [
    address(ctypes.pythonapi[name]) for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong")
]


class Executor:
    """What one Program's launches share, whatever their sizes: its loaded code, and its table's layout."""

    def __init__(self, executable: Executable[CpuKernel]) -> None:
        kernels = [action for action, _ in executable.steps if isinstance(action, CpuKernel)]
        self.runtime = cast(Runtime, executable.runtime)
        self.pool, self.library = shared_pool(self.runtime.work), objects.Library(each.binary for each in kernels)
        self.workspace_bytes = max((each.workspace for each in kernels), default=0)
        self.steps, self.has_log = executable.steps, any(isinstance(action, Save) for action, _ in executable.steps)
        self.communicates = any(isinstance(action, Start) for action, _ in executable.steps)
        self.table = Table(executable.steps, self._work_of, self.pool.threads)
        self.pool_address = self.pool.state.ctypes.data
        self.pythons_end = objects.ARRAY_DATA, objects.load(self.runtime.run), *_PYTHONS

    def _work_of(self, action: CpuKernel | Copy | Save) -> Work:
        if isinstance(action, Save):
            return objects.load(self.runtime.save), maximum(action.size, 0), (1, 1)
        if isinstance(action, Copy):
            return objects.load(self.runtime.copy), action.size, (1, 1)
        return self.library.addresses[action.binary.symbol], action.tasks, action.shares

    def __call__(self, sizing: Sizing) -> Launch:
        """An arena has values, the tail, records and a workspace."""
        (table, first_words, is_parallel), arena_bytes, pool = self.table.fill(sizing), sizing.arena_bytes, self.pool
        first_tail = first_words.view(np.uint8).data
        tail = slice(arena_bytes, arena_bytes + len(first_tail))
        records = tail.stop + -tail.stop % ALIGNMENT
        workspace = records + (LOG_BYTES if self.has_log else 0)
        room = working_size(workspace + self.workspace_bytes)

        @cache
        def step_at(number: int) -> Step[Any]:
            return resolved(self.steps[number], sizing.values)

        def native_run(words: np.ndarray, clock: int) -> Any:
            header = self.pool_address, pool.work if is_parallel else 0, len(self.steps), arena_bytes, clock, workspace
            words[:HEADER_WORDS] = *header, *self.pythons_end
            return objects.as_builtin(self.runtime.from_python, words)

        plain_run = native_run(table, clock=0)
        kept: list[np.ndarray] = []  # a call that ends well leaves the tail as the next one needs it

        def launch(
            passed: tuple[Array, ...],
            persistent: tuple[Array, ...],
            clock: Clock,
            pause: Pause | None = None,
            log: UndoLog | None = None,
        ) -> Pause | None:
            run = plain_run
            if clock:
                tick = Native(lambda step, *_: clock(step))  # it must outlive the call
                run = native_run(table.copy(), address(tick))
            if is_parallel and not pool.is_started:
                pool.start()
            try:
                arena = prepared(pause) if pause or not kept else kept.pop()
            except IndexError:  # another thread was first
                arena = prepared(pause)
            buffer = log and _LogBuffer(log, step_at, arena[tail].view(np.int64), arena[records:workspace])
            transfers = Transfers() if self.communicates else None
            # A long loop comes up for air too, so that Python can see Ctrl-C.
            while stopped := run(arena, passed, persistent):
                words = arena[tail].view(np.int64)
                action, places = step_at(number := int(words[LAST_JUMP]) if stopped == PAUSED else stopped - 1)
                if isinstance(action, Kernel):
                    raise out_of_range(words[BAD_INDEX], words[AXIS_SIZE]).at(action.origin)
                if isinstance(action, Measure):
                    if buffer:
                        buffer.close()
                    return Pause(number, int(arena[places[0].offset :][:8].view(np.int64)[0]), arena)
                if isinstance(action, Save) and buffer:
                    buffer.overflow(action, places[0], _bytes_at(places[1], arena, passed, persistent)[: action.size])
                elif isinstance(action, Start) and transfers:
                    pairs = zip(action.types, [_bytes_at(at, arena, passed, persistent) for at in places], strict=True)
                    transfers.start(action, [np.ndarray(type.shape, type.dtype, memory) for type, memory in pairs])
                elif isinstance(action, Wait) and transfers:
                    transfers.wait()
            if log:
                log.commit()
            if room <= SMALL_ARENA and not pause:
                kept.append(arena)
            else:
                BLOCKS.give_back(arena)
            return None

        def prepared(pause: Pause | None) -> np.ndarray:
            arena = taken_over(pause) if pause else BLOCKS.take(room)
            arena.data[tail] = first_tail
            if pause:
                words = arena[tail].view(np.int64)
                words[NEXT_ENTRY], words[NEXT_STEP] = self.table.starts[pause.step + 1], pause.step + 1
            return arena

        def taken_over(pause: Pause) -> np.ndarray:
            if len(pause.arena) >= room:
                return pause.arena
            arena, used = BLOCKS.take(room), min(len(pause.arena), arena_bytes)
            arena[:used] = pause.arena[:used]
            BLOCKS.give_back(pause.arena)
            return arena

        BLOCKS.expect(launch, room + sizing.result_bytes)
        return launch


def _bytes_at(place: Place, arena: np.ndarray, passed: tuple[Any, ...], persistent: tuple[Any, ...]) -> np.ndarray:
    """From there to the end of its array."""
    is_persistent, number, offset, moves = place
    for counter, stride in moves:
        offset += int(arena[counter:][:8].view(np.int64)[0]) * stride
    return as_bytes(persistent[number] if is_persistent else passed[number - 1] if number else arena)[offset:]


class _LogBuffer:
    """The latest part of an undo log, which native code fills in an arena. `words` are that arena's tail."""

    def __init__(
        self, log: UndoLog, step_at: Callable[[int], Step[Any]], words: np.ndarray, content: np.ndarray
    ) -> None:
        self.log, self.step_at, self.words, self.content = log, step_at, words, content
        self._restart()
        log.pending = self._pending

    def overflow(self, action: Save, state: Place, source: np.ndarray) -> None:
        """Finish a step whose record did not fit."""
        self._hand_over()
        self.log.save(action, state, source)
        self._restart()

    def close(self) -> None:
        """The call goes on with other sizes, and so with another tail."""
        self._hand_over()
        self.log.pending = tuple

    def _restart(self) -> None:
        self.words[HAS_FAULT], self.words[LOG_USED] = 0, -1 if self.log.has_snapshot else 0

    def _used(self) -> np.ndarray:
        return self.content[: max(self.words[LOG_USED], 0)]

    def _hand_over(self) -> None:
        if len(used := self._used()):
            self.log.add_batch(partial(_records, self.step_at, used.copy()), len(used))
        self._restart()

    def _pending(self) -> Iterator[Record] | None:
        """Ctrl-C can strike just after the last step, so it is native code that says whether that has run."""
        return _records(self.step_at, self._used()) if self.words[NEXT_STEP] else None


def _records(step_at: Callable[[int], Step[Any]], content: np.ndarray) -> Iterator[Record]:
    end = len(content)
    while end:
        action, places = step_at(int(content[end - 8 : end].view(np.int64)[0]))
        assert isinstance(action, Save)
        end -= 8 + room_for(action)
        yield Record(places[0], action.window, content[end:][: action.size])
