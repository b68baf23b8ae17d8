"""What a training loop iterates over."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, Self

from ...ir.errors import CellcError
from ..origins import blaming, user_origin
from .rows import Row, as_arrays, as_tensors


class ExhaustedError(CellcError, RuntimeError):
    """An iterator has served all the epochs that it was made for."""


class Iterator:
    """Each loop over it is an epoch, or the rest of one that an earlier loop has left."""

    def __init__(
        self,
        dataset: Any,
        epoch: Callable[[int], Generator[Row, None, None]],
        names: Sequence[str],
        num_epochs: int,
        output_numpy: bool,
    ) -> None:
        self.dataset, self._epoch, self._names, self._num_epochs = dataset, epoch, list(names), num_epochs
        self._convert = as_arrays if output_numpy else as_tensors
        self._rows: Generator[Row, None, None] | None = None
        self._started = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._rows is None:
            if self._started == self._num_epochs:
                message = f"has served its {self._num_epochs} epochs."
                raise ExhaustedError(message, "Pass a larger num_epochs.").at(user_origin("The dataset's iterator"))
            self._rows, self._started = self._epoch(self._started), self._started + 1
        try:
            row = next(self._rows)
        except BaseException:
            self.stop()
            raise
        with blaming("The dataset's iterator"):
            return self._present([self._convert(value) for value in row])

    def _present(self, values: list[Any]) -> Any:
        return values

    def get_next(self) -> Any:
        return next(self)

    def get_col_names(self) -> list[str]:
        return list(self._names)

    def stop(self) -> None:
        """Ends the epoch, and its workers."""
        if self._rows is not None:
            self._rows.close()
        self._rows = None

    release = terminate = stop


class TupleIterator(Iterator):
    """Gives a list for each row."""


class DictIterator(Iterator):
    """Gives a dict for each row."""

    def _present(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self._names, values, strict=True))
