"""`mindspore.train`: `Model`, its callbacks, metrics and summaries, and loss scaling."""

import os

from . import callbacks, metrics
from .batches import DatasetHelper, connect_network_with_dataset, data_sink
from .callbacks import *  # noqa: F403
from .metrics import *  # noqa: F403
from .model import Model
from .precision import DynamicLossScaleManager, FixedLossScaleManager, LossScaleManager, build_train_network
from .summary import SummaryRecord

__all__ = [
    "DatasetHelper", "DynamicLossScaleManager", "FixedLossScaleManager", "LossScaleManager", "Model", "SummaryRecord",
    "_make_directory", "build_train_network", "connect_network_with_dataset", "data_sink",
]  # fmt: skip
__all__ += callbacks.__all__
__all__ += metrics.__all__


def _make_directory(path: str, arg_name: str = "path") -> str:
    """Scripts import this from `mindspore.train._utils`."""
    os.makedirs(path, exist_ok=True)
    return os.path.realpath(path)
