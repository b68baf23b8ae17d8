"""Eigenvalues and eigenvectors."""

from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, UnsupportedError
from ....ir.types import C64, COMPLEX, F32, F64
from ...tensor import Tensor, constant, tracer, without_gradient
from ..arithmetic import select
from ..math.series import in_float64
from ..operator import operator
from ..reduce.reductions import reduce
from ..shape.diagonals import tril
from ..shape.rearranging import adjoint
from ..shape.slices import flip
from .factorizations import identity_like, order_of
from .orthogonal import svd


@in_float64
def eigh(a: Tensor) -> tuple[Tensor, Tensor]:
    """Of a symmetric matrix, of which the lower triangle is read. The values rise, and the vectors are columns.

    A shift of the diagonal makes all values positive, and they are then the singular values.
    """
    a = tril(a) + adjoint(tril(a, -1))
    bound = without_gradient(reduce("maximum", reduce("add", abs(a), -1, True), -2, True))
    shift = select(bound > 0, 2 * bound, 1)
    values, _, vectors = svd(a + shift * identity_like(a))
    return flip(values - shift[..., 0], -1), flip(vectors, -1)


@operator("Eig", dtypes=(F32, F64, *COMPLEX))
def eig_class(x: Tensor, *, compute_v: bool = False) -> tuple[Tensor, Tensor]:
    """NumPy computes them, so a compiled function has a graph break here. Without `compute_v`, the vectors are 0."""
    order_of(x)
    if (trace := tracer()) and trace.differentiating:
        raise UnsupportedError("has no gradient in cellc.", "For a symmetric matrix, use mindspore.scipy.linalg.eigh.")
    try:
        array = np.asarray(x._values())
        results: Any = np.linalg.eig(array) if compute_v else (np.linalg.eigvals(array), 0)
    except np.linalg.LinAlgError as error:
        raise ArgumentError(f"found no eigenvalues: {error}.") from None
    dtype = np.promote_types(x.dtype.numpy, C64)
    return constant(results[0], dtype), constant(results[1], dtype)


@operator("eig")
def eig(A: Tensor) -> tuple[Tensor, Tensor]:
    return eig_class(A, compute_v=True)


@operator("eigvals .eigvals")
def eigvals(A: Tensor) -> Tensor:
    return eig_class(A)[0]
