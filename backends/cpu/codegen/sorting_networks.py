"""A bitonic sort in place, on whole vectors. Kernels call it as routines.

It sorts words that hold a key and its position. These all differ, so the order of the keys is stable. A word is also
a normal float64, because every CPU has a vector minimum and maximum for those, and few have a fast one for int64.

A stage compares element `i` with element `i ^ mask` and puts the smaller first. Two runs are merged by a flip, whose
mask has all the bits of their span, and then by a stage for each bit below the highest. A line of any length thus acts
as if infinities followed it. A block is the `height` vectors that are worked on in registers. Stages that reach beyond
a block go up to three in one pass over memory, and depth first, so that most passes stay in the nearest cache.

Sizes, starts, spans and gaps all count vectors.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ....ir.types import F64, I64
from ...llvm.conversions import convert
from ...llvm.pointers import Buffer
from ...llvm.statements import counted_loop, global_constant, stack_slot
from ...llvm.vectors import INT64, Lanes, Operand, builder, call, select, shuffle, vector_type
from .memory_access import advance, load, store

POSITION_BITS = 31
SMALLEST_NORMAL = 1 << 52  # as the bits of a float64
PASS_STAGES = 3  # more vectors than these take would not fit in one set of the cache


def sort_word(key: Lanes, position: Lanes) -> Lanes:
    """For a key in the range of int32, or just outside. A float has a sign and a magnitude, unlike an integer."""
    word = (convert(key, I64) << POSITION_BITS) | position
    return select(word < 0, word ^ (2**63 - 1), word) + SMALLEST_NORMAL


def _as_integer(word: Lanes) -> Lanes:
    word -= SMALLEST_NORMAL
    return select(word < 0, word ^ (2**63 - 1), word)


def word_key(word: Lanes) -> Lanes:
    return _as_integer(word) >> POSITION_BITS


def word_position(word: Lanes) -> Lanes:
    return _as_integer(word) & (2**POSITION_BITS - 1)


def append_where(words: Buffer, held: Lanes, new: Lanes, wanted: Lanes) -> Any:
    """Returns how many words there are then. It may write one more."""
    steps = convert(wanted, I64)
    for lane in range(new.count):
        word, step = (Lanes(shuffle(each.value, [lane]), I64) for each in (new, steps))
        store(words, held, 1, word)
        held += step
    return held.first()


def pad_words(words: Buffer, held: Lanes, lanes: int) -> None:
    """Completes the last vector with words that come after all others."""
    store(words, held, lanes, Lanes.constant(math.inf, F64).bits())


def part_span(size: Lanes, parts: int, height: int) -> Any:
    """The least span of which that many cover a line."""
    blocks = (size.intrinsic("smax", 1) - 1) / (parts * height)
    return (Lanes.constant(height, I64) << _bit_length(blocks)).first()


def sort_block(words: Buffer, size: Lanes, height: int, lanes: int) -> Any:
    """For a line that is no longer than a block."""
    _Line(words, size, height, lanes).sort_block(Lanes.constant(0, I64))
    return INT64(0)


def sort_line(words: Buffer, size: Lanes, height: int, lanes: int) -> Any:
    line, blocks = _Line(words, size, height, lanes), (size + (height - 1)) / height
    with _counting(blocks) as block:
        line.sort_block(block * height)
        # Every pair of runs that ends with this block is merged. After the last block, that takes all runs.
        levels = select(block.equals(blocks - 1), _bit_length(block), _trailing_zeros(block + 1))
        with _counting(levels) as level, builder().if_then(((block >> level) & 1).equals(1).first()):
            span = Lanes.constant(2 * height, I64) << level
            line.merge((block * height) & -span, span, flips=True)
    return INT64(0)


def cross_parts(words: Buffer, size: Lanes, span: Lanes, piece: Lanes, parts: int, stages: int, lanes: int) -> Any:
    """One of `parts` pieces of the stages that merge sorted runs across their parts, which each have that span."""
    line = _Line(words, size, 1, lanes)
    with _counting(Lanes.constant(parts >> stages, I64)) as run:
        line.run_pass(run * (span << stages), span, stages, True, span * piece / parts, span / parts)
    return INT64(0)


def finish_part(words: Buffer, size: Lanes, span: Lanes, height: int, lanes: int) -> Any:
    """The stages of a merge that are left after `cross_parts`."""
    _Line(words, size, height, lanes).merge(Lanes.constant(0, I64), span, flips=False)
    return INT64(0)


class _Line:
    def __init__(self, words: Buffer, size: Lanes, height: int, lanes: int) -> None:
        self.words, self.size, self.height, self.lanes = words, size, height, lanes
        # What lies beyond the line is read from one place and written to another, so that no load waits for a store.
        vector = vector_type(F64, lanes)
        self.beyond = [
            builder().bitcast(each, words.pointer.type)
            for each in (global_constant("infinities", vector([math.inf] * lanes)), stack_slot(vector))
        ]

    def sort_block(self, start: Lanes) -> None:
        levels = range(1, (self.height * self.lanes).bit_length())
        masks = [mask for level in levels for mask in _merging(1 << level, flips=True)]
        self._exchange([start + number for number in range(self.height)], masks, is_whole=False)

    def merge(self, start: Lanes, span: Lanes, flips: bool) -> None:
        """The first pass takes as many stages as leaves whole passes down to a block."""
        depth = _trailing_zeros(span / self.height)
        first = (depth - 1) % PASS_STAGES + 1
        for stages in range(1, PASS_STAGES + 1):
            with builder().if_then(first.equals(stages).first()):
                self.run_pass(start, span >> stages, stages, flips, 0, span >> stages)
        with _counting((span.intrinsic("smin", self.size - start) + (self.height - 1)) / self.height) as block:
            here = start + block * self.height
            due = _trailing_zeros(block).intrinsic("smin", depth - first) / PASS_STAGES  # passes that start here
            with _counting(due) as done:
                gap = Lanes.constant(self.height, I64) << (due - 1 - done) * PASS_STAGES
                self.run_pass(here, gap, PASS_STAGES, False, 0, gap)
            places = [here + number for number in range(self.height)]
            for is_whole in self._whole_or_not(here + self.height):
                self._exchange(places, _merging(self.height * self.lanes, flips=False), is_whole)

    def run_pass(self, start: Lanes, gap: Lanes, stages: int, flips: bool, first: Operand, count: Lanes) -> None:
        """Stages among vectors that lie `gap` apart, for `count` of the offsets in a gap."""
        masks = [mask for mask in _merging(self.lanes << stages, flips) if mask >= self.lanes]
        for is_whole in self._whole_or_not(start + (gap << stages)):
            with _counting(count) as step:
                offsets = step + first, gap - 1 - (step + first) if flips else step + first
                places = [start + gap * n + offsets[n >> (stages - 1)] for n in range(1 << stages)]
                self._exchange(places, masks, is_whole)

    def _whole_or_not(self, end: Lanes) -> Iterator[bool]:
        """Two branches, so that only what reaches past the line's end tests each of its places."""
        with builder().if_else((end <= self.size).first()) as branches:
            for branch, is_whole in zip(branches, (True, False), strict=True):
                with branch:
                    yield is_whole

    def _exchange(self, places: Sequence[Lanes], masks: Sequence[int], is_whole: bool) -> None:
        def at(place: Lanes, beyond: Any) -> Buffer:
            own = advance(self.words, place * self.lanes)
            return own if is_whole else Buffer(builder().select((place < self.size).first(), own.pointer, beyond), I64)

        zero = Lanes.constant(0, I64)
        vectors = [load(at(place, self.beyond[0]), zero, self.lanes).view(F64) for place in places]
        for is_within, run in itertools.groupby(masks, lambda mask: mask < 2 * self.lanes):
            vectors = (_within_pairs if is_within else _across_vectors)(vectors, list(run))
        for place, vector in zip(places, vectors, strict=True):
            store(at(place, self.beyond[1]), zero, self.lanes, vector.bits())


