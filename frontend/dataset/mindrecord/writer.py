"""Writes MindRecord files. They grow in a private folder, and get their names when they are committed."""

import json
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self

from ....backends.formats.atomic import PARTIAL, replacing
from ....backends.formats.reading import naming
from ....ir.errors import ArgumentError, ArgumentTypeError
from ...ops.arguments import as_int
from ...origins import blaming
from .reader import BLOB, BLOB_PLACE, HEADER_SIZES, PAGE_SIZES, PREFIX, RAW, RAW_PLACE, VERSION, FileName, Reader
from .rows import Schema, StoredRow, blob_fields, decode_raw, describe_schema, encode, parse_schema

SHARD_COUNTS = range(1, 1001)
_COMMITTED = "its files have been committed"
_SQL_TYPES = {"int32": "INTEGER", "int64": "INTEGER", "float32": "REAL", "float64": "REAL", "string": "TEXT"}


@dataclass
class _Layout:
    """What all files of a set have in common."""

    names: list[str]
    schema: Schema = field(default_factory=dict)
    description: str = ""
    indexed: list[str] = field(default_factory=list)
    header_size: int = 1 << 24
    page_size: int = 1 << 25


class _ShardWriter:
    """The rows whose blobs share a page are a group. Its raw records lie together too, so they wait for its end."""

    def __init__(self, path: Path, number: int, layout: _Layout) -> None:
        self.path, self.index, self.number, self.layout = path, Path(f"{path}.db"), number, layout
        self.pages: list[dict[str, Any]] = []
        self.blob_page: dict[str, Any] = {}
        self.raw_page: dict[str, Any] = {}
        self.count = self.groups = self.saved = 0
        self.raws = bytearray()
        self.waiting: list[tuple[int, int, int, int]] = []  # where each row's raw record and blob start and end
        path.touch()
        columns = [f"{name} INT NOT NULL" for name in ("ROW_ID", *RAW_PLACE, "ROW_GROUP_ID", *BLOB_PLACE)]
        for n, name in enumerate(layout.indexed):
            columns += [f"INC_{n} INT", f'"{name}_0" {_SQL_TYPES[layout.schema[name].type]}']
        key = ", ".join(["ROW_ID", *(f"INC_{n}" for n in range(len(layout.indexed)))])
        with self._database() as database, database:
            database.execute(f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({key}))")
            database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
            database.execute("INSERT INTO SHARD_NAME VALUES(?)", [layout.names[number]])

    def _database(self) -> closing[sqlite3.Connection]:
        database = sqlite3.connect(self.index)
        database.execute("PRAGMA synchronous = OFF")  # it is synced once, when it gets its name
        return closing(database)

    def add(self, rows: Iterable[StoredRow]) -> None:
        with self.path.open("r+b") as file:
            for row in rows:
                raw, blob = _prefixed(row.raw), _prefixed(row.blob)
                used = self.blob_page.get("page_size", 0)
                if not self.waiting or max(len(self.raws) + len(raw), used + len(blob)) > self.layout.page_size:
                    self._end_group()
                    self.blob_page, used = self._new_page("BLOB_DATA", self.groups, self.count), 0
                    self.blob_page["row_group_ids"].append({"id": 0, "offset": 0})
                file.seek(self._end_of(self.blob_page))
                file.write(blob)
                self.waiting.append((len(self.raws), len(self.raws) + len(raw), used, used + len(blob)))
                self.raws += raw
                self.count, self.saved = self.count + 1, self.saved + row.saved
                self.blob_page.update(page_size=used + len(blob), end_row_id=self.count)

    def _new_page(self, kind: str, number: int, first_row: int) -> dict[str, Any]:
        page = {"page_id": len(self.pages), "shard_id": self.number, "page_type": kind, "page_type_id": number}
        self.pages.append(page | {"start_row_id": first_row, "end_row_id": 0, "page_size": 0, "row_group_ids": []})
        return self.pages[-1]

    def _end_of(self, page: dict[str, Any]) -> int:
        return self.layout.header_size + page["page_id"] * self.layout.page_size + page["page_size"]

    def _end_group(self) -> None:
        if not self.waiting:
            return
        if not self.raw_page or self.raw_page["page_size"] + len(self.raws) > self.layout.page_size:
            self.raw_page = self._new_page("RAW_DATA", len(self.pages) - self.groups - 1, 0)
        with self.path.open("r+b") as file:
            file.seek(self._end_of(self.raw_page))
            file.write(self.raws)
        with self._database() as database, database:
            marks = ", ".join("?" * (8 + 2 * len(self.layout.indexed)))
            database.executemany(f"INSERT INTO INDEXES VALUES({marks})", map(self._entry, range(len(self.waiting))))
        self.raw_page["row_group_ids"].append({"id": self.groups, "offset": self.raw_page["page_size"]})
        self.raw_page["page_size"] += len(self.raws)
        self.raws, self.waiting, self.groups = bytearray(), [], self.groups + 1

    def _entry(self, place: int) -> list[Any]:
        (start, end, *blob), offset = self.waiting[place], self.raw_page["page_size"]
        entry = [self.blob_page["start_row_id"] + place, self.raw_page["page_id"], offset + start, offset + end]
        entry += [self.groups, self.blob_page["page_id"], *blob]
        for value in decode_raw(
            self.layout.schema, bytes(self.raws[start + PREFIX : end]), self.layout.indexed
        ).values():
            entry += [0, value if value == value else "nan"]  # SQLite would make NULL of it
        return entry

    def finish(self) -> None:
        self._end_group()
        layout = self.layout
        schema = {"blob_fields": blob_fields(layout.schema), "desc": layout.description}
        header = {
            "header_size": layout.header_size,
            "index_fields": [{"index_field": name, "schema_id": 0} for name in layout.indexed] or None,
            "page": self.pages or None,
            "page_size": layout.page_size,
            "compression_size": self.saved,
            "schema": [schema | {"schema": describe_schema(layout.schema)}],
            "shard_addresses": layout.names,
            "shard_id": self.number,
            "statistics": None,
            "version": VERSION,
        }
        content = _prefixed(json.dumps(header, separators=(",", ":")).encode())
        if len(content) > layout.header_size:
            hint = "Write the rows again after set_header_size, or with larger pages."
            raise ArgumentError(f"needs a header of {len(content):,} bytes, but has {layout.header_size:,}.", hint)
        with self.path.open("r+b") as file:
            file.write(content)


