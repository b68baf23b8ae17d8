"""The inner loops of attention. Each works on one block of keys, and on rows of the thread's workspace.

A pitch is the distance from one row to the next. Keys and values may be halves, which are widened as they are loaded:
by the CPU's own instruction if `natively` is 1.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ....ir.types import F16, I64, computed_as
from ...llvm.conversions import convert, convert_half_natively
from ...llvm.intrinsics import fold
from ...llvm.math import exp_of_negative
from ...llvm.pointers import Buffer
from ...llvm.statements import StackVariable, counted_loop
from ...llvm.vectors import Lanes, fma, resize, select, shuffle
from ..codegen.memory_access import advance, load, prefetch, store, transposed
from ..target import CACHE_LINE


def _number(value: int) -> Lanes:
    return Lanes.constant(value, I64)


@contextmanager
def _steps(count: Lanes | int, step: int = 1) -> Iterator[Lanes]:
    """A loop over `range(0, count, step)`."""
    count = count if isinstance(count, Lanes) else _number(count)
    with counted_loop(((count + (step - 1)) / step).first()) as loop:
        yield Lanes.of_scalar(loop.index, I64) * step


def _widened(buffer: Buffer, offset: Lanes, count: int, natively: int, lanes: int = 0) -> Lanes:
    """With `lanes`, zeros fill it up to that many."""
    x = load(buffer, offset, count)
    x = convert_half_natively(x) if natively and x.dtype == F16 else convert(x, computed_as(x.dtype))
    return Lanes(resize(x.value, lanes), x.dtype, lanes) if lanes else x


def _by_vectors(width: int, lanes: int, body: Callable[[Lanes, int], None]) -> None:
    """`body` gets the start and the length of each vector of a row."""
    if wholes := width - width % lanes:
        with _steps(wholes, lanes) as start:
            body(start, lanes)
    if width > wholes:
        body(_number(wholes), width - wholes)


def _fetch_row(address: Lanes, size: int) -> None:
    for line in range(0, size, CACHE_LINE):
        prefetch(address + line, level=1)


def turn_keys(
    depth: int, lanes: int, natively: int, turned: Buffer, pitch: int, keys: Buffer, key_pitch: Lanes, count: Lanes
) -> Any:
    """turned[d, n] = keys[n, d], for `count` keys. The last one is repeated to fill a vector."""
    with _steps(count, lanes) as first:
        rows = [advance(keys, (first + n).intrinsic("smin", count - 1) * key_pitch) for n in range(lanes)]

        def square(start: Lanes, length: int) -> None:
            columns = transposed([_widened(row, start, length, natively, lanes) for row in rows])
            for n, column in enumerate(columns[:length]):
                store(turned, (start + n) * pitch + first, lanes, column)

        _by_vectors(depth, lanes, square)
    return count.first()


def dot_rows(
    height: int,
    width: int,
    depth: int,
    lanes: int,
    natively: int,
    products: Buffer,
    pitch: int,
    queries: Buffer,
    query_pitch: int,
    rows: Lanes,
    keys: Buffer,
    key_pitch: Lanes,
    count: Lanes,
    ahead: Lanes,
    ahead_pitch: Lanes,
    ahead_bytes: int,
) -> Any:
    """products[r, n] = the sum of queries[r] * keys[n], in tiles of `height` rows and `width` keys.

    For each key it asks for `ahead_bytes`: at the address `ahead`, and then in steps of `ahead_pitch` bytes.
    """
    zero = Lanes.constant(0, products.dtype).splat(lanes)
    with _steps(count, width) as first:
        own = [advance(keys, (first + n).intrinsic("smin", count - 1) * key_pitch) for n in range(width)]
        for n in range(width):
            _fetch_row(ahead + (first + n) * ahead_pitch, ahead_bytes)
        with _steps(rows, height) as top:
            totals = [[StackVariable(zero) for _ in own] for _ in range(height)]

            def step(start: Lanes, length: int) -> None:
                factors = [_widened(key, start, length, natively, lanes) for key in own]
                for r, row in enumerate(totals):
                    query = _widened(queries, (top + r) * query_pitch + start, length, 0, lanes)
                    for total, factor in zip(row, factors, strict=True):
                        total.set(fma(query, factor, total.get()))

            _by_vectors(depth, lanes, step)
            for r, row in enumerate(totals):
                store(products, (top + r) * pitch + first, width, _each_total([total.get() for total in row]))
    return count.first()


def _each_total(vectors: list[Lanes]) -> Lanes:
    """A lane for the sum of each vector. A step halves the lanes of every sum, and joins two vectors if it can."""
    count, run = len(vectors), vectors[0].count
    while run > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True) if len(vectors) > 1 else [(vectors[0], None)]
        lanes, run = sum(each.count for each in vectors[:2]), run // 2
        halves = [[lane for lane in range(lanes) if lane // run % 2 == side] for side in (0, 1)]
        vectors = [
            operator.add(*(Lanes(shuffle(a.value, picks, b and b.value), a.dtype, len(picks)) for picks in halves))
            for a, b in pairs
        ]
    assert [each.count for each in vectors] == [count]
    return vectors[0]


def multiply_rows(
    height: int,
    width: int,
    lanes: int,
    natively: int,
    is_added: int,
    sums: Buffer,
    pitch: int,
    scales: Buffer,
    a: Buffer,
    a_pitch: int,
    a_step: int,
    rows: Lanes,
    b: Buffer,
    b_pitch: Lanes,
    depth: Lanes,
    ahead: Lanes,
    ahead_pitch: Lanes,
    ahead_bytes: int,
) -> Any:
    """sums[r, :width] = the sum of a[r, n] * b[n, :width], plus sums[r] * scales[r] if it `is_added`.

    The elements of a row of `a` lie `a_step` apart.
    It goes in tiles of `height` rows, and asks for memory at each row of `b`, as `dot_rows` does.
    """
    pieces = [(column, min(lanes, width - column)) for column in range(0, width, lanes)]
    with _steps(rows, height) as top:
        tile, factors = advance(sums, top * pitch), advance(a, top * a_pitch)

        def start(r: int, column: int, count: int) -> Lanes:
            if not is_added:
                return Lanes.constant(0, sums.dtype).splat(count)
            return load(tile, _number(r * pitch + column), count) * load(scales, top + r, 1)

        totals = {(r, *piece): StackVariable(start(r, *piece)) for r in range(height) for piece in pieces}
        with _steps(depth) as n:
            _fetch_row(ahead + n * ahead_pitch, ahead_bytes)
            row = [_widened(b, n * b_pitch + column, count, natively) for column, count in pieces]
            for r in range(height):
                factor = load(factors, n * a_step + r * a_pitch, 1)
                for piece, vector in zip(pieces, row, strict=True):
                    totals[r, *piece].set(fma(factor, vector, totals[r, *piece].get()))
        for (r, column, count), total in totals.items():
            store(tile, _number(r * pitch + column), count, total.get())
    return rows.first()


def weigh_scores(
    lanes: int, scores: Buffer, pitch: int, rows: Lanes, count: Lanes, peaks: Buffer, scales: Buffer, totals: Buffer
) -> Any:
    """One step of an online softmax. -inf must follow a row's `count` scores, up to a whole vector.

    `peaks` takes in each row's largest score, and the scores become `exp(score - peak)`. `scales` is by how much
    earlier weights shrink for the new peak. `totals` has a vector for each row, whose lanes add up to all its weights.
    """
    with _steps(rows) as r:
        peak = StackVariable(load(peaks, r, 1).splat(lanes))
        with _steps(count, lanes) as n:
            peak.set(_larger(peak.get(), load(scores, r * pitch + n, lanes)))
        store(scales, r, 1, fold(_larger, peak.get()))
    with _steps(rows, lanes) as r:
        new = load(scales, r, lanes)
        store(scales, r, lanes, exp_of_negative(load(peaks, r, lanes) - new))
        store(peaks, r, lanes, new)
    with _steps(rows) as r:
        total, shift = StackVariable(load(totals, r * lanes, lanes) * load(scales, r, 1)), load(peaks, r, 1)
        with _steps(count, lanes) as n:
            weights = exp_of_negative(load(scores, r * pitch + n, lanes) - shift)
            store(scores, r * pitch + n, lanes, weights)
            total.set(total.get() + weights)
        store(totals, r * lanes, lanes, total.get())
    return rows.first()


def _larger(peak: Lanes, score: Lanes) -> Lanes:
    """It passes over a score that is NaN, whose weight then spoils the row."""
    return select(score > peak, score, peak)


ROUTINES = {each.__name__: each for each in (turn_keys, dot_rows, multiply_rows, weigh_scores)}
