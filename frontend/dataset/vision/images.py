"""The two kinds of image, and the base classes of their transforms.

An array has the axes (H, W) or (..., H, W, C), and OpenCV resamples it. Pillow resamples a PIL image. The two libraries
give different pixels, so a function that takes both kinds has a branch for each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.errors import ArgumentTypeError, CellcError
from ...origins import blaming
from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError, Transform, is_pil, packed

Image = Any  # an array or a PIL image
Effect = Callable[[Image], Image]


def opencv() -> Any:
    """Imports OpenCV. Its thread pool needs no setting: it serves one caller at a time, and only for large images."""
    import cv2

    return cv2


def checked(image: Any) -> Image:
    if is_pil(image):
        return image
    if not isinstance(image, np.ndarray):
        raise ArgumentTypeError(f"needs a NumPy array or a PIL image, but got a {type(image).__name__}.")
    if image.ndim < 2 or image.dtype.kind not in "biuf" or not image.size:
        hint = "If it is an encoded file, put Decode() first." if image.ndim < 2 else ""
        raise DataError(f"needs an image, but got an array of {image.dtype.name} with the shape {image.shape}.", hint)
    return image


def size_of(image: Image) -> tuple[int, int]:
    if is_pil(image):
        return image.height, image.width
    return image.shape if image.ndim == 2 else image.shape[-3:-1]


def channels_of(image: Image) -> int:
    if is_pil(image):
        return len(image.getbands())
    return 1 if image.ndim == 2 else image.shape[-1]


def get_image_size(image: Image) -> list[int]:
    """Returns [height, width]."""
    with blaming("get_image_size"):
        return list(size_of(checked(image)))


def get_image_num_channels(image: Image) -> int:
    with blaming("get_image_num_channels"):
        return channels_of(checked(image))


def through_opencv(function: Callable[..., np.ndarray], array: np.ndarray, *options: Any, **named: Any) -> np.ndarray:
    """Calls a function of OpenCV on each image of `array`, whatever its channels and dtype."""
    if array.ndim > 3:
        return np.stack([through_opencv(function, image, *options, **named) for image in array])
    if channels_of(array) > 4:
        groups = np.split(array, range(4, array.shape[-1], 4), axis=-1)
        return np.concatenate([through_opencv(function, group, *options, **named) for group in groups], axis=-1)
    if array.dtype.char not in "BHhfd":
        exact = through_opencv(function, array.astype(np.float64), *options, **named)
        return saturated(exact, array.dtype)
    try:
        result = function(array, *options, **named)
    except opencv().error as error:
        reason = " ".join(error.err.replace(">", "").split())
        raise DataError(f"cannot work on {array.dtype.name} of shape {array.shape}. OpenCV says: {reason}") from None
    return result[..., None] if result.ndim < array.ndim else result


def saturated(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Casts to the nearest value that `dtype` holds."""
    if dtype.kind in "iu":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


class ImageTransform(Transform):
    """A transform of an image. Unless it `keeps_pil` or `needs_pil`, it gets a PIL image as an array."""

    keeps_pil = False

    def convert(self, value: Any) -> Image:
        if is_pil(checked(value)):
            return value if self.keeps_pil or self.needs_pil else np.asarray(value)
        if self.needs_pil:
            raise ArgumentTypeError("needs a PIL image, but got an array.", "Put ToPIL() or Decode(to_pil=True) first.")
        return value

    def run(self, *images: Image) -> Any:
        try:
            return self.apply(*images)
        except (OSError, ValueError, NotImplementedError) as error:
            if isinstance(error, CellcError) or not is_pil(images[0]):
                raise
            raise DataError(f"cannot work on a PIL image of mode {images[0].mode}. Pillow says: {error}") from None


class RandomTransform(ImageTransform):
    """Draws one effect, and applies it to each column, such as an image and its mask."""

    columns = None

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        raise NotImplementedError

    def apply(self, *images: Image) -> Any:
        sizes = [size_of(image) for image in images]
        if len(set(sizes)) > 1:
            raise DataError(f"needs images of one size, but got {sizes}.")
        effect = self.draw(generator(), images[0])
        return packed([effect(image) for image in images])


def variant(transform: type[ImageTransform], module: str, *, for_pil: bool) -> Any:
    """Derives a class for one kind of image, as MindSpore 1.x had them."""
    kinds = dict.fromkeys(("keeps_pil", "needs_pil", "in_python"), for_pil)
    return type(transform.__name__, (transform,), {**kinds, "__doc__": transform.__doc__, "__module__": module})


def unchanged(image: Image) -> Image:
    return image


class Sometimes(RandomTransform):
    """Applies its `effect` with the probability `prob`."""

    effect: Callable[..., Image]

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = arguments.probability(prob)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return self.effect if random.random() < self.prob else unchanged
