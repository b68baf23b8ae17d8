"""Matrix products."""

from typing import Any

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.primitives.checks import common_dtype
from ....ir.types import COMPLEX, NUMBERS
from ...tensor import Tensor, apply, composite
from ..arguments import need_rank, only_default
from ..calling import Matching
from ..nn.channels import per_channel
from ..operator import Random, Sample, basic_operator
from ..shape.shapes import expand_dims, squeeze, swapaxes


def _multiply(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, name: str) -> Tensor:
    if min(a.ndim, b.ndim) < 2:
        raise ShapeError(f"cannot multiply {a.ir_type} by {b.ir_type}: each needs two axes or more.")
    common_dtype([a.ir_type, b.ir_type], NUMBERS + COMPLEX)
    inner_a, (inner_b, outer_b) = a.shape[-1 - transpose_a], b.shape[-2:][:: -1 if transpose_b else 1]
    if inner_a != inner_b:
        would_match = name and inner_a == outer_b
        hint = f"The sizes would match with {name}(transpose_b={not transpose_b})." if would_match else ""
        raise ShapeError(
            f"cannot multiply {a.ir_type} by {b.ir_type}: inner sizes {inner_a} and {inner_b} differ.", hint
        )
    return apply(prims.MATMUL, swapaxes(a, -1, -2) if transpose_a else a, swapaxes(b, -1, -2) if transpose_b else b)


@basic_operator(
    "MatMul mm .mm",
    Sample(Random(13, 9), Random(9, 21)),
    Sample(Random(9, 7), Random(3, 9), transpose_a=True, transpose_b=True),
    dtypes=NUMBERS,
)
def matrix_product(input: Tensor, mat2: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    need_rank(input, 2)
    need_rank(mat2, 2)
    return _multiply(input, mat2, transpose_a, transpose_b, "MatMul")


@basic_operator("BatchMatMul bmm .bmm", Sample(Random(2, 3, 7, 9), Random(3, 18, 9), transpose_b=True), dtypes=NUMBERS)
def batch_product(input: Tensor, mat2: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return _multiply(input, mat2, transpose_a, transpose_b, "BatchMatMul")


@basic_operator(
    "matmul .matmul .__matmul__", Sample(Random(2, 7, 9), Random(9)), Sample(Random(9), Random(9, 5)), dtypes=NUMBERS
)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """As NumPy's: a vector is a row on the left and a column on the right."""
    a, b = expand_dims(input, 0) if input.ndim == 1 else input, expand_dims(other, 1) if other.ndim == 1 else other
    result = _multiply(a, b, False, False, "")
    vectors = [axis for axis, operand in ((-2, input), (-1, other)) if operand.ndim == 1]
    return squeeze(result, axis=vectors) if vectors else result


@basic_operator("Dense dense", Sample(Random(2, 7, 9), Random(20, 9), Random(20)), dtypes=NUMBERS, wide=True)
def dense(input: Tensor, weight: Matching, bias: Any = None) -> Tensor:
    need_rank(weight, 2)
    if input.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"expects {weight.shape[1]} input features for weights {weight.ir_type}, but got {input.ir_type}."
        )
    result = matmul(input, swapaxes(weight, 0, 1))
    return composite("dense", result if bias is None else result + bias, input, weight, bias)


@basic_operator("BiasAdd bias_add", Sample(Random(2, 5, 3, 7), Random(5)), dtypes=NUMBERS)
def bias_add(input_x: Tensor, bias: Matching, *, data_format: str = "NCHW") -> Tensor:
    only_default(data_format=(data_format, "NCHW"))
    return input_x + per_channel(input_x, bias)
