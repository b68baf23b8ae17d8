"""The gradient of attention as a graph: when it does without the weights, and that it stays right in any setting."""

import math

import numpy as np
import pytest
from support import assert_same, normal, run
from support.attention import SPELLINGS, assert_gradients, causal, reference, scaled, visible, weigh, with_gradients

import mindspore as ms
from cellc.frontend.api.compile import trace_whole
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.primitives import ATTENTION, ATTENTION_GRADIENT, MATMUL
from cellc.ir.verifier import verify
from cellc.passes.lowering.portable import make_portable
from cellc.passes.simplify.inlining import inline_structure
from cellc.passes.transforms import attention_gradients
from mindspore import Tensor, nn, ops

Q, K, V, G = normal(2, 4, 9, 5), normal(2, 2, 11, 5), normal(2, 2, 11, 3), normal(2, 4, 9, 3)
tril_and_fill = SPELLINGS["tril_and_fill"].function


@pytest.fixture(autouse=True)
def all_are_long(monkeypatch):
    monkeypatch.setattr(attention_gradients, "SHORT", 1)


def traced(function, *arrays):
    graph = trace_whole(function, arrays)[0].graph
    graph.sweep()
    verify(graph)
    return graph


def evaluated(function, *arrays):
    """The results, and the graph without its marks."""
    traced = trace_whole(function, arrays)[0]
    inline_structure(graph := parse(str(traced.graph)))
    graph.sweep()
    verify(graph)
    return interpret(graph, [*arrays, *(slot.array for slot in traced.slots)]), graph


def count(graph, prim):
    return len(graph.ordered(prim))


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_needs_one_node_each_way(name):
    (result, *gradients), graph = evaluated(with_gradients(SPELLINGS[name].function), Q, K, V, G)
    assert [count(graph, prim) for prim in (ATTENTION, ATTENTION_GRADIENT, MATMUL)] == [1, 1, 0]
    assert_same(result.astype(float), SPELLINGS[name].expected(Q, K, V), 1e-5, 1e-5)
    assert_gradients(gradients, SPELLINGS[name].expected, (Q, K, V), G, 1e-5)


def test_short_sequences_keep_their_weights(monkeypatch):
    monkeypatch.setattr(attention_gradients, "SHORT", 9)
    assert not count(traced(with_gradients(tril_and_fill), Q, K, V, G), ATTENTION_GRADIENT)


@pytest.mark.parametrize(("places", "of"), [(0, "q"), (2, "v"), ((1, 2), "kv")])
def test_only_the_gradients_that_are_wanted(places, of):
    (node,) = traced(ms.grad(tril_and_fill, places), Q, K, V).ordered(ATTENTION_GRADIENT)
    assert node.attrs["of"] == of


DISTANCES = abs(np.arange(2, 11)[:, None] - np.arange(11))
LEARNED = {
    "temperature": ((), lambda scores, x, _: scores / (x * x + 1), True),
    "temperature of a head": ((4, 1, 1), lambda scores, x, _: scores * x, True),
    "temperature of a query": ((9, 1), lambda scores, x, _: scores * x, True),
    "bias of a key": ((2, 1, 1, 11), lambda scores, x, _: scores + x, True),
    "slopes": ((4, 1, 1), lambda scores, x, array: scores - x * array(DISTANCES.astype("f4")), True),
    "bias of a pair": ((4, 9, 11), lambda scores, x, _: scores + x, False),
    "table": ((11,), lambda scores, x, array: scores + x[array(DISTANCES)], False),
}


@pytest.mark.parametrize("name", LEARNED)
def test_what_else_the_scores_depend_on(name):
    shape, score, needs_no_matrix = LEARNED[name]

    def model(q, k, v, x):
        return weigh(score(scaled(q, k), x, Tensor).masked_fill(~visible(q, k), -math.inf), v)

    def expected(q, k, v, x):
        return reference(q, k, v, lambda scores, *places: causal(score(scores, x, np.asarray), *places))

    x = np.asarray(normal(*shape, seed=3))
    (_, *gradients), graph = evaluated(with_gradients(model), Q, K, V, x, G)
    assert_gradients(gradients, expected, (Q, K, V, x), G, 1e-5)
    assert (count(graph, ATTENTION), count(graph, MATMUL) == 0) == (1, needs_no_matrix)


class Doubled(nn.Cell):
    def construct(self, x):
        return x

    def bprop(self, x, out, dout):
        return (dout * 2,)


