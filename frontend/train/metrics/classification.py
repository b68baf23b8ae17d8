"""The metrics of classifiers. Scores have their classes along axis 1."""

from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, ShapeError
from ...ops.arguments import one_of, positive, require
from ...origins import blaming
from .base import EvaluationBase, Measured, need_same_shape, ratio


def _classes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Labels are classes, or rows with a one at the class."""
    labels = labels.argmax(1) if labels.shape == scores.shape and scores.ndim > 1 else labels
    if scores.ndim < 2 or labels.shape != scores.shape[:1] + scores.shape[2:]:
        raise ShapeError(f"needs a class for each row of scores, but got the shapes {scores.shape} and {labels.shape}.")
    return labels


def _in_range(classes: np.ndarray, count: int) -> np.ndarray:
    require(bool(((classes >= 0) & (classes < count)).all()), f"classes from 0 to {count - 1}")
    return classes.astype(np.int64).ravel()


def _label_sets(outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    need_same_shape(outputs, labels)
    require(outputs.ndim > 1 and bool(np.isin([outputs, labels], (0, 1)).all()), "rows of zeros and ones")
    return outputs != 0, labels != 0


def _counts(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns how often each class was rightly predicted, was predicted, and was the label."""
    labels, predicted = _in_range(_classes(scores, labels), count := scores.shape[1]), scores.argmax(1).ravel()
    return np.array([np.bincount(each, minlength=count) for each in (labels[predicted == labels], predicted, labels)])


class _OfType(Measured, EvaluationBase):
    def __init__(self, eval_type: str = "classification") -> None:
        EvaluationBase.__init__(self, eval_type)
        self.clear()


class Accuracy(_OfType):
    def _measure(self, *inputs: np.ndarray) -> Any:
        scores, labels = inputs
        if self._type == "multilabel":
            right = np.equal(*_label_sets(scores, labels)).all(1)
        else:
            right = _classes(scores, labels) == scores.argmax(1)
        return right.sum(), right.size


class Precision(_OfType):
    """It has a value for each class or, with "multilabel", for each sample."""

    _divisor = 1  # which of `_counts`

    def _measure(self, *inputs: np.ndarray) -> Any:
        if self._type == "classification":
            return _counts(*inputs)
        predicted, labels = _label_sets(*inputs)
        return np.array([each.sum(1).ravel() for each in (predicted & labels, predicted, labels)])

    def eval(self, average: bool = False) -> Any:
        counts = np.sum(self._seen(), 0) if self._type == "classification" else np.concatenate(self._seen(), 1)
        values = ratio(counts[0], counts[self._divisor])
        return values.mean() if average else values


class Recall(Precision):
    _divisor = 2


class Fbeta(Measured):
    def __init__(self, beta: float) -> None:
        super().__init__()
        with blaming(type(self).__name__):
            require(beta > 0, "a positive beta")
        self.beta = beta

    def _measure(self, *inputs: np.ndarray) -> Any:
        return _counts(*inputs)

    def eval(self, average: bool = False) -> Any:
        right, predicted, actual = np.sum(self._seen(), 0)
        values = ratio((1 + self.beta**2) * right, self.beta**2 * actual + predicted)
        return values.mean() if average else values


class F1(Fbeta):
    def __init__(self) -> None:
        super().__init__(1.0)


class TopKCategoricalAccuracy(Measured):
    def __init__(self, k: int) -> None:
        super().__init__()
        with blaming(type(self).__name__):
            self.k = positive(k, "k")

    def _measure(self, *inputs: np.ndarray) -> Any:
        scores, labels = inputs
        labels = labels[:, 0] if labels.shape == (len(scores), 1) != scores.shape else _classes(scores, labels)
        right = (np.argsort(-scores, 1, kind="stable")[:, : self.k] == labels[:, None]).any(1)
        return right.sum(), right.size


class Top1CategoricalAccuracy(TopKCategoricalAccuracy):
    def __init__(self) -> None:
        super().__init__(1)


