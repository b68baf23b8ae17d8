"""Generated Python to LLVM IR, through Numba. Only this file and `numba_contexts` know Numba's insides."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llvmlite import ir
from numba.core import codegen, compiler, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager

from ...ir.types import DType
from .numba_contexts import Pointer, contexts, expose
from .vectors import INT64


def vocabulary(intrinsics: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    """The globals of a kernel's source."""
    exposed = {name: expose(emit) for name, emit in intrinsics.items()}
    return {"__name__": "kernel", "inf": math.inf, "nan": math.nan, **exposed}


class _Pipeline(compiler.CompilerBase):
    """Only what kernels need: they have no arrays, closures or objects. This takes a third off Numba's time."""

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("cellc")
        for stage in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(stage)
        manager.finalize()
        return [manager]


class _Collector(codegen.CodeLibrary):
    """Keeps the module as Numba lowered it. Numba's own library would optimize and load it, for this CPU alone."""

    module: Any

    def add_ir_module(self, ir_module: Any) -> None:
        self.module = ir_module

    def add_linking_library(self, library: Any) -> None:
        raise NotImplementedError

    def finalize(self) -> None:
        pass

    def get_function(self, name: str) -> Any:
        return self.module.get_global(name)

    def get_llvm_str(self) -> Any:
        return str(self.module)

    def get_asm_str(self) -> Any:
        raise NotImplementedError


def to_llvm(function: Callable[..., Any], symbol: str) -> str:
    """A module whose one visible symbol is `function` as a C function from int64s to an int64."""
    return str(lower(function, symbol, [None] * function.__code__.co_argcount, returns=True).module)


def lower(
    function: Callable[..., Any], symbol: str, parameters: Sequence[tuple[DType, int] | None], returns: bool
) -> ir.Function:
    """`function` as a C function, the one visible symbol of a module of its own.

    A parameter is a buffer's dtype and address space, or None for an int64. If it `returns`, then an int64.
    """
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model = False, "numpy"
    typing_context, target = contexts()
    library = _Collector(target.codegen(), symbol)
    arguments = tuple(Pointer(*each) if each else types.int64 for each in parameters)
    pipeline: Any = _Pipeline
    compiled = compiler.compile_extra(typing_context, target, function, arguments, None, flags, {}, library, pipeline)
    for each in library.module.global_values:
        if each.initializer is not None if isinstance(each, ir.GlobalVariable) else not each.is_declaration:
            each.linkage = "internal"
        else:  # LLVM would abort the process when it loads the code
            assert "numba" not in each.name, f"a kernel calls a function of Numba's: {each.name}"
    signature = ir.FunctionType(INT64 if returns else ir.VoidType(), map(target.get_value_type, arguments))
    entry = ir.Function(library.module, signature, symbol)
    builder, result_type = ir.IRBuilder(entry.append_basic_block()), compiled.signature.return_type
    inner = library.get_function(compiled.fndesc.mangled_name)
    _, result = target.call_conv.call_function(builder, inner, result_type, arguments, entry.args)
    if returns:
        builder.ret(INT64(0) if result_type == types.none else result)
    else:
        builder.ret_void()
    return entry
