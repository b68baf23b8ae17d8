"""`Dataset`, and the nodes that its methods build.

A pipeline is a tree. Each node knows its columns and, if it can without reading, its size. For an epoch, it gives a
generator of rows that pulls from those of its children.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, CellcError, UnsupportedError
from ..distributed.job import World
from ..ops.arguments import as_int, only_default, positive, require
from ..origins import blaming, user_origin
from . import batching, config, workers
from .iterators import DictIterator, TupleIterator
from .mapping import Columns, Steps, is_built_in, planned
from .randomness import Key, common_key, order_seed, ordering_by, undoing_draws
from .rows import METADATA, Row, as_list, distinct_names, private
from .samplers import BuiltinSampler, Population, as_sampler, common_seed
from .workers import Stage

Rows = Generator[Row, None, None]
T = TypeVar("T")


@dataclass(frozen=True)
class Epoch:
    """One pass over a node."""

    numbers: tuple[int, ...] = (0,)  # the iterator's epoch, and the repetition of each `repeat` above
    demand: int = 1  # how many of the node's rows go into one of the consumer's
    prefetches: bool = True
    in_lockstep: bool = False  # whether no row is begun before the consumer asks for it
    pinned: dict[Any, Any] | None = None  # under a split, the orders that its parts share
    runners: set[workers.Runner] = field(default_factory=set)  # those of the whole tree that are at work
    common: Key | None = field(default_factory=common_key)  # makes the columns of a row draw alike
    is_zipped: bool = False

    def order(self, node: Any, draw: Callable[[], T]) -> T:
        orders = {} if self.pinned is None else self.pinned
        if node not in orders and self.pinned is not None and World.size > 1:  # all ranks split alike
            orders[node] = ordering_by((common_seed(),), draw)
        elif node not in orders:
            orders[node] = ordering_by(self.common, draw) if self.common and self.is_zipped else draw()
        return orders[node]

    def apart(self, number: int) -> Epoch:
        """For one of several children or repetitions, whose rows have nothing to do with each other."""
        return replace(self, common=self.common and (*self.common, number))


def _need_callable(function: Any, what: str) -> None:
    if not callable(function):
        raise ArgumentTypeError(f"needs a callable as {what}, but got {function!r:.80}.")


def _datasets(given: Any) -> list[Dataset]:
    datasets = as_list(given)
    if not datasets or not all(isinstance(each, Dataset) for each in datasets):
        raise ArgumentTypeError(f"needs datasets, but got {given!r:.80}.")
    return datasets


class Dataset:
    """Named columns of arrays, which are read anew for each epoch. Its methods give new datasets."""

    _call = ""  # the method that makes such a node
    _first_step = 0
    dataset_size: int | None = None  # once the rows have been counted

    def __init__(self, children: Any = None, num_parallel_workers: int | None = None, cache: Any = None) -> None:
        self.children: list[Dataset] = [] if children is None else as_list(children)
        self._origin = user_origin(self._call or type(self).__name__)
        with blaming(self._origin.operator):
            only_default(cache=(cache, None))
            if num_parallel_workers is not None:
                num_parallel_workers = positive(num_parallel_workers, "num_parallel_workers")
        self.num_parallel_workers = num_parallel_workers

    # What a node defines. The defaults suit one that passes its child's rows on.

    def _column_list(self) -> list[str]:
        return self.children[0]._column_list()

    def _known_size(self) -> int | None:
        """None if only reading the rows can tell."""
        return self.children[0]._size_if_known()

    def _is_endless(self) -> bool:
        return any(child._is_endless() for child in self.children)

    def _conditions(self) -> dict[str, Any]:
        """The callback of each `sync_wait` in the tree, by name."""
        return {name: callback for child in self.children for name, callback in child._conditions().items()}

    def _produce(self, epoch: Epoch) -> Iterable[Row] | Stage:
        """The rows, or a stage that computes them, which the parent may extend."""
        raise UnsupportedError("has no rows. Pass an object of your own class to GeneratorDataset.")

    def _part(self, positions: np.ndarray, pinned: dict[Any, Any]) -> Dataset:
        """The rows at these positions, of the order that `pinned` holds."""
        return _PartDataset(self, positions, pinned)

    # Running

    def _iterate_rows(self, epoch: Epoch) -> Rows:
        yield from self._run_work(self._start_work(epoch), epoch)

    def _start_work(self, epoch: Epoch) -> Iterable[Row] | Stage:
        with self._blame():
            return self._produce(epoch)

    def _run_work(self, work: Iterable[Row] | Stage, epoch: Epoch) -> Iterator[Any]:
        if isinstance(work, Stage):
            prefetch = max(4, config.get_prefetch_size() // abs(self.get_batch_size()))
            ahead = (1, 0) if epoch.in_lockstep else (epoch.demand, prefetch if epoch.prefetches else 0)
            work = workers.run(work, *ahead, epoch.runners)
        with self._blame():
            yield from work

    @contextlib.contextmanager
    def _blame(self) -> Iterator[None]:
        """An error in an epoch points to the line that made the node, which the traceback lacks."""
        try:
            yield
        except CellcError as error:
            error.at(self._origin)
            raise

    def _size_if_known(self) -> int | None:
        return self._known_size() if self.dataset_size is None else self.dataset_size

    @contextlib.contextmanager
    def _reading(self, epoch: Epoch) -> Iterator[Rows]:
        """The workers end with the block, even if a traceback keeps the generators of their stages alive."""
        try:
            yield self._iterate_rows(epoch)
        finally:
            for runner in list(epoch.runners):
                runner.stop()

    @contextlib.contextmanager
    def _peek(self, prefetches: bool = False) -> Iterator[Rows]:
        with undoing_draws(), self._reading(Epoch(prefetches=prefetches)) as rows:
            yield rows

    def _places(self, columns: Any, what: str = "columns") -> list[int]:
        names, wanted = self._column_list(), distinct_names(columns, what)
        if unknown := [name for name in wanted if name not in names]:
            raise ArgumentError(f"got the column {unknown[0]!r}, but there are {', '.join(names)}.")
        return [names.index(name) for name in wanted]

    def _epoch_rows(self, number: int) -> Rows:
        done, skipped = divmod(self._first_step, self.get_dataset_size()) if self._first_step else (0, 0)
        with self._reading(Epoch((done + number,), in_lockstep=bool(self._conditions()))) as rows:
            yield from itertools.islice(rows, 0 if number else skipped, None)

    def _iterator(self, kind: type[T], num_epochs: int, output_numpy: bool) -> T:
        if num_epochs != -1:
            positive(num_epochs, "num_epochs")
        if (shown := [name for name in self._column_list() if not name.startswith(METADATA)]) != self._column_list():
            return self.project(shown)._iterator(kind, num_epochs, output_numpy)
        return kind(self, self._epoch_rows, self._column_list(), num_epochs, output_numpy)  # pyright: ignore[reportCallIssue]

    def create_tuple_iterator(
        self, columns: Any = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> TupleIterator:
        with blaming("create_tuple_iterator"):
            return (self.project(columns) if columns else self)._iterator(TupleIterator, num_epochs, output_numpy)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DictIterator:
        with blaming("create_dict_iterator"):
            return self._iterator(DictIterator, num_epochs, output_numpy)

    def __iter__(self) -> TupleIterator:
        return self.create_tuple_iterator()

    def save(self, file_name: Any, num_files: int = 1, file_type: str = "mindrecord") -> None:
        from .saving import save

        with blaming("save"):
            only_default(file_type=(file_type, "mindrecord"))
            require(not self._is_endless(), "a dataset that does not repeat forever")
        with self._reading(Epoch()) as rows, blaming("save"):
            save(rows, self._column_list(), file_name, num_files)

    def build_vocab(self, columns: Any, freq_range: Any, top_k: Any, special_tokens: Any, special_first: bool) -> Any:
        from .text import Vocab

        return Vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def set_init_step(self, init_step: int) -> None:
        """Iterators start so many rows in, counted over the epochs."""
        with blaming("set_init_step"):
            require(as_int(init_step, "init_step") >= 0, "a step that is not negative")
        self._first_step = init_step

    def get_init_step(self) -> int:
        return self._first_step

    def reset(self) -> None:
        """Does nothing, since each iterator starts at the beginning."""

    # Questions

    def get_dataset_size(self) -> int:
        """Of a dataset that repeats forever, the size of one repetition."""
        with self._blame():
            if (size := self._size_if_known()) is None:
                size = self.dataset_size = self._count_rows()
        return size

    def _count_rows(self) -> int:
        if self._is_endless():
            raise ArgumentError("cannot count rows that repeat forever.").at(user_origin("get_dataset_size"))
        with self._peek(prefetches=True) as rows:
            return sum(1 for _ in rows)

    def __len__(self) -> int:
        return self.get_dataset_size()

    def get_col_names(self) -> list[str]:
        return list(self._column_list())

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """Those of the first row. With `estimate`, a size that varies over the first ten rows is None."""
        with self._peek() as rows:
            columns = zip(*itertools.islice(rows, 10 if estimate else 1), strict=True)
            axes = [zip(*map(np.shape, column), strict=False) for column in columns]
        return [[sizes[0] if len(set(sizes)) == 1 else None for sizes in each] for each in axes]

    def output_types(self) -> list[np.dtype]:
        with self._peek() as rows:
            return [np.asarray(value).dtype for value in next(rows, ())]

    def get_batch_size(self) -> int:
        return self.children[0].get_batch_size() if self.children else 1

    def get_repeat_count(self) -> int:
        return self.children[0].get_repeat_count() if self.children else 1

    def num_classes(self) -> int | None:
        return self.children[0].num_classes() if self.children else None

    def get_class_indexing(self) -> dict[str, int]:
        return self.children[0].get_class_indexing() if self.children else {}

    def is_shuffled(self) -> bool:
        return any(child.is_shuffled() for child in self.children)

    def is_sharded(self) -> bool:
        return any(child.is_sharded() for child in self.children)

    # Building

    def _in_order(self, column_order: Any) -> Dataset:
        return self if column_order is None else self.project(column_order)

    def map(
        self,
        operations: Any,
        input_columns: Any = None,
        output_columns: Any = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool = False,
        max_rowsize: Any = None,
        cache: Any = None,
        callbacks: Any = None,
        offload: bool | None = None,
        column_order: Any = None,
    ) -> Dataset:
        """By default on the first column. If the results are not as many as the inputs, they come first in a row."""
        with blaming("map"):
            only_default(cache=(cache, None), callbacks=(callbacks, None))
            options = num_parallel_workers, python_multiprocessing
            return MapDataset(self, operations, input_columns, output_columns, *options)._in_order(column_order)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        per_batch_map: Any = None,
        input_columns: Any = None,
        output_columns: Any = None,
        *,
        python_multiprocessing: bool = False,
        max_rowsize: Any = None,
        column_order: Any = None,
        pad_info: Any = None,
    ) -> Dataset:
        with blaming("batch"):
            options = per_batch_map, input_columns, output_columns, python_multiprocessing
            batched = BatchDataset(self, batch_size, drop_remainder, num_parallel_workers, *options, pad_info=pad_info)
            return batched._in_order(column_order)

    def padded_batch(
        self, batch_size: Any, drop_remainder: bool = False, num_parallel_workers: Any = None, pad_info: Any = None
    ) -> Dataset:
        with blaming("padded_batch"):
            return PaddedBatchDataset(self, batch_size, drop_remainder, num_parallel_workers, pad_info=pad_info)

    def bucket_batch_by_length(
        self,
        column_names: Any,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Any = None,
        pad_info: Any = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        with blaming("bucket_batch_by_length"):
            options = element_length_function, pad_info, pad_to_bucket_boundary, drop_remainder
            return BucketBatchByLengthDataset(self, column_names, bucket_boundaries, bucket_batch_sizes, *options)

    def shuffle(self, buffer_size: int) -> Dataset:
        with blaming("shuffle"):
            return ShuffleDataset(self, buffer_size)

    def repeat(self, count: int | None = None) -> Dataset:
        """None and -1 mean forever."""
        with blaming("repeat"):
            return RepeatDataset(self, count)

    def skip(self, count: int) -> Dataset:
        with blaming("skip"):
            return SkipDataset(self, count)

    def take(self, count: int = -1) -> Dataset:
        with blaming("take"):
            return self if count == -1 else TakeDataset(self, count)

    def project(self, columns: Any) -> Dataset:
        with blaming("project"):
            return ProjectDataset(self, columns)

    def rename(self, input_columns: Any, output_columns: Any) -> Dataset:
        with blaming("rename"):
            return RenameDataset(self, input_columns, output_columns)

    def filter(self, predicate: Any, input_columns: Any = None, num_parallel_workers: int | None = None) -> Dataset:
        with blaming("filter"):
            return FilterDataset(self, predicate, input_columns, num_parallel_workers)

    def flat_map(self, func: Callable[[list[Any]], Dataset]) -> Dataset:
        """Joins the datasets that `func` makes, each from the list of a row's values."""
        with blaming("flat_map"):
            _need_callable(func, "func")
        with self._peek() as rows:
            parts = [func([private(value) for value in row]) for row in rows]
        with blaming("flat_map"):
            return ConcatDataset(parts)

    def apply(self, apply_func: Callable[[Self], Dataset]) -> Dataset:
        result = apply_func(self)
        with blaming("apply"):
            return _datasets([result])[0]

    def sync_wait(self, condition_name: str, num_batch: int = 1, callback: Any = None) -> Dataset:
        """Nothing in this pipeline is computed ahead, so each `sync_update` acts on the very next row."""
        with blaming("sync_wait"):
            positive(num_batch, "num_batch")
            return SyncWaitDataset(self, condition_name, callback)

    def sync_update(self, condition_name: str, num_batch: int | None = None, data: Any = None) -> None:
        """Passes `data` to the condition's callback."""
        with blaming("sync_update"):
            conditions = self._conditions()
            require(condition_name in conditions, f"one of the conditions {list(conditions)}, not {condition_name!r}")
        if conditions[condition_name] is not None:
            conditions[condition_name](data)

    def zip(self, datasets: Any) -> Dataset:
        with blaming("zip"):
            return ZipDataset([self, *as_list(datasets)])

    def concat(self, datasets: Any) -> ConcatDataset:
        with blaming("concat"):
            return ConcatDataset([self, *as_list(datasets)])

    def __add__(self, datasets: Any) -> ConcatDataset:
        return self.concat(datasets)

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Into parts of so many rows, or of these fractions. The parts share no row, in any epoch."""
        total, pinned = self.get_dataset_size(), {}
        with blaming("split"):
            require(not self._is_endless(), "a dataset that does not repeat forever")
            ends = np.cumsum(_split_sizes(sizes, total))
        order = np.arange(total)
        if randomize:
            np.random.default_rng(common_seed() if World.size > 1 else order_seed()).shuffle(order)
        return tuple(self._part(positions, pinned) for positions in np.split(order, ends[:-1]))


def _lacking(name: str) -> property:
    def refuse(dataset: Dataset) -> None:
        raise AttributeError(f"cellc does not provide Dataset.{name}")

    return property(refuse)


for _name in ("device_que", "disable_sync", "recv", "send", "to_json"):
    setattr(Dataset, _name, _lacking(_name))


def _split_sizes(sizes: Any, total: int) -> list[int]:
    counts = as_list(sizes)
    if all(isinstance(each, float) for each in counts):
        require(math.isclose(sum(counts), 1, abs_tol=1e-5), f"fractions that add up to 1, but got {sizes}")
        counts = [round(each * total) for each in counts]
        missing = total - sum(counts)
        counts[next((place for place, count in enumerate(counts) if count + missing > 0), 0)] += missing
    counts = [as_int(each, "sizes") for each in counts]
    require(sum(counts) == total, f"sizes that add up to its {total} rows, but got {sizes}")
    require(min(counts) > 0, f"a row for each part, but {sizes} of {total} rows gives {counts}")
    return counts


class _PartDataset(Dataset):
    _call = "split"

    def __init__(self, whole: Dataset, positions: np.ndarray, pinned: dict[Any, Any]) -> None:
        super().__init__(whole)
        self._positions, self._pinned = np.sort(positions), pinned

    def _known_size(self) -> int:
        return len(self._positions)

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        wanted = np.bincount(self._positions).astype(bool)
        rows = self.children[0]._iterate_rows(replace(epoch, pinned=self._pinned))
        return (row for is_wanted, row in zip(wanted, rows, strict=False) if is_wanted)


class _RowwiseDataset(Dataset):
    """Gives one row for each of its child's."""

    def _part(self, positions: np.ndarray, pinned: dict[Any, Any]) -> Dataset:
        part = copy.copy(self)
        part.children, part.dataset_size = [self.children[0]._part(positions, pinned)], None
        return part

    def _count_rows(self) -> int:
        return self.children[0].get_dataset_size()

    def _extended(self, epoch: Epoch, function: Callable[[Any], Any], count: int | None) -> Stage:
        """Where the child's work is cellc's own too, a worker does both without handing the row back."""
        work = self.children[0]._start_work(epoch)
        if isinstance(work, Stage) and not work.is_users:
            return work.then(function, count)
        return Stage(self.children[0]._run_work(work, epoch), function, self._origin, count)


