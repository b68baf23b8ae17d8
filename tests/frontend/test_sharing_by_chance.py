"""Sharing that holds in some calls only: a reshape for some sizes or paths, and a list that is passed and captured."""

import numpy as np
import pytest
from support import Call

import cellc
import mindspore as ms
from cellc.ir.errors import ShapeError, TraceError
from mindspore import Tensor, ops


def contiguous(x):
    return x.contiguous() if isinstance(x, Tensor) else np.ascontiguousarray(x)


def write_to_the_result(x):
    x.T.reshape(-1)[0] = 9
    return x * 1


def write_to_the_base(x):
    y = x * 2
    flat = y[:, :2].reshape(-1)
    y[0] = 9
    return flat * 1


def write_to_a_contiguous(x):
    y = x * 2
    contiguous(y.T)[0] = 9
    return y


def write_to_a_second_reshape(x):
    pairs = (x * 2)[:, :3].T.reshape(-1, 1)[::2]
    pairs.reshape(-1)[0] = 9
    return pairs * 1


def write_before_a_graph_break(x):
    y = x * 2
    y.T.reshape(-1)[0] = 9
    return y * float(x.sum())


def write_after_a_graph_break(x):
    y = x * 2
    flat = y.T.reshape(-1)
    flat[0] = float(x.sum())
    return y


def write_in_a_loop(x):
    y = x * 2
    flat = y.T.reshape(-1)
    while flat[0] < 5:
        flat[0] += 1
    return y


def write_to_a_selection(x):
    rows = x[x[:, 0] < 1]
    rows.T.reshape(-1)[0] = 9
    return rows


@pytest.mark.parametrize("function", [each for name, each in dict(globals()).items() if name.startswith("write_")])
@pytest.mark.parametrize("sizes", [(1, 2), (2, 1)])
def test_a_reshape_is_a_view_for_the_sizes_for_which_numpys_is(graph_mode, function, sizes):
    net = Call(function)
    net.set_inputs(Tensor(shape=[None, 4], dtype=ms.float32))
    for size in sizes:
        x = Tensor(array := np.arange(size * 4, dtype=np.float32).reshape(size, 4))
        assert (net(x).tolist(), x.tolist()) == (function(array).tolist(), array.tolist())


def test_a_returned_reshape_is_a_view_for_those_sizes(graph_mode):
    net = Call(lambda x: x.T.reshape(-1))
    net.set_inputs(Tensor(shape=[None, 2], dtype=ms.float32))
    for size, total in [(2, 0), (1, 2), (3, 0)]:
        net(x := ops.zeros((size, 2))).fill_(1)
        assert x.sum().item() == total


def test_a_program_refuses_the_size_at_which_a_write_would_be_lost():
    program = cellc.compile(write_to_the_base, "f32[N,4]")
    assert program(np.ones((2, 4), np.float32)).tolist() == [2] * 4
    with pytest.raises(ShapeError, match="N != 1"):
        program(np.ones((1, 4), np.float32))


def test_a_program_takes_every_size_if_nothing_could_see_the_write():
    def function(x):
        y = x * 2
        flat = y.T.reshape(-1)
        flat[0] = 9
        return flat

    program = cellc.compile(function, "f32[N,2]")
    assert [program(np.ones((size, 2), np.float32)).tolist() for size in (1, 2)] == [[9, 2], [9, 2, 2, 2]]


@pytest.mark.parametrize("step", [contiguous, lambda y: y.T.reshape(-1)])
def test_whether_a_step_copies_may_depend_on_the_path(graph_mode, step):
    def function(x, test):
        step(x.T if test > 0 else x)[0] = 9
        return x * 1

    net = Call(function)
    for test in (0, 1):
        assert net(ops.zeros((2, 2)), Tensor(test)).tolist() == function(np.zeros((2, 2)), test).tolist()


def test_a_list_is_the_same_object_as_an_argument_and_as_a_variable(graph_mode):
    kept = [1]
    net = Call(lambda x, given, again: x + (given is kept) + 10 * (given is again))
    calls = [([1], [1]), (kept, [1]), (kept, kept), ([1], kept), 2 * ([1],), (kept, [1])]
    assert [net(Tensor(0), *each).item() for each in calls] == [0, 1, 11, 0, 10, 1]


@pytest.mark.parametrize("reach", [lambda nest: nest[0], lambda nest: next(iter(nest))])
@pytest.mark.parametrize("changes_argument", [True, False])
def test_a_change_to_a_list_shows_under_both_its_names(graph_mode, reach, changes_argument):
    nest = [[]]

    def function(x, given):
        changed, read = (given, reach(nest)) if changes_argument else (reach(nest), given)
        changed.append(1)
        return x + len(read)

    net = Call(function)
    assert [net(Tensor(0), nest[0]).item() for _ in range(2)] == [1, 2]
    assert nest == [[1, 1]]


def test_a_list_argument_that_is_stored_is_the_callers(graph_mode):
    def function(x, given):
        holder["items"] = given
        holder["items"].append(2)
        return x + len(given)

    holder, items = {}, [1]
    assert Call(function)(Tensor(0), items).item() == 2
    assert holder["items"] is items
    assert items == [1, 2]


def test_a_list_whose_second_name_is_found_too_late_is_refused(graph_mode):
    nest = [[]]

    def function(x, given):
        given.append(float(x))
        return x + sum(len(each) for each in nest)

    with pytest.raises(TraceError, match="also reaches in another way"):
        Call(function)(Tensor(0), nest[0])
    assert nest == [[]]
