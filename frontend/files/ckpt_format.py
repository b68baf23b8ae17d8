"""`.ckpt` files: protobuf records one after another, and perhaps a checksum."""

import io
import itertools
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import proto
from google.protobuf.message import DecodeError

from ...backends.formats.reading import Damage, crc32, naming, stored_array, stored_type
from ...ir.errors import FileError, UnsupportedError
from ..dtype import TYPES
from .messages import MAX_MESSAGE, Checkpoint, Entry

Entries = dict[str, np.ndarray | str]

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


def read(path: str) -> tuple[Entries, bool]:
    with _Records(io.FileIO(path)) as file:
        end = max(file.size - len(CRC_MARK) - CRC_DIGITS, 0)
        file.seek(end)
        if not (has_checksum := file.read(len(CRC_MARK)) == CRC_MARK):
            end = file.size
        elif int.from_bytes(file.read(CRC_DIGITS)) != crc32(file, 0, end):
            raise FileError(path, "is damaged: its checksum is wrong")
        if not end:
            raise FileError(path, "is empty")
        entries: Entries = {}
        for name, parts in itertools.groupby(file.entries(end), key=lambda entry: entry.tag):
            if name in entries:
                raise FileError(path, f"has two entries named {name!r}")
            with naming(path, repr(name)):
                entries[name] = _value(path, name, list(parts))
    return entries, has_checksum


class _Records(io.BufferedReader):
    def __init__(self, raw: io.FileIO) -> None:
        super().__init__(raw)
        self.size = os.fstat(raw.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        """Nothing where the file has less: a record's length may be any number, which `read` would allocate."""
        return b"" if size and size > min(MAX_MESSAGE, self.size - self.tell()) else super().read(size)

    def entries(self, end: int) -> Iterator[Any]:
        """One at a time, since protobuf takes no message of 2 GiB."""
        self.seek(0)
        while (start := self.tell()) < end:
            try:
                entry: Any = self.read(1) == _ENTRY_TAG and proto.parse_length_prefixed(Entry, self)  # pyright: ignore
            except (DecodeError, ValueError):
                entry = None
            if not entry or self.tell() > end or not entry.HasField("tag"):
                problem = f"is damaged, cut short or no checkpoint: the record at byte {start} cannot be read"
                raise FileError(self.name, problem)
            yield entry


def _value(path: str, name: str, parts: list[Any]) -> np.ndarray | str:
    dims, kind = tuple(parts[0].tensor.dims), parts[0].tensor.tensor_type
    if kind == "Int4" or parts[0].HasField("maptensor"):
        raise UnsupportedError(f"cannot read {name!r} from {path}: it is a {kind or 'MapParameter'}.")
    if any((tuple(part.tensor.dims), part.tensor.tensor_type) != (dims, kind) for part in parts):
        raise Damage("its records differ in their type or shape")
    content = b"".join(part.tensor.tensor_content for part in parts)
    if kind in _DTYPES:
        return stored_array(stored_type(_DTYPES[kind], () if dims == (0,) else dims), content)
    if kind != "str":
        raise Damage(f"there is no type {kind!r}")
    try:
        return content.decode("utf-32-le").rstrip("\0")
    except UnicodeError:
        raise Damage("the string is not UTF-32") from None
