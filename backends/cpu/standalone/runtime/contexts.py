"""Makes and frees a context, and sets its state."""

from .....ir.types import ALIGNMENT
from ....llvm.vectors import INT64
from ...codegen.native_executor import copy_bytes, poke, swap
from ...runtime import table
from ..features import EAX, ECX
from ..records import (
    BAD_ARGUMENT,
    BUSY,
    MOST_THREADS,
    NO_RESOURCES,
    OK,
    UNSUPPORTED_CPU,
    ArrayRecord,
    EntryRecord,
    FeatureRecord,
    ModelRecord,
)
from .basics import Context, allocate, calloc, free, lacks_memory, release, say
from .language import cpuid, get, item, libc, native, on_x86, pointer_to, put, text, xgetbv
from .seeds import MASK, first_state
from .threads import allowed_cpus, start_pool, stop_pool

OSXSAVE = 27  # the bit that says whether there is an XCR0 to read

_getauxval, _getentropy, _memset = libc("getauxval", INT64), libc("getentropy"), libc("memset", INT64)
_WORK = pointer_to("work")

_BAD_THREADS = text(f"A context needs from 0 to {MOST_THREADS} threads, but got %lld.")
_LACKS = text("This CPU lacks %s, which the model was compiled for. Compile it with a lower --arch.")
_NO_ENTROPY = text("The system has refused a random seed.")
_NO_CONTEXT = text("There is no context: it is NULL, or there was no memory for it.")


@native
def has_feature(feature: int) -> int:
    leaf, saved = get(feature + FeatureRecord.LEAF), get(feature + FeatureRecord.SAVED)
    if not on_x86():
        return _getauxval(leaf) >> get(feature + FeatureRecord.BIT) & 1
    if cpuid(leaf & 0x80000000, 0, EAX) < leaf:
        return 0
    if saved and (cpuid(1, 0, ECX) >> OSXSAVE & 1 == 0 or xgetbv(0) & saved != saved):
        return 0
    word = cpuid(leaf, get(feature + FeatureRecord.SUBLEAF), get(feature + FeatureRecord.REGISTER))
    return word >> get(feature + FeatureRecord.BIT) & 1


@native
def make_arrays(context: int) -> int:
    arrays = get(get(context + Context.MODEL) + ModelRecord.ARRAYS)
    cells = allocate(8 * get(arrays), 8)
    put(context + Context.CELLS, cells)
    if cells == 0:
        return lacks_memory(context, 8 * get(arrays))
    for number in range(get(arrays)):
        array = item(arrays, number)
        kind, content, size = (
            get(array + ArrayRecord.KIND),
            get(array + ArrayRecord.CONTENT),
            get(array + ArrayRecord.BYTES),
        )
        start = content if kind == ArrayRecord.CONSTANT else allocate(size, ALIGNMENT)
        put(cells + 8 * number, start)
        if start == 0:
            return lacks_memory(context, size)
        if kind != ArrayRecord.CONSTANT and content:
            copy_bytes(start, content, size)
        elif kind == ArrayRecord.STREAM and _getentropy(start, size):
            say(context, _NO_ENTROPY(), 0, 0, 0)
            return NO_RESOURCES
    return OK


@native
def make_plans(context: int, threads: int) -> int:
    entries = get(get(context + Context.MODEL) + ModelRecord.ENTRIES)
    plans = allocate(8 * get(entries), 8)
    put(context + Context.PLANS, plans)
    if plans == 0:
        return lacks_memory(context, 8 * get(entries))
    for number in range(get(entries)):
        entry = item(entries, number)
        plan, persistent = allocate(get(entry + EntryRecord.PLAN_BYTES), ALIGNMENT), get(entry + EntryRecord.PERSISTENT)
        put(plans + 8 * number, plan)
        if plan == 0:
            return lacks_memory(context, get(entry + EntryRecord.PLAN_BYTES))
        copy_bytes(plan, get(entry + EntryRecord.PLAN), get(entry + EntryRecord.PLAN_BYTES))
        put(plan + table.POOL, get(context + Context.POOL))
        put(plan + table.WORK, _WORK() if threads > 1 else 0)
        for place in range(get(persistent)):
            cell = get(context + Context.CELLS) + 8 * item(persistent, place)
            put(plan + get(entry + EntryRecord.PERSISTENT_AT) + 8 * place, cell)
    return OK


