"""The emulator's compiled side: it schedules a launch's threads, and checks each of their accesses to memory.

A warp runs as far as it can before the next one starts, and every other block runs backwards, so a missing barrier
shows as a wrong value. Numba compiles these functions; all their values are integers and addresses.
"""

from ...cpu.codegen.native_executor import invoke, peek, poke

# A launch. RANGES holds the (start, end) of all that the kernel may touch, the first being shared memory.
STEP, CHECK, ARGUMENTS, BLOCKS, THREADS, RECORDS, SPARE, ERROR, ADDRESS, RANGE_COUNT, RANGES = range(0, 88, 8)
# A thread's record. SITE says where it waits, or is 0 once it has ended. Its coroutine's frame follows.
THREAD, BLOCK, SITE, DISTANCE, SENT, RECEIVED = range(0, 48, 8)
FRAME = 256
RECORD_BYTES = FRAME * 65
OUT_OF_BOUNDS, MISALIGNED, DIVERGED, FRAME_TOO_LARGE = range(1, 5)
POISON = -1  # NaN in every float dtype
WARP = 32


def check(launch: int, address: int, access: int) -> int:
    """Where an access of `size << 8 | alignment` goes: to its address, or if that is wrong to a spare one."""
    inside = False
    for number in range(peek(launch + RANGE_COUNT)):
        bounds = launch + RANGES + 16 * number
        if address >= peek(bounds) and address + (access >> 8) <= peek(bounds + 8):
            if address & ((access & 255) - 1) == 0:
                return address
            inside = True
    poke(launch + ERROR, MISALIGNED if inside else OUT_OF_BOUNDS)
    poke(launch + ADDRESS, address)
    return peek(launch + SPARE)


def run_grid(launch: int, _: int, __: int) -> None:
    step, records, threads = peek(launch + STEP), peek(launch + RECORDS), peek(launch + THREADS)
    for countdown in range(peek(launch + BLOCKS)):
        block = peek(launch + BLOCKS) - 1 - countdown
        for word in range(peek(launch + RANGES), peek(launch + RANGES + 8), 8):
            poke(word, POISON)
        for thread in range(threads):
            poke(records + thread * RECORD_BYTES + THREAD, thread)
            poke(records + thread * RECORD_BYTES + BLOCK, block)
        backwards = 1 - block % 2
        begin, apart = records + backwards * (threads - 1) * RECORD_BYTES, (1 - 2 * backwards) * RECORD_BYTES
        started = 0
        while started == 0 or peek(begin + SITE):
            for warp in range(threads // WARP):
                first = begin + warp * WARP * apart
                resumed, distance = started, 1
                while distance:
                    for lane in range(WARP):
                        invoke(step, launch, first + lane * apart, resumed, 0)
                    resumed, distance = 1, peek(first + DISTANCE)
                    for lane in range(WARP):
                        # At a shuffle a warp's threads must agree; at a barrier, or at the end, all the block's.
                        if peek(first + lane * apart + SITE) != peek((first if distance else begin) + SITE):
                            poke(launch + ERROR, DIVERGED)
                        poke(first + lane * apart + RECEIVED, peek(first + (lane ^ distance) * apart + SENT))
                    if peek(launch + ERROR):
                        return
            started = 1
