"""Reads TFRecord files of `Example` messages."""

from __future__ import annotations

import functools
import gzip
import io
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...ir.errors import FileError
from ..ops.arguments import one_of, require
from ..origins import blaming
from .records import StreamedDataset
from .samplers import Shuffle
from .schema import as_schema, dtype_of

_HEADER, _FOOTER = struct.Struct("<8sI"), 4  # a record's length and that length's checksum; the record's checksum
_TYPES = {"bytes_list": "uint8", "float_list": "float32", "int64_list": "int64"}  # of a column without a schema


@functools.lru_cache(maxsize=1024)
def _checksum(data: bytes) -> int:
    """CRC-32C, masked as the format has it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _open(path: str, compression: str) -> IO[bytes] | gzip.GzipFile:
    if compression == "zlib":
        return io.BytesIO(zlib.decompress(Path(path).read_bytes()))
    return gzip.open(path) if compression == "gzip" else open(path, "rb")


def _examples(path: str, compression: str) -> Iterator[dict[str, Any]]:
    """The features of each, by name."""
    from google.protobuf.message import DecodeError

    from ..files.messages import Example

    try:
        with _open(path, compression) as file:
            while header := file.read(_HEADER.size):
                length, checksum = _HEADER.unpack(header)
                if checksum != _checksum(length):
                    raise FileError(path, "is damaged, or is not a TFRecord file", "Is compression_type right?")
                record = file.read(size := int.from_bytes(length, "little"))
                if len(record) + len(file.read(_FOOTER)) < size + _FOOTER:
                    raise EOFError("it ends inside a record")
                yield {entry.key: entry.value for entry in Example.FromString(record).features.feature}
    except (DecodeError, EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise FileError(path, f"is damaged: {error}") from None


def _list_kind(feature: Any) -> str:
    return next((kind for kind in _TYPES if feature.HasField(kind)), "bytes_list")


def _array(feature: Any, column: Mapping[str, Any]) -> np.ndarray:
    kind, dtype = _list_kind(feature), dtype_of(column)
    values = list(getattr(feature, kind).value)
    if kind == "bytes_list" and dtype.kind == "U":
        array = np.array([each.decode() for each in values], dtype)
    elif kind == "bytes_list" and dtype.kind in "iu" and dtype.itemsize == 1:
        width = max(map(len, values), default=0)
        array = np.frombuffer(b"".join(each.ljust(width) for each in values), dtype)
    elif dtype.kind in {"float_list": "f", "int64_list": "iub"}.get(kind, ""):
        array = np.array(values, dtype)
    else:
        raise ValueError(f"it is stored as {kind}")
    return array.reshape(column.get("shape", -1))


class TFRecordDataset(StreamedDataset):
    """Without a schema, the columns are the first record's features, as vectors. Shards are whole files by default."""

    def __init__(
        self,
        dataset_files: Any,
        schema: Any = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: Any = None,
        compression_type: str | None = None,
    ) -> None:
        super().__init__(dataset_files, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)
        with blaming("TFRecordDataset"):
            self._compression = one_of(compression_type or "", ("", "gzip", "zlib"), "compression_type")
            self.schema = None if schema is None else as_schema(schema)
            columns = self.schema.columns if self.schema else self._first_columns()
            self._names = [each["name"] for each in columns]
            self._columns = [columns[place] for place in self._places(columns_list or self._names)]
            self._names = [each["name"] for each in self._columns]
            if not shard_equal_rows:
                require(len(self.dataset_files) >= self.num_shards, "a file for each shard, or shard_equal_rows=True")
                self.dataset_files, self._shares_files = self.dataset_files[self.shard_id :: self.num_shards], False
        if self.schema and not self.num_samples:
            self.num_samples = self.schema.num_rows or None

    def _first_columns(self) -> list[dict[str, Any]]:
        for path in self.dataset_files:
            for features in _examples(path, self._compression):
                return [{"name": name, "type": _TYPES[_list_kind(features[name])]} for name in sorted(features)]
        raise FileError(self.dataset_files[0], "is empty")

    def _records(self, path: str) -> Iterable[Sequence[Any]]:
        for number, features in enumerate(_examples(path, self._compression)):
            row = []
            for column in self._columns:
                if (name := column["name"]) not in features:
                    raise FileError(path, f"has no feature {name!r} in record {number}")
                try:
                    row.append(_array(features[name], column))
                except (OverflowError, ValueError) as error:
                    raise FileError(path, f"does not fit the schema for {name!r} in record {number}: {error}") from None
            yield row
