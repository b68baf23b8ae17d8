"""Attention: `softmax(score(q @ k.T, *extras)) @ v`, as one primitive, so that no kernel stores the scores.

`score` is a body of elementwise steps and views, such as a scale, a bias and a mask. Its first input is the products.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from .. import scalar
from ..conditions import sizes_differ
from ..errors import ArgumentTypeError, IRError, ShapeError
from ..index import At, Index, flatten
from ..interpreter import interpret
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..types import COMPLEX, FLOATS, Fixed, TensorType, computed_as
from .checks import common_dtype, listed
from .contraction import MATMUL
from .structure import CONST, body_types

if TYPE_CHECKING:
    from ..graph import Graph, Value

STATISTICS = 2  # the columns that a part has beyond its sums: the largest score, and the total of the weights
MAX_SCORE_NODES = 128


def _attention_type(
    q: TensorType, k: TensorType, v: TensorType, *extras: TensorType, parts: Fixed = 0, score: Graph
) -> TensorType:
    dtype = computed_as(common_dtype([q, k], FLOATS))
    if not q.rank == k.rank == v.rank >= 2:
        raise ShapeError(f"needs operands of one rank, of 2 or more, but got {listed([q, k, v])}.")
    *batch, rows, depth = q.shape
    keys, width = v.shape[-2:]
    if (given := (*k.shape, *v.shape[:-2])) != (wanted := (*batch, keys, depth, *batch)):
        raise sizes_differ(f"cannot take {listed([q, k, v])} as queries, keys and values.", given, wanted)
    if parts < 0:
        raise ShapeError(f"needs 0 or more parts, but got {parts}.")
    products = TensorType(q.dtype, (*batch, rows, keys))
    scores = body_types([products, *extras], score)
    if [each.shape for each in scores] != [products.shape]:
        raise IRError(f"needs a body that gives one score for each of the products {products}.")
    if {computed_as(each.dtype) for each in (v, *scores)} != {dtype}:
        raise ArgumentTypeError(f"cannot compute on {listed([q, v, *scores])} in one precision.")
    if fault := score_fault(score):
        raise IRError(f"cannot have this body: {fault}.")
    return TensorType(dtype, (parts, *batch, rows, width + STATISTICS) if parts else (*batch, rows, width))


def score_fault(score: Graph) -> str:
    if len(nodes := score.operations()) > MAX_SCORE_NODES:
        return f"it has more than {MAX_SCORE_NODES} nodes"
    for node in nodes:
        if node.prim.kind not in (Kind.MAP, Kind.VIEW) or any(each.dtype in COMPLEX for each in node.operands):
            return f"it holds a {node.prim}"
        if node.prim is CONST and node.result.type.size != 1:
            return f"the constant {node.result.type} must be passed to it"
    return ""


def _attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, *extras: np.ndarray, parts: int = 0, score: Graph
) -> np.ndarray:
    dtype = computed_as(q.dtype)
    scores = interpret(score, [MATMUL.eager(q, k.swapaxes(-1, -2)), *extras])[0].astype(dtype, copy=False)
    peak = scores.max(-1, keepdims=True, initial=np.finfo(dtype).min)
    weights = np.exp(scores - peak)
    total, v = weights.sum(-1, keepdims=True), v.astype(dtype, copy=False)
    if not parts:
        return weights / total @ v
    result = np.zeros((parts, *q.shape[:-1], v.shape[-1] + STATISTICS), dtype)
    result[..., -STATISTICS] = np.finfo(dtype).min
    result[0] = np.concatenate([weights @ v, peak, total], -1)
    return result


def score_element(score: Graph, at: At, products: Operand, extras: Sequence[Operand]) -> Scalar:
    """One element of the body's result, in the dtype in which the softmax is computed."""
    inputs = dict(zip(score.inputs, (products, *extras), strict=True))

    @cache
    def element(value: Value, position: At) -> Scalar:
        if value in inputs:
            return inputs[value][position]
        node = value.node
        assert node.prim.element
        operands = [Operand(each.dtype, each.shape, partial(element, each)) for each in node.operands]
        return node.prim.element(position, *operands, **node.attrs)

    return scalar.cast(element(score.outputs[0], at), computed_as(products.dtype))


def score_of(score: Graph, at: At, product: Scalar, extras: Sequence[Operand]) -> Scalar | None:
    """`score_element`, given the product at that position. None if the body reads any other product."""
    products, offsets = score.inputs[0], set[Index]()

    def read(position: At) -> Scalar:
        offsets.add(flatten(position, products.shape))
        return scalar.cast(product, products.dtype)

    result = score_element(score, at, Operand(products.dtype, products.shape, read), extras)
    return result if offsets == {flatten(at, products.shape)} else None


def _attention_element(
    at: At, q: Operand, k: Operand, v: Operand, *extras: Operand, parts: int = 0, score: Graph
) -> Scalar:
    (*batch, row, column), (keys, width), dtype = at[bool(parts) :], v.shape[-2:], computed_as(q.dtype)
    lowest = scalar.const(np.finfo(dtype).min, dtype)
    turned = Operand(k.dtype, (*k.shape[:-2], k.shape[-1], keys), lambda at: k[*at[:-2], at[-1], at[-2]])

    def product(position: At) -> Scalar:
        assert MATMUL.element
        return MATMUL.element(position, q, turned)

    @cache
    def scored(key: At) -> Scalar:
        return score_element(score, (*batch, row, *key), Operand(q.dtype, score.inputs[0].shape, product), extras)

    def weight(key: At) -> Scalar:
        return scalar.make("exp", dtype, scalar.make("sub", dtype, scored(key), peak))

    def weighted(key: At) -> Scalar:
        share = weight(key) if parts else scalar.make("div", dtype, weight(key), total)
        return scalar.make("mul", dtype, share, scalar.cast(v[*batch, *key, column], dtype))

    peak = scalar.make("maximum", dtype, scalar.reduction("maximum", dtype, at, [keys], scored), lowest)
    total = scalar.reduction("add", dtype, at, [keys], weight)
    sums = scalar.reduction("add", dtype, at, [keys], weighted)
    if not parts:
        return sums
    is_sum, is_peak = scalar.inside([column], [width]), scalar.inside([column - width], [1])
    first = scalar.where(is_sum, sums, scalar.where(is_peak, peak, total))
    return scalar.where(scalar.inside(at[:1], [1]), first, scalar.where(is_peak, lowest, scalar.const(0, dtype)))


# Of q [*batch, rows, depth], k [*batch, keys, depth] and v [*batch, keys, width]. Halves give a float32 result.
#
# With `parts`, the keys are shared out among that many parts, and the result is [parts, *batch, rows, width + 2]: for
# each part the sums of `exp(score - peak) * v`, then `peak`, then the total of `exp(score - peak)`. `peak` is the
# part's largest score, and at least the lowest finite number. Which keys a part takes is up to the back end, so only
# their combination is defined. The rules here give all keys to the first.
ATTENTION = Primitive("attention", Kind.CONTRACTION, _attention_type, _attention, _attention_element, cost=1)
