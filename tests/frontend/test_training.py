"""Losses, optimizers, random operators and `Model`."""

import re

import numpy as np
import pytest
from support import ROOT, Call, assert_same, normal, python

import mindspore as ms
from mindspore import Parameter, Tensor, dataset, nn, ops, train

SCORES, CHANCES = np.float64(normal(5, 3)), np.random.default_rng(0).uniform(0.1, 0.9, (5, 3))
CLASSES, WEIGHTS = np.int32([0, 2, 1, 2, 0]), np.float64([1, 2, 4])
LOGS = SCORES - np.log(np.exp(SCORES).sum(1, keepdims=True))
PICKED, GAP, SIGMOID = LOGS[range(5), CLASSES], abs(SCORES - CHANCES), 1 / (1 + np.exp(-SCORES))


@pytest.mark.parametrize(
    ("loss", "inputs", "expected"),
    [
        (nn.MSELoss(), (SCORES, CHANCES), (GAP**2).mean()),
        (nn.RMSELoss(), (SCORES, CHANCES), (GAP**2).mean() ** 0.5),
        (nn.L1Loss("sum"), (SCORES, CHANCES), GAP.sum()),
        (nn.SmoothL1Loss(0.5), (SCORES, CHANCES), np.where(GAP < 0.5, GAP**2, GAP - 0.25)),
        (nn.HuberLoss("none", 0.5), (SCORES, CHANCES), np.where(GAP < 0.5, GAP**2 / 2, GAP / 2 - 0.125)),
        (nn.SoftmaxCrossEntropyWithLogits(True), (SCORES, CLASSES), -PICKED),
        (nn.SoftmaxCrossEntropyWithLogits(), (SCORES, CHANCES), -(LOGS * CHANCES).sum(1)),
        (nn.CrossEntropyLoss(Tensor(WEIGHTS), 1), (SCORES, CLASSES), -np.average(PICKED, weights=[1, 4, 0, 4, 1])),
        (nn.CrossEntropyLoss(label_smoothing=0.3), (SCORES, CLASSES), -0.7 * PICKED.mean() - 0.3 * LOGS.mean()),
        (nn.NLLLoss(), (LOGS.T[None], CLASSES[None]), -PICKED.mean()),
        (nn.BCELoss(), (SIGMOID, CHANCES), -(CHANCES * np.log(SIGMOID) + (1 - CHANCES) * np.log(1 - SIGMOID)).mean()),
        (
            nn.BCEWithLogitsLoss("none", pos_weight=Tensor(WEIGHTS)),
            (SCORES, CHANCES),
            -(WEIGHTS * CHANCES * np.log(SIGMOID) + (1 - CHANCES) * np.log(1 - SIGMOID)),
        ),
        (nn.KLDivLoss("batchmean"), (LOGS, CHANCES), (CHANCES * (np.log(CHANCES) - LOGS)).sum() / 5),
    ],
)
def test_losses(loss, inputs, expected):
    assert_same(loss(*map(Tensor, inputs)), expected, 1e-9)


def test_a_class_that_is_out_of_range_is_an_error(mode):
    with pytest.raises(IndexError, match="index 3"):
        nn.CrossEntropyLoss()(Tensor(SCORES), Tensor(CLASSES + 1))


# A weight of 1 after the gradients 2, -1 and 0.5, as MindSpore 2.10 leaves it, and the names of the state.
@pytest.mark.parametrize(
    ("kind", "options", "expected", "state"),
    [
        (nn.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}, 0.5137348, "momentum accum.w stat.w"),
        (nn.SGD, {"momentum": 0.9, "nesterov": True}, 0.4882, "momentum accum.w stat.w"),
        (nn.Momentum, {"momentum": 0.9, "weight_decay": 0.1, "loss_scale": 2.0}, 0.746669, "momentum moments.w"),
        (nn.Adam, {"eps": 0.1, "weight_decay": 0.1}, 0.9294816, "beta1_power beta2_power moment1.w moment2.w"),
        (nn.Adam, {"eps": 0.1, "use_nesterov": True}, 0.9115247, "beta1_power beta2_power moment1.w moment2.w"),
        (
            nn.Adam,
            {"eps": 0.1, "beta2": 0.5, "use_amsgrad": True},
            0.8547124,
            "beta1_power beta2_power moment1.w moment2.w vhat.w",
        ),
        (nn.AdamWeightDecay, {"eps": 0.1, "weight_decay": 0.1}, 0.7330518, "adam_m.w adam_v.w"),
        (nn.RMSProp, {"momentum": 0.5, "epsilon": 0.1, "weight_decay": 0.1}, 0.7594551, "mean_square.w moment.w"),
        (
            nn.RMSProp,
            {"momentum": 0.5, "epsilon": 0.1, "centered": True},
            0.7836658,
            "mean_grad.w mean_square.w moment.w",
        ),
        (nn.Adagrad, {"learning_rate": [0.1, 0.2, 0.3], "accum": 0.5, "weight_decay": 0.1}, 0.9084873, "accum.w"),
    ],
)
def test_optimizers(kind, options, expected, state):
    optimizer = kind([weight := Parameter(Tensor([1.0]), "w")], **{"learning_rate": 0.1} | options)
    for gradient in (2.0, -1.0, 0.5):
        optimizer((Tensor([gradient]),))
    assert weight.item() == pytest.approx(expected, 2e-6)
    assert set(optimizer.parameters_dict()) == {"global_step", "learning_rate", "w", *state.split()}


