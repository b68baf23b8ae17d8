"""Calls the operator that a MINDIR node names.

Most are the operator classes. Their settings follow the operands in the constructor's order, or are attributes.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....backends.formats.reading import Damage
from ....ir.errors import UnsupportedError
from ...control.staging import choose
from ...dtype import TYPES
from ...ops import arithmetic
from ...ops.arguments import only_default
from ...ops.linalg import products
from ...ops.nn import activations, normalization, windows
from ...ops.reduce import reductions
from ...ops.shape import creation, slices
from ...ops.spellings import CLASSES
from ...tensor import Tensor
from .values import TYPE_IDS

_ENUMS: dict[str, dict[int, Any]] = {
    "data_format": {0: "NCHW", 1: "NHWC"},
    "pad_mode": {0: "pad", 1: "same", 2: "valid"},
    "approximate": {0: "none", 1: "tanh"},
    **{key: {number: TYPES[dtype] for number, dtype in TYPE_IDS.items()} for key in ("dtype", "output_type", "type")},
}


def _reduce_sum(x: Tensor, axis: Any = (), keep_dims: bool = False, skip_mode: bool = False) -> Tensor:
    return x if skip_mode and axis == () else reductions.reduce_sum(x, axis, keep_dims)


def _mean(x: Tensor, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    return reductions.reduce_mean(x if dtype is None else x.astype(dtype), axis, keep_dims)


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    only_default(decimals=(decimals, 0))
    return arithmetic.rint(x)


def _conv2d(x: Tensor, w: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Tensor:
    return windows.conv2d(x, w, bias, stride, "pad", padding, dilation, groups)


def _conv3d(x: Tensor, w: Tensor, *, pad_mode: str, pad: Any, strides: Any, dilations: Any, group: int) -> Tensor:
    return windows.conv3d(x, w, None, strides, pad_mode, pad, dilations, group)


def _layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    weight, bias = (
        creation.fill(x.dtype, shape, 1 - n) if each is None else each for n, each in enumerate([weight, bias])
    )
    y, mean, variance = normalization.layer_norm(x, weight, bias, -len(shape), -len(shape), eps)
    return y, mean, arithmetic.rsqrt(variance + eps)


class _FirstResult(dict[int, Tensor]):
    def __missing__(self, number: int) -> Tensor:
        raise UnsupportedError(f"gives only the first result of this MINDIR operator, but result {number} is read.")


def _max_pool3d(x: Tensor, *, ksize: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool) -> _FirstResult:
    return _FirstResult({0: windows.max_pool(x, ksize, strides, "pad", pads, dilation, ceil_mode)})


def _group_norm(x: Tensor, groups: int, gamma: Tensor, beta: Tensor, eps: float) -> _FirstResult:
    return _FirstResult({0: normalization.group_norm(x, groups, gamma, beta, eps)})


def _pad(
    x: Tensor, widths: Any, value: Any = None, *, mode: str = "constant", paddings_contiguous: bool = True
) -> Tensor:
    only_default(paddings_contiguous=(paddings_contiguous, True))
    return slices.pad(x, widths, {"edge": "replicate"}.get(mode, mode), None if value is None else value.item())


OWN: dict[str, Callable[..., Any]] = {
    "MakeTuple": lambda *items: items,
    "make_list": lambda *items: items,
    "TupleGetItem": lambda items, index: items[index],
    "list_getitem": lambda items, index: items[index],
    # Nodes run in the file's order, so the tokens that order effects need no value.
    "UpdateState": lambda *_: None,
    "Depend": lambda value, *_: value,
    "Load": lambda parameter, *_: parameter.snapshot(),
    "Partial": partial,
    "Switch": lambda condition, yes, no: lambda *args: choose(condition, lambda: yes(*args), lambda: no(*args)),
    "ReduceSum": _reduce_sum,
    "SumExt": lambda x, axis, keep_dims, dtype: reductions.sum_of(x, axis, keep_dims, dtype=dtype),
    "MeanExt": _mean,
    "Max": lambda x: reductions.reduce_max(x),
    "Min": lambda x: reductions.reduce_min(x),
    "Round": _round,
    "Muls": lambda x, number: x * number,
    "Divs": lambda x, number: x / number,
    "AddExt": lambda x, other, alpha=1: x + other * alpha,
    "SubExt": lambda x, other, alpha=1: x - other * alpha,
    "AddScalar": lambda x, other, alpha=1: x + other * alpha,
    "SubScalar": lambda x, other, alpha=1: x - other * alpha,
    "MatMulExt": products.matmul,
    "GeluExt": activations.gelu,
    "Conv2DExt": _conv2d,
    "Conv3D": _conv3d,
    "AdaptiveAvgPool2D": lambda x, output_size: windows.adaptive_avg_pool2d(
        x, [None if n < 0 else n for n in output_size]
    ),
    "MaxPool3DWithArgmax": _max_pool3d,
    "GroupNorm": _group_norm,
    "ClampScalar": arithmetic.clamp,
    "ClampTensor": arithmetic.clamp,
    "PadV3": _pad,
    "LayerNormExt": _layer_norm,
}


def is_supported(name: str) -> bool:
    return name in OWN or name in CLASSES


def call(name: str, inputs: Sequence[Any], attributes: Callable[[str], Any]) -> Any:
    """`attributes` gives one by its name, or None."""
    function = OWN.get(name) or CLASSES[name].operator
    parameters = [] if function is partial else list(inspect.signature(function).parameters.values())
    if not parameters or any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return function(*inputs)
    given = dict(zip((each.name for each in parameters), inputs, strict=False))
    if any(extra is not None for extra in inputs[len(parameters) :]):
        raise Damage(f"it has {len(inputs)} inputs, and cellc knows {len(parameters)}")
    for each in parameters[len(inputs) :]:
        if (value := attributes("format" if each.name == "data_format" else each.name)) is not None:
            given[each.name] = value
    return function(**{key: _setting(key, value) for key, value in given.items()})


def _setting(name: str, value: Any) -> Any:
    if isinstance(value, np.dtype):
        return TYPES[value]
    if name not in _ENUMS or not isinstance(value, int):
        return value
    if value not in _ENUMS[name]:
        raise Damage(f"there is no {name} with the number {value}")
    return _ENUMS[name][value]
