"""The innermost loops of matmul and convolution. Kernels call them as a routine, one for each shape of a tile."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir

from ....ir.types import BF16, F16, F32, I32, I64, computed_as
from ...llvm.conversions import convert, convert_half_natively
from ...llvm.pointers import Buffer
from ...llvm.statements import StackVariable, counted_loop
from ...llvm.vectors import Lanes, builder, call, fma, resize, vector_type
from ..codegen.memory_access import address_of, advance, buffer_at, load, prefetch, store
from ..target import CACHE_LINE, UNROLL

Step = tuple[Any, Any, Any]
"""One loop of the sum: its extent, and the strides of the two factors."""


def register_tile(
    rows: int,
    width: int,
    lanes: int,
    converts_half: int,
    sums: Buffer,
    a: Buffer,
    starts: Buffer,
    b: Buffer,
    tiles: Lanes,
    adds: Lanes,
    a_ahead: Lanes,
    a_pace: Lanes,
    a_lines: int,
    b_ahead: Lanes,
    b_pace: Lanes,
    b_lines: int,
    lines: Buffer,
    listed: Lanes,
    *steps: Lanes,
) -> Any:
    """sums[r, :width] = the sum over `steps` of a[starts[r] + ...] * b[... + :width], for `tiles` times `rows` rows.

    `steps` has a Step's three numbers for each loop. Unless `adds` is 0, the sum is added to what `sums` holds.
    A `b` of 16 bits is widened as it is loaded. If `a` is bfloat16 too, each step is a dot product of two pairs.

    In every UNROLL steps it asks for some cache lines: from the addresses `a_ahead` and `b_ahead` onward, which move
    on by their paces, in bytes; and `listed` of the addresses in `lines`, whose number comes first and counts down.
    It returns where `a_ahead` has come to.
    """
    loops = list(zip(steps[::3], steps[1::3], steps[2::3], strict=True))
    fetcher = Fetcher([(a_ahead, a_pace, a_lines), (b_ahead, b_pace, b_lines)], lines, listed)
    tile = _Tile(rows, width, lanes, sums, fetcher, bool(converts_half))
    with loop_nest([(tiles, rows, rows * width)]) as (first, place):
        tile.run(loops, [advance(a, load(starts, first + r, 1)) for r in range(rows)], b)
        with builder().if_then((~adds.equals(0)).first()):
            tile.add(advance(sums, place))
        tile.write(advance(sums, place))
    return fetcher.position()


def number(value: Any) -> Lanes:
    return value if isinstance(value, Lanes) else Lanes.constant(value, I64)


@contextmanager
def loop_nest(loops: Sequence[Step]) -> Iterator[tuple[Lanes, Lanes]]:
    """Gives the two offsets."""
    if not loops:
        yield number(0), number(0)
        return
    extent, a_stride, b_stride = loops[-1]
    with loop_nest(loops[:-1]) as (a_at, b_at), counted_loop(number(extent).first()) as loop:
        counter = Lanes.of_scalar(loop.index, I64)
        yield a_at + counter * a_stride, b_at + counter * b_stride


class Fetcher:
    """Memory is asked for what comes next a little at a time: a burst would stall the arithmetic."""

    def __init__(self, streams: list[tuple[Lanes, Lanes, int]], lines: Buffer, listed: Lanes) -> None:
        self.streams = [(StackVariable(at), pace, count) for at, pace, count in streams]
        self.lines, self.listed, self.left = lines, listed, StackVariable(load(lines, number(0), 1))

    def position(self) -> Any:
        """Where the first stream has come to."""
        return self.streams[0][0].get().first()

    def step(self) -> None:
        for ahead, pace, count in self.streams:
            address = ahead.get()
            for line in range(count):
                prefetch(address + line * CACHE_LINE)
            ahead.set(address + pace)
        with builder().if_then(((left := self.left.get()) > 0).first(), likely=False):
            rest = (left - self.listed).intrinsic("smax", 0)
            with loop_nest([(left - rest, -1, 0)]) as (back, _):
                prefetch(load(self.lines, left + back, 1))
            self.left.set(rest)
            store(self.lines, number(0), 1, rest)


def keep_order(totals: Iterable[Lanes]) -> None:
    """These are no instructions. Without them, LLVM loads later steps' factors first, and runs out of registers."""
    for total in totals:
        call("llvm.fake.use", ir.VoidType(), total.value, var_arg=True)


