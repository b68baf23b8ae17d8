"""`.ckpt` files: protobuf records one after another, and perhaps a checksum."""

import io
import itertools
import math
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import proto
from google.protobuf.message import DecodeError

from ...ir.errors import FileError, UnsupportedError
from ..dtype import TYPES
from .checkpoints import Entries
from .messages import Checkpoint, Entry

RECORD_BYTES = 512 << 20  # longer content goes on in further records
CRC_MARK, CRC_DIGITS = b"crc_num", 10
_ENTRY_TAG = b"\n"  # field 1, of a given length
_DTYPES = {str(type): dtype for dtype, type in TYPES.items()}


def write(path: Path, entries: Entries, crc_check: bool) -> None:
    checksum = 0
    with path.open("wb") as file:
        for name, value in entries.items():
            if isinstance(value, str):
                dims, kind, content = [0], "str", value.encode("utf-32-le")
            else:
                dims, kind, content = value.shape, str(TYPES[value.dtype]), value.tobytes()
            # MindSpore writes no record for a tensor without elements, and would misread one.
            for start in range(0, len(content) or kind == "str", RECORD_BYTES):
                tensor = {"dims": dims, "tensor_type": kind, "tensor_content": content[start : start + RECORD_BYTES]}
                file.write(record := Checkpoint(value=[{"tag": name, "tensor": tensor}]).SerializeToString())
                checksum = zlib.crc32(record, checksum)
        if crc_check:
            file.write(CRC_MARK + checksum.to_bytes(CRC_DIGITS))


def read(path: str, crc_check: bool) -> Entries:
    content = Path(path).read_bytes()
    end = len(content) - len(CRC_MARK) - CRC_DIGITS
    if end < 0 or content[end:-CRC_DIGITS] != CRC_MARK:
        end = len(content)
        if crc_check:
            warnings.warn(f"{path} has no checksum to check.", stacklevel=3)
    elif zlib.crc32(memoryview(content)[:end]) != int.from_bytes(content[-CRC_DIGITS:]):
        raise FileError(path, "is damaged: its checksum is wrong")
    if not end:
        raise FileError(path, "is empty")
    records = itertools.groupby(_records(path, content, end), key=lambda entry: entry.tag)
    return {name: _value(path, name, list(parts)) for name, parts in records}


def _records(path: str, content: bytes, end: int) -> Iterator[Any]:
    """One at a time, since protobuf takes no message of 2 GiB."""
    stream = io.BytesIO(content)
    while (start := stream.tell()) < end:
        try:
            entry: Any = stream.read(1) == _ENTRY_TAG and proto.parse_length_prefixed(Entry, stream)
        except (DecodeError, ValueError, OverflowError):
            entry = None
        if not entry or stream.tell() > end or not entry.HasField("tag") or not isinstance(entry.tag, str):
            raise FileError(path, f"is damaged, cut short or no checkpoint: the record at byte {start} cannot be read")
        yield entry


def _value(path: str, name: str, parts: list[Any]) -> np.ndarray | str:
    dims, kind = tuple(parts[0].tensor.dims), parts[0].tensor.tensor_type
    if kind == "Int4" or parts[0].HasField("maptensor"):
        raise UnsupportedError(f"cannot read {name!r} from {path}: it is a {kind or 'MapParameter'}.")
    content, shape = b"".join(part.tensor.tensor_content for part in parts), () if dims == (0,) else dims
    try:
        if kind == "str":
            return content.decode("utf-32-le").rstrip("\0")
        if min(shape, default=0) >= 0 and math.prod(shape) * _DTYPES[kind].itemsize == len(content):
            return np.frombuffer(content, _DTYPES[kind]).reshape(shape)
    except (KeyError, ValueError):
        pass
    raise FileError(path, f"is damaged: {name!r} is said to be {kind!r} of shape {shape}, but has {len(content)} bytes")
