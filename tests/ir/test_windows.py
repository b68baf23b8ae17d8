"""`dynamic_slice` and `update_slice`: each of their rules against NumPy's own indexing."""

import numpy as np
import pytest
from support import assert_same, normal
from support.cuda import cuda_target

from cellc.backends.build import build
from cellc.ir.errors import IRError
from cellc.ir.graph import Graph
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.primitives import DYNAMIC_SLICE, UPDATE_SLICE
from cellc.passes.lowering.portable import make_portable
from cellc.passes.transforms.autodiff import pull_back
from cellc.passes.transforms.batching import inline_batched

TEXT = """graph(%x: f32[5,4,7], %u: f32[2,3,3], %i: i64[], %j: i64[]):
    %0: f32[5,4,7] = update_slice(%x, %u, %j, %i, axes=(2, 0), steps=(-2, 1))
    %1: f32[2,4,7] = dynamic_slice(%0, %j, axes=(0,), sizes=(2,))
    return %0, %1"""
X, U = normal(5, 4, 7), normal(2, 3, 3)
STARTS = [(0, 4), (3, 6), (2, 5), (-9, -(2**63)), (9, 2**63 - 1)]


def expected(x, u, i, j):
    row, column, y = min(max(i, 0), 3), min(max(j, 4), 6), x.copy()
    y[row : row + 2, :3, column::-2][..., :3] = u
    return [y, y[min(max(j, 0), 3) :][:2]]


def check(run, x=X, u=U):
    for i, j in STARTS:
        for found, wanted in zip(run([x, u, np.array(i), np.array(j)]), expected(x, u, i, j), strict=True):
            assert_same(np.asarray(found), wanted)


def test_the_eager_rules_clamp_their_starts():
    check(lambda arrays: interpret(parse(str(parse(TEXT))), arrays))


def test_an_update_in_place_may_overlap_its_target():
    x = np.arange(6.0)
    UPDATE_SLICE.in_place(x, x[:3], np.array(1), axes=(0,), steps=(2,))
    assert x.tolist() == [0, 0, 2, 1, 4, 2]


@pytest.mark.parametrize("target", [lambda: None, pytest.param(cuda_target, marks=pytest.mark.cuda)])
@pytest.mark.parametrize("kind", ["plain", "complex", "variable"])
def test_kernels_agree(kind, target):
    text, arrays = TEXT, (X, U)
    if kind == "complex":
        text, arrays = TEXT.replace("f32", "c64"), (X + 2j * X, U - 1j * U)
    elif kind == "variable":
        text = TEXT.replace("[5,", "[N,").replace("[2,3,3]", "[2,3,M]")
    check(build(parse(text), target=target()).run, *arrays)


def test_export_needs_neither():
    make_portable(graph := parse(TEXT))
    assert not graph.ordered(DYNAMIC_SLICE, UPDATE_SLICE)
    check(lambda arrays: interpret(graph, arrays))


@pytest.mark.parametrize("mapped", [(0,), (1,), (2, 3), (0, 1, 3)])
def test_any_operand_may_be_mapped(mapped):
    body, graph = parse(TEXT), Graph()
    batches = [normal(5, *X.shape), normal(5, *U.shape), *np.array(STARTS).T]
    arrays = [batch if n in mapped else np.asarray(batch[1]) for n, batch in enumerate(batches)]
    inputs = [graph.add_input(v.type._replace(shape=a.shape), "x") for v, a in zip(body.inputs, arrays, strict=True)]
    graph.set_outputs(inline_batched(graph, body, inputs, {inputs[n] for n in mapped}, 5))
    results = interpret(graph, arrays)
    for row in range(5):
        x, u, i, j = (array[row] if n in mapped else array for n, array in enumerate(arrays))
        for found, wanted in zip(results, expected(x, u, int(i), int(j)), strict=True):
            assert_same(found[row], wanted)


def test_the_gradient_is_the_transpose():
    graph, seed = parse(TEXT), normal(2, 4, 7)
    given = graph.add_input(graph.outputs[1].type, "seed")
    graph.set_outputs(pull_back(graph, [(graph.outputs[1], given)], graph.inputs[:2], {}))
    for i, j in STARTS:
        by_x, by_u = interpret(graph, [X, U, np.array(i), np.array(j), seed])
        assert np.isclose((by_x * X).sum(), (expected(X, 0 * U, i, j)[1] * seed).sum(), atol=1e-4)
        assert np.isclose((by_u * U).sum(), (expected(0 * X, U, i, j)[1] * seed).sum(), atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new"),
    [("(-2, 1)", "(-4, 1)"), ("(-2, 1)", "(0, 1)"), ("(2, 0)", "(2,)"), ("sizes=(2,)", "sizes=(6,)"), ("i64", "i32")],
)
def test_a_window_that_cannot_fit_is_refused(old, new):
    with pytest.raises(IRError):
        parse(TEXT.replace(old, new))
