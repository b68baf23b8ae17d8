"""One program for many shapes, and results whose size depends on data."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from support import Call, assert_same, numbers

import cellc
import mindspore as ms
from cellc.backends.build import build
from cellc.ir.errors import ShapeError, SizeError, TraceError
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse, thaw
from cellc.ir.sizes import resolved
from cellc.ir.types import parse_type
from mindspore import Tensor, nn, ops

RNG = np.random.default_rng(0)
W = Tensor(RNG.normal(size=(8, 20)).astype("f4"))
FILTERS = Tensor(RNG.normal(size=(8, 3, 3, 3)).astype("f4"))
TABLE = Tensor(RNG.normal(size=(80, 8)).astype("f4"))


def draw(spec, **sizes):
    dtype, shape = resolved(parse_type(spec), sizes)
    return RNG.integers(0, 5, shape).astype(dtype) if dtype.kind == "i" else RNG.normal(size=shape).astype(dtype)


def attention(x):
    batch, length, _ = x.shape
    x = x + TABLE[:length]
    heads = x.reshape(batch, length, 2, -1).transpose(0, 2, 1, 3)
    scores = heads @ heads.swapaxes(-1, -2) / 2
    causal = ops.arange(length)[:, None] >= ops.arange(length)
    return (ops.softmax(ops.where(causal, scores, -1e9), -1) @ heads).transpose(0, 2, 1, 3).reshape(batch, -1, 8)


def image(x):
    y = ops.relu(ops.conv2d(x, FILTERS, stride=2, pad_mode="pad", padding=1))
    return ops.max_pool2d(y, 3, 2, 1).mean((2, 3)) @ W


def recurrent(x):
    state = ops.zeros((len(x), 8))
    for step in range(x.shape[1]):
        state = ops.tanh(state + x[:, step])
    return state if x.shape[1] > 4 else -state


def picked_in_a_loop(x):
    total, limit = ops.zeros(()), Tensor(0.0)
    while limit < x.max():
        total, limit = total + (x[x > limit] ** 2).sum(), limit + 0.5
    return total


def assigned(x):
    y = x * 1
    y[x > 0] = x[x > 0] * 2
    return y


CASES = {
    "elementwise": (lambda x, y: ops.exp(x) * y + len(x), "f32[N,L]", "f32[L]"),
    "reductions": (lambda x: (x.sum(), ops.amax(x, 0), x.mean(1), x.var(1)), "f32[N,L]"),
    "movement": (lambda x: (x.T.flatten(), ops.concat([x[:, 1:-1], x[:, ::-2], x[:, :3]], 1), x[-1]), "f32[N,L]"),
    "empty reader": (lambda x, y: (z := ops.exp(x), y[1:, None] * z), "f32[N]", "f32[L]"),
    "tile": (lambda x, y: ops.tile(x, (2, len(y))) + y.sum(), "f32[N,3]", "f32[L]"),
    "attention": (attention, "f32[N,L,8]"),
    "image": (image, "f32[N,3,L,9]"),
    "gather": (lambda x, i: (TABLE[i], x[i % len(x)]), "f32[N,3]", "i32[L]"),
    "gradient": (ms.grad(lambda x, w: ops.tanh(x[:, 1:] @ w).mean(0), (0, 1)), "f32[N,L,8]", "f32[8,5]"),
    "control": (recurrent, "f32[N,L,8]"),
    "mask": (lambda x: (x[x[:, 0] > 0.5] @ W, ops.nonzero(x > 1), x[x > 9].sum()), "f32[L,8]"),
    "unique": (lambda x: ops.unique(x), "i32[L]"),
    "mask gradient": (ms.grad(lambda x: (ops.masked_select(x, x > 0) ** 2).sum()), "f32[L]"),
    "mask in a loop": (picked_in_a_loop, "f32[L]"),
    "mask assignment": (assigned, "f32[L]"),
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_every_size(name, target):
    function, *specs = CASES[name]
    program = cellc.compile(function, *specs, target=target)
    assert str(parse(text := program.executable.graph.text, program.executable.graph.constants)) in text
    for n, length in [(1, 1), (3, 70), (2, 5)]:
        arrays = [draw(spec, N=n, L=length) for spec in specs]
        ms.set_context(device_target="CPU")
        expected = as_tuple(function(*map(Tensor, arrays)))
        interpreted = interpret(program.graph, [*arrays, *(np.asarray(slot.array) for slot in program.model.slots)])
        for want, *results in zip(expected, as_tuple(program(*arrays)), interpreted, strict=True):
            for result in results:
                np.testing.assert_allclose(result, want.asnumpy(), rtol=1e-4, atol=1e-4, strict=True)


def test_selecting_matches_numpy():
    x = np.array([[3, 0, 1], [1, 3, 0]], "i4")
    assert ops.NonZero()(Tensor(x)).tolist() == np.argwhere(x).tolist()
    assert [each.tolist() for each in Tensor(x).nonzero(as_tuple=True)] == [each.tolist() for each in x.nonzero()]
    assert ops.masked_select(Tensor(x), Tensor([True, False, True])).tolist() == [3, 1, 1, 0]
    assert [each.tolist() for each in ops.unique(Tensor(x))] == [[3, 0, 1], [[0, 1, 2], [2, 0, 1]]]
    assert ops.nonzero(Tensor(1)).shape == (1, 0)


def test_a_saved_program_needs_no_compiler_for_a_new_size(tmp_path):
    net = nn.Dense(8, 5)
    cellc.compile(lambda x: net(x[x[:, 0] > 0]), "f32[N,8]").save(path := tmp_path / "net.cellc")
    script = """
