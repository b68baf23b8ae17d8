"""The gradient of an `attention`, as one primitive, so that a kernel can compute the weights again in blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import scalar
from ..conditions import sizes_differ
from ..errors import ArgumentTypeError, IRError, ShapeError
from ..index import At, Var, flatten, index_of, span
from ..interpreter import interpret
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..types import Fixed, Shape, TensorType, computed_as
from .attention import ATTENTION, score_element, score_fault, score_of
from .checks import listed
from .contraction import MATMUL
from .structure import body_types

if TYPE_CHECKING:
    from ..graph import Graph, Value

CHOICES = ("q", "k", "v", "qk", "qv", "kv", "qkv")


def gradient_shapes(q: Shape, k: Shape, v: Shape, of: str, parts: int = 1) -> dict[str, Shape]:
    """For one matrix of the batch, the gradients in the order in which the result holds them."""
    shapes = {"q": (parts, *q[-2:]), "k": (1, *k[-2:]), "v": (1, *v[-2:])}
    return {name: shapes[name] for name in of}


def _gradient_type(
    q: TensorType,
    k: TensorType,
    v: TensorType,
    g: TensorType,
    peak: TensorType,
    total: TensorType,
    mean: TensorType,
    *extras: TensorType,
    of: str,
    parts: Fixed = 1,
    score: Graph,
    slope: Graph,
) -> TensorType:
    result = ATTENTION.infer(q, k, v, *extras, score=score)
    assert isinstance(result, TensorType)
    if of not in CHOICES or parts < 1:
        raise ShapeError(f"needs one of {CHOICES} and 1 or more parts, but got {of!r} and {parts}.")
    given = tuple(size for each in (g, peak, total, mean) for size in each.shape)
    if given != (wanted := (*result.shape, *(*q.shape[:-1], 1) * 3)) or {g.rank, peak.rank, total.rank} != {q.rank}:
        raise sizes_differ(f"cannot take {listed([g, peak, total, mean])} for a result of {result}.", given, wanted)
    if {computed_as(g.dtype), peak.dtype, total.dtype, mean.dtype} != {result.dtype}:
        raise ArgumentTypeError(f"cannot compute on {listed([q, g, peak, total, mean])} in one precision.")
    products, scores = score.inputs[0].type, score.outputs[0].type
    if body_types([products, scores, *extras], slope) != [products]:
        raise IRError(f"needs a slope that gives {products}.")
    if fault := score_fault(slope) or ("" if is_elementwise(score, slope) else "it mixes several queries or keys"):
        raise IRError(f"cannot have this body: {fault}.")
    shapes = gradient_shapes(q.shape, k.shape, v.shape, of, parts)
    return TensorType(result.dtype, (*q.shape[:-2], sum(map(math.prod, shapes.values()))))


def is_elementwise(score: Graph, slope: Graph) -> bool:
    """Whether each score and each slope needs only its own product and its own gradient."""
    products, *extras = score.inputs
    at, zero = span("s", products.shape), scalar.const(0, products.dtype)
    operands = [Operand(x.dtype, x.shape, lambda _, dtype=x.dtype: scalar.const(0, dtype)) for x in extras]
    return bool(score_of(score, at, zero, operands) and _slope_of(slope, at, zero, zero, operands))


def _slope_of(slope: Graph, at: At, product: Scalar, gradient: Scalar, extras: Sequence[Operand]) -> Scalar | None:
    offsets = {flatten(at, slope.inputs[0].shape)}

    def operand(given: Value, element: Scalar) -> Operand:
        def read(position: At) -> Scalar:
            offsets.add(flatten(position, given.shape))
            return scalar.cast(element, given.dtype)

        return Operand(given.dtype, given.shape, read)

    products, gradients = map(operand, slope.inputs, (product, gradient))
    result = score_element(slope, at, products, [gradients, *extras])
    return result if len(offsets) == 1 else None


def _gradient(*operands: np.ndarray, of: str, parts: int = 1, score: Graph, slope: Graph) -> np.ndarray:
    dtype, (peak, total, mean, *extras) = computed_as(operands[0].dtype), operands[4:]
    products = MATMUL.eager(operands[0], operands[1].swapaxes(-1, -2))
    q, k, v, g = (each.astype(dtype, copy=False) for each in operands[:4])
    (scores,) = interpret(score, [products, *extras])
    weights = np.exp(scores.astype(dtype, copy=False) - peak) / total
    of_scores = (weights * (g @ v.swapaxes(-1, -2) - mean)).astype(scores.dtype, copy=False)
    slopes = interpret(slope, [products, of_scores, *extras])[0].astype(dtype, copy=False)
    factors = {"q": (slopes, k), "k": (slopes.swapaxes(-1, -2), q), "v": (weights.swapaxes(-1, -2), g)}
    found = [np.matmul(*factors[name]) for name in of]
    if "q" in of:
        found[1:1] = [np.zeros_like(found[0])] * (parts - 1)
    return np.concatenate([each.reshape(*q.shape[:-2], math.prod(each.shape[-2:])) for each in found], -1)


class Pair(NamedTuple):
    """What the gradient needs for one query, at `row`, and one key, at `place`.

    `query` and `key` go by `depth` too, and `value` and the result's `gradient` by `feature`. `product` is the sum of
    the first two's products, and `of_weight` that of the others'. `slope` is the gradient for `product`.
    """

    query: Scalar
    key: Scalar
    value: Scalar
    gradient: Scalar
    peak: Scalar
    product: Scalar
    of_weight: Scalar
    score: Scalar
    weight: Scalar
    slope: Scalar


def pair_vars(q: Operand, v: Operand) -> tuple[Var, ...]:
    """The row, the place, the depth and the feature."""
    sizes = q.shape[-2], v.shape[-2], q.shape[-1], v.shape[-1]
    return tuple(Var(name, size, 1) for name, size in zip(("row", "place", "depth", "feature"), sizes, strict=True))


def pair_of(batch: At, *operands: Operand, score: Graph, slope: Graph) -> Pair:
    q, k, v, g, *others = operands
    dtype, variables = computed_as(q.dtype), pair_vars(q, v)
    row, place, depth, feature = map(index_of, variables)

    def compute(op: str, *args: Scalar) -> Scalar:
        return scalar.make(op, dtype, *args)

    def dot(a: Scalar, b: Scalar, over: Var) -> Scalar:
        return scalar.make("reduce", dtype, compute("mul", a, b), detail="add", over=(over,))

    places = [(q, row, depth), (k, place, depth), (v, place, feature), (g, row, feature)]
    query, key, value, gradient = (scalar.cast(x[*batch, *at], dtype) for x, *at in places)
    peak, total, mean = (each[*batch, row, row * 0] for each in others[:3])
    product, of_weight = dot(query, key, variables[2]), dot(gradient, value, variables[3])
    scored = score_of(score, at := (*batch, row, place), product, others[3:])
    assert scored
    power = compute("exp_of_negative", compute("sub", scored, peak))
    weight = compute("mul", power, compute("div", scalar.const(1, dtype), total))
    sloped = _slope_of(slope, at, product, compute("mul", weight, compute("sub", of_weight, mean)), others[3:])
    assert sloped
    return Pair(query, key, value, gradient, peak, product, of_weight, scored, weight, sloped)


def _reads(at: At, *operands: Operand, of: str, parts: int = 1, score: Graph, slope: Graph) -> Scalar:
    """Its kernel has a nest of its own, so this only tells fusion how that reads the operands."""
    return pair_of(at[:-1], *operands, score=score, slope=slope).slope


# Of an attention's q, k and v, its result's gradient `g`, three numbers for each row, and its extras. Those numbers are
# the `peak` and `total` that one part has, and the `mean` of the weights' gradients, which is the sum of g * result.
#
#   of     which gradients it gives. For each matrix of the batch, the result holds them flat, one after another
#   parts  the gradient for q comes as that many terms, each for some of the keys. The rule here gives all to the first
#   slope  a body that takes the products, the scores' gradient and the extras, and gives the products' gradient
ATTENTION_GRADIENT = Primitive("attention_gradient", Kind.ORDERED, _gradient_type, _gradient, _reads, cost=1)
