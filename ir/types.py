"""Element types, dimensions and the type of a tensor."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .errors import ArgumentError, UnsupportedError

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

ALIGNMENT = 64  # bytes: of the arena, and of each value that is placed in it

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))

FLOATS = (F16, F32, F64)
INTEGERS = (I8, I16, I32, I64, U8, U16, U32, U64)
NUMBERS = INTEGERS + FLOATS
BITS = (BOOL, *INTEGERS)
ALL = (BOOL, *NUMBERS)


def short_name(dtype: DType) -> str:
    return {"b": "bool", "V": "bf16"}.get(dtype.kind) or f"{dtype.kind}{dtype.itemsize * 8}"


DTYPES = {short_name(dtype): dtype for dtype in ALL}


def computed_as(dtype: DType) -> DType:
    """float16 is storage: arithmetic on it runs in float32."""
    return F32 if dtype == F16 else dtype


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@dataclass(frozen=True)
class Symbol:
    """A size that is not known while compiling: an input gives it, or a node finds it at run time."""

    name: str

    def __str__(self) -> str:
        return self.name


Dim: TypeAlias = int | Symbol


class TensorType(NamedTuple):
    dtype: DType
    dims: tuple[Dim, ...]

    @property
    def shape(self) -> Shape:
        """The dimensions as numbers, for code that does arithmetic on them."""
        if Symbol in map(type, self.dims):
            raise UnsupportedError(f"cannot take {self}: symbolic sizes are not supported yet.")
        return self.dims  # pyright: ignore[reportReturnType]

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{short_name(self.dtype)}[{','.join(map(str, self.dims))}]"


def type_of(array: np.ndarray) -> TensorType:
    return TensorType(array.dtype, array.shape)


def parse_type(text: str) -> TensorType:
    """Read a type such as "f32[N,3,224,224]". Spaces, and the dtype's letter case, do not matter."""
    match = re.fullmatch(r"\s*(\w+)\s*\[(.*)\]\s*", text, re.ASCII)
    dims = [dim.strip() for dim in match[2].split(",")] if match and match[2].strip() else []
    if not match or match[1].lower() not in DTYPES or not all(dim.isdecimal() or dim.isidentifier() for dim in dims):
        raise ArgumentError(f"{text!r} is not a tensor type.", f"Write f32[1,3,224,224]; dtypes: {' '.join(DTYPES)}.")
    return TensorType(DTYPES[match[1].lower()], tuple(int(dim) if dim.isdecimal() else Symbol(dim) for dim in dims))
