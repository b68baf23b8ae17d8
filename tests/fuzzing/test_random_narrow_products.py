"""Random sizes for products with quantized weights, on each kind of dot product, between guard pages."""

import sys

import numpy as np
import pytest
from support.narrow import assert_near, compile_for, decoded, quantized_targets, rounded

from cellc.backends.cpu.gemm.quantized import _QuantizedWriter
from fuzzing.fences import fenced
from fuzzing.planting import is_found, planted
from mindspore import Parameter, Tensor

SEEDS = "0:2"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def test_random_quantized_product(program_seed):
    rng = np.random.default_rng(program_seed)
    batch, rows, depth, columns = (int(most ** rng.random()) for most in (3, 150, 3000, 300))
    depth += 31
    x = rng.standard_normal((batch, rows, depth), np.float32)
    w = rng.standard_normal((columns + 1, depth), np.float32)
    is_turned, is_variable = rng.integers(2, size=2)
    weight = Parameter(Tensor(w.T if is_turned else w))
    targets = quantized_targets()
    (target,) = targets[rng.integers(len(targets))].values
    program = compile_for(
        target,
        lambda x: x @ (weight if is_turned else weight.T),
        f"f32[{batch},N,{depth}]" if is_variable else x,
        weights=str(rng.choice(["int8", "int4"])),
    )
    matrix = decoded(program, depth)
    assert np.linalg.norm(matrix - w) < 0.12 * np.linalg.norm(w)
    for at_end in (False, True):
        assert_near(program(fenced(x, at_end)), rounded(x) @ matrix.T)


def test_the_scales_of_a_wrong_group_are_found():
    with planted(_QuantizedWriter.multiply_panel, "self.a_scale.index.stride(loads.group) or 0", "0"):
        assert is_found(test_random_quantized_product, range(1, 50))
