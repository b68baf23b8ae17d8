"""`vision.py_transforms` of MindSpore 1.x: transforms of PIL images, and of arrays of shape (C, H, W)."""

from collections.abc import Sequence
from functools import partial

from . import colors, conversion, decoding, erasing, geometry, warps
from .augmentation import UniformAugment
from .colors import Grayscale, RandomGrayscale
from .conversion import HWC2CHW, HsvToRgb, LinearTransformation, RgbToHsv, ToPIL, ToTensor, ToType
from .erasing import RandomErasing
from .geometry import FiveCrop, TenCrop
from .images import variant
from .mixing import MixUp
from .options import Border, Inter
from .warps import RandomPerspective

__all__ = [
    "HWC2CHW",
    "AdjustGamma",
    "AutoContrast",
    "Border",
    "CenterCrop",
    "Cutout",
    "Decode",
    "Equalize",
    "FiveCrop",
    "Grayscale",
    "HsvToRgb",
    "Inter",
    "Invert",
    "LinearTransformation",
    "MixUp",
    "Normalize",
    "NormalizePad",
    "Pad",
    "RandomAffine",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomLighting",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSharpness",
    "RandomVerticalFlip",
    "Resize",
    "RgbToHsv",
    "TenCrop",
    "ToPIL",
    "ToTensor",
    "ToType",
    "UniformAugment",
]


class Decode(decoding.Decode):
    """Decodes the bytes of an image file to a PIL image."""

    def __init__(self) -> None:
        super().__init__(to_pil=True)


class Normalize(conversion.Normalize):
    """Normalizes an array of shape (C, H, W)."""

    in_python = True

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std, is_hwc=False)


class NormalizePad(conversion.NormalizePad):
    """Normalizes an array of shape (C, H, W), and adds a channel of zeros."""

    in_python = True

    def __init__(self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32") -> None:
        super().__init__(mean, std, dtype, is_hwc=False)


class Cutout(erasing.CutOut):
    """Fills random squares of an array of shape (C, H, W) with zeros."""

    in_python = True

    def __init__(self, length: int, num_patches: int = 1) -> None:
        super().__init__(length, num_patches, is_hwc=False)


_for_pil = partial(variant, module=__name__, for_pil=True)
AdjustGamma = _for_pil(colors.AdjustGamma)
AutoContrast = _for_pil(colors.AutoContrast)
CenterCrop = _for_pil(geometry.CenterCrop)
Equalize = _for_pil(colors.Equalize)
Invert = _for_pil(colors.Invert)
Pad = _for_pil(geometry.Pad)
RandomAffine = _for_pil(warps.RandomAffine)
RandomColor = _for_pil(colors.RandomColor)
RandomColorAdjust = _for_pil(colors.RandomColorAdjust)
RandomCrop = _for_pil(geometry.RandomCrop)
RandomHorizontalFlip = _for_pil(geometry.RandomHorizontalFlip)
RandomLighting = _for_pil(colors.RandomLighting)
RandomResizedCrop = _for_pil(geometry.RandomResizedCrop)
RandomRotation = _for_pil(warps.RandomRotation)
RandomSharpness = _for_pil(colors.RandomSharpness)
RandomVerticalFlip = _for_pil(geometry.RandomVerticalFlip)
Resize = _for_pil(geometry.Resize)