def _prefixed(content: bytes) -> bytes:
    return len(content).to_bytes(PREFIX, "little") + content


class FileWriter:
    """Writes rows to `file_name`, or to `shard_num` files that are numbered after it. None appears before `commit`."""

    def __init__(self, file_name: FileName, shard_num: int = 1, overwrite: bool = False) -> None:
        with blaming("FileWriter"):
            if not isinstance(file_name, str | os.PathLike) or not os.path.basename(file_name):
                raise ArgumentError(f"needs a file's name, but got {file_name!r}.")
            count = _within(1 if shard_num is None else shard_num, SHARD_COUNTS, "shard_num")
        path, digits = Path(file_name).absolute(), len(str(count - 1))
        self._folder, self._overwrite = path.parent, overwrite
        self._layout = _Layout([f"{path.name}{n:0{digits}}" for n in range(count)] if count > 1 else [path.name])
        self._shards: list[_ShardWriter] = []
        self._ended = ""  # why it takes no more rows

    @classmethod
    def open_for_append(cls, file_name: FileName) -> Self:
        """The old rows are copied, so the files stay as they are until `commit`."""
        with blaming("open_for_append"):
            shards = Reader(file_name).shards
            first, writer = shards[0], cls(file_name, overwrite=True)
            names = [shard.path.name for shard in shards]
            writer._layout = _Layout(names, first.schema, first.description)
            writer.set_header_size(first.header_size)
            writer.set_page_size(first.page_size)
            writer.add_index(first.indexed)
            for old, new in zip(shards, writer._started(), strict=True):
                with naming(old.path):
                    new.add(StoredRow(old.record(n, RAW), old.record(n, BLOB), 0) for n in range(old.count))
                new.saved = old.saved
        return writer

    def add_schema(self, content: Mapping[str, Any], desc: str | None = None) -> None:
        with blaming("add_schema"):
            if self._layout.schema:
                raise ArgumentError("was called before, and a file has one schema.")
            self._layout.schema, self._layout.description = parse_schema(content), str(desc or "")

    def add_index(self, index_fields: Sequence[str]) -> None:
        """Without a call, all numbers and strings are indexed."""
        with blaming("add_index"):
            self._need_no_rows()
            allowed = self._scalars()
            if isinstance(index_fields, str) or any(name not in allowed for name in index_fields):
                raise ArgumentError(
                    f"needs a list of the schema's numbers and strings, {allowed}, not {index_fields!r}."
                )
            self._layout.indexed = list(dict.fromkeys([*self._layout.indexed, *index_fields]))

    def set_header_size(self, header_size: int) -> None:
        with blaming("set_header_size"):
            self._need_no_rows()
            self._layout.header_size = _within(header_size, HEADER_SIZES, "size")

    def set_page_size(self, page_size: int) -> None:
        with blaming("set_page_size"):
            self._need_no_rows()
            self._layout.page_size = _within(page_size, PAGE_SIZES, "size")

    def write_raw_data(self, raw_data: Sequence[Mapping[str, Any]], parallel_writer: bool = False) -> None:
        """Writes all of these rows, or none if one does not fit the schema. `parallel_writer` has no effect."""
        with blaming("write_raw_data"):
            self._need_open()
            if not isinstance(raw_data, list | tuple):
                raise ArgumentTypeError(f"needs a list of rows, but got {type(raw_data).__name__}.")
            rows = [encode(self._layout.schema, row, number) for number, row in enumerate(raw_data)]
            for number, row in enumerate(rows):
                if (size := PREFIX + max(len(row.raw), len(row.blob))) > self._layout.page_size:
                    hint = f"A page has {self._layout.page_size:,}. Call set_page_size before the first row."
                    raise ArgumentError(f"needs {size:,} bytes for row {number}.", hint)
            shards, unwritten = self._started(), iter(rows)
            each, spare = divmod(len(rows), len(shards))
            favoured = set(sorted(shards, key=lambda shard: shard.count)[:spare])  # the files stay level
            self._ended = "an earlier call failed while it wrote"
            for shard in shards:
                if count := each + (shard in favoured):
                    shard.add(islice(unwritten, count))
            self._ended = ""

    def commit(self) -> None:
        with blaming("commit"):
            if self._ended == _COMMITTED:
                return
            self._need_open()
            shards = self._started()
            self._check_targets()
            self._ended = "an earlier commit failed"
            with ExitStack() as stack:  # all files are complete before the first gets its name
                stack.callback(self._discard)
                for shard in shards:
                    shard.finish()
                for path in (path for shard in shards for path in (shard.path, shard.index)):
                    shutil.move(path, stack.enter_context(replacing(self._folder / path.name, private=True)))
            self._ended = _COMMITTED

    def _scalars(self) -> list[str]:
        return [name for name, each in self._layout.schema.items() if not each.is_blob]

    def _need_no_rows(self) -> None:
        if self._shards:
            raise ArgumentError("must come before the first rows are written.")

    def _need_open(self) -> None:
        if self._ended:
            raise ArgumentError(f"cannot go on, because {self._ended}.")
        if not self._layout.schema:
            raise ArgumentError("needs a schema.", "Call add_schema first.")

    def _check_targets(self) -> None:
        if not self._folder.is_dir():
            raise ArgumentError(f"cannot find the folder {self._folder}.")
        for path in (self._folder / f"{name}{suffix}" for name in self._layout.names for suffix in ("", ".db")):
            if path.exists() and not path.is_file():
                raise ArgumentError(f"cannot replace {path}, which is not a file.")
            if path.exists() and not self._overwrite:
                raise ArgumentError(f"would replace {path}.", "FileWriter(..., overwrite=True) allows that.")

    def _started(self) -> list[_ShardWriter]:
        if not self._shards:
            self._check_targets()
            layout, scratch = self._layout, tempfile.mkdtemp(dir=self._folder, prefix=PARTIAL)
            self._discard = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            # SQLite ignores the letter case of a column's name.
            layout.indexed = list({name.lower(): name for name in layout.indexed or self._scalars()}.values())
            self._shards = [_ShardWriter(Path(scratch, name), n, layout) for n, name in enumerate(layout.names)]
        return self._shards


def _within(value: Any, allowed: range, what: str) -> int:
    if (number := as_int(value, what)) not in allowed:
        raise ArgumentError(f"needs a {what} from {allowed[0]:,} to {allowed[-1]:,}, but got {number:,}.")
    return number