def _merging(elements: int, flips: bool) -> list[int]:
    masks = [elements >> level for level in range(1, elements.bit_length())]
    return [elements - 1, *masks[1:]] if flips else masks


def _ordered(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    return select(x < y, x, y), select(x > y, x, y)


def _across_vectors(vectors: list[Lanes], masks: list[int]) -> list[Lanes]:
    lanes, vectors = vectors[0].count, [*vectors]
    for mask in masks:
        picks = [lane ^ mask % lanes for lane in range(lanes)]
        for low in range(len(vectors)):
            if low < (high := low ^ mask // lanes):
                x, y = vectors[low], vectors[high]
                vectors[low], y = _ordered(x, y.like(shuffle(y.value, picks)))
                vectors[high] = y.like(shuffle(y.value, picks))
    return vectors


def _within_pairs(vectors: list[Lanes], masks: list[int]) -> list[Lanes]:
    """Of two vectors, one takes the lower partners of a stage and one the higher, so that no lane is idle."""
    lanes, result = vectors[0].count, []
    orders = [[*range(2 * lanes)]]
    for mask in masks:
        lows = [element for element in orders[0] if element < element ^ mask]
        orders.append(lows + [element ^ mask for element in lows])

    def rearranged(x: Lanes, y: Lanes, old: list[int], new: list[int]) -> list[Lanes]:
        picks = [old.index(element) for element in new]
        return [x.like(shuffle(x.value, half, y.value)) for half in (picks[:lanes], picks[lanes:])]

    for x, y in zip(vectors[::2], vectors[1::2], strict=True):
        for old, new in itertools.pairwise(orders):
            x, y = _ordered(*rearranged(x, y, old, new))
        result += rearranged(x, y, orders[-1], orders[0])
    return result


@contextmanager
def _counting(count: Lanes) -> Iterator[Lanes]:
    with counted_loop(count.first()) as loop:
        yield Lanes.of_scalar(loop.index, I64)


def _trailing_zeros(x: Lanes) -> Lanes:
    return Lanes.of_scalar(call("llvm.cttz.i64", INT64, x.first(), ir.IntType(1)(0)), I64)


def _bit_length(x: Lanes) -> Lanes:
    return -Lanes.of_scalar(call("llvm.ctlz.i64", INT64, x.first(), ir.IntType(1)(0)), I64) + 64


_WORDS = sort_word, word_key, word_position, append_where, pad_words
NETWORKS = *_WORDS, part_span, sort_block, sort_line, cross_parts, finish_part
