"""Resizing, cropping, padding and flipping."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....ir.errors import ArgumentTypeError
from ..transforms import arguments
from ..transforms.base import DataError, is_pil, packed
from . import options
from .decoding import decode
from .images import (
    Effect,
    Image,
    ImageTransform,
    RandomTransform,
    Sometimes,
    channels_of,
    opencv,
    size_of,
    through_opencv,
)
from .options import Border, Color, Inter, Size, SliceMode

# The libraries' codes for each method.
_OPENCV = {Inter.NEAREST: 0, Inter.BILINEAR: 1, Inter.BICUBIC: 2, Inter.AREA: 3}
_PILLOW = {Inter.NEAREST: 0, Inter.ANTIALIAS: 1, Inter.BILINEAR: 2, Inter.BICUBIC: 3}
_OPENCV_BORDERS = {Border.CONSTANT: 0, Border.EDGE: 1, Border.SYMMETRIC: 2, Border.REFLECT: 4}


class CropBox(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def method_for(image: Image, method: Inter) -> int:
    """Returns the code of `method` in the library that resamples `image`."""
    codes, kind = (_PILLOW, "a PIL image") if is_pil(image) else (_OPENCV, "an array")
    if method not in codes:
        raise ArgumentTypeError(f"cannot resample {kind} with Inter.{method.name}.")
    return codes[method]


def color_for(image: Image, fill: Color) -> Any:
    """Returns an RGB color in the form that the image's library takes."""
    return fill[0] if is_pil(image) and channels_of(image) < 3 and image.mode != "P" else fill


