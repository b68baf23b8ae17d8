"""Writes matmul and convolution kernels: a register tile for the sums, then the epilogue on each of its rows.

Both are one case. The first factor is read through any strides, a number at a time; the second comes in packed
panels. The loops that only the first factor depends on, flattened, are the rows.
"""

from dataclasses import dataclass
from typing import Any

from ...ir import scalar
from ...ir.index import Index, Var, index_of, trips, typical_trips, unflatten
from ...ir.scalar import Scalar, substitute
from ...ir.sizes import Size, maximum, minimum, typical
from ...ir.types import I64
from ..loops import Nest, Product
from .code import Code, finish
from .loop_writer import LoopWriter
from .target import Target

CACHED_BYTES = 1 << 18  # of a packed operand that stays in a core's own cache
ROW_BLOCK_BYTES = 1 << 21  # of the first factor, read again from the shared cache for each panel
LONG_SUM = 8192  # a longer one is added up in blocks, which bounds its rounding error
FEW_ROWS = 32  # up to about here, fetching the second factor takes longer than any tiling does
MOST_FETCHED = 8  # in a step, where the number of tiles varies: more would slow down the case of many
FULL_SPEED_SUMS = 10  # independent totals that keep two FMA units busy


@dataclass(frozen=True)
class _Tiling:
    rows: int  # of one tile
    tiles: int  # in a block of rows, which meets every panel before the next block starts
    blocks: int
    prefetch: bool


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


