"""Sources that read text, CSV and MindRecord files."""

from __future__ import annotations

import csv
import functools
import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, FileError
from ..ops.arguments import as_int, require
from ..origins import blaming
from .pipeline import Epoch
from .rows import Row, as_list, distinct_names
from .samplers import (
    BuiltinSampler,
    Population,
    Shuffle,
    check_shard,
    sample_limit,
    select_sampler,
    shared_seed,
    shuffles,
)
from .sources import MappableDataset, SourceDataset


def _matching(patterns: Any) -> list[str]:
    files = set()
    for pattern in as_list(patterns):
        if not isinstance(pattern, str | os.PathLike):
            raise ArgumentTypeError(f"needs paths as dataset_files, but got {pattern!r}.")
        found = [pattern] if os.path.isfile(pattern) else glob.glob(os.fspath(pattern), recursive=True)
        if not (found := [os.path.abspath(each) for each in found if os.path.isfile(each)]):
            raise ArgumentError(f"finds no file that matches {os.fspath(pattern)!r}.")
        files.update(found)
    require(bool(files), "at least one file")
    return sorted(files)


def text_lines(path: str, newline: str | None = None) -> Iterator[str]:
    try:
        with open(path, encoding="utf-8-sig", newline=newline) as file:
            for line in file:
                if "\0" in line:  # as in UTF-16
                    raise UnicodeError
                yield line
    except FileNotFoundError:
        raise FileError(path, "does not exist") from None
    except UnicodeError:
        raise FileError(path, "is not text in UTF-8", "Save it in that encoding.") from None


