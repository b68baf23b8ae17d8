"""The layers of `nn` and `mint.nn`, against NumPy and SciPy."""

import copy
import inspect
import pickle
import runpy

import numpy as np
import pytest
from scipy import signal, special
from support import ROOT, assert_same, normal

import cellc
import mindspore as ms
from cellc.frontend.trees import leaves, map_leaves
from mindspore import Tensor, mint, nn, ops
from mindspore.common import initializer as init

X, Y, IMAGE = normal(4, 5), normal(4, 5, seed=1), normal(2, 4, 6, 6)
CHANCES, SIGNS = special.expit(Y), np.sign(Y)


def call(layer, *args, **kwargs):
    args, kwargs = map_leaves(lambda leaf: Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, (args, kwargs))
    return layer(*args, **kwargs)


def check(actual, expected):
    for got, want in zip(leaves(actual), leaves(expected), strict=True):
        assert_same(got, np.asarray(want, np.float32), 1e-4, 1e-5)


def weights(layer):
    return {name: each.asnumpy() for name, each in layer.parameters_and_names()}


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def padded(widths, mode, **options):
    return np.pad(IMAGE, ((0, 0), (0, 0), *widths), mode, **options)


BLOCKS = IMAGE.reshape(2, 4, 3, 2, 3, 2)
CASES = [
    (nn.Hardtanh(-0.5, 2), [X], X.clip(-0.5, 2)),
    (nn.Threshold(0.1, 7), [X], np.where(X > 0.1, X, 7)),
    (nn.CELU(2), [X], np.where(X > 0, X, 2 * np.expm1(X / 2))),
    (nn.Softmin(0), [X], special.softmax(-X, 0)),
    (nn.Softmax2d(), [IMAGE], special.softmax(IMAGE, 1)),
    (nn.Unflatten(1, (2, 2)), [IMAGE], IMAGE.reshape(2, 2, 2, 6, 6)),
    (nn.OneHot(0, 3, 2.0, -1.0), [np.int32([2, 0])], np.float32([[-1, 2], [-1, -1], [2, -1]])),
    (nn.ConstantPad2d((1, 2, 0, 1), 3), [IMAGE], padded([(0, 1), (1, 2)], "constant", constant_values=3)),
    (nn.ReflectionPad2d(2), [IMAGE], padded([(2, 2)] * 2, "reflect")),
    (nn.ReplicationPad1d((0, 3)), [IMAGE], padded([(0, 0), (0, 3)], "edge")),
    (nn.MaxPool2d(2, 2), [IMAGE[0]], BLOCKS.max((3, 5))[0]),
    (nn.AvgPool2d(2, 2, data_format="NHWC"), [np.moveaxis(IMAGE, 1, 3)], np.moveaxis(BLOCKS.mean((3, 5)), 1, 3)),
    (nn.AvgPool3d(2, 2), [IMAGE], BLOCKS.reshape(2, 2, 2, 3, 2, 3, 2).mean((2, 4, 6))),
    (nn.LPPool2d(2, 2), [IMAGE], np.sqrt((BLOCKS**2).sum((3, 5)))),
    (mint.nn.MaxPool2d(2), [IMAGE], BLOCKS.max((3, 5))),
    (nn.Upsample((12, 6)), [IMAGE], IMAGE.repeat(2, 2)),
    (nn.CentralCrop(0.5), [IMAGE], IMAGE[..., 1:5, 1:5]),
    (nn.InstanceNorm2d(4), [IMAGE], standard(IMAGE, (2, 3))),
    (nn.BatchNorm3d(4).set_train(), [IMAGE[..., None]], standard(IMAGE, (0, 2, 3))[..., None]),
    (mint.nn.BatchNorm2d(4, track_running_stats=False), [IMAGE], standard(IMAGE, (0, 2, 3))),
    (mint.nn.LayerNorm((6, 6), bias=False), [IMAGE], standard(IMAGE, (2, 3))),
    (nn.TimeDistributed(ops.ReduceSum(True), 1), [IMAGE], IMAGE.sum((0, 2, 3), keepdims=True)),
    (nn.TimeDistributed(nn.Softmax(1), 2, 0), [IMAGE], special.softmax(IMAGE, 1)),
    (nn.Moments(1), [X], (X.mean(1), X.var(1))),
    (nn.ClipByNorm(1), [X, np.float32([1.5])], X * np.minimum(1, 1.5 / np.linalg.norm(X, axis=1, keepdims=True))),
    (nn.LBeta(), [CHANCES, CHANCES * 900], special.betaln(CHANCES, CHANCES * 900)),
    (nn.MatMul(True), [X, Y], X.T @ Y),
    (nn.SparseTensorDenseMatmul(True), [np.int32([[3, 1]]), np.float32([2]), (4, 2), X], [[0], [2]] * X[3]),
    (nn.PSNR(2), [IMAGE, IMAGE + 0.5], np.full(2, 10 * np.log10(4 / 0.25))),
    (nn.SSIM(filter_size=3), [IMAGE * 0 + 0.5, IMAGE * 0], np.full(2, 1e-4 / (0.25 + 1e-4))),
    (nn.PoissonNLLLoss(reduction="sum"), [X, CHANCES], (np.exp(X) - CHANCES * X).sum()),
    (nn.SoftMarginLoss(), [X, SIGNS], np.log1p(np.exp(-X * SIGNS)).mean()),
    (nn.MarginRankingLoss(0.5, None), [X, Y, SIGNS], np.maximum(0, 0.5 - SIGNS * (X - Y))),
    (nn.DiceLoss(1), [X, Y], 1 - 2 * (X * Y).sum() / ((X**2).sum() + (Y**2).sum() + 1)),
    (nn.FocalLoss(gamma=0), [X, np.int32([[2]] * 4)], -special.log_softmax(X, 1)[:, 2].mean()),
    (mint.nn.KLDivLoss("sum", True), [X, Y], (np.exp(Y) * (Y - X)).sum()),
    (nn.Vjp(nn.Tanh()), [X, Y], (np.tanh(X), Y / np.cosh(X) ** 2)),
]


