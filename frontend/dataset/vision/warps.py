"""Rotations, and affine and perspective transforms.

OpenCV 4, which MindSpore has built in, rounds the position that a pixel comes from to 1/32 of a pixel. OpenCV 5 does
not, which moves sharp edges by several grey levels. So the positions are computed here, in OpenCV 4's fixed point.
Their matrices are rounded to float32 where MindSpore's are, or a few positions in each image would round otherwise.
"""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError
from ..transforms import arguments
from ..transforms.base import is_pil
from . import options
from .geometry import color_for, method_for
from .images import Effect, Image, ImageTransform, RandomTransform, opencv, size_of, through_opencv, unchanged
from .options import Color, Inter

Point = Sequence[float]
_FRACTION_BITS = 5  # of a position
_AFFINE_BITS = 10  # of the two terms whose sum is an affine position


def _fraction_bits(method: Inter) -> int:
    return 0 if method is Inter.NEAREST else _FRACTION_BITS


def _sample(array: np.ndarray, x: np.ndarray, y: np.ndarray, method: Inter, fill: Color) -> np.ndarray:
    """Reads `array` at positions in fixed point."""
    x, y = (np.multiply(position, 0.5 ** _fraction_bits(method), dtype=np.float32) for position in (x, y))
    code = method_for(array, Inter.LINEAR if method is Inter.AREA else method)
    return through_opencv(opencv().remap, array, x, y, code, borderValue=fill)


def _warp_affine(array: np.ndarray, matrix: np.ndarray, size: Sequence[int], method: Inter, fill: Color) -> np.ndarray:
    """Warps by a matrix that takes a pixel of `array` to its place in the result."""
    source = opencv().invertAffineTransform(matrix.astype(np.float64))
    rows, columns = np.arange(size[0])[:, None], np.arange(size[1])
    dropped = _AFFINE_BITS - _fraction_bits(method)

    def fixed(values: np.ndarray) -> np.ndarray:
        return np.rint(values * 2**_AFFINE_BITS).clip(-(2**29), 2**29).astype(np.int32)

    x, y = ((fixed(b * rows + c) + 2 ** (dropped - 1) + fixed(a * columns)) >> dropped for a, b, c in source)
    return _sample(array, x, y, method, fill)


def _pillow_method(image: Image, method: Inter) -> int:
    if method is Inter.ANTIALIAS:
        raise ArgumentTypeError("cannot warp with Inter.ANTIALIAS.")
    return method_for(image, method)


def rotate(
    image: Image, degrees: float, method: Inter, fill: Color, expand: bool = False, center: Point | None = None
) -> Image:
    """Turns an image counterclockwise about `center`, which is (x, y)."""
    if is_pil(image):
        return image.rotate(degrees, _pillow_method(image, method), expand, center, fillcolor=color_for(image, fill))
    cv2 = opencv()
    height, width = size = size_of(image)
    degrees = float(np.float32(degrees))
    matrix = cv2.getRotationMatrix2D(center or ((width - 1) / 2, (height - 1) / 2), degrees, 1)
    if expand:
        bounds = np.ptp(cv2.boxPoints(((0, 0), (width, height), degrees)), axis=0).astype(np.float64)
        matrix[:, 2] += (bounds - (width, height)) / 2
        size = round(bounds[1]), round(bounds[0])
    return _warp_affine(image, matrix, size, method, fill)


