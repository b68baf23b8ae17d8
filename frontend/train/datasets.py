"""Datasets: named columns of NumPy arrays, which are read anew, and in this thread, for each epoch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ShapeError
from ..ops.arguments import only_default, positive
from ..origins import blaming, user_origin
from ..tensor import Tensor

Row = tuple[np.ndarray, ...]


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _row(values: Any, names: Sequence[str], what: str) -> Row:
    has_columns = isinstance(values, tuple) or (isinstance(values, list) and len(names) > 1)
    row = tuple(map(np.asarray, values if has_columns else [values]))
    if len(row) != len(names):
        raise ArgumentError(f"got {len(row)} values, for the columns {', '.join(names)}.").at(user_origin(what))
    return row


class _Epochs:
    """Each loop over it is an epoch."""

    def __init__(self, dataset: Dataset, make: Callable[[Row], Any]) -> None:
        self._dataset, self._make = dataset, make
        self._rows: Iterator[Row] | None = None

    def __iter__(self) -> _Epochs:
        return self

    def __next__(self) -> Any:
        self._rows = self._rows or iter(self._dataset.rows())
        if (row := next(self._rows, None)) is None:
            self._rows = None
            raise StopIteration
        return self._make(row)


class Dataset:
    """`size` is None where only reading the rows can tell."""

    def __init__(
        self, names: Sequence[str], rows: Callable[[], Iterable[Row]], size: int | None, batch_size: int = 1
    ) -> None:
        self.names, self.rows, self._size, self._batch_size = list(names), rows, size, batch_size

    def _then(self, change: Callable[[Iterator[Row]], Iterable[Row]], resize: Callable[[int], int] = int) -> Dataset:
        size = None if self._size is None else resize(self._size)
        return Dataset(self.names, lambda: change(iter(self.rows())), size, self._batch_size)

    def get_col_names(self) -> list[str]:
        return list(self.names)

    def get_batch_size(self) -> int:
        return self._batch_size

    def get_dataset_size(self) -> int:
        self._size = sum(1 for _ in self.rows()) if self._size is None else self._size
        return self._size

    __len__ = get_dataset_size

    def _places(self, columns: Any, what: str) -> list[int]:
        if unknown := [name for name in as_list(columns) if name not in self.names]:
            with blaming(what):
                raise ArgumentError(f"got the column {unknown[0]!r}, but there are {', '.join(self.names)}.")
        return list(map(self.names.index, as_list(columns)))

    def shuffle(self, buffer_size: int) -> Dataset:
        with blaming("shuffle"):
            size = positive(buffer_size, "buffer_size")

        def shuffled(rows: Iterator[Row]) -> Iterator[Row]:
            held = list(itertools.islice(rows, size))
            while held:
                place = np.random.randint(len(held))
                held[place], held[-1] = held[-1], held[place]
                yield held.pop()
                held += itertools.islice(rows, 1)

        return self._then(shuffled)

    def map(
        self, operations: Any, input_columns: Any = None, output_columns: Any = None, num_parallel_workers: Any = None
    ) -> Dataset:
        """By default on the first column. Results with other names, or another number, come first in each row."""
        places = self._places(input_columns or self.names[0], "map")
        outputs = as_list(output_columns) if output_columns else [self.names[place] for place in places]
        others = [place for place in range(len(self.names)) if place not in places]
        positions = [*places, *others] if len(outputs) == len(places) else range(len(outputs) + len(others))
        order = np.argsort(positions).tolist()

        def apply(row: Row) -> Row:
            values: Any = tuple(row[place] for place in places)
            for operation in as_list(operations):
                values = operation(*values) if isinstance(values, tuple) else operation(values)
            joined = *_row(values, outputs, "map"), *(row[place] for place in others)
            return tuple(joined[place] for place in order)

        mapped, names = self._then(lambda rows: map(apply, rows)), [*outputs, *(self.names[place] for place in others)]
        mapped.names = [names[place] for place in order]
        return mapped

    def batch(self, batch_size: int, drop_remainder: bool = False, num_parallel_workers: Any = None) -> Dataset:
        with blaming("batch"):
            size = positive(batch_size, "batch_size")

        def stack(name: str, column: Sequence[np.ndarray]) -> np.ndarray:
            if len(shapes := {each.shape for each in column}) > 1:
                with blaming("batch"):
                    raise ShapeError(f"needs rows of one shape in {name!r}, but got {sorted(shapes)}.")
            return np.stack(column)

        def batches(rows: Iterator[Row]) -> Iterator[Row]:
            while len(group := list(itertools.islice(rows, size))) >= (size if drop_remainder else 1):
                yield tuple(map(stack, self.names, zip(*group, strict=True)))

        batched = self._then(batches, lambda count: count // size if drop_remainder else -(-count // size))
        batched._batch_size = size
        return batched

    def repeat(self, count: int) -> Dataset:
        with blaming("repeat"):
            times = positive(count, "count")
        return self._then(lambda _: (row for _ in range(times) for row in self.rows()), lambda size: size * times)

    def take(self, count: int = -1) -> Dataset:
        if count == -1:
            return self
        return self._then(lambda rows: itertools.islice(rows, count), lambda size: min(size, count))

    def create_tuple_iterator(
        self, columns: Any = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = True
    ) -> _Epochs:
        places = self._places(columns or self.names, "create_tuple_iterator")
        convert = np.array if output_numpy else Tensor
        return _Epochs(self, lambda row: [convert(row[place]) for place in places])

    def create_dict_iterator(self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = True) -> _Epochs:
        convert = np.array if output_numpy else Tensor
        return _Epochs(self, lambda row: dict(zip(self.names, map(convert, row), strict=True)))

    def __iter__(self) -> _Epochs:
        return self.create_tuple_iterator()


class GeneratorDataset(Dataset):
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
        num_shards: Any = None,
        shard_id: Any = None,
        python_multiprocessing: bool = True,
        max_rowsize: Any = None,
    ) -> None:
        what, indexed = type(self).__name__, hasattr(source, "__getitem__") and isinstance(source, Sized)
        with blaming(what):
            only_default(column_types=(column_types, None), schema=(schema, None), sampler=(sampler, None))
            only_default(num_shards=(num_shards, None), shard_id=(shard_id, None))
            if not column_names or (shuffle and not indexed):
                raise ArgumentError("needs column_names, and to shuffle, a source with __getitem__ and __len__.")
            limit, names = num_samples and positive(num_samples, "num_samples"), as_list(column_names)
        # A generator, a `zip` or the like could serve one epoch only. A user's own class rewinds in `__iter__`.
        is_built_in = type(source).__module__ in ("builtins", "itertools")
        data: Any = list(source) if is_built_in and isinstance(source, Iterator) else source

        def rows() -> Iterator[Row]:
            if indexed:
                order = range(len(data)) if shuffle is False else np.random.permutation(len(data)).tolist()
                items: Any = map(data.__getitem__, order)
            else:
                items = data if hasattr(data, "__iter__") else data()
            return (_row(item, names, what) for item in itertools.islice(items, limit))

        super().__init__(names, rows, min(len(source), limit or len(source)) if isinstance(source, Sized) else None)


class _Slices:
    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: int) -> Row:
        return tuple(column[index] for column in self.columns)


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
        num_shards: Any = None,
        shard_id: Any = None,
    ) -> None:
        if not isinstance(data, Mapping):
            data = {f"column_{n}": each for n, each in enumerate(data if isinstance(data, tuple) else [data])}
        names, columns = column_names or list(data), list(map(np.asarray, data.values()))
        if len({each.shape[:1] for each in columns}) != 1 or not columns[0].ndim:
            shapes = ", ".join(str(each.shape) for each in columns)
            raise ShapeError(f"needs columns of one length, but got {shapes}.").at(user_origin("NumpySlicesDataset"))
        super().__init__(_Slices(columns), names, None, None, num_samples, 1, shuffle, sampler, num_shards, shard_id)
