"""The innermost loops of matmul and convolution, as one intrinsic: Numba's time grows with statements."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ...ir.types import I64
from ..lanes import INT32, INT64, Lanes, builder, call, fma, vector_type
from ..pointers import Buffer
from ..toolchain import expose
from .memory_access import load, store

UNROLL = 4
LONG_SUM, BLOCK = 8192, 1024  # a longer sum is added up in blocks, which bounds its rounding error
CACHE_LINE = 64

Step = tuple[int, int, int]
"""One loop of the sum: its extent, and the strides of the two factors."""


@cache
def register_tile(rows: int, width: int, lanes: int, steps: tuple[Step, ...], pace: int) -> Any:
    """sums[r, :width] = the sum over `steps` of a[starts[r] + ...] * b[b_start + ... + :width].

    With each step it also prefetches `pace` elements of b, from `ahead` onward.
    """

    def multiply(sums: Buffer, a: Buffer, starts: Buffer, b: Buffer, b_start: Lanes, ahead: Lanes) -> None:
        tile = _Tile(sums, a, b, [load(starts, _number(r), 1) for r in range(rows)], width, lanes, pace)
        builder().store(ahead.value, tile.ahead)
        blocked = math.prod(extent for extent, _, _ in steps) > LONG_SUM
        tile.clear()
        if blocked:
            tile.write(add=False)
        tile.run(steps, _number(0), b_start, blocked)
        if not blocked:
            tile.write(add=False)

    return expose(multiply)


def _number(value: int) -> Lanes:
    return Lanes.constant(value, I64)


class _Tile:
    def __init__(
        self, sums: Buffer, a: Buffer, b: Buffer, starts: list[Lanes], width: int, lanes: int, pace: int
    ) -> None:
        self.sums, self.b, self.width, self.pace = sums, b, width, pace
        self.rows = [Buffer(builder().gep(a.pointer, [start.first()]), a.dtype) for start in starts]
        self.pieces = [(column, min(lanes, width - column)) for column in range(0, width, lanes)]
        # Variables on the stack, which LLVM turns into registers.
        self.ahead = cgutils.alloca_once(builder(), vector_type(I64, 1))
        self.totals = {
            (r, column, count): cgutils.alloca_once(builder(), vector_type(a.dtype, count))
            for r in range(len(starts))
            for column, count in self.pieces
        }

    def clear(self) -> None:
        for total in self.totals.values():
            builder().store(total.type.pointee(None), total)

    def write(self, add: bool) -> None:
        for (r, column, count), total in self.totals.items():
            value, offset = Lanes(builder().load(total), self.sums.dtype, count), _number(r * self.width + column)
            store(self.sums, offset, count, value + load(self.sums, offset, count) if add else value)

    def run(self, steps: Sequence[Step], a_at: Lanes, b_at: Lanes, blocked: bool) -> None:
        (extent, a_stride, b_stride), inner = steps[0], steps[1:]

        def repeat(count: int, jump: int, body: Any) -> None:
            with cgutils.for_range(builder(), INT64(count)) as loop:
                step = Lanes.of_scalar(loop.index, I64) * jump
                body(a_at + step * a_stride, b_at + step * b_stride)

        if inner:
            repeat(extent, 1, lambda a_at, b_at: self.run(inner, a_at, b_at, blocked))
            return
        size = min(extent, BLOCK if blocked else UNROLL)
        run = self.block if blocked else self.unrolled
        repeat(extent // size, size, lambda a_at, b_at: run((size, a_stride, b_stride), a_at, b_at))
        if rest := extent % size:
            run((rest, a_stride, b_stride), a_at + (extent - rest) * a_stride, b_at + (extent - rest) * b_stride)

    def block(self, step: Step, a_at: Lanes, b_at: Lanes) -> None:
        self.run([step], a_at, b_at, blocked=False)
        self.write(add=True)
        self.clear()

    def unrolled(self, step: Step, a_at: Lanes, b_at: Lanes) -> None:
        count, a_stride, b_stride = step
        self.prefetch(count * self.pace)
        for k in range(count):
            panel = [load(self.b, b_at + (k * b_stride + column), lanes) for column, lanes in self.pieces]
            for r, row in enumerate(self.rows):
                factor = load(row, a_at + k * a_stride, 1)
                for (column, lanes), piece in zip(self.pieces, panel, strict=True):
                    total = self.totals[r, column, lanes]
                    builder().store(fma(factor, piece, piece.like(builder().load(total))).value, total)

    def prefetch(self, elements: int) -> None:
        ahead = Lanes(builder().load(self.ahead), I64)
        for offset in range(0, elements, CACHE_LINE // self.b.dtype.itemsize):
            address = builder().bitcast(self.b.address((ahead + offset).first(), 1), cgutils.voidptr_t)
            call("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1))  # to read, into L2
        builder().store((ahead + elements).value, self.ahead)
