"""Element types, dimensions and the type of a tensor."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self, TypeAlias, cast

import ml_dtypes
import numpy as np

from .errors import ArgumentError, ShapeError, UnsupportedError
from .sizes import Size, at_most, parse_sizes

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Fixed: TypeAlias = Annotated[int, "fixed"]  # such as an axis. Any other int may be a run-time size
Axes: TypeAlias = tuple[Fixed, ...]

# Both are NumPy's, so every array has a type and every type can be an array's.
MAX_RANK, MAX_BYTES = 32 if np.__version__.startswith("1.") else 64, (1 << 63) - 1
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


def _is_vast(dtype: DType, shape: Sequence[int]) -> bool:
    """As in NumPy, an empty axis does not excuse the others."""
    count = dtype.itemsize
    for size in shape:
        if type(size) is int and size:
            count *= size
    return count > MAX_BYTES


class _Fields(NamedTuple):
    dtype: DType
    shape: Shape


class TensorType(_Fields):
    """A size that is known only at run time is a `Size`."""

    __slots__ = ()

    def __new__(cls, dtype: DType, shape: Shape) -> Self:
        if len(shape) > MAX_RANK:
            raise ShapeError(f"needs a tensor of {len(shape)} axes, but the limit is {MAX_RANK}.")
        if _is_vast(dtype, shape):  # even one that is never stored would overflow a kernel's indices
            raise ShapeError(f"needs a tensor of shape {shape}, which would take 2^63 bytes or more.")
        return tuple.__new__(cls, (dtype, shape))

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


def symbol_places(types: Sequence[TensorType]) -> dict[str, tuple[int, int]]:
    """For each symbol, the number of the type and the axis from which `sizes_given` takes its value."""
    places: Any = [[(number, axis) for axis in range(type.rank)] for number, type in enumerate(types)]
    return cast(Any, sizes_given(types, places))


def read_sizes(text: str) -> tuple[int, ...]:
    """`parse_sizes` for text from outside, whose numbers must fit in a kernel's. Anything else is a ValueError."""
    if not re.fullmatch(r"[\w\s,()*/+?-]*", text, re.ASCII):
        raise ValueError(text)
    sizes = parse_sizes(text)
    if any(int(digits) > MAX_BYTES for digits in re.findall(r"\b\d{19,}", str(sizes))):
        raise ValueError(text)
    return sizes


def shape_fault(dtype: DType, shape: Sequence[int]) -> str:
    """Why no array can have such a shape, or "" if one can."""
    if len(shape) > MAX_RANK:
        return f"it has {len(shape)} axes, but the limit is {MAX_RANK}"
    if any(at_most(size, -1) for size in shape):
        return "a size is negative"
    return "it would take 2^63 bytes or more" * _is_vast(dtype, shape)


def parse_type(text: str) -> TensorType:
    """Read a type such as "f32[N,3,224,224]". Spaces, and the dtype's letter case, do not matter."""
    name, _, sizes = text.strip().partition("[")
    dtype, fault = DTYPES.get(name.rstrip().lower()), ""
    if dtype is not None and sizes.endswith("]"):
        with suppress(ValueError, UnsupportedError):
            if not (fault := shape_fault(dtype, shape := read_sizes(sizes[:-1]))):
                return TensorType(dtype, shape)
    hint = f"Write f32[1,3,224,224]; dtypes: {' '.join(DTYPES)}."
    reason = f": {fault}" if fault else ""
    raise ArgumentError(f"{text!r} is not a tensor type{reason}.", hint)
