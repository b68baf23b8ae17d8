"""Writes random MindSpore programs as Python source.

Each statement is run eagerly as it is written, which tells its shape and dtype. One that cellc refuses is left out.
"""

import linecache
import math
import random
import textwrap
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo

import mindspore as ms
from cellc.ir.errors import CellcError
from cellc.ir.types import BOOL, COMPLEX, F32, FLOATS, INTEGERS, STORED, extremes
from mindspore import Parameter, Tensor, ops

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 33, 48, 65]
LONG_SIZES = [130, 257, 600, 1100, 4099]
LENGTHS = {1: 30, 2: 40, 3: 20, 4: 6, 6: 3, 10: 1}  # statements, and how often. Compiling is what a run costs
LONG_FROM = 10**6  # seeds from here on give programs of 6 to 14 statements
VARIABLE_FROM = 2_000_000  # and these, short ones that all have a variable size
LARGEST, HIGHEST_RANK = 12_000, 5

ELEMENTARY = "exp expm1 log log1p tanh erf sin cos sqrt rsqrt sigmoid gelu softsign"
UNARY = "neg abs floor ceil trunc round sign square relu reciprocal isnan logical_not"
BINARY = "add sub mul mul div maximum minimum floor_div fmod remainder pow"
LOGICAL = "less less_equal equal not_equal logical_and logical_or bitwise_and bitwise_or bitwise_xor"
NUMBERS = ["0", "1", "-1", "2", "3", "7", "0.5", "-0.0", "0.1", "4.0"]


