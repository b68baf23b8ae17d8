"""Runs many random programs, in processes that may crash, and shrinks each failure to an IR file."""

import argparse
import gc
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache, partial
from pathlib import Path

os.environ.setdefault("CELLC_CUDA", "emulate")

from cellc.backends.cache import compile_pool
from cellc.backends.cpu.runtime import objects
from cellc.backends.cuda.codegen import nvvm
from cellc.backends.cuda.runtime import binaries

from .checks import THREADS, Failure, ways_for
from .shrinking import load, save, shrink
from .tracing import case_for

BATCH = 100  # programs in one process
SECONDS = 300  # for one program, after which it counts as a crash

# Children start from a process that has imported the compiler.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["fuzzing.tracing", "cellc.backends.cpu.codegen.intrinsics"])


def apart(function, *args):
    """The function's result from a process of its own, or None if that dies."""
    with ProcessPoolExecutor(1, _context) as pool:
        try:
            return pool.submit(function, *args).result()
        except BrokenProcessPool:
            return None


def save_time(assemble):
    """Leave out work that changes nothing that runs. Unless told to `assemble`, that includes NVIDIA's compiler."""

    def for_the_emulator(source, arch):
        threads = re.search(r"THREADS = (\d+)", source)[1]
        return binaries.Binary(nvvm._to_nvvm(source), f".maxntid {threads},", source.encode(), 0, 0)

    if not assemble:
        nvvm.compile_kernel = for_the_emulator
    objects.cached = binaries.cached = lambda key, compile: compile()
    compile_pool.MOST_HELPERS = 0  # they only fill the cache
    # Small loops have the same source at each vector width, and what Numba makes of it does not depend on the CPU.
    lowered = lru_cache(64)(partial(objects.kernel_llvm, symbol="SYMBOL"))
    objects.kernel_llvm = lambda source, symbol: lowered(source).replace("SYMBOL", symbol)


def run_batch(seeds, ways, progress):
    """Counts, and the failures. The file `progress` names the seed and the way that are running, in case of a crash."""
    gc.set_threshold(100_000)
    save_time(assemble=seeds[0] // BATCH % 9 == 0)
    os.environ["CELLC_THREADS"] = str(THREADS[seeds[0] // BATCH % len(THREADS)])
    counts, failures = Counter(), []
    for seed in seeds:
        signal.alarm(SECONDS)
        progress.write_text(f"{seed} {(way := 'eager')}")
        try:
            case, seen = case_for(seed)[1], set()
            for way in ways or ways_for(seed):
                progress.write_text(f"{seed} {way}")
                case.check(way, seen)
            counts += case.counts()
        except Failure as failure:
            failures.append((seed, way, str(failure)))
        except Exception:
            failures.append((seed, way, traceback.format_exc()))
    return counts, failures


def run_seeds(seeds, ways):
    with tempfile.TemporaryDirectory() as folder:
        progress = Path(folder, "progress")
        if result := apart(run_batch, seeds, ways, progress):
            return result
        seed, way = progress.read_text().split()
    counts, failures = Counter(), [(int(seed), way, "the process died")]
    for others in filter(None, [range(seeds.start, int(seed)), range(int(seed) + 1, seeds.stop)]):
        more = run_seeds(others, ways)
        counts, failures = counts + more[0], failures + more[1]
    return counts, failures


def outcome(case, way):
    """The stage that fails and how, or two empty strings."""
    signal.alarm(SECONDS)
    try:
        case.check(way)
    except Failure as failure:
        return failure.args
    return "", ""


def shrunk(case, way, check):
    stage = check(case, way)[0]
    case = shrink(case, lambda smaller: check(smaller, way)[0] == stage)
    return case, ": ".join(check(case, way))


def keep_failure(seed, way, folder):
    def carefully(case, way):
        return apart(outcome, case, way) or (way, "the process died")

    case = case_for(seed)[1]
    case, note = apart(shrunk, case, way, outcome) or shrunk(case, way, carefully)
    folder.mkdir(parents=True, exist_ok=True)
    save(case, path := folder / f"{seed}.ir", f"Seed {seed}. Run it again: python -m fuzzing --ways {way} FILE\n{note}")
    return path


def main():
    parser = argparse.ArgumentParser("python -m fuzzing", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="run a failure's IR file again, in this process")
    parser.add_argument("--seeds", default="0:20000", help="as START:STOP (default: %(default)s)")
    parser.add_argument("--ways", nargs="+", help="only these, such as cpu32, cuda or cpu16-passes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for failures (default: %(default)s)")
    options = parser.parse_args()
    if options.file:
        for way in options.ways or ways_for(0):
            load(options.file).check(way)
        return 0
    seeds, total, failed = range(*map(int, options.seeds.split(":"))), Counter(), []
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(run_seeds, ways=options.ways), batches)
        for batch, (counts, failures) in zip(batches, results, strict=True):
            total, failed = total + counts, failed + failures
            for seed, _, message in failures:
                print(f"seed {seed}, {message}")
            print(f"up to seed {batch.stop}: {total['programs']} agree, {len(failed)} fail", flush=True)
    print("\n".join(f"{count:>12,}  {what}" for what, count in total.items()), flush=True)
    for seed, way, _ in failed:
        if way != "eager":
            print(f"seed {seed} is shrunk to {keep_failure(seed, way, options.out)}", flush=True)
    return int(bool(failed))


if __name__ == "__main__":
    from .__main__ import main  # under a name by which the children can import its functions

    sys.exit(main())
