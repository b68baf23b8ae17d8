"""Operators on the diagonals and triangles of matrices, which are a tensor's last two axes unless others are named."""

from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ShapeError
from ....ir.types import F32, I32, I64, NUMBERS, DType
from ...dtype import TYPES, to_numpy
from ...tensor import Tensor, apply, as_dtype, constant, view_of
from ...tracing.symbolic_sizes import larger, smaller
from ...views import Diagonal
from ..arguments import as_int, as_ints, as_size, need_rank, one_of
from ..arithmetic import cast, equal, power, select
from ..calling import Matching, promote_all
from ..operator import Operator, Random, Sample, operator
from ..reduce.reductions import accumulated, reduce
from .creation import positions, zeros
from .rearranging import moveaxis
from .shapes import concat, expand_dims, reshape
from .slices import Run, padded, take_ranges

X, LINE = Random(2, 4, 5), Random(4)


def matrix_sizes(x: Tensor) -> tuple[int, int]:
    if x.ndim < 2:
        raise ShapeError(f"needs an input of two axes or more, but got {x.ir_type}.")
    return x.shape[-2], x.shape[-1]


def offsets(rows: Any, columns: Any) -> Tensor:
    """How far each element of a matrix lies above the main diagonal."""
    if as_int(rows, "size") < 0 or as_int(columns, "size") < 0:  # `min` would require an order of the two
        raise ArgumentError(f"needs sizes of 0 or more, but got {rows} and {columns}.")
    return positions(columns, 1, 2) - positions(rows, 0, 2)


def _where(mask: Tensor, x: Tensor) -> Tensor:
    return select(mask, x, zeros((), x.dtype))


@operator("Eye eye", Sample(3, 4))
def eye(n: Any, m: Any = None, dtype: Any = None) -> Tensor:
    return cast(equal(offsets(n, n if m is None else m), 0), dtype or TYPES[F32])


@operator("Tril tril .tril", Sample(X, diagonal=1))
def tril(input: Tensor, *, diagonal: int = 0) -> Tensor:
    return _where(offsets(*matrix_sizes(input)) <= diagonal, input)


@operator("Triu triu .triu", Sample(X, diagonal=-1))
def triu(input: Tensor, *, diagonal: int = 0) -> Tensor:
    return _where(offsets(*matrix_sizes(input)) >= diagonal, input)


@operator("MatrixBandPart matrix_band_part", Sample(X, 1, -1))
def matrix_band_part(x: Tensor, lower: Any, upper: Any) -> Tensor:
    """A negative width keeps that whole triangle."""
    above = offsets(*matrix_sizes(x))
    return _where(((-above <= lower) | (lower < 0)) & ((above <= upper) | (upper < 0)), x)


def _define_indices(name: str, spelling: str, default: DType) -> Operator:
    @operator(spelling, Sample(row=3, col=4, offset=1))
    def body(*, row: int, col: int, offset: int = 0, dtype: Any = TYPES[default]) -> Tensor:
        if min(row, col) < 0:
            raise ArgumentError(f"needs sizes of 0 or more, but got {row} and {col}.")
        return constant(getattr(np, f"{name}_indices")(row, offset, col), to_numpy(dtype))

    return body


tril_indices, triu_indices = (_define_indices(name, f"{name}_indices", I64) for name in ("tril", "triu"))
_define_indices("tril", "TrilIndices", I32)
_define_indices("triu", "TriuIndices", I32)


