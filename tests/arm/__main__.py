"""Compiles the operators' samples and some models to object files, links them, and checks them under qemu."""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from support.c_callers import HAS_ARM, CallError, for_c, link, qemu, started

import cellc
from cellc.ir.errors import TraceError

from .cases import groups

# Each has just the instructions of its level. This machine's own code checks the object files without qemu.
CPUS = {"aarch64": "cortex-a53", "aarch64-dotprod": "neoverse-n1", "native": None}


def check_group(cases, arch, threads, counts):
    programs = {}
    for case in cases:
        try:
            programs[case.name] = case, for_c(case.function, *case.inputs, arch=arch, weights=case.weights)
        except TraceError as error:  # Python needs a tensor's value
            counts["not one graph"] += 1
            print(f"  left out {case.name}: {error.message}")
    entries = {name: program for name, (_, program) in programs.items()}
    bundle = cellc.Bundle(**entries, **{"again": next(iter(entries.values()))} if len(entries) == 1 else {})
    counts["distinct kernels"] += len({kernel.source for program in entries.values() for kernel in program.kernels})
    under = qemu(CPUS[arch]) if CPUS[arch] else []
    with tempfile.TemporaryDirectory() as folder, started(link(Path(folder), bundle), bundle, under) as make:
        context = make(threads)
        for name, (case, _) in programs.items():
            try:
                case.check(partial(context.run, name))
                counts["passed"] += 1
            except (AssertionError, CallError) as error:
                counts["failed"] += 1
                print(f"  FAILED {name}: {error}")


def main():
    parser = argparse.ArgumentParser(prog="make arm-check", description=__doc__)
    parser.add_argument("-k", "--keyword", default="", help="only the groups with this in their names")
    parser.add_argument("--arch", choices=CPUS, help="default: aarch64, and narrow weights with dot products too")
    parser.add_argument("--threads", type=int, default=3)
    parser.add_argument("--all-dtypes", action="store_true")
    args, counts = parser.parse_args(), Counter()
    if not HAS_ARM and args.arch != "native":
        parser.error("install qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, on x86-64")
    if not (chosen := {name: each for name, each in groups(args.all_dtypes).items() if args.keyword in name}):
        parser.error(f"no group has {args.keyword!r} in its name")
    for name, cases in chosen.items():
        for arch in [args.arch] if args.arch else list(CPUS)[: 2 if name == "narrow_weights" else 1]:
            check_group(cases(), arch, args.threads, own := Counter())
            print(f"{name}, {arch}: {_summary(own)}", flush=True)
            counts += own
    print(f"In all: {_summary(counts)}")
    return bool(counts["failed"])


def _summary(counts):
    return ", ".join(f"{count} {what}" for what, count in sorted(counts.items(), reverse=True))


raise SystemExit(main())
