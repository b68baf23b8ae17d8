"""Runs a whole schedule in one native call, without the GIL, on all cores.

This is the Python side, which hands a `table` and the `pool` to `native_executor`.
"""

import ctypes
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ....ir.errors import out_of_range
from ....ir.types import ALIGNMENT
from ...runtime.buffers import Array, working_bytes
from ...runtime.executable import Clock, Copy, Executable, Kernel, Launch, Measure, Pause
from ..compiler import listing
from ..target import Target
from . import objects
from .pool import Native, shared_pool
from .table import AXIS_SIZE, BAD_INDEX, LAST_JUMP, NEXT_ENTRY, NEXT_STEP, PAUSED, make_table

MOST_SHARES = 1 << 20
EVEN_ENOUGH = 8  # shares for each thread, beyond which one more hardly matters


@dataclass(frozen=True, repr=False)
class CpuKernel(Kernel):
    """It runs any range of its `tasks`. See `Code` for the rest."""

    target: Target
    binary: objects.Object
    tasks: int
    shares: tuple[int, int]
    workspace: int

    def shares_for(self, threads: int) -> int:
        most, best = self.shares
        best += -best % threads * (best < EVEN_ENOUGH * threads)
        return max(1, min(self.tasks, most, best, MOST_SHARES)) if threads > 1 else 1

    @property
    def llvm(self) -> str:
        return listing(self.source, self.name, self.target, assembly=False)

    @property
    def assembly(self) -> str:
        return listing(self.source, self.name, self.target, assembly=True)


class Runtime(NamedTuple):
    """The functions of `native_executor`."""

    run: objects.Object
    work: objects.Object
    copy: objects.Object


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_PYTHONS = [
    _address(ctypes.pythonapi[name]) for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong")
]


class Executor:
    """What one Program's launches share, whatever their sizes: its loaded code, and its arenas."""

    def __init__(self, executable: Executable[CpuKernel], varies: bool) -> None:
        kernels = [action for action, _ in executable.steps if isinstance(action, CpuKernel)]
        self.runtime, self.varies = cast(Runtime, executable.runtime), varies
        self.pool, self.library = shared_pool(self.runtime.work), objects.Library(each.binary for each in kernels)
        self.workspace_bytes = max((each.workspace for each in kernels), default=0)
        self.arenas: list[np.ndarray] = []  # one for each thread that has been inside a call at once

    def _work_of(self, action: CpuKernel | Copy) -> tuple[int, int, int]:
        if isinstance(action, Copy):
            return objects.load(self.runtime.copy), action.size, 1
        return self.library.addresses[action.binary.symbol], action.tasks, action.shares_for(self.pool.threads)

    def __call__(self, executable: Executable[CpuKernel]) -> Launch:
        """For the Executable with numbers as its sizes. An arena has its values, the table's tail and a workspace."""
        steps, arena_bytes, table = executable.steps, executable.arena_bytes, make_table(executable, self._work_of)
        first_tail = np.array(table.tail, np.int64).view(np.uint8).data
        tail = slice(arena_bytes, arena_bytes + len(first_tail))
        workspace = tail.stop + -tail.stop % ALIGNMENT
        room, is_parallel = workspace + self.workspace_bytes, table.is_parallel

        def native_run(clock: int) -> Any:
            header = [self.pool.state.ctypes.data, self.pool.work * is_parallel, len(steps), arena_bytes, clock]
            words = [*header, workspace, *_PYTHONS, *itertools.chain(*table.entries)]
            return objects.as_builtin(self.runtime.run, np.array(words, np.int64))

        plain_run = native_run(clock=0)

        def launch(
            passed: tuple[Array, ...], persistent: tuple[Array, ...], clock: Clock, pause: Pause | None = None
        ) -> Pause | None:
            run = plain_run
            if clock:
                tick = Native(lambda step, *_: clock(step))  # it must outlive the call
                run = native_run(_address(tick))
            if is_parallel:
                self.pool.wake()
            try:
                arena = pause.arena if pause else self.arenas.pop()
            except IndexError:
                arena = None
            if arena is None or self.varies:
                arena = prepared(arena, pause)
            # A long loop comes up for air too, so that Python can see Ctrl-C.
            while (failed := run(arena, passed, persistent)) == PAUSED:
                action, places = steps[number := int(arena[tail].view(np.int64)[LAST_JUMP])]
                if isinstance(action, Measure):
                    return Pause(number, int(arena[places[0].offset :][:8].view(np.int64)[0]), arena)
            if failed:
                index, size = arena[tail].view(np.int64)[[BAD_INDEX, AXIS_SIZE]]
                raise out_of_range(index, size).at(cast(Kernel, steps[failed - 1].action).origin)
            self.arenas.append(arena)
            return None

        def prepared(arena: np.ndarray | None, pause: Pause | None) -> np.ndarray:
            """A call that ends well leaves the tail as the next one of the same sizes needs it."""
            if arena is None or len(arena) < room:
                arena = working_bytes(room)
                if pause:
                    arena[: len(pause.arena)] = pause.arena
            arena.data[tail] = first_tail
            if pause:
                words = arena[tail].view(np.int64)
                words[NEXT_ENTRY], words[NEXT_STEP] = table.starts[pause.step + 1], pause.step + 1
            return arena

        return launch
