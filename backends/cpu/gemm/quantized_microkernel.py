"""The innermost loops of `quantized_matmul`. A group's sums are integers in registers; their totals lie in memory."""

from collections.abc import Sequence
from typing import Any

from ....ir.primitives.quantized import GROUP, bytes_in_group
from ....ir.types import F32, I16, I32, U8, U16, DType
from ...llvm.conversions import convert
from ...llvm.pointers import Buffer
from ...llvm.vectors import Lanes, builder, call, fma, shuffle, vector_type
from ..codegen.memory_access import advance, load, store
from ..target import DotInstruction
from .microkernel import Fetcher, keep_order, load_words, loop_nest, number

# By the lanes of 32 bits in a register.
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def quantized_tile(
    rows: int,
    width: int,
    lanes: int,
    panel: int,
    bits: int,
    dot: int,
    sums: Buffer,
    a: Buffer,
    a_scales: Buffer,
    a_offsets: Buffer,
    scale_stride: Lanes,
    starts: Buffer,
    b: Buffer,
    b_scales: Buffer,
    tiles: Lanes,
    groups: Lanes,
    adds: Lanes,
    a_ahead: Lanes,
    a_pace: Lanes,
    a_lines: int,
    b_ahead: Lanes,
    b_pace: Lanes,
    b_lines: int,
    scales_ahead: Lanes,
    scales_pace: Lanes,
    scales_lines: int,
    lines: Buffer,
    listed: Lanes,
) -> Any:
    """As `register_tile`, for that many `groups` of a `panel`. It prefetches once in each group.

    `starts` has two numbers for each row: that of its first group in `a` and `a_offsets`, and where its scales start.
    """
    streams = [(a_ahead, a_pace, a_lines), (b_ahead, b_pace, b_lines), (scales_ahead, scales_pace, scales_lines)]
    fetcher, columns = Fetcher(streams, lines, listed), range(0, width, lanes)
    with loop_nest([(tiles, 2 * rows, rows * width)]) as (first, place):
        totals = advance(sums, place)
        places = [[load(starts, first + 2 * r + part, 1) for r in range(rows)] for part in range(2)]
        with builder().if_then(adds.equals(0).first()), loop_nest([(rows, width, 0)]) as (row, _):
            store(totals, row, width, Lanes.constant(0, F32))
        with loop_nest([(groups, 1, panel)]) as (group, b_at):
            fetcher.step()
            codes = [advance(a, (start + group) * GROUP) for start in places[0]]
            offsets = [load(a_offsets, start + group, 1).splat(lanes) for start in places[0]]
            dots = _dots(
                DotInstruction(dot), bits, codes, offsets, advance(b, b_at * bytes_in_group(bits)), columns, panel
            )
            scales = [convert(load(b_scales, b_at + column, lanes), F32) for column in columns]
            for r, start in enumerate(places[1]):
                own = load(a_scales, start + group * scale_stride, 1).splat(lanes)
                for column, scale, integers in zip(columns, scales, dots[r], strict=True):
                    at = number(r * width + column)
                    store(totals, at, lanes, fma(convert(integers, F32) * scale, own, load(totals, at, lanes)))
    return fetcher.position()


def _dots(
    dot: DotInstruction,
    bits: int,
    rows: Sequence[Buffer],
    offsets: Sequence[Lanes],
    b: Buffer,
    columns: range,
    panel: int,
) -> list[list[Lanes]]:
    """The exact sum of one group, for each row and each register of columns."""
    lanes, size, run = columns.step, bytes_in_group(bits), dot.interleave
    from_zero = dot is DotInstruction.NIBBLES or (dot is DotInstruction.SDOT and bits == 8)
    sums = [[Lanes.constant(0, I32).splat(lanes) if from_zero else offset for _ in columns] for offset in offsets]
    for step in range(0, size, run):
        loaded = [_load_codes(dot, b, number(step * panel + column * run), lanes) for column in columns]
        for half in range(8 // bits):
            codes = loaded if bits == 8 else [_nibbles(each, half) for each in loaded]
            codes = [each ^ -0x7F7F7F80 for each in codes] if dot is DotInstruction.SDOT and bits == 8 else codes
            for r, row in enumerate(rows):
                factor = load_words(row, number(half * size + step), 1).splat(lanes)
                sums[r] = [_add_products(dot, *pair, factor) for pair in zip(sums[r], codes, strict=True)]
                keep_order(sums[r])
    if dot is not DotInstruction.NIBBLES:
        return sums
    ones = Lanes.constant(0x10001, I32).splat(lanes)
    return [
        [_add_products(DotInstruction.PAIRS, offset, each, ones) for each in row]
        for row, offset in zip(sums, offsets, strict=True)
    ]


def _load_codes(dot: DotInstruction, b: Buffer, offset: Lanes, lanes: int) -> Lanes:
    """Each lane has four codes of a column, or two as 16-bit numbers."""
    if dot.interleave == 4:
        return load_words(b, offset, lanes)
    return _as(convert(load(b, offset, 2 * lanes), U16), I32)


def _nibbles(codes: Lanes, half: int) -> Lanes:
    return (codes >> 4 if half else codes) & 0x0F0F0F0F


def _as(x: Lanes, dtype: DType) -> Lanes:
    """The same register, with lanes of another size."""
    count = x.count * x.dtype.itemsize // dtype.itemsize
    return Lanes(builder().bitcast(x.value, vector_type(dtype, count)), dtype, count)


def _add_products(dot: DotInstruction, total: Lanes, b: Lanes, a: Lanes) -> Lanes:
    """Adds the dot product of each lane's codes."""
    lanes, words = total.count, total.value.type
    parts = [_as(each, U8 if dot.interleave == 4 else I16) for each in (b, a)]
    values = [each.value for each in parts]
    match dot:
        case DotInstruction.VNNI:
            return total.like(call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", words, total.value, *values))
        case DotInstruction.SDOT:
            return total.like(call(f"llvm.aarch64.neon.sdot.v{lanes}i32.v{4 * lanes}i8", words, total.value, *values))
        case DotInstruction.NIBBLES:
            # A lane has two sums of 16 products, which is too few for 4-bit codes to overflow 16 bits.
            halves = _as(total, I16)
            return _as(halves + halves.like(call(f"llvm.x86.{_PMADDUBSW[lanes]}", halves.value.type, *values)), I32)
        case DotInstruction.PAIRS:
            return total + total.like(call(f"llvm.x86.{_PMADDWD[lanes]}", words, *values))
    products = (convert(parts[0], I32) * convert(parts[1], I32)).value
    even, odd = (total.like(shuffle(products, range(start, 2 * lanes, 2))) for start in range(2))
    return total + (even + odd)
