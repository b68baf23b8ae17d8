"""Matrix products by cuBLAS: which loop nests it can take, and the calls."""

import ctypes
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...ir.errors import DeviceError, DeviceMemoryError
from ...ir.index import Index, Var, trips
from ...ir.scalar import Scalar
from ...ir.types import F16, F32, F64, U8, DType, computed_as
from ..loops import Nest
from .device import Device
from .driver import Out, declare
from .products import sides_of

DATA_TYPES = {F32: 0, F64: 1, F16: 2}
COMPUTE_TYPES = {F32: 68, F64: 70}  # neither allows TF32
DEFAULT_ALGORITHM = -1
NO_NARROW_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
ALLOCATION_FAILED = 3
WORKSPACE_BYTES = 32 << 20

_MATRIX = [c_void_p, c_int, c_int, c_longlong]
SIGNATURES = {
    "cublasCreate_v2": [Out(c_void_p)],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [c_void_p, *[c_int] * 5, c_void_p, *_MATRIX * 2, c_void_p, *_MATRIX, *[c_int] * 3],
}


class Matrix(NamedTuple):
    """In column-major order, as cuBLAS counts. All sizes are in elements."""

    start: int
    transposed: bool
    leading: int
    batch_stride: int


@dataclass(frozen=True)
class Gemm:
    """c[m, n] = a[m, k] @ b[k, n], for each of a batch. It takes the place of a kernel's Code."""

    buffers: list[int]
    dtype: DType
    sizes: tuple[int, int, int]
    batch: int
    matrices: list[Matrix]
    style = "cublas"
    numbers = ()
    checks = False

    @property
    def source(self) -> str:
        lines = [f"#   {name} = {matrix}" for name, matrix in zip("abc", self.matrices, strict=True)]
        return "\n".join([f"# cuBLAS: {self.dtype}, (m, n, k) = {self.sizes}, a batch of {self.batch}", *lines, ""])


def as_gemm(nest: Nest) -> Gemm | None:
    """None unless the nest stores nothing but a product, of operands whose strides cuBLAS can follow."""
    store, *others = nest.stores
    if not nest.product or others or _uncast(store.args[0]) is not nest.product.total:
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
        if len(matrices) == 3 and not matrices[2].transposed and max(*sizes, trips(outer)) < 2**31:
            return Gemm([each.detail for each in accesses], c.dtype, sizes, trips(outer), matrices)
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
        if unit == 1 and trips(run) <= leading < 2**31 and onward >= 0:
            return Matrix(index.const, transposed, leading, onward)
    return None


class Cublas:
    """One handle. Callers hold the device's lock, and have made it current."""

    def __init__(self, device: Device, library: Any) -> None:
        self.functions = declare(library, SIGNATURES, _failure)
        with device:
            self.handle = self.functions.cublasCreate_v2()
            self.functions.cublasSetMathMode(self.handle, NO_NARROW_SUMS)
        self.workspace = device.empty((WORKSPACE_BYTES,), U8)  # cuBLAS would otherwise allocate during a capture
        self.stream: object = object()
        self.factors = {dtype: np.array([1, 0], dtype) for dtype in COMPUTE_TYPES}

    def multiply(self, gemm: Gemm, addresses: list[int], stream: int | None) -> None:
        if stream != self.stream:
            self.functions.cublasSetStream_v2(self.handle, stream)  # this forgets the workspace
            self.functions.cublasSetWorkspace_v2(self.handle, self.workspace.address, WORKSPACE_BYTES)
            self.stream = stream
        a, b, c = (
            (address + each.start * gemm.dtype.itemsize, DATA_TYPES[gemm.dtype], each.leading, each.batch_stride)
            for address, each in zip(addresses, gemm.matrices, strict=True)
        )
        wide, transposes = computed_as(gemm.dtype), [int(each.transposed) for each in gemm.matrices[:2]]
        one = self.factors[wide].ctypes.data
        method = gemm.batch, COMPUTE_TYPES[wide], DEFAULT_ALGORITHM
        self.functions.cublasGemmStridedBatchedEx(
            self.handle, *transposes, *gemm.sizes, one, *a, *b, one + wide.itemsize, *c, *method
        )


def _failure(function: str, status: int) -> DeviceError:
    kind = DeviceMemoryError if status == ALLOCATION_FAILED else DeviceError
    return kind(f"failed on the GPU: {function} returned {status}.")


def load(device: Device) -> Cublas | None:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return Cublas(device, ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path))
    except (DynamicLibNotFoundError, DeviceError):
        return None
