"""Counts, moments and histograms."""

import math
from typing import Any

from ....ir.errors import ArgumentError, ShapeError
from ....ir.types import BOOL, F32, F64, FLOATS, I32, I64, INTEGERS, NUMBERS
from ...dtype import TYPES
from ...tensor import Tensor, as_dtype, without_gradient
from ..arguments import as_int, need_rank, positive, require
from ..arithmetic import (
    as_float,
    cast,
    equal,
    exp,
    isfinite,
    isnan,
    log,
    maximum,
    minimum,
    not_equal,
    real_div,
    select,
    square,
)
from ..calling import Matching
from ..index.scatters import segment_max, segment_min, segment_prod, segment_sum
from ..linalg.products import matmul
from ..operator import Operator, Random, Sample, operator
from ..shape.creation import ones, zeros
from ..shape.rearranging import ravel
from ..shape.shapes import laid_along, reshape, squeeze
from .reductions import accumulated, peak, reduce, reduce_mean, std, var

X = Random(3, 4, 9)


@operator("count_nonzero", Sample(X, 1))
def count_nonzero(x: Tensor, axis: Any = (), keep_dims: bool = False, dtype: Any = TYPES[I32]) -> Tensor:
    return cast(reduce("add", as_dtype(not_equal(x, 0), I64), axis, keep_dims), dtype)


@operator("CountNonZero", Sample(X, dims=(0, 2)))
def count_nonzero_class(x: Tensor, *, dims: Any = None) -> Tensor:
    return count_nonzero(x, dims, dtype=TYPES[I64])


@operator("logsumexp .logsumexp", Sample(X, (0, 2)), wide=True)
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    x = as_float(input)
    shift = without_gradient(peak(x, dim) if x.ir_type.size else reduce("add", x, dim, keep_dims=True))
    shift = select(isfinite(shift), shift, 0)
    total = reduce("add", exp(x - shift), dim, keepdim)
    return log(total) + reshape(shift, total.shape)


