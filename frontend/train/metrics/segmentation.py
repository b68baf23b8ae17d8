"""The metrics of masks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError
from ...ops.arguments import one_of, require
from ...origins import blaming
from .base import Measured, need_same_shape, ratio


class Dice(Measured):
    def __init__(self, smooth: float = 1e-5) -> None:
        super().__init__()
        self.smooth = smooth

    def _measure(self, *inputs: np.ndarray) -> Any:
        need_same_shape(*inputs)
        outputs, labels = (each.ravel().astype(np.float64) for each in inputs)
        return 2 * (outputs @ labels) / (outputs @ outputs + labels @ labels + self.smooth), len(inputs[1])


def _share(part: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return ratio(part, part + rest, np.nan)


def _prevalence_threshold(tp: Any, fp: Any, tn: Any, fn: Any) -> np.ndarray:
    hits, false_alarms = _share(tp, fn), _share(fp, tn)
    return ratio(np.sqrt(hits * false_alarms) - false_alarms, hits - false_alarms, np.nan)


_RATES: dict[str, Callable[..., np.ndarray]] = {
    "sensitivity recall hit_rate true_positive_rate tpr": lambda tp, fp, tn, fn: _share(tp, fn),
    "specificity selectivity true_negative_rate tnr": lambda tp, fp, tn, fn: _share(tn, fp),
    "precision positive_predictive_value ppv": lambda tp, fp, tn, fn: _share(tp, fp),
    "negative_predictive_value npv": lambda tp, fp, tn, fn: _share(tn, fn),
    "miss_rate false_negative_rate fnr": lambda tp, fp, tn, fn: _share(fn, tp),
    "fall_out false_positive_rate fpr": lambda tp, fp, tn, fn: _share(fp, tn),
    "false_discovery_rate fdr": lambda tp, fp, tn, fn: _share(fp, tp),
    "false_omission_rate for": lambda tp, fp, tn, fn: _share(fn, tn),
    "prevalence_threshold pt": _prevalence_threshold,
    "threat_score critical_success_index ts csi": lambda tp, fp, tn, fn: _share(tp, fn + fp),
    "accuracy acc": lambda tp, fp, tn, fn: _share(tp + tn, fp + fn),
    "balanced_accuracy ba": lambda tp, fp, tn, fn: (_share(tp, fn) + _share(tn, fp)) / 2,
    "f1_score f1": lambda tp, fp, tn, fn: _share(2 * tp, fp + fn),
    "matthews_correlation_coefficient mcc": lambda tp, fp, tn, fn: ratio(
        tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)), np.nan
    ),
    "fowlkes_mallows_index fm": lambda tp, fp, tn, fn: np.sqrt(_share(tp, fp) * _share(tp, fn)),
    "informedness bookmaker_informedness bm": lambda tp, fp, tn, fn: _share(tp, fn) + _share(tn, fp) - 1,
    "markedness deltap mk": lambda tp, fp, tn, fn: _share(tp, fp) + _share(tn, fn) - 1,
}


class ConfusionMatrixMetric(Measured):
    """A rate, from zeros and ones with classes along axis 1. As in MindSpore, `skip_channel=False` skips class 0.

    The counts are summed over all samples and classes. With `calculation_method`, the rate of each is averaged instead.
    """

    def __init__(
        self,
        skip_channel: bool = True,
        metric_name: str = "sensitivity",
        calculation_method: bool = False,
        decrease: str = "mean",
    ) -> None:
        super().__init__()
        rates = {name: rate for names, rate in _RATES.items() for name in names.split()}
        with blaming("ConfusionMatrixMetric"):
            self._rate = rates[one_of(metric_name.replace(" ", "_"), list(rates), "metric_name")]
            if calculation_method:
                one_of(decrease, ("mean",), "decrease")
        self.skip_channel, self.metric_name, self.calculation_method = skip_channel, metric_name, calculation_method

    def _measure(self, *inputs: np.ndarray) -> Any:
        need_same_shape(*inputs)
        require(inputs[0].ndim > 1, "inputs with an axis of samples and one of classes")
        first = 1 if not self.skip_channel and inputs[0].shape[1] > 1 else 0
        found, true = (each.reshape(*each.shape[:2], -1)[:, first:] != 0 for each in inputs)
        cases = found & true, found & ~true, ~found & ~true, ~found & true
        return np.array([each.sum(2, dtype=np.float64) for each in cases])

    def eval(self) -> np.ndarray:
        counts = np.concatenate(self._seen(), 1)
        if not self.calculation_method:
            return self._rate(*counts.sum((1, 2))).reshape(1)
        rates = self._rate(*counts)
        known = (~np.isnan(rates)).sum(1)
        return ratio(ratio(np.nansum(rates, 1), known).sum(), np.count_nonzero(known))[()]


def _surface(mask: np.ndarray) -> np.ndarray:
    """Returns the coordinates of the elements that have a neighbour outside the mask."""
    padded = np.pad(mask, 1)
    inner = np.all([np.roll(padded, step, axis) for axis in range(mask.ndim) for step in (-1, 1)], 0)
    return np.argwhere(padded & ~inner)


class _SurfaceDistance(Measured):
    """It takes two masks and the class whose surfaces it compares. The latest pair counts."""

    _input_count = 3
    _NORMS = {"euclidean": 2, "chessboard": np.inf, "taxicab": 1}  # noqa: RUF012

    def __init__(self, symmetric: bool = False, distance_metric: str = "euclidean") -> None:
        super().__init__()
        with blaming(type(self).__name__):
            self.symmetric, self.distance_metric = symmetric, one_of(distance_metric, list(self._NORMS), "metric")

    def _measure(self, *inputs: np.ndarray) -> Any:
        outputs, labels, chosen = inputs
        need_same_shape(outputs, labels)
        if not (outputs == chosen).any() and not (labels == chosen).any():
            raise ArgumentError(f"finds the class {chosen} in neither mask.")
        self._batches.clear()
        return _surface(outputs == chosen), _surface(labels == chosen)

    def _distances(self) -> list[np.ndarray]:
        """Returns each point's distance to the other surface: from the outputs and, if symmetric, from the labels."""
        found, true = self._seen()[0]
        if not len(found) or not len(true):
            return [np.array([np.inf])]
        norm, ways = (
            self._NORMS[self.distance_metric],
            [(found, true), (true, found)] if self.symmetric else [(found, true)],
        )
        return [np.array([np.linalg.norm(to - point, norm, 1).min() for point in points]) for points, to in ways]


class MeanSurfaceDistance(_SurfaceDistance):
    def eval(self) -> float:
        return float(np.mean([each.mean() for each in self._distances()]))


class RootMeanSquareDistance(_SurfaceDistance):
    def eval(self) -> float:
        return float(np.sqrt(np.mean([(each**2).mean() for each in self._distances()])))


class HausdorffDistance(_SurfaceDistance):
    """`crop` has no effect: only the surfaces are searched."""

    def __init__(
        self,
        distance_metric: str = "euclidean",
        percentile: float | None = None,
        directed: bool = False,
        crop: bool = True,
    ) -> None:
        super().__init__(not directed, distance_metric)
        self.percentile = percentile

    def eval(self) -> float:
        distances = self._distances()
        if self.percentile and np.isfinite(distances[0]).all():
            return float(max(np.percentile(each, self.percentile) for each in distances))
        return float(max(each.max() for each in distances))
