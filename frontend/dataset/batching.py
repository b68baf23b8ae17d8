"""Groups rows, pads them and stacks them."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ..ops.arguments import positive
from .mapping import Columns
from .rows import Row, as_column, private

Padding = tuple[Sequence[int | None] | None, Any]
"""A shape, where None stands for the batch's largest size or sizes, and the value to fill with."""


@dataclass(frozen=True)
class BatchInfo:
    """What a callable batch size and a `per_batch_map` are told. Both numbers count from 0."""

    _epoch: int
    _batch: int

    def get_batch_num(self) -> int:
        return self._batch

    def get_epoch_num(self) -> int:
        return self._epoch


def groups(
    rows: Iterator[Any], size: int | Callable[[BatchInfo], Any], drops: bool, epoch: int
) -> Iterator[tuple[list[Any], BatchInfo]]:
    for number in itertools.count():
        if not (group := list(itertools.islice(rows, 1))):
            return
        info = BatchInfo(epoch, number)
        wanted = positive(size(info), "batch_size") if callable(size) else size
        group += itertools.islice(rows, wanted - 1)
        if len(group) == wanted or not drops:
            yield group, info


def stack(name: str, values: Sequence[Any]) -> Any:
    if any(isinstance(each, dict) for each in values):
        if not all(isinstance(each, dict) and each.keys() == values[0].keys() for each in values):
            raise ArgumentError(f"needs dicts with the same keys in {name!r}.")
        return {key: stack(f"{name}.{key}", [each[key] for each in values]) for key in values[0]}
    if len(shapes := set(map(np.shape, values))) > 1:
        hint = "Resize them in a map, or use padded_batch."
        raise ShapeError(f"needs rows of one shape in {name!r}, but got {sorted(shapes)}.", hint)
    return np.array(values)


def paddings(pad_info: Any, names: Sequence[str]) -> dict[str, Padding]:
    """An empty dict stands for all columns."""
    if not isinstance(pad_info, Mapping):
        raise ArgumentTypeError(f"needs a dict as pad_info, but got {pad_info!r}.")
    for name, padding in pad_info.items():
        if name not in names:
            raise ArgumentError(f"got the column {name!r} in pad_info, but there are {', '.join(names)}.")
        if padding is not None and not (isinstance(padding, tuple | list) and len(padding) == 2):
            raise ArgumentError(f"needs a shape and a value to pad {name!r} with, but got {padding!r}.")
    return {name: pad_info.get(name) or (None, None) for name in pad_info or names}


def _stack_padded(name: str, values: Sequence[np.ndarray], padding: Padding) -> np.ndarray:
    """What is larger than a given size is cut."""
    wanted, fill = padding
    wanted = [None] * values[0].ndim if wanted is None else wanted
    if ranks := {each.ndim for each in values} - {len(wanted)}:
        raise ShapeError(f"cannot pad rows of {min(ranks)} axes in {name!r} to the shape {list(wanted)}.")
    largest = [max(sizes) for sizes in zip(*(each.shape for each in values), strict=True)]
    shape = [most if size in (None, -1) else size for size, most in zip(wanted, largest, strict=True)]
    dtypes = {each.dtype for each in values}
    if fill is not None and values[0].dtype.kind in "SU":
        dtypes.add(np.asarray(fill).dtype)
    batch = np.zeros((len(values), *shape), np.result_type(*dtypes))
    if fill is not None:
        batch[...] = np.asarray(fill).astype(batch.dtype)
    for number, value in enumerate(values):
        window = tuple(map(slice, map(min, value.shape, shape)))
        batch[number, *window] = value[window]
    return batch


def _stack_column(name: str, values: Sequence[Any], padded: Mapping[str, Padding]) -> Any:
    return _stack_padded(name, values, padded[name]) if name in padded else stack(name, values)


def collate(group: Sequence[Row], names: Sequence[str], padded: Mapping[str, Padding]) -> Row:
    return tuple(_stack_column(*each, padded) for each in zip(names, zip(*group, strict=True), strict=True))


def collate_mapped(
    group: Sequence[Row], info: BatchInfo, function: Callable[..., Any], columns: Columns, padded: Mapping[str, Padding]
) -> Row:
    """`function` gets a list for each input column. Lists that it returns are stacked, and anything else is kept."""
    lists = tuple(map(list, zip(*group, strict=True)))
    results = function(*([private(each) for each in lists[place]] for place in columns.places), info)
    if not isinstance(results, tuple):
        results = results if isinstance(results, list) and len(columns.outputs) > 1 else (results,)
    if len(results) != len(columns.outputs):
        raise ArgumentError(f"got {len(results)} values from per_batch_map, for {', '.join(columns.outputs)}.")
    results = [
        [as_column(each) for each in one] if isinstance(one, list | tuple) else as_column(one) for one in results
    ]
    merged = zip(columns.names, columns.merge(tuple(results), lists), strict=True)
    return tuple(_stack_column(name, each, padded) if isinstance(each, list) else each for name, each in merged)


def buckets(
    rows: Iterable[Row], length: Callable[[Row], int], boundaries: Sequence[int], sizes: Sequence[int], drops: bool
) -> Iterator[tuple[list[Row], int]]:
    """Each group of rows of about one length, with its bucket's number."""
    waiting: list[list[Row]] = [[] for _ in sizes]
    for row in rows:
        number = bisect.bisect_right(boundaries, length(row))
        waiting[number].append(row)
        if len(waiting[number]) == sizes[number]:
            yield waiting[number], number
            waiting[number] = []
    if not drops:
        yield from ((group, number) for number, group in enumerate(waiting) if group)
