"""The CUDA back end, as `build` sees it."""

from functools import partial

from ...ir.graph import Graph
from ...passes.lowering.atomic_scatter import make_scatters_atomic
from ...passes.lowering.attention import split_keys
from ...passes.lowering.attention_gradient import separate_gradients, write_out
from ...passes.lowering.bitonic_sort import sort_in_loops
from ...passes.lowering.packing import mark_products
from ...passes.pipeline import Pass, pipeline
from ...passes.simplify.attention import fuse_attention
from ..cache.disk import Job
from ..codegen.nests import Nest, ProductNest
from ..runtime.executable import Kernel
from .codegen import kernels
from .codegen.attention import has_kernel, key_parts
from .codegen.code import Code
from .codegen.cublas_matching import GemmCode, as_gemm, with_fallback
from .compiler import binary_for, copier_for, key_of
from .runtime.binaries import Binary
from .runtime.device import WIDEST_ACCESS
from .runtime.table import CudaKernel
from .target import Target

BUFFER_ALIGNMENT = WIDEST_ACCESS


def passes(target: Target) -> dict[str, Pass]:
    atomics = partial(make_scatters_atomic, in_order=target.in_order)
    pack = partial(mark_products, for_library=target.cublas)
    return pipeline(target.parts, {"sort": sort_in_loops, "atomics": atomics, "pack": pack}, _attention)


def _attention(graph: Graph) -> None:
    """Makes one node of the steps of an attention, so that its scores are never stored."""
    fuse_attention(graph, lambda match: has_kernel(*match.widths))
    write_out(graph, has_kernel)
    split_keys(graph, key_parts)
    separate_gradients(graph)


def write_kernel(nest: Nest, target: Target) -> Code | GemmCode:
    if target.cublas and isinstance(nest, ProductNest) and (gemm := as_gemm(nest, target)):
        return with_fallback(gemm, kernels.write_kernel(nest, target)) if target.fallback else gemm
    return kernels.write_kernel(nest, target)


def _own(code: Code | GemmCode) -> Code | None:
    return code.fallback if isinstance(code, GemmCode) else code


def job(code: Code | GemmCode, target: Target) -> Job | None:
    if not (own := _own(code)):
        return None
    return Job(key_of(own.source, target.arch), partial(binary_for, own.source, target.arch))


def compile_kernel(kernel: Kernel, code: Code | GemmCode, target: Target) -> CudaKernel:
    gemm = code.gemm if isinstance(code, GemmCode) else None
    if not (own := _own(code)):
        return CudaKernel(**vars(kernel), gemm=gemm)
    launch = {name: getattr(own, name) for name in ("numbers", "checks", "blocks", "threads", "shared_bytes")}
    return CudaKernel(**vars(kernel), binary=binary_for(own.source, target.arch), gemm=gemm, **launch)


def runtime(target: Target) -> Binary:
    """The executor is plain Python, but for one kernel."""
    return copier_for(target.arch)
