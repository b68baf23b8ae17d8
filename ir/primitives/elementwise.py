"""Primitives that compute each element from the elements at its position. Operands broadcast as in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import scalar
from ..errors import ArgumentTypeError
from ..index import At
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..types import (
    ALL,
    BF16,
    BITS,
    BOOL,
    COMPLEX,
    F32,
    F64,
    FLOATS,
    HALVES,
    I32,
    I64,
    NUMBERS,
    STORED,
    U32,
    U64,
    DType,
    TensorType,
    computed_as,
    extremes,
)
from .checks import broadcast_dims, common_dtype
from .movement import broadcast_pair

_SAME_WIDTH = {F32: I32, F64: I64}


def _arithmetic(
    name: str,
    arity: int,
    function: Callable[..., Any],
    dtypes: Sequence[DType],
    cost: int = 1,
    gives: DType | None = None,
) -> Primitive:
    """A primitive that back ends implement under its own name."""

    def infer(*operands: TensorType) -> TensorType:
        if len(operands) != arity:
            raise ArgumentTypeError(f"takes {arity} operand{'s' if arity > 1 else ''}, but got {len(operands)}.")
        dtype = common_dtype(operands, dtypes)
        return TensorType(dtype if gives is None else gives, broadcast_dims(operands))

    def eager(*operands: np.ndarray) -> np.ndarray:
        if (dtype := operands[0].dtype).itemsize == 2 and dtype in HALVES:
            result = eager(*(operand.astype(F32) for operand in operands))
            return result.astype(dtype) if gives is None else result
        return np.asarray(function(*operands), dtype if gives is None else gives)

    def element(at: At, *operands: Operand) -> Scalar:
        dtype = operands[0].dtype if gives is None else gives
        return scalar.compute(name, dtype, *(operand.broadcast(at) for operand in operands))

    return Primitive(name, Kind.MAP, infer, eager, element, cost)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round toward zero, and saturate when divided by zero."""
    if a.dtype.kind in "fc":
        return a / b
    lowest, highest = map(a.dtype.type, extremes(a.dtype))
    return np.where(b == 0, np.where(a > 0, highest, np.where(a < 0, lowest, a)), (a - _remainder(a, b)) // b)


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Has the dividend's sign. For integers, a remainder by zero is zero."""
    return np.fmod(a, b if a.dtype.kind != "i" else np.where(b == -1, 1, b))


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        # A full exponent array keeps NumPy from taking `x ** 0.5` for a square root, which differs at -inf and -0.
        a, b = broadcast_pair(a, b)
        return np.power(a.astype(F64).ravel(), b.astype(F64).ravel()).reshape(a.shape)
    if a.dtype.kind == "u":  # NumPy 1 would take a 0-d uint64 and a Python int to float64
        return a**b
    return np.where(b < 0, np.where(abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def convert(x: np.ndarray, dtype: DType) -> np.ndarray:
    """`astype`, defined for every value: a float goes through int32 or int64, whose lowest value marks a misfit."""
    if BF16 in (x.dtype, dtype) and x.dtype != dtype and F32 not in (x.dtype, dtype):
        return convert(x.astype(F32), dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    x = x.astype(computed_as(x.dtype), copy=False)
    through = I64 if dtype in (U32, I64, U64) else I32
    lowest = float(extremes(through)[0])
    result = np.where(abs(x) < -lowest, x, lowest).astype(through).astype(dtype)
    return np.where((x >= 2.0**63) & (x < 2.0**64), x.astype(U64), result) if dtype == U64 else result


def _select_type(mask: TensorType, a: TensorType, b: TensorType) -> TensorType:
    common_dtype([mask], [BOOL])
    return TensorType(common_dtype([a, b], STORED), broadcast_dims([mask, a, b]))


def _cast_type(x: TensorType, *, dtype: DType) -> TensorType:
    """No cast drops an imaginary part, so that no operator can do that by a slip."""
    common_dtype([x], STORED if dtype in (BOOL, *COMPLEX) else ALL)
    return TensorType(common_dtype([TensorType(dtype, x.shape)], STORED), x.shape)


NEG = _arithmetic("neg", 1, np.negative, NUMBERS + COMPLEX)
ABS = _arithmetic("absolute", 1, np.abs, NUMBERS)
FLOOR = _arithmetic("floor", 1, np.floor, FLOATS)
CEIL = _arithmetic("ceil", 1, np.ceil, FLOATS)
TRUNC = _arithmetic("trunc", 1, np.trunc, FLOATS)
RINT = _arithmetic("rint", 1, np.rint, FLOATS)
SQRT = _arithmetic("sqrt", 1, np.sqrt, FLOATS, cost=4)
EXP = _arithmetic("exp", 1, np.exp, FLOATS, cost=12)
EXPM1 = _arithmetic("expm1", 1, np.expm1, FLOATS, cost=14)
LOG = _arithmetic("log", 1, np.log, FLOATS, cost=16)
LOG1P = _arithmetic("log1p", 1, np.log1p, FLOATS, cost=24)
TANH = _arithmetic("tanh", 1, np.tanh, FLOATS, cost=16)
ERF = _arithmetic("erf", 1, np.frompyfunc(math.erf, 1, 1), FLOATS, cost=24)
SIN = _arithmetic("sin", 1, np.sin, FLOATS, cost=40)
COS = _arithmetic("cos", 1, np.cos, FLOATS, cost=40)

ADD = _arithmetic("add", 2, np.add, NUMBERS + COMPLEX)
SUB = _arithmetic("sub", 2, np.subtract, NUMBERS + COMPLEX)
MUL = _arithmetic("mul", 2, np.multiply, NUMBERS + COMPLEX)
DIV = _arithmetic("div", 2, _divide, NUMBERS + COMPLEX, cost=4)
REM = _arithmetic("rem", 2, _remainder, NUMBERS, cost=100)
POW = _arithmetic("power", 2, _power, NUMBERS, cost=60)
MINIMUM = _arithmetic("minimum", 2, np.minimum, ALL)
MAXIMUM = _arithmetic("maximum", 2, np.maximum, ALL)

# On integers these work bit by bit.
NOT = _arithmetic("logical_not", 1, np.invert, BITS)
AND = _arithmetic("logical_and", 2, np.bitwise_and, BITS)
OR = _arithmetic("logical_or", 2, np.bitwise_or, BITS)
XOR = _arithmetic("logical_xor", 2, np.bitwise_xor, BITS)

EQUAL = _arithmetic("equal", 2, np.equal, STORED, gives=BOOL)
NOT_EQUAL = _arithmetic("not_equal", 2, np.not_equal, STORED, gives=BOOL)
LESS = _arithmetic("less", 2, np.less, ALL, gives=BOOL)
LESS_EQUAL = _arithmetic("less_equal", 2, np.less_equal, ALL, gives=BOOL)

# x * scale + shift. Unlike a mul and an add, it allows a compiler to move the scale into the weights before it.
SCALE_SHIFT = _arithmetic("scale_shift", 3, lambda x, scale, shift: x * scale + shift, FLOATS, cost=2)

SELECT = Primitive(
    "select",
    Kind.MAP,
    infer=_select_type,
    eager=np.where,
    element=lambda at, mask, a, b: scalar.where(mask.broadcast(at), a.broadcast(at), b.broadcast(at)),
    cost=1,
)

CAST = Primitive(
    "cast",
    Kind.MAP,
    infer=_cast_type,
    eager=convert,
    element=lambda at, x, *, dtype: scalar.cast(x[at], dtype),
    cost=1,
)

# The bits of a float32 as an int32, or of a float64 as an int64. Only a target's own passes write it.
FLOAT_BITS = Primitive(
    "float_bits",
    Kind.MAP,
    infer=lambda x: TensorType(_SAME_WIDTH[common_dtype([x], list(_SAME_WIDTH))], x.shape),
    eager=lambda x: x.view(_SAME_WIDTH[x.dtype]).copy(),
    element=lambda at, x: scalar.make("float_bits", _SAME_WIDTH[x.dtype], x[at]),
    cost=1,
)
