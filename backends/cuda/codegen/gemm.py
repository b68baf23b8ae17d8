"""Writes matmul and convolution kernels: tiles in shared memory, sums in registers, then the epilogue.

Both are one case. The loops that only one factor depends on, flattened, are that factor's side of the result. A
factor is any expression, so a convolution's windows and padding are never written to memory.
"""

import math
from dataclasses import dataclass

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips, typical_trips, unflatten
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import at_most, minimum
from ....ir.types import F32
from ....passes.lowering.split_sums import ProductSize
from ...codegen.nests import ProductNest
from ...codegen.writer import type_name
from ..target import Target
from ..tiling import EDGE, LONG_SUM, slice_depth, tile_shape
from .code import Code
from .thread_writer import ThreadWriter, both, clamped, lanes_along, main_load, masked, positions

BLOCK_STEPS = 64  # slices in each block of a long sum. Adding it up in blocks bounds its rounding error


@dataclass(frozen=True)
class Side:
    factor: Scalar
    loops: list[Var]


def sides_of(nest: ProductNest) -> tuple[list[Var], Side, Side]:
    """The batch's loops, the rows, and the columns, along which the result is the more contiguous."""
    a, b = nest.product.factors
    sides = [Side(own, [var for var in nest.loops if var in own.vars - other.vars]) for own, other in ((a, b), (b, a))]
    distance = nest.stores[0].index.distance
    rows, columns = sorted(sides, key=lambda side: min(map(distance, side.loops), default=math.inf), reverse=True)
    return [var for var in nest.loops if var not in rows.loops + columns.loops], rows, columns


def write_product(nest: ProductNest, target: Target) -> Code:
    return _TileWriter(nest, target).write()


@dataclass(frozen=True)
class _Tile:
    """One side of a block. Shared memory holds two slices of it, each as [depth, pitch]: one is read, one written."""

    side: Side
    size: int
    number: Index
    depth: int
    memory: str

    @property
    def pitch(self) -> int:
        return self.size + 4  # spreads the stores of a transposed slice over the banks

    @property
    def held(self) -> int:
        """By each thread, in runs of `run` that lie `EDGE * run` apart."""
        return self.size // EDGE

    @property
    def run(self) -> int:
        return min(4, self.held)

    def start(self, step: Index, k: Index) -> Index:
        return (step % 2 * self.depth + k) * self.pitch


