"""Pooling layers."""

from typing import Any

from ..cell import Cell
from ..ops import windows
from ..ops.arguments import only_default, per_axis
from ..origins import blaming
from ..tensor import Tensor

__all__ = ["AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d", "MaxPool1d", "MaxPool2d"]


class _Pool(Cell):
    rank: int

    def __init__(
        self, kernel_size: Any, stride: Any, pad_mode: str, padding: Any, ceil_mode: bool, **fixed: Any
    ) -> None:
        super().__init__()
        with blaming(type(self).__name__):
            only_default(**fixed)
            windows.explicit_padding(pad_mode, padding, self.rank)
            per_axis(stride, self.rank, "stride")
            self.kernel_size, self.stride = kernel_size, stride
            self._window()
        self.pad_mode, self.padding, self.ceil_mode = pad_mode, padding, ceil_mode

    def _window(self) -> tuple[int, ...]:
        return per_axis(self.kernel_size, self.rank, "kernel_size")

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class MaxPool2d(_Pool):
    rank = 2

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        fixed = {"return_indices": (return_indices, False), "data_format": (data_format, "NCHW")}
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, **fixed)
        self.dilation = dilation

    def construct(self, x: Tensor) -> Tensor:
        return windows.max_pool(
            x, self._window(), self.stride, self.pad_mode, self.padding, self.dilation, self.ceil_mode
        )


class MaxPool1d(MaxPool2d):
    rank = 1


class AvgPool2d(_Pool):
    rank = 2

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, data_format=(data_format, "NCHW"))
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def construct(self, x: Tensor) -> Tensor:
        geometry = self._window(), self.stride, self.pad_mode, self.padding, self.ceil_mode
        return windows.avg_pool(x, *geometry, self.count_include_pad, self.divisor_override)


class AvgPool1d(AvgPool2d):
    rank = 1


class AdaptiveAvgPool2d(Cell):
    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size

    def construct(self, x: Tensor) -> Tensor:
        return windows.adaptive_avg_pool2d(x, self.output_size)