import sys, numpy, cellc
program = cellc.load(sys.argv[1])
print(*(program(numpy.full((n, 8), n - 2, "f4")).shape for n in (1, 3, 16)), {"numba", "networkx"} & set(sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "(0, 5) (3, 5) (16, 5) set()"
    x = Tensor(draw("f32[6,8]"))
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        np.testing.assert_allclose(nn.GraphCell(cellc.load(path))(x), net(x[x[:, 0] > 0]), atol=1e-5)


def test_sizes_that_a_program_does_not_serve_are_refused():
    def checked(x, y):
        if x.shape[1] > 64:
            raise ValueError("too long")
        return x + y + TABLE[: len(x), :1]

    program = cellc.compile(checked, "f32[N,L]", "f32[L]")
    for shapes, message in [
        ([(2, 65), (65,)], r"L <= 64, but L is 65.\s+in checked"),
        ([(81, 2), (2,)], "N is 81"),
        ([(2, 3), (4,)], r"y: f32\[L\], but got f32\[4\].\s+Here L is 3"),
    ]:
        with pytest.raises(ShapeError, match=message):
            program(*(np.ones(shape, "f4") for shape in shapes))
    with pytest.raises(ShapeError, match="1 <= _0"):
        cellc.compile(lambda x: x[x > 0].max(), "f32[3]")(np.zeros(3, "f4"))


def test_what_cannot_have_variable_sizes_says_so():
    with pytest.raises(TraceError, match="needs the size N as a number"):
        cellc.compile(lambda x: ops.stack(list(x)), "f32[N]")
    with pytest.raises(ValueError, match="cannot tell the size N"):
        cellc.compile(lambda x: x, "f32[2*N]")
    with pytest.raises(TraceError, match="has no values"):
        Tensor(shape=[None], dtype=ms.float32) + 1


class Net(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, ms.Parameter(0)

    def construct(self, x, y):
        self.calls += 1
        return self.function(x, y)


def looped(x, y):
    return ops.stack([row * y.sum() for row in x])


def printed(x, y):
    print(x.shape)
    return x[x > 0] * len(x)


def cut(x, y):
    if len(x) > 3:
        x = x[:3]
    return x, x.shape


@pytest.mark.parametrize(
    ("function", "traces"),
    [(lambda x, y: x / y.shape[0] + y.sum(), 2), (lambda x, y: x + y, None), (cut, 3), (looped, None), (printed, None)],
)
def test_set_inputs(function, traces, caplog):
    """Whatever a function does with its sizes, it gives the right answer, and it is traced again only for a reason."""
    net, lengths = Net(function), [(4, 4), (9, 9), (1, 6), (2, 2), (3, 1), (1, 1), (0, 0)]
    net.set_inputs(*[Tensor(shape=[None, 3], dtype=ms.float32)] * 2)
    lengths = lengths[: -1 if traces or function is looped else None]
    caplog.set_level(logging.INFO, "cellc")
    for pair in lengths:
        args = [Tensor(draw("f32[N,3]", N=n)) for n in pair]
        ms.set_context(mode=ms.PYNATIVE_MODE)
        expected = as_tuple(function(*args))
        ms.set_context(mode=ms.GRAPH_MODE)
        for result, want in zip(as_tuple(net(*args)), expected, strict=True):
            np.testing.assert_allclose(result, want, atol=1e-5, strict=True)
    assert net.calls.item() == len(lengths)
    assert traces is None or caplog.text.count("Tracing Net again") == traces - 1
    with pytest.raises(ShapeError, match=r"declared f32\[-1,3\], but the call has f32\[2,4\]"):
        net(*[Tensor(draw("f32[2,4]"))] * 2)


def test_a_measured_size_of_one_still_broadcasts():
    function = ms.jit(lambda x, y: x[x > 0] + y)
    assert function(Tensor([1.0, 2, -3]), Tensor([1.0, 1])).tolist() == [2, 3]
    assert function(Tensor([1.0, -2, -3]), Tensor([1.0, 2])).tolist() == [2, 3]


def test_many_cuts_keep_a_size_short():
    def function(x):
        for _ in range(20):
            x = x[1:]
        return x

    assert cellc.compile(function, "f32[N]")(np.arange(23, dtype="f4")).tolist() == [20, 21, 22]


def test_text_has_the_size_of_the_call():
    function = ms.jit(lambda x: f"{x.shape}, {len(x[x > 0])}", input_signature=Tensor(shape=[None], dtype=ms.float32))
    assert [function(Tensor(each)) for each in ([1.0, 0], [1.0, 2, 3])] == ["(2,), 1", "(3,), 3"]


def test_a_measured_size_is_taken_to_fit():
    x, weights = Tensor([1.0, -2, 3]), Tensor([5.0, 7])
    gradient = ms.jit(ops.GradOperation(sens_param=True)(lambda x: x[x > 0]))
    assert gradient(x, weights).tolist() == [5, 0, 7]
    halves = ms.jit(lambda x: ops.Split(0, 2)(x[x > 0]))
    assert [each.tolist() for each in halves(x)] == [[1], [3]]
    for call in (lambda: halves(abs(x)), lambda: gradient(abs(x), weights)):
        with pytest.raises(ShapeError, match=r"f32\[3\]"):
            call()


def test_a_function_that_runs_by_parts_still_checks_a_measured_size():
    function = ms.jit(lambda x: float((x[x > 0] + Tensor([1.0, 2])).sum()))
    assert function(Tensor([1.0, -2, 3])) == 7
    with pytest.raises(ShapeError, match="sizes 3 and 2 differ"):
        function(Tensor([1.0, 2, 3]))


def test_the_arena_holds_values_that_are_empty_at_most_sizes(compile):
    def function(x):
        rows = x[-3:2] * 2
        return rows.sum(1, keepdims=True) * rows.sum(0)

    program = compile(function, "f32[L,16]")
    for length in (3, 1, 4, 40):
        x = numbers(length, 16)
        assert_same(program(x), function(Tensor(x)))


@pytest.mark.parametrize(("own", "asked"), [("2,2", "N,2"), ("N,N", "2,N"), ("2,N", "N,N"), ("N,2", "3,2,N")])
def test_a_broadcast_equates_sizes_on_one_axis_and_leaves_the_others(own, asked):
    program = cellc.compile(lambda x, y: ops.broadcast_to(x, y.shape), f"f32[{own}]", f"f32[{asked}]")
    x, y = draw(f"f32[{own}]", N=2), draw(f"f32[{asked}]", N=2)
    assert_same(program(x, y), np.broadcast_to(x, y.shape))
    with pytest.raises(ShapeError, match="N is 3"):
        program(draw(f"f32[{own}]", N=3), draw(f"f32[{asked}]", N=3))


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_what_an_empty_result_reads_is_still_stored(target):
    def function(x, empty):
        doubled = x * 2
        return doubled * empty, (doubled * empty).sum(1), doubled, ops.argsort(empty, 2)

    x, empty = numbers(3, 1, 5), np.zeros((3, 0, 5), "f4")
    results = cellc.compile(function, "f32[N,1,5]", "f32[N,0,5]", target=target)(x, empty)
    assert [each.shape for each in results] == [(3, 0, 5), (3, 5), (3, 1, 5), (3, 0, 5)]
    assert_same(results[1], np.zeros((3, 5), "f4"))
    assert_same(results[2], x * 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.topk(x, 50)[0],
        lambda x: x.narrow(1, 40, 10),
        lambda x: ops.gather_elements(Tensor(numbers(2, 60)), 0, (x > x.narrow(1, 40, 10).sum()).int()),
        lambda x: ops.gather_elements(x, 0, Tensor(np.arange(50).reshape(1, 50) % 2)),
    ],
)
def test_an_operator_that_needs_a_large_size_requires_it(function):
    program, x = cellc.compile(function, "f32[2,N]"), draw("f32[2,60]")
    assert_same(program(x), function(Tensor(x)))
    with pytest.raises(ShapeError, match="N is 49"):
        program(x[:, :49])


def test_an_operator_that_refuses_every_size_is_an_error():
    with pytest.raises(ShapeError, match="cannot take"):
        cellc.compile(lambda x: x.narrow(0, 1, x.shape[0]), "f32[N]")


@pytest.mark.parametrize(
    "function",
    [
        ops.diagonal,
        lambda x: ops.diagonal(x, -2),
        lambda x: ops.tensor_split(x, 3, 1)[1],
        lambda x: ops.var(x, 1, ddof=2),
    ],
)
def test_an_operator_that_takes_the_smaller_of_two_sizes_serves_both_orders(function):
    program = cellc.compile(function, "f32[40,N]")
    for n in (1, 3, 32, 70):
        x = draw("f32[40,N]", N=n)
        np.testing.assert_allclose(program(x), function(Tensor(x)).asnumpy(), rtol=1e-4, strict=True)


def test_a_variable_size_beside_an_axis_of_size_zero(compile):
    program = compile(lambda x: (x, x.repeat_interleave(3, 0), x.tile((2, 2)).T, x.flatten().sum() + 1), "f32[N,0]")
    results = program(np.zeros((5, 0), "f4"))
    assert [each.shape for each in results] == [(5, 0), (15, 0), (0, 10), ()] and results[-1] == 1


def test_a_row_of_a_bounded_variable_length_is_cached(compile):
    def function(x):
        return ops.softmax(x[:, :20]), ops.diagonal(x.reshape(3, -1, 1) + Tensor(numbers(65)))

    program = compile(function, "f32[3,N]")
    for n in (2, 20, 33):
        for result, expected in zip(program(x := draw("f32[3,N]", N=n)), function(Tensor(x)), strict=True):
            np.testing.assert_allclose(result, expected.asnumpy(), rtol=1e-5, strict=True)


def assigned_in_a_branch(x, z):
    y = x.copy()
    if x[0] > 0:
        y[y > z] = 7
    return y


def assigned_in_a_loop(x, z):
    y = x.copy()
    for _ in range((x[0] > 0).astype("int32") + 1):
        y[y > z] = -y.max()
    return y


def replaced_in_a_branch(x, z):
    return x + z if x[0] > 0 else x


def replaced_in_a_loop(x, z):
    while x.sum() < 50:
        x = z.abs() + x + 1
    return x


@pytest.mark.parametrize("types", [("f32[N]", "f32[9]"), ("f32[N]", "f32[M]"), ("f32[LONG]", "f32[M]")], ids=str)
@pytest.mark.parametrize(
    "function", [assigned_in_a_branch, assigned_in_a_loop, replaced_in_a_branch, replaced_in_a_loop]
)
def test_sizes_that_one_path_requires_to_be_equal_are_one_size_after_it(function, types):
    program, z = cellc.compile(function, *types), numbers(9, seed=1)
    for x in (numbers(9), -numbers(9)):
        assert_same(program(x, z), function(Tensor(x), Tensor(z)).asnumpy(), 1e-6)
    with pytest.raises(SizeError):
        program(numbers(8), z)


def test_a_scatter_whose_count_is_a_product_of_clamped_sizes(compile):
    def assign(x):
        y = x.copy()
        y[10:, 10::3] = x[10:, 10::3] * x[10:, 10::3]
        return y

    def function(x):
        return assign(x), ms.grad(assign)(x)

    program = compile(function, "f32[N,N]")
    for n in (4, 11, 31):
        for result, expected in zip(program(x := draw("f32[N,N]", N=n)), function(Tensor(x)), strict=True):
            assert_same(result, expected.asnumpy(), 1e-6)


def test_an_index_beyond_a_variable_size_raises_even_if_nothing_reads_it():
    def function(x):
        _ = x[x > 0][1]
        return x + 1

    compiled = ms.jit(function)
    assert compiled(Tensor([1.0, 2])).tolist() == [2, 3]
    with pytest.raises(IndexError, match="index 1"):
        compiled(Tensor([1.0, -2]))


def test_a_requirement_on_a_size_from_a_branch_is_in_that_branch():
    def function(x):
        return x[x > 1][1] if x[0] > 0 else x[0]

    program = build(thaw(cellc.compile(function, "f32[3]").model.graph), single=True)  # as another release would
    assert [program(np.float32(each)) for each in ([1, 2, 3], [-1, 0, 0])] == [3, -1]
    with pytest.raises(SizeError, match="_0 is 1"):
        program(np.float32([1, 2, 0]))


def test_the_interpreter_checks_what_a_graph_assumes_of_sizes_from_data():
    graph = cellc.compile(lambda x, y: x[x > 0] + y[y > 0], "f32[3]", "f32[3]").graph
    assert interpret(graph, np.float32([[1, 0, 2], [0, 3, 4]]))[0].tolist() == [4, 6]
    with pytest.raises(ValueError, match="_0 is 2 and _1 is 1"):
        interpret(graph, np.float32([[1, 0, 2], [0, 3, 0]]))


def test_the_third_derivative_of_a_running_product_of_zeros(graph_mode):
    def third(x):
        first = ms.grad(lambda x: x.cumprod(0).sum())
        second = ms.grad(lambda x: first(x)[2])
        return ms.grad(lambda x: second(x)[1])(x)

    net = Call(third)
    net.set_inputs(Tensor(shape=[None], dtype=ms.float32))
    assert net(Tensor([0.0, 0, 0, 5])).tolist() == [6, 0, 0, 0]  # of x0 x1 x2 (1 + x3)
    with pytest.raises(TraceError, match="needs the size"):
        cellc.compile(third, "f32[N]")


def test_a_scatter_into_a_row_of_variable_length_at_a_tensors_position():
    def function(x, row):
        y = ops.stack([x, x])
        ops.scatter_update(y[row], Tensor([1]), Tensor([9.0]))
        return y

    program = cellc.compile(function, "f32[N]", "i64[]")
    for size, row in [(2, 0), (3, 1)]:
        expected = np.zeros((2, size), np.float32)
        expected[row, 1] = 9
        np.testing.assert_array_equal(program(np.zeros(size, np.float32), row), expected)
