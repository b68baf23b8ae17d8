"""Generated Python to LLVM IR, through Numba: its front end, a forward pass for the types, and its lowering.

The source is explicitly typed and has no arrays, closures or objects, so it needs none of Numba's other passes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import bytecode, compiler, funcdesc, interpreter, targetconfig, types

from ...ir.types import DType
from .numba_target import Lower, NumbaTarget
from .numba_types import Intrinsic, PointerType, infer_types

_target = cache(NumbaTarget)


def vocabulary(intrinsics: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    """The globals of a kernel's source."""
    return {"inf": math.inf, "nan": math.nan, **{name: Intrinsic(emit) for name, emit in intrinsics.items()}}


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, func_ir: Any) -> Any:
        """The rules for `with` and for dicts would take a quarter of the front end's time."""
        unused = interpreter.peep_hole_delete_with_exit, interpreter.peep_hole_fuse_dict_add_updates
        return super().post_process([each for each in peepholes if each not in unused], func_ir)


class _Library:
    """Leaves the module as Numba lowered it. Numba's own library would optimize and load it, for this CPU alone."""

    def __init__(self, triple: str) -> None:
        self.triple = triple

    def create_ir_module(self, name: str) -> ir.Module:
        module = ir.Module("kernel")
        module.triple = self.triple or module.triple
        return module


def to_llvm(function: Callable[..., Any], symbol: str, triple: str = "") -> str:
    """A module whose one visible symbol is `function` as a C function from int64s to an int64.

    Intrinsics that differ from CPU to CPU find the `triple` on the module.
    """
    return str(lower(function, symbol, [None] * function.__code__.co_argcount, returns=True, triple=triple).module)


def lower(
    function: Callable[..., Any],
    symbol: str,
    parameters: Sequence[tuple[DType, int] | None],
    returns: bool,
    triple: str = "",
) -> ir.Function:
    """`function` as a C function, the one visible symbol of a module of its own.

    A parameter is a buffer's dtype and address space, or None for an int64. If it `returns`, then an int64.
    """
    identity = bytecode.FunctionIdentity.from_function(function)
    numba_ir = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
    arguments = [PointerType(*each) if each else types.int64 for each in parameters]
    result = types.int64 if returns else types.none
    kinds, calls = infer_types(numba_ir, arguments, result)
    described = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        numba_ir, kinds, result, calls, lambda *_, **__: symbol, inline=False, noalias=False, abi_tags=()
    )
    with targetconfig.ConfigStack().enter(compiler.Flags()):
        lowering = Lower(_target(), _Library(triple), described, numba_ir)
    lowering.lower_normal_function(described)
    for each in lowering.module.global_values:
        if isinstance(each, ir.GlobalVariable) and each.initializer is not None:
            each.linkage = "internal"
    return lowering.function
