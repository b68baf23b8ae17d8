"""Factorizations with orthogonal factors: QR by reflections, and singular values by rotations."""

from typing import Any

import numpy as np
from ml_dtypes import finfo

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.types import FLOATS, I64
from ...tensor import Tensor, apply, constant, without_gradient
from ..arguments import one_of
from ..arithmetic import equal, maximum, rsqrt, select, sqrt, square
from ..calling import Matching
from ..index.gathers import take_along
from ..math.series import in_float64
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce
from ..reduce.sorting import order
from ..shape.creation import zeros
from ..shape.diagonals import diagonal, eye, matrix_sizes, triu
from ..shape.rearranging import adjoint
from ..shape.shapes import broadcast_to, concat, expand_dims
from ..shape.slices import padded
from .factorizations import column, numbering, row, sweep
from .products import matmul

TALL = Random(2, 3, 2)


def _reflected(x: Tensor, vector: Tensor, scale: Tensor) -> Tensor:
    return x - scale * vector * reduce("add", vector * x, -2, keep_dims=True)


@operator("Geqrf geqrf .geqrf", Sample(TALL), dtypes=FLOATS)
@in_float64
def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    """R, with the vectors of the reflections below it, and their scales."""
    (i, j), rank = numbering(input), min(matrix_sizes(input))

    def reflect(k: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, scales = state
        head, tail = row(column(a, k), k), select(i > k, column(a, k), 0)
        rest = reduce("add", square(tail), -2, keep_dims=True)
        is_done = equal(rest, 0)
        length = select(head < 0, 1, -1) * sqrt(select(is_done, 1, square(head) + rest))
        scale, vector = select(is_done, 0, (length - head) / length), select(equal(i, k), 1, tail / (head - length))
        stored = select(i > k, vector, select(equal(i, k) & ~is_done, length, a))
        a = select(j > k, _reflected(a, vector, scale), select(equal(j, k), stored, a))
        return a, select(equal(j[:, :rank], k), scale, scales)

    packed, scales = sweep(reflect, (input, zeros((*input.shape[:-2], 1, rank), input.dtype)), rank)
    return packed, scales[..., 0, :]


def _product_of_reflections(packed: Tensor, scales: Tensor, columns: int) -> Tensor:
    if scales.shape[:-1] != packed.shape[:-2] or not scales.ndim or scales.shape[-1] > min(matrix_sizes(packed)):
        raise ShapeError(f"needs a scale for each reflection in {packed.ir_type}, but got {scales.ir_type}.")
    i, count = numbering(packed)[0], scales.shape[-1]

    def reflect(step: Tensor, q: Tensor) -> Tensor:
        k = count - 1 - step
        vector = select(i > k, column(packed, k), select(equal(i, k), 1, zeros((), q.dtype)))
        return _reflected(q, vector, column(expand_dims(scales, -2), k))

    identity = eye(packed.shape[-2], columns, packed.dtype)
    return sweep(reflect, broadcast_to(identity, (*packed.shape[:-1], columns)), count)


@operator("Orgqr orgqr .orgqr", Sample(TALL, Random(2, 2)), dtypes=FLOATS)
@in_float64
def orgqr(input: Tensor, input2: Matching) -> Tensor:
    return _product_of_reflections(input, input2, min(matrix_sizes(input)))


@operator("Ormqr ormqr .ormqr", Sample(TALL, Random(2, 2), TALL, transpose=True), dtypes=FLOATS)
@in_float64
def ormqr(input: Tensor, tau: Matching, other: Matching, *, left: bool = True, transpose: bool = False) -> Tensor:
    q = _product_of_reflections(input, tau, matrix_sizes(input)[0])
    q = adjoint(q) if transpose else q
    return matmul(q, other) if left else matmul(other, q)


@operator("Qr", Sample(TALL, full_matrices=True), dtypes=FLOATS)
@in_float64
def qr(x: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, Tensor]:
    (packed, scales), inner = geqrf(x), x.shape[-2] if full_matrices else min(x.shape[-2:])
    return _product_of_reflections(packed, scales, inner), triu(packed)[..., :inner, :]


@operator("qr", Sample(Random(2, 3)), dtypes=FLOATS)
def qr_function(input: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    return qr(input, one_of(mode, ("reduced", "complete"), "mode") == "complete")


def _orthogonal_rows(rows: Tensor, length: int) -> Tensor:
    """Jacobi's method: rotates pairs of rows until their first `length` elements are orthogonal.

    The first half of the rows meets the second, and all but one then move round, as in a tournament.
    """
    count = rows.shape[-2]
    half = (count + 1) // 2
    ring = [*range(1, half), *range(2 * half - 1, half - 1, -1)]
    seats = np.arange(2 * half)
    seats[ring] = np.roll(ring, 1)

    def rotate(_: Tensor, rows: Tensor) -> Tensor:
        p, q = rows[..., :half, :], rows[..., half:, :]
        gap, overlap = (reduce("add", each[..., :length], -1, True) for each in (q * q - p * p, 2 * p * q))
        spread = square(gap) + square(overlap)
        slope = overlap / (gap + select(gap < 0, -1, 1) * sqrt(select(equal(spread, 0), 1, spread)))
        rotated = concat([p - slope * q, q + slope * p], -2) * concat([rsqrt(1 + square(slope))] * 2, -2)
        return apply(prims.GATHER, rotated, constant(seats, I64), axis=rows.ndim - 2)

    even = padded(rows, [(0, 0)] * (rows.ndim - 2) + [(0, count % 2), (0, 0)])
    rounds = 2 if count <= 2 else 4 + 2 * count.bit_length()  # once near, each round squares the error
    return sweep(rotate, even, rounds * len(ring))[..., :count, :]


@operator("Svd svd .svd", Sample(TALL, compute_uv=False), Sample(Random(2, 3)), dtypes=FLOATS)
@in_float64
def svd(input: Tensor, *, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """The singular values, from the largest, and U and V."""
    m, n = matrix_sizes(input)
    if m < n:
        result = svd(adjoint(input), full_matrices, compute_uv)
        return (result[0], result[2], result[1]) if compute_uv else result
    scale = without_gradient(reduce("maximum", abs(input), (-2, -1), keep_dims=True))
    scale = select(scale > 0, scale, 1)
    identity = broadcast_to(eye(n, n * compute_uv, input.dtype), (*input.shape[:-2], n, n * compute_uv))
    rows = _orthogonal_rows(concat([adjoint(input / scale), identity], -1), m)
    squares = reduce("add", square(rows[..., :m]), -1, keep_dims=True)
    places = order(squares, -2, descending=True)
    lengths = select(equal(squares, 0), 0, sqrt(select(equal(squares, 0), 1, squares)))  # no infinite slope at 0
    values = take_along(lengths, places, rows.ndim - 2)
    if not compute_uv:
        return (values * scale)[..., 0]
    columns = adjoint(take_along(rows, broadcast_to(places, rows.shape), rows.ndim - 2))
    u, r = qr(columns[..., :m, :], full_matrices)  # which also finds directions for the singular values that are 0
    signs = select(expand_dims(diagonal(r, 0, -2, -1), -2) < 0, -1, 1)
    return (values * scale)[..., 0], u, columns[..., m:, :] * signs


@operator("pinv", Sample(TALL), dtypes=FLOATS)
def pinv(x: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    """Singular values up to the larger tolerance count as 0. With `hermitian`, only the lower triangle is read."""
    if rtol is None:
        rtol = 0.0 if atol else float(finfo(x.dtype.numpy).eps) * max(matrix_sizes(x))
    values, u, v = svd(x.tril() + adjoint(x.tril(-1)) if hermitian else x)
    kept = values > maximum(values[..., :1] * rtol, 0.0 if atol is None else atol)
    return matmul(v * expand_dims(select(kept, 1 / select(kept, values, 1), 0), -2), adjoint(u))


@operator("Lstsq lstsq .lstsq", Sample(Random(3, 2), Random(3, 2)), dtypes=FLOATS)
@in_float64
def lstsq(input: Tensor, A: Matching) -> Tensor:
    """The shortest x that brings `input @ x` closest to A."""
    return matmul(pinv(input), A)
