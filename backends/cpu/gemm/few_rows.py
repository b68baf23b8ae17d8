"""Writes the kernels for a few rows times a wide matrix that is not packed.

A register tile would go down the matrix's columns, and take a few bytes from each page. These read the matrix once, in
its order in memory: by bands of its rows, or if it is transposed, by dot products with its columns.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips, unflatten
from ....ir.scalar import Scalar, substitute, walk
from ....ir.sizes import Size, at_most, size_hint
from ....passes.lowering.few_rows import MOST_DOTS, MOST_ROWS, WIDE
from ...codegen.nests import ProductNest
from ...codegen.writer import type_name
from ..codegen.code import Code, finish
from ..codegen.loop_writer import LoopWriter, widths
from ..target import Target

BAND = 8  # rows of the matrix that are read side by side
AHEAD = 2048  # bytes
SUMS_BYTES = 1 << 16
LONG_RUN = 1024  # columns, below which a share is too narrow for the CPU to fetch ahead


def write_few_rows(nest: ProductNest, target: Target) -> Code | None:
    """None unless the matrix is one wide panel."""
    product = nest.product
    a, b = product.factors
    is_one_panel = WIDE <= product.panel == size_hint(product.column.extent)
    if not is_one_panel or product.column in a.vars or len(product.total.over) != 1:
        return None
    row_loops = [var for var in nest.loops if var not in b.vars and var != product.column]
    while not at_most(trips(row_loops), MOST_ROWS):  # the matrix has turned out to be broadcast
        row_loops.pop(0)
    row = Var("row", trips(row_loops))
    position = unflatten(index_of(row), [var.extent for var in row_loops])
    batch = [var for var in nest.loops if var not in row_loops and var != product.column]
    nest = nest.substitute(dict(zip(row_loops, position, strict=True)))
    is_transposed = any(each.index.stride(product.total.over[0]) == 1 for each in walk([b]))
    if is_transposed and not isinstance(row.extent, Size) and row.extent <= MOST_DOTS:
        return _write_dots(nest, batch, row, target)
    return _BandWriter(nest, batch, row, target).write()


class _BandWriter(LoopWriter):
    """A task is one vector of columns. Those that come in one range are a strip, whose sums stay in a near cache."""

    def __init__(self, nest: ProductNest, batch: list[Var], row: Var, target: Target) -> None:
        super().__init__(target)
        self.nest_, self.batch, self.row = nest, batch, row
        self.total, self.column, (self.depth,) = nest.product.total, nest.product.column, nest.product.total.over
        self.width = target.lanes(self.total.dtype) * target.registers // 16
        rows = next(count for count in range(1, MOST_ROWS + 1) if at_most(row.extent, count))
        # An odd count spreads the rows over the sets of the cache.
        self.vectors = SUMS_BYTES // (rows * self.width * self.total.dtype.itemsize) | 1
        self.sums = self.scratch(self.total.dtype, rows * self.vectors * self.width, "sums")
        self.left = Var("left", self.column.extent)
        self.place = index_of(row) * (self.vectors * self.width) + index_of(self.column) - index_of(self.left)

    def write(self) -> Code:
        count = -(-self.column.extent // self.width)
        matrix = Var("matrix", trips(self.batch))
        self.line("task = begin")
        with self.scope("while task < end", dict.fromkeys([*self.batch, self.left], 1)):
            self.line(f"matrix, vector = task // {self.size(count)}, task % {self.size(count)}")
            for var, index in zip(self.batch, unflatten(index_of(matrix), [v.extent for v in self.batch]), strict=True):
                self.line(f"{var.name} = {self.index(index)}")
            self.line(f"taken = smaller(smaller(end - task, {self.size(count)} - vector), {self.vectors})")
            self.line(f"left, task = vector * {self.width}, task + taken")
            self.line(f"right = smaller(left + taken * {self.width}, {self.size(self.column.extent)})")
            self._strip()
        cost = trips([*self.batch, self.row, self.depth]) * count
        shares = matrix.extent * max(1, size_hint(self.column.extent) // LONG_RUN)
        return finish(self, "bands", matrix.extent * count, cost, shares)

    def _strip(self) -> None:
        dtype, depth = self.total.dtype, self.depth.extent
        with self.scope(
            f"for place in range(0, {self.size(self.row.extent * self.vectors * self.width)}, {self.width})"
        ):
            self.line(f"store({self.sums}, place, {self.width}, {type_name(dtype)}(0))")
        band, rest = Var("band", depth // BAND), Var("rest", depth % BAND)
        for var, start, count in [
            (band, index_of(band) * BAND, BAND),
            (rest, index_of(rest) + depth // BAND * BAND, 1),
        ]:
            if var.extent:
                with self.scope(f"for {var.name} in range({self.size(var.extent)})", {var: 1}):
                    for _ in self._columns():
                        self._add_band([start + step for step in range(count)])
        total = scalar.make("tile", dtype, index=self.place)
        stores = substitute(self.nest_.stores, {}, {self.total: total})
        with self.scope(f"for row in range({self.size(self.row.extent)})", {self.row: 1}):
            for lanes in self._columns():
                self.names[total] = self.assign(f"load({self.sums}, {self.index(self.place)}, {lanes})")
                self.nest([], None, 1, stores)

    def _columns(self) -> Iterator[int]:
        """Opens the loop over a strip's whole vectors, and then that over the columns which are left."""
        name, wholes = self.column.name, f"right - (right - left) % {self.width}"
        with self.scope(f"for {name} in range(left, {wholes}, {self.width})", {self.column: self.width}):
            yield self.width
        if rest := self.column.extent % self.width:
            lanes = 1 if isinstance(rest, Size) else rest
            with self.scope(f"for {name} in range({wholes}, right, {lanes})", {self.column: lanes}):
                yield lanes

    def _add_band(self, steps: list[Index]) -> None:
        pairs = [substitute(self.nest_.product.factors, {self.depth: step}) for step in steps]
        pitch = {each.detail: each.index.stride(self.depth) or 0 for each in walk(self.nest_.product.factors[1:])}
        _fetch(self, [b for _, b in pairs], self.column, lambda load: BAND * pitch[load.detail])
        self.emit([b for _, b in pairs])
        with self.scope(f"for row in range({self.size(self.row.extent)})", {self.row: 1}):
            place = f"{self.sums}, {self.index(self.place)}, {self.lanes[self.column]}"
            self.line(f"{(total := self.fresh('total'))} = load({place})")
            for a, b in pairs:
                self.emit([a])
                self.line(f"{total} = fma({self.names[a]}, {self.names[b]}, {total})")
            self.line(f"store({place}, {total})")


