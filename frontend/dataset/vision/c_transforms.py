"""`vision.c_transforms` of MindSpore 1.x. Where they differ from today's, the classes are defined here."""

from ....ir.errors import UnsupportedError
from . import decoding
from .augmentation import AutoAugment, RandomSelectSubpolicy, UniformAugment
from .boxes import (
    BoundingBoxAugment,
    RandomCropWithBBox,
    RandomHorizontalFlipWithBBox,
    RandomResizedCropWithBBox,
    RandomResizeWithBBox,
    RandomVerticalFlipWithBBox,
    ResizeWithBBox,
)
from .colors import (
    AdjustGamma,
    AutoContrast,
    Equalize,
    GaussianBlur,
    Invert,
    RandomAdjustSharpness,
    RandomAutoContrast,
    RandomColor,
    RandomColorAdjust,
    RandomEqualize,
    RandomInvert,
    RandomLighting,
    RandomPosterize,
    RandomSharpness,
    RandomSolarize,
)
from .conversion import HWC2CHW, ConvertColor, Normalize, NormalizePad, Rescale
from .erasing import CutOut
from .geometry import (
    CenterCrop,
    Crop,
    HorizontalFlip,
    Pad,
    RandomCrop,
    RandomCropDecodeResize,
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    SlicePatches,
    VerticalFlip,
)
from .mixing import CutMixBatch, MixUpBatch
from .options import AutoAugmentPolicy, Border, ConvertMode, ImageBatchFormat, Inter, SliceMode
from .warps import RandomAffine, RandomRotation, Rotate

__all__ = [
    "HWC2CHW",
    "AdjustGamma",
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "BoundingBoxAugment",
    "CenterCrop",
    "ConvertColor",
    "ConvertMode",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "Equalize",
    "GaussianBlur",
    "HorizontalFlip",
    "ImageBatchFormat",
    "Inter",
    "Invert",
    "MixUpBatch",
    "Normalize",
    "NormalizePad",
    "Pad",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomAutoContrast",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomCropWithBBox",
    "RandomEqualize",
    "RandomHorizontalFlip",
    "RandomHorizontalFlipWithBBox",
    "RandomInvert",
    "RandomLighting",
    "RandomPosterize",
    "RandomResize",
    "RandomResizeWithBBox",
    "RandomResizedCrop",
    "RandomResizedCropWithBBox",
    "RandomRotation",
    "RandomSelectSubpolicy",
    "RandomSharpness",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomVerticalFlipWithBBox",
    "Rescale",
    "Resize",
    "ResizeWithBBox",
    "Rotate",
    "SliceMode",
    "SlicePatches",
    "UniformAugment",
    "VerticalFlip",
]


class Decode(decoding.Decode):
    """Decodes the bytes of an image file to an RGB array."""

    def __init__(self, rgb: bool = True) -> None:
        if not rgb:
            raise UnsupportedError("gives only RGB, but got rgb=False.")
        super().__init__()
