"""The envelope of a `.cellc` file: a checked header of JSON, and blocks of bytes that can be used where they lie."""

import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..ir.errors import FileError
from ..ir.types import ALIGNMENT, DTYPES, short_name

MAGIC, VERSION = b"\x89CELLC\r\n", 1
_PREAMBLE = struct.Struct("<8sIIQQ")  # the magic, the version, a CRC-32 of all after it, the file's and header's size
_CHECKED_FROM = 16


class Blocks:
    """Collects arrays for a file. What `add` returns goes into the header."""

    def __init__(self) -> None:
        self.size = 0
        self._held: dict[int, tuple[Any, int, np.ndarray]] = {}

    def add(self, source: Any) -> dict[str, Any]:
        """For bytes too. An object is stored once."""
        if id(source) not in self._held:
            array = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else np.asarray(source, order="C")
            self._held[id(source)] = source, self.size, array
            self.size += array.nbytes + _padding(array.nbytes)
        _, offset, array = self._held[id(source)]
        return {"offset": offset, "dtype": short_name(array.dtype), "shape": array.shape}

    def pieces(self) -> Iterator[Any]:
        for _, _, array in self._held.values():
            yield array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8).data
            yield bytes(_padding(array.nbytes))


class StoredBlocks:
    """Takes what `Blocks.add` returned. What was one object is one again, and an array is a view of the file."""

    def __init__(self, data: np.ndarray) -> None:
        self._data = data
        self._given: dict[tuple[Any, ...], Any] = {}

    def array(self, entry: dict[str, Any]) -> np.ndarray:
        offset, dtype, shape = key = entry["offset"], DTYPES[entry["dtype"]].newbyteorder("<"), tuple(entry["shape"])
        return self._given.setdefault(key, np.ndarray(shape, dtype, self._data, offset))

    def bytes(self, entry: dict[str, Any]) -> bytes:
        return self._given.setdefault((entry["offset"], *entry["shape"]), self.array(entry).tobytes())


def _padding(size: int) -> int:
    return -size % ALIGNMENT


def pack(header: Any, blocks: Blocks) -> list[Any]:
    """The file, in pieces."""
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * _padding(_PREAMBLE.size + len(text))
    sizes = _PREAMBLE.size + len(text) + blocks.size, len(text)
    pieces, checksum = [_PREAMBLE.pack(MAGIC, VERSION, 0, *sizes)[_CHECKED_FROM:], text, *blocks.pieces()], 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_PREAMBLE.pack(MAGIC, VERSION, checksum, *sizes)[:_CHECKED_FROM], *pieces]


def unpack(file: BinaryIO, name: str) -> tuple[Any, int]:
    """Check the whole file. Returns its header, and where its blocks start."""
    preamble = file.read(_PREAMBLE.size)
    if not preamble.startswith(MAGIC):
        raise FileError(name, "is not a cellc program", "`cellc compile` and `program.save` write those.")
    if len(preamble) < _PREAMBLE.size:
        raise FileError(name, "is cut short")
    _, version, expected, size, header_size = _PREAMBLE.unpack(preamble)
    if version != VERSION:
        raise FileError(name, f"has format {version}, but this cellc reads format {VERSION}: it is newer, or damaged")
    # Read rather than mapped, so that what this process has no use for does not count toward its memory.
    checksum, room = zlib.crc32(preamble[_CHECKED_FROM:]), memoryview(bytearray(1 << 18))
    while count := file.readinto(room):  # pyright: ignore[reportAttributeAccessIssue]
        checksum = zlib.crc32(room[:count], checksum)
    if file.tell() != size:
        raise FileError(name, f"is damaged: it has {file.tell():,} bytes, and should have {size:,}")
    if checksum != expected:
        raise FileError(name, "is damaged: its checksum is wrong")
    file.seek(_PREAMBLE.size)
    return json.loads(file.read(header_size)), _PREAMBLE.size + header_size
