"""Changes of an image's kind, layout and range of values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError
from ..transforms import arguments
from ..transforms.arrays import TypeCast
from ..transforms.base import DataError, Transform, is_pil
from .images import Image, ImageTransform, channels_of, checked, opencv, through_opencv
from .options import ConvertMode


def channels_first(array: np.ndarray) -> np.ndarray:
    if array.ndim != 3:
        raise DataError(f"needs one image of shape (H, W) or (H, W, C), but got {array.shape}.")
    planes = array.transpose(2, 0, 1)
    if array.dtype != np.uint8 or len(planes) != 3:
        return np.ascontiguousarray(planes)
    result = np.empty(planes.shape, np.uint8)
    opencv().split(array, list(result))  # five times as fast as NumPy's copy
    return result


class HWC2CHW(ImageTransform):
    """Moves the channels to the front. An image of shape (H, W) stays as it is."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        return image if image.ndim == 2 else channels_first(image)


class ToTensor(ImageTransform):
    """Divides by 255, and gives the shape (C, H, W)."""

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = arguments.numeric_dtype("output_type", output_type)

    def apply(self, image: np.ndarray) -> np.ndarray:
        precision = np.float64 if self.output_type == np.float64 else np.float32
        scaled = np.divide(channels_first(np.atleast_3d(image)), 255, dtype=precision)
        return scaled.astype(self.output_type, copy=False)


class ToType(TypeCast):
    """Casts to a numeric type."""


class ToNumpy(Transform):
    """Turns a PIL image into an array."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        return image


class ToPIL(ImageTransform):
    """Turns an array of shape (H, W) or (H, W, C) into a PIL image."""

    needs_pil = in_python = True

    def convert(self, value: Any) -> Image:
        return checked(value)

    def apply(self, image: Image) -> Image:
        import PIL.Image

        if is_pil(image):
            return image
        if image.ndim > 3 or channels_of(image) > 4:
            raise DataError(f"needs the shape (H, W) or (H, W, C) with at most 4 channels, but got {image.shape}.")
        if image.ndim == 3 and channels_of(image) == 1:
            image = image[..., 0]
        try:
            return PIL.Image.fromarray(image.copy())  # Pillow would share the memory of a grey or RGBA image
        except TypeError:
            raise ArgumentTypeError(
                f"cannot make a PIL image of {image.dtype.name} {image.shape}.", "Cast it to uint8."
            ) from None


class Rescale(Transform):
    """Computes `image * rescale + shift` as float32."""

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale = arguments.number("rescale", rescale)
        self.shift = arguments.number("shift", shift)

    def apply(self, image: np.ndarray) -> np.ndarray:
        if image.dtype.kind not in "biuf":
            raise DataError(f"needs numbers, but got an array of {image.dtype.name}.")
        result = image.astype(np.float32, order="C")
        result *= np.float32(self.rescale)
        if self.shift:
            result += np.float32(self.shift)
        return result


class Normalize(ImageTransform):
    """Computes `(image - mean) / std` for each channel, as float32. One mean and one std serve all channels."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        self.mean = [arguments.number("mean", value) for value in arguments.sequence("mean", mean)]
        self.std = [arguments.positive("std", value) for value in arguments.sequence("std", std)]
        if len(self.mean) != len(self.std) or not self.mean:
            raise ArgumentError(f"needs a std for each mean, but got {len(self.std)} for {len(self.mean)}.")
        self.is_hwc = is_hwc

    def fused(self, following: Any) -> Transform | None:
        if type(self) is Normalize and self.is_hwc and type(following) is HWC2CHW:
            return _NormalizePlanes(self)
        return None

    def check_channels(self, image: np.ndarray, is_hwc: bool) -> None:
        channels = 1 if image.ndim == 2 else image.shape[-1 if is_hwc else -3]
        if len(self.mean) not in (1, channels):
            hint = "After ToTensor or HWC2CHW, pass is_hwc=False." if is_hwc and image.ndim > 2 else ""
            raise DataError(
                f"has {len(self.mean)} means, but an image of shape {image.shape} has {channels} channels.", hint
            )

    def apply(self, image: np.ndarray) -> np.ndarray:
        self.check_channels(image, self.is_hwc)
        mean, std = np.array([self.mean, self.std], np.float32)
        result = image.astype(np.float32, order="C")
        if len(mean) == 1:
            view = result
        elif self.is_hwc:
            # NumPy is slow over a short last axis, so a whole row of pixels is one axis.
            view = result.reshape(-1, image.shape[-2] * len(mean))
            mean, std = np.tile([mean, std], image.shape[-2])
        else:
            view, mean, std = result, mean[:, None, None], std[:, None, None]
        view -= mean
        view /= std
        return result


