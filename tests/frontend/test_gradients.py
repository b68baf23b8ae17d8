"""Gradients against finite differences and against known values, and `vmap` against a loop."""

import numpy as np
import pytest
from support import Call, assert_same, normal
from support.samples import calls, depends_on_data, each_operator, is_checked_fully

import cellc
import mindspore as ms
from cellc.cli.conform.samples import assert_close, check_against_differences, of_tensors
from cellc.frontend.trees import leaves
from cellc.ir.types import F32, F64
from mindspore import Parameter, Tensor, nn, ops


@each_operator
def test_every_operator_against_finite_differences(operator, request):
    if operator.name != "StopGradient" and F64 in operator.dtypes:
        for args, attrs in calls(operator, request, [F64]):
            check_against_differences(*of_tensors(operator, args, attrs), order=1 + is_checked_fully(operator, request))


@each_operator
@pytest.mark.one_in(2)
def test_every_operator_under_vmap(operator, request):
    for args, attrs in calls(operator, request, [F32] * (F32 in operator.dtypes)):
        function, inputs = of_tensors(operator, args, attrs)
        if depends_on_data(function, inputs):
            continue
        if not inputs or not all(isinstance(leaf, Tensor) for leaf in leaves(function(*inputs))):
            continue
        others = [Tensor(each.asnumpy().ravel()[::-1].reshape(each.shape)) for each in inputs]
        for mapped in {(*range(len(inputs)),), (0,), (len(inputs) - 1,)}:
            second = [others[n] if n in mapped else each for n, each in enumerate(inputs)]
            given = [ops.stack([each, others[n]]) if n in mapped else each for n, each in enumerate(inputs)]
            actual = ms.vmap(function, tuple(0 if n in mapped else None for n in range(len(inputs))))(*given)
            expected = zip(leaves(function(*inputs)), leaves(function(*second)), strict=True)
            assert_close(actual, [ops.stack(pair) for pair in expected])


@pytest.mark.parametrize(
    ("x", "w", "stride", "padding", "dilation", "groups"),
    [
        ((5, 6, 12, 11), (20, 6, 3, 3), 1, 1, 1, 1),
        ((3, 8, 13, 12), (10, 4, 3, 2), (2, 3), (2, 0, 1, 3), (1, 2), 2),
        ((4, 9, 8, 8), (9, 1, 3, 3), 2, 1, 1, 9),
    ],
)
def test_compiled_gradients_of_a_small_network(compile, x, w, stride, padding, dilation, groups):
    def loss(x, w, dense):
        y = ops.relu(ops.conv2d(x, w, None, stride, "pad", padding, dilation, groups))
        y = nn.MaxPool2d(2, 2)(y).mean((2, 3)) + nn.AvgPool2d(3, 2)(y).sum((2, 3)) / 20
        return ops.cross_entropy(ops.dense(y, dense), Tensor(np.arange(len(x)) % 7))

    inputs = normal(*x), normal(*w) / 4, normal(7, w[0])
    check_against_differences(loss, [Tensor(np.float64(each)) for each in inputs])
    gradient = ms.grad(loss, (0, 1, 2))
    for got, want in zip(compile(gradient, *inputs)(*inputs), gradient(*map(Tensor, inputs)), strict=True):
        assert_same(got, want, 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("window", "strides", "gaps"),
    [((6, 5), (1, 1), (1, 1)), ((4, 7), (2, 3), (3, 1)), ((1, 30), (2, 1), (1, 1)), ((12, 31), (9, 40), (1, 1))],
)
def test_the_gradient_of_a_large_max_pool_is_not_unrolled(window, strides, gaps):
    x = np.random.default_rng(0).integers(0, 20, (1, 2, 12, 31)).astype(np.float32)  # with ties
    scales = normal(*ops.max_pool2d(Tensor(x), window, strides, 0, gaps).shape)
    expected, taps = np.zeros_like(x), np.indices(window).reshape(2, -1).T * gaps
    for at in np.ndindex(scales.shape):
        places = [(*at[:2], *place) for place in np.multiply(at[2:], strides) + taps]
        expected[max(places, key=x.__getitem__)] += scales[at]
    gradient = ms.grad(lambda x: ops.max_pool2d(x, window, strides, 0, gaps) * Tensor(scales))
    assert_same(gradient(Tensor(x)), expected, 1e-5, 1e-5)
    if gaps != (1, 1):
        program = cellc.compile(gradient, "f32[1,2,12,31]")
        assert_same(program(x), expected, 1e-5, 1e-5)
        assert not any(kernel.source.count("\n") > 100 for kernel in program.kernels)


