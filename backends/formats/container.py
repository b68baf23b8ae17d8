"""The envelope of a `.cellc` file: a checked header of JSON, and blocks of bytes that can be used where they lie."""

import io
import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ...ir.errors import FileError
from ...ir.types import ALIGNMENT, DTYPES, TensorType, short_name
from ..runtime.buffers import aligned_copies
from .reading import Damage, crc32, stored_array, stored_type

MAGIC, VERSION = b"\x89CELLC\r\n", 3
_PREAMBLE = struct.Struct("<8sIIQQ")  # the magic, the version, a CRC-32 of all after it, the file's and header's size
_CHECKED_FROM = 16
MAX_HEADER = 1 << 26  # bytes: enough for a million weights


class Contents(NamedTuple):
    version: int
    header: Any
    blocks: "StoredBlocks"


class Blocks:
    """Collects arrays for a file. What `add` returns goes into the header."""

    def __init__(self) -> None:
        self.size = 0
        self._contents: list[np.ndarray] = []
        self._by_checksum: dict[tuple[int, int], list[tuple[int, np.ndarray]]] = {}
        self._by_id: dict[int, tuple[Any, dict[str, Any]]] = {}  # with the object, so that its id stays its own

    def add(self, source: Any) -> dict[str, Any]:
        """For bytes too. The same content is stored once."""
        if id(source) not in self._by_id:
            array = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else np.asarray(source, order="C")
            content = array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8)
            block = {"offset": self._offset(content), "dtype": short_name(array.dtype), "shape": array.shape}
            self._by_id[id(source)] = source, block
        return self._by_id[id(source)][1]

    def _offset(self, content: np.ndarray) -> int:
        alike = self._by_checksum.setdefault((len(content), zlib.crc32(content.data)), [])
        for offset, other in alike:
            if _are_equal(content, other):
                return offset
        alike.append((offset := self.size, content))
        self._contents.append(content)
        self.size += len(content) + _padding(len(content))
        return offset

    def pieces(self) -> Iterator[Any]:
        for content in self._contents:
            yield content.data
            yield bytes(_padding(len(content)))


def _are_equal(a: np.ndarray, b: np.ndarray, step: int = 1 << 20) -> bool:
    """A part at a time, since the comparison takes as much memory again."""
    return all(np.array_equal(a[start : start + step], b[start : start + step]) for start in range(0, len(a), step))


def described_type(entry: Any) -> TensorType:
    match entry:
        case {"dtype": str(name), "shape": list(shape)} if name in DTYPES and all(type(size) is int for size in shape):
            return stored_type(DTYPES[name].newbyteorder("<"), shape)
    raise Damage("an array has no dtype or shape")


class StoredBlocks:
    """Takes what `Blocks.add` returned. What was one object is one again, and an array is a view of the file."""

    def __init__(self, data: np.ndarray) -> None:
        self._data = data
        self._given: dict[tuple[Any, ...], Any] = {}

    def array(self, entry: Any) -> np.ndarray:
        type, offset = described_type(entry), entry.get("offset")
        if not isinstance(offset, int):
            raise Damage("a block has no offset")
        if offset % ALIGNMENT or not 0 <= offset <= len(self._data) - type.nbytes:
            raise Damage(f"no block of {type} can start at {offset:,}")
        if (offset, type) not in self._given:
            self._given[offset, type] = stored_array(type, self._data[offset : offset + type.nbytes])
        return self._given[offset, type]

    def bytes(self, entry: Any) -> bytes:
        array = self.array(entry)
        return self._given.setdefault((id(array),), array.tobytes())


def _padding(size: int) -> int:
    return -size % ALIGNMENT


def pack(header: Any, blocks: Blocks, version: int = VERSION) -> list[Any]:
    """The file, in pieces."""
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * _padding(_PREAMBLE.size + len(text))
    sizes = _PREAMBLE.size + len(text) + blocks.size, len(text)
    pieces, checksum = [_PREAMBLE.pack(MAGIC, version, 0, *sizes)[_CHECKED_FROM:], text, *blocks.pieces()], 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_PREAMBLE.pack(MAGIC, version, checksum, *sizes)[:_CHECKED_FROM], *pieces]


def read_file(path: str | os.PathLike[str]) -> Contents:
    """The blocks are mapped."""
    with open(path, "rb") as file:
        header, start = unpack(file, os.fspath(path))
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return Contents(_version(mapped), header, StoredBlocks(np.frombuffer(mapped, np.uint8)[start:]))


def read_bytes(content: bytes, name: str) -> Contents:
    header, start = unpack(io.BytesIO(content), name)
    (copy,) = aligned_copies([np.frombuffer(content, np.uint8)[start:]])
    copy.flags.writeable = False  # as a mapped file is
    return Contents(_version(content), header, StoredBlocks(copy))


def _version(content: bytes | mmap.mmap) -> int:
    return _PREAMBLE.unpack_from(content)[1]


def unpack(file: BinaryIO, name: str) -> tuple[Any, int]:
    """Check the whole file. Returns its header, and where its blocks start."""
    preamble = file.read(_PREAMBLE.size)
    if not preamble.startswith(MAGIC):
        raise FileError(name, "is not a cellc program", "`cellc compile` and `program.save` write those.")
    if len(preamble) < _PREAMBLE.size:
        raise FileError(name, "is cut short")
    _, version, expected, size, header_size = _PREAMBLE.unpack(preamble)
    if not 1 <= version <= VERSION:
        raise FileError(name, f"has format {version}, but this cellc reads 1 to {VERSION}: it is newer, or damaged")
    if (found := file.seek(0, os.SEEK_END)) != size:
        raise FileError(name, f"is damaged: it has {found:,} bytes, and should have {size:,}")
    if (start := _PREAMBLE.size + header_size) > size or _padding(start):
        raise FileError(name, f"is damaged: its header cannot have {header_size:,} bytes")
    if header_size > MAX_HEADER:
        raise FileError(name, f"has a header of {header_size:,} bytes, but the limit is {MAX_HEADER:,}")
    if crc32(file, _CHECKED_FROM, size) != expected:
        raise FileError(name, "is damaged: its checksum is wrong")
    file.seek(_PREAMBLE.size)
    try:
        return json.loads(file.read(header_size)), start
    except (ValueError, RecursionError) as error:
        cause = "it nests too deep" if isinstance(error, RecursionError) else error
        raise FileError(name, f"is damaged: its header is not JSON that can be read: {cause}") from None
