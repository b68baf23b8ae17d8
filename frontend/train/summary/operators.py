"""The operators that hand a value to the next `SummaryRecord.record`.

Each name has a Parameter that takes the value's statistics, so a compiled step that uses them stays one graph.
"""

from contextvars import Context
from typing import Any, ClassVar

import numpy as np

from ....ir.errors import ArgumentTypeError
from ...dtype import float64
from ...ops.arguments import require
from ...ops.shape.shapes import stack
from ...ops.state import assign
from ...origins import blaming
from ...parameter import Parameter
from ...tensor import Tensor, without_gradient

__all__ = ["HistogramSummary", "ImageSummary", "ScalarSummary", "TensorSummary"]

_LATEST: dict[tuple[str, str], Parameter] = {}  # 1 if it is new, then the mean, the least and the largest element


def statistics(plugin: str, name: Any, value: Any) -> Tensor:
    if not isinstance(name, str) or not isinstance(value, Tensor):
        raise ArgumentTypeError(f"needs a name and a Tensor, but got {name!r} and a {type(value).__name__}.")
    require(value.size == 1 if plugin == "scalar" else value.size > 0, f"a {plugin}, but got {value.ir_type}")
    x = without_gradient(value.astype(float64))
    return stack([x.mean(), x.min(), x.max()])


def take_new() -> dict[tuple[str, str], list[float]]:
    """Returns the statistics that were written since the last call, by plugin and name."""
    new = {key: latest.tolist()[1:] for key, latest in list(_LATEST.items()) if latest[0]}
    for key in new:
        _LATEST[key][0] = 0
    return new


class _Summary:
    plugin: ClassVar[str]

    def __call__(self, name: str, value: Any) -> None:
        with blaming(type(self).__name__):
            found = statistics(self.plugin, name, value)
        if (key := (self.plugin, name)) not in _LATEST:
            _LATEST[key] = Context().run(Parameter, np.zeros(4), name, False)  # in a context that has no trace
        assign(_LATEST[key], stack([Tensor(np.float64(1)), *found]))


class ScalarSummary(_Summary):
    plugin = "scalar"


class TensorSummary(_Summary):
    plugin = "tensor"


class ImageSummary(_Summary):
    plugin = "image"


class HistogramSummary(_Summary):
    plugin = "histogram"
