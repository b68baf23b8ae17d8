"""Writes the kernel of a `scan`. The lanes of a vector are different lines, so each line is combined in its order.

Lines that lie side by side in memory are loaded so. Others go through a tile, whose squares are turned in registers.
"""

from ....ir import scalar
from ....ir.index import Var, index_of, trips, unflatten
from ....ir.sizes import at_most
from ....ir.types import FLOATS
from ...codegen.nests import ScanNest
from .code import Code, finish
from .loop_writer import LoopWriter, Pointer
from .vectorize import instructions

TILE_SQUARES = 4
FEWEST_LINES = 4  # that pay for turning a whole square


def write_scan(writer: LoopWriter, nest: ScanNest) -> Code:
    (*lines, along), (store,) = nest.loops, nest.stores
    vector = next((var for var in lines if store.index.stride(var) == 1), None)
    is_small = at_most(trips(lines), FEWEST_LINES - 1) or at_most(along.extent, writer.target.lanes(store.dtype) - 1)
    if vector is None and not is_small and store.index.stride(along) == 1 and store.dtype.itemsize >= 4:
        cost = 2 * instructions(nest.stores, along, writer.register_lanes)
        return finish(writer, "scan", _write_tiles(writer, nest), cost)

    def walk_lines() -> None:
        writer.emit([nest.term])
        total = writer.assign(f"splat({_start(writer, nest)}, {writer.lanes[vector] if vector else 1})", "total")

        def step() -> None:
            writer.emit([nest.term])
            writer.line(f"{total} = {nest.op}({total}, {writer.names[nest.term]})")
            writer.line(writer.store(store, total))

        writer.loop(along, 1, step)

    tasks = writer.tasks(lines, vector, 2 * writer.register_lanes, walk_lines)
    return finish(writer, "scan", tasks, instructions(nest.stores, vector, writer.register_lanes))


def _start(writer: LoopWriter, nest: ScanNest) -> str:
    """A number that changes nothing. Of the two zeros, only the negative one keeps the sign of the other."""
    dtype = nest.term.dtype
    start = scalar.const(-0.0 if nest.op == "add" and dtype in FLOATS else scalar.identity(nest.op, dtype), dtype)
    writer.emit([start])
    return writer.names[start]


def _write_tiles(writer: LoopWriter, nest: ScanNest) -> int:
    """A task has as many lines as a register has lanes. Returns the number of tasks."""
    (*lines, along), (store,) = nest.loops, nest.stores
    side, row, start = writer.target.lanes(store.dtype), Var("row", trips(lines)), _start(writer, nest)
    pitch = side * TILE_SQUARES
    tile, totals = writer.scratch(store.dtype, side * pitch, "tile"), writer.scratch(store.dtype, side, "totals")
    term, store = scalar.substitute(
        [nest.term, store], dict(zip(lines, unflatten(index_of(row), [var.extent for var in lines]), strict=True))
    )

    def one_tile() -> None:
        width, header, place = writer.lanes[along], "for row in range(top, bottom)", f"(row - top) * {pitch}"
        with writer.scope(header, {row: 1}):
            writer.emit([term])
            writer.line(f"store({tile}, {place}, {width}, {writer.names[term]})")
            if width % side:
                writer.line(f"store({tile}, {place} + {width}, {-width % side}, {start})")
        buffers = {"tile": Pointer(tile, store.dtype), "totals": Pointer(totals, store.dtype)}
        writer.line(writer.call(f"scan_{nest.op}", **buffers, squares=str(-(-width // side)), side=side, pitch=pitch))
        with writer.scope(header, {row: 1}):
            writer.line(writer.store(store, f"load({tile}, {place}, {width})"))

    def one_band() -> None:
        writer.line(f"top, bottom = band * {side}, smaller(band * {side} + {side}, {writer.size(row.extent)})")
        writer.line(f"store({totals}, 0, {side}, {start})")
        writer.loop(along, pitch, one_tile)

    return writer.tasks([Var("band", -(-row.extent // side))], None, 1, one_band)