@operator("nansum .nansum", Sample(X, 1))
def nansum(input: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    numbers = as_dtype(input, I64) if input.dtype.numpy == BOOL else select(isnan(input), 0, input)
    return reduce("add", cast(numbers, dtype or numbers.dtype), axis, keepdims)


@operator("nanmean .nanmean", Sample(X, -1), dtypes=FLOATS, wide=True)
def nanmean(input: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    mean = nansum(input, axis, keepdims) / count_nonzero(~isnan(input), axis, keepdims)
    return mean if dtype is None else cast(mean, dtype)


@operator("aminmax .aminmax", Sample(X))
def aminmax(input: Tensor, *, axis: Any = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return reduce("minimum", input, axis, keepdims), reduce("maximum", input, axis, keepdims)


@operator(".ptp", Sample(X, 1), dtypes=NUMBERS)
def ptp(input: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    lowest, highest = aminmax(input, axis, keepdims)
    return highest - lowest


@operator("var_mean", Sample(X, 1), dtypes=FLOATS)
def var_mean(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return var(input, axis, ddof, keepdims), reduce_mean(input, axis, keepdims)


@operator("std_mean", Sample(X, 0, 1), dtypes=FLOATS)
def std_mean(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return std(input, axis, ddof, keepdims), reduce_mean(input, axis, keepdims)


@operator("ReduceStd", Sample(X, axis=-1), dtypes=FLOATS)
def reduce_std(x: Tensor, *, axis: Any = (), unbiased: bool = True, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    return std_mean(x, axis, int(unbiased), keep_dims)


@operator("SquareSumAll", Sample(X, X), dtypes=FLOATS, wide=True)
def square_sum_all(x: Tensor, y: Matching) -> tuple[Tensor, Tensor]:
    return reduce("add", square(x), None, False), reduce("add", square(y), None, False)


@operator("cov .cov", Sample(Random(3, 9)), wide=True)
def cov(input: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    """Each row is a variable. `fweights` count the observations, and `aweights` weigh them."""
    need_rank(input, 0, 1, 2)
    x = as_float(input if input.ndim == 2 else reshape(input, (1, input.size)))
    counts = ones(x.shape[1], x.dtype) if fweights is None else cast(fweights, x.dtype)
    trust = ones(x.shape[1], x.dtype) if aweights is None else cast(aweights, x.dtype)
    if not counts.shape == trust.shape == x.shape[1:]:
        raise ShapeError(
            f"needs a weight for each column of {x.ir_type}, but got {counts.ir_type} and {trust.ir_type}."
        )
    total = (weights := counts * trust).sum()
    centred = x - (x * weights).sum(1, keepdims=True) / total
    freedom = maximum(total - correction * (weights * trust).sum() / total, 0)
    return squeeze(matmul(centred * weights, centred.T) / freedom)


@operator("Histogram histc .histc", Sample(X, bins=5, min=-2, max=3.1), dtypes=NUMBERS)
def histc(input: Tensor, *, bins: int = 100, min: float = 0.0, max: float = 0.0) -> Tensor:
    """Equal bounds mean those of the data. Elements outside them are left out."""
    if not (math.isfinite(min) and math.isfinite(max) and min <= max):
        raise ArgumentError(f"needs finite bounds in order, but got {min} and {max}.")
    x = as_dtype(ravel(input), F64)
    low, high = aminmax(x) if min == max and x.size else (cast(min, x.dtype), cast(max, x.dtype))
    low, high = low - as_dtype(equal(low, high), F64), high + as_dtype(equal(low, high), F64)
    places = minimum(as_dtype((x - low) * positive(bins, "number of bins") / (high - low), I64), bins - 1)
    counts = segment_sum(ones(x.size, TYPES[I64]), select((x >= low) & (x <= high), places, -1), bins)
    return as_dtype(counts, input.dtype.numpy)


@operator("Bincount", Sample(Random(9, dtype=I32, low=0), 4, Random(9)), dtypes=INTEGERS)
def count_in_bins(array: Tensor, size: Any, weights: Tensor) -> Tensor:
    """Values outside the bins are left out. An empty tensor of weights means ones."""
    weights = weights if weights.size else ones(array.shape, weights.dtype)
    return segment_sum(weights, select(array < as_int(size, "size"), as_dtype(array, I64), -1), size)


@operator("bincount .bincount")
def bincount(input: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    need_rank(input, 1)
    input = as_dtype(input, I64)
    lowest, highest = map(int, aminmax(input)) if input.size else (0, -1)
    if min(lowest, as_int(minlength, "minlength")) < 0:
        raise ArgumentError(f"needs values and a minlength of 0 or more, but got {lowest} and {minlength}.")
    size = max(highest + 1, minlength)
    summed = zeros(0, TYPES[I64]) if weights is None else accumulated(weights, None)
    counts = count_in_bins(input, size, summed) if size else zeros(0)
    return as_dtype(counts, F32) if weights is None else counts


def _define_sorted_segments(name: str, unsorted: Operator) -> None:
    @operator(f"Segment{name}", dtypes=NUMBERS, wide=True)
    def body(input_x: Tensor, segment_ids: Tensor) -> Tensor:
        """The ids say how many segments there are. An empty one gives 0, or 1 as a product."""
        need_rank(segment_ids, 1)
        sizes = laid_along(bincount(segment_ids), 0, input_x.ndim)
        require(bool((segment_ids[:-1] <= segment_ids[1:]).all()), "segment_ids in rising order")
        result = unsorted(input_x, segment_ids, len(sizes))
        if name == "Mean":
            result = real_div(result, cast(maximum(sizes, 1), result.dtype))
        return select(sizes > 0, result, int(name == "Prod"))


_define_sorted_segments("Sum", segment_sum)
_define_sorted_segments("Mean", segment_sum)
_define_sorted_segments("Prod", segment_prod)
_define_sorted_segments("Max", segment_max)
_define_sorted_segments("Min", segment_min)
