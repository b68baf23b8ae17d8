"""Losses, as functions and as classes."""

from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ShapeError
from ....ir.types import FLOATS, I32, I64
from ...tensor import Tensor, apply, as_dtype
from ..arguments import need_rank, need_shape, one_of
from ..arithmetic import equal, log, not_equal, select, square, widened
from ..calling import Matching, Promoted
from ..index.gathers import checked
from ..operator import Random, Sample, operator
from ..pullbacks import pulled_back
from ..reduce.reductions import reduce, reduce_mean, reduce_sum
from ..shape.creation import positions
from ..shape.shapes import expand_dims, laid_along
from .activations import log_softmax, softmax, softplus

PAIR = Random(4, 7), Random(4, 7)
CHANCES = Random(4, 7, low=0.1, high=0.9)
CLASSES = Random(4, dtype=I32, low=0, high=7)
REDUCTIONS = ("none", "mean", "sum")


def reduced(losses: Tensor, reduction: Any) -> Tensor:
    chosen = one_of(reduction or "none", REDUCTIONS, "reduction")
    return losses if chosen == "none" else reduce_mean(losses) if chosen == "mean" else reduce_sum(losses)


@operator("mse_loss", Sample(*PAIR), Sample(*PAIR, "none"), dtypes=FLOATS, wide=True)
def mse_loss(input: Promoted, target: Promoted, reduction: Any = "mean") -> Tensor:
    return reduced(square(input - target), reduction)


@operator("l1_loss", Sample(*PAIR, "sum"), dtypes=FLOATS, wide=True)
def l1_loss(input: Promoted, target: Promoted, reduction: Any = "mean") -> Tensor:
    return reduced(abs(input - target), reduction)


@operator("huber_loss", Sample(*PAIR, "mean", 2.0), dtypes=FLOATS, wide=True)
def huber_loss(input: Promoted, target: Promoted, reduction: Any = "mean", delta: float = 1.0) -> Tensor:
    if delta <= 0:
        raise ArgumentError(f"needs a positive threshold, but got {delta}.")
    gap = input - target
    return reduced(select(abs(gap) < delta, 0.5 * square(gap), delta * (abs(gap) - 0.5 * delta)), reduction)


@operator("smooth_l1_loss", Sample(*PAIR, 2.0), dtypes=FLOATS, wide=True)
def smooth_l1_loss(input: Promoted, target: Promoted, beta: float = 1.0, reduction: Any = "none") -> Tensor:
    return huber_loss(input, target, reduction, beta) / beta if beta else l1_loss(input, target, reduction)


def picked(values: Tensor, classes: Tensor, axis: int) -> Tensor:
    """By a mask rather than a gather, so that this and its gradient fuse with the softmax."""
    if classes.shape != values.shape[:axis] + values.shape[axis + 1 :]:
        raise ShapeError(f"needs one class for each row of {values.ir_type}, but got {classes.ir_type}.")
    is_class = equal(expand_dims(classes, axis), positions(values.shape[axis], axis, values.ndim))
    return reduce("add", select(is_class, values, 0), axis, False)


