"""Generated Python to LLVM IR, through Numba. All that cellc knows of Numba's insides is in this file."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import codegen, compiler, registry, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.extending import intrinsic, models, register_model

from ..ir.types import DType, short_name
from .lanes import INT64, Lanes, building, element_type, vector_type
from .pointers import Buffer, stored_as

_NUMBA: Any = registry.cpu_target


class _Vector(types.Type):
    def __init__(self, dtype: DType, count: int) -> None:
        self.element, self.count, self.llvm = dtype, count, vector_type(dtype, count)
        super().__init__(f"{short_name(dtype)}x{count}")


class _Pointer(types.Type):
    def __init__(self, dtype: DType, space: int) -> None:
        self.element, self.llvm = dtype, element_type(stored_as(dtype)).as_pointer(space)
        super().__init__(f"{short_name(dtype)}_buffer{space}")


for _kind in (_Vector, _Pointer):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def expose(emit: Callable[..., Any]) -> Any:
    """Make a Numba intrinsic of a function that emits LLVM instructions.

    A parameter annotated `int` takes a literal. Any other takes a Buffer or Lanes, which a plain number becomes.
    The function returns one of those, a plain LLVM int64, or None; a trial run tells Numba which.
    """
    parameters = list(inspect.signature(emit).parameters.values())
    literal = [parameter.annotation is int for parameter in parameters]

    def run(builder: ir.IRBuilder, kinds: Any, values: Any) -> Any:
        token = building.set(builder)
        try:
            return emit(*map(_argument, literal, kinds, values))
        finally:
            building.reset(token)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        match result := run(builder, signature.args, values):
            case Lanes(value) | Buffer(value):
                return value
        return context.get_dummy_value() if result is None else result

    def typed(_: Any, *given: Any) -> Any:
        if any(
            needed and not isinstance(kind, types.IntegerLiteral) for needed, kind in zip(literal, given, strict=True)
        ):
            return None
        kinds = [kind if needed else types.unliteral(kind) for needed, kind in zip(literal, given, strict=True)]
        value_types = [_NUMBA.target_context.get_value_type(kind) for kind in kinds]
        trial = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), value_types), "trial")
        return _numba_type(run(ir.IRBuilder(trial.append_basic_block()), kinds, trial.args))(*kinds), lower

    names = [inspect.Parameter(f"arg{n}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in range(len(parameters) + 1)]
    typed.__signature__ = inspect.Signature(names)  # pyright: ignore[reportFunctionMemberAccess]
    return intrinsic(prefer_literal=any(literal))(typed)


def _argument(literal: bool, kind: Any, value: Any) -> Any:
    if literal:
        return kind.literal_value
    if isinstance(kind, _Vector):
        return Lanes(value, kind.element, kind.count)
    return Buffer(value, kind.element) if isinstance(kind, _Pointer) else Lanes.of_scalar(value, np.dtype(kind.name))


def _numba_type(result: Any) -> Any:
    if isinstance(result, Lanes):
        return _Vector(result.dtype, result.count)
    if isinstance(result, Buffer):
        return _Pointer(result.dtype, result.pointer.type.addrspace)
    return types.none if result is None else types.int64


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
        """Numba offers its runtime to every function. Kernels call nothing in it."""

    def finalize(self) -> None:
        pass

    def get_function(self, name: str) -> Any:
        return self.module.get_global(name)

    def get_llvm_str(self) -> Any:
        return str(self.module)

    def get_asm_str(self) -> Any:
        raise NotImplementedError


def to_llvm(function: Callable[..., Any], symbol: str) -> str:
    """A module whose one visible symbol is `function` as the C function `int64 symbol(int64, int64, int64)`."""
    return str(lower(function, symbol, [None] * 3, returns=True).module)


def lower(
    function: Callable[..., Any], symbol: str, parameters: Sequence[tuple[DType, int] | None], returns: bool
) -> ir.Function:
    """`function` as a C function, the one visible symbol of a module of its own.

    A parameter is a buffer's dtype and address space, or None for an int64. If it `returns`, then an int64.
    """
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model = False, "numpy"
    typing, target = _NUMBA.typing_context, _NUMBA.target_context
    library = _Collector(target.codegen(), symbol)
    arguments = tuple(_Pointer(*each) if each else types.int64 for each in parameters)
    pipeline: Any = _Pipeline
    compiled = compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library, pipeline)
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
