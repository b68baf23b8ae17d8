"""Complex numbers: their own operators, and what the others do with them.

An operator that takes every dtype takes these too, as far as its primitives do: movement, sums, products and equality.
Any other must be named here, since a formula for real numbers is often wrong without a conjugate.
"""

from collections.abc import Callable
from typing import Any

from ....ir import primitives as prims
from ....ir.primitives.checks import broadcast_dims
from ....ir.types import COMPLEX, F32, F64
from ...dtype import to_numpy
from ...origins import running_operator
from ...tensor import Tensor, apply, as_dtype
from .. import arithmetic
from ..arithmetic import as_float, cos, equal, exp, log, select, sin, sqrt
from ..calling import Matching
from ..linalg import products
from ..operator import Operator, Random, Sample, operator
from ..reduce import cumulative, reductions
from ..shape.creation import zeros_like
from ..shape.shapes import stack
from .elementary import atan2, copysign, cosh, hypot, sinh

ONE = Sample(Random(3, 37))


def for_complex(*operators: Operator) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The body that these operators run when their first operand is complex."""

    def define(body: Callable[..., Any]) -> Callable[..., Any]:
        for each in operators:
            each.complex_body = body
        return body

    return define


@operator("view_as_real", dtypes=COMPLEX)
def view_as_real(input: Tensor) -> Tensor:
    """A copy, with the two parts along a new last axis."""
    return apply(prims.AS_REAL, input)


@operator("view_as_complex", dtypes=(F32, F64))
def view_as_complex(input: Tensor) -> Tensor:
    return apply(prims.AS_COMPLEX, input)


@operator("Complex complex", dtypes=(F32, F64))
def from_parts(real: Tensor, imag: Matching) -> Tensor:
    shape = broadcast_dims([real.ir_type, imag.ir_type])
    return view_as_complex(stack([real.broadcast_to(shape), imag.broadcast_to(shape)], axis=-1))


@operator("Polar polar", dtypes=(F32, F64))
def polar(abs: Tensor, angle: Matching) -> Tensor:
    return from_parts(abs * cos(angle), abs * sin(angle))


@operator("Real real .real", ONE)
def real(input: Tensor) -> Tensor:
    return view_as_real(input)[..., 0] if input.dtype.numpy in COMPLEX else input


@operator("Imag imag .imag", ONE)
def imag(input: Tensor) -> Tensor:
    return view_as_real(input)[..., 1] if input.dtype.numpy in COMPLEX else zeros_like(input)


@operator("Conj conj .conj", ONE)
def conj(input: Tensor) -> Tensor:
    return from_parts(real(input), -imag(input)) if input.dtype.numpy in COMPLEX else input


@operator("isreal .isreal", ONE)
def isreal(input: Tensor) -> Tensor:
    return equal(imag(input), 0)


@operator("Angle angle .angle", ONE)
def angle(input: Tensor) -> Tensor:
    return atan2(as_float(imag(input)), as_float(real(input)))


@operator("ComplexAbs", dtypes=COMPLEX)
def magnitude(x: Tensor) -> Tensor:
    return hypot(real(x), imag(x))


for_complex(arithmetic.absolute)(magnitude)
for_complex(exp)(lambda x: polar(exp(real(x)), imag(x)))
for_complex(log)(lambda x: from_parts(log(magnitude(x)), angle(x)))
for_complex(sin)(lambda x: from_parts(sin(real(x)) * cosh(imag(x)), cos(real(x)) * sinh(imag(x))))
for_complex(cos)(lambda x: from_parts(cos(real(x)) * cosh(imag(x)), -sin(real(x)) * sinh(imag(x))))
for_complex(arithmetic.power)(lambda x, y: select(equal(x, 0), as_dtype(equal(y, 0), x.dtype.numpy), exp(y * log(x))))
for_complex(arithmetic.isinf)(lambda x: arithmetic.isinf(view_as_real(x)).any(-1))
for_complex(arithmetic.isfinite)(lambda x: arithmetic.isfinite(view_as_real(x)).all(-1))


@for_complex(sqrt)
def _sqrt(x: Tensor) -> Tensor:
    """The larger part comes first, so that nothing cancels."""
    a, b = real(x), imag(x)
    larger = sqrt(magnitude(x) / 2 + abs(a) / 2)
    smaller = abs(b) / select(equal(larger, 0), 1, 2 * larger)
    return from_parts(select(a < 0, smaller, larger), copysign(select(a < 0, larger, smaller), b))


@for_complex(arithmetic.cast)
def _cast(x: Tensor, dtype: Any) -> Tensor:
    """The user's own cast to a real number keeps the real part. One inside another operator is refused."""
    is_asked_for = running_operator.get() in ("Cast", "astype") and to_numpy(dtype).kind not in "bc"
    return as_dtype(real(x) if is_asked_for else x, to_numpy(dtype))


@for_complex(reductions.reduce_mean)
def _mean(x: Tensor, *args: Any, **attrs: Any) -> Tensor:
    return from_parts(*(reductions.reduce_mean(part, *args, **attrs) for part in (real(x), imag(x))))


for _same in (
    *(arithmetic.neg, arithmetic.add, arithmetic.sub, arithmetic.sub_scaled, arithmetic.square),
    *(arithmetic.real_div, arithmetic.div, cumulative.cumsum),
    *(products.matrix_product, products.batch_product, products.matmul),
):
    _same.complex_body = _same.body
