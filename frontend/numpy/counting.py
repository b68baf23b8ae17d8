"""`mindspore.numpy`: histograms and sets."""

import math
from typing import Any

from ..dialects.dialect import ops
from ..dtype import float32, float64
from ..ops.arguments import need_rank, positive, require
from ..ops.shape.shapes import laid_along
from ..tensor import Tensor
from .arrays import NUMPY, asarray, linspace
from .math import isin


def _edges(x: Tensor, bins: Any, bounds: Any) -> Tensor:
    if asarray(bins).ndim:
        return asarray(bins)
    low, high = (asarray(each, float64) for each in (ops.aminmax(x.ravel()) if bounds is None else bounds))
    margin = (low == high) * 0.5
    dtype = float64 if x.dtype is float64 else float32
    return linspace(low - margin, high + margin, positive(bins, "number of bins") + 1, dtype=dtype)


@NUMPY
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    """As in NumPy, the weights have no effect."""
    return _edges(asarray(a), bins, range)


@NUMPY
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """A tensor has a row for each point, and a list an item for each coordinate. The counts are floats."""
    columns = list(ops.atleast_2d(sample.T) if isinstance(sample, Tensor) else map(asarray, sample))
    bins = bins if isinstance(bins, tuple | list) or asarray(bins).ndim else [bins] * len(columns)
    bounds = [None] * len(columns) if range is None else range
    require(len(bins) == len(bounds) == len(columns), f"bins and a range for each of {len(columns)} coordinates")
    edges = [_edges(*each) for each in zip(columns, bins, bounds, strict=True)]
    place, inside, volume = 0, True, 1
    for axis, (x, own) in enumerate(zip(columns, edges, strict=True)):
        need_rank(x, 1)
        count = len(own) - 1
        place = place * count + (ops.searchsorted(own, x, right=True) - 1).clamp(0, count - 1)
        inside = (x >= own[0]) & (x <= own[-1]) & inside
        volume = laid_along(ops.diff(own), axis, len(edges)) * volume
    shape = [len(each) - 1 for each in edges]
    amounts = ops.ones(len(columns[0]), float64) if weights is None else asarray(weights, float64)
    totals = ops.unsorted_segment_sum(amounts, ops.where(inside, place, -1), math.prod(shape)).reshape(shape)
    return (totals / totals.sum() / volume if density else totals).float(), edges


@NUMPY
def histogram(a: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False) -> Any:
    weights = None if weights is None else asarray(weights).ravel()
    counts, (edges,) = histogramdd([asarray(a).ravel()], [bins], [range], weights, density)
    return counts, edges


@NUMPY
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False) -> Any:
    is_pair = not isinstance(bins, int) and len(bins) == 2
    counts, edges = histogramdd([x, y], bins if is_pair else [bins, bins], range, weights, density)
    return counts, *edges


def _distinct(ar: Any) -> tuple[Tensor, Tensor]:
    """In rising order, with the place where each first comes."""
    values, places = ops.sort(asarray(ar).ravel())
    is_first = ops.concat([values[:1] == values[:1], values[1:] != values[:-1]])
    return values[is_first], places[is_first]


@NUMPY
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (a, in_a), (b, in_b) = _distinct(ar1), _distinct(ar2)
    shared = isin(a, b)
    return (a[shared], in_a[shared], in_b[isin(b, a)]) if return_indices else a[shared]


@NUMPY
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    a = asarray(ar1).ravel() if assume_unique else _distinct(ar1)[0]
    return a[isin(a, ar2, True)]
