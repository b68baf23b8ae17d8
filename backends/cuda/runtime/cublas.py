"""Matrix products by cuBLAS."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from ....ir.errors import DeviceError, DeviceMemoryError, UnsupportedError
from ....ir.types import BF16, F16, F32, F64, U8, DType, computed_as
from ...runtime.device_arrays import Accelerator
from .driver import Out, declare

DATA_TYPES = {F32: 0, F64: 1, F16: 2, BF16: 14}
COMPUTE_TYPES = {F32: 68, F64: 70}
COMPUTE_IN_TF32 = 77
DEFAULT_ALGORITHM = -1
NO_NARROW_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
STATUSES = {
    1: "NOT_INITIALIZED",
    3: "ALLOC_FAILED",
    7: "INVALID_VALUE",
    8: "ARCH_MISMATCH",
    11: "MAPPING_ERROR",
    13: "EXECUTION_FAILED",
    14: "INTERNAL_ERROR",
    15: "NOT_SUPPORTED",
}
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
    """In column-major order, as cuBLAS counts. All sizes are in elements. It lies in its kernel's `buffer`."""

    buffer: int
    dtype: DType
    start: int
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """c[m, n] = a[m, k] @ b[k, n], for each of a batch."""

    sizes: tuple[int, int, int]
    batch: int
    matrices: Sequence[Matrix]
    allows_tf32: bool


class Cublas:
    """One handle. Callers hold the device's lock, and have made it current."""

    def __init__(self, device: Accelerator, library: Any) -> None:
        self.functions = declare(library, SIGNATURES, _failure)
        with device:
            self.handle = self.functions.cublasCreate_v2()
            self.functions.cublasSetMathMode(self.handle, NO_NARROW_SUMS)
        self.workspace = device.empty((WORKSPACE_BYTES,), U8)  # cuBLAS would otherwise allocate during a capture
        self.stream: object = object()
        self.factors = {dtype: np.array([1, 0], dtype) for dtype in COMPUTE_TYPES}

    def multiply(self, gemm: Gemm, addresses: list[int], stream: int | None) -> None:
        if max(*gemm.sizes, gemm.batch, *(each.leading for each in gemm.matrices)) >= 2**31:
            raise UnsupportedError(f"cannot pass the sizes {gemm.sizes} to cuBLAS, which counts in 32 bits.")
        if stream != self.stream:
            self.functions.cublasSetStream_v2(self.handle, stream)  # this forgets the workspace
            self.functions.cublasSetWorkspace_v2(self.handle, self.workspace.address, WORKSPACE_BYTES)
            self.stream = stream
        a, b, c = (
            (address + each.start * each.dtype.itemsize, DATA_TYPES[each.dtype], each.leading, each.batch_stride)
            for address, each in zip(addresses, gemm.matrices, strict=True)
        )
        wide, transposes = computed_as(gemm.matrices[2].dtype), [int(each.transposed) for each in gemm.matrices[:2]]
        one = self.factors[wide].ctypes.data
        method = gemm.batch, COMPUTE_IN_TF32 if gemm.allows_tf32 else COMPUTE_TYPES[wide], DEFAULT_ALGORITHM
        self.functions.cublasGemmStridedBatchedEx(
            self.handle, *transposes, *gemm.sizes, one, *a, *b, one + wide.itemsize, *c, *method
        )


def _failure(function: str, status: int) -> DeviceError:
    name = STATUSES.get(status, "UNKNOWN")
    kind, hint = DeviceMemoryError if name == "ALLOC_FAILED" else DeviceError, ""
    if function == "cublasCreate_v2":
        hint = "cuBLAS needs free memory, and a driver for its release of CUDA. Uninstalled, it is not needed."
    return kind(f"failed on the GPU: {function} returned {status} (CUBLAS_STATUS_{name}).", hint)


def load() -> Any:
    """Returns the library, or None if it is not installed. This needs no GPU."""
    try:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    except ModuleNotFoundError:
        return None
    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except DynamicLibNotFoundError:
        return None
