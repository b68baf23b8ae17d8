"""Convolution layers."""

from typing import Any

from ...ir.errors import ArgumentError
from ..cell import Cell
from ..dtype import Type, float32
from ..ops import shapes, windows
from ..ops.arguments import only_default, per_axis, positive
from ..origins import blaming
from ..tensor import Tensor
from .basic import weight_and_bias

__all__ = ["Conv1d", "Conv2d", "Conv3d"]


class _Convolution(Cell):
    rank: int
    layout: str
    function: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str | None = None,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        with blaming(type(self).__name__):
            only_default(data_format=(data_format or self.layout, self.layout))
            self.in_channels = positive(in_channels, "in_channels")
            self.out_channels = positive(out_channels, "out_channels")
            self.kernel_size = per_axis(kernel_size, self.rank, "kernel_size")
            self.stride, self.dilation = (
                per_axis(stride, self.rank, "stride"),
                per_axis(dilation, self.rank, "dilation"),
            )
            windows.explicit_padding(pad_mode, padding, self.rank)
            if in_channels % positive(group, "group") or out_channels % group:
                raise ArgumentError(f"cannot divide {in_channels} and {out_channels} channels into {group} groups.")
            # MindSpore stores a one-dimensional kernel as a two-dimensional one of one row.
            shape = (out_channels, in_channels // group, *[1] * (self.rank == 1), *self.kernel_size)
            if self.rank == 1 and isinstance(weight_init, Tensor) and weight_init.ndim == 3:
                weight_init = weight_init.expand_dims(2)
            self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, has_bias, dtype)
        self.pad_mode, self.padding, self.group, self.has_bias = pad_mode, padding, group, has_bias

    def construct(self, x: Tensor) -> Tensor:
        weight = shapes.squeeze(self.weight, axis=2) if self.rank == 1 else self.weight
        return self.function(x, weight, self.bias, self.stride, self.pad_mode, self.padding, self.dilation, self.group)

    def extend_repr(self) -> str:
        channels = f"input_channels={self.in_channels}, output_channels={self.out_channels}"
        return f"{channels}, kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class Conv1d(_Convolution):
    rank, layout, function = 1, "NCW", windows.conv1d


class Conv2d(_Convolution):
    rank, layout, function = 2, "NCHW", windows.conv2d


class Conv3d(_Convolution):
    rank, layout, function = 3, "NCDHW", windows.conv3d
