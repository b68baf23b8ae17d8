"""A kernel's source to NVVM IR, PTX and a cubin, with no GPU. All that cellc knows of numba-cuda is in this file."""

import inspect
import re
from importlib import import_module
from typing import Any

from llvmlite import ir

from ....ir.errors import ArgumentError
from ....ir.types import ALL
from ...codegen.writer import type_name
from ...llvm.toolchain import lower
from ..runtime.binaries import Binary
from .intrinsics import GLOBAL, VOCABULARY
from .scalarize import scalarize

# Both packages choose their modules as they are imported, which a type checker cannot follow.
core: Any = import_module("cuda.core")
nvvm: Any = import_module("numba.cuda.cudadrv.nvvm")

_DTYPES = {type_name(dtype): dtype for dtype in ALL}
_INTRINSICS = {"sqrt": "llvm.sqrt.", "fmuladd": "llvm.fma."}


def compile_entry(entry: Any, threads: int, arch: str) -> Binary:
    options = {"arch": arch.replace("sm_", "compute_"), "fma": False}  # only an `fma` in the source is fused
    if not nvvm.NVVM().check_options([f"-arch={options['arch']}".encode()]):
        raise ArgumentError(f"cannot build for {arch}: this CUDA compiler does not know that architecture.")
    llvm = _to_nvvm(entry, threads)
    ptx = nvvm.compile_ir(llvm, **options).rstrip(b"\0")
    linker = core.Linker(core.ObjectCode.from_ptx(ptx), options=core.LinkerOptions(arch=arch, verbose=True))
    cubin, log = bytes(linker.link("cubin").code), linker.get_info_log()
    (registers,) = re.findall(r"Used (\d+) registers", log)
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
    return Binary(llvm, ptx.decode(), cubin, int(registers), spills)


def lowered(source: str) -> tuple[Any, int]:
    """Returns the kernel as an LLVM function, and the threads of its blocks."""
    exec(source, scope := dict(VOCABULARY))
    kinds = [each.annotation for each in inspect.signature(scope["kernel"]).parameters.values()]
    buffers = [kind.split() if isinstance(kind, str) else None for kind in kinds]
    parameters = [(_DTYPES[each[1]], GLOBAL) if each else None for each in buffers]
    entry = lower(scope["kernel"], Binary.ENTRY, parameters, returns=False)
    for argument, buffer in zip(entry.args, buffers, strict=True):
        if buffer:  # a kernel's results overlap nothing else that it is passed, so inputs take the read-only path
            argument.add_attribute("noalias")
    return entry, scope["THREADS"]


def _to_nvvm(entry: Any, threads: int) -> str:
    module = entry.module
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.set_cuda_kernel(entry)
    nvvm.set_launch_bounds(entry, threads)
    nvvm.add_ir_version(module)
    for function in [each for each in module.functions if not each.is_declaration]:
        scalarize(function, _in_nvvm)
    for unused in [each for each in module.functions if each.is_declaration and _in_nvvm(each) is not each]:
        del module.globals[unused.name]
    return str(module).replace("captures(none)", "nocapture")  # LLVM 7's spelling


def _in_nvvm(function: Any) -> Any:
    """LLVM's functions of vectors become those of numbers. libdevice has the rest, and those of the C library."""
    name, kind = function.name, function.return_value.type
    if name.startswith(("llvm.nvvm.barrier", "llvm.nvvm.shfl")):
        function.attributes.add("convergent")
    if isinstance(kind, ir.VectorType):
        operation, kind = name.split(".")[1], kind.element
        in_libdevice = f"__nv_{operation}" + ("f" if kind == ir.FloatType() else "")
        name = _INTRINSICS[operation] + kind.intrinsic_name if operation in _INTRINSICS else in_libdevice
    elif function.is_declaration and not name.startswith(("llvm.", "__nv_")):
        name = f"__nv_{name}"
    module = function.module
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * len(function.args)), name)
