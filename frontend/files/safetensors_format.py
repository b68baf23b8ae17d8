"""`.safetensors` checkpoints, with MindSpore's checksum."""

import zlib
from collections.abc import Mapping
from functools import cache, reduce
from operator import xor
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ...backends.formats.reading import checked_booleans, naming
from ...ir.errors import ArgumentTypeError, FileError, UnsupportedError
from ..dtype import TYPES


def write(path: Path, entries: Mapping[str, np.ndarray | str], crc_check: bool) -> None:
    arrays = {name: value for name, value in entries.items() if not isinstance(value, str)}
    if strings := entries.keys() - arrays.keys():
        raise ArgumentTypeError(
            f"cannot put the string {min(strings)!r} into a safetensors file.", "Use format='ckpt'."
        )
    if wide := [name for name, array in arrays.items() if array.dtype == np.complex128]:
        raise ArgumentTypeError(f"cannot put the complex128 {wide[0]!r} into a safetensors file.", "Use format='ckpt'.")
    save_file(arrays, path, {"format": "ms"} | ({"crc_num": str(_checksum(arrays))} if crc_check else {}))


def read(path: str) -> tuple[dict[str, np.ndarray], bool]:
    try:
        with safe_open(path, "numpy") as file:
            expected = (file.metadata() or {}).get("crc_num")
            arrays: dict[str, Any] = {name: file.get_tensor(name) for name in sorted(file.keys())}
    except (SafetensorError, ValueError, OverflowError) as error:
        raise FileError(path, f"is damaged, or no safetensors file: {error}") from None
    except (TypeError, AttributeError) as error:
        raise UnsupportedError(f"cannot read a dtype in {path}: {error}.") from None
    for name, array in arrays.items():
        if array.dtype not in TYPES:
            raise UnsupportedError(f"cannot read {name!r} from {path}: it is {array.dtype}.")
        with naming(path, repr(name)):
            checked_booleans(array)
    if expected is not None and expected != str(_checksum(arrays)):
        raise FileError(path, "is damaged: its checksum is wrong")
    return arrays, expected is not None


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(name.encode(), checksum)
        if not array.ndim and array.dtype.kind in "iu" and array >= 0:
            checksum = _after_zeros(checksum, int(array))  # the format counts such a number as that many zero bytes
        else:
            checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _after_zeros(checksum: int, count: int) -> int:
    """`crc32(bytes(count), checksum)`, in time that grows with the digits of `count` alone."""
    register = checksum ^ 0xFFFFFFFF
    for power in range(count.bit_length()):
        register = _times(_zeros_matrix(power), register) if count >> power & 1 else register
    return register ^ 0xFFFFFFFF


@cache
def _zeros_matrix(power: int) -> list[int]:
    """Zero bytes act linearly on the CRC's register, which is the checksum inverted. This is for 2 ** power of them."""
    if not power:
        return [zlib.crc32(b"\0", 1 << bit) ^ zlib.crc32(b"\0", 0) for bit in range(32)]
    return [_times(_zeros_matrix(power - 1), column) for column in _zeros_matrix(power - 1)]


def _times(columns: list[int], bits: int) -> int:
    return reduce(xor, (column for bit, column in enumerate(columns) if bits >> bit & 1), 0)