class _ProductWriter(LoopWriter):
    """A task is one tile: some rows of one panel."""

    def __init__(self, nest: Nest, batch: list[Var], row: Var, target: Target) -> None:
        super().__init__(target)
        assert nest.product
        self.stores, self.product, self.batch, self.row = nest.stores, nest.product, batch, row
        self.dtype = self.product.total.dtype
        self.tiling = _choose_tiling(self.product, row.extent, trips(batch), target)
        self.block, self.tile = Var("block", self.tiling.blocks), Var("tile", self.tiling.tiles)
        self.whole_panels, self.last_width = divmod(self.product.column.extent, self.product.panel)
        self.sums = self.scratch(self.dtype, self.tiling.rows * self.product.panel, "sums")
        self.starts = self.scratch(I64, self.tiling.rows, "starts")

    def write(self) -> Code:
        panel = Var("panel", -(-self.product.column.extent // self.product.panel))
        tasks = self.tasks([*self.batch, self.block, panel, self.tile], None, 1, self._task)
        steps = trips([*self.batch, self.row, self.product.column, *self.product.total.over])
        return finish(self, "panels", tasks, steps // self.target.lanes(self.dtype))

    def _task(self) -> None:
        height, rows = self.tiling.rows, self.size(self.row.extent)
        self.line(f"top = {self.index((index_of(self.block) * self.tiling.tiles + index_of(self.tile)) * height)}")
        with self.scope(f"if top < {rows}"):  # the last block may be short
            with self.scope(f"for r in range({height})", {self.row: 1}):
                self.line(f"row = top + r if top + r < {rows} else top")  # spare rows repeat the first
                self.line(f"store({self.starts}, r, 1, {self.index(self._at_start(self.product.factors[0]))})")
            for header, is_whole in self.whole_or_rest("panel", self.whole_panels, self.last_width):
                with self.scope(header):
                    panel, width = Var("panel", self.whole_panels), self.product.panel if is_whole else self.last_width
                    start = (index_of(panel) if is_whole else Index(self.whole_panels)) * self.product.panel
                    pitch = self.product.panel if isinstance(width, Size) else width  # packing has padded the panel
                    self._multiply(start, Var("lane", pitch))
                    self._epilogue(start, panel, Var("lane", width), pitch)

    def _at_start(self, factor: Scalar) -> Index:
        return factor.index.substitute(dict.fromkeys(self.product.total.over, Index()))

    def _number(self, size: Any) -> Any:
        """As `register_tile` takes it."""
        return (int(self.size(size).removeprefix("size")),) if isinstance(size, Size) else size

    def _multiply(self, first_column: Index, lane: Var) -> None:
        (a, b), over = (
            substitute(self.product.factors, {self.product.column: first_column + index_of(lane)}),
            self.product.total.over,
        )
        steps = tuple(tuple(map(self._number, (var.extent, a.index.stride(var), b.index.stride(var)))) for var in over)
        start = self._at_start(b).substitute({lane: Index()})
        # While the tiles of a block use one panel, each fetches its part of the next.
        depth, width = trips(over), self.product.panel
        pace = (width - 1) // self.tiling.tiles + 1 if self.tiling.prefetch else 0
        ahead = start + depth * width + index_of(self.tile) * (depth * pace) if pace else Index()
        fetched = min(typical(pace, 1), MOST_FETCHED) if isinstance(pace, Size) else pace
        in_blocks = typical_trips(over) > LONG_SUM or (len(over) == 1 and isinstance(depth, Size))
        name, rows, lanes = self.fresh("multiply"), self.tiling.rows, self.target.lanes(self.dtype)
        shape = f"{rows=}, width={lane.extent}, {lanes=}, {steps=}, {fetched=}, {in_blocks=}"
        self.definitions.append(f"{name} = register_tile({shape})")
        buffers = [self.sums, self.buffer(a), self.starts, self.buffer(b), "sizes" if self.sizes else self.starts]
        self.line(f"{name}({', '.join([*buffers, self.index(start), self.index(ahead), self.size(pace)])})")

    def _epilogue(self, first_column: Index, panel: Var, lane: Var, pitch: int) -> None:
        total = scalar.make("tile", self.dtype, index=index_of(self.row) + index_of(lane))
        stores = substitute(
            self.stores, {self.product.column: first_column + index_of(lane)}, {self.product.total: total}
        )
        bottom, rows = f"top + {self.tiling.rows}", self.size(self.row.extent)
        header = f"for row in range(top, {bottom} if {bottom} < {rows} else {rows})"

        def write_lanes() -> None:
            self.names[total] = self.assign(f"load({self.sums}, (row - top) * {pitch} + lane, {self.lanes[lane]})")
            self.nest([], None, 1, stores)

        with self.scope(header, {panel: 1, self.row: 1}):
            self.loop(lane, self.register_lanes if isinstance(lane.extent, Size) else pitch, write_lanes)


def _fits_a_tile(product: Product) -> bool:
    factors = product.factors
    if any(factor.op != "load" or factor.args for factor in factors) or product.column in factors[0].vars:
        return False
    lane = Var("lane", product.panel)
    column = index_of(Var("panel", 2)) * product.panel + index_of(lane)
    contiguous = factors[1].index.substitute({product.column: column}).stride(lane) == 1
    return contiguous and all(factor.index.stride(var) is not None for factor in factors for var in product.total.over)


def _choose_tiling(product: Product, rows: int, batch: int, target: Target) -> _Tiling:
    a, _ = product.factors
    vectors = -(-min(product.panel, typical(product.column.extent)) // target.lanes(a.dtype))

    counts = {typical(rows, size) for size in (1, 3, 16, 128)}  # that it should be good for, where they may vary

    def time(height: int) -> float:
        """Of a step through all tiles. Too few totals leave the units waiting, and each tile reloads the panel."""
        tiles_for_a_row = sum(-(-count // height) / max(count, FEW_ROWS) for count in counts)
        return tiles_for_a_row * (max(height * vectors, FULL_SPEED_SUMS) + vectors / 4)

    height = min(range(1, target.tile_rows(a.dtype, product.panel) + 1), key=time)
    tiles = -(-rows // height)
    packed_bytes = trips(product.total.over) * product.column.extent * a.dtype.itemsize
    if typical(packed_bytes) <= CACHED_BYTES:
        return _Tiling(height, 1, tiles, prefetch=False)
    first_bytes = (a.index.high - a.index.low) * a.dtype.itemsize // batch
    blocks = maximum(1, minimum(-(-first_bytes // ROW_BLOCK_BYTES), tiles // 8))
    return _Tiling(height, (tiles + blocks - 1) // blocks, blocks, prefetch=True)