class MapDataset(_RowwiseDataset):
    _call = "map"

    def __init__(
        self,
        input_dataset: Dataset,
        operations: Any = None,
        input_columns: Any = None,
        output_columns: Any = None,
        num_parallel_workers: int | None = None,
        python_multiprocessing: bool = False,
    ) -> None:
        super().__init__(input_dataset, num_parallel_workers)
        self.operations, self.python_multiprocessing = as_list(operations), python_multiprocessing
        for operation in self.operations:
            _need_callable(operation, "an operation")
        names = input_dataset._column_list()
        places = input_dataset._places(input_columns or names[0], "input_columns")
        self.input_columns = [names[place] for place in places]
        self.output_columns = distinct_names(output_columns or self.input_columns, "output_columns")
        self._layout = Columns(names, places, self.output_columns)

    def _column_list(self) -> list[str]:
        return self._layout.names

    def _stream_keys(self, operations: Sequence[Any], epoch: Epoch) -> list[Key | None]:
        """A transform shares its draws with the one of its class that comes as often before it on another column."""
        earlier, node = [], self
        while node.children:
            node = node.children[0]
            if isinstance(node, MapDataset) and set(node.output_columns) & set(self.input_columns):
                earlier += map(type, planned(node.operations))
        keys: list[Key | None] = []
        for operation in operations:
            kind = zlib.crc32(type(operation).__name__.encode()), earlier.count(type(operation))
            keys.append((*epoch.common, *kind) if epoch.common and is_built_in(operation) else None)
            earlier.append(type(operation))
        return keys

    def _produce(self, epoch: Epoch) -> Stage:
        """The operations before the first of the user's run on threads, wherever the rest run."""
        operations, count = planned(self.operations), self.num_parallel_workers
        ours = list(itertools.takewhile(is_built_in, operations))
        rest, keys = operations[len(ours) :], self._stream_keys(operations, epoch)
        if ours:
            stage = self._extended(
                epoch, Steps(ours, keys[: len(ours)], self._layout, self._origin, True, not rest), count
            )
            if not rest:
                return stage
            items = self._run_work(stage, epoch)
        else:
            items = self.children[0]._iterate_rows(epoch)
        steps = Steps(rest, keys[len(ours) :], self._layout, self._origin, not ours, True)
        return Stage(items, steps, self._origin, count, is_users=True, forks=self.python_multiprocessing)


