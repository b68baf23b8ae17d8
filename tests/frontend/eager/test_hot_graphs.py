"""When PYNATIVE_MODE compiles, and that it stays eager to the user when it does."""

import functools
import gc
import traceback
import weakref

import numpy as np
import pytest
from support import assert_same, normal

import mindspore as ms
from cellc.frontend.eager import calls, costs, families
from cellc.frontend.jit import program_cache
from cellc.frontend.jit.compiled import Compiled
from cellc.passes.transforms import deferring
from mindspore import Parameter, Tensor, nn, ops
from mindspore.experimental import optim


@pytest.fixture
def compiled(monkeypatch):
    """The inputs of each graph that eager mode has asked the compiler for."""
    found, original = [], program_cache.Programs.compiled

    def note(self, traced):
        found.append([str(value.type) for value in traced.graph.inputs])
        return original(self, traced)

    monkeypatch.setattr(program_cache.Programs, "compiled", note)
    return found


@pytest.fixture
def soon(monkeypatch):
    """Even the smallest graph is hot at its third call."""
    monkeypatch.setattr(costs, "FEW_NODES", 0)
    monkeypatch.setattr(families, "OFTEN", 3)
    monkeypatch.setattr(families, "OUTLOOK", 1e9)
    monkeypatch.setattr(families, "WORTH_STARTING", 0)


def regression(optimizer=lambda weights: nn.Momentum(weights, 0.1, 0.5)):
    """A training step on a line, and the Cell that it trains."""
    net = nn.Dense(3, 1, Tensor(normal(1, 3)), "zeros")
    update = optimizer(net.trainable_params())
    gradient = ms.value_and_grad(lambda x, scale: (net(x) - 1).square().mean() * scale, None, update.parameters)

    def step(x, scale=1.0):
        loss, gradients = gradient(Tensor(x), scale)
        update(gradients)
        return loss.item()

    return step, net, update


def regression_in_numpy(batches, scales, rates):
    weights, moments, losses = np.append(normal(1, 3).astype(np.float64), 0), 0, []
    for x, scale, rate in zip(batches, scales, rates, strict=True):
        x = np.c_[x, np.ones(len(x))]
        losses.append(np.mean((x @ weights - 1) ** 2) * scale)
        moments = 0.5 * moments + 2 * scale * (x @ weights - 1) @ x / len(x)
        weights = weights - rate * moments
    return losses


def test_work_that_is_small_or_rare_compiles_nothing(compiled):
    step, *_ = regression()
    small, large = Tensor(normal(8, 8)), Tensor(normal(2000, 1000))
    for _ in range(5):
        step(normal(4, 3))
    for _ in range(3000):
        ops.softmax(small + 1)
    ops.gelu(large)
    nn.SequentialCell([nn.ReLU() for _ in range(30)])(large)
    assert not compiled
    for _ in range(8):
        result = ops.relu(large)
    assert compiled == [["f32[2000,1000]"]]
    assert_same(result, np.maximum(large.asnumpy(), 0))


def test_a_hot_step_follows_its_numbers_and_sizes_with_few_programs(soon, compiled, monkeypatch):
    expansions, original = [], deferring.pull_back
    monkeypatch.setattr(deferring, "pull_back", lambda *args: expansions.append(1) or original(*args))
    sizes = [4] * 16 + [*range(5, 45)]
    batches = [normal(size, 3) * (1 + number / 100) for number, size in enumerate(sizes)]
    scales, rates = [1.0] * 8 + [1 / number for number in range(2, 50)], [0.1 / (1 + n) for n in range(len(sizes))]
    step, _, optimizer = regression()
    losses = []
    for number, (x, scale, rate) in enumerate(zip(batches, scales, rates, strict=True)):
        optimizer.learning_rate.set_data(rate)
        losses.append(step(x, scale))
        if number == 15:
            assert len(expansions) <= 4
    np.testing.assert_allclose(losses, regression_in_numpy(batches, scales, rates), 1e-4)
    assert 3 <= len(compiled) <= 5
    assert "f32[N0,3]" in compiled[-1]


