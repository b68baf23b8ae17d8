"""Elementary functions, inline, so that they work on whole vectors.

docs/semantics.md has their bounds. After a change, sweep the function with benchmarks/accuracy.py.
"""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from ...ir.types import F32, F64, I32
from .conversions import convert
from .vectors import INT32, Lanes, align, builder, call, fma, mangled, select, unless

# Minimax fits: erf(x) / x - 1 in x * x on [0, 1], and log(erfc(x)) in x - 1 on [1, 4].
_ERF_NEAR = (0.12837917, -0.37612626, 0.112835854, -0.026853811, 0.0051883254, -0.00080101733, 7.853787e-05)
_ERF_FAR = (-1.8496056, -2.6389668, -0.8431183, -0.0415007, 0.009890908, -0.0018261739, 0.00018557651)

# A least-squares fit of 2 ** x on [-0.5, 0.5], within 1e-10.
_EXP2 = (
    1.0,
    0.693147180789,
    0.2402265107198,
    0.0555041015785,
    0.009618037520317,
    0.001333407994247,
    0.0001546691809988,
    1.51658117013e-05,
)

_PI_HIGH = round(math.pi * 2**28) / 2**28
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # the sine is what math.pi lacks of pi


def from_libm(name: str, *operands: Lanes) -> Lanes:
    """The C library's function, called on each lane."""
    vectors = align(*operands)
    result = vectors[0].value
    for lane in map(INT32, range(vectors[0].count)):
        args = [builder().extract_element(each.value, lane) for each in vectors]
        result = builder().insert_element(
            result, call(name + ("f" if vectors[0].dtype == F32 else ""), args[0].type, *args), lane
        )
    return vectors[0].like(result)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    result = Lanes.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def ln2(x: Lanes) -> tuple[float, float]:
    """ln 2 in two parts. The first is short, so that its product with an exponent is exact."""
    scale = 2 ** (np.finfo(x.dtype).nmant // 2)
    high = round(math.log(2) * scale) / scale
    return high, float(Decimal(2).ln() - Decimal(high))


def _cap(x: Lanes, limit: float) -> Lanes:
    """min(x, limit), keeping NaN."""
    return select(x > limit, limit, x)


def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """An integer k and a small p such that exp(x) is 2**k * (1 + p)."""
    degree = 7 if x.dtype == F32 else 13
    # Adding this number pushes the fraction out, and leaves the rounded integer in the low bits.
    rounder = Lanes.constant(1.5 * 2 ** np.finfo(x.dtype).nmant, x.dtype)
    shifted = fma(x, 1 / math.log(2), rounder)
    k, (high, low) = shifted - rounder, ln2(x)
    r = fma(k, -low, fma(k, -high, x))
    series = polynomial(r, [1 / math.factorial(n) for n in range(2, degree + 1)])
    return shifted.bits() - rounder.bits(), fma(r * r, series, r)


def two_to(k: Lanes, like: Lanes) -> Lanes:
    info = np.finfo(like.dtype)
    return ((k + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def exp(x: Lanes, scales: bool = False) -> Lanes:
    """`scales` says that the device has an instruction for `ldexp`."""
    info = np.finfo(x.dtype)
    # Kept apart, because arithmetic that underflows is slow and a masked softmax is full of it.
    vanishes = x < (info.minexp - info.nmant - 1) * math.log(2)
    k, p = _split_exp(select(vanishes, 0, _cap(x, (info.maxexp + 1) * math.log(2))))
    if scales:
        name = f"llvm.ldexp.{mangled(x.value.type)}.{mangled(k.value.type)}"
        return select(vanishes, 0, x.like(call(name, x.value.type, (p + 1).value, k.value)))
    half = two_to(k >> 1, x)  # two factors reach the subnormal numbers and infinity
    return select(vanishes, 0, fma(p, half, half) * two_to(k - (k >> 1), x))


def exp_of_negative(x: Lanes) -> Lanes:
    """For x <= 0 or NaN. A result near or below the smallest normal number is 0."""
    limit = (np.finfo(x.dtype).minexp + 0.5) * math.log(2)
    vanishes = x < limit
    k, p = _split_exp(select(vanishes, limit, x))
    scale = two_to(k, x)
    return select(vanishes, 0, fma(p, scale, scale))


def expm1(x: Lanes) -> Lanes:
    k, p = _split_exp(select(x < -40, -40, _cap(x, (np.finfo(x.dtype).maxexp + 0.4) * math.log(2))))
    half = two_to(k - 1, x)  # 2**k itself may overflow where the result does not
    return (fma(p, half, half - 0.5) * 2).intrinsic("copysign", x)


def tanh(x: Lanes) -> Lanes:
    k, p = _split_exp(_cap(abs(x), 20) * 2)
    scale = two_to(k, x)
    grown = fma(p, scale, scale - 1)  # exp(2x) - 1, without cancellation near zero
    return (grown / (grown + 2)).intrinsic("copysign", x)


def split_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """A whole k and an f such that x is 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    info = np.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    bits = select(subnormal, x * 2.0**info.nmant, x).bits()
    exponent = (bits - Lanes.constant(math.sqrt(0.5), x.dtype).bits()) >> info.nmant
    f = (bits - (exponent << info.nmant)).view(x.dtype) - 1
    k = convert(exponent, I32).apply("sitofp", x.dtype)
    return select(subnormal, k - info.nmant, k), f


def log(x: Lanes) -> Lanes:
    k, f = split_log(x)
    # log(1 + f) is 2 * atanh(s), and 2 * s is f - s * f.
    s = f / (f + 2)
    series = s * s * polynomial(s * s, [2 / n for n in range(3, 11 if x.dtype == F32 else 23, 2)])
    high, low = ln2(x)
    result = fma(k, high, fma(s, series - f, k * low) + f)
    result = select(x < math.inf, result, x)
    return select(x <= 0, select(x < 0, Lanes.constant(math.nan, x.dtype), -math.inf), result)


def log1p(x: Lanes) -> Lanes:
    whole = x + 1
    lost = (x - (whole - 1)) / whole  # what that sum rounded away, times the logarithm's slope
    return (log(whole) + select(abs(lost) < 1, lost, 0)).intrinsic("copysign", x)


def _sine(name: str, x: Lanes, quarter_turns: int) -> Lanes:
    """sin(x + quarter_turns * pi / 2), in float64, where two parts of pi are enough to reduce x."""
    if x.dtype != F32:
        return from_libm(name, x)

    def inline() -> Lanes:
        wide, rounder = x.apply("fpext", F64), Lanes.constant(1.5 * 2**52, F64)
        shifted = fma(wide, 1 / math.pi, quarter_turns / 2) + rounder
        turns = shifted - rounder - quarter_turns / 2
        r = fma(turns, -_PI_LOW, fma(turns, -_PI_HIGH, wide))
        series = r * polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
        result = (series.bits() ^ (shifted.bits() << 63)).view(F64).apply("fptrunc", F32)
        return result if quarter_turns else select(x.equals(0), x, result)

    return unless((abs(x) > 2.0**20).any(), inline, lambda: from_libm(name, x))


def sin(x: Lanes) -> Lanes:
    return _sine("sin", x, 0)


def cos(x: Lanes) -> Lanes:
    return _sine("cos", x, 1)


def erf(x: Lanes) -> Lanes:
    if x.dtype != F32:
        return from_libm("erf", x)
    size = abs(x)
    k, p = _split_exp(polynomial(_cap(size, 4) - 1, _ERF_FAR))
    scale = two_to(k, x)
    far = (-fma(p, scale, scale) + 1).intrinsic("copysign", x)
    return select(size < 1, fma(x, polynomial(x * x, _ERF_NEAR), x), far)


def whole_power(x: Lanes, exponent: int) -> Lanes:
    """Of a float32, to a small exponent that is known. In float64, so that only the result is rounded."""
    wide = x.apply("fpext", F64)
    product = math.prod([wide] * (abs(exponent) - 1), start=wide)  # pyright: ignore
    return (product if exponent > 0 else Lanes.constant(1, F64) / product).apply("fptrunc", F32)


def half_power(x: Lanes) -> Lanes:
    """x ** 0.5, which differs from the square root at -0.0 and -inf."""
    return select(x.equals(-math.inf), math.inf, abs(x.intrinsic("sqrt")))


def power(x: Lanes, y: Lanes) -> Lanes:
    """In float64, so that whole powers are exact. A base of one lane has its logarithm taken once."""
    if x.dtype != F32:
        return from_libm("pow", x, y)
    t = log(abs(x).apply("fpext", F64)) * (1 / math.log(2)) * y.apply("fpext", F64)
    t, rounder = select(t < -160, -160, _cap(t, 130)), Lanes.constant(1.5 * 2**52 + 1023, F64)
    shifted = t + rounder  # its low bits are the exponent of 2 ** round(t)
    size = (polynomial(t - (shifted - rounder), _EXP2) * (shifted.bits() << 52).view(F64)).apply("fptrunc", F32)
    is_plain = (x > 0) & (x < math.inf) & ~x.equals(1)
    return unless((~is_plain).any(), lambda: size, lambda: signed_power(x, y, size))


def signed_power(x: Lanes, y: Lanes, size: Lanes) -> Lanes:
    """x ** y, given exp(y * log|x|)."""
    result = select(y.equals(0) | abs(x).equals(1), 1, size)
    whole = y.intrinsic("trunc").equals(y)
    odd = whole & ~(y * 0.5).intrinsic("trunc").equals(y * 0.5)
    result = select((x.bits() < 0) & odd, -result, result)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
