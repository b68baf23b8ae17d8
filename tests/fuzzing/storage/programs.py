"""Writes random scripts. NumPy runs each statement for every call as it is written; one that it refuses is left out."""

import itertools
import math
import random
import textwrap
from contextlib import contextmanager

from . import oracle
from .checks import Script
from .runs import NumpyRun

SIZES = [1, 2, 2, 3, 3, 4, 4, 6]
LONG_SIZES = [9, 17, 35]  # past a vector's width, and no multiple of it
VARYING = 5  # this size is another in some calls
LENGTHS = {1: 3, 2: 4, 3: 5, 5: 5, 8: 3, 12: 1}  # statements, and how often
REFUSALS = oracle.Unsuitable, IndexError, ValueError


def case_for(seed):
    for attempt in itertools.count():
        text = _Writer(f"{seed} {attempt}").script()
        try:
            for is_atomic in (False, True):
                NumpyRun(is_atomic).execute(text)
        except REFUSALS:
            continue
        return Script(text)


class _Writer(random.Random):
    """`scopes` has the variables of each call. `values` are the names of the tensors that the program computes with."""

    def script(self):
        self.dtype, self.numbers = self.choice(["f4", "f4", "f4", "f8", "i8"]), itertools.count()
        self.top, self.names, self.bases = [], NumpyRun(False).scope(), []
        self.breaks, self.depth = self.random() < 0.15, 0
        self.shuffles = self.random() < 0.3  # whether it is mostly branches and loops that choose among tensors
        captured = [self.base(self.shape(), self.choice("cp")) for _ in range(self.choice([0, 1, 1, 2]))]
        self.counters, self.steps = ["i", "j"], []  # positions that may be written to, and those of loops
        if self.random() < 0.2:
            self.counters.append(self.define("k", f"positions(1, 'i8', {self.random() < 0.5})"))
        shapes = [self.shape()]
        for _ in range(self.randrange(3)):
            shapes.append(self.choice([shapes[0], shapes[0][1:], self.shape()]))
        if self.shuffles:
            shapes = shapes[:1] * self.randint(2, 3)
        own, calls = [f"x{number}" for number in range(len(shapes))], self.calls(shapes)
        parameters = ", ".join([*own, "i", "j", "n", "rows"])
        self.scopes = [dict(self.names) for _ in calls]
        for scope, call in zip(self.scopes, calls, strict=True):
            exec(f"{parameters} = {call}", scope)
        self.values = [*captured, *own]
        body = self.block(self.choices(*zip(*LENGTHS.items(), strict=True))[0]) + self.ending()
        lines = [*self.top, f"def program({parameters}):", *_indented(body)]
        for call in calls:
            lines.append(f"call(program, {call})")
            if self.random() < 0.25:  # a graph must not keep what it has read
                write = self.choice([".add_(1)", "[...] = 2", ".reshape(-1)[0] = 7"])
                lines.append(self.choice(self.bases[:3]) + write)
        return "\n".join(lines) + "\n"

    # The tensors, and the calls

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def define(self, prefix, expression):
        self.top.append(f"{(name := self.name(prefix))} = {expression}")
        exec(self.top[-1], self.names)
        return name

    def shape(self):
        shape = [self.choice([*SIZES, VARYING]) for _ in range(self.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3]))]
        if shape and self.random() < 0.15:
            shape[self.randrange(len(shape))] = self.choice(LONG_SIZES)
        return tuple(shape)

    def base(self, shape, prefix):
        maker = "parameter" if prefix in "pq" else "tensor"
        self.bases.append(self.define(prefix, f"{maker}({shape}, {self.dtype!r}, {self.randrange(100)})"))
        return self.bases[-1]

    def calls(self, shapes):
        """A call often has the tensors of the one before, so that it is served by the same graph."""
        calls, tensors, dtype = [], [], self.choice(["i8", "i4"])
        for number in range(self.randint(2, 4)):
            if not number or self.random() < 0.5:
                size, tensors = self.choice([3, 4, 5, 7]) if number else VARYING, []
                for shape in shapes:
                    tensors.append(self.argument(tuple(size if n == VARYING else n for n in shape), tensors))
            places = [0, 0, 1, 1, 1, 2, -1, 3, 40] if number else [0, 1]
            i, j, *rows = self.choices(places, k=2) + self.choices(places[: self.choice([5, 9])], k=3)
            integers = [f"positions({each}, {dtype!r})" for each in (i, j, self.randrange(4), rows)]
            calls.append(", ".join(tensors + integers))
        return calls

    def argument(self, shape, earlier):
        same = [name for name in earlier + self.bases if self.names[name].shape == shape]
        if same and self.random() < 0.2:
            return self.choice(same)
        if (weights := [name for name in same if name[0] in "pq"]) and self.random() < 0.2:
            return self.define("a", f"kept({self.choice(weights)}.value())")  # which borrows the Parameter's array
        if self.bases and self.random() < 0.45:
            base = self.choice(self.bases[-3:])
            if view := self.part(base, self.names[base].shape, shape):
                return self.define("a", view)
        if self.random() < 0.6:
            return self.base(shape, self.choice("bbbbbq"))
        larger = [size * self.choice([1, 1, 2]) + self.randrange(3) for size in shape] + [2] * self.randrange(2)
        base = self.base(larger := tuple(larger if self.random() < 0.7 else larger[::-1]), self.choice("bbbbbq"))
        return self.define("a", self.part(base, larger, shape))

    def part(self, x, whole, shape):
        """A view of x that has this shape, unless x is too small."""
        for _ in range(4):
            if len(whole) < len(shape):
                break
            axes = self.sample(range(len(whole)), len(shape))
            if self.random() < 0.6:
                axes.sort()
            if all(size <= whole[axis] for axis, size in zip(axes, shape, strict=True)):
                sizes = dict(zip(axes, shape, strict=True))
                items = [
                    self.run(n, sizes[axis]) if axis in sizes else self.randrange(n or 1)
                    for axis, n in enumerate(whole)
                ]
                view = f"{x}[{', '.join(map(str, items)) or '...'}]"
                return view if axes == sorted(axes) else f"{view}.transpose({tuple(map(sorted(axes).index, axes))})"
        if math.prod(shape) > math.prod(whole):
            return None
        return f"{x}.reshape(-1)[{self.run(math.prod(whole), math.prod(shape))}].reshape({shape})"

    def run(self, whole, size):
        """A slice that takes `size` of `whole` elements."""
        step = self.choice([step for step in (1, 1, 1, 2, 3) if (size - 1) * step < whole])
        start = self.randrange(whole - (size - 1) * step) if size else 0
        last = start + (size - 1) * step
        if size and self.random() < 0.2:
            return f"{last}:{start - 1 if start else ''}:{-step}"
        return f"{start or ''}:{last + 1 if last + 1 < whole else ''}" + (f":{step}" if step > 1 else "")

    # Statements

    def shape_of(self, expression):
        return eval(expression, self.scopes[0]).shape

    def execute(self, line):
        """Only the first call must have its indices in range."""
        scopes = [dict(scope) for scope in self.scopes]
        exec(line, scopes[0])
        for scope in scopes[1:]:
            try:
                exec(line, scope)
            except IndexError:
                if self.random() < 0.6:
                    raise
                scope.update(scopes[0])
        self.scopes = scopes
        return [line]

    @contextmanager
    def nested(self):
        """The names that a block makes are its own."""
        before = self.scopes, list(self.values), list(self.steps)
        self.depth += 1
        try:
            yield
        finally:
            self.scopes, self.values, self.steps = before
            self.depth -= 1

    def block(self, length):
        kinds = {self.new_view: 5, self.new_value: 4, self.write: 12, self.rebind: 1 + 3 * self.depth, self.count: 0.5}
        if self.depth < 2:
            kinds |= {self.branch: 2, self.choose: 0.5, self.loop: 1.5, self.iterate: 0.4}
        if self.shuffles:
            kinds = {self.write: 4, self.rebind: 1 + 6 * bool(self.depth), self.new_alike: 2, self.new_view: 1}
            if self.depth < 3:
                kinds |= dict.fromkeys((self.branch, self.choose, self.loop), 3 / (1 + self.depth))
        lines = []
        for _ in range(length):
            kind = self.choices(*zip(*kinds.items(), strict=True))[0]
            for _ in range(8):
                oracle.seen.clear()
                try:
                    lines += kind()
                    break
                except REFUSALS:
                    pass
        return lines or ["pass"]

    def ending(self):
        def result():
            expression = self.choice([self.pick, self.pick, self.view, self.value])()
            self.execute(expression)
            return expression

        def statement(count):
            try:
                return f"return ({''.join(f'{result()}, ' for _ in range(count))})"
            except REFUSALS:
                return statement(count)

        count = self.choice([0, 1, 1, 2, 2, 3, 4])
        early = [f"if {self.test()}:", f"    {statement(count)}"] if self.random() < 0.05 else []
        return [*early, statement(count)]

    def bind(self, expression):
        lines = self.execute(f"{(name := self.name('v'))} = {expression}")
        self.values.append(name)
        return lines

    def new_view(self):
        return self.bind(self.view())

    def new_value(self):
        return self.bind(self.value())

    def new_alike(self):
        return self.bind(self.choice([x := self.pick(), self.like(x)]))

    def write(self):
        x = self.pick() if self.random() < 0.7 else self.view()
        if self.random() < 0.55:
            target = f"{x}[{self.index(x, advanced=self.random() < 0.35)}]"
            sign = self.choice(["=", "=", "=", "+=", "-=", "*="])
            return self.execute(f"{target} {sign} {self.source(target)}")
        expression = self.update(x)
        return self.bind(expression) if self.random() < 0.15 else self.execute(expression)

    def update(self, x):
        shape = self.shape_of(x)
        axis, rows = self.randrange(len(shape) or 1), self.rows(x, 0)
        along = self.rows(x, axis)
        picked = f"{x}[{_at(axis, along)}]"
        options = [
            lambda: f"{x}.{self.choice(['add_', 'sub_', 'mul_'])}({self.source(x)})",
            lambda: f"{x}.add_({self.source(x)})",
            lambda: f"{x}.copy_({self.like(x)})",
            lambda: f"{x}.{self.choice(['zero_()', f'fill_({self.number()})'])}",
            lambda: f"{x}.masked_fill_({self.like(x)} > 0, {self.number()})",
            lambda: f"{x}.index_{self.choice(['copy', 'add'])}_({axis}, {along}, {self.like(picked)})",
            lambda: f"ops.assign{self.choice(['', '_add', '_sub'])}({x}, {self.like(x)})",
            lambda: f"ops.scatter_{self.choice(['update', 'add'])}({x}, {rows}, {self.like(f'{x}[{rows}]')})",
        ]
        return self.choice(options)()

    def rebind(self):
        """It keeps each variable's shape, so that a branch or loop round it can be one node."""
        x = self.choice(own := [name for name in self.values if name[0] in "xv"])
        others = [name for name in own if name != x and self.shape_of(name) == self.shape_of(x)]
        if others and self.random() < 0.6:
            y = self.choice(others)
            return self.execute(self.choice([f"{x}, {y} = {y}, {x}", f"{x} = {y}", f"{x}, {y} = {y}, {x} + {y}"]))
        return self.execute(f"{x} {self.choice(['=', '=', '+='])} {self.like(x)}")

    def count(self):
        """A view that a position has led to stays where it is when the position changes."""
        k = self.choice(self.counters)
        return self.execute(self.choice([f"{k}.add_(1)", f"{k}.mul_(0)", f"{k}[...] = ({k} + 1) % 2"]))

    def body(self):
        return _indented(self.block(self.choice([1, 1, 2, 3])))

    def branch(self):
        lines = [f"if {self.test()}:"]
        with self.nested():
            lines += self.body()
        if self.random() < 0.5:
            with self.nested():
                lines += ["else:", *self.body()]
        return lines

    def choose(self):
        x = self.choice([self.pick, self.view])()
        return self.bind(f"{x} if {self.test()} else {self.like(x)}")

    def loop(self):
        k, kind = self.name("s"), self.randrange(5)
        with self.nested():
            self.execute(f"{k} = n * 0")
            self.steps.append(k)
            if kind < 3:
                return [f"for {k} in range({'n' if kind else 2}):", *self.body()]
            test = f"{k} < n" if kind == 3 else f"{k} < 3 and {self.test()}"
            step = self.choice([f"{k} = {k} + 1", f"{k} += 1", f"{k}.add_(1)"])
            return [f"{k} = n * 0", f"while {test}:", *self.body(), f"    {step}"]

    def iterate(self):
        x = self.pick()
        if not 0 < (self.shape_of(x) or [0])[0] < 5:
            raise ValueError("too many rows, or none")
        with self.nested():
            self.bind(f"{x}[0]")
            return [f"for {self.values[-1]} in {x}:", *self.body()]

    # Expressions

    def pick(self):
        return self.choice(self.values[-2:] if self.random() < 0.4 else self.values)

    def number(self):
        return str(self.choice([-2, -1, 0, 1, 2, 3, 7]))

    def test(self):
        if self.breaks and self.random() < 0.5:
            return f"float({self.pick()}.sum()) > 0"
        return self.choice(
            [f"{self.pick()}.sum() > {self.number()}", f"{self.choice(['n', *self.counters, *self.steps])} > 0"]
        )

    def position(self, x, axis):
        k = self.choice(self.counters + self.steps * 3)
        return self.choice([k, k, f"{k} - 1", f"{k} % {self.shape_of(x)[axis] or 1}", f"{k} % 2"])

    def rows(self, x, axis):
        size = (self.shape_of(x) or [1])[axis] or 1
        return self.choice(["rows", "rows[:2]", f"rows % {size}", f"(rows + i) % {size}"])

    def item(self, x, axis):
        size, k = self.shape_of(x)[axis], self.position(x, axis)
        ends = [self.choice(["", "", "", "1", "2", "-1", "-2"]) for _ in range(2)]
        return self.choice(
            [
                ":",
                ":",
                str(self.randrange(-size, size or 1)),
                self.run(size, self.randint(1, size)) if size else ":",
                self.choice(["1:", ":-1", "::2", "::-1", "1::2", ":".join(ends)]),
                k,
                self.choice([f"{k} : {k} + {self.randint(1, 2)}"] * 3 + [":n", "n:", f"{k} : n"]),
            ]
        )

    def index(self, x, advanced=False):
        if not (shape := self.shape_of(x)):
            return self.choice(["...", "None", "()"])
        if advanced and self.random() < 0.25:
            return f"{self.like(x)} > {self.number()}"
        count = self.randint(1, len(shape))
        axes = range(count) if self.random() < 0.75 else range(len(shape) - count, len(shape))
        items = [self.item(x, axis) for axis in axes]
        for place in self.sample(range(count), min(count, self.choice([1, 1, 2]))) if advanced else ():
            listed = str([self.randrange(-1, shape[axes[place]]) for _ in range(3)])
            line = self.part(x, shape, (shape[axes[place]],))
            items[place] = self.choice(
                [listed, self.rows(x, axes[place]), self.rows(x, axes[place]), f"{line or x} > 0"]
            )
        if self.random() < 0.12:
            items.insert(self.randint(0, count), "None")
        return ", ".join(["...", *items] if axes[0] else items)

    def view(self):
        x = self.pick()
        for _ in range(self.choice([1, 1, 2, 3])):
            x = self.view_of(x)
        return x

    def view_of(self, x):
        shape = self.shape_of(x)
        if not shape or not all(shape) or self.random() < 0.4:
            return f"{x}[{self.index(x)}]"
        axes = self.sample(range(len(shape)), len(shape))
        axis, size = axes[0], shape[axes[0]]
        start, piece = self.randrange(size), self.randint(1, size)
        divisor = self.choice([n for n in range(1, 7) if math.prod(shape) % n == 0])
        options = [
            f"{x}.reshape({self.choice([-1, (divisor, -1), (-1, divisor), shape[::-1]])})",
            f"{x}.reshape(-1)",
            f"{x}.expand_dims({self.randint(0, len(shape))})",
            f"{x}.split({piece}, {axis})[{self.choice([0, -1])}]",
            f"{x}.narrow({axis}, {start}, {self.randint(1, size - start)})",
        ]
        if self.random() < 0.3:
            options.append(f"{x}.broadcast_to({(self.randint(1, 2), *(3 if n == 1 else n for n in shape))})")
        if 1 in shape:
            options.append(f"{x}.squeeze({shape.index(1)})")
        if len(shape) > 1:
            options += [f"{x}.T", f"{x}.transpose({tuple(axes)})", f"{x}.swapaxes({axis}, {axes[1]})"]
            options.append(f"{x}.diagonal({self.choice([0, 0, 1, -1])}, {axis}, {axes[1]})")
        return self.choice(options)

    def value(self):
        """Some of these a pass can simplify to their operand, whose memory they must not share."""
        x = self.choice([self.pick, self.view])()
        axis = self.randrange(len(shape := self.shape_of(x)) or 1)
        options = [
            lambda: f"({x} {self.choice('++-*')} {self.source(x)})",
            lambda: f"({x} {self.choice('++-*')} {self.source(x)})",
            lambda: self.choice([f"Tensor({x})", f"({x} * 1)", f"({x} + 0)", f"(-{x})"]),
            lambda: f"ops.where({x} > 0, {x}, {self.like(x)})",
        ]
        if shape:
            options += [
                lambda: f"{x}[{self.index(x, advanced=True)}]",
                lambda: self.choice([f"{x}.sum({axis})", f"{x}.cumsum({axis})", f"{x}.flip(({axis},))"]),
                lambda: f"ops.concat([{', '.join([x, self.like(x)][: self.choice([1, 2, 2])])}], {axis})",
            ]
        if len(shape) == 2 and self.dtype != "i8":
            options.append(lambda: f"({x} @ {x}.T)")
        return self.choice(options)()

    def like(self, x):
        """A tensor with the shape of x. It often overlaps x, whose name starts the expression."""
        shape, y = self.shape_of(x), self.pick()
        if self.random() < 0.4:
            y = next((name for name in self.values if x.startswith((f"{name}[", f"{name}."))), y)
        options = [f"({x} * 2)", f"({x} + {y}.sum())"]
        if shape:
            options += [f"{x}[{_at(self.randrange(len(shape)), '::-1')}]", f"{x}.cumsum(0)"]
        if len(shape) == 2 and shape == shape[::-1]:
            options += [f"{x}.T"] + [f"({x} @ {x})"] * (self.dtype != "i8")
        if part := self.part(y, self.shape_of(y), shape):
            options += [part] * 3 + [f"({x} - {part})", f"({part} + 1)"]
        options += [name for name in self.values if name != x and self.shape_of(name) == shape] * 2
        return self.choice(options)

    def source(self, x):
        """What can be broadcast to x."""
        shape, y, kind = self.shape_of(x), self.pick(), self.random()
        if self.breaks and kind < 0.2:
            return f"int(float({y}.sum()))"
        if kind < 0.3:
            return self.number()
        if kind < 0.4:
            return f"{y}.sum()"
        if kind < 0.55:
            return self.part(y, self.shape_of(y), shape[self.randint(0, len(shape)) :]) or self.number()
        return self.like(x)


def _at(axis, item):
    return ":, " * axis + item


def _indented(lines):
    return [textwrap.indent(line, "    ") for line in lines]
