"""Changes of brightness, contrast, color and sharpness."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError
from ..transforms import arguments
from ..transforms.base import DataError, is_pil
from . import options
from .images import (
    Effect,
    Image,
    ImageTransform,
    RandomTransform,
    Sometimes,
    channels_of,
    opencv,
    saturated,
    through_opencv,
)

_LEVELS = np.arange(256)


def _rgb(array: np.ndarray) -> np.ndarray:
    if array.ndim != 3 or array.shape[-1] != 3:
        raise DataError(f"needs an RGB image of shape (H, W, 3), but got {array.shape}.")
    return array


def _bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.uint8:
        raise DataError(f"needs an image of uint8, but got {array.dtype.name}.")
    return array


def _enhance(kind: str, image: Image, factor: float) -> Image:
    import PIL.ImageEnhance

    return getattr(PIL.ImageEnhance, kind)(image).enhance(factor)


def _blend(array: np.ndarray, base: np.ndarray, factor: float) -> np.ndarray:
    """Returns `base` for a factor of 0, and `array` for 1."""
    if array.dtype.char in "BHhfd" and array.ndim <= 3 and channels_of(array) <= 4:
        return opencv().addWeighted(array, factor, base, 1 - factor, 0).reshape(array.shape)
    return saturated(array * factor + base * (1 - factor), array.dtype)


def _map_levels(array: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Applies a function to each value. For bytes, it is computed once for each level."""
    if array.dtype == np.uint8:
        return through_opencv(opencv().LUT, array, saturated(function(_LEVELS), array.dtype))
    return saturated(function(array), array.dtype)


def _grey(array: np.ndarray) -> np.ndarray:
    return through_opencv(opencv().cvtColor, _rgb(array), opencv().COLOR_RGB2GRAY)


def adjust_brightness(image: Image, factor: float) -> Image:
    if is_pil(image):
        return _enhance("Brightness", image, factor)
    return _map_levels(image, lambda levels: levels * factor)


def adjust_contrast(image: Image, factor: float) -> Image:
    if is_pil(image):
        return _enhance("Contrast", image, factor)
    mean = opencv().mean(_grey(image))[0]
    return _map_levels(image, lambda levels: levels * factor + mean * (1 - factor))


def adjust_saturation(image: Image, factor: float) -> Image:
    if is_pil(image):
        return _enhance("Color", image, factor)
    return _blend(image, through_opencv(opencv().cvtColor, _grey(image), opencv().COLOR_GRAY2RGB), factor)


def adjust_hue(image: Image, turn: float) -> Image:
    """Turns the hue by a fraction of the color circle."""
    turned = (_LEVELS + int(turn * 255)) % 256
    if is_pil(image):
        if channels_of(image) < 3 and image.mode != "P":
            return image
        return image.convert("HSV").point([*turned.tolist(), *range(256), *range(256)]).convert(image.mode)
    cv2 = opencv()
    hsv = through_opencv(cv2.cvtColor, _rgb(image), cv2.COLOR_RGB2HSV_FULL)
    if image.dtype == np.uint8:
        hsv = cv2.LUT(hsv, np.dstack([turned, _LEVELS, _LEVELS]).astype(np.uint8))
    else:
        hsv[..., 0] = (hsv[..., 0] + turn * 360) % 360
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def adjust_sharpness(image: Image, factor: float) -> Image:
    if is_pil(image):
        return _enhance("Sharpness", image, factor)
    if image.ndim > 3:
        return np.stack([adjust_sharpness(one, factor) for one in image])
    kernel = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
    smooth = through_opencv(opencv().filter2D, image, -1, kernel)
    smooth[[0, -1]], smooth[:, [0, -1]] = image[[0, -1]], image[:, [0, -1]]
    return _blend(image, smooth, factor)


