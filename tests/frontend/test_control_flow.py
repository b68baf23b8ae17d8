"""Python's control flow on tensors. Each function must do compiled what it does eagerly, on every path."""

import ast
import itertools
import logging
import re
import signal
import sys
import threading

import numpy as np
import pytest
from support import ROOT, Call, assert_same, numbers

import cellc
import mindspore as ms
from cellc.cli.conform.samples import assert_close
from cellc.frontend.control.jumps import HOOKS
from cellc.frontend.control.rewriting import GENERATED, Rewriter
from cellc.frontend.trees import leaves
from cellc.ir.errors import BoundsError, TraceError
from cellc.ir.parser import parse
from mindspore import Parameter, Tensor, nn, ops

WEIGHT = Tensor(numbers(20, 20) % 2 - 0.5)
LAYERS = nn.CellList([nn.ReLU(), nn.Tanh(), nn.Dense(20, 20)])


def chain_of_elifs(x, n):
    if n < 0:
        y = -x
    elif 0 <= n < 2:
        y = x @ WEIGHT
    else:
        temporary = x + 1
        y = temporary * temporary
    return y


def loop_with_a_swap(x, n):
    y = x * 2
    while n > 0:
        x, y, n = y, x @ WEIGHT, n - 1
    return x, y


def early_returns(x, n):
    if n == 0:
        return x, n
    for step in range(4):
        x = x + step
        if n == step:
            return x * 2, n + 1
    return -x, n


def break_continue_and_else(x, n):
    count = 0
    while count < 5:
        count += 1
        if count == n:
            continue
        if count > n + 2:
            break
        x = x + count / 2
    else:
        x = -x
    return x, count


def nested_loops_over_a_tensor(x, n):
    for row in range(n):
        for column in range(row, -1, -2):
            x = x + x[row] * column
    return x


def logic(x, n):
    first = (n > 0 and not x.sum() > 1e9) or n == -1
    return x * 2 if n and n - 1 else x + 1, first, n or n + 7


def calls_and_closures(x, n):
    def clipped(value):
        return value if value.max() < n else value / 2

    scale = lambda value: value * (3 if n > 1 else 0.5)  # noqa: E731
    return Call(clipped)(scale(x))


def break_out_of_layers(x, n):
    for layer in LAYERS:
        if n <= 0:
            break
        x, n = layer(x), n - 1
    return x


def choice_by_index(x, n):
    return LAYERS[n % 3](x) + (x, -x)[n % 2] + [0.5, 2.0, 4.0][n % 3 - 3]


def item_assignment(x, n):
    y = x * 1
    while True:
        if n <= 0:
            return y
        y[n] = y[n - 1] + 1
        n = n - 1


def scratch_space_in_a_loop(x, n):
    while n > 0:
        scratch = Tensor(np.zeros(20, np.float32))
        scratch[n] = 5
        x, n = x + scratch, n - 1
    return x


def tuples(x, n):
    state = (x, (n, "name"))
    while state[1][0] > 0:
        state = (state[0] + 1, (state[1][0] - 1, "name"))
    return state[0]


def replaced_and_assigned_to(x, n):
    first = x = x * 1
    while n > 0:
        x[0] = n
        x, n = x + 1, n - 1
    return first, x


STAGED = [
    replaced_and_assigned_to,
    *(chain_of_elifs, loop_with_a_swap, early_returns, break_continue_and_else, nested_loops_over_a_tensor, logic),
    *(calls_and_closures, break_out_of_layers, choice_by_index, item_assignment, scratch_space_in_a_loop, tuples),
]
X, COUNTS = numbers(20, 20), [np.array(n, np.int32) for n in (-1, 0, 1, 2, 3, 5)]


