"""Factorizations of matrices, and what they solve. They work in float64, one row or column at a step.

A singular matrix gives infinities or NaN, and so does one without a Cholesky factor.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.types import FLOATS, I32, I64, NUMBERS
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_int
from ..arithmetic import equal, isnan, log, not_equal, select, sign, sqrt
from ..calling import Matching
from ..index.gathers import checked
from ..loops import is_long, scan
from ..math.series import in_float64
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce
from ..shape.creation import positions, zeros
from ..shape.diagonals import diagonal, eye, matrix_sizes, tril, triu
from ..shape.rearranging import adjoint
from ..shape.shapes import broadcast_to, expand_dims
from ..shape.slices import flip
from .products import matmul

State = TypeVar("State")

_DOMINANT: Any = 4 * np.eye(3)
SQUARE, SIDES = Random(2, 3, 3, low=_DOMINANT, high=_DOMINANT + 1), Random(2, 3, 2)
PIVOTS = Random(2, 3, dtype=I32, low=1, high=4)


def sweep(step: Callable[[Tensor, State], State], state: State, count: int) -> State:
    """`state = step(k, state)` for each k below the count."""
    if is_long(count):
        return scan(lambda state, ks: (step(ks[0], state), ()), state, [positions(count, 0, 1)], count)[0]
    for k in range(count):
        state = step(constant(k, I64), state)
    return state


def row(x: Tensor, k: Tensor) -> Tensor:
    return apply(prims.GATHER, x, expand_dims(k, 0), axis=x.ndim - 2)


def column(x: Tensor, k: Tensor) -> Tensor:
    return apply(prims.GATHER, x, expand_dims(k, 0), axis=x.ndim - 1)


def numbering(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of the rows, and of the columns."""
    rows, columns = matrix_sizes(x)
    return positions(rows, 0, 2), positions(columns, 1, 2)


def order_of(x: Tensor) -> int:
    rows, columns = matrix_sizes(x)
    if rows != columns:
        raise ShapeError(f"needs square matrices, but got {x.ir_type}.")
    return x.shape[-1]


def identity_like(x: Tensor) -> Tensor:
    return broadcast_to(eye(order_of(x), dtype=x.dtype), x.shape)


def _right_sides(a: Tensor, b: Tensor) -> Tensor:
    """b, for every matrix of a."""
    if matrix_sizes(b)[0] != order_of(a):
        raise ShapeError(f"needs right-hand sides with a row for each of {a.ir_type}, but got {b.ir_type}.")
    return broadcast_to(b, (a[..., :1] + b[..., :1]).shape[:-1] + b.shape[-1:])


def _swapped(x: Tensor, k: Tensor, other: Tensor) -> Tensor:
    """Row k changes places with another, which differs from matrix to matrix."""
    i = numbering(x)[0]
    incoming = reduce("add", select(equal(i, other), x, 0), -2, keep_dims=True)
    return select(equal(i, k), incoming, select(equal(i, other), row(x, k), x))


