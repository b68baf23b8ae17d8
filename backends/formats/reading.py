"""Checks that the readers of all file formats share."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from ...ir.errors import FileError
from ...ir.types import BOOL, DType, TensorType, shape_fault


class Damage(ValueError):
    """What is wrong with a file, from code that does not know its name."""


@contextmanager
def naming(path: str | os.PathLike[str], part: str = "") -> Iterator[None]:
    try:
        yield
    except Damage as error:
        where = f" at {part}" if part else ""
        raise FileError(path, f"is damaged{where}: {error}") from None


def check_size(path: str | os.PathLike[str], limit: int, kind: str) -> None:
    if (size := os.path.getsize(path)) > limit:
        raise FileError(path, f"has {size:,} bytes, but the limit for {kind} is {limit:,}")


def crc32(file: BinaryIO, start: int, end: int) -> int:
    """Read rather than mapped, so that what this process has no use for does not count toward its memory."""
    checksum, step = 0, 1 << 18
    file.seek(start)
    for place in range(start, end, step):
        checksum = zlib.crc32(file.read(min(step, end - place)), checksum)
    return checksum


def stored_type(dtype: DType, shape: Sequence[int]) -> TensorType:
    if fault := shape_fault(dtype, shape):
        raise Damage(f"no tensor can have its shape, since {fault}")
    return TensorType(dtype, tuple(shape))


def check_bytes(type: TensorType, count: int) -> None:
    if type.nbytes != count:
        raise Damage(f"{type} takes {type.nbytes:,} bytes, but there are {count:,}")


def stored_array(type: TensorType, content: Any) -> np.ndarray:
    """A view of these bytes."""
    check_bytes(type, len(content))
    return checked_booleans(np.ndarray(type.shape, type.dtype, content))


def checked_booleans(array: np.ndarray) -> np.ndarray:
    """NumPy and kernels would disagree about any other byte."""
    if array.dtype == BOOL and array.view(np.uint8).max(initial=0) > 1:
        raise Damage("a boolean is neither 0 nor 1")
    return array
