"""Layers that only wrap a mathematical function. Most are from MindSpore 1.x."""

import math
from typing import Any

from ..ops.arguments import need_shape, require
from ..ops.arithmetic import maximum, select, sqrt, square
from ..ops.index.gathers import gather
from ..ops.index.scatters import scatter_nd
from ..ops.linalg import products
from ..ops.math import special
from ..ops.reduce import reductions
from ..ops.shape import creation, diagonals, shapes, slices
from ..origins import blaming
from ..tensor import Tensor
from .layer import Applied, Layer


def limited_norm(x: Tensor, limit: Any, axis: Any) -> Tensor:
    squares = reductions.reduce_sum(square(x), axis, keep_dims=True)
    norm = sqrt(select(squares > 0, squares, 1)) * (squares > 0)  # the root of 0 has no gradient
    return x * limit / maximum(norm, limit)


class ClipByNorm(Layer):
    axis: Any = None

    def construct(self, x: Tensor, clip_norm: Tensor) -> Tensor:
        return limited_norm(x.float(), clip_norm, self.axis)


class Norm(Layer):
    axis: Any = ()
    keep_dims: bool = False

    def construct(self, x: Tensor) -> Tensor:
        return sqrt(reductions.reduce_sum(square(x), self.axis, keep_dims=self.keep_dims))


class L1Regularizer(Layer):
    scale: float

    def __post_init__(self) -> None:
        require(0 < self.scale < math.inf, f"a positive scale, but got {self.scale}")

    def construct(self, weights: Tensor) -> Tensor:
        return reductions.reduce_sum(abs(weights)) * self.scale


class Moments(Layer):
    axis: Any = None
    keep_dims: Any = None

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        keep = bool(self.keep_dims)
        return reductions.reduce_mean(x, self.axis, keep_dims=keep), reductions.var(x, self.axis, 0, keep)


class ReduceLogSumExp(Layer):
    axis: Any
    keep_dims: bool = False

    def construct(self, x: Tensor) -> Tensor:
        return x.logsumexp(self.axis, self.keep_dims)


class Range(Layer):
    start: float
    limit: Any = None
    delta: float = 1

    def construct(self) -> Tensor:
        steps = creation.arange(self.start, self.limit, self.delta)
        return steps if steps.dtype.numpy.kind not in "biu" else steps.int()


class LGamma(Applied):
    function = special.lgamma


class DiGamma(Applied):
    function = special.digamma


class IGamma(Layer):
    def construct(self, a: Tensor, x: Tensor) -> Tensor:
        return special.igamma(a, x)


class LBeta(Layer):
    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        """In float64, since the terms nearly cancel."""
        a, b = x.double(), y.double()
        return (special.lgamma(a) + special.lgamma(b) - special.lgamma(a + b)).astype(x.dtype)


class MatMul(Layer):
    transpose_x1: bool = False
    transpose_x2: bool = False

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        pairs = (x1, self.transpose_x1), (x2, self.transpose_x2)
        return products.matmul(*(shapes.swapaxes(x, -1, -2) if flip and x.ndim > 1 else x for x, flip in pairs))


class SparseTensorDenseMatmul(Layer):
    """The first factor is given as the positions and values of its nonzero elements, and its shape."""

    adjoint_st: bool = False
    adjoint_dt: bool = False

    def construct(self, indices: Tensor, values: Tensor, sparse_shape: Any, dense: Tensor) -> Tensor:
        way, dense = -1 if self.adjoint_st else 1, dense.T if self.adjoint_dt else dense
        height, depth = tuple(sparse_shape)[::way]
        with blaming("SparseTensorDenseMatmul"):
            need_shape(indices, (values.size, 2), "indices")
            need_shape(dense, (depth, None), "a dense factor")
        rows, columns = slices.unstack(indices, axis=1)[::way]
        return scatter_nd(rows[:, None], values[:, None] * gather(dense, columns, 0), (height, dense.shape[1]))


class MatDet(Layer):
    def construct(self, a: Tensor) -> Tensor:
        return a.det()


class MatInverse(Layer):
    def construct(self, a: Tensor) -> Tensor:
        return a.inverse()


class Roll(Layer):
    shift: Any
    axis: Any

    def construct(self, x: Tensor) -> Tensor:
        return x.roll(self.shift, self.axis)


class Tril(Layer):
    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return x.tril(k)


class Triu(Layer):
    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return x.triu(k)


class MatrixDiag(Layer):
    def construct(self, x: Tensor) -> Tensor:
        return diagonals.diag_embed(x)


class MatrixDiagPart(Layer):
    def construct(self, x: Tensor) -> Tensor:
        return x.diagonal(0, -2, -1)


class MatrixSetDiag(Layer):
    def construct(self, x: Tensor, diagonal: Tensor) -> Tensor:
        return x.diagonal_scatter(diagonal, 0, -2, -1)