class ProjectDataset(_RowwiseDataset):
    _call = "project"

    def __init__(self, input_dataset: Dataset, columns: Any) -> None:
        super().__init__(input_dataset)
        self._kept, self.columns = input_dataset._places(columns), as_list(columns)

    def _column_list(self) -> list[str]:
        return self.columns

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        return (tuple([row[place] for place in self._kept]) for row in self.children[0]._iterate_rows(epoch))


class RenameDataset(_RowwiseDataset):
    _call = "rename"

    def __init__(self, input_dataset: Dataset, input_columns: Any, output_columns: Any) -> None:
        super().__init__(input_dataset)
        places, new = input_dataset._places(input_columns, "input_columns"), as_list(output_columns)
        require(len(places) == len(new), "as many output_columns as input_columns")
        renamed = dict(zip(places, new, strict=True))
        self._names = distinct_names([renamed.get(*each) for each in enumerate(input_dataset._column_list())], "names")

    def _column_list(self) -> list[str]:
        return self._names

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        return self.children[0]._iterate_rows(epoch)


class SyncWaitDataset(_RowwiseDataset):
    _call = "sync_wait"

    def __init__(self, input_dataset: Dataset, condition_name: str, callback: Any) -> None:
        super().__init__(input_dataset)
        require(condition_name not in input_dataset._conditions(), f"a new name, but {condition_name!r} is in use")
        if callback is not None:
            _need_callable(callback, "callback")
        self._condition = {condition_name: callback}

    def _conditions(self) -> dict[str, Any]:
        return super()._conditions() | self._condition

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        return self.children[0]._iterate_rows(epoch)