@pytest.mark.parametrize(("layer", "args", "expected"), CASES, ids=[type(case[0]).__name__ for case in CASES])
def test_values(layer, args, expected):
    check(call(layer, *args), expected)


def test_a_transposed_convolution_is_a_full_one_of_the_spread_input():
    layer, spread = nn.Conv1dTranspose(1, 1, 3, 2, "valid", has_bias=True), np.zeros(9)
    spread[::2] = X[0]
    kernel, bias = weights(layer).values()
    check(call(layer, X[:1, None])[0, 0], signal.convolve(spread, kernel.ravel()) + bias)


def test_convolutions_with_the_channels_last_or_mirrored_edges():
    layer = nn.Conv2d(4, 1, 3, pad_mode="valid", data_format="NHWC")
    image = np.moveaxis(IMAGE, 1, 3)
    check(call(layer, image)[0], signal.correlate(image[0], layer.weight.asnumpy()[0], "valid"))
    layer = mint.nn.Conv2d(4, 1, 3, padding=(1, 0), bias=False, padding_mode="reflect")
    check(
        call(layer, IMAGE[0]),
        signal.correlate(padded([(1, 1), (0, 0)], "reflect")[0], layer.weight.asnumpy()[0], "valid"),
    )


def step_by_hand(kind, x, h, c, w_ih, w_hh, b_ih, b_hh):
    a, b = w_ih @ x + b_ih, w_hh @ h + b_hh
    if kind is nn.RNN:
        return np.tanh(a + b), c
    if kind is nn.GRU:
        reset, keep, _ = np.split(special.expit(a + b), 3)
        return (1 - keep) * np.tanh(a[-3:] + reset * b[-3:]) + keep * h, c
    admit, keep, _, show = np.split(special.expit(a + b), 4)
    c = keep * c + admit * np.tanh(np.split(a + b, 4)[2])
    return show * np.tanh(c), c


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layers_in_both_directions_on_sequences_of_two_lengths(kind):
    layer, x, lengths = kind(5, 3, 2, batch_first=True, bidirectional=True), normal(2, 4, 5), np.int32([4, 2])
    outputs, state = call(layer, x, None, lengths)
    w = weights(layer)
    for row, length in enumerate(lengths):
        sequence, ends = x[row, :length], []
        for number in range(2):
            halves = []
            for way, suffix in ((1, ""), (-1, "_reverse")):
                own = [w[f"{name}_l{number}{suffix}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
                states = [(np.zeros(3), np.zeros(3))]
                for each in sequence[::way]:
                    states.append(step_by_hand(kind, each, *states[-1], *own))
                halves.append([h for h, _ in states[1:]][::way])
                ends.append(states[-1][0])
            sequence = np.concatenate(halves, 1)
        check((outputs[row], leaves(state)[0][:, row]), (np.pad(sequence, ((0, 4 - length), (0, 0))), np.stack(ends)))


def attention_by_hand(w, x, hidden):
    """Two heads over one sequence, with the weights of a layer's `self_attn`."""
    projected = x @ w["self_attn.in_proj_weight"].T + w["self_attn.in_proj_bias"]
    q, k, v = (each.reshape(len(x), 2, -1).swapaxes(0, 1) for each in np.split(projected, 3, 1))
    shares = special.softmax(np.where(hidden, -np.inf, q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5), 2)
    return np.hstack(shares @ v) @ w["self_attn.out_proj.weight"].T + w["self_attn.out_proj.bias"]


def test_a_transformer_layer_with_both_masks(mode):
    layer, x = nn.TransformerEncoderLayer(4, 2, 6), normal(3, 2, 4)
    future, padding, w = np.triu(np.ones((3, 3), bool), 1), np.array([[0, 0, 0], [0, 1, 0]], bool), weights(layer)
    result = call(layer, x, future, padding)
    for row in range(2):
        y = standard(x[:, row] + attention_by_hand(w, x[:, row], future | padding[row]), 1)
        inner = np.maximum(y @ w["dense1.weight"].T + w["dense1.bias"], 0)
        check(result[:, row], standard(y + inner @ w["dense2.weight"].T + w["dense2.bias"], 1))


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        (nn.BatchNorm3d(2), "bn2d.moving_mean bn2d.moving_variance bn2d.gamma bn2d.beta"),
        (nn.GRU(2, 2, 2, False), "weight_ih_l0 weight_ih_l1 weight_hh_l0 weight_hh_l1"),
        (nn.LSTMCell(2, 2), "weight_ih weight_hh bias_ih bias_hh"),
        (
            nn.MultiheadAttention(2, 1, has_bias=False, kdim=3),
            "q_proj_weight k_proj_weight v_proj_weight out_proj.weight",
        ),
        (nn.Dense(2, 2, ms.Parameter(ops.ones((2, 2))), activation="prelu"), "weight bias activation.w"),
        (mint.nn.BatchNorm1d(2), "weight bias running_mean running_var num_batches_tracked"),
    ],
)
def test_parameter_names_survive_copying(layer, names):
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert list(weights(each)) == names.split()


