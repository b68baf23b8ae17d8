"""Losses that compare scores or embeddings, mostly by a margin."""

import math
from typing import Any

from ....ir import primitives as prims
from ....ir.types import FLOATS, I32
from ...tensor import Tensor, apply, as_dtype, with_gradient_of
from ..arguments import need_rank, need_shape, require
from ..arithmetic import equal, log, maximum, minimum, select, sqrt, square
from ..calling import Matching, Promoted
from ..index.gathers import checked, from_rows
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce_any, reduce_max, reduce_mean, reduce_sum
from ..shape.creation import positions
from ..shape.shapes import reshape
from .activations import relu, softplus
from .losses import CHANCES, CLASSES, binary_cross_entropy_with_logits, picked, reduced

X, SIGNS = Random(4, 7), Random(4, 7, dtype=I32, low=-1, high=2)


@operator("SoftMarginLoss soft_margin_loss", Sample(X, SIGNS), dtypes=FLOATS, wide=True)
def soft_margin_loss(input: Promoted, target: Promoted, *, reduction: str = "mean") -> Tensor:
    need_shape(target, input.shape, "a target")
    return reduced(softplus(-input * target), reduction)


@operator("multilabel_soft_margin_loss", Sample(X, CHANCES), dtypes=FLOATS, wide=True)
def multilabel_soft_margin_loss(input: Tensor, target: Tensor, weight: Any = None, reduction: Any = "mean") -> Tensor:
    need_rank(input, 1, 2)
    return reduced(reduce_mean(binary_cross_entropy_with_logits(input, target, weight, None, "none"), -1), reduction)


@operator("margin_ranking_loss", Sample(X, X, SIGNS, 0.5), dtypes=FLOATS, wide=True)
def margin_ranking_loss(
    input1: Promoted, input2: Promoted, target: Promoted, margin: float = 0.0, reduction: Any = "mean"
) -> Tensor:
    return reduced(relu(margin - target * (input1 - input2)), reduction)


@operator("hinge_embedding_loss", Sample(X, SIGNS), dtypes=FLOATS, wide=True)
def hinge_embedding_loss(inputs: Tensor, targets: Tensor, margin: float = 1.0, reduction: Any = "mean") -> Tensor:
    need_shape(targets, inputs.shape, "targets")
    return reduced(_by_sign(targets, inputs, relu(margin - inputs)), reduction)


def _by_sign(target: Tensor, if_alike: Tensor, if_unlike: Tensor) -> Tensor:
    return select(equal(target, 1), if_alike, select(equal(target, -1), if_unlike, 0))


@operator("cosine_embedding_loss", Sample(X, X, Random(4, dtype=I32, low=-1, high=2)), dtypes=FLOATS, wide=True)
def cosine_embedding_loss(
    input1: Tensor, input2: Matching, target: Tensor, margin: float = 0.0, reduction: Any = "mean"
) -> Tensor:
    require(-1 <= margin <= 1, f"a margin from -1 to 1, but got {margin}")
    need_shape(input2, input1.shape, "a second input")
    first, second = (sqrt(reduce_sum(square(each), -1) + 1e-12) for each in (input1, input2))
    cosine = reduce_sum(input1 * input2, -1) / (first * second)
    return reduced(_by_sign(target, 1 - cosine, relu(cosine - margin)), reduction)


@operator("triplet_margin_loss", Sample(X, X, X, 5.0, 2, 1e-6, True), dtypes=FLOATS, wide=True)
def triplet_margin_loss(
    anchor: Promoted,
    positive: Promoted,
    negative: Promoted,
    margin: Any = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: Any = "mean",
) -> Tensor:
    def distance(a: Tensor, b: Tensor) -> Tensor:
        gaps, axis = abs(a - b + eps), min(1, anchor.ndim - 1)
        return reduce_max(gaps, axis) if p == math.inf else reduce_sum(gaps**p, axis) ** (1 / p)

    apart = minimum(distance(anchor, negative), distance(positive, negative)) if swap else distance(anchor, negative)
    return reduced(relu(distance(anchor, positive) - apart + margin), reduction)


@operator("TripletMarginLoss", Sample(X, X, X, 5.0), dtypes=FLOATS)
def triplet_margin_class(
    x: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Any,
    *,
    p: int = 2,
    swap: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    return triplet_margin_loss(x, positive, negative, margin, p, eps, swap, reduction)


@operator("multi_margin_loss", Sample(X, CLASSES, 2, 1, Random(7)), dtypes=FLOATS, wide=True)
def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Any = None, reduction: Any = "mean"
) -> Tensor:
    need_rank(input, 2)
    require(p in (1, 2), f"a p of 1 or 2, but got {p}")
    classes = checked(target, input.shape[1], from_end=False)
    shortfalls = relu(margin - picked(input, classes, 1)[:, None] + input)
    shortfalls = select(equal(classes[:, None], positions(input.shape[1], 1, 2)), 0, shortfalls)
    losses = reduce_mean(shortfalls if p == 1 else square(shortfalls), 1)
    if weight is not None:
        need_shape(weight, input.shape[1:], "weights")
        losses = losses * apply(prims.GATHER, weight, classes, axis=0)
    return reduced(losses, reduction)


@operator("MultiMarginLoss", Sample(X, CLASSES), dtypes=FLOATS)
def multi_margin_class(
    inputs: Tensor, target: Tensor, weight: Any = None, *, p: int = 1, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    return multi_margin_loss(inputs, target, p, margin, weight, reduction)


@operator("MultilabelMarginLoss", Sample(X, Random(4, 7, dtype=I32, low=-1, high=7)), dtypes=FLOATS, wide=True)
def multilabel_margin_class(x: Tensor, target: Tensor, *, reduction: str = "mean") -> tuple[Tensor, Tensor]:
    """Each row of `target` lists classes, up to its first negative number. Also returns which classes those are."""
    need_rank(x, 1, 2)
    need_shape(target, x.shape, "a target")
    count = x.shape[-1]
    scores, listed = reshape(x, (-1, count)), reshape(target, (-1, count))
    counts = apply(prims.SCAN, listed, op="minimum", axis=1) >= 0
    classes = checked(select(counts, listed, 0), count, from_end=False)
    is_target = reduce_any(equal(classes[..., None], positions(count, 2, 3)) & counts[..., None], 1)
    shortfalls = relu(1 - from_rows(scores, classes)[..., None] + scores[:, None])
    losses = reduce_sum(select(counts[..., None] & ~is_target[:, None], shortfalls, 0), (1, 2)) / count
    return reduced(reshape(losses, x.shape[:-1]), reduction), as_dtype(reshape(is_target, x.shape), I32)


@operator("multilabel_margin_loss", multilabel_margin_class.samples[0], dtypes=FLOATS)
def multilabel_margin_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return multilabel_margin_class(input, target, reduction)[0]


@operator("gaussian_nll_loss", Sample(X, X, CHANCES, True), dtypes=FLOATS, wide=True)
def gaussian_nll_loss(
    x: Promoted, target: Promoted, var: Promoted, full: bool = False, eps: float = 1e-6, reduction: Any = "mean"
) -> Tensor:
    """The variance is raised to eps, which its gradient does not see."""
    require(eps > 0, f"a positive eps, but got {eps}")
    spread = with_gradient_of(maximum(var, eps), lambda: var)
    return reduced(0.5 * (log(spread) + square(x - target) / spread + math.log(2 * math.pi) * full), reduction)
