"""Sorting, scans, scatters, rearranging and statistics, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy
from support import assert_same, normal
from support.arrays import ROWS, TIES, M, V, X, assert_values, changed, m, tensors, ties, v, x

import mindspore as ms
from mindspore import Parameter, Tensor, ops


def applied(ufunc, array, index, value):
    ufunc.at(copy := array.copy(), index, value)
    return copy


# Each is the same call of `ops` and of NumPy, on tensors and on arrays.
ALIKE = [
    *((name, X, 1) for name in ("cumsum", "cumprod", "nansum", "diagflat", "tril", "triu", "argsort")),
    *((name, [M, M * 2]) for name in ("hstack", "vstack", "dstack", "column_stack")),
    *((name, [V, V * 2]) for name in ("hstack", "vstack", "dstack", "column_stack")),
    *((name, X, [1, 3]) for name in ("hsplit", "vsplit", "dsplit")),
    *((name, V) for name in ("atleast_1d", "atleast_2d", "atleast_3d", "diag", "vander", "ravel")),
    *((name, M) for name in ("fliplr", "flipud", "cov", "trace", "count_nonzero")),
    *(("diagonal", X, offset, 2, 0) for offset in (-5, -1, 0, 2, 3)),
    *(("rot90", X, k, (2, 0)) for k in (-1, 1, 2)),
    ("moveaxis", X, (0, 1), (-1, 0)),
    ("roll", X, (2, -7), (0, 2)),
    ("roll", X, 7),
    ("diff", X, 2, 1),
    ("nanmean", TIES[:, :5], 1),
    ("kron", M, X),
    ("inner", X, M),
    ("outer", V, M[0]),
    ("dot", X, X.swapaxes(1, 2)),
    ("meshgrid", V, M[:, 0], V[:2]),
    ("searchsorted", np.sort(TIES[0]), TIES),
    ("bincount", ROWS, V[:4], 5),
    ("linspace", V[:2], V[2:4], 1),
    *(("einsum", equation, X, M) for equation in ("ijk,jk", "...j,kj->k...", "aij,kl->il", "Bij,ij->")),
    ("einsum", "ii,i...,j->j...", M[:, :4], M, V),
    ("einsum", "...i,...i->...", X, M[:1]),
]

CASES = {
    "exclusive, reverse": (lambda: ops.CumProd(True, True)(v, 0), [*np.cumprod(V[::-1])[-2::-1], 1]),
    "logcumsumexp": (lambda: ops.logcumsumexp(x * 900, 2), np.logaddexp.accumulate(X * 900, 2)),
    "cummax": (lambda: ops.cummax(ties, 1), (np.maximum.accumulate(TIES, 1), [[0, 1, 1, 1, 1, 1], [0, 1, 2, 3, 3, 3]])),
    "trapz": (lambda: ops.trapz(x, v), np.trapezoid(X, V)),
    "stable": (lambda: ops.argsort(ties), np.argsort(TIES, kind="stable")),
    "descending": (lambda: ops.sort(ties, descending=True)[1], [[1, 0, 3, 2, 4, 5], [2, 3, 4, 0, 1, 5]]),
    "topk": (lambda: ops.topk(x, 2, 1, False), (np.sort(X, 1)[:, :2], np.argsort(X, 1)[:, :2])),
    "kthvalue": (lambda: x.kthvalue(2, 0)[0], np.sort(X, 0)[1]),
    "median": (lambda: (ops.median(ties)[0], ops.nanmedian(ties)[0]), ([np.nan, 0], [1, 0])),
    "quantile": (lambda: ops.quantile(x, [0, 0.3, 1], 1, True), np.quantile(X, [0, 0.3, 1], 1, keepdims=True)),
    "nanquantile": (lambda: ops.nanquantile(ties[:, :5], 0.4), np.nanquantile(TIES[:, :5], 0.4)),
    "bucketize": (lambda: ops.bucketize(ties, [0, 1, 2.5], right=True), np.digitize(TIES, [0, 1, 2.5])),
    "sorter": (
        lambda: ops.searchsorted(v, m, side="right", sorter=ops.argsort(v)),
        np.searchsorted(V, M, "right", V.argsort()),
    ),
    "batch_dims": (lambda: ops.gather(x, Tensor(ROWS[:3, None]), 2, 1), X[range(3), :, ROWS[:3]][..., None]),
    "take": (lambda: x.take(Tensor([-1, 9]), 1, "wrap"), X.take([-1, 9], 1, mode="wrap")),
    "reverse_sequence": (lambda: ops.reverse_sequence(m[:2], Tensor([0, 3]), 1), [M[0], M[1, [2, 1, 0, 3, 4]]]),
    "unravel": (lambda: ops.UnravelIndex()(Tensor([7, 2]), (3, 4)), np.array(np.unravel_index([7, 2], (3, 4)))),
    "scatter": (lambda: ops.scatter(m, 1, Tensor(ROWS[:, None]), m * 2), changed(M, (range(4), ROWS), M[:, 0] * 2)),
    "index_add": (lambda: ops.index_add(x.copy(), Tensor(ROWS), x, 1), applied(np.add, X, np.s_[:, ROWS], X)),
    "index_fill": (lambda: ops.index_fill(x, -1, Tensor(ROWS), 7), changed(X, np.s_[..., ROWS], 7)),
    "slice_scatter": (lambda: ops.slice_scatter(m, m[:, :2], 1, 1, 5, 2), changed(M, np.s_[:, 1::2], M[:, :2])),
    "select_scatter": (lambda: ops.select_scatter(m, v, 0, -1), changed(M, -1, V)),
    "masked_scatter": (lambda: m.masked_scatter(m > 0, x), changed(M, M > 0, X.ravel()[: (M > 0).sum()])),
    "segments": (
        lambda: ops.unsorted_segment_max(ties[0, 2:], Tensor([0, 0, -1, 2]), 3),
        [2, np.finfo(float).min, -np.inf],
    ),
    "tensor_split": (lambda: ops.tensor_split(x, 3, 2), tuple(np.array_split(X, 3, 2))),
    "repeat": (lambda: ops.repeat_interleave(x, [1, 0, 2], 0), np.repeat(X, [1, 0, 2], 0)),
    "repeat_elements": (lambda: ops.repeat_elements(x, 2, 1), np.repeat(X, 2, 1)),
    "cartesian_prod": (lambda: ops.cartesian_prod(v, v[:2]), list(itertools.product(V, V[:2]))),
    "combinations": (lambda: ops.combinations(v, 3), list(itertools.combinations(V, 3))),
    "block_diag": (lambda: ops.block_diag(m, v, x[0]), scipy.linalg.block_diag(M, V, X[0])),
    "space to depth": (lambda: ops.SpaceToDepth(2)(x[None, ..., :4])[0, 3:6], X[:, ::2, 1:4:2]),
    "depth and back": (lambda: ops.DepthToSpace(2)(ops.SpaceToDepth(2)(x[None, ..., :4])), X[None, ..., :4]),
    "space to batch": (lambda: ops.space_to_batch_nd(x, [2], [[0, 1]])[:3], X[..., ::2]),
    "batch and back": (
        lambda: ops.batch_to_space_nd(ops.space_to_batch_nd(x, 2, [[0, 0], [1, 0]]), 2, [[0, 0], [1, 0]]),
        X,
    ),
    "diag_embed": (lambda: ops.diag_embed(m, -1)[1], np.diag(M[1], -1)),
    "diagonal_scatter": (lambda: ops.diagonal_scatter(m, v[:3], 2), changed(M, ([0, 1, 2], [2, 3, 4]), V[:3])),
    "band": (lambda: ops.matrix_diag(ops.matrix_diag_part(m, (-1, 2)), (-1, 2), 4, 5), np.tril(np.triu(M, -1), 2)),
    "band part": (lambda: ops.matrix_band_part(m, -1, 1), np.tril(M, 1)),
    "logspace": (lambda: ops.logspace(Tensor(0.0), Tensor(3.0), 4, 2), [1, 2, 4, 8]),
    "fftshift": (lambda: (ops.fftshift(m), ops.ifftshift(m, 1)), (np.fft.fftshift(M), np.fft.ifftshift(M, 1))),
    "fftfreq": (lambda: (ops.fftfreq(5, 0.1), ops.rfftfreq(6)), (np.fft.fftfreq(5, 0.1), np.fft.rfftfreq(6))),
    "kaiser": (lambda: ops.kaiser_window(7, False), np.kaiser(7, 12)),
    **{
        name: (lambda name=name: getattr(ops, f"{name}_window")(6), scipy.signal.get_window(name, 6))
        for name in ("bartlett", "blackman", "hamming", "hann")
    },
    "tensor_dot": (lambda: ops.tensor_dot(x, m, ((2, 1), (1, 0))), np.tensordot(X, M)),
    "batch_dot": (lambda: ops.batch_dot(x, x, 1), X.swapaxes(1, 2) @ X),
    "cross": (lambda: ops.cross(x, x * x), np.cross(X, X * X, axis=0)),
    "addbmm": (lambda: ops.addbmm(v, x.adjoint(), x, beta=2, alpha=3), 2 * V + 3 * (X.swapaxes(1, 2) @ X).sum(0)),
    "logsumexp": (lambda: ops.logsumexp(x * 900, (0, 2)), scipy.special.logsumexp(X * 900, (0, 2))),
    "weighted cov": (
        lambda: ops.cov(m, fweights=Tensor([1, 2, 3, 1, 1]), aweights=v * v),
        np.cov(M, fweights=[1, 2, 3, 1, 1], aweights=V * V),
    ),
    "histc": (
        lambda: (ops.histc(x, 7), ops.histc(x, 3, -1, 1)),
        (np.histogram(X, 7)[0], np.histogram(X, 3, (-1, 1))[0]),
    ),
    "cdist": (lambda: ops.cdist(m, x[0], 3.0), scipy.spatial.distance.cdist(M, X[0], "minkowski", p=3)),
    "pdist": (lambda: ops.pdist(m), scipy.spatial.distance.pdist(M)),
    "renorm": (lambda: ops.renorm(m, 1, 0, 4.0), M * np.minimum(4 / abs(M).sum(1, keepdims=True), 1)),
}


@pytest.mark.parametrize("call", ALIKE, ids=lambda call: call[0])
def test_like_numpy(call):
    name, *args = call
    expected = getattr(np, name)(*args, **{"axis": -1} if name == "linspace" else {})
    assert_values(getattr(ops, name)(*map(tensors, args)), tuple(expected) if isinstance(expected, list) else expected)


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    assert_values(CASES[name][0](), CASES[name][1])


WAYS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize("how", WAYS)
def test_updates_at_one_position_combine(how):
    rows = np.random.default_rng(0).integers(0, 3, 21)
    updates = np.float64(normal(21, 5))
    expected, variable = applied(WAYS[how], M, rows, updates), Parameter(m)
    assert_values(getattr(ops, f"tensor_scatter_{how}")(variable, Tensor(rows[:, None]), Tensor(updates)), expected)
    assert_same(variable, M)
    getattr(ops, f"scatter_{how}")(variable, Tensor(rows), Tensor(updates))
    assert_values(variable.value(), expected)


def test_the_norm_of_zeros_has_a_gradient_of_zeros():
    assert_same(ms.grad(ops.norm)(ops.zeros(3)), np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda: ops.scatter_add(m, Tensor([4]), m[:1])),
        (IndexError, lambda: ops.unsorted_segment_sum(m, Tensor(ROWS), 2)),
        (IndexError, lambda: m.masked_scatter(m > -9, v)),
        (TypeError, lambda: ops.scatter_update(m, Tensor([1]), m[:1].int())),
        (ValueError, lambda: ops.index_add(x, Tensor([0]), x, 1)),
        (ValueError, lambda: ops.topk(v, 6)),
        (ValueError, lambda: ops.einsum("ij,jk", m, m)),
        (ValueError, lambda: ops.einsum("ij->ik", m)),
        (ValueError, lambda: ops.moveaxis(x, (0, 0), (1, 2))),
        (ValueError, lambda: ops.SpaceToDepth(2)(x[None])),
        (ValueError, lambda: ops.quantile(x, 1.5)),
        (RuntimeError, lambda: ops.range(0, 5, -1)),
    ],
)
def test_mistakes(error, call):
    with pytest.raises(error):
        call()
