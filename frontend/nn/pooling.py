"""Pooling layers."""

import math
from typing import Any, ClassVar

from ..ops.arguments import per_axis
from ..ops.nn import pools, windows
from ..ops.nn.channels import channels_first, in_format, is_channels_last, on_batch
from ..ops.random import sampling
from ..tensor import Tensor
from ..trees import map_leaves
from .layer import Applied, Layer, operator_attribute


class _Pool(Layer):
    rank: ClassVar[int]
    kernel_size: Any
    stride: Any
    pad_mode: str
    padding: Any
    data_format: str

    def __post_init__(self) -> None:
        windows.explicit_padding(self.pad_mode, self.padding, self.rank)
        per_axis(self.stride, self.rank, "stride")
        is_channels_last(self.data_format)
        self._window()
        self.pad_mode, self.format = self.pad_mode.upper(), self.data_format

    def _window(self) -> tuple[int, ...]:
        return per_axis(self.kernel_size, self.rank, "kernel_size")

    def _pool(self, x: Tensor, function: Any, *options: Any) -> Any:
        def pool(batch: Tensor) -> Any:
            geometry = self._window(), self.stride, self.pad_mode, self.padding
            result = function(channels_first(batch, self.data_format), *geometry, *options)
            return map_leaves(lambda each: in_format(each, self.data_format), result)

        return on_batch(pool, x, self.rank)


class _MaxPool(_Pool):
    kernel_size: Any = 1
    stride: Any = 1
    pad_mode: str = "valid"
    padding: Any = 0
    dilation: Any = 1
    return_indices: bool = False
    ceil_mode: bool = False
    data_format: str = "NCHW"

    def construct(self, x: Tensor) -> Any:
        function = pools.max_pool_with_indices if self.return_indices else windows.max_pool
        return self._pool(x, function, self.dilation, self.ceil_mode)


class MaxPool1d(_MaxPool):
    rank = 1


class MaxPool2d(_MaxPool):
    rank = 2
    max_pool = operator_attribute("MaxPool", "kernel_size", "stride", "pad_mode", "data_format")


class MaxPool3d(_MaxPool):
    rank = 3


class _AvgPool(_Pool):
    kernel_size: Any = 1
    stride: Any = 1
    pad_mode: str = "valid"
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None
    data_format: str = "NCHW"

    def construct(self, x: Tensor) -> Tensor:
        counts_all = self.rank == 3 and self.pad_mode == "SAME" and self.count_include_pad  # as in MindSpore
        divisor = self.divisor_override or counts_all * math.prod(self._window())
        return self._pool(x, windows.avg_pool, self.ceil_mode, self.count_include_pad, divisor)


class AvgPool1d(_AvgPool):
    rank = 1


class AvgPool2d(_AvgPool):
    rank = 2
    avg_pool = operator_attribute("AvgPool", "kernel_size", "stride", "pad_mode", "data_format")


class AvgPool3d(_AvgPool):
    rank = 3


class AdaptiveAvgPool1d(Applied):
    function = windows.adaptive_avg_pool1d
    output_size: Any


class AdaptiveAvgPool2d(AdaptiveAvgPool1d):
    function = windows.adaptive_avg_pool2d


class AdaptiveAvgPool3d(AdaptiveAvgPool1d):
    function = windows.adaptive_avg_pool3d


class AdaptiveMaxPool1d(Applied):
    function = pools.adaptive_max_pool1d
    output_size: Any
    return_indices: bool = False


class AdaptiveMaxPool2d(AdaptiveMaxPool1d):
    function = pools.adaptive_max_pool2d


class AdaptiveMaxPool3d(AdaptiveMaxPool1d):
    function = pools.adaptive_max_pool3d


class LPPool1d(Applied):
    function = pools.lp_pool1d
    norm_type: float
    kernel_size: Any
    stride: Any = None
    ceil_mode: bool = False


class LPPool2d(LPPool1d):
    function = pools.lp_pool2d


class FractionalMaxPool2d(Applied):
    function = sampling.fractional_max_pool2d
    kernel_size: Any
    output_size: Any = None
    output_ratio: Any = None
    return_indices: bool = False
    _random_samples: Any = None


class FractionalMaxPool3d(FractionalMaxPool2d):
    function = sampling.fractional_max_pool3d


class MaxUnpool1d(Layer):
    function = pools.max_unpool1d
    kernel_size: Any
    stride: Any = None
    padding: Any = 0

    def construct(self, x: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        return self.function(x, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool2d(MaxUnpool1d):
    function = pools.max_unpool2d


class MaxUnpool3d(MaxUnpool1d):
    function = pools.max_unpool3d
