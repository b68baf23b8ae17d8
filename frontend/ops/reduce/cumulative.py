"""Running sums, products and extremes along an axis, and differences."""

import math
from collections.abc import Callable
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError
from ....ir.primitives.movement import with_item
from ....ir.types import BOOL, FLOATS, I32, I64, NUMBERS, DType
from ...dtype import to_numpy
from ...tensor import Tensor, apply, as_dtype
from ..arguments import as_axis, as_int
from ..arithmetic import as_float, equal, isnan, not_equal, select
from ..math.elementary import logaddexp
from ..operator import Operator, Random, Sample, operator
from ..shape.creation import positions
from ..shape.shapes import concat, laid_along, reshape
from ..shape.slices import flip, padded, take_slice
from .reductions import accumulated, reduce

X = Random(3, 5, 7, low=-2, high=3)


def scan(op: str, x: Tensor, axis: Any) -> Tensor:
    line = x if x.ndim else reshape(x, 1)
    return reshape(apply(prims.SCAN, line, op=op, axis=as_axis(line, axis)), x.shape)


def shifted(x: Tensor, axis: int, distance: int, fill: float) -> Tensor:
    """Each element moves toward the end."""
    padding = with_item([(0, 0)] * x.ndim, axis, (distance, 0))
    return take_slice(padded(x, padding, value=fill), axis, -distance)


def doublings(size: int) -> list[int]:
    """The distances of a scan in which each round doubles how far back an element reaches."""
    return [1 << level for level in range(max(int(size) - 1, 0).bit_length())]


def _log_scan(x: Tensor, axis: int) -> Tensor:
    """No one shift would keep all the exponentials in range."""
    for distance in doublings(x.shape[axis]):
        x = logaddexp(x, shifted(x, axis, distance, -math.inf))
    return x


def _running(spellings: str, run: Callable[[Tensor, int], Tensor], empty: float, dtypes: Any = NUMBERS) -> Operator:
    @operator(spellings, Sample(X, 1, exclusive=math.isfinite(empty), reverse=True), dtypes=dtypes, wide=True)
    def body(x: Tensor, axis: Any, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        if not x.ndim:
            return reshape(body(reshape(x, 1), axis, exclusive, reverse), ())
        axis = as_axis(x, axis)
        x = flip(x, axis) if reverse else x
        x = run(shifted(x, axis, 1, empty) if exclusive else x, axis)
        return flip(x, axis) if reverse else x

    return body


_running("CumSum", lambda x, axis: scan("add", x, axis), 0)
_running("CumProd", lambda x, axis: scan("mul", x, axis), 1)
_running("CumulativeLogsumexp logcumsumexp .logcumsumexp", _log_scan, -math.inf, FLOATS)


@operator("cumsum", Sample(X, -1), dtypes=NUMBERS)
def cumsum(input: Tensor, axis: Any, dtype: Any = None) -> Tensor:
    return scan("add", input if dtype is None else as_dtype(input, to_numpy(dtype)), axis)


@operator("cumsum! .cumsum", Sample(X))
def cumsum_method(input: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    """Without an axis, of the flattened tensor. Booleans and narrow integers are summed in int32."""
    input = as_dtype(input, I32) if input.itemsize < 4 and input.dtype.numpy not in FLOATS else input
    return cumsum(reshape(input, input.size), 0, dtype) if axis is None else cumsum(input, axis, dtype)


@operator("cumprod .cumprod", Sample(X, 0))
def cumprod(input: Tensor, dim: Any, dtype: Any = None) -> Tensor:
    return scan("mul", accumulated(input, dtype), dim)


def _running_extreme(spellings: str, op: str, position_dtype: DType) -> None:
    @operator(spellings, Sample(X, axis=1), dtypes=NUMBERS)
    def body(input: Tensor, *, axis: int) -> tuple[Tensor, Tensor]:
        """The extremes so far, and the latest position of each."""
        best, line = scan(op, input, axis), input if input.ndim else reshape(input, 1)
        numbers = positions(line.shape[axis], as_axis(line, axis), line.ndim)
        latest = scan("maximum", select(equal(input, best) | isnan(input), numbers, 0), axis)
        return best, as_dtype(reshape(latest, input.shape), position_dtype)


_running_extreme("Cummax cummax .cummax", "maximum", I64)
_running_extreme("Cummin cummin .cummin", "minimum", I32)  # as in MindSpore


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return take_slice(x, axis, -1), take_slice(x, axis, 1, None)


@operator("diff .diff", Sample(X, 2, 1, Random(3, 1, 7)), wide=True)
def diff(input: Tensor, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Tensor:
    if as_int(n, "order") < 0:
        raise ArgumentError(f"needs an order of 0 or more, but got {n}.")
    axis = as_axis(input, axis)
    x = concat([each for each in (prepend, input, append) if each is not None], axis) if n else input
    for _ in range(n):
        before, after = _neighbours(x, axis)
        x = not_equal(after, before) if x.dtype.numpy == BOOL else after - before
    return x


@operator("trapz", Sample(X, Random(5), dim=1), wide=True)
def trapz(y: Tensor, x: Any = None, *, dx: float = 1.0, dim: int = -1) -> Tensor:
    """The area under y. `x` has the positions, along that axis alone or for all of y."""
    axis = as_axis(y, dim)
    if isinstance(x, Tensor) and x.ndim == 1:
        x = laid_along(x, axis, y.ndim)
    before, after = _neighbours(as_float(y), axis)
    widths = dx if x is None else diff(accumulated(x, None), 1, axis - y.ndim)
    return reduce("add", (before + after) * widths, axis, False) / 2
