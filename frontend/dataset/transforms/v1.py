"""`transforms.c_transforms` and `transforms.py_transforms` of MindSpore 1.x."""

import numpy as np

from .arrays import Concatenate, Duplicate, Fill, Mask, OneHot, PadEnd, Relational, Slice, TypeCast, Unique
from .compound import Compose, RandomApply, RandomChoice, RandomOrder

__all__ = [
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "OneHotOp",
    "PadEnd",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
]


class OneHotOp(OneHot):
    """Turns labels into one-hot rows of floats, and keeps all of the labels' axes."""

    def apply(self, labels: np.ndarray) -> np.ndarray:
        return super().apply(labels).reshape(*labels.shape, self.num_classes).astype(np.float64)
