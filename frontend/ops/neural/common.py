"""What the operators of neural networks share."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, ShapeError
from ....ir.types import I64, computed_as
from ...jit import run_once
from ...tensor import Tensor, apply, as_dtype
from ...transforms.linearizing import Linearized
from ..products import per_channel
from ..shapes import positions, reshape, transpose

_CHANNELS_LAST = {"NCW": False, "NCHW": False, "NCDHW": False, "NWC": True, "NHWC": True, "NDHWC": True}


def require(condition: bool, wanted: str) -> None:
    if not condition:
        raise ArgumentError(f"needs {wanted}.")


def need_shape(x: Tensor, shape: tuple[int | None, ...], what: str) -> None:
    """None stands for any size."""
    if x.ndim != len(shape) or any(size not in (None, own) for size, own in zip(shape, x.shape, strict=True)):
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        raise ShapeError(f"needs {what} of shape [{sizes}], but got {x.ir_type}.")


def widened(x: Tensor) -> Tensor:
    """For an operator that cannot be `wide`, because some of its results are, or its operands are Parameters."""
    return as_dtype(x, computed_as(x.dtype.numpy))


def pulled_back(function: Callable[..., Any], gradient: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The gradients for a function's inputs, given that of its result. What they do not need of it never runs."""

    def pull() -> tuple[Tensor, ...]:
        linearized = Linearized(function, inputs, {}, range(len(inputs)), ())
        return tuple(linearized.pull_back(linearized.outputs, gradient)[0].values())

    return run_once(pull)


def stored(x: Tensor) -> Tensor:
    """Ends a kernel. Between the steps of an unrolled recurrence, that keeps their kernels alike, to compile once."""
    return apply(prims.COPY, x)


def in_turn(x: Tensor, way: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
    """Each position along the first axis, and what is there. The positions are data, so no kernel's source has one."""
    zero = as_dtype(reshape(x, x.size)[:1] < -math.inf, I64).sum()  # unlike a constant, it is not folded
    time = zero if way > 0 else zero + (len(x) - 1)
    for _ in range(len(x)):
        time = stored(time)
        yield time, apply(prims.GATHER, x, time, axis=0)
        time = time + way


def is_channels_last(data_format: str) -> bool:
    require(data_format in _CHANNELS_LAST, f"a data_format such as 'NCHW' or 'NHWC', but got {data_format!r}")
    return _CHANNELS_LAST[data_format]


def channels_first(x: Tensor, data_format: str = "NHWC") -> Tensor:
    return transpose(x, (0, -1, *range(1, x.ndim - 1))) if is_channels_last(data_format) and x.ndim > 2 else x


def in_format(x: Tensor, data_format: str = "NHWC") -> Tensor:
    """Undoes `channels_first`."""
    return transpose(x, (0, *range(2, x.ndim), 1)) if is_channels_last(data_format) and x.ndim > 2 else x


def affine(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    """By channel."""
    x = x if scale is None else x * per_channel(x, scale)
    return x if shift is None else x + per_channel(x, shift)


def row_starts(rows: int, width: int, rank: int) -> Tensor:
    """Where each row of a matrix starts when that is flattened, along the first of `rank` axes."""
    return positions(rows, 0, rank) * width


def from_rows(matrix: Tensor, columns: Tensor) -> Tensor:
    """`matrix[i, columns[i, ...]]`, for int64 columns that are known to be in range."""
    rows, width = matrix.shape
    return apply(prims.GATHER, reshape(matrix, matrix.size), columns + row_starts(rows, width, columns.ndim), axis=0)
