"""Writes the kernel of a convolution whose vectors take whole groups, as a depthwise one's do.

A task has a block of one image's results, for a few vectors of filters. It copies the pixels that those need into the
thread's workspace, with their border of zeros. There each vector's pixels follow each other, whatever the image's
layout, and a `sliding_tile` goes along them. The epilogue follows for the whole block.
"""

from ....ir import scalar
from ....ir.index import Index, Var, index_of, listed_vars, split_vars, trips
from ....ir.primitives.windows import reach
from ....ir.sizes import Size
from ...codegen.nests import GroupedNest
from ...codegen.writer import type_name
from ..codegen.code import Code, finish
from ..codegen.loop_writer import LoopWriter, Pointer
from ..runtime.pool import WORKSPACE_BYTES
from ..target import CACHE_LINE, FULL_SPEED_SUMS, Target
from .planes import TurnedEpilogue, prefers_rows

BLOCK_ROWS, BLOCK_COLUMNS = 14, 56
BLOCK_BYTES = 256  # of one pixel's results
MOST_TAPS = 7  # in one call, whose weights stay in registers
MOST_OUTPUTS = 14


def write_small_groups(nest: GroupedNest, target: Target) -> Code | None:
    """None if the operands do not lie as the kernel needs them."""
    if any(each.load.op != "load" or each.load.args for each in (nest.x, nest.w)):
        return None
    writer = _GroupWriter(nest, target)
    return writer.write() if writer.can_read() else None


