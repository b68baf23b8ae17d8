"""Transforms that overwrite a rectangle. They work on a copy, so their option `inplace` has no effect."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError
from .geometry import checked_window, crop
from .images import ImageTransform, saturated


def _levels(value: Any) -> np.ndarray:
    levels = [value] if isinstance(value, Real) else arguments.sequence("value", value, 1, 3)
    return np.array([arguments.number("value", level, 0, 255) for level in levels])


def _check_channels(image: np.ndarray, axis: int, count: int = 1) -> None:
    if image.ndim != 3 or count not in (1, image.shape[axis]):
        channels = "C" if count == 1 else count
        layout = f"({channels}, H, W)" if axis == 0 else f"(H, W, {channels})"
        raise DataError(f"needs an image of shape {layout}, but got {image.shape}.")


class Erase(ImageTransform):
    """Fills a rectangle with `value`."""

    def __init__(self, top: int, left: int, height: int, width: int, value: Any = 0.0, inplace: bool = False) -> None:
        self.window = checked_window(top, left, height, width)
        self.value = _levels(value)
        self.inplace = inplace

    def apply(self, image: np.ndarray) -> np.ndarray:
        _check_channels(image, -1, len(self.value))
        result = image.copy()
        crop(result, self.window)[...] = saturated(self.value, image.dtype)
        return result


class CutOut(ImageTransform):
    """Fills random squares with zeros. A square may lie partly or wholly outside the image."""

    def __init__(self, length: int, num_patches: int = 1, is_hwc: bool = True) -> None:
        self.length = arguments.integer("length", length, 1)
        self.num_patches = arguments.integer("num_patches", num_patches, 1)
        self.is_hwc = is_hwc

    def apply(self, image: np.ndarray) -> np.ndarray:
        _check_channels(image, -1 if self.is_hwc else 0)
        result = image.copy()
        pixels = result if self.is_hwc else result.transpose(1, 2, 0)
        if self.length > min(pixels.shape[:2]):
            raise DataError(
                f"cannot fit a square of {self.length} into the shape {image.shape} with is_hwc={self.is_hwc}."
            )
        for top, left in generator().integers(-self.length, pixels.shape[:2], (self.num_patches, 2), endpoint=True):
            pixels[max(top, 0) : top + self.length, max(left, 0) : left + self.length] = 0
        return result


class RandomErasing(ImageTransform):
    """With the probability `prob`, fills a rectangle of a (C, H, W) image with `value`, or "random" noise."""

    in_python = True

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        max_attempts: int = 10,
    ) -> None:
        self.prob = arguments.probability(prob)
        self.scale = arguments.interval("scale", scale, 0)
        self.ratio = arguments.interval("ratio", ratio)
        arguments.positive("ratio", self.ratio[0])
        self.value = value if isinstance(value, str) and value == "random" else _levels(value)
        self.inplace = inplace
        self.max_attempts = arguments.integer("max_attempts", max_attempts, 1)

    def apply(self, image: np.ndarray) -> np.ndarray:
        _check_channels(image, 0, 1 if isinstance(self.value, str) else len(self.value))
        random = generator()
        if random.random() >= self.prob:
            return image
        _, rows, columns = image.shape
        for _ in range(self.max_attempts):
            area, ratio = rows * columns * random.uniform(*self.scale), random.uniform(*self.ratio)
            width = round(math.sqrt(area * ratio))
            height = round(width / ratio)
            if height < rows and width < columns:
                top, left = random.integers([rows - height, columns - width], endpoint=True)
                result = image.copy()
                patch = result[:, top : top + height, left : left + width]
                patch[...] = (
                    random.normal(size=patch.shape) if isinstance(self.value, str) else self.value[:, None, None]
                )
                return result
        return image
