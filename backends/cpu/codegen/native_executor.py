"""The executor's compiled side. Numba compiles these functions; all their values are integers and addresses.

`run` and `work` serve both Python, which comes in by `from_python`, and the object files of `standalone`.

A step is cut into shares, and each thread gets a range of them: it stays with the same data from one step to the
next, and goes through that in order. It takes half of what is left at a time, and then helps the others from the back
of their ranges, so nobody waits for a worker that is slow or asleep.

A thread with nothing to do spins briefly and then sleeps, so it takes little from whoever shares the cores: another
process, or NumPy's BLAS. A worker that waits long inside a call yields, since the caller may be waiting for its core.
Between calls it does not: beside a BLAS thread that spins it would lose a time slice, whereas a sleeper wakes at once.

Every `peek` acquires and every `poke` releases, which a weakly ordered CPU needs. The write of a range publishes a step
and all that came before it, and the increase of FINISHED publishes a worker's results. The caller marks itself asleep
before it reads FINISHED, and a worker does the reverse; those four are sequentially consistent, so one sees the other.
"""

from typing import Any

from llvmlite import ir

from ...llvm.numba_types import Intrinsic
from ...llvm.statements import memcpy, stack_slot
from ...llvm.vectors import INT64, Lanes, builder, call
from ..runtime.objects import ARRAY_DATA, TUPLE_ITEMS
from ..runtime.pool import (
    ARGS,
    FINISHED,
    FUNCTION,
    IS_ASLEEP,
    LOCK,
    OWNED,
    RANGE,
    ROUNDS,
    SEAT_BYTES,
    SEATS,
    SHARES,
    SLEEP,
    SPINS,
    STOPPING,
    TASKS,
    THREADS,
    WAKE,
    YIELD,
)
from ..runtime.table import (
    ACQUIRE,
    CLOCK,
    DATA,
    ENTRIES,
    FUEL,
    LAST_JUMP,
    LOG_BYTES,
    LOG_USED,
    MAX_BUFFERS,
    NEXT_ENTRY,
    NEXT_STEP,
    PAUSED,
    POOL,
    RELEASE,
    RUN,
    STEPS,
    TAIL,
    TO_INT,
    WORK,
    WORKSPACE,
)
from ..target import is_arm, is_x86


def _word(address: Lanes) -> Any:
    return builder().inttoptr(address.first(), INT64.as_pointer())


@Intrinsic
def peek(address: Lanes) -> Any:
    return builder().load_atomic(_word(address), "seq_cst", 8)


@Intrinsic
def poke(address: Lanes, value: Lanes) -> None:
    builder().store_atomic(value.first(), _word(address), "release", 8)


@Intrinsic
def swap(address: Lanes, expected: Lanes, value: Lanes) -> Any:
    """1 if the word was as expected and has been replaced."""
    outcome = builder().cmpxchg(_word(address), expected.first(), value.first(), "seq_cst")
    return builder().zext(builder().extract_value(outcome, 1), INT64)


@Intrinsic
def increase(address: Lanes, amount: Lanes) -> None:
    builder().atomic_rmw("add", _word(address), amount.first(), "seq_cst")


