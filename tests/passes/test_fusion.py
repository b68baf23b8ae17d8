"""What becomes one kernel, and why the rest does not. Every program is also checked against eager calls."""

import functools

import numpy as np
import pytest
from support import compile_and_check, normal

import mindspore as ms
from cellc.ir.primitives import FUSED
from cellc.passes.planning.fusion import MAX_STATEMENTS
from cellc.passes.planning.memory import arena_size
from mindspore import nn, ops


def reasons(program):
    return [kernel.attrs["why"][0] for kernel in program.graph.ordered(FUSED)]


def movement_chain(x, y):
    tiled = ops.tile(ops.exp(x * 0.5), (3, 2, 5)) + y
    return ops.relu(tiled.transpose(2, 0, 1).reshape(40, -1)[1::2]) * 2


def adam(p, g):
    m, v = 0.9 * p + 0.1 * g, 0.999 * p * p + 0.001 * g * g
    return p - m / (ops.sqrt(v) + 1), m, v


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (movement_chain, [(4, 6, 8), (12, 1)]),
        (adam, [(1000,), (1000,)]),
        (lambda x, y: ops.softmax(x * 0.5 + y), [(9, 7, 50), (50,)]),
        (lambda x, y: ops.softmax(x + y, 0), [(30, 50), (50,)]),
        (lambda x, y: ops.softmax(x + y).reshape(-1), [(9, 50), (50,)]),
        (lambda x, y: ops.LayerNorm(-1, -1)(x + 1, y, y), [(9, 50), (50,)]),
        (lambda x, y: (x * y).sum(1).exp(), [(9, 5, 7), (7,)]),
        (lambda x, y: ops.argmax(x + y, 1), [(9, 50), (50,)]),
        (lambda x, y: ops.concat([ops.pad(x, (1, 2)), y * 2], 1) + 1, [(9, 5), (9, 30)]),
    ],
)
def test_one_kernel_and_no_buffer(function, shapes):
    program = compile_and_check(function, *(normal(*shape, seed=seed) for seed, shape in enumerate(shapes)))
    assert (len(program.kernels), arena_size(program.graph)) == (1, 0)


def test_an_epilogue_runs_through_reshape_and_transpose():
    dense = nn.Dense(24, 60)
    program = compile_and_check(lambda x: ops.gelu(dense(x)).reshape(7, 3, 20).transpose(1, 0, 2) + 1, normal(7, 24))
    (kernel,) = program.kernels
    assert "register_tile" in kernel.source


def test_a_residual_block_is_its_convolutions_and_their_padding():
    a, b = nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3)
    program = compile_and_check(lambda x: ops.relu(b(ops.relu(a(x))) + x), normal(1, 16, 7, 7))
    assert ["register_tile" in kernel.source for kernel in program.kernels] == [False, True] * 2


def test_updates_are_computed_inside_the_scatter():
    rows = np.int32([[3], [0], [3]])
    program = compile_and_check(lambda i, x: ops.scatter_nd(i, ops.tanh(x) * 2, (5, 40)), rows, normal(3, 40))
    assert arena_size(program.graph) == 64  # the checked indices
    assert "tanh" in program.kernels[-1].source


def test_softmax_computes_each_exponential_once():
    (kernel,) = compile_and_check(ops.softmax, normal(8, 256)).kernels
    assert kernel.source.count("= exp") == 1


def test_costly_work_is_not_repeated_by_a_broadcast():
    program = compile_and_check(lambda x, y: ops.sin(x) + y, normal(500), normal(400, 500))
    assert reasons(program) == ["its reader would repeat costly work", "it is a result"]


def test_a_product_reads_its_operand_from_memory():
    dense = nn.Dense(16, 16)
    assert (
        reasons(compile_and_check(lambda x: dense(x + 1), normal(8, 16)))[0]
        == "a matmul or convolution reads it from memory"
    )


def test_reductions_across_each_other_are_not_nested():
    program = compile_and_check(lambda x: x - x.amax(0, True) - x.amax(1, True), normal(30, 40))
    assert reasons(program) == ["its reader would compute it more than once", "it is a result"]


def test_a_group_stays_convex_around_a_product():
    dense = nn.Dense(16, 16)
    program = compile_and_check(lambda x: (y := x * 2) + dense(y), normal(8, 16))
    assert len(program.kernels) == 2


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for _ in range(600):
            x = ops.maximum(x * 1.001, -x)
        return x

    program = compile_and_check(chain, normal(20))
    assert 5 < len(program.kernels) < 20


def test_the_deepest_kernel_needs_no_deep_recursion():
    program = compile_and_check(lambda x: functools.reduce(lambda y, _: abs(y), range(MAX_STATEMENTS), x), normal(9))
    assert len(program.kernels) == 1


def test_a_repeated_stencil_does_not_grow_exponentially():
    def smooth(x):
        for _ in range(40):
            x = (x[1:] + x[:-1]) * 0.5
        return x

    assert sum(kernel.source.count("\n") for kernel in compile_and_check(smooth, normal(72)).kernels) < 2500


def test_reshapes_that_never_simplify_do_not_grow_exponentially():
    def shuffle(x):
        for shape in [(6, 35), (10, 21), (14, 15)] * 8:
            x = x.reshape(shape).T
        return x

    assert sum(len(kernel.source) for kernel in compile_and_check(shuffle, normal(210)).kernels) < 50_000


def test_results_are_distinct_arrays_even_when_nothing_is_computed():
    x = normal(4)
    results = compile_and_check(lambda x: (x, x, (y := x + 1), y, ms.Tensor([1, 2])), x)(x)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(results) for b in (x, *results[:n]))


def test_a_slice_that_skips_part_of_a_concat():
    compile_and_check(lambda x: (ops.concat([(y := x * 2), x + 1])[4:] * 3, y.sum()), normal(4))