class FilterDataset(Dataset):
    _call = "filter"

    def __init__(
        self, input_dataset: Dataset, predicate: Any, input_columns: Any = None, num_parallel_workers: Any = None
    ) -> None:
        super().__init__(input_dataset, num_parallel_workers)
        _need_callable(predicate, "predicate")
        self.predicate, self._read = predicate, input_dataset._places(input_columns or input_dataset._column_list())

    def _known_size(self) -> None:
        return None

    def _kept(self, row: Row) -> Row | None:
        return row if self.predicate(*(private(row[place]) for place in self._read)) else None

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        stage = Stage(self.children[0]._iterate_rows(epoch), self._kept, self._origin, self.num_parallel_workers, True)
        return (row for row in self._run_work(stage, epoch) if row is not None)


class BatchDataset(Dataset):
    _call = "batch"

    def __init__(
        self,
        input_dataset: Dataset,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        per_batch_map: Any = None,
        input_columns: Any = None,
        output_columns: Any = None,
        python_multiprocessing: bool = False,
        max_rowsize: Any = None,
        pad_info: Any = None,
    ) -> None:
        super().__init__(input_dataset, num_parallel_workers)
        self.batch_size: Any = batch_size if callable(batch_size) else positive(batch_size, "batch_size")
        self.drop_remainder, self.per_batch_map = drop_remainder, per_batch_map
        self.python_multiprocessing = python_multiprocessing
        names = input_dataset._column_list()
        if per_batch_map is None:
            require(not output_columns, "a per_batch_map for its output_columns")
        else:
            _need_callable(per_batch_map, "per_batch_map")
        inputs = input_columns or names
        outputs = distinct_names(output_columns or inputs, "output_columns")
        self._layout = Columns(names, input_dataset._places(inputs, "input_columns"), outputs)
        self._padded = {} if pad_info is None else batching.paddings(pad_info, self._layout.names)

    def _column_list(self) -> list[str]:
        return self._layout.names

    def get_batch_size(self) -> int:
        return -1 if callable(self.batch_size) else self.batch_size

    def _batches_in(self, size: int) -> int:
        if callable(self.batch_size):
            return sum(1 for _ in batching.groups(iter(range(size)), self.batch_size, self.drop_remainder, 0))
        return size // self.batch_size if self.drop_remainder else -(-size // self.batch_size)

    def _known_size(self) -> int | None:
        size = self.children[0]._size_if_known()
        return None if size is None or callable(self.batch_size) else self._batches_in(size)

    def _count_rows(self) -> int:
        return self._batches_in(self.children[0].get_dataset_size())

    def _mapped(self, item: tuple[list[Row], batching.BatchInfo]) -> Row:
        return batching.collate_mapped(*item, self.per_batch_map, self._layout, self._padded)

    def _produce(self, epoch: Epoch) -> Iterable[Row] | Stage:
        rows = self.children[0]._iterate_rows(replace(epoch, demand=epoch.demand * abs(self.get_batch_size())))
        groups = batching.groups(rows, self.batch_size, self.drop_remainder, epoch.numbers[0])
        if self.per_batch_map is None:
            return (batching.collate(group, self._layout.names, self._padded) for group, _ in groups)
        return Stage(groups, self._mapped, self._origin, self.num_parallel_workers, True, self.python_multiprocessing)


