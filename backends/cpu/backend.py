"""The CPU back end, as `build` sees it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ...ir.graph import Graph
from ...ir.types import I64
from ...passes.lowering.attention import split_keys, turn_queries
from ...passes.lowering.attention_gradient import share_gradients, write_out
from ...passes.lowering.few_rows import leave_unpacked
from ...passes.lowering.packing import pack_operands
from ...passes.lowering.sort_keys import first_by_vectors, lower_sorts
from ...passes.lowering.sparse_rows import compact_scatters
from ...passes.pipeline import Pass, pipeline
from ...passes.simplify.attention import fuse_attention
from ..cache.disk import CompileJob
from ..runtime.executable import Kernel
from . import compiler as native
from .attention.gradient import gradient_parts
from .attention.kernel import has_kernel, is_worth_a_kernel, key_parts
from .codegen.code import Code
from .codegen.kernels import write_kernel
from .runtime.executor import CpuKernel, Runtime
from .target import Target

__all__ = ["BUFFER_ALIGNMENT", "compile_kernel", "job", "passes", "runtime", "write_kernel"]

BUFFER_ALIGNMENT = 1


def passes(target: Target) -> dict[str, Pass]:
    sort = partial(lower_sorts, first=partial(first_by_vectors, lanes=target.lanes(I64)))
    pack = partial(pack_operands, panel_width=target.panel_width, interleave=target.interleave)
    few_rows = partial(leave_unpacked, panel_width=target.panel_width)
    own = {"sort": sort, "sparse_rows": compact_scatters, "few_rows": few_rows, "pack": pack}
    return pipeline(target.parts, own, _attention)


def _attention(graph: Graph) -> None:
    """Makes one node of the steps of an attention, so that its scores are never stored."""
    fuse_attention(graph, lambda match: is_worth_a_kernel(match.score.inputs[0].shape[-1], *match.widths))
    write_out(graph, has_kernel)
    turn_queries(graph)
    split_keys(graph, key_parts)
    share_gradients(graph, gradient_parts)


def job(code: Code, target: Target) -> CompileJob:
    return CompileJob(native.key_of(code.source, target), partial(native.compile_kernel, code.source, target))


def compile_kernel(kernel: Kernel, code: Code, target: Target) -> CpuKernel:
    return CpuKernel(
        **vars(kernel),
        target=target,
        binary=native.compile_kernel(code.source, target),
        tasks=code.tasks,
        shares=(code.shares.most, code.shares.best),
        workspace=code.workspace,
    )


@cache
def runtime(target: Target) -> Runtime:
    functions = {name: partial(_executor_function, name) for name in Runtime._fields}
    return Runtime(*(native.compile_native(name, function, target) for name, function in functions.items()))


def _executor_function(name: str) -> Callable[..., Any]:
    from .codegen import native_executor  # it imports Numba

    return getattr(native_executor, name)
