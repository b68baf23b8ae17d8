"""Runs many random programs, in processes that may crash, and shrinks each failure to a small file."""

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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

os.environ.setdefault("CELLC_CUDA", "emulate")

from cellc.backends.cache import compile_pool
from cellc.backends.cpu import compiler as cpu_compiler
from cellc.backends.cuda import compiler as cuda_compiler
from cellc.backends.cuda.codegen import nvvm
from cellc.backends.cuda.runtime import binaries

from . import checks, shrinking, tracing
from .checks import THREADS, Failure
from .storage import checks as storage_checks
from .storage import programs as storage_programs
from .storage import shrinking as storage_shrinking

BATCH = 100  # programs in one process
SECONDS = 300  # for one program, after which it counts as a crash
WRITING = "writing"  # in the place of a way, while a seed's case is made


class Family(NamedTuple):
    """A kind of program. Its cases have `check` and `counts`, and its module has `shrink`, `save` and `load`."""

    case_for: Callable
    ways_for: Callable
    shrinking: ModuleType
    suffix: str


FAMILIES = {
    "values": Family(lambda seed: tracing.case_for(seed)[1], checks.ways_for, shrinking, ".ir"),
    "storage": Family(storage_programs.case_for, storage_checks.ways_for, storage_shrinking, ".py"),
}

# Children start from a process that has imported the compiler.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["fuzzing.tracing", "fuzzing.storage.programs", "cellc.backends.cpu.codegen.intrinsics"]
)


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
    cpu_compiler.cached = cuda_compiler.cached = lambda key, compile: compile()
    compile_pool.MOST_HELPERS = 0  # they only fill the cache
    # Small loops have the same source at each vector width, and what Numba makes of it does not depend on the CPU.
    lowered = lru_cache(64)(partial(cpu_compiler.kernel_llvm, symbol="SYMBOL"))
    cpu_compiler.kernel_llvm = lambda source, symbol: lowered(source).replace("SYMBOL", symbol)


def run_batch(family, seeds, ways, progress):
    """Counts, and the failures. The file `progress` names the seed and the way that are running, in case of a crash."""
    gc.set_threshold(100_000)
    save_time(assemble=seeds[0] // BATCH % 9 == 0)
    os.environ["CELLC_THREADS"] = str(THREADS[seeds[0] // BATCH % len(THREADS)])
    counts, failures = Counter(), []
    for seed in seeds:
        signal.alarm(SECONDS)
        progress.write_text(f"{seed} {(way := WRITING)}")
        try:
            case, seen = FAMILIES[family].case_for(seed), set()
            for way in ways or FAMILIES[family].ways_for(seed):
                progress.write_text(f"{seed} {way}")
                case.check(way, seen)
            counts += case.counts()
        except Failure as failure:
            failures.append((seed, way, str(failure)))
        except Exception:
            failures.append((seed, way, traceback.format_exc()))
    return counts, failures


def run_seeds(family, seeds, ways):
    with tempfile.TemporaryDirectory() as folder:
        progress = Path(folder, "progress")
        if result := apart(run_batch, family, seeds, ways, progress):
            return result
        seed, way = progress.read_text().split()
    counts, failures = Counter(), [(int(seed), way, "the process died")]
    for others in filter(None, [range(seeds.start, int(seed)), range(int(seed) + 1, seeds.stop)]):
        more = run_seeds(family, others, ways)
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


def shrunk(family, case, way, check):
    stage = check(case, way)[0]
    case = FAMILIES[family].shrinking.shrink(case, lambda smaller: check(smaller, way)[0] == stage)
    return case, ": ".join(check(case, way))


def keep_failure(family, seed, way, folder):
    def carefully(case, way):
        return apart(outcome, case, way) or (way, "the process died")

    case = FAMILIES[family].case_for(seed)
    case, note = apart(shrunk, family, case, way, outcome) or shrunk(family, case, way, carefully)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{seed}{FAMILIES[family].suffix}"
    note = f"Seed {seed}. Run it again: python -m fuzzing --ways {way} FILE\n{note}"
    FAMILIES[family].shrinking.save(case, path, note)
    return path


def main():
    parser = argparse.ArgumentParser("python -m fuzzing", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="run a failure's file again, in this process")
    parser.add_argument("--family", choices=FAMILIES, default="values", help="of programs (default: %(default)s)")
    parser.add_argument("--seeds", default="0:20000", help="as START:STOP (default: %(default)s)")
    parser.add_argument("--ways", type=lambda text: text.split(","), help="only these, such as cpu32,cuda")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for failures (default: %(default)s)")
    options = parser.parse_args()
    if options.file:
        family = FAMILIES["storage" if options.file.suffix == FAMILIES["storage"].suffix else "values"]
        for way in options.ways or family.ways_for(0):
            family.shrinking.load(options.file).check(way)
        return 0
    seeds, total, failed = range(*map(int, options.seeds.split(":"))), Counter(), []
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(run_seeds, options.family, ways=options.ways), batches)
        for batch, (counts, failures) in zip(batches, results, strict=True):
            total, failed = total + counts, failed + failures
            for seed, _, message in failures:
                print(f"seed {seed}, {message}")
            print(f"up to seed {batch.stop}: {total['programs']} agree, {len(failed)} fail", flush=True)
    print("\n".join(f"{count:>12,}  {what}" for what, count in total.items()), flush=True)
    for seed, way, _ in failed:
        if way != WRITING:
            print(f"seed {seed} is shrunk to {keep_failure(options.family, seed, way, options.out)}", flush=True)
    return int(bool(failed))


if __name__ == "__main__":
    from .__main__ import main  # under a name by which the children can import its functions

    sys.exit(main())
