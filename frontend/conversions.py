"""Between Python's data and a Tensor's array, by MindSpore's rules for dtypes and for printing."""

from typing import Any

import numpy as np

from ..backends.runtime.buffers import Array
from ..ir.errors import ArgumentTypeError
from ..ir.primitives.elementwise import convert
from ..ir.types import F32, F64, FLOATS, I32, I64, DType, computed_as
from .dtype import TYPES

# What data that is no array becomes. In MindSpore, a list of arrays of any other dtype keeps that.
_DEFAULTS = {F64: F32, I32: I64}


def to_array(data: Any, dtype: DType | None) -> np.ndarray:
    if isinstance(data, np.ndarray | np.generic):
        array = np.array(data, order="C")
    else:
        try:
            array = np.array(data)
        except ValueError:
            raise ArgumentTypeError("needs nested lists of equal lengths.") from None
        if array.dtype == object and isinstance(data, int) and dtype is not None:  # beyond 64 bits
            array = np.array(float(data) if dtype.kind not in "biu" else data % 2**64)
        if dtype is None:
            dtype = _DEFAULTS.get(array.dtype)
    check_dtype(array, data)
    with np.errstate(all="ignore"):
        return array if dtype is None or dtype == array.dtype else np.asarray(convert(array, dtype))


def check_dtype(array: Array, data: Any) -> None:
    if array.dtype not in TYPES:
        found = f"an array of dtype {array.dtype.str}" if isinstance(data, Array) else repr(data)[:60]
        raise ArgumentTypeError(f"needs booleans or numbers in this machine's byte order, but got {found}.")


def format_values(array: np.ndarray) -> str:
    if not array.size:
        return ""
    if not array.ndim:
        return f"{array.item():g}" if array.dtype in FLOATS else str(array)
    digits = 4 if array.itemsize == 2 else 8
    formatter: Any = {"float_kind": lambda number: f"{number: {digits + 7}.{digits}e}"}
    return np.array2string(array.astype(computed_as(array.dtype)), 1 << 20, separator=", ", formatter=formatter)
