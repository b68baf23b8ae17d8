"""Convolution layers, and their transposes."""

import math
from functools import cached_property
from typing import Any, ClassVar

from ..dtype import Type, float32
from ..initializer import HeUniform, Uniform
from ..ops.arguments import per_axis, positive, require
from ..ops.nn import windows
from ..ops.nn.channels import channels_first, in_format, is_channels_last
from ..ops.nn.convolutions import conv_transpose
from ..ops.shape import shapes, slices
from ..ops.spellings import CLASSES, Primitive
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor
from .activations import LeakyReLU, get_activation
from .basic import Dense, weight_and_bias
from .layer import Layer, operator_attribute
from .normalization import BatchNorm1d, BatchNorm2d


def weight_shape(inputs: int, outputs: int, groups: int, window: tuple[int, ...], transposed: bool) -> tuple[int, ...]:
    channels = positive(outputs, "out_channels"), positive(inputs, "in_channels")
    divides = not inputs % positive(groups, "group") and not outputs % groups
    require(divides, f"channels that divide into {groups} groups, but got {inputs} and {outputs}")
    whole, divided = channels[::-1] if transposed else channels
    return whole, divided // groups, *window


class _Convolution(Layer):
    """MindSpore stores a one-dimensional kernel as a two-dimensional one of one row."""

    dimensions: ClassVar[int]
    function: ClassVar[Any]
    transposed, data_format = False, "NCHW"
    bias_add, shape = operator_attribute("BiasAdd"), operator_attribute("Shape")

    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    pad_mode: str = "same"
    padding: Any = 0
    dilation: Any = 1
    group: int = 1
    has_bias: bool = False
    weight_init: Any = None
    bias_init: Any = None
    dtype: Type = float32

    def __post_init__(self, weight_init: Any, bias_init: Any, dtype: Type) -> None:
        for name in ("kernel_size", "stride", "dilation"):
            sizes = per_axis(getattr(self, name), self.dimensions, name)
            setattr(self, name, (1, *sizes) if self.dimensions == 1 else sizes)
        widths = windows.explicit_padding(self.pad_mode, self.padding, self.dimensions)
        if self.dimensions == 1:
            self.padding = 0, 0, *widths[0]
        shape = weight_shape(self.in_channels, self.out_channels, self.group, self.kernel_size, self.transposed)
        if is_channels_last(self.data_format):
            shape = shape[0], *self.kernel_size, shape[1]
        if self.dimensions == 1 and isinstance(weight_init, Tensor) and weight_init.ndim == 3:
            weight_init = weight_init.expand_dims(2)
        biases = self.out_channels if self.has_bias else 0
        self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, biases, dtype)
        # Scripts read these. A Parameter among them must not become one of this layer's.
        weight_init = HeUniform(math.sqrt(5)) if weight_init is None else weight_init
        bias_init = Uniform(math.prod(shape[1:]) ** -0.5) if bias_init is None and biases else bias_init
        self.weight_init, self.bias_init = (
            each.snapshot() if isinstance(each, Parameter) else each for each in (weight_init, bias_init)
        )

    def construct(self, x: Tensor) -> Tensor:
        x, weight = channels_first(x, self.data_format), channels_first(self.weight, self.data_format)
        weight = shapes.squeeze(weight, axis=2) if self.dimensions == 1 else weight
        stride, dilation = self.stride[-self.dimensions :], self.dilation[-self.dimensions :]
        padding = self.padding[2:] if self.dimensions == 1 else self.padding
        options = stride, self.pad_mode, padding, dilation, self.group
        bias = self.bias if self.has_bias else None
        return in_format(self.function(x, weight, bias, *options, *self._more_options()), self.data_format)

    def _more_options(self) -> tuple[Any, ...]:
        return ()

    def _operator(self, name: str, **more: Any) -> Primitive:
        """Subclasses call it, to change the weights on their way."""
        options = {name: getattr(self, name) for name in ("kernel_size", "pad_mode", "stride", "dilation", "group")}
        return CLASSES[name](**{"out_channel": self.out_channels, "pad": self.padding} | options | more)


class Conv1d(_Convolution):
    dimensions, function = 1, windows.conv1d
    conv2d = cached_property(lambda self: self._operator("Conv2D"))
    expand_dims, squeeze = operator_attribute("ExpandDims"), operator_attribute("Squeeze", axis=2)