@native
def set_up(context: int, threads: int) -> int:
    if threads < 0 or threads > MOST_THREADS:
        say(context, _BAD_THREADS(), threads, 0, 0)
        return BAD_ARGUMENT
    features = get(get(context + Context.MODEL) + ModelRecord.FEATURES)
    for number in range(get(features)):
        if not has_feature(item(features, number)):
            say(context, _LACKS(), get(item(features, number) + FeatureRecord.NAME), 0, 0)
            return UNSUPPORTED_CPU
    threads = threads or allowed_cpus()
    return make_arrays(context) or start_pool(context, threads) or make_plans(context, threads)


@native
def new_context(threads: int, destination: int, model: int) -> int:
    if destination == 0:
        return BAD_ARGUMENT
    context = calloc(Context.MESSAGE + Context.MESSAGE_BYTES, 1)
    put(destination, context)
    if context == 0:
        return NO_RESOURCES
    put(context + Context.MODEL, model)
    put(context + Context.FAILURE, set_up(context, threads))
    return get(context + Context.FAILURE)


@native
def free_context(context: int) -> None:
    if context:
        stop_pool(context)
        model, cells, plans = get(context + Context.MODEL), get(context + Context.CELLS), get(context + Context.PLANS)
        arrays = get(model + ModelRecord.ARRAYS)
        for number in range(get(arrays) if cells else 0):
            if get(item(arrays, number) + ArrayRecord.KIND) != ArrayRecord.CONSTANT:
                release(get(cells + 8 * number))
        for number in range(get(get(model + ModelRecord.ENTRIES)) if plans else 0):
            release(get(plans + 8 * number))
        release(cells)
        release(plans)
        release(get(context + Context.ARENA))
        free(context)


@native
def message(context: int) -> int:
    return context + Context.MESSAGE if context else _NO_CONTEXT()


@native
def enter(context: int) -> int:
    """Takes the context for one call, which must `leave` it if this returns OK."""
    if context == 0:
        return BAD_ARGUMENT
    if get(context + Context.FAILURE):
        return get(context + Context.FAILURE)
    if not swap(context + Context.IS_BUSY, 0, 1):
        return BUSY
    put(context + Context.MESSAGE, 0)
    return OK


@native
def leave(context: int, status: int) -> int:
    poke(context + Context.IS_BUSY, 0)
    return status


@native
def restart(context: int, kind: int, seed: int) -> int:
    """Gives all arrays of that kind their first values."""
    status = enter(context)
    if status:
        return status
    arrays = get(get(context + Context.MODEL) + ModelRecord.ARRAYS)
    for number in range(get(arrays)):
        array, start = item(arrays, number), get(get(context + Context.CELLS) + 8 * number)
        if get(array + ArrayRecord.KIND) != kind:
            continue
        if get(array + ArrayRecord.CONTENT):
            copy_bytes(start, get(array + ArrayRecord.CONTENT), get(array + ArrayRecord.BYTES))
        elif kind == ArrayRecord.STREAM:
            put(start, first_state(seed, get(array + ArrayRecord.BRANCH)))
        else:
            _memset(start, 0, get(array + ArrayRecord.BYTES))
    return leave(context, OK)


@native
def reset(context: int) -> int:
    return restart(context, ArrayRecord.STATE, 0)


@native
def seed(context: int, number: int) -> int:
    return restart(context, ArrayRecord.STREAM, number & MASK)
