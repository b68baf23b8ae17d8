"""When a function is traced and compiled, and that GRAPH_MODE never runs a stale graph."""

import collections
import functools
import gc
import itertools
import random
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from support import Call, assert_same, run

import mindspore as ms
from cellc.frontend.jit import compiled as jit
from cellc.frontend.jit import graph_breaks, program_cache
from cellc.ir.errors import TraceError
from cellc.ir.parser import parse
from mindspore import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.usefixtures("graph_mode")
ONE = Tensor([1.0])


@pytest.fixture
def counts(monkeypatch):
    """How often a function has been traced, and how often a graph has been compiled."""
    counts = {"trace_call": 0, "build": 0}

    def counted(name, original, *args, **kwargs):
        counts[name] += 1
        return original(*args, **kwargs)

    for module, name in [(jit, "trace_call"), (graph_breaks, "trace_call"), (program_cache, "build")]:
        monkeypatch.setattr(module, name, functools.partial(counted, name, getattr(module, name)))
    return lambda: tuple(counts.values())


def test_one_compile_for_each_signature(counts):
    net = Call(lambda x, scale: nn.ReLU()(ops.Mul()(x, scale)))
    for _ in range(3):
        for x, scale in [
            (Tensor([1]), 3),
            (Tensor([2]), 3),
            (Tensor([1]), 3.0),
            (Tensor([1, 2]), 3),
            (Tensor([1.0]), 3),
        ]:
            net(x, scale)
        nn.Dense(2, 2).set_train()  # another Cell's changes do not matter
        net.set_train(False)
    assert counts() == (4, 4)


def test_switching_between_training_and_not_compiles_each_once(counts):
    net = nn.BatchNorm1d(1)
    for training in (True, False) * 3:
        net.set_train(training)(Tensor([[1.0], [2.0]]))
    assert counts()[1] == 2


def test_a_bare_operator_compiles_only_in_graph_mode(counts):
    ops.Add()(ONE, ONE * 3), ops.Add()(ONE, ONE * 2)
    ms.set_context(mode=ms.PYNATIVE_MODE)
    ops.Sub()(ONE, ONE), nn.Dense(1, 1)(ONE)
    assert counts()[1] == 1


def test_jit_compiles_in_either_mode(counts):
    class Net(nn.Cell):
        def __init__(self, scale):
            super().__init__()
            self.scale = scale

        @ms.jit(jit_level="O1")
        def construct(self, x, *, shift=0):
            return x * self.scale + shift

    ms.set_context(mode=ms.PYNATIVE_MODE)
    a, b = Net(2), Net(3)
    assert [a(ONE).item(), b(ONE).item(), a(ONE).item(), a(ONE, shift=ONE).item()] == [2, 3, 2, 3]
    a.scale = 5
    assert (a(ONE).item(), counts()) == (5, (4, 4))


SCALE = 1
settings = types.ModuleType("my_settings")


@dataclass
class Config:
    scale: float = 1
    unread: int = 0
    table: dict = field(default_factory=lambda: {"sizes": [1]})

    @property
    def doubled(self):
        return self.scale * 2


@dataclass(slots=True)
class Slotted:
    scale: float = 1


def by_global(x):
    return x * SCALE


