"""Losses, as layers."""

import math
from typing import Any, ClassVar

from ...ir.errors import ArgumentTypeError
from ...ir.types import FLOATS
from ..control.calls import callee
from ..ops.arguments import need_shape, one_of, positive, require
from ..ops.arithmetic import exp, log, select, square
from ..ops.index.gathers import gather
from ..ops.nn import activations, ctc, losses, margins
from ..ops.random import sampling
from ..ops.shape import shapes
from ..ops.spellings import CLASSES
from ..origins import blaming
from ..tensor import Tensor
from .activations import get_activation
from .layer import Layer

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "DiceLoss", "FocalLoss",
    "GaussianNLLLoss", "HingeEmbeddingLoss", "HuberLoss", "KLDivLoss", "L1Loss", "LossBase", "MAELoss", "MSELoss",
    "MarginRankingLoss", "MultiClassDiceLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "MultilabelMarginLoss",
    "NLLLoss", "PoissonNLLLoss", "RMSELoss", "SampledSoftmaxLoss", "SmoothL1Loss", "SoftMarginLoss",
    "SoftmaxCrossEntropyWithLogits", "TripletMarginLoss", "TripletMarginWithDistanceLoss", "_Loss",
]  # fmt: skip


class LossBase(Layer):
    """A subclass passes its losses to `get_loss`. It may use the operators here, or replace them."""

    reductions = losses.REDUCTIONS
    reduce_mean, reduce_sum, mul, cast = (CLASSES[name]() for name in ("ReduceMean", "ReduceSum", "Mul", "Cast"))
    reduce, average = True, True
    reduction: Any = "mean"

    def __post_init__(self) -> None:
        self.reduction = one_of("none" if self.reduction is None else self.reduction, self.reductions, "reduction")
        self.reduce, self.average = self.reduction != "none", self.reduction != "sum"

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: Any = 1.0) -> Tensor:
        weighted = x * weights
        if self.reduce:
            weighted = losses.reduced(weighted, "mean" if self.average else "sum")
        return weighted.astype(x.dtype) if x.dtype.numpy in FLOATS else weighted


_Loss = LossBase  # its name in MindSpore 1.1


class _Configured(LossBase):
    """Its `_loss` calls `function` with its inputs, and its settings by name."""

    function: ClassVar[Any]

    def _loss(self, *inputs: Any, **overrides: Any) -> Tensor:
        return self.function(*inputs, **{name: getattr(self, name) for name in self._settings} | overrides)


class _Applied(_Configured):
    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._loss(logits, labels)


class MSELoss(_Applied):
    function = losses.mse_loss


class RMSELoss(LossBase):
    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        return losses.mse_loss(logits, label, self.reduction).sqrt()


class L1Loss(_Applied):
    function = losses.l1_loss


class MAELoss(L1Loss):
    pass


class SmoothL1Loss(_Applied):
    function = losses.smooth_l1_loss
    beta: float = 1.0
    reduction: Any = "none"


class HuberLoss(_Applied):
    function = losses.huber_loss
    reduction: Any = "mean"
    delta: float = 1.0


class KLDivLoss(_Applied):
    function, reductions = losses.kl_div, (*losses.REDUCTIONS, "batchmean")


class NLLLoss(_Applied):
    function = losses.nll_loss
    weight: Any = None
    ignore_index: int = -100
    reduction: Any = "mean"


class CrossEntropyLoss(_Applied):
    function = losses.cross_entropy
    weight: Any = None
    ignore_index: int = -100
    reduction: Any = "mean"
    label_smoothing: float = 0.0


class SoftmaxCrossEntropyWithLogits(LossBase):
    """`sparse` labels are classes; the others are a chance for each class."""

    sparse: bool = False
    reduction: Any = "none"

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        labels = labels if self.sparse else labels.astype(logits.dtype)
        return losses.cross_entropy(logits, labels, reduction=self.reduction)


class BCELoss(_Applied):
    function = losses.binary_cross_entropy
    weight: Any = None
    reduction: Any = "mean"


class BCEWithLogitsLoss(_Applied):
    function = losses.binary_cross_entropy_with_logits
    reduction: Any = "mean"
    weight: Any = None
    pos_weight: Any = None


class SoftMarginLoss(_Applied):
    function = margins.soft_margin_loss


class MultilabelMarginLoss(_Applied):
    function = margins.multilabel_margin_loss


class MultiLabelSoftMarginLoss(BCELoss):
    function = margins.multilabel_soft_margin_loss


class HingeEmbeddingLoss(_Applied):
    function = margins.hinge_embedding_loss
    margin: float = 1.0
    reduction: Any = "mean"


class MultiMarginLoss(_Applied):
    function = margins.multi_margin_loss
    p: int = 1
    margin: float = 1.0
    reduction: Any = "mean"
    weight: Any = None

    def construct(self, logits: Tensor, labels: Tensor, weight: Tensor | None = None) -> Tensor:
        return self._loss(logits, labels, weight=self.weight if weight is None else weight)


class _OfThree(_Configured):
    margin: float = 0.0
    reduction: Any = "mean"


class MarginRankingLoss(_OfThree):
    function = margins.margin_ranking_loss

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return self._loss(input1, input2, target)


