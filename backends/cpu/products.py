"""Writes matmul and convolution kernels: register tiles for the sums, then the epilogue on each of their rows.

Both are one case. The first factor is read through any strides, a number at a time; the second comes in packed
panels. The loops that only the first factor depends on, flattened, are the rows. A block of rows stays in the core's
own cache while it meets every panel, and the panels stream by, one slab at a time.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import scalar
from ...ir.index import LARGE, Index, Lookup, Var, index_of, listed_vars, split_vars, trips, typical_trips, unflatten
from ...ir.scalar import Scalar, substitute, walk
from ...ir.sizes import Size, maximum, typical
from ...ir.types import I64
from ..loops import Nest, Product
from .code import Code, finish
from .loop_writer import LoopWriter
from .target import CACHE_LINE, UNROLL, Target

CACHED_BYTES = 1 << 18  # of an operand that stays in a core's own cache without help
BLOCK_TILES = 16  # enough work on a slab to fetch the next one meanwhile
SHARE_TILES = 8  # with fewer, fetching a panel takes longer than multiplying by it
FEW_ROWS = 32  # up to about here, fetching the second factor takes longer than any tiling does
MOST_LISTED = 4  # lines of the epilogue's that are fetched in one go
SHALLOW = 1024  # in a deeper sum, the epilogue's waiting for memory hardly counts


def write_product(nest: Nest, target: Target) -> Code | None:
    """None if the nest has no product, or its factors are not plain loads."""
    if nest.product is None or not _fits_a_tile(nest.product):
        return None
    _, b = nest.product.factors
    batch = [var for var in nest.loops if var in b.vars and var != nest.product.column]
    row_loops = [var for var in nest.loops if var not in b.vars]
    row = Var("row", trips(row_loops))
    position = unflatten(index_of(row), [var.extent for var in row_loops])
    return _ProductWriter(nest.substitute(dict(zip(row_loops, position, strict=True))), batch, row, target).write()


def _fits_a_tile(product: Product) -> bool:
    a, b = product.factors
    if any(factor.op != "load" or factor.args for factor in (a, b)) or product.column in a.vars:
        return False
    return product.is_packed(b) and all(
        each.index.stride(var) is not None for each in (a, b) for var in product.total.over
    )


class PanelWriter(LoopWriter):
    """A task is one tile: some rows of one panel. Those of one block that come in one range are done together."""

    def __init__(self, product: Product, rows: int, most_tiles: int, target: Target) -> None:
        super().__init__(target)
        self.product, self.dtype, self.rows = product, product.total.dtype, rows
        self.height = _tile_height(product, rows, target)
        tiles = -(-rows // self.height)
        self.block = Var("block", maximum(1, -(-tiles // most_tiles)))
        self.tiles = (tiles + self.block.extent - 1) // self.block.extent
        self.most_rows = self.height * (most_tiles if isinstance(self.tiles, Size) else self.tiles)
        self.panel, self.lane = Var("panel", -(-product.column.extent // product.panel)), Var("lane", product.panel)
        self.column = index_of(self.panel) * product.panel + index_of(self.lane)
        self.starts = self.scratch(I64, self.most_rows, "starts")
        self.lines_ahead, self.lines_for_a_row = self.starts, 0

    def write_tasks(self, style: str, batch: Sequence[Var], body: Callable[[], None], steps: int) -> Code:
        """`body` has the rows from `top` to `bottom`, which fill that many `tiles`."""
        loops, tiles = [*batch, self.block, self.panel], self.size(self.tiles)
        task = Var("task", trips(loops))
        with self.scope(
            f"for task in range(begin // {tiles}, (end + {tiles} - 1) // {tiles})", dict.fromkeys(loops, 1)
        ):
            for var, index in zip(loops, unflatten(index_of(task), [var.extent for var in loops]), strict=True):
                self.line(f"{var.name} = {self.index(index)}")
            self.line(f"skipped = larger(begin - task * {tiles}, 0)")
            self.line(f"tiles = smaller(end - task * {tiles}, {tiles}) - skipped")
            self.line(f"top = (block * {tiles} + skipped) * {self.height}")
            self.line(f"bottom = smaller(top + tiles * {self.height}, {self.size(self.rows)})")
            with self.scope("if top < bottom"):  # the last block may be short
                self.line(f"tiles = (bottom - top + {self.height - 1}) // {self.height}")
                body()
        pieces = task.extent * maximum(1, self.tiles // SHARE_TILES)
        return finish(self, style, task.extent * self.tiles, steps // self.target.lanes(self.dtype), pieces)

    def by_width(self, write: Callable[[Index, int], None]) -> None:
        """Once for the whole panels and once for a narrower last one, with the first column and the width."""
        wholes, rest = divmod(self.product.column.extent, self.product.panel)
        for header, is_whole in self.whole_or_rest("panel", wholes, rest):
            with self.scope(header, {(panel := Var("panel", wholes)): 1}):
                start = index_of(panel) if is_whole else Index(wholes)
                write(start * self.product.panel, self.product.panel if is_whole else rest)

    def list_lines(self, stores: Sequence[Scalar], loops: Sequence[Var], number: Index, count: int) -> list[str]:
        """Statements that list the cache lines of large buffers which the epilogue will want, for one of its `count`
        rows at most. `number` counts those from the last one."""
        scalars = walk(
            substitute(stores, {self.product.column: self.column}, {self.product.total: self._total(Index())})
        )
        wanted = {
            (self.buffer(each), each.index.substitute({self.lane: Index()})): each.dtype.itemsize * self.lane.extent
            for each in scalars
            if each.op in ("load", "store")
            and each.index.stride(self.lane) == 1
            and not each.vars.isdisjoint(loops)
            and typical_trips(each.vars) * each.dtype.itemsize > CACHED_BYTES
            and not any(isinstance(atom, Lookup) for atom in each.index.atoms())
        }
        lines = [-(-size // CACHE_LINE) for size in wanted.values()]
        self.lines_for_a_row = sum(lines)
        self.lines_ahead = self.scratch(I64, 1 + sum(lines) * count, "lines")
        return [
            f"list_lines({self.lines_ahead}, {self.index(number * sum(lines) + sum(lines[:n]) + 1)}, {lines[n]}, "
            f"{buffer}, {self.index(index)})"
            for n, (buffer, index) in enumerate(wanted)
        ]

    def multiply(
        self, sums: str, a: str, b: str, width: int, steps: Sequence[Any], ahead: tuple[str, int], lines: float
    ) -> None:
        """`ahead` is an address to prefetch from, and the bytes for one step. `lines` are listed for each row."""
        extents, most = (
            [extent for extent, *_ in steps],
            self.target.slab_bytes // (self.product.panel * self.dtype.itemsize),
        )
        slab = _slab([LARGE if isinstance(extent, Size) else extent for extent in extents], most)
        slab_steps = slab[1] * math.prod(map(typical, extents[slab[0] + 1 :]))
        a_pace, b_pace = ahead[1] * UNROLL, self.product.panel * self.dtype.itemsize * UNROLL
        tiles = SHARE_TILES if isinstance(self.tiles, Size) else min(self.tiles, SHARE_TILES)
        listed = min(math.ceil(lines * self.height * UNROLL / max(1, math.prod(map(typical, extents)))), MOST_LISTED)
        fetched = -(-a_pace // CACHE_LINE), -(-b_pace // (tiles * CACHE_LINE)), listed
        steps = tuple(tuple(map(self._number, step)) for step in steps)
        name, rows, lanes = self.fresh("multiply"), self.height, self.target.lanes(self.dtype)
        self.definitions.append(f"{name} = register_tile({rows=}, {width=}, {lanes=}, {steps=}, {slab=}, {fetched=})")
        buffers = ", ".join([sums, a, self.starts, b, "sizes" if self.sizes else self.starts])
        paces = f"{ahead[0]}, {a_pace}, {slab_steps * self.product.panel}, {b_pace - 1} // tiles + 1"
        self.line(f"{name}({buffers}, tiles, {paces}, {self.lines_ahead})")

    def _number(self, size: Any) -> Any:
        """As `register_tile` takes it."""
        return (int(self.size(size).removeprefix("size")),) if isinstance(size, Size) else size

    def _total(self, index: Index) -> Scalar:
        return scalar.make("tile", self.dtype, index=index)

    def epilogue(self, stores: Sequence[Scalar], first_column: Index, width: int, sums: str, row: Index) -> None:
        """For one row, which starts at that element of `sums`."""
        lane = Var("lane", width)
        total = self._total(row + index_of(lane))
        stores = substitute(stores, {self.product.column: first_column + index_of(lane)}, {self.product.total: total})
        splits = {var: value for var, value in split_vars(each.index for each in stores).items() if var == lane}
        total, *stores = substitute([total, *stores], splits)
        *outer, inner = listed_vars([splits[lane]]) if splits else [lane]

        def write(loops: Sequence[Var]) -> None:
            if loops:
                lanes = self.register_lanes if isinstance(inner.extent, Size) else inner.extent
                self.loop(loops[0], lanes if loops[0] == inner else 1, lambda: write(loops[1:]))
            else:
                self.names[total] = self.assign(f"load({sums}, {self.index(total.index)}, {self.lanes[inner]})")
                self.nest([], None, 1, stores)

        write([*outer, inner])


class _ProductWriter(PanelWriter):
    def __init__(self, nest: Nest, batch: list[Var], row: Var, target: Target) -> None:
        assert nest.product
        product = nest.product
        self.stores, self.batch, self.row, (self.a, self.b) = nest.stores, batch, row, product.factors
        self.depth = trips(product.total.over)
        super().__init__(product, row.extent, BLOCK_TILES, target)
        self.sums = self.scratch(self.dtype, self.most_rows * product.panel, "sums")
        self.top = Var("top", row.extent)

    def write(self) -> Code:
        steps = trips([*self.batch, self.row, self.product.column]) * self.depth
        return self.write_tasks("panels", self.batch, self._task, steps)

    def _task(self) -> None:
        listing, last = [], Var("last", self.most_rows + 1)
        if typical(self.depth) <= SHALLOW:
            listing = self.list_lines(self.stores, [self.row], index_of(last), self.most_rows)
        with self.scope(f"for r in range(tiles * {self.height})"):
            self.line("row = smaller(top + r, bottom - 1)")  # spare rows repeat the last
            self.line(f"store({self.starts}, r, 1, {self.index(self._at_start(self.a))})")
            for line in listing and ["last = bottom - 1 - row", *listing]:
                self.line(line)
        if listing:
            self.line(f"store({self.lines_ahead}, 0, 1, (bottom - top) * {self.lines_for_a_row})")
        lanes, rest = self.target.lanes(self.dtype), self.product.column.extent % self.product.panel
        is_padded = self.product.is_padded(self.b)
        if alike := isinstance(rest, Size) or (is_padded and -rest % self.product.panel < lanes):
            self._multiply(self.column, self.product.panel)

        def rest_of_task(first_column: Index, width: int) -> None:
            pitch = self.product.panel if alike else min(self.product.panel, width + -width % lanes * is_padded)
            if not alike:
                self._multiply(first_column + index_of(self.lane), pitch)
            with self.scope("for row in range(top, bottom)", {self.row: 1, self.top: 1}):
                row = (index_of(self.row) - index_of(self.top)) * pitch
                self.epilogue(self.stores, first_column, width, self.sums, row)

        self.by_width(rest_of_task)

    def _at_start(self, factor: Scalar) -> Index:
        return factor.index.substitute(dict.fromkeys(self.product.total.over, Index()))

    def _multiply(self, column: Index, width: int) -> None:
        (b,) = substitute([self.b], {self.product.column: column})
        steps = [(var.extent, self.a.index.stride(var), b.index.stride(var)) for var in self.product.total.over]
        panel = f"advance({self.buffer(b)}, {self.index(self._at_start(b).substitute({self.lane: Index()}))})"
        self.multiply(self.sums, self.buffer(self.a), panel, width, steps, self._next_block(), self.lines_for_a_row)

    def _next_block(self) -> tuple[str, int]:
        """Where rows follow each other in memory, each task fetches its part of the next block's."""
        is_dense = self.a.index.stride(self.row) == self.depth and not isinstance(self.depth, Size)
        if not is_dense or self.block.extent == 1:
            return "0", 0
        start = self._at_start(self.a).substitute({self.row: (index_of(self.block) + 1) * (self.tiles * self.height)})
        done = f"(panel * {self.size(self.tiles)} + skipped) * {self.height * self.depth}"
        at = f"{self.index(start)} + {done} // {self.size(self.panel.extent)}"
        pace = -(-self.height * self.dtype.itemsize // typical(self.panel.extent))
        return f"address_of({self.buffer(self.a)}, {at})", pace


def _tile_height(product: Product, rows: int, target: Target) -> int:
    dtype = product.total.dtype
    vectors = -(-min(product.panel, typical(product.column.extent)) // target.lanes(dtype))
    counts = {typical(rows, size) for size in (1, 3, 16, 128)}  # that it should be good for, where they may vary

    def time(height: int) -> float:
        return sum(-(-count // height) / max(count, FEW_ROWS) for count in counts) * target.step_time(height, vectors)

    return min(range(1, target.tile_rows(-(-product.panel // target.lanes(dtype))) + 1), key=time)


def _slab(extents: Sequence[int], steps: int) -> tuple[int, int]:
    """The loop of a sum to cut, and how many of its steps make about that many of the whole sum."""
    for level, extent in enumerate(extents):
        if (inner := math.prod(extents[level + 1 :])) <= steps * 3 // 2:
            size = -(-extent // max(1, round(extent * inner / steps)))
            return level, size + (-size % UNROLL if level == len(extents) - 1 else 0)
    raise AssertionError
