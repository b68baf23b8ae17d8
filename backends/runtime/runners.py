"""Gives an Executable room for its results, and launches it.

With run-time sizes, its machine code serves all of them, and its numbers are worked out for each.
"""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import call
from typing import Any, NamedTuple, cast

from ...ir.conditions import Condition, check_all, tester
from ...ir.errors import Origin
from ...ir.sizes import Values, evaluator, is_measured, may_be_zero, symbol, symbols_in
from ...ir.types import symbol_places
from .buffers import Array
from .executable import Clock, Executable, Launch, Measure, Sizing
from .undo import UndoLog

REMEMBERED_SIZES = 128
REMEMBERED_STEPS = 1 << 15  # of all plans, by which a small program remembers more sizes

Executor = Callable[[Sizing], Launch]
"""A back end's, for one Executable."""


class FixedRunner(NamedTuple):
    """For sizes that are numbers."""

    launch: Launch
    allocators: list[Callable[[], Array]]

    def run(
        self, arrays: Sequence[Array], persistent: tuple[Array, ...], clock: Clock, log: UndoLog | None = None
    ) -> list[Array]:
        outputs = [*map(call, self.allocators)]
        self.launch((*arrays, *outputs), persistent, clock, None, log)
        return outputs


def runner_for(
    executable: Executable[Any], executor_for: Callable[[Executable[Any]], Executor]
) -> "FixedRunner | VaryingRunner":
    measures = any(isinstance(step.action, Measure) for step in executable.steps)
    executor = executor_for(executable)
    if measures or symbols_in(executable.inputs):
        return VaryingRunner(executable, executor)
    types, memory = executable.outputs, executable.target.memory
    launch = executor(_sizing({}, executable.arena_bytes, sum(type.nbytes for type in types)))
    return FixedRunner(launch, [memory.allocator(type, recycles=True) for type in types])


def _sizing(values: Values, arena_bytes: int, result_bytes: int) -> Sizing:
    if (size := arena_bytes + result_bytes) > sys.maxsize // 2:
        raise MemoryError(f"This call needs {size:,} bytes, which is more than a process can address.")
    return Sizing(values, arena_bytes, result_bytes)


class VaryingRunner:
    """A size may be new on every call, as a cache's length is. So all that a plan works out is compiled beforehand."""

    def __init__(self, executable: Executable[Any], executor: Executor) -> None:
        self.executable, memory = executable, executable.target.memory
        self.sources = list(symbol_places([type for _, type in executable.inputs]).items())
        self.measured = [set(filter(is_measured, symbols_in(type))) for type in executable.outputs]

        counts = Counter(executable.outputs)  # a model's layers repeat
        numbers = list(map({type: number for number, type in enumerate(counts)}.__getitem__, executable.outputs))
        evaluate = evaluator([executable.arena_ends, *(type.shape for type in counts)])
        nonzero = [Condition(1, "<=", symbol(name)) for name, _ in self.sources if not may_be_zero(name)]
        needs = [*executable.needs, *((condition, Origin("The program")) for condition in nonzero)]
        all_hold = tester(condition for condition, _ in needs)
        # No step before its Measure depends on a size, so until then that counts as 0.
        unmeasured = {action.name: 0 for action, _ in executable.steps if isinstance(action, Measure)}

        @lru_cache(max(REMEMBERED_SIZES, REMEMBERED_STEPS // max(1, len(executable.steps))))
        def plan(*sizes: tuple[str, int]) -> FixedRunner:
            if not all_hold(values := unmeasured | dict(sizes)):
                check_all(needs, dict(sizes))
            ends, *shapes = evaluate(values)
            allocators, result_bytes = [], 0
            for (type, count), shape in zip(counts.items(), shapes, strict=True):
                if min(shape, default=0) < 0:  # a size that is not measured yet can make another negative
                    shape = tuple(max(n, 0) for n in shape)
                type = type._replace(shape=shape)
                allocators.append(memory.allocator(type, recycles=False))
                result_bytes += count * type.nbytes
            return FixedRunner(
                executor(_sizing(values, max(ends), result_bytes)), [*map(allocators.__getitem__, numbers)]
            )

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
