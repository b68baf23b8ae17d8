"""Python's numbers in a compiled function: those that the graph holds, and those that vary from call to call."""

import dataclasses
import itertools
import json
import logging
import math
import types

import numpy as np
import pytest
from support import Call, assert_same, normal

import cellc
import mindspore as ms
from cellc.frontend.jit import compiled, graph_breaks, program_cache
from cellc.frontend.trees import leaves
from mindspore import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.usefixtures("graph_mode")
X = Tensor(normal(12, 4))


@pytest.fixture
def counts(monkeypatch):
    """Counts the traces, and the graphs that are compiled."""
    counts = types.SimpleNamespace(trace_call=0, build=0)

    def counted(name, original):
        def call(*args, **kwargs):
            vars(counts)[name] += 1
            return original(*args, **kwargs)

        return call

    for module, name in [(compiled, "trace_call"), (graph_breaks, "trace_call"), (program_cache, "build")]:
        monkeypatch.setattr(module, name, counted(name, getattr(module, name)))
    return counts


def place(function):
    return function.__name__.replace("<lambda>", f"line {function.__code__.co_firstlineno}")


def eagerly(function, *args):
    ms.set_context(mode=ms.PYNATIVE_MODE)
    try:
        return function(*args)
    finally:
        ms.set_context(mode=ms.GRAPH_MODE)


def assert_same_results(actual, expected):
    for got, want in zip(leaves(actual), leaves(expected), strict=True):
        if isinstance(want, Tensor):
            assert_same(got, want, 1e-6, 1e-6)
        else:
            assert (type(got), got) == (type(want), want)


# Numbers that the graph holds.


def in_the_graph(t):
    n, f = (7, 2.5) if t > 0 else (-3, -0.75)
    whole = n // 2, n % 4, -n, +n, ~n, abs(n), n << 3, n >> 1, n & 5, n | 8, n**2, *divmod(n, 2), min(n, 0, 5)
    real = n / 2, f // 2, f % 2, f * n, 2.0**n, n**-1, float(n), max(f, 0.5), 1 / f
    rounded = int(f), round(f), math.floor(f), math.ceil(f), math.trunc(f), bool(n), (n > 0) + (f > 0), (n > 0) & True
    kinds = isinstance(n, int), isinstance(f, int | Tensor), type(f) is float, type(n > 0) is bool
    return whole, real, rounded, kinds, Tensor(f), Tensor(n), t * max(0, f)


def test_a_number_in_the_graph_is_as_pythons(counts):
    function = ms.jit(in_the_graph)
    for t in (Tensor(1.0), Tensor(-1.0)):
        assert_same_results(function(t), in_the_graph(t))
    assert counts.trace_call == 1


def halvings(x, n):
    for step in range(n):
        x = x + 2**-step
    return x


def test_a_negative_power_is_a_fraction():
    assert cellc.compile(halvings, "f32[]", "i64[]")(np.float32(0), np.int64(3)) == 1.75


BEYOND_THE_GRAPH = [
    lambda n: 2**-n,
    lambda n: 2 ** (n - 1),
    lambda n: Tensor(3) * 2**-n,
    lambda n: ops.mul(Tensor(3), max(n, 0.5)),
    lambda n: (n - 1) ** 0.5,
    lambda n: (n + 2) ** 40,
    lambda n: n * 2**62 + 2**62,
    lambda n: 1 << (n * 50),
    lambda n: n + 10**30,
    lambda n: (round(n / 3, 2), math.sqrt(n), f"{n} {n / 4!r}", n.bit_length()),
]


@pytest.mark.parametrize("use", BEYOND_THE_GRAPH, ids=place)
def test_where_the_graph_cannot_do_as_python_does_python_does_it(use):
    def function(t):
        return use(0 if t > 0 else 2)

    jitted = ms.jit(function)
    for t in (Tensor(1.0), Tensor(-1.0)):
        assert_same_results(jitted(t), function(t))


