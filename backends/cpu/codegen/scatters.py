"""Writes the kernel of a scatter.

Each thread owns a range of rows and walks all the updates: no atomics, and sums in a fixed order. It first picks its
own from a batch of them, without a branch to guess wrong, and can then fetch their rows ahead.
"""

from ....ir.index import index_of
from ....ir.scalar import walk
from ....ir.sizes import size_hint
from ....ir.types import I64
from ...codegen.nests import ScatterNest
from .code import Code, finish
from .loop_writer import LoopWriter
from .vectorize import instructions, nest_vector

BATCH = 1024  # of updates
LEAD = 8  # updates by which fetching runs ahead
MOST_FETCHED = 512  # bytes of a row


def write_scatter(writer: LoopWriter, nest: ScatterNest) -> Code:
    update, *inner = nest.loops
    vector = nest_vector(nest.stores, inner, writer.register_lanes)
    own, updates = writer.scratch(I64, BATCH, "own"), writer.size(update.extent)
    with writer.scope(f"for start in range(0, {updates}, {BATCH})"):
        writer.line("count = 0")
        with writer.scope(f"for {update.name} in range(start, smaller(start + {BATCH}, {updates}))", {update: 1}):
            writer.emit([nest.destination])
            writer.line(f"store({own}, count, 1, {update.name})")
            writer.line(f"count += first(i64(within(sub({writer.names[nest.destination]}, begin), end - begin)))")
        with writer.scope("for number in range(count)"):
            with writer.scope(lanes={update: 1}):
                _fetch_rows(writer, nest, f"first(load({own}, smaller(number + {LEAD}, count - 1), 1))")
            with writer.scope(lanes={update: 1}):
                writer.line(f"{update.name} = first(load({own}, number, 1))")
                writer.nest(inner, vector, 2 * writer.register_lanes, nest.stores)
    return finish(writer, "rows", nest.rows, instructions(nest.stores, vector, writer.register_lanes), best_shares=1)


def _fetch_rows(writer: LoopWriter, nest: ScatterNest, later: str) -> None:
    update, *inner = nest.loops
    rows = {
        (writer.buffer(each), each.index - index_of(inner[0])): MOST_FETCHED // each.dtype.itemsize
        for each in walk(nest.stores)
        if each.op in ("load", "store") and len(inner) == 1 and update in each.vars and each.index.stride(inner[0]) == 1
    }
    if rows:
        writer.line(f"{update.name} = {later}")
        writer.emit(nest.stores)
    for (buffer, start), most in rows.items():
        writer.line(f"fetch({buffer}, {writer.index(start)}, {min(size_hint(inner[0].extent), most)})")
