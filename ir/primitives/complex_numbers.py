"""Between complex numbers and pairs of floats along a last axis, which is how they lie in memory."""

import numpy as np

from ..errors import ShapeError
from ..index import At, Index
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar, make
from ..types import C64, C128, COMPLEX, F32, F64, TensorType, part_dtype
from .checks import common_dtype


def _as_complex_type(x: TensorType) -> TensorType:
    if x.shape[-1:] != (2,):
        raise ShapeError(f"needs a last axis of size 2, but got {x}.")
    return TensorType(C64 if common_dtype([x], [F32, F64]) == F32 else C128, x.shape[:-1])


def _pair(at: At, x: Operand) -> Scalar:
    return make("pair", x.dtype, x[*at, Index(0)], x[*at, Index(1)])


# Its `element` rule only says what it reads. A kernel loads the part straight from the operand's buffer.
AS_REAL = Primitive(
    "as_real",
    Kind.VIEW,
    infer=lambda x: TensorType(part_dtype(common_dtype([x], COMPLEX)), (*x.shape, 2)),
    eager=lambda x: np.stack([x.real, x.imag], -1),
    element=lambda at, x: x[at[:-1]],
)

AS_COMPLEX = Primitive(
    "as_complex",
    Kind.BARRIER,
    infer=_as_complex_type,
    eager=lambda x: np.ascontiguousarray(x).view(f"c{2 * x.itemsize}")[..., 0],
    element=_pair,
)
