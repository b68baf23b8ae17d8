"""The product of two quantized matrices.

A row of either is cut into groups of GROUP numbers, and each number is its integer code times its group's scale. The
weights' codes are unsigned, as x86's dot products need one factor to be, and count from the middle of their range. With
4 bits, byte j of a group has its number j in the low half and its number j + 16 in the high half.
"""

import numpy as np

from .. import scalar
from ..errors import ArgumentError, ArgumentTypeError, ShapeError
from ..index import At, Index
from ..primitive import Kind, Primitive
from ..scalar import Operand, Scalar
from ..sizes import symbols_in
from ..types import BF16, BOOL, F32, I8, I16, I32, U8, Axes, Fixed, TensorType
from .checks import broadcast_dims, common_dtype, listed
from .contraction import check_panel, eager_in_parts, sum_of_products, type_in_parts

GROUP = 32


def zero_code(bits: int) -> int:
    return 1 << (bits - 1)


def bytes_in_group(bits: int) -> int:
    return GROUP * bits // 8


def _quantized_type(
    a: TensorType,
    a_scales: TensorType,
    b: TensorType,
    b_scales: TensorType,
    *offsets: TensorType,
    bits: Fixed,
    panel: Fixed = 0,
    interleave: Fixed = 1,
    parts: Axes = (),
) -> TensorType:
    check_panel(panel)
    if bits not in (4, 8) or interleave not in (1, 2, 4):
        raise ArgumentError(f"takes 4 or 8 bits and an interleave of 1, 2 or 4, but got {bits} and {interleave}.")
    if len(offsets) > 1:
        raise ArgumentTypeError(f"takes 4 or 5 operands, but got {4 + len(offsets)}.")
    common_dtype([a], [I8, I16])
    if min(a_scales.rank, b_scales.rank) < 2 or symbols_in(groups := a_scales.shape[-1]):
        raise ShapeError(f"needs matrices with a fixed number of groups, but got the scales {a_scales} and {b_scales}.")
    rows, columns = a_scales.shape[:-1], b_scales.shape[:-1]
    expected = [
        TensorType(a.dtype, (*rows, groups * GROUP)),
        TensorType(F32, (*rows, groups)),
        TensorType(U8, (*columns, groups * bytes_in_group(bits))),
        TensorType(BF16, (*columns, groups)),
        *[TensorType(I32, (*rows, groups))] * len(offsets),
    ]
    if (given := [a, a_scales, b, b_scales, *offsets]) != expected:
        raise ShapeError(f"needs {listed(expected)}, but got {listed(given)}.")
    return type_in_parts(TensorType(F32, (*broadcast_dims([a, b], skip_last=2), rows[-1], columns[-1])), parts, 1)


def _quantized(
    a: np.ndarray, a_scales: np.ndarray, b: np.ndarray, b_scales: np.ndarray, *_: np.ndarray, bits: int, **layout: int
) -> np.ndarray:
    def scaled(codes: np.ndarray, scales: np.ndarray, zero: int) -> np.ndarray:
        numbers = (codes.reshape(*scales.shape, GROUP).astype(F32) - F32.type(zero)) * scales.astype(F32)[..., None]
        return numbers.reshape(*scales.shape[:-1], a.shape[-1])

    if bits == 4:
        pairs = b.reshape(*b_scales.shape, bytes_in_group(bits))
        b = np.concatenate([pairs & 15, pairs >> 4], -1)
    return np.matmul(scaled(a, a_scales, 0), scaled(b, b_scales, zero_code(bits)).swapaxes(-1, -2))


def _quantized_element(
    at: At,
    a: Operand,
    a_scales: Operand,
    b: Operand,
    b_scales: Operand,
    *_: Operand,
    bits: int,
    panel: int = 0,
    interleave: int = 1,
    parts: Axes = (),
) -> Scalar:
    (*batch, row, column), size = at, bytes_in_group(bits)

    def factors(inner: At) -> tuple[Scalar, Scalar]:
        group, half, step, within = inner
        byte = step * interleave + within
        code = b.broadcast((*batch, column, group * size + byte))
        weight = scalar.cast(_nibble(code, half) if bits == 4 else code, F32)
        weight = scalar.make("sub", F32, weight, scalar.const(zero_code(bits), F32))
        activation = scalar.cast(a.broadcast((*batch, row, group * GROUP + half * size + byte)), F32)
        first = scalar.make("mul", F32, activation, a_scales.broadcast((*batch, row, group)))
        second = scalar.make("mul", F32, weight, scalar.cast(b_scales.broadcast((*batch, column, group)), F32))
        return first, second

    return sum_of_products(F32, at, (a_scales.shape[-1], 8 // bits, size // interleave, interleave), factors, parts)


def _nibble(byte: Scalar, half: Index) -> Scalar:
    low, high = (scalar.make(op, U8, byte, scalar.const(by, U8)) for op, by in (("logical_and", 15), ("div", 16)))
    return scalar.where(scalar.make("within", BOOL, index=half, detail=1), low, high)


# Each row of `a` times each row of `b`. `panel`, `interleave` and `parts` are as for `matmul`. The `offsets` change no
# value: they are the sum of each group of `a`, times minus the weights' code for zero, which a dot product starts from.
QUANTIZED_MATMUL = Primitive(
    "quantized_matmul", Kind.CONTRACTION, _quantized_type, eager_in_parts(_quantized), _quantized_element, cost=1
)
