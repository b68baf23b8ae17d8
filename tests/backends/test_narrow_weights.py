"""Weights of 16 bits in products, against NumPy in float64."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_same, numbers

import cellc
import mindspore as ms
from cellc.backends.build import build
from cellc.backends.cpu.target import for_arch, host
from cellc.frontend.api.compile import trace_whole
from cellc.ir.primitives import PREPARE
from cellc.ir.types import BF16, F16, F32
from mindspore import Parameter, Tensor, ops


def runnable(*archs):
    """This CPU's own target, and those of the levels of x86-64 that it can run."""
    levels = map(for_arch, archs if host().triple.startswith("x86_64") else ())
    return [pytest.param(each, id=each.arch) for each in (host(), *levels) if not each.obstacle()]


def compile_for(target, function, *inputs):
    return build(*trace_whole(function, inputs)[0], single=True, target=target)


def packed_dtypes(program):
    return {value.dtype for node in program.graph.ordered(PREPARE) for value in node.results}


@pytest.mark.parametrize("target", runnable("x86-64", "x86-64-v3"))
@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_a_weight_that_is_cast_up_stays_narrow_and_exact(target, dtype):
    w = numbers(67, 301, dtype=dtype)
    w[5, 7], w[6, 0] = np.inf, np.nan
    weight = Parameter(Tensor(w))
    program = compile_for(target, lambda x: x @ weight.astype(ms.float32).T, "f32[N,301]")
    assert packed_dtypes(program) == {dtype}
    assert "register_tile" in program.kernels[-1].source
    for rows in (1, 103):
        x = numbers(rows, 301) + np.float32(2**-10)  # more digits than 16 bits hold
        with np.errstate(invalid="ignore"):
            assert_same(program(x), (x.astype(float) @ w.astype(float).T).astype(F32))


@pytest.mark.parametrize(("depth", "columns", "width"), [(1100, 71, 0), (34, 21, 32), (35, 130, 0), (18, 5, 16)])
def test_two_bfloat16_factors_are_summed_in_float32(depth, columns, width):
    w, x = numbers(columns, depth, dtype=BF16), numbers(2, 7, depth, dtype=BF16)
    weight = Parameter(Tensor(w))
    target = replace(host(), vector_bytes=min(width, host().vector_bytes)) if width else host()
    program = compile_for(target, lambda x: ops.dense(x, weight), x)
    assert packed_dtypes(program) == {BF16}
    assert "register_tile" in program.kernels[-1].source
    assert ("interleave=2" in str(program.graph)) == (target.has_bfloat16_dots and depth % 2 == 0)
    assert_same(program(x), (x.astype(float) @ w.astype(float).T).astype(F32).astype(BF16))


def test_mixed_precision_packs_a_float32_parameter_in_16_bits():
    weight, x = Parameter(Tensor(w := numbers(3, 40, 24))), numbers(3, 9, 40, dtype=F16)
    program = cellc.compile(lambda x: x @ weight.astype(ms.float16), x)
    assert packed_dtypes(program) == {F16}
    assert_same(program(x), (x.astype(float) @ w).astype(F16))
