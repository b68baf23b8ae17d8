"""Norms of vectors and matrices, and distances."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ShapeError
from ....ir.types import FLOATS
from ...tensor import Tensor, apply, as_dtype
from ..arguments import as_axes, as_axis, as_ints, need_rank
from ..arithmetic import as_float, cast, equal, isnan, maximum, not_equal, power, select, sqrt, square
from ..calling import Promoted
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce
from ..shape.diagonals import matrix_sizes, triu_indices
from ..shape.rearranging import moveaxis
from ..shape.shapes import expand_dims, reshape
from .factorizations import inverse
from .orthogonal import svd

X = Random(3, 4, 5)
MATRIX_ORDERS: tuple[Any, ...] = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@operator("vector_norm", Sample(X, 3, (0, 2)), wide=True)
def vector_norm(x: Tensor, ord: Any = 2, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """At a vector of zeros, the gradient is 0."""
    if isinstance(ord, str):
        raise ArgumentError(f"needs a number as the order of a vector's norm, but got {ord!r}.")
    x = as_float(x if dtype is None else cast(x, dtype))
    x = x if x.dtype.numpy in FLOATS else abs(x)
    if ord in (math.inf, -math.inf, 1):
        return reduce({math.inf: "maximum", -math.inf: "minimum", 1: "add"}[ord], abs(x), axis, keepdims)
    if ord == 0:
        return reduce("add", as_dtype(not_equal(x, 0), x.dtype.numpy), axis, keepdims)
    total = reduce("add", square(x) if ord == 2 else power(abs(x), ord), axis, keepdims)
    is_zero = equal(total, 0) & (ord > 0)
    total = select(is_zero, 1, total)
    return select(is_zero, 0, sqrt(total) if ord == 2 else power(total, 1 / ord))


@operator("matrix_norm", Sample(X, -1, (2, 0), True), wide=True)
def matrix_norm(
    A: Tensor, ord: Any = "fro", axis: Any = (-2, -1), keepdims: bool = False, *, dtype: Any = None
) -> Tensor:
    x = moveaxis(as_float(A if dtype is None else cast(A, dtype)), axis, (-2, -1))
    if ord == "fro":
        result = vector_norm(x, 2, (-2, -1))
    elif ord in MATRIX_ORDERS:
        sizes = svd(x, compute_uv=False) if ord in ("nuc", 2, -2) else vector_norm(x, 1, -2 if ord in (1, -1) else -1)
        result = reduce("add" if ord == "nuc" else "maximum" if float(ord) > 0 else "minimum", sizes, -1, False)
    else:
        raise ArgumentError(f"knows no norm of a matrix of the order {ord!r}.")
    axes = as_axes(A, axis)
    return reshape(result, [1 if each in axes else size for each, size in enumerate(A.shape)]) if keepdims else result


@operator("norm .norm", Sample(X))
def norm(A: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Two axes are a matrix, if matrices have a norm of that order. Anything else is a vector."""
    axes = range(A.ndim) if dim is None else as_ints(dim, "axes")
    if len(axes) == 2 and ord in MATRIX_ORDERS:
        return matrix_norm(A, ord, axes, keepdim, dtype=dtype)
    return vector_norm(A, 2 if ord in (None, "fro") else ord, dim, keepdim, dtype=dtype)


@operator("LpNorm", Sample(X, axis=1, p=1), dtypes=FLOATS)
def lp_norm(input: Tensor, *, axis: Any = None, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12) -> Tensor:
    return maximum(vector_norm(input, p, axis, keep_dims), epsilon)


@operator("cond", Sample(Random(3, 3), 1), dtypes=FLOATS)
def condition_number(A: Tensor, p: Any = None) -> Tensor:
    if p in (None, 2, -2):
        values = svd(A, compute_uv=False)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    result = (own := matrix_norm(A, p)) * matrix_norm(inverse(A), p)
    return select(isnan(result) & ~isnan(own), math.inf, result)


@operator("Renorm renorm .renorm", Sample(X, p=2, dim=1, maxnorm=9.0), dtypes=FLOATS, wide=True)
def renorm(input: Tensor, *, p: float, dim: int, maxnorm: float) -> Tensor:
    """Shrinks each slice along the axis whose norm exceeds the limit."""
    if p <= 0 or maxnorm < 0:
        raise ArgumentError(f"needs a positive p and a maxnorm of 0 or more, but got {p} and {maxnorm}.")
    others = [axis for axis in range(input.ndim) if axis != as_axis(input, dim)]
    sizes = vector_norm(input, p, others, True) if others else abs(input)
    return input * select(sizes > maxnorm, maxnorm / (sizes + 1e-7), 1)


@operator("dist", Sample(X, Random(5)), dtypes=FLOATS, wide=True)
def dist(input: Promoted, other: Promoted, p: Any = 2) -> Tensor:
    return vector_norm(input - other, p)


@operator("Cdist cdist", Sample(X, Random(2, 5)), dtypes=FLOATS, wide=True)
def cdist(x1: Promoted, x2: Promoted, *, p: float = 2.0) -> Tensor:
    if matrix_sizes(x1)[1] != matrix_sizes(x2)[1] or p < 0:
        raise ShapeError(
            f"needs points of one length and a p of 0 or more, but got {x1.ir_type}, {x2.ir_type} and {p}."
        )
    return vector_norm(expand_dims(x1, -2) - expand_dims(x2, -3), p, -1)


@operator("Pdist pdist", Sample(Random(4, 5), p=1.5), dtypes=FLOATS, wide=True)
def pdist(input: Tensor, *, p: float = 2.0) -> Tensor:
    """The distance of each row from each later one."""
    need_rank(input, 2)
    pairs = triu_indices(input.shape[0], input.shape[0], 1)
    first, second = (apply(prims.GATHER, input, rows, axis=0) for rows in pairs)
    return vector_norm(first - second, p, -1)
