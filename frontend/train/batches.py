"""How a training loop takes batches from a dataset, or from any other iterable."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..cell import Cell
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


def batches(dataset: Any) -> Iterator[list[Any]]:
    """Yields the arguments of a network, for one epoch."""
    is_wrapper = not isinstance(dataset, Iterable) and hasattr(dataset, "create_tuple_iterator")
    for row in dataset.create_tuple_iterator() if is_wrapper else dataset:
        columns = row if isinstance(row, tuple | list) else [row]
        yield [Tensor(each) if isinstance(each, np.ndarray) else each for each in columns]


class DatasetHelper:
    """An iterable of batches. Nothing is sunk to a device: it yields each batch, whatever the options."""

    def __init__(self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1) -> None:
        self.dataset = dataset

    def __iter__(self) -> Iterator[list[Any]]:
        return batches(self.dataset)

    def sink_size(self) -> int:
        """Returns how many steps a call of the network takes."""
        return 1

    def types_shapes(self) -> tuple[list[Any], list[Any]]:
        first = next(iter(self))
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

    def for_ever() -> Iterator[list[Any]]:
        while True:
            row = None
            for row in batches(dataset):
                yield row
            if row is None:
                with blaming("data_sink"):
                    raise ArgumentError("got no rows from its dataset.")

    def run() -> Any:
        for _ in range(count - 1):
            step(*next(rows))
        return step(*next(rows))

    with blaming("data_sink"):
        count = positive(sink_size, "sink_size")
    rows, step = for_ever(), fn if jit_config is None else jit(fn)
    return run
