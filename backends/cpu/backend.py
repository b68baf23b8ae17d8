"""The CPU back end, as `build` sees it."""

from collections.abc import Callable
from functools import partial

from ...passes.lowering.packing import pack_operands
from ...passes.lowering.top_k import shorten_sorts
from ...passes.pipeline import Pass, pipeline
from ..runtime.executable import Kernel
from .codegen.code import Code
from .codegen.kernels import write_kernel
from .runtime import objects
from .runtime.executor import CpuKernel, Runtime
from .target import Target

__all__ = ["compile_kernel", "compiler", "passes", "runtime", "write_kernel"]


def passes(target: Target) -> dict[str, Pass]:
    pack = partial(pack_operands, panel_width=target.panel_width)
    return pipeline(target.parts, {"sort": shorten_sorts, "pack": pack})


def compiler(code: Code, target: Target) -> Callable[[], objects.Object]:
    return partial(objects.compile_kernel, code.source, target)


def compile_kernel(kernel: Kernel, code: Code, target: Target) -> CpuKernel:
    return CpuKernel(
        **vars(kernel),
        target=target,
        binary=compiler(code, target)(),
        tasks=code.tasks,
        shares=(code.shares.most, code.shares.best),
        workspace=code.workspace,
    )


def runtime() -> Runtime:
    return Runtime(
        *(objects.compile_native(f"{__package__}.codegen.native_executor", name) for name in Runtime._fields)
    )
