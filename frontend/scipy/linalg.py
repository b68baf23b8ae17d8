"""`mindspore.scipy.linalg`. As in MindSpore, `overwrite_a`, `overwrite_b` and `check_finite` have no effect."""

from typing import Any

from ml_dtypes import finfo

from ..dialects.dialect import Dialect, ops
from ..dtype import float32, float64, int32
from ..numpy.arrays import asarray
from ..ops.arguments import need_rank, only_default, require
from ..ops.calling import promote_all
from ..ops.linalg import eigenvalues, factorizations
from ..tensor import Tensor

LINALG = Dialect()


def _floats(*operands: Any) -> list[Tensor]:
    tensors = promote_all([asarray(each) for each in operands])
    return [each if each.is_floating_point() or each.is_complex() else each.to(float64) for each in tensors]


def _solving(solve: Any, a: Any, b: Any) -> Tensor:
    """b may be a vector."""
    a, b = _floats(a, b)
    return solve(a, b[..., None])[..., 0] if b.ndim == a.ndim - 1 else solve(a, b)


def _is_transposed(trans: Any) -> bool:
    require(trans in (0, 1, 2, "N", "T", "C"), f"a trans of 0, 1, 2, 'N', 'T' or 'C', but got {trans!r}")
    return trans not in (0, "N")


@LINALG
def block_diag(*arrs: Any) -> Tensor:
    return ops.block_diag(*promote_all([asarray(each) for each in arrs])) if arrs else ops.zeros((1, 0), float32)


@LINALG
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    return ops.det(*_floats(a))


@LINALG
def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    return ops.inverse(*_floats(a))


@LINALG
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    return ops.cholesky(*_floats(a), not lower)


@LINALG
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return cholesky(a, lower), lower


@LINALG
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Tensor:
    factor, lower = c_and_lower
    return _solving(lambda a, b: ops.cholesky_solve(b, a, not lower), factor, b)


@LINALG
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Tensor:
    only_default(debug=(debug, None))
    options = lower, _is_transposed(trans), unit_diagonal
    return _solving(lambda a, b: factorizations.solve_triangular(a, b, *options), a, b)


@LINALG
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    (x,) = _floats(a)
    packed, pivots = factorizations.lu_and_pivots(x.to(float64))
    return packed.to(x.dtype), pivots[..., 0, :].to(int32)


@LINALG
def lu(a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, ...]:
    packed, pivots = lu_factor(a)
    p, lower, upper = ops.lu_unpack(packed, pivots + 1)
    return (p @ lower, upper) if permute_l else (p, lower, upper)


@LINALG
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True) -> Tensor:
    only_default(trans=(int(_is_transposed(trans)), 0))
    packed, pivots = lu_and_piv
    return _solving(lambda a, b: ops.lu_solve(b, a, pivots + 1), packed, b)


@LINALG
def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: Any = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """`turbo` and `type` bear only on a problem with `b`."""
    only_default(b=(None if b is None else "a matrix", None), eigvals=(eigvals, None))
    (x,) = _floats(a)
    values, vectors = eigenvalues.eigh(x if lower else x.mT)
    return values if eigvals_only else (values, vectors)


@LINALG
def lstsq(A: Any, B: Any, rcond: Any = None, driver: Any = None) -> tuple[Tensor, ...]:
    """The solution, its residuals, A's rank and its singular values. There is one method, whatever the `driver`.

    As in MindSpore, only "gelsd" and "gelss" give singular values, and "gelsy", the default, no residuals.
    """
    a, b = _floats(A, B)
    need_rank(a, 2)
    rcond = float(finfo(a.dtype.numpy).eps) * max(a.shape) if rcond is None else rcond
    x, values = ops.pinv(a, rtol=rcond) @ b, ops.svd(a, compute_uv=False)
    has_residuals = driver not in (None, "gelsy") and a.shape[0] > a.shape[1]
    residuals = ops.square(a @ x - b).sum(0).ravel() if has_residuals else values[:0]
    return x, residuals, (values > rcond * values[0]).sum(), values if driver in ("gelsd", "gelss") else values[:0]