def test_one_program_serves_every_position_and_every_remainder_of_a_stride(soon, compiled, monkeypatch):
    monkeypatch.setattr(families, "OFTEN", 8)
    table = Parameter(normal(40))

    def loss(x, at):
        return table[at : at + 3].sum() * ops.pad(x, (1, len(x) % 2), value=1.0).sum()

    for length, at in zip(
        [5, 8, 6, 11, 9, 14, 7, 10, 13, 4, 3, 2], [9, 2, 30, 17, 5, 22, 11, 3, 8, 1, 37, 0], strict=True
    ):
        gradient = ms.grad(loss, None, table)(ops.zeros(length), at)
        assert gradient.tolist() == [(at <= n < at + 3) * (1 + length % 2) for n in range(40)]
    assert len(compiled) == 1


def test_numbers_that_recur_among_many_leave_a_step_its_structure(monkeypatch):
    monkeypatch.setattr(calls, "MOST_ON_TRUST", 2)
    expansions, original = [], deferring.pull_back
    monkeypatch.setattr(deferring, "pull_back", lambda *args: expansions.append(1) or original(*args))
    for scale in [*range(10)] * 2:
        assert ms.grad(lambda x, scale: x * scale)(Tensor([1.0]), scale / 2).item() == scale / 2
    assert len(expansions) == 3


def test_a_new_rate_in_a_group_needs_no_new_trace(monkeypatch):
    traces, original = [], Compiled._run_new
    monkeypatch.setattr(Compiled, "_run_new", lambda *args: traces.append(1) or original(*args))
    weight = Parameter(np.zeros(2, np.float32))
    optimizer = optim.SGD([weight], 8.0)
    first = optimizer.param_groups[0]["lr"]
    for rate in (1, 0.5, Tensor(0.25), np.float64(0.125)):
        optimizer.param_groups[0]["lr"] = rate
        optimizer((ops.ones(2),))
        assert optimizer.param_groups[0]["lr"] is rate
    assert (weight.tolist(), first.item(), len(traces)) == ([-1.875] * 2, 8, 1)


def test_a_model_of_many_structures_stops_compiling(soon, compiled, monkeypatch):
    monkeypatch.setattr(families, "OUTLOOK", 1e4)
    weight, x = Parameter(normal(3)), Tensor(normal(3))

    def loss(length):
        return functools.reduce(lambda total, _: total + weight, range(length), x)

    for length in range(2, 22):
        for _ in range(4):
            assert ms.grad(loss, None, weight)(length).tolist() == [length] * 3
    assert 4 <= len(compiled) <= 8


def test_a_seed_gives_the_same_bits_whatever_has_run_before(soon):
    def losses():
        ms.set_seed(3)
        step, *_ = regression()
        return [step(ops.dropout(Tensor(normal(4, 3)), 0.2)) for _ in range(9)]

    assert losses() == losses() == losses()


def test_python_runs_in_every_hot_step_and_reads_any_value(soon, compiled):
    weight, seen = Parameter(normal(5)), []

    def loss(x):
        hidden = (x * weight).tanh()
        seen.append(hidden.asnumpy().copy())
        return (hidden if len(seen) % 2 else -hidden).sum()

    for number in range(10):
        x = normal(300, 5) + number / 10
        expected = np.tanh(x * weight.asnumpy())
        assert_same(ms.grad(loss, None, weight)(Tensor(x)), (x * (1 - expected**2)).sum(0) * (-1) ** number, 1e-4, 1e-4)
        assert_same(seen[number], expected, 1e-5, 1e-5)
    assert compiled


@pytest.mark.parametrize("steps_before", [0, 4])
def test_a_bad_index_under_grad_raises_on_its_own_line(steps_before):
    reached = []

    def loss(table, rows):
        picked = ops.gather(table, rows[1:] + 1, 0)
        reached.append(1)
        return picked.sum()

    for _ in range(steps_before):
        ms.grad(loss)(Tensor(normal(4, 3)), Tensor([0, 1, 2]))
    with pytest.raises(IndexError, match="picked = ") as caught:
        ms.grad(loss)(Tensor(normal(4, 3)), Tensor([0, 1, 3]))
    assert len(reached) == steps_before
    assert any("picked = " in (frame.line or "") for frame in traceback.extract_tb(caught.tb))


