"""Gives an Executable room for its results, and launches it.

With run-time sizes, its machine code serves all of them, and its numbers are worked out for each.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import call
from typing import Any, NamedTuple, cast

from ...ir.conditions import check_all
from ...ir.sizes import is_measured, resolver, symbols_in
from ...ir.types import symbol_places
from .buffers import Array
from .executable import Clock, Executable, Launch, Measure
from .undo import UndoLog

REMEMBERED_SIZES = 128
REMEMBERED_STEPS = 1 << 15  # of all plans, by which a small program remembers more sizes

Executor = Callable[[Executable[Any]], Launch]
"""A back end's. It takes the Executable with numbers as its sizes."""


class Fixed(NamedTuple):
    """For sizes that are numbers."""

    launch: Launch
    allocators: list[Callable[[], Array]]

    def run(
        self, arrays: Sequence[Array], persistent: tuple[Array, ...], clock: Clock, log: UndoLog | None = None
    ) -> list[Array]:
        outputs = [*map(call, self.allocators)]
        self.launch((*arrays, *outputs), persistent, clock, None, log)
        return outputs


def runner_for(executable: Executable[Any], executor_for: Callable[[Executable[Any]], Executor]) -> "Fixed | Varying":
    measures = any(isinstance(step.action, Measure) for step in executable.steps)
    executor = executor_for(executable)
    if measures or symbols_in(executable.inputs):
        return Varying(executable, executor)
    return _fixed(executable, executor, recycles=True)


def _fixed(executable: Executable[Any], executor: Executor, recycles: bool) -> Fixed:
    # A size that is not measured yet can make another negative.
    types = [type._replace(shape=tuple(max(n, 0) for n in type.shape)) for type in executable.outputs]
    if (size := executable.arena_bytes + sum(type.nbytes for type in types)) > sys.maxsize // 2:
        raise MemoryError(f"This call needs {size:,} bytes, which is more than a process can address.")
    return Fixed(executor(executable), [executable.target.memory.allocator(type, recycles) for type in types])


class Varying:
    def __init__(self, executable: Executable[Any], executor: Executor) -> None:
        self.executable, types = executable, [type for _, type in executable.inputs]
        self.sources = list(symbol_places(types).items())
        self.measured = [set(filter(is_measured, symbols_in(type))) for type in executable.outputs]

        resolve = resolver((executable.outputs, executable.steps, executable.arena_ends))
        # No step before its Measure depends on a size, so until then that counts as 0.
        unmeasured = {action.name: 0 for action, _ in executable.steps if isinstance(action, Measure)}

        @lru_cache(max(REMEMBERED_SIZES, REMEMBERED_STEPS // max(1, len(executable.steps))))
        def plan(*sizes: tuple[str, int]) -> Fixed:
            check_all(executable.needs, dict(sizes))
            outputs, steps, ends = resolve(unmeasured | dict(sizes))
            return _fixed(replace(executable, outputs=outputs, steps=steps, arena_ends=ends), executor, recycles=False)

        self.plan = plan

    def run(
        self, arrays: Sequence[Array], persistent: tuple[Array, ...], clock: Clock, log: UndoLog | None = None
    ) -> list[Array]:
        sizes = [(name, arrays[number].shape[axis]) for name, (number, axis) in self.sources]
        launch, allocators = self.plan(*sizes)
        outputs, pause = [*map(call, allocators)], None
        found: dict[int, tuple[str, int]] = {}
        while pause := launch((*arrays, *outputs), persistent, clock, pause, log):
            name = cast(Measure, self.executable.steps[pause.step].action).name
            # A loop has come round, if there are any from later steps.
            found = {step: each for step, each in found.items() if step < pause.step}
            found[pause.step] = name, max(pause.value, 0)
            launch, allocators = self.plan(*sizes, *found.values())
            outputs = [
                allocate() if name in measured else output
                for output, allocate, measured in zip(outputs, allocators, self.measured, strict=True)
            ]
        return outputs