@pytest.mark.parametrize("function", STAGED)
def test_one_graph_serves_every_path(function, compile, tmp_path):
    program = compile(function, X, COUNTS[0])
    assert str(parse(text := program.model.graph.text)) == text.partition("\n")[2].strip()
    program.save(tmp_path / "saved.cellc")
    loaded = cellc.load(tmp_path / "saved.cellc")
    for n in COUNTS:
        for got, want in zip(leaves(loaded(X, n)), leaves(function(Tensor(X), Tensor(n))), strict=True):
            assert_same(got, np.asarray(want), 1e-5, 1e-5)


@pytest.mark.parametrize("function", STAGED)
def test_graph_mode_and_a_graph_cell(function, mode, caplog):
    cells = ms.jit(function), nn.GraphCell(cellc.compile(function, X, COUNTS[0]))
    with caplog.at_level(logging.INFO, "cellc"):
        for n in COUNTS[::2]:
            args = Tensor(X), Tensor(n)
            results = [leaves(cell(*args)) for cell in (*cells, function)]
            for jitted, replayed, want in zip(*results, strict=True):
                assert isinstance(jitted, Tensor) or type(jitted) is type(want)
                assert_same(np.stack([jitted, replayed]), np.stack([want, want]), 1e-5, 1e-5)
    assert not caplog.messages


def other_shapes(x, n):
    return x[:2] if n > 1 else x.astype(ms.int32)


def growing(x, n):
    while n > 0:
        x, n = ops.concat([x, x[:1]]), n - 1
    return x


def recursion(x, n):
    return x if n <= 1 else recursion(x + 1, n - 1) + recursion(x, n - 2)


def a_number_that_python_needs(x, n):
    size, keep = 2, False
    if n > 1:
        size, keep = 4, True
    as_python_sees_it = "x" * size, {2: "a", 4: "b"}[size], isinstance(size, int), keep is True, size != "x"
    return x.reshape(size, -1).mean(0, keep_dims=keep), *as_python_sees_it


def an_endless_iterator(x, n):
    for step in itertools.count():
        if step >= n:
            break
    return x * step


def jumps_in_a_try(x, n):
    try:
        if n > 1:
            return x
    finally:
        x = x + 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        other_shapes,
        growing,
        recursion,
        a_number_that_python_needs,
        an_endless_iterator,
        jumps_in_a_try,
    ],
)
def test_what_cannot_be_staged_is_still_right(function):
    compiled = ms.jit(function)
    for n in COUNTS:
        assert_close(compiled(Tensor(X), Tensor(n)), function(Tensor(X), Tensor(n)))
    with pytest.raises(TraceError, match=r"(?s)cannot be compiled to one graph.*test_control_flow.py"):
        cellc.compile(function, X, COUNTS[0])


def test_the_reason_is_named():
    with pytest.raises(TraceError, match=r"the result is f32\[2,20\] on one path and i32\[20,20\] on another"):
        cellc.compile(other_shapes, X, COUNTS[0])


COUNTER = 0


class Effects(nn.Cell):
    def __init__(self):
        super().__init__()
        self.log, self.calls, self.table = [], 0, {}

    def note(self):
        self.calls += 1

    def construct(self, n):
        global COUNTER
        seen, hits = self.log, 0

        def hit():
            nonlocal hits
            hits += 1

        if n == 0:
            self.log.append("append")
        if n == 1:
            self.note()
        if n == 2:
            self.table["key"] = 1
        if n == 3:
            COUNTER += 1
        if n == 4:
            seen += ["extend"]
        if n == 5:
            hit()
        if n == 6:
            print("six")
        if n == 7:
            raise KeyError("seven")
        return hits


@pytest.mark.parametrize("taken", range(8))
def test_a_path_that_is_not_taken_has_no_effect(taken, graph_mode, capsys):
    net, before, hits = Effects(), COUNTER, 0
    try:
        hits = net(Tensor(taken))
    except KeyError:
        assert taken == 7
    effects = "append" in net.log, net.calls, len(net.table), COUNTER - before, "extend" in net.log, hits
    assert [*map(int, effects), capsys.readouterr().out.count("six")] == [int(n == taken) for n in range(7)]


