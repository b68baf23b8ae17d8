"""How a training loop takes batches from a dataset, or from any other iterable."""

import itertools
from collections.abc import Callable, Iterator, Sized
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..cell import Cell
from ..context import get_context
from ..jit.compiled import jit
from ..ops.arguments import positive
from ..origins import blaming
from ..tensor import Tensor


def batch_count(dataset: Any) -> int:
    """Returns -1 if only running through the dataset would tell."""
    if not any(hasattr(dataset, name) for name in ("__iter__", "__getitem__", "create_tuple_iterator")):
        raise ArgumentTypeError(f"needs a dataset or an iterable of batches, but got {type(dataset).__name__}.")
    if hasattr(dataset, "get_dataset_size"):
        return dataset.get_dataset_size()
    return len(dataset) if isinstance(dataset, Sized) else -1


def _argument(column: Any) -> Any:
    return Tensor(column) if isinstance(column, np.ndarray) and column.dtype.kind not in "OSU" else column


def sunk_steps(dataset_sink_mode: bool, sink_size: int) -> int | None:
    """Returns the steps of an epoch, or None if that is one pass over the dataset."""
    if not dataset_sink_mode or sink_size == -1:
        return None
    count = positive(sink_size, "sink_size")
    return None if get_context("device_target") == "CPU" else count


class DatasetHelper:
    """Each loop over it is an epoch of a network's arguments.

    As in MindSpore, sinking makes an epoch `sink_size` steps long, except on the CPU. Those go round the dataset.
    """

    def __init__(self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1) -> None:
        is_pipeline = hasattr(dataset, "create_tuple_iterator")  # whose one iterator counts the epochs
        self.dataset, self._steps = dataset, sunk_steps(dataset_sink_mode, sink_size)
        passes = -1 if self._steps else epoch_num
        self._rows = dataset.create_tuple_iterator(num_epochs=passes) if is_pipeline else dataset
        self._endless = self.for_ever() if self._steps else None

    def __iter__(self) -> Iterator[list[Any]]:
        return itertools.islice(self._endless, self._steps) if self._endless else self._one_pass()

    def _one_pass(self) -> Iterator[list[Any]]:
        for row in self._rows:
            yield [_argument(column) for column in (row if isinstance(row, tuple | list) else [row])]

    def for_ever(self) -> Iterator[list[Any]]:
        while True:
            row = None
            for row in self._one_pass():
                yield row
            if row is None:
                with blaming("Sinking"):
                    raise ArgumentError("got no rows from its dataset.")

    def sink_size(self) -> int:
        """Returns how many steps a call of the network takes."""
        return 1

    def types_shapes(self) -> tuple[list[Any], list[Any]]:
        first = next(iter(DatasetHelper(self.dataset)))
        return [each.dtype for each in first], [each.shape for each in first]

    def stop_send(self) -> None:
        """There is no queue to stop, to start or to release."""

    continue_send = release = stop_send


def connect_network_with_dataset(network: Cell, dataset_helper: DatasetHelper) -> Cell:
    """The helper yields the batches themselves, so the network stays as it is."""
    return network


def data_sink(
    fn: Any, dataset: Any, sink_size: int = 1, jit_config: Any = None, input_signature: Any = None
) -> Callable[[], Any]:
    """Returns a function that calls `fn` on the next `sink_size` batches, epoch after epoch, and gives the last result.

    With a `jit_config`, `fn` is compiled. `input_signature` has no effect.
    """

    def run() -> Any:
        for _ in range(count - 1):
            step(*next(rows))
        return step(*next(rows))

    with blaming("data_sink"):
        count = positive(sink_size, "sink_size")
    rows, step = DatasetHelper(dataset, epoch_num=-1).for_ever(), fn if jit_config is None else jit(fn)
    return run
