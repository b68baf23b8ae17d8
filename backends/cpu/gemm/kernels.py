"""Writes matmul and convolution kernels: register tiles for the sums, then the epilogue on each of their rows.

Both are one case. The first factor is read through any strides, a number at a time; the second comes in packed
panels. The loops that only the first factor depends on, flattened, are the rows.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from ....ir.index import LARGE, Index, Var, index_of, trips, typical_trips, unflatten
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import Size, size_hint, symbols_in
from ....ir.types import BF16, HALVES
from ...codegen.nests import Product, ProductNest
from ...codegen.writer import type_name
from ..codegen.code import Code
from ..codegen.loop_writer import Pointer
from ..runtime.pool import WORKSPACE_BYTES
from ..target import MAX_TILE_ROWS, Target
from .panels import PanelWriter
from .planes import TurnedEpilogue, contiguous_loops, prefers_rows

BLOCK_TILES = 16  # enough work on a slab to fetch the next one meanwhile
SHALLOW = 1024  # in a deeper sum, the epilogue's waiting for memory hardly counts
SHORTEST_PLANE, FEWEST_PLANES, FAR_BYTES = 48, 32, 2048
BYTES_IN_A_STEP = 8  # that memory delivers in the time of one instruction, at best


def write_product(nest: ProductNest, target: Target) -> Code | None:
    """None if the factors are not plain loads."""
    return _PlainWriter(nest, target).write() if _fits_a_tile(nest.product, target) else None


def _by_memory(loops: Iterable[Var], factor: Scalar) -> list[Var]:
    """The outermost first. One that has no fixed stride keeps all in their order."""
    strides = {var: factor.index.stride(var) for var in loops}
    if not all(strides.values()):
        return list(strides)
    return sorted(strides, key=lambda var: -abs(size_hint(strides[var] or 0, LARGE)))


def _plane(nest: ProductNest, a: Scalar, rows: list[Var]) -> tuple[list[Var], bool]:
    """The loops that one block of rows may span, and whether the epilogue goes along them."""
    product, plane = nest.product, contiguous_loops(nest.stores[0], rows)
    if typical_trips(plane) >= SHORTEST_PLANE and prefers_rows(nest.stores, product.total, plane[-1], product.column):
        return plane, True
    plane = contiguous_loops(a, rows)
    return plane if typical_trips(plane) >= SHORTEST_PLANE and _lies_in_planes(product, a) else rows, False


def _lies_in_planes(product: Product, a: Scalar) -> bool:
    """Whether the steps of the sum are so far apart that no cache fetches the next."""
    (step, *others), limit = product.total.over, WORKSPACE_BYTES // (16 * BLOCK_TILES * MAX_TILE_ROWS)
    is_apart = size_hint(a.index.stride(step) or 0) * a.dtype.itemsize >= FAR_BYTES
    return is_apart and not others and not isinstance(step.extent, Size) and FEWEST_PLANES <= step.extent <= limit


def _stored(factor: Scalar) -> Scalar:
    return factor.args[0] if factor.op == "cast" and factor.args[0].dtype in HALVES else factor


def _fits_a_tile(product: Product, target: Target) -> bool:
    a, b = map(_stored, product.factors)
    if any(factor.op != "load" or factor.args for factor in (a, b)) or product.column in a.vars:
        return False
    if None in [each.index.stride(var) for each in (a, b) for var in product.total.over]:
        return False
    if a.dtype not in HALVES:
        return product.is_packed(b)
    *others, pair = product.total.over
    is_paired = bool(others) and pair.extent == 2 and a.index.stride(pair) == b.index.stride(pair) == 1
    return target.has_bfloat16_dots and a.dtype == b.dtype == BF16 and is_paired and product.is_packed(b, 2)


class ProductWriter(PanelWriter):
    """A subclass multiplies. `a` and `b` are its loads from the two factors, which tell the rows from the batch."""

    def __init__(self, nest: ProductNest, a: Scalar, b: Scalar, target: Target, tallest: int = 0) -> None:
        self.batch = [var for var in nest.loops if var in b.vars and var != nest.product.column]
        row_loops = _by_memory([var for var in nest.loops if var not in b.vars], a)
        plane, is_turned = _plane(nest, a, row_loops)
        self.batch += [var for var in row_loops if var not in plane]
        row_loops = plane
        self.row = Var("row", trips(row_loops))
        position = unflatten(index_of(self.row), [var.extent for var in row_loops])
        self.by_row = dict(zip(row_loops, position, strict=True))
        nest = nest.substitute(self.by_row)
        self.stores, (self.a, self.b) = nest.stores, substitute([a, b], self.by_row)
        self.depth = trips(nest.product.total.over)
        super().__init__(nest.product, self.row.extent, BLOCK_TILES, target, tallest)
        self.sums = self.scratch(self.dtype, self.most_rows * self.product.panel, "sums")
        self.top, self.turned = Var("top", self.row.extent), None
        if is_turned:
            total = self.product.total
            *stores, total = substitute([*self.stores, total], {self.product.column: self.column})
            self.turned = TurnedEpilogue(self, stores, total, self.row, self.lane, self.most_rows)

    @abstractmethod
    def multiply_panel(self, column: Index, width: int) -> None:
        """Fill `sums` for the task's rows, and for that many columns."""

    @abstractmethod
    def note_row(self) -> None:
        """Note where the first factor has `row`, which is number `r` of the task's."""

    def write(self) -> Code:
        """With few rows, the time goes into fetching the second factor, which threads do faster together.

        For a small model it does not: to wake a thread takes longer than the whole call.
        """
        matrices = trips([*self.batch, self.product.column]) * self.depth
        steps = matrices * self.row.extent
        if self.product.streamed:
            steps += matrices * self.b.dtype.itemsize * self.target.lanes(self.dtype) // BYTES_IN_A_STEP
        return self.write_tasks("panels", self.batch, self._task, steps)

    def _task(self) -> None:
        listing, last = [], Var("last", self.most_rows + 1)
        if self.turned:
            self.lines_ahead, count = self.turned.list_lines(self.top)
            self.lines_for_a_row = -(-count // self.most_rows)
        elif size_hint(self.depth) <= SHALLOW:
            listing = self.list_lines(self.stores, [self.row], index_of(last), self.most_rows)
        with self.scope(f"for r in range(tiles * {self.height})"):
            self.line("row = smaller(top + r, bottom - 1)")  # spare rows repeat the last
            self.note_row()
            for line in listing and ["last = bottom - 1 - row", *listing]:
                self.line(line)
        if listing:
            self.line(f"store({self.lines_ahead}, 0, 1, (bottom - top) * {self.lines_for_a_row})")
        # Packing has padded the last panel, so that whole registers can be read from it.
        lanes, rest = self.target.lanes(self.dtype), self.product.column.extent % self.product.panel
        is_padded = self.product.is_padded(self.b)
        if alike := isinstance(rest, Size) or (is_padded and -rest % self.product.panel < lanes):
            self.multiply_panel(self.column, self.product.panel)

        def rest_of_task(first_column: Index, width: int) -> None:
            padded = width + -width % lanes if is_padded else width
            pitch = self.product.panel if alike else min(self.product.panel, padded)
            if not alike:
                self.multiply_panel(first_column + index_of(self.lane), pitch)
            if self.turned and not pitch % lanes:
                self.turned.write(self.sums, pitch, "top", "bottom", self.size(width))
                return
            with self.scope("for row in range(top, bottom)", {self.row: 1, self.top: 1}):
                row = (index_of(self.row) - index_of(self.top)) * pitch
                self.epilogue(self.stores, first_column, width, self.sums, row)

        self.by_width(rest_of_task)

    def at_start(self, load: Scalar) -> Index:
        """Where it reads in the sum's first step."""
        return load.index.substitute({var: Index() for var in load.vars if var.depth})

    def panel_of(self, load: Scalar, column: Index) -> Pointer:
        start = self.at_start(load).substitute({self.product.column: column}).substitute({self.lane: Index()})
        return Pointer(f"advance({self.buffer(load)}, {self.index(start)})", load.dtype)

    def next_block(self) -> tuple[str, int]:
        """Where rows follow each other in memory, each task fetches its part of the next block's."""
        is_dense = self.a.index.stride(self.row) == self.depth and not isinstance(self.depth, Size)
        if not is_dense or self.block.extent == 1:
            return "0", 0
        start = self.at_start(self.a).substitute({self.row: (index_of(self.block) + 1) * (self.tiles * self.height)})
        done = f"(panel * {self.size(self.tiles)} + skipped) * {self.height * self.depth}"
        at = f"{self.index(start)} + {done} // {self.size(self.panel.extent)}"
        pace = -(-self.height * self.a.dtype.itemsize // size_hint(self.panel.extent))
        return f"address_of({self.buffer(self.a)}, {at})", pace


class _PlainWriter(ProductWriter):
    def __init__(self, nest: ProductNest, target: Target) -> None:
        a, b = map(_stored, nest.product.factors)
        super().__init__(nest, a, b, target)
        self.copied_rows = 0
        if self.a.index.stride(self.row) == 1 and _lies_in_planes(self.product, self.a) and not symbols_in(self.rows):
            self.copied_rows = min(self.most_rows, self.rows)

    def _task(self) -> None:
        if self.copied_rows:
            self._copy_block()
        super()._task()

    def _copy_block(self) -> None:
        """Its piece of each plane goes into the workspace, once for all panels."""
        (step,), count = self.product.total.over, self.copied_rows
        self.prologue += [f"copied = {type_name(self.a.dtype)}_at(workspace)", "held = -1"]
        self.workspace = step.extent * count * self.a.dtype.itemsize
        self.line(f"first_row = smaller(block * {self.most_rows}, {self.rows - count})")
        with self.scope(f"if held != task // {self.size(self.panel.extent)}"):
            self.line(f"held, row = task // {self.size(self.panel.extent)}, first_row")
            with self.scope(f"for {step.name} in range({step.extent})"):
                piece = f"load({self.buffer(self.a)}, {self.index(self.a.index)}, {count})"
                self.line(f"store(copied, {step.name} * {count}, {count}, {piece})")

    def note_row(self) -> None:
        start = "row - first_row" if self.copied_rows else self.index(self.at_start(self.a))
        self.line(f"store({self.starts}, r, 1, {start})")

    def multiply_panel(self, column: Index, width: int) -> None:
        (b,), in_pairs = substitute([self.b], {self.product.column: column}), self.a.dtype == BF16
        steps: list[tuple[Any, Any, Any]] = []
        # Packing has chosen the order of the sum. A pair is one step.
        for var in _by_memory(self.product.total.over[: -1 if in_pairs else None], b):
            extent, *strides = var.extent, self.copied_rows or self.a.index.stride(var), b.index.stride(var)
            if steps and steps[-1][1:] == tuple((stride or 0) * extent for stride in strides):
                extent *= steps.pop()[0]
            steps.append((extent, strides[0], strides[1]))
        panel, rows = (
            self.panel_of(self.b, column),
            Pointer("copied" if self.copied_rows else self.buffer(self.a), self.a.dtype),
        )
        ahead, pace = self.next_block()
        self.multiply(self.sums, rows, panel, width, steps, (ahead, pace * (1 + in_pairs)), self.lines_for_a_row)
