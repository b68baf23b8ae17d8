"""Optimizers and steps as scripts steer and subclass them. Figures are MindSpore 2.10's."""

import logging

import numpy as np
import pytest
from support import assert_same, normal

import mindspore as ms
from mindspore import Parameter, Tensor, boost, nn, ops
from mindspore.common import initializer as init
from mindspore.experimental import optim
from mindspore.experimental.optim import lr_scheduler
from mindspore.nn.loss.loss import _Loss
from mindspore.nn.optim.optimizer import opt_init_args_register


def ones(*names):
    return [Parameter(Tensor([1.0]), name) for name in names]


def step(optimizer, gradient=1.0):
    optimizer(tuple(ops.full(each.shape, gradient) for each in optimizer.parameters))
    return pytest.approx([each.asnumpy().flat[0] for each in optimizer.parameters], abs=1e-6)


def test_each_step_reads_the_learning_rate_anew(mode):
    optimizer = nn.SGD(ones("w"), 0.5)
    assert step(optimizer) == [0.5]
    optimizer.learning_rate = Parameter(Tensor(0.25), "new")
    assert step(optimizer) == [0.25]


def test_groups_have_a_rate_for_each_parameter():
    a, b, c = ones("a", "b", "c")
    optimizer = nn.SGD([{"params": [a, b], "lr": 0.5}, {"params": [c]}], 0.25)
    assert [each.name for each in optimizer.learning_rate] == ["learning_rate_group_0"] * 2 + ["learning_rate"]
    ops.assign(optimizer.get_lr_parameter(b), 0.125)
    assert step(optimizer) == [0.875, 0.875, 0.75]
    scheduled = nn.SGD([{"params": [a], "lr": [0.5, 0.25]}, {"params": [c]}], 0.125)
    assert scheduled.dynamic_lr and isinstance(scheduled.learning_rate, nn.CellList)
    assert [float(rate(Tensor([1]))) for rate in scheduled.learning_rate] == [0.25, 0.125]


@pytest.mark.parametrize("kind", [nn.SGD, nn.AdamWeightDecay])
def test_without_groups_the_decay_spares_gamma_and_beta(kind):
    names = "weight", "bias", "bn.gamma", "bn.beta"
    assert step(kind(ones(*names), 0.5, weight_decay=0.5), 0.0) == [0.75, 0.75, 1, 1]
    assert step(kind([{"params": ones(*names)}], 0.5, weight_decay=0.5), 0.0) == [0.75] * 4


def test_centralization_subtracts_each_filters_mean():
    optimizer = nn.SGD([{"params": [Parameter(ops.ones((2, 16)), "w")], "grad_centralization": True}])
    (found,) = optimizer.gradients_centralization((Tensor(gradient := normal(2, 16)),))
    assert_same(found, gradient - gradient.mean(1, keepdims=True), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (nn.LazyAdam, [0.9, 0.8399778, 1]),
        (nn.Adam, [0.7811991, 0.8399778, 1]),
        (nn.FTRL, [0.752209, 0.69252664, 1]),
    ],
)
def test_rows_of_a_sparse_table_that_were_not_looked_up(kind, expected):
    net = nn.EmbeddingLookup(3, 1, param_init="ones")
    optimizer = kind(net.trainable_params(), learning_rate=0.1, weight_decay=0.1)
    train = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
    for row in (0, 1, 1):
        train(Tensor([row]), ops.zeros((1, 1)))
    assert net.embedding_table.asnumpy().ravel() == pytest.approx(expected, 1e-5)


def test_lazy_adam_moves_a_row_that_was_looked_up_for_no_gradient(mode):
    net = nn.EmbeddingLookup(2, 1, param_init="ones")
    loss = nn.WithLossCell(net, lambda rows, weight: (rows * weight).sum())
    train = nn.TrainOneStepCell(loss, nn.LazyAdam(net.trainable_params(), 0.1))
    for rows, weight in (([0, 1], 1.0), ([1, 7], 0.0)):
        train(Tensor(rows), Tensor(weight))
    assert net.embedding_table.asnumpy().ravel() == pytest.approx([0.9, 0.83299], 1e-4)


class Signed(nn.Optimizer):
    @opt_init_args_register
    def __init__(self, params, learning_rate=0.1, weight_decay=0.0, loss_scale=1.0):
        super().__init__(learning_rate, params, weight_decay, loss_scale)

    def construct(self, gradients):
        gradients = self.gradients_centralization(self.decay_weight(self.flatten_gradients(gradients)))
        rate = self.get_lr()
        self.assignadd(self.global_step, self.global_step_increase_tensor)
        move = ops.partial(lambda rate, weight, gradient: ops.assign_sub(weight, rate * gradient.sign()), rate)
        return self.hyper_map(move, self._parameters, self.scale_grad(gradients))