class _TileWriter(ThreadWriter):
    def __init__(self, nest: ProductNest, target: Target) -> None:
        super().__init__(target, EDGE**2)
        self.stores, self.total, self.dtype = nest.stores, nest.product.total, nest.product.total.dtype
        batch, *sides = sides_of(nest)
        size = ProductSize(self.dtype, *map(typical_trips, (batch, sides[0].loops, sides[1].loops, self.total.over)))
        self.depth = slice_depth(size)
        self.steps = -(-trips(self.total.over) // self.depth)
        self.in_blocks = self.dtype == F32 and not at_most(trips(self.total.over), LONG_SUM)
        shape = tile_shape(size, self.in_blocks)
        sides = list(map(self._in_order, sides))
        counts = [-(-trips(side.loops) // size) for side, size in zip(sides, shape, strict=True)]
        extents = [*(var.extent for var in batch), *counts]
        self.blocks = math.prod(extents)
        at = unflatten(self.variable("block", self.blocks, "block_number()"), extents)
        self.batch = dict(zip(batch, at, strict=False))
        self.rows, self.columns = (
            _Tile(side, size, number, self.depth, self.shared(self.dtype, 2 * self.depth * (size + 4), "tile"))
            for side, size, number in zip(sides, shape, at[-2:], strict=True)
        )

    def _is_along_sum(self, side: Side) -> bool:
        distance = main_load(side.factor).distance
        return all(distance(self.total.over[-1]) < distance(var) for var in side.loops)

    def _in_order(self, side: Side) -> Side:
        """A factor is loaded at every step, and a result stored once. So the loads have the first say in the order."""
        index = self.stores[0].index if self._is_along_sum(side) else main_load(side.factor)
        return Side(side.factor, sorted(side.loops, key=index.distance, reverse=True))

    def write(self) -> Code:
        zeros = f"splat({type_name(self.dtype)}(0), {self.rows.held * self.columns.held})"
        self.line(f"sums = {'earlier = ' if self.in_blocks else ''}{zeros}")
        # Each round fetches one slice while it multiplies the one before, so there is one more round than slices.
        with self.loop("step", self.steps + minimum(self.steps, 1)) as step:
            fetched = [line for tile in (self.rows, self.columns) for line in self._fetch(tile, step)]
            with self.scope(f"if {self.index(step)}"), self.loop("k", self.depth) as k:
                a, b = self._read(self.rows, step, k, EDGE), self._read(self.columns, step, k, 1)
                self.line(f"sums = add_outer_product(sums, {a}, {b})")
            if self.in_blocks:
                with self.scope(f"if {self.index(step)} % {BLOCK_STEPS} == 0"):
                    self.line(f"earlier, sums = add(earlier, sums), {zeros}")
            for line in fetched:
                self.line(line)
            self.line("barrier()")
        if self.in_blocks:
            self.line("sums = add(earlier, sums)")
        self._epilogue()
        return self.finish("tiles", self.blocks)

    def _fetch(self, tile: _Tile, step: Index) -> list[str]:
        """Load this thread's part of a slice. Returns the lines that put it in shared memory."""
        factor, loops, sum_loops = tile.side.factor, tile.side.loops, self.total.over
        along_sum = self._is_along_sum(tile.side)
        lanes = min(4, lanes_along([factor], sum_loops if along_sum else loops), tile.size * tile.depth // self.threads)
        wide, single = self.lane("lane", lanes), self.lane("lane", 1)
        k_lane, side_lane = (wide, single) if along_sum else (single, wide)
        ks, places = tile.depth // k_lane.extent, tile.size // side_lane.extent
        fetched, _ = clamped(step, self.steps)  # the last round's slice is never used
        lines = []
        for part in range(ks * places // self.threads):
            item = self.thread + part * self.threads
            k, place = (item % ks, item // ks) if along_sum else (item // places, item % places)
            deep, inside = clamped(fetched * ks + k, trips(sum_loops) // k_lane.extent)
            across, _ = clamped(tile.number * places + place, trips(loops) // side_lane.extent)
            values = self.batch | positions(sum_loops, deep, k_lane) | positions(loops, across, side_lane)
            self.emit([value := scalar.where(inside, substitute([factor], values)[0], scalar.const(0, self.dtype))])
            name = self.names[value]
            offset = self.index(tile.start(step, k * k_lane.extent) + place * side_lane.extent)
            if k_lane.extent > 1:
                lines.append(f"scatter({tile.memory}, ramp({offset}, {lanes}, {tile.pitch}), {name}, boolean(1))")
            else:
                lines.append(f"store({tile.memory}, {offset}, {lanes}, {name})")
        return lines

    def _read(self, tile: _Tile, step: Index, k: Index, apart: int) -> str:
        start = tile.start(step + 1, k) + self.thread // apart % EDGE * tile.run
        runs = [start + offset * EDGE for offset in range(0, tile.held, tile.run)]
        loads = [f"load({tile.memory}, {self.index(run)}, {tile.run})" for run in runs]
        return self.assign(f"join({', '.join(loads)})" if len(loads) > 1 else loads[0])

    def _epilogue(self) -> None:
        """The sums move down as they are used, since registers cannot be indexed."""
        rows, columns = self.rows.side.loops, self.columns.side.loops
        total = scalar.make("tile", self.dtype)
        lanes = min(self.columns.run, lanes_along(substitute(self.stores, {}, {self.total: total}), columns))
        lane = self.lane("lane", lanes)
        with self.loop("held", self.rows.held * self.columns.held // lanes) as held:
            row, column = unflatten(held * lanes, [self.rows.held, self.columns.held])
            down, row_exists = clamped(self._place(self.rows, row, EDGE), trips(rows))
            across, exists = clamped(self._place(self.columns, column, 1) // lanes, trips(columns) // lanes)
            values = self.batch | positions(rows, down, self.lane("lane", 1)) | positions(columns, across, lane)
            total = scalar.make("tile", self.dtype, index=index_of(lane))
            self.names[total] = self.assign(f"head(sums, {lanes})")
            self.line(f"sums = shift_down(sums, {lanes})")
            self.emit(masked(substitute(self.stores, values, {self.total: total}), both(row_exists, exists)))

    def _place(self, tile: _Tile, held: Index, apart: int) -> Index:
        run = (held // tile.run * EDGE + self.thread // apart % EDGE) * tile.run
        return tile.number * tile.size + run + held % tile.run
