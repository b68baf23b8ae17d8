"""What the kernels of attention and of its gradient share: two products in a row, with nothing stored between them.

A block owns some rows, and sweeps over tiles of the other side. For each tile it multiplies the rows by the tile, makes
weights of those products, and adds the weighted values to sums in its registers. The 16 threads that share a row are
neighbours in a warp. Operands go through shared memory a slice at a time, and are widened on the way.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips, typical_trips, unflatten
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import content, size_hint
from ....ir.types import I32
from ...codegen.writer import type_name
from ..target import BUSY_BLOCKS, SHARED_BYTES, Target
from ..tiling import LARGE
from .thread_writer import (
    WARP,
    ThreadWriter,
    Values,
    both,
    clamped,
    lanes_along,
    main_load,
    masked,
    positions,
    power_of_two,
)

ACROSS = 16  # threads that share a row
RUN = 4  # elements in one access to shared memory. A row there has that many to spare, which spreads it over the banks
TILE = ACROSS * RUN
SUMS_BYTES = 128  # that a thread keeps in registers
LONG = 4096  # stands in for a length that varies
SHAPES = ((16, 4), (16, 2), (16, 1), (8, 1), (4, 1))  # the threads down a block, and the rows of each


class Dot(NamedTuple):
    """`product` is the sum over `depth` of `own`, which goes by the rows, times `swept`."""

    product: Scalar
    own: Scalar
    swept: Scalar
    depth: Var


class Sweep(NamedTuple):
    """`total` is the sum over `place` of a weight times `value`, which goes by `place` and `feature`."""

    batch: Sequence[Var]
    rows: Sequence[Var]
    place: Var
    dots: Sequence[Dot]
    value: Scalar
    feature: Var
    total: Scalar


class _Matrix(NamedTuple):
    """In shared memory."""

    memory: str
    pitch: int


class _Lines(NamedTuple):
    """`count` steps of some loops, from `first` on. `at` gives the variables' values at a step."""

    loops: Sequence[Var]
    at: Callable[[Index], Values]
    first: Index
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]