class Accounts(nn.Cell):
    def __init__(self):
        super().__init__()
        self.a, self.b = Parameter(Tensor(10)), Parameter(Tensor(0))

    def construct(self, n):
        before = self.b * 1
        while self.a > n:
            self.a -= 3
            if self.a % 2 == 0:
                ops.assign_add(self.b, self.a)
        if n < 0:
            self.a = self.b.value()
        return before, self.a, self.b


def test_assignments_happen_in_program_order(compile):
    eager, program = Accounts(), compile(Accounts(), "i64[]")
    for n in (20, 5, 2, -9, 0):
        assert [int(each) for each in program(np.int64(n))] == [int(each) for each in eager(Tensor(n))]


def test_an_index_is_checked_only_on_the_path_that_is_taken(compile):
    def walk(table, n):
        position = n * 0
        while position < n:
            position = table[position]
        return position

    program, table = compile(walk, "i64[3]", "i64[]"), np.int64([1, 2, 3])
    assert (program(table, np.int64(3)), program(table, np.int64(0))) == (3, 0)
    with pytest.raises(BoundsError, match="index 3"):
        program(table, np.int64(9))
    with pytest.raises(IndexError):
        ms.jit(lambda x, n: LAYERS[n](x))(Tensor(X), Tensor(3))


def count_down(n):
    steps = 0
    while n != 0:
        n, steps = n - 1, steps + 2
    return steps


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_a_long_loop_can_pause_and_be_interrupted():
    program = cellc.compile(count_down, "i64[]")
    assert program(np.int64(5_000_000)) == 10_000_000
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        program(np.int64(-1))
    assert program(np.int64(3)) == 6


@pytest.mark.parametrize(
    "edit", [("+ 1", "+ 2"), ("+ 1", "+ 1.0"), ("is not", "is"), ("not in", "in"), ("        y = 0", "    y = 0")]
)
def test_source_that_has_changed_or_is_missing_is_not_used(tmp_path, edit):
    code = """def function(x, y=1):
    if y not in (1, x):
        x = -x
        y = 0
    return x * y + 1 if (y is not x) & (x > 0) else x
"""
    (path := tmp_path / "edited.py").write_text(code.replace(*edit))
    for name in (str(path), "<string>"):
        exec(compile(code, name, "exec"), scope := {"__name__": "edited"})
        assert ms.jit(scope["function"])(Tensor(1.0)).item() == 2
        with pytest.raises(TraceError, match="cannot find the source of function"):
            cellc.compile(scope["function"], "f32[]")


def test_rewriting_keeps_pythons_meaning():
    class Base(nn.Cell):
        def construct(self, x):
            return x + 1

    class Child(Base):
        __hidden = 3

        def construct(self, x, *rest, scale=2, **options):
            total = [y for y in range(self.__hidden) if y or not rest]
            for value in iter(total):
                if (doubled := value * scale) > 2:
                    break
            else:
                doubled = None
            if options:
                del doubled
            return super().construct(x) * doubled if x > 0 else x

    net = Child()
    assert [ms.jit(lambda x: net(x, 0))(Tensor(x)).item() for x in (1.0, -1.0)] == [8, -1]
    with pytest.raises(UnboundLocalError):
        ms.jit(lambda x: net(x, extra=1))(Tensor(1.0))


def test_the_manual_shows_what_a_function_is_converted_to():
    section = (ROOT / "docs/control-flow.md").read_text("utf-8").partition("## A converted function")[2]
    written, shown = re.findall(r"```python\n(.*?)```", section, re.S)
    converted = ast.unparse(ast.fix_missing_locations(Rewriter().visit(ast.parse(written))))
    converted = converted.replace(repr(HOOKS), "hooks").replace(f"*, {GENERATED}=None", "")
    assert "".join(converted.split()) == "".join(shown.split())