class PaddedBatchDataset(BatchDataset):
    _call = "padded_batch"


class BucketBatchByLengthDataset(Dataset):
    _call = "bucket_batch_by_length"

    def __init__(
        self,
        input_dataset: Dataset,
        column_names: Any,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Any,
        pad_info: Any,
        pad_to_bucket_boundary: bool,
        drop_remainder: bool,
    ) -> None:
        super().__init__(input_dataset)
        self._read, names = input_dataset._places(column_names, "column_names"), input_dataset._column_list()
        self._boundaries = [positive(each, "boundary") for each in bucket_boundaries]
        self._sizes = [positive(each, "batch size") for each in bucket_batch_sizes]
        require(self._boundaries == sorted(set(self._boundaries)), "bucket_boundaries that increase")
        require(len(self._sizes) == len(self._boundaries) + 1, "one batch size more than there are boundaries")
        require(element_length_function or len(self._read) == 1, "an element_length_function for several columns")
        self._length = element_length_function or len
        self._pads_to_boundary, self._drops = pad_to_bucket_boundary, drop_remainder
        self._padded = batching.paddings({}, names) | batching.paddings(pad_info or {}, names)

    def _known_size(self) -> None:
        return None

    def _paddings(self, bucket: int) -> dict[str, batching.Padding]:
        if not self._pads_to_boundary:
            return self._padded
        require(bucket < len(self._boundaries), "rows shorter than the last boundary, to pad them to one")
        longest = self._boundaries[bucket] - 1
        return {
            name: (shape and [longest if size in (None, -1) else size for size in shape], fill)
            for name, (shape, fill) in self._padded.items()
        }

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        def length(row: Row) -> int:
            return int(self._length(*(private(row[place]) for place in self._read)))

        rows = self.children[0]._iterate_rows(replace(epoch, demand=epoch.demand * max(self._sizes)))
        for group, bucket in batching.buckets(rows, length, self._boundaries, self._sizes, self._drops):
            yield batching.collate(group, self._column_list(), self._paddings(bucket))