def test_a_bad_index_that_is_caught_under_grad_is_forgotten():
    def loss(x, row):
        try:
            return ops.gather(x, Tensor([row]), 0).sum()
        except IndexError:
            return x.sum()

    for row, expected in [(2, [1, 1]), (0, [1, 0]), (1, [0, 1]), (2, [1, 1])]:
        assert ms.grad(loss)(Tensor(normal(2)), row).tolist() == expected


def test_an_operator_whose_number_keeps_changing_is_traced_only_for_much_work(monkeypatch):
    traced, original = [], calls._Call.trace
    monkeypatch.setattr(calls._Call, "trace", lambda *args, **named: traced.append(1) or original(*args, **named))
    monkeypatch.setattr(calls, "MOST_ON_TRUST", 2)
    x = Tensor(np.ones(calls.LARGE, np.float32))
    assert [(x * number)[0].item() for number in range(6)] == [*range(6)]
    assert len(traced) == 2
    assert (Tensor(np.ones(1 << 21, np.float32)) * 7)[0].item() == 7
    assert len(traced) == 3


def test_an_index_that_much_work_gives_names_its_line_though_another_had_the_structure():
    def first(x, shift):
        return ops.gather(x, x.argmax(0) + shift, 0).sum()

    def second(x, shift):
        return ops.gather(x, x.argmax(0) + shift, 0).sum()

    x = Tensor(normal(700, 2))
    for _ in range(3):
        ms.grad(first)(x, Tensor(0))
    with pytest.raises(IndexError, match="second"):
        ms.grad(second)(x, Tensor(700))


def test_packed_weights_follow_their_parameters_and_go_with_them(soon, compiled):
    x, layers = normal(300, 256), [nn.Dense(256, 16, has_bias=False) for _ in range(2)]

    def check():
        for layer in layers:
            assert_same(layer(Tensor(x)), x @ layer.weight.asnumpy().T.copy(), 1e-4, 1e-4)

    for _ in range(3):
        check()
    assert len(compiled) == 1
    layers[0].weight.asnumpy()[3] = 7
    check()
    for _ in range(6):  # as in training
        layers[1].weight.set_data(layers[1].weight * 0.5)
        check()
    slot = weakref.ref(layers.pop(0).weight.slot)
    gc.collect()
    assert slot() is None


def test_a_hot_operator_reads_views_through_their_bases(soon, compiled):
    x, weight = Tensor(normal(64, 1100)), Parameter(normal(16, 64))
    for step in range(5):
        for rows in (slice(8), slice(8, 16)):
            assert_same(x.T @ weight[rows].T, x.asnumpy().T @ weight.value().asnumpy()[rows].T, 1e-4, 1e-4)
        weight[step] = x[0, 0] = step
    assert {tuple(inputs) for inputs in compiled} == {("f32[64,1100]", "f32[16,64]")}


def test_an_optimizer_sees_new_settings_and_runs_a_schedule_with_an_effect(compiled):
    class Logged(nn.learning_rate_schedule.LearningRateSchedule):
        def construct(self, step):
            steps.append(step.item())
            return Tensor(0.5)

    steps, weight, one = [], Parameter(np.zeros(3, np.float32)), Tensor(np.ones(3, np.float32))
    optimizer = nn.Momentum([weight], Logged(), 0.5)
    optimizer((one,)), optimizer([one])
    optimizer.use_nesterov = True
    optimizer((one,))
    assert steps == [0, 1, 2]
    assert weight.tolist() == [-0.5 * (1 + 1.5 + 1.875)] * 3
    assert not compiled


@pytest.mark.parametrize("is_jit", [False, True])
@pytest.mark.parametrize("is_lent", [False, True])
def test_each_use_under_grad_sees_what_numpy_had_written_by_then(is_jit, is_lent):
    buffer = np.zeros(3, np.float32)
    shared = Tensor(buffer) if is_lent else Tensor.from_numpy(buffer)

    def loss(x):
        total = (x * shared).sum()
        for number in (1, 10, 0):
            (shared.asnumpy() if is_lent else buffer)[:] = number
            total = total + (x[1:] * shared[1:]).sum()
        return total

    gradient = ms.jit(ms.grad(loss)) if is_jit else ms.grad(loss)
    assert [gradient(ops.ones(3)).tolist() for _ in range(3)] == [[0, 11, 11]] * 3
