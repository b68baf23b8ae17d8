"""Writes matmul and convolution kernels: a register tile for the sums, then the epilogue on each of its rows.

Both are one case. The first factor is read through any strides, a number at a time; the second comes in packed
panels. The loops that only the first factor depends on, flattened, are the rows.
"""

import math
from dataclasses import dataclass

from ...ir import scalar
from ...ir.index import Index, Var, index_of, trips, unflatten
from ...ir.scalar import Scalar, substitute
from ...ir.types import I64
from ..loops import Nest, Product
from .code import Code, finish
from .loop_writer import LoopWriter
from .target import Target

CACHED_BYTES = 1 << 18  # of a packed operand that stays in a core's own cache
ROW_BLOCK_BYTES = 1 << 21  # of the first factor, read again from the shared cache for each panel
FULL_SPEED_SUMS = 10  # independent totals that keep two FMA units busy


@dataclass(frozen=True)
class _Tiling:
    rows: int  # of one tile
    tiles: int  # in a block of rows, which meets every panel before the next block starts
    blocks: int
    prefetch: bool


def write_product(nest: Nest, target: Target) -> Code | None:
    """None if the nest has no product, or its factors are not plain loads."""
    product = nest.product
    if product is None or not _fits_a_tile(product):
        return None
    a, b = product.total.args[0].args
    batch = [var for var in nest.loops if var in b.vars and var != product.column]
    row_loops = [var for var in nest.loops if var not in b.vars]
    row = Var("row", trips(row_loops))
    nest = nest.substitute(dict(zip(row_loops, unflatten(index_of(row), [v.extent for v in row_loops]), strict=True)))
    assert nest.product
    tiling = _choose_tiling(product, row.extent, trips(batch), target)

    writer = LoopWriter(target)
    block, tile = Var("block", tiling.blocks), Var("tile", tiling.tiles)
    whole, rest = divmod(product.column.extent, product.panel)
    panel = Var("panel", whole + bool(rest))
    widths = (
        [(f"if panel < {whole}", product.panel), ("else", rest)] if whole and rest else [("", rest or product.panel)]
    )
    sums = writer.scratch(a.dtype, tiling.rows * product.panel, "sums")
    starts = writer.scratch(I64, tiling.rows, "starts")

    def body() -> None:
        writer.line(f"top = {writer.index((index_of(block) * tiling.tiles + index_of(tile)) * tiling.rows)}")
        with writer.scope(f"if top < {row.extent}" * (tiling.blocks > 1)):
            with writer.scope(f"for r in range({tiling.rows})", {row: 1}):
                writer.line(f"row = top + r if top + r < {row.extent} else top")  # spare rows repeat the first
                assert nest.product
                first = nest.product.total.args[0].args[0]
                writer.line(f"store({starts}, r, 1, {writer.index(_at_start(first, product))})")
            for header, width in widths:
                with writer.scope(header):
                    _write_tile(writer, nest, tiling, (row, panel, tile), width, sums, starts)

    tasks = writer.tasks([*batch, block, panel, tile], None, 1, body)
    steps = trips(batch) * row.extent * product.column.extent * trips(product.total.over)
    return finish(writer, "panels", tasks, steps / target.lanes(a.dtype))


def _in_panel(index: Index, product: Product, panel: Index, lane: Var) -> Index:
    return index.substitute({product.column: panel * product.panel + index_of(lane)})


def _fits_a_tile(product: Product) -> bool:
    factors = product.total.args[0].args
    if any(factor.op != "load" or factor.args for factor in factors) or product.column in factors[0].vars:
        return False
    lane = Var("lane", product.panel)
    contiguous = _in_panel(factors[1].index, product, index_of(Var("panel", 2)), lane).stride(lane) == 1
    return contiguous and all(factor.index.stride(var) is not None for factor in factors for var in product.total.over)


def _at_start(factor: Scalar, product: Product) -> Index:
    return factor.index.substitute(dict.fromkeys(product.total.over, Index()))


def _choose_tiling(product: Product, rows: int, batch: int, target: Target) -> _Tiling:
    a, _ = product.total.args[0].args
    vectors = -(-min(product.panel, product.column.extent) // target.lanes(a.dtype))

    def time(height: int) -> float:
        """Of a step through all tiles. Too few totals leave the units waiting, and each tile reloads the panel."""
        return -(-rows // height) * (max(height * vectors, FULL_SPEED_SUMS) + vectors / 4)

    height = min(range(1, target.tile_rows(a.dtype, product.panel) + 1), key=time)
    tiles = -(-rows // height)
    packed_bytes = trips(product.total.over) * product.column.extent * a.dtype.itemsize
    if packed_bytes <= CACHED_BYTES:
        return _Tiling(height, 1, tiles, prefetch=False)
    first_bytes = (a.index.high - a.index.low) * a.dtype.itemsize / batch
    blocks = max(1, min(math.ceil(first_bytes / ROW_BLOCK_BYTES), tiles // 8))
    return _Tiling(height, -(-tiles // blocks), blocks, prefetch=True)


def _write_tile(
    writer: LoopWriter, nest: Nest, tiling: _Tiling, loops: tuple[Var, Var, Var], width: int, sums: str, starts: str
) -> None:
    product, (row, panel, tile) = nest.product, loops
    assert product
    lane = Var("lane", width)
    whole = product.column.extent // product.panel
    number = index_of(Var(panel.name, whole)) if width == product.panel else Index(whole)
    column = {product.column: number * product.panel + index_of(lane)}
    a, b = product.total.args[0].args
    (b,) = substitute([b], column)
    steps = tuple((var.extent, a.index.stride(var), b.index.stride(var)) for var in product.total.over)
    b_start = _at_start(b, product).substitute({lane: Index()})

    # While the tiles of a block use one panel, each fetches its part of the next.
    depth = trips(product.total.over)
    pace = -(-product.panel // tiling.tiles) if tiling.prefetch else 0
    ahead = b_start + depth * product.panel + index_of(tile) * (depth * pace) if pace else Index()
    name = writer.fresh("multiply")
    shape = f"rows={tiling.rows}, width={width}, lanes={writer.target.lanes(a.dtype)}, steps={steps}, pace={pace}"
    writer.definitions.append(f"{name} = register_tile({shape})")
    arguments = [sums, writer.buffer(a), starts, writer.buffer(b), writer.index(b_start), writer.index(ahead)]
    writer.line(f"{name}({', '.join(arguments)})")

    total = scalar.make("tile", product.total.dtype, index=index_of(row) + index_of(lane))
    stores = substitute(nest.stores, column, {product.total: total})
    writer.line("lane = 0")
    bound = {lane: width, Var(panel.name, whole): 1, row: 1}
    bottom = f"top + {tiling.rows}"
    with writer.scope(f"for row in range(top, {bottom} if {bottom} < {row.extent} else {row.extent})", bound):
        writer.names[total] = writer.assign(f"load({sums}, (row - top) * {width}, {width})")
        writer.nest([], None, 1, stores)
