"""`mindspore.mint.nn`: layers with PyTorch's arguments. Those with Parameters are in `mint_weighted`."""

from typing import Any, ClassVar

from ..mint.functional import FUNCTIONAL
from ..ops.arithmetic import exp
from ..ops.nn import activations as functions
from ..ops.nn import pools
from ..ops.nn.channels import class_axis
from ..ops.random import distributions
from ..ops.vision import patches, resizing
from ..tensor import Tensor
from . import activations, basic, images, losses, padding, pooling
from .layer import Applied, Layer, check_rank

_SAME = {
    activations: "LogSigmoid Mish ReLU Sigmoid Tanh",
    basic: "Flatten Identity",
    images: "PixelShuffle",
    losses: "BCELoss CosineEmbeddingLoss CrossEntropyLoss L1Loss MSELoss NLLLoss SoftMarginLoss",
    padding: " ".join(
        f"{kind}Pad{rank}d" for kind in ("Constant", "Reflection", "Replication", "Zero") for rank in "123"
    ),
    pooling: "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d MaxUnpool2d",
}
SHARED = {name: getattr(module, name) for module, names in _SAME.items() for name in names.split()} | {
    "Hardshrink": activations.HShrink,
    "Hardsigmoid": activations.HSigmoid,
    "Hardswish": activations.HSwish,
    "SELU": activations.SeLU,
    "Softshrink": activations.SoftShrink,
}


class _InPlace(Layer):
    """Calls `function` with its input and its settings, of which the last is `inplace`."""

    function: ClassVar[Any]
    inplace: bool = False

    def construct(self, input: Tensor) -> Tensor:
        result = self.function(input, *(getattr(self, name) for name in self._settings[:-1]))
        if self.inplace:
            input[...] = result
            return input
        return result


class ReLU6(_InPlace):
    function = functions.relu6


class SiLU(_InPlace):
    function = functions.silu


class ELU(_InPlace):
    function = functions.elu
    alpha: float = 1.0
    inplace: bool = False


class Hardtanh(_InPlace):
    function = functions.hardtanh
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Threshold(_InPlace):
    function = functions.threshold
    threshold: float
    value: float
    inplace: bool = False


class Dropout(_InPlace):
    function = distributions.dropout
    p: float = 0.5
    inplace: bool = False

    def construct(self, input: Tensor) -> Tensor:
        return super().construct(input) if self.training and self.p else input


class Dropout2d(Dropout):
    function = basic.Dropout2d.function


class GELU(Applied):
    function = functions.gelu
    approximate: str = "none"


class GLU(Applied):
    function = functions.glu
    dim: int = -1


class Softmax(Layer):
    function = functions.softmax
    dim: Any = None

    def construct(self, input: Tensor) -> Tensor:
        return self.function(input, class_axis(input, self.dim))


class LogSoftmax(Softmax):
    function = functions.log_softmax


class AvgPool1d(Applied):
    function = pools.avg_pool1d
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: Any = None


class AvgPool2d(AvgPool1d):
    function = pools.avg_pool2d


class AvgPool3d(AvgPool1d):
    function = pools.avg_pool3d


class MaxPool2d(Applied):
    function = pools.max_pool2d
    kernel_size: Any = 1
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    return_indices: bool = False
    ceil_mode: bool = False


class Unfold(Applied):
    function = patches.unfold
    kernel_size: Any
    dilation: Any = 1
    padding: Any = 0
    stride: Any = 1


class Fold(Applied):
    function = patches.fold
    output_size: Any
    kernel_size: Any
    dilation: Any = 1
    padding: Any = 0
    stride: Any = 1


class Upsample(images.Upsample):
    function = FUNCTIONAL["interpolate"]


class UpsamplingNearest2d(Layer):
    mode = ("nearest",)
    size: Any = None
    scale_factor: Any = None

    def construct(self, input: Tensor) -> Tensor:
        return resizing.interpolate(check_rank(self, input, 4), self.size, self.scale_factor, *self.mode)


class UpsamplingBilinear2d(UpsamplingNearest2d):
    mode = ("bilinear", True)


class BCEWithLogitsLoss(losses.BCEWithLogitsLoss):
    weight: Any = None
    reduction: Any = "mean"
    pos_weight: Any = None


class SmoothL1Loss(losses.SmoothL1Loss):
    reduction: Any = "mean"
    beta: float = 1.0


class KLDivLoss(losses.KLDivLoss):
    reduction: Any = "mean"
    log_target: bool = False

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.function(logits, exp(labels) if self.log_target else labels, self.reduction)
