"""A compiled function follows every change to what it reads, and is traced again for nothing else."""

import abc
import argparse
import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import operator
import os
import random
import re
import subprocess
import sys
import threading
import time
import types
import typing
import weakref

import numpy as np
import pytest
from support import Call

import cellc
import mindspore as ms
from cellc.frontend.control import calls
from cellc.frontend.jit import compiled
from mindspore import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.usefixtures("graph_mode")
ONE = Tensor([1.0])
GAIN = 2.0


@pytest.fixture
def traces(monkeypatch):
    """Has an item for each trace of a compiled function."""
    seen, original = [], compiled.trace_call
    monkeypatch.setattr(compiled, "trace_call", lambda *args: seen.append(1) or original(*args))
    return seen


@pytest.fixture(params=["converted", "without source"])
def source(request, monkeypatch):
    """As in a REPL, no function of this file may have source."""
    if request.param == "without source":
        original = calls.converted_function

        def converted(function, hooks):
            return None if function.__code__.co_filename == __file__ else original(function, hooks)

        monkeypatch.setattr(calls, "converted_function", converted)
    return request.param


class Box:
    """It is 2 in each way that Python has of asking."""

    level = 2.0

    def __init__(self, gain=2.0):
        self.gain = gain

    def method(self):
        return self.gain

    @classmethod
    def of_class(cls):
        return cls.level

    computed = property(method)
    __float__ = __call__ = __neg__ = __abs__ = __enter__ = method

    def __exit__(self, *error):
        pass

    def __index__(self):
        return int(self.gain)

    def __mul__(self, other):
        return self.gain * other

    __rmul__ = __mul__

    def __lt__(self, other):
        return self.gain < getattr(other, "gain", other)

    def __bool__(self):
        return self.gain > 3

    def __iter__(self):
        yield self.gain

    def __contains__(self, item):
        return item == self.gain

    def __format__(self, spec):
        return format(self.gain, spec)

    def __str__(self):
        return str(self.gain)


class Derived(Box):
    def method(self):
        return super().method()


class Sequence:
    def __init__(self):
        self.gain = 2.0

    def __len__(self):
        return int(self.gain)

    def __getitem__(self, index):
        return [self.gain] * len(self) if index is None else ([self.gain] * len(self))[index]


class Forwarding:
    def __init__(self, target):
        vars(self)["target"] = target

    def __getattr__(self, name):
        return getattr(self.target, name)


class Intercepting:
    def __init__(self, target):
        self.target = target

    def __getattribute__(self, name):
        return getattr(object.__getattribute__(self, "target"), name)


class Descriptor:
    def __get__(self, instance, owner):
        return instance.gain


class Described(Box):
    described = Descriptor()


class WithAttributes(dict):
    pass


