"""`mindspore.amp`: mixed precision and loss scaling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError
from ...ir.types import F32
from .. import nn
from ..cell import Cell
from ..cell_hooks import Cast
from ..dtype import Type, float16, float32
from ..nn import wrappers
from ..nn.wrappers import all_finite
from ..ops.arguments import one_of, only_default, require
from ..origins import blaming
from ..parameter import Parameter
from ..tensor import Tensor
from ..trees import map_leaves

__all__ = [
    "DynamicLossScaleManager", "DynamicLossScaler", "FixedLossScaleManager", "LossScaleManager", "LossScaler",
    "StaticLossScaler", "all_finite", "auto_mixed_precision", "build_train_network", "custom_mixed_precision",
    "get_black_list", "get_white_list",
]  # fmt: skip

_PRODUCTS = ("Conv", "Dense", "Linear", "LSTMCell", "RNNCell", "GRUCell")
_NORMS = ("BatchNorm", "LayerNorm", "SyncBatchNorm")


def _kinds(prefixes: tuple[str, ...]) -> list[type]:
    named = [*nn.LAYERS.items(), *nn.MINT.items()]
    return list(dict.fromkeys(kind for name, kind in named if name.startswith(prefixes)))


def get_white_list() -> list[type]:
    """Returns the layers that level O1 narrows."""
    return _kinds(_PRODUCTS)


def get_black_list() -> list[type]:
    """Returns the layers that level O2 leaves in float32."""
    return _kinds(_NORMS)


def _layers(network: Cell, kinds: Sequence[type]) -> list[Cell]:
    return [cell for _, cell in network.cells_and_names() if isinstance(cell, tuple(kinds))]


def _widen_results(cell: Cell) -> None:
    cell.register_forward_hook(Cast(float32), with_kwargs=True)


def custom_mixed_precision(
    network: Cell, *, white_list: Any = None, black_list: Any = None, dtype: Type = float16
) -> Cell:
    """Narrows the Cells of the classes in `white_list`, or all but those in `black_list`. Results are float32."""
    with blaming("custom_mixed_precision"):
        require((white_list is None) != (black_list is None), "either a white_list or a black_list")
        for kind in black_list if white_list is None else white_list:
            if not isinstance(kind, type) or not issubclass(kind, Cell):
                raise UnsupportedError(f"supports only classes of Cells in its lists, but got {kind!r}.")
    if white_list is not None:
        for layer in _layers(network, white_list):
            _widen_results(layer.to_float(dtype))
        return network
    network.to_float(dtype)
    for layer in _layers(network, black_list):
        layer.to_float(float32)
    _widen_results(network)
    return network


def auto_mixed_precision(network: Cell, amp_level: str = "O0", dtype: Type = float16) -> Cell:
    """O1 and auto narrow the layers that multiply, O2 all but the normalizations, and O3 all. Results are float32."""
    with blaming("auto_mixed_precision"):
        level = one_of(amp_level, ("o0", "o1", "auto", "o2", "o3"), "level")
    if level == "o0":
        return network
    if level in ("o1", "auto"):
        return custom_mixed_precision(network, white_list=get_white_list(), dtype=dtype)
    return custom_mixed_precision(network, black_list=get_black_list() if level == "o2" else [], dtype=dtype)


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
    if manager is not None and (update := manager.get_update_cell()) is not None:
        return wrappers.TrainOneStepWithLossScaleCell(network, optimizer, update)
    return wrappers.TrainOneStepCell(network, optimizer, manager and manager.get_loss_scale())


class LossScaleManager:
    """A subclass gives the first scale, and the Cell that updates it inside a step."""

    def get_loss_scale(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} does not define get_loss_scale.")

    def get_drop_overflow_update(self) -> bool:
        return self.get_update_cell() is not None

    def update_loss_scale(self, overflow: Any) -> None:
        """A loop of your own calls this after each step."""

    def get_update_cell(self) -> Cell | None:
        return None


def _checked_scale(manager: LossScaleManager, scale: float) -> float:
    with blaming(type(manager).__name__):
        require(scale >= 1, f"a scale of 1 or more, but got {scale}")
    return scale


class FixedLossScaleManager(LossScaleManager):
    """Without `drop_overflow_update`, the optimizer must be given the same `loss_scale`, to divide by it."""

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self._loss_scale, self._drop_overflow_update = _checked_scale(self, loss_scale), drop_overflow_update

    def get_loss_scale(self) -> float:
        return self._loss_scale

    def get_drop_overflow_update(self) -> bool:
        return self._drop_overflow_update

    def get_update_cell(self) -> Cell | None:
        return wrappers.FixedLossScaleUpdateCell(self._loss_scale) if self._drop_overflow_update else None


class DynamicLossScaleManager(LossScaleManager):
    """In a Model, the step's `scale_sense` has the scale as it changes."""

    def __init__(self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000) -> None:
        self.loss_scale = _checked_scale(self, init_loss_scale)
        self.scale_factor, self.scale_window = scale_factor, scale_window
        self.cur_iter, self.last_overflow_iter = 1, 0

    def get_loss_scale(self) -> float:
        return self.loss_scale

    def update_loss_scale(self, overflow: Any) -> None:
        if overflow:
            self.loss_scale, self.last_overflow_iter = max(self.loss_scale / self.scale_factor, 1), self.cur_iter
        elif (self.cur_iter - self.last_overflow_iter) % self.scale_window == 0:
            self.loss_scale *= self.scale_factor
        self.cur_iter += 1

    def get_update_cell(self) -> Cell:
        return wrappers.DynamicLossScaleUpdateCell(self.loss_scale, self.scale_factor, self.scale_window)


class LossScaler:
    """A subclass defines `scale`, `unscale` and `adjust`."""


class StaticLossScaler(LossScaler):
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
        self.scale_factor, self.scale_window = scale_factor, scale_window
        self._update = wrappers.DynamicLossScaleUpdateCell(scale_value, scale_factor, scale_window)

    def adjust(self, grads_finite: Tensor) -> bool:
        self._update(self.scale_value, ~grads_finite)
        return True
