"""Writes the kernel of a `quantized_matmul`. Its tasks and its epilogue are those of any product."""

from ....ir.index import Index, Var
from ....ir.primitives.quantized import GROUP, bytes_in_group
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import Size
from ....ir.types import I8, I16, I64
from ...codegen.nests import Product, ProductNest, QuantizedLoads
from ..codegen.code import Code
from ..codegen.loop_writer import Pointer
from ..target import CACHE_LINE, DotInstruction, Target
from .kernels import ProductWriter


def write_quantized(nest: ProductNest, target: Target) -> Code | None:
    """None unless it is such a product, and packed for this target."""
    loads = nest.product.loads
    if not isinstance(loads, QuantizedLoads) or not _fits_a_tile(nest.product, loads, target.dot(loads.bits)):
        return None
    return _QuantizedWriter(nest, loads, target).write()


def _fits_a_tile(product: Product, loads: QuantizedLoads, dot: DotInstruction) -> bool:
    a, offset, b, scale, panel = loads.a, loads.a_offset, loads.b, loads.b_scale, product.panel
    if any(each.op != "load" or each.args for each in (a, loads.a_scale, offset, b, scale)):
        return False

    def steps(load: Scalar, var: Var, stride: int) -> bool:
        return var.extent == 1 or load.index.stride(var) == stride

    return (
        a.dtype == (I8 if dot.interleave == 4 else I16)
        and a.index == offset.index * GROUP
        and steps(offset, loads.group, 1)
        and loads.a_scale.index.stride(loads.group) is not None
        and steps(b, loads.group, panel * bytes_in_group(loads.bits))
        and steps(b, loads.step, panel * dot.interleave)
        and steps(scale, loads.group, panel)
        and product.is_packed(b, dot.interleave)
        and product.is_packed(scale)
        and all(map(product.is_padded, (b, scale)))
    )


class _QuantizedWriter(ProductWriter):
    def __init__(self, nest: ProductNest, loads: QuantizedLoads, target: Target) -> None:
        self.loads, self.dot = loads, target.dot(loads.bits)
        vectors = nest.product.panel // target.lanes(nest.product.total.dtype)
        # Codes of 4 bits take registers before and after they are masked, and so does the mask.
        tallest = target.tile_rows(vectors, reserved=vectors + 1 if loads.bits == 4 else 0)
        super().__init__(nest, loads.a, loads.b, target, tallest)
        self.a_scale, self.a_offset = substitute([loads.a_scale, loads.a_offset], self.by_row)
        self.places = self.scratch(I64, 2 * self.most_rows, "places")

    def note_row(self) -> None:
        for part, load in enumerate([self.a_offset, self.a_scale]):
            self.line(f"store({self.places}, 2 * r + {part}, 1, {self.index(self.at_start(load))})")

    def multiply_panel(self, column: Index, width: int) -> None:
        loads, panel, count = self.loads, self.product.panel, self.loads.group.extent
        group_bytes, scale_stride = panel * bytes_in_group(loads.bits), self.a_scale.index.stride(loads.group) or 0
        slab = -(-count // max(1, round(count * group_bytes / self.target.slab_bytes)))
        codes, scales = self.panel_of(self.b, column), self.panel_of(loads.b_scale, column)
        ahead, a_pace = self.next_block()
        listing = self.prefetch_listed(self.lines_for_a_row, count)
        self.line(f"ahead = first({ahead if a_pace else f'address_of({self.buffer(self.a)}, 0)'})")

        def advanced(load: Scalar, stride: int) -> Pointer:
            return Pointer(f"advance({self.buffer(load)}, slab * {self.size(stride)})", load.dtype)

        with self.scope(f"for slab in range(0, {count}, {slab})"):
            self.line(f"codes = advance({codes.text}, slab * {group_bytes})")
            self.line(f"scales = advance({scales.text}, slab * {panel})")
            call = self.call(
                "quantized_tile",
                rows=self.height,
                width=width,
                lanes=self.target.lanes(self.dtype),
                panel=panel,
                bits=loads.bits,
                dot=self.dot.value,
                sums=Pointer(self.sums, self.dtype),
                a=advanced(self.a, GROUP),
                a_scales=advanced(self.a_scale, scale_stride),
                a_offsets=advanced(self.a_offset, 1),
                scale_stride=self.size(scale_stride) if isinstance(scale_stride, Size) else scale_stride,
                starts=Pointer(self.places, I64),
                b=codes._replace(text="codes"),
                b_scales=scales._replace(text="scales"),
                tiles="tiles",
                groups=f"smaller({count} - slab, {slab})",
                adds="slab",
                a_ahead="ahead",
                a_pace=str(a_pace * GROUP),
                a_lines=max(1, -(-a_pace * GROUP // CACHE_LINE)),
                **self.prefetch_panel("b", "codes", group_bytes, slab * group_bytes),
                **self.prefetch_panel("scales", "scales", 2 * panel, slab * 2 * panel),
                **listing,
            )
            self.line(f"ahead = {call}")
