"""The CUDA back end, as `build` sees it."""

from dataclasses import dataclass
from functools import partial

from ...ir.errors import Origin
from ...passes.packing import mark_products
from ...passes.pipeline import Pass, pipeline
from ...passes.scatters import make_scatters_atomic
from ..buffers import Memory
from ..loops import Nest
from ..steps import Kernel
from . import kernels
from .binaries import binary_for
from .code import Code
from .cublas import Gemm, as_gemm
from .executor import Launcher as launcher
from .target import Target

__all__ = ["NAME", "Target", "describe", "launcher", "memory", "passes", "write_kernel"]

NAME = "cuda"


@dataclass(frozen=True, repr=False)
class CudaKernel(Kernel):
    """`spills` and `shared_bytes` are in bytes. A call of cuBLAS has no code of its own, and so no blocks."""

    ptx: str = ""
    cubin: bytes = b""
    registers: int = 0
    spills: int = 0
    blocks: int = 0
    threads: int = 0
    shared_bytes: int = 0

    def __str__(self) -> str:
        shape = f"{self.blocks} x {self.threads} threads, {self.shared_bytes} bytes shared"
        return self.name + f": {shape}, {self.registers} registers, {self.spills} bytes spilled" * bool(self.blocks)

    def __repr__(self) -> str:
        return f"<{self}>"


def memory(target: Target) -> Memory:
    return target.device


def passes(target: Target) -> dict[str, Pass]:
    atomics = partial(make_scatters_atomic, in_order=target.in_order)
    return pipeline(target.parts, {"atomics": atomics, "pack": partial(mark_products, for_library=target.cublas)})


def write_kernel(nest: Nest, target: Target) -> Code | Gemm:
    return (target.cublas and as_gemm(nest)) or kernels.write_kernel(nest, target)


def describe(name: str, code: Code | Gemm, origin: Origin, target: Target) -> CudaKernel:
    if isinstance(code, Gemm):
        return CudaKernel(name, code.source, origin)
    binary = binary_for(code.source, target.arch)
    built = binary.ptx, binary.cubin, binary.registers, binary.spills
    return CudaKernel(name, code.source, origin, *built, code.blocks, code.threads, code.shared_bytes)
