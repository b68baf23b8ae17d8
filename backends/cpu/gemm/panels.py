"""What the kernels of all products share: their tasks, the call of the register tile, and the epilogue.

A block of rows stays in the core's own cache while it meets every panel, and the panels stream by, a slab at a time.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from ....ir import scalar
from ....ir.errors import IRError
from ....ir.index import LARGE, Index, Lookup, Var, index_of, listed_vars, split_vars, trips, typical_trips, unflatten
from ....ir.scalar import Scalar, substitute, walk
from ....ir.sizes import Size, maximum, size_hint
from ....ir.types import BF16, F16, I64
from ...codegen.nests import Product
from ...codegen.writer import type_name
from ..codegen.code import Code, finish
from ..codegen.loop_writer import LoopWriter, Pointer
from ..target import CACHE_LINE, UNROLL, Target

CACHED_BYTES = 1 << 18  # of an operand that stays in a core's own cache without help
SHARE_TILES = 8  # with fewer, fetching a panel takes longer than multiplying by it
FEW_ROWS = 32  # up to about here, fetching the second factor takes longer than any tiling does
SHORT_LOOP = 12  # steps, up to which counting them at run time would take as long as they do
STREAM_AHEAD = 2048  # bytes, where a panel is read once. More would be wasted at the end of each thread's share
MOST_LISTED = 4  # lines of the epilogue's that are fetched in one go


class PanelWriter(LoopWriter):
    """A task is one tile: some rows of one panel. Those of one block that come in one range are done together."""

    def __init__(self, product: Product, rows: int, most_tiles: int, target: Target, tallest: int = 0) -> None:
        """`tallest` limits a tile's rows, where its steps need more registers than a plain one's."""
        super().__init__(target)
        vectors, rest = divmod(product.panel, target.lanes(product.total.dtype))
        if rest or vectors > target.registers // 8:  # only IR text can have such a panel
            message = f"A product is packed for another target, in panels of {product.panel} columns."
            raise IRError(message, "Dump the graph with --after traced.")
        self.product, self.dtype, self.rows = product, product.total.dtype, rows
        self.height = _tile_height(product, rows, target, tallest or target.tile_rows(vectors))
        tiles = -(-rows // self.height)
        self.block = Var("block", maximum(1, -(-tiles // most_tiles)))
        self.tiles = (tiles + self.block.extent - 1) // self.block.extent
        self.most_rows = self.height * (most_tiles if isinstance(self.tiles, Size) else self.tiles)
        self.panel, self.lane = Var("panel", -(-product.column.extent // product.panel)), Var("lane", product.panel)
        self.column = index_of(self.panel) * product.panel + index_of(self.lane)
        self.starts = self.scratch(I64, self.most_rows, "starts")
        self.lines_ahead, self.lines_for_a_row = "", 0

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
        if wanted:
            self.lines_ahead = self.scratch(I64, 1 + sum(lines) * count, "lines")
        return [
            f"list_lines({self.lines_ahead}, {self.index(number * sum(lines) + sum(lines[:n]) + 1)}, {lines[n]}, "
            f"{buffer}, {self.index(index)})"
            for n, (buffer, index) in enumerate(wanted)
        ]

    def multiply(
        self,
        sums: str,
        a: Pointer,
        b: Pointer,
        width: int,
        steps: Sequence[Any],
        ahead: tuple[str, int],
        lines: float,
        adds: str = "0",
    ) -> None:
        """`ahead` is an address to prefetch from, and the bytes for one step. `lines` are listed for each row.

        `steps` has the extent of each loop of the sum, and the strides of the two factors. All tiles take a slab of
        those steps before any takes more, so that this part of `b` stays in the nearest cache. Unless `adds` is 0,
        the sums go on from what they hold.
        """
        extents, step_size = [extent for extent, *_ in steps], self.product.panel * (2 if a.dtype == BF16 else 1)
        panel_bytes = step_size * b.dtype.itemsize
        bounds = [LARGE if isinstance(extent, Size) else extent for extent in extents]
        level, size = _slab(bounds, self.target.slab_bytes // panel_bytes)
        slab_steps = size * math.prod(map(size_hint, extents[level + 1 :]))
        a_pace = ahead[1] * UNROLL
        listing = self.prefetch_listed(lines, max(1, math.prod(map(size_hint, extents))) / UNROLL)
        if isinstance(depth := math.prod(extents), Size):  # there may be no slab at all
            with self.scope(f"if {self.size(depth)} == 0"), self.scope(f"for r in range(tiles * {self.height})"):
                self.line(f"store({sums}, r * {width}, {width}, {type_name(self.dtype)}(0))")
        self.line(f"ahead = first({ahead[0] if a_pace else f'address_of({a.text}, 0)'})")
        with ExitStack() as scopes:
            taken, count = [[adds, "0", "0"]], self.size(extents[level])
            for number, (extent, *strides) in enumerate(steps[: level + 1]):
                if number < level or bounds[level] > size:
                    name, step = f"slab{number}", size if number == level else 1
                    scopes.enter_context(self.scope(f"for {name} in range(0, {self.size(extent)}, {step})"))
                    taken.append([name, *(f"{name} * {self.size(stride)}" for stride in strides)])
                    count = f"smaller({count} - {name}, {size})" if number == level else count
            adds, a_at, b_at = (" + ".join(each[part] for each in taken) for part in range(3))
            self.line(f"factors = advance({b.text}, {b_at})")
            call = self.call(
                "register_tile",
                rows=self.height,
                width=width,
                lanes=self.target.lanes(self.dtype),
                converts_half=int(b.dtype == F16 and self.converts_half),
                sums=Pointer(sums, self.dtype),
                a=Pointer(f"advance({a.text}, {a_at})", a.dtype),
                starts=Pointer(self.starts, I64),
                b=Pointer("factors", b.dtype),
                tiles="tiles",
                adds=adds,
                a_ahead="ahead",
                a_pace=str(a_pace),
                a_lines=max(1, -(-a_pace // CACHE_LINE)),
                **self.prefetch_panel("b", "factors", panel_bytes * UNROLL, slab_steps * panel_bytes),
                **listing,
                **self._loops(count, steps[level:]),
            )
            self.line(f"ahead = {call}")

    def prefetch_panel(self, name: str, slab: str, pace: int, distance: int) -> dict[str, int | str]:
        """A routine's arguments for fetching the next slab. The tiles share that. Each reads `pace` bytes a round."""
        tiles = SHARE_TILES if isinstance(self.tiles, Size) else min(self.tiles, SHARE_TILES)
        if self.tiles == 1:
            distance = min(distance, STREAM_AHEAD)
        return {
            f"{name}_ahead": f"first(address_of({slab}, 0)) + {distance}",
            f"{name}_pace": f"{pace - 1} // tiles + 1",
            f"{name}_lines": -(-pace // (tiles * CACHE_LINE)),
        }

    def prefetch_listed(self, lines: float, rounds: float) -> dict[str, str | Pointer]:
        """A routine's arguments for fetching that many listed `lines` for each row, in so many rounds of a tile."""
        if not self.lines_ahead:
            self.lines_ahead = self.scratch(I64, 1, "lines")
            self.prologue.append(f"store({self.lines_ahead}, 0, 1, 0)")
        listed = min(math.ceil(lines * self.height / rounds), MOST_LISTED)
        return {"lines": Pointer(self.lines_ahead, I64), "listed": str(listed)}

    def _loops(self, count: str, steps: Sequence[Any]) -> dict[str, int | str]:
        """The loops of one slab, for `register_tile`. The innermost strides, and a short loop, are built in."""
        loops: list[list[int | str]] = [list(map(self.size, step)) for step in steps]
        loops[0][0] = count
        for place in (1, 2):  # with a stride in a register, the rows' addresses no longer fit in the others
            if not isinstance(steps[-1][place], Size):
                loops[-1][place] = steps[-1][place]
        if not isinstance(steps[-1][0], Size) and steps[-1][0] <= SHORT_LOOP:
            loops[-1][0] = steps[-1][0]
        if len(loops) == 1:  # so that products and convolutions share a routine
            loops.insert(0, ["1", "0", "0"])
        names = "count", "a_stride", "b_stride"
        return {f"{name}{n}": each for n, loop in enumerate(loops) for name, each in zip(names, loop, strict=True)}

    def direct_sum_unless_finite(self, sums: str, row: Index) -> None:
        """Winograd's transforms can turn an infinity into NaN. Then a row of the panel is computed by plain loops."""
        with self.scope("if is_finite == 0", {self.lane: self.product.panel}):
            self.line("lane = 0")
            self.emit(direct := substitute([self.product.total], {self.product.column: self.column}))
            self.line(f"store({sums}, {self.index(row)}, {self.product.panel}, {self.names[direct[0]]})")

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


def _tile_height(product: Product, rows: int, target: Target, tallest: int) -> int:
    dtype = product.total.dtype
    vectors = -(-min(product.panel, size_hint(product.column.extent)) // target.lanes(dtype))
    counts = {size_hint(rows, size) for size in (1, 3, 16, 128)}  # that it should be good for, where they may vary

    def time(height: int) -> float:
        return sum(-(-count // height) / max(count, FEW_ROWS) for count in counts) * target.step_time(height, vectors)

    return min(range(1, tallest + 1), key=time)


def _slab(extents: Sequence[int], steps: int) -> tuple[int, int]:
    """The loop of a sum to cut, and how many of its steps make about that many of the whole sum."""
    level = next(level for level in range(len(extents)) if math.prod(extents[level + 1 :]) <= steps * 3 // 2)
    size = -(-extents[level] // max(1, round(math.prod(extents[level:]) / steps)))
    return level, size + (-size % UNROLL if level == len(extents) - 1 else 0)
