"""Factorizations against NumPy's and SciPy's, and against what defines them."""

import numpy as np
import pytest
import scipy
from support import assert_same, compile_and_check, normal

from cellc.frontend.trees import leaves, map_leaves
from mindspore import Tensor, grad, ops
from mindspore.scipy import linalg

A, B = np.float64(normal(2, 6, 6)), np.float64(normal(2, 6, 3))
DEFINITE = A @ A.mT + np.eye(6)
SHAPES = [(1, 1), (2, 2), (2, 7, 3), (4, 9), (20, 17)]


def assert_near(actual, expected):
    assert_same(actual, expected, 1e-10, 1e-11)


def test_solving():
    a, b = Tensor(A), Tensor(B)
    assert_near(ops.inverse(a), np.linalg.inv(A))
    assert_near(ops.matrix_solve(a, b, adjoint=True), np.linalg.solve(A.mT, B))
    assert_near(ops.MatrixTriangularSolve(lower=False)(a, b), np.linalg.solve(np.triu(A), B))
    assert_near(ops.matrix_power(a, -3), np.linalg.matrix_power(A, -3))
    assert_near(ops.lstsq(b[0], a[0]), np.linalg.lstsq(B[0], A[0])[0])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, [DEFINITE[0]]) for name in ("cholesky", "det", "inv")),
        *((name, [A[0]]) for name in ("lu", "lu_factor")),
        *(("lu", [each]) for each in (B[0], B[0].T)),
        ("block_diag", [A[0], B[0, 0]]),
        ("solve_triangular", [A[0], B[0, :, 0], "T", True]),
        ("cho_solve", [scipy.linalg.cho_factor(DEFINITE[0]), B[0]]),
        ("lu_solve", [scipy.linalg.lu_factor(A[0]), B[0]]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_like_scipy(name, args):
    tensors = map_leaves(lambda leaf: Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, args)
    for got, want in zip(
        leaves(getattr(linalg, name)(*tensors)), leaves(getattr(scipy.linalg, name)(*args)), strict=True
    ):
        assert_near(got, want)


def test_least_squares():
    results = linalg.lstsq(Tensor(B[0]), Tensor(A[0]), driver="gelsd")
    for got, want in zip(results, np.linalg.lstsq(B[0], A[0]), strict=True):
        assert_near(got.double(), np.float64(want))


@pytest.mark.parametrize("a", [A[0], np.diag([2.0, -2, 2, 0]), np.zeros((2, 2)), np.float64(normal(12, 12))])
def test_symmetric_eigenvalues(a):
    values, vectors = (each.asnumpy() for each in linalg.eigh(Tensor(a)))
    assert_near(values, np.linalg.eigvalsh(a))
    assert_near(np.tril(vectors * values @ vectors.T), np.tril(a))


def test_eigenvalues(mode):
    for a in A[0], A[1]:
        values, vectors = (each.asnumpy() for each in ops.eig(Tensor(a)))
        assert abs(a @ vectors - vectors * values).max() < 1e-10 and abs(np.linalg.det(vectors)) > 1e-3
    with pytest.raises(NotImplementedError, match="has no gradient"):
        grad(lambda a: ops.eigvals(a).abs().sum())(Tensor(A))


def test_lapacks_pivots():
    lu, pivots = scipy.linalg.lu_factor(A[0])
    assert_near(ops.lu_solve(Tensor(B[0]), Tensor(lu), Tensor(pivots + 1)), np.linalg.solve(A[0], B[0]))
    for got, want in zip(ops.lu_unpack(Tensor(lu), Tensor(pivots + 1)), scipy.linalg.lu(A[0]), strict=True):
        assert_near(got, want)


@pytest.mark.parametrize("matrices", [A, np.eye(3)[[1, 0, 2]], np.ones((3, 3)), np.zeros((2, 2))])
def test_determinants(matrices):
    assert_near(ops.det(Tensor(matrices)), np.linalg.det(matrices))
    assert_near(ops.stack(ops.slogdet(Tensor(matrices))), np.stack(np.linalg.slogdet(matrices)))


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky(upper):
    factor = ops.cholesky(Tensor(DEFINITE), upper)
    assert_near(factor, np.linalg.cholesky(DEFINITE, upper=upper))
    assert_near(ops.cholesky_solve(Tensor(B), factor, upper), np.linalg.solve(DEFINITE, B))
    assert_near(ops.cholesky_inverse(factor, upper), np.linalg.inv(DEFINITE))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr(shape, mode):
    x = np.float64(normal(*shape))
    for got, want in zip(ops.qr(Tensor(x), mode), np.linalg.qr(x, mode), strict=True):
        assert_near(got, want)


@pytest.mark.parametrize(
    "x", [*(normal(*shape) for shape in SHAPES), np.ones((4, 3)), np.zeros((2, 3)), scipy.linalg.hilbert(9) * 1e200]
)
def test_svd(x):
    x, size = np.float64(x), max(float(abs(x).max()), 1)
    s, u, v = (each.asnumpy() for each in ops.svd(Tensor(x), full_matrices=True))
    rank = s.shape[-1]
    assert_near(s / size, np.linalg.svdvals(x) / size)
    assert_near(u[..., :rank] * s[..., None, :] @ v[..., :rank].mT / size, x / size)
    for factor in (u, v):
        assert_near(factor.mT @ factor, np.broadcast_to(np.eye(factor.shape[-1]), factor.shape))


def test_the_pseudo_inverse_of_a_singular_matrix():
    x = B[0] @ B[1].T
    assert_near(ops.pinv(Tensor(x)), np.linalg.pinv(x))


@pytest.mark.parametrize("order", [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_norms(order):
    assert_near(ops.norm(Tensor(B), order, (2, 1), True), np.linalg.norm(B, order, (2, 1), True))
    assert_near(ops.cond(Tensor(A), order), np.linalg.cond(A, order))
    if not isinstance(order, str):
        assert_near(ops.norm(Tensor(B), order, 1), np.linalg.norm(B, order, 1))


def test_the_steps_for_a_large_matrix_are_a_loop():
    x = normal(40, 40)
    assert len(compile_and_check(ops.cholesky, x @ x.T + np.eye(40, dtype=np.float32)).kernels) < 10