def by_hand(q, k, v, of_peak=lambda x: x, of_total=lambda x: x):
    scores = scaled(q, k)
    powers = ops.exp(scores - of_peak(scores.max(axis=-1, keepdims=True)))
    return ops.matmul(powers / of_total(powers.sum(-1, keepdims=True)), v.repeat_interleave(2, 1))


def hooked(q, k, v):
    scores = scaled(q, k)
    scores.register_hook(lambda gradient: gradient * 3)
    return weigh(scores, v)


def with_weights(q, k, v):
    weights = ops.softmax(scaled(q, k), -1)
    return ops.matmul(weights, v.repeat_interleave(2, 1)) + (weights * weights).sum(-1, keepdims=True)


def on_weights(change):
    return lambda q, k, v: ops.matmul(change(ops.softmax(scaled(q, k), -1)), v.repeat_interleave(2, 1))


def in_a_loop(q, k, v):
    return ops.ForiLoop()(0, 9, lambda _, x: x + tril_and_fill(x, k, k) / 4, q)[..., :3] * v.sum()


def in_a_branch(q, k, v):
    if q.sum() < 1000:
        return tril_and_fill(q, k, v)
    return q[..., :3]


def gradient_norm(q, k, v):
    return sum((each * each).sum() for each in ms.grad(tril_and_fill, (0, 1, 2))(q, k, v))


def stacked(x):
    return ops.stack([x, x * 0.5])


def of_all(function):
    return ms.grad(lambda *inputs: function(*inputs).sin(), (0, 1, 2))


SETTINGS = {
    "stopped peak": (of_all(lambda *x: by_hand(*x, of_peak=ops.stop_gradient)), True),
    "stopped total": (of_all(lambda *x: by_hand(*x, of_total=ops.stop_gradient)), False),
    "stopped scores": (of_all(lambda q, k, v: weigh(ops.stop_gradient(scaled(q, k)) * 2, v)), False),
    "stopped weights": (of_all(on_weights(ops.stop_gradient)), False),
    "bprop on scores": (of_all(lambda q, k, v: weigh(Doubled()(scaled(q, k)) + 1, v)), False),
    "bprop on weights": (of_all(on_weights(Doubled())), False),
    "hook": (of_all(hooked), False),
    "weights that are read": (of_all(with_weights), True),
    "loop": (of_all(in_a_loop), True),
    "branch": (of_all(in_a_branch), True),
    "second derivative": (of_all(gradient_norm), True),
    "jvp": (lambda *x: ms.jvp(tril_and_fill, x, tuple(map(ops.cos, x))), True),
    "jvp of a gradient": (lambda *x: ms.jvp(of_all(tril_and_fill), x, tuple(map(ops.cos, x)))[1], True),
    "vmap of a gradient": (lambda q, k, v: ms.vmap(of_all(tril_and_fill), (0, None, None))(stacked(q), k, v), False),
    "gradient of a vmap": (of_all(lambda q, k, v: ms.vmap(tril_and_fill, (0, None, None))(stacked(q), k, v)), True),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_it_agrees_with_the_gradient_of_the_written_steps(name, monkeypatch):
    function, is_recomputed = SETTINGS[name]
    actual, graph = evaluated(function, Q, K, V)
    assert (
        "attention" in {node.prim.name for each in graph for body in (graph, *each.bodies()) for node in body}
    ) == is_recomputed
    monkeypatch.setattr(attention_gradients, "SHORT", 1000)
    for got, want in zip(actual, evaluated(function, Q, K, V)[0], strict=True):
        assert_same(got, want, 1e-4, 1e-4 * abs(want).max(initial=1))


def test_dropout_on_the_weights_takes_part_in_the_gradient():
    ones = np.ones_like(G)
    result, *_, of_v = run(with_gradients(on_weights(lambda x: ops.dropout(x, 0.5, True))), Q, K, V, ones)
    assert_same((of_v.asnumpy() * V).sum(), result.asnumpy().sum(), 1e-4)  # the result is linear in v


def test_export_writes_it_out():
    make_portable(graph := traced(with_gradients(tril_and_fill), Q, K, V, G))
    assert not graph.ordered(ATTENTION, ATTENTION_GRADIENT)
    assert_gradients(interpret(graph, [Q, K, V, G])[1:], SPELLINGS["tril_and_fill"].expected, (Q, K, V), G, 1e-5)