def load_words(buffer: Buffer, offset: Lanes, count: int) -> Lanes:
    """Each lane has 32 bits of narrower elements."""
    return load(buffer_at(I32, address_of(buffer, offset)), number(0), count)


class _BFloat(ir.Type):
    """LLVM's type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _add_pairs(a: Lanes, b: Lanes, total: Lanes) -> Lanes:
    lanes = max(total.value.type.count, 4)  # the narrowest register
    pairs = [builder().bitcast(resize(each.value, lanes), ir.VectorType(_BFloat(), 2 * lanes)) for each in (a, b)]
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
    result = call(name, vector_type(F32, lanes), resize(total.value, lanes), *pairs)
    return total.like(resize(result, total.value.type.count))


class _Tile:
    def __init__(self, rows: int, width: int, lanes: int, sums: Buffer, fetcher: Fetcher, converts_half: bool) -> None:
        self.width, self.fetcher, self.converts_half = width, fetcher, converts_half
        self.pieces = [(column, min(lanes, width - column)) for column in range(0, width, lanes)]
        self.totals = {
            (r, column, count): StackVariable(Lanes(vector_type(sums.dtype, count)(None), sums.dtype, count))
            for r in range(rows)
            for column, count in self.pieces
        }

    def run(self, loops: Sequence[Step], rows: list[Buffer], b: Buffer) -> None:
        for total in self.totals.values():
            total.set(total.start)
        extent, a_stride, b_stride = loops[-1]
        with loop_nest(loops[:-1]) as (a_start, b_start):
            a_at, b_at = StackVariable(a_start), StackVariable(address_of(b, b_start))
            for count, steps in [(extent / UNROLL, UNROLL), (extent % UNROLL, 1)]:
                with counted_loop(count.first()):
                    if steps == UNROLL:
                        self.fetcher.step()
                    self._steps(steps, loops[-1], rows, a_at.get(), buffer_at(b.dtype, b_at.get()))
                    a_at.set(a_at.get() + a_stride * steps)
                    b_at.set(b_at.get() + b_stride * (steps * b.dtype.itemsize))

    def _steps(self, count: int, loop: Step, rows: list[Buffer], a_at: Lanes, b: Buffer) -> None:
        totals = {key: total.get() for key, total in self.totals.items()}
        in_pairs = rows[0].dtype == BF16
        read, add_product = (load_words, _add_pairs) if in_pairs else (self._load_widened, fma)
        for step in range(count):
            panel = [read(b, loop[2] * step + column * (1 + in_pairs), lanes) for column, lanes in self.pieces]
            at = a_at + loop[1] * step
            for r, row in enumerate(rows):
                factors = cache(read(row, at, 1).splat)
                for (column, lanes), piece in zip(self.pieces, panel, strict=True):
                    totals[r, column, lanes] = add_product(factors(lanes), piece, totals[r, column, lanes])
            keep_order(totals.values())
        for key, total in totals.items():
            self.totals[key].set(total)

    def _load_widened(self, buffer: Buffer, offset: Lanes, count: int) -> Lanes:
        loaded = load(buffer, offset, count)
        if loaded.dtype == F16 and self.converts_half:
            return convert_half_natively(loaded)
        return convert(loaded, computed_as(loaded.dtype))

    def add(self, sums: Buffer) -> None:
        for (r, column, count), total in self.totals.items():
            total.set(total.get() + load(sums, number(r * self.width + column), count))

    def write(self, sums: Buffer) -> None:
        for (r, column, count), total in self.totals.items():
            store(sums, number(r * self.width + column), count, total.get())