class _Axis:
    """One that the window slides along. A block has `count` of its results, from `start` to `stop`."""

    def __init__(self, name: str, nest: GroupedNest, number: int, most: int, multiple: int = 1) -> None:
        self.name, self.result, self.pixel = name, nest.results[2 + number], nest.x.axes[2 + number]
        self.taps, self.padding = nest.w.axes[2 + number].extent, nest.padding[number]
        self.stride, self.dilation = nest.strides[number], nest.dilations[number]
        size = most if isinstance(self.result.extent, Size) else self.result.extent
        count = -(-size // -(-size // most))
        self.count = count + -count % multiple
        self.block = Var(f"{name}_block", -(-self.result.extent // self.count))
        self.pixels = self.pixels_for(self.count)

    def pixels_for(self, results: int) -> int:
        return (results - 1) * self.stride + reach(self.taps, self.dilation)


class _GroupWriter(LoopWriter):
    def __init__(self, nest: GroupedNest, target: Target) -> None:
        super().__init__(target)
        self.conv, self.dtype, self.width = nest, nest.total.dtype, nest.panel
        self.image, self.filter = nest.results[:2]
        self.channels = nest.w.axes[1].extent
        self.filters = self.filter.extent // (nest.x.axes[1].extent // self.channels)
        self.groups = max(1, self.width // self.filters)
        self.pixel_pitch = 1 << (self.groups * self.channels - 1).bit_length()

        taps = nest.w.axes[3].extent
        self.run = -(-taps // -(-taps // MOST_TAPS))
        self.outputs = self._outputs(nest.results[3].extent)
        self.down = _Axis("y", nest, 0, BLOCK_ROWS)
        self.across = _Axis("x", nest, 1, BLOCK_COLUMNS, self.outputs)

        vectors, most = -(-self.filter.extent // self.width), BLOCK_BYTES // target.vector_bytes
        self.vector_count = max(count for count in range(1, most + 1) if vectors % count == 0)
        self.band = Var("band", vectors // self.vector_count)
        self.sum_pitch, self.row_pitch = self.vector_count * self.width, self.across.pixels * self.pixel_pitch
        # The vectors' pixels lie an odd number of lines apart, or they might share one set of the cache.
        line = CACHE_LINE // self.dtype.itemsize
        self.part = (-(-self.down.pixels * self.row_pitch // line) | 1) * line
        sums = self.down.count * self.across.count * self.sum_pitch
        self.workspace = (self.vector_count * self.part + sums) * self.dtype.itemsize

    def _outputs(self, extent: int) -> int:
        """How many results a tile keeps in registers, beside its weights and its pixels."""
        free = self.target.registers - self.run - 1
        # Pixels that are shuffled for each of their channels are best loaded once, if there is room for them.
        keeps_pixels = self.groups > 1 and self.channels > 1 and free >= 2 * FULL_SPEED_SUMS
        most = min(MOST_OUTPUTS, (free - self.run) // 2 if keeps_pixels else free)
        if isinstance(extent, Size):
            return min(most, 8)
        return min(range(most, 0, -1), key=lambda count: -(-extent // count) * (max(count, 7) + 1))

    def can_read(self) -> bool:
        w, vectors = self.conv.w, Var("vector", self.band.extent * self.vector_count)
        lane = Var("lane", self.width)
        index = w.load.index.substitute({w.axes[0]: index_of(vectors) * self.width + index_of(lane)})
        pitch = 1
        for var in (lane, w.axes[3], w.axes[1], w.axes[2]):
            if var.extent > 1 and index.stride(var) != pitch:
                return False
            pitch *= var.extent
        fits = self.workspace <= WORKSPACE_BYTES and self.width == self.groups * self.filters
        return fits and index.within(self.conv.weight_room)

    def write(self) -> Code:
        self.prologue += [
            f"pixels = {type_name(self.dtype)}_at(workspace)",
            f"sums = advance(pixels, {self.vector_count * self.part})",
        ]
        tasks = self.tasks([self.image, self.down.block, self.across.block, self.band], None, 1, self._task)
        steps = trips([*self.conv.results, *self.conv.w.axes[1:]])
        return finish(self, "groups", tasks, steps // self.width)

    def _task(self) -> None:
        for axis in (self.down, self.across):
            self.line(f"{axis.name}_start = {axis.block.name} * {axis.count}")
            self.line(f"{axis.name}_count = smaller({self.size(axis.result.extent)} - {axis.name}_start, {axis.count})")
        self.line(f"tiles = (x_count + {self.outputs - 1}) // {self.outputs}")
        self._copy_pixels()
        vector = Var("vector", self.vector_count)
        with self.scope(f"for vector in range({self.vector_count})"), self.scope("for y in range(y_count)"):
            self._multiply(index_of(self.band) * self.vector_count + index_of(vector))
        self._finish()

    def _copy_pixels(self) -> None:
        x, width = self.conv.x, self.groups * self.channels
        places = [Var(axis.name, axis.pixels) for axis in (self.down, self.across)]
        vector, lane = Var("vector", self.vector_count), Var("lane", width)
        at = [index_of(self.image), (index_of(self.band) * vector.extent + index_of(vector)) * width + index_of(lane)]
        for axis, place in zip((self.down, self.across), places, strict=True):
            at.append(index_of(axis.block) * (axis.count * axis.stride) + index_of(place) - axis.padding)
        index = x.load.index.substitute(dict(zip(x.axes, at, strict=True)))
        mask = scalar.inside(at, [var.extent for var in x.axes])
        pixel = scalar.make("load", self.dtype, *filter(None, [mask]), index=index, detail=x.load.detail)
        rows = f"y_count * {self.down.stride} + {self.down.pixels_for(0)}"
        columns = f"tiles * {self.outputs * self.across.stride} + {self.across.pixels_for(0)}"
        with self.scope(f"for y in range({rows})", {places[0]: 1}):
            self.emit([pixel])
            with self.scope(f"for x in range({columns})", {places[1]: 1}):
                self.emit([pixel])
                for number in range(vector.extent):
                    with self.scope(lanes={vector: 1, lane: width}):
                        self.line(f"vector, lane = {number}, 0")
                        self.emit([pixel])
                        place = f"{number * self.part} + y * {self.row_pitch} + x * {self.pixel_pitch}"
                        self.line(f"store(pixels, {place}, {width}, {self.names[pixel]})")

    def _multiply(self, vector: Index) -> None:
        w, across = self.conv.w, self.across
        weights = w.load.index.substitute({w.axes[0]: vector * self.width} | dict.fromkeys(w.axes[1:], Index()))
        row = f"vector * {self.part} + y * {self.down.stride * self.row_pitch}"
        sums = f"advance(sums, y * {across.count * self.sum_pitch} + vector * {self.width})"
        for tap in range(0, across.taps, self.run):
            call = self.call(
                "sliding_tile",
                sums=Pointer(sums, self.dtype),
                sum_pitch=str(self.sum_pitch),
                pixels=Pointer(f"advance(pixels, {row} + {tap * across.dilation * self.pixel_pitch})", self.dtype),
                pixel_pitch=self.pixel_pitch,
                pixel_row=str(self.down.dilation * self.row_pitch),
                weights=Pointer(
                    f"advance({self.buffer(w.load)}, {self.index(weights + tap * self.width)})", self.dtype
                ),
                channel_pitch=across.taps * self.width,
                tiles="tiles",
                rows=str(self.down.taps),
                outputs=self.outputs,
                taps=min(self.run, across.taps - tap),
                stride=across.stride,
                dilation=across.dilation,
                groups=self.groups,
                channels=self.channels,
                filters=self.filters,
                adds=int(tap > 0),
            )
            self.line(call)

    def _finish(self) -> None:
        conv, is_whole = self.conv, self.width == self.target.lanes(self.dtype)
        if is_whole and prefers_rows(conv.stores, conv.total, self.across.result, self.filter):
            self._turned_epilogue()
            return
        wholes, rest = divmod(self.filter.extent, self.sum_pitch)
        for header, is_whole in self.whole_or_rest("band", wholes, rest):
            with self.scope(header, {(band := Var("band", wholes)): 1}):
                lane = Var("lane", self.sum_pitch if is_whole else rest)
                self._epilogue((index_of(band) if is_whole else Index(wholes)) * self.sum_pitch, lane)

    def _turned_epilogue(self) -> None:
        down, lane, pitch = self.down.result, Var("lane", self.sum_pitch), self.sum_pitch
        column = index_of(self.band) * pitch + index_of(lane)
        *stores, total = scalar.substitute([*self.conv.stores, self.conv.total], {self.filter: column})
        turned = TurnedEpilogue(self, stores, total, self.across.result, lane, self.across.count)
        self.line(f"x_stop, columns = x_start + x_count, smaller({self.filter.extent} - band * {pitch}, {pitch})")
        with self.scope(f"for {down.name} in range(y_start, y_start + y_count)", {down: 1}):
            sums = f"advance(sums, ({down.name} - y_start) * {self.across.count * pitch})"
            turned.write(sums, pitch, "x_start", "x_stop", "columns")

    def _epilogue(self, first: Index, lane: Var) -> None:
        down, across = self.down.result, self.across.result
        total = scalar.make("tile", self.dtype, index=index_of(down) + index_of(across) + index_of(lane))
        values = {self.filter: first + index_of(lane)}
        stores = scalar.substitute(self.conv.stores, values, {self.conv.total: total})
        splits = {var: value for var, value in split_vars(each.index for each in stores).items() if var == lane}
        total, *stores = scalar.substitute([total, *stores], splits)
        within = splits.get(lane, Index(0, {lane: 1}))
        *outer, inner = listed_vars([within])
        with (
            self.scope(f"for {down.name} in range(y_start, y_start + y_count)", {down: 1}),
            self.scope(f"for {across.name} in range(x_start, x_start + x_count)", {across: 1}),
        ):
            place = f"(({down.name} - y_start) * {self.across.count} + {across.name} - x_start)"

            def write(loops: list[Var]) -> None:
                if loops:
                    self.loop(loops[0], inner.extent if loops[0] == inner else 1, lambda: write(loops[1:]))
                    return
                at = f"{place} * {self.sum_pitch} + {self.index(within)}"
                self.names[total] = self.assign(f"load(sums, {at}, {inner.extent})")
                self.emit(stores)

            write([*outer, inner])
