"""Writes the kernel of a 3x3 convolution's gradient for its weights, with 16 multiplications for a patch, not 36.

This is the transpose of `winograd`. A task has some channels and some filters, and one part of the batch. It transforms
a few patches of the input and of the gradient, adds their 16 products to its sums, and goes on to the next few. At the
end it transforms the sums to the 9 taps. Here too, results that are not finite are computed again, directly.
"""

from ....ir.index import Index, Var, index_of, unflatten
from ...codegen.nests import Images, PatchPairs, ProductNest
from ...codegen.writer import type_name
from ..codegen.code import Code, finish
from ..codegen.loop_writer import Pointer
from ..target import CACHE_LINE, Target
from .panels import PanelWriter
from .winograd import POSITIONS

# Of a task, and of the patches that it takes at once. With its sums, they fill a core's own cache.
MOST_CHANNELS, MOST_FILTERS = 64, 64
PATCH_BYTES = 1 << 18


def write_winograd_gradient(nest: ProductNest, target: Target) -> Code | None:
    """None if the nest has no such product, or its operands do not lie as the kernel needs them."""
    product = nest.product
    if not isinstance(pairs := product.loads, PatchPairs):
        return None
    if any(each.load.op != "load" or each.load.args or None in each.strides for each in (pairs.x, pairs.g)):
        return None
    return None if product.column.extent % product.panel else _GradientWriter(nest, pairs, target).write()


def _largest_factor(number: int, most: int) -> int:
    return max(factor for factor in range(1, max(most, 1) + 1) if number % factor == 0)


class _GradientWriter(PanelWriter):
    def __init__(self, nest: ProductNest, pairs: PatchPairs, target: Target) -> None:
        product = nest.product
        self.stores, self.pairs = nest.stores, pairs
        *self.parts, self.channel, self.down, self.across = (var for var in nest.loops if var != product.column)
        self.channels = _largest_factor(self.channel.extent, MOST_CHANNELS)
        super().__init__(product, self.channels, self.channels, target)
        self.panels = _largest_factor(self.panel.extent, MOST_FILTERS // product.panel)
        self.filters = self.panels * product.panel
        images, _, height, width = (var.extent for var in pairs.g.axes)
        self.counts = [images // (self.parts[0].extent if self.parts else 1), -(-height // 2), -(-width // 2)]
        self.patch = Var("patch", self.counts[0] * self.counts[1] * self.counts[2])
        most = PATCH_BYTES // (POSITIONS * (self.channels + self.filters) * self.dtype.itemsize)
        self.rounds = -(-self.patch.extent // most)
        self.depth = -(-self.patch.extent // self.rounds)
        # The 16 parts of each lie a line further apart than they need to, or they would share one set of the cache.
        sizes = self.depth * self.channels, self.depth * self.filters, self.most_rows * self.filters
        self.x_part, self.g_part, self.sums_part = (size + CACHE_LINE // self.dtype.itemsize for size in sizes)
        self.taps = self.scratch(self.dtype, 9 * product.panel, "taps")

    def write(self) -> Code:
        self.prologue += [
            f"pixels = {type_name(self.dtype)}_at(workspace)",
            f"gradients = advance(pixels, {POSITIONS * self.x_part})",
            f"sums = advance(gradients, {POSITIONS * self.g_part})",
        ]
        self.workspace = POSITIONS * (self.x_part + self.g_part + self.sums_part) * self.dtype.itemsize
        self.line(f"tiles = {self.tiles}")
        with self.scope(f"for r in range({self.most_rows})"):
            self.line(f"store({self.starts}, r, 1, smaller(r, {self.channels - 1}))")  # spare rows repeat the last
        blocks = Var("block", self.channel.extent // self.channels), Var("band", self.panel.extent // self.panels)
        tasks = self.tasks([*self.parts, *blocks], None, 1, self._task)
        steps = tasks * POSITIONS * self.patch.extent * self.channels * self.filters
        return finish(self, "winograd", tasks, steps // self.register_lanes)

    def _task(self) -> None:
        with self.scope(f"for done in range(0, {self.patch.extent}, {self.depth})"):
            with self.scope(f"for row in range({self.depth})"):
                self._transform()
            with self.scope(f"for position in range({POSITIONS})"), self.scope(f"for piece in range({self.panels})"):
                width = self.product.panel
                sums = f"advance(sums, position * {self.sums_part} + piece * {self.most_rows * width})"
                a = f"advance(pixels, position * {self.x_part})"
                b = f"advance(gradients, position * {self.g_part} + piece * {width})"
                steps = [(self.depth, self.channels, self.filters)]
                self.multiply(sums, Pointer(a, self.dtype), Pointer(b, self.dtype), width, steps, ("0", 0), 0, "done")
        with self.scope(f"for piece in range({self.panels})"), self.scope(f"for row in range({self.channels})"):
            self._finish()

    def _transform(self) -> None:
        """A spare row of the last round lies below its image, and so is zero."""
        self.line(f"patch = smaller(done + row, {self.patch.extent - 1})")
        self.line(f"below = (done + row - patch) * {self.pairs.x.axes[2].extent + sum(self.pairs.padding)}")
        image, down, across = unflatten(index_of(self.patch), self.counts)
        image += sum((index_of(var) * self.counts[0] for var in self.parts), Index())
        y, x = (index * 2 - before for index, before in zip((down, across), self.pairs.padding, strict=True))
        block, band = (index_of(Var(name, 2)) for name in ("block", "band"))
        at = image, block * self.channels, y, x
        self._call("transform_patch", "pixels", self.x_part, self.pairs.x, at, self.channels)
        at = image, band * self.filters, down * 2, across * 2
        self._call("transform_gradient", "gradients", self.g_part, self.pairs.g, at, self.filters)

    def _call(self, name: str, target: str, part: int, images: Images, at: tuple[Index, ...], channels: int) -> None:
        start = images.load.index.substitute(dict(zip(images.axes, at, strict=True)))
        _, stride, down, across = (stride or 0 for stride in images.strides)
        call = self.call(
            name,
            patch=Pointer(f"advance({target}, row * {channels})", self.dtype),
            part=str(part),
            image=Pointer(f"advance({self.buffer(images.load)}, {self.index(start)})", self.dtype),
            top=f"{self.index(at[2])} + below",
            height=str(images.axes[2].extent),
            down=str(down),
            left=self.index(at[3]),
            width=str(images.axes[3].extent),
            across=str(across),
            channels=channels,
            stride=stride,
            lanes=min(channels, self.register_lanes),
            is_contiguous=int(stride == 1),
        )
        self.line(call)

    def _finish(self) -> None:
        width = self.product.panel
        sums = Pointer(f"advance(sums, (piece * {self.most_rows} + row) * {width})", self.dtype)
        sizes = {"part": str(self.sums_part), "width": width, "lanes": self.register_lanes}
        self.line(
            f"is_finite = {self.call('transform_to_taps', taps=Pointer(self.taps, self.dtype), sums=sums, **sizes)}"
        )
        self.line(f"panel, {self.channel.name} = band * {self.panels} + piece, block * {self.channels} + row")
        tap = Var("tap", 9)
        with self.scope(
            "for tap in range(9)", dict.fromkeys([tap, self.panel, self.channel, self.down, self.across], 1)
        ):
            self.line(f"{self.down.name}, {self.across.name} = tap // 3, tap % 3")
            self.direct_sum_unless_finite(self.taps, index_of(tap) * width)
            self.epilogue(self.stores, index_of(self.panel) * width, width, self.taps, index_of(tap) * width)
