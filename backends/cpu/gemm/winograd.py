"""Writes the kernel of a 3x3 convolution that takes 16 multiplications for 2x2 results, rather than 36.

This is Winograd's F(2x2, 3x3). A row of the product is a patch of 4x4 pixels. A block of patches is transformed into
the thread's workspace, meets each panel in 16 products, and is transformed back, all within the core's own cache.

No pixel reaches a result outside its own windows, and the transforms only add and subtract. But that can turn an
infinity into NaN, so results that are not finite are computed again, directly.
"""

from ....ir.index import Index, Var, index_of, trips, unflatten
from ....ir.sizes import Size, size_hint
from ...codegen.nests import Patches, ProductNest
from ...codegen.writer import type_name
from ..codegen.code import Code
from ..codegen.loop_writer import Pointer
from ..runtime.pool import WORKSPACE_BYTES
from ..target import CACHE_LINE, MAX_TILE_ROWS, Target
from .panels import PanelWriter

BLOCK_TILES = 10
POSITIONS = 16  # in a patch


def write_winograd(nest: ProductNest, target: Target) -> Code | None:
    """None if the nest has no such product, or its operands do not lie as the kernel needs them."""
    product = nest.product
    if not isinstance(patches := product.loads, Patches):
        return None
    pixel, weights = patches.pixel, (patches.weight, product.factors[1])
    if any(each.op != "load" or each.args for each in (pixel, *weights)):
        return None
    strides = [pixel.index.stride(var) for var in pixel.vars] + [patches.weight.index.stride(patches.channel)]
    row_bytes = POSITIONS * (patches.channel.extent + product.panel + CACHE_LINE) * pixel.dtype.itemsize
    tiles = min(BLOCK_TILES, WORKSPACE_BYTES // (row_bytes * MAX_TILE_ROWS))
    if None in strides or not tiles or not all(product.is_packed(each) and product.is_padded(each) for each in weights):
        return None
    return _WinogradWriter(nest, patches, tiles, target).write()


class _WinogradWriter(PanelWriter):
    def __init__(self, nest: ProductNest, patches: Patches, most_tiles: int, target: Target) -> None:
        product = nest.product
        self.stores, self.patches, self.channels = nest.stores, patches, patches.channel.extent
        *self.images, self.down, self.across = (var for var in nest.loops if var != product.column)
        self.counts = [*(var.extent for var in self.images), -(-self.down.extent // 2), -(-self.across.extent // 2)]
        self.row = Var("row", trips(self.images) * self.counts[-2] * self.counts[-1])
        super().__init__(product, self.row.extent, most_tiles, target)
        # The 16 parts of a patch lie a line further apart than they need to, or they would share one set of the cache.
        line = CACHE_LINE // self.dtype.itemsize
        self.pitch = self.channels + -self.channels % line
        self.part, self.sums_part = (self.most_rows * width + line for width in (self.pitch, product.panel))
        self.corners = self.scratch(self.dtype, 4 * product.panel, "corners")

    def write(self) -> Code:
        self.prologue += [
            f"patches = {type_name(self.dtype)}_at(workspace)",
            f"sums = advance(patches, {POSITIONS * self.part})",
            "held_top, held_bottom = 0, 0",
        ]
        self.workspace = POSITIONS * (self.part + self.sums_part) * self.dtype.itemsize
        steps = POSITIONS * self.row.extent * self.channels * self.product.column.extent
        return self.write_tasks("winograd", [], self._task, steps)

    def _task(self) -> None:
        with self.scope("if top != held_top or bottom != held_bottom"):
            self.line("held_top, held_bottom = top, bottom")
            with self.scope(f"for r in range(tiles * {self.height})"):
                self.line(f"store({self.starts}, r, 1, smaller(r, bottom - 1 - top) * {self.pitch})")
            with self.scope("for row in range(top, bottom)"):
                self._transform()
        with self.scope(f"for position in range({POSITIONS})"):
            self._multiply()
        with self.scope("for row in range(top, bottom)"):
            self._finish()

    def _pixel(self, row: Index) -> tuple[Index, Index, Index]:
        """Where a patch starts: in memory, and in the image."""
        *image, down, across = unflatten(row, self.counts)
        y, x = (index * 2 - before for index, before in zip((down, across), self.patches.padding, strict=True))
        values = dict(zip((*self.images, *self.patches.place), (*image, y, x), strict=True))
        return self.patches.pixel.index.substitute(values | {self.patches.channel: Index()}), y, x

    def _transform(self) -> None:
        pixel, (start, y, x) = self.patches.pixel, self._pixel(index_of(self.row))
        down, across, stride = (pixel.index.stride(var) or 0 for var in (*self.patches.place, self.patches.channel))
        call = self.call(
            "transform_patch",
            patch=Pointer(f"advance(patches, (row - top) * {self.pitch})", self.dtype),
            part=self.part,
            image=Pointer(f"advance({self.buffer(pixel)}, {self.index(start)})", self.dtype),
            top=self.index(y),
            height=self.size(self.patches.place[0].extent),
            down=self._built_in(down),
            left=self.index(x),
            width=self.size(self.patches.place[1].extent),
            across=self._built_in(across),
            channels=self.channels,
            stride=self._built_in(stride),
            lanes=min(self.channels, self.register_lanes),
            is_contiguous=int(stride == 1),
        )
        self.line(call)

    def _built_in(self, size: int) -> int | str:
        return self.size(size) if isinstance(size, Size) else size

    def _name_result(self) -> None:
        """Gives the nest's variables their values at one `corner` of the patch's results."""
        *image, down, across = map(self.index, unflatten(index_of(self.row), self.counts))
        values = *image, f"({down}) * 2 + (corner >> 1)", f"({across}) * 2 + (corner & 1)"
        for var, value in zip((*self.images, self.down, self.across), values, strict=True):
            self.line(f"{var.name} = {value}")

    def _multiply(self) -> None:
        """Each of the 16 products fetches its part of what the epilogue wants, and of the next block's pixels."""
        count = -(-self.most_rows // 4)
        if listing := self.list_lines(self.stores, [self.down], index_of(Var("last", count + 1)), count):
            with self.scope(f"for last in range({count})"):
                self.line(f"result = (position + 1) * {count} - 1 - last")
                self.line("row, corner = smaller(top + (result >> 2), bottom - 1), result & 3")
                self._name_result()
                for line in listing:
                    self.line(line)
            self.line(f"store({self.lines_ahead}, 0, 1, {count * self.lines_for_a_row})")
        weight, channel = self.patches.weight, self.patches.channel
        first_column = index_of(self.panel) * self.product.panel
        start = weight.index.substitute({self.product.column: first_column, channel: Index()})
        panel = f"advance({self.buffer(weight)}, {self.index(start)})"
        steps = [(self.channels, 1, weight.index.stride(channel))]
        sums, patches = f"advance(sums, position * {self.sums_part})", f"advance(patches, position * {self.part})"
        a, b = Pointer(patches, self.dtype), Pointer(panel, self.dtype)
        self.multiply(sums, a, b, self.product.panel, steps, self._next_block(), self.lines_for_a_row / 4)

    def _next_block(self) -> tuple[str, int]:
        pixel, (y, x) = self.patches.pixel, self.patches.place
        if self.block.extent == 1 or pixel.index.stride(x) != self.channels or isinstance(self.panel.extent, Size):
            return "0", 0
        start, _, left = self._pixel((index_of(self.block) + 1) * (self.tiles * self.height))
        # A patch's upper half has been read already, and each patch brings four new pixels.
        start += (left + 2 * self.patches.padding[1]) * self.channels + 2 * (pixel.index.stride(y) or 0)
        done = f"((panel * {POSITIONS} + position) * {self.size(self.tiles)} + skipped)"
        at = f"{self.index(start)} + {done} * {self.height * self.channels} // {4 * self.panel.extent}"
        return f"address_of({self.buffer(pixel)}, {at})", -(-self.height // size_hint(self.panel.extent))

    def _finish(self) -> None:
        width, lanes = self.product.panel, self.target.lanes(self.dtype)
        corners, sums = (Pointer(text, self.dtype) for text in (self.corners, f"advance(sums, (row - top) * {width})"))
        call = self.call("transform_sums", corners=corners, sums=sums, part=self.sums_part, width=width, lanes=lanes)
        self.line(f"is_finite = {call}")
        corner = index_of(Var("corner", 4)) * width
        named = dict.fromkeys([*corner.vars, *self.images, self.down, self.across], 1)
        with self.scope("for corner in range(4)", named):
            self._name_result()
            inside = (f"{var.name} < {self.size(var.extent)}" for var in (self.down, self.across))
            with self.scope(f"if {' and '.join(inside)}"):
                self.direct_sum_unless_finite(self.corners, corner)
                self.by_width(lambda column, width: self.epilogue(self.stores, column, width, self.corners, corner))
