"""Calls the operator that a MINDIR node names. An input or attribute that would have no effect here is refused."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ....backends.formats.reading import Damage
from ....ir.errors import UnsupportedError
from ...dialects.dialect import overwritten
from ...dtype import TYPES
from ...tensor import Tensor
from .operators import IN_PLACE, STRUCTURAL, VIEWS, Function, PartialResults, pure
from .values import TOKEN, TYPE_IDS, as_value

_DTYPES = {number: TYPES[dtype] for number, dtype in TYPE_IDS.items()}
_PAD_MODES = {0: "pad", 1: "same", 2: "valid"}
# By the name of the parameter that they are for, or by the operator's and that.
_ENUMS: dict[str | tuple[str, str], dict[int, Any]] = {
    "approximate": {0: "none", 1: "tanh"},
    "coordinate_transformation_mode": {0: "asymmetric", 1: "align_corners", 2: "half_pixel"},
    "data_format": {0: "NCHW", 1: "NHWC", 14: "NCDHW"},
    "indexing": {0: "ij", 1: "xy"},
    "interpolation_mode": {0: "bilinear", 1: "nearest"},
    "norm": {0: "backward", 1: "forward", 2: "ortho"},
    "pad_mode": _PAD_MODES,
    "padding_mode": {0: "zeros", 1: "border", 2: "reflection"},
    "reduce": {0: "none", 1: "add", 2: "multiply"},
    "reduction": {0: "sum", 1: "mean", 2: "none"},
    "rounding_mode": {1: "trunc", 2: "floor"},
    **dict.fromkeys(["dtype", "output_type", "type"], _DTYPES),
    ("ExtractImagePatches", "padding"): _PAD_MODES,
    ("MaxPoolWithIndices", "argmax_type"): _DTYPES,
    ("HammingWindow", "dtype"): {0: 0},
}

# Attributes that say how or where to compute, and not what.
_HINTS = """input_names output_names side_effect_mem side_effect_io side_effect_hidden side_effect_propagate
    use_locking cust_aicpu primitive_target in_strategy out_strategy strategy recompute bprop_return_sparse max_length
    io_format"""
# Attributes that repeat what an operator's inputs or other attributes say.
_CONVOLUTION = "groups pad_list"
_REPEATED = {
    "AvgPool3D": "pad_list",
    "Cast": "DstT SrcT dst_type",
    "Concat": "N T inputNums",
    "AddN": "n",
    "MaxPoolWithArgmax": "ksize padding",
    "TensorScatterElements": "reduction",
    "Conv3D": f"{_CONVOLUTION} kernel_size out_channel stride dilation",
    "Conv3DTranspose": f"{_CONVOLUTION} strides dilations input_size",
    **dict.fromkeys(["Conv2D", "Conv2DTranspose", "Conv2DBackpropInput", "Conv2DBackpropFilter"], _CONVOLUTION),
    **dict.fromkeys(["MatMul", "BatchMatMul"], "transpose_x1 transpose_x2"),
    **dict.fromkeys(["Stack", "Unstack", "Pack", "Unpack"], "num N"),
}
# Attributes that cellc's operator does not have, with the values for which it computes the same.
_FIXED: dict[str, tuple[Any, ...]] = {
    "data_format": ("NCHW", "NCDHW"),
    "offset_x": (0,),
    "offset_a": (0,),
    "Conv3D.mode": (1,),
    "Fmax.ignore_nan": (True,),
    "Fmin.ignore_nan": (True,),
    "Im2Col.padding_mode": ("CALCULATED",),
    "Log.base": (-1,),
    "Log.scale": (1,),
    "Log.shift": (0,),
    "Lstsq.fast": (True,),
    "Lstsq.l2_regularizer": (0,),
    "SparseSoftmaxCrossEntropyWithLogits.sens": (1,),
}


def call(name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """`attributes` are the file's messages."""
    if name in STRUCTURAL:
        return STRUCTURAL[name](*inputs)
    function = VIEWS.get(name) or IN_PLACE.get(name) or pure(name)
    inputs = [each for each in inputs if each is not TOKEN]
    args, keywords = _arguments(name, function, inputs, attributes)
    result = function(*args, **keywords)
    if name in IN_PLACE:
        return overwritten(inputs[0], result)
    return result if name in VIEWS else _unshared(result)


@cache
def _parameters(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _arguments(
    name: str, function: Function, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Inputs fill the parameters in order, also those that take only keywords. Attributes fill the rest."""
    args, keywords, filled, unfilled, rest = [], {}, {}, set(), list(inputs)
    for each in _parameters(function):
        if each.kind is each.VAR_POSITIONAL:
            args, rest = args + rest, []
        elif not rest:
            unfilled.add(each.name)
        else:
            filled[each.name] = value = _setting(name, each.name, rest.pop(0))
            if each.kind is each.KEYWORD_ONLY:
                keywords[each.name] = value
            else:
                args.append(value)
    if any(extra is not None for extra in rest):
        raise UnsupportedError(f"knows {len(inputs) - len(rest)} inputs of {name}, but it has {len(inputs)}.")
    for stored, attribute in attributes.items():
        if (key := "data_format" if stored == "format" else stored) in unfilled:
            keywords[key] = _setting(name, key, as_value(attribute))
        elif key not in f"{_HINTS} {_REPEATED.get(name, '')}".split():
            allowed = [filled[key]] if key in filled else _FIXED.get(f"{name}.{key}") or _FIXED.get(key, ())
            if (value := _setting(name, key, as_value(attribute))) not in allowed:
                raise UnsupportedError(f"does not understand the attribute {stored}={value!r} of {name}.")
    return args, keywords


def _setting(name: str, key: str, value: Any) -> Any:
    if isinstance(value, np.dtype):
        return TYPES[value]
    if not (members := _ENUMS.get((name, key)) or _ENUMS.get(key)) or not isinstance(value, int):
        return value
    if value not in members:
        raise Damage(f"there is no {key} with the number {value}")
    return members[value]


def _unshared(result: Any) -> Any:
    if isinstance(result, PartialResults):
        return PartialResults({place: _unshared(each) for place, each in result.items()})
    if isinstance(result, tuple | list):
        return tuple(map(_unshared, result))
    return result.snapshot() if isinstance(result, Tensor) else result
