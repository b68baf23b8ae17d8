"""The CUDA back end, as `build` sees it."""

from functools import partial

from ...ir.graph import Graph
from ...ir.primitives import MATMUL
from ...passes.lowering.atomic_scatter import make_scatters_atomic
from ...passes.lowering.attention import split_keys
from ...passes.lowering.attention_gradient import separate_gradients, write_out
from ...passes.lowering.merge_sort import first_by_blocks
from ...passes.lowering.packing import mark_products
from ...passes.lowering.sort_keys import lower_sorts
from ...passes.lowering.split_sums import split_sums
from ...passes.pipeline import Pass, pipeline
from ...passes.simplify.attention import fuse_attention
from ..cache.disk import CompileJob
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
from .tiling import tile_parts

BUFFER_ALIGNMENT = WIDEST_ACCESS


def passes(target: Target) -> dict[str, Pass]:
    sort = partial(lower_sorts, first=first_by_blocks)
    atomics = partial(make_scatters_atomic, in_order=target.in_order)
    pack = partial(mark_products, for_library=target.cublas)
    split = partial(
        split_sums,
        tile_parts=tile_parts,
        parts=target.parts,
        for_library=lambda node: target.cublas and node.prim is MATMUL,
    )
    return pipeline(target.parts, {"sort": sort, "atomics": atomics, "pack": pack, "split_sums": split}, _attention)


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


def job(code: Code | GemmCode, target: Target) -> CompileJob | None:
    if not (own := _own(code)):
        return None
    return CompileJob(key_of(own.source, target.arch), partial(binary_for, own.source, target.arch))


def compile_kernel(kernel: Kernel, code: Code | GemmCode, target: Target) -> CudaKernel:
    gemm = code.gemm if isinstance(code, GemmCode) else None
    if not (own := _own(code)):
        return CudaKernel(**vars(kernel), gemm=gemm)
    launch = {name: getattr(own, name) for name in ("numbers", "checks", "blocks", "threads", "shared_bytes")}
    return CudaKernel(**vars(kernel), binary=binary_for(own.source, target.arch), gemm=gemm, **launch)


def runtime(target: Target) -> Binary:
    """The executor is plain Python, but for one kernel."""
    return copier_for(target.arch)
