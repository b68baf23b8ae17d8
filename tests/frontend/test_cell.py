"""Cells, Parameters and their state, in both modes."""

import copy
import pickle

import numpy as np
import pytest
from support import Call, assert_same, normal, run

import cellc
import mindspore as ms
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops
from mindspore.common.initializer import Constant, HeUniform, Initializer, TruncatedNormal, initializer


def ones(name=None):
    return Parameter(Tensor([1.0, 1.0]), name)


class Counter(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total = ones()

    def construct(self, x):
        before = self.total * 1
        alias = self.total
        ops.assign_add(alias, x)
        self.total += x
        self.total = self.total * 2
        return before, self.total


def test_names_and_order():
    net = nn.Cell()
    net.seq = nn.SequentialCell(nn.Dense(1, 1), nn.BatchNorm1d(1))
    net.given, net.plain, net.pair = ones("other"), ones(), ParameterTuple([ones("a"), ones("b")])
    net.again = net.plain
    statistics = ["seq.1.moving_mean", "seq.1.moving_variance"]
    below = ["seq.0.weight", "seq.0.bias", *statistics, "seq.1.gamma", "seq.1.beta"]
    assert [path for path, _ in net.parameters_and_names()] == ["given", "plain", "a", "b", *below]
    assert [parameter.name for parameter in net.get_parameters()] == ["other", "plain", "a", "b", *below]
    assert [parameter.name for parameter in net.untrainable_params()] == statistics
    assert [path for path, _ in net.cells_and_names()] == ["", "seq", "seq.0", "seq.1"]
    net.seq[0] = nn.Dense(1, 1)
    assert net.seq[0].weight.name == "seq.0.weight"


def test_reads_and_writes_keep_program_order(mode):
    net = Counter()
    held = net.total.asnumpy()
    results = [each for _ in range(2) for each in net(Tensor([1.0, 2.0]))]
    assert [each.tolist() for each in results] == [[1, 1], [6, 10], [6, 10], [16, 28]]
    assert (net.total.tolist(), held.tolist()) == ([16, 28], [1, 1])


def test_a_parameter_passed_as_an_argument_is_still_itself(mode):
    own, other = ones(), ones()
    net = Call(lambda given: (ops.assign_add(given, own), own * 1)[1])
    assert [net(given).tolist()[0] for given in (other, own, other)] == [1, 2, 2]
    assert other.tolist() == [4, 4]


def test_item_assignment_reaches_the_caller_but_an_augmented_assignment_does_not(mode):
    captured = Tensor([0.0, 0.0])

    def function(x, y):
        x[0] = 9
        captured[1] = captured[1] + 1
        row = y[0]
        row[0] = 9
        y += 1
        return x + 1

    net, x, y = Call(function), Tensor([1.0, 2.0]), Tensor([[1.0]])
    assert net(x, y).tolist() == net(x, y).tolist() == [10, 3]
    assert (x.tolist(), y.tolist(), captured.tolist()) == ([9, 2], [[9]], [0, 2])


def test_chained_item_assignment(mode):
    def function(x):
        y = x * 0
        y[0][1][1:] = 5
        y[1][0] += x[0][0] + 1
        return y

    assert run(function, np.ones((2, 2, 2), np.int64)).tolist() == [[[0, 0], [0, 5]], [[2, 2], [0, 0]]]


def test_one_tensor_given_twice(mode):
    def function(a, b):
        a[0] = 5
        return b * 1

    net, x, y = Call(function), Tensor([1.0]), Tensor([1.0])
    assert (net(x, y).item(), net(y, y).item()) == (1, 5)


def test_set_data(mode):
    net = nn.Dense(2, 4, weight_init="ones", has_bias=False)
    x = Tensor([[1.0, 1.0]] * 4)
    assert net(x).tolist() == [[2] * 4] * 4
    net.weight.set_data(ops.full((4, 2), 3))
    assert net(x).tolist() == [[6] * 4] * 4
    net.weight = ops.ones((4, 2)) * 5
    assert net(x).tolist() == [[10] * 4] * 4
    net.weight.asnumpy()[...] = 4
    assert net(x).tolist() == [[8] * 4] * 4
    net.weight.set_data(ops.ones((1, 2)))
    assert net(x).tolist() == [[2]] * 4
    with pytest.raises(TypeError, match="needs a Tensor"):
        net.weight.set_data(np.ones((1, 2)))


@pytest.mark.parametrize("fault", [lambda x: x.reshape(7), lambda x: x[x.int() + 9], lambda x: (float(x.sum()), x[9])])
def test_a_refused_call_changes_no_parameter(fault, graph_mode):
    weight = ones()
    with pytest.raises((ValueError, IndexError)):
        run(lambda x: (ops.assign(weight, x), fault(x)), Tensor([0.0, 0.0]))
    assert weight.tolist() == [1, 1]


def test_a_program_updates_parameters_and_refuses_one_of_a_new_shape():
    net = Counter()
    program = cellc.compile(net, "f32[2]")
    program(np.float32([1, 2]))
    assert net.total.tolist() == [6, 10]
    net.total.set_data(Tensor([1.0]))
    with pytest.raises(ValueError, match=r"total: f32\[2\], but got f32\[1\]"):
        program(np.float32([1, 2]))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_compiled_cell_is_independent(clone, graph_mode):
    net, x = Counter(), Tensor([1.0, 2.0])
    net(x)
    twin = clone(net)
    twin(x)
    assert (net.total.tolist(), twin.total.tolist()) == ([6, 10], [16, 28])


def test_containers(mode):
    double = nn.Dense(1, 1, weight_init=2, has_bias=False)
    net, x = nn.SequentialCell([double, nn.ReLU(), double]), Tensor([[1.0]])
    assert (net(x).item(), net[:2](x).item(), len(net), len(net.trainable_params())) == (4, 2, 3, 1)
    net.append(double)
    assert net(x).item() == 8
    del net[0]
    net[0] = nn.Dense(1, 1, weight_init=-1, has_bias=False)
    assert net(x).item() == -4
    holder = nn.CellDict({"blocks": nn.CellList([nn.ReLU(), nn.Dense(1, 1)])})
    holder["blocks"].insert(0, nn.Tanh())
    with pytest.raises(TypeError, match="holds Cells only"):
        holder["blocks"].insert(0, nn.Tanh)  # which loses none of the others
    assert [path for path, _ in holder.parameters_and_names()] == ["blocks.2.weight", "blocks.2.bias"]


def test_initializers():
    class Ramp(Initializer):
        def _initialize(self, arr):
            arr[:] = np.arange(arr.size)

    ms.set_seed(0)
    assert abs(nn.Dense(400, 300).weight.asnumpy()).max() == pytest.approx(0.05, rel=1e-3)
    assert nn.Embedding(400, 300).embedding_table.asnumpy().std() == pytest.approx(0.01, rel=0.02)
    assert initializer("HE_NORMAL", (300, 200)).asnumpy().std() == pytest.approx(0.1, rel=0.02)
    assert initializer(HeUniform(mode="fan_out"), (600, 200)).asnumpy().max() == pytest.approx(0.1, rel=1e-3)
    assert initializer("xavier_uniform", (400, 200)).asnumpy().max() == pytest.approx(0.1, rel=1e-3)
    assert initializer(TruncatedNormal(1, a=-1, b=0.5), 9999).asnumpy().max() == pytest.approx(0.5, rel=1e-2)
    assert_same(initializer(Constant(3), [2], ms.int8), np.int8([3, 3]))
    assert_same(initializer(Ramp(), 3), np.float32([0, 1, 2]))


def test_the_mode_can_change_between_calls():
    net, x = nn.Dense(5, 4), Tensor(normal(3, 5))
    for mode in (ms.GRAPH_MODE, ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        assert_same(net(x), x.asnumpy() @ net.weight.asnumpy().T + net.bias.asnumpy(), 1e-5, 1e-6)


def test_a_cell_that_holds_operators_and_compiled_functions_is_copied_after_they_have_run(graph_mode, gpu):
    net, x = Call(ms.jit(lambda x: x * 2)), Tensor([-1.0, 3.0])
    net.activation = ops.relu
    net.function(net.activation(x))
    other = copy.deepcopy(net)
    assert other(other.activation(x)).tolist() == [0, 6]


def test_to_converts_parameters_and_buffers_of_floats(mode):
    net, x = nn.Dense(2, 1, "ones", "ones"), Tensor([[1.0, 2.0]])
    net.register_buffer("scale", x)
    net.steps, row = Parameter(1), net.weight[0]
    assert net.to("CPU")(x).dtype == ms.float32
    result = net.to(ms.float64)(x.double())
    assert (result.item(), result.dtype, net.scale.dtype, net.steps.dtype) == (4, ms.float64, ms.float64, ms.int32)
    with pytest.raises(ValueError, match="gone from float32 to float64"):
        row.asnumpy()
    with pytest.raises(TypeError, match="floats, but got Int32"):
        net.to(ms.int32)


def test_a_graph_that_reads_the_phase_follows_it(mode):
    class Net(nn.Cell):
        def construct(self, x):
            return x * (self.phase == "train")

    net, x = Net(), Tensor([2.0])
    assert [net(x).item(), net.set_train(False)(x).item()] == [2, 0]
