"""Each rewriting pass, as IR text in and IR text out. Fusion has a file of its own."""

import itertools
import re

import numpy as np
import pytest
from support import assert_same, check_pass, compile_and_check, normal, stages

import cellc
from cellc.ir.graph import Graph
from cellc.ir.primitives import FUSED
from cellc.passes.planning.layout import memory_order
from cellc.passes.planning.memory import arena_offset, arena_size
from cellc.passes.simplify.algebra import simplify
from cellc.passes.simplify.constant_folding import fold_constants
from cellc.passes.simplify.cse import merge_duplicates
from cellc.passes.simplify.tiles import fold_tiles
from mindspore import Tensor, nn, ops


def graph(*lines, inputs="%x: f32[2,3]"):
    return "\n".join([f"graph({inputs}):", *lines])


def test_dead_code_goes_but_an_index_check_stays():
    kept = ["%0: i64[] = const(value=9)", "%1: i64[2] = check_index(%i, %0, from_end=True)"]
    before = graph(*kept, "%2: i64[2] = neg(%1)", "return %i", inputs="%i: i32[2]")
    check_pass(Graph.sweep, before, graph(*kept, "return %i", inputs="%i: i32[2]"))


def test_constants_fold_unless_that_makes_more_data():
    tail = ["%2: f32[2,3] = broadcast(%1, shape=(2, 3))", "return %2"]
    before = graph("%0: f32[3] = const(value=[1.0, 4.0, 9.0])", "%1: f32[3] = sqrt(%0)", *tail)
    check_pass(fold_constants, before, graph("%1: f32[3] = const(value=[1.0, 2.0, 3.0])", *tail))


def test_duplicates_merge_but_zeros_of_different_sign_do_not():
    zeros = ["%a: f32[] = const(value=0.0)", "%b: f32[] = const(value=-0.0)"]
    before = graph(
        *zeros,
        "%c: f32[] = const(value=0.0)",
        "%0: f32[2,3] = mul(%x, %a)",
        "%1: f32[2,3] = mul(%x, %c)",
        "return %0, %1, %b",
    )
    check_pass(merge_duplicates, before, graph(*zeros, "%0: f32[2,3] = mul(%x, %a)", "return %0, %0, %b"))


@pytest.mark.parametrize(
    ("number", "op", "vanishes"),
    [
        ("1.0", "mul", True), ("1.0", "div", True), ("1.0", "power", True), ("-0.0", "add", True), ("0.0", "sub", True),
        ("0.0", "add", False), ("-0.0", "sub", False), ("0.0", "mul", False), ("3.0", "div", False),
    ],
)  # fmt: skip
def test_only_exact_identities_are_removed(number, op, vanishes):
    before = graph(f"%0: f32[] = const(value={number})", f"%1: f32[2,3] = {op}(%x, %0)", "return %1")
    check_pass(simplify, before, graph("return %x") if vanishes else None)


def test_multiplying_by_a_one_that_broadcasts_is_kept():
    check_pass(simplify, graph("%0: f32[1,1,1] = const(value=[1.0])", "%1: f32[1,2,3] = mul(%x, %0)", "return %1"))


def test_division_by_a_power_of_two_becomes_a_product():
    before = graph("%0: f32[] = const(value=-8.0)", "%1: f32[2,3] = div(%x, %0)", "return %1")
    check_pass(simplify, before, before.replace("-8.0", "-0.125").replace("div", "mul"))


@pytest.mark.parametrize(
    ("there", "back", "vanishes"),
    [
        ("f32[3,2] = transpose(%x, axes=(1, 0))", "transpose(%0, axes=(1, 0))", True),
        ("f32[6] = reshape(%x, shape=(6,))", "reshape(%0, shape=(2, 3))", True),
        ("f32[2,3] = neg(%x)", "neg(%0)", True),
        ("f64[2,3] = cast(%x, dtype=f64)", "cast(%0, dtype=f32)", True),
        ("f16[2,3] = cast(%x, dtype=f16)", "cast(%0, dtype=f32)", False),
        ("i64[2,3] = cast(%x, dtype=i64)", "cast(%0, dtype=f32)", False),
    ],
)
def test_round_trips(there, back, vanishes):
    before = graph(f"%0: {there}", f"%1: f32[2,3] = {back}", "return %1")
    check_pass(simplify, before, graph("return %x") if vanishes else None)


def test_a_tile_of_a_tile_is_one_tile():
    before = graph(
        "%0: f32[4,3] = tile(%x, multiples=(2, 1))", "%1: f32[12,12] = tile(%0, multiples=(3, 4))", "return %1"
    )
    check_pass(fold_tiles, before, graph("%0: f32[12,12] = tile(%x, multiples=(6, 4))", "return %0"))


def test_a_tile_of_size_one_axes_is_a_broadcast():
    before = graph("%0: f32[2,5] = tile(%x, multiples=(1, 5))", "return %0", inputs="%x: f32[2,1]")
    check_pass(fold_tiles, before, before.replace("tile(%x, multiples=(1, 5))", "broadcast(%x, shape=(2, 5))"))


