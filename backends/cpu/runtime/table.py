"""An Executable's steps, as the words that `native_executor.run` walks through.

An entry has a step's function, tasks, shares and number of places, and then those places. In the place of the first
three, a jump has the fuel that it uses, negated, and then where its target's entry starts, and that step's number.
A Count is a jump with two places: its counter and its limit. A place's first word is `persistent + 2 * len(moves)`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, cast

import numpy as np

from ....ir.errors import UnsupportedError
from ....ir.sizes import evaluator
from ...runtime.executable import Count, Jump, Kernel, Measure, Place, Sizing, Step
from ...runtime.transfers import Start, Wait
from ...runtime.undo import Save, room_for
from ...runtime.words import SizeWords

MAX_BUFFERS = 1023  # of one kernel
FUEL = 1 << 30  # of a call, before it pauses: about a tenth of a second
STEP_COST = 200  # like a kernel's flops and bytes, in which a loop's fuel is counted
PAUSED = -1  # what `run` then returns
LOG_BYTES = 1 << 21  # of the records that a call gathers before Python must take them. They end at its workspace

# The header, in bytes. TAIL and WORKSPACE are offsets in the arena, and WORK is 0 if no step is shared.
POOL, WORK, STEPS, TAIL, CLOCK, WORKSPACE, DATA = range(0, 56, 8)
RUN, RELEASE, ACQUIRE, TO_INT, ENTRIES = range(56, 96, 8)  # the functions that `from_python` calls
HEADER_WORDS = ENTRIES // 8

# The words after the arena: a kernel's report of a bad index, where a paused call goes on, its last jump, and how
# many of the `LOG_BYTES` are in use, or -1 if it needs no more records.
HAS_FAULT, BAD_INDEX, AXIS_SIZE, NEXT_ENTRY, NEXT_STEP, LAST_JUMP, LOG_USED, TAIL_WORDS = range(8)

MOST_SHARES = 1 << 20
EVEN_ENOUGH = 8  # shares for each thread, beyond which one more hardly matters

Work = tuple[Any, int, tuple[int, int]]
"""A step's function and tasks, and the most and the best number of shares."""


class Filled(NamedTuple):
    """A Table for one Sizing. The `tail` is as a call starts with it: its own words, then the steps' run-time sizes."""

    words: np.ndarray  # room for a header, then the entries
    tail: np.ndarray
    is_parallel: bool


class TableLayout(NamedTuple):
    """A table with Sizes among its words, for any number of threads. The last three go by positions in `words`.

    starts   of each entry, in bytes after the header
    in_tail  the offsets that count from the start of the tail, and must be moved behind the arena
    shared   the steps' numbers of shares, each with its step's tasks, and the most and the best number
    loops    the fuel of each loop's last jump, with how many of the loop's steps have each cost
    """

    words: list[Any]
    tail: list[int]
    starts: list[int]
    in_tail: list[int]
    shared: dict[int, tuple[int, int, int]]
    loops: dict[int, Counter[int]]


def lay_out(
    steps: Sequence[Step[Any]], work_of: Callable[[Any], Work], numbers_of_save: Callable[[int], Sequence[int]]
) -> TableLayout:
    """`work_of` is asked about each kernel, copy and save. A save finds the numbers for its step at its last place."""
    entries, tail, in_tail = [], [0] * TAIL_WORDS, []
    for number, (action, places) in enumerate(steps):
        own = [] if isinstance(action, Measure | Start) else [*places]
        if len(own) >= MAX_BUFFERS:
            raise UnsupportedError(f"A kernel may use {MAX_BUFFERS - 1} buffers, but one needs {len(places)}.")
        if numbers := numbers_of_save(number) if isinstance(action, Save) else _numbers_for(action):
            own.append(Place(False, 0, 8 * len(tail)))
            in_tail.append(number)
            tail += numbers
        entries.append([0, 0, 0, len(own), *chain(*map(_words, own))])
    firsts = list(accumulate(map(len, entries), initial=HEADER_WORDS))
    starts = [8 * (first - HEADER_WORDS) for first in firsts]

    shared, loops = {}, {}
    for number, (action, _) in enumerate(steps):
        match action:
            case Jump(target) | Count(target):
                entries[number][1:3] = starts[target], target
                # Only a loop's end uses fuel: a call must not pause between two of its stores.
                if target < number and action != Count(0, 0):
                    loops[firsts[number]] = Counter(_cost(action) for action, _ in steps[target:number])
            case Measure() | Start() | Wait():  # a jump to the next step, which uses up the fuel
                entries[number][:3] = -FUEL, starts[number + 1], number + 1
            case _:
                function, tasks, (most, best) = work_of(action)
                entries[number][:3] = function, tasks, 1
                if 1 not in (tasks, most):
                    shared[firsts[number] + 2] = tasks, most, best
    words = [*[0] * HEADER_WORDS, *chain(*entries)]
    return TableLayout(words, tail, starts, [firsts[number + 1] - 1 for number in in_tail], shared, loops)


class Table:
    """It is laid out once. To fill it for new sizes takes a few calls of NumPy."""

    def __init__(self, steps: Sequence[Step[Any]], work_of: Callable[[Any], Work], threads: int) -> None:
        def numbers_of_save(step: int) -> Sequence[int]:
            return room_for(cast(Save, steps[step].action)), step

        words, tail, self.starts, in_tail, shared, loops = lay_out(steps, work_of, numbers_of_save)
        shared = shared if threads > 1 else {}
        self._threads, self._ends = threads, (len(words), len(words) + len(tail))
        self._shared, self._in_tail = np.array([*shared], np.intp), np.array(in_tail, np.intp)
        self._words = SizeWords([*words, *tail, *chain(*zip(*shared.values(), strict=True))])
        self._loops = {first: list(costs.values()) for first, costs in loops.items()}
        self._costs = evaluator([list(costs) for costs in loops.values()])

    def fill(self, sizing: Sizing) -> Filled:
        words, (tail, limits) = self._words(sizing.values), self._ends
        words[self._in_tail] += sizing.arena_bytes
        for (first, counts), costs in zip(self._loops.items(), self._costs(sizing.values), strict=True):
            spent = sum(count * (STEP_COST + max(cost, 0)) for count, cost in zip(counts, costs, strict=True))
            words[first] = -min(spent, FUEL)
        is_parallel = False
        if len(self._shared):
            tasks, most, best = words[limits:].reshape(3, -1)
            best += np.where(best < EVEN_ENOUGH * self._threads, -best % self._threads, 0)
            shares = np.minimum(np.minimum(tasks, most), np.minimum(best, MOST_SHARES))
            words[self._shared], is_parallel = np.maximum(shares, 1), bool(shares.max() > 1)
        return Filled(words[:tail], words[tail:limits], is_parallel)


def _words(place: Place) -> list[int]:
    return [place.persistent + 2 * len(place.moves), place.number, place.offset, *chain(*place.moves)]


def _numbers_for(action: Any) -> Sequence[int]:
    """Those that a step finds in the tail, at its last place."""
    if isinstance(action, Kernel):
        return action.sizes
    return [action.limit] if isinstance(action, Count) else ()


def _cost(action: Any) -> int:
    return action.flops + action.traffic if isinstance(action, Kernel) else 0
