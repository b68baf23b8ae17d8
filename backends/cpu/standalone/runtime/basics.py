"""A context's fields, its message, and its memory."""

from .....ir.types import ALIGNMENT
from ....llvm.vectors import INT64
from ....runtime.buffers import HUGE_PAGE
from ..records import NO_RESOURCES
from .language import get, libc, native, put, text


class Context:
    """
    FAILURE  why it could not be made, if so
    CELLS    the address of each of the model's arrays
    PLANS    the address of each entry's plan. PLAN is that of the present call
    LOG      the latest record of the present call's undo log
    """

    MODEL, FAILURE, IS_BUSY, POOL, PROCESS, CELLS, PLANS, PLAN, ARENA, ARENA_BYTES, LOG, MESSAGE = range(0, 96, 8)
    MESSAGE_BYTES = 1024


MADV_HUGEPAGE = 14

calloc, malloc, free = libc("calloc", INT64), libc("malloc", INT64), libc("free")
_madvise, _strlen, _snprintf = libc("madvise"), libc("strlen", INT64), libc("snprintf", var_arg=True)

AS_IT_IS = text("%s")
_NO_MEMORY = text("The system has refused %lld bytes of memory.")


@native
def say(context: int, format: int, a: int, b: int, c: int) -> None:
    """Adds to the message, as far as there is room."""
    used = _strlen(context + Context.MESSAGE)
    _snprintf(context + Context.MESSAGE + used, Context.MESSAGE_BYTES - used, format, a, b, c)


@native
def lacks_memory(context: int, size: int) -> int:
    say(context, _NO_MEMORY(), size, 0, 0)
    return NO_RESOURCES


@native
def allocate(size: int, alignment: int) -> int:
    """Returns zeros, whose pages take no memory until they are used, or else 0. `release` frees them."""
    block = calloc(size + alignment + 8, 1)
    if block == 0:
        return 0
    start = (block + alignment + 7) & -alignment
    put(start - 8, block)
    return start


@native
def allocate_working(size: int) -> int:
    """In whole huge pages, as `buffers.working_size` has it."""
    if size < HUGE_PAGE // 4 or size > 1 << 62:
        return allocate(size, ALIGNMENT)
    whole = (size + HUGE_PAGE - 1) & -HUGE_PAGE
    start = allocate(whole, HUGE_PAGE)
    if start:
        _madvise(start, whole, MADV_HUGEPAGE)
    return start


@native
def release(start: int) -> None:
    if start:
        free(get(start - 8))