def test_groups_and_a_rate_that_is_set(mode):
    a, b = Parameter(Tensor([1.0]), "a"), Parameter(Tensor([1.0]), "b")
    groups = [
        {"params": [a], "lr": nn.WarmUpLR(1.0, 2)},
        {"params": [b], "weight_decay": 1.0},
        {"order_params": [b, a]},
    ]
    optimizer = nn.SGD(groups, 0.25)
    for _ in range(2):
        optimizer((Tensor([1.0]), Tensor([4.0])))
        ops.assign(optimizer.get_lr_parameter(b).learning_rate, 1.0)
    assert (a.item(), b.item()) == (-1, -1)
    with pytest.raises(ValueError, match="a tuple of 2 gradients"):
        optimizer((a,))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (nn.ExponentialDecayLR(0.1, 0.9, 4), [0.1, 0.094868, 0.085382]),
        (nn.NaturalExpDecayLR(0.1, 0.9, 4, True), [0.1, 0.1, 0.002732]),
        (nn.InverseDecayLR(0.1, 0.9, 4), [0.1, 0.068966, 0.042553]),
        (nn.CosineDecayLR(0.01, 0.1, 4), [0.1, 0.055, 0.01]),
        (nn.PolynomialDecayLR(0.1, 0.01, 4, 0.5, True), [0.1, 0.07364, 0.055]),
        (nn.piecewise_constant_lr([2, 7], [0.1, 0.05]).__getitem__, [0.1, 0.05, 0.05]),
        (nn.natural_exp_decay_lr(0.1, 0.9, 8, 2, 2).__getitem__, [0.1, 0.040657, 0.006721]),
        (nn.warmup_lr(0.1, 8, 2, 2).__getitem__, [0, 0.05, 0.1]),
    ],
)
def test_schedules(schedule, expected):
    assert [float(schedule(Tensor(step))) for step in (0, 2, 6)] == pytest.approx(expected, abs=1e-6)


def test_clipping(mode):
    gradients = Tensor([3.0]), Tensor([[4.0]])
    assert [each.item() for each in ops.clip_by_global_norm(gradients, 2.5)] == [1.5, 2]
    assert [each.item() for each in ops.clip_by_global_norm(gradients, 9)] == [3, 4]
    assert [each.item() for each in ops.clip_by_norm(gradients, 2, float("inf"))] == pytest.approx([1.5, 2])


def test_random_operators_draw_anew_and_alike_everywhere(compile):
    def draw(x):
        return ops.rand(x.shape), ops.dropout(x, 0.25), ops.randint(-3, 4, x.shape), ops.randn(x.shape)

    program, x = compile(draw, "f32[300,300]"), np.ones((300, 300), np.float32)
    ms.set_seed(7)
    first, second = program(x), program(x)
    ms.set_seed(7)
    for got, want in zip(first + second, draw(Tensor(x)) + draw(Tensor(x)), strict=True):
        assert_same(got, want, 1e-5, 1e-5)
    uniform, kept, whole, bell = first
    moments = uniform.mean(), uniform.var() * 12, kept.mean(), (kept == 0).mean(), whole.mean(), bell.mean(), bell.std()
    assert moments == pytest.approx((0.5, 1, 1, 0.25, 0, 0, 1), abs=0.02)
    assert (uniform.min() >= 0, uniform.max() < 1, np.unique(whole).tolist()) == (True, True, list(range(-3, 4)))
    others = [second[0], np.roll(uniform, 1), np.roll(uniform, 1, 0), kept, bell]
    assert max(abs(np.corrcoef(uniform.ravel(), each.ravel())[0, 1]) for each in others) < 0.02


def test_dropouts_gradient_has_its_mask(mode):
    result, gradient = ms.value_and_grad(nn.Dropout(p=0.5).set_train())(ops.ones(1000))
    assert_same(gradient, result)


def classifier():
    ms.set_seed(0)
    net = nn.SequentialCell(nn.Dense(4, 16, has_bias=False), nn.BatchNorm1d(16), nn.ReLU(), nn.Dense(16, 2))
    optimizer = nn.Adam(net.trainable_params(), nn.CosineDecayLR(0.001, 0.05, 24))
    return ms.Model(net, nn.CrossEntropyLoss(), optimizer, {"accuracy", "loss"})


