"""For products whose rows, rather than their columns, follow each other in memory, as the pixels of an NCHW image do.

Inside a graph the channels lie innermost. But its inputs and results keep their layout, and so does all of eager mode.
"""

from collections.abc import Sequence

from ....ir import scalar
from ....ir.index import Index, Lookup, Var, index_of, typical_trips
from ....ir.scalar import Scalar, walk
from ....ir.types import I64
from ..codegen.loop_writer import LoopWriter
from ..target import CACHE_LINE
from .panels import CACHED_BYTES


def contiguous_loops(access: Scalar, loops: Sequence[Var]) -> list[Var]:
    """The innermost of these loops, as far as they go through memory one element after another."""
    run, count = 1, 0
    for var in reversed(loops):
        if access.index.stride(var) != run:
            break
        run, count = run * var.extent, count + 1
    return list(loops[len(loops) - count :])


def prefers_rows(stores: Sequence[Scalar], total: Scalar, row: Var, column: Var) -> bool:
    """Whether an epilogue has fewer gathers and scatters with vectors along its rows. A scatter counts twice."""
    accesses = [each for each in walk(stores, known={total}) if each.op in ("load", "store")]
    accesses = [each for each in accesses if {row, column} <= each.vars]

    def scattered(var: Var) -> int:
        return sum(1 + (each.op == "store") for each in accesses if each.index.stride(var) != 1)

    return scattered(row) < scattered(column)


class TurnedEpilogue:
    """Turns a block of sums, and goes through it column by column. `stores` read `total`, by `row` and `lane`."""

    def __init__(
        self, writer: LoopWriter, stores: Sequence[Scalar], total: Scalar, row: Var, lane: Var, most_rows: int
    ) -> None:
        self.writer, self.row, self.lane, self.side = writer, row, lane, writer.target.lanes(total.dtype)
        self.total = scalar.make("tile", total.dtype, index=index_of(row) + index_of(lane))
        self.stores = scalar.substitute(stores, {}, {total: self.total})
        self.pitch = most_rows + -most_rows % self.side
        self.tile = writer.scratch(total.dtype, lane.extent * self.pitch, "turned")

    def write(self, sums: str, pitch: int, top: str, bottom: str, columns: str) -> None:
        """A row of `sums` has `pitch` elements, which fill whole registers, and the first `columns` are wanted."""
        writer, row, side = self.writer, self.row.name, self.side
        writer.line(f"turn({self.tile}, {sums}, {pitch}, 0, {bottom} - {top}, {pitch}, {self.pitch}, {side})")
        writer.line(f"edge = {bottom} - ({bottom} - {top}) % {side}")
        with writer.scope(f"for {self.lane.name} in range({columns})", {self.lane: 1}):
            writer.emit(self.stores)
            for bounds, lanes in [(f"{top}, edge, {side}", side), (f"edge, {bottom}", 1)]:
                with writer.scope(f"for {row} in range({bounds})", {self.row: lanes}):
                    place = f"{self.lane.name} * {self.pitch} + {row} - {top}"
                    writer.names[self.total] = writer.assign(f"load({self.tile}, {place}, {lanes})")
                    writer.emit(self.stores)

    def list_lines(self, top: Var) -> tuple[str, int]:
        """Lists the lines that it will want from large buffers, for a tile to fetch. Gives that list and its length."""
        writer = self.writer
        wanted = {
            (writer.buffer(each), each.index): -(-self.pitch * each.dtype.itemsize // CACHE_LINE)
            for each in walk(self.stores)
            if each.op in ("load", "store")
            and each.index.stride(self.row) == 1
            and self.lane in each.vars
            and typical_trips(each.vars) * each.dtype.itemsize > CACHED_BYTES
            and not any(isinstance(atom, Lookup) for atom in each.index.atoms())
        }
        if not (for_a_column := sum(wanted.values())):
            return "", 0
        count = for_a_column * self.lane.extent
        lines, place = writer.scratch(I64, 1 + count, "lines"), Index(count + 1)
        with writer.scope(f"for {self.lane.name} in range({self.lane.extent})"):
            for (buffer, index), own in wanted.items():
                place, start = place - own, writer.index(index.substitute({self.row: index_of(top)}))
                at = writer.index(place - index_of(self.lane) * for_a_column)
                writer.line(f"list_lines({lines}, {at}, {own}, {buffer}, {start})")
        writer.line(f"store({lines}, 0, 1, {count})")
        return lines, count
