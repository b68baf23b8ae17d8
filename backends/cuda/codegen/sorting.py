"""Writes the kernels of `argsort`, for the rows of integer keys that `first_by_blocks` has prepared.

A block sorts in shared memory with a bitonic network. Equal keys are told apart by their positions, which makes it
stable. Every comparison puts the smaller key first, so a line needs no padding: a partner past its end is left out.
"""

from ....ir import scalar
from ....ir.errors import IRError
from ....ir.index import Var, trips
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import Size, at_most, minimum, size_hint
from ....ir.types import I32, I64
from ....passes.lowering.merge_sort import RUN
from ...codegen.nests import SortNest
from ..target import Target
from .code import Code
from .thread_writer import WARP, ThreadWriter, positions, power_of_two

MOST_THREADS, MERGING_THREADS = 512, 256
SHORTEST_TILE = 512  # keys. A block takes several lines that are shorter


def write_sort(nest: SortNest, target: Target) -> Code:
    return _merge(nest, target) if nest.merges else _sort_in_blocks(nest, target)


class _LineWriter(ThreadWriter):
    """Lines and places in them are given as source text. Each must exist."""

    def __init__(self, nest: SortNest, target: Target, threads: int) -> None:
        super().__init__(target, threads)
        (*self.others, self.along), (self.root,) = nest.loops, nest.stores
        self.count, self.length = trips(self.others), self.along.extent

    def _at(self, root: Scalar, line: str, place: str) -> Scalar:
        row, column = (
            self.variable(self.fresh("row"), self.count, line),
            self.variable(self.fresh("column"), self.length, place),
        )
        return substitute([root], positions(self.others, row, Var("lane1", 1)) | {self.along: column})[0]

    def key(self, line: str, place: str) -> str:
        self.emit([key := self._at(self.root.args[0], line, place)])
        return self.names[key]

    def put(self, line: str, place: str, position: str) -> None:
        self.names[value := scalar.make("tile", I64, detail=position)] = self.assign(f"i64({position})")
        self.emit(
            [self._at(scalar.make("store", I64, value, index=self.root.index, detail=self.root.detail), line, place)]
        )


def _sort_in_blocks(nest: SortNest, target: Target) -> Code:
    """A block takes some `pieces`, which lie a power of two apart. Each is a whole line, or a segment of one.

    With a `count`, a merge keeps only that many keys, rounded up to a power of two, so each level halves the work.
    """
    length, dtype = nest.loops[-1].extent, nest.stores[0].dtype
    longest = nest.segment or (RUN if isinstance(length, Size) else length)
    if longest > RUN or not (nest.segment or at_most(length, RUN)):
        raise IRError(f"A CUDA kernel sorts at most {RUN} keys in a line, but this one has {length}.")
    pitch, segments = power_of_two(longest), -(-length // longest) if nest.segment else 1
    lines = size_hint(trips(nest.loops[:-1]), SHORTEST_TILE)
    pieces = 1 if nest.segment else max(1, min(SHORTEST_TILE // pitch, lines))
    writer = _LineWriter(nest, target, min(MOST_THREADS, max(WARP, power_of_two(pieces * pitch // 2))))
    keys, order = (writer.shared(each, pieces * pitch, name) for each, name in ((dtype, "keys"), (I32, "order")))
    threads, count = writer.threads, writer.size(writer.count)

    per_line = writer.size(segments)
    writer.line(f"line, start = block_number() // {per_line} * {pieces}, block_number() % {per_line} * {longest}")
    writer.line(f"filled = first(minimum(i64({writer.size(length)} - start), i64({longest})))")
    writer.line(f"used = first(minimum(i64({count} - line), i64({pieces}))) * {pitch} - {pitch} + filled")
    with writer.scope(f"for slot in range(thread, used, {threads})"), writer.scope(f"if slot & {pitch - 1} < filled"):
        key = writer.key(f"line + slot // {pitch}", f"start + (slot & {pitch - 1})")
        writer.line(f"store({keys}, slot, 1, {key})")
        writer.line(f"store({order}, slot, 1, i32(slot & {pitch - 1}))")
    writer.line("barrier()")

    kept = (power_of_two(nest.count) if nest.count else pitch).bit_length() - 1
    with writer.scope(f"for level in range({pitch.bit_length() - 1})"):  # it merges two runs of 2**level keys
        with writer.scope("if 1 << level >= filled"):
            writer.line("break")
        writer.line(f"width = level if level < {kept} else {kept}")
        writer.line("pairs = ((used - 1 >> level + 1) + 1) << width")
        with writer.scope("for stage in range(width + 1)"):
            with writer.scope(f"for pair in range(thread, pairs, {threads})"):
                _compare(writer, keys, order, pitch)
            writer.line("barrier()")

    with (
        writer.scope(f"for slot in range(thread, used, {threads})"),
        writer.scope(f"if slot & {pitch - 1} < {nest.count or 'filled'}"),
    ):
        position = f"start + first(i64(load({order}, slot, 1)))"
        writer.put(f"line + slot // {pitch}", f"start + (slot & {pitch - 1})", position)
    return writer.finish("sort", -(-writer.count // pieces) * segments * minimum(length, 1))


def _compare(writer: ThreadWriter, keys: str, order: str, pitch: int) -> None:
    """The first stage meets one run with the other's mirror image. Each later one halves the distance."""
    writer.line("base, number = pair >> width << level + 1, pair & (1 << width) - 1")
    writer.line("low = number & (1 << width - stage) - 1")
    writer.line("left = base + 2 * number - low")
    writer.line("right = left + (1 << width - stage) if stage else base + (1 << level) + (1 << width) - 1 - number")
    with writer.scope(f"if right & {pitch - 1} < filled"):
        writer.line(f"a, b = load({keys}, left, 1), load({keys}, right, 1)")
        writer.line(f"i, j = load({order}, left, 1), load({order}, right, 1)")
        with writer.scope("if first(i64(logical_or(less(b, a), logical_and(equal(a, b), less(j, i)))))"):
            for memory, slot, value in [
                (keys, "left", "b"),
                (keys, "right", "a"),
                (order, "left", "j"),
                (order, "right", "i"),
            ]:
                writer.line(f"store({memory}, {slot}, 1, {value})")


def _merge(nest: SortNest, target: Target) -> Code:
    """A thread finds its key's rank by a binary search in each other run. Neighbours take nearly the same path."""
    writer, run = _LineWriter(nest, target, MERGING_THREADS), nest.merges
    length, items = writer.size(writer.length), writer.count * writer.length
    writer.line(f"item = block_number() * {writer.threads} + thread")
    with writer.scope(f"if item < {writer.size(items)}"):
        writer.line(f"line, place = item // {length}, item % {length}")
        own = writer.key("line", "place")
        writer.line(f"start, home = place - place % {nest.segment}, place - place % {run}")
        writer.line("rank = start + place - home")
        end = f"first(minimum(i64(start + {nest.segment}), i64({length})))"
        with writer.scope(f"for other in range(start, {end}, {run})"), writer.scope("if other != home"):
            writer.line(f"low, high = other, first(minimum(i64(other + {run}), i64({length})))")
            with writer.scope("while low < high"):
                writer.line("middle = low + high >> 1")
                key = writer.key("line", "middle")
                writer.line(f"is_before = first(i64(less_equal({key}, {own}) if other < home else less({key}, {own})))")
                writer.line("low = middle + 1 if is_before else low")
                writer.line("high = high if is_before else middle")
            writer.line("rank += low - other")
        writer.put("line", "rank", "place")
    return writer.finish("merge", -(-items // writer.threads))