class ShuffleDataset(Dataset):
    _call = "shuffle"

    def __init__(self, input_dataset: Dataset, buffer_size: int) -> None:
        super().__init__(input_dataset)
        self.buffer_size = positive(buffer_size, "buffer_size")

    def is_shuffled(self) -> bool:
        return True

    def _count_rows(self) -> int:
        return self.children[0].get_dataset_size()

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        random, rows = np.random.default_rng(epoch.order(self, order_seed)), self.children[0]._iterate_rows(epoch)
        held = list(itertools.islice(rows, self.buffer_size))
        while held:
            place = int(random.random() * len(held))
            held[place], held[-1] = held[-1], held[place]
            yield held.pop()
            held += itertools.islice(rows, 1)


class RepeatDataset(Dataset):
    _call = "repeat"

    def __init__(self, input_dataset: Dataset, count: int | None) -> None:
        super().__init__(input_dataset)
        self.count = -1 if count is None or count == -1 else positive(count, "count")

    def get_repeat_count(self) -> int:
        return self.count

    def _is_endless(self) -> bool:
        return self.count == -1 or super()._is_endless()

    def _known_size(self) -> int:
        return self.children[0].get_dataset_size() * abs(self.count)

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        for number in itertools.count() if self.count == -1 else range(self.count):
            row = None
            for row in self.children[0]._iterate_rows(replace(epoch.apart(number), numbers=(*epoch.numbers, number))):
                yield row
            if row is None:
                return


