"""The CPU back end, as `build` sees it."""

from functools import partial

from ...ir.errors import Origin
from ...passes.packing import pack_operands
from ...passes.pipeline import Pass, pipeline
from ..buffers import HOST, Memory
from ..steps import Kernel
from .code import Code
from .executor import launcher
from .kernels import write_kernel
from .target import Target

__all__ = ["NAME", "Target", "describe", "launcher", "memory", "passes", "write_kernel"]

NAME = "cpu"


def memory(target: Target) -> Memory:
    return HOST


def passes(target: Target) -> dict[str, Pass]:
    return pipeline(target.parts, {"pack": partial(pack_operands, panel_width=target.panel_width)})


def describe(name: str, code: Code, origin: Origin, target: Target) -> Kernel:
    return Kernel(name, code.source, origin)
