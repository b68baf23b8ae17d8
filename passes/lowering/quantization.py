"""Rounds the rows of a tensor to codes and scales, as `quantized_matmul` takes them, and back.

A group with a NaN or an infinity gets a scale that is not finite, so all that is computed from it is NaN.
"""

import math

from ...ir.builder import Term
from ...ir.primitives import ABS, CONCAT, MAXIMUM, MINIMUM, RINT
from ...ir.primitives.quantized import GROUP, bytes_in_group, zero_code
from ...ir.types import BF16, F32, I8, U8

TINY = 2.0**-100  # no group is scaled by less than about this, so none is divided by zero
PART, MOST_PARTS = 1 << 21, 16  # numbers of a matrix that are rounded at a time, unless that makes too many parts


def quantize_activations(x: Term) -> tuple[Term, Term]:
    groups = _in_groups(x)
    scales = groups.apply(ABS).reduce([len(x.shape)], "maximum").apply(MAXIMUM, TINY) / 127
    inverse = scales.constant(1) / scales.reshape((*scales.shape, 1))
    return _in_rows((groups * inverse).apply(RINT).cast(I8)), scales


def quantize_weights(w: Term, bits: int) -> tuple[Term, Term]:
    """A large matrix goes in parts, because NumPy holds three float32 copies of what it is working on."""
    step = -(-w.shape[0] // min(MOST_PARTS, max(1, w.value.type.size // PART)))
    if step == w.shape[0]:
        return _quantize_rows(w, bits)
    parts = [
        _quantize_rows(w.along(0, start, min(step, w.shape[0] - start)), bits) for start in range(0, w.shape[0], step)
    ]
    codes, scales = (first.apply(CONCAT, *rest, axis=0) for first, *rest in zip(*parts, strict=True))
    return codes, scales


def _quantize_rows(w: Term, bits: int) -> tuple[Term, Term]:
    groups, zero = _in_groups(w), zero_code(bits)

    def rounded(scale: Term) -> Term:
        return (groups / scale.cast(F32)).apply(RINT).apply(MAXIMUM, -zero).apply(MINIMUM, zero - 1)

    if bits == 8:
        scale = _as_scale(_over_group(groups.apply(ABS), "maximum") / (zero - 1))
        return _in_rows((rounded(scale) + zero).cast(U8)), _in_rows(scale)
    # One more code lies below zero than above it, so the largest number takes that, whatever its sign.
    # Then the scale is fitted to the codes by least squares.
    low, high = _over_group(groups, "minimum"), _over_group(groups, "maximum")
    codes = rounded(_as_scale(low.where(-low > high, high) / -zero))
    scale = _as_scale(_over_group(codes * groups, "add") / _over_group(codes * codes, "add").apply(MAXIMUM, 1))
    codes, size, last = (rounded(scale) + zero).cast(U8), bytes_in_group(bits), len(groups.shape) - 1
    return _in_rows(codes.along(last, 0, size) + codes.along(last, size, size) * 16), _in_rows(scale)


def dequantize_weights(codes: Term, scales: Term, bits: int, length: int) -> Term:
    """Rows of that length, in float32."""
    codes, last = codes.reshape((*scales.shape, bytes_in_group(bits))), len(scales.shape)
    if bits == 4:
        codes = (codes & 15).apply(CONCAT, codes / 16, axis=last)
    rows = _in_rows((codes.cast(F32) - zero_code(bits)) * scales.cast(F32).reshape((*scales.shape, 1)))
    return rows if rows.shape[-1] == length else rows.along(last - 1, 0, length)


def _in_groups(x: Term) -> Term:
    padded = x.cast(F32).pad_along(len(x.shape) - 1, (0, -x.shape[-1] % GROUP))
    return padded.reshape((*x.shape[:-1], padded.shape[-1] // GROUP, GROUP))


def _in_rows(groups: Term) -> Term:
    return groups.reshape((*groups.shape[:-2], math.prod(groups.shape[-2:])))


def _over_group(groups: Term, op: str) -> Term:
    return groups.reduce([len(groups.shape) - 1], op).reshape((*groups.shape[:-1], 1))


def _as_scale(scale: Term) -> Term:
    """bfloat16 has float32's range, and its few digits cost nothing: the codes are chosen for the rounded scale."""
    size = scale.apply(ABS)
    return scale.where(size > TINY, TINY).where(size < math.inf, math.nan).cast(BF16)
