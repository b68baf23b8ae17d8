"""Finds the loop nests that cuBLAS can take."""

from dataclasses import dataclass
from itertools import pairwise

from ....ir.index import Index, Var, trips
from ....ir.scalar import Scalar
from ....ir.sizes import at_most, size_hint
from ....ir.types import F16, F32
from ...codegen.nests import ProductNest
from ..runtime.cublas import DATA_TYPES, Gemm, Matrix
from .gemm import sides_of


@dataclass(frozen=True)
class GemmCode:
    """Takes the place of a kernel's Code."""

    gemm: Gemm
    buffers: list[int]
    style, sizes = "cublas", ()

    @property
    def source(self) -> str:
        dtype, sizes, batch, matrices = self.gemm
        lines = [f"#   {name} = {matrix}" for name, matrix in zip("abc", matrices, strict=True)]
        return "\n".join([f"# cuBLAS: {dtype}, (m, n, k) = {sizes}, a batch of {batch}", *lines, ""])


def as_gemm(nest: ProductNest) -> GemmCode | None:
    """None unless the nest stores nothing but a product, of operands whose strides cuBLAS can follow."""
    store, *others = nest.stores
    if others or _uncast(store.args[0]) is not nest.product.total:
        return None
    batch, rows, columns = sides_of(nest)
    a, b, c = accesses = [_uncast(columns.factor), _uncast(rows.factor), store]
    if any(each.op != "load" or each.args or each.dtype != c.dtype for each in (a, b)) or c.dtype not in DATA_TYPES:
        return None
    k = list(nest.product.total.over)
    # A side whose loops do not run on may still be a batch of matrices, all of which share the other operand.
    for moved in ([], columns.loops[:-1], rows.loops[:-1]):
        m, n = ([var for var in side.loops if var not in moved] for side in (columns, rows))
        outer = batch + moved
        layouts = [_matrix(a.index, m, k, outer), _matrix(b.index, k, n, outer), _matrix(c.index, m, n, outer)]
        matrices, sizes = [each for each in layouts if each], (trips(m), trips(n), trips(k))
        if len(matrices) == 3 and not matrices[2].transposed and max(map(size_hint, (*sizes, trips(outer)))) < 2**31:
            return GemmCode(Gemm(c.dtype, sizes, trips(outer), matrices), [each.detail for each in accesses])
    return None


def _uncast(value: Scalar) -> Scalar:
    return value.args[0] if value.op == "cast" and {value.dtype, value.args[0].dtype} == {F16, F32} else value


def _stride(index: Index, loops: list[Var]) -> int:
    """Of the loops taken as one, or -1 if they do not run on."""
    strides = [index.stride(var) for var in loops]
    pairs = zip(pairwise(strides), loops[1:], strict=True)
    if None in strides or any(outer != (inner or 0) * var.extent for (outer, inner), var in pairs):
        return -1
    return strides[-1] or 0 if loops else 0


def _matrix(index: Index, rows: list[Var], columns: list[Var], batch: list[Var]) -> Matrix | None:
    down, across, onward = (_stride(index, loops) for loops in (rows, columns, batch))
    for transposed, unit, leading, run in ((False, down, across, rows), (True, across, down, columns)):
        if unit == 1 and at_most(trips(run), leading) and size_hint(leading) < 2**31 and at_most(0, onward):
            return Matrix(index.const, transposed, leading, onward)
    return None
