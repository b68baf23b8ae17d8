"""What the kernels of all products share: their tasks, the call of the register tile, and the epilogue.

A block of rows stays in the core's own cache while it meets every panel, and the panels stream by, a slab at a time.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ....ir import scalar
from ....ir.errors import IRError
from ....ir.index import LARGE, Index, Lookup, Var, index_of, listed_vars, split_vars, trips, typical_trips, unflatten
from ....ir.scalar import Scalar, substitute, walk
from ....ir.sizes import Size, maximum, size_hint
from ....ir.types import I64
from ...codegen.loop_nests import Product
from ..codegen.code import Code, finish
from ..codegen.loop_writer import LoopWriter
from ..target import CACHE_LINE, UNROLL, Target

CACHED_BYTES = 1 << 18  # of an operand that stays in a core's own cache without help
SHARE_TILES = 8  # with fewer, fetching a panel takes longer than multiplying by it
FEW_ROWS = 32  # up to about here, fetching the second factor takes longer than any tiling does
MOST_LISTED = 4  # lines of the epilogue's that are fetched in one go


class PanelWriter(LoopWriter):
    """A task is one tile: some rows of one panel. Those of one block that come in one range are done together."""

    def __init__(self, product: Product, rows: int, most_tiles: int, target: Target) -> None:
        super().__init__(target)
        vectors, rest = divmod(product.panel, target.lanes(product.total.dtype))
        if rest or vectors > target.registers // 8:  # only IR text can have such a panel
            message = f"A product is packed for another target, in panels of {product.panel} columns."
            raise IRError(message, "Dump the graph with --after traced.")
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
        header = f"for task in range(begin // {tiles}, (end + {tiles} - 1) // {tiles})"
        with self.scope(header, dict.fromkeys(loops, 1)):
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
        """Statements that list the cache lines which one row's epilogue will want from large buffers.

        The list has room for `count` rows, and `number` counts them from the last.
        """
        stores = substitute(stores, {self.product.column: self.column}, {self.product.total: self._total(Index())})
        wanted = {
            (self.buffer(each), each.index.substitute({self.lane: Index()})): each.dtype.itemsize * self.lane.extent
            for each in walk(stores)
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
        extents = [extent for extent, *_ in steps]
        most = self.target.slab_bytes // (self.product.panel * self.dtype.itemsize)
        slab = _slab([LARGE if isinstance(extent, Size) else extent for extent in extents], most)
        slab_steps = slab[1] * math.prod(map(size_hint, extents[slab[0] + 1 :]))
        a_pace, b_pace = ahead[1] * UNROLL, self.product.panel * self.dtype.itemsize * UNROLL
        tiles = SHARE_TILES if isinstance(self.tiles, Size) else min(self.tiles, SHARE_TILES)
        listed = min(math.ceil(lines * self.height * UNROLL / max(1, math.prod(map(size_hint, extents)))), MOST_LISTED)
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


def _tile_height(product: Product, rows: int, target: Target) -> int:
    dtype = product.total.dtype
    vectors = -(-min(product.panel, size_hint(product.column.extent)) // target.lanes(dtype))
    counts = {size_hint(rows, size) for size in (1, 3, 16, 128)}  # that it should be good for, where they may vary

    def time(height: int) -> float:
        return sum(-(-count // height) / max(count, FEW_ROWS) for count in counts) * target.step_time(height, vectors)

    return min(range(1, target.tile_rows(-(-product.panel // target.lanes(dtype))) + 1), key=time)


def _slab(extents: Sequence[int], steps: int) -> tuple[int, int]:
    """The loop of a sum to cut, and how many of its steps make about that many of the whole sum."""
    level = next(level for level in range(len(extents)) if math.prod(extents[level + 1 :]) <= steps * 3 // 2)
    size = -(-extents[level] // max(1, round(math.prod(extents[level:]) / steps)))
    return level, size + (-size % UNROLL if level == len(extents) - 1 else 0)
