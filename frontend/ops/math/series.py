"""What the transcendental functions are made of: polynomials that are fitted on first use, and sums of many terms."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np
from ml_dtypes import finfo

from ....ir.types import F64, DType
from ...tensor import Tensor, as_dtype, constant
from ...trees import map_leaves
from ..arithmetic import as_float
from ..reduce.reductions import reduce
from ..shape.shapes import expand_dims

Function = Callable[[np.ndarray], np.ndarray]


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = x * float(coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        total = (total + float(coefficient)) * x
    return total + float(coefficients[0])


def fitted(function: Function) -> Callable[[Tensor], Tensor]:
    """A smooth NumPy function on [0, 1], as the shortest polynomial that has the precision of its argument's dtype."""

    @cache
    def coefficients(dtype: DType) -> list[float]:
        chebyshev: Any = np.polynomial.chebyshev
        series = chebyshev.chebinterpolate(lambda t: function((t + 1) / 2), 40)
        negligible = abs(series) < max(finfo(dtype).eps / 16, 2e-15) * abs(series).max()
        return chebyshev.cheb2poly(series[: np.argmax(negligible[:-1] & negligible[1:]) + 1]).tolist()

    return lambda x: polynomial(2 * x - 1, coefficients(x.dtype.numpy))


def integral(integrand: Function, limit: Any) -> np.ndarray:
    """From 0, for fitting. The integrand gets a column of points for each limit."""
    points, weights = np.polynomial.legendre.leggauss(48)
    return weights @ integrand((points[:, None] + 1) / 2 * limit) * limit / 2


def summed(term: Callable[..., Tensor], table: Any, *operands: Tensor) -> Tensor:
    """The sum of `term(*row, *operands)` over the rows of a table of constants. It is one loop, however long."""
    columns = [constant(column, operands[0].dtype.numpy) for column in np.transpose(table)]
    return reduce("add", term(*columns, *(expand_dims(each, -1) for each in operands)), -1, keep_dims=False)


def in_float64(body: Callable[..., Any]) -> Callable[..., Any]:
    """For a formula whose terms cancel. The result has the first tensor's dtype, or float32 for integers."""

    @wraps(body)
    def widened(*args: Any, **attrs: Any) -> Any:
        first = next(each for each in args if isinstance(each, Tensor))
        result = body(*(as_dtype(each, F64) if isinstance(each, Tensor) else each for each in args), **attrs)
        return map_leaves(lambda each: as_dtype(each, as_float(first).dtype.numpy), result)

    return widened
