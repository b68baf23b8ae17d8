"""Transforms of an image together with its bounding boxes. A box is a row (x, y, width, height, anything else)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError
from ..transforms.compound import Step
from . import geometry
from .geometry import CropBox
from .images import ImageTransform, checked, size_of
from .options import Inter

Boxed = tuple[np.ndarray, np.ndarray]


class _WithBoxes(ImageTransform):
    """Hands its two columns to `move`, with boxes that it may write to."""

    columns = 2

    def convert(self, value: Any) -> np.ndarray:
        return np.asarray(value)

    def run(self, *columns: np.ndarray) -> Boxed:
        image, boxes = columns
        height, width = size_of(checked(image))
        if boxes.ndim != 2 or boxes.shape[1] < 4:
            raise DataError(f"needs boxes of shape (N, 4) or wider, but got {boxes.shape}.")
        outside = (boxes[:, :4] < 0).any(1) | (np.floor(boxes[:, :2] + boxes[:, 2:4]) > (width, height)).any(1)
        if outside.any():
            raise DataError(f"got the box {boxes[outside][0].tolist()}, which leaves an image of {height}x{width}.")
        return self.move(image, boxes.astype(np.float32))

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        raise NotImplementedError


def _scaled(boxes: np.ndarray, image: np.ndarray, resized: np.ndarray) -> Boxed:
    boxes[:, :4] *= np.tile(np.divide(size_of(resized), size_of(image))[::-1], 2)
    return resized, boxes


def _cropped(image: np.ndarray, boxes: np.ndarray, window: CropBox) -> Boxed:
    """Cuts the boxes to the window as well, and drops those outside it."""
    corners = boxes[:, :2] - (window.left, window.top)
    start, stop = corners.clip(0), np.minimum(corners + boxes[:, 2:4], (window.width, window.height))
    boxes[:, :2], boxes[:, 2:4] = start, stop - start
    return geometry.crop(image, window), boxes[(stop > start).all(1)]


class ResizeWithBBox(_WithBoxes, geometry.Resize):
    """Resize, with boxes."""

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        return _scaled(boxes, image, self.apply(image))


class RandomResizeWithBBox(_WithBoxes, geometry.RandomResize):
    """RandomResize, with boxes."""

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        return _scaled(boxes, image, self.apply(image))


class RandomCropWithBBox(_WithBoxes, geometry.RandomCrop):
    """RandomCrop, with boxes."""

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        margins, window = self.place(generator(), image)
        boxes[:, :2] += margins[:2]
        return _cropped(geometry.pad(image, margins, self.fill_value, self.padding_mode), boxes, window)


class RandomResizedCropWithBBox(_WithBoxes, geometry.RandomResizedCrop):
    """RandomResizedCrop, with boxes."""

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        image, boxes = _cropped(image, boxes, self.window(generator(), image))
        return _scaled(boxes, image, geometry.resize(image, self.size, self.interpolation))


class RandomHorizontalFlipWithBBox(_WithBoxes, geometry.RandomHorizontalFlip):
    """RandomHorizontalFlip, with boxes."""

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        if generator().random() >= self.prob:
            return image, boxes
        boxes[:, 0] = size_of(image)[1] - boxes[:, 0] - boxes[:, 2]
        return geometry.mirror(image), boxes


class RandomVerticalFlipWithBBox(_WithBoxes, geometry.RandomVerticalFlip):
    """RandomVerticalFlip, with boxes."""

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        if generator().random() >= self.prob:
            return image, boxes
        boxes[:, 1] = size_of(image)[0] - boxes[:, 1] - boxes[:, 3]
        return geometry.flip(image), boxes


class BoundingBoxAugment(_WithBoxes):
    """Applies a transform inside each box with the probability `ratio`. Its result is resized to fit the box."""

    def __init__(self, transform: Step, ratio: float = 0.3) -> None:
        (self.transform,) = arguments.functions("transform", [transform])
        self.ratio = arguments.probability(ratio, "ratio")

    def parts(self) -> Sequence[Step]:
        return [self.transform]

    def move(self, image: np.ndarray, boxes: np.ndarray) -> Boxed:
        result = image.copy()
        for left, top, width, height in boxes[:, :4].astype(int).tolist():
            if generator().random() < self.ratio and width and height:
                patch = geometry.crop(result, CropBox(top, left, height, width))
                patch[...] = geometry.resize(np.asarray(self.transform(patch)), (height, width), Inter.LINEAR)
        return result, boxes