def points():
    x = normal(128, 4)
    return dataset.NumpySlicesDataset((x, np.int32(x[:, 0] > x[:, 1])), shuffle=False).batch(32)


def test_training_resumes_from_a_checkpoint_on_the_same_curve(mode, tmp_path, capsys):
    config = train.CheckpointConfig(save_checkpoint_steps=4, keep_checkpoint_max=4, append_info=["epoch_num"])
    model, history, later = classifier(), train.History(), train.History()
    model.train(6, points(), [history, train.LossMonitor(12), train.ModelCheckpoint("net", tmp_path, config)])
    assert re.fullmatch(r"epoch: 3 step: 4, loss is \S+\nepoch: 6 step: 4, loss is \S+\n", capsys.readouterr().out)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"net-{epoch}_4.ckpt" for epoch in (3, 4, 5, 6)]
    assert model.eval(points())["accuracy"] > 0.9
    assert model.predict(Tensor([[2.0, -2, 0, 0]])).argmax().item() == 1
    resumed, stored = classifier(), ms.load_checkpoint(tmp_path / "net-3_4.ckpt")
    assert ms.load_param_into_net(resumed.train_network, stored) == ([], ["epoch_num"])
    resumed.train(6, points(), later, initial_epoch=int(stored["epoch_num"]))
    assert later.history["net_output"] == history.history["net_output"][3:]


def test_a_compiled_step_follows_the_eager_one(compile):
    eager, step = classifier().train_network.set_train(), classifier().train_network.set_train()
    program = compile(step, "f32[32,4]", "i32[32]")
    for x, y in points():
        assert_same(program(x.asnumpy(), y.asnumpy()), eager(x, y), 1e-4)
    for got, want in zip(step.get_parameters(), eager.get_parameters(), strict=True):
        assert_same(got, want, 1e-3, 1e-4)


def test_a_subclass_can_clip_its_gradients(mode):
    class Clipped(nn.TrainOneStepCell):
        def construct(self, x):
            loss = self.network(x)
            gradients = self.grad(self.network, self.weights)(x, ops.ones_like(loss))
            return ops.depend(loss, self.optimizer(ops.clip_by_global_norm(gradients, 1.0)))

    weight = Parameter(Tensor([3.0, 4.0]), "w")
    step = Clipped(Call(lambda x: (weight * weight * x).sum()), nn.SGD([weight], 5.0))
    assert (step(Tensor(1.0)).item(), weight.tolist()) == (25, pytest.approx([0, 0], abs=1e-6))


def test_the_digits_example():
    printed = python(ROOT / "examples" / "train_digits.py").stdout
    assert float(re.search(r"Test accuracy: (\S+)%", printed)[1]) >= 97


@pytest.mark.parametrize(("level", "rounded"), [("O0", (0, 0)), ("O1", (1, 0)), ("O2", (1, 0)), ("O3", (1, 1))])
def test_mixed_precision_rounds_the_layers_of_its_level(level, rounded):
    x = Tensor(np.float32([[1 + 2**-15, 0.1]]))
    for layer, is_rounded in zip((nn.Dense(2, 2), nn.BatchNorm1d(2)), rounded, strict=True):
        y = ms.amp.auto_mixed_precision(layer, level)(x).asnumpy()
        assert y.dtype == np.float32
        assert (y == y.astype(np.float16)).all() == is_rounded


def test_a_scaled_step_that_overflows_lowers_the_scale_and_changes_no_weight():
    net = nn.Dense(2, 1, weight_init="ones", has_bias=False)
    manager = ms.DynamicLossScaleManager(2**16, 16)
    model = ms.Model(
        net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.125), amp_level="O2", loss_scale_manager=manager
    )
    history = []
    for _ in range(2):
        _, overflow, scale = model.train_network(Tensor([[1.0, 1.0]]), Tensor([[0.0]]))
        history.append((bool(overflow), float(scale), net.weight.tolist()))
    assert history == [(True, 2**12, [[1, 1]]), (False, 2**12, [[0.5, 0.5]])]


def test_a_loss_scaler_grows_after_a_calm_window():
    scaler = ms.amp.DynamicLossScaler(4, 2, 2)
    scales = []
    for gradient in (1.0, 1.0, np.inf):
        scaler.adjust(ms.amp.all_finite(scaler.unscale((Tensor([gradient]),))))
        scales.append(float(scaler.scale(Tensor(1.0))))
    assert scales == [4, 8, 4]


def test_a_scaled_step_of_plain_sgd_is_one_program():
    net = nn.Dense(1, 1, "ones", has_bias=False)
    loss, optimizer = nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 0.25)
    step = ms.compile(nn.TrainOneStepWithLossScaleCell(loss, optimizer, Tensor(8.0)), "f32[1,1]", "f32[1,1]")
    for _ in range(2):
        step(np.float32([[1]]), np.float32([[0]]))
    assert net.weight.item() == 0.25
