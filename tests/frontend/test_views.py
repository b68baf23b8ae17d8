"""Views and writes in place. NumPy runs the same statements, and is the oracle."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from support import Call, assert_same, run

import mindspore as ms
from cellc.frontend.trees import leaves
from cellc.ir.errors import TraceError, UnsupportedError
from mindspore import Parameter, Tensor, mint, nn, ops
from mindspore import numpy as mnp


@pytest.fixture(params=["CPU", pytest.param("GPU", marks=pytest.mark.cuda)])
def device(request):
    ms.set_context(device_target=request.param)


def grid(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 4


def as_tensors(*arrays):
    return [Tensor(each) if isinstance(each, np.ndarray) else each for each in arrays]


def assert_like_numpy(function, *arrays, call=None):
    """The results, and what becomes of the arguments. An array without axes is a number to NumPy."""
    tensors, arrays = as_tensors(*arrays), [each.copy() if each.ndim else each.item() for each in arrays]
    actual, expected = (call or Call(function))(*tensors), function(*arrays)
    for got, want in zip(leaves((actual, tensors)), leaves((expected, arrays)), strict=True):
        np.testing.assert_array_equal(got.asnumpy(), want, strict=isinstance(want, np.ndarray))


VIEWS = {
    "row": (lambda x: x[1], None),
    "element": (lambda x: x[1, 2, 3, ...], None),
    "steps": (lambda x: x[::-1, None, 1:, ::2], None),
    "empty": (lambda x: x[:, 2:2], None),
    "reshape": (lambda x: x.reshape(4, 6)[1:3], None),
    "reshape of a slice": (lambda x: x[:, 1:].reshape(2, 8), None),
    "reshape that must copy": (lambda x: x[:, :, 1:].reshape(2, 9), None),
    "split of a strided axis": (lambda x: x.T.reshape(2, 2, 3, 2), None),
    "flat transpose": (lambda x: x.T.reshape(-1), None),
    "swapaxes": (lambda x: x.swapaxes(0, 2)[1], None),
    "squeeze": (lambda x: x[:1].squeeze(), None),
    "iteration": (lambda x: list(x)[1], None),
    "view": (lambda x: x.view(-1)[::5], lambda x: x.reshape(-1)[::5]),
    "split": (lambda x: ops.split(x, 2, 2)[1], lambda x: x[..., 2:]),
    "chunk": (lambda x: x.chunk(2)[1], lambda x: x[1:]),
    "unbind": (lambda x: x.unbind(1)[2], lambda x: x[:, 2]),
    "narrow": (lambda x: x.narrow(2, 1, 2), lambda x: x[..., 1:3]),
    "select": (lambda x: mint.select(x, 1, -1), lambda x: x[:, -1]),
    "moveaxis": (lambda x: mnp.moveaxis(x, 0, -1)[0], lambda x: np.moveaxis(x, 0, -1)[0]),
    "contiguous": (lambda x: x[1].contiguous(), lambda x: x[1]),
    "diagonal": (lambda x: x.diagonal(1, 1, 2), lambda x: np.einsum("bii->bi", x[..., 1:])),
    "picked": (lambda x: x[[1, 0]], None),
    "copy": (lambda x: x.T.contiguous(), lambda x: x.T.copy()),
    "flip": (lambda x: x.flip(0), lambda x: x[::-1].copy()),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_and_its_base_see_each_others_writes(name, mode, device):
    def statements(x, take):
        y = x * 1
        view = take(y)
        view[...] = view * 2 + 100
        y[1] = y[1] + 7
        take(x)[...] = -1
        return y, view

    own, in_numpy = VIEWS[name]
    x, array = Tensor(grid(2, 3, 4)), grid(2, 3, 4)
    for got, want in zip(
        (*run(lambda x: statements(x, own), x), x), (*statements(array, in_numpy or own), array), strict=True
    ):
        assert_same(got, want)


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_of_an_argument_is_returned_as_one(name, mode):
    own, in_numpy = VIEWS[name]
    x, array = Tensor(grid(2, 3, 4)), grid(2, 3, 4)
    run(own, x)[...], (in_numpy or own)(array)[...] = 50, 50
    assert_same(x, array)


def overlapping(x):
    x[1:] = x[:-1]
    x[:, :2] += x[:, 2:]
    x[:3, :3] = x[:3, :3].T
    return x * 1


def picks(x):
    x[[2, 0], 1:] = x[:2, :3]
    x[:, [1, 1]] = x[:, 2:]
    x.T[x.T > 5] = 0
    x[None, 1, [0, 3]] = 9
    x[1:][x[1:, 0] > 0, ::-2] = -3
    return x * 1


def two_results_of_one_base(x):
    y = x * 2
    return y, y[0], y


def a_write_before_a_graph_break(x):
    row = x[1]
    row[0] = 9
    before = float(x.sum())
    x[1, 1] = before
    return row * 1


@pytest.mark.parametrize("function", [overlapping, picks, a_write_before_a_graph_break])
def test_statements(function, mode, device):
    assert_like_numpy(function, grid(3, 4))


def test_results_share_memory_as_they_did_in_the_function(mode):
    whole, row, again = run(two_results_of_one_base, Tensor(grid(2, 2)))
    row[1] = 5
    assert whole.tolist() == again.tolist() == [[-8, 5], [-4, -2]]


def test_methods_in_place_write_through_views(mode, device):
    def function(y, rows):
        y[0].add_(y[1]).mul_(2)
        y[:, 3].fill_(7)
        y.T[1].copy_(y.T[0])
        y[1:].index_add_(1, rows, y[:2, :2])
        y.index_copy_(0, rows[:1], y[2:])
        y.diagonal().zero_()

    want = grid(3, 4)
    want[0] = (want[0] + want[1]) * 2
    want[:, 3], want[:, 1] = 7, want[:, 0]
    want[1:, [1, 2]] += want[:2, :2].copy()
    want[1] = want[2]
    np.fill_diagonal(want, 0)
    run(function, y := Tensor(grid(3, 4)), Tensor([1, 2]))
    assert_same(y, want)


# Branches and loops.


def chosen_by_a_branch(x, n):
    y = x * 0
    chosen = y[0, ::-1]
    if n > 1:
        chosen = x[1]
    chosen[0] = 50
    x[1, 1] = y[0, 1] = 60
    return y, chosen * 1


def chosen_twice(x, n):
    y = x * 2 if n > 0 else x
    z = y if n > 2 else x[::-1]
    z[0] = 1
    return y * 1, z * 1


def kept_by_a_loop_that_may_not_run(x, n):
    y = x
    while n > 1:
        y, n = y * 2, n - 1
    y[0] = 7
    return y * 1


def written_and_replaced(x, n):
    y = x
    for i in range(n):
        y[i] = 100
        y = y + 1
    return y * 1


def returned_by_a_step(x, n):
    def filled(buffer, row):
        buffer[row] = buffer[row - 1] * 2
        return buffer

    y = x
    for i in range(n):
        y = filled(y, i)
    return y * 1


def a_view_read_in_each_step(x, n):
    column, total = x[:, 0], x[0] * 0
    for i in range(n):
        x[i] = i
        total = total + column.sum()
    return total


def windows(x, n):
    x[:, n : n + 1] = x[:, :1] * 3
    x[n - 1][1:] = 8
    return x[:, n : 1 + n] * 1, x[:n].sum(), x[:, n - 1 :: 2].sum(), x[:, -n:].sum()


def swapped_buffers(x, n):
    a, b = x, x * 0
    for _ in range(n):
        b[...] = a + 1
        a, b = b, a
    return a * 1


def written_after_a_swap(x, n):
    a, b = x, x * 0
    for _ in range(n):
        a, b = b, a
    a[0] = 9
    return b * 1


def chosen_among_three(x, n):
    if n == 0:
        row = x[0]
    elif n == 1:
        row = x[1]
    else:
        row = x[2]
    row[0] = 9
    return x * 1


def chosen_at_a_position(x, n):
    row = x[n - 1] if n > 1 else x[n : n + 2][1, ::-1]
    row[1:] = 9
    x[1] += 1
    return row * 1


def reshaped_after_a_choice(x, n):
    y = x[:, ::-1] if n > 1 else x
    y.reshape(-1)[0] = 9
    return y * 1


def best_so_far(x, n):
    best, y = x, x * 1
    for i in range(n):
        y = y + 1
        if i != 1:
            best = y
    best[0] = 9
    return y * 1, best * 1


def a_row_from_a_loop(x, n):
    row = x[0] * 0
    for i in range(n):
        row = x[i]
    row[0] = 9
    return x * 1


def a_view_of_the_state(x, n):
    y = x
    for _ in range(n):
        y = y[::-1]
    float(x.sum())
    y[0] = 9
    return y * 1


IN_ONE_GRAPH = [
    *(chosen_by_a_branch, chosen_twice, kept_by_a_loop_that_may_not_run, written_and_replaced, returned_by_a_step),
    *(
        a_view_read_in_each_step,
        windows,
        swapped_buffers,
        written_after_a_swap,
        chosen_among_three,
        best_so_far,
        chosen_at_a_position,
    ),
]
IN_PARTS = [reshaped_after_a_choice, a_row_from_a_loop, a_view_of_the_state]


@pytest.mark.parametrize("function", IN_ONE_GRAPH + IN_PARTS)
def test_control_flow_and_positions(function, mode):
    net = Call(function)
    for n in range(4):
        assert_like_numpy(function, grid(3, 4), np.array(n), call=net)


@pytest.mark.parametrize("function", IN_ONE_GRAPH)
def test_one_program_serves_every_path_and_writes_to_the_callers_array(function, compile):
    program = compile(function, "f32[3,4]", "i64[]")
    for n in range(4):
        results, expected = program(x := grid(3, 4), np.array(n)), function(want := grid(3, 4), n)
        for got, each in zip(leaves((results, x)), leaves((expected, want)), strict=True):
            np.testing.assert_array_equal(got, each)


def test_what_one_graph_cannot_follow_is_refused_ahead_of_time():
    with pytest.raises(TraceError, match="share memory"):
        ms.compile(a_row_from_a_loop, "f32[3,4]", "i64[]")


@pytest.mark.parametrize("position", [-3, -1, 3, 9])
def test_a_window_that_is_cut_short_is_as_in_numpy(position, graph_mode):
    def function(x, n):
        x[n : n + 2] = 1
        return x[n : n + 2] * 2

    net = Call(function)
    for n in (1, position):
        assert_like_numpy(function, grid(4, 2), np.array(n), call=net)


def test_a_cache_with_a_position_of_its_own_compiles_once(graph_mode):
    class Cache(nn.Cell):
        def __init__(self):
            super().__init__()
            self.keys, self.length = Parameter(ops.zeros((2, 8, 3))), Parameter(Tensor(0))

        def construct(self, new):
            end = self.length + new.shape[1]
            self.keys[:, self.length : end] = new
            ops.assign(self.length, end)
            return self.keys[:, :end].mean(1)

    program, chunks = ms.compile(Cache(), "f32[2,N,3]"), [grid(2, n, 3) * n for n in (3, 1, 1, 2)]
    for count, chunk in enumerate(chunks, 1):
        assert_same(program(chunk), np.concatenate(chunks[:count], 1).mean(1), 1e-6, 1e-6)
    with pytest.raises(IndexError):
        program(chunks[0])
    assert_same(program(chunks[1]), np.concatenate([*chunks, chunks[1]], 1).mean(1), 1e-6, 1e-6)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_result_that_a_path_chose_is_the_callers_tensor(breaks, mode):
    def function(x, n):
        y = x[1] if n > 0 else x[0] * 2
        while n > 1:
            y, n = y + 1, n - 1
        if breaks:
            float(x.sum())
        return y

    net = Call(function)
    for n in range(3):
        x, array = Tensor(grid(2, 2)), grid(2, 2)
        net(x, Tensor(n))[0] = function(array, n)[0] = 9
        assert_same(x, array)


def test_two_results_share_memory_if_a_path_made_them_one(mode):
    def function(x):
        y = x + 1
        return (y[::-1] if y.sum() > 0 else y * 1), y

    net = Call(function)
    for first, expected in (1.0, [2, 9]), (-5.0, [-4, 1]):
        chosen, y = net(Tensor([first, 0.0]))
        chosen[0] = 9
        assert y.tolist() == expected


def test_a_length_from_data_broadcasts_if_it_is_one(graph_mode):
    def function(x, n):
        x[n : n + 2] = 9
        return x[n:] - x, x[x[:, 0] < -3] * x

    assert_like_numpy(function, grid(4, 2), np.array(3))


def test_a_window_that_is_cut_short_before_a_graph_break(graph_mode):
    def function(x, n):
        x[n : n + 2] = 9
        return x * float(x.sum())

    assert_like_numpy(function, grid(4), np.array(3))
    assert_like_numpy(lambda x: (x - x[x < -3]) * float(x.sum()), grid(4))


def test_a_short_last_window_in_a_function_that_counts_its_calls(graph_mode):
    data, calls = Tensor(grid(5)), {"count": 0}

    def function(start):
        calls["count"] += 1
        return data[start : start + 2] * 1

    net = Call(function)
    assert [net(Tensor(start)).tolist() for start in (0, 2, 4)] == [[-4, -3], [-2, -1], [0]]
    assert calls == {"count": 3}


def test_a_strided_argument_of_variable_size_is_reshaped_to_a_view(graph_mode):
    net = Call(lambda x: x.reshape(2, -1)[0].fill_(9))
    net.set_inputs(Tensor(shape=[None], dtype=ms.float32))
    net((x := ops.zeros(8))[::2])
    assert x.tolist() == [9, 0, 9, 0, 0, 0, 0, 0]


# Arguments that share memory.


def write_then_read(a, b):
    a[0] = 50
    return b * 1


def with_a_graph_break(a, b):
    a[0] = 50
    first = float(b.sum())
    a[1] = first
    return b * 1


def after_a_graph_break(a, b):
    a[0] = float(b.sum())
    return b * 1


@pytest.mark.parametrize("function", [write_then_read, with_a_graph_break, after_a_graph_break])
def test_arguments_that_share_memory(function, mode, device):
    net = Call(function)
    for pair in [
        lambda x: (x[0], x[1]),
        lambda x: (x[0], x[0]),
        lambda x: (x[:, 1], x[0]),
        lambda x: (x[1], x[1, ::-1]),
    ]:
        x, array = Tensor(grid(3, 3)), grid(3, 3)
        assert_same(net(*pair(x)), function(*pair(array)))
        assert_same(x, array)


@pytest.mark.parametrize("kind", [Tensor, Parameter])
@pytest.mark.parametrize("function", [write_then_read, with_a_graph_break, after_a_graph_break])
def test_an_argument_that_is_a_view_of_captured_state(kind, function, mode):
    state, array = kind(grid(3, 3)), grid(3, 3)
    writes_argument, writes_state = Call(lambda x: function(x, state)), Call(lambda x: function(state, x))
    for row in range(2):
        assert_same(writes_argument(state[row]), function(array[row], array))
        assert_same(writes_state(state[:, row]), function(array, array[:, row]))
        assert_same(state, array)


def test_a_strided_argument_is_reshaped_to_a_copy(mode):
    def function(x):
        x.reshape(-1)[0] = 9

    net, x = Call(function), ops.zeros((2, 2))
    net(x.T)
    assert not x.any()
    net(x)
    assert x.tolist() == [[9, 0], [0, 0]]


def test_python_reads_the_right_elements_of_a_strided_argument(mode):
    def function(x):
        return x * float(x[0, 1]) + float(x.T[2].sum())

    x, array = Tensor(grid(3, 4)), grid(3, 4)
    for take in lambda x: x.T, lambda x: x[::-1, 1:]:
        assert_same(run(function, take(x)), function(take(array)))
        assert_same(ms.value_and_grad(function)(take(x))[0], function(take(array)))


def test_two_tensors_on_one_array_are_refused(graph_mode):
    array = grid(3)
    with pytest.raises(UnsupportedError, match="shares an array"):
        run(write_then_read, Tensor.from_numpy(array), Tensor.from_numpy(array))
    assert_same(array, grid(3))


# Gradients and vmap.


def test_gradients_flow_through_writes_to_views(mode, device):
    def function(x, v):
        y = x * 1
        column = y[:, 0]
        y[0] = v * v
        y.T[1].mul_(3)
        return (column * Tensor([10.0, 100.0])).sum() + y.sum()

    of_x, of_v = ms.grad(function, (0, 1))(ops.ones((2, 2)), Tensor([2.0, 5.0]))
    assert (of_x.tolist(), of_v.tolist()) == ([[0, 0], [101, 3]], [44, 30])


def test_a_write_that_misses_the_argument_leaves_its_gradient(mode):
    def function(x):
        y = x + 1 if x.sum() > 0 else x
        y.fill_(2)
        return (x * x).sum()

    assert [ms.grad(function)(Tensor([x])).item() for x in (3.0, -3.0)] == [6, 0]


def test_a_write_to_a_differentiated_argument_reaches_the_caller(mode):
    def function(x):
        x[0] = x[1] * 3
        return (x * x).sum()

    x = Tensor([1.0, 2.0])
    assert (ms.grad(function)(x).tolist(), x.tolist()) == ([0, 40], [6, 2])


def test_a_gradient_flows_from_the_result_of_a_parameters_update(mode):
    weight = Parameter(ops.zeros(3))
    of_y, of_weight = ms.grad(lambda y: ops.index_add(weight, Tensor([1]), y * y, 0) * 2, 0, weight)(Tensor([3.0]))
    assert (of_y.tolist(), of_weight.tolist(), weight.tolist()) == ([12], [2, 2, 2], [0, 9, 0])


def test_a_pull_back_keeps_the_values_of_its_forward_pass():
    x, weight = Tensor([2.0]), Parameter(Tensor([3.0]))
    _, pull_back = ms.vjp(lambda x: x * x * weight * weight, x, weights=weight)
    x[0] = weight[0] = 100
    (of_x,), of_weight = pull_back(Tensor([1.0]))
    assert (of_x.item(), of_weight.item()) == (36, 24)


def test_vmap_writes_to_its_mapped_argument(mode):
    def function(row, n):
        row[n] = 9
        return row.sum()

    x = ops.zeros((3, 2))
    assert ms.vmap(function, (1, 0))(x, Tensor([2, 0])).tolist() == [9, 9]
    assert x.tolist() == [[0, 9], [0, 0], [9, 0]]


# Operators that assign, copies and NumPy.

UPDATES = {
    "assign": lambda x: ops.assign(x, Tensor([0.0, 1.0])),
    "assign_sub": lambda x: ops.assign_sub(x, Tensor([0.0, -1.0])),
    "AssignAdd": lambda x: ops.AssignAdd()(x, Tensor([0.0, 1.0])),
    "scatter_update": lambda x: ops.scatter_update(x, Tensor([1]), Tensor([1.0])),
    "scatter_nd_add": lambda x: ops.scatter_nd_add(x, Tensor([[1]]), Tensor([1.0])),
    "index_add": lambda x: ops.index_add(x, Tensor([1]), Tensor([1.0]), 0),
    "ApplyGradientDescent": lambda x: ops.ApplyGradientDescent()(x, 0.5, Tensor([0.0, -2.0])),
    "batch_norm": lambda x: ops.batch_norm(Tensor([[0.0, 2.0]] * 2), x, ops.ones(2), training=True, momentum=0.5),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_operator_that_assigns_changes_a_buffer_and_a_view(name, mode, device):
    class Holder(nn.Cell):
        def __init__(self):
            super().__init__()
            self.register_buffer("store", ops.zeros(2))

        def construct(self):
            UPDATES[name](self.store)

    (net := Holder())()
    UPDATES[name]((x := ops.zeros((2, 2)))[:, 1])
    assert (net.store.tolist(), x.tolist()) == ([0, 1], [[0, 0], [0, 1]])


def test_the_class_assign_add_leaves_a_cells_argument_alone(mode, device):
    x, one = Tensor([1.0]), Tensor([1.0])
    assert (run(ops.AssignAdd(), x, one).item(), x.item()) == (2, 1)
    assert (run(ops.assign_add, x, one).item(), x.item()) == (2, 2)


def test_an_update_of_a_parameter_returns_a_value_of_its_own(mode, device):
    weight, one = Parameter(Tensor([0.0])), Tensor([1.0])
    first, second = ops.assign_add(weight, one), ops.scatter_add(weight, Tensor([0]), one)
    weight[0] += 1
    second[0] *= 10
    assert (first.item(), second.item(), weight.item()) == (1, 20, 3)


@pytest.mark.parametrize("kind", [Tensor, Parameter, lambda x: Tensor(x)[:]])
@pytest.mark.parametrize(
    "duplicate", [Tensor, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), mnp.array]
)
def test_a_copy_shares_nothing(kind, duplicate):
    other = duplicate(original := kind(grid(2)))
    other[0], original[1] = 8, 9
    assert (original.tolist(), other.tolist()) == ([-4, 9], [8, -3])


@pytest.mark.parametrize("kind", [Tensor, Parameter])
def test_a_deep_copy_inside_a_function_has_the_writes_before_it(kind, mode):
    state = kind(grid(1))
    net = Call(lambda x: copy.deepcopy(state.add_(x)) * 1)
    assert [net(Tensor([1.0])).item() for _ in range(3)] == [-3, -2, -1]


def test_compiling_leaves_no_traced_tensor_on_a_cell():
    class Totals(nn.Cell):
        def __init__(self, adds):
            super().__init__()
            self.adds, self.total, self.mask = adds, ops.zeros(2), None

        def construct(self, x):
            self.mask = ops.ones(2) if self.mask is None else self.mask
            if self.adds:
                self.total += x
            return self.total + x * self.mask

    assert ms.compile(net := Totals(False), "f32[2]")(grid(2)).tolist() == net(Tensor(grid(2))).tolist()
    with pytest.raises(TraceError, match="'total', which each call replaces"):
        ms.compile(net := Totals(True), "f32[2]")
    assert net(ops.ones(2)).tolist() == [2, 2]


def test_a_write_through_asnumpy_reaches_packed_weights(graph_mode):
    net, x = nn.Dense(16, 16, "ones", has_bias=False), ops.ones((16, 16))
    assert net(x)[0, 0] == 16
    held = net.weight.asnumpy()
    for value in (2, 3):
        held[0] = value
        assert net(x)[0, 0] == 16 * value
    net.weight[1].asnumpy()[:] = 0
    assert net(x)[0, 1] == 0
    ops.assign(net.weight, x * 5)
    assert (net(x)[0, 0], held[0, 0]) == (80, 3)


def test_a_write_through_asnumpy_inside_a_function_arrives(mode):
    def function(x):
        made, computed = ops.zeros(2), x * 2
        made.asnumpy()[0] = computed[1:].asnumpy()[0] = 7
        return made + computed

    assert run(function, Tensor([1.0, 2.0])).tolist() == [9, 7]


def test_a_view_of_a_parameter_follows_it_but_is_returned_as_a_copy(mode):
    weight = Parameter(grid(2, 2))
    row, returned = weight[1], run(lambda: weight[1])
    weight.set_data(ops.ones((2, 2)))
    assert (row.tolist(), returned.tolist()) == ([1, 1], [-2, -1])
    weight.set_data(ops.ones(2))
    with pytest.raises(ValueError, match="has gone from the shape"):
        row.tolist()


def test_what_is_read_only_refuses_a_write(mode):
    array, other = grid(2), Parameter(Tensor([0.0]))
    array.flags.writeable = False

    def function(x):
        other.add_(1)
        x[0] = 1

    for target, reason in (Tensor.from_numpy(array), "read-only"), (Tensor([1.0]).broadcast_to((2,)), "broadcast"):
        with pytest.raises(ValueError, match=reason):
            ms.jit(function)(target)
        with pytest.raises(ValueError, match=reason):
            target[0] = 1
    assert other.item() == 0


def test_strides_are_numpys():
    for take in lambda x: x, lambda x: x.T, lambda x: x[1, ::2], lambda x: x[:, 1:].reshape(2, 8):
        x, array = take(Tensor(grid(2, 3, 4))), take(grid(2, 3, 4))
        assert (x.strides, x.is_contiguous()) == (array.strides, array.flags.c_contiguous)


ROW, ROWS = np.ones(256, np.float32), np.array([3, 900])
SMALL_WRITES = {
    "row": lambda x: x.__setitem__(5, Tensor(ROW)),
    "through views": lambda x: x.T[:, 7].view(16, 16).add_(1),
    "rows": lambda x: x.__setitem__(Tensor(ROWS), 2),
    "columns of some rows": lambda x: x.__setitem__((slice(2, 6), Tensor(ROWS // 4)), 2),
    "scatter_update": lambda x: ops.scatter_update(x, Tensor(ROWS), ops.ones((2, 256))),
    "index_copy_": lambda x: x.view(4, 1024, 256).index_copy_(1, Tensor(ROWS), ops.ones((4, 2, 256))),
}


@pytest.mark.parametrize("kind", [Tensor, Parameter])
@pytest.mark.parametrize("name", SMALL_WRITES)
def test_a_small_write_allocates_little(name, kind, mode):
    x = kind(np.zeros((4096, 256), np.float32))
    SMALL_WRITES[name](x)
    tracemalloc.start()
    try:
        SMALL_WRITES[name](x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert x.any()
    assert peak < x.nbytes / 8


def test_a_parameters_data_can_be_assigned(mode):
    weight = Parameter(Tensor([1.0]))

    def function(x):
        weight.data -= x
        return weight * 1

    net = Call(function)
    assert [net(Tensor([0.5])).item() for _ in range(3)] == [0.5, 0, -0.5]
    assert ms.compile(function, "f32[1]")(np.float32([1])).tolist() == weight.tolist() == [-1.5]


def test_sgd_uses_its_state_once_it_is_given_a_momentum(mode):
    weight = Parameter(Tensor([0.0]))
    optimizer = nn.SGD([weight], 1.0)
    optimizer((ops.ones(1),))
    ops.assign(optimizer.momentum, 0.5)
    for _ in range(2):
        optimizer((ops.ones(1),))
    assert weight.tolist() == [-3.5]


def test_a_subclass_of_tensor_shares_its_memory_through_dlpack():
    class Tagged(Tensor):
        pass

    np.from_dlpack(x := Tagged([1.0]))[0] = 5
    assert x.item() == 5


def test_a_result_that_a_loop_made_a_view_of_its_own_state_is_one():
    @ms.jit
    def function(x, n):
        for _ in range(n):
            x = x[::-1]
        return x

    function(x := Tensor([1.0, 2.0]), Tensor(3))[0] = 5
    assert x.tolist() == [1, 5]
