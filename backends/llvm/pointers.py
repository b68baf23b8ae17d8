"""A buffer, as a kernel's intrinsics see it."""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ...ir.types import BOOL, U8, DType
from .conversions import convert
from .vectors import Lanes, builder, element_type, resize, vector_type


def stored_as(dtype: DType) -> DType:
    return U8 if dtype == BOOL else dtype


@dataclass(frozen=True)
class Buffer:
    pointer: Any
    dtype: DType

    def address(self, offset: Any, count: int) -> Any:
        vector = ir.VectorType(element_type(stored_as(self.dtype)), count)
        return builder().bitcast(builder().gep(self.pointer, [offset]), vector.as_pointer())

    def unpack(self, vector: Any, count: int) -> Lanes:
        stored = stored_as(self.dtype)
        return convert(Lanes(resize(vector, vector_type(stored, count).count), stored, count), self.dtype)

    def pack(self, value: Lanes, count: int) -> Any:
        return resize(convert(value, stored_as(self.dtype)).splat(count).value, count)