def block_shape(matrices: int, rows: int, most_rows: int = RUN, is_large: bool = False) -> tuple[int, int]:
    """The lowest that holds all rows, or a lower one where that gives too few blocks. Much work may go the lowest."""
    fitting = [shape for shape in SHAPES if shape[1] <= most_rows]
    highest = next((shape for shape in reversed(fitting) if math.prod(shape) >= rows), fitting[0])
    return next(
        (down, held)
        for down, held in fitting[fitting.index(highest) :]
        if down * held <= (4 if is_large else 32) or matrices * -(-rows // (down * held)) >= BUSY_BLOCKS
    )


def _joined(vectors: Sequence[str]) -> str:
    half = len(vectors) // 2
    return f"join({_joined(vectors[:half])}, {_joined(vectors[half:])})" if half else vectors[0]


class SweepWriter(ThreadWriter):
    """A thread's rows are the lanes of its vectors. Of a tile it has `RUN` places, which lie `ACROSS` apart.

    With `backwards` the last rows start first, since under a causal mask the last queries take longest.
    """

    def __init__(self, sweep: Sweep, target: Target, parts: int = 1, backwards: bool = False) -> None:
        self.sweep, self.dtype = sweep, sweep.total.dtype
        most_sums = SUMS_BYTES // self.dtype.itemsize
        self.columns = min(power_of_two(-(-sweep.feature.extent // ACROSS)), most_sums // 2)
        most_rows = min(most_sums // self.columns, most_sums // (2 * RUN))
        rows = size_hint(trips(sweep.rows), LONG)
        work = rows * typical_trips([*sweep.batch, sweep.place, sweep.feature]) * (len(sweep.dots) + 1)
        down, self.held = block_shape(typical_trips(sweep.batch) * parts, rows, most_rows, work >= LARGE)
        super().__init__(target, down * ACROSS)
        self.height, self.width = down * self.held, ACROSS * self.columns
        self.tiles = -(-sweep.place.extent // TILE)
        self._lay_out_memory()

        counts = [-(-trips(sweep.rows) // self.height), -(-sweep.feature.extent // self.width), parts]
        extents = [*(var.extent for var in sweep.batch), *counts]
        self.blocks = math.prod(extents)
        *batch, block, band, self.part = unflatten(self.variable("block", self.blocks, "block_number()"), extents)
        self.batch = dict(zip(sweep.batch, batch, strict=True))
        self.top = (block * -1 + (counts[0] - 1) if backwards else block) * self.height
        self.left, self.across, self.first_row = (
            band * self.width,
            self.thread % ACROSS,
            self.thread // ACROSS * self.held,
        )
        self.row_lane = index_of(self.lane("row", self.held))
        self.own = self._rows_at(clamped(self.top + self.first_row + self.row_lane, trips(sweep.rows))[0])

        self.line(f"sums = {self.filled(0, self.held * self.columns)}")
        for dot, matrix in zip(sweep.dots, self.resident, strict=False):
            self._fetch_rows(dot, matrix, Index(), matrix.pitch - RUN)

    def _lay_out_memory(self) -> None:
        """The block's own rows stay in shared memory if they fit. Otherwise they come in slices too."""
        self.shared(I32, self.threads // WARP, "votes")  # `in_any_thread` uses the start
        self.weights = self._matrix(TILE, self.height, "weights")
        room = (SHARED_BYTES - self.shared_bytes) // self.dtype.itemsize
        depths = [dot.depth.extent for dot in self.sweep.dots]
        longest = power_of_two(max(RUN, *depths))

        def slice_room(depth: int) -> int:
            return max(TILE * (depth + RUN), 2 * RUN * self.width)

        for self.slice in (min(longest, each) for each in (64, 32)):
            padded = [-(-depth // self.slice) * self.slice for depth in depths]
            needed = slice_room(self.slice) + self.height * sum(depth + RUN for depth in padded)
            if needed <= room:
                self.resident = [self._matrix(self.height, depth, "rows") for depth in padded]
                break
        else:
            self.slice = min(longest, 128 // self.dtype.itemsize)
            self.resident, self.passing = [], self._matrix(self.height, self.slice, "rows")
        self.staged = self.shared(self.dtype, slice_room(self.slice), "slice")
        self.value_rows = min(TILE, 1 << (slice_room(self.slice) // self.width).bit_length() - 1)

    def _matrix(self, rows: int, columns: int, name: str) -> _Matrix:
        return _Matrix(self.shared(self.dtype, rows * (columns + RUN), name), columns + RUN)

    def filled(self, number: float, lanes: int) -> str:
        return f"splat({type_name(self.dtype)}({float(number)!r}), {lanes})"

    def _rows_at(self, row: Index) -> Values:
        return self.batch | positions(self.sweep.rows, row, Var("lane1", 1))

    def _place_at(self, place: Index) -> Values:
        return self.batch | {self.sweep.place: place}

    # A tile.

    @contextmanager
    def tile_loop(self, start: str, step: str) -> Iterator[Index]:
        var = Var(self.fresh("tile"), self.tiles)
        with self.scope(f"for {var.name} in range({start}, {self.size(self.tiles)}, {step})", {var: 1}):
            yield index_of(var)

    def in_any_thread(self, mask: str) -> str:
        """Whether it holds in any lane of any thread of the block."""
        vote = f"warp_maximum(fold_maximum(i32({mask})), 1, {WARP})"
        return self.assign(f"first(i64(block_maximum({vote}, 1, {self.threads // WARP})))", "vote")

    def is_seen(self, visible: Scalar, tile: Index) -> str:
        """Whether any row of the block sees any place of the tile."""
        names = self.at_each_place(visible, tile, False, [])
        return self.in_any_thread(_joined(names))

    def at_each_place(self, root: Scalar, tile: Index, fill: float, products: Sequence[str]) -> list[str]:
        """A vector for each of the thread's places. It is `fill` past the last place of all."""
        names = []
        for number in range(RUN):
            place, exists = clamped(tile * TILE + number * ACROSS + self.across, self.sweep.place.extent)
            known = {}
            for dot, name in zip(self.sweep.dots, products, strict=False):
                known[dot.product] = each = scalar.make("tile", self.dtype, index=self.row_lane, detail=(name, number))
                self.names[each] = self.assign(f"head(shift_down({name}, {number * self.held}), {self.held})")
            (value,) = substitute([root], {**self.own, self.sweep.place: place}, known)
            self.emit([value := scalar.where(exists, value, scalar.const(fill, root.dtype))])
            names.append(self.assign(f"splat({self.names[value]}, {self.held})"))
        return names

    def multiply(self, tile: Index) -> list[str]:
        """The thread's products of each Dot, with the rows of one place next to each other."""
        names, staged = [], _Matrix(self.staged, self.slice + RUN)
        for number, dot in enumerate(self.sweep.dots):
            names.append(name := self.assign(self.filled(0, RUN * self.held), "products"))
            rows = self.resident[number] if self.resident else self.passing
            with self.loop("depth", -(-dot.depth.extent // self.slice)) as step:
                start = step * self.slice
                self.line("barrier()")
                if not self.resident:
                    self._fetch_rows(dot, rows, start, self.slice)
                self._fetch_places(dot.swept, staged, tile * TILE, TILE, dot.depth, start, self.slice)
                self.line("barrier()")
                with self.loop("run", self.slice // RUN) as run:
                    places = [(self.across + n * ACROSS) * staged.pitch + run * RUN for n in range(RUN)]
                    column = run * RUN + (start if self.resident else 0)
                    own = [(self.first_row + n) * rows.pitch + column for n in range(self.held)]
                    a, b = self._read(staged, places, RUN), self._read(rows, own, RUN)
                    self.line(f"{name} = add_dot_products({name}, {a}, {b}, {RUN})")
        return names

    def add_values(self, weights: Sequence[str], tile: Index) -> None:
        sweep, staged, run = self.sweep, _Matrix(self.staged, self.width), min(RUN, self.columns)
        for number, name in enumerate(weights):
            offset = (self.across + number * ACROSS) * self.weights.pitch + self.first_row
            self.line(f"store({self.weights.memory}, {self.index(offset)}, {self.held}, {name})")
        with self.loop("values", TILE // self.value_rows) as step:
            start = step * self.value_rows
            self.line("barrier()")
            self._fetch_places(
                sweep.value, staged, tile * TILE + start, self.value_rows, sweep.feature, self.left, self.width
            )
            self.line("barrier()")
            with self.loop("place", self.value_rows) as place:
                a = self._read(self.weights, [(start + place) * self.weights.pitch + self.first_row], self.held)
                runs = [place * self.width + self._column(Index(n)) for n in range(0, self.columns, run)]
                self.line(f"sums = add_outer_product(sums, {a}, {self._read(staged, runs, run)})")

    def _column(self, held: Index) -> Index:
        """Where one of the thread's columns is, among the block's."""
        run = min(RUN, self.columns)
        return (held // run * ACROSS + self.across) * run + held % run

    # Shared memory.

    def _read(self, matrix: _Matrix, offsets: Sequence[Index], lanes: int) -> str:
        return self.assign(_joined([f"load({matrix.memory}, {self.index(offset)}, {lanes})" for offset in offsets]))

    def _fetch_rows(self, dot: Dot, matrix: _Matrix, start: Index, width: int) -> None:
        lines = _Lines(self.sweep.rows, self._rows_at, self.top, self.height)
        self._fetch(dot.own, matrix, lines, dot.depth, start, width)

    def _fetch_places(
        self, element: Scalar, matrix: _Matrix, first: Index, count: int, along: Var, start: Index, width: int
    ) -> None:
        self._fetch(element, matrix, _Lines([self.sweep.place], self._place_at, first, count), along, start, width)

    def _fetch(self, element: Scalar, matrix: _Matrix, lines: _Lines, along: Var, start: Index, width: int) -> None:
        """Neighbouring threads load neighbouring runs, whichever way the operand lies. Zeros fill the matrix up."""
        distance = main_load(element).distance
        is_turned = any(distance(var) < distance(along) for var in lines.loops[-1:])
        lane = self.lane("lane", 1 if is_turned else math.gcd(lanes_along([element], [along]), width))
        runs = width // lane.extent
        with self.loop("fetch", -(-lines.count * runs // self.threads)) as step:
            item, is_wanted = clamped(step * self.threads + self.thread, lines.count * runs)
            line, run = (item % lines.count, item // lines.count) if is_turned else (item // runs, item % runs)
            outer, line_exists = clamped(lines.first + line, trips(lines.loops))
            inner, run_exists = clamped(start // lane.extent + run, along.extent // lane.extent)
            (value,) = substitute(
                [scalar.cast(element, self.dtype)], {**lines.at(outer), **positions([along], inner, lane)}
            )
            value = scalar.where(both(line_exists, run_exists), value, scalar.const(0, self.dtype))
            self.emit([value, *filter(None, [is_wanted])])
            place = f"{matrix.memory}, {self.index(line * matrix.pitch + run * lane.extent)}, {lane.extent}"
            mask = self.names[is_wanted] if is_wanted else "boolean(1)"
            self.line(f"store_where({place}, {self.names[value]}, {mask})")

    # The result.

    def store_sums(self, stores: Sequence[Scalar], column: Var) -> None:
        """The sums move down as they are used, since registers cannot be indexed."""
        sweep, widest = self.sweep, min(RUN, self.columns)
        stores = substitute(stores, {}, {sweep.total: (total := scalar.make("tile", self.dtype))})
        lane = self.lane("lane", math.gcd(widest, lanes_along(stores, [column]), content(sweep.feature.extent)))
        with self.loop("held", self.held * self.columns // lane.extent) as step:
            row, held = unflatten(step * lane.extent, [self.held, self.columns])
            run, exists = clamped((self.left + self._column(held)) // lane.extent, sweep.feature.extent // lane.extent)
            self.store_row(stores, total, "sums", row, positions([column], run, lane), lane, exists)

    def store_row(
        self,
        stores: Sequence[Scalar],
        total: Scalar,
        name: str,
        row: Index,
        columns: Values,
        lane: Var,
        mask: Scalar | None,
    ) -> None:
        """Takes `total` from the first lanes of the vector `name`, and drops those."""
        place, exists = clamped(self.top + self.first_row + row, trips(self.sweep.rows))
        value = scalar.make("tile", self.dtype, index=index_of(lane), detail=name)
        self.names[value] = self.assign(f"head({name}, {lane.extent})")
        self.line(f"{name} = shift_down({name}, {lane.extent})")
        self.emit(masked(substitute(stores, {**self._rows_at(place), **columns}, {total: value}), both(exists, mask)))
