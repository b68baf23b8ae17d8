"""Writes the kernel of a nest that reads some buffers across the direction in which it writes.

It goes tile by tile. Such a buffer's tile is read along its own lines and turned in registers, which costs a fraction
of gathering it. A last tile overlaps the one before, and so writes some elements a second time. A nest that updates
a buffer in place cannot have that.
"""

import itertools

from ....ir.index import Var, index_of
from ....ir.scalar import Scalar, walk
from ....ir.sizes import Size, at_most
from ...codegen.nests import Nest
from .loop_writer import LoopWriter
from .vectorize import is_short


def write_tiles(writer: LoopWriter, nest: Nest) -> int | None:
    """Returns the number of tasks, or None if the nest is not of this kind."""
    nest = _join_short_lines(nest, lanes := writer.register_lanes)
    scalars = walk(nest.stores)
    long = [var for var in nest.loops if not isinstance(var.extent, Size) and var.extent >= lanes]
    along = next((var for var in long if all(each.index.stride(var) == 1 for each in nest.stores)), None)
    if along is None or any(each.over or each.op == "checked" for each in scalars):
        return None
    gathered = [each for each in scalars if _is_gathered(each, along)]
    across = next((var for each in gathered for var in long if _can_turn(each, along, var)), None)
    if across is None:
        return None
    sides = {var: _side(var.extent, lanes) for var in (across, along)}
    if nest.overwritten and any(var.extent % side for var, side in sides.items()):
        return None
    blocks = {var: Var(f"{var.name}_block", -(-var.extent // side)) for var, side in sides.items()}
    height, width = sides.values()
    turned = [each for each in gathered if _can_turn(each, along, across)]
    tiles = {each: writer.scratch(each.dtype, height * width, "tile") for each in turned}

    def body() -> None:
        for var, side in sides.items():
            writer.line(f"{var.name} = smaller({writer.index(index_of(blocks[var]) * side)}, {var.extent - side})")
        for each, tile in tiles.items():
            source, stride = f"advance({writer.buffer(each)}, {writer.index(each.index)})", each.index.stride(along)
            bounds = [f"{writer.index(mask.index)}, {writer.size(mask.detail)}" for mask in each.args] or [
                f"0, {width}"
            ]
            writer.line(f"turn({tile}, {source}, {writer.size(stride or 0)}, {bounds[0]}, {height}, {width}, {lanes})")
        writer.line(f"top = {across.name}")
        with writer.scope(f"for {across.name} in range(top, top + {height})", {across: 1, along: width}):
            for each, tile in tiles.items():
                writer.names[each] = writer.assign(f"load({tile}, ({across.name} - top) * {width}, {width})")
            writer.emit(nest.stores)

    writer.fetched = dict.fromkeys(nest.stores, 2 * width)
    return writer.tasks([*(var for var in nest.loops if var not in sides), *blocks.values()], None, 1, body)


def _join_short_lines(nest: Nest, lanes: int) -> Nest:
    """Two loops become one where a load's lines run on through both, such as the windows of a filter's channels."""
    for each in (each for each in walk(nest.stores) if each.op == "load" and not each.inputs()):
        for inner, outer in itertools.permutations(nest.loops[:-1], 2):
            if (
                each.index.stride(inner) == 1
                and at_most(inner.extent, lanes - 1)
                and each.index.stride(outer) == inner.extent
            ):
                joined = index_of(Var(f"{outer.name}_{inner.name}", outer.extent * inner.extent))
                return nest.substitute({outer: joined // inner.extent, inner: joined % inner.extent})
    return nest


def _side(extent: int, lanes: int) -> int:
    """Two registers, if that makes the overlap no longer."""
    return 2 * lanes if extent >= 2 * lanes and -extent % (2 * lanes) < lanes else lanes


def _is_gathered(each: Scalar, along: Var) -> bool:
    is_plain = each.op == "load" and len(each.inputs()) == len(each.args)  # no index comes from data
    return is_plain and bool(stride := each.index.stride(along)) and not is_short(stride)


def _can_turn(load: Scalar, along: Var, across: Var) -> bool:
    """It may have a mask that leaves out whole lines, as the padding of a panel does."""
    return load.index.stride(across) == 1 and all(
        mask.op == "within" and not mask.inputs() and (mask.index.stride(along), mask.index.stride(across)) == (1, 0)
        for mask in load.args
    )
