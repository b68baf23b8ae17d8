"""Operators that make tensors of one value, or of counting numbers."""

import math
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError
from ....ir.types import F32, F64, I64
from ...dtype import TYPES, to_numpy
from ...tensor import Tensor, apply, as_dtype
from ...tracing.symbolic_sizes import is_whole
from ..arguments import as_int, as_ints
from ..arithmetic import cast
from ..operator import Sample, basic_operator
from .shapes import X, laid_along


@basic_operator("Fill fill", Sample(TYPES[F32], (2, 3), 1.5))
def fill(type: Any, shape: Any, value: Any) -> Tensor:
    return apply(prims.BROADCAST, cast(value, type), shape=as_ints(shape, "shape"))


@basic_operator("full", Sample((2, 3), 7))
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return fill(dtype or Tensor(fill_value).dtype, size, fill_value)


@basic_operator("Zeros zeros", Sample((2, 3)))
def zeros(size: Any, dtype: Any = None) -> Tensor:
    return fill(dtype or TYPES[F32], size, 0)


@basic_operator("Ones ones", Sample((2, 3)))
def ones(shape: Any, dtype: Any = None) -> Tensor:
    return fill(dtype or TYPES[F32], shape, 1)


@basic_operator("ZerosLike zeros_like", Sample(X))
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return zeros(input.shape, dtype or input.dtype)


@basic_operator("OnesLike ones_like", Sample(X))
def ones_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return ones(input.shape, dtype or input.dtype)


@basic_operator("arange", Sample(7), Sample(1, -2, -0.5))
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    numbers = [each.item() if isinstance(each, Tensor | np.generic) else each for each in (start, end, step)]
    start, end, step = (0, numbers[0], numbers[2]) if end is None else numbers
    if not step:
        raise ArgumentError("needs a step other than 0.")
    own = I64 if all(map(is_whole, (start, end, step))) else F32
    values = apply(prims.IOTA, size=-((start - end) // step) if own == I64 else math.ceil((end - start) / step))
    values = values * step + start if own == I64 else as_dtype(values, F64) * step + start
    return as_dtype(values, own if dtype is None else to_numpy(dtype))


def positions(size: Any, axis: int, rank: int) -> Tensor:
    """0, 1, ... along one axis of a tensor whose other axes have size 1."""
    return laid_along(apply(prims.IOTA, size=as_int(size, "size")), axis, rank)
