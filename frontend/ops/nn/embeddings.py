"""Operators that look up embeddings, or compare two."""

from typing import Any

from ....ir import primitives as prims
from ....ir.types import FLOATS, I32, NUMBERS
from ...tensor import Tensor, apply, with_gradient_of
from ..arguments import need_rank, need_shape, require
from ..arithmetic import maximum, select, sqrt, square
from ..calling import Matching, Promoted
from ..index.gathers import checked
from ..linalg.products import dense
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce_sum
from ..shape.creation import ones_like, zeros
from ..shape.shapes import reshape
from ..state import assign

TABLE, ROWS = Random(5, 7), Random(5, dtype=I32, low=0)


def _uses(rows: Tensor, count: int) -> Tensor:
    flat = reshape(rows, rows.size)
    return apply(prims.SCATTER, zeros(count, flat.dtype), flat, ones_like(flat), depth=1, op="add")[:, None]


@operator("embedding", Sample(ROWS, TABLE))
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The row `padding_idx` gets no gradient. Rows that are read shrink to `max_norm`, in the weight itself."""
    need_rank(weight, 2)
    count = weight.shape[0]
    rows = checked(input, count, from_end=False)
    if max_norm is not None:
        norms = reduce_sum(abs(weight) ** norm_type, 1, True) ** (1 / norm_type)
        shrunk = select((_uses(rows, count) > 0) & (norms > max_norm), weight * (max_norm / (norms + 1e-7)), weight)
        before = weight.snapshot()
        weight = with_gradient_of(assign(weight, shrunk), lambda: before)
    if scale_grad_by_freq:
        weight = with_gradient_of(weight, lambda own=weight: own / maximum(_uses(rows, count), 1))
    result = apply(prims.GATHER, weight, rows, axis=0)
    if padding_idx is None:
        return result
    require(-count <= padding_idx < count, f"a padding_idx among {count} rows, but got {padding_idx}")
    return with_gradient_of(result, lambda: select((rows == padding_idx % count)[..., None], 0, result))


@operator("bidense", Sample(Random(4, 3), Random(4, 5), Random(2, 3, 5), Random(2)), dtypes=NUMBERS, wide=True)
def bidense(input1: Tensor, input2: Matching, weight: Matching, bias: Any = None) -> Tensor:
    need_shape(input2, (*input1.shape[:-1], None), "a second input")
    need_shape(weight, (None, input1.shape[-1], input2.shape[-1]), "weights")
    return dense((input1[..., None] * input2[..., None, :]).flatten(-2), weight.flatten(1), bias)


@operator("cosine_similarity", Sample(TABLE, TABLE), dtypes=FLOATS, wide=True)
def cosine_similarity(x1: Promoted, x2: Promoted, dim: int = 1, eps: float = 1e-8) -> Tensor:
    first, second = (sqrt(maximum(reduce_sum(square(x.expand_as(x1 * x2)), dim), eps * eps)) for x in (x1, x2))
    return reduce_sum(x1 * x2, dim) / (first * second)