def passing(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def make_model():
    closed = 1

    class Base(nn.Cell):
        factor = 1

        @passing
        def construct(self, x):
            return x * self.factor * self.slotted.scale

    class Model(Base):
        def __init__(self):
            super().__init__()
            self.config, self.slotted, self.array, self.steps = Config(), Slotted(), np.float32([1]), []
            self.captured, self.sizes, self.weight = Tensor([1.0]), Tensor([1]), Parameter(Tensor([1.0]))
            self.join, self.child = ops.Concat(0), nn.LeakyReLU(1.0)

        def helper(self, x):
            return x * self.config.doubled * sum(self.config.table["sizes"])

        def construct(self, x):
            x = by_global(self.helper(super().construct(x))) * closed * settings.scale
            for step in self.steps:
                x = step(x)
            x = ops.tile(x * Tensor(self.array) * self.captured * self.weight, self.sizes)[None]
            return self.child(-self.join([x, x]))

    def set_closed():
        nonlocal closed
        closed = 2

    return Model(), set_closed


CHANGES = {
    "global": lambda net: globals().update(SCALE=2),
    "module attribute": lambda net: setattr(settings, "scale", 2),
    "class attribute": lambda net: setattr(type(net).__base__, "factor", 2),
    "attribute that hides the class's": lambda net: setattr(net, "factor", 2),
    "method": lambda net: setattr(type(net), "helper", lambda self, x: x),
    "construct": lambda net: setattr(type(net), "construct", lambda self, x: x),
    "plain object behind a property": lambda net: setattr(net.config, "scale", 2),
    "slot": lambda net: setattr(net.slotted, "scale", 2),
    "list in a dict": lambda net: net.config.table["sizes"].append(1),
    "list of layers": lambda net: net.steps.append(nn.Tanh()),
    "array": lambda net: net.array.fill(2),
    "captured tensor": lambda net: net.captured.asnumpy().fill(2),
    "tensor whose value was needed": lambda net: net.sizes.asnumpy().fill(2),
    "parameter object": lambda net: setattr(net, "weight", Parameter(Tensor([2.0]))),
    "operator attribute": lambda net: setattr(net.join, "axis", 1),
    "child attribute": lambda net: setattr(net.child, "alpha", 2.0),
    "closure": None,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect(change, counts, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 1)
    settings.scale = 1
    net, set_closed = make_model()
    before = net(ONE).tolist()
    net.config.unread += 1
    assert (net(ONE).tolist(), counts()[0]) == (before, 1)
    change(net) if change else set_closed()
    after = net(ONE).tolist()
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert before != after == pytest.approx(np.array(net(ONE).tolist()))


class Block(nn.Cell):
    factor = 1

    def __init__(self):
        super().__init__()
        self.config, self.options, self.made_with = Config(), collections.UserDict(scale=1), SCALE

    def encode(self, x):
        return x * self.config.scale * SCALE


def undeclared_wrapper(function):
    return lambda *args: function(*args)


@undeclared_wrapper
def wrapped(net, x):
    return x * net.blocks[0].options["scale"]


def by_local_import(net, x):
    import my_settings

    return x * my_settings.scale


def set_config(net):
    net.blocks[0].config.scale = 3


def set_global(net):
    globals()["SCALE"] = 3


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda net, x: sum(block.encode(x) for block in net.blocks), set_config),
        (lambda net, x: net.blocks[0].encode(x), set_global),
        (lambda net, x: x * Block().made_with, set_global),
        (lambda net, x: x * getattr(net.blocks[0], "config", None).scale, set_config),
        (lambda net, x: x * sum(vars(net.blocks[0].config)[key] for key in ["scale"]), set_config),
        (lambda net, x: x * type(net.blocks[0]).factor, lambda net: setattr(Block, "factor", 3)),
        (wrapped, lambda net: net.blocks[0].options.update(scale=3)),
        (by_local_import, lambda net: setattr(settings, "scale", 3)),
    ],
)
def test_state_is_found_through_locals_helpers_and_reflection(function, change, counts, monkeypatch):
    for owner, name in [(sys.modules[__name__], "SCALE"), (Block, "factor"), (settings, "scale")]:
        monkeypatch.setattr(owner, name, 1, raising=False)
    monkeypatch.setitem(sys.modules, "my_settings", settings)

    class Net(nn.Cell):
        def construct(self, x):
            return function(self, x)

    net = Net()
    net.blocks = nn.CellList([Block()])
    assert (net(ONE).item(), net(ONE).item(), counts()[0]) == (1, 1, 1)
    change(net)
    assert net(ONE).item() == 3


def test_what_is_used_up_is_drawn_again_on_each_call():
    numbers, rng = itertools.count(1), np.random.default_rng(0)
    for draw in (lambda: next(numbers), lambda: rng.random(), lambda: np.random.rand(), lambda: random.random()):
        net = Call(lambda x, draw=draw: x * draw())
        assert len({net(ONE).item() for _ in range(3)}) == 3


def test_a_parameter_made_inside_starts_afresh():
    net = Call(lambda x: ops.assign_add(Parameter(ops.zeros(1)), x))
    assert [net(ONE).item() for _ in range(3)] == [1, 1, 1]


def test_changes_to_a_dict_or_list_argument_reach_the_caller():
    def step(x, state):
        state["total"] = state["total"] + x
        state["seen"].append(x)
        return state["total"]

    net, seen = Call(step), []
    state = {"total": ONE * 0, "seen": seen}
    assert [net(ONE, state).item() for _ in range(3)] == [1, 2, 3]
    assert state["seen"] is seen
    assert [each is ONE for each in seen] == [True] * 3


