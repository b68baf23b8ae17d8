"""The small language that Numba is taught for kernels: integers, ranges, vectors, buffers and intrinsics.

Numba's usual contexts take half a second to load, and try every rule for arrays on each `+`.
"""

import inspect
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cpu, types
from numba.core.typing import builtins, templates  # noqa: F401
from numba.core.typing.context import BaseContext
from numba.cpython import iterators, numbers, rangeobj, tupleobj  # noqa: F401
from numba.extending import models, register_model

from ...ir.types import I64, DType, short_name
from .conversions import convert
from .intrinsics import modulo, quotient
from .pointers import Buffer, stored_as
from .vectors import INT64, Lanes, building, element_type, vector_type


class _Vector(types.Type):
    def __init__(self, dtype: DType, count: int) -> None:
        self.element, self.count, self.llvm = dtype, count, vector_type(dtype, count)
        super().__init__(f"{short_name(dtype)}x{count}")


class Pointer(types.Type):
    def __init__(self, dtype: DType, space: int) -> None:
        self.element, self.llvm = dtype, element_type(stored_as(dtype)).as_pointer(space)
        super().__init__(f"{short_name(dtype)}_buffer{space}")


class _Intrinsic(types.Callable, types.Opaque):
    """The type of one function that emits LLVM instructions."""

    _serial = itertools.count()

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.emit, signature = emit, inspect.signature(emit)
        self.literal = [parameter.annotation is int for parameter in signature.parameters.values()]
        self.gives_nothing = signature.return_annotation is None
        self.signatures: dict[tuple[Any, ...], Any] = {}
        super().__init__(f"intrinsic{next(self._serial)}")

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        pairs = list(zip(self._literal(), args, strict=False))
        if any(needed and not isinstance(kind, types.IntegerLiteral) for needed, kind in pairs):
            return None
        kinds = tuple(kind if needed else types.unliteral(kind) for needed, kind in pairs)
        if kinds not in self.signatures:
            self.signatures[kinds] = (types.none if self.gives_nothing else self._result_type(kinds))(*kinds)
        return self.signatures[kinds]

    def _literal(self) -> Any:
        return itertools.chain(self.literal, itertools.repeat(False))

    def get_call_signatures(self) -> Any:
        return list(self.signatures.values()), True

    def get_impl_key(self, sig: Any) -> Any:
        return self

    def run(self, builder: ir.IRBuilder, kinds: Any, values: Any) -> Any:
        token = building.set(builder)
        try:
            return self.emit(*map(_argument, self._literal(), kinds, values))
        finally:
            building.reset(token)

    def _result_type(self, kinds: Any) -> Any:
        signature = ir.FunctionType(ir.VoidType(), map(contexts()[1].get_value_type, kinds))
        trial = ir.Function(ir.Module(), signature, "trial")
        match result := self.run(ir.IRBuilder(trial.append_basic_block()), kinds, trial.args):
            case Lanes():
                return _Vector(result.dtype, result.count)
            case Buffer():
                return Pointer(result.dtype, result.pointer.type.addrspace)
        return types.none if result is None else types.int64 if result.type == INT64 else types.boolean


register_model(_Intrinsic)(models.OpaqueModel)
for _kind in (_Vector, Pointer):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def _argument(literal: bool, kind: Any, value: Any) -> Any:
    if literal:
        return kind.literal_value
    if isinstance(kind, _Vector):
        return Lanes(value, kind.element, kind.count)
    return Buffer(value, kind.element) if isinstance(kind, Pointer) else Lanes.of_scalar(value, np.dtype(kind.name))


@dataclass(frozen=True)
class _Exposed:
    _numba_type_: _Intrinsic


def expose(emit: Callable[..., Any]) -> Any:
    """Let a function for Numba call one that emits LLVM instructions.

    A parameter annotated `int` takes a literal. Any other takes a Buffer or Lanes, which a plain number becomes.
    The function returns one of those, a plain LLVM int64 or bool, or None; a trial run tells Numba which.
    """
    return _Exposed(_Intrinsic(emit))


def _on_integers(combine: Callable[[Lanes, Lanes], Lanes]) -> _Intrinsic:
    return _Intrinsic(lambda a, b: combine(convert(a, I64), convert(b, I64)).first())


_PLAIN = "add", "sub", "mul", "and_", "or_", "xor", "lshift", "rshift", "lt", "le", "gt", "ge"
_BINARY: dict[Any, Callable[[Lanes, Lanes], Lanes]] = {
    **{getattr(operator, name): getattr(operator, name) for name in _PLAIN},
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.eq: Lanes.equals,
    operator.ne: lambda a, b: ~a.equals(b),
    operator.floordiv: quotient,
    operator.mod: modulo,
}
_OPERATORS = {function: _on_integers(combine) for function, combine in _BINARY.items()}
_OPERATORS[bool] = _Intrinsic(lambda x: (~x.equals(0)).first())


class _Typing(BaseContext):
    def init(self) -> None:
        """Without the rules for attributes, which load the usual contexts."""
        registry = templates.Registry()
        registry.functions, registry.globals = (
            templates.builtin_registry.functions[:],
            templates.builtin_registry.globals[:],
        )
        self.install_registry(registry)

    def refresh(self) -> None:
        pass

    def resolve_value_type(self, val: Any) -> Any:
        return _OPERATORS[val] if callable(val) and val in _OPERATORS else super().resolve_value_type(val)


class _Target(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        """The modules that are imported above have registered all that is needed."""

    def post_lowering(self, mod: Any, library: Any) -> None:
        """Kernels call nothing in Numba's runtime."""

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        if not isinstance(fn, _Intrinsic):
            return super().get_function(fn, sig, _firstcall)

        def lower(builder: ir.IRBuilder, values: Any, loc: Any = None) -> Any:
            match result := fn.run(builder, sig.args, values):
                case Lanes(value) | Buffer(value):
                    return value
            return self.get_dummy_value() if result is None else result

        return lower

    def get_constant_generic(self, builder: Any, ty: Any, val: Any) -> Any:
        return self.get_dummy_value() if isinstance(ty, _Intrinsic) else super().get_constant_generic(builder, ty, val)


@cache
def contexts() -> tuple[Any, Any]:
    """For typing, and for lowering."""
    return (typing_context := _Typing()), _Target(typing_context)
