"""`mindspore.amp`: mixed precision and loss scaling."""

from typing import Any

import numpy as np

from ...ir.errors import ArgumentError
from ...ir.types import F32
from .. import nn
from ..cell import Cell
from ..cell_hooks import Cast
from ..dtype import Type, float16, float32
from ..nn import wrappers
from ..nn.wrappers import all_finite
from ..ops.arguments import one_of, only_default
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor
from ..trees import map_leaves

__all__ = [
    "DynamicLossScaleManager",
    "DynamicLossScaler",
    "FixedLossScaleManager",
    "StaticLossScaler",
    "all_finite",
    "auto_mixed_precision",
    "build_train_network",
]

_PRODUCTS = ("Conv", "Dense", "Linear", "LSTMCell", "RNNCell", "GRUCell")
_NORMS = ("BatchNorm", "LayerNorm")


def _layers(network: Cell, kinds: tuple[str, ...]) -> list[Cell]:
    """cellc's own layers whose names start so, and their subclasses."""

    def is_one(kind: type) -> bool:
        return kind.__module__.startswith(nn.__name__) and kind.__name__.startswith(kinds)

    return [cell for _, cell in network.cells_and_names() if any(map(is_one, type(cell).__mro__))]


def _widen_results(cell: Cell) -> None:
    cell.register_forward_hook(Cast(float32), with_kwargs=True)


def auto_mixed_precision(network: Cell, amp_level: str = "O0", dtype: Type = float16) -> Cell:
    """O1 and auto narrow the layers that multiply, O2 all but the normalizations, and O3 all. Results are float32."""
    with blaming("auto_mixed_precision"):
        level = one_of(amp_level, ("o0", "o1", "auto", "o2", "o3"), "level")
    if level in ("o1", "auto"):
        for layer in _layers(network, _PRODUCTS):
            _widen_results(layer.to_float(dtype))
    elif level != "o0":
        network.to_float(dtype)
        for layer in _layers(network, _NORMS) if level == "o2" else ():
            layer.to_float(float32)
        _widen_results(network)
    return network


def build_train_network(
    network: Cell,
    optimizer: Any,
    loss_fn: Any = None,
    level: str = "O0",
    boost_level: str = "O0",
    *,
    cast_model_type: Type = float16,
    keep_batchnorm_fp32: bool | None = None,
    **options: Any,
) -> Cell:
    """The one further option is `loss_scale_manager`. At O2 its default is a dynamic one."""
    with blaming("build_train_network"):
        only_default(boost_level=(boost_level, "O0"))
        level = one_of(level, ("o0", "o1", "auto", "o2", "o3"), "level")
        manager = options.pop("loss_scale_manager", DynamicLossScaleManager() if level == "o2" else None)
        if options:
            raise ArgumentError(f"has no option {min(options)!r}.")
    if level in ("o2", "o3") and keep_batchnorm_fp32 is not None:
        level = "o2" if keep_batchnorm_fp32 else "o3"
    network = auto_mixed_precision(network, level, cast_model_type)
    network = network if loss_fn is None else wrappers.WithLossCell(network, loss_fn)
    if optimizer is None:
        return network
    if manager is not None and manager.get_drop_overflow_update():
        return wrappers.TrainOneStepWithLossScaleCell(network, optimizer, manager.get_update_cell())
    return wrappers.TrainOneStepCell(network, optimizer, manager and manager.get_loss_scale())


class FixedLossScaleManager:
    """Without `drop_overflow_update`, the optimizer must be given the same `loss_scale`, to divide by it."""

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        if loss_scale < 1:
            with blaming(type(self).__name__):
                raise ArgumentError(f"needs a scale of 1 or more, but got {loss_scale}.")
        self.loss_scale, self.drops = loss_scale, drop_overflow_update

    def get_loss_scale(self) -> float:
        return self.loss_scale

    def get_drop_overflow_update(self) -> bool:
        return self.drops

    def get_update_cell(self) -> Cell | None:
        return wrappers.FixedLossScaleUpdateCell(self.loss_scale) if self.drops else None


class DynamicLossScaleManager(FixedLossScaleManager):
    """The step's `scale_sense` has the scale as it changes."""

    def __init__(self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000) -> None:
        super().__init__(init_loss_scale)
        self.scale_factor, self.scale_window = scale_factor, scale_window

    def get_update_cell(self) -> Cell:
        return wrappers.DynamicLossScaleUpdateCell(self.loss_scale, self.scale_factor, self.scale_window)


class StaticLossScaler:
    def __init__(self, scale_value: float) -> None:
        self.scale_value = Parameter(np.array(scale_value, F32), "scale_value")

    def scale(self, inputs: Any) -> Any:
        return map_leaves(lambda x: (x * self.scale_value).astype(x.dtype), inputs)

    def unscale(self, inputs: Any) -> Any:
        return map_leaves(lambda x: (x / self.scale_value).astype(x.dtype), inputs)

    def adjust(self, grads_finite: Tensor) -> bool:
        return False


class DynamicLossScaler(StaticLossScaler):
    def __init__(self, scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(scale_value)
        self._update = wrappers.DynamicLossScaleUpdateCell(scale_value, scale_factor, scale_window)

    def adjust(self, grads_finite: Tensor) -> bool:
        self._update(self.scale_value, ~grads_finite)
        return True
