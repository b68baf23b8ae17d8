"""Writes the attention kernel: an online softmax over blocks of keys, which leaves out the keys that are hidden.

A task is a block of rows that share their keys and values. For each block of keys it computes the products, the scores
and the weights in the thread's workspace, and adds the weighted values to each row's sums.

Many rows are worth copying the block for: keys transposed, so that one tile serves both products. A few rows, as in
decoding, read keys and values where they lie.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips, unflatten
from ....ir.scalar import Scalar, walk
from ....ir.sizes import Size, at_most, maximum
from ....ir.types import HALVES
from ...codegen.hidden_keys import LOW_PEAK, visibility
from ...codegen.nests import AttentionNest
from ..codegen.code import Code, finish
from ..codegen.loop_writer import Pointer
from ..target import Target
from .blocks import SPAN, TILE_ROWS, BlockWriter, rounded

WIDEST = 640  # of a head, whose blocks then still fit in the workspace, even in float64
FEW_ROWS = 12  # up to which copying a block costs more than it saves
FEW_KEYS = 4  # up to which plain loops are quicker
WIDEST_TILE = 8  # vectors
BLOCK_ROWS, BLOCK_KEYS = 132, 128
STREAMED_KEYS = 64  # in a block for few rows
SHORTEST_PART = 192  # keys, for each matrix of them: the more matrices, the less a part evens out the threads' work
ENOUGH_TASKS = 6


def has_kernel(depth: int, width: int) -> bool:
    """For heads of these widths."""
    return all(not isinstance(size, Size) and size <= WIDEST for size in (depth, width))


def is_worth_a_kernel(keys: int, depth: int, width: int) -> bool:
    return has_kernel(depth, width) and not at_most(keys, FEW_KEYS)


def key_parts(matrices: int, rows: int, keys: int) -> int:
    """See `KeyParts`. The number is even, and does not depend on the threads, since it changes the rounding."""
    if not at_most(rows, FEW_ROWS) or matrices >= ENOUGH_TASKS or at_most(keys, 2 * SHORTEST_PART * matrices - 1):
        return 1
    return 2 * -(-ENOUGH_TASKS // (2 * matrices))


def write_attention(nest: AttentionNest, target: Target) -> Code | None:
    return _AttentionWriter(nest, target).write() if has_kernel(nest.depth.extent, nest.feature.extent) else None


class _Matrix(NamedTuple):
    """Keys or values in memory, whose elements follow each other `along` one variable, in rows `across` the other."""

    load: Scalar
    across: Var
    along: Var
    pitch: int


def _in_memory(element: Scalar, across: Var, along: Var) -> _Matrix | None:
    load = element.args[0] if element.op == "cast" and element.args[0].dtype in HALVES else element
    pitch, is_dense = load.index.stride(across), load.index.stride(along) == 1 or along.extent == 1
    if load.op != "load" or load.args or not is_dense or pitch is None:
        return None
    return _Matrix(load, across, along, pitch)


class _AttentionWriter(BlockWriter):
    """In its source, a task has the `rows` from `top` on, and a block has the `count` keys from `start` to `stop`."""

    def __init__(self, nest: AttentionNest, target: Target) -> None:
        super().__init__(target, nest.total.dtype, nest.place)
        self.attention, self.visible = nest, visibility(nest.score, nest.product)
        self.keys = _in_memory(nest.key, nest.place, nest.depth)
        self.values = _in_memory(nest.value, nest.place, nest.feature)

        # Rows that have one mask follow each other, so that a block has few masks, and hides many keys.
        masked = [var for var in nest.rows if self.visible and var in self.visible.vars]
        self.row_loops = [*masked, *(var for var in nest.rows if var not in masked)]
        self.rows = trips(self.row_loops)
        self.rows_of_a_mask = self.rows // trips(masked)

        can_stream = bool(self.keys and self.values)
        self.only_streams = can_stream and at_most(self.rows, FEW_ROWS)
        self.may_stream = self.only_streams or (can_stream and isinstance(self.rows, Size))
        self.block_keys = STREAMED_KEYS if self.only_streams else BLOCK_KEYS
        self.blocks = maximum(1, -(-self.rows // BLOCK_ROWS))
        self.block_rows = rounded(-(-self.rows // self.blocks), TILE_ROWS)

        # An odd number of cache lines from one row to the next keeps a column out of a single set of the cache.
        self.score_pitch = self.block_keys + SPAN
        self.query_pitch, self.sum_pitch = (rounded(var.extent, SPAN) for var in (nest.depth, nest.column))
        self.value_pitch = self.sum_pitch if self.sum_pitch <= self.panel else self.sum_pitch | SPAN
        room = rounded((BLOCK_ROWS if isinstance(self.block_rows, Size) else self.block_rows) + TILE_ROWS, SPAN)
        self._reserve(queries=room * self.query_pitch, scores=room * self.score_pitch, sums=room * self.sum_pitch)
        self._reserve(peaks=room, scales=room, totals=room * self.width)
        if not self.only_streams:
            self._reserve(turned=nest.depth.extent * self.score_pitch, values=self.block_keys * self.value_pitch)

    def write(self) -> Code:
        nest, block = self.attention, Var("block", self.blocks)
        loops = [*nest.batch, block, *filter(None, [nest.part])]
        roots = [*nest.stores, nest.score, *filter(None, [self.visible])]
        self.emit([each for each in walk(roots, known=[nest.total]) if each.op == "const"])
        tasks = self.tasks(loops, None, 1, self._task)
        steps = trips([*nest.batch, nest.place]) * maximum(self.rows, FEW_ROWS) * (self.query_pitch + self.sum_pitch)
        return finish(self, "attention", tasks, steps // self.width)

    def _task(self) -> None:
        block_rows = self.size(self.block_rows)
        self.line(f"top = block * {block_rows}")
        self.line(f"rows = smaller({self.size(self.rows)} - top, {block_rows})")
        with self.scope("if rows > 0"):
            self._begin_rows()
            self._own_keys()
            if self.visible:
                self._visible_blocks(self.visible)
            else:
                with self.scope(f"for start in range(low, high, {self.block_keys})"):
                    self.line(f"stop = smaller(start + {self.block_keys}, high)")
                    self._block()
            self._end_rows()

    # Loops.

    @contextmanager
    def _each_row(self, bounds: str = "rows") -> Iterator[None]:
        """`r` counts the task's rows, and the nest's variables follow it."""
        row = Var("(top + r)", self.rows)
        with self.scope(f"for r in range({bounds})", dict.fromkeys(self.row_loops, 1)):
            position = unflatten(index_of(row), [var.extent for var in self.row_loops])
            for var, index in zip(self.row_loops, position, strict=True):
                self.line(f"{var.name} = {self.index(index)}")
            yield

    # A task's rows.

    def _begin_rows(self) -> None:
        """The rows that fill up the last tile are zeros, since old numbers there might be subnormal, and slow."""
        zero, lowest = self._constant(0), self._constant(np.finfo(self.dtype).min)
        with self.scope(f"for r in range(0, rows + {TILE_ROWS}, {SPAN})"):
            self.line(f"store(peaks, r, {SPAN}, {lowest})")
            self.line(f"store(scales, r, {SPAN}, {zero})")
        for name, pitch, first in [("sums", self.sum_pitch, 0), ("queries", self.query_pitch, "rows")]:
            with self.scope(f"for r in range({first} * {pitch}, (rows + {TILE_ROWS - 1}) * {pitch}, {SPAN})"):
                self.line(f"store({name}, r, {SPAN}, {zero})")
        with self._each_row():
            self.line(f"store(totals, r * {self.width}, {self.width}, {zero})")
            self._copy(self.attention.query, self.attention.depth, "queries", f"r * {self.query_pitch}")

    def _end_rows(self) -> None:
        nest, start = self.attention, f"r * {self.sum_pitch}"
        with self._each_row():
            self.line(f"total = fold_add(load(totals, r * {self.width}, {self.width}))")
            if nest.part:
                self.line(f"store(sums, {start} + {nest.feature.extent}, 1, load(peaks, r, 1))")
                self.line(f"store(sums, {start} + {nest.feature.extent + 1}, 1, total)")
            elif at_most(1, nest.place.extent):
                self.line(f"inverse = div({self._constant(1)}, total)")
            else:  # no keys give zeros
                self.line(
                    f"inverse = select({self.size(nest.place.extent)} > 0, div({self._constant(1)}, total), total)"
                )

            def epilogue() -> None:
                sums = f"load(sums, {start} + {nest.column.name}, {self.lanes[nest.column]})"
                self.names[nest.total] = self.assign(sums if nest.part else f"mul({sums}, inverse)")
                self.emit(nest.stores)

            self.loop(nest.column, self.panel, epilogue)

    # Its blocks of keys.

    def _own_keys(self) -> None:
        """Sets `low` and `high`: the keys from the first that a row sees to the last, or this part's share of those."""
        part, keys = self.attention.part, self.size(self.attention.place.extent)
        if self.visible:
            self.line(f"low, high = {keys}, 0")
            with self.scope(f"for span in range(0, {keys}, {SPAN})"):
                self._look(self.visible)
                with self.scope("if seen"):
                    self.line("low, high = smaller(low, span), after")
        else:
            self.line(f"low, high = 0, {keys}")
        if part:
            shortest = self.size(SHORTEST_PART * trips(self.attention.batch))
            self.line(f"parts = larger(smaller((high - low) // {shortest}, {part.extent}), 1)")
            self.line(f"share = (larger(high - low, 0) + parts * {SPAN} - 1) // (parts * {SPAN}) * {SPAN}")
            self.line(f"low += {part.name} * share")
            self.line("high = smaller(high, low + share)")

    def _visible_blocks(self, visible: Scalar) -> None:
        """A block is a run of spans that some row sees.

        Where a row's peak stays low, a second sweep adds the spans that none sees. The first part does that for all:
        if the peak of all parts is low, so is its own.
        """
        part, keys = self.attention.part, self.size(self.attention.place.extent)
        with self.scope("for sweep in range(2)"):
            self.line("start = low")
            with self.scope(f"for span in range(low, high + {SPAN}, {SPAN})"):
                self.line("stop, wanted = smaller(span, high), 0")
                with self.scope("if span < high"):
                    self._look(visible)
                    self.line("wanted = seen ^ sweep")
                with self.scope(f"if wanted == 0 or span - start == {self.block_keys}"):
                    with self.scope("if start < stop"):
                        self._block()
                    self.line(f"start = span + {SPAN} - wanted * {SPAN}")
            self.line(f"low, high, is_done = 0, {keys}, 1")
            with self.scope(f"if {part.name} == 0" if part else ""), self.scope("for r in range(rows)"):
                self.line(f"is_done &= any_lane(less({self._constant(LOW_PEAK)}, load(peaks, r, 1)))")
            with self.scope("if is_done"):
                self.line("break")

    def _look(self, visible: Scalar) -> None:
        """Sets `seen` to whether any row sees one of the keys from `span` to `after`."""
        step = self.size(self.rows_of_a_mask)

        def look(_: int) -> None:
            self.emit([visible])
            with self._each_row(f"-(top % {step}), rows, {step}"):
                self.emit([visible])
                with self.scope(f"if any_lane({self.names[visible]})"):
                    self.line("seen = 1")
                    self.line("break")

        self.line(f"seen, after = 0, smaller(span + {SPAN}, {self.size(self.attention.place.extent)})")
        self._each_key("span", "after", look)

    def _block(self) -> None:
        self.line("count = stop - start")
        self._either(self._streamed_products, self._tiled_products)
        self._scores()
        scratch = {name: self._pointer(name) for name in ("peaks", "scales", "totals")}
        block = {"scores": self._pointer("scores"), "pitch": self.score_pitch, "rows": "rows", "count": "count"}
        self.line(self.call("weigh_scores", lanes=self.width, **block, **scratch))
        self._either(self._streamed_sums, self._tiled_sums)

    def _either(self, streamed: Callable[[], None], tiled: Callable[[], None]) -> None:
        if self.only_streams or not self.may_stream:
            return streamed() if self.only_streams else tiled()
        with self.scope(f"if {self.size(self.rows)} <= {FEW_ROWS}"):
            streamed()
        with self.scope("else"):
            tiled()

    def _scores(self) -> None:
        nest = self.attention

        def step(lanes: int) -> None:
            self.names[nest.product] = self.assign(f"load(row, {nest.place.name}, {lanes})")
            self.emit([nest.score])
            self.line(f"store(row, {nest.place.name}, {lanes}, {self.names[nest.score]})")

        with self._each_row():
            self.line(f"row = advance(scores, r * {self.score_pitch} - start)")
            self.line(f"store(row, stop, {SPAN}, {self._constant(-math.inf)})")
            self.emit([nest.score])
            self._each_key("start", "stop", step)

    # The two products.

    def _address(self, matrix: _Matrix, key: str, column: str = "0") -> Pointer:
        """Of an element of that key or its value. Both are expressions."""
        self.emit(matrix.load.inputs())
        position = {var: key if var == self.place else column for var in (matrix.across, matrix.along)}
        index = matrix.load.index.substitute(
            {var: Index(0, {Var(text, var.extent): 1}) for var, text in position.items()}
        )
        return Pointer(f"advance({self.buffer(matrix.load)}, {self.index(index)})", matrix.load.dtype)

    def _ahead(self, matrix: _Matrix, key: str) -> dict[str, int | str]:
        """The arguments with which a routine prefetches, from that key on."""
        size = matrix.load.dtype.itemsize
        return {
            "ahead": f"address_of({self._address(matrix, key).text}, 0)",
            "ahead_pitch": f"{self.size(matrix.pitch)} * {size}",
            "ahead_bytes": matrix.along.extent * size,
        }

    @property
    def _streamed_height(self) -> int:
        """Of the tiles for few rows. Where those vary, there are most often as many as a group has heads."""
        rows = math.prod(var.extent for var in self.row_loops if not isinstance(var.extent, Size))
        return -(-rows // -(-rows // TILE_ROWS))

    def _streamed_products(self) -> None:
        nest, height = self.attention, self._streamed_height
        assert self.keys and self.values
        call = self.call(
            "dot_rows",
            height=height,
            width=min(self.width, 4 if 4 * height + 4 <= self.target.registers else 2),
            depth=nest.depth.extent,
            lanes=self.width,
            natively=int(self.converts_half),
            products=self._pointer("scores"),
            pitch=self.score_pitch,
            queries=self._pointer("queries"),
            query_pitch=self.query_pitch,
            rows="rows",
            keys=self._address(self.keys, "start"),
            key_pitch=self.size(self.keys.pitch),
            count="count",
            **self._ahead(self.values, "start"),
        )
        self.line(call)

    def _streamed_sums(self) -> None:
        nest, keys, values = self.attention, self.keys, self.values
        assert keys and values
        self.line("following = smaller(stop, high - count)")
        ahead, height = self._ahead(keys, "following"), self._streamed_height
        vectors = min(WIDEST_TILE, (self.target.registers - 2) // (height + 1))
        for column, width in self._columns(nest.feature.extent, vectors * self.width):
            b = self._address(values, "start", column)
            self._add_values(height, column, width, (b, self.size(values.pitch)), ahead)

    def _turn(self, matrix: _Matrix, key: str, rows: str, length: int, turned: Pointer, pitch: int) -> None:
        """Transposes so many rows of that length, from this key on."""
        call = self.call(
            "turn_keys",
            depth=length,
            lanes=self.width,
            natively=int(self.converts_half),
            turned=turned,
            pitch=pitch,
            keys=self._address(matrix, key),
            key_pitch=self.size(matrix.pitch),
            count=rows,
        )
        self.line(call)

    def _tiled_products(self) -> None:
        nest, pitch = self.attention, self.score_pitch
        if self.keys:
            self._turn(self.keys, "start", "count", nest.depth.extent, self._pointer("turned"), pitch)
        else:
            self.loop(nest.depth, 1, self._turn_row)
        self.line(f"wide = (count + {self.width - 1}) // {self.panel} * {self.panel}")
        for first, stop, width in [("0", "wide", self.panel), ("wide", "count", self.width)]:
            with self.scope(f"for column in range({first}, {stop}, {width})"):
                sums, a = (self._pointer("scores", "column"), pitch), (self._pointer("queries"), self.query_pitch)
                b = self._pointer("turned", "column"), str(pitch)
                self._multiply(TILE_ROWS, width, False, sums, a, b, str(nest.depth.extent))

    def _turn_row(self) -> None:
        """For keys that lie transposed already, or in any other way."""
        nest, key = self.attention, scalar.cast(self.attention.key, self.dtype)

        def step(lanes: int) -> None:
            self.emit([key])
            self.line(f"store(row, {nest.place.name}, {lanes}, {self.names[key]})")

        self.line(f"row = advance(turned, {nest.depth.name} * {self.score_pitch} - start)")
        self.line(f"store(row, stop, {SPAN}, {self._constant(0)})")
        self._each_key("start", "stop", step)

    def _tiled_sums(self) -> None:
        nest, key, pitch = self.attention, self.place.name, self.value_pitch
        row = f"({key} - start) * {pitch}"
        if not self.values and (turned := _in_memory(nest.value, nest.feature, nest.place)):
            features, target = str(nest.feature.extent), self._pointer("values", row)
            self._each_key("start", "stop", lambda lanes: self._turn(turned, key, features, lanes, target, pitch))
        else:
            with self.scope(f"for {key} in range(start, stop)", {nest.place: 1}):
                self._copy(nest.value, nest.feature, "values", row)
        for column, width in self._columns(nest.feature.extent, self.panel):
            self._add_values(TILE_ROWS, column, width, (self._pointer("values", column), str(pitch)))

    def _add_values(
        self, height: int, column: str, width: int, b: tuple[Pointer, str], ahead: dict[str, int | str] | None = None
    ) -> None:
        sums, weights = (self._pointer("sums", column), self.sum_pitch), (self._pointer("scores"), self.score_pitch)
        self._multiply(height, width, True, sums, weights, b, "count", ahead)
