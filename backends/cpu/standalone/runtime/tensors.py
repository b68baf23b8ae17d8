"""Checks the arrays that a call is given, and finds room for its results.

The plan's list `passed` points at the caller's own fields, from which the executor reads the addresses.
"""

from .....ir.types import ALIGNMENT
from ..records import BAD_ARGUMENT, OK, TOO_SMALL, EntryRecord, ResultRecord, TensorRecord
from .basics import free, lacks_memory, say
from .language import get, item, libc, local, native, put, text

_posix_memalign = libc("posix_memalign")

_NO_INPUTS, _NO_RESULTS = text("The inputs are NULL."), text("The results are NULL.")
_NULL, _MISALIGNED = text("The input %s is NULL."), text("The address of %s must be a multiple of %lld.")
_TOO_SMALL = text("The result %s needs %lld bytes, but its capacity is %lld.")
_NOT_NULL = text("The size of the result %s depends on the data, so the call allocates it. Its data must be NULL.")
_OVERLAP = text("The call writes into %s, but that array shares memory with %s.")


@native
def check_structs(context: int, entry: int, inputs: int, results: int) -> int:
    tensors = get(entry + EntryRecord.TENSORS)
    for number in range(get(tensors)):
        is_result = get(item(tensors, number) + TensorRecord.KIND) >= TensorRecord.RESULT
        if (results if is_result else inputs) == 0:
            say(context, _NO_RESULTS() if is_result else _NO_INPUTS(), 0, 0, 0)
            return BAD_ARGUMENT
    return OK


@native
def point_at_fields(entry: int, plan: int, inputs: int, results: int) -> None:
    tensors, passed = get(entry + EntryRecord.TENSORS), plan + get(entry + EntryRecord.PASSED_AT)
    for number in range(get(tensors)):
        tensor = item(tensors, number)
        struct = results if get(tensor + TensorRecord.KIND) >= TensorRecord.RESULT else inputs
        put(passed + 8 * number, struct + get(tensor + TensorRecord.FIELD))
        put(plan + get(tensor + TensorRecord.OWNED_AT), 0)


@native
def set_shapes(entry: int, plan: int) -> None:
    tensors, passed = get(entry + EntryRecord.TENSORS), plan + get(entry + EntryRecord.PASSED_AT)
    for number in range(get(tensors)):
        shape = get(item(tensors, number) + TensorRecord.SHAPE)
        if get(item(tensors, number) + TensorRecord.KIND) >= TensorRecord.RESULT:
            for axis in range(get(shape)):
                put(get(passed + 8 * number) + ResultRecord.SHAPE + 8 * axis, get(plan + item(shape, axis)))


@native
def check_tensor(context: int, tensor: int, field: int, size: int) -> int:
    kind, name, start = get(tensor + TensorRecord.KIND), get(tensor + TensorRecord.NAME), get(field)
    if kind < TensorRecord.RESULT and start == 0 and size > 0:
        say(context, _NULL(), name, 0, 0)
    elif start & (get(tensor + TensorRecord.ALIGNMENT) - 1):
        say(context, _MISALIGNED(), name, get(tensor + TensorRecord.ALIGNMENT), 0)
    elif kind == TensorRecord.MEASURED and start:
        say(context, _NOT_NULL(), name, 0, 0)
    elif kind == TensorRecord.RESULT and start and get(field + ResultRecord.CAPACITY) < size:
        say(context, _TOO_SMALL(), name, size, get(field + ResultRecord.CAPACITY))
        return TOO_SMALL
    else:
        return OK
    return BAD_ARGUMENT


@native
def check_tensors(context: int, entry: int, plan: int) -> int:
    tensors, passed = get(entry + EntryRecord.TENSORS), plan + get(entry + EntryRecord.PASSED_AT)
    for number in range(get(tensors)):
        tensor = item(tensors, number)
        status = check_tensor(
            context, tensor, get(passed + 8 * number), get(plan + get(tensor + TensorRecord.BYTES_AT))
        )
        if status:
            return status
    for number in range(get(tensors)):
        tensor, start = item(tensors, number), get(get(passed + 8 * number))
        size = get(plan + get(tensor + TensorRecord.BYTES_AT))
        if get(tensor + TensorRecord.KIND) == TensorRecord.READ or start == 0 or size == 0:
            continue
        for place in range(get(tensors)):
            other, begin = item(tensors, place), get(get(passed + 8 * place))
            length = get(plan + get(other + TensorRecord.BYTES_AT))
            if place != number and begin and length and begin - start < size and start - begin < length:
                say(context, _OVERLAP(), get(tensor + TensorRecord.NAME), get(other + TensorRecord.NAME), 0)
                return BAD_ARGUMENT
    return OK


@native
def allocate_results(context: int, entry: int, plan: int) -> int:
    """Those that have no memory yet, and those that a measured size has outgrown. No step has written to either."""
    tensors, passed, block = get(entry + EntryRecord.TENSORS), plan + get(entry + EntryRecord.PASSED_AT), local(1)
    for number in range(get(tensors)):
        tensor, field = item(tensors, number), get(passed + 8 * number)
        size, owned = get(plan + get(tensor + TensorRecord.BYTES_AT)), get(plan + get(tensor + TensorRecord.OWNED_AT))
        if get(tensor + TensorRecord.KIND) >= TensorRecord.RESULT and (get(field) == 0 or 0 < owned < size):
            if _posix_memalign(block, ALIGNMENT, size or 1):
                return lacks_memory(context, size)
            free(get(field))
            put(field, get(block))
            put(field + ResultRecord.CAPACITY, size)
            put(plan + get(tensor + TensorRecord.OWNED_AT), size or 1)
    return OK


@native
def free_results(entry: int, plan: int) -> None:
    """Those that a failed call has allocated."""
    tensors, passed = get(entry + EntryRecord.TENSORS), plan + get(entry + EntryRecord.PASSED_AT)
    for number in range(get(tensors)):
        if get(plan + get(item(tensors, number) + TensorRecord.OWNED_AT)):
            field = get(passed + 8 * number)
            free(get(field))
            put(field, 0)
            put(field + ResultRecord.CAPACITY, 0)
