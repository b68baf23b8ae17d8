"""What this machine can do at best, on all the threads that cellc would use: copy bytes, and multiply and add."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cellc.backends.cpu import compiler
from cellc.backends.cpu.runtime import objects
from cellc.backends.cpu.target import host
from cellc.backends.runtime.cores import thread_count

THREADS = thread_count()
CHAINS, STEPS = 12, 20_000_000  # enough independent totals to hide an FMA's latency


def best_time(work, rounds):
    """Of `work(number)` on every thread at once."""
    times = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(rounds):
            start = time.perf_counter()
            list(pool.map(work, range(THREADS)))
            times.append(time.perf_counter() - start)
    return min(times)


def copy_time(size):
    """Seconds to read half of `size` bytes and write the other half. Smaller sizes stay in faster caches."""
    source, target = np.ones((2, THREADS, -(-size // 2 // THREADS)), np.uint8)
    repeats = min(max(1, (1 << 27) // size), 1000)
    return best_time(lambda number: [np.copyto(target[number], source[number]) for _ in range(repeats)], 7) / repeats


def peak_flops():
    """In float32, counting two for each lane of a fused multiply-add."""
    lanes = host().vector_bytes // 4
    vector, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"
    chains = range(CHAINS)
    text = "\n".join(
        [
            f"declare {vector} {fma}({vector}, {vector}, {vector})",
            "define void @SYMBOL(ptr %data) {\nentry:",
            *(f"%start{n} = load volatile {vector}, ptr %data, align 4" for n in (*chains, "")),
            "br label %loop\nloop:\n%step = phi i64 [0, %entry], [%next, %loop]",
            *(f"%old{n} = phi {vector} [%start{n}, %entry], [%new{n}, %loop]" for n in chains),
            *(f"%new{n} = call {vector} {fma}({vector} %start, {vector} %start, {vector} %old{n})" for n in chains),
            f"%next = add i64 %step, 1\n%more = icmp ult i64 %next, {STEPS}",
            "br i1 %more, label %loop, label %end\nend:",
            *(f"store volatile {vector} %new{n}, ptr %data, align 4" for n in chains),
            "ret void\n}",
        ]
    )
    compiled = compiler.compile(text, host(), lambda symbol: text.replace("SYMBOL", symbol))
    run, zeros = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(objects.load(compiled)), np.zeros(lanes, np.float32)
    return 2 * lanes * CHAINS * STEPS * THREADS / best_time(lambda _: run(zeros.ctypes.data), 7)
