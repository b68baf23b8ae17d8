"""Image files: decoding, encoding, reading and writing."""

import io
import os
from typing import Any

import numpy as np

from ....backends.formats.atomic import write_atomically
from ....ir.errors import ArgumentTypeError, FileError
from ...origins import blaming
from ..transforms import arguments
from ..transforms.base import DataError, Transform
from .images import Image, channels_of, checked, opencv
from .options import ImageReadMode

Path = str | os.PathLike[str]


def encoded(data: Any) -> np.ndarray:
    """Returns the bytes of a file as a vector."""
    if isinstance(data, np.ndarray) and data.dtype.kind == "S" and data.size == 1:
        data = data.tobytes()
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.uint8)
    if not isinstance(data, np.ndarray):
        raise ArgumentTypeError(f"needs the bytes of an image file, but got a {type(data).__name__}.")
    if data.ndim != 1 or data.itemsize != 1:
        hint = "It seems to be decoded already." if data.ndim > 1 else ""
        raise ArgumentTypeError(f"needs the bytes of a file, but got {data.dtype.name} of shape {data.shape}.", hint)
    return np.ascontiguousarray(data).view(np.uint8)


def _undecodable(data: np.ndarray) -> DataError:
    start = data[:8].tobytes()
    return DataError(f"cannot decode {data.size} bytes that start with {start!r}: they are no image, or a damaged one.")


def _decode(data: np.ndarray, flags: int) -> np.ndarray:
    cv2 = opencv()
    # A JPEG that lacks only its end marker is whole, but the decoder reads a few bytes ahead.
    unmarked = data[:2].tobytes() == b"\xff\xd8" and data[-2:].tobytes() != b"\xff\xd9"
    try:
        image = cv2.imdecode(np.pad(data, (0, 8)) if unmarked else data, flags)
    except cv2.error:
        image = None
    if image is None:
        raise _undecodable(data)
    return image


def decode(data: Any) -> np.ndarray:
    """Decodes a file's bytes to an RGB array. Like MindSpore, it ignores an EXIF orientation."""
    cv2, data = opencv(), encoded(data)
    if data[:4].tobytes() == b"GIF8":  # which OpenCV 4.11 cannot read
        return np.array(decode_to_pil(data))
    return _decode(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def decode_to_pil(data: np.ndarray) -> Image:
    import PIL.Image

    try:
        return PIL.Image.open(io.BytesIO(data.tobytes())).convert("RGB")
    except (OSError, SyntaxError, ValueError) as error:
        raise _undecodable(data) from error


class Decode(Transform):
    """Decodes the bytes of an image file to RGB."""

    def __init__(self, to_pil: bool = False) -> None:
        self.to_pil = self.in_python = bool(to_pil)

    def convert(self, value: Any) -> np.ndarray:
        return encoded(value)

    def apply(self, data: np.ndarray) -> Image:
        return decode_to_pil(data) if self.to_pil else decode(data)


def _swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    channels = channels_of(image)
    return image if channels < 3 else np.ascontiguousarray(image[..., [2, 1, 0, 3][:channels]])


def _encode(image: Any, extension: str, option: int, value: int) -> np.ndarray:
    array = checked(np.asarray(image))
    if array.dtype != np.uint8 or array.ndim > 3 or channels_of(array) not in (1, 3):
        raise DataError(f"needs uint8 with 1 or 3 channels, but got {array.dtype.name} of shape {array.shape}.")
    succeeded, data = opencv().imencode(extension, _swap_red_and_blue(array), [option, value])
    if not succeeded:
        raise DataError(f"cannot store an image of shape {array.shape} as {extension}.")
    return data.reshape(-1)


@blaming("encode_jpeg")
def encode_jpeg(image: Any, quality: int = 75) -> np.ndarray:
    return _encode(image, ".jpg", opencv().IMWRITE_JPEG_QUALITY, arguments.integer("quality", quality, 1, 100))


@blaming("encode_png")
def encode_png(image: Any, compression_level: int = 6) -> np.ndarray:
    level = arguments.integer("compression_level", compression_level, 0, 9)
    return _encode(image, ".png", opencv().IMWRITE_PNG_COMPRESSION, level)


def read_file(filename: Path) -> np.ndarray:
    return np.fromfile(filename, np.uint8)


@blaming("read_image")
def read_image(filename: Path, mode: ImageReadMode = ImageReadMode.UNCHANGED) -> np.ndarray:
    """Reads an image file as an array of shape (H, W, C)."""
    cv2 = opencv()
    unchanged = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    flags = unchanged, cv2.IMREAD_GRAYSCALE, cv2.IMREAD_COLOR
    try:
        image = _decode(read_file(filename), flags[arguments.member("mode", mode, ImageReadMode)])
    except DataError:
        raise FileError(filename, "is no image, or a damaged one") from None
    return np.atleast_3d(_swap_red_and_blue(image))


@blaming("write_file")
def write_file(filename: Path, data: Any) -> None:
    array = np.asarray(data)
    if array.dtype != np.uint8 or array.ndim != 1:
        raise DataError(f"needs a vector of uint8, but got {array.dtype.name} of shape {array.shape}.")
    write_atomically(filename, array.tobytes())


def write_jpeg(filename: Path, image: Any, quality: int = 75) -> None:
    write_file(filename, encode_jpeg(image, quality))


def write_png(filename: Path, image: Any, compression_level: int = 6) -> None:
    write_file(filename, encode_png(image, compression_level))