class KeysAsAttributes(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Defaulting(dict):
    def __missing__(self, key):
        return GAIN


@dataclasses.dataclass
class Settings:
    gain: float = 2.0
    sizes: list = dataclasses.field(default_factory=lambda: [GAIN])


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 2.0


class MadeFromGlobal:
    def __init__(self):
        self.gain = GAIN


Pair = collections.namedtuple("Pair", "first second")


class Color(enum.Enum):
    RED = 2
    BLUE = 5


def make_state():
    """Everything in it holds 2, and `change` makes that 5."""
    closed = 2.0
    s = types.SimpleNamespace(
        box=Box(), derived=Derived(), described=Described(), sequence=Sequence(), settings=Settings(),
        slotted=Slotted(), attributes=WithAttributes(), keyed=KeysAsAttributes(), local=threading.local(),
        options=argparse.Namespace(), module=types.ModuleType("guarded"), function=lambda: None, cell=nn.Cell(),
        table={"gain": 2.0}, items=[2.0], array=np.full((3, 2), 2.0), members={2.0}, queue=collections.deque([2.0]),
        growing=[0, 0], empty=[], bare=Box(), hidden=Box(), recast=Box(), kind=type("Kind", (Box,), {}),
        defaulting=Defaulting(), counts=collections.defaultdict(float, gain=2.0), color=Color.RED,
        user_dict=collections.UserDict(gain=2.0), closure=lambda: closed, default=lambda gain=2.0: gain,
        keyword_default=lambda *, gain=2.0: gain, reloaded=lambda: 2.0, partial=functools.partial(dict, gain=2.0),
    )  # fmt: skip
    holders = [s.box, s.derived, s.described, s.sequence, s.settings, s.slotted, s.attributes, s.keyed, s.local]
    holders += [s.options, s.module, s.function, s.cell, simple := types.SimpleNamespace()]
    s.simple = simple
    for holder in holders:
        holder.gain = 2.0
    s.forwarding, s.intercepting, s.weak = Forwarding(s.box), Intercepting(s.box), weakref.ref(s.box)
    s.chain, s.proxy, s.values = collections.ChainMap({}, s.table), types.MappingProxyType(s.table), s.table.values()
    s.pair, s.nested, s.row, s.bound = Pair(s.items, 0), [(0, s.items)], s.array[1], s.box.method
    s.cached, s.instance = functools.cache(s.box.method), s.kind()

    def change():
        nonlocal closed
        closed = s.table["gain"] = s.items[0] = s.array[1] = s.queue[0] = s.counts["gain"] = globals()["GAIN"] = 5.0
        s.bare.boost = s.kind.level = s.user_dict["gain"] = s.partial.keywords["gain"] = 5.0
        for holder in holders:
            holder.gain = 5.0
        s.members ^= {2.0, 5.0}
        s.growing += [0, 0, 0]
        s.empty.append(0)
        s.hidden.method, s.recast.__class__, s.color = lambda: 5.0, type("Other", (Box,), {"level": 5.0}), Color.BLUE
        s.default.__defaults__, s.keyword_default.__kwdefaults__["gain"] = (5.0,), 5.0
        s.reloaded.__code__ = (lambda: 5.0).__code__
        s.cached.cache_clear()
        os.environ["CELLC_TEST_GAIN"] = "5"

    return s, change


def by_import(s):
    import guarded

    return guarded.gain


def by_import_from(s):
    from guarded import gain

    return gain


def by_unpacking(s):
    [(_, (gain,))] = s.nested
    return gain


def by_unpacking_in_a_loop(s):
    for _, (gain, *_) in s.nested:
        if gain:
            break
    return gain


def by_two_targets(s):
    whole = (gain,) = s.box
    return gain if whole is s.box else None


def by_class_pattern(s):
    match s.settings:
        case Settings(gain):
            return gain


def by_mapping_pattern(s):
    match s.table:
        case {"gain": gain}:
            return gain


def by_value_pattern(s):
    match 5.0:
        case s.box.gain:
            return 5
    return 2


def by_with(s):
    with s.box as gain:
        return gain


def by_exception(s):
    try:
        return s.bare.boost
    except AttributeError:
        return 2


def by_generator(s):
    def gains():
        yield from s.items

    return next(gains())


def by_statement(s):
    gain = 2
    if s.empty:
        gain = 5
    return gain


def by_augmented_assignment(s):
    gains = []
    gains += s.items
    return gains[0]


READS = [
    *(by_import, by_import_from, by_unpacking, by_unpacking_in_a_loop, by_two_targets, by_class_pattern, by_with),
    *(by_mapping_pattern, by_value_pattern, by_exception, by_generator, by_statement, by_augmented_assignment),
    # Attributes.
    lambda s: s.box.gain,
    lambda s: s.box.computed,
    lambda s: s.derived.method(),
    lambda s: s.described.described,
    lambda s: s.slotted.gain,
    lambda s: s.attributes.gain,
    lambda s: s.keyed.gain,
    lambda s: s.local.gain,
    lambda s: s.options.gain,
    lambda s: s.module.gain,
    lambda s: s.function.gain,
    lambda s: s.cell.gain,
    lambda s: s.forwarding.gain,
    lambda s: s.intercepting.gain,
    lambda s: s.weak().gain,
    lambda s: s.bound(),
    lambda s: s.hidden.method(),
    lambda s: s.recast.level,
    lambda s: s.kind.level,
    lambda s: s.instance.level,
    lambda s: s.kind().level,
    lambda s: s.instance.of_class(),
    lambda s: type(s.instance).level,
    lambda s: s.color.value,
    lambda s: getattr(s.bare, "boost", 2),
    lambda s: 5 if hasattr(s.bare, "boost") else 2,
    lambda s: getattr(s.box, "GAIN".lower()),
    lambda s: vars(s.box)["gain"],
    lambda s: s.box.__dict__.get("gain"),
    lambda s: operator.attrgetter("box.gain")(s),
    lambda s: operator.methodcaller("method")(s.box),
    # Variables and functions.
    lambda s: GAIN,
    lambda s: globals()["GAIN"],
    lambda s: eval("GAIN"),
    lambda s: s.closure(),
    lambda s: s.default(),
    lambda s: s.keyword_default(),
    lambda s: s.reloaded(),
    lambda s: s.partial()["gain"],
    lambda s: s.cached(),
    lambda s: MadeFromGlobal().gain,
    lambda s: Settings().sizes[0],
    # Containers.
    lambda s: s.table["gain"],
    lambda s: s.table.get("gain"),
    lambda s: dict(s.table)["gain"],
    lambda s: {**s.table}["gain"],
    lambda s: (lambda gain: gain)(**s.chain),
    lambda s: sum(s.values),
    lambda s: next(value for _, value in s.table.items()),
    lambda s: s.chain["gain"],
    lambda s: s.proxy["gain"],
    lambda s: s.user_dict["gain"],
    lambda s: s.defaulting["gain"],
    lambda s: s.counts["gain"],
    lambda s: operator.itemgetter("gain")(s.table),
    lambda s: s.items[-1],
    lambda s: s.items[:][0],
    lambda s: s.pair.first[0],
    lambda s: s.queue[0],
    lambda s: max(*s.items, 0),
    lambda s: (s.items * 2)[1],
    lambda s: len(s.growing),
    lambda s: 5 if s.empty else 2,
    lambda s: (s.empty and 5) or 2,
    lambda s: 2 if 2.0 in s.members else 5,
    lambda s: 2 if s.items == [2.0] else 5,
    lambda s: 2 if s.simple == types.SimpleNamespace(gain=2.0) else 5,
    lambda s: next(iter(zip(s.items, s.growing, strict=False)))[0],
    lambda s: next(itertools.chain.from_iterable(s.pair[:1])),
    lambda s: copy.copy(s.settings).gain,
    lambda s: copy.deepcopy(s.nested)[0][1][0],
    lambda s: dataclasses.replace(s.slotted).gain,
    lambda s: dataclasses.asdict(s.settings)["gain"],
    # Arrays.
    lambda s: s.array[1, 0],
    lambda s: s.array[1:][0].mean(),
    lambda s: s.array.T[0][1],
    lambda s: s.row[0],
    lambda s: s.array.reshape(-1)[2],
    lambda s: s.array.T.ravel()[1],
    lambda s: s.array.item(2),
    lambda s: len(np.zeros_like(s.growing)),
    lambda s: [row.max() for row in s.array][1],
    lambda s: np.max(s.array),
    lambda s: Tensor(s.array, ms.float32).max(),
    lambda s: Tensor(s.items)[0],
    # Special methods.
    lambda s: float(s.box),
    lambda s: math.sqrt(s.box) ** 2,
    lambda s: s.box * 1,
    lambda s: 1 * s.box,
    lambda s: -s.box,
    lambda s: abs(s.box),
    lambda s: s.box(),
    lambda s: range(9)[s.box],
    lambda s: len(range(s.box)),
    lambda s: 2 if s.box < 3 else 5,
    lambda s: 5 if s.box else 2,
    lambda s: 5 if any([s.box]) else 2,
    lambda s: 2 if 2.0 in s.box else 5,
    lambda s: sum(s.box),
    lambda s: float(f"{s.box:.1f}"),
    lambda s: float("%s" % s.box),  # noqa: UP031
    lambda s: float("{0.gain}".format(s.box)),  # noqa: UP030, UP032
    lambda s: len(s.sequence),
    lambda s: [*s.sequence][-1],
    lambda s: next(reversed(s.sequence)),
    lambda s: np.array(s.sequence).max(),
    lambda s: 2 if min([s.box, Box(3)]) is s.box else 5,
    # Functions that a built-in calls.
    lambda s: next(map(Box.method, [s.box])),
    lambda s: min([2, 5], key=lambda each: abs(each - s.box.gain)),
    lambda s: sorted([2, 5], key=functools.cmp_to_key(lambda a, b: (a - b) * (3 - GAIN)))[0],
    lambda s: next(filter(lambda each: each == GAIN, [2, 5])),
    lambda s: functools.reduce(lambda a, b: GAIN, [0, 0]),
    lambda s: np.fromfunction(lambda i: i + GAIN, (1,))[0],
    # Libraries.
    lambda s: float(os.environ["CELLC_TEST_GAIN"]),
    lambda s: float(os.getenv("CELLC_TEST_GAIN")),
]


def place(function):
    return function.__name__.replace("<lambda>", f"line {function.__code__.co_firstlineno}")


@pytest.mark.parametrize("read", READS, ids=place)
def test_a_change_to_what_is_read_takes_effect(read, source, traces, monkeypatch, caplog):
    monkeypatch.setenv("CELLC_TEST_GAIN", "2")
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    state, change = make_state()
    monkeypatch.setitem(sys.modules, "guarded", state.module)
    net = Call(lambda x: x * read(state))
    with caplog.at_level(logging.INFO, "cellc"):
        assert [net(ONE).item() for _ in range(3)] == pytest.approx([2] * 3)
    is_unseen = {"eval", "format"} & set(read.__code__.co_names)
    assert len(traces) < 3 or source != "converted" or is_unseen, caplog.messages
    change()
    assert net(ONE).item() == pytest.approx(5) == float(read(state))


class Shape(abc.ABC):  # noqa: B024
    pass


@contextlib.contextmanager
def doubled(values):
    values.append(2)
    yield values[-1]
    values.pop()


@functools.singledispatch
def size_of(value):
    return 2


def with_scratch_objects(x):
    parts, by_name, settings = [], {}, Settings()
    for index in range(2):
        parts.append(x * index)
        by_name[index] = settings.gain = parts[-1]
    first, *rest = parts
    rest.append(first)
    return sum(rest) + by_name[1] * settings.gain


def with_a_recursive_helper(x):
    def power(n):
        return x if n == 0 else power(n - 1) * x

    return power(3) * 2


def with_a_filled_array(x):
    mask = np.zeros((2, 2), np.float32)
    mask[0] = 1
    mask[1:] += np.float32(0)
    return x * Tensor(mask).sum()


def with_contexts(x):
    with doubled([]) as factor, np.errstate(all="ignore"), contextlib.suppress(KeyError):
        return x * factor


LOG, FIXED = logging.getLogger("tests.guards"), Settings()


def with_a_store_of_the_same_value(x):
    FIXED.sizes[0], FIXED.gain = x.shape, 2.0
    return x * FIXED.gain


IDIOMS = [
    *(with_scratch_objects, with_a_recursive_helper, with_a_filled_array, with_contexts),
    with_a_store_of_the_same_value,
    lambda x: x * int(np.prod(x.shape) + np.ceil(0.5)),
    lambda x: x * math.sqrt(4 * x.shape[-1]),
    lambda x: x * float(np.linalg.norm(np.linspace(0, 2, 2))),
    lambda x: x * Tensor(np.triu(np.ones((2, 1), np.float32)) * 2).sum(),
    lambda x: x * (2 + 0 * np.finfo(np.float32).eps),
    lambda x: x * (2 + 0 * np.random.default_rng(0).random()),
    lambda x: x * (2 + 0 * np.random.RandomState(0).rand()),
    lambda x: x * (2 + 0 * random.Random(0).randint(0, 9)),
    lambda x: x * functools.reduce(operator.mul, (*x.shape, 2)),
    lambda x: sum(itertools.starmap(operator.mul, itertools.product([x], [1, 1]))),
    lambda x: x * list(itertools.accumulate([1, 1]))[-1],
    lambda x: ops.concat([each for _, each in enumerate(reversed([x, x]))]).sum(),
    lambda x: functools.partial(ops.mul, x)(2),
    lambda x: Pair(x, 1)._replace(second=2).second * x,
    lambda x: x * Color["RED"].value * (Color(2) is Color.RED) * (Color.RED in (Color.RED,)),
    lambda x: x * copy.deepcopy({"a": [2]})["a"][0] * len(copy.copy(list(x.shape))),
    lambda x: x * collections.Counter("aab")["a"],
    lambda x: x * collections.OrderedDict(a=2).pop("a"),
    lambda x: x * bisect.bisect([0, 1], 5),
    lambda x: x * len(re.sub("a", "", "abc".upper().lower())),
    lambda x: x * len("-".join(str(each) for each in x.shape) + f"{x.ndim}"),
    lambda x: typing.cast(Tensor, x) * (1 if isinstance(x, Shape | collections.abc.Sequence) else 2),
    lambda x: x * size_of(x.ndim),
    lambda x: x * (0 if type(x) in (types.FunctionType, io.StringIO) else 2),
    lambda x: LOG.debug("%s", x) or x * 2,
    lambda x: x * (2 if ms.get_context("mode") == ms.GRAPH_MODE else 0),
    lambda x: ops.cast(x * 2, x.dtype) if x.dtype in (ms.float16, ms.float32) else None,
    lambda x: nn.ReLU()(ops.Mul()(x, 2)),
    lambda x: ms.grad(lambda y: y * y)(x),
]


@pytest.mark.parametrize("idiom", IDIOMS, ids=place)
def test_an_idiom_is_not_traced_on_each_call(idiom, traces, caplog):
    net = Call(idiom)
    with caplog.at_level(logging.INFO, "cellc"):
        assert [net(ONE).item() for _ in range(4)] == [2] * 4
    assert len(traces) <= 2, caplog.messages  # in the first, a library may fill a cache
    assert cellc.compile(idiom, "f32[1]")(np.float32([1])) == 2


class Model(nn.Cell):
    def __init__(self):
        super().__init__()
        self.blocks = nn.CellList([nn.SequentialCell(nn.Dense(1, 1), nn.ReLU()) for _ in range(2)])
        self.settings, self.head, self.epoch = Settings(), Call(ops.concat), 0

    def scaled(self, x):
        return x * math.sqrt(self.settings.gain)

    def construct(self, x):
        outputs = []
        for block in self.blocks:
            outputs.append(self.scaled(block(x)))
        return self.head(outputs) if not self.training else outputs[0]


def test_a_model_is_traced_once_whatever_else_changes(source, traces, caplog):
    net = Model()
    with caplog.at_level(logging.INFO, "cellc"):
        for net.epoch in range(3):
            net(ONE.reshape(1, 1))
    assert len(traces) == 1, caplog.messages


def test_a_function_that_is_also_called_alone_does_not_disturb_its_caller(traces):
    inner = ms.jit(lambda x: x * 2)
    net = Call(lambda x: inner(x) + 1)
    for size in (1, 2, 3):
        assert net(ONE).item() == 3
        inner(Tensor([1.0] * size))
    assert len(traces) == 1 + 3


def test_a_guard_reads_no_more_than_the_function_did(traces):
    array, table, items = np.ones((3, 4), np.float32), {"used": 1, "unused": 1}, [1, 1]

    def function(x):
        of_array = array.shape[1] * len(array) * array[0, 0] * array.reshape(-1)[0] * np.ones_like(array)[0, 0]
        return x * of_array * Tensor(array[1]) * table["used"] * items[0] * items[:1][0]

    net = Call(function)
    for array[0, 1] in range(3):
        array[2] = table["unused"] = items[1] = array[0, 1]
        assert net(ONE).tolist() == [12] * 4
    assert len(traces) == 1


def test_what_cellcs_own_code_reads_or_calls_has_guards(source):
    box, order, multiples = Box(), [0, 1], [2]

    class Scaled(nn.MSELoss):
        def function(self, logits, *others, **options):
            return logits * box.gain

    class Doubling(nn.Cell):
        def construct(self, x):
            return x

        def bprop(self, x, out, dout):
            return (dout * box.gain,)

    hooked, pad = nn.Identity(), nn.Pad(((0, 1),))
    hooked.register_forward_hook(lambda cell, inputs, output: output * box.gain)
    pad.paddings = [order]
    cases = [
        (nn.WithLossCell(nn.Identity(), lambda x, label: x * box.gain), ONE, ONE),
        (Scaled(), ONE, ONE * 0),
        (ms.grad(Doubling()), ONE),
        (hooked, ONE),
        (pad, ONE),
        (Call(lambda x: ops.tile(x, tuple(multiples))), ONE),
        (Call(lambda x: x.reshape(1, 1)[[0] * multiples[0]]), ONE),
    ]
    before = [net(*args).tolist() for net, *args in cases]
    box.gain, order[1], multiples[0] = 5.0, 2, 3
    after = [net(*args).tolist() for net, *args in cases]
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert after == [net(*args).tolist() for net, *args in cases]
    assert [old != new for old, new in zip(before, after, strict=True)] == [True] * len(cases)


def test_a_bprop_that_is_added_later_takes_effect():
    kind = type("Plain", (Call,), {})
    gradient = ms.grad(kind(lambda x: x * 2))
    before = gradient(ONE).item()
    kind.bprop = lambda self, x, out, dout: (dout * 5,)
    assert (before, gradient(ONE).item()) == (2, 5)


def test_what_cannot_be_seen_into_is_read_on_each_call(source, tmp_path, caplog):
    numbers, text, path = itertools.count(), io.StringIO("123"), tmp_path / "gain"
    generators = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    reads = [
        lambda: next(numbers),
        lambda: sum(itertools.islice(numbers, 1)),
        lambda: int(text.read(1)),
        lambda: float(path.read_text()),
        lambda: time.perf_counter_ns() % 2**20,
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda: random.Random().random(),
        lambda: nn.Dense(1, 1).weight.sum(),
        *(lambda generator=generator: generator.random() for generator in generators),
    ]
    for read in reads:
        net, results = Call(lambda x, read=read: x * read()), set()
        with caplog.at_level(logging.INFO, "cellc"):
            for number in range(3):
                path.write_text(str(number))
                results.add(net(ONE).item())
        assert len(results) == 3, place(read)
        assert "on each call" in caplog.text
        caplog.clear()
        cellc.compile(lambda x, read=read: x * read(), "f32[1]") if read is not reads[2] else None


def store_attribute(s, x):
    s.box.gain = x


def store_slot(s, x):
    s.slotted.gain = x


def store_item(s, x):
    s.table["gain"] = x


def store_global(s, x):
    global GAIN
    GAIN = x


def store_element(s, x):
    s.array[0, 0] = x


def store_on_class(s, x):
    s.kind.level = x


STORES = [
    (store_attribute, lambda s: s.box.gain),
    (store_slot, lambda s: s.slotted.gain),
    (store_item, lambda s: s.table["gain"]),
    (store_global, lambda s: GAIN),
    (store_element, lambda s: s.array[0, 0]),
    (store_on_class, lambda s: s.kind.level),
    (lambda s, x: setattr(s.cell, "gain", x), lambda s: s.cell.gain),
    (lambda s, x: setattr(s.keyed, "gain", x), lambda s: s.keyed.gain),
    (lambda s, x: vars(s.box).update(gain=x), lambda s: s.box.gain),
    (lambda s, x: s.items.append(x), lambda s: s.items[-1]),
    (lambda s, x: operator.setitem(s.items, 0, x), lambda s: s.items[0]),
    (lambda s, x: np.copyto(s.row, x), lambda s: s.array[1, 0]),
]


@pytest.mark.parametrize(("store", "read"), STORES, ids=[place(store) for store, _ in STORES])
def test_a_store_happens_in_every_call(store, read, source, monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    state, _ = make_state()
    of_argument, of_old_value = Call(lambda x: store(state, x) or x), Call(lambda x: store(state, 2.0) or x)
    for value in (3.0, 4.0, 5.0):
        of_old_value(ONE), of_old_value(ONE)
        assert float(read(state)) == 2
        of_argument(Tensor(value))
        assert float(read(state)) == value


def test_a_path_that_is_not_taken_uses_up_nothing(source):
    class Counting:
        reads = 0

        @property
        def factor(self):
            self.reads += 1
            return 2

        def __rmul__(self, other):
            return other * self.factor

    counting, array = Counting(), np.zeros(1)
    uses = [
        lambda pairs, generator: sum(a for a, _ in pairs),
        lambda pairs, generator: next(pairs)[0],
        lambda pairs, generator: max(pairs)[0],
        lambda pairs, generator: generator.random(),
        lambda pairs, generator: counting.factor,
        lambda pairs, generator: 2 * counting,
        lambda pairs, generator: np.add(array, 1, out=array)[0],
    ]
    for use in uses:

        def function(x, use=use):
            pairs, generator = zip([1, 2], [3, 4], strict=True), np.random.default_rng(0)
            y = x * use(pairs, generator) if x.sum() < 0 else x
            return y + len(list(pairs)) + generator.random()

        assert Call(function)(ONE).item() == pytest.approx(function(ONE).item())
    assert (counting.reads, array[0]) == (0, 0)


def test_a_path_may_change_what_it_has_made():
    def function(x):
        if x.sum() > 0:
            parts = []
            for factor, shift in zip([1, 2], [3, 4], strict=True):
                parts.append(x * Box(factor).computed + shift)
            x = sum(parts)
        return x

    program = cellc.compile(function, "f32[1]")
    assert [program(np.float32([x])).item() for x in (1, -1)] == [10, -1]


def test_a_value_that_python_reads_from_a_parameter_has_a_guard():
    weight = Parameter(Tensor(2.0))
    net = Call(lambda x: x * math.floor(weight) * (2 if weight.requires_grad else 1))
    results = [net(ONE).item()]
    for change in (lambda: weight.set_data(Tensor(3.0)), lambda: setattr(weight, "requires_grad", False)):
        change()
        results.append(net(ONE).item())
    assert results == [4, 6, 3]


SCRIPT = """
import logging, math, mindspore as ms
logging.basicConfig(level="INFO", format="%(message)s")
GAIN = 2
@ms.jit
def function(x):
    return x * math.sqrt(GAIN**2) if x.ndim else x
results = [function(ms.Tensor([1.0])).item() for _ in range(3)]
GAIN = 5
print(*results, function(ms.Tensor([1.0])).item())
"""


@pytest.mark.parametrize("arguments", [["-c", SCRIPT], ["-"]], ids=["-c", "standard input"])
def test_a_script_without_a_file_is_traced_only_after_a_change(arguments):
    done = subprocess.run([sys.executable, *arguments], input=SCRIPT, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2.0", "2.0", "2.0", "5.0"]
    assert [line.partition(" (")[0] for line in done.stderr.splitlines() if line.startswith("Tracing")] == [
        "Tracing function again, because 'GAIN' changed"
    ]


def test_a_tensor_argument_keeps_its_class_and_its_attributes():
    class Doubling(Tensor):
        def doubled(self):
            return self * 2

    def tagged(x):
        x.tag = 1
        return x * 1

    scaled, x = ms.jit(lambda x: x * getattr(x, "scale", 1)), Tensor([1.0])
    assert [scaled(x).item(), scaled(x).item()] == [1, 1]
    for scale in 3, 5:
        x.scale = scale
        assert scaled(x).item() == scale
    assert ms.jit(lambda x: x.doubled())(Doubling([2.0])).item() == 4
    ms.jit(tagged)(y := Tensor([1.0]))
    assert y.tag == 1
