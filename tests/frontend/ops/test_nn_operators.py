"""The operators of neural networks, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal, special
from support import assert_same, normal

import mindspore as ms
from cellc.frontend.trees import leaves, map_leaves
from mindspore import Parameter, Tensor, ops

X, Y, IMAGE = normal(4, 6) * 2, normal(4, 6, seed=1), normal(2, 4, 6, 8)
CHANCES, SIGNS, CLASSES = special.expit(Y), np.sign(normal(4, 6, seed=2)), np.array([2, 0, 5, 2])
EXTREMES = np.float32([-1e4, -100, 0, 100, 1e4])
NHWC, FILTERS, PLANE = IMAGE.transpose(0, 2, 3, 1), normal(3, 4, 2, 3), IMAGE[:1, :1]
POINTS = np.random.default_rng(0).uniform(-1.5, 1.5, (1, 5, 5, 2)).astype(np.float32)
WINDOWS, OWN = sliding_window_view(IMAGE, (2, 3), (2, 3)), X[range(4), CLASSES]
CORRELATED = np.einsum("nchwij,fcij->nfhw", WINDOWS, FILTERS)
ROOT_MEAN_SQUARES = np.sqrt((X * X).mean(1, keepdims=True) + 1e-6)
BOXES = np.float32([[0, 0, 9, 9], [5, 0, 14, 9], [20, 20, 23, 21]])


def relu(x):
    return np.maximum(x, 0)


def standard(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def transposed(x, w, stride):
    """Of one image: zeros between the pixels, and then a full convolution."""
    spread = np.zeros((len(x), *((size - 1) * stride + 1 for size in x.shape[1:])))
    spread[:, *[slice(None, None, stride)] * (x.ndim - 1)] = x
    return np.array([[sum(map(signal.convolve, spread, w[:, out])) for out in range(w.shape[1])]])


def read_at(rows, columns, order=1, mode="nearest"):
    return ndimage.map_coordinates(PLANE[0, 0], np.broadcast_arrays(rows, columns), order=order, mode=mode)[None, None]


def centres(size, count):
    return (np.arange(count) + 0.5) * size / count - 0.5


def at_points(mode, order=1):
    return read_at((POINTS[0, ..., 1] + 1) * 3 - 0.5, (POINTS[0, ..., 0] + 1) * 4 - 0.5, order, mode)


def binned(reduce):
    """6 by 8 to 4 by 3."""
    rows, columns = [(0, 2), (1, 3), (3, 5), (4, 6)], [(0, 3), (2, 6), (5, 8)]
    return np.stack([np.stack([reduce(IMAGE[..., a:b, c:d], (2, 3)) for c, d in columns], -1) for a, b in rows], -2)


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def places_of(pixels):
    """Where each is in its own plane of the image."""
    return (pixels[..., None] == IMAGE.reshape(2, 4, 1, 1, -1)).argmax(-1)


MAXIMA, WEIGHTS = ndimage.maximum_filter(IMAGE, (1, 1, 3, 3)), CHANCES[0, CLASSES] * (CLASSES > 0)

# An operator, its arguments, and its result or a tuple of all its results.
VALUES = [
    (ops.selu, [X], 1.0507009873554805 * np.where(X > 0, X, 1.6732632423543772 * np.expm1(X))),
    (ops.celu, [X, 2.0], np.where(X > 0, X, 2 * np.expm1(X / 2))),
    (ops.mish, [EXTREMES], EXTREMES * np.tanh(np.logaddexp(0, EXTREMES))),
    (ops.logsigmoid, [EXTREMES], special.log_expit(EXTREMES)),
    (ops.fast_gelu, [X], X * special.expit(1.702 * X)),
    (ops.softplus, [X, 2, 3], np.where(2 * X > 3, X, np.logaddexp(0, 2 * X) / 2)),
    (ops.softmin, [X, 0], special.softmax(-X, 0)),
    (ops.softsign, [X], X / (1 + abs(X))),
    (ops.glu, [X], X[:, :3] * special.expit(X[:, 3:])),
    (ops.swiglu, [X], X[:, 3:] * X[:, :3] * special.expit(X[:, :3])),
    (ops.hardshrink, [X, 1], X * (abs(X) > 1)),
    (ops.softshrink, [X, 1], np.sign(X) * relu(abs(X) - 1)),
    (ops.tanhshrink, [X], X - np.tanh(X)),
    (ops.hardtanh, [X, -2, 1], X.clip(-2, 1)),
    (ops.threshold, [X, 1, 7], np.where(X > 1, X, 7)),
    (ops.group_norm, [IMAGE, 2], standard(IMAGE.reshape(2, 2, -1), 2).reshape(IMAGE.shape)),
    (
        ops.InstanceNorm(),
        [IMAGE, None, None, None, None],
        (standard(IMAGE, (2, 3)), IMAGE.mean((2, 3)).ravel(), IMAGE.var((2, 3)).ravel()),
    ),
    (
        ops.BatchNorm(True, data_format="NHWC"),
        [NHWC, *X.T[:4]],
        (standard(NHWC, (0, 1, 2)) * X[:, 0] + X[:, 1], NHWC.mean((0, 1, 2)), NHWC.var((0, 1, 2)), X[:, 0], X[:, 1]),
    ),
    (ops.rms_norm, [X, Y[0]], (X / ROOT_MEAN_SQUARES * Y[0], 1 / ROOT_MEAN_SQUARES)),
    (ops.L2Normalize(1), [X], X / np.linalg.norm(X, axis=1, keepdims=True)),
    (ops.lrn, [IMAGE, 1, 2], IMAGE / np.sqrt(2 + ndimage.convolve1d(IMAGE**2, [1, 1, 1], 1, mode="constant"))),
    (ops.Conv2D(3, (2, 3), data_format="NHWC"), [NHWC, np.moveaxis(FILTERS, 1, 3)], np.moveaxis(CORRELATED, 1, 3)),
    (
        ops.DepthwiseConv2dNative(3, (2, 3)),
        [IMAGE, FILTERS],
        np.einsum("nchwij,fcij->ncfhw", WINDOWS, FILTERS).reshape(2, 12, 5, 6),
    ),
    (ops.conv_transpose2d, [IMAGE[:1, :3], FILTERS, None, 2, 1, 1], transposed(IMAGE[0, :3], FILTERS, 2)[..., 1:, 1:]),
    (ops.conv3d_transpose, [IMAGE[None, :1], FILTERS[None]], transposed(IMAGE[:1], FILTERS[None], 1)),
    (
        ops.Conv2DBackpropFilter(3, (2, 3)),
        [CORRELATED, IMAGE, FILTERS.shape],
        np.einsum("nchwij,nfhw->fcij", WINDOWS, CORRELATED),
    ),
    (
        ops.deformable_conv2d,  # every tap one pixel to the right, at half its weight
        [IMAGE, FILTERS, np.float32([1, 0, 0.5]).repeat(180).reshape(1, 18, 5, 6).repeat(2, 0), (2, 3), 1, 0],
        np.einsum(
            "nchwij,fcij->nfhw", sliding_window_view(np.pad(IMAGE, 1)[1:3, 1:5, 1:7, 2:], (2, 3), (2, 3)), FILTERS
        )
        / 2,
    ),
    (ops.Dilation2D(1, 1, "valid"), [IMAGE, FILTERS[0]], (WINDOWS + FILTERS[0, :, None, None]).max((4, 5))),
    (ops.avg_pool2d, [IMAGE, (2, 3), 2], WINDOWS.mean((4, 5))[..., ::2, ::2]),
    (ops.MaxPool((2, 3), data_format="NHWC"), [NHWC], np.moveaxis(WINDOWS.max((4, 5)), 1, 3)),
    (ops.MaxPool3D(3, 1, "same"), [IMAGE[None]], ndimage.maximum_filter(IMAGE, (1, 3, 3, 3))[None]),
    (ops.MaxPoolWithArgmaxV2(3, 1, 1), [IMAGE], (MAXIMA, places_of(MAXIMA))),
    (ops.lp_pool2d, [IMAGE, 2, (2, 3), 1], np.sqrt((WINDOWS**2).sum((4, 5)))),
    (ops.adaptive_avg_pool2d, [IMAGE, (4, 3)], binned(np.mean)),
    (ops.adaptive_max_pool2d, [IMAGE, (4, 3)], binned(np.max)),
    (
        ops.fractional_max_pool2d,
        [PLANE, (2, 3), 3, None, False, np.float32([[[0.5, 0]]])],
        WINDOWS[:1, :1].max((4, 5))[..., ::2, [0, 2, 5]],
    ),
    (ops.unfold, [IMAGE, (2, 3)], WINDOWS.transpose(0, 1, 4, 5, 2, 3).reshape(2, 24, 30)),
    (ops.fold, [np.ones((1, 6, 30), "f"), (6, 8), (2, 3)], [[signal.convolve(np.ones((5, 6)), np.ones((2, 3)))]]),
    (ops.ExtractImagePatches((2, 3), 1, 1), [IMAGE], WINDOWS.transpose(0, 4, 5, 1, 2, 3).reshape(2, 24, 5, 6)),
    (ops.pixel_shuffle, [np.arange(8).reshape(4, 1, 2), 2], np.array([[[0, 2, 1, 3], [4, 6, 5, 7]]])),
    (ops.pixel_unshuffle, [np.array([[[0, 2, 1, 3], [4, 6, 5, 7]]]), 2], np.arange(8).reshape(4, 1, 2)),
    (ops.channel_shuffle, [IMAGE, 2], IMAGE[:, [0, 2, 1, 3]]),
    (ops.interpolate, [IMAGE, None, 2], IMAGE.repeat(2, 2).repeat(2, 3)),
    (ops.interpolate, [IMAGE, (4, 3), None, "nearest-exact"], IMAGE[:, :, [0, 2, 3, 5]][..., [1, 4, 6]]),
    (ops.interpolate, [PLANE, (9, 5), None, "bilinear"], read_at(centres(6, 9)[:, None], centres(8, 5))),
    (ops.ResizeBilinearV2(True), [PLANE, (9, 5)], ndimage.zoom(PLANE, (1, 1, 9 / 6, 5 / 8), order=1)),
    (ops.ResizeBicubic(), [np.float32([[[[0, 0, 32, 0]]]]), (1, 8)], [[[[0, -3, 0, 19, 32, 19, 0, -3]]]]),
    (ops.grid_sample, [PLANE, POINTS], at_points("grid-constant")),
    (ops.grid_sample, [PLANE, POINTS, "bilinear", "reflection"], at_points("reflect")),
    (ops.grid_sample, [PLANE, POINTS, "nearest", "border"], at_points("nearest", 0)),
    (ops.grid_sample, [np.float32([[[[0, 0, 32, 0]]]]), np.zeros((1, 1, 1, 2), "f"), "bicubic"], [[[[19]]]]),
    (ops.affine_grid, [np.float32([[[2, 0, 1], [0, 3, 0]]]), (1, 1, 2, 1)], [[[[1, -1.5]], [[1, 1.5]]]]),
    (
        ops.crop_and_resize,
        [PLANE.reshape(1, 6, 8, 1), np.float32([[0.1, 0.9, 0.7, 0.2]]), np.int32([0]), (3, 4)],
        read_at(np.linspace(0.5, 3.5, 3)[:, None], np.linspace(6.3, 1.4, 4))[0, ..., None],
    ),
    (
        ops.ROIAlign(1, 2, 0.5, 0),  # 3 by 4 pixels, so 3 by 2 samples in each bin
        [PLANE, np.float32([[0, 3, 2, 10, 7]])],
        read_at(np.c_[[1.5, 2.5, 3.5]], [2, 3, 4, 5]).reshape(1, 1, 3, 2, 2).mean((2, 4))[None],
    ),
    (ops.iou, [BOXES, BOXES[:1]], [[1, 1 / 3, 0]]),
    (ops.iou, [BOXES, BOXES[:1], "iof"], [[1, 1 / 2, 0]]),
    (ops.bounding_box_encode, [BOXES[:1], BOXES[2:]], [[1.7, 1.6, np.log(0.4), np.log(0.2)]]),
    (ops.bounding_box_decode, [BOXES[:1], np.float32([[1.7, 1.6, np.log(0.4), np.log(0.2)]]), (50, 50)], BOXES[2:]),
    (ops.check_valid, [BOXES, np.float32([5, 7, 2])], [True, False, False]),
    (ops.AdjustHue(), [CHANCES.reshape(2, 4, 3), 1 / 3], np.roll(CHANCES.reshape(2, 4, 3), 1, -1)),
    (ops.AdjustSaturation(), [np.float32([[[1, 0.6, 0.8], [0.5] * 3]]), 2], [[[1, 0.2, 0.6], [0.5] * 3]]),
    (ops.L2Loss(), [X], (X * X).sum() / 2),
    (ops.NLLLoss("sum", 0), [X, CLASSES, CHANCES[0]], (-(OWN * WEIGHTS).sum(), WEIGHTS.sum())),
    (ops.SigmoidCrossEntropyWithLogits(), [X, CHANCES], np.logaddexp(0, X) - X * CHANCES),
    (ops.SparseSoftmaxCrossEntropyWithLogits(True), [X, CLASSES], (special.softmax(X, 1) - np.eye(6)[CLASSES]) / 4),
    (ops.soft_margin_loss, [X, SIGNS], np.logaddexp(0, -X * SIGNS).mean()),
    (ops.multilabel_soft_margin_loss, [X, CHANCES, None, "none"], (np.logaddexp(0, X) - X * CHANCES).mean(1)),
    (ops.margin_ranking_loss, [X, Y, SIGNS, 1], relu(1 - SIGNS * (X - Y)).mean()),
    (ops.hinge_embedding_loss, [X, SIGNS], np.where(SIGNS > 0, X, relu(1 - X)).mean()),
    (ops.cosine_similarity, [X, Y], cosines(X, Y)),
    (
        ops.cosine_embedding_loss,
        [X, Y, SIGNS[:, 0]],
        np.where(SIGNS[:, 0] > 0, 1 - cosines(X, Y), relu(cosines(X, Y))).mean(),
    ),
    (ops.triplet_margin_loss, [X, Y, SIGNS, 1, 1], relu(abs(X - Y).sum(1) - abs(X - SIGNS).sum(1) + 1).mean()),
    (ops.multi_margin_loss, [X, CLASSES], (relu(1 - OWN[:, None] + X).sum(1) - 1).mean() / 6),
    (ops.multilabel_margin_loss, [np.float32([0.1, 0.2, 0.4, 0.8]), np.int32([3, 0, -1, 1])], 0.85),
    (ops.gaussian_nll_loss, [X, Y, CHANCES], (np.log(CHANCES) + (X - Y) ** 2 / CHANCES).mean() / 2),
    (ops.bidense, [X, Y, IMAGE[0, :, :, :6]], np.einsum("ni,oij,nj->no", X, IMAGE[0, :, :, :6], Y)),
    (
        ops.FakeQuantPerLayer(2),
        [np.float32([-9, -0.6, 0.4, 1.6, 9]), np.float32([-1.2]), np.float32([1.8])],
        [-1, -1, 0, 2, 2],
    ),
    (ops.MinMaxUpdatePerChannel(channel_axis=0), [X, Y[:, 0], Y[:, 0]], (X.min(1).clip(max=0), X.max(1).clip(min=0))),
    (ops.ReluGrad(), [Y, X], Y * (X > 0)),
    (ops.SoftplusGrad(), [Y, X], Y * special.expit(X)),
    (ops.SigmoidGrad(), [CHANCES, X], X * CHANCES * (1 - CHANCES)),
    (ops.AcoshGrad(), [X, Y], Y / np.sinh(X)),
    (ops.MaximumGrad(), [X[0], Y, SIGNS], ((SIGNS * (X[0] >= Y)).sum(0), SIGNS * (X[0] < Y))),
    (ops.BiasAddGrad("NHWC"), [NHWC], IMAGE.sum((0, 2, 3))),
    (ops.SliceGrad(), [X[:2], Y, (1, 0), (2, 6)], np.pad(X[:2], ((1, 1), (0, 0)))),
    (ops.ResizeNearestNeighborGrad(), [IMAGE, (3, 4)], IMAGE.reshape(2, 4, 3, 2, 4, 2).sum((3, 5))),
    (ops.GatherDGrad(1, (4, 6)), [CLASSES[:, None], X[:, :1]], np.eye(6)[CLASSES] * X[:, :1]),
]


def tensors(tree):
    return map_leaves(lambda leaf: Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


@pytest.mark.parametrize(("operator", "args", "expected"), VALUES, ids=[row[0].name for row in VALUES])
def test_results(operator, args, expected):
    """A result is float32, unless it is expected as an array of integers or as bools."""
    results = leaves(operator(*tensors(args)))
    for result, wanted in zip(results, expected if isinstance(expected, tuple) else [expected], strict=True):
        is_exact = np.asarray(wanted).dtype == bool or (isinstance(wanted, np.ndarray) and wanted.dtype.kind == "i")
        assert_same(result.asnumpy(), np.asarray(wanted, None if is_exact else np.float32), 2e-5, 2e-5)


@pytest.mark.parametrize(
    ("operator", "args", "error", "words"),
    [
        (ops.interpolate, [IMAGE], ValueError, "either a size or a scale_factor"),
        (ops.interpolate, [IMAGE, 3, None, "linear"], ValueError, "3 axes"),
        (ops.conv_transpose2d, [IMAGE, FILTERS], ValueError, "a row for each channel"),
        (ops.fold, [IMAGE[0], (4, 4), (2, 3)], ValueError, "needs patches of shape"),
        (ops.max_unpool1d, [X[:, :1], CLASSES[:, None], 2], IndexError, "out of range"),
        (ops.group_norm, [IMAGE, 3], ValueError, "into 3 groups"),
        (ops.ctc_loss, [IMAGE[0], CLASSES, (5,) * 6, (1,) * 6], IndexError, "out of range"),
        (ops.MaxPool(data_format="CHWN"), [IMAGE], ValueError, "data_format"),
        (ops.FakeQuantPerLayer(quant_delay=5), [X, X[0, :1], X[0, :1]], NotImplementedError, "quant_delay"),
        (ops.ApplyGradientDescent(), [X, "fast", X], TypeError, "a Tensor or a number"),
    ],
)
def test_mistakes(operator, args, error, words):
    with pytest.raises(error, match=words):
        operator(*tensors(args))


def test_unpooling_puts_each_maximum_back():
    blocks = IMAGE.reshape(2, 4, 3, 2, 4, 2)
    expected = np.where(blocks == blocks.max((3, 5), keepdims=True), blocks, 0).reshape(IMAGE.shape)
    assert_same(ops.max_unpool2d(*ops.max_pool2d(Tensor(IMAGE), 2, return_indices=True), 2), expected)


def test_the_index_of_a_maximum_is_never_in_the_padding():
    values, indices = ops.max_pool2d(Tensor([[[-np.inf, -np.inf, np.nan]]]), (1, 2), 2, (0, 1), return_indices=True)
    assert_same(values, np.float32([[[-np.inf, np.nan]]]))
    assert indices.tolist() == [[[0, 2]]]


@pytest.mark.parametrize("kind", ["BatchNorm", "LayerNorm"])
def test_the_gradient_operator_of_a_normalization_agrees_with_grad(kind):
    x, dy, gamma = tensors((X, Y, CHANCES[0]))
    if kind == "BatchNorm":
        (_, mean, variance, *_), pull = ms.vjp(
            lambda *own: ops.BatchNorm(True)(*own, gamma.copy(), gamma.copy())[:3], x, gamma, gamma
        )
        found = ops.BatchNormGrad(True)(dy, x, gamma, mean, variance)
    else:
        (_, mean, variance), pull = ms.vjp(ops.LayerNorm(), x, gamma, gamma)
        found = ops.LayerNormGrad()(x, dy, variance, mean, gamma)
    for got, want in zip(found, pull(dy, 0, 0), strict=True):
        assert_same(got, want, 1e-5, 1e-5)


def test_quantization_passes_gradients_inside_its_range():
    bounds = Tensor([-1.0]), Tensor([2.0])
    assert_same(ops.FakeQuantPerLayerGrad(2)(Tensor(Y), Tensor(X), *bounds), Y * ((X >= -1) & (X <= 2)))


def test_embedding_options():
    table, rows = Parameter(X), Tensor([1, 1, 3, 0])
    gradient = ms.grad(lambda own: ops.embedding(rows, own, -1, scale_grad_by_freq=True))(Tensor(X))
    assert_same(gradient, np.float32([1, 1, 0, 0])[:, None].repeat(6, 1))
    ops.embedding(rows, table, max_norm=1)
    assert_same(np.linalg.norm(table.asnumpy(), axis=1), np.float32([1, 1, np.linalg.norm(X[2]), 1]), 1e-5)


@pytest.mark.parametrize("labels", [(), (1,), (1, 1), (2, 1, 2), (1, 1, 1)])
def test_ctc_sums_the_chances_of_all_alignments(labels):
    logs = special.log_softmax(normal(5, 1, 3), 2)
    paths = [
        path
        for path in itertools.product(range(3), repeat=4)
        if labels == tuple(k for k, _ in itertools.groupby(path) if k)
    ]
    expected = np.float32([-special.logsumexp([-np.inf, *(logs[range(4), 0, path].sum() for path in paths)])])
    padded = Tensor([[*labels, *[-1] * (3 - len(labels))]])
    assert_same(ops.CTCLossV2()(Tensor(logs), padded, (4,), (len(labels),))[0], expected, 1e-5)
    if labels:  # this one has the blank last
        sparse = Tensor([[0, n] for n in range(len(labels))]), Tensor(labels, ms.int32) - 1
        assert_same(ops.CTCLoss()(Tensor(np.roll(logs, -1, 2)), *sparse, Tensor([4]))[0], expected, 1e-5)


def test_lstm_in_both_directions():
    x, start, w = normal(3, 2, 4), normal(2, 2, 5), normal(2 * 20 * 11) / 3
    matrices, biases, expected = w[:360].reshape(2, 180), w[360:].reshape(2, 2, 20).sum(1), []
    for own, bias, h, way in zip(matrices, biases, start, (1, -1), strict=True):
        c, outputs = h, []
        for step in x[::way]:
            i, f, g, o = np.split(step @ own[:80].reshape(20, 4).T + h @ own[80:].reshape(20, 5).T + bias, 4, 1)
            c = special.expit(f) * c + special.expit(i) * np.tanh(g)
            outputs.append(h := special.expit(o) * np.tanh(c))
        expected.append(outputs[::way])
    found = ops.LSTM(4, 5, 1, True, True, 0.0)(*tensors((x, start, start, w)))
    assert_same(found[0], np.concatenate(expected, 2), 1e-5, 1e-6)
    assert_same(found[2][1], c, 1e-5, 1e-6)


def test_suppression_follows_a_long_chain(mode):
    """Each box overlaps only the next, so every second one stays."""
    boxes = np.float32([[n, 0, n + 2, 1, -n] for n in range(11)])
    ranked, _, stays = ops.NMSWithMask(0.3)(Tensor(boxes[::-1]))
    assert_same(ranked, boxes)
    assert_same(stays, np.arange(11) % 2 == 0)


def test_greedy_decoding():
    scores = np.float32(np.eye(3)[[[0, 1], [0, 2], [2, 2], [0, 0]]])
    found = ops.ctc_greedy_decoder(Tensor(scores), Tensor([4, 3]))
    assert [each.tolist() for each in found] == [[[0, 0], [0, 1], [1, 0]], [0, 0, 1], [2, 2], [[-4], [-3]]]


@pytest.mark.parametrize(
    ("window", "padding", "extra"), [((4, 2), 0, 1), ((4, 6), 1, 0), ((2, 4), 2, 1), ((3, 4), 1, 1)]
)
def test_a_transposed_convolution_in_groups(window, padding, extra):
    weights = normal(4, 3, *window)
    whole = np.concatenate([transposed(IMAGE[0, n : n + 2], weights[n : n + 2], 2) for n in (0, 2)], 1)
    whole = np.pad(np.float32(whole), ((0, 0), (0, 0), (0, extra), (0, extra)))
    found = ops.conv_transpose2d(Tensor(IMAGE[:1]), Tensor(weights), None, 2, padding, extra, 2)
    assert_same(found, whole[..., padding : -padding or None, padding : -padding or None], 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("box", "size", "expected"),
    [
        ([0.1, 0.2, 0.8, 0.9], (2, 3), [8.319448, 12.293064, 16.901964, 51.17303, 58.725426, 66.604256]),
        ([-0.2, 0.1, 1.3, 0.5], (4, 1), [4.4242344, 31.036388, 64, 64]),
    ],
)
def test_bilinear_v2_crops_whole_pixels_as_mindspore_does(box, size, expected):
    image = Tensor(np.arange(20, dtype="f4").reshape(1, 4, 5, 1) ** 1.5)
    crop = ops.CropAndResize("bilinear_v2", -1.0)(image, Tensor(np.float32([box])), Tensor(np.int32([0])), size)
    np.testing.assert_allclose(crop.asnumpy().ravel(), expected, rtol=1e-6)
