"""Activation layers."""

from typing import Any

from ...ir.errors import ArgumentError
from ..cell import Cell
from ..dtype import Type, float32
from ..initializer import initializer
from ..ops import activations, arithmetic
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor

__all__ = [
    "ELU", "GELU", "HSigmoid", "HSwish", "LeakyReLU", "LogSoftmax", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid",
    "Softmax", "Tanh", "get_activation",
]  # fmt: skip


class _Activation(Cell):
    function: Any

    def construct(self, x: Tensor) -> Tensor:
        return self.function(x)


class ReLU(_Activation):
    function = activations.relu


class ReLU6(_Activation):
    function = activations.relu6


class Sigmoid(_Activation):
    function = activations.sigmoid


class Tanh(_Activation):
    function = arithmetic.tanh


class SiLU(_Activation):
    function = activations.silu


class HSigmoid(_Activation):
    function = activations.hardsigmoid


class HSwish(_Activation):
    function = activations.hardswish


class PReLU(Cell):
    def __init__(self, channel: int = 1, w: Any = 0.25, dtype: Type = float32) -> None:
        super().__init__()
        self.w = Parameter(initializer(Tensor(w, dtype) if isinstance(w, list | Tensor) else w, channel, dtype), "a")

    def construct(self, x: Tensor) -> Tensor:
        return activations.prelu(x, self.w.astype(x.dtype))


class GELU(Cell):
    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = approximate

    def construct(self, x: Tensor) -> Tensor:
        return activations.gelu(x, "tanh" if self.approximate else "none")


class LeakyReLU(Cell):
    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = alpha

    def construct(self, x: Tensor) -> Tensor:
        return activations.leaky_relu(x, self.alpha)


class ELU(Cell):
    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def construct(self, x: Tensor) -> Tensor:
        return activations.elu(x, alpha=self.alpha)


class _AlongAxis(_Activation):
    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Tensor) -> Tensor:
        return self.function(x, axis=self.axis)


class Softmax(_AlongAxis):
    function = activations.softmax


class LogSoftmax(_AlongAxis):
    function = activations.log_softmax


def get_activation(name: str | None) -> Cell | None:
    layers = {each.lower(): globals()[each] for each in __all__ if each[0].isupper()}
    if name is not None and name not in layers:
        raise ArgumentError(f"There is no activation {name!r}.", f"There are {', '.join(layers)}.").at(user_origin())
    return None if name is None else layers[name]()