def resized_size(image: Image, size: Size) -> tuple[int, int]:
    if not isinstance(size, int):
        return size
    height, width = size_of(image)
    return (size, size * width // height) if height < width else (size * height // width, size)


def resize(image: Image, size: Size, method: Inter) -> Image:
    height, width = resized_size(image, size)
    if is_pil(image):
        return image.resize((width, height), method_for(image, method))
    if method is Inter.PILCUBIC:
        return through_opencv(_resize_as_pillow, image, (height, width))
    return through_opencv(opencv().resize, image, (width, height), interpolation=method_for(image, method))


def _resize_as_pillow(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    import PIL.Image

    if array.dtype != np.uint8 or channels_of(array) != 3:
        raise DataError(f"needs RGB in uint8 for Inter.PILCUBIC, but got {array.dtype.name} of shape {array.shape}.")
    return np.asarray(resize(PIL.Image.fromarray(array), size, Inter.BICUBIC))


def crop(image: Image, window: CropBox) -> Image:
    top, left, height, width = window
    if is_pil(image):
        return image.crop((left, top, left + width, top + height))
    rows, columns = size_of(image)
    if top + height > rows or left + width > columns:
        raise DataError(f"cannot cut {height}x{width} at ({top}, {left}) from an image of {rows}x{columns}.")
    inside = slice(top, top + height), slice(left, left + width)
    return image[inside] if image.ndim == 2 else image[..., *inside, :]


def pad(image: Image, margins: Sequence[int], fill: Color = (0, 0, 0), mode: Border = Border.CONSTANT) -> Image:
    left, top, right, bottom = margins
    if not any(margins):
        return image
    if not is_pil(image):
        return through_opencv(
            opencv().copyMakeBorder, image, top, bottom, left, right, _OPENCV_BORDERS[mode], value=fill
        )
    import PIL.ImageOps

    padded = PIL.ImageOps.expand(image, (left, top, right, bottom), color_for(image, fill))
    if mode is not Border.CONSTANT:
        pixels = pad(np.asarray(image), margins, fill, mode)
        padded.frombytes((np.packbits(pixels, axis=1) if image.mode == "1" else pixels).tobytes())
    return padded


def center_crop(image: Image, size: tuple[int, int]) -> Image:
    spare_rows, spare_columns = (have - want for have, want in zip(size_of(image), size, strict=True))
    if is_pil(image):
        return crop(image, CropBox(round(spare_rows / 2), round(spare_columns / 2), *size))
    rows, columns = max(-spare_rows, 0), max(-spare_columns, 0)
    image = pad(image, (columns - columns // 2, rows - rows // 2, columns // 2, rows // 2))
    return crop(image, CropBox(max(spare_rows, 0) // 2, max(spare_columns, 0) // 2, *size))


def mirror(image: Image) -> Image:
    """Swaps left and right."""
    return image.transpose(0) if is_pil(image) else through_opencv(opencv().flip, image, 1)


def flip(image: Image) -> Image:
    """Swaps top and bottom."""
    return image.transpose(1) if is_pil(image) else through_opencv(opencv().flip, image, 0)


class Resize(ImageTransform):
    """Resizes to (height, width), or so that the shorter edge is `size` long."""

    keeps_pil = True

    def __init__(self, size: Any, interpolation: Inter = Inter.LINEAR) -> None:
        self.size = options.edge_or_size(size)
        self.interpolation = arguments.member("interpolation", interpolation, Inter)

    def apply(self, image: Image) -> Image:
        return resize(image, self.size, self.interpolation)


class RandomResize(RandomTransform):
    """Resizes with a method that is drawn at random."""

    def __init__(self, size: Any) -> None:
        self.size = options.edge_or_size(size)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return partial(resize, size=self.size, method=list(_OPENCV)[random.integers(len(_OPENCV))])


def checked_window(top: int, left: int, height: int, width: int) -> CropBox:
    corner = arguments.integer("top", top, 0), arguments.integer("left", left, 0)
    return CropBox(*corner, arguments.integer("height", height, 1), arguments.integer("width", width, 1))


class Crop(ImageTransform):
    """Cuts out the part whose corner is at `coordinates`, which are (top, left)."""

    def __init__(self, coordinates: Sequence[int], size: Any) -> None:
        self.coordinates = arguments.pair("coordinates", arguments.sequence("coordinates", coordinates), 0)
        self.size = arguments.pair("size", size)

    def apply(self, image: Image) -> Image:
        return crop(image, CropBox(*self.coordinates, *self.size))


class ResizedCrop(ImageTransform):
    """Cuts out a part, and resizes it to (height, width) or to a square."""

    def __init__(
        self, top: int, left: int, height: int, width: int, size: Any, interpolation: Inter = Inter.BILINEAR
    ) -> None:
        self.window = checked_window(top, left, height, width)
        self.size = arguments.pair("size", size)
        self.interpolation = arguments.member("interpolation", interpolation, Inter)

    def apply(self, image: Image) -> Image:
        return resize(crop(image, self.window), self.size, self.interpolation)


class CenterCrop(ImageTransform):
    """Cuts out the middle. An image that is too small is padded with zeros."""

    keeps_pil = True

    def __init__(self, size: Any) -> None:
        self.size = arguments.pair("size", size)

    def apply(self, image: Image) -> Image:
        return center_crop(image, self.size)


class FiveCrop(ImageTransform):
    """Cuts out the four corners and the middle."""

    needs_pil = in_python = True

    def __init__(self, size: Any) -> None:
        self.size = arguments.pair("size", size)

    def apply(self, image: Image) -> tuple[Image, ...]:
        bottom, right = _room(image, self.size)
        corners = [crop(image, CropBox(top, left, *self.size)) for top in (0, bottom) for left in (0, right)]
        return *corners, center_crop(image, self.size)


class TenCrop(FiveCrop):
    """Cuts five parts from the image, and five from its mirror image."""

    def __init__(self, size: Any, use_vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.use_vertical_flip = use_vertical_flip

    def apply(self, image: Image) -> tuple[Image, ...]:
        return super().apply(image) + super().apply(flip(image) if self.use_vertical_flip else mirror(image))


def _room(image: Image, size: tuple[int, int], margins: Sequence[int] = (0, 0, 0, 0)) -> tuple[int, int]:
    """Returns how many rows and columns of the padded image a part of `size` leaves over."""
    left, top, right, bottom = margins
    height, width = size_of(image)
    height, width = top + height + bottom, left + width + right
    if size[0] > height or size[1] > width:
        raise DataError(f"cannot cut {size[0]}x{size[1]} from an image of {height}x{width}.")
    return height - size[0], width - size[1]


class Pad(ImageTransform):
    """Adds margins, which are (left, top, right, bottom), or one or two values that repeat."""

    keeps_pil = True

    def __init__(self, padding: Any, fill_value: Any = 0, padding_mode: Border = Border.CONSTANT) -> None:
        self.padding = options.margins(padding)
        self.fill_value = options.color(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def apply(self, image: Image) -> Image:
        return pad(image, self.padding, self.fill_value, self.padding_mode)


class PadToSize(ImageTransform):
    """Pads to `size`, with the image in the middle or at `offset`, which is (top, left)."""

    def __init__(
        self, size: Any, offset: Any = None, fill_value: Any = 0, padding_mode: Border = Border.CONSTANT
    ) -> None:
        self.size = arguments.pair("size", size)
        self.offset = None if offset is None else arguments.pair("offset", offset, 0)
        self.fill_value = options.color(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def apply(self, image: Image) -> Image:
        height, width = size_of(image)
        rows, columns = self.size[0] - height, self.size[1] - width
        top, left = self.offset or (rows // 2, columns // 2)
        margins = left, top, columns - left, rows - top
        if min(margins) < 0:
            raise DataError(f"cannot fit an image of {height}x{width} into {self.size} at the offset {self.offset}.")
        return pad(image, margins, self.fill_value, self.padding_mode)


class RandomCrop(RandomTransform):
    """Pads, and cuts out a part at a random place."""

    keeps_pil = True

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill_value: Any = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        self.size = arguments.pair("size", size)
        self.padding = options.margins(0 if padding is None else padding)
        self.pad_if_needed = pad_if_needed
        self.fill_value = options.color(fill_value)
        self.padding_mode = arguments.member("padding_mode", padding_mode, Border)

    def place(self, random: np.random.Generator, image: Image) -> tuple[Sequence[int], CropBox]:
        """Returns the margins, and a window on the padded image."""
        left, top, right, bottom = margins = self.padding
        if self.pad_if_needed:
            height, width = size_of(image)
            rows, columns = max(self.size[0] - top - height - bottom, 0), max(self.size[1] - left - width - right, 0)
            margins = left + columns, top + rows, right + columns, bottom + rows
        rows, columns = _room(image, self.size, margins)
        return margins, CropBox(int(random.integers(rows + 1)), int(random.integers(columns + 1)), *self.size)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        margins, window = self.place(random, image)
        return lambda image: crop(pad(image, margins, self.fill_value, self.padding_mode), window)


class RandomResizedCrop(RandomTransform):
    """Cuts out a part with a random share of the area and a random aspect ratio, and resizes it."""

    keeps_pil = True

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        self.size = arguments.pair("size", size)
        self.scale = arguments.interval("scale", scale, 0)
        self.ratio = arguments.interval("ratio", ratio)
        arguments.positive("ratio", self.ratio[0])
        self.interpolation = arguments.member("interpolation", interpolation, Inter)
        self.max_attempts = arguments.integer("max_attempts", max_attempts, 1)

    def window(self, random: np.random.Generator, image: Image) -> CropBox:
        rows, columns = size_of(image)
        for _ in range(self.max_attempts):
            area = rows * columns * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            width = round(math.sqrt(area * ratio))
            height = round(width / ratio)
            if 0 < height <= rows and 0 < width <= columns:
                top, left = random.integers(rows - height + 1), random.integers(columns - width + 1)
                return CropBox(int(top), int(left), height, width)
        # The largest part in the middle that has an allowed ratio.
        height, width = min(rows, round(columns / self.ratio[0]) or 1), min(columns, round(rows * self.ratio[1]) or 1)
        nearest = round if is_pil(image) else math.ceil
        return CropBox(nearest((rows - height) / 2), nearest((columns - width) / 2), height, width)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        window = self.window(random, image)
        return lambda image: resize(crop(image, window), self.size, self.interpolation)


class RandomCropDecodeResize(RandomResizedCrop):
    """Decode, followed by RandomResizedCrop."""

    def convert(self, value: Any) -> Image:
        return decode(value)


class HorizontalFlip(ImageTransform):
    """Swaps left and right."""

    apply = staticmethod(mirror)


class VerticalFlip(ImageTransform):
    """Swaps top and bottom."""

    apply = staticmethod(flip)


class RandomHorizontalFlip(Sometimes):
    """Swaps left and right with the probability `prob`."""

    keeps_pil = True
    effect = staticmethod(mirror)


class RandomVerticalFlip(Sometimes):
    """Swaps top and bottom with the probability `prob`."""

    keeps_pil = True
    effect = staticmethod(flip)


class SlicePatches(ImageTransform):
    """Cuts an image into a grid of equal patches, one column for each."""

    def __init__(
        self, num_height: int = 1, num_width: int = 1, slice_mode: SliceMode = SliceMode.PAD, fill_value: int = 0
    ) -> None:
        self.num_height = arguments.integer("num_height", num_height, 1)
        self.num_width = arguments.integer("num_width", num_width, 1)
        self.slice_mode = arguments.member("slice_mode", slice_mode, SliceMode)
        self.fill_value = arguments.integer("fill_value", fill_value, 0, 255)

    def apply(self, image: Image) -> Any:
        rows, columns = size_of(image)
        if self.num_height > rows or self.num_width > columns:
            raise DataError(f"cannot cut an image of {rows}x{columns} into {self.num_height}x{self.num_width} patches.")
        if self.slice_mode is SliceMode.PAD:
            image = pad(image, (0, 0, -columns % self.num_width, -rows % self.num_height), (self.fill_value,) * 4)
            rows, columns = size_of(image)
        height, width = rows // self.num_height, columns // self.num_width
        grid = np.ndindex(self.num_height, self.num_width)
        return packed([crop(image, CropBox(row * height, column * width, height, width)) for row, column in grid])