PRODUCTS = "conv", "matmul", "winograd"


def test_the_gradients_of_products_use_the_register_tile():
    net = nn.SequentialCell(nn.Conv2d(16, 32, 3), nn.Flatten(), nn.Dense(32 * 64, 24))
    program = cellc.compile(ms.grad(lambda x: net(x).square(), 0, net.trainable_params()), "f32[12,16,8,8]")
    products = [kernel for kernel in program.kernels if any(map(kernel.name.count, PRODUCTS))]
    assert len(products) == 6 and all("register_tile" in kernel.source for kernel in products)


def vector(*values):
    return Tensor(np.float32(values))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (ops.relu, (0, 1, -1), (0, 1, 0)),
        (abs, (0, 1, -1), (0, 1, -1)),
        (lambda x: ops.maximum(x, 1), (1, 2, 0), (0.5, 1, 0)),
        (lambda x: x.clamp(1, 2), (1, 2, 3), (1, 1, 0)),
        (ops.ReduceMax(), (2, 2, 1), (0.5, 0.5, 0)),
        (lambda x: ops.max(x, 0)[0], (2, 2, 1), (1, 0, 0)),
        (lambda x: nn.MaxPool2d(2)(x.reshape(1, 1, 2, 2)), (1, 1, 1, 1), (1, 0, 0, 0)),
        (ops.prod, (2, 0, 3), (0, 6, 0)),
        (ops.prod, (0, 0, 3), (0, 0, 0)),
        (lambda x: x**0 + x**2, (0, 1), (0, 2)),
        (ops.sigmoid, (-200, 0, 200), (0, 0.25, 0)),
        (ops.silu, (-200, 0, 200), (0, 0.5, 1)),
        (ops.Softplus(), (-200, 0, 200), (0, 0.5, 1)),
        (lambda x: x * ops.stop_gradient(x), (3,), (3,)),
        (lambda x: x.int() * x, (2.5,), (2,)),
    ],
)
def test_at_corners(function, x, expected):
    assert_same(ms.grad(function)(vector(*x)), vector(*expected))


@pytest.mark.parametrize(
    "product", [ops.prod, lambda x: (ops.cumprod(x, 0) * Tensor([1.0, 2, 3, 4], ms.float64)).sum()]
)
@pytest.mark.parametrize("x", [[2, 0, 3, 5], [0, 2, 0, 5], [2, 0, 0, 0], [0, 0, 0, 0]])
def test_the_second_derivative_of_a_product_with_zeros(product, x):
    check_against_differences(product, [Tensor(x, ms.float64)], order=2)


def test_the_forms_of_results(mode):
    p, x, y = Parameter(vector(2), "p"), vector(3), vector(4)

    def product(x, y):
        return x * y * p

    def lists(tree):
        return tuple(map(lists, tree)) if isinstance(tree, tuple) else tree.item() if isinstance(tree, Tensor) else tree

    operation = ops.GradOperation
    assert lists(ms.grad(product, 0, [p])(x, y)) == (8, (12,))
    assert lists(ms.grad(product, None, p)(x, y=y)) == 12
    assert lists(ms.grad(product, (0, 1), [p], return_ids=True)(x, x)) == (((0, 6), (1, 6)), (("p", 9),))
    assert lists(ms.grad(lambda x: (x * 2, x * x))(x)) == 8
    assert lists(ms.grad(lambda x: (x * 2, x * x), has_aux=True)(x)) == (2, (9,))
    assert lists(ms.value_and_grad(lambda x: (x * 2, x * x), has_aux=True)(x)) == ((6, 9), 2)
    assert lists(ms.grad(lambda pair: pair[0] * pair[1])((x, y))) == (4, 3)
    assert lists(operation()(product)(x, y)) == 8
    assert lists(operation(True, True)(product, [p])(x, 2.0)) == ((4,), (6,))
    assert lists(operation(True, sens_param=True)(lambda x, y: (x * y, y))(x, y, (vector(2), vector(5)))) == (8, 11)
    assert lists(ms.grad(product, 0, [p])(p, y)) == (8, (8,))
    assert_same(ms.grad(lambda x: x * x)(Tensor([3])), np.int64([6]))
    with pytest.raises(ValueError, match=r"(?s)grad got the grad_position \(2,\), and 2 arguments.*test_gradients.py"):
        ms.grad(product, 2)(x, y)


