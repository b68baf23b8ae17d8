"""The layers of `mindspore.mint.nn` that have Parameters, under PyTorch's names for those."""

from typing import Any

import numpy as np

from ...ir.types import I64
from ..dtype import float32
from ..initializer import Normal, initializer
from ..ops.arguments import as_ints, one_of, per_axis, positive, require
from ..ops.linalg import products
from ..ops.nn import activations as functions
from ..ops.nn import embeddings, normalization, windows
from ..ops.nn.channels import on_batch
from ..ops.nn.convolutions import conv_transpose
from ..ops.shape import creation, slices
from ..parameter import Parameter
from ..tensor import Tensor
from . import basic
from .convolution import weight_shape
from .layer import Layer, check_rank


class PReLU(Layer):
    num_parameters: int = 1
    init: float = 0.25
    dtype: Any = None

    def __post_init__(self) -> None:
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

    def __post_init__(self, bias: bool, weight_init: Any, bias_init: Any, dtype: Any) -> None:
        shape = positive(self.out_features, "out_features"), positive(self.in_features, "in_features")
        biases = shape[0] if bias else 0
        self.weight, self.bias = basic.weight_and_bias(shape, weight_init, bias_init, biases, dtype or float32)
        self.has_bias = bool(bias)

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

    def __post_init__(self, _weight: Any, dtype: Any) -> None:
        if self.padding_idx is not None and self.padding_idx < 0:
            self.padding_idx += self.num_embeddings
        init, blank = (Normal(1), self.padding_idx) if _weight is None else (_weight, None)
        table = basic.embedding_rows(init, self.num_embeddings, self.embedding_dim, dtype or float32, blank)
        self.weight = Parameter(table, requires_grad=not self._freeze)

    def construct(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return embeddings.embedding(input, self.weight, *options)


class Conv1d(Layer):
    dimensions, transposed = 1, False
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

    def __post_init__(self, bias: bool, dtype: Any) -> None:
        for name in ("kernel_size", "stride", "dilation"):
            setattr(self, name, per_axis(getattr(self, name), self.dimensions, name))
        if isinstance(self.padding, int):
            self.padding = (self.padding,) * self.dimensions
        one_of(self.padding_mode, ("zeros", "reflect", "replicate", "circular")[: 1 if self.transposed else 4], "mode")
        require(self.padding != "same" or max(self.stride) == 1, "a stride of 1 with padding='same'")
        shape = weight_shape(self.in_channels, self.out_channels, self.groups, self.kernel_size, self.transposed)
        biases = self.out_channels if bias else 0
        self.weight, self.bias = basic.weight_and_bias(shape, None, None, biases, dtype or float32)

    def construct(self, input: Tensor) -> Tensor:
        return on_batch(self._convolve, input, self.dimensions)

    def _convolve(self, x: Tensor) -> Tensor:
        mode, widths = windows.mode_and_widths(self.padding)
        if self.padding_mode != "zeros":
            pairs = windows.window_padding(x, mode, widths, self.kernel_size, self.stride, self.dilation)
            x, mode, widths = slices.pad(x, sum(reversed(pairs), ()), self.padding_mode), "valid", 0
        convolve = (windows.conv1d, windows.conv2d, windows.conv3d)[self.dimensions - 1]
        return convolve(x, self.weight, self.bias, self.stride, mode, widths, self.dilation, self.groups)


class Conv2d(Conv1d):
    dimensions = 2


class Conv3d(Conv1d):
    dimensions = 3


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
            spans = (np.array(input.shape[-2:]) - 1) * self.stride + (np.array(self.kernel_size) - 1) * self.dilation
            extra = (output_size[-2:] - (spans + 1 - np.sum(widths, 1))).tolist()
        options = self.stride, "pad", self.padding, self.dilation, self.groups, extra
        return on_batch(lambda x: conv_transpose(x, self.weight, self.bias, *options), input, 2)


def _filled(value: int, shape: Any, dtype: Any, trained: bool = True) -> Parameter:
    return Parameter(initializer(value, shape, dtype or float32), requires_grad=bool(trained))


def _refill(*pairs: tuple[Parameter | None, int]) -> None:
    for parameter, value in pairs:
        if parameter is not None:
            parameter.fill_(value)


class BatchNorm1d(Layer):
    """`momentum` is the weight of the new statistics; None weighs all batches equally."""

    ranks = (2, 3)
    num_features: int
    eps: float = 1e-5
    momentum: Any = 0.1
    affine: bool = True
    track_running_stats: bool = True
    dtype: Any = None

    def __post_init__(self, dtype: Any) -> None:
        size, tracks = positive(self.num_features, "num_features"), self.track_running_stats
        self.weight, self.bias = (_filled(n, size, dtype) if self.affine else None for n in (1, 0))
        self.running_mean, self.running_var = (_filled(n, size, dtype, False) if tracks else None for n in (0, 1))
        self.num_batches_tracked = Parameter(np.zeros((), I64), requires_grad=False) if tracks else None

    def reset_running_stats(self) -> None:
        _refill((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0))

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        _refill((self.weight, 1), (self.bias, 0))

    def construct(self, input: Tensor) -> Tensor:
        x, count = check_rank(self, input, *self.ranks), self.num_batches_tracked
        if count is None:
            blank = creation.zeros(self.num_features)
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

    def __post_init__(self, bias: bool, dtype: Any) -> None:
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

    def __post_init__(self, dtype: Any) -> None:
        self.weight, self.bias = (_filled(n, self.num_channels, dtype, self.affine) for n in (1, 0))

    def construct(self, input: Tensor) -> Tensor:
        return normalization.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