@pytest.mark.parametrize("use", [lambda n: 6 // n, lambda n: 6 % n, lambda n: 6.0 / n, lambda n: n**-1], ids=place)
def test_a_division_by_zero_raises_and_changes_nothing(use):
    calls = Parameter(Tensor(0))

    def function(t):
        ops.assign_add(calls, 1)
        return t * use(0 if t > 0 else 2)

    for call in (ms.jit(function), cellc.compile(function, "f32[]")):
        assert float(call(Tensor(-1.0))) == -use(2)
        with pytest.raises(ZeroDivisionError):
            call(Tensor(1.0))
    assert calls.item() == 2


def test_a_program_does_not_wrap_around():
    program = cellc.compile(lambda t: (2**40 if t > 0 else 2) ** 2, "f32[]")
    assert program(np.float32(-1)) == 4
    with pytest.raises(ArithmeticError, match=r"(?s)\*\* gave a number that is too large.*test_numbers.py"):
        program(np.float32(1))


# Numbers that vary.


def test_a_mutable_number_is_an_input_at_once(counts):
    net = Call(lambda x, rate, more: x * rate + more["shifts"][0] - more["shifts"][1])
    for step in range(4):
        result = net(X, ms.mutable(step / 10), ms.mutable({"shifts": (step, 0.5)}))
        assert_same(result, X.asnumpy() * np.float32(step / 10) + step - 0.5, 1e-6)
    assert (counts.trace_call, counts.build) == (1, 1)
    assert eagerly(net, X, ms.mutable(2.0), ms.mutable({"shifts": [1, 1]})).dtype == ms.float32


def with_a_branch(x, step):
    if step < 5:
        return x * (step / 5)
    return x * step**-0.5


def with_a_staged_loop(x, step):
    for _ in range(step):
        x = x * 0.5 + 1
    return x


def with_a_window(x, step):
    cache = x * 1
    cache[step : step + 2] = x[:2]
    cache[step, 1] = step
    return cache[: step + 1].sum(0), cache[-step]


INPUTS = [
    *(with_a_branch, with_a_staged_loop, with_a_window),
    lambda x, step: x * (0.1 * (1 + math.cos(math.pi * step / 20))) - max(0.5, 1 - step / 7),
    lambda x, step: x * np.exp(-step / 10) + np.float32(step),
    lambda x, step: (x.astype(ms.float16) / (step + 1), x.astype(ms.int32) * step, x > step / 9, ops.add(step, 0.5)),
    lambda x, step: (Tensor(step / 3), Tensor([step, 1]), ops.full((2,), step / 3), x.clamp(max=step / 10)),
    lambda x, step: (x + 1, step + 1, step / 2, isinstance(step, int), type(step / 2) is float),
    lambda x, step: (x * step if x.sum() > 0 else x - step, 10**step * 10**20 % 7 * x),
    lambda x, step: ms.grad(lambda y: (y * y * step).sum())(x),
]


@pytest.mark.parametrize("function", INPUTS, ids=place)
def test_a_number_that_keeps_changing_becomes_an_input(function, counts, caplog):
    net = Call(function)
    with caplog.at_level(logging.INFO, "cellc"):
        for step in range(1, 11):
            assert_same_results(net(X, step), eagerly(function, X, step))
    assert counts.build <= 4, caplog.messages


def with_a_list(x, n):
    parts = []
    for _ in range(n):
        parts.append(x)
    return ops.concat(parts)


def with_a_caught_error(x, n):
    try:
        return x[n * 4] / (6 // (n - 1))
    except (IndexError, ZeroDivisionError):
        return x[0]


CONSTANTS = [
    *(with_a_list, with_a_caught_error),
    lambda x, n: x.reshape(n, -1),
    lambda x, n: ops.tile(x[0], (n + 1,)),
    lambda x, n: x.reshape(2, 2, 2, 2, 3).sum(n),
    lambda x, n: x * [1, 2, 3, 4, 5][n] + len(f"{10**n}"),
    lambda x, n: x * int(Tensor(n) * 2),
    lambda x, n: x * x[:n].shape[0] if len([0] * x[:n].shape[0]) > 2 else x,
    lambda x, n: x[3 * n : 3 * n + 2],
]


@pytest.mark.parametrize("function", CONSTANTS, ids=place)
def test_a_number_whose_value_is_needed_stays_a_constant(function, counts):
    net = Call(function)
    for _ in range(3):
        before = counts.trace_call
        for n in (1, 2, 3, 4):
            assert_same_results(net(X, n), eagerly(function, X, n))
    assert counts.trace_call == before


RATE = 0.0


@dataclasses.dataclass(slots=True)
class Settings:
    rate: float = 0.0


def test_numbers_in_pythons_state_vary_too(counts, monkeypatch):
    settings, table, rates, closed = Settings(), {}, [0.0], 0.0

    class Annealed(nn.LossBase):
        shared = 0.0

        def construct(self, x):
            return x * self.rate + settings.rate * table["rate"] - rates[0] * RATE + closed * Annealed.shared

    net = Annealed()
    for step in range(8):
        net.rate = settings.rate = table["rate"] = rates[0] = Annealed.shared = step / 7
        closed = np.cos(step)
        monkeypatch.setitem(globals(), "RATE", step)
        assert_same(net(X), eagerly(net, X), 1e-6, 1e-6)
    assert counts.trace_call == 3


def test_a_function_that_changes_a_number_itself_is_not_compiled_on_each_call(counts):
    class Annealing(nn.Cell):
        def __init__(self):
            super().__init__()
            self.temperature, self.log = 1.0, []

        def construct(self, x):
            self.temperature *= 0.5
            self.log.append({"seen": (self.temperature, [self.temperature])})
            return x / self.temperature

    net = Annealing()
    for step in range(1, 9):
        assert_same(net(X), X.asnumpy() * 2**step)
    assert counts.build <= 3
    assert json.loads(json.dumps([net.temperature, net.log[-1]])) == [2**-8, {"seen": [2**-8, [2**-8]]}]


def test_a_number_that_is_set_and_put_back_is_not_taken_for_the_callers():
    settings = Settings()

    def function(x):
        before, settings.rate = settings.rate, 2.0
        y = x * settings.rate
        settings.rate = before
        return y * before

    net = Call(function)
    for settings.rate in itertools.chain(map(float, range(5)), [2.0, 2.0, 3.0]):
        assert_same(net(X), X.asnumpy() * 2 * np.float32(settings.rate))


def test_a_bare_operator_gains_too(counts):
    for step in range(8):
        assert_same(ops.maximum(X, step / 8), np.maximum(X.asnumpy(), np.float32(step / 8)))
    assert counts.build <= 3


def test_a_number_that_is_an_int_on_one_path_keeps_its_type(graph_mode):
    def function(x, n):
        scale, total = 1 if n > 0 else 0.5, 0
        for _ in range(n):
            total += 0.5
        return x * scale, total

    net = Call(function)
    for n in range(3):
        (product, total), expected = net(Tensor([3]), Tensor(n)), function(Tensor([3]), n)
        assert (product.dtype, product.tolist(), repr(total)) == (
            expected[0].dtype,
            expected[0].tolist(),
            repr(expected[1]),
        )
