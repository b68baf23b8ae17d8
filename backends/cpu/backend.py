"""The CPU back end, as `build` sees it."""

from functools import partial

from ...passes.packing import pack_operands
from ...passes.pipeline import Pass, pipeline
from ..steps import Kernel
from . import objects
from .code import Code
from .executor import CpuKernel, Runtime
from .kernels import write_kernel
from .target import Target

__all__ = ["compile_kernel", "passes", "runtime", "write_kernel"]


def passes(target: Target) -> dict[str, Pass]:
    return pipeline(target.parts, {"pack": partial(pack_operands, panel_width=target.panel_width)})


def compile_kernel(kernel: Kernel, code: Code, target: Target) -> CpuKernel:
    binary = objects.compile_kernel(code.source, target)
    return CpuKernel(
        **vars(kernel),
        target=target,
        binary=binary,
        tasks=code.tasks,
        shares=(code.shares.most, code.shares.per_thread),
    )


def runtime() -> Runtime:
    return Runtime(*(objects.compile_native(f"{__package__}.native_executor", name) for name in Runtime._fields))