class CosineEmbeddingLoss(_OfThree):
    function = margins.cosine_embedding_loss

    def construct(self, logits_x1: Tensor, logits_x2: Tensor, labels: Tensor) -> Tensor:
        return self._loss(logits_x1, logits_x2, labels)


class GaussianNLLLoss(_Configured):
    function = margins.gaussian_nll_loss
    full: bool = False
    eps: float = 1e-6
    reduction: Any = "mean"

    def construct(self, logits: Tensor, labels: Tensor, var: Tensor) -> Tensor:
        return self._loss(logits, labels, var)


class CTCLoss(LossBase):
    blank: int = 0
    reduction: Any = "mean"
    zero_infinity: bool = False

    def construct(self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any) -> Tensor:
        inputs = log_probs, targets, input_lengths, target_lengths
        return ctc.ctc_loss(*inputs, self.blank, self.reduction, self.zero_infinity)[0]


class TripletMarginLoss(LossBase):
    p: float = 2
    swap: bool = False
    eps: float = 1e-6
    reduction: Any = "mean"
    margin: float = 1.0

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor, margin: Any = None) -> Tensor:
        options = self.margin if margin is None else margin, self.p, self.eps, self.swap, self.reduction
        return margins.triplet_margin_loss(x, positive, negative, *options)


class TripletMarginWithDistanceLoss(LossBase):
    distance_function: Any = None
    swap: bool = False
    reduction: Any = "mean"
    margin: float = 1.0

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        distance = callee(self.distance_function or (lambda a, b: square(a - b).sum(1).sqrt()))
        far = distance(x, negative).minimum(distance(positive, negative)) if self.swap else distance(x, negative)
        return self.get_loss(activations.relu(distance(x, positive) - far + self.margin))


class PoissonNLLLoss(LossBase):
    log_input: bool = True
    full: bool = False
    eps: float = 1e-8
    reduction: Any = "mean"

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        counts = target.astype(input.dtype)
        each = exp(input) - counts * input if self.log_input else input - counts * log(input + self.eps)
        if self.full:  # Stirling's formula for log(counts!), which is 0 up to 1
            n = counts.maximum(1)
            each = each + select(counts > 1, n * log(n) - n + 0.5 * log(2 * math.pi * n), 0)
        return self.get_loss(each)


class DiceLoss(LossBase):
    smooth: float = 1e-5

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        with blaming(type(self).__name__):
            need_shape(label, logits.shape, "labels")
        return 1 - 2 * (logits * label).sum() / (square(logits).sum() + square(label).sum() + self.smooth)


class MultiClassDiceLoss(DiceLoss):
    weights: Any = None
    ignore_indiex: Any = None  # sic
    activation: Any = "softmax"

    def __post_init__(self) -> None:
        self.activation = get_activation(self.activation) if isinstance(self.activation, str) else self.activation

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        chances = self.activation(logits) if self.activation else logits
        classes, dice = label.shape[1], super().construct
        weights = [1] * classes if self.weights is None else self.weights
        each = [dice(chances[:, n], label[:, n]) * weights[n] for n in range(classes) if n != self.ignore_indiex]
        return shapes.stack(each).sum(0) / classes


class FocalLoss(LossBase):
    """The labels are one-hot, or have one channel with the class."""

    weight: Any = None
    gamma: float = 2.0
    reduction: Any = "mean"

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logs, labels = (x.reshape(*x.shape[:2], -1) for x in (activations.log_softmax(logits, 1), labels))
        weighted = logs if self.weight is None else logs * self.weight[:, None]
        each = -((1 - exp(logs)) ** self.gamma) * weighted
        if labels.shape[1] == 1:
            return self.get_loss(each.gather_elements(1, labels.int())[:, 0].mean(1))
        return self.get_loss((each * labels).mean(2))


class SampledSoftmaxLoss(LossBase):
    """A softmax over the true classes and some random others. `sampled_values` replaces the sampler's three results."""

    num_sampled: int
    num_classes: int
    num_true: int = 1
    sampled_values: Any = None
    remove_accidental_hits: bool = True
    seed: int = 0
    reduction: Any = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sampled_values, tuple | list | None):
            raise ArgumentTypeError(f"needs a tuple as its sampled_values, not a {type(self.sampled_values).__name__}.")
        most = max(positive(self.num_sampled, "num_sampled"), positive(self.num_true, "num_true"))
        require(most <= self.num_classes, f"num_sampled and num_true of at most {self.num_classes}")
        require(self.sampled_values is None or len(self.sampled_values) == 3, "three Tensors as its sampled_values")
        require(self.seed >= 0, f"a seed of 0 or more, but got {self.seed}")

    def construct(self, weights: Tensor, biases: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        true = labels.reshape(-1, self.num_true)
        options = self.num_true, self.num_sampled, True, self.num_classes, self.seed
        others, true_counts, other_counts = self.sampled_values or sampling.uniform_candidate_sampler(true, *options)
        hits = (gather(weights, true, 0) * logits[:, None]).sum(2) + gather(biases, true, 0) - log(true_counts)
        misses = logits @ gather(weights, others, 0).T + gather(biases, others, 0) - log(other_counts)
        if self.remove_accidental_hits:
            misses = select((true[:, :, None] == others).any(1), -math.inf, misses)
        logs = activations.log_softmax(shapes.concat([hits, misses], 1))
        return self.get_loss(-logs[:, : self.num_true].mean(1))
