"""What several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import cellc
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.printer import to_text
from cellc.ir.types import computed_as
from cellc.passes.pipeline import run_passes
from mindspore import Tensor, nn

ROOT = Path(__file__).resolve().parents[2]


def numbers(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, on which sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Shape, dtype and values. NaN matches NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = (each.astype(computed_as(each.dtype)) for each in (actual, expected))
    if (rtol or atol) and actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)


class Call(nn.Cell):
    """Runs a function in the current mode."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *args):
        return self.function(*args)


def run(function, *args):
    return Call(function)(*(Tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in args))


def compile_and_check(function, *arrays, tolerance=1e-5):
    """The Program, after checking it against eager calls."""
    program = cellc.compile(function, *arrays)
    actual, expected = program(*arrays), function(*map(Tensor, arrays))
    for got, want in zip(*(each if isinstance(each, tuple) else [each] for each in (actual, expected)), strict=True):
        assert_same(got, want.asnumpy(), tolerance, tolerance)
    return program


def styles(program):
    return [kernel.name.rpartition("_")[2] for kernel in program.kernels]


def stages(function, *inputs):
    """The IR text, without origins, after each pass."""
    texts = {}
    cellc.compile(function, *inputs, observe=lambda name, graph: texts.update({name: to_text(graph, origins=False)}))
    return texts


def check_pass(function, before, after=None):
    """The pass turns one text into the other, or with no `after` leaves it alone, and keeps the values."""
    graph = parse(before)
    inputs = [numbers(*value.shape, dtype=value.dtype, seed=seed) for seed, value in enumerate(graph.inputs)]
    expected = interpret(graph, inputs)
    run_passes(graph, {"tested": function})
    assert str(graph) == str(parse(after or before))
    for got, want in zip(interpret(graph, inputs), expected, strict=True):
        assert_same(got, want)


def on_ranks(count, *args, cwd=None, **env):
    """Python with these arguments, finished, on that many ranks of this machine. It can import `support`."""
    command = [Path(sys.executable).with_name("mpiexec"), "-n", count, sys.executable, *args]
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "MPIEXEC_TIMEOUT": "240"} | env  # mpiexec ends its ranks too
    return subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True, timeout=300)


def python(*args, cwd=None, **env):
    """A new interpreter, finished."""
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=300)
