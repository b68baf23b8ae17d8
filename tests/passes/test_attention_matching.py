"""Which code becomes an `attention` node, and that the node means what the code does."""

import numpy as np
import pytest
from support import assert_same, normal
from support.attention import SPELLINGS, plain, repeat_kv, scaled

import cellc
from cellc.ir.builder import terms
from cellc.ir.errors import IRError
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.primitives import ATTENTION, MATMUL
from cellc.ir.printer import to_file_text
from cellc.passes.lowering.attention import combine_parts
from cellc.passes.lowering.portable import make_portable
from cellc.passes.pipeline import named, run_passes
from cellc.passes.simplify.attention import fuse_attention
from cellc.passes.simplify.dead_code import remove_dead_code
from cellc.passes.simplify.inlining import inline_structure
from mindspore import ops

QKV = normal(2, 6, 5, 8), normal(2, 2, 30, 8), normal(2, 2, 30, 7)


class Traced(Exception):
    pass


def matched(function, *inputs):
    def stop(name, graph):
        raise Traced(to_file_text(graph))

    with pytest.raises(Traced) as traced:
        cellc.compile(function, *inputs, observe=stop)
    run_passes(graph := parse(traced.value.args[0]), named([remove_dead_code, inline_structure, fuse_attention]))
    return parse(to_file_text(graph))


@pytest.mark.parametrize("sizes", [(1, 1, 30), ("B", "M", "N")], ids=str)
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_becomes_one_node(name, sizes):
    types = ["f32[{0},6,{1},8]", "f32[{0},2,{2},8]", "f32[{0},2,{2},7]"]
    graph = matched(SPELLINGS[name].function, *(each.format(*sizes) for each in types))
    assert [node.prim for node in graph.ordered(ATTENTION, MATMUL)] == [ATTENTION]
    q, k, v = (QKV[0][:1, :, :1], QKV[1][:1], QKV[2][:1]) if sizes[0] == 1 else QKV
    assert_same(interpret(graph, [q, k, v])[0].astype(float), SPELLINGS[name].expected(q, k, v), 1e-5, 1e-5)


def powers_of(q, k, axis=-1):
    scores = scaled(q, k)
    return ops.exp(scores - scores.max(axis=axis, keepdims=True))


def divided_last(q, k, v):
    powers = powers_of(q, k)
    return ops.matmul(powers, repeat_kv(v, 6)) / powers.sum(-1, keepdims=True)


def divided_after_a_transpose(q, k, v):
    powers = powers_of(q, k)
    sums = ops.einsum("bhqk,bhkd->bqhd", powers, repeat_kv(v, 6))
    return (1 / powers.sum(-1).swapaxes(1, 2).unsqueeze(3) * sums).swapaxes(1, 2)


def divided_last_with_keys_as_rows(q, k, v):
    powers = powers_of(q, k).swapaxes(2, 3)
    return (ops.matmul(repeat_kv(v, 6).swapaxes(2, 3), powers) / powers.sum(2, keepdims=True)).swapaxes(2, 3)


@pytest.mark.parametrize("sizes", [(2, 5, 30), ("B", "M", "N")], ids=str)
@pytest.mark.parametrize("function", [divided_last, divided_after_a_transpose, divided_last_with_keys_as_rows])
def test_the_division_may_follow_the_second_product(function, sizes):
    types = ["f32[{0},6,{1},8]", "f32[{0},2,{2},8]", "f32[{0},2,{2},7]"]
    graph = matched(function, *(each.format(*sizes) for each in types))
    assert [node.prim for node in graph.ordered(ATTENTION, MATMUL)] == [ATTENTION]
    assert_same(interpret(graph, QKV)[0].astype(float), SPELLINGS["plain"].expected(*QKV), 1e-5, 1e-5)


def divided_last_by_other_rows(q, k, v):
    powers = powers_of(q, k)
    return ops.matmul(powers, repeat_kv(v, 6)) / powers.sum(-1, keepdims=True).swapaxes(1, 2).reshape(2, 6, 5, 1)


def undivided_is_a_result(q, k, v):
    powers = powers_of(q, k)
    sums = ops.matmul(powers, repeat_kv(v, 6))
    return sums / powers.sum(-1, keepdims=True), sums


def weights_are_a_result(q, k, v):
    weights = ops.softmax(scaled(q, k), -1)
    return ops.matmul(weights, repeat_kv(v, 6)), weights.mean(1)


def softmax_over_queries(q, k, v):
    return ops.matmul(ops.softmax(scaled(q, k), 2), repeat_kv(v, 6))


def without_the_largest_score(q, k, v):
    powers = ops.exp(scaled(q, k))
    return ops.matmul(powers / powers.sum(-1, keepdims=True), repeat_kv(v, 6))


def totals_of_other_rows(q, k, v):
    scores = scaled(q, k)
    powers = ops.exp(scores - scores.max(axis=-1, keepdims=True))
    return ops.matmul(powers / powers.sum(-1, keepdims=True).swapaxes(1, 2).reshape(2, 6, 5, 1), repeat_kv(v, 6))


def products_of_other_rows(q, k, v):
    scores = scaled(q, k)
    return ops.matmul(ops.softmax(scores + scores.swapaxes(1, 2).reshape(scores.shape), -1), repeat_kv(v, 6))


def dropout(q, k, v):
    return ops.matmul(ops.dropout(ops.softmax(scaled(q, k), -1), 0.5), repeat_kv(v, 6))


@pytest.mark.parametrize(
    "function",
    [
        weights_are_a_result,
        softmax_over_queries,
        without_the_largest_score,
        totals_of_other_rows,
        products_of_other_rows,
        dropout,
        divided_last_by_other_rows,
        undivided_is_a_result,
    ],
)
def test_what_means_something_else_stays(function):
    assert not matched(function, *QKV).ordered(ATTENTION)


@pytest.mark.parametrize("parts", [0, 1, 3])
def test_parts_and_the_exported_form_keep_the_result(parts):
    graph, expected = matched(SPELLINGS["tril_and_fill"].function, *QKV), SPELLINGS["tril_and_fill"].expected(*QKV)
    if parts:
        (node,) = graph.ordered(ATTENTION)
        q, *others = terms(graph, node, node.operands)
        graph.replace(node, combine_parts(q.apply(ATTENTION, *others, **node.attrs, parts=parts), 30)[0].value)
    assert_same(interpret(graph, QKV)[0].astype(float), expected, 1e-5, 1e-5)
    make_portable(graph)
    assert not graph.ordered(ATTENTION)
    assert_same(interpret(graph, QKV)[0].astype(float), expected, 1e-5, 1e-5)


def test_a_body_must_be_elementwise():
    text = to_file_text(matched(plain, *(np.zeros((1, 2, 3, 3), np.float32),) * 3))
    with pytest.raises(IRError, match="it holds a matmul"):
        parse(text.replace("div(%products, %0)", "matmul(%products, %products)"))