class Guarded(nn.TrainOneStepWithLossScaleCell):
    def construct(self, x):
        loss = self.network(x)
        status, scale = self.start_overflow_check(loss, self.scale_sense)
        gradients = self.grad_reducer(self.grad(self.network, self.weights)(x, ops.ones_like(loss) * scale))
        overflow = self.process_loss_scale(self.get_overflow_status(status, gradients))
        if not overflow:
            self.optimizer(gradients)
        return overflow


def test_subclasses_of_a_step_and_an_optimizer_make_one_graph_that_runs_the_network_once(mode, caplog):
    caplog.set_level(logging.INFO, "cellc")
    net = nn.BatchNorm1d(1)
    optimizer = Signed(net.trainable_params(), [0.5, 0.25], weight_decay=0.1)
    train = Guarded(net, optimizer, nn.DynamicLossScaleUpdateCell(3e38, 1e30, 10)).set_train()
    train.grad_reducer = nn.DistributedGradReducer(optimizer.parameters, True, 1)
    assert [bool(train(Tensor([[0.0], [2.0]]))) for _ in range(3)] == [True, False, False]
    assert (net.beta.item(), net.moving_mean.item()) == pytest.approx((-0.75, 1 - 0.9**3))
    assert optimizer.init_args == {"weight_decay": 0.1, "loss_scale": 1.0}
    assert not caplog.messages


def test_gradient_accumulation_steps_with_the_mean():
    optimizer = nn.SGD(weights := ones("w"), 1.0)
    accumulate, seen = boost.GradientAccumulation(2, optimizer), []
    for gradient in (1.0, 2.0, 4.0, 6.0):
        accumulate(None, (Tensor([gradient]),))
        seen.append(weights[0].item())
    assert (seen, optimizer.global_step.item()) == ([1, -0.5, -0.5, -5.5], 2)


def test_the_state_of_an_optimizer_with_groups_keeps_its_names_and_shapes():
    a, b, c = ones("a", "b", "c")
    groups = [{"params": [a], "lr": [0.1, 0.2]}, {"params": [b], "lr": 0.3}, {"params": [c]}]
    state = {name: each.shape for name, each in nn.LazyAdam(groups).parameters_dict().items()}
    expected = dict.fromkeys(("learning_rate", "learning_rate_group_1", "beta1_power", "beta2_power"), ())
    expected |= {prefix + name: (1,) for prefix in ("", "moment1.", "moment2.") for name in "abc"}
    assert state == expected | {"global_step": (1,), "learning_rate_group_0": (2,)}


@pytest.mark.parametrize(
    ("kind", "options", "first", "last"),
    [
        (optim.SGD, {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}, -0.41913, 3.48510),
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True, "weight_decay": 0.1}, 3.25376, -0.32946),
        (optim.SGD, {"weight_decay": 0.1}, 1.15192, 2.38506),
        (optim.Adam, {"eps": 0.1, "weight_decay": 0.1}, 1.51691, 2.40694),
        (optim.Adam, {"eps": 0.1, "amsgrad": True, "weight_decay": 0.1}, 1.51691, 2.40694),
        (optim.AdamW, {"eps": 0.1, "weight_decay": 0.1}, 1.18692, 2.49524),
        (optim.AdamW, {"eps": 0.1, "amsgrad": True, "betas": (0.9, 0.5), "weight_decay": 0.1}, 1.24372, 2.44362),
        (optim.Adamax, {"eps": 0.1, "weight_decay": 0.1}, 1.38289, 2.51278),
        (optim.RAdam, {"eps": 0.1, "weight_decay": 0.1}, 1.22333, 2.77821),
        (optim.NAdam, {"eps": 0.1, "weight_decay": 0.1}, 1.41669, 2.34776),
        (optim.Adadelta, {"weight_decay": 0.1}, 1.76291, 2.24109),
        (
            optim.Adagrad,
            {"eps": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.2, "weight_decay": 0.1},
            1.57031,
            2.33542,
        ),
        (optim.RMSprop, {"eps": 0.1, "weight_decay": 0.1}, 0.15514, 2.68003),
        (optim.RMSprop, {"eps": 0.1, "momentum": 0.5, "centered": True, "weight_decay": 0.1}, -1.05109, 3.23796),
        (optim.Rprop, {}, 1.40285, 2.72009),
        (optim.ASGD, {"lambd": 0.3, "t0": 2.0, "weight_decay": 0.1}, 0.90127, 1.91578),
        (nn.AdaFactor, {}, 1.74068, 2.25551),
        (
            nn.AdaFactor,
            {"learning_rate": 0.1, "relative_step": False, "scale_parameter": False, "weight_decay": 0.1},
            1.43682,
            2.16033,
        ),
        (nn.AdaFactor, {"learning_rate": 0.1, "relative_step": False}, 1.53067, 2.38689),
    ],
)
def test_eight_steps(kind, options, first, last):
    def drawn(seed, *shape):
        return Tensor(np.random.RandomState(seed).randn(*shape), ms.float32)

    matrix, vector = Parameter(drawn(0, 3, 4), "w"), Parameter(drawn(0, 4), "bn.gamma")
    optimizer = kind([matrix, vector], **options if kind is nn.AdaFactor else options | {"lr": 0.1})
    for number in range(8):
        optimizer((drawn(number + 1, 3, 4), drawn(number + 20, 4)))
    assert (matrix[0, 0].item(), vector[3].item()) == pytest.approx((first, last), abs=3e-5)


