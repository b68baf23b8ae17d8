"""Counted loops, and the gradients of all loops. The reference is Python's own loop, run eagerly."""

import numpy as np
import pytest
from support import assert_same, normal, run

import cellc
import mindspore
from cellc.frontend.api.compile import trace_whole
from cellc.frontend.trees import leaves
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.primitives import LOOP, MATMUL, regions
from cellc.ir.printer import to_text
from cellc.passes.pipeline import named, run_passes
from cellc.passes.simplify.dead_code import remove_dead_code
from cellc.passes.simplify.loops import merge_loops
from mindspore import Parameter, Tensor, grad, nn, ops, value_and_grad


def traced(function, *inputs):
    return trace_whole(function, inputs)[0]


def check(actual, function, *arrays):
    expected = leaves(function(*map(Tensor, arrays)))
    for got, want in zip(leaves(actual), expected, strict=False):
        assert_same(got, want.asnumpy(), 1e-4, 1e-5)


def interpreted(function, *arrays):
    """Its graph, as text, gives what Python's loops give. Returns the graph."""
    found = traced(function, *arrays)
    graph = parse(to_text(found.graph, constants=True))
    check(interpret(graph, [*arrays, *(slot.array for slot in found.slots)]), function, *arrays)
    return graph


def loops_in(graph):
    return [node for region in regions(graph) for node in region.ordered(LOOP)]


def own_rnn(xs, h, w, u):
    def step(h, x):
        h = ops.tanh(x @ u + h @ w + w[0])
        return h, h * x.sum()

    h, ys = ops.Scan()(step, h, xs)
    return h.sum() + (ops.stack(ys) ** 2).sum()


RNN_INPUTS = normal(9, 2, 5), normal(2, 3), normal(3, 3) / 2, normal(5, 3) / 2


def test_a_scan_has_only_the_recurrent_product_in_its_loops():
    graph = interpreted(value_and_grad(own_rnn, (0, 1, 2, 3)), *RNN_INPUTS)
    run_passes(graph, named([merge_loops, remove_dead_code]))
    assert [(node.attrs["reverse"], len(node.attrs["body"].ordered(MATMUL))) for node in loops_in(graph)] == [
        (False, 1),
        (True, 1),
    ]


def test_second_derivatives_jvp_and_vmap_of_a_scan():
    interpreted(grad(lambda *args: (grad(own_rnn, 2)(*args) ** 2).sum(), (0, 1, 2, 3)), *RNN_INPUTS)
    interpreted(lambda *args: mindspore.jvp(own_rnn, args, args), *RNN_INPUTS)
    xs, h, w, u = RNN_INPUTS
    for axis, inputs in [(0, (np.stack([xs, -xs]), h, w, u)), (2, (xs, h, np.stack([w, -w]), u))]:
        mapped = ops.vmap(grad(own_rnn, 2), tuple(0 if n == axis else None for n in range(4)))
        each = [[Tensor(x[row] if n == axis else x) for n, x in enumerate(inputs)] for row in range(2)]
        expected = ops.stack([grad(own_rnn, 2)(*args) for args in each])
        assert_same(interpret(traced(mapped, *inputs).graph, inputs)[0], expected.asnumpy(), 1e-4, 1e-5)


def test_one_saved_program_trains_on_any_length(compile, tmp_path):
    layer = nn.RNN(3, 3, bidirectional=True)  # whose rows are not aligned
    step = value_and_grad(lambda x: (layer(x)[0] ** 2).sum(), 0, layer.w_hh_list)
    compile(step, "f32[T,1,3]").save(tmp_path / "step.cellc")
    program = cellc.load(tmp_path / "step.cellc")
    for x in normal(1, 1, 3), normal(5, 1, 3):
        check(program(x), step, x)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_has_the_gradients_of_its_cell_in_a_python_loop(kind):
    layer, cell, x = kind(2, 3), getattr(nn, f"{kind.__name__}Cell")(2, 3), Tensor(normal(4, 2, 2))
    for own, other in zip(cell.trainable_params(), layer.trainable_params(), strict=True):
        own.set_data(other)

    def by_cell(x):
        h, total = ops.zeros((2, 3)), 0
        state = (h, h) if kind is nn.LSTM else h
        for row in x:
            state = cell(row, state)
            total = total + (leaves(state)[0] ** 2).sum()
        return total

    found = grad(lambda x: (layer(x)[0] ** 2).sum(), 0, layer.trainable_params())(x)
    check([each.asnumpy() for each in leaves(found)], lambda: grad(by_cell, 0, cell.trainable_params())(x))


