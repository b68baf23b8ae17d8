"""MindSpore's dtypes, and the rules by which operands of different dtypes meet."""

import builtins
from typing import Any, NamedTuple

import numpy as np

from ..ir import types
from ..ir.errors import ArgumentTypeError
from ..ir.types import BF16, BOOL, C64, COMPLEX, F16, F32, I64, U16, U32, U64, DType, computed_as


class Type:
    """There is one instance for each dtype."""

    def __init__(self, numpy: DType) -> None:
        self.numpy = numpy

    def __str__(self) -> str:
        return self.numpy.name.capitalize().replace("Uint", "UInt").replace("Bf", "BF")

    def __repr__(self) -> str:
        return f"mindspore.{self.numpy.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return pytype_to_dtype, (self.numpy.name,)


TYPES = {dtype: Type(dtype) for dtype in types.STORED}
bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64 = (TYPES[dtype] for dtype in types.BITS)
float16, float32, float64, bfloat16, complex64, complex128 = (TYPES[dtype] for dtype in types.FLOATS + types.COMPLEX)
byte, short, intc, intp, ubyte, ushort, uintc, uintp = int8, int16, int32, int64, uint8, uint16, uint32, uint64
half, single, double, long, cfloat, cdouble = float16, float32, float64, int64, complex64, complex128

__all__ = [name for name, value in list(globals().items()) if isinstance(value, Type)]  # pyright: ignore
__all__ += ["Type", "dtype_to_nptype", "dtype_to_pytype", "pytype_to_dtype"]


class TensorType(NamedTuple):
    """What `ops.typeof` says of a Tensor."""

    element: Type

    def element_type(self) -> Type:
        return self.element


class _Kind(type):
    members: tuple[Type, ...]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Type) and value in cls.members


int_type, uint_type = (int8, int16, int32, int64), (uint8, uint16, uint32, uint64)
float_type, complex_type = (float16, float32, float64, bfloat16), (complex64, complex128)
number_type = int_type + uint_type + float_type + complex_type
_GROUPS = {"int_type": int_type, "uint_type": uint_type, "float_type": float_type, "complex_type": complex_type}
_CLASSES = {"Bool": (bool_,), "Float": float_type[:3], "Int": int_type, "UInt": uint_type}
_CLASSES |= {"BFloat": (bfloat16,), "Complex": complex_type, "Number": (bool_, *number_type)}
KINDS = {name: _Kind(name, (), {"members": members}) for name, members in _CLASSES.items()} | {"Type": Type}

# The rest of `mindspore.dtype`: aliases that shadow Python's names, tuples of dtypes, and classes for `isinstance`.
MORE: dict[str, Any] = {"bool": bool_, "int": int32, "float": float32, "int_": int64, "float_": float32}
MORE |= _GROUPS | {"number_type": number_type, "all_types": (bool_, *number_type)}
MORE |= {"TensorType": TensorType, "type_size_in_bytes": lambda dtype: to_numpy(dtype).itemsize}
MORE |= KINDS

_PYTHON = {builtins.bool: BOOL, builtins.int: I64, builtins.float: F32, builtins.complex: C64}
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, BF16.kind: 2, "c": 3}


def dtype_to_nptype(type_: Type) -> type:
    return to_numpy(type_).type


def dtype_to_pytype(type_: Type) -> type:
    return type(np.zeros((), computed_as(to_numpy(type_))).item())


def pytype_to_dtype(obj: Any) -> Type:
    return obj if isinstance(obj, Type) else TYPES[np.dtype(obj)]


def to_numpy(dtype: Any) -> DType:
    if not isinstance(dtype, Type):
        raise ArgumentTypeError(f"needs a dtype such as mindspore.float32, but got {dtype!r}.")
    return dtype.numpy


def of_scalar(number: float) -> DType:
    return next(dtype for kind, dtype in _PYTHON.items() if isinstance(number, kind))


def promote(a: DType, b: DType) -> DType:
    """Of two tensors: bool < integer < float < complex, then the wider."""
    if a == b:
        return a
    if BOOL not in (a, b) and {a, b} & {U16, U32, U64}:
        raise ArgumentTypeError(f"cannot combine {TYPES[a]} with {TYPES[b]}.", "Cast one of them.")
    if {a, b} == {F16, BF16}:
        return F32
    if _KINDS[a.kind] == _KINDS[b.kind] or min(_KINDS[a.kind], _KINDS[b.kind]) >= _KINDS["f"]:
        return np.promote_types(computed_as(a), computed_as(b)) if BF16 in (a, b) else np.promote_types(a, b)
    return a if _KINDS[a.kind] > _KINDS[b.kind] else b


def promote_with_scalar(dtype: DType, number: float) -> DType:
    """A Python number follows the tensor, unless it is of a higher kind."""
    own = of_scalar(number)
    if _KINDS[own.kind] <= _KINDS[dtype.kind]:
        return dtype
    return promote(dtype, own) if own in COMPLEX else own


def is_narrowing(source: DType, target: DType) -> bool:
    return _KINDS[source.kind] > _KINDS[target.kind]