def test_a_subclass_can_read_a_layers_signature_and_call_its_operators(mode):
    class Doubled(nn.Conv2d):
        scale: float = 2.0

        def construct(self, x):
            return self.bias_add(self.conv2d(x, self.weight * self.scale), self.bias)

    assert list(inspect.signature(nn.Dropout).parameters) == ["keep_prob", "p", "dtype"]
    check(
        call(Doubled(4, 4, 1, 2, group=4, has_bias=True, weight_init=1, bias_init=3), IMAGE),
        IMAGE[..., ::2, ::2] * 2 + 3,
    )


def _batch_norm(self, x):
    return self.bn_infer(x, self.gamma, self.beta, self.moving_mean, self.moving_variance)[0]


@pytest.mark.parametrize(
    ("base", "args", "x", "construct"),
    [
        (nn.Dense, (5, 3), X, lambda self, x: self.bias_add(self.matmul(x, self.weight), self.bias)),
        (
            nn.Conv1d,
            (4, 2, 3, 2, "pad", 1),
            IMAGE[:, :, 0],
            lambda self, x: self.squeeze(self.conv2d(self.expand_dims(x, 2), self.weight)),
        ),
        (nn.Conv3d, (2, 2, 3), IMAGE[None], lambda self, x: self.conv3d(x, self.weight)),
        (
            nn.Conv2dTranspose,
            (4, 2, 3, 2),
            IMAGE,
            lambda self, x: self.conv2d_transpose(x, self.weight, (2, 2, 12, 12)),
        ),
        (nn.BatchNorm2d, (4, 0.5), IMAGE, _batch_norm),
        (nn.MaxPool2d, (3, 2, "same"), IMAGE, lambda self, x: self.max_pool(x)),
        (nn.Embedding, (3, 2), np.int32([2, 0]), lambda self, x: self.gather(self.embedding_table, x, 0)),
    ],
)
def test_a_subclass_computes_the_layer_with_its_operator_objects(base, args, x, construct):
    layer = type("Subclass", (base,), {"construct": construct})(*args)
    check(call(layer, x), base.construct(layer, Tensor(x)).asnumpy())


