"""Keeps the steps of an unrolled recurrence alike, so that their kernels compile once."""

import math
from collections.abc import Iterator

from ....ir import primitives as prims
from ....ir.types import I64
from ...tensor import Tensor, apply, as_dtype
from ..shape.shapes import reshape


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
