"""The operator classes, as a module: this is `mindspore.ops.operations`, and where pickle finds them."""

from .operator import CLASSES

globals().update(CLASSES)
__all__ = list(CLASSES)  # pyright: ignore[reportUnsupportedDunderAll]