def _write_dots(nest: ProductNest, batch: list[Var], row: Var, target: Target) -> Code:
    """A task is one column. Each vector of it meets all rows, whose sums stay in registers."""
    writer, total, (depth,) = LoopWriter(target), nest.product.total, nest.product.total.over
    (a, b), sums = nest.product.factors, writer.scratch(total.dtype, row.extent, "sums")
    factors = [substitute([a], {row: Index(number)})[0] for number in range(row.extent)]
    lanes = 2 * target.lanes(total.dtype)
    _fetch(writer, [b], depth, lambda load: AHEAD // load.dtype.itemsize)

    def column() -> None:
        zero = f"{type_name(total.dtype)}(0)"
        totals = {
            width: [writer.assign(f"splat({zero}, {width})", "total") for _ in factors]
            for width in widths(depth.extent, lanes)
        }

        def step() -> None:
            writer.emit([b, *factors])
            for name, factor in zip(totals[writer.lanes[depth]], factors, strict=True):
                writer.line(f"{name} = fma({writer.names[factor]}, {writer.names[b]}, {name})")

        writer.loop(depth, lanes, step)
        for number, names in enumerate(zip(*totals.values(), strict=True)):
            folded = reduce(lambda x, y: f"add({x}, {y})", [f"fold_add({name})" for name in names])
            writer.line(f"store({sums}, {number}, 1, {folded})")
        with writer.scope(f"for row in range({row.extent})", {row: 1}):
            writer.names[total] = writer.assign(f"load({sums}, row, 1)")
            writer.nest([], None, 1, nest.stores)

    tasks = writer.tasks([*batch, nest.product.column], None, 1, column)
    return finish(writer, "dots", tasks, tasks * row.extent * depth.extent // target.lanes(total.dtype))


def _fetch(writer: LoopWriter, factors: Sequence[Scalar], along: Var, distance: Callable[[Scalar], int]) -> None:
    for each in walk(factors):
        if each.op == "load" and each.index.stride(along) == 1:
            writer.fetched[each] = distance(each)
