"""The executor's compiled side. Numba compiles `run` and `work`; all their values are integers and addresses.

A step is cut into shares. The caller takes them from the front and workers from the back, so nobody waits for a
worker that is asleep, and threads tend to stay with the same data from one step to the next.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..lanes import INT64, Lanes, builder, call
from ..toolchain import expose
from .executor import FUEL, MAX_BUFFERS, PAUSED
from .target import host

# The pool's state. What threads write at different times lies on different cache lines.
UNCLAIMED, FUNCTION, ARGS, TASKS, SHARES = 0, 8, 16, 24, 32  # UNCLAIMED is `front << 32 | back`
FINISHED = 64
OWNED = 128

# Addresses are read from the objects, because asking NumPy for one costs more than a small kernel.
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA = object.__basicsize__  # the first field of PyArrayObject, which NumPy's ABI fixes


def _word(address: Lanes) -> Any:
    return builder().inttoptr(address.first(), INT64.as_pointer())


@expose
def peek(address: Lanes) -> Any:
    return builder().load_atomic(_word(address), "acquire", 8)


@expose
def poke(address: Lanes, value: Lanes) -> None:
    builder().store_atomic(value.first(), _word(address), "release", 8)


@expose
def swap(address: Lanes, expected: Lanes, value: Lanes) -> Any:
    """1 if the word was as expected and has been replaced."""
    outcome = builder().cmpxchg(_word(address), expected.first(), value.first(), "seq_cst")
    return builder().zext(builder().extract_value(outcome, 1), INT64)


@expose
def increment(address: Lanes) -> None:
    builder().atomic_rmw("add", _word(address), INT64(1), "seq_cst")


@expose
def invoke(function: Lanes, a: Lanes, b: Lanes, c: Lanes) -> None:
    pointer = builder().inttoptr(function.first(), ir.FunctionType(INT64, [INT64] * 3).as_pointer())
    builder().call(pointer, [a.first(), b.first(), c.first()])


@expose
def peek_byte(address: Lanes) -> Any:
    return builder().zext(builder().load(builder().inttoptr(address.first(), ir.IntType(8).as_pointer())), INT64)


@expose
def copy_bytes(target: Lanes, source: Lanes, size: Lanes) -> None:
    to, start = (builder().inttoptr(each.first(), ir.IntType(8).as_pointer()) for each in (target, source))
    cgutils.raw_memcpy(builder(), to, start, size.first(), 1)


@expose
def pause() -> None:
    if host().triple.startswith("x86_64"):
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif host().triple.startswith(("aarch64", "arm64")):
        call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@expose
def argument_room() -> Any:
    return builder().ptrtoint(cgutils.alloca_once(builder(), INT64, MAX_BUFFERS + 1), INT64)


def work(pool: int, spins: int, from_front: int) -> None:
    """Run shares until none has come for `spins` rounds. A worker stays for as long as a call owns the pool."""
    idle = 0
    while idle <= spins:
        unclaimed = peek(pool + UNCLAIMED)
        front, back = unclaimed >> 32, unclaimed & 0xFFFFFFFF
        if front == back:
            pause()
            idle = 0 if from_front == 0 and peek(pool + OWNED) else idle + 1
        elif swap(pool + UNCLAIMED, unclaimed, unclaimed + (1 << 32) if from_front else unclaimed - 1):
            # The step cannot end before this share has, so its description is safe to read only now.
            share = front if from_front else back - 1
            tasks, shares = peek(pool + TASKS), peek(pool + SHARES)
            invoke(peek(pool + FUNCTION), peek(pool + ARGS), tasks * share // shares, tasks * (share + 1) // shares)
            increment(pool + FINISHED)
            idle = 0


def copy(args: int, _: int, size: int) -> None:
    copy_bytes(peek(args + 16), peek(args + 8), size)


def run(table: int, passed: int, lasting: int) -> int:
    """See `executor._entries` for the table. While another caller owns the pool, this one works alone."""
    pool, args = peek(table), argument_room()
    fault = peek(peek(passed + TUPLE_ITEMS) + ARRAY_DATA) + peek(table + 24)
    poke(args, fault)
    clock, entry, step = peek(table + 32), table + 40 + peek(fault + 24), peek(fault + 32)
    owner, failed, spent = 0, 0, 0
    while step < peek(table + 16) and failed == 0:
        if clock:
            invoke(clock, step, 0, 0)
        function, tasks, shares, buffers = peek(entry), peek(entry + 8), peek(entry + 16), peek(entry + 24)
        entry += 32
        for number in range(buffers):
            array = peek((lasting if peek(entry) else passed) + TUPLE_ITEMS + 8 * peek(entry + 8))
            poke(args + 8 + 8 * number, peek(array + ARRAY_DATA) + peek(entry + 16))
            entry += 24
        step += 1
        if function < 0:
            if buffers == 0 or peek_byte(peek(args + 8)) == 0:
                poke(fault + 40, step - 1)
                entry, step, spent = table + 40 + tasks, shares, spent - function
                failed = PAUSED if spent >= FUEL else 0
            continue
        if shares > 1 and owner == 0:
            owner = swap(pool + OWNED, 0, 1)
        if shares > 1 and owner:
            poke(pool + FUNCTION, function)
            poke(pool + ARGS, args)
            poke(pool + TASKS, tasks)
            poke(pool + SHARES, shares)
            poke(pool + FINISHED, 0)
            poke(pool + UNCLAIMED, shares)
            invoke(peek(table + 8), pool, 0, 1)
            while peek(pool + FINISHED) < shares:
                pause()
        else:
            invoke(function, args, 0, tasks)
        if peek(fault):
            failed = step
    poke(fault + 24, entry - table - 40 if failed else 0)
    poke(fault + 32, step if failed else 0)
    if clock:
        invoke(clock, -1, 0, 0)
    if owner:
        poke(pool + OWNED, 0)
    return failed
