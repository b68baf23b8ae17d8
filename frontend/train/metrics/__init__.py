"""`mindspore.train.metrics`: what `Model.eval` measures."""

from typing import Any

from ....ir.errors import ArgumentError, ArgumentTypeError
from ...origins import blaming
from .base import EvaluationBase, Metric, rearrange_inputs
from .classification import (
    F1,
    ROC,
    Accuracy,
    ConfusionMatrix,
    Fbeta,
    Precision,
    Recall,
    Top1CategoricalAccuracy,
    Top5CategoricalAccuracy,
    TopKCategoricalAccuracy,
    auc,
)
from .language import BleuScore, Perplexity
from .regression import MAE, MSE, CosineSimilarity, Loss
from .segmentation import ConfusionMatrixMetric, Dice, HausdorffDistance, MeanSurfaceDistance, RootMeanSquareDistance

__all__ = [
    "F1", "MAE", "MSE", "ROC", "Accuracy", "BleuScore", "ConfusionMatrix", "ConfusionMatrixMetric", "CosineSimilarity",
    "Dice", "EvaluationBase", "Fbeta", "HausdorffDistance", "Loss", "MeanSurfaceDistance", "Metric", "Perplexity",
    "Precision", "Recall", "RootMeanSquareDistance", "Top1CategoricalAccuracy", "Top5CategoricalAccuracy",
    "TopKCategoricalAccuracy", "auc", "get_metric_fn", "get_metrics", "names", "rearrange_inputs",
]  # fmt: skip

_BY_NAME: dict[str, Any] = {
    "F1": F1,
    "acc": Accuracy,
    "accuracy": Accuracy,
    "auc": auc,
    "bleu_score": BleuScore,
    "confusion_matrix": ConfusionMatrix,
    "confusion_matrix_metric": ConfusionMatrixMetric,
    "cosine_similarity": CosineSimilarity,
    "dice": Dice,
    "hausdorff_distance": HausdorffDistance,
    "loss": Loss,
    "mae": MAE,
    "mean_surface_distance": MeanSurfaceDistance,
    "mse": MSE,
    "perplexity": Perplexity,
    "precision": Precision,
    "recall": Recall,
    "roc": ROC,
    "root_mean_square_distance": RootMeanSquareDistance,
    "top_1_accuracy": Top1CategoricalAccuracy,
    "top_5_accuracy": Top5CategoricalAccuracy,
    "topk": TopKCategoricalAccuracy,
}


def names() -> list[str]:
    return list(_BY_NAME)


def get_metric_fn(name: str, *args: Any, **kwargs: Any) -> Any:
    """The name may be in any letter case."""
    for known, kind in _BY_NAME.items():
        if isinstance(name, str) and known.lower() == name.lower():
            return kind(*args, **kwargs)
    with blaming("get_metric_fn"):
        raise ArgumentError(f"has no metric named {name!r}.", f"It knows {', '.join(_BY_NAME)}.")


def get_metrics(metrics: Any) -> dict[str, Metric]:
    """Returns Metrics by name, from such a dict or from a set of names."""
    if not isinstance(metrics, dict):
        return {name: get_metric_fn(name) for name in metrics or ()}
    for name, metric in metrics.items():
        if not all(hasattr(metric, method) for method in ("clear", "update", "eval")) or isinstance(metric, type):
            raise ArgumentTypeError(f"needs a Metric object as {name!r}, but got {metric!r}.")
    return metrics
