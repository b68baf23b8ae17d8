"""Runs the CPU's inline math on every float32, as compiled kernels, and prints each function's worst error.

    python benchmarks/accuracy.py [--step N] [--native] [NAME ...]

An error is in units of the last place, against float64. A wrong NaN, infinity or sign of zero counts as infinite.
Functions that multiply and add are compiled both with and without FMA, if this is an x86 CPU.
"""

import argparse
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.special

from cellc.backends.build import build
from cellc.backends.cpu.codegen.loop_writer import LoopWriter
from cellc.backends.cpu.target import Target, for_arch, host
from cellc.frontend.api.compile import trace_whole
from mindspore import ops

RUN = 1 << 15  # floats at a time, so that all arrays stay in the cache
LIBRARY_FROM, LIBRARY_STEP = 2.0**20, 61  # beyond this the C library has sin and cos, so only some runs are tried
PAIRS = 1 << 28  # for pow
FUNCTIONS = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
FUNCTIONS["erf"] = scipy.special.erf
PERIODIC = ("sin", "cos")

Case = tuple[tuple[np.ndarray, ...], np.ndarray]  # the arguments, and the exact results


@numba.njit(error_model="numpy")
def worst_error(actual: np.ndarray, exact: np.ndarray, errors: np.ndarray) -> float:
    worst = 0  # as bits, whose maximum LLVM vectorizes
    for i in range(len(actual)):
        got, want = np.float64(actual[i]), np.float64(exact[i])
        got_bits, want_bits = np.float64(got).view(np.int64), np.float64(want).view(np.int64)
        exponent = min(max((want_bits >> 52 & 0x7FF) - 1023, -126), 127)
        error = abs(got - want) * np.int64((1023 + 23 - exponent) << 52).view(np.float64)
        error = error if (error == error) & ((got_bits ^ want_bits) >= 0) else math.inf
        is_due = (math.isinf(got) & (got == np.float32(want))) | (math.isnan(got) & math.isnan(want))
        errors[i] = error = 0.0 if is_due else error
        worst = max(worst, np.float64(error).view(np.int64))
    return np.int64(worst).view(np.float64)


def runs(step: int) -> Iterator[np.ndarray]:
    """With a step of 1, all 2 ** 32 floats."""
    offsets = np.arange(RUN, dtype=np.uint32)
    return ((offsets + np.uint32(start)).view(np.float32) for start in range(0, 1 << 32, RUN * step))


def is_far(x: np.ndarray) -> bool:
    return LIBRARY_FROM <= abs(x[0]) < math.inf


def function_cases(name: str, inputs: Iterable[np.ndarray]) -> Iterator[Case]:
    """A monotonic function that has one value at both ends of a run has it between them. So has f(x) / x near 0."""
    reference, is_periodic = FUNCTIONS[name], name in PERIODIC
    for x in inputs:
        first, last = ends = reference(bounds := x[[0, -1]].astype(np.float64))
        if (first == last and not (is_periodic and abs(x[0]) > 1)) or np.isnan(ends).all():
            yield (x,), np.full(RUN, first)
        else:
            yield (x,), x if (ends == bounds).all() else reference(x.astype(np.float64))


@numba.njit(error_model="numpy")
def whole_power(x: np.ndarray, exponent: int) -> np.ndarray:
    product = np.ones(len(x))
    for _ in range(abs(exponent)):
        for i in range(len(x)):
            product[i] *= x[i]
    return product if exponent > 0 else 1 / product


def known_power_cases(exponent: float, step: int) -> Iterator[Case]:
    for x in runs(step):
        if exponent != 0.5:
            yield (x,), whole_power(x, exponent)
        else:
            yield (x,), np.where(x == -math.inf, math.inf, np.sqrt(x.astype(np.float64)) + 0.0)


