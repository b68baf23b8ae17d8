"""Writes the kernels of `argsort`, for rows that `lower_sorts` has prepared.

A row's keys become words in the result's own memory, `sorting_networks` sorts those there, and their positions stay.
"""

from ....ir import scalar
from ....ir.errors import IRError
from ....ir.index import Index, Var, index_of, trips
from ....ir.sizes import Size, at_most, divides, size_hint
from ....ir.types import I32, I64
from ....passes.lowering.sort_keys import MOST_SELECTED
from ...codegen.nests import SortNest
from ...codegen.writer import type_name
from .code import Code, finish
from .loop_writer import LoopWriter, Pointer
from .vectorize import instructions

LEVEL_COST = 2  # instructions for each element, in one level of merges


def write_sort(writer: LoopWriter, nest: SortNest) -> Code:
    sorter = _Sorter(writer, nest)
    if not sorter.is_prepared():
        raise IRError("An argsort is not in the form that this target sorts.", "Dump the graph with --after traced.")
    lines, cost = nest.loops[:-1], trips(nest.loops) * LEVEL_COST
    if nest.count:
        cost = instructions(nest.stores, sorter.along, writer.register_lanes) + trips(lines) * nest.count * 64
        return finish(writer, "select", writer.tasks(lines, None, 1, sorter.select), cost)
    cost *= 1 if nest.phase else size_hint(sorter.along.extent).bit_length()
    if nest.parts == 1:
        return finish(writer, "sort", writer.tasks(lines, None, 1, sorter.sort), cost)
    tasks = writer.tasks([*lines, Var("part", nest.parts)], None, 1, sorter.run_phase)
    return finish(writer, "merge" if nest.phase else "sort", tasks, cost)


class _Sorter:
    def __init__(self, writer: LoopWriter, nest: SortNest) -> None:
        self.writer, self.nest, self.along, (self.store,) = writer, nest, nest.loops[-1], nest.stores
        self.key, self.lanes, self.height = self.store.args[0], writer.target.lanes(I64), writer.target.registers // 2
        if not nest.count and not isinstance(self.along.extent, Size):  # the networks take vectors in pairs
            self.lanes = min(self.lanes, 1 << (self.along.extent - 1).bit_length() - 1)

    def is_prepared(self) -> bool:
        if self.store.index.stride(self.along) != 1 or self.key.dtype not in (I32, I64):
            return False
        if self.nest.count:
            return 0 < self.nest.count <= MOST_SELECTED
        return self.key.dtype == I32 and divides(self.lanes, self.along.extent)

    def sort(self) -> None:
        self.writer.line(f"words, start, size = {self._row()}, 0, {self.writer.size(self.along.extent // self.lanes)}")
        self._make_words()
        self._sort_words(self.along.extent // self.lanes)
        self._keep_positions()

    def run_phase(self) -> None:
        """First each part is sorted. Then each level of merges has a phase across the parts and one within them."""
        writer, phase, parts = self.writer, self.nest.phase, self.nest.parts
        whole, words = writer.size(self.along.extent // self.lanes), Pointer("words", I64)
        writer.line(f"span = part_span({whole}, {parts}, {self.height})")
        if phase % 2:
            arguments = {"size": whole, "span": "span", "piece": "part", "parts": parts, "stages": (phase + 1) // 2}
            writer.line(writer.call("cross_parts", words=Pointer(self._row(), I64), **arguments, lanes=self.lanes))
            return
        writer.line(f"start, size = part * span * {self.lanes}, smaller({whole} - part * span, span)")
        with writer.scope("if size > 0"):
            writer.line(f"words = advance({self._row()}, start)")
            if phase:
                arguments = {"size": "size", "span": "span", "height": self.height, "lanes": self.lanes}
                writer.line(writer.call("finish_part", words=words, **arguments))
            else:
                self._make_words()
                self._sort_words()
            if phase == self.nest.phases - 1:
                self._keep_positions()

    def select(self) -> None:
        """Keys below a limit gather in the workspace. When that is full, the best stay, and give a lower limit."""
        writer, count, lanes = self.writer, self.nest.count, self.writer.register_lanes
        room = max(1 << (2 * count - 1).bit_length(), self.height * self.lanes // 2, 2 * lanes)
        writer.workspace = (room + lanes + self.lanes) * I64.itemsize
        writer.line(f"words, held, limit = i64_at(workspace), 0, {type_name(self.key.dtype)}(0)")
        writer.line("is_open = boolean(1)")  # until there is a limit

        def keep_best() -> None:
            writer.line(f"pad_words(words, held, {self.lanes})")
            writer.line(f"size = (held + {self.lanes - 1}) // {self.lanes}")
            self._sort_words(room // self.lanes)

        def filter_keys() -> None:
            word = self._word()
            writer.line(f"{(wanted := writer.fresh('wanted'))} = less({writer.names[self.key]}, limit)")
            with writer.scope(f"if is_open or any_lane({wanted})"):
                writer.line(f"held = append_where(words, held, {word}, logical_or({wanted}, is_open))")
                with writer.scope(f"if held > {room - lanes}"):
                    keep_best()
                    limit = f"{type_name(self.key.dtype)}(word_key(load(words, {count - 1}, 1)))"
                    writer.line(f"held, limit, is_open = {count}, {limit}, boolean(0)")

        writer.emit([self.key])
        writer.loop(self.along, lanes, filter_keys)
        keep_best()
        place = Var("place", count)

        def keep_position() -> None:
            width = writer.lanes[place]
            writer.line(f"store({self._row()}, place, {width}, word_position(load(words, place, {width})))")

        writer.loop(place, self.lanes, keep_position)

    def _row(self) -> str:
        start = self.store.index.substitute({self.along: Index()})
        result = scalar.make("store", I64, detail=self.store.detail)  # the nest's store has the dtype of the keys
        return f"advance({self.writer.buffer(result)}, {self.writer.index(start)})"

    def _word(self) -> str:
        self.writer.emit([self.key])
        return f"sort_word({self.writer.names[self.key]}, {self.writer.vector(index_of(self.along))})"

    def _make_words(self) -> None:
        writer, name = self.writer, self.along.name
        writer.emit([self.key])
        header = f"for {name} in range(start, start + size * {self.lanes}, {self.lanes})"
        with writer.scope(header, {self.along: self.lanes}):
            writer.line(f"store(words, {name} - start, {self.lanes}, {self._word()})")

    def _sort_words(self, most: int | None = None) -> None:
        """There are `size` vectors of them, and no more than `most`."""
        name, height = "sort_line", self.height
        if most is not None and at_most(most, height):
            name, height = "sort_block", next(1 << power for power in range(1, height) if at_most(most, 1 << power))
        self.writer.line(
            self.writer.call(name, words=Pointer("words", I64), size="size", height=height, lanes=self.lanes)
        )

    def _keep_positions(self) -> None:
        with self.writer.scope(f"for place in range(0, size * {self.lanes}, {self.lanes})"):
            self.writer.line(f"store(words, place, {self.lanes}, word_position(load(words, place, {self.lanes})))")
