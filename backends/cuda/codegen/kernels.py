"""Writes the CUDA kernel for a loop nest: decides which threads take which of its steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips, typical_trips
from ....ir.scalar import Scalar, substitute, walk
from ....ir.sizes import content, divides, minimum, size_hint
from ....ir.types import I64
from ...codegen.nests import AttentionGradientNest, AttentionNest, Nest, ProductNest, ScanNest, ScatterNest, SortNest
from ..target import BUSY_THREADS, Target
from .attention import write_attention, write_attention_gradient
from .code import Code
from .gemm import write_product
from .sorting import write_sort
from .thread_writer import (
    UNROLLED_STEPS,
    WARP,
    ThreadWriter,
    both,
    clamped,
    in_memory_order,
    lanes_along,
    main_load,
    masked,
    positions,
    power_of_two,
    widest,
)

THREADS = 256
LARGEST_TEAM = 512  # more would leave each thread too few registers
WORTH_A_TAIL = 1 << 12  # elements, from which an odd count is taken in wide steps and a rest


def write_kernel(nest: Nest, target: Target) -> Code:
    match nest:
        case ScatterNest():
            return _write_scatter(nest, target)
        case ScanNest():
            return _write_scan(nest, target)
        case SortNest():
            return write_sort(nest, target)
        case AttentionGradientNest():
            return write_attention_gradient(nest, target)
        case AttentionNest():
            return write_attention(nest, target)
        case ProductNest():
            return write_product(nest, target)
    nest = _with_check_places(nest)
    if reductions := [each for each in walk(nest.stores) if each.over]:
        return _write_teams(nest, reductions, target)
    return _write_elements(_tile_transposed_load(nest), target)


def _with_check_places(nest: Nest) -> Nest:
    """Threads find bad indices in any order, so each says where, and the first place is reported."""
    place = scalar.make("position", I64, index=nest.stores[0].index)
    checks = {
        each: scalar.make("checked", I64, *each.args, place) for each in walk(nest.stores) if each.op == "checked"
    }
    return replace(nest, stores=tuple(substitute(nest.stores, {}, checks)))


def _each_thread(writer: ThreadWriter, style: str, *parts: tuple[int, Callable[[Index], None]]) -> Code:
    """One thread for each step of each part, in turn. Those left over do nothing."""
    blocks = -(-sum(count for count, _ in parts) // writer.threads)
    writer.line(f"item = block_number() * {writer.threads} + thread")
    start = 0
    for count, body in parts:
        lower = f"{writer.size(start)} <= " if start else ""
        with writer.scope(f"if {lower}item < {writer.size(start + count)}"):
            body(writer.variable(writer.fresh("item"), count, "item" + (f" - {writer.size(start)}" if start else "")))
        start += count
    return writer.finish(style, blocks)


def _write_elements(nest: Nest, target: Target) -> Code:
    """Neighbouring threads take neighbouring vectors."""
    writer, size = ThreadWriter(target, THREADS), trips(nest.loops)
    is_long_run = len(nest.loops) == 1 and size_hint(size) >= WORTH_A_TAIL
    lanes = widest(nest.stores, nest.loops[0]) if is_long_run else lanes_along(nest.stores, nest.loops)

    def part(lanes: int, start: int) -> Callable[[Index], None]:
        lane = writer.lane("lane", lanes)
        return lambda item: writer.emit(substitute(nest.stores, positions(nest.loops, item + start, lane)))

    whole, rest = divmod(size, lanes)
    return _each_thread(writer, "elements", (whole, part(lanes, 0)), *([(rest, part(1, size - rest))] if rest else []))


def _tile_transposed_load(nest: Nest) -> Nest:
    """Where a load runs along another loop than the stores do, a warp takes a patch of both: no sector is wasted."""
    for each in walk(nest.stores):
        along = [var for var in nest.loops[:-1] if each.op == "load" and each.index.stride(var) == 1]
        if along and 1 < each.index.distance(last := nest.loops[-1]) < math.inf:
            run = math.gcd(content(last.extent), 16) if divides(4, last.extent) else last.extent
            outer, inner = Var(f"{last.name}a", last.extent // run), Var(f"{last.name}b", run)
            others = [var for var in (*nest.loops[:-1], outer) if var != along[0] and var.extent != 1]
            stores = substitute(nest.stores, {last: index_of(outer) * run + index_of(inner)})
            return Nest((*others, along[0], inner), tuple(stores))
    return nest


def _plan_teams(
    nest: Nest, outer: Sequence[Var], inner: Sequence[Var], reductions: list[Scalar]
) -> tuple[int, int, int]:
    """The lanes along the rows' innermost loop, the rows side by side in a warp, and the threads for each row."""
    longest = max(
        (each for each in reductions if each.vars <= set(outer)), key=lambda r: typical_trips(r.over), default=None
    )
    loops, load = (in_memory_order(longest), main_load(longest.args[0])) if longest else ([], Index())
    rows = typical_trips(outer)
    length = max(typical_trips(nest.loops) // rows, typical_trips(loops))
    along = loops
    if longest and inner and typical_trips(load.vars) < typical_trips(nest.loops):  # as for a sum over a one-hot mask
        load, along = nest.stores[0].index, inner
    across = not longest or (bool(outer) and load.distance(outer[-1]) < load.distance(along[-1]))
    if longest and not across and length >= WARP:
        vectors = -(-length // lanes_along(longest.args, loops))
        team = power_of_two(max(8, -(-vectors // UNROLLED_STEPS)))
        while team < vectors and rows * team < BUSY_THREADS // 2:
            team *= 2
        return 1, 1, min(team, LARGEST_TEAM)
    lanes = lanes_along(nest.stores, outer) if across and rows >= BUSY_THREADS // 4 else 1
    width, team = min(WARP, power_of_two(rows // lanes)), 1
    while rows // lanes * team < BUSY_THREADS and 8 * team <= length and width * team < LARGEST_TEAM:
        team *= 2
    return lanes, width, team


def _write_teams(nest: Nest, reductions: list[Scalar], target: Target) -> Code:
    """A row is a step of the loops that all reductions depend on. Its team shares them, and the loops inside."""
    outer = [var for var in nest.loops if all(var in each.vars for each in reductions)]
    inner = [var for var in nest.loops if var not in outer]
    lanes, width, team = _plan_teams(nest, outer, inner, reductions)
    writer = ThreadWriter(target, max(THREADS, team * width))
    count, per_block = trips(outer) // lanes, writer.threads // team
    blocks, thread = -(-count // per_block), writer.thread
    slot = writer.index(thread // (team * width) * width + thread % width)
    row = writer.variable("row", blocks * per_block, f"block_number() * {per_block} + {slot}")
    if team > 1:
        writer.member = writer.variable("member", team, writer.index(thread // width % team))
    place, live = clamped(row, count)
    side = writer.lane("side", lanes)
    writer.team, writer.width, writer.team_vars = team, width, row.vars | {side}
    stores = substitute(nest.stores, positions(outer, place, side))
    of_rows = [each for each in stores if each.vars.isdisjoint(inner)]
    rest = [each for each in stores if each not in of_rows]
    writer.emit(masked(of_rows, both(live, scalar.inside([writer.member], [1]))) + masked(rest, live))
    inner_lanes = 1 if lanes > 1 else lanes_along(rest, inner)

    def write_step(step: Index) -> None:
        values, mask = writer.share(inner, inner_lanes, step, team)
        writer.emit(masked(substitute(rest, values), both(live, mask)))

    if rest:
        writer.repeat(-(-trips(inner) // (inner_lanes * team)), team, write_step)
    return writer.finish("teams" if team > 1 else "elements", blocks)


def _write_scan(nest: ScanNest, target: Target) -> Code:
    """One thread for each line. A pass has cut long lines into many short ones."""
    writer, (*lines, along) = ThreadWriter(target, THREADS), nest.loops

    def walk_line(item: Index) -> None:
        with writer.loop("step", along.extent) as step:
            writer.emit(substitute(nest.stores, positions(lines, item, Var("lane1", 1)) | {along: step}))

    return _each_thread(writer, "scan", (trips(lines), walk_line))


def _write_scatter(nest: ScatterNest, target: Target) -> Code:
    writer, (updates, *inner), (store,) = ThreadWriter(target, THREADS), nest.loops, nest.stores
    (value,), single = store.args, Var("lane1", 1)
    combines = value.op in ("add", "maximum") and value.args[0].op == "load" and value.args[0].detail == store.detail
    has_rows = minimum(nest.rows, 1)  # a bad index is raised later, and an empty axis has nowhere to clamp it to
    has_atomic = value.dtype.itemsize >= 4 and (value.op == "add" or value.dtype.kind == "i")

    def apply_atomically(item: Index) -> None:
        update, place = substitute([value.args[1], value.args[0]], positions(nest.loops, item, single))
        writer.emit([update, *place.inputs()])
        writer.line(f"atomic_{value.op}({writer.written(store)}, {writer.index(place.index)}, {writer.names[update]})")

    if combines and has_atomic and not target.in_order(updates.extent):
        return _each_thread(writer, "atomic", (trips(nest.loops) * has_rows, apply_atomically))

    def apply_at_once(item: Index) -> None:
        writer.emit(substitute([store], positions(nest.loops, item, single)))

    if not combines and not target.in_order(updates.extent):  # a pass has made the updates for one row equal
        return _each_thread(writer, "elements", (trips(nest.loops) * has_rows, apply_at_once))

    # Each thread owns some columns of some rows, and walks all the updates.
    lane = writer.lane("lane", lanes_along(nest.stores, inner))
    columns = trips(inner) // lane.extent
    owners = max(1, min(size_hint(nest.rows), size_hint(updates.extent), BUSY_THREADS // size_hint(columns)))

    def apply_in_order(item: Index) -> None:
        with writer.loop("update", updates.extent) as update:
            own, row = substitute(nest.roots, positions(inner, item % columns, lane) | {updates: update})
            writer.emit([row])
            with writer.scope(f"if first({writer.names[row]}) % {owners} == {writer.index(item // columns)}"):
                writer.emit([own])

    return _each_thread(writer, "rows", (owners * columns * has_rows, apply_in_order))
