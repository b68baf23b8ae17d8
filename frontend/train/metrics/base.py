"""What all metrics share."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ....ir.errors import ArgumentError, ShapeError
from ...ops.arguments import one_of
from ...origins import blaming


def rearrange_inputs(func: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a metric's `update` take the inputs that `set_indexes` chose."""

    @functools.wraps(func)
    def update(self: Any, *inputs: Any) -> Any:
        return func(self, *([inputs[place] for place in self.indexes] if self.indexes else inputs))

    return update


class Metric:
    """A subclass defines `clear`, `update` and `eval`."""

    _indexes: list[int] | None = None

    @property
    def indexes(self) -> list[int] | None:
        return self._indexes

    def set_indexes(self, indexes: list[int]) -> Self:
        if not isinstance(indexes, list) or not all(isinstance(each, int) for each in indexes):
            with blaming(type(self).__name__):
                raise ArgumentError(f"needs a list of whole numbers as its indexes, but got {indexes!r}.")
        self._indexes = indexes
        return self

    def _convert_data(self, data: Any) -> np.ndarray:
        return np.asarray(data)

    def _check_onehot_data(self, data: np.ndarray) -> bool:
        return data.ndim > 1 and bool(np.isin(data, (0, 1)).all() and (data.sum(1) == 1).all())

    def clear(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define clear.")

    def update(self, *inputs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define update.")

    def eval(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define eval.")

    def __call__(self, *inputs: Any) -> Any:
        self.clear()
        self.update(*inputs)
        return self.eval()


class EvaluationBase(Metric):
    """A metric of "classification", which takes scores, or "multilabel", which takes zeros and ones."""

    def __init__(self, eval_type: str = "classification") -> None:
        with blaming(type(self).__name__):
            self._type = one_of(eval_type, ("classification", "multilabel"), "eval_type")


class Measured(Metric):
    """The base of the built-in metrics. It keeps what `_measure` gives for each batch."""

    _input_count = 2

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._batches: list[Any] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        with blaming(type(self).__name__):
            if len(inputs) != self._input_count:
                raise ArgumentError(f"needs {self._input_count} inputs, but got {len(inputs)}.")
            self._batches.append(self._measure(*map(self._convert_data, inputs)))

    def _measure(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def _seen(self) -> list[Any]:
        if not self._batches:
            raise RuntimeError(f"{type(self).__name__} has seen no samples. Call update before eval.")
        return self._batches

    def eval(self) -> Any:
        """By default, each batch gives a sum and a count."""
        total, count = np.array(self._seen(), np.float64).sum(0)
        return float(total / count)


def need_same_shape(outputs: np.ndarray, labels: np.ndarray) -> None:
    if outputs.shape != labels.shape:
        raise ShapeError(f"needs outputs and labels of one shape, but got {outputs.shape} and {labels.shape}.")


def ratio(top: Any, bottom: Any, otherwise: float = 0.0) -> np.ndarray:
    return np.where(bottom == 0, otherwise, top / np.where(bottom == 0, 1, bottom))
