"""The metrics of real-valued outputs."""

from typing import Any

import numpy as np

from ....ir.errors import ShapeError
from ...ops.arguments import one_of
from ...origins import blaming
from .base import Measured


class Loss(Measured):
    """The mean of the batches' losses."""

    _input_count = 1

    def _measure(self, *inputs: np.ndarray) -> Any:
        return inputs[0].mean(dtype=np.float64), 1


class MAE(Measured):
    """The errors are summed over a sample's elements, and averaged over the samples."""

    _power = 1

    def _measure(self, *inputs: np.ndarray) -> Any:
        outputs, labels = inputs
        if outputs.size != labels.size:
            raise ShapeError(f"needs a label for each output, but got the shapes {outputs.shape} and {labels.shape}.")
        return (np.abs(labels.reshape(outputs.shape).astype(np.float64) - outputs) ** self._power).sum(), len(labels)


class MSE(MAE):
    _power = 2


class CosineSimilarity(Measured):
    """It compares each row of the latest batch with every other."""

    _input_count = 1

    def __init__(self, similarity: str = "cosine", reduction: str = "none", zero_diagonal: bool = True) -> None:
        super().__init__()
        with blaming("CosineSimilarity"):
            self.similarity = one_of(similarity, ("cosine", "dot"), "similarity")
            self.reduction, self.zero_diagonal = one_of(reduction, ("none", "sum", "mean"), "reduction"), zero_diagonal

    def _measure(self, *inputs: np.ndarray) -> Any:
        (rows,) = inputs
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) if self.similarity == "cosine" else rows
        self._batches.clear()
        return rows @ rows.T

    def eval(self) -> np.ndarray:
        matrix = self._seen()[0].copy()
        if self.zero_diagonal:
            np.fill_diagonal(matrix, 0)
        return matrix if self.reduction == "none" else getattr(matrix, self.reduction)(-1)
