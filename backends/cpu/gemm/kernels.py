"""Writes matmul and convolution kernels: register tiles for the sums, then the epilogue on each of their rows.

Both are one case. The first factor is read through any strides, a number at a time; the second comes in packed
panels. The loops that only the first factor depends on, flattened, are the rows.
"""

from collections.abc import Iterable
from typing import Any

from ....ir.index import LARGE, Index, Var, index_of, trips, unflatten
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import Size, size_hint
from ...codegen.nests import Product, ProductNest
from ..codegen.code import Code
from ..target import Target
from .panels import PanelWriter

BLOCK_TILES = 16  # enough work on a slab to fetch the next one meanwhile
SHALLOW = 1024  # in a deeper sum, the epilogue's waiting for memory hardly counts


def write_product(nest: ProductNest, target: Target) -> Code | None:
    """None if the factors are not plain loads."""
    if not _fits_a_tile(nest.product):
        return None
    a, b = nest.product.factors
    batch = [var for var in nest.loops if var in b.vars and var != nest.product.column]
    row_loops = _by_memory([var for var in nest.loops if var not in b.vars], a)
    row = Var("row", trips(row_loops))
    position = unflatten(index_of(row), [var.extent for var in row_loops])
    return _ProductWriter(nest.substitute(dict(zip(row_loops, position, strict=True))), batch, row, target).write()


def _by_memory(loops: Iterable[Var], factor: Scalar) -> list[Var]:
    """The outermost first. One that has no fixed stride keeps all in their order."""
    strides = {var: factor.index.stride(var) for var in loops}
    if not all(strides.values()):
        return list(strides)
    return sorted(strides, key=lambda var: -abs(size_hint(strides[var] or 0, LARGE)))


def _fits_a_tile(product: Product) -> bool:
    a, b = product.factors
    if any(factor.op != "load" or factor.args for factor in (a, b)) or product.column in a.vars:
        return False
    strides = [each.index.stride(var) for each in (a, b) for var in product.total.over]
    return product.is_packed(b) and None not in strides


class _ProductWriter(PanelWriter):
    def __init__(self, nest: ProductNest, batch: list[Var], row: Var, target: Target) -> None:
        product = nest.product
        self.stores, self.batch, self.row, (self.a, self.b) = nest.stores, batch, row, product.factors
        self.depth = trips(product.total.over)
        super().__init__(product, row.extent, BLOCK_TILES, target)
        self.sums = self.scratch(self.dtype, self.most_rows * product.panel, "sums")
        self.top = Var("top", row.extent)

    def write(self) -> Code:
        steps = trips([*self.batch, self.row, self.product.column]) * self.depth
        return self.write_tasks("panels", self.batch, self._task, steps)

    def _task(self) -> None:
        listing, last = [], Var("last", self.most_rows + 1)
        if size_hint(self.depth) <= SHALLOW:
            listing = self.list_lines(self.stores, [self.row], index_of(last), self.most_rows)
        with self.scope(f"for r in range(tiles * {self.height})"):
            self.line("row = smaller(top + r, bottom - 1)")  # spare rows repeat the last
            self.line(f"store({self.starts}, r, 1, {self.index(self._at_start(self.a))})")
            for line in listing and ["last = bottom - 1 - row", *listing]:
                self.line(line)
        if listing:
            self.line(f"store({self.lines_ahead}, 0, 1, (bottom - top) * {self.lines_for_a_row})")
        # Packing has padded the last panel, so that whole registers can be read from it.
        lanes, rest = self.target.lanes(self.dtype), self.product.column.extent % self.product.panel
        is_padded = self.product.is_padded(self.b)
        if alike := isinstance(rest, Size) or (is_padded and -rest % self.product.panel < lanes):
            self._multiply(self.column, self.product.panel)

        def rest_of_task(first_column: Index, width: int) -> None:
            pitch = self.product.panel if alike else min(self.product.panel, width + -width % lanes * is_padded)
            if not alike:
                self._multiply(first_column + index_of(self.lane), pitch)
            with self.scope("for row in range(top, bottom)", {self.row: 1, self.top: 1}):
                row = (index_of(self.row) - index_of(self.top)) * pitch
                self.epilogue(self.stores, first_column, width, self.sums, row)

        self.by_width(rest_of_task)

    def _at_start(self, factor: Scalar) -> Index:
        return factor.index.substitute(dict.fromkeys(self.product.total.over, Index()))

    def _multiply(self, column: Index, width: int) -> None:
        (b,) = substitute([self.b], {self.product.column: column})
        steps: list[tuple[Any, Any, Any]] = []
        for var in _by_memory(self.product.total.over, b):  # packing has chosen the order of the sum
            extent, *strides = var.extent, self.a.index.stride(var), b.index.stride(var)
            if steps and steps[-1][1:] == tuple((stride or 0) * extent for stride in strides):
                extent *= steps.pop()[0]
            steps.append((extent, strides[0], strides[1]))
        panel = f"advance({self.buffer(b)}, {self.index(self._at_start(b).substitute({self.lane: Index()}))})"
        self.multiply(self.sums, self.buffer(self.a), panel, width, steps, self._next_block(), self.lines_for_a_row)

    def _next_block(self) -> tuple[str, int]:
        """Where rows follow each other in memory, each task fetches its part of the next block's."""
        is_dense = self.a.index.stride(self.row) == self.depth and not isinstance(self.depth, Size)
        if not is_dense or self.block.extent == 1:
            return "0", 0
        start = self._at_start(self.a).substitute({self.row: (index_of(self.block) + 1) * (self.tiles * self.height)})
        done = f"(panel * {self.size(self.tiles)} + skipped) * {self.height * self.depth}"
        at = f"{self.index(start)} + {done} // {self.size(self.panel.extent)}"
        pace = -(-self.height * self.dtype.itemsize // size_hint(self.panel.extent))
        return f"address_of({self.buffer(self.a)}, {at})", pace