def test_a_tensor_that_is_cached_gets_its_value(counts):
    @functools.lru_cache
    def ramp(size):
        return ops.arange(size) + 1

    net = Call(lambda x: x * ramp(2))
    assert [net(x).tolist() for x in (ONE, ONE, ONE, Tensor(2.0))] == [[1, 2]] * 3 + [[2, 4]]
    assert (ramp(2).tolist(), counts()[0]) == ([1, 2], 3)


def test_an_object_given_as_an_argument_is_watched():
    net, config = Call(lambda x, config: x * config.scale), Config()
    net(ONE, config)
    config.scale = 4
    assert net(ONE, config).item() == 4


def test_branches_and_loops_on_values(counts):
    steps = Parameter(Tensor(0))

    def collatz(x):
        while x > 1:
            x = x // 2 if x % 2 == 0 else 3 * x + 1
            ops.assign_add(steps, 1)
        return x.reshape(1) if steps > 10 else x

    net = Call(collatz)
    assert (net(Tensor(6)).shape, steps.item()) == ((), 8)
    assert (net(Tensor(27)).shape, steps.item()) == ((1,), 119)
    assert counts()[1] < 10


def test_python_runs_on_every_call_when_it_has_effects(capsys):
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.calls, self.seen = 0, []

        def construct(self, x):
            self.calls += 1
            self.seen.append(x * 2)
            return x + self.calls

    net, talker = Net(), Call(lambda x: print("hello") or x)
    assert [net(ONE).item() for _ in range(3)] == [2, 3, 4]
    assert [each.item() for each in net.seen] == [2, 2, 2]
    for value in (3, 4):
        talker(ONE)
        run(lambda x: (print("x", x + 1), ops.Print()("y", x)), Tensor(value, ms.int32))
    lines = "hello\nx {1}\ny\nTensor(shape=[], dtype=Int32, value={0})\n"
    assert capsys.readouterr().out == lines.format(3, 4) + lines.format(4, 5)


def test_any_structure_can_be_passed_and_returned():
    net = Call(lambda tree: {"sum": [tree["a"][0] + tree["a"][1], None], "rest": ("text", 2.5, tree["b"])})
    for value in (1.0, 2.0):
        result = net({"a": (Tensor([value]), ONE), "b": 7})
        assert (result["sum"][0].item(), result["sum"][1], result["rest"]) == (value + 1, None, ("text", 2.5, 7))
        assert run(lambda x: Config(scale=x * 2), Tensor([value])).scale.item() == value * 2


def test_a_tensor_left_over_from_a_trace_is_an_error():
    left = []

    def fails(x):
        left.append(x * 2)
        raise KeyError

    with pytest.raises(KeyError):
        run(fails, ONE)
    for use in (Tensor.asnumpy, lambda x: x + 1, ops.relu, lambda x: run(lambda y: x + y, ONE)):
        with pytest.raises(TraceError, match="left over from compiling fails"):
            use(left[0])


def test_a_dropped_cell_is_freed():
    net = nn.Dense(4, 4)
    net(ops.ones((4, 4)))
    weights = weakref.ref(net.weight.slot)
    del net
    gc.collect()
    assert weights() is None


def test_threads_trace_and_call_at_once():
    net = Call(lambda x: ops.softmax(x * 2).sum())
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda n: net(Tensor(np.ones((n % 3 + 1, 9), np.float32))) / (n % 3 + 1), range(60)):
            assert_same(result, np.float32(1), 1e-6)


def test_save_graphs_writes_each_stage(tmp_path):
    folder = tmp_path / "my graphs" / "é"
    ms.set_context(save_graphs=True, save_graphs_path=str(folder))
    for _ in range(2):
        type("A/../Net", (Call,), {})(lambda x: x * Tensor(np.ones(999, np.float32)))(ONE)
    names = sorted(path.name for path in folder.iterdir())
    stages = len(names) // 2
    assert (names[0], names[stages]) == ("A____Net_0.00_traced.ir", "A____Net_1.00_traced.ir")
    assert names[-1] == f"A____Net_1.{stages - 1}_plan_memory.ir"
    for path in folder.iterdir():
        assert "test_tracing.py:" in str(parse(path.read_text()))


def test_a_returned_iterator_is_gathered_on_each_call():
    @ms.jit
    def lazy(x, y):
        return zip((x,), "a", strict=True), map(abs, (x, y)), (each for each in (y, x))

    for first in (-1.0, -2.0):
        pairs, sizes, swapped = lazy(ms.Tensor(first), ms.Tensor(3.0))
        assert (pairs, sizes, swapped) == (((first, "a"),), (-first, 3), [3, first])