def test_attributes_have_mindspores_values():
    conv, norm, lstm = nn.Conv1d(2, 4, 3, pad_mode="pad", padding=1), nn.BatchNorm2d(2, momentum=0.75), nn.LSTM(2, 3)
    assert (conv.kernel_size, conv.padding, type(conv.weight_init)) == ((1, 3), (0, 0, 1, 1), init.HeUniform)
    assert norm.momentum == 0.25 and "momentum=0.75" in repr(norm)
    assert lstm.weight_hh_l0 is lstm.w_hh_list[0] and len(lstm.trainable_params()) == len(lstm.state_dict()) == 4
    assert nn.Conv2d(2, 4, 3, weight_init=ms.Parameter(normal(4, 2, 3, 3))).parameters_dict().keys() == {"weight"}


def test_has_bias_decides_whether_the_bias_is_added():
    dense = nn.Dense(5, 1, "zeros", "ones")
    dense.has_bias = False
    check(call(dense, X), X[:, :1] * 0)


def test_inputs_by_keyword(mode):
    check(call(nn.ReLU(), input=X), np.maximum(X, 0))
    check(call(mint.nn.L1Loss(), target=Y, input=X), abs(X - Y).mean())
    with pytest.raises(TypeError, match="input"):
        call(nn.ReLU(), x=X, input=X)


