"""The kernels of attention's gradient, against float64 NumPy."""

import math
import platform

import numpy as np
import pytest
from support import assert_same, normal, run
from support.attention import SPELLINGS, assert_gradients, reference, scaled, weigh, with_gradients

import cellc
import mindspore as ms
from cellc.backends import build
from cellc.frontend.eager.plans import policy
from cellc.ir.primitives import ATTENTION_GRADIENT
from cellc.passes.planning.memory import arena_size
from mindspore import Tensor, nn, ops

CAUSAL = SPELLINGS["tril_and_fill"]


def operands(heads, groups, rows, keys, depth, width):
    shapes = (heads, rows, depth), (groups, keys, depth), (groups, keys, width), (heads, rows, width)
    return [normal(1, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def test_one_program_serves_all_lengths(compile):
    types = "f32[1,2,M,20]", "f32[1,1,N,20]", "f32[1,1,N,70]", "f32[1,2,M,70]"
    program = compile(with_gradients(CAUSAL.function), *types)
    assert sum(kernel.name.endswith("_attention") for kernel in program.kernels) == 1
    assert not any(getattr(kernel, "spills", 0) for kernel in program.kernels)
    for rows, keys in [(1, 1), (101, 131), (7, 700)]:
        *inputs, seed = operands(2, 1, rows, keys, 20, 70)
        result, *gradients = program(*inputs, seed)
        assert_same(result.astype(float), CAUSAL.expected(*inputs), 2e-5, 2e-5)
        assert_gradients(gradients, CAUSAL.expected, inputs, seed, 2e-5)


def test_heads_whose_width_varies_are_written_out():
    *inputs, seed = operands(1, 1, 200, 200, 4, 3)
    program = cellc.compile(with_gradients(CAUSAL.function), *inputs[:2], *["f32[1,1,200,W]"] * 2)
    assert not any("attention" in kernel.name for kernel in program.kernels)
    assert_gradients(program(*inputs, seed)[1:], CAUSAL.expected, inputs, seed, 2e-5)


def test_hidden_keys_and_rows(compile):
    def masked(q, k, v, mask, seed):
        return with_gradients(lambda q, k, v: weigh(scaled(q, k) + mask, v))(q, k, v, seed)[1:]

    q, k, v, seed = operands(1, 1, 197, 262, 4, 4)
    program = compile(masked, q, k, v, "f32[197,262]", seed)
    for fill in (-np.inf, -1e9):
        mask, holed = np.zeros((197, 262), np.float32), [k.copy(), v.copy()]
        mask[:, 64:192] = fill
        holed[0][:, :, 64:192] = holed[1][:, :, 64:192] = np.nan  # which would spread if it were used
        gradients = program(q, *holed, mask, seed)
        assert_gradients(gradients, lambda *x: reference(*x, lambda scores, *_: scores + mask), (q, k, v), seed, 2e-5)  # noqa: B023

        mask[100] = fill
        of_v = program(q, k, v, mask, seed)[2]
        if fill == -np.inf:
            assert np.isnan(of_v).all()
        else:  # the row's scores are all rounded to the fill, so each key has the same weight
            assert_same(of_v[0, 0, 64:192], np.tile(seed[0, 0, 100] / 262, (128, 1)), 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(ms.bfloat16, 6e-2), (ms.float64, 1e-8)])
def test_other_precisions_with_a_learned_temperature(dtype, tolerance):
    def model(*inputs):
        q, k, v, x = (each.astype(dtype) for each in inputs)
        return weigh(scaled(q, k) * x, v).astype(ms.float64)

    *inputs, seed = (each.astype(float) for each in operands(2, 2, 200, 209, 16, 5))
    inputs.append(np.array([[[0.5]], [[1.5]]]))
    arch = "x86-64-v3" if platform.machine() == "x86_64" else None
    gradients = cellc.compile(with_gradients(model), *inputs, seed, arch=arch)(*inputs, seed)[1:]
    expected = lambda q, k, v, x: reference(q, k, v, lambda scores, *_: scores * x)  # noqa: E731
    assert_gradients(gradients, expected, inputs, seed, tolerance)


def test_a_layer_trains_in_linear_memory(mode, monkeypatch):
    built, original = [], build.make_executable
    monkeypatch.setattr(build, "make_executable", lambda graph, *rest: built.append(graph) or original(graph, *rest))
    length, layer = 600, nn.MultiheadAttention(8, 2, has_bias=False, batch_first=True)
    x, seed, hidden = normal(1, length, 8), normal(1, length, 8, seed=1), np.arange(length)[None] >= 450
    inward, outward = layer.in_proj_weight.asnumpy(), layer.out_proj.weight.asnumpy()

    def expected(x):
        q, k, v = (x @ inward.T).reshape(1, length, 3, 2, 4).transpose(2, 0, 3, 1, 4)
        heads = reference(q, k, v, lambda scores, *_: np.where(hidden, -math.inf, scores))
        return heads.swapaxes(1, 2).reshape(x.shape) @ outward.T

    step = ms.grad(lambda x, hidden, seed: ops.sum(layer(x, x, x, hidden)[0] * seed))
    for when in ("never", "always"):  # eagerly, an operator's first call is traced without its constants
        token = policy.set(when)
        try:
            gradient = run(step, x, Tensor(hidden), seed)
        finally:
            policy.reset(token)
    assert_gradients([gradient.asnumpy()], expected, [x], seed, 2e-5)
    assert any(body.ordered(ATTENTION_GRADIENT) for graph in built for node in graph for body in node.bodies())
    assert max(map(arena_size, built)) < length * length
