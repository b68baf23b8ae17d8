"""The innermost loops of matmul and convolution, as one intrinsic: Numba's time grows with statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from ....ir.types import I64
from ...llvm.numba_contexts import expose
from ...llvm.pointers import Buffer
from ...llvm.statements import counted_loop, stack_slot, zero_bytes
from ...llvm.vectors import Lanes, builder, fma, vector_type
from ..codegen.memory_access import address_of, advance, load, prefetch, store
from ..target import CACHE_LINE, UNROLL

Step = tuple[Any, Any, Any]
"""One loop of the sum: its extent, and the strides of the two factors. `(n,)` is the kernel's run-time size n."""


@cache
def register_tile(
    rows: int, width: int, lanes: int, steps: tuple[Step, ...], slab: tuple[int, int], fetched: tuple[int, int, int]
) -> Any:
    """sums[r, :width] = the sum over `steps` of a[starts[r] + ...] * b[... + :width], for `tiles` times `rows` rows.

    slab     a loop's number and a count. All tiles take that many of its steps before any takes more, so that this
             part of b stays in the nearest cache
    fetched  how many cache lines it asks for in every UNROLL steps: from the address `a_ahead` and the element
             `b_ahead` onward, which move on by their paces, in bytes; and from the addresses in `lines`, whose
             number comes first
    """

    def multiply(
        sums: Buffer,
        a: Buffer,
        starts: Buffer,
        b: Buffer,
        sizes: Buffer,
        tiles: Lanes,
        a_ahead: Lanes,
        a_pace: Lanes,
        b_ahead: Lanes,
        b_pace: Lanes,
        lines: Buffer,
    ) -> None:
        loops = [tuple(load(sizes, _number(n[0]), 1) if isinstance(n, tuple) else n for n in step) for step in steps]
        fetcher = _Fetcher([(a_ahead, a_pace), (address_of(b, b_ahead), b_pace)], lines, fetched)
        tile, (level, size) = _Tile(rows, width, lanes, sums, fetcher), slab
        extent, a_stride, b_stride = loops[level]
        is_cut = not isinstance(extent, int) or extent > size
        slabs = [*loops[:level], (_number(extent + (size - 1)) / size, a_stride * size, b_stride * size)]
        is_later = _Variable(_number(0))
        if any(isinstance(step[0], tuple) for step in steps):  # there may be no slab at all
            zero_bytes(sums.pointer, (tiles * (rows * width * sums.dtype.itemsize)).first())
        with _nest(slabs) as (number, a_at, b_at):
            count = (_number(extent) - number * size).intrinsic("smin", size) if is_cut else extent
            inner = [(count, a_stride, b_stride), *loops[level + 1 :]]
            with _nest([(tiles, rows, rows * width)]) as (_, first, place):
                pointers = [advance(a, a_at + load(starts, first + r, 1)) for r in range(rows)]
                has_rest = not isinstance(loops[-1][0], int) or loops[-1][0] % UNROLL > 0
                tile.run(inner, pointers, advance(b, b_at), has_rest)
                if is_cut or level:
                    with builder().if_then((is_later.get() > 0).first()):
                        tile.add(advance(sums, place))
                tile.write(advance(sums, place))
            is_later.set(_number(1))

    return expose(multiply)


def _number(value: Any) -> Lanes:
    return value if isinstance(value, Lanes) else Lanes.constant(value, I64)


@contextmanager
def _nest(loops: Sequence[Step]) -> Iterator[tuple[Lanes, Lanes, Lanes]]:
    """Gives the innermost loop's counter, and the two offsets."""
    if not loops:
        yield _number(0), _number(0), _number(0)
        return
    extent, a_stride, b_stride = loops[-1]
    with _nest(loops[:-1]) as (_, a_at, b_at), counted_loop(_number(extent).first()) as loop:
        counter = Lanes.of_scalar(loop.index, I64)
        yield counter, a_at + counter * a_stride, b_at + counter * b_stride


class _Variable:
    """On the stack, from where LLVM moves it to a register."""

    def __init__(self, start: Lanes) -> None:
        self.start, self.place = start, stack_slot(start.value.type)
        self.set(start)

    def get(self) -> Lanes:
        return self.start.like(builder().load(self.place))

    def set(self, value: Lanes) -> None:
        builder().store(value.value, self.place)


class _Fetcher:
    """Memory is asked for what comes next a little at a time: a burst would stall the arithmetic."""

    def __init__(self, streams: list[tuple[Lanes, Lanes]], lines: Buffer, counts: tuple[int, ...]) -> None:
        self.streams = [(_Variable(at), pace, n) for (at, pace), n in zip(streams, counts, strict=False) if n]
        self.lines, self.listed = lines, counts[-1]
        self.left = _Variable(load(lines, _number(0), 1) if self.listed else _number(0))

    def step(self) -> None:
        for ahead, pace, count in self.streams:
            address = ahead.get()
            for line in range(count):
                prefetch(address + line * CACHE_LINE)
            ahead.set(address + pace)
        if self.listed:
            with builder().if_then(((left := self.left.get()) >= self.listed).first()):
                for number in range(self.listed):
                    prefetch(load(self.lines, left - number, 1))
                self.left.set(left - self.listed)


class _Tile:
    def __init__(self, rows: int, width: int, lanes: int, sums: Buffer, fetcher: _Fetcher) -> None:
        self.width, self.fetcher = width, fetcher
        self.pieces = [(column, min(lanes, width - column)) for column in range(0, width, lanes)]
        self.totals = {
            (r, column, count): _Variable(Lanes(vector_type(sums.dtype, count)(None), sums.dtype, count))
            for r in range(rows)
            for column, count in self.pieces
        }

    def run(self, loops: Sequence[Step], rows: list[Buffer], b: Buffer, has_rest: bool) -> None:
        for total in self.totals.values():
            total.set(total.start)
        extent, a_stride, b_stride = loops[-1]
        whole = _number(extent) / UNROLL
        with _nest(loops[:-1]) as (_, a_start, b_start):
            with _nest([(whole, a_stride * UNROLL, b_stride * UNROLL)]) as (_, a_at, b_at):
                self.fetcher.step()
                self._steps(UNROLL, loops[-1], rows, a_start + a_at, b, b_start + b_at)
            if has_rest:
                done = whole * UNROLL
                with _nest([(_number(extent) - done, a_stride, b_stride)]) as (_, a_at, b_at):
                    self._steps(
                        1, loops[-1], rows, a_start + a_at + done * a_stride, b, b_start + b_at + done * b_stride
                    )

    def _steps(self, count: int, loop: Step, rows: list[Buffer], a_at: Lanes, b: Buffer, b_at: Lanes) -> None:
        totals = {key: total.get() for key, total in self.totals.items()}
        for _ in range(count):
            panel = [load(b, b_at + column, lanes) for column, lanes in self.pieces]
            for r, row in enumerate(rows):
                factors = cache(load(row, a_at, 1).splat)
                for (column, lanes), piece in zip(self.pieces, panel, strict=True):
                    totals[r, column, lanes] = fma(factors(lanes), piece, totals[r, column, lanes])
            a_at, b_at = a_at + loop[1], b_at + loop[2]
        for key, total in totals.items():
            self.totals[key].set(total)

    def add(self, sums: Buffer) -> None:
        for (r, column, count), total in self.totals.items():
            total.set(total.get() + load(sums, _number(r * self.width + column), count))

    def write(self, sums: Buffer) -> None:
        for (r, column, count), total in self.totals.items():
            store(sums, _number(r * self.width + column), count, total.get())