def power_cases(step: int) -> Iterator[Case]:
    """Bases of any size, near 1 and negative, with exponents that spread the results over float32's whole range."""
    rng = np.random.default_rng(0)
    for number in range(PAIRS // RUN // step):
        kind = number % 4
        x = rng.integers(1, 0x7F800000, RUN, np.uint32).view(np.float32)
        x = np.exp2(rng.normal(0, 2.0 ** -rng.integers(0, 20), RUN)).astype(np.float32) if kind % 2 else x
        y = (rng.uniform(-152, 130, RUN) / np.log2(x)).astype(np.float32)
        x, y = (-x, np.rint(y)) if kind == 3 else (x, y)
        yield (x, y), np.power(x.astype(np.float64), y.astype(np.float64))


class WithScaling(Target):
    """Gets the form of exp that is written for AVX-512. Without that instruction, LLVM calls ldexpf in its place."""

    def obstacle(self) -> str:
        return ""


def targets(name: str, only_native: bool) -> dict[str, Target]:
    found = {"native": (native := host())}
    if native.triple.startswith("x86_64") and not only_native:
        found["no FMA"] = for_arch("x86-64")
        if name == "exp" and "+avx512vl" in native.features:
            found["AVX2"] = for_arch("x86-64-v3")
        elif name == "exp":
            features = f"+avx512vl,-avx512vl,{native.features},-avx512f"
            found["scaling"] = WithScaling(*astuple(replace(native, features=features)))
    return found


def compiled(function: Callable[..., Any], target: Target, arity: int = 1) -> Callable[..., np.ndarray]:
    return build(*trace_whole(function, [f"f32[{RUN}]"] * arity)[0], single=True, target=target)


def report(name: str, programs: dict[str, Callable[..., np.ndarray]], cases: Iterable[Case]) -> None:
    worst, errors, count = dict.fromkeys(programs, (-1.0, "")), np.empty(RUN), 0
    for arguments, exact in cases:
        count += RUN
        for form, program in programs.items():
            if (error := worst_error(program(*arguments), exact, errors)) > worst[form][0]:
                worst[form] = error, ", ".join(str(each[errors.argmax()]) for each in arguments)
    for form, (error, place) in worst.items():
        print(f"{name:8} {form:8} {count:13,} inputs  {error:7.4f} ULP at {place}", flush=True)


def sweep_function(name: str, options: argparse.Namespace) -> None:
    step = options.step
    programs = {form: compiled(getattr(ops, name), target) for form, target in targets(name, options.native).items()}
    report(name, programs, function_cases(name, (x for x in runs(step) if not (name in PERIODIC and is_far(x)))))
    if name in PERIODIC:
        sample = itertools.islice(filter(is_far, runs(step)), 0, None, LIBRARY_STEP)
        report(name, {"library": programs["native"]}, function_cases(name, sample))


def sweep_known_power(exponent: float, options: argparse.Namespace) -> None:
    program = compiled(lambda x: x**exponent, host())
    report(f"x**{exponent}", {"native": program}, known_power_cases(exponent, options.step))


def sample_power(options: argparse.Namespace) -> None:
    programs = {form: compiled(ops.pow, target, 2) for form, target in targets("pow", options.native).items()}
    report("pow", programs, power_cases(options.step))


def sweep_float16(options: argparse.Namespace) -> None:
    """Rounding by integer arithmetic, against the CPU's own instruction."""
    own, by_integers = (
        compiled(lambda x: x.astype(np.float16).astype(np.float32), target)
        for target in (host(), replace(host(), converts_half=False))
    )
    if host().converts_half:
        report("float16", {"integers": by_integers}, (((x,), own(x)) for x in runs(options.step)))


SWEEPS = {
    **{name: partial(sweep_function, name) for name in FUNCTIONS},
    "pow": sample_power,
    **{f"x**{each}": partial(sweep_known_power, each) for each in (0.5, *sorted(LoopWriter.small_exponents))},
    "float16": sweep_float16,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {' '.join(SWEEPS)} (default: all)")
    parser.add_argument("--step", type=int, default=1, metavar="N", help=f"try only every Nth run of {RUN:,} floats")
    parser.add_argument("--native", action="store_true", help="compile only for this CPU")
    options = parser.parse_args()
    names = options.names or list(SWEEPS)
    if options.step < 1:
        parser.error("the step is 1 or more")
    if unknown := set(names) - SWEEPS.keys():
        parser.error(f"there is no sweep {min(unknown)!r}")
    os.environ["CELLC_THREADS"] = "1"  # a run is too short to share
    with np.errstate(all="ignore"):
        for name in names:
            SWEEPS[name](options)