def affine(
    image: Image,
    method: Inter,
    fill: Color,
    degrees: float = 0,
    shift: Point = (0, 0),
    scale: float = 1,
    shear: Point = (0, 0),
) -> Image:
    """Shears, scales and turns an image clockwise about its middle, then shifts it by (x, y) pixels."""
    angles = np.radians([degrees, *shear])
    if is_pil(image):
        import PIL.Image

        # MindSpore shears a PIL image by turning each axis by itself.
        x_axis, y_axis = angles[0] + angles[2], angles[0] + angles[1]
        inverse = np.linalg.inv(scale * np.array([[np.cos(x_axis), -np.sin(y_axis)], [np.sin(x_axis), np.cos(y_axis)]]))
        middle = np.add(image.size, 1) / 2
        source = np.column_stack([inverse, middle - inverse @ (middle + shift)]).ravel().tolist()
        outside = color_for(image, fill) if any(fill) else None  # None is transparent, too
        kind, code = PIL.Image.Transform.AFFINE, _pillow_method(image, method)
        return image.transform(image.size, kind, source, code, fillcolor=outside)
    angle, slant_x, slant_y = angles.astype(np.float32)
    across = np.array([np.cos(angle - slant_y), np.sin(angle - slant_y)])
    down = np.array([-np.sin(angle), np.cos(angle)]) - across * np.tan(slant_x) / np.cos(slant_y)
    linear = np.column_stack([across / np.cos(slant_y), down]) * np.float32(scale)
    middle = (np.array(size_of(image)[::-1], np.float32) - 1) / 2
    offset = ((np.eye(2, dtype=np.float32) - linear) * middle).sum(1) + np.array(shift, np.float32)
    return _warp_affine(image, np.column_stack([linear, offset]), size_of(image), method, fill)


def _in_pixels(image: Image, x: float, y: float) -> Point:
    """Converts fractions of the width and the height."""
    return np.multiply((x, y), size_of(image)[::-1], dtype=np.float32).tolist()


def _homography(start: Sequence[Point], end: Sequence[Point]) -> np.ndarray:
    """Returns the matrix that takes the four points of `end` to those of `start`."""
    equations = []
    for (u, v), (x, y) in zip(start, end, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.lstsq(np.array(equations, float), np.ravel(start), rcond=None)[0], 1).reshape(3, 3)


def perspective(image: Image, start: Sequence[Point], end: Sequence[Point], method: Inter) -> Image:
    """Warps an image so that the four points of `start` come to lie at those of `end`."""
    source = _homography(start, end)
    if is_pil(image):
        import PIL.Image

        kind, code = PIL.Image.Transform.PERSPECTIVE, _pillow_method(image, method)
        return image.transform(image.size, kind, source.ravel()[:8].tolist(), code)
    rows, columns = np.indices(size_of(image), sparse=True)
    x, y, depth = (b * rows + c + a * columns for a, b, c in source)
    factor = np.divide(2 ** _fraction_bits(method), depth, out=np.zeros_like(depth), where=depth != 0)
    x, y = (np.rint(position * factor).clip(-(2**30), 2**30).astype(np.int32) for position in (x, y))
    return _sample(image, x, y, method, (0, 0, 0))


def _point(name: str, value: Any, limit: float = math.inf) -> tuple[float, ...]:
    return tuple(arguments.number(name, part, -limit, limit) for part in arguments.sequence(name, value, 2))


class Rotate(ImageTransform):
    """Turns an image counterclockwise. With `expand`, the result is large enough to hold all of it."""

    def __init__(
        self,
        degrees: float,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Point | None = None,
        fill_value: Any = 0,
    ) -> None:
        self.degrees = arguments.number("degrees", degrees)
        self.resample = arguments.member("resample", resample, Inter)
        self.expand = expand
        self.center = None if center is None else _point("center", center)
        self.fill_value = options.color(fill_value)

    def apply(self, image: Image) -> Image:
        return _rotate_with(self, self.degrees, image)


class RandomRotation(RandomTransform):
    """Applies Rotate with an angle from the range `degrees`."""

    keeps_pil = True

    def __init__(
        self,
        degrees: Any,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Point | None = None,
        fill_value: Any = 0,
    ) -> None:
        self.degrees = options.around("degrees", degrees)
        self.resample = arguments.member("resample", resample, Inter)
        self.expand = expand
        self.center = None if center is None else _point("center", center)
        self.fill_value = options.color(fill_value)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        return partial(_rotate_with, self, random.uniform(*self.degrees))


def _rotate_with(transform: Rotate | RandomRotation, degrees: float, image: Image) -> Image:
    # For an array, MindSpore reads the fill color of these two as (blue, green, red).
    fill = transform.fill_value if is_pil(image) else transform.fill_value[::-1]
    return rotate(image, degrees, transform.resample, fill, transform.expand, transform.center)


