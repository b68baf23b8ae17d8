"""What narrow weights must compute, in NumPy, and the targets on which they can run here."""

from dataclasses import replace

import numpy as np
import pytest

from cellc.backends.build import build
from cellc.backends.cpu.target import DotInstruction, describe, for_arch, host
from cellc.frontend.api.compile import trace_whole
from cellc.ir.types import F32

from . import assert_same


def runnable(*archs):
    """This CPU's own target, and those of the levels of x86-64 that it can run."""
    levels = map(for_arch, archs if host().triple.startswith("x86_64") else ())
    return [pytest.param(each, id=each.arch) for each in (host(), *levels) if not each.obstacle()]


def compile_for(target, function, *inputs, weights=None):
    return build(*trace_whole(function, inputs)[0], single=True, target=target, weights=weights)


def stored(program):
    """The Program's weights, by the last part of their names."""
    names = [name.rpartition(".")[2] for name, _ in program.executable.inputs[len(program.inputs) :]]
    return dict(zip(names, (slot.share() for slot in program.model.slots), strict=True))


def decoded(program, depth):
    """Its one quantized matrix, as docs/weights.md defines that."""
    codes, scales = stored(program)["codes"], stored(program)["scales"].astype(float)[..., None]
    codes = codes.reshape(*scales.shape[:-1], -1).astype(int)
    numbers = codes - 128 if codes.shape[-1] == 32 else np.concatenate([codes % 16, codes // 16], -1) - 8
    return (numbers * scales).reshape(*scales.shape[:-2], -1)[..., :depth]


def rounded(x):
    """Activations, in groups of 32 numbers of 8 bits."""
    groups = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 32)]).reshape(*x.shape[:-1], -1, 32)
    scales = np.maximum(abs(groups).max(-1, keepdims=True), np.float32(2.0**-100)) / np.float32(127)
    with np.errstate(invalid="ignore"):
        numbers = np.rint(groups * (1 / scales)) * scales.astype(float)
    return numbers.reshape(*x.shape[:-1], -1)[..., : x.shape[-1]]


def assert_near(actual, expected):
    """To float32's rounding of sums."""
    assert_same(actual, expected.astype(F32), atol=2e-6 * np.nanmax(abs(expected)))


def quantized_targets():
    """One for each kind of dot product that this CPU can run, and for each width of register."""
    here = host()
    portable = describe(here.triple, "generic", "")  # it claims no feature
    narrow = [replace(here, vector_bytes=32, registers=16)] if here.dot(8) is DotInstruction.VNNI else []
    others = [pytest.param(each, id=f"{each.dot(8).name}-{each.vector_bytes}") for each in (portable, *narrow)]
    return [*runnable("x86-64", "x86-64-v3", "x86-64-v4"), *others]
