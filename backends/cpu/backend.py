"""The CPU back end, as `build` sees it."""

from collections.abc import Callable
from functools import partial

from ...passes.packing import pack_operands
from ...passes.pipeline import Pass, pipeline
from ...passes.selection import shorten_sorts
from ..steps import Kernel
from . import objects
from .code import Code
from .executor import CpuKernel, Runtime
from .kernels import write_kernel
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
    return Runtime(*(objects.compile_native(f"{__package__}.native_executor", name) for name in Runtime._fields))
