"""Chooses the accesses to large buffers that fetch ahead, and the stores that go past the caches.

The CPU fetches ahead too, but only within a page, and not while it is busy with arithmetic.
"""

from ....ir.index import Index, Var, index_of, typical_trips
from ....ir.scalar import Scalar, walk
from ....ir.sizes import size_hint, symbols_in
from ...codegen.nests import Nest
from .loop_writer import LoopWriter

# All in bytes.
AHEAD = 2048
LONG_RUN = 1 << 14  # of elements that are visited as they lie in memory
WIDEST_BAND = 1 << 18
FETCHED_FROM = 1 << 20  # of one buffer
STREAMED_FROM = 1 << 25  # of all that a kernel goes through: its first results would have left the caches anyway


def plan_traffic(writer: LoopWriter, nest: Nest, vector: Var, lanes: int) -> None:
    scalars = walk(nest.stores)
    loops = [*nest.loops, *dict.fromkeys(var for each in scalars for var in each.over if var not in nest.loops)]
    sizes = {each: typical_trips(each.vars) * each.dtype.itemsize for each in scalars if each.op in ("load", "store")}
    for each in (each for each, size in sizes.items() if size >= FETCHED_FROM):
        own, ahead = [var for var in loops if var in each.vars or not var.depth], AHEAD // each.dtype.itemsize
        if _run(each, own) * each.dtype.itemsize >= LONG_RUN:
            is_row = vector == writer.row_var and size_hint(vector.extent) < 4 * ahead  # each pass fetches the next
            writer.fetched[each] = max(ahead, size_hint(vector.extent) if is_row else 0)
        elif own[-1].depth and (next_band := _in_next_band(each, own[-1], vector, lanes)):
            writer.fetched[each] = next_band
        elif own[-1].depth and size_hint(own[-1].extent) >= 64 and each.index.stride(vector) == 1:  # down the columns
            writer.fetched[each] = (each.index.stride(own[-1]) or 0) * -(-2 * ahead // lanes)
    if sum(sizes[each] for each in writer.fetched) >= STREAMED_FROM:
        cached = nest.overwritten  # a line that was just read is in the cache already
        writer.streamed = {each for each in writer.fetched if each.op == "store" and each.detail not in cached}


def _in_next_band(access: Scalar, row: Var, vector: Var, lanes: int) -> Index | None:
    """A band of rows is summed a few columns at a time. Meanwhile the next band is fetched in its order in memory."""
    rows, columns = row.extent, vector.extent
    if (access.index.stride(row), access.index.stride(vector)) != (columns, 1) or symbols_in((rows, columns)):
        return None
    if not LONG_RUN <= rows * columns * access.dtype.itemsize <= WIDEST_BAND:
        return None
    return index_of(vector) * (rows - 1) + index_of(row) * (min(lanes, columns) - columns) + rows * columns


def _run(access: Scalar, loops: list[Var]) -> int:
    run = 1
    for var in reversed(loops):
        if size_hint(access.index.stride(var) or 0) != run:
            break
        run *= size_hint(var.extent)
    return run
