"""Transforms that mix the images of a batch, and their one-hot labels in the same proportions."""

import math

import numpy as np

from ...origins import blaming
from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError, Transform
from .images import saturated
from .options import ImageBatchFormat


def _check_batch(images: np.ndarray, labels: np.ndarray) -> None:
    if images.ndim != 4 or labels.ndim < 2 or len(images) != len(labels):
        hint = "Apply OneHot and batch first."
        raise DataError(
            f"needs a batch of images and their one-hot labels, but got {images.shape} and {labels.shape}.", hint
        )


def _mix(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Takes a share of each item of `first`, and the rest from `second`."""
    shares = shares.reshape(-1, *[1] * (first.ndim - 1))
    return shares * first + (1 - shares) * second


class MixUpBatch(Transform):
    """Blends each image with a random other one, in one proportion for the batch."""

    columns = 2

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = arguments.positive("alpha", alpha)

    def apply(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _check_batch(images, labels)
        random = generator()
        share, partners = np.array(random.beta(self.alpha, self.alpha), np.float32), random.permutation(len(images))
        mixed = saturated(_mix(images, images[partners], share), images.dtype)
        return mixed, _mix(labels, labels[partners], share).astype(np.float32)


class CutMixBatch(Transform):
    """With the probability `prob` for each image, pastes in a rectangle from a random other one."""

    columns = 2

    def __init__(self, image_batch_format: ImageBatchFormat, alpha: float = 1.0, prob: float = 1.0) -> None:
        self.image_batch_format = arguments.member("image_batch_format", image_batch_format, ImageBatchFormat)
        self.alpha = arguments.positive("alpha", alpha)
        self.prob = arguments.probability(prob)

    def apply(self, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _check_batch(images, labels)
        random, mixed = generator(), images.copy()
        channel_axis = 1 if self.image_batch_format is ImageBatchFormat.NCHW else 3
        if images.shape[channel_axis] not in (1, 3):
            raise DataError(f"needs 1 or 3 channels, but got {images.shape} as {self.image_batch_format.name}.")
        source, target = np.moveaxis(images, channel_axis, 3), np.moveaxis(mixed, channel_axis, 3)
        shares, partners = np.ones(len(images)), random.permutation(len(images))
        for index in np.flatnonzero(random.random(len(images)) < self.prob):
            side = math.sqrt(1 - random.beta(self.alpha, self.alpha))
            rows, columns = (_span(random, length, side) for length in source.shape[1:3])
            patch = target[index, rows, columns] = source[partners[index], rows, columns]
            shares[index] -= patch.size / source[index].size
        return mixed, _mix(labels, labels[partners], shares).astype(np.float32)


def _span(random: np.random.Generator, length: int, fraction: float) -> slice:
    middle, half = int(random.integers(length, endpoint=True)), int(length * fraction) // 2
    return slice(max(middle - half, 0), middle + half)


class MixUp:
    """Blends each image with the next of its batch or, without `is_single`, with one of the last result.

    It remembers that result, so it is no Operation, which threads may share.
    """

    @blaming("MixUp")
    def __init__(self, batch_size: int, alpha: float, is_single: bool = True) -> None:
        self.batch_size = arguments.integer("batch_size", batch_size, 1)
        self.alpha = arguments.positive("alpha", alpha)
        self.is_single = is_single
        self.last: tuple[np.ndarray, np.ndarray] | None = None

    @blaming("MixUp")
    def __call__(self, image: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, labels = np.asarray(image), np.asarray(label)
        if images.shape[:1] != (self.batch_size,) or labels.shape[:1] != (self.batch_size,):
            raise DataError(f"needs batches of {self.batch_size}, but got {images.shape} and {labels.shape}.")
        shares = generator().beta(self.alpha, self.alpha, self.batch_size)
        if self.is_single:
            return _mix(images, np.roll(images, -1, 0), shares), _mix(labels, np.roll(labels, -1, 0), shares)
        other_images, other_labels = self.last or (images, labels)
        self.last = _mix(images, other_images, shares), _mix(labels, other_labels, shares)
        return self.last[0].copy(), self.last[1].copy()