class _NormalizePlanes(ImageTransform):
    """Normalize and HWC2CHW in the other order, which moves bytes rather than floats."""

    name = "Normalize"

    def __init__(self, normalize: Normalize) -> None:
        self.normalize = Normalize(normalize.mean, normalize.std, is_hwc=False)

    def apply(self, image: np.ndarray) -> np.ndarray:
        self.normalize.check_channels(image, is_hwc=True)
        return self.normalize.apply(image if image.ndim == 2 else channels_first(image))


class NormalizePad(Normalize):
    """Normalizes, and adds a channel of zeros."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32", is_hwc: bool = True
    ) -> None:
        super().__init__(mean, std, is_hwc)
        if dtype not in ("float32", "float16"):
            raise ArgumentError(f'needs "float32" or "float16" for `dtype`, but got {dtype!r}.')
        self.dtype = dtype

    def apply(self, image: np.ndarray) -> np.ndarray:
        axis = -1 if self.is_hwc else -3
        result = super().apply(np.expand_dims(image, axis) if image.ndim == 2 else image)
        return np.concatenate([result, np.zeros_like(result.take([0], axis))], axis, dtype=self.dtype)


class LinearTransformation(ImageTransform):
    """Flattens an image, subtracts a vector, multiplies by a matrix, and restores the shape."""

    in_python = True

    def __init__(self, transformation_matrix: np.ndarray, mean_vector: np.ndarray) -> None:
        self.transformation_matrix, self.mean_vector = np.asarray(transformation_matrix), np.asarray(mean_vector)
        shape, size = self.transformation_matrix.shape, self.mean_vector.size
        if shape != (size, size):
            raise ArgumentError(f"needs a matrix of shape {(size, size)} for {size} means, but got {shape}.")

    def apply(self, image: np.ndarray) -> np.ndarray:
        if image.size != self.mean_vector.size:
            raise DataError(f"needs an image of {self.mean_vector.size} values, but got the shape {image.shape}.")
        return ((image.ravel() - self.mean_vector.ravel()) @ self.transformation_matrix).reshape(image.shape)


class ConvertColor(ImageTransform):
    """Converts between RGB, BGR and grey, with or without alpha."""

    def __init__(self, convert_mode: ConvertMode) -> None:
        self.convert_mode = arguments.member("convert_mode", convert_mode, ConvertMode)

    def apply(self, image: np.ndarray) -> np.ndarray:
        result = through_opencv(opencv().cvtColor, image, int(self.convert_mode))
        return result[..., 0] if channels_of(result) == 1 and result.ndim > 2 else result


class _ColorSpace(ImageTransform):
    """Converts each pixel of an image, or of a batch, whose values lie between 0 and 1."""

    in_python = True

    def __init__(self, is_hwc: bool = False) -> None:
        self.is_hwc = is_hwc

    def apply(self, image: np.ndarray) -> np.ndarray:
        axis = -1 if self.is_hwc else -3
        if image.ndim < 3 or image.shape[axis] != 3:
            raise DataError(f"needs three channels with is_hwc={self.is_hwc}, but got the shape {image.shape}.")
        return np.stack(self.convert_planes(*np.moveaxis(image.astype(np.float64), axis, 0)), axis)

    def convert_planes(self, *planes: np.ndarray) -> Sequence[np.ndarray]:
        raise NotImplementedError


class RgbToHsv(_ColorSpace):
    """Converts RGB to hue, saturation and value."""

    def convert_planes(self, *planes: np.ndarray) -> Sequence[np.ndarray]:
        red, green, blue = planes
        value = np.max(planes, axis=0)
        chroma = value - np.min(planes, axis=0)
        sixths = [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
        hue = np.select([red == value, green == value], *sixths) / np.where(chroma, 6 * chroma, 1) % 1
        return hue, chroma / np.where(value, value, 1), value


class HsvToRgb(_ColorSpace):
    """Converts hue, saturation and value to RGB."""

    def convert_planes(self, *planes: np.ndarray) -> Sequence[np.ndarray]:
        hue, saturation, value = planes
        phases = [(offset + 6 * hue) % 6 for offset in (5, 3, 1)]
        return [value * (1 - saturation * np.minimum(phase, 4 - phase).clip(0, 1)) for phase in phases]
