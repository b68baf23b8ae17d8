"""The small language that Numba is taught for kernels: integers, ranges, vectors, buffers and intrinsics.

Every operation in it is an intrinsic, and every variable has one type, so a single forward pass finds all types.
Numba's own inference solves constraints, and tries every rule for arrays on each `+`.
"""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import ir as numba_ir
from numba.core import types

from ...ir.types import I64, DType, short_name
from .conversions import convert
from .pointers import Buffer, stored_as
from .statements import stack_slot
from .vectors import INT32, INT64, Lanes, builder, building, element_type, floor_divide, vector_type

_NUMBERS = {kind: np.dtype(kind.name) for kind in (types.boolean, types.int64, types.uint64, types.float64)}
_literal = lru_cache(1024)(types.IntegerLiteral)


class _Vector(types.Type):
    def __init__(self, dtype: DType, count: int) -> None:
        self.element, self.count, self.llvm = dtype, count, vector_type(dtype, count)
        super().__init__(f"{short_name(dtype)}x{count}")


class PointerType(types.Type):
    def __init__(self, dtype: DType, space: int) -> None:
        self.element, self.llvm = dtype, element_type(stored_as(dtype)).as_pointer(space)
        super().__init__(f"{short_name(dtype)}_buffer{space}")


class Intrinsic(types.Type):
    """Lets a function for Numba call one that emits LLVM instructions. It is its own type.

    A parameter annotated `int` takes a literal. Any other takes a Buffer or Lanes, which a plain number becomes.
    The function returns one of those, a plain LLVM int64, float64 or bool, or None; a trial run tells which.
    """

    _serial = itertools.count()

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.emit, self._results = emit, {}
        super().__init__(f"intrinsic{next(self._serial)}")

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.emit)

    @cached_property
    def _literals(self) -> list[bool]:
        return [parameter.annotation is int for parameter in self._signature.parameters.values()]

    def _with_literals(self, kinds: Sequence[Any]) -> Iterator[tuple[bool, Any]]:
        return zip(itertools.chain(self._literals, itertools.repeat(False)), kinds, strict=False)

    def result_type(self, kinds: Sequence[Any]) -> Any:
        if self._signature.return_annotation is None:
            return types.none
        key = tuple([kind.name if wanted else plain(kind).name for wanted, kind in self._with_literals(kinds)])
        if key not in self._results:
            trial = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), map(llvm_type, kinds)), "trial")
            self._results[key] = _type_of_result(self.run(ir.IRBuilder(trial.append_basic_block()), kinds, trial.args))
        return self._results[key]

    def run(self, builder: ir.IRBuilder, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
        token = building.set(builder)
        try:
            pairs = zip(self._with_literals(kinds), values, strict=True)
            return self.emit(*[kind.literal_value if wanted else _wrapped(x, kind) for (wanted, kind), x in pairs])
        finally:
            building.reset(token)


def plain(kind: Any) -> Any:
    return kind.literal_type if type(kind) is types.IntegerLiteral else kind


def llvm_type(kind: Any) -> Any:
    """A function and None need no value, so a bit stands for them."""
    if isinstance(kind, _Vector | PointerType):
        return kind.llvm
    return element_type(_NUMBERS[plain(kind)]) if plain(kind) in _NUMBERS else ir.IntType(1)


def _wrapped(value: Any, kind: Any) -> Lanes | Buffer:
    if type(kind) is _Vector:
        return Lanes(value, kind.element, kind.count)
    return Buffer(value, kind.element) if type(kind) is PointerType else Lanes.of_scalar(value, _NUMBERS[plain(kind)])


def _type_of_result(result: Any) -> Any:
    match result:
        case None:
            return types.none
        case Lanes():
            return _Vector(result.dtype, result.count)
        case Buffer():
            return PointerType(result.dtype, result.pointer.type.addrspace)
    return next(kind for kind in _NUMBERS if llvm_type(kind) == result.type)


def _word(x: Lanes) -> Any:
    return convert(x, I64).first()


def _arithmetic(instruction: str, a: Lanes, b: Lanes) -> Any:
    return getattr(builder(), instruction)(_word(a), _word(b))


def _compare(relation: str, a: Lanes, b: Lanes) -> Any:
    return builder().icmp_signed(relation, _word(a), _word(b))


def _quotient(a: Lanes, b: Lanes) -> Any:
    """It works on plain integers, which LLVM's analysis of loops understands."""
    return floor_divide(_word(a), _word(b))


def _modulo(a: Lanes, b: Lanes) -> Any:
    return builder().sub(_word(a), builder().mul(_quotient(a, b), _word(b)))


def _truth(x: Lanes) -> Any:
    return x.first() if x.dtype.kind == "b" else builder().icmp_signed("!=", _word(x), INT64(0))


def _range(*bounds: Lanes) -> Buffer:
    """It is its own iterator: the present value, the stop and the step."""
    words = [*map(_word, bounds), INT64(1)]
    start, stop, step = [INT64(0), *words] if len(bounds) == 1 else words[:3]
    state = Buffer(builder().gep(stack_slot(ir.ArrayType(INT64, 3)), [INT32(0), INT32(0)]), I64)
    for number, word in enumerate([builder().sub(start, step), stop, step]):
        builder().store(word, builder().gep(state.pointer, [INT32(number)]))
    return state


def _field(state: Buffer, number: int) -> Any:
    return builder().load(builder().gep(state.pointer, [INT32(number)]) if number else state.pointer)


def _advance(state: Buffer) -> Buffer:
    builder().store(builder().add(_field(state, 0), _field(state, 2), flags=["nsw"]), state.pointer)
    return state


def _goes_on(state: Buffer) -> Any:
    value, stop, step, compare = *(_field(state, number) for number in range(3)), builder().icmp_signed
    return builder().select(compare(">", step, INT64(0)), compare("<", value, stop), compare(">", value, stop))


_INSTRUCTIONS = {name: name for name in ("add", "sub", "mul", "and_", "or_", "xor")}
_INSTRUCTIONS |= {"lshift": "shl", "rshift": "ashr"}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_EMITTERS: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, name): partial(_arithmetic, each) for name, each in _INSTRUCTIONS.items()},
    **{getattr(operator, name): partial(_compare, each) for name, each in _RELATIONS.items()},
    operator.floordiv: _quotient,
    operator.mod: _modulo,
    operator.neg: lambda x: (-x).first(),
    operator.not_: lambda x: builder().not_(_truth(x)),
    bool: _truth,
    range: _range,
    # The steps of a `for`, as Numba names them.
    "getiter": lambda state: state,
    "iternext": _advance,
    "pair_first": lambda state: _field(state, 0),
    "pair_second": _goes_on,
}
_BUILTINS = {name: Intrinsic(emit) for name, emit in _EMITTERS.items()}

