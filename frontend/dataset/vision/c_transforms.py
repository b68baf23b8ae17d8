"""`vision.c_transforms` of MindSpore 1.x. Where they differ from today's, the classes are defined here."""

from functools import partial

from ....ir.errors import UnsupportedError
from . import colors, decoding, geometry, warps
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
    GaussianBlur,
    RandomAdjustSharpness,
    RandomAutoContrast,
    RandomEqualize,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from .conversion import HWC2CHW, ConvertColor, Normalize, NormalizePad, Rescale
from .erasing import CutOut
from .geometry import (
    Crop,
    HorizontalFlip,
    RandomCropDecodeResize,
    RandomResize,
    SlicePatches,
    VerticalFlip,
)
from .images import variant
from .mixing import CutMixBatch, MixUpBatch
from .options import AutoAugmentPolicy, Border, ConvertMode, ImageBatchFormat, Inter, SliceMode
from .warps import Rotate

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


_for_arrays = partial(variant, module=__name__, for_pil=False)
AdjustGamma = _for_arrays(colors.AdjustGamma)
AutoContrast = _for_arrays(colors.AutoContrast)
CenterCrop = _for_arrays(geometry.CenterCrop)
Equalize = _for_arrays(colors.Equalize)
Invert = _for_arrays(colors.Invert)
Pad = _for_arrays(geometry.Pad)
RandomAffine = _for_arrays(warps.RandomAffine)
RandomColor = _for_arrays(colors.RandomColor)
RandomColorAdjust = _for_arrays(colors.RandomColorAdjust)
RandomCrop = _for_arrays(geometry.RandomCrop)
RandomHorizontalFlip = _for_arrays(geometry.RandomHorizontalFlip)
RandomLighting = _for_arrays(colors.RandomLighting)
RandomResizedCrop = _for_arrays(geometry.RandomResizedCrop)
RandomRotation = _for_arrays(warps.RandomRotation)
RandomSharpness = _for_arrays(colors.RandomSharpness)
RandomVerticalFlip = _for_arrays(geometry.RandomVerticalFlip)
Resize = _for_arrays(geometry.Resize)