def lu_and_pivots(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and a row that says with which row each was swapped."""
    (i, j), rank = numbering(a), min(matrix_sizes(a))

    def eliminate(k: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, pivots = state
        best = as_dtype(select(i >= k, abs(column(a, k)), -1).argmax(-2, True), I64)
        top = row(a := _swapped(a, k, best), k)
        factors = column(a, k) / select(equal(column(top, k), 0), 1, column(top, k))
        below = select(j > k, a - factors * top, select(equal(j, k), factors, a))
        return select(i > k, below, a), select(equal(j[:, :rank], k), best, pivots)

    return sweep(eliminate, (a, as_dtype(zeros((*a.shape[:-2], 1, rank)), I64)), rank)


def _substituted(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Solves a x = b, reading only one triangle of a, and with `unit` not its diagonal."""
    if upper:
        return flip(_substituted(flip(a, (-2, -1)), flip(b, -2), False, unit), -2)
    i = numbering(a)[0]

    def substitute(k: Tensor, b: Tensor) -> Tensor:
        known = row(b, k) if unit else row(b, k) / row(column(a, k), k)
        return select(i > k, b - column(a, k) * known, select(equal(i, k), known, b))

    return sweep(substitute, _right_sides(a, b), a.shape[-1])


def _permuted(x: Tensor, pivots: Tensor) -> Tensor:
    return sweep(lambda k, x: _swapped(x, k, column(pivots, k)), x, pivots.shape[-1])


def _solved(b: Tensor, lu: Tensor, pivots: Tensor) -> Tensor:
    return _substituted(lu, _substituted(lu, _permuted(_right_sides(lu, b), pivots), False, unit=True), True)


def _from_one(pivots: Tensor, lu: Tensor) -> Tensor:
    """Pivots as LAPACK numbers them."""
    if pivots.shape != (expected := (*lu.shape[:-2], min(matrix_sizes(lu)))):
        raise ShapeError(f"needs pivots of shape {expected} for {lu.ir_type}, but got {pivots.ir_type}.")
    return expand_dims(checked(as_dtype(pivots, I64) - 1, lu.shape[-2], from_end=False), -2)


@operator("MatrixSolve matrix_solve", Sample(SQUARE, SIDES, adjoint=True), dtypes=FLOATS)
@in_float64
def solve(matrix: Tensor, rhs: Matching, *, adjoint: bool = False) -> Tensor:
    return _solved(rhs, *lu_and_pivots(matrix.adjoint() if adjoint else matrix))


@operator("MatrixInverse inverse .inverse", Sample(SQUARE), dtypes=FLOATS)
def inverse(input: Tensor, *, adjoint: bool = False) -> Tensor:
    return solve(input, identity_like(input), adjoint)


@operator("MatrixTriangularSolve", Sample(SQUARE, SIDES, adjoint=True), dtypes=FLOATS)
@in_float64
def solve_triangular(
    matrix: Tensor, rhs: Matching, *, lower: bool = True, adjoint: bool = False, unit_diagonal: bool = False
) -> Tensor:
    return _substituted(matrix.adjoint() if adjoint else matrix, rhs, lower == adjoint, unit_diagonal)


@operator("LuSolve lu_solve .lu_solve", Sample(SIDES, SQUARE, PIVOTS), dtypes=FLOATS)
@in_float64
def lu_solve(b: Tensor, LU_data: Matching, LU_pivots: Tensor) -> Tensor:
    return _solved(b, LU_data, _from_one(LU_pivots, LU_data))


@operator("LuUnpack lu_unpack", Sample(Random(2, 3, 4), PIVOTS), dtypes=NUMBERS)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, *, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    """P, L and U, with None for those that are not asked for."""
    pivots, (rows, columns) = _from_one(LU_pivots, LU_data), matrix_sizes(LU_data)
    identity, rank = broadcast_to(eye(rows, dtype=LU_data.dtype), (*LU_data.shape[:-1], rows)), min(rows, columns)
    factors = tril(LU_data, -1)[..., :rank] + identity[..., :rank], triu(LU_data)[..., :rank, :]
    return adjoint(_permuted(identity, pivots)) if unpack_pivots else None, *(factors if unpack_data else (None, None))


def _signed_diagonal(a: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    order_of(a)
    lu, pivots = lu_and_pivots(a)
    return diagonal(lu, 0, -2, -1) * select(not_equal(pivots, numbering(a)[1]), -1, 1)[..., 0, :]


@operator("MatrixDeterminant det matrix_determinant .det .matrix_determinant", Sample(SQUARE), dtypes=FLOATS)
@in_float64
def det(input: Tensor) -> Tensor:
    return reduce("mul", _signed_diagonal(input), -1, keep_dims=False)


@operator(
    "LogMatrixDeterminant slogdet log_matrix_determinant .slogdet .log_matrix_determinant",
    Sample(SQUARE),
    dtypes=FLOATS,
)
@in_float64
def slogdet(input: Tensor) -> tuple[Tensor, Tensor]:
    factors = _signed_diagonal(input)
    signs = select(isnan(factors), math.nan, sign(factors))
    return reduce("mul", signs, -1, False), reduce("add", log(abs(factors)), -1, False)


@operator("logdet .logdet", Sample(SQUARE), dtypes=FLOATS)
def logdet(input: Tensor) -> Tensor:
    signs, logarithms = slogdet(input)
    return select(signs < 0, math.nan, logarithms)


@operator("DetTriangle", Sample(SQUARE), dtypes=FLOATS, wide=True)
def det_of_triangle(x: Tensor, *, fill_mode: int = 0) -> Tensor:
    """Only the diagonal is read, so `fill_mode`, which names the triangle, has no effect."""
    order_of(x)
    return reduce("mul", diagonal(x, 0, -2, -1), -1, keep_dims=False)


@operator("Cholesky cholesky .cholesky", Sample(SQUARE, upper=True), dtypes=FLOATS)
@in_float64
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """Reads the triangle that it returns."""
    i, j = numbering(input)

    def eliminate(k: Tensor, a: Tensor) -> Tensor:
        factor = select(i >= k, column(a, k), 0) / sqrt(row(column(a, k), k))
        return select(j > k, a - factor * adjoint(factor), select(equal(j, k), factor, a))

    lower = sweep(eliminate, adjoint(input) if upper else input, order_of(input))
    return adjoint(lower) if upper else lower


@operator("CholeskySolve cholesky_solve .cholesky_solve", Sample(SIDES, SQUARE), dtypes=FLOATS)
@in_float64
def cholesky_solve(input: Tensor, input2: Matching, *, upper: bool = False) -> Tensor:
    lower = adjoint(input2) if upper else input2
    return _substituted(adjoint(lower), _substituted(lower, input, upper=False), upper=True)


@operator("CholeskyInverse cholesky_inverse .cholesky_inverse", Sample(SQUARE, upper=True), dtypes=FLOATS)
def cholesky_inverse(input: Tensor, *, upper: bool = False) -> Tensor:
    return cholesky_solve(identity_like(input), input, upper)


@operator(
    "MatrixPower matrix_power .matrix_power", Sample(Random(2, 3, 3, low=0, high=2), n=3), dtypes=NUMBERS, wide=True
)
def matrix_power(input: Tensor, *, n: int) -> Tensor:
    identity = identity_like(input)
    if as_int(n, "power") < 2:
        return matrix_power(inverse(input), -n) if n < 0 else input if n else identity
    even = matrix_power(matmul(input, input), n // 2)
    return matmul(even, input) if n % 2 else even