def _per_channel(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    cv2 = opencv()
    return through_opencv(lambda image: cv2.merge([function(plane) for plane in cv2.split(image)]), _bytes(array))


def auto_contrast(image: Image, cutoff: float = 0.0, ignore: Sequence[int] = ()) -> Image:
    """Stretches each channel to the whole range, apart from `cutoff` percent of the pixels at either end."""
    if is_pil(image):
        import PIL.ImageOps

        return PIL.ImageOps.autocontrast(image, cutoff, ignore)

    def stretch(plane: np.ndarray) -> np.ndarray:
        counts = np.bincount(plane.ravel(), minlength=256)
        counts[list(ignore)] = 0
        cut = counts.sum() * int(cutoff) // 100
        low = np.searchsorted(counts.cumsum(), cut, side="right")
        high = 255 - np.searchsorted(counts[::-1].cumsum(), cut, side="right")
        if high <= low:
            return plane
        return _map_levels(plane, lambda levels: (levels - low) * 255 // (high - low))

    return _per_channel(stretch, image)


def equalize(image: Image) -> Image:
    if is_pil(image):
        import PIL.ImageOps

        return PIL.ImageOps.equalize(image)
    return _per_channel(opencv().equalizeHist, image)


def invert(image: Image) -> Image:
    if is_pil(image):
        import PIL.ImageOps

        return PIL.ImageOps.invert(image)
    return 255 - image


def posterize(array: np.ndarray, bits: int) -> np.ndarray:
    return _bytes(array) & np.uint8(256 - 2 ** (8 - bits))


def solarize(array: np.ndarray, low: float, high: float) -> np.ndarray:
    """Inverts the values from `low` to `high`, or all from `low` up if the two are equal."""
    if low == high:
        high = np.inf
    return _map_levels(array, lambda levels: np.where((low <= levels) & (levels <= high), 255 - levels, levels))


class AdjustBrightness(ImageTransform):
    """Multiplies the brightness by a factor."""

    keeps_pil = True

    def __init__(self, brightness_factor: float) -> None:
        self.brightness_factor = arguments.number("brightness_factor", brightness_factor, 0)

    def apply(self, image: Image) -> Image:
        return adjust_brightness(image, self.brightness_factor)


class AdjustContrast(ImageTransform):
    """Multiplies each pixel's distance from the mean grey by a factor."""

    keeps_pil = True

    def __init__(self, contrast_factor: float) -> None:
        self.contrast_factor = arguments.number("contrast_factor", contrast_factor, 0)

    def apply(self, image: Image) -> Image:
        return adjust_contrast(image, self.contrast_factor)


class AdjustSaturation(ImageTransform):
    """Multiplies each pixel's distance from its own grey by a factor."""

    keeps_pil = True

    def __init__(self, saturation_factor: float) -> None:
        self.saturation_factor = arguments.number("saturation_factor", saturation_factor, 0)

    def apply(self, image: Image) -> Image:
        return adjust_saturation(image, self.saturation_factor)


class AdjustHue(ImageTransform):
    """Turns the hue by a fraction of the color circle."""

    keeps_pil = True

    def __init__(self, hue_factor: float) -> None:
        self.hue_factor = arguments.number("hue_factor", hue_factor, -0.5, 0.5)

    def apply(self, image: Image) -> Image:
        return adjust_hue(image, self.hue_factor)


class AdjustSharpness(ImageTransform):
    """Blurs for a factor below 1, and sharpens for one above."""

    def __init__(self, sharpness_factor: float) -> None:
        self.sharpness_factor = arguments.number("sharpness_factor", sharpness_factor, 0)

    def apply(self, image: Image) -> Image:
        return adjust_sharpness(image, self.sharpness_factor)


class AdjustGamma(ImageTransform):
    """Computes `gain * image ** gamma`, on a scale where white is 1. For floats, the gain comes before the power."""

    keeps_pil = True

    def __init__(self, gamma: float, gain: float = 1) -> None:
        self.gamma = arguments.number("gamma", gamma, 0)
        self.gain = arguments.number("gain", gain)

    def _curve(self, levels: np.ndarray) -> np.ndarray:
        return np.floor(255.999 * self.gain * (levels / 255) ** self.gamma).clip(0, 255)

    def apply(self, image: Image) -> Image:
        if is_pil(image):
            tables = [_LEVELS if band == "A" else self._curve(_LEVELS) for band in image.getbands()]
            return image.point(np.concatenate(tables).astype(int).tolist())
        if image.dtype.kind == "f":
            return ((self.gain * image.astype(np.float32)) ** self.gamma).clip(0, 1)
        return _map_levels(image, self._curve)


def _ignored_levels(ignore: Any) -> list[int]:
    if ignore is None:
        return []
    levels = [ignore] if isinstance(ignore, Integral) else arguments.sequence("ignore", ignore)
    return [arguments.integer("ignore", level, 0, 255) for level in levels]


class AutoContrast(ImageTransform):
    """Stretches each channel to the whole range, apart from `cutoff` percent of the pixels at either end."""

    keeps_pil = True

    def __init__(self, cutoff: float = 0.0, ignore: Any = None) -> None:
        self.cutoff = arguments.number("cutoff", cutoff, 0, 50)
        self.ignore = _ignored_levels(ignore)

    def apply(self, image: Image) -> Image:
        return auto_contrast(image, self.cutoff, self.ignore)


class Equalize(ImageTransform):
    """Flattens the histogram of each channel."""

    keeps_pil = True
    apply = staticmethod(equalize)


class Invert(ImageTransform):
    """Computes `255 - image`."""

    keeps_pil = True
    apply = staticmethod(invert)


class Posterize(ImageTransform):
    """Keeps the highest bits of each value."""

    def __init__(self, bits: int) -> None:
        self.bits = arguments.integer("bits", bits, 0, 8)

    def apply(self, image: Image) -> Image:
        return posterize(image, self.bits)


class Solarize(ImageTransform):
    """Inverts the values in the range `threshold`, or those from one value up."""

    def __init__(self, threshold: Any) -> None:
        ends = (threshold, threshold) if isinstance(threshold, Real) else threshold
        self.threshold = arguments.interval("threshold", ends, 0, 255)

    def apply(self, image: Image) -> Image:
        return solarize(image, *self.threshold)


class GaussianBlur(ImageTransform):
    """Blurs with a Gaussian kernel. Its size and its sigma are (width, height), or one value for both."""

    def __init__(self, kernel_size: Any, sigma: Any = None) -> None:
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        if not all(size % 2 for size in self.kernel_size):
            raise ArgumentError(f"needs an odd `kernel_size`, but got {kernel_size!r}.")
        sigmas = [sigma or 0] * 2 if sigma is None or isinstance(sigma, Real) else arguments.sequence("sigma", sigma, 2)
        across, down = (arguments.number("sigma", value, 0) for value in sigmas)
        across = across or 0.15 * self.kernel_size[0] + 0.35
        self.sigma = across, down or across

    def apply(self, image: Image) -> Image:
        return through_opencv(opencv().GaussianBlur, image, self.kernel_size, self.sigma[0], sigmaY=self.sigma[1])


def _greyscale(image: Image, channels: int) -> Image:
    return image.convert("L").convert("L" if channels == 1 else "RGB")


class Grayscale(ImageTransform):
    """Makes a PIL image grey, with one channel or three."""

    needs_pil = in_python = True

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ArgumentError(f"needs 1 or 3 for `num_output_channels`, but got {num_output_channels!r}.")
        self.num_output_channels = num_output_channels

    def apply(self, image: Image) -> Image:
        return _greyscale(image, self.num_output_channels)


class RandomGrayscale(Sometimes):
    """Makes a PIL image grey with the probability `prob`."""

    needs_pil = in_python = True

    def __init__(self, prob: float = 0.1) -> None:
        super().__init__(prob)

    def effect(self, image: Image) -> Image:
        return _greyscale(image, 1 if image.mode == "L" else 3)


class RandomAdjustSharpness(Sometimes):
    """Applies AdjustSharpness with the probability `prob`."""

    def __init__(self, degree: float, prob: float = 0.5) -> None:
        super().__init__(prob)
        self.degree = arguments.number("degree", degree, 0)

    def effect(self, image: Image) -> Image:
        return adjust_sharpness(image, self.degree)


class RandomAutoContrast(Sometimes):
    """Applies AutoContrast with the probability `prob`."""

    def __init__(self, cutoff: float = 0.0, ignore: Any = None, prob: float = 0.5) -> None:
        super().__init__(prob)
        self.cutoff = arguments.number("cutoff", cutoff, 0, 50)
        self.ignore = _ignored_levels(ignore)

    def effect(self, image: Image) -> Image:
        return auto_contrast(image, self.cutoff, self.ignore)


class RandomEqualize(Sometimes):
    """Applies Equalize with the probability `prob`."""

    effect = staticmethod(equalize)


class RandomInvert(Sometimes):
    """Applies Invert with the probability `prob`."""

    effect = staticmethod(invert)


class RandomColor(RandomTransform):
    """Applies AdjustSaturation with a factor from the range `degrees`."""

    keeps_pil = True

    def __init__(self, degrees: Sequence[float] = (0.1, 1.9)) -> None:
        self.degrees = arguments.interval("degrees", degrees, 0)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return partial(adjust_saturation, factor=random.uniform(*self.degrees))


class RandomSharpness(RandomColor):
    """Applies AdjustSharpness with a factor from the range `degrees`."""

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return partial(adjust_sharpness, factor=random.uniform(*self.degrees))


def _factors(name: str, value: Any) -> arguments.Interval:
    low, high = options.around(name, value, center=1)
    return arguments.interval(name, (max(low, 0), high) if isinstance(value, Real) else value, 0)


class RandomColorAdjust(RandomTransform):
    """Adjusts brightness, contrast, saturation and hue by random amounts, in a random order."""

    keeps_pil = True

    def __init__(
        self, brightness: Any = (1, 1), contrast: Any = (1, 1), saturation: Any = (1, 1), hue: Any = (0, 0)
    ) -> None:
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        self.hue = arguments.interval("hue", options.around("hue", hue), -0.5, 0.5)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        scalings = {
            adjust_brightness: self.brightness,
            adjust_contrast: self.contrast,
            adjust_saturation: self.saturation,
        }
        steps: list[Any] = [(adjust, random.uniform(*ends)) for adjust, ends in scalings.items() if ends != (1, 1)]
        # The way through HSV and back rounds, and MindSpore takes it for a PIL image even if the hue stays.
        if self.hue != (0, 0) or is_pil(image):
            steps.append((adjust_hue, random.uniform(*self.hue)))
        random.shuffle(steps)

        def adjust_all(image: Image) -> Image:
            for adjust, amount in steps:
                image = adjust(image, amount)
            return image

        return adjust_all


class RandomPosterize(RandomTransform):
    """Applies Posterize with a number of bits from the range `bits`."""

    def __init__(self, bits: Any = (8, 8)) -> None:
        self.bits = arguments.pair("bits", (8, 8) if bits is None else bits)
        arguments.interval("bits", self.bits, 1, 8)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return partial(posterize, bits=int(random.integers(*self.bits, endpoint=True)))


class RandomSolarize(RandomTransform):
    """Applies Solarize to a random part of the range `threshold`."""

    def __init__(self, threshold: Sequence[int] = (0, 255)) -> None:
        self.threshold = arguments.pair("threshold", arguments.sequence("threshold", threshold), 0)
        arguments.interval("threshold", self.threshold, 0, 255)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        low, high = sorted(random.integers(*self.threshold, size=2, endpoint=True))
        return partial(solarize, low=low, high=high)


# The principal components of ImageNet's colors, one in each column, scaled by their eigenvalues.
_COMPONENTS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_COMPONENTS *= [55.46, 4.794, 1.148]


def _shift_colors(image: Image, shift: np.ndarray) -> Image:
    if is_pil(image):
        return image.convert("RGB").point((_LEVELS + shift[:, None]).clip(0, 255).astype(int).ravel().tolist())
    return saturated(_bytes(_rgb(image)) + shift, image.dtype)


class RandomLighting(RandomTransform):
    """Adds AlexNet's noise along the principal components of color."""

    keeps_pil = True

    def __init__(self, alpha: float = 0.05) -> None:
        self.alpha = arguments.number("alpha", alpha, 0)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return partial(_shift_colors, shift=_COMPONENTS @ random.normal(0, self.alpha, 3))
