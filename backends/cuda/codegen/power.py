"""float32 powers without float64, which most GPUs are slow at. A number is carried as a sum of two floats."""

import math

import numpy as np

from ....ir.types import F32
from ...llvm.math import ln2, polynomial, signed_power, split_log, two_to
from ...llvm.vectors import Lanes, Operand, align, fma, select

Pair = tuple[Lanes, Lanes]

_THIRD = float(np.float32(1 / 3))


def _sum(a: Lanes, b: Lanes) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _product(a: Pair, b: tuple[Operand, Operand]) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high)))


def _log(x: Lanes) -> Pair:
    """log(1 + f) is 2 * atanh(s), whose first two terms are taken in pairs."""
    k, f = split_log(x)
    divisor = f + 2
    inverse = Lanes.constant(1, F32) / divisor
    s = f * inverse
    ratio = s, fma(-s, f - (divisor - 2), fma(-s, divisor, f)) * inverse
    square = _product(ratio, ratio)
    cube = _product(square, ratio)
    third = _product(cube, (_THIRD, 1 / 3 - _THIRD))
    rest = fma(cube[0] * square[0], polynomial(square[0], [1 / n for n in range(5, 15, 2)]), third[1] + ratio[1])
    high, low = ln2(x)
    series, lost = _sum(s, third[0])
    whole, more = _sum(k * high, series * 2)
    low_part = k * low
    whole, most = _sum(whole, low_part)
    rest = fma(k, low - float(np.float32(low)), fma(k, low, -low_part)) + (rest + lost) * 2
    return _sum(whole, more + most + rest)


def _exp(t: Pair) -> Lanes:
    rounder, (high, low) = Lanes.constant(1.5 * 2**23, F32), ln2(t[0])
    shifted = fma(t[0], 1 / math.log(2), rounder)
    k = shifted - rounder
    r, lost = _sum(fma(k, -high, t[0]), fma(k, -low, t[1]))
    series = fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(2, 9)]), fma(r, lost, lost))
    whole = r + 1
    scaled = whole + (r - (whole - 1) + series)
    exponent = shifted.bits() - rounder.bits()
    return scaled * two_to(exponent >> 1, r) * two_to(exponent - (exponent >> 1), r)


def power(x: Lanes, y: Lanes) -> Lanes:
    """A power that float32 can hold comes out exactly. A base of one lane has its logarithm taken once."""
    size = abs(x)
    high, low = _log(size)
    high = select(size.equals(0), -math.inf, select(size < math.inf, high, size))
    high, low, y = align(high, low, y)
    t = _product((high, low), (y, 0))
    beyond = select(t[0] < 0, 0, t[0] * math.inf)
    return signed_power(x, y, select(abs(t[0]) < 110, _exp(t), beyond))


def whole_power(x: Lanes, exponent: int) -> Lanes:
    """To a small positive exponent that is known."""
    high, low = x, Lanes.constant(0, F32)
    for _ in range(exponent - 1):
        product = high * x
        high, low = product, fma(low, x, fma(high, x, -product))
    return select((abs(high) < math.inf) & ~high.equals(0), high + low, high)
