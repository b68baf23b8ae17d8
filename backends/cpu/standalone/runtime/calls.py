"""One call of an entry, around the executor's `run`."""

from ...codegen import native_executor
from ...codegen.native_executor import copy_bytes
from ...runtime.table import AXIS_SIZE, BAD_INDEX, LAST_JUMP, NEXT_ENTRY, NEXT_STEP, PAUSED, TAIL, WORKSPACE
from ..records import BAD_VALUE, NO_RESOURCES, OK, EntryRecord, FaultRecord, ModelRecord
from .basics import AS_IT_IS, Context, allocate_working, lacks_memory, release, say
from .contexts import enter, leave
from .language import get, item, native, put, text
from .sizing import make_plan, plan_call, set_measured
from .tensors import allocate_results, check_structs, check_tensors, free_results, point_at_fields, set_shapes
from .undo_log import end_log, start_log

_OUT_OF_RANGE = text("got the index %lld, which is out of range for an axis of size %lld.")

run = native(native_executor.run)
native(native_executor.copy)


@native
def prepare_arena(context: int, entry: int, plan: int, kept: int) -> int:
    """It only ever grows, and then keeps that many of its bytes."""
    size = get(plan + WORKSPACE) + get(get(context + Context.MODEL) + ModelRecord.WORKSPACE_BYTES)
    if size < 0 or size > get(context + Context.ARENA_BYTES):
        # A size that grows with each call, as a cache's length does, must not cost fresh pages each time.
        roomy = get(context + Context.ARENA_BYTES) * 5 // 4
        size = roomy if 0 <= size < roomy else size
        arena = allocate_working(size) if size > 0 else 0
        if arena == 0:
            return lacks_memory(context, get(plan + WORKSPACE))
        if kept:
            copy_bytes(arena, get(context + Context.ARENA), kept)
        release(get(context + Context.ARENA))
        put(context + Context.ARENA, arena)
        put(context + Context.ARENA_BYTES, size)
    arena = get(context + Context.ARENA)
    copy_bytes(arena + get(plan + TAIL), plan + get(entry + EntryRecord.TAIL_AT), get(entry + EntryRecord.TAIL_BYTES))
    put(arena + get(plan + WORKSPACE) - 8, context)  # for `undo_log.save`
    return OK


@native
def go_on_after_measure(context: int, entry: int, plan: int) -> int:
    arena, used = get(context + Context.ARENA), get(plan + TAIL)
    next_entry, next_step = get(arena + used + 8 * NEXT_ENTRY), get(arena + used + 8 * NEXT_STEP)
    set_measured(get(entry + EntryRecord.MEASURES), plan, get(arena + used + 8 * LAST_JUMP), arena)
    status = make_plan(context, entry, plan) or allocate_results(context, entry, plan)
    status = status or prepare_arena(context, entry, plan, used)
    if status == OK:
        tail = get(context + Context.ARENA) + get(plan + TAIL)
        put(tail + 8 * NEXT_ENTRY, next_entry)
        put(tail + 8 * NEXT_STEP, next_step)
    return status


@native
def report_fault(context: int, entry: int, plan: int, step: int) -> int:
    if get(context + Context.MESSAGE):  # the undo log has said that it lacks memory
        return NO_RESOURCES
    tail, origin = get(context + Context.ARENA) + get(plan + TAIL), get(entry + EntryRecord.ORIGINS) + 16 * step
    faults, special = get(get(context + Context.MODEL) + ModelRecord.FAULTS), 0
    for number in range(get(faults)):
        if get(item(faults, number) + FaultRecord.INDEX) == get(tail + 8 * BAD_INDEX):
            special = get(item(faults, number) + FaultRecord.MESSAGE)
    say(context, AS_IT_IS(), get(origin), 0, 0)
    if special:
        say(context, AS_IT_IS(), special, 0, 0)
    else:
        say(context, _OUT_OF_RANGE(), get(tail + 8 * BAD_INDEX), get(tail + 8 * AXIS_SIZE), 0)
    say(context, AS_IT_IS(), get(origin + 8), 0, 0)
    return BAD_VALUE


@native
def execute(context: int, entry: int, plan: int) -> int:
    passed, persistent = plan + get(entry + EntryRecord.PASSED_AT), plan + get(entry + EntryRecord.PERSISTENT_AT)
    status = allocate_results(context, entry, plan) or prepare_arena(context, entry, plan, 0)
    while status == OK:
        stopped = run(plan, get(context + Context.ARENA), passed, persistent)
        if stopped != PAUSED:
            return report_fault(context, entry, plan, stopped - 1) if stopped else OK
        status = go_on_after_measure(context, entry, plan)
    return status


@native
def call(context: int, inputs: int, results: int, number: int) -> int:
    status = enter(context)
    if status:
        return status
    entry = item(get(get(context + Context.MODEL) + ModelRecord.ENTRIES), number)
    plan = get(get(context + Context.PLANS) + 8 * number)
    status = check_structs(context, entry, inputs, results) or plan_call(context, entry, plan, inputs)
    if status == OK:
        put(context + Context.PLAN, plan)
        point_at_fields(entry, plan, inputs, results)
        start_log(entry, plan)
        status = check_tensors(context, entry, plan) or execute(context, entry, plan)
        set_shapes(entry, plan)
        end_log(context, status)
        if status:
            free_results(entry, plan)
    return leave(context, status)
