"""Finds the loop nests that cuBLAS can take."""

from dataclasses import dataclass
from itertools import pairwise

from ....ir.index import Index, Var, trips
from ....ir.scalar import Scalar
from ....ir.sizes import at_most, size_hint
from ....ir.types import BF16, F32, HALVES, computed_as
from ...codegen.nests import ProductNest
from ..runtime.cublas import DATA_TYPES, Gemm, Matrix
from ..target import Target
from .code import Code
from .gemm import sides_of

FIRST_WITH_TF32 = 80  # and with bfloat16: the compute capability


@dataclass(frozen=True)
class GemmCode:
    """Takes the place of a kernel's Code. The `fallback` runs where there is no cuBLAS."""

    gemm: Gemm
    buffers: list[int]
    fallback: Code | None = None

    @property
    def style(self) -> str:
        return f"cublas_or_{self.fallback.style}" if self.fallback else "cublas"

    @property
    def sizes(self) -> list[int]:
        return self.fallback.sizes if self.fallback else []

    @property
    def source(self) -> str:
        sizes, batch, matrices, allows_tf32 = self.gemm
        title = f"# cuBLAS{' with TF32' if allows_tf32 else ''}: (m, n, k) = {sizes}, a batch of {batch}"
        lines = [f"#   {name} = {matrix}" for name, matrix in zip("abc", matrices, strict=True)]
        return "\n".join([title, *lines, self.fallback.source if self.fallback else ""])


def with_fallback(code: GemmCode, fallback: Code) -> GemmCode:
    matrices = [each._replace(buffer=fallback.buffers.index(code.buffers[each.buffer])) for each in code.gemm.matrices]
    return GemmCode(code.gemm._replace(matrices=matrices), fallback.buffers, fallback)


def as_gemm(nest: ProductNest, target: Target) -> GemmCode | None:
    """None unless the nest stores nothing but a product, of operands whose strides cuBLAS can follow."""
    store, *others = nest.stores
    if others or _uncast(store.args[0]) is not nest.product.total:
        return None
    batch, rows, columns = sides_of(nest)
    a, b, c = accesses = [_uncast(columns.factor), _uncast(rows.factor), store]
    if any(each.op != "load" or each.args for each in (a, b)) or a.dtype != b.dtype or a.dtype not in DATA_TYPES:
        return None
    if c.dtype not in (a.dtype, computed_as(a.dtype)) or (a.dtype == BF16 and target.capability < FIRST_WITH_TF32):
        return None
    allows_tf32 = a.dtype == F32 and (target.tf32.conv if nest.product.convolves else target.tf32.matmul)
    k = list(nest.product.total.over)
    # A side whose loops do not run on may still be a batch of matrices, all of which share the other operand.
    for moved in ([], columns.loops[:-1], rows.loops[:-1], columns.loops[:1], rows.loops[:1]):
        m, n = ([var for var in side.loops if var not in moved] for side in (columns, rows))
        outer = batch + moved
        layouts = [_matrix(0, a, m, k, outer), _matrix(1, b, k, n, outer), _matrix(2, c, m, n, outer)]
        matrices, sizes = [each for each in layouts if each], (trips(m), trips(n), trips(k))
        if len(matrices) == 3 and not matrices[2].transposed and max(map(size_hint, (*sizes, trips(outer)))) < 2**31:
            return GemmCode(Gemm(sizes, trips(outer), matrices, allows_tf32), [each.detail for each in accesses])
    return None


def _uncast(value: Scalar) -> Scalar:
    is_half = value.op == "cast" and any({value.dtype, value.args[0].dtype} == {half, F32} for half in HALVES)
    return value.args[0] if is_half else value


def _stride(index: Index, loops: list[Var]) -> int:
    """Of the loops taken as one, or -1 if they do not run on."""
    strides = [index.stride(var) for var in loops]
    pairs = zip(pairwise(strides), loops[1:], strict=True)
    if None in strides or any(outer != (inner or 0) * var.extent for (outer, inner), var in pairs):
        return -1
    return strides[-1] or 0 if loops else 0


def _matrix(buffer: int, access: Scalar, rows: list[Var], columns: list[Var], batch: list[Var]) -> Matrix | None:
    down, across, onward = (_stride(access.index, loops) for loops in (rows, columns, batch))
    for transposed, unit, leading, run in ((False, down, across, rows), (True, across, down, columns)):
        if unit == 1 and at_most(trips(run), leading) and size_hint(leading) < 2**31 and at_most(0, onward):
            return Matrix(buffer, access.dtype, access.index.const, transposed, leading, onward)
    return None