@Intrinsic
def invoke(function: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Any:
    pointer = builder().inttoptr(function.first(), ir.FunctionType(INT64, [INT64] * 4).as_pointer())
    return builder().call(pointer, [a.first(), b.first(), c.first(), d.first()])


@Intrinsic
def peek_byte(address: Lanes) -> Any:
    return builder().zext(builder().load(builder().inttoptr(address.first(), ir.IntType(8).as_pointer())), INT64)


@Intrinsic
def copy_bytes(target: Lanes, source: Lanes, size: Lanes) -> None:
    to, start = (builder().inttoptr(each.first(), ir.IntType(8).as_pointer()) for each in (target, source))
    memcpy(to, start, size.first())


@Intrinsic
def pause() -> None:
    if is_x86(builder().module.triple):
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif is_arm(builder().module.triple):
        call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@Intrinsic
def argument_room() -> Any:
    return builder().ptrtoint(stack_slot(INT64, MAX_BUFFERS + 1), INT64)


def work(pool: int, thread: int, workspace: int, _: int) -> int:
    """Runs shares. Thread 0, the caller, returns how many it ran once none is left to take.

    A worker stays until it wakes to find the pool STOPPING. The thread -1 only spins, to be timed.
    """
    if thread < 0:
        for _ in range(peek(pool + SPINS)):
            pause()
        return 0
    threads, seat = peek(pool + THREADS), pool + SEATS + SEAT_BYTES * thread
    done, helped, spins, rounds, is_busy = 0, 0, 0, 1, True
    while True:
        word = seat + RANGE + SEAT_BYTES * (helped - threads if thread + helped >= threads else helped)
        unclaimed = peek(word)
        front, back = unclaimed >> 32, unclaimed & 0xFFFFFFFF
        count = (back - front + 1) >> 1
        if count > 0:
            if helped and peek(seat + RANGE) >> 32 < peek(seat + RANGE) & 0xFFFFFFFF:
                helped = 0  # that is the next step already
            elif swap(word, unclaimed, unclaimed - count if helped else unclaimed + (count << 32)):
                # The step cannot end before these shares have, so its description is safe to read only now.
                share, tasks, shares = back - count if helped else front, peek(pool + TASKS), peek(pool + SHARES)
                begin, end = tasks * share // shares, tasks * (share + count) // shares
                invoke(peek(pool + FUNCTION), peek(pool + ARGS), begin, end, workspace)
                done, spins, rounds, is_busy = done + count, 0, 1, True
        elif thread and done:
            increase(pool + FINISHED, done)
            if peek(pool + SEATS + IS_ASLEEP) and swap(pool + SEATS + IS_ASLEEP, 1, 0):
                invoke(peek(pool + WAKE), peek(pool + SEATS + LOCK), 0, 0, 0)
            done, helped = 0, 0  # the next step may fill its own range any moment now
        elif is_busy and helped + 1 < threads:
            helped += 1
        elif thread == 0:
            return done
        elif spins < peek(pool + SPINS):
            pause()
            helped, spins, is_busy = 0, spins + 1, False
        elif rounds < ROUNDS and peek(pool + OWNED):
            invoke(peek(pool + YIELD), 0, 0, 0, 0)
            spins, rounds = 0, rounds + 1
        else:  # if a step comes just now, it is done without this thread, which the next one wakes
            poke(seat + IS_ASLEEP, 1)
            invoke(peek(pool + SLEEP), peek(seat + LOCK), 1, 0, 0)
            if peek(pool + STOPPING):
                return 0
            helped, spins, rounds, is_busy = 0, 0, 1, True


def copy(args: int, _: int, size: int, workspace: int) -> None:
    copy_bytes(peek(args + 16), peek(args + 8), size)


def save(args: int, _: int, size: int, workspace: int) -> None:
    """Adds a record, and after it this step's number. Where they do not fit, it stops the call as a bad index would."""
    tail, room, step = peek(args), peek(peek(args + 24)), peek(peek(args + 24) + 8)
    used = peek(tail + 8 * LOG_USED)
    if used >= 0:
        if used + room + 8 > LOG_BYTES:
            poke(tail, 1)
        else:
            copy_bytes(workspace - LOG_BYTES + used, peek(args + 16), size)
            poke(workspace - LOG_BYTES + used + room, step)
            poke(tail + 8 * LOG_USED, used + room + 8)


def from_python(owner_of_table: int, arguments: int, _: int) -> int:
    """A builtin function, bound to the table's array. It takes the arena, and the tuples `passed` and `persistent`."""
    table, arena = peek(owner_of_table + ARRAY_DATA), peek(peek(arguments) + ARRAY_DATA)
    passed, persistent = peek(arguments + 8) + TUPLE_ITEMS, peek(arguments + 16) + TUPLE_ITEMS
    state = invoke(peek(table + RELEASE), 0, 0, 0, 0)
    stopped = invoke(peek(table + RUN), table, arena, passed, persistent)
    invoke(peek(table + ACQUIRE), state, 0, 0, 0)
    return invoke(peek(table + TO_INT), stopped, 0, 0, 0)


def run(table: int, arena: int, passed: int, persistent: int) -> int:
    """Returns 0 at the end, PAUSED, or the number of the step after one that has failed. See `table` for the entries.

    `passed` and `persistent` are lists of pointers to objects, each of which has an array's address DATA bytes in.
    While another caller owns the pool, this one works alone.
    """
    pool, data, args = peek(table + POOL), peek(table + DATA), argument_room()
    fault, workspace = arena + peek(table + TAIL), arena + peek(table + WORKSPACE)
    poke(args, fault)
    entry, step = table + ENTRIES + peek(fault + 8 * NEXT_ENTRY), peek(fault + 8 * NEXT_STEP)
    clock = peek(table + CLOCK)
    owner, failed, spent = swap(pool + OWNED, 0, 1) if peek(table + WORK) else 0, 0, 0
    while step < peek(table + STEPS) and failed == 0:
        if clock:
            invoke(clock, step, 0, 0, 0)
        function, tasks, shares, buffers = peek(entry), peek(entry + 8), peek(entry + 16), peek(entry + 24)
        entry += 32
        for number in range(buffers):
            start, item, is_persistent = arena, 8 * peek(entry + 8), peek(entry) & 1
            if is_persistent or item > 0:
                start = peek(peek(persistent + item if is_persistent else passed + item - 8) + data)
            start, end = start + peek(entry + 16), entry + 24 + 16 * (peek(entry) >> 1)
            entry += 24
            while entry < end:  # the place moves with these loops' counters
                start += peek(arena + peek(entry)) * peek(entry + 8)
                entry += 16
            poke(args + 8 + 8 * number, start)
        step += 1
        if function <= 0:
            if buffers == 2:  # a Count: its counter, and its limit
                following = peek(peek(args + 8)) + 1
                jumps = following > 0 and following <= peek(peek(args + 16))
                poke(peek(args + 8), following if jumps else 0)
            else:
                jumps = buffers == 0 or peek_byte(peek(args + 8)) == 0
            if jumps:
                poke(fault + 8 * LAST_JUMP, step - 1)
                entry, step, spent = table + ENTRIES + tasks, shares, spent - function
                failed = PAUSED if spent >= FUEL else 0
            continue
        if shares > 1 and owner:
            poke(pool + FUNCTION, function)
            poke(pool + ARGS, args)
            poke(pool + TASKS, tasks)
            poke(pool + SHARES, shares)
            threads, finished, back = peek(pool + THREADS), peek(pool + FINISHED), shares
            for thread in range(threads - 1, -1, -1):
                seat, front = pool + SEATS + SEAT_BYTES * thread, (shares * thread + threads - 1) // threads
                poke(seat + RANGE, front << 32 | back)
                if front < back and peek(seat + IS_ASLEEP) and swap(seat + IS_ASLEEP, 1, 0):
                    invoke(peek(pool + WAKE), peek(seat + LOCK), 0, 0, 0)
                back = front
            finished += shares - invoke(peek(table + WORK), pool, 0, workspace, 0)
            spins = ROUNDS * peek(pool + SPINS)
            while peek(pool + FINISHED) < finished:
                if spins > 0:
                    pause()
                    spins -= 1
                else:  # whoever takes this mark away must release the lock, unless it is this thread
                    swap(pool + SEATS + IS_ASLEEP, 0, 1)
                    if peek(pool + FINISHED) < finished or not swap(pool + SEATS + IS_ASLEEP, 1, 0):
                        invoke(peek(pool + SLEEP), peek(pool + SEATS + LOCK), 1, 0, 0)
        else:
            invoke(function, args, 0, tasks, workspace)
        if peek(fault):
            failed = step
    poke(fault + 8 * NEXT_ENTRY, entry - table - ENTRIES if failed else 0)
    poke(fault + 8 * NEXT_STEP, step if failed else 0)
    if clock:
        invoke(clock, -1, 0, 0, 0)
    if owner:
        poke(pool + OWNED, 0)
    return failed
