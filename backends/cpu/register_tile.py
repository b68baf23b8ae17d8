"""The innermost loops of matmul and convolution, as one intrinsic: Numba's time grows with statements."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ...ir.types import I64
from ..lanes import INT32, Lanes, builder, call, fma, vector_type
from ..pointers import Buffer
from ..toolchain import expose
from .memory_access import load, store

UNROLL = 4
BLOCK = 1024
CACHE_LINE = 64

Step = tuple[Any, Any, Any]
"""One loop of the sum: its extent, and the strides of the two factors. `(n,)` is the kernel's run-time size n."""


@cache
def register_tile(rows: int, width: int, lanes: int, steps: tuple[Step, ...], fetched: int, in_blocks: bool) -> Any:
    """sums[r, :width] = the sum over `steps` of a[starts[r] + ...] * b[b_start + ... + :width].

    With each step it also prefetches `fetched` elements of b, from `ahead` onward, and moves that on by `pace`.
    """

    def multiply(
        sums: Buffer, a: Buffer, starts: Buffer, b: Buffer, sizes: Buffer, b_start: Lanes, ahead: Lanes, pace: Lanes
    ) -> None:
        loops = [tuple(load(sizes, _number(n[0]), 1) if isinstance(n, tuple) else n for n in step) for step in steps]
        tile = _Tile(sums, a, b, [load(starts, _number(r), 1) for r in range(rows)], width, lanes, (fetched, pace))
        builder().store(ahead.value, tile.ahead)
        tile.clear()
        if in_blocks:
            tile.write(add=False)
        tile.run(loops, _number(0), b_start, in_blocks)
        if not in_blocks:
            tile.write(add=False)

    return expose(multiply)


def _number(value: int) -> Lanes:
    return Lanes.constant(value, I64)


class _Tile:
    def __init__(
        self, sums: Buffer, a: Buffer, b: Buffer, starts: list[Lanes], width: int, lanes: int, pace: tuple[int, Lanes]
    ) -> None:
        self.sums, self.b, self.width, (self.fetched, self.pace) = sums, b, width, pace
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

    def run(self, steps: Sequence[Any], a_at: Lanes, b_at: Lanes, blocked: bool) -> None:
        (extent, a_stride, b_stride), inner = steps[0], steps[1:]

        def repeat(count: Any, jump: int, body: Any, start: Any = 0) -> None:
            with cgutils.for_range(builder(), (_number(0) + count).first()) as loop:
                step = Lanes.of_scalar(loop.index, I64) * jump + start
                body(a_at + step * a_stride, b_at + step * b_stride)

        if inner:
            repeat(extent, 1, lambda a_at, b_at: self.run(inner, a_at, b_at, blocked))
            return
        size, run = (BLOCK, self.block) if blocked else (UNROLL, self.unrolled)
        is_known, rest = isinstance(extent, int), extent % size

        def runs_of(count: Any) -> Any:
            return lambda a_at, b_at: run((count, a_stride, b_stride), a_at, b_at)

        if not is_known or extent >= size:
            repeat(extent // size if is_known else extent / size, size, runs_of(size))
        if not is_known and not blocked:
            repeat(rest, 1, runs_of(1), extent - rest)
        elif not is_known or rest:
            repeat(1, 1, runs_of(rest), extent - rest)

    def block(self, step: Step, a_at: Lanes, b_at: Lanes) -> None:
        self.run([step], a_at, b_at, blocked=False)
        self.write(add=True)
        self.clear()

    def unrolled(self, step: Step, a_at: Lanes, b_at: Lanes) -> None:
        count, a_stride, b_stride = step
        self.prefetch(count)
        for k in range(count):
            panel = [load(self.b, b_at + (b_stride * k + column), lanes) for column, lanes in self.pieces]
            for r, row in enumerate(self.rows):
                factor = load(row, a_at + a_stride * k, 1)
                for (column, lanes), piece in zip(self.pieces, panel, strict=True):
                    total = self.totals[r, column, lanes]
                    builder().store(fma(factor, piece, piece.like(builder().load(total))).value, total)

    def prefetch(self, steps: int) -> None:
        ahead = Lanes(builder().load(self.ahead), I64)
        for offset in range(0, steps * self.fetched, CACHE_LINE // self.b.dtype.itemsize):
            address = builder().bitcast(self.b.address((ahead + offset).first(), 1), cgutils.voidptr_t)
            call("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1))  # to read, into L2
        builder().store((ahead + self.pace * steps).value, self.ahead)