def test_multiples_become_literals_whatever_they_come_from():
    captured = Tensor([1, 2])

    def function(x):
        same = ops.tile(x, (1, 1))
        by_tensor = ops.tile(ops.tile(same, captured + 1), Tensor([2, 1, 1]))
        return by_tensor, ops.tile(x, ops.TensorShape()(x) * 2), ops.tile(x, (x.shape[1] - 1, 1))

    folded = stages(function, "f32[2,3]")["fold_tiles"]
    assert re.findall(r"multiples=(\(.*?\))", folded) == ["(2, 2, 3)", "(4, 6)", "(2, 1)"]
    assert not re.search(r"i64\[2\] = (add|mul)", folded)  # `captured` is read only to check that it is unchanged


def conv_norm(has_bias=False):
    norm = nn.BatchNorm2d(8, gamma_init="normal", beta_init="normal", moving_mean_init="normal", moving_var_init=1e-3)
    return nn.SequentialCell(nn.Conv2d(3, 8, 3, has_bias=has_bias), norm, nn.ReLU())


def body_prims(program):
    return [node.prim.name for kernel in program.graph.ordered(FUSED) for node in kernel.attrs["body"].ordered()]


@pytest.mark.parametrize(
    ("net", "shape"),
    [
        (conv_norm(), (2, 3, 9, 9)),
        (conv_norm(has_bias=True), (2, 3, 9, 9)),
        (nn.SequentialCell(nn.Dense(5, 8), nn.BatchNorm1d(8, gamma_init="normal", beta_init="normal")), (6, 5)),
    ],
)
def test_batch_norm_folds_into_the_weights_before_it(net, shape):
    names = body_prims(compile_and_check(net, normal(*shape)))
    assert names.count("add") == 1
    assert not {"mul", "scale_shift", "sqrt"} & set(names)


def test_batch_norm_after_a_deep_sum_joins_its_kernel_and_leaves_the_weights_alone():
    net = nn.SequentialCell(nn.Dense(200, 8), nn.BatchNorm1d(8, gamma_init="normal", beta_init="normal"))
    program = compile_and_check(net, normal(6, 200))
    assert len(program.kernels) == 1 and "scale_shift" in body_prims(program)


def test_batch_norm_stays_when_the_convolution_has_another_reader():
    conv, norm, _ = conv_norm()
    assert "scale_shift" in body_prims(compile_and_check(lambda x: norm(y := conv(x)) + y, normal(1, 3, 6, 6)))


def test_prepared_weights_follow_their_parameters():
    net, x = conv_norm(), normal(1, 3, 6, 6)
    program = cellc.compile(net, x)
    for parameter in net.get_parameters():
        before = program(x)
        parameter.set_data(parameter * 2)
        assert not np.allclose(program(x), before)
        assert_same(program(x), net(Tensor(x)), 1e-5, 1e-6)


def test_channels_are_innermost_between_convolutions_only():
    program = compile_and_check(
        nn.SequentialCell(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1)), normal(1, 3, 8, 8)
    )
    orders = [memory_order(kernel.result) for kernel in program.graph.ordered(FUSED)]
    assert orders == [(0, 2, 3, 1)] * 3 + [(0, 1, 2, 3)]


def test_a_chain_of_layers_reuses_two_buffers():
    program = compile_and_check(nn.SequentialCell([nn.Dense(32, 32) for _ in range(8)]), normal(16, 32))
    assert arena_size(program.graph) == 2 * 16 * 32 * 4


def test_the_schedule_finishes_one_branch_before_it_starts_the_next():
    layers = [nn.Dense(8, 512) for _ in range(6)]
    out = nn.Dense(512, 4)

    def function(x):
        wide = [layer(x[number]) for number, layer in enumerate(layers)]
        return tuple(out(each) for each in wide)

    assert arena_size(compile_and_check(function, normal(6, 16, 8)).graph) == 16 * 512 * 4


def test_values_that_live_at_once_never_share_memory():
    layers = [nn.Dense(size, size) for size in (8, 24, 16)]

    def function(x):
        parts = [layer(x[:, : layer.in_channels]) for layer in layers]
        return sum(layer(ops.relu(part)).sum(1) + part.amax(1) for layer, part in zip(layers, parts, strict=True))

    kernels = compile_and_check(function, normal(5, 24)).graph.ordered(FUSED)
    checked = 0
    for step, kernel in enumerate(kernels):
        later = {value for each in kernels[step:] for value in each.operands if value.node in kernels[:step]}
        spans = sorted(
            (at, at + value.type.nbytes)
            for value in {*later, *kernel.results}
            if (at := arena_offset(value)) is not None
        )
        checked += len(spans) > 1
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
    assert checked


def test_a_wide_concat_becomes_a_tree():
    program = compile_and_check(lambda x: ops.stack([x[i] * i for i in range(70)]), normal(70, 5))
    widths = [
        len(node.operands) for kernel in program.graph.ordered(FUSED) for node in kernel.attrs["body"].operations()
    ]
    assert max(widths) == 8


@pytest.mark.parametrize("shape", [(131101,), (3, 50021), (64, 4096)])
def test_a_long_reduction_is_cut_up_for_threads(shape):
    program = compile_and_check(lambda x: (x.amax(), (x * x).sum()), normal(*shape) - 9)
    assert len(program.kernels) == 4