class StreamedDataset(SourceDataset):
    """Reads its files one after another. Only a shuffle of the rows holds them in memory."""

    _shares_files = True  # or else each shard has files of its own

    def __init__(
        self,
        dataset_files: Any,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(None, num_parallel_workers, cache)
        with blaming(self._origin.operator):
            check_shard(num_shards, shard_id)
            self.dataset_files, self.num_samples = _matching(dataset_files), sample_limit(num_samples)
            if not isinstance(shuffle, Shuffle):
                shuffle = Shuffle.GLOBAL if shuffles(shuffle) else Shuffle.FALSE
        self._mode, self.num_shards, self.shard_id = shuffle, num_shards or 1, shard_id or 0

    def _records(self, path: str) -> Iterable[Sequence[Any]]:
        raise NotImplementedError

    @functools.cached_property
    def _shard_size(self) -> int:
        count = sum(1 for path in self.dataset_files for _ in self._records(path))
        return -(-count // self.num_shards) if self._shares_files else count

    def _known_size(self) -> int:
        return min(self._shard_size, self.num_samples or self._shard_size)

    def is_shuffled(self) -> bool:
        return self._mode != Shuffle.FALSE

    def is_sharded(self) -> bool:
        return self.num_shards > 1

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        files, mode = list(self.dataset_files), self._mode
        seed = epoch.order(self, lambda: shared_seed(self.num_shards, epoch.numbers)) if self.is_shuffled() else 0
        random = np.random.default_rng(seed)

        def shuffled(items: Iterable[Any]) -> list[Any]:
            random.shuffle(items := list(items))
            return items

        def read(paths: Iterable[str]) -> Iterator[Sequence[Any]]:
            for path in paths:
                yield from shuffled(self._records(path)) if mode == Shuffle.INFILE else self._records(path)

        files = files if mode in (Shuffle.FALSE, Shuffle.INFILE) else shuffled(files)
        records: Iterable[Sequence[Any]] = read(files)
        if self.is_sharded() and self._shares_files:  # each has a run of rows, and the first rows fill up the last
            start = self.shard_id * self._shard_size
            records = itertools.islice(read(itertools.cycle(files)), start, start + self._shard_size)
        if mode not in (Shuffle.FALSE, Shuffle.FILES, Shuffle.INFILE):
            records = shuffled(records)
        return (tuple(map(np.array, record)) for record in itertools.islice(records, self.num_samples))


class TextFileDataset(StreamedDataset):
    """A row for each line that is not empty."""

    _names = ("text",)

    def _records(self, path: str) -> Iterable[Sequence[Any]]:
        return ((line.removesuffix("\n"),) for line in text_lines(path) if line != "\n")


class CSVDataset(StreamedDataset):
    """Without `column_names`, each file starts with them. The type of a column's default is that of its values."""

    def __init__(
        self,
        dataset_files: Any,
        field_delim: str = ",",
        column_defaults: Sequence[Any] | None = None,
        column_names: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(dataset_files, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)
        self.field_delim, self._has_header = field_delim or ",", not column_names
        with blaming("CSVDataset"):
            require(len(self.field_delim) == 1 and self.field_delim not in '"\r\n', "one character as field_delim")
            self._names = self.column_names = distinct_names(column_names or self._header(), "column_names")
            self.column_defaults = list(column_defaults or [""] * len(self._names))
            if len(self.column_defaults) != len(self._names):
                count, hint = len(self.column_defaults), f"The fields are taken to end at {self.field_delim!r}."
                raise ArgumentError(f"got {count} column_defaults, for the columns {self._names}.", hint)
            require(all(isinstance(each, str | int | float) for each in self.column_defaults), "plain column_defaults")

    def _fields(self, path: str) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank lines, each with the number of its last line."""
        reader = csv.reader(text_lines(path, ""), delimiter=self.field_delim, strict=True)
        try:
            yield from ((reader.line_num, fields) for fields in reader if len(fields) > 1 or "".join(fields).strip())
        except csv.Error as error:
            raise FileError(path, f"is not valid CSV at line {reader.line_num}: {error}") from None

    def _header(self) -> list[str]:
        """A column without a name, such as the index that pandas writes, is named for its place."""
        for _, fields in self._fields(self.dataset_files[0]):
            return _named(fields)
        raise FileError(self.dataset_files[0], "is empty")

    def _records(self, path: str) -> Iterable[Sequence[Any]]:
        rows = self._fields(path)
        for _, fields in itertools.islice(rows, 1 if self._has_header else 0):
            if _named(fields) != self._names:
                raise FileError(path, f"has the columns {fields}, but the first file has {self._names}")
        for line, fields in rows:
            if len(fields) != len(self._names):
                problem = f"has {len(fields)} fields at line {line}, for the columns {self._names}"
                raise FileError(path, problem, f"The fields are taken to end at {self.field_delim!r}.")
            yield [_value(*each, path, line) for each in zip(fields, self.column_defaults, strict=True)]


def _named(header: Sequence[str]) -> list[str]:
    return [name or f"column_{place}" for place, name in enumerate(header)]


def _value(field: str, default: Any, path: str, line: int) -> Any:
    if isinstance(default, str):
        return field
    dtype = np.float32 if isinstance(default, float) else np.int32
    try:
        number = float(field)
        if dtype is np.int32 and not (-(2**31) <= number < 2**31 and number == int(number)):
            raise ValueError
    except ValueError:
        raise FileError(path, f"has {field!r} at line {line}, which is no {dtype.__name__}") from None
    return dtype(number)


class _FileSampler(BuiltinSampler):
    """Shuffles the order of the files, or else the rows within each."""

    def __init__(self, sizes: Sequence[int], mode: Shuffle, num_shards: int) -> None:
        self._ends, self._mode, self._num_shards = np.cumsum(sizes), mode, num_shards

    def _choose_among(self, rows: Population) -> np.ndarray:
        random = np.random.default_rng(shared_seed(self._num_shards, rows.epoch))
        files = np.split(np.arange(rows.size), self._ends[:-1])
        if self._mode == Shuffle.FILES:
            return np.concatenate([files[number] for number in random.permutation(len(files))])
        return np.concatenate([random.permutation(file) for file in files])

    def is_shuffled(self) -> bool:
        return True


class MindDataset(MappableDataset):
    """From MindRecord files. A single path stands for the whole set that its file belongs to."""

    def __init__(
        self,
        dataset_files: Any = None,
        columns_list: Sequence[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        padded_sample: Mapping[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: Any = None,
        *,
        dataset_file: Any = None,
    ) -> None:
        from .mindrecord.reader import Reader

        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        self.dataset_files = dataset_files or dataset_file  # its name in MindSpore 1.x
        with blaming("MindDataset"):
            require(bool(self.dataset_files), "dataset_files")
            require((padded_sample is None) == (num_padded is None), "both padded_sample and num_padded, or neither")
            self._reader = Reader(self.dataset_files)
            self._names = self._reader.names
            self._names = self.columns_list = [
                self._names[place] for place in self._places(columns_list or self._names)
            ]
            self.padded_sample, self.num_padded = padded_sample, as_int(num_padded or 0, "num_padded")
            require(self.num_padded >= 0, "a num_padded that is not negative")
            require(padded_sample is None or set(self._names) <= set(padded_sample), "each column in padded_sample")
        if shuffle in (Shuffle.FILES, Shuffle.INFILE):
            sizes = [*(len(shard.places) for shard in self._reader.shards), self.num_padded]
            self.sampler = select_sampler(num_samples, None, False, num_shards, shard_id)
            self.sampler.add_child(_FileSampler(sizes, shuffle, num_shards or 1))

    def _stored_size(self) -> int:
        return len(self._reader) + self.num_padded

    def _column_values(self, name: str) -> np.ndarray:
        require(name in self._reader.names and not self.num_padded, f"the column {name!r} in all rows, to sample by it")
        return np.array([self._reader.row(index, [name])[0].item() for index in range(self._stored_size())])

    def _row_at(self, index: int) -> Row:
        if self.padded_sample is None or index < len(self._reader):
            return self._reader.row(index, self._names)
        stored = zip(self._names, self._reader.row(0, self._names), strict=True)
        return tuple(_like(self.padded_sample[name], model) for name, model in stored)


def _like(value: Any, model: np.ndarray) -> np.ndarray:
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    return np.array(value, None if model.dtype.kind == "U" else model.dtype)
