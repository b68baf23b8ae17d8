"""Padding layers. Their widths start from the last axis, except those of `Pad`."""

from typing import Any, ClassVar

import numpy as np

from ...ir.errors import ArgumentTypeError
from ..ops.arguments import as_ints, one_of, require
from ..ops.shape import slices
from ..tensor import Tensor
from .layer import Layer


class Pad(Layer):
    paddings: Any
    mode: str = "CONSTANT"

    def __post_init__(self) -> None:
        if not isinstance(self.paddings, tuple | list) or any(np.shape(pair) != (2,) for pair in self.paddings):
            raise ArgumentTypeError(f"needs a pair of widths for each axis, but got {self.paddings!r}.")
        require(len(self.paddings) <= 4, f"widths for at most 4 axes, but got {len(self.paddings)} pairs")
        self.mode = one_of(self.mode, ("constant", "reflect", "symmetric"), "mode").upper()

    def construct(self, x: Tensor) -> Tensor:
        if self.mode == "CONSTANT":
            return slices.pad_with_zeros(x, paddings=self.paddings)
        return slices.mirror_pad(x, self.paddings, mode=self.mode)


class _Pad(Layer):
    rank: ClassVar[int]
    mode, value = "constant", 0
    padding: Any

    def __post_init__(self) -> None:
        widths = as_ints(self.padding, "padding")
        self.padding = widths if isinstance(self.padding, tuple | list) else widths * 2 * self.rank
        require(len(self.padding) in range(2, 2 * self.rank + 1, 2), f"up to {self.rank} pairs of widths, not {widths}")

    def construct(self, x: Tensor) -> Tensor:
        return slices.pad(x, self.padding, self.mode, self.value)


class ConstantPad1d(_Pad):
    rank = 1
    padding: Any
    value: Any


class ConstantPad2d(ConstantPad1d):
    rank = 2


class ConstantPad3d(ConstantPad1d):
    rank = 3


class ZeroPad1d(_Pad):
    rank = 1


class ZeroPad2d(_Pad):
    rank = 2


class ZeroPad3d(_Pad):
    rank = 3


class ReflectionPad1d(_Pad):
    rank, mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    rank, mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    rank, mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    rank, mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    rank, mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    rank, mode = 3, "replicate"
