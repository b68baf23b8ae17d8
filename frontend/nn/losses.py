"""Losses, as layers."""

from typing import Any

from ..cell import Cell
from ..ops import losses
from ..ops.arguments import one_of
from ..origins import blaming
from ..tensor import Tensor

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "HuberLoss", "KLDivLoss", "L1Loss", "LossBase", "MAELoss",
    "MSELoss", "NLLLoss", "RMSELoss", "SmoothL1Loss", "SoftmaxCrossEntropyWithLogits",
]  # fmt: skip


class LossBase(Cell):
    reductions: tuple[str, ...] = losses.REDUCTIONS

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        with blaming(type(self).__name__):
            self.reduction = one_of(reduction or "none", self.reductions, "reduction")

    def get_loss(self, x: Tensor, weights: Any = 1.0) -> Tensor:
        return losses.reduced(x * weights, self.reduction)


class MSELoss(LossBase):
    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.mse_loss(logits, labels, self.reduction)


class RMSELoss(LossBase):
    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        return losses.mse_loss(logits, label).sqrt()


class L1Loss(LossBase):
    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.l1_loss(logits, labels, self.reduction)


class MAELoss(L1Loss):
    pass


class SmoothL1Loss(LossBase):
    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = beta

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class HuberLoss(LossBase):
    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = delta

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.huber_loss(logits, labels, self.reduction, self.delta)


class KLDivLoss(LossBase):
    reductions = (*losses.REDUCTIONS, "batchmean")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.kl_div(logits, labels, self.reduction)


class NLLLoss(LossBase):
    def __init__(self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index = weight, ignore_index

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.nll_loss(logits, labels, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(NLLLoss):
    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.label_smoothing = label_smoothing

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.cross_entropy(
            logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


class SoftmaxCrossEntropyWithLogits(LossBase):
    """`sparse` labels are classes; the others are a chance for each class."""

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = sparse

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.cross_entropy(
            logits, labels if self.sparse else labels.astype(logits.dtype), reduction=self.reduction
        )


class BCELoss(LossBase):
    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weight

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.binary_cross_entropy(logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(LossBase):
    def __init__(self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None) -> None:
        super().__init__(reduction)
        self.weight, self.pos_weight = weight, pos_weight

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return losses.binary_cross_entropy_with_logits(logits, labels, self.weight, self.pos_weight, self.reduction)
