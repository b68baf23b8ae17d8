"""Numba's lowering, for a target that has only the language of `numba_types`, and C's calling convention.

Numba's CPU target takes a quarter of a second to load, and gives each function a status and counted references.
"""

from collections import Counter
from typing import Any

from llvmlite import ir
from numba.core import base, callconv, cgutils, lowering, types
from numba.core import ir as numba_ir

from .numba_types import llvm_type, plain
from .pointers import Buffer
from .vectors import INT64, Lanes


class _CConvention(callconv.BaseCallConv):
    def get_function_type(self, restype: Any, argtypes: Any) -> ir.FunctionType:
        return ir.FunctionType(ir.VoidType() if restype == types.none else INT64, map(llvm_type, argtypes))

    def decorate_function(self, fn: Any, args: Any, fe_argtypes: Any, noalias: bool = False) -> None:
        for argument, name in zip(fn.args, args, strict=True):
            argument.name = f"arg.{name}"

    def decode_arguments(self, builder: Any, argtypes: Any, func: Any) -> Any:
        return func.args

    def init_call_helper(self, builder: Any) -> None:
        """Nothing is raised."""

    def return_value(self, builder: Any, retval: Any) -> None:
        builder.ret(retval) if builder.function.ftype.return_type == INT64 else builder.ret_void()


class NumbaTarget(base.BaseContext):
    def __init__(self) -> None:
        super().__init__(None, "cpu")

    @property
    def call_conv(self) -> _CConvention:
        return _CConvention(self)

    def codegen(self) -> None:
        """The module is optimized and emitted by `binding`, or by NVVM, for any processor."""

    def get_value_type(self, ty: Any) -> Any:
        return llvm_type(ty)

    def get_constant_generic(self, builder: Any, ty: Any, val: Any) -> Any:
        return llvm_type(ty)(val if isinstance(val, int | float) else None)

    def get_return_value(self, builder: Any, ty: Any, val: Any) -> Any:
        return val

    def cast(self, builder: Any, val: Any, fromty: Any, toty: Any) -> Any:
        """A literal is its number already, and None is returned as 0."""
        if fromty == types.none:
            return llvm_type(toty)(None)
        assert plain(fromty) == plain(toty), f"{fromty} is no {toty}"
        return val


class Lower(lowering.Lower):
    """`fndesc.calltypes` has the Calls of `infer_types`. A tuple lasts for one statement, and stays one of Python's."""

    def _find_singly_assigned_variable(self) -> None:
        """Only the other variables get a slot on the stack, which takes three more instructions to build and remove."""
        assignments, home, shared = Counter(), {}, set()
        for block in self.blocks.values():
            for statement in block.body:
                if type(statement) is numba_ir.Assign:
                    assignments[statement.target.name] += 1
                    home[statement.target.name], used = block, self._operands(statement.value)
                else:
                    used = [each.name for each in statement.list_vars()]
                shared.update([name for name in used if home.get(name) is not block])
        self._singly_assigned_vars = {name for name, count in assignments.items() if count == 1} - shared
        self._blk_local_varmap = {}

    def _operands(self, value: Any) -> list[str]:
        if type(value) is numba_ir.Expr:
            call = self.fndesc.calltypes.get(value)
            return call[1] if call else [each.name for each in value.list_vars()]
        return [value.name] if type(value) is numba_ir.Var else []

    def lower_block(self, block: Any) -> None:
        """Numba's own formats each statement twice, for debugging, which takes longer than to lower it."""
        for statement in block.body:
            if type(statement) is numba_ir.Assign:
                name = statement.target.name
                self.storevar(self.lower_assign(self.typeof(name), statement), name)
            else:
                self.loc = statement.loc
                self.lower_inst(statement)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if call := self.fndesc.calltypes.get(expr):
            intrinsic, names = call
            match result := intrinsic.run(self.builder, [*map(self.typeof, names)], [*map(self.loadvar, names)]):
                case Lanes(value) | Buffer(value):
                    return value
            return llvm_type(resty)(None) if result is None else result
        match expr.op:
            case "getattr":
                return INT64(self._attribute(expr))
            case "build_tuple":
                return tuple(self.loadvar(each.name) for each in expr.items)
            case "exhaust_iter":
                return self.loadvar(expr.value.name)
            case "static_getitem":
                return self._blk_local_varmap[expr.value.name][expr.index]
        return super().lower_expr(resty, expr)

    def _attribute(self, expr: Any) -> int:
        return getattr(self.func_ir.get_definition(expr.value).value, expr.attr)

    def alloca(self, name: str, type: Any) -> Any:
        return cgutils.alloca_once(self.builder, llvm_type(type), name=name)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        """There is no old value to release."""
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))
