"""Reads MindRecord files.

A file is a JSON header and then pages of one size. The header, and each record in a page, follows its length in 8
little-endian bytes. The index, NAME.db, says where each row's two records lie.
"""

import json
import os
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ....backends.formats.reading import Damage, naming
from ....ir.errors import ArgumentError, ArgumentTypeError, FileError
from ...ops.arguments import only_default
from ...origins import blaming
from .rows import Field, blob_fields, decode_blob, decode_raw, describe_schema, parse_schema

VERSION = "3.0"
HEADER_SIZES, PAGE_SIZES = range(1 << 14, (1 << 27) + 1), range(1 << 15, (1 << 28) + 1)
PREFIX = 8  # bytes of a length
RAW_PLACE = ("PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END")
BLOB_PLACE = ("PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END")
RAW, BLOB = 0, 1

FileName = str | os.PathLike[str]


class Shard:
    """One file. It is opened for each row, so threads and forked processes share nothing."""

    def __init__(self, path: FileName) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_file():
            raise ArgumentError(f"cannot find the file {os.fspath(path)}.")
        with self.path.open("rb") as file, naming(self.path, "its header"):
            self._stamp = _stamp(file)
            try:
                self._read_header(file)
            except ArgumentError as error:
                raise Damage(f"MindRecord {error.message.rstrip('.')}") from None
            except (json.JSONDecodeError, UnicodeError, LookupError, TypeError, RecursionError):
                raise Damage("it is not JSON with the entries of MindRecord") from None
        self.places = self._read_index()

    def _read_header(self, file: BinaryIO) -> None:
        length = int.from_bytes(file.read(PREFIX), "little")
        if not 0 < length <= min(self._stamp[0] - PREFIX, HEADER_SIZES[-1]):
            raise FileError(self.path, "is cut short, encrypted, or no MindRecord file")
        header = json.loads(file.read(length))
        if header["version"] != VERSION:
            raise FileError(self.path, f"has version {header['version']} of MindRecord, and cellc reads {VERSION}")
        self.header_size, self.page_size = header["header_size"], header["page_size"]
        for size, allowed in ((self.header_size, HEADER_SIZES), (self.page_size, PAGE_SIZES)):
            if type(size) is not int or size not in allowed:
                raise Damage(f"no header or page has the size {size!r}")
        described = header["schema"][0]
        self.schema, self.description = parse_schema(described["schema"]), described["desc"]
        if described["blob_fields"] != blob_fields(self.schema):
            raise Damage("its blob fields are not those of its schema")
        self.indexed = [each["index_field"] for each in header["index_fields"] or []]
        self.set_names = [os.path.basename(name) for name in header["shard_addresses"]]
        self.saved = header.get("compression_size", 0)
        pages = [page for page in header["page"] or [] if page["page_type"] == "BLOB_DATA"]
        self.count = sum(page["end_row_id"] - page["start_row_id"] for page in pages)

    def _read_index(self) -> np.ndarray:
        """For each row and each of its records, the first byte and the end."""
        index = Path(f"{self.path}.db")
        if not index.is_file():
            raise FileError(self.path, f"lacks its index, {index.name}", "Copy and rename the two files together.")
        query = f"SELECT {', '.join(RAW_PLACE + BLOB_PLACE)} FROM INDEXES ORDER BY ROW_ID LIMIT ?"
        try:
            with closing(sqlite3.connect(f"{index.as_uri()}?immutable=1", uri=True)) as database:
                rows = database.execute(query, [self._stamp[0] // PREFIX])
                table: np.ndarray = np.fromiter(rows, np.dtype((np.int64, 6))).reshape(-1, 2, 3)
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise FileError(index, f"is damaged, or no MindRecord index: {error}") from None
        if len(table) != self.count:
            raise FileError(index, f"lists {len(table)} rows, but {self.path.name} has {self.count}")
        pages, starts, ends = np.moveaxis(table, 2, 0)
        if ((pages < 0) | (pages >> 32 > 0) | (starts < 0) | (ends <= starts) | (ends > self.page_size)).any():
            raise FileError(index, "is damaged: it puts a row outside its page")
        places = self.header_size + table[..., :1] * self.page_size + table[..., 1:]
        if (end := places.max(initial=0)) > self._stamp[0]:
            raise FileError(self.path, f"is cut short: it has {self._stamp[0]:,} bytes, but its rows need {end:,}")
        return places

    def record(self, number: int, kind: int) -> bytes:
        start, end = self.places[number, kind].tolist()
        with self.path.open("rb") as file:
            if _stamp(file) != self._stamp:
                raise FileError(self.path, "has changed since it was opened")
            file.seek(start)
            if (length := int.from_bytes(file.read(PREFIX), "little")) != end - start - PREFIX:
                raise FileError(self.path, f"is damaged at row {number}, or has the index of another file")
            return file.read(length)

    def values(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        values = {}
        with naming(self.path, f"row {number}"):
            if scalars := [name for name in names if not self.schema[name].is_blob]:
                values |= decode_raw(self.schema, self.record(number, RAW), scalars)
            if len(scalars) < len(names):
                values |= decode_blob(self.schema, self.record(number, BLOB), names)
        return values


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _whole_set(shard: Shard) -> list[Shard]:
    if len(shard.set_names) <= 1:
        return [shard]
    hint = "To read just some files, or renamed ones, give a list of them."
    if shard.path.name not in shard.set_names:
        raise FileError(shard.path, f"was written as one of {shard.set_names[0]} to {shard.set_names[-1]}", hint)
    paths = [shard.path.parent / name for name in shard.set_names]
    if missing := [path.name for path in paths if not os.path.isfile(path)]:
        raise FileError(shard.path, f"is one of {len(paths)} files, of which {missing[0]} is missing", hint)
    return [shard if path == shard.path else Shard(path) for path in paths]


class Reader:
    """Rows by their number. One name stands for all the files that were written with it, and a list for just those."""

    def __init__(self, files: FileName | Sequence[FileName]) -> None:
        if isinstance(files, str | os.PathLike):
            self.shards = _whole_set(Shard(files))
        elif isinstance(files, list | tuple) and files and all(isinstance(each, str | os.PathLike) for each in files):
            self.shards = list(map(Shard, files))
        else:
            raise ArgumentTypeError(f"needs a file's name, or a list of one or more, but got {files!r}.")
        first = self.shards[0]
        for shard in self.shards:
            if shard.schema != first.schema:
                raise FileError(shard.path, f"has another schema than {first.path}")
        self.schema, self.names = first.schema, list(first.schema)
        self._starts = list(accumulate((len(shard.places) for shard in self.shards), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def values(self, index: int, columns: Sequence[str]) -> dict[str, Any]:
        """Python's numbers, strings and bytes, and arrays."""
        place = bisect_right(self._starts, index) - 1
        return self.shards[place].values(index - self._starts[place], columns)

    def row(self, index: int, columns: Sequence[str]) -> tuple[np.ndarray, ...]:
        values = self.values(index, columns)
        return tuple(_as_array(self.schema[name], values[name]) for name in columns)


def _as_array(field: Field, value: Any) -> np.ndarray:
    if field.type == "bytes":
        return np.frombuffer(value, np.uint8).copy()
    return np.asarray(value, str if field.type == "string" else field.type)


class FileReader:
    """Gives each row as a dict, in the order of the files. `num_consumer` has no effect."""

    def __init__(
        self,
        file_name: FileName | Sequence[FileName],
        num_consumer: int = 4,
        columns: Sequence[str] | None = None,
        operator: Any = None,
    ) -> None:
        with blaming("FileReader"):
            only_default(operator=(operator, None))
            self._reader = Reader(file_name)
            if isinstance(columns, str) or not set(columns or ()) <= set(self._reader.names):
                raise ArgumentError(f"needs a list of columns among {self._reader.names}, but got {columns!r}.")
        self._columns = list(columns or self._reader.names)
        self._unread = iter(range(len(self._reader)))

    def get_next(self) -> Iterator[dict[str, Any]]:
        """The rows that no earlier call has given."""
        for index in self._unread:
            with blaming("FileReader"):
                row = self._reader.values(index, self._columns)
            yield row

    def schema(self) -> dict[str, dict[str, Any]]:
        return describe_schema(self._reader.schema)

    def len(self) -> int:
        return len(self._reader)

    def close(self) -> None:
        self._unread = iter(())
