"""Arithmetic, logic, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from .....ir.errors import UnsupportedError
from .....ir.types import F32, F64, FLOATS, INTEGERS
from ....ops import arithmetic as ops
from ....ops.arithmetic import select
from ....ops.math import elementary, pointwise
from ....ops.nn import activations
from ....tensor import Tensor, as_dtype
from ..known import fixed_number
from ..stored import dtype_of
from ..table import choice, entry

Function = Callable[..., Tensor]

_UNARY: dict[str, Function] = {
    **{"Abs": ops.absolute, "Neg": ops.neg, "Floor": ops.floor, "Ceil": ops.ceil, "Round": ops.rint},
    **{"Sqrt": ops.sqrt, "Reciprocal": ops.reciprocal, "Exp": ops.exp, "Expm1": ops.expm1, "Log": ops.log},
    **{"Log1p": ops.log1p, "Erf": ops.erf, "Sin": ops.sin, "Cos": ops.cos, "Tanh": ops.tanh, "Tan": elementary.tan},
    **{"Asin": elementary.asin, "Acos": elementary.acos, "Atan": elementary.atan, "Sinh": elementary.sinh},
    **{"Cosh": elementary.cosh, "Asinh": elementary.asinh, "Acosh": elementary.acosh, "Atanh": elementary.atanh},
    **{"IsNaN": ops.isnan, "Not": ops.logical_not, "BitwiseNot": pointwise.invert, "Relu": activations.relu},
    **{"Sigmoid": activations.sigmoid, "Softplus": activations.softplus, "Softsign": activations.softsign},
    **{"Mish": activations.mish, "HardSwish": activations.hardswish},
    "Sign": lambda x: select(ops.isnan(x), x, ops.sign(x)),
}
_BINARY: dict[str, Function] = {
    **{"Add": ops.add, "Sub": ops.sub, "Mul": ops.mul, "Div": ops.real_div, "Equal": ops.equal, "Less": ops.less},
    **{"LessOrEqual": ops.less_equal, "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal},
    **{"And": ops.logical_and, "Or": ops.logical_or, "Xor": ops.logical_xor},
    **{"BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor},
    "PRelu": lambda x, slope: select(x < 0, x * slope, x),
}


def _define(name: str, function: Function) -> None:
    if name in _UNARY:
        entry(name)(lambda x: function(x))
    elif name in _BINARY:
        entry(name)(lambda a, b: function(a, b))
    else:
        entry(name, wide=True)(lambda *inputs: reduce(function, inputs))


for _name, _function in (_UNARY | _BINARY | {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}).items():
    _define(_name, _function)


@entry("Mean", wide=True)
def mean(*inputs: Tensor) -> Tensor:
    return reduce(ops.add, inputs) / len(inputs)


@entry("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    """The result has the dtype of x."""
    own, other = x.dtype.numpy, y.dtype.numpy
    if own in FLOATS and y.ir_type.size == 1 and y.ndim <= x.ndim and fixed_number(y) == 3:  # as in GELU's formula
        wide = ops.widened(x)
        return as_dtype(wide * wide * wide, own)
    common = own if own == other or (own in INTEGERS and other in INTEGERS) or own in (F32, F64) else F64
    return as_dtype(ops.power(as_dtype(x, common), as_dtype(y, common)), own)


@entry("Mod", wide=True)
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if choice("fmod", fmod, (0, 1)):
        return ops.mod(a, b)
    result = ops.floor_mod(a, b)
    return elementary.copysign(result, b) if a.dtype.numpy in FLOATS else result


@entry("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return choice("direction", direction, {"LEFT": pointwise.left_shift, "RIGHT": pointwise.right_shift})(x, y)


@entry("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (ops.equal(x, -math.inf) & bool(detect_negative)) | (ops.equal(x, math.inf) & bool(detect_positive))


@entry("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return select(condition, x, y)


@entry("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (each.reshape(()) if isinstance(each, Tensor) else each for each in (min, max))
    return x if low is None and high is None else ops.clamp(x, low, high)


@entry("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` apply to floats of 8 bits, which are refused."""
    return as_dtype(x, dtype_of(to))


@entry("CastLike")
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return as_dtype(x, target.dtype.numpy)


@entry("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    source, target = x.dtype.numpy, dtype_of(to)
    if source != target and (source.itemsize != target.itemsize or source.kind not in "biu" or target not in INTEGERS):
        raise UnsupportedError(f"supports only integers of one width, but got {x.ir_type} and {target}.")
    return as_dtype(x, target)


@entry("LeakyRelu", wide=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@entry("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return select(x > alpha, x, 0)


@entry("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return as_dtype(select(x < -lambd, x + bias, select(x > lambd, x - bias, 0)), x.dtype.numpy)


@entry("Elu", wide=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha=alpha)


@entry("Selu", wide=True)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return activations.elu(x, alpha=alpha) * gamma


@entry("Celu", wide=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.maximum(x, 0) + ops.minimum(ops.expm1(x / alpha) * alpha, 0)


@entry("HardSigmoid", wide=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.clamp(x * alpha + beta, 0, 1)


@entry("Gelu", wide=True)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return activations.gelu(x, choice("approximate", approximate, ("none", "tanh")))