@operator("nll_loss", Sample(Random(4, 7), CLASSES, Random(7, low=0.5), 2, "mean", 0.1), dtypes=FLOATS, wide=True)
def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: Any = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    axis = min(1, inputs.ndim - 1)
    count, counts = inputs.shape[axis], not_equal(target, ignore_index)
    classes = checked(select(counts, target, 0), count, from_end=False)
    weighted = inputs if weight is None else inputs * _along(weight, inputs, axis)
    losses = -picked(weighted, classes, axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * reduce_mean(weighted, axis)
    losses = select(counts, losses, 0)
    if reduction != "mean":
        return reduced(losses, reduction)
    weights = 1 if weight is None else apply(prims.GATHER, weight, classes, axis=0)
    shares = as_dtype(counts, inputs.dtype.numpy) * weights
    return reduce_sum(losses) / reduce_sum(shares)


def _along(weight: Tensor, x: Tensor, axis: int) -> Tensor:
    if weight.shape != (x.shape[axis],):
        raise ShapeError(f"needs one weight for each of {x.shape[axis]} classes, but got {weight.ir_type}.")
    return laid_along(weight, 0, x.ndim - axis)


@operator(
    "cross_entropy",
    Sample(Random(4, 7), CLASSES),
    Sample(Random(4, 7), CHANCES, None, -100, "sum", 0.2),
    dtypes=FLOATS,
    wide=True,
)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: Any = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`target` holds classes, or a chance for each class."""
    axis = min(1, input.ndim - 1)
    logs = log_softmax(input, axis=axis)
    if target.dtype.numpy not in FLOATS:
        return nll_loss(logs, target, weight, ignore_index, reduction, label_smoothing)
    if target.shape != input.shape:
        raise ShapeError(
            f"needs integer classes, or chances of the shape of {input.ir_type}, but got {target.ir_type}."
        )
    chances = target * (1 - label_smoothing) + label_smoothing / input.shape[axis] if label_smoothing else target
    weights = 1 if weight is None else _along(weight, input, axis)
    return reduced(-reduce_sum(logs * chances * weights, axis), reduction)


@operator("binary_cross_entropy", Sample(CHANCES, CHANCES, Random(7)), dtypes=FLOATS, wide=True)
def binary_cross_entropy(logits: Promoted, labels: Promoted, weight: Any = None, reduction: Any = "mean") -> Tensor:
    """`logits` are chances. 1e-12 is added to each, which keeps the loss finite."""
    losses = -(labels * log(logits + 1e-12) + (1 - labels) * log(1 - logits + 1e-12))
    return reduced(losses if weight is None else losses * weight, reduction)


@operator(
    "binary_cross_entropy_with_logits", Sample(Random(4, 7), CHANCES, Random(7), Random(7)), dtypes=FLOATS, wide=True
)
def binary_cross_entropy_with_logits(
    input: Promoted, target: Promoted, weight: Any = None, pos_weight: Any = None, reduction: Any = "mean"
) -> Tensor:
    losses = (1 - target) * softplus(input) + target * softplus(-input) * (1 if pos_weight is None else pos_weight)
    return reduced(losses if weight is None else losses * weight, reduction)


@operator("kl_div", Sample(Random(4, 7), CHANCES, "batchmean"), dtypes=FLOATS, wide=True)
def kl_div(logits: Promoted, labels: Promoted, reduction: Any = "mean") -> Tensor:
    losses = select(labels > 0, labels * (log(select(labels > 0, labels, 1)) - logits), 0)
    return reduce_sum(losses) / losses.shape[0] if reduction == "batchmean" else reduced(losses, reduction)


@operator("BinaryCrossEntropy", Sample(CHANCES, CHANCES, reduction="sum"), dtypes=FLOATS)
def binary_cross_entropy_class(
    logits: Tensor, labels: Tensor, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    return binary_cross_entropy(logits, labels, weight, reduction)


@operator("BCEWithLogitsLoss", Sample(Random(4, 7), CHANCES), dtypes=FLOATS)
def bce_with_logits_class(
    input: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    return binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


@operator("KLDivLoss", Sample(Random(4, 7), CHANCES), dtypes=FLOATS)
def kl_div_class(logits: Tensor, labels: Matching, *, reduction: str = "mean") -> Tensor:
    return kl_div(logits, labels, reduction)


@operator("SmoothL1Loss", Sample(*PAIR), dtypes=FLOATS)
def smooth_l1_class(logits: Tensor, labels: Matching, *, beta: float = 1.0, reduction: str = "none") -> Tensor:
    need_shape(labels, logits.shape, "labels")
    return smooth_l1_loss(logits, labels, beta, reduction)


@operator("L2Loss", Sample(Random(4, 7)), dtypes=FLOATS, wide=True)
def l2_loss(input_x: Tensor) -> Tensor:
    return reduce_sum(square(input_x)) / 2


@operator("NLLLoss", Sample(Random(4, 7), CLASSES, Random(7, low=0.5)), dtypes=FLOATS)
def nll_loss_class(
    logits: Tensor, labels: Tensor, weight: Tensor, *, reduction: str = "mean", ignore_index: int = -100
) -> tuple[Tensor, Tensor]:
    """Also returns the sum of the labels' weights."""
    loss = nll_loss(widened(logits), labels, widened(weight), ignore_index, reduction)
    shares = apply(prims.GATHER, weight, as_dtype(select(labels == ignore_index, 0, labels), I64), axis=0)
    return as_dtype(loss, logits.dtype.numpy), reduce_sum(select(labels == ignore_index, 0, shares))


@operator("SigmoidCrossEntropyWithLogits", Sample(Random(4, 7), CHANCES), dtypes=FLOATS)
def sigmoid_cross_entropy(logits: Tensor, label: Matching) -> Tensor:
    need_shape(label, logits.shape, "labels")
    return binary_cross_entropy_with_logits(logits, label, reduction="none")


@operator("SoftmaxCrossEntropyWithLogits", Sample(Random(4, 7), CHANCES), dtypes=FLOATS, wide=True)
def softmax_cross_entropy(logits: Tensor, labels: Matching) -> tuple[Tensor, Tensor]:
    """The loss of each row, and its gradient for labels that sum to 1."""
    need_rank(logits, 2)
    return cross_entropy(logits, labels, reduction="none"), softmax(logits) - labels


@operator("SparseSoftmaxCrossEntropyWithLogits", Sample(Random(4, 7), CLASSES, is_grad=True), dtypes=FLOATS, wide=True)
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor, *, is_grad: bool = False) -> Tensor:
    """The mean loss, or its gradient."""
    need_rank(logits, 2)
    classes = checked(labels, logits.shape[1], from_end=False)
    if is_grad:
        return pulled_back(lambda scores: cross_entropy(scores, classes), 1, logits)[0]
    return cross_entropy(logits, classes)
