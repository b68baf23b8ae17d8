"""`mindspore.mint.nn`: layers with PyTorch's arguments and Parameter names."""

from typing import Any, ClassVar

import numpy as np

from ...ir.types import I64
from ..dtype import float32
from ..initializer import Normal, initializer
from ..ops import activations as functions
from ..ops import normalization, products, sampling, shapes, windows
from ..ops.arguments import as_ints, one_of, per_axis, positive
from ..ops.arithmetic import exp
from ..ops.neural import embeddings, patches, pools, resizing
from ..ops.neural.common import require
from ..ops.neural.convolutions import conv_transpose
from ..parameter import Parameter
from ..tensor import Tensor
from . import activations, basic, images, losses, padding, pooling
from .convolution import weight_shape
from .layer import Applied, Layer, check_rank, on_batch

_SAME = {
    activations: "LogSigmoid Mish ReLU Sigmoid Tanh",
    basic: "Flatten Identity",
    images: "PixelShuffle Upsample",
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
    function = sampling.dropout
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
    """Without a `dim`, it follows PyTorch's old guess at where the channels are."""

    function = functions.softmax
    dim: Any = None

    def construct(self, input: Tensor) -> Tensor:
        return self.function(input, int(input.ndim not in (0, 1, 3)) if self.dim is None else self.dim)


class LogSoftmax(Softmax):
    function = functions.log_softmax


class PReLU(Layer):
    num_parameters: int = 1
    init: float = 0.25
    dtype: Any = None

    def _setup(self) -> None:
        self.weight = Parameter(initializer(self.init, self.num_parameters, self.dtype or float32))

    def construct(self, input: Tensor) -> Tensor:
        return functions.prelu(input, self.weight)


class Linear(Layer):
    in_features: int
    out_features: int
    bias: Any = True
    weight_init: Any = None
    bias_init: Any = None
    dtype: Any = None

    def _setup(self, bias: bool, weight_init: Any, bias_init: Any, dtype: Any) -> None:
        shape = positive(self.out_features, "out_features"), positive(self.in_features, "in_features")
        self.weight, self.bias = basic.weight_and_bias(shape, weight_init, bias_init, shape[0] * bias, dtype or float32)

    def construct(self, x: Tensor) -> Tensor:
        return products.dense(x, self.weight, self.bias)


class Embedding(Layer):
    num_embeddings: int
    embedding_dim: int
    padding_idx: Any = None
    max_norm: Any = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False
    _weight: Any = None
    _freeze: bool = False
    dtype: Any = None

    def _setup(self, _weight: Any, dtype: Any) -> None:
        if self.padding_idx is not None and self.padding_idx < 0:
            self.padding_idx += self.num_embeddings
        init, blank = (Normal(1), self.padding_idx) if _weight is None else (_weight, None)
        table = basic.embedding_rows(init, self.num_embeddings, self.embedding_dim, dtype or float32, blank)
        self.weight = Parameter(table, requires_grad=not self._freeze)

    def construct(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return embeddings.embedding(input, self.weight, *options)


class Conv1d(Layer):
    rank, transposed = 1, False
    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    bias: Any = True
    padding_mode: str = "zeros"
    dtype: Any = None

    def _setup(self, bias: bool, dtype: Any) -> None:
        for name in ("kernel_size", "stride", "dilation"):
            setattr(self, name, per_axis(getattr(self, name), self.rank, name))
        one_of(self.padding_mode, ("zeros", "reflect", "replicate", "circular")[: 1 if self.transposed else 4], "mode")
        require(self.padding != "same" or max(self.stride) == 1, "a stride of 1 with padding='same'")
        shape = weight_shape(self.in_channels, self.out_channels, self.groups, self.kernel_size, self.transposed)
        self.weight, self.bias = basic.weight_and_bias(shape, None, None, self.out_channels * bias, dtype or float32)

    def construct(self, input: Tensor) -> Tensor:
        return on_batch(self._convolve, input, self.rank)

    def _convolve(self, x: Tensor) -> Tensor:
        mode, widths = (self.padding, 0) if isinstance(self.padding, str) else ("pad", self.padding)
        if self.padding_mode != "zeros":
            pairs = windows.window_padding(x, mode, widths, self.kernel_size, self.stride, self.dilation)
            x, mode, widths = shapes.pad(x, sum(reversed(pairs), ()), self.padding_mode), "valid", 0
        convolve = (windows.conv1d, windows.conv2d, windows.conv3d)[self.rank - 1]
        return convolve(x, self.weight, self.bias, self.stride, mode, widths, self.dilation, self.groups)


class Conv2d(Conv1d):
    rank = 2


class Conv3d(Conv1d):
    rank = 3


class ConvTranspose2d(Conv2d):
    transposed = True
    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    padding: Any = 0
    output_padding: Any = 0
    groups: int = 1
    bias: Any = True
    dilation: Any = 1
    padding_mode: str = "zeros"
    dtype: Any = None

    def construct(self, input: Tensor, output_size: Any = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            widths = windows.explicit_padding("pad", self.padding, 2)
            axes = zip(
                output_size[-2:], input.shape[-2:], self.kernel_size, self.stride, self.dilation, widths, strict=True
            )
            extra = [
                goal - (size - 1) * step - (taps - 1) * gap - 1 + sum(pair)
                for goal, size, taps, step, gap, pair in axes
            ]
        options = self.stride, "pad", self.padding, self.dilation, self.groups, extra
        return on_batch(lambda x: conv_transpose(x, self.weight, self.bias, *options), input, 2)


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


class UpsamplingNearest2d(Layer):
    mode = ("nearest",)
    size: Any = None
    scale_factor: Any = None

    def construct(self, input: Tensor) -> Tensor:
        return resizing.interpolate(check_rank(self, input, 4), self.size, self.scale_factor, *self.mode)


class UpsamplingBilinear2d(UpsamplingNearest2d):
    mode = ("bilinear", True)


def _filled(value: int, shape: Any, dtype: Any, trained: bool = True) -> Parameter:
    return Parameter(initializer(value, shape, dtype or float32), requires_grad=bool(trained))


class BatchNorm1d(Layer):
    """`momentum` is the weight of the new statistics; None weighs all batches equally."""

    ranks = (2, 3)
    num_features: int
    eps: float = 1e-5
    momentum: Any = 0.1
    affine: bool = True
    track_running_stats: bool = True
    dtype: Any = None

    def _setup(self, dtype: Any) -> None:
        size, tracks = positive(self.num_features, "num_features"), self.track_running_stats
        self.weight, self.bias = (_filled(n, size, dtype) if self.affine else None for n in (1, 0))
        self.running_mean, self.running_var = (_filled(n, size, dtype, False) if tracks else None for n in (0, 1))
        self.num_batches_tracked = Parameter(np.zeros((), I64), requires_grad=False) if tracks else None

    def construct(self, input: Tensor) -> Tensor:
        x, count, blank = (
            check_rank(self, input, *self.ranks),
            self.num_batches_tracked,
            shapes.zeros(self.num_features),
        )
        if count is None:
            return normalization.batch_norm_function(x, blank, blank, self.weight, self.bias, True, 0, self.eps)
        if self.training:
            count.set_data(count + 1)
        momentum = 1 / count.maximum(1).item() if self.momentum is None else self.momentum
        operands = self.running_mean, self.running_var, self.weight, self.bias
        return normalization.batch_norm_function(x, *operands, self.training, momentum, self.eps)


class BatchNorm2d(BatchNorm1d):
    ranks = (4,)


class BatchNorm3d(BatchNorm1d):
    ranks = (5,)


class LayerNorm(Layer):
    normalized_shape: Any
    eps: float = 1e-5
    elementwise_affine: bool = True
    bias: Any = True
    dtype: Any = None

    def _setup(self, bias: bool, dtype: Any) -> None:
        shape = self.normalized_shape = as_ints(self.normalized_shape, "normalized_shape")
        self.weight = _filled(1, shape, dtype) if self.elementwise_affine else None
        self.bias = _filled(0, shape, dtype) if self.elementwise_affine and bias else None

    def construct(self, input: Tensor) -> Tensor:
        return normalization.layer_norm_function(input, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(Layer):
    num_groups: int
    num_channels: int
    eps: float = 1e-5
    affine: bool = True
    dtype: Any = None

    def _setup(self, dtype: Any) -> None:
        self.weight, self.bias = (_filled(n, self.num_channels, dtype, self.affine) for n in (1, 0))

    def construct(self, input: Tensor) -> Tensor:
        return normalization.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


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
