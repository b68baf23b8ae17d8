"""Changes of hue and saturation, for images whose last axis holds red, green and blue."""

from typing import Any

from ....ir.types import FLOATS
from ...tensor import Tensor
from ..arguments import require
from ..arithmetic import clamp, equal, floor_mod, minimum, select
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce_max, reduce_min
from ..shape.creation import positions
from ..shape.slices import split_evenly

IMAGE = Random(2, 4, 3, low=0.1, high=0.9)


def _value_and_chroma(image: Tensor) -> tuple[Tensor, Tensor]:
    require(image.ndim >= 3 and image.shape[-1] == 3, f"images with 3 channels last, but got {image.ir_type}")
    value = reduce_max(image, -1, True)
    return value, value - reduce_min(image, -1, True)


@operator("AdjustHue", Sample(IMAGE, 0.3), dtypes=FLOATS, wide=True)
def adjust_hue(image: Tensor, delta: Any) -> Tensor:
    """`delta` is in whole turns."""
    (value, chroma), (red, green, blue) = _value_and_chroma(image), split_evenly(image, axis=-1, output_num=3)
    unit = select(chroma > 0, chroma, 1)
    unless_red = select(equal(value, green), (blue - red) / unit + 2, (red - green) / unit + 4)
    sixths = select(equal(value, red), (green - blue) / unit, unless_red) + 6 * delta
    phase = floor_mod(sixths + 5 - 2 * positions(3, 0, 1), 6)
    return value - chroma * clamp(minimum(phase, 4 - phase), 0, 1)


@operator("AdjustSaturation", Sample(IMAGE, 1.3), dtypes=FLOATS, wide=True)
def adjust_saturation(image: Tensor, scale: Any) -> Tensor:
    value, chroma = _value_and_chroma(image)
    return value - (value - image) * clamp(chroma * scale, 0, value) / select(chroma > 0, chroma, 1)