class Top5CategoricalAccuracy(TopKCategoricalAccuracy):
    def __init__(self) -> None:
        super().__init__(5)


class ConfusionMatrix(Measured):
    """A row for each label, and a column for each prediction. That is a class, scores, or a chance for `threshold`."""

    _AXES = {"no_norm": (), "target": 1, "prediction": 0, "all": None}  # noqa: RUF012

    def __init__(self, num_classes: int, normalize: str = "no_norm", threshold: float = 0.5) -> None:
        super().__init__()
        with blaming("ConfusionMatrix"):
            self.num_classes, self.threshold = positive(num_classes, "num_classes"), threshold
            self.normalize = one_of(normalize, list(self._AXES), "normalize")

    def _measure(self, *inputs: np.ndarray) -> Any:
        (predicted, labels), count = inputs, self.num_classes
        if predicted.ndim == labels.ndim + 1:
            predicted = predicted.argmax(1)
        elif predicted.dtype.kind == "f":
            predicted = predicted >= self.threshold
        need_same_shape(predicted, labels)
        cells = np.bincount(_in_range(labels, count) * count + _in_range(predicted, count), minlength=count**2)
        return cells + (self._batches.pop() if self._batches else 0)  # one running sum, since a matrix may be large

    def eval(self) -> np.ndarray:
        matrix = self._seen()[0].reshape(self.num_classes, -1).astype(np.float64)
        if self.normalize == "no_norm":
            return matrix
        return ratio(matrix, matrix.sum(self._AXES[self.normalize], keepdims=True))


def _curve(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    order = np.argsort(-scores, kind="stable")
    scores, hits = scores[order], np.cumsum(is_positive[order])
    ends = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)  # of each run of equal scores
    true, false = np.append(0, hits[ends]), np.append(0, ends + 1 - hits[ends])
    require(true[-1] > 0 and false[-1] > 0, "both positive and negative samples")
    return false / false[-1], true / true[-1], np.append(scores[0] + 1, scores[ends])


class ROC(Measured):
    """It gives the false and the true positive rates and their thresholds. With classes, each is a list."""

    def __init__(self, class_num: int | None = None, pos_label: int | None = None) -> None:
        super().__init__()
        self.class_num, self.pos_label = class_num, pos_label

    def _measure(self, *inputs: np.ndarray) -> Any:
        scores, labels = inputs
        if scores.ndim == labels.ndim:
            need_same_shape(scores, labels)
            require(self.class_num in (None, 1), "a score for each class, since it has a class_num")
            return scores.flatten(), labels.flatten()
        labels = _classes(scores, labels)
        require(self.class_num == scores.shape[1], f"a class_num of {scores.shape[1]}, as its scores have")
        return np.moveaxis(scores, 1, -1).reshape(-1, scores.shape[1]).copy(), labels.flatten()

    def eval(self) -> Any:
        scores, labels = map(np.concatenate, zip(*self._seen(), strict=True))
        with blaming("ROC"):
            if scores.ndim == 1:
                return _curve(scores, labels == (1 if self.pos_label is None else self.pos_label))
            curves = [_curve(column, labels == number) for number, column in enumerate(scores.T)]
        return tuple(map(list, zip(*curves, strict=True)))


def auc(x: Any, y: Any, reorder: bool = False) -> float:
    """Returns the area under a curve, by the trapezoidal rule."""
    x, y = np.ravel(x), np.ravel(y)
    with blaming("auc"):
        require(len(x) == len(y) > 1, "two points or more, each with an x and a y")
        if reorder:
            order = np.lexsort((y, x))
            x, y = x[order], y[order]
        if ((steps := np.diff(x)) < 0).any() and (steps > 0).any():
            raise ArgumentError("needs an x that only rises or only falls, or else reorder=True.")
    return float((abs(steps) * (y[1:] + y[:-1]) / 2).sum())
