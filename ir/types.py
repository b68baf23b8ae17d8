"""Element types, dimensions and the type of a tensor."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from .errors import ArgumentError
from .sizes import Size, at_most, parse_sizes

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

ALIGNMENT = 64  # bytes: of the arena, and of each value that is placed in it

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
BF16 = np.dtype(ml_dtypes.bfloat16)  # its `kind` is "V", so ask whether a dtype is in FLOATS
C64, C128 = np.dtype("c8"), np.dtype("c16")

HALVES = (F16, BF16)
FLOATS = (F16, F32, F64, BF16)
INTEGERS = (I8, I16, I32, I64, U8, U16, U32, U64)
NUMBERS = INTEGERS + FLOATS
BITS = (BOOL, *INTEGERS)
ALL = (BOOL, *NUMBERS)  # that kernels compute on
COMPLEX = (C64, C128)
STORED = ALL + COMPLEX


def short_name(dtype: DType) -> str:
    return {"b": "bool", "V": "bf16"}.get(dtype.kind) or f"{dtype.kind}{dtype.itemsize * 8}"


DTYPES = {short_name(dtype): dtype for dtype in STORED}


def computed_as(dtype: DType) -> DType:
    """float16 and bfloat16 are storage: arithmetic on them runs in float32."""
    return F32 if dtype in HALVES else dtype


def part_dtype(dtype: DType) -> DType:
    """Of a complex number's two parts."""
    return F32 if dtype == C64 else F64


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value."""
    if dtype in FLOATS:
        return -math.inf, math.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


class TensorType(NamedTuple):
    """A size that is known only at run time is a `Size`."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{short_name(self.dtype)}[{','.join(map(str, self.shape))}]"


def type_of(array: np.ndarray) -> TensorType:
    return TensorType(array.dtype, array.shape)


def sizes_given(types: Sequence[TensorType], shapes: Sequence[Shape]) -> dict[str, int]:
    """The value of each symbol that is a whole dimension of these types, from where it first occurs."""
    pairs = [pair for type, shape in zip(types, shapes, strict=True) for pair in zip(type.shape, shape, strict=False)]
    return {size.text: value for size, value in pairs[::-1] if isinstance(size, Size) and size.text in size.symbols}


def parse_type(text: str) -> TensorType:
    """Read a type such as "f32[N,3,224,224]". Spaces, and the dtype's letter case, do not matter."""
    match = re.fullmatch(r"\s*(\w+)\s*\[([\w\s,()*/+-]*)\]\s*", text, re.ASCII)
    with contextlib.suppress(ValueError):
        if match and match[1].lower() in DTYPES and not any(at_most(n, -1) for n in parse_sizes(match[2])):
            return TensorType(DTYPES[match[1].lower()], parse_sizes(match[2]))
    raise ArgumentError(f"{text!r} is not a tensor type.", f"Write f32[1,3,224,224]; dtypes: {' '.join(DTYPES)}.")
