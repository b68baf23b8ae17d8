"""A context's pool, as `pool.Pool` makes it in Python, but of POSIX threads that sleep on semaphores."""

from ...codegen import native_executor
from ...codegen.native_executor import poke
from ...runtime import pool as shared
from ...runtime.pool import LOCK, SEAT_BYTES, SEATS, SPIN_SECONDS, SPINS, STOPPING, THREADS, TRIAL_SPINS
from ..records import NO_RESOURCES, OK, ModelRecord
from .basics import Context, allocate, allocate_working, lacks_memory, release, say
from .language import get, libc, local, native, pointer_to, put, text

# The rest of a seat.
POOL, WORKSPACE, HANDLE, IS_STARTED, SEMAPHORE = range(LOCK + 8, LOCK + 48, 8)

SPIN_NANOSECONDS = round(SPIN_SECONDS * 1e9)
STACK_BYTES = 1 << 23  # as glibc's default, whatever the program or its C library has chosen
MASK_WORDS = 128  # for 8192 CPUs
CLOCK_MONOTONIC, SIG_SETMASK = 1, 2

_sem_init, _sem_destroy, _sem_post, _sem_wait = (libc(f"sem_{each}") for each in ("init", "destroy", "post", "wait"))
_attr_init, _attr_destroy = libc("pthread_attr_init"), libc("pthread_attr_destroy")
_set_stack_size, _create, _join = libc("pthread_attr_setstacksize"), libc("pthread_create"), libc("pthread_join")
_sigfillset, _sigmask, _getpid = libc("sigfillset"), libc("pthread_sigmask"), libc("getpid")
_sched_yield, _get_affinity, _clock_gettime = libc("sched_yield"), libc("sched_getaffinity"), libc("clock_gettime")

_NO_THREAD = text("The system has refused thread %lld of %lld.")

work = native(native_executor.work)
_WAKE, _SLEEP, _GIVE_WAY, _SERVE = map(pointer_to, ("wake", "sleep", "give_way", "serve"))


@native
def wake(semaphore: int) -> None:
    _sem_post(semaphore)


@native
def sleep(semaphore: int) -> None:
    while _sem_wait(semaphore):  # a signal has come
        pass


@native
def give_way() -> None:
    _sched_yield()


@native
def serve(seat: int) -> None:
    pool = get(seat + POOL)
    work(pool, (seat - pool - SEATS) // SEAT_BYTES, get(seat + WORKSPACE), 0)


@native
def allowed_cpus() -> int:
    mask, count = local(MASK_WORDS), 0
    if _get_affinity(0, 8 * MASK_WORDS, mask) == 0:
        for bit in range(64 * MASK_WORDS):
            count += get(mask + 8 * (bit >> 6)) >> (bit & 63) & 1
    return count if count > 0 else 1


@native
def nanoseconds() -> int:
    time = local(2)
    _clock_gettime(CLOCK_MONOTONIC, time)
    return get(time) * 1_000_000_000 + get(time + 8)


@native
def time_spins(pool: int) -> None:
    """A spin takes ten times as long on some CPUs as on others."""
    put(pool + SPINS, TRIAL_SPINS)
    least = 1 << 62
    for _ in range(5):
        start = nanoseconds()
        work(pool, -1, 0, 0)
        taken = nanoseconds() - start
        least = taken if taken < least else least
    put(pool + SPINS, 1 + TRIAL_SPINS * SPIN_NANOSECONDS // (least if least > TRIAL_SPINS else TRIAL_SPINS))


@native
def start_pool(context: int, threads: int) -> int:
    pool = allocate(SEATS + SEAT_BYTES * threads, SEAT_BYTES)
    if pool == 0:
        return lacks_memory(context, SEATS + SEAT_BYTES * threads)
    put(context + Context.POOL, pool)
    put(context + Context.PROCESS, _getpid())
    put(pool + THREADS, threads)
    put(pool + shared.WAKE, _WAKE())
    put(pool + shared.SLEEP, _SLEEP())
    put(pool + shared.YIELD, _GIVE_WAY())
    for seat in range(pool + SEATS, pool + SEATS + SEAT_BYTES * threads, SEAT_BYTES):
        _sem_init(seat + SEMAPHORE, 0, 0)
        put(seat + LOCK, seat + SEMAPHORE)
        put(seat + POOL, pool)
    if threads == 1:
        return OK
    time_spins(pool)

    # Workers start with all signals blocked, so that the program's handlers run on its own threads.
    attributes, blocked, before, status = local(16), local(16), local(16), OK
    _attr_init(attributes)
    _set_stack_size(attributes, STACK_BYTES)
    _sigfillset(blocked)
    _sigmask(SIG_SETMASK, blocked, before)
    for thread in range(1, threads):
        seat, size = pool + SEATS + SEAT_BYTES * thread, get(get(context + Context.MODEL) + ModelRecord.WORKSPACE_BYTES)
        put(seat + WORKSPACE, allocate_working(size))
        if get(seat + WORKSPACE) == 0 or _create(seat + HANDLE, attributes, _SERVE(), seat):
            say(context, _NO_THREAD(), thread + 1, threads, 0)
            status = NO_RESOURCES
            break
        put(seat + IS_STARTED, 1)
    _sigmask(SIG_SETMASK, before, 0)
    _attr_destroy(attributes)
    return status


@native
def stop_pool(context: int) -> None:
    """A forked child has none of the workers. Its calls run on their own thread."""
    pool = get(context + Context.POOL)
    if pool:
        poke(pool + STOPPING, 1)
        for seat in range(pool + SEATS, pool + SEATS + SEAT_BYTES * get(pool + THREADS), SEAT_BYTES):
            if get(seat + IS_STARTED) and get(context + Context.PROCESS) == _getpid():
                _sem_post(seat + SEMAPHORE)
                _join(get(seat + HANDLE), 0)
        # Only now, since a worker may still have been waking the caller of the last step.
        for seat in range(pool + SEATS, pool + SEATS + SEAT_BYTES * get(pool + THREADS), SEAT_BYTES):
            _sem_destroy(seat + SEMAPHORE)
            release(get(seat + WORKSPACE))
        release(pool)
