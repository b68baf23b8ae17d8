"""The leaves of a pipeline: what all sources share, and those over the user's own objects."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, BoundsError, ShapeError
from ..dtype import to_numpy
from ..ops.arguments import as_int, require
from ..origins import blaming
from . import batching
from .cursors import Cursor
from .pipeline import Dataset, Epoch
from .randomness import undoing_draws
from .rows import Row, as_arrays, as_list, as_row, distinct_names
from .samplers import (
    BuiltinSampler,
    Population,
    SubsetRandomSampler,
    SubsetSampler,
    as_sampler,
    rewindable,
    sample_limit,
    select_sampler,
)
from .schema import as_schema, dtype_of
from .workers import Stage


class SourceDataset(Dataset):
    """A dataset without children."""

    _names: Sequence[str] = ()

    def _column_list(self) -> list[str]:
        return list(self._names)


class MappableDataset(SourceDataset):
    """A source that can read any row by its index, in the order of a sampler."""

    def __init__(
        self,
        num_parallel_workers: int | None = None,
        sampler: Any = None,
        num_samples: int | None = None,
        shuffle: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(None, num_parallel_workers, cache)
        self.num_samples, self.num_shards, self.shard_id = num_samples, num_shards, shard_id
        with blaming(self._origin.operator):
            self.sampler = select_sampler(num_samples, sampler, shuffle, num_shards, shard_id)

    def _stored_size(self) -> int:
        raise NotImplementedError

    def _row_at(self, index: int) -> Row:
        raise NotImplementedError

    def _column_values(self, name: str) -> np.ndarray:
        (place,) = self._places(name)
        return np.array([self._row_at(index)[place] for index in range(self._stored_size())]).reshape(
            self._stored_size()
        )

    def _row_order(self, epoch: Epoch) -> np.ndarray:
        return epoch.order(
            self,
            lambda: self.sampler._epoch_indices(Population(self._stored_size(), self._column_values, epoch.numbers)),
        )

    def _known_size(self) -> int | None:
        return self.sampler._epoch_size(Population(self._stored_size(), self._column_values))

    def _count_rows(self) -> int:
        with undoing_draws():
            return len(self._row_order(Epoch()))

    def _produce(self, epoch: Epoch) -> Iterable[Row] | Stage:
        return Stage(map(int, self._row_order(epoch)), self._row_at, self._origin, self.num_parallel_workers)

    def _part(self, positions: np.ndarray, pinned: dict[Any, Any]) -> Dataset:
        part, kind = copy.copy(self), SubsetRandomSampler if self.is_shuffled() else SubsetSampler
        with self._blame():
            part.use_sampler(kind(self._row_order(Epoch(pinned=pinned))[positions].tolist()))
        return part

    def __getitem__(self, index: int) -> Any:
        """The row that is stored at this index, whatever the sampler."""
        with blaming(self._origin.operator):
            if not 0 <= as_int(index, "index") < self._stored_size():
                raise BoundsError(f"got the index {index}, but has {self._stored_size()} rows.")
        values = [as_arrays(value) for value in self._row_at(index)]
        return values[0] if len(values) == 1 else tuple(values)

    def use_sampler(self, new_sampler: Any) -> None:
        with blaming("use_sampler"):
            self.sampler, self.dataset_size = as_sampler(new_sampler), None

    def add_sampler(self, new_sampler: Any) -> None:
        """The new sampler chooses among the rows that the present one has chosen."""
        with blaming("add_sampler"):
            sampler: BuiltinSampler = copy.copy(as_sampler(new_sampler))
            sampler.add_child(self.sampler)
        self.use_sampler(sampler)

    def is_shuffled(self) -> bool:
        return self.sampler.is_shuffled()

    def is_sharded(self) -> bool:
        return self.sampler.is_sharded()


class GeneratorDataset(MappableDataset):
    """From a sequence, which is shuffled unless `shuffle` is False; or an iterable, or a function that returns one."""

    def __init__(
        self,
        source: Any,
        column_names: Any = None,
        column_types: Any = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: Any = None,
        batch_sampler: Any = None,
        collate_fn: Any = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id)
        self.source, self.python_multiprocessing, self.collate_fn = source, python_multiprocessing, collate_fn
        self._is_indexed = isinstance(source, Sized) and hasattr(source, "__getitem__")
        self._is_indexed &= not isinstance(source, SourceDataset)  # which has a sampler of its own
        with blaming(self._origin.operator):
            columns = [] if schema is None else as_schema(schema).columns
            column_names = [each["name"] for each in columns] or column_names
            self._names = self.column_names = distinct_names(column_names, "column_names")
            self._dtypes = [*map(dtype_of, columns)] or [to_numpy(each) for each in as_list(column_types or [])]
            require(len(self._dtypes) in (0, len(self._names)), "a type for each column, or no column_types")
            if not (callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")):
                raise ArgumentTypeError(f"needs a sequence, an iterable or a function as source, but got {source!r}.")
            if not self._is_indexed and (sampler is not None or batch_sampler is not None or (num_shards or 1) > 1):
                raise ArgumentError("needs a source with __getitem__ and __len__ for a sampler or for shards.")
            if batch_sampler is None:
                require(collate_fn is None, "a batch_sampler for its collate_fn")
            else:
                others = num_samples, shuffle or None, sampler, num_shards
                require(all(each is None for each in others), "a batch_sampler alone to choose its rows")
        self._batch_sampler, self._replay = rewindable(batch_sampler), rewindable(source, self._as_row)
        if self._replay is source:
            self._replay = None

    @property
    def source_len(self) -> int:
        return len(self.source) if isinstance(self.source, Sized) else -1

    def _as_row(self, item: Any) -> Row:
        is_wrapped = isinstance(item, list) and len(item) == 1  # a longer list, for one column, is an array
        row = as_row(tuple(item) if is_wrapped else item, self._names)
        return tuple(map(np.asarray, row, self._dtypes)) if self._dtypes else row

    def _stored_size(self) -> int:
        return len(self.source)

    def _row_at(self, index: int) -> Row:
        return self._as_row(self.source[index])

    def _load_batch(self, indices: Sequence[int]) -> Row:
        rows = [self._row_at(int(index)) for index in indices]
        if self.collate_fn is None:
            return batching.collate(rows, self._names, {})
        return as_row(self.collate_fn(*map(list, zip(*rows, strict=True))), self._names)

    def _known_size(self) -> int | None:
        if self._batch_sampler is not None:
            return len(self._batch_sampler) if isinstance(self._batch_sampler, Sized) else None
        if self._is_indexed:
            return super()._known_size()
        if not isinstance(self.source, Sized):
            return None
        return min(len(self.source), sample_limit(self.num_samples) or len(self.source))

    def _produce(self, epoch: Epoch) -> Iterable[Row] | Stage:
        options = self._origin, self.num_parallel_workers, True, self.python_multiprocessing
        if self._batch_sampler is not None:
            batches = epoch.order(self, lambda: [list(each) for each in self._batch_sampler])
            return Stage(batches, self._load_batch, *options)
        if self._is_indexed:
            return Stage(map(int, self._row_order(epoch)), self._row_at, *options)
        items: Any = self._replay or self.source
        if isinstance(items, Iterator):
            items = Cursor(items)
        elif callable(items) and not isinstance(items, Iterable):
            items = items()
        return (self._as_row(item) for item in itertools.islice(items, sample_limit(self.num_samples)))

    def _part(self, positions: np.ndarray, pinned: dict[Any, Any]) -> Dataset:
        return super()._part(positions, pinned) if self._is_sampled() else Dataset._part(self, positions, pinned)

    def _count_rows(self) -> int:
        return super()._count_rows() if self._is_sampled() else Dataset._count_rows(self)

    def _is_sampled(self) -> bool:
        return self._is_indexed and self._batch_sampler is None

    def use_sampler(self, new_sampler: Any) -> None:
        with blaming("use_sampler"):
            require(self._is_sampled(), "a source whose rows a sampler can choose")
        super().use_sampler(new_sampler)

    def is_shuffled(self) -> bool:
        return self._is_indexed and super().is_shuffled()


class _Slices:
    def __init__(self, columns: Sequence[Any]) -> None:
        self.data = columns

    def __len__(self) -> int:
        return len(self.data[0])

    def __getitem__(self, index: int) -> Row:
        return tuple([column[index] for column in self.data])


def _sliceable(column: Any) -> Any:
    """Rows of different shapes stay a list."""
    try:
        return np.asarray(column)
    except ValueError:
        return list(column)


class NumpySlicesDataset(GeneratorDataset):
    """Rows along the first axis of an array, or of each in a tuple or a dict."""

    def __init__(
        self,
        data: Any,
        column_names: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        if not isinstance(data, Mapping):
            data = {f"column_{n}": each for n, each in enumerate(data if isinstance(data, tuple) else [data])}
        names, columns = column_names or list(data), [_sliceable(each) for each in data.values()]
        with blaming("NumpySlicesDataset"):
            shapes = [(len(each),) if isinstance(each, list) else each.shape for each in columns]
            if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
                raise ShapeError(f"needs columns of one length, but got {', '.join(map(str, shapes))}.")
            require(len(as_list(names)) == len(columns), f"a name for each of its {len(columns)} columns")
        options = num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id
        super().__init__(_Slices(columns), names, None, None, *options)

    def _produce(self, epoch: Epoch) -> Iterable[Row] | Stage:
        return MappableDataset._produce(self, epoch)  # no code of the user's runs


class PaddedDataset(GeneratorDataset):
    """Rows from a list of dicts, as are added to a dataset so that it divides evenly among shards."""

    def __init__(self, padded_samples: Sequence[Mapping[str, Any]]) -> None:
        with blaming("PaddedDataset"):
            samples = as_list(padded_samples)
            are_alike = all(isinstance(each, Mapping) and each.keys() == samples[0].keys() for each in samples)
            require(bool(samples) and are_alike, "a list of dicts that have the same keys")
        names = list(samples[0])
        super().__init__([tuple(each[name] for name in names) for each in samples], names, shuffle=False)
