"""Typed LLVM vectors with Python's operators, so that intrinsics read like the arithmetic that they emit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from ...ir.types import BOOL, F32, F64, FLOATS, HALVES, DType

building: ContextVar[ir.IRBuilder] = ContextVar("building")
INT32, INT64 = ir.IntType(32), ir.IntType(64)
_FIRST = INT32(0)


def builder() -> Any:
    """The IRBuilder of the kernel being compiled."""
    return building.get()


@cache
def element_type(dtype: DType) -> Any:
    """float16 and bfloat16 are carried as their bits."""
    if dtype in (F32, F64):
        return ir.FloatType() if dtype == F32 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else dtype.itemsize * 8)


@cache
def vector_type(dtype: DType, count: int) -> Any:
    """Padded to a power of two: LLVM keeps any other width in scalar registers from one block to the next."""
    return ir.VectorType(element_type(dtype), 1 << (count - 1).bit_length())


def call(name: str, result: Any, *args: Any, var_arg: bool = False) -> Any:
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [] if var_arg else [arg.type for arg in args], var_arg), name)
    return builder().call(module.globals[name], args)


def mangled(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffle(vector: Any, picks: Sequence[int], other: Any = None) -> Any:
    """Picks past the end of `vector` come from `other`, or are zero."""
    other = vector.type(None) if other is None else other
    return builder().shuffle_vector(vector, other, _mask(*picks))


@lru_cache(512)
def _mask(*picks: int) -> Any:
    """llvmlite takes long to make a constant of many lanes, and to print it the first time."""
    return ir.VectorType(INT32, len(picks))(list(picks))


def resize(vector: Any, width: int) -> Any:
    held = vector.type.count
    return vector if held == width else shuffle(vector, [min(lane, held) for lane in range(width)])


@dataclass(frozen=True, eq=False)
class Lanes:
    """`count` elements. Any further lanes of `value` hold no data and never reach memory."""

    value: Any
    dtype: DType
    count: int = 1

    @staticmethod
    def of_scalar(value: Any, dtype: DType) -> Lanes:
        vector = vector_type(dtype, 1)
        if isinstance(value, ir.Constant):
            return Lanes(vector([value]), dtype)
        return Lanes(builder().insert_element(vector(None), value, _FIRST), dtype)

    @staticmethod
    def constant(number: float, dtype: DType) -> Lanes:
        element = float(dtype.type(number)) if dtype in FLOATS else int(number)
        element = int(np.array(element, dtype).view(np.uint16)) if dtype in HALVES else element
        return Lanes(vector_type(dtype, 1)([element]), dtype)

    @staticmethod
    def lane_numbers(dtype: DType, count: int) -> Lanes:
        vector = vector_type(dtype, count)
        return Lanes(vector(list(range(vector.count))), dtype, count)

    def first(self) -> Any:
        match self.value:
            case ir.Constant(constant=[element, *_]):
                return element
            case ir.InsertElement(operands=[_, element, place]) if place is _FIRST:
                return element
        return builder().extract_element(self.value, _FIRST)

    def like(self, value: Any, dtype: DType | None = None) -> Lanes:
        return Lanes(value, self.dtype if dtype is None else dtype, self.count)

    def splat(self, count: int) -> Lanes:
        if self.count == count:
            return self
        if self.dtype == BOOL:  # LLVM would shuffle a mask's bits one by one
            vector = vector_type(BOOL, count)
            return Lanes(builder().select(self.first(), vector([1] * vector.count), vector(None)), BOOL, count)
        return Lanes(shuffle(self.value, [0] * vector_type(self.dtype, count).count), self.dtype, count)

    def apply(self, instruction: str, dtype: DType) -> Lanes:
        """One of LLVM's conversions."""
        return self.like(getattr(builder(), instruction)(self.value, vector_type(dtype, self.count)), dtype)

    def view(self, dtype: DType) -> Lanes:
        return self.apply("bitcast", dtype)

    def bits(self) -> Lanes:
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    def intrinsic(self, name: str, *others: Operand) -> Lanes:
        operands = align(self, *others)
        vector = operands[0].value.type
        return operands[0].like(call(f"llvm.{name}.{mangled(vector)}", vector, *(each.value for each in operands)))

    def as_integer(self) -> Any:
        """A mask's lanes as the bits of one integer."""
        integer = ir.IntType(self.value.type.count)
        return builder().and_(builder().bitcast(self.value, integer), integer((1 << self.count) - 1))

    def any(self) -> Any:
        bits = self.as_integer()
        return builder().icmp_unsigned("!=", bits, bits.type(0))

    def binary(self, other: Operand, floating: str, signed: str, unsigned: str = "") -> Lanes:
        a, b = align(self, other)
        instruction = {"f": floating, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a.like(getattr(builder(), instruction)(a.value, b.value))

    def compare(self, relation: str, other: Operand) -> Lanes:
        a, b = align(self, other)
        floating = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        instruction = {"f": floating, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.like(getattr(builder(), instruction)(relation, a.value, b.value), BOOL)

    def __add__(self, other: Operand) -> Lanes:
        return self.binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Lanes:
        return self.binary(other, "fsub", "sub")

    def __mul__(self, other: Operand) -> Lanes:
        return self.binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Lanes:
        """For integers this truncates, and the divisor must be safe in every lane."""
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Lanes:
        return self.binary(other, "frem", "srem", "urem")

    def __and__(self, other: Operand) -> Lanes:
        return self.binary(other, "", "and_")

    def __or__(self, other: Operand) -> Lanes:
        return self.binary(other, "", "or_")

    def __xor__(self, other: Operand) -> Lanes:
        return self.binary(other, "", "xor")

    def __lshift__(self, other: Operand) -> Lanes:
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Lanes:
        return self.binary(other, "", "ashr", "lshr")

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __neg__(self) -> Lanes:
        return Lanes.constant(-0.0, self.dtype) - self  # NVVM's LLVM has no `fneg`; newer ones make one of this

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __lt__(self, other: Operand) -> Lanes:
        return self.compare("<", other)

    def __le__(self, other: Operand) -> Lanes:
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self.compare(">=", other)

    def equals(self, other: Operand) -> Lanes:
        return self.compare("==", other)

    def is_nan(self) -> Lanes:
        return self.compare("!=", self)


Operand: TypeAlias = Lanes | float


def align(*operands: Operand, count: int = 1) -> list[Lanes]:
    """Numbers take the dtype of the other operands, and single lanes take their count."""
    vectors = [each for each in operands if isinstance(each, Lanes)]
    count = max(count, *(each.count for each in vectors))
    return [
        (each if isinstance(each, Lanes) else Lanes.constant(each, vectors[0].dtype)).splat(count) for each in operands
    ]


def select(mask: Lanes, a: Operand, b: Operand) -> Lanes:
    a, b = align(a, b, count=mask.count)
    return a.like(builder().select(mask.splat(a.count).value, a.value, b.value))


def unless(rare: Any, usual: Callable[[], Lanes], otherwise: Callable[[], Lanes]) -> Lanes:
    """A real branch on an LLVM bool: only one side runs."""
    sides = []
    with builder().if_else(rare, likely=False) as branches:
        for branch, emit in zip(branches, (otherwise, usual), strict=True):
            with branch:
                sides.append((emit(), builder().block))
    result = builder().phi(sides[0][0].value.type)
    for side, block in sides:
        result.add_incoming(side.value, block)
    return sides[0][0].like(result)


def fma(a: Lanes, b: Operand, c: Operand) -> Lanes:
    """Rounded once where the processor has the instruction, twice where it has not."""
    return a.intrinsic("fmuladd", b, c) if a.dtype.kind == "f" else a * b + c


def floor_divide(index: Any, size: Any) -> Any:
    """Divides 64-bit LLVM integers, or vectors of them, and rounds down. Nothing uses a quotient by 0."""
    emit, number = builder(), index.type
    if not (isinstance(size, ir.Constant) and isinstance(size.constant, int) and size.constant):
        size = emit.select(emit.icmp_signed("==", size, number(0)), number(1), size)
    sign = emit.ashr(index, number(63))
    return emit.xor(emit.udiv(emit.xor(index, sign), size), sign)