def test_graphs_do_not_grow_with_the_length():
    layer, labels = nn.GRU(2, 4), Tensor(np.int32([[1, 2]]))
    step = grad(lambda x: ops.ctc_loss(ops.log_softmax(layer(x)[0]), labels, (x.shape[0],), (2,))[0])
    assert len(traced(step, normal(10, 1, 2)).graph) == len(traced(step, normal(1000, 1, 2)).graph)
    scan = grad(own_rnn, 2)
    assert len({len(traced(scan, normal(n, 2, 5), *RNN_INPUTS[1:]).graph) for n in (10, 50)}) == 1
    graph = (found := traced(step, "f32[T,1,2]")).graph
    check(interpret(graph, [x := normal(6, 1, 2), *(slot.array for slot in found.slots)]), step, x)


def test_scan_and_fori_loop_keep_pythons_meaning(graph_mode):
    total, seen, x = Parameter(Tensor(np.float32(0)), "total"), [], normal(10, 2)

    def with_numbers_and_a_write(x):
        def step(state, pair):
            ops.assign_add(total, pair[0].sum())
            return (state[0] + 1, state[1] * pair[1] + state[0]), None

        (count, y), nothing = ops.Scan()(step, (0, x[0]), [(row, -row) for row in x])
        return ops.ForiLoop()(1, 10, lambda i, y: y + x[i] * i, y) + count + len(nothing)

    assert len(loops_in(traced(with_numbers_and_a_write, x).graph)) == 2
    y = x[0]
    for count, row in enumerate(x):
        y = y * -row + count
    assert_same(run(with_numbers_and_a_write, x), y + np.arange(10, dtype="f") @ x + 20, 1e-5)
    assert_same(total, x.sum(), 1e-5)

    def with_effects_and_aliases(x):
        ops.Scan()(lambda c, _: (c, seen.append(1)), x, None, 9)
        last, _ = ops.Scan()(lambda c, row: (row, None), x[0], x)
        ops.stack(ops.Scan()(lambda c, row: (c + row, c), x[0], x)[1], 1)
        last[0] = 7
        return x

    assert (run(with_effects_and_aliases, x.copy())[-1, 0], len(seen)) == (7, 9)


def nested(x, w):
    """Data decides both counts, and the inner one differs from step to step."""
    while x.sum() < 30:
        y = x * w
        while y.max() > 1:
            y = y * w / 4
        x = x + y + 1 if y.sum() > 0.8 else x * 1.5 + w
    return (x * x).sum()


def test_the_gradient_of_nested_while_loops(compile):
    step, w = value_and_grad(nested, (0, 1)), np.float32([1.1, 0.9])
    program = compile(step, w, w)
    for x in np.float32([[20, 20], [5, 7]]):
        check(program(x, w), step, x, w)


def test_the_second_derivative_of_while_loops():
    second = grad(lambda x, w: grad(nested, 1)(x, w).sum(), (0, 1))
    interpreted(second, np.float32([5, 7]), np.float32([1.1, 0.9]))


def test_a_long_while_loop_keeps_only_elements_of_a_tensor_that_it_fills():
    def recurrence(x, n):
        y, i = ops.zeros_like(x), n * 0 + 1
        while i < n:
            y[i] = ops.sin(y[i - 1]) * 0.5 + (x[i] if x[i] > 0 else x[i - 1] * x[i])
            i = i + 1
        return y.sum()

    x, n = normal(100_000), np.array(100_000)
    program = cellc.compile(grad(recurrence), x, n)
    assert_same(program(x, n)[:20], grad(recurrence)(Tensor(x[:60]), Tensor(60))[:20].asnumpy(), 1e-4, 1e-5)


def test_the_gradient_of_a_while_loop_stacks_its_state_once():
    def settling(h, w):
        while h.abs().max() > 0.1:
            h = ops.tanh(h @ w)
        return h.sum()

    graph = interpreted(grad(settling, (0, 1)), normal(8, 3), normal(3, 3) / 8)
    assert [value.shape[1:] for node in loops_in(graph) for value in node.results if value.type.rank == 3] == [(8, 3)]


def test_a_hook_with_an_effect_runs_in_each_step_of_a_loop(graph_mode):
    seen = []
    noting = ops.InsertGradientOf(lambda gradient: seen.append(float(gradient)))

    def doubling(x):
        while x < 8:
            x = noting(x) * 2
        return x

    assert (grad(doubling)(Tensor(1.0)), seen) == (8, [2, 4, 8])
