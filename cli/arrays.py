"""Reads and writes `.npy` and `.npz` files."""

import os
import zipfile
import zlib
from lzma import LZMAError
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..backends.formats.reading import Damage, check_bytes, checked_booleans, naming, stored_type
from ..ir.errors import FileError
from ..ir.types import BF16, STORED
from .main import UsageError

# NumPy reads a header with Python's own parser, and lets that one's errors through.
_BAD_HEADER = (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError, MemoryError)
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, OSError, RuntimeError, ValueError)


def read_arrays(path: str) -> dict[str, np.ndarray]:
    """By name; that of a `.npy` file's one array is empty."""
    with open(path, "rb") as file:
        if file.peek(2)[:2] != b"PK":
            return {"": _read(path, "", file, os.fstat(file.fileno()).st_size)}
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_members(path, archive)
        except FileError:
            raise
        except _BAD_ARCHIVE as error:
            raise FileError(path, f"is damaged, or no .npz file: {str(error) or 'it is cut short'}") from None


def read_array(path: str) -> np.ndarray:
    if len(arrays := read_arrays(path)) != 1:
        raise UsageError(f"{path} should hold one array, but has {len(arrays)}.")
    return next(iter(arrays.values()))


def write_arrays(file: IO[bytes], arrays: dict[str, np.ndarray]) -> None:
    """As `np.savez` does, which would take an array named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _read_members(path: str, archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) in arrays:
            raise FileError(path, f"has two arrays named {name!r}")
        with archive.open(member) as stream:
            arrays[name] = _read(path, repr(name), stream, member.file_size)
    return arrays


def _read(path: str, part: str, stream: IO[bytes], size: int) -> np.ndarray:
    """The header is held against the stream's `size` first, since NumPy would allocate whatever it asks for."""
    with naming(path, part):
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, _, stored = read_header(stream)
        except _BAD_HEADER:
            raise Damage("it does not start with the header of a .npy file") from None
        dtype = BF16 if stored == "V2" else stored.newbyteorder("=")  # which is all that NumPy writes of bfloat16
        if dtype not in STORED:
            raise FileError(path, f"holds no plain arrays of numbers, but one of dtype {stored}")
        check_bytes(type := stored_type(dtype, list(map(int, shape))), size - stream.tell())
        stream.seek(0)
        try:
            array = npy.read_array(stream, allow_pickle=False)
            return checked_booleans(array.view(BF16) if dtype == BF16 else array.astype(dtype, copy=False))
        except MemoryError:
            raise FileError(path, f"holds {type}, for whose {type.nbytes:,} bytes there is no memory") from None
        except (ValueError, TypeError) as error:
            raise Damage(error) from None
