"""Transforms that choose among many others."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError
from ..transforms.compound import Compound, Step
from . import colors, options, warps
from .images import Image, ImageTransform, size_of, unchanged
from .options import AutoAugmentPolicy, Inter
from .policies import POLICIES

_PLAIN = {
    "Identity": unchanged,
    "AutoContrast": colors.auto_contrast,
    "Equalize": colors.equalize,
    "Invert": colors.invert,
}
_SCALINGS = {
    "Brightness": colors.adjust_brightness,
    "Color": colors.adjust_saturation,
    "Contrast": colors.adjust_contrast,
    "Sharpness": colors.adjust_sharpness,
}
_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_OPERATIONS = ("Identity", "AutoContrast", "Equalize", "Posterize", "Solarize", *_SCALINGS, *_WARPS)


class _Augmentation(ImageTransform):
    """Applies named operations, each with a strength from 0 to 1 and in a random direction."""

    # What the full strength does.
    shear, degrees, scaling, dropped_bits = 0.3, 30, 0.9, 4

    def __init__(self, interpolation: Inter, fill_value: Any) -> None:
        self.interpolation = arguments.member("interpolation", interpolation, Inter)
        self.fill_value = options.color(fill_value)

    def shift(self, length: int) -> float:
        return length * 150 / 331

    def choose(self, random: np.random.Generator) -> Iterable[tuple[str, float]]:
        raise NotImplementedError

    def apply(self, image: Image) -> Image:
        if image.ndim != 3 or image.shape[-1] != 3 or image.dtype != np.uint8:
            raise DataError(f"needs uint8 of shape (H, W, 3), but got {image.dtype.name} of shape {image.shape}.")
        random = generator()
        for name, strength in self.choose(random):
            image = self.operate(image, name, strength, sign=1 if random.random() < 0.5 else -1)
        return image

    def operate(self, image: Image, name: str, strength: float, sign: int) -> Image:
        amount = sign * strength
        height, width = size_of(image)
        how = self.interpolation, self.fill_value
        match name:
            case "Posterize":
                return colors.posterize(image, 8 - round(self.dropped_bits * strength))
            case "Solarize":
                return colors.solarize(image, 255 * (1 - strength), 255)
            case "Rotate":
                return warps.rotate(image, self.degrees * amount, *how)
            case "ShearX":
                return warps.affine(image, *how, shear=(math.degrees(self.shear * amount), 0))
            case "ShearY":
                return warps.affine(image, *how, shear=(0, math.degrees(self.shear * amount)))
            case "TranslateX":
                return warps.affine(image, *how, shift=(self.shift(width) * amount, 0))
            case "TranslateY":
                return warps.affine(image, *how, shift=(0, self.shift(height) * amount))
        return _PLAIN[name](image) if name in _PLAIN else _SCALINGS[name](image, 1 + self.scaling * amount)


class AutoAugment(_Augmentation):
    """Applies a random one of the 25 sub-policies that were learned on a dataset."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Any = 0,
    ) -> None:
        super().__init__(interpolation, fill_value)
        self.policy = arguments.member("policy", policy, AutoAugmentPolicy)

    def choose(self, random: np.random.Generator) -> Iterable[tuple[str, float]]:
        choices = POLICIES[self.policy]
        steps = choices[random.integers(len(choices))]
        return [(name, level / 9) for name, prob, level in steps if random.random() < prob]


class RandAugment(_Augmentation):
    """Applies `num_ops` random operations, all of one magnitude."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Any = 0,
    ) -> None:
        super().__init__(interpolation, fill_value)
        self.num_ops = arguments.integer("num_ops", num_ops, 0)
        self.num_magnitude_bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2)
        self.magnitude = arguments.integer("magnitude", magnitude, 0, num_magnitude_bins - 1)

    def choose(self, random: np.random.Generator) -> Iterable[tuple[str, float]]:
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        return [(_OPERATIONS[index], strength) for index in random.integers(len(_OPERATIONS), size=self.num_ops)]


class TrivialAugmentWide(_Augmentation):
    """Applies one random operation with a random magnitude from a wide range."""

    shear, degrees, scaling, dropped_bits = 0.99, 135, 0.99, 6

    def __init__(self, num_magnitude_bins: int = 31, interpolation: Inter = Inter.NEAREST, fill_value: Any = 0) -> None:
        super().__init__(interpolation, fill_value)
        self.num_magnitude_bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2)

    def shift(self, length: int) -> float:
        return 32

    def choose(self, random: np.random.Generator) -> Iterable[tuple[str, float]]:
        index, magnitude = random.integers([len(_OPERATIONS), self.num_magnitude_bins]).tolist()
        return [(_OPERATIONS[index], magnitude / (self.num_magnitude_bins - 1))]


class UniformAugment(Compound):
    """Picks `num_ops` of the transforms, and applies each with a probability of one half."""

    def __init__(self, transforms: Sequence[Step], num_ops: int = 2) -> None:
        super().__init__(transforms)
        self.num_ops = arguments.integer("num_ops", num_ops, 1, len(self.transforms))

    def choose(self) -> Iterable[Step]:
        random = generator()
        picked = random.permutation(len(self.transforms))[: self.num_ops]
        return [self.transforms[index] for index in picked if random.random() < 0.5]


class RandomSelectSubpolicy(Compound):
    """Picks one list of (transform, probability) pairs, and applies each transform with its probability."""

    def __init__(self, policy: Sequence[Sequence[tuple[Step, float]]]) -> None:
        self.policy = [
            [arguments.sequence("policy", step, 2) for step in arguments.sequence("policy", steps)]
            for steps in arguments.sequence("policy", policy)
        ]
        super().__init__([transform for steps in self.policy for transform, _ in steps])
        for steps in self.policy:
            for _, prob in steps:
                arguments.probability(prob)

    def choose(self) -> Iterable[Step]:
        random = generator()
        return [step for step, prob in self.policy[random.integers(len(self.policy))] if random.random() < prob]
