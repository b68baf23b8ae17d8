"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .....ir.types import F64, FLOATS, extremes
from ....ops.arguments import as_axis
from ....ops.arithmetic import equal, exp, isfinite, isnan, log, log1p, select, sqrt
from ....ops.nn import activations
from ....ops.nn.activations import softmax
from ....ops.reduce.cumulative import scan, shifted
from ....ops.reduce.reductions import reduce, reduce_mean
from ....ops.shape.creation import fill, positions
from ....ops.shape.shapes import reshape
from ....ops.shape.slices import flip
from ....tensor import Tensor, as_dtype, with_gradient_of
from ..known import number
from ..table import choice, entry
from .shapes import axes_of

Axes = Sequence[int]


def _total(op: str, x: Tensor, axes: Axes) -> Tensor:
    """The axes stay, with the size 1. No axes means none."""
    if op in ("maximum", "minimum") and 0 in (x.ir_type.shape[axis] for axis in axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return fill(x.dtype, shape, extremes(x.dtype.numpy)[op == "minimum"])
    return reduce(op, x, axes, keep_dims=True) if axes else x


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.numpy in FLOATS else as_dtype(x, F64)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    peak = _total("maximum", x := _real(x), axes)
    peak = select(isfinite(peak), peak, 0)
    return log(_total("add", exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "Sum": lambda x, axes: _total("add", x, axes),
    "Prod": lambda x, axes: _total("mul", x, axes),
    "Max": lambda x, axes: _total("maximum", x, axes),
    "Min": lambda x, axes: _total("minimum", x, axes),
    "Mean": lambda x, axes: reduce_mean(x, axes, keep_dims=True) if axes else x,
    "L1": lambda x, axes: _total("add", abs(x), axes),
    "L2": lambda x, axes: sqrt(_total("add", _real(x) * _real(x), axes)),
    "SumSquare": lambda x, axes: _total("add", x * x, axes),
    "LogSum": lambda x, axes: log(_total("add", _real(x), axes)),
    "LogSumExp": _log_sum_exp,
}


def _without(x: Tensor, axes: Axes) -> Tensor:
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _define_reduction(name: str, combine: Callable[[Tensor, Axes], Tensor]) -> None:
    @entry(f"Reduce{name}", wide=True)
    def body(x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = ([] if axes is None else axes_of(x, axes)) or ([] if noop_with_empty_axes else range(x.ndim))
        result = as_dtype(combine(x, chosen), x.dtype.numpy)
        return result if keepdims else _without(result, chosen)


for _name, _combine in _REDUCTIONS.items():
    _define_reduction(_name, _combine)


def _position_of(op: str, x: Tensor, axis: int, takes_last: bool) -> Tensor:
    is_best = equal(x, reduce(op, x, axis, keep_dims=True)) | isnan(x)
    places = select(is_best, positions(x.shape[axis], axis, x.ndim), 0 if takes_last else x.shape[axis])
    return reduce("maximum" if takes_last else "minimum", places, axis, keep_dims=True)


def _define_position(name: str, op: str) -> None:
    @entry(name)
    def body(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        result = _position_of(op, x, axis := as_axis(x, axis), bool(select_last_index))
        return result if keepdims else _without(result, [axis])


_define_position("ArgMax", "maximum")
_define_position("ArgMin", "minimum")


def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    """ONNX asks for the digits of a result close to 0, so the largest term, which is 1, stays out of the sum."""
    shifted = x - _total("maximum", x, [axis])
    is_peak = equal(shifted, 0)
    others, peaks = (
        _total("add", each, [axis]) for each in (select(is_peak, 0, exp(shifted)), as_dtype(is_peak, x.dtype.numpy))
    )
    return with_gradient_of(shifted - log1p(others + (peaks - 1)), lambda: activations.log_softmax(x, axis=axis))


def _hardmax(x: Tensor, *, axis: int) -> Tensor:
    return as_dtype(
        equal(positions(x.shape[axis], axis, x.ndim), _position_of("maximum", x, axis, False)), x.dtype.numpy
    )


def _define_normalized(name: str, function: Callable[..., Tensor]) -> None:
    @entry(name, wide=True)
    def body(x: Tensor, *, axis: Any = None, opset: int) -> Tensor:
        """Before opset 13, all axes from this one on count as one."""
        axis = as_axis(x, (1 if opset < 13 else -1) if axis is None else axis)
        if opset >= 13 or axis == x.ndim - 1:
            return function(x, axis=axis)
        return reshape(function(reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis=axis), x.shape)


for _name, _function in {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": _hardmax}.items():
    _define_normalized(_name, _function)


def _define_running(name: str, op: str, empty: int) -> None:
    @entry(name, wide=True)
    def body(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = as_axis(x, number(axis))
        x = flip(x, axis=along) if reverse else x
        x = scan(op, shifted(x, along, 1, empty) if exclusive else x, along)
        return flip(x, axis=along) if reverse else x


_define_running("CumSum", "add", 0)
_define_running("CumProd", "mul", 1)


@entry("LpNormalization", wide=True)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = choice("p", p, {1: _REDUCTIONS["L1"], 2: _REDUCTIONS["L2"]})(x, [as_axis(x, axis)])
    return select(equal(norm, 0), 0, x / norm)