class Conv2d(_Convolution):
    dimensions, function = 2, windows.conv2d
    conv2d = cached_property(lambda self: self._operator("Conv2D", data_format=self.data_format))
    bias_add = operator_attribute("BiasAdd", "data_format")

    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    pad_mode: str = "same"
    padding: Any = 0
    dilation: Any = 1
    group: int = 1
    has_bias: bool = False
    weight_init: Any = None
    bias_init: Any = None
    data_format: str = "NCHW"
    dtype: Type = float32


class Conv3d(_Convolution):
    dimensions, function = 3, windows.conv3d
    conv3d = cached_property(lambda self: self._operator("Conv3D", data_format=self.data_format))

    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    pad_mode: str = "same"
    padding: Any = 0
    dilation: Any = 1
    group: int = 1
    has_bias: bool = False
    weight_init: Any = None
    bias_init: Any = None
    data_format: str = "NCDHW"
    dtype: Type = float32


class Conv1dTranspose(_Convolution):
    dimensions, function, transposed = 1, conv_transpose, True


class Conv2dTranspose(_Convolution):
    """Its `output_padding` adds zeros, as MindSpore's does, where that of `Conv3dTranspose` adds results."""

    dimensions, function, transposed = 2, conv_transpose, True
    conv2d_transpose = cached_property(lambda self: self._operator("Conv2DTranspose", out_channel=self.in_channels))

    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    pad_mode: str = "same"
    padding: Any = 0
    output_padding: Any = 0
    dilation: Any = 1
    group: int = 1
    has_bias: bool = False
    weight_init: Any = None
    bias_init: Any = None
    dtype: Type = float32

    def construct(self, x: Tensor) -> Tensor:
        with blaming("Conv2dTranspose"):
            (_, rows), (_, columns) = windows.explicit_padding(self.pad_mode, self.output_padding, 2)
        return slices.pad(super().construct(x), (0, columns, 0, rows))


class Conv3dTranspose(_Convolution):
    dimensions, function, transposed = 3, conv_transpose, True

    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    pad_mode: str = "same"
    padding: Any = 0
    dilation: Any = 1
    group: int = 1
    output_padding: Any = 0
    has_bias: bool = False
    weight_init: Any = None
    bias_init: Any = None
    data_format: str = "NCDHW"
    dtype: Type = float32

    def _more_options(self) -> tuple[Any, ...]:
        return (self.output_padding,)


class _WithNormAndActivation(Layer):
    def _add_steps(self, batchnorm: Layer | None, activation: Any, alpha: float) -> None:
        self.batchnorm = batchnorm
        if isinstance(activation, str):
            activation = LeakyReLU(alpha) if activation == "leakyrelu" else get_activation(activation)
        self.activation, self.has_act = activation, activation is not None

    def _finish(self, x: Tensor) -> Tensor:
        x = x if self.batchnorm is None else self.batchnorm(x)
        return x if self.activation is None else self.activation(x)


class Conv2dBnAct(_WithNormAndActivation):
    in_channels: int
    out_channels: int
    kernel_size: Any
    stride: Any = 1
    pad_mode: str = "same"
    padding: Any = 0
    dilation: Any = 1
    group: int = 1
    has_bias: bool = False
    weight_init: Any = "normal"
    bias_init: Any = "zeros"
    has_bn: bool = False
    momentum: float = 0.997
    eps: float = 1e-5
    activation: Any = None
    alpha: float = 0.2
    after_fake: bool = True

    def __post_init__(self, weight_init: Any, bias_init: Any, activation: Any) -> None:
        self.conv = Conv2d(*(getattr(self, name) for name in self._settings[:9]), weight_init, bias_init)
        norm = BatchNorm2d(self.out_channels, self.eps, self.momentum) if self.has_bn else None
        self._add_steps(norm, activation, self.alpha)

    def construct(self, x: Tensor) -> Tensor:
        return self._finish(self.conv(x))


class DenseBnAct(_WithNormAndActivation):
    in_channels: int
    out_channels: int
    weight_init: Any = "normal"
    bias_init: Any = "zeros"
    has_bias: bool = True
    has_bn: bool = False
    momentum: float = 0.9
    eps: float = 1e-5
    activation: Any = None
    alpha: float = 0.2
    after_fake: bool = True

    def __post_init__(self, weight_init: Any, bias_init: Any, activation: Any) -> None:
        self.dense = Dense(self.in_channels, self.out_channels, weight_init, bias_init, self.has_bias)
        norm = BatchNorm1d(self.out_channels, self.eps, self.momentum) if self.has_bn else None
        self._add_steps(norm, activation, self.alpha)

    def construct(self, x: Tensor) -> Tensor:
        return self._finish(self.dense(x))