def test_the_layers_of_a_stack_share_nothing():
    stack = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 3)
    assert len({each.name for each in stack.get_parameters()}) == 3 * 12


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Dense(3), TypeError, "Dense was constructed wrongly: missing a required argument: 'out_channels'"),
        (lambda: nn.LeakyReLU("0.1"), TypeError, "needs a number as its alpha"),
        (lambda: nn.Conv2dTranspose(4, 6, 3, group=4), ValueError, "divide into 4 groups"),
        (lambda: nn.MultiheadAttention(6, 4), ValueError, "divides into 4 heads"),
        (lambda: nn.SoftMarginLoss("median"), ValueError, "SoftMarginLoss needs a reduction of"),
        (lambda: nn.ZeroPad2d((1, 2, 3)), ValueError, "pairs of widths"),
        (lambda: call(nn.LSTM(5, 3), X[None], X), TypeError, "LSTM needs a pair of Tensors"),
        (lambda: call(nn.GRU(3, 3), X[None]), ValueError, r"GRU needs an input of shape \[any, any, 3\]"),
        (lambda: call(nn.MultiheadAttention(5, 1), X, X, X, attn_mask=X), ValueError, r"attn_mask of shape \[4, 4\]"),
    ],
)
def test_mistakes(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_step_that_overflows_only_lowers_the_loss_scale(mode):
    net = nn.Dense(1, 1, "ones", has_bias=False)
    scaling = nn.DynamicLossScaleUpdateCell(8, 2, scale_window=1)
    step = nn.TrainOneStepWithLossScaleCell(net, nn.SGD(net.trainable_params(), 0.25), scaling)
    seen = [(*call(step, np.float32([[x]]))[1:], net.weight.value()) for x in (np.inf, 2)]
    assert [[each.item() for each in row] for row in seen] == [[True, 4, 1], [False, 8, 0.5]]


def test_a_value_and_its_gradients_take_one_run_of_the_network(mode):
    net = nn.BatchNorm1d(5).set_train()
    value, (of_gamma,) = call(nn.ForwardValueAndGrad(net, ms.ParameterTuple([net.gamma]), False, True, True), X, Y)
    check((value, of_gamma, net.moving_mean), (standard(X, 0), (standard(X, 0) * Y).sum(0), X.mean(0) / 10))


def test_forward_hooks_come_and_go(mode):
    net, x, seen = nn.SequentialCell(nn.ReLU()), Tensor([-1.0, 2.0]), []
    assert net(x).tolist() == [0, 2]
    before = net[0].register_forward_pre_hook(lambda cell, args: -args[0])
    after = net[0].register_forward_hook(lambda cell, args, result: seen.append(result.tolist()))
    assert (net(x).tolist(), net(-x).tolist(), seen) == ([1, 0], [0, 2], [[1, 0], [0, 2]])
    before.remove()
    after.remove()
    assert (net(x).tolist(), len(seen)) == ([0, 2], 2)


def test_to_float_rounds_between_cells_and_keeps_the_parameters(mode):
    net = nn.SequentialCell(nn.Dense(5, 3), nn.ReLU(), nn.BatchNorm1d(3)).to_float(ms.float32).to_float(ms.float16)
    w = weights(net)
    expected = np.maximum(np.float16(np.float16(X) @ w["0.weight"].T + w["0.bias"]), 0)
    assert_same(call(net, X), expected, 1e-3)
    net[2].to_float(ms.float32)
    assert (call(copy.deepcopy(net[2]), expected).dtype, net[0].weight.dtype) == (ms.float32, ms.float32)


def test_state_dicts():
    source, target = nn.SequentialCell(nn.Dense(2, 3)), nn.SequentialCell(nn.Dense(2, 3))
    for net, value in ((source, 1.0), (target, 0.0)):
        net[0].register_buffer("kept", Tensor([value]))
        net[0].register_buffer("scratch", Tensor([value]), persistent=False)
    with pytest.raises(RuntimeError, match=r"cannot load f32\[2\] into 0.kept"):
        target.load_state_dict(source.state_dict() | {"0.kept": ops.ones(2)})
    assert (target[0].weight != source[0].weight).any()
    assert target.load_state_dict(source.state_dict() | {"other": Tensor(1)}, strict=False) == ([], ["other"])
    assert [each.item() for each in target.buffers()] == [1, 0]
    assert_same(target[0].weight, source[0].weight)


def test_initializers():
    ms.set_seed(0)
    rows = init.initializer(init.Orthogonal(2), (3, 2, 4)).asnumpy().reshape(3, 8)
    check(np.float32(rows @ rows.T), 4 * np.eye(3))
    check(call(nn.Conv2d(4, 4, 3, group=2, weight_init=init.Dirac(2)), IMAGE), IMAGE)
    assert (init.initializer(init.Sparse(0.3), (10, 4)).asnumpy() == 0).sum(0).tolist() == [3] * 4
    for distribution in ("truncated_normal", "untruncated_normal", "uniform"):
        values = init.initializer(init.VarianceScaling(2, "fan_avg", distribution), (300, 100)).asnumpy()
        assert values.var() == pytest.approx(2 / 200, rel=0.05)


def test_the_sentence_encoder_ignores_padding_at_any_length():
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 1}
    tables = {"vocab_size": 9, "max_position_embeddings": 9, "type_vocab_size": 2, "layer_norm_eps": 1e-12}
    net = runpy.run_path(str(ROOT / "examples" / "embed.py"))["SentenceEncoder"](sizes | tables)
    program, tokens = cellc.compile(net, "i32[N,L]", "i32[N,L]"), np.int32([[3, 1, 4, 0, 0], [2, 7, 1, 8, 2]])
    check(program(tokens, np.sign(tokens))[:1], program(tokens[:1, :3], np.sign(tokens[:1, :3])))
    check(program(tokens, np.sign(tokens)), call(net, tokens, np.sign(tokens)).asnumpy())