@operator("diagonal .diagonal", Sample(X, -1, 2, 1), view=True)
def diagonal(input: Tensor, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Tensor:
    x, offset = moveaxis(input, (dim1, dim2), (-2, -1)), as_int(offset, "offset")
    *batch, rows, columns = x.shape
    count = as_size(larger(smaller(rows + min(offset, 0), columns - max(offset, 0)), 0), "size")
    runs = [Run(0, as_size(size, "size")) for size in batch] + [Run(max(-offset, 0), count), Run(max(offset, 0), count)]
    return view_of(take_ranges(x, runs), Diagonal(count))


def _on_diagonal(values: Tensor, offset: int, rows: int, columns: int, others: Tensor) -> Tensor:
    before = max(offset, 0)
    line = padded(values, [(0, 0)] * (values.ndim - 1) + [(before, columns - before - values.shape[-1])])
    return select(equal(offsets(rows, columns), offset), expand_dims(line, -2), others)


@operator("diag_embed", Sample(X, 1, 0, 2))
def diag_embed(input: Tensor, offset: Any = 0, dim1: Any = -2, dim2: Any = -1) -> Tensor:
    size = matrix_sizes(input[None])[1] + abs(offset := as_int(offset, "offset"))
    return moveaxis(_on_diagonal(input, offset, size, size, zeros((), input.dtype)), (-2, -1), (dim1, dim2))


@operator("diagflat .diagflat", Sample(Random(2, 2), -1))
def diagflat(input: Tensor, offset: Any = 0) -> Tensor:
    return diag_embed(reshape(input, input.size), offset)


@operator("Diag diag", Sample(Random(2, 3)))
def diag(input: Tensor) -> Tensor:
    """The result has the input's axes twice."""
    return reshape(diagflat(input), input.shape * 2)


@operator("DiagPart", Sample(Random(2, 3, 2, 3)))
def diag_part(input: Tensor) -> Tensor:
    if not (half := input.shape[: input.ndim // 2]) or input.shape != half * 2:
        raise ShapeError(f"needs an input that has the same axes twice, but got {input.ir_type}.")
    return reshape(diagonal(reshape(input, (int(np.prod(half)),) * 2)), half)


@operator("diagonal_scatter .diagonal_scatter", Sample(X, Random(2, 3), 2, 1, 2))
def diagonal_scatter(input: Tensor, src: Matching, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Tensor:
    if src.shape != (expected := diagonal(input, offset, dim1, dim2).shape):
        raise ShapeError(f"needs a source of the diagonal's shape {expected}, but got {src.ir_type}.")
    x = moveaxis(input, (dim1, dim2), (-2, -1))
    return moveaxis(_on_diagonal(src, offset, *matrix_sizes(x), x), (-2, -1), (dim1, dim2)) if src.size else input


@operator("FillDiagonal .fill_diagonal", Sample(Random(7, 3), fill_value=1, wrap=True))
def fill_diagonal(input: Tensor, *, fill_value: float, wrap: bool = False) -> Tensor:
    """With `wrap`, the diagonal of a tall matrix starts again after a row's gap."""
    columns = matrix_sizes(input)[1]
    if input.ndim > 2 and len(set(input.shape)) > 1:
        raise ShapeError(f"needs a matrix, or axes of one size, but got {input.ir_type}.")
    step = sum(columns**power for power in range(input.ndim))
    numbers = reshape(positions(input.size, 0, 1), input.shape)
    chosen = equal(numbers % step, 0) & (numbers < (input.size if wrap else step * columns))
    return select(chosen, cast(fill_value, input.dtype), input)


@operator("trace! .trace", Sample(X, 1, 1, 2))
def trace(input: Tensor, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Tensor:
    return reduce("add", accumulated(diagonal(input, offset, axis1, axis2), dtype), -1, keep_dims=False)


@operator("Trace trace", Sample(Random(4, 5)), dtypes=NUMBERS)
def trace_of_matrix(input: Tensor) -> Tensor:
    need_rank(input, 2)
    return trace(input, dtype=input.dtype)


@operator("block_diag", Sample(Random(2, 3), LINE))
def block_diag(*inputs: Any) -> Tensor:
    blocks, start = [], 0
    for each in promote_all(inputs) if inputs else [zeros(0)]:
        need_rank(each, 0, 1, 2)
        blocks.append((start, block := reshape(each, (1,) * (2 - each.ndim) + each.shape)))
        start += block.shape[1]
    return concat([padded(block, [(0, 0), (left, start - left - block.shape[1])]) for left, block in blocks])


@operator("vander", Sample(LINE, 3), dtypes=NUMBERS)
def vander(x: Tensor, N: Any = None) -> Tensor:
    need_rank(x, 1)
    count = x.size if N is None else as_int(N, "number of columns")
    x = accumulated(x, None)
    return power(x[:, None], as_dtype(count - 1 - positions(count, 1, 2), x.dtype.numpy))


# A band of diagonals is stored as rows of one length, from the highest diagonal to the lowest.


def _band(k: Any) -> tuple[int, int]:
    ends = as_ints(k, "diagonals")
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise ArgumentError(f"needs one diagonal, or the lowest and the highest, but got {ends}.")
    return ends[0], ends[-1]


def _band_positions(k: Any, rows: int, columns: int, align: str) -> np.ndarray:
    """For each stored element, its position in the flattened matrix, or -1 where it is padding."""
    low, high = _band(k)
    if not -rows < low <= high < columns:
        raise ShapeError(f"cannot find the diagonals {low} to {high} in a matrix of {rows} by {columns}.")
    sides = one_of(align, ("right_left", "left_right", "left_left", "right_right"), "alignment").split("_")
    above = np.arange(high, low - 1, -1)[:, None]
    lengths = np.minimum(rows + np.minimum(above, 0), columns - np.maximum(above, 0))
    to_the_right = np.where(above > 0, sides[0] == "right", sides[1] == "right")
    steps = np.arange(lengths.max()) - to_the_right * (lengths.max() - lengths)
    places = np.where((steps >= 0) & (steps < lengths), np.maximum(above, -above * columns) + steps * (columns + 1), -1)
    return places if low < high else places[0]


def _picked(x: Tensor, rank: int, places: np.ndarray, others: Tensor) -> Tensor:
    """From the last `rank` axes of x, flattened. Where the place is -1, from the others."""
    flat = reshape(x, (*x.shape[:-rank], int(np.prod(x.shape[-rank:]))))
    index = constant(places, I64)
    return select(index >= 0, apply(prims.GATHER, flat, index, axis=flat.ndim - 1), others)


@operator("MatrixDiagPartV3 matrix_diag_part", Sample(X, (-1, 2), 1))
def matrix_diag_part(x: Tensor, k: Any = 0, padding_value: Any = 0, *, align: str = "RIGHT_LEFT") -> Tensor:
    return _picked(x, 2, _band_positions(k, *matrix_sizes(x), align), cast(padding_value, x.dtype))


@operator("MatrixSetDiagV3 matrix_set_diag", Sample(X, Random(2, 2, 4), (0, 1)))
def matrix_set_diag(x: Tensor, diagonal: Matching, k: Any = 0, *, align: str = "RIGHT_LEFT") -> Tensor:
    rows, columns = matrix_sizes(x)
    places = _band_positions(k, rows, columns, align)
    if diagonal.shape != (expected := x.shape[:-2] + places.shape):
        raise ShapeError(f"needs diagonals of shape {expected}, but got {diagonal.ir_type}.")
    sources = np.full(rows * columns + 1, -1)  # padding goes to the extra one
    sources[places.ravel()] = np.arange(places.size)
    return _picked(diagonal, places.ndim, sources[:-1].reshape(rows, columns), x)


@operator("MatrixDiagV3 matrix_diag", Sample(Random(2, 3), (-1, 0), -1, -1, 1))
def matrix_diag(
    x: Tensor, k: Any = 0, num_rows: Any = -1, num_cols: Any = -1, padding_value: Any = 0, *, align: str = "RIGHT_LEFT"
) -> Tensor:
    """A size of -1 is the least that holds the diagonals. Two give a square."""
    (low, high), longest = _band(k), matrix_sizes(x[None])[1]
    given, least = (as_int(num_rows, "size"), as_int(num_cols, "size")), (longest - min(high, 0), longest + max(low, 0))
    sizes = [max(least)] * 2 if given == (-1, -1) else [b if a == -1 else a for a, b in zip(given, least, strict=True)]
    batch = x.shape[: -1 if low == high else -2]
    return matrix_set_diag(cast(padding_value, x.dtype).broadcast_to((*batch, *sizes)), x, k, align)
