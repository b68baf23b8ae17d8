"""The undo log of `runtime.undo`, as a linked list on the heap.

Once the windows that are logged of an array add up to a good part of it, one copy of all of it stands in for the rest.
"""

from ....runtime.undo import LEAST_ROOM, MOST_LOGGED
from ...codegen.native_executor import copy_bytes, poke
from ..records import EntryRecord, LoggedRecord, SaveRecord
from .basics import Context, free, lacks_memory, malloc
from .language import get, item, native, put

# A record. Its step's numbers are followed by what it holds.
EARLIER, STATE, CONTENT, CONTENT_BYTES, NUMBERS = range(0, 40, 8)

PARTS = round(1 / MOST_LOGGED)
HAS_COPY = -1  # as an array's room


@native
def start_log(entry: int, plan: int) -> None:
    arrays = get(entry + EntryRecord.LOGGED)
    for number in range(get(arrays)):
        logged = item(arrays, number)
        put(plan + get(logged + LoggedRecord.ROOM_AT), get(plan + get(logged + LoggedRecord.BYTES_AT)) // PARTS)


@native
def save(args: int, _: int, size: int, workspace: int) -> None:
    """A step. Without memory it stops the call, as a bad index would."""
    context, state, source, numbers = get(workspace - 8), get(args + 8), get(args + 16), get(args + 24)
    plan, logged = get(context + Context.PLAN), get(numbers + SaveRecord.LOGGED)
    room, whole = get(plan + get(logged + LoggedRecord.ROOM_AT)), get(plan + get(logged + LoggedRecord.BYTES_AT))
    if room == HAS_COPY or size <= 0 or whole == 0:
        return
    room -= size if size > LEAST_ROOM else LEAST_ROOM
    if room < 0 or get(numbers + SaveRecord.ITEMSIZE) == 0:
        room, source, size = HAS_COPY, state, whole
    described = SaveRecord.AXES + 16 * get(numbers + SaveRecord.RANK)
    record = malloc(NUMBERS + described + size)
    if record == 0:
        lacks_memory(context, size)
        poke(get(args), 1)
        return
    put(plan + get(logged + LoggedRecord.ROOM_AT), room)
    put(record + EARLIER, get(context + Context.LOG))
    put(record + STATE, state)
    put(record + CONTENT, record + NUMBERS + described)
    put(record + CONTENT_BYTES, size)
    copy_bytes(record + NUMBERS, numbers, described)
    copy_bytes(record + NUMBERS + described, source, size)
    if room == HAS_COPY:
        put(record + NUMBERS + SaveRecord.ITEMSIZE, 0)
    put(context + Context.LOG, record)


@native
def put_back(record: int) -> None:
    """Windows lie one after the other, and the content ends with the offset of each."""
    state, content, size, numbers = (
        get(record + STATE),
        get(record + CONTENT),
        get(record + CONTENT_BYTES),
        record + NUMBERS,
    )
    itemsize, repeats, axes = (
        get(numbers + SaveRecord.ITEMSIZE),
        get(numbers + SaveRecord.REPEATS),
        numbers + SaveRecord.AXES,
    )
    if itemsize == 0:
        copy_bytes(state, content, size)
        return
    last, elements = axes + 16 * (get(numbers + SaveRecord.RANK) - 1), 1
    for axis in range(last, axes - 1, -16):
        elements *= get(axis) if get(axis) > 0 else 0
    for window in range(repeats):
        for element in range(elements):
            offset, rest = get(content + size - 8 * (repeats - window)), element
            for axis in range(last, axes - 1, -16):
                offset, rest = offset + rest % get(axis) * get(axis + 8), rest // get(axis)
            copy_bytes(state + offset * itemsize, content + (window * elements + element) * itemsize, itemsize)


@native
def end_log(context: int, has_failed: int) -> None:
    while get(context + Context.LOG):
        record = get(context + Context.LOG)
        if has_failed:
            put_back(record)
        put(context + Context.LOG, get(record + EARLIER))
        free(record)
