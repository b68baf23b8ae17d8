"""An Executable's steps, as the words that `native_executor.run` walks through.

An entry has a step's function, tasks, shares and number of places, and then those places. In the place of the first
three, a jump has the fuel that it uses, negated, and then where its target's entry starts, and that step's number.
A Count is a jump with two places: its counter and its limit. A place's first word is `persistent + 2 * len(moves)`.
"""

from collections.abc import Callable
from itertools import accumulate, chain
from typing import Any, NamedTuple

from ....ir.errors import UnsupportedError
from ...runtime.executable import Count, Executable, Jump, Kernel, Measure, Place
from ...runtime.undo import Save, room_for

MAX_BUFFERS = 1023  # of one kernel
FUEL = 1 << 30  # of a call, before it pauses: about a tenth of a second
STEP_COST = 200  # like a kernel's flops and bytes, in which a loop's fuel is counted
PAUSED = -1  # what `run` then returns
LOG_BYTES = 1 << 21  # of the records that a call gathers before Python must take them. They end at its workspace

# The words after the arena: a kernel's report of a bad index, where a paused call goes on, its last jump, and how
# many of the `LOG_BYTES` are in use, or -1 if it needs no more records.
HAS_FAULT, BAD_INDEX, AXIS_SIZE, NEXT_ENTRY, NEXT_STEP, LAST_JUMP, LOG_USED, TAIL_WORDS = range(8)


class Table(NamedTuple):
    entries: list[list[int]]
    starts: list[int]  # of each entry, in bytes
    tail: list[int]  # as a call starts with it. The steps' run-time sizes follow its own words

    @property
    def is_parallel(self) -> bool:
        return any(function > 0 and shares > 1 for function, _, shares, *_ in self.entries)


def _words(place: Place) -> list[int]:
    return [place.persistent + 2 * len(place.moves), place.number, place.offset, *chain(*place.moves)]


def make_table(executable: Executable[Any], work_of: Callable[[Any], tuple[int, int, int]]) -> Table:
    """`work_of` gives the function, tasks and shares for a kernel, a copy or a save."""
    steps, entries, tail = executable.steps, [], [0] * TAIL_WORDS
    arena_bytes = executable.arena_bytes
    for number, (action, places) in enumerate(steps):
        if len(places) >= MAX_BUFFERS:
            raise UnsupportedError(f"A kernel may use {MAX_BUFFERS - 1} buffers, but one needs {len(places)}.")
        own = [] if isinstance(action, Measure) else [*places]
        if isinstance(action, Kernel) and action.sizes:
            own.append(Place(False, 0, arena_bytes + 8 * len(tail)))
            tail += action.sizes
        elif isinstance(action, Save):
            own.append(Place(False, 0, arena_bytes + 8 * len(tail)))
            tail += [room_for(action), number]
        elif isinstance(action, Count):
            own.append(Place(False, 0, arena_bytes + 8 * len(tail)))
            tail.append(action.limit)
        entries.append([0, 0, 0, len(own), *chain(*map(_words, own))])
    starts = list(accumulate((8 * len(entry) for entry in entries), initial=0))
    costs = [each.flops + each.traffic if isinstance(each, Kernel) else 0 for each, _ in steps]
    spent = list(accumulate((STEP_COST + max(cost, 0) for cost in costs), initial=0))
    for number, (action, _) in enumerate(steps):
        match action:
            # Only a loop uses fuel: a call must not pause between two of its stores.
            case Jump(target) | Count(target):
                head = -min(max(0, spent[number] - spent[target]), FUEL), starts[target], target
            case Measure():
                head = -FUEL, starts[number + 1], number + 1
            case _:
                head = work_of(action)
        entries[number][:3] = head
    return Table(entries, starts, tail)