Call = tuple[Intrinsic, list[str]]
"""What an expression does, and to which variables."""


def infer_types(function: Any, arguments: Sequence[Any], result: Any) -> tuple[dict[str, Any], dict[Any, Call]]:
    """For a function in Numba's IR: the type of each variable, and the Call of each expression that is one."""
    kinds, calls = {f"arg.{name}": kind for name, kind in zip(function.arg_names, arguments, strict=True)}, {}

    def type_of(value: Any) -> Any:
        match value:
            case numba_ir.Const() | numba_ir.Global():
                return _type_of_constant(value.value)
            case numba_ir.Var():
                return kinds[value.name]
            case numba_ir.Arg():
                return arguments[value.index]
        match value.op:
            case "cast":  # of what is returned
                return result
            case "getattr":  # an int in a class or a module, such as the offset of a record's field
                return _literal(getattr(function.get_definition(value.value).value, value.attr))
            case "build_tuple":
                return types.Tuple([kinds[each.name] for each in value.items])
            case "exhaust_iter":
                return kinds[value.value.name]
            case "static_getitem":
                return kinds[value.value.name][value.index]
            case "call":  # Python passes more than 30 arguments as a tuple
                intrinsic = kinds[value.func.name]
                operands = function.get_definition(value.vararg).items if value.vararg else value.args
            case "binop" | "inplace_binop":
                operation = value.fn if value.op == "binop" else value.immutable_fn
                intrinsic, operands = _BUILTINS[operation], [value.lhs, value.rhs]
            case op:
                intrinsic, operands = _BUILTINS[value.fn if op == "unary" else op], [value.value]
        calls[value] = intrinsic, (names := [each.name for each in operands])
        return intrinsic.result_type([kinds[name] for name in names])

    for _, block in sorted(function.blocks.items()):
        for statement in block.find_insts(numba_ir.Assign):
            name, kind = statement.target.name, type_of(statement.value)
            if kinds.setdefault(name, kind if len(function._definitions[name]) == 1 else plain(kind)) is not kind:
                assert kinds[name] == plain(kind), f"{name} is both {kinds[name]} and {kind}, at {statement.loc}"
    return kinds, calls


def _type_of_constant(value: Any) -> Any:
    match value:
        case Intrinsic():
            return value
        case bool():
            return types.boolean
        case int():
            return _literal(value)
        case float():
            return types.float64
        case type() | ModuleType() if value not in _BUILTINS:  # only its attributes are used
            return types.none
    return types.none if value is None else _BUILTINS[value]
