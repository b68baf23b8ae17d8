"""`mindspore.train`: `Model`, its callbacks and metrics, and loss scaling."""

from . import callbacks, metrics
from .callbacks import *  # noqa: F403
from .metrics import *  # noqa: F403
from .model import Model
from .precision import DynamicLossScaleManager, FixedLossScaleManager, build_train_network

__all__ = ["DynamicLossScaleManager", "FixedLossScaleManager", "Model", "build_train_network"]
__all__ += callbacks.__all__
__all__ += metrics.__all__
