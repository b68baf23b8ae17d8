"""Writes the kernel of `argsort`: a heapsort of each line's positions, which needs no room but the result's."""

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips
from ....ir.sizes import size_hint
from ....ir.types import I64, computed_as
from ...codegen.nests import SortNest
from ...codegen.writer import type_name
from .code import Code, finish
from .loop_writer import LoopWriter

STEP_COST = 24  # in instructions, of one level of the heap

_HEAPSORT = """\
start, stop, coming = {count} // 2, {count}, {count}
for place in range(stop):
    store({order}, {at}place, 1, place)
while stop > 1 or coming < {length}:
    if start > 0:
        start -= 1
        held = first(load({order}, {at}start, 1))
    elif coming < {length}:
        held, worst = coming, first(load({order}, {at}0, 1))
        coming += 1
        if {before}({key}worst, 1)), worst, {key}held, 1)), held):
            continue
    else:
        stop -= 1
        held = first(load({order}, {at}stop, 1))
        store({order}, {at}stop, 1, load({order}, {at}0, 1))
    root, key = start, {key}held, 1))
    while 2 * root + 1 < stop:
        child = 2 * root + 1
        other = child + 1 if child + 1 < stop else child
        left, right = first(load({order}, {at}child, 1)), first(load({order}, {at}other, 1))
        goes_right = {before}({key}left, 1)), left, {key}right, 1)), right)
        larger = left + goes_right * (right - left)
        if {before}({key}larger, 1)), larger, key, held):
            break
        store({order}, {at}root, 1, larger)
        root = child + goes_right
    store({order}, {at}root, 1, held)"""


def write_sort(writer: LoopWriter, nest: SortNest) -> Code:
    """The nest stores each key, a plain load, where that line's order is due.

    For a count, the heap is that small, and each further key takes its top's place if it comes before that.
    For the last keys, all is mirrored.
    """
    (*lines, along), (store,) = nest.loops, nest.stores
    (key,), count, is_mirrored = store.args, abs(nest.count) or along.extent, nest.count < 0
    places = store.index.substitute({along: index_of(along) * -1 + (count - 1)}) if is_mirrored else store.index

    def body() -> None:
        text = _HEAPSORT.format(
            length=writer.size(along.extent),
            count=writer.size(count),
            order=writer.buffer(scalar.make("store", I64, detail=store.detail)),
            at=_offset(writer, places, along),
            key=f"{type_name(computed_as(key.dtype))}(load({writer.buffer(key)}, {_offset(writer, key.index, along)}",
            before="sorts_after" if is_mirrored else "sorts_before",
        )
        for line in text.splitlines():
            writer.line(line)

    tasks = writer.tasks(lines, None, 1, body)
    return finish(writer, "heapsort", tasks, trips(nest.loops) * size_hint(count).bit_length() * STEP_COST)


def _offset(writer: LoopWriter, index: Index, along: Var) -> str:
    """To be followed by a place along the line."""
    return f"{writer.index(index.substitute({along: Index()}))} + {writer.size(index.stride(along) or 0)} * "