def array(rng, shape, dtype, wild):
    """Small whole numbers, on which sums are exact. A `wild` one may have fractions, and has the dtype's oddities."""
    if dtype in COMPLEX:
        return np.array(array(rng, (*shape, 2), F32, wild).view("c8")[..., 0], dtype)
    whole = rng.integers(0 if dtype.kind in "ub" else -3, 2 if dtype == BOOL else 4, shape)
    values = np.array(
        rng.standard_normal(shape) * 3 if wild and dtype in FLOATS and rng.random() < 0.6 else whole, dtype
    )
    if wild and values.size and dtype != BOOL:
        odd = np.array(_oddities(dtype), dtype)
        count = rng.integers(1 + max(2, values.size // rng.choice([4, 100])))
        values.flat[rng.integers(values.size, size=count)] = rng.choice(odd[: rng.integers(1, len(odd) + 1)], count)
    return values


def _oddities(dtype):
    low, high = extremes(dtype)
    if dtype in INTEGERS:
        return [high, low, high - 1, low + 1, high // 2 + 1, 100]
    info = finfo(dtype)
    return [math.nan, -0.0, high, low, 2.5, 300, float(info.smallest_subnormal), float(info.max), -float(info.max)]


class Program(NamedTuple):
    """`trials` has the arguments of each call. `weights` are the arrays of the Parameters and Tensors that it names."""

    source: str
    weights: dict[str, np.ndarray]
    trials: list[list[np.ndarray]]

    def load(self):
        """The function, and its fresh Parameters."""
        names = {name: _weight(name, values) for name, values in self.weights.items()}
        parameters = [each for each in names.values() if isinstance(each, Parameter)]
        path = f"<program {hash(self.source):x}>"
        linecache.cache[path] = len(self.source), None, self.source.splitlines(True), path  # for rewriting control flow
        exec(compile(self.source, path, "exec"), scope := {"ms": ms, "ops": ops, "__name__": "program", **names})
        return scope["program"], parameters


def _weight(name, values):
    return Parameter(Tensor(values.copy()), name) if name.startswith("p") else Tensor(values.copy())


def generate(seed, attempt):
    return _Writer((seed, attempt)).program(is_long=LONG_FROM <= seed < VARIABLE_FROM)


def _dtype_text(dtype):
    return f"ms.{'bool_' if dtype == BOOL else dtype.name}"


STEPS = []


def step(weight):
    """A method that takes the name of a value, and gives an expression, or statements and then an expression."""
    return lambda method: STEPS.extend([method] * weight) or method


class _Writer(random.Random):
    def __init__(self, seed):
        super().__init__(repr(seed))
        self.rng = np.random.default_rng(self.getrandbits(64))
        self.scope = {"ms": ms, "ops": ops}
        self.weights, self.visible, self.count, self.depth = {}, [], 0, 0
        self.is_pure = self.is_differentiated = False

    def program(self, is_long):
        dtype, shape = self.dtype(), self.shape()
        types = [(shape, dtype)]
        for _ in range(self.randrange(3)):
            types.append((self.choice([shape, self.shape()]), self.choice([dtype, self.dtype()])))
        trials = [[array(self.rng, *each, wild) for each in types] for wild in (False, True)]
        self.visible = arguments = [self.define("x", Tensor(each.copy())) for each in trials[0]]
        length = self.randint(6, 14) if is_long else self.choices(*zip(*LENGTHS.items(), strict=True))[0]
        lines, last = self.block(length)
        results = [last, *self.sample(self.visible, min(len(self.visible), self.choice([0, 0, 0, 1, 2])))]
        body = _indented([*lines, f"return {', '.join(results)},"])
        return Program(f"def program({', '.join(arguments)}):\n{body}\n", self.weights, trials)

    # Choices.

    def chance(self, probability):
        return self.random() < probability

    def dtype(self):
        return F32 if self.chance(0.45) else self.choice(STORED)

    def shape(self):
        shape = self.choices(SIZES, k=self.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5]))
        if shape and self.chance(0.16):
            shape[self.randrange(len(shape))] = self.choice([*LONG_SIZES, 0, 0])
        while math.prod(shape) > LARGEST:
            shape[self.randrange(len(shape))] = self.randint(1, 3)
        return tuple(shape)

    def axis(self, x):
        rank = self.scope[x].ndim
        return self.randrange(-rank, rank) if rank else 0

    def of(self, x):
        """Its shape and dtype."""
        return self.scope[x].ir_type.shape, self.scope[x].ir_type.dtype

    def define(self, prefix, value=None):
        self.count += 1
        self.scope[name := f"{prefix}{self.count}"] = value
        return name

    def weight(self, shape, dtype, prefix=""):
        name = self.define(prefix or self.choice("ppt"))
        self.weights[name] = array(self.rng, tuple(shape), dtype, wild=self.chance(0.1))
        self.scope[name] = _weight(name, self.weights[name])
        return name

    def cast(self, x, dtype):
        return x if self.of(x)[1] == dtype else f"{x}.astype({_dtype_text(dtype)})"

    def floating(self, x):
        """As an expression, with its dtype."""
        dtype = self.of(x)[1] if self.of(x)[1] in FLOATS else F32
        return self.cast(x, dtype), dtype

    def fitted(self, x, shape, dtype):
        """An expression of this type, from the elements of x."""
        (own, own_dtype), size = self.of(x), math.prod(shape)
        text = f"ops.real({x}).astype({_dtype_text(dtype)})" if own_dtype in COMPLEX else self.cast(x, dtype)
        if own == tuple(shape):
            return text
        if not math.prod(own):
            return self.weight(shape, dtype)
        repeats = -(-size // math.prod(own))
        flat = f"ops.tile({text}.reshape(-1), ({repeats},))" if repeats > 1 else f"{text}.reshape(-1)"
        return f"{flat}[:{size}].reshape({tuple(shape)})"

    def operand(self, shape, dtype):
        exact = [y for y in self.visible if self.of(y)[0] == tuple(shape)]
        if self.chance(0.3 if exact else 0.6):
            return self.weight(shape, dtype)
        return self.fitted(self.choice(exact or self.visible), shape, dtype)

    def partner(self, x):
        """An expression that broadcasts against x."""
        shape, dtype = self.of(x)
        if self.chance(0.15):
            return self.choice(NUMBERS)
        if self.chance(0.5):
            shape = [self.choice([1, n, n]) for n in shape[self.randint(0, len(shape)) :]]
        return self.operand(shape, self.dtype() if self.chance(0.1) else dtype)

    def indices(self, shape, size):
        """Usually in range. If not, a call must fail alike everywhere."""
        text = self.operand(shape, self.choice([np.dtype("i4"), np.dtype("i8")]))
        spread = f"ops.arange({math.prod(shape)}).reshape({tuple(shape)}).astype(ms.int32) * {self.choice([1, 5])}"
        return text if self.chance(0.15) else f"({text}{f' + {spread}' * self.chance(0.5)}) % {size}"

    def subscript(self, x):
        def part(size):
            if size and self.chance(0.15):
                return str(self.randrange(-size, size))
            ends = [
                self.choice(["", "", self.randint(-size, size), size // 3]),
                self.choice(["", "", "", -1, size // 2]),
            ]
            return f"{ends[0]}:{ends[1]}:{self.choice(['', '', '', 2, -1, -2, 3, 5])}"

        return ", ".join(map(part, self.of(x)[0])) or "..."

    def condition(self):
        x = self.choice(self.visible)
        return f"{self.fitted(x, (), F32) if self.chance(0.5) else f'{x}.sum()'} {self.choice(['>', '<=', '!='])} 0"

    # Statements.

    def block(self, count, first=None):
        """The lines, and the name of the last value. It starts from `first`, or from any value."""
        lines, last, kind = [], first or self.choice(self.visible), None
        for _ in range(8 * count):
            x = last if self.chance(0.9 if self.scope[last].size > 1 else 0.6) else self.choice(self.visible)
            state = self.visible, self.depth, self.is_pure, self.is_differentiated, dict(self.weights)
            kind = kind if lines and self.chance(0.2) else self.choice(STEPS)  # many rules merge two of a kind
            try:
                text = kind(self, x)
                *statements, expression = text if isinstance(text, list) else [text]
                exec("\n".join(statements := [*statements, f"{(name := self.define('v'))} = {expression}"]), self.scope)
                is_kept = isinstance(y := self.scope[name], Tensor) and y.size <= LARGEST and y.ndim <= HIGHEST_RANK
            except (CellcError, _Unfit):
                is_kept = False
            self.visible, self.depth, self.is_pure, self.is_differentiated, weights = state
            if not is_kept or (not y.size and self.scope[x].size and self.chance(0.8)):
                self.weights = weights
                continue
            lines, last, self.visible = lines + statements, name, [*self.visible, name]
            if not (count := count - 1):
                break
        return lines, last

    def inner_block(self, first, target, like):
        """Indented lines that end by assigning to `target` a value with the type of `like`."""
        _require(self.depth < 2)
        outer, self.depth = self.visible, self.depth + 1
        self.visible = [*outer, first]
        lines, last = self.block(1, first)
        lines.append(f"{target} = {self.fitted(last, *self.of(like))}")
        self.visible, self.depth = outer, self.depth - 1
        return _indented(lines)

    @step(2)
    def branch(self, x):
        y = self.define("v")
        test, then, otherwise = self.condition(), self.inner_block(x, y, x), self.inner_block(x, y, x)
        return [f"if {test}:", then, "else:", otherwise, y]

    @step(2)
    def loop(self, x):
        if self.chance(0.35):
            return self.scan(x)
        state, counter = self.define("v", self.scope[x]), self.define("i")
        body, start = self.inner_block(state, state, x), f"{state} = {x}.copy()"
        if self.chance(0.2):
            return [start, f"for {counter} in range({self.randint(0, 3)}):", body, state]
        trips = f"{self.fitted(self.choice(self.visible), (), np.dtype('i4'))} % 4"
        leave = [f"    if {state}.sum() != 1:", f"        {self.choice(['break', 'continue'])}"] * self.chance(0.3)
        if self.chance(0.5):
            return [start, f"for {counter} in range({trips}):", *leave, body, state]
        return [start, f"{counter} = {trips}", f"while {counter} > 0:", f"    {counter} -= 1", *leave, body, state]

    def scan(self, x):
        """Of more steps than are unrolled."""
        (shape, dtype), function = self.of(x), self.define("f")
        _require(9 * math.prod(shape) <= LARGEST)
        rows, outer = self.operand([9, *shape], dtype), self.visible
        state, row, new, result = (self.define("v", self.scope[x]) for _ in range(4))
        self.visible = [*outer, state, row]
        parts = [self.inner_block(self.choice([state, row]), name, x) for name in (new, result)]
        parts.append(f"    return ops.where({row} != 0, {new}, {state}), {result}.copy()")
        call = f"{state}, {row} = ops.Scan()({function}, {x}, {rows})"
        return [f"def {function}({state}, {row}):", *parts, call, self.choice([state, f"ops.stack([{state}, *{row}])"])]

    @step(5)
    def gradient(self, x):
        _require(self.depth < 2)
        text, _ = self.floating(x)
        function, argument = self.define("f"), self.define("a", eval(text, self.scope))
        self.is_pure = self.is_differentiated = True
        self.visible, self.depth = [*self.visible, argument], self.depth + 1
        lines, last = self.block(self.choice([1, 1, 2, 3]), argument)
        result, dtype = self.floating(last)
        body = _indented([*lines, f"return ({result} * {self.weight(self.of(last)[0], dtype)}).sum()"])
        used = [name for name, each in self.weights.items() if name[0] == "p" and each.dtype in FLOATS]
        if (used := [name for name in used if f"{name}," in body or f"{name})" in body]) and self.chance(0.4):
            return [f"def {function}({argument}):", body, f"ms.grad({function}, None, [{used[0]}])({text})[0]"]
        return [f"def {function}({argument}):", body, f"ms.grad({function})({text})"]

    @step(2)
    def assign(self, x):
        _require(not self.is_pure)
        known = [name for name in self.weights if name[0] == "p"]
        target = self.choice(known) if known and self.chance(0.6) else self.weight(*self.of(x), prefix="p")
        verb = self.choice(["assign", "assign_add", "assign_sub"])
        return [f"ops.{verb}({target}, {self.fitted(x, *self.of(target))})", f"{target}.copy()"]

    @step(3)
    def assign_items(self, x):
        (shape, dtype), y = self.of(x), self.define("v")
        if self.chance(0.2):
            return [f"{y} = {x}.copy()", f"{y}[{x} != {self.operand(shape, dtype)}] = {self.choice(NUMBERS)}", y]
        where = self.indices([self.choice(SIZES)], shape[0]) if shape and self.chance(0.4) else self.subscript(x)
        value = self.operand(eval(f"{x}[{where}]", self.scope).shape[self.randrange(2) :], dtype)
        return [f"{y} = {x}.copy()", f"{y}[{where}] = {value}", y]

    # Expressions.

    @step(4)
    def unary(self, x):
        return f"ops.{self.choice(UNARY.split())}({x})"

    @step(3)
    def elementary(self, x):
        return f"ops.{self.choice(ELEMENTARY.split())}({x if self.chance(0.5) else self.floating(x)[0]})"

    @step(10)
    def binary(self, x):
        operands = self.sample([x, self.partner(x)], 2)
        return f"ops.{self.choice((BINARY if self.chance(0.8) else LOGICAL).split())}({', '.join(operands)})"

    @step(4)
    def with_a_number(self, x):
        number, sign = self.choice(["0", "1", "2", *NUMBERS]), self.choice(["+", "-", "*", "/", "**"])
        return f"{x} {sign} {number}" if self.chance(0.7) else f"({number}) {sign} {x}"

    @step(2)
    def choose(self, x):
        return f"ops.where({x} > {self.partner(x)}, {x}, {self.partner(x)})"

    @step(3)
    def convert(self, x):
        return f"{x}.astype({_dtype_text(self.dtype())})"

    @step(4)
    def transpose(self, x):
        rank = self.scope[x].ndim
        return f"ops.transpose({x}, {tuple(self.sample(range(rank), rank))})"

    @step(4)
    def reshape(self, x):
        shape, left = [], self.scope[x].size
        for _ in range(self.randrange(4)):
            shape.append(self.choice([n for n in range(1, 70) if left % n == 0]))
            left //= shape[-1]
        return f"{x}.reshape({(*shape, left)})"

    @step(3)
    def repeat(self, x):
        shape = (1,) * self.randrange(2) + self.of(x)[0]
        if self.chance(0.3):
            return f"ops.broadcast_to({x}, {tuple(self.choice(SIZES) if n == 1 else n for n in shape)})"
        return f"ops.tile({x}, {tuple(self.choice([1, 1, 2, 3]) for _ in shape)})"

    @step(5)
    def slice(self, x):
        return f"{x}[{self.subscript(x)}]"

    @step(2)
    def pad(self, x):
        widths = [self.choice([0, 0, 1, 2, 9]) for _ in range(2 * self.randint(0, self.scope[x].ndim))]
        fill = self.choice(["", ", value=2", ", value=-1", ", 'reflect'", ", 'replicate'", ", 'circular'"])
        return f"ops.pad({x}, {widths}{fill})"

    @step(2)
    def join(self, x):
        (shape, dtype), axis = self.of(x), self.axis(x)
        if not shape or self.chance(0.3):
            return f"ops.stack([{x}, {self.operand(shape, dtype)}], {axis})"
        shapes = [(*shape[:axis], self.choice([0, *SIZES]), *shape[axis:][1:]) for _ in range(self.choice([1, 2, 9]))]
        parts = [x, *(self.operand(each, dtype) for each in shapes)]
        return f"ops.concat([{', '.join(self.sample(parts, len(parts)))}], {axis})"

    @step(1)
    def rearrange(self, x):
        axis = self.axis(x)
        calls = [f"roll({x}, {self.randint(-4, 4)}, {axis})", f"flip({x}, [{axis}])", f"tril({x})", f"diagonal({x})"]
        return f"ops.{self.choice([*calls, f'repeat_interleave({x}, 3, {axis})'])}"

    @step(6)
    def reduce(self, x):
        rank = self.scope[x].ndim
        axes = tuple(self.sample(range(rank), self.randint(min(rank, 1), rank)))
        kind = self.choice(["Sum", "Sum", "Sum", "Max", "Min", "Prod", "Mean", "Any"])
        return f"ops.Reduce{kind}({self.chance(0.5)})({x}, {axes})"

    @step(3)
    def normalize(self, x):
        axis, (text, dtype), shape = self.choice([-1, self.axis(x)]), self.floating(x), self.of(x)[0]
        if self.chance(0.4):
            return f"({x} - {x}.amax({axis}, True)) * {x}.sum({self.choice([axis, self.axis(x)])}, keepdims=True)"
        if self.chance(0.3):
            return f"ops.layer_norm({text}, {shape[-1:]}, {self.weight(shape[-1:], dtype)})"
        return f"ops.{self.choice(['softmax', 'log_softmax'])}({text}, {axis})"

    @step(3)
    def along_lines(self, x):
        axis, count = self.axis(x), self.randint(1, 4)
        calls = [f"cumsum({x}, {axis})", f"cumprod({x}, {axis})", f"argmax({x}, {axis})", f"cumsum({x}, {axis})"]
        pairs = [f"cummax({x}, {axis})", f"sort({x}, {axis}, {self.chance(0.5)})", f"topk({x}, {count})"]
        return f"ops.{self.choice(calls + [f'{each}[{self.randrange(2)}]' for each in pairs])}"

    @step(5)
    def matmul(self, x):
        shape, dtype = self.of(x)
        _require(shape)
        if len(shape) > 1 and self.chance(0.2):
            return f"{x} @ {self.operand(shape, dtype)}.swapaxes(-1, -2)"
        batch = [self.choice([1, n]) for n in shape[:-2]] * self.chance(0.4)
        return f"{x} @ {self.operand([*batch, shape[-1], self.choice(SIZES)], dtype)}"

    def images(self, x, rank):
        """An expression for floats with that many axes of space, and its shape and dtype."""
        dtype, shape = self.floating(x)[1], self.of(x)[0]
        if len(shape) != rank + 2:
            shape = (
                self.randint(1, 2),
                self.choice([1, 2, 3, 8, 17, 24, 32]),
                *self.choices(range(1, 24 // rank), k=rank),
            )
        return self.fitted(x, shape, dtype), shape, dtype

    @step(4)
    def convolve(self, x):
        rank = self.choice([1, 2, 2, 2, 2, 3])
        images, (_, channels, *_), dtype = self.images(x, rank)
        groups = self.choice([n for n in (1, 1, 2, channels) if n and channels % n == 0])
        window, stride, gap = self.choices([1, 2, 3], k=rank), self.choice([1, 1, 2]), self.choice([1, 1, 2])
        filters = groups * self.choice([1, 2, 4, 16, 19])
        if channels >= 24 and self.chance(0.7):  # which Winograd's method takes
            groups, window, stride, gap, filters = 1, [3] * rank, 1, 1, self.randint(24, 40)
        weight = self.operand([filters, channels // groups, *window], dtype)
        padding = self.choice(["'same', 0", "'valid', 0", "'pad', 1", "'pad', 2"])
        text = f"ops.conv{rank}d({images}, {weight}, None, {stride}, {padding}, {gap}, {groups})"
        if self.chance(0.3):
            mean, variance, scale, shift = (self.weight([filters], dtype, "p") for _ in range(4))
            return f"ops.batch_norm({text}, {mean}, {variance}.abs(), {scale}, {shift})"
        return text

    @step(2)
    def pool(self, x):
        options = self.choice([2, 3, (1, 3)]), self.choice([1, 2, 3]), self.choice(["same", "valid"])
        return f"ops.{self.choice(['MaxPool', 'AvgPool'])}{options}({self.images(x, 2)[0]})"

    @step(4)
    def gather(self, x):
        shape, axis = self.of(x)[0], self.axis(x)
        _require(shape)
        if self.chance(0.3):
            return f"ops.gather_elements({x}, {axis}, {self.indices(shape, shape[axis])})"
        indices = self.indices(self.choices(SIZES[:12], k=self.randrange(3)), shape[axis])
        return f"{x}[{self.indices([3], shape[0])}]" if self.chance(0.2) else f"ops.gather({x}, {indices}, {axis})"

    @step(3)
    def scatter(self, x):
        (shape, dtype), count = self.of(x), self.choice([*SIZES, 70, 70, 1030])
        _require(shape and count * math.prod(shape[1:]) <= LARGEST)
        rows, updates = self.indices([count, 1], shape[0]), self.operand([count, *shape[1:]], dtype)
        return f"ops.tensor_scatter_{self.choice(['add', 'add', 'update', 'max', 'sub'])}({x}, {rows}, {updates})"

    @step(1)
    def select(self, x):
        """The result's size is known only at run time, so all that follows gets a fixed number of its elements."""
        _require(not self.is_differentiated)
        shape, dtype = self.of(x)
        chosen = f"{x}[{x} != {self.operand(shape, dtype)}]"
        return f"{chosen}.sum()" if self.chance(0.5) else f"ops.concat([{chosen}, {self.weight([9], dtype)}])[:9]"


class _Unfit(Exception):
    """This kind of statement does not suit the value or the place."""


def _require(condition):
    if not condition:
        raise _Unfit


def _indented(lines):
    return textwrap.indent("\n".join(lines), "    ")
