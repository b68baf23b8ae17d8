"""The enums of `mindspore.dataset.vision`, and checks of the arguments that several transforms have."""

from enum import Enum, IntEnum
from numbers import Real
from typing import Any

from ..transforms import arguments

Size = int | tuple[int, int]
Color = tuple[int, ...]


class Inter(IntEnum):
    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = 2
    LINEAR = 2
    BICUBIC = 3
    CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class Border(str, Enum):  # noqa: UP042 (a StrEnum prints otherwise)
    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class AutoAugmentPolicy(str, Enum):  # noqa: UP042
    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class ConvertMode(IntEnum):
    """The values are OpenCV's codes."""

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11


class ImageBatchFormat(IntEnum):
    NHWC = 0
    NCHW = 1


class ImageReadMode(IntEnum):
    UNCHANGED = 0
    GRAYSCALE = 1
    COLOR = 2


class SliceMode(IntEnum):
    PAD = 0
    DROP = 1


def edge_or_size(size: Any) -> Size:
    """Takes the length of the shorter edge, or (height, width)."""
    return arguments.integer("size", size, 1) if isinstance(size, Real) else arguments.pair("size", size)


def color(fill_value: Any) -> Color:
    """Takes (red, green, blue), or one value for all three."""
    levels = [fill_value] * 3 if isinstance(fill_value, Real) else arguments.sequence("fill_value", fill_value, 3)
    return tuple(arguments.integer("fill_value", level, 0, 255) for level in levels)


def margins(padding: Any) -> tuple[int, ...]:
    """Takes (left, top, right, bottom), or one or two values that repeat to give those."""
    widths = (padding,) if isinstance(padding, Real) else arguments.sequence("padding", padding, 2, 4)
    return tuple(arguments.integer("padding", width, 0) for width in widths) * (4 // len(widths))


def around(name: str, value: Any, center: float = 0) -> arguments.Interval:
    """Takes (min, max), or how far they lie from `center`."""
    if isinstance(value, Real):
        radius = arguments.number(name, value, 0)
        return center - radius, center + radius
    return arguments.interval(name, value)