class SkipDataset(Dataset):
    _call = "skip"

    def __init__(self, input_dataset: Dataset, count: int) -> None:
        super().__init__(input_dataset)
        self.count = as_int(count, "count")
        require(self.count >= 0, f"a count that is not negative, but got {count}")

    def _known_size(self) -> int | None:
        size = self.children[0]._size_if_known()
        return None if size is None else max(0, size - self.count)

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        return itertools.islice(self.children[0]._iterate_rows(epoch), self.count, None)


class TakeDataset(Dataset):
    _call = "take"

    def __init__(self, input_dataset: Dataset, count: int) -> None:
        super().__init__(input_dataset)
        self.count = positive(count, "count")

    def _is_endless(self) -> bool:
        return False

    def _known_size(self) -> int | None:
        if self.children[0]._is_endless():
            return self.count
        size = self.children[0]._size_if_known()
        return None if size is None else min(size, self.count)

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        return itertools.islice(self.children[0]._iterate_rows(epoch), self.count)


class ZipDataset(Dataset):
    """Puts the columns of its children side by side, for as many rows as the shortest has."""

    _call = "zip"

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        super().__init__(_datasets(datasets))
        self._names = distinct_names([name for child in self.children for name in child._column_list()], "column names")

    def _column_list(self) -> list[str]:
        return self._names

    def _is_endless(self) -> bool:
        return all(child._is_endless() for child in self.children)

    def _known_size(self) -> int | None:
        sizes: list[Any] = [
            child._size_if_known() for child in self.children if self._is_endless() or not child._is_endless()
        ]
        return None if None in sizes else min(sizes)

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        epoch = replace(epoch, is_zipped=True)
        return (sum(rows, ()) for rows in zip(*(child._iterate_rows(epoch) for child in self.children), strict=False))


