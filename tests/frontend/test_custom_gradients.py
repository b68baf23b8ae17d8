"""Hooks, `bprop`, frozen Parameters and `_no_grad`, and gradients at awkward points."""

import numpy as np
import pytest

import mindspore as ms
from mindspore import Parameter, Tensor, mint, nn


def one(value):
    return Tensor([float(value)])


class Gain(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gain = Parameter(one(2))

    def construct(self, x):
        return x * self.gain


def gradients(net, x=3):
    of_x, (of_gain,) = ms.grad(net, 0, [net.gain])(one(x))
    return of_x.item(), of_gain.item()


def test_a_hook_sees_the_whole_gradient_even_of_earlier_uses(mode):
    def function(x):
        y = x * 2
        z = y * 5
        y.register_hook(lambda gradient: gradient * 3)
        x.register_hook(lambda gradient: gradient + 1)
        return z + y

    assert ms.grad(function)(one(1)).item() == 37


def test_hooks_on_a_parameter_and_an_argument_come_and_go(mode):
    net, x, seen = Gain(), one(3), []
    function = ms.grad(net, 0, net.gain)

    def now():
        return [each.item() for each in function(x)]

    assert now() == [2, 3]
    handles = net.gain.register_hook(lambda g: g * 10), x.register_hook(lambda g: seen.append(g.item()))
    assert now() == now() == [2, 30]
    for handle in handles:
        handle.remove()
    assert now() == [2, 3]
    assert seen == [2, 2]


def test_a_hook_in_a_branch_counts_only_when_that_is_taken(mode):
    def function(x):
        y = x * 2
        if x.sum() > 0:
            y.register_hook(lambda gradient: gradient * 3)
        return y

    gradient = ms.grad(function)
    assert [gradient(one(x)).item() for x in (1, -1)] == [6, 2]


def test_a_cells_backward_hooks(mode):
    net = Gain()
    before = net.register_backward_pre_hook(lambda cell, of_results: (of_results[0] * 10,))
    assert gradients(net) == (20, 30)
    net.register_backward_hook(lambda cell, of_arguments, of_results: of_arguments[0] + of_results[0])
    assert gradients(net) == (30, 30)
    before.remove()
    assert gradients(net) == (3, 3)


def test_bprop_serves_keywords_and_internal_parameters(mode):
    class Custom(Gain):
        def construct(self, x, shift=None):
            return x * self.gain

        def bprop(self, x, shift, out, dout):
            return (dout * 7, None), {self.gain: dout * x * 10}

    net = Custom()
    net.internal_params = [net.gain]
    assert gradients(net) == (7, 30)
    assert ms.grad(lambda x: net(x=x))(one(3)).item() == 7


def test_a_parameter_that_is_frozen_later_has_no_gradient(mode):
    net = Gain()
    function = ms.grad(net, None, net.gain)
    assert function(one(3)).item() == 3
    net.gain.requires_grad = False
    assert function(one(3)).item() == 0


def computed(x):
    with ms._no_grad():
        y = x * 2
    return y * x


def viewed(x):
    with ms._no_grad():
        y = x[0:1]
    return y * x


def written(x):
    y = x * 2
    with ms._no_grad():
        y.mul_(3)
    return y


def written_through_data(x):
    y = x * 2
    y.data.mul_(3)
    return y + x.data * x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (computed, (18, 6)),
        (viewed, (9, 3)),
        (written, (18, 2)),
        (written_through_data, (27, 5)),
        (lambda x: ms._no_grad()(lambda y: y * 2)(x) * x, (18, 6)),
    ],
)
def test_what_is_hidden_from_gradients(mode, function, expected):
    assert tuple(each.item() for each in ms.value_and_grad(function)(one(3))) == expected


def test_no_grad_leaves_a_function_compiled(caplog):
    caplog.set_level("INFO", "cellc")
    function = ms.jit(ms.grad(computed))
    assert [function(one(x)).item() for x in (1, 2)] == [2, 4]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("product", "expected"), [(lambda x: x.prod(), [4, 4, 4, 0]), (lambda x: x.cumprod(0).sum(), [6, 6, 6, 0])]
)
def test_the_third_derivative_of_a_product_with_zeros(product, expected):
    def summed_gradient(function):
        return lambda x: ms.grad(function)(x).sum()

    assert ms.grad(summed_gradient(summed_gradient(product)))(Tensor([0.0, 0.0, 0.0, 2.0])).tolist() == expected


def test_the_gradient_of_std_is_zero_for_equal_values():
    gradient = ms.grad(lambda x: mint.std(x, 1))(Tensor([[1.0, 1.0, 1.0], [0.0, 1.0, 2.0]]))
    np.testing.assert_allclose(gradient.asnumpy(), [[0, 0, 0], [-0.5, 0, 0.5]])


def test_a_gradient_that_repeats_a_call_has_its_dropout_mask_and_its_state(mode):
    class Net(Gain):
        def __init__(self):
            super().__init__()
            self.calls, self.dropout = Parameter(one(0), requires_grad=False), nn.Dropout(p=0.5)

        def construct(self, x):
            self.calls += 1
            return self.dropout(x * self.gain * self.calls)

    class Step(nn.Cell):
        def __init__(self):
            super().__init__()
            self.net = Net().set_grad()

        def construct(self, x):
            return self.net(x), ms.grad(self.net)(x)

    step, x = Step().set_train(), Tensor(np.ones(64, np.float32))
    (first, of_first), (second, of_second) = ([each.tolist() for each in step(x)] for _ in range(2))
    assert (first, second) == (of_first, of_second) and step.net.calls.item() == 2
    assert set(first) == {0, 4} and set(second) == {0, 8} and second != [2 * each for each in first]
