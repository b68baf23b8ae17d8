"""Layers that resize, rearrange and compare images."""

import math
from typing import Any

import numpy as np

from ..ops.arguments import need_rank, need_shape, positive, require
from ..ops.arithmetic import log, square
from ..ops.nn import windows
from ..ops.nn.activations import relu
from ..ops.shape import shapes, slices
from ..ops.vision import patches, resizing
from ..origins import blaming
from ..tensor import Tensor, constant
from .layer import Applied, Layer, check_rank


class Upsample(Applied):
    function = resizing.interpolate
    size: Any = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: Any = None
    recompute_scale_factor: Any = None


class PixelShuffle(Applied):
    function = patches.pixel_shuffle
    upscale_factor: int


class PixelUnshuffle(Applied):
    function = patches.pixel_unshuffle
    downscale_factor: int


class ChannelShuffle(Applied):
    function = patches.channel_shuffle
    groups: int


class Unfold(Layer):
    """Its sizes are in the order (1, rows, columns, 1), though images are NCHW."""

    ksizes: Any
    strides: Any
    rates: Any
    padding: str = "valid"

    def __post_init__(self) -> None:
        for each in (self.ksizes, self.strides, self.rates):
            require(len(each) == 4 and each[0] == each[3] == 1, f"sizes such as (1, rows, columns, 1), but got {each}")

    def construct(self, x: Tensor) -> Tensor:
        sizes = ((1, 1, *each[1:3]) for each in (self.ksizes, self.strides, self.rates))
        return patches.extract_image_patches(x, *sizes, self.padding)


class CentralCrop(Layer):
    central_fraction: float

    def __post_init__(self) -> None:
        require(0 < self.central_fraction <= 1, f"a fraction above 0 and up to 1, but got {self.central_fraction}")

    def construct(self, image: Tensor) -> Tensor:
        height, width = check_rank(self, image, 3, 4).shape[-2:]
        top, left = (int((size - size * self.central_fraction) / 2) for size in (height, width))
        return image[..., top : height - top, left : width - left]


class ImageGradients(Layer):
    def construct(self, images: Tensor) -> tuple[Tensor, Tensor]:
        x = check_rank(self, images, 4)
        return slices.pad(x[:, :, 1:] - x[:, :, :-1], (0, 0, 0, 1)), slices.pad(x[..., 1:] - x[..., :-1], (0, 1))


class _Comparison(Layer):
    """Gives one number for each pair of images, whose values span `max_val`."""

    max_val: float = 1.0

    def _scaled(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        with blaming(type(self).__name__):
            require(self.max_val > 0, f"a positive max_val, but got {self.max_val}")
            need_rank(first, 4)
            need_shape(second, first.shape, "a second image")
        return first.float() / self.max_val, second.float() / self.max_val


class PSNR(_Comparison):
    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        x, y = self._scaled(img1, img2)
        return log(square(x - y).mean((1, 2, 3))) * (-10 / math.log(10))


class SSIM(_Comparison):
    max_val: float = 1.0
    filter_size: int = 11
    filter_sigma: float = 1.5
    k1: float = 0.01
    k2: float = 0.03

    def _blurred(self, x: Tensor) -> Tensor:
        offsets = np.arange(positive(self.filter_size, "filter_size")) - (self.filter_size - 1) / 2
        bell = np.exp(-0.5 * (offsets / self.filter_sigma) ** 2)
        window = constant(np.outer(bell, bell) / bell.sum() ** 2, x.dtype.numpy)
        return windows.conv2d(x, shapes.tile(window, (x.shape[1], 1, 1, 1)), groups=x.shape[1])

    def _similarities(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """For each channel: the whole index, and its part for contrast and structure."""
        mean_x, mean_y = self._blurred(x), self._blurred(y)
        product, squares = 2 * mean_x * mean_y, square(mean_x) + square(mean_y)
        luminance = (product + self.k1**2) / (squares + self.k1**2)
        covariance, variances = self._blurred(2 * x * y) - product, self._blurred(square(x) + square(y)) - squares
        structure = (covariance + self.k2**2) / (variances + self.k2**2)
        return (luminance * structure).mean((2, 3)), structure.mean((2, 3))

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        return self._similarities(*self._scaled(img1, img2))[0].mean(1)


class MSSSIM(SSIM):
    max_val: float = 1.0
    power_factors: Any = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
    filter_size: int = 11
    filter_sigma: float = 1.5
    k1: float = 0.01
    k2: float = 0.03

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        (x, y), total = self._scaled(img1, img2), 1
        for power in self.power_factors[:-1]:
            total = total * relu(self._similarities(x, y)[1]) ** power
            x, y = (windows.avg_pool(each, (2, 2), 2, "valid") for each in (x, y))
        return (total * relu(self._similarities(x, y)[0]) ** self.power_factors[-1]).mean(1)