class ConcatDataset(Dataset):
    _call = "concat"

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        super().__init__()
        for dataset in _datasets(datasets):  # a long sum stays a flat tree
            is_plain = type(dataset) is ConcatDataset and dataset._sampler is None
            self.children += dataset.children if is_plain else [dataset]
        names, self._sampler = self._column_list(), None
        for place, child in enumerate(self.children):
            if (own := child._column_list()) != names:
                require(sorted(own) == sorted(names), f"datasets with the same columns, but got {names} and {own}")
                self.children[place] = ProjectDataset(child, names)

    def use_sampler(self, sampler: BuiltinSampler) -> None:
        """The sampler decides which child gives the next row, and which rows are left out. Each keeps its own order."""
        with blaming("use_sampler"):
            self._sampler, self.dataset_size = as_sampler(sampler), None

    def is_shuffled(self) -> bool:
        return super().is_shuffled() or (self._sampler is not None and self._sampler.is_shuffled())

    def _population(self, epoch: Epoch) -> Population:
        def labels(name: str) -> np.ndarray:
            raise UnsupportedError("cannot sample by class.")

        return Population(sum(child.get_dataset_size() for child in self.children), labels, epoch.numbers)

    def _known_size(self) -> int | None:
        sizes: list[Any] = [child._size_if_known() for child in self.children]
        return None if None in sizes or self._sampler is not None else sum(sizes)

    def _count_rows(self) -> int:
        if self._sampler is None:
            return sum(child.get_dataset_size() for child in self.children)
        with undoing_draws():
            return len(self._chosen(self._sampler, Epoch()))

    def _chosen(self, sampler: BuiltinSampler, epoch: Epoch) -> np.ndarray:
        chosen = sampler._epoch_indices(self._population(epoch))
        return chosen[np.sort(np.unique(chosen, return_index=True)[1])]  # a stream has each row once

    def _produce(self, epoch: Epoch) -> Iterable[Row]:
        parts = (child._iterate_rows(epoch.apart(number)) for number, child in enumerate(self.children))
        if (sampler := self._sampler) is None:
            return (row for part in parts for row in part)
        chosen = epoch.order(self, lambda: self._chosen(sampler, epoch))
        ends = np.cumsum([child.get_dataset_size() for child in self.children])
        wanted = np.split(np.bincount(chosen, minlength=ends[-1]), ends[:-1])
        streams = [itertools.compress(*each) for each in zip(parts, wanted, strict=True)]
        return (next(streams[number]) for number in np.searchsorted(ends, chosen, side="right"))


def zip_datasets(datasets: Sequence[Dataset]) -> Dataset:
    with blaming("zip"):
        return ZipDataset(datasets)
