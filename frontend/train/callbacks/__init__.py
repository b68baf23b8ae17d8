"""`mindspore.train.callback`: what `Model` calls as it trains."""

from .base import Callback, InternalCallbackParam, LambdaCallback, RunContext, _CallbackManager, _handle_loss
from .checkpoints import BackupAndRestore, CheckpointConfig, ModelCheckpoint
from .monitors import History, LossMonitor, SummaryCollector, TimeMonitor
from .steering import EarlyStopping, LearningRateScheduler, ReduceLROnPlateau

_InternalCallbackParam, CallbackManager = InternalCallbackParam, _CallbackManager

__all__ = [
    "BackupAndRestore", "Callback", "CallbackManager", "CheckpointConfig", "EarlyStopping", "History",
    "InternalCallbackParam", "LambdaCallback", "LearningRateScheduler", "LossMonitor", "ModelCheckpoint",
    "ReduceLROnPlateau", "RunContext", "SummaryCollector", "TimeMonitor", "_CallbackManager", "_InternalCallbackParam",
    "_handle_loss",
]  # fmt: skip