class Affine(ImageTransform):
    """Shears, scales and turns an image clockwise, then shifts it by fractions of its (width, height)."""

    def __init__(
        self,
        degrees: float,
        translate: Point,
        scale: float,
        shear: Any,
        resample: Inter = Inter.NEAREST,
        fill_value: Any = 0,
    ) -> None:
        self.degrees = arguments.number("degrees", degrees, -180, 180)
        self.translate = _point("translate", translate, 1)
        self.scale = arguments.positive("scale", scale)
        self.shear = _point("shear", (shear, 0) if isinstance(shear, Real) else shear, 180)
        self.resample = arguments.member("resample", resample, Inter)
        self.fill_value = options.color(fill_value)

    def apply(self, image: Image) -> Image:
        shift = _in_pixels(image, *self.translate)
        return affine(image, self.resample, self.fill_value, self.degrees, shift, self.scale, self.shear)


def _ranges(name: str, value: Any, limit: float = math.inf) -> tuple[float, ...]:
    """Takes (x_min, x_max, y_min, y_max), of which the last two may be left out."""
    ends = () if value is None else arguments.sequence(name, value, 2, 4)
    return tuple(arguments.number(name, end, -limit, limit) for end in (*ends, 0, 0, 0, 0)[:4])


def _between(random: np.random.Generator, start: float, stop: float) -> float:
    return start + (stop - start) * random.random()


class RandomAffine(RandomTransform):
    """Applies Affine with amounts from the given ranges."""

    keeps_pil = True

    def __init__(
        self,
        degrees: Any,
        translate: Any = None,
        scale: Any = None,
        shear: Any = None,
        resample: Inter = Inter.NEAREST,
        fill_value: Any = 0,
    ) -> None:
        self.degrees = options.around("degrees", degrees)
        self.translate = _ranges("translate", translate, 1)
        self.scale = (1, 1) if scale is None else arguments.interval("scale", scale, 0)
        if not self.scale[1]:
            raise ArgumentError(f"needs a positive `scale`, but got {scale!r}.")
        self.shear = _ranges("shear", options.around("shear", shear) if isinstance(shear, Real) else shear)
        self.resample = arguments.member("resample", resample, Inter)
        self.fill_value = options.color(fill_value)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        if is_pil(image):
            # For a PIL image, MindSpore reads the first two values as the largest shifts along x and y.
            x, y = _in_pixels(image, *self.translate[:2])
            shift = round(_between(random, -x, x)), round(_between(random, -y, y))
        else:
            shift = _in_pixels(image, _between(random, *self.translate[:2]), _between(random, *self.translate[2:]))
        degrees, scale = random.uniform(*self.degrees), random.uniform(*self.scale)
        shear = _between(random, *self.shear[:2]), _between(random, *self.shear[2:])
        return lambda image: affine(image, self.resample, self.fill_value, degrees, shift, scale, shear)


class Perspective(ImageTransform):
    """Warps an image so that four (x, y) points come to lie at four others."""

    keeps_pil = True

    def __init__(
        self, start_points: Sequence[Point], end_points: Sequence[Point], interpolation: Inter = Inter.BILINEAR
    ) -> None:
        self.start_points, self.end_points = (
            [_point(name, point) for point in arguments.sequence(name, points, 4)]
            for name, points in (("start_points", start_points), ("end_points", end_points))
        )
        self.interpolation = arguments.member("interpolation", interpolation, Inter)

    def apply(self, image: Image) -> Image:
        return perspective(image, self.start_points, self.end_points, self.interpolation)


class RandomPerspective(RandomTransform):
    """With the probability `prob`, moves each corner of a PIL image up to `distortion_scale` of the way inward."""

    needs_pil = in_python = True

    def __init__(self, distortion_scale: float = 0.5, prob: float = 0.5, interpolation: Inter = Inter.BICUBIC) -> None:
        self.distortion_scale = arguments.probability(distortion_scale, "distortion_scale")
        self.prob = arguments.probability(prob)
        self.interpolation = arguments.member("interpolation", interpolation, Inter)

    def draw(self, random: np.random.Generator, image: Image) -> Effect:
        if random.random() >= self.prob:
            return unchanged
        size, sides = np.array(image.size), np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        corners = sides * (size - 1)
        moves = random.integers((size / 2 * self.distortion_scale).astype(int), size=(4, 2), endpoint=True)
        moved = corners + moves * (1 - 2 * sides)
        return partial(perspective, start=corners.tolist(), end=moved.tolist(), method=self.interpolation)