def test_an_inner_gradient_is_not_confused_with_an_outer_one(mode):
    assert ms.grad(lambda x: x * ms.grad(lambda y: x + y)(x))(vector(5)).item() == 1
    assert ms.grad(ms.grad(ms.grad(lambda x: x**4)))(vector(2)).item() == 48


def test_vjp_and_jvp(mode):
    p, x = Parameter(vector(2, 3), "p"), vector(1, 2)
    result, backward, aux = ms.vjp(lambda x: (x * x * p, x + 1), x, weights=[p], has_aux=True)
    p.set_data(vector(9, 9))  # the gradient is of the call as it was
    for scale in (1, 2):
        assert_close(backward(vector(1, 10) * scale), ((vector(4, 120) * scale,), (vector(1, 40) * scale,)))
    assert_close((result, aux), (vector(2, 12), vector(2, 3)))
    assert_close(
        ms.jvp(lambda a, b: (a * b, a.sum()), (x, x), (vector(1, 0), vector(0, 3)))[1], (vector(1, 6), Tensor(1.0))
    )
    assert_same(Call(lambda x: ms.vjp(ops.square, x)[1](x)[0])(x), vector(2, 8))


class Reversed(nn.Cell):
    def construct(self, x, scale):
        return x * scale

    def bprop(self, x, scale, out, dout):
        return -dout * out, None


def test_a_cells_own_bprop(mode):
    layer = Reversed()

    def function(x):
        return layer(x, 2.0) * 3 if x > 0 else x

    assert [ms.grad(function)(vector(x)).item() for x in (5, -5)] == [-30, 1]


def test_through_branches_loops_and_python(mode):
    def function(x, n):
        while n > 0:
            x, n = x * x if x.sum() > 1 else x * 3, n - 1
        return x * float(x.item() > 0)

    gradient = ms.grad(function)
    assert [gradient(vector(x), Tensor(n)).item() for x, n in [(2, 2), (0.5, 2), (2, 0)]] == [32, 9, 1]


def test_a_gradient_through_a_branch_is_one_graph(compile):
    def function(x, w):
        return ops.tanh(x @ w).square() if x.sum() > 0 else (x * 3) @ w

    x, w, gradient = normal(20, 20), normal(20, 20, seed=1), ms.grad(function, (0, 1))
    program = compile(gradient, x, w)
    assert "cond(" in str(program.graph)
    for each in (x, -x):
        assert_close(tuple(map(Tensor, program(each, w))), gradient(Tensor(each), Tensor(w)))


def test_an_assigned_parameter_is_still_the_same_variable(mode):
    p = Parameter(vector(2), "p")

    def function(x):
        before = x * p
        ops.assign(p, x * 10)
        return before + x * p

    assert_close(ms.grad(function, 0, p)(vector(3)), (vector(32), vector(6)))
    assert p.item() == 30


def test_pynative_mode_compiles_nothing(monkeypatch):
    monkeypatch.setattr(cellc.frontend.jit.program_cache, "build", None)
    assert ms.grad(ops.square)(vector(3)).item() == 6


def test_gradients_for_each_sample(mode):
    net, x = nn.SequentialCell(nn.Conv2d(2, 3, 3), nn.ReLU()), Tensor(normal(1, 4, 2, 5, 5))
    gradient = ms.grad(lambda x: net(x) if x.sum() > 0 else -net(x), None, net.trainable_params())
    expected = ops.stack([gradient(x[:, n])[0] for n in range(4)], -1)
    assert_close(ms.vmap(gradient, 1, -1)(x), (expected,))
    with pytest.raises(NotImplementedError, match="cannot map this function: Python needs the value"):
        ms.vmap(lambda x: x * float(x))(vector(1, 2))


def test_a_function_can_change_or_watch_a_gradient(mode):
    seen = []
    clip, watch = ops.InsertGradientOf(lambda gradient: gradient.clamp(-1, 1)), ops.HookBackward(seen.append)
    function = ms.grad(lambda x: (watch(clip(x * 2)) ** 2).sum())
    for _ in range(2):
        assert function(Tensor([0.125, 3])).tolist() == [1, 2]
    assert [gradient.tolist() for (gradient,) in seen] == [[0.5, 12]] * 2


def test_grad_operation_of_a_tuple_alone(mode):
    pair = ms.mutable((Tensor(2.0), Tensor(3.0)))
    assert [each.item() for each in ops.GradOperation()(lambda z: z[0] * z[1])(pair)] == [3, 2]
