"""Activation layers."""

from typing import Any

from ...ir.errors import ArgumentError
from ..cell import Cell
from ..dtype import Type, float32
from ..initializer import initializer
from ..ops import arithmetic
from ..ops.nn import activations
from ..ops.random import sampling
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor
from .layer import Applied, Layer, check_rank, operator_attribute


class ReLU(Applied):
    function, relu = activations.relu, operator_attribute("ReLU")


class ReLU6(Applied):
    function = activations.relu6


class Sigmoid(Applied):
    function, sigmoid = activations.sigmoid, operator_attribute("Sigmoid")


class LogSigmoid(Applied):
    function = activations.logsigmoid


class Tanh(Applied):
    function, tanh = arithmetic.tanh, operator_attribute("Tanh")


class Tanhshrink(Applied):
    function = activations.tanhshrink


class SiLU(Applied):
    function = activations.silu


class SeLU(Applied):
    function = activations.selu


class Mish(Applied):
    function = activations.mish


class FastGelu(Applied):
    function = activations.fast_gelu


class Softsign(Applied):
    function = activations.softsign


class HSigmoid(Applied):
    function = activations.hardsigmoid


class HSwish(Applied):
    function = activations.hardswish


class LeakyReLU(Applied):
    function = activations.leaky_relu
    alpha: float = 0.2


class ELU(Applied):
    function = activations.elu
    alpha: float = 1.0


class CELU(ELU):
    function = activations.celu


class HShrink(Applied):
    function = activations.hardshrink
    lambd: float = 0.5


class SoftShrink(HShrink):
    function = activations.softshrink


class Hardtanh(Applied):
    function = activations.hardtanh
    min_val: float = -1.0
    max_val: float = 1.0


class Threshold(Applied):
    function = activations.threshold
    threshold: float
    value: float


class _AlongAxis(Applied):
    axis: Any = -1


class Softmax(_AlongAxis):
    function, softmax = activations.softmax, operator_attribute("Softmax", "axis")


class Softmin(_AlongAxis):
    function = activations.softmin


class LogSoftmax(_AlongAxis):
    function, log_softmax = activations.log_softmax, operator_attribute("LogSoftmax", "axis")


class GLU(_AlongAxis):
    function = activations.glu


class Softmax2d(Layer):
    def construct(self, x: Tensor) -> Tensor:
        return activations.softmax(check_rank(self, x, 3, 4), -3)


class GELU(Layer):
    approximate: bool = True

    def construct(self, x: Tensor) -> Tensor:
        return activations.gelu(x, "tanh" if self.approximate else "none")


class PReLU(Layer):
    channel: int = 1
    w: Any = 0.25
    dtype: Type = float32

    def __post_init__(self, w: Any, dtype: Type) -> None:
        slopes = Tensor(w, dtype) if isinstance(w, list | Tensor) else w
        self.w = Parameter(initializer(slopes, self.channel, dtype), "a")

    def construct(self, x: Tensor) -> Tensor:
        return activations.prelu(x, self.w.astype(x.dtype))


class RReLU(Applied):
    """Its slopes are random outside training too, as in MindSpore."""

    function = sampling.rrelu
    lower: float = 1 / 8
    upper: float = 1 / 3


BY_NAME = {
    name.lower(): each
    for name, each in list(globals().items())
    if name[0].isupper() and getattr(each, "__module__", "") == __name__
} | {"fast_gelu": FastGelu}


def get_activation(name: str | None, prim_name: str | None = None) -> Cell | None:
    if name is not None and name not in BY_NAME:
        error = ArgumentError(f"There is no activation {name!r}.", f"There are {', '.join(BY_NAME)}.")
        raise error.at(user_origin(prim_name or ""))
    return None if name is None else BY_NAME[name]()
