"""MindSpore's layers: this is `mindspore.nn`."""

from ..cell import Cell
from .activations import *  # noqa: F403
from .basic import *  # noqa: F403
from .containers import *  # noqa: F403
from .convolution import *  # noqa: F403
from .imported import *  # noqa: F403
from .losses import *  # noqa: F403
from .normalization import *  # noqa: F403
from .optimizers import *  # noqa: F403
from .pooling import *  # noqa: F403
from .rarer_optimizers import *  # noqa: F403
from .schedules import *  # noqa: F403
from .wrappers import *  # noqa: F403

__all__ = [name for name, value in list(globals().items()) if isinstance(value, type) and issubclass(value, Cell)]  # pyright: ignore
