"""Writes the CPU kernel for a loop nest."""

import math
from dataclasses import replace

from ....ir.index import Var, index_of, typical_trips
from ....ir.scalar import Scalar, walk
from ....ir.sizes import Size, at_most, size_hint
from ....ir.types import F32
from ...codegen.nests import (
    AttentionGradientNest,
    AttentionNest,
    GroupedNest,
    Nest,
    ProductNest,
    ScanNest,
    ScatterNest,
    SortNest,
)
from ..attention.gradient import write_attention_gradient
from ..attention.kernel import write_attention
from ..gemm.few_rows import write_few_rows
from ..gemm.kernels import write_product
from ..gemm.quantized import write_quantized
from ..gemm.small_groups import write_small_groups
from ..gemm.winograd import write_winograd
from ..gemm.winograd_gradient import write_winograd_gradient
from ..target import Target
from .code import Code, finish
from .loop_writer import LoopWriter
from .prefetch import plan_traffic
from .scans import write_scan
from .scatters import write_scatter
from .sorting import write_sort
from .transposing import write_tiles
from .vectorize import instructions, is_short, nest_vector, op_cost

ENOUGH_TASKS = 256
ROWS_AT_ONCE = 8
HOISTED_FROM = 64  # rows. Each share of the tasks computes what is hoisted anew

_PRODUCT_WRITERS = write_winograd, write_winograd_gradient, write_quantized, write_few_rows, write_product


def write_kernel(nest: Nest, target: Target) -> Code:
    writer = LoopWriter(target)
    match nest:
        case ScatterNest():
            return write_scatter(writer, nest)
        case ScanNest():
            return write_scan(writer, nest)
        case SortNest():
            return write_sort(writer, nest)
        case AttentionGradientNest():
            return write_attention_gradient(nest, target)
        case AttentionNest():
            return write_attention(nest, target) or _write_loops(writer, nest)
        case GroupedNest():
            return write_small_groups(nest, target) or _write_loops(writer, nest)
        case ProductNest():
            tiled = (write(nest, target) for write in _PRODUCT_WRITERS)
            return next(filter(None, tiled), None) or _write_loops(writer, nest)
    return _write_loops(writer, nest)


def _write_loops(writer: LoopWriter, nest: Nest) -> Code:
    vector = nest_vector(nest.stores, nest.loops, writer.register_lanes)
    cost = instructions(nest.stores, vector, writer.register_lanes)
    if tasks := write_tiles(writer, nest):
        return finish(writer, "tiles", tasks, cost)
    scalars = walk(nest.stores)
    reductions = [each for each in scalars if each.over]
    lanes = writer.register_lanes * _registers_in_a_vector(nest, vector, reductions, writer.target)
    if vector and not reductions:
        nest = _follow_long_rows(_follow_transposed_load(nest, vector), vector)
    elif vector and vector == nest.loops[-1]:
        nest = _share_row_loop(nest, vector, reductions)
        writer.plan_row_caches(nest.stores, vector)
    if vector:
        plan_traffic(writer, nest, vector, lanes)

    # Tasks take the outer loops, but stop at a reduction's, which they would otherwise repeat.
    depth = min((len(each.vars) for each in reductions), default=len(nest.loops))
    steps = [-(-size_hint(var.extent, 1) // (lanes if var == vector else 1)) for var in nest.loops]
    depth = next((n for n in range(depth) if math.prod(steps[:n]) >= ENOUGH_TASKS), depth)
    outer, inner = nest.loops[:depth], nest.loops[depth:]
    writer.emit([each for each in scalars if each.op == "const"])
    if vector and vector != nest.loops[0] and typical_trips(nest.loops) >= HOISTED_FROM * size_hint(vector.extent):
        writer.hoist_rows(nest.stores, vector, lanes)
    tasks = writer.tasks(outer, vector, lanes, lambda: writer.nest(inner, vector, lanes, nest.stores))
    if writer.streamed:
        writer.line("fence()")
    checks = any(each.op == "checked" for each in scalars)  # on one thread, so that the first fault is reported
    return finish(writer, "loops", tasks, 0 if checks else cost)


def _registers_in_a_vector(nest: Nest, vector: Var | None, reductions: list[Scalar], target: Target) -> int:
    if any(_divides_integers(each, vector) for each in walk(nest.stores)):
        return 1  # no instruction does that to a vector, and LLVM may take minutes over many lanes of it
    columns = [each for each in reductions if vector in each.vars]
    if vector is None or not columns:
        return 2
    # A reduction down the columns of a large matrix jumps between pages, so it takes a long run from each.
    large = size_hint(vector.extent) >= 512 and all(typical_trips(each.over) >= 256 for each in columns)
    if large and sum(map(op_cost, walk(nest.stores))) <= 16:
        return 16
    # The more totals, the fewer steps of the reduction's loops: as many as fit, in equal parts.
    needed, most = -(-size_hint(vector.extent) // target.lanes(F32)), max(4, target.registers // 4 // len(columns))
    return 4 if isinstance(vector.extent, Size) else -(-needed // -(-needed // most))


def _divides_integers(each: Scalar, vector: Var | None) -> bool:
    """Whether it does so by another divisor in each lane."""
    return each.op in ("div", "rem") and each.dtype.kind in "iu" and vector in each.args[1].vars


def _follow_transposed_load(nest: Nest, vector: Var) -> Nest:
    """Where a load is gathered across rows, go along those rows innermost, so that every line is used whole."""
    for each in walk(nest.stores):
        if each.op == "load" and (stride := each.index.stride(vector)) and not is_short(stride):
            for var in nest.loops:
                if each.index.stride(var) == 1:
                    return replace(nest, loops=(*(other for other in nest.loops if other != var), var))
    return nest


def _follow_long_rows(nest: Nest, vector: Var) -> Nest:
    """Where a panel takes a short piece from each long row, give a few rows to all panels before going on."""
    if len(nest.loops) < 3 or vector != nest.loops[-1] or isinstance(nest.loops[-2].extent, Size):
        return nest
    *outer, row, _ = nest.loops
    loads = [each for each in walk(nest.stores) if each.op == "load" and each.index.stride(vector) == 1]
    panels = [var for each in loads for var in outer if each.index.stride(var) == vector.extent and row in each.vars]
    if not panels or not at_most(vector.extent, 64):
        return nest
    count = max(n for n in range(1, ROWS_AT_ONCE + 1) if row.extent % n == 0)
    block, within = Var(f"{row.name}a", row.extent // count), Var(f"{row.name}b", count)
    nest = nest.substitute({row: index_of(block) * count + index_of(within)})
    inner = [var for var in (panels[0], within, vector) if var in nest.loops]
    return replace(nest, loops=(*(var for var in nest.loops if var not in inner), *inner))


def _share_row_loop(nest: Nest, vector: Var, reductions: list[Scalar]) -> Nest:
    """Let reductions along a row use the row's own variable, so that what they share with it can be seen."""
    for var in dict.fromkeys(each.over[0] for each in reductions if each.over[0].extent == vector.extent):
        if all(each.over == (var,) and vector not in each.vars for each in reductions if var in each.over):
            nest = nest.substitute({var: index_of(vector)})
    return nest
