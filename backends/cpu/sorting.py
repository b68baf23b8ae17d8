"""Writes the kernel of `argsort`: a heapsort of each line's positions, which needs no room but the result's."""

from ...ir import scalar
from ...ir.index import Index, Var, trips
from ...ir.scalar import Scalar
from ...ir.sizes import typical
from ...ir.types import I64, computed_as
from ..loops import Nest
from ..writer import type_name
from .code import Code, finish
from .loop_writer import LoopWriter

STEP_COST = 24  # in instructions, of one level of the heap

_HEAPSORT = """\
start, stop = {length} // 2, {length}
for place in range(stop):
    store({order}, {at}place, 1, place)
while stop > 1:
    if start > 0:
        start -= 1
        held = first(load({order}, {at}start, 1))
    else:
        stop -= 1
        held = first(load({order}, {at}stop, 1))
        store({order}, {at}stop, 1, load({order}, {at}0, 1))
    root, key = start, {key}held, 1))
    while 2 * root + 1 < stop:
        child = 2 * root + 1
        other = child + 1 if child + 1 < stop else child
        left, right = first(load({order}, {at}child, 1)), first(load({order}, {at}other, 1))
        goes_right = sorts_before({key}left, 1)), left, {key}right, 1)), right)
        larger = left + goes_right * (right - left)
        if sorts_before({key}larger, 1)), larger, key, held):
            break
        store({order}, {at}root, 1, larger)
        root = child + goes_right
    store({order}, {at}root, 1, held)"""


def write_sort(writer: LoopWriter, nest: Nest) -> Code:
    """The nest stores each key, a plain load, where that line's order is due."""
    (*lines, along), (store,) = nest.loops, nest.stores
    (key,) = store.args

    def body() -> None:
        order = writer.buffer(scalar.make("store", I64, detail=store.detail))
        load = f"{type_name(computed_as(key.dtype))}(load({writer.buffer(key)}, {_offset(writer, key, along)}"
        text = _HEAPSORT.format(
            length=writer.size(along.extent), order=order, at=_offset(writer, store, along), key=load
        )
        for line in text.splitlines():
            writer.line(line)

    tasks = writer.tasks(lines, None, 1, body)
    return finish(writer, "heapsort", tasks, trips(nest.loops) * typical(along.extent).bit_length() * STEP_COST)


def _offset(writer: LoopWriter, access: Scalar, along: Var) -> str:
    """To be followed by a place along the line."""
    return (
        f"{writer.index(access.index.substitute({along: Index()}))} + {writer.size(access.index.stride(along) or 0)} * "
    )
