"""The axes of a batch of images or sequences: the batch, which one sample may lack, and the channels."""

from collections.abc import Callable
from typing import Any

from ....ir.errors import ShapeError
from ...tensor import Tensor
from ...trees import map_leaves
from ..arguments import require
from ..shape.shapes import laid_along, transpose

_CHANNELS_LAST = {"NCW": False, "NCHW": False, "NCDHW": False, "NWC": True, "NHWC": True, "NDHWC": True}


def is_channels_last(data_format: str) -> bool:
    require(data_format in _CHANNELS_LAST, f"a data_format such as 'NCHW' or 'NHWC', but got {data_format!r}")
    return _CHANNELS_LAST[data_format]


def channels_first(x: Tensor, data_format: str = "NHWC") -> Tensor:
    return transpose(x, (0, -1, *range(1, x.ndim - 1))) if is_channels_last(data_format) and x.ndim > 2 else x


def in_format(x: Tensor, data_format: str = "NHWC") -> Tensor:
    """Undoes `channels_first`."""
    return transpose(x, (0, *range(2, x.ndim), 1)) if is_channels_last(data_format) and x.ndim > 2 else x


def on_batch(function: Callable[[Tensor], Any], x: Tensor, rank: int) -> Any:
    """For a function over `rank` spatial axes that also takes one sample alone."""
    if isinstance(x, Tensor) and x.ndim == rank + 1:
        return map_leaves(lambda each: each[0], function(x[None]))
    return function(x)


def class_axis(x: Tensor, dim: Any) -> Any:
    """Without a `dim`, PyTorch's old guess: a vector, or an image of three axes, has no batch."""
    return (0 if x.ndim in (0, 1, 3) else 1) if dim is None else dim


def per_channel(x: Tensor, values: Tensor) -> Tensor:
    """One value for each channel of x, shaped to broadcast against it."""
    if x.ndim < 2 or values.shape != x.shape[1:2]:
        raise ShapeError(f"needs one value for each channel of {x.ir_type}, but got {values.ir_type}.")
    return laid_along(values, 0, x.ndim - 1)


def affine(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    """By channel."""
    x = x if scale is None else x * per_channel(x, scale)
    return x if shift is None else x + per_channel(x, shift)