def rates(make, *metrics):
    """Returns those of the epochs 1, 4 and 7."""
    scheduler, seen = make(optim.SGD(ones("w"), lr=0.1)), []
    for _ in range(7):
        scheduler.step(*metrics)
        seen.append(float(scheduler.get_last_lr()[0]))
    return pytest.approx(seen[::3], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("StepLR", [3, 0.5], [0.1, 0.05, 0.025]),
        ("LinearLR", [], [0.04667, 0.08667, 0.1]),
        ("ExponentialLR", [0.9], [0.09, 0.06561, 0.04783]),
        ("PolynomialLR", [6, 2.0], [0.06944, 0.01111, 0.0]),
        ("MultiplicativeLR", [lambda epoch: 0.9], [0.09, 0.06561, 0.04783]),
        ("ConstantLR", [], [0.03333, 0.03333, 0.1]),
        ("MultiStepLR", [[2, 5]], [0.1, 0.01, 0.001]),
        ("LambdaLR", [lambda epoch: 0.9**epoch], [0.09, 0.06561, 0.04783]),
        ("CyclicLR", [0.01, 0.1, 2, 3, "triangular2"], [0.055, 0.04, 0.055]),
        ("CosineAnnealingWarmRestarts", [2, 2, 0.01], [0.055, 0.055, 0.09657]),
        ("CosineAnnealingLR", [4, 0.01], [0.08682, 0.01, 0.08682]),
    ],
)
def test_schedulers(name, args, expected):
    assert rates(lambda optimizer: getattr(lr_scheduler, name)(optimizer, *args)) == expected


def test_schedulers_in_sequence_and_on_a_plateau():
    def sequence(optimizer):
        parts = lr_scheduler.ConstantLR(optimizer, 0.1, 2), lr_scheduler.ExponentialLR(optimizer, 0.9)
        return lr_scheduler.SequentialLR(optimizer, parts, [3])

    assert rates(sequence) == [0.01, 0.09, 0.06561]
    assert rates(lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, patience=1, cooldown=1), 1.0) == [
        0.1,
        0.01,
        0.001,
    ]


def test_a_group_of_an_experimental_optimizer_can_be_changed_or_added(mode):
    optimizer = optim.SGD(ones("a"), lr=0.5)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    assert step(optimizer) == [0.5]
    scheduler.step()
    assert step(optimizer) == [0.25]
    optimizer.param_groups[0]["weight_decay"] = 4.0
    optimizer.add_param_group({"params": ones("b"), "maximize": True})
    assert step(optimizer) == [-0.25, 1.5]


def test_a_users_initializer_fills_an_array_and_has_a_name():
    @init._register("by_fans")
    class ByFans(init.Initializer):
        def _initialize(self, arr):
            fan_in, fan_out = init._calculate_fan_in_and_fan_out(arr.shape)
            init._assignment(arr, fan_in * init._calculate_gain("linear") + fan_out / 100)

    class Doubled(init.One):
        def _initialize(self, arr):
            super()._initialize(arr)
            arr *= 2

    assert nn.Conv1d(2, 3, 4, weight_init="by_fans").weight.asnumpy().flat[0] == pytest.approx(8.12)
    assert init.initializer(Doubled(), 2).tolist() == [2, 2]
    init.Normal(1e-3, 5)(columns := np.zeros((2, 3)).T)
    assert columns == pytest.approx(np.full((3, 2), 5), abs=0.01)


def test_a_users_loss_has_the_base_classes_operators(mode):
    class Weighted(_Loss):
        def construct(self, x, y):
            return self.get_loss(self.reduce_mean(self.mul(x, y), 1), 2.0)

    assert Weighted("sum")(Tensor([[1.0, 3.0], [5.0, 7.0]]), Tensor(0.5)).item() == 8


def test_a_scale_manager_serves_a_loop_of_ones_own():
    manager, scales = ms.amp.DynamicLossScaleManager(8, 2, 2), []
    for overflow in (False, False, False, True, False, False):
        manager.update_loss_scale(overflow)
        scales.append(manager.get_loss_scale())
    assert scales == [8, 16, 16, 8, 8, 16]


def test_mixed_precision_for_a_list_of_ones_own():
    net = ms.amp.custom_mixed_precision(nn.SequentialCell(nn.ReLU()), white_list=[nn.ReLU])
    assert net(Tensor([1 + 2**-15])).tolist() == [1]
