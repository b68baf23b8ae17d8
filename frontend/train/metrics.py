"""What `Model.eval` measures."""

from typing import Any

import numpy as np

from ...ir.errors import ShapeError
from ..ops.arguments import one_of, positive
from ..origins import blaming

__all__ = ["MAE", "MSE", "Accuracy", "Loss", "Metric", "TopKCategoricalAccuracy"]


class Metric:
    """A subclass defines `clear`, `update` and `eval`. As it is, this gives a weighted mean."""

    def __init__(self) -> None:
        self._total, self._count = 0.0, 0

    def clear(self) -> None:
        self._total, self._count = 0.0, 0

    def update(self, *inputs: Any) -> None:
        with blaming(type(self).__name__):
            scores = self.scores(*map(np.asarray, inputs))
        self._total, self._count = self._total + float(scores.sum(dtype=np.float64)), self._count + scores.size

    def scores(self, *inputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} does not define update.")

    def eval(self) -> float:
        if not self._count:
            raise RuntimeError(f"{type(self).__name__} has seen no samples.")
        return self._total / self._count

    def __call__(self, *inputs: Any) -> float:
        self.clear()
        self.update(*inputs)
        return self.eval()

    _convert_data = staticmethod(np.asarray)


def _classes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From classes, or from rows with a one at the class."""
    labels = labels.argmax(1) if labels.shape == scores.shape and scores.ndim > 1 else labels
    if scores.ndim < 2 or labels.shape != scores.shape[:1] + scores.shape[2:]:
        raise ShapeError(f"needs a class for each row of scores, but got the shapes {scores.shape} and {labels.shape}.")
    return labels


class Accuracy(Metric):
    def __init__(self, eval_type: str = "classification") -> None:
        super().__init__()
        with blaming("Accuracy"):
            self.multilabel = one_of(eval_type, ("classification", "multilabel"), "eval_type") == "multilabel"

    def scores(self, *inputs: np.ndarray) -> np.ndarray:
        scores, labels = inputs
        return (scores == labels).all(1) if self.multilabel else _classes(scores, labels) == scores.argmax(1)


class TopKCategoricalAccuracy(Metric):
    def __init__(self, k: int) -> None:
        super().__init__()
        with blaming("TopKCategoricalAccuracy"):
            self.k = positive(k, "k")

    def scores(self, *inputs: np.ndarray) -> np.ndarray:
        scores, labels = inputs
        return (np.argsort(-scores, 1, kind="stable")[:, : self.k] == _classes(scores, labels)[:, None]).any(1)


class Loss(Metric):
    """The mean of the batches' losses."""

    def scores(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs[0].mean())


class MAE(Metric):
    """Summed over a sample's elements, and averaged over the samples."""

    power = 1

    def scores(self, *inputs: np.ndarray) -> np.ndarray:
        outputs, labels = inputs
        return (np.abs(labels.reshape(outputs.shape) - outputs) ** self.power).reshape(len(outputs), -1).sum(1)


class MSE(MAE):
    power = 2


BY_NAME = {"acc": Accuracy, "accuracy": Accuracy, "loss": Loss, "mae": MAE, "mse": MSE}
BY_NAME |= {f"top_{k}_accuracy": lambda k=k: TopKCategoricalAccuracy(k) for k in (1, 5)}
CLASSES = {kind.__name__: kind for kind in (Metric, Accuracy, TopKCategoricalAccuracy, Loss, MAE, MSE)}
