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
from .codegen.cublas_matching import GemmCode, as_gemm
from .compiler import binary_for, key_of
from .runtime.device import WIDEST_ACCESS
from .runtime.executor import CudaKernel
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
    gemm = as_gemm(nest) if target.cublas and isinstance(nest, ProductNest) else None
    return gemm or kernels.write_kernel(nest, target)


def job(code: Code | GemmCode, target: Target) -> Job | None:
    if isinstance(code, GemmCode):
        return None
    return Job(key_of(code.source, target.arch), partial(binary_for, code.source, target.arch))


def compile_kernel(kernel: Kernel, code: Code | GemmCode, target: Target) -> CudaKernel:
    if isinstance(code, GemmCode):
        return CudaKernel(**vars(kernel), gemm=code.gemm)
    launch = {name: getattr(code, name) for name in ("numbers", "checks", "blocks", "threads", "shared_bytes")}
    return CudaKernel(**vars(kernel), binary=binary_for(code.source, target.arch), **launch)


def runtime(target: Target) -> None:
    """The executor is plain Python."""
