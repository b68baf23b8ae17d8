"""The vocabulary that all devices' kernels share: each name, and the function that emits its LLVM instructions."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir.types import ALL, I64, U64, extremes
from ..codegen.writer import type_name
from . import math as elementary
from .conversions import convert, convert_half_natively
from .vectors import Lanes, align, builder, floor_divide, fma, select, shuffle


def _minimum(a: Lanes, b: Lanes) -> Lanes:
    return select((b <= a) | b.is_nan(), b, a) if a.dtype.kind == "f" else select(a < b, a, b)


def _maximum(a: Lanes, b: Lanes) -> Lanes:
    """The test for NaN is on `b`, which is often a constant."""
    return select((b >= a) | b.is_nan(), b, a) if a.dtype.kind == "f" else select(a > b, a, b)


def _safe_divisor(b: Lanes) -> Lanes:
    """The CPU traps on a division by zero, and on the lowest integer divided by -1."""
    return select(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def _divide(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype.kind == "f":
        return a / b
    lowest, highest = extremes(a.dtype)
    result = a / _safe_divisor(b)
    result = select(b.equals(-1), -a, result) if a.dtype.kind == "i" else result
    return select(b.equals(0), select(a > 0, highest, select(a < 0, lowest, a)), result)


def _remainder(a: Lanes, b: Lanes) -> Lanes:
    return elementary.from_libm("fmod", a, b) if a.dtype.kind == "f" else a % _safe_divisor(b)


def _power(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype.kind == "f":
        return elementary.power(a, b)
    start = align(1, a, select(b < 0, b & 1, b))
    before, loop, after = builder().block, builder().append_basic_block(), builder().append_basic_block()
    builder().branch(loop)
    builder().position_at_end(loop)
    result, base, exponent = carried = [each.like(builder().phi(each.value.type)) for each in start]
    following = [select((exponent & 1).equals(1), result * base, result), base * base, exponent >> 1]
    for phi, first, later in zip(carried, start, following, strict=True):
        phi.value.add_incoming(first.value, before)
        phi.value.add_incoming(later.value, loop)
    builder().cbranch((following[2] > 0).any(), loop, after)
    builder().position_at_end(after)
    return select((b < 0) & ~abs(a).equals(1), 0, following[0])


def fold(combine: Callable[[Lanes, Lanes], Lanes], x: Lanes) -> Lanes:
    """Combine a vector's lanes, pairwise."""
    while x.count > 1:
        half = x.value.type.count // 2
        low, high = (Lanes(shuffle(x.value, range(start, start + half)), x.dtype, half) for start in (0, half))
        paired = x.count - half
        x = low.like(shuffle(combine(low, high).value, [i if i < paired else half + i for i in range(half)], low.value))
    return x


def _ramp(start: Lanes, count: int, stride: int) -> Lanes:
    return start + Lanes.lane_numbers(I64, count) * stride


def quotient(index: Lanes, by: Lanes) -> Lanes:
    index, by = align(index, by)
    return index.like(floor_divide(index.value, by.value))


def modulo(index: Lanes, by: Lanes) -> Lanes:
    return index - quotient(index, by) * by


def within(index: Lanes, size: Lanes) -> Lanes:
    return index.view(U64) < size.view(U64)


def _splat(x: Lanes, count: int) -> Lanes:
    return x.splat(count)


def _from_llvm(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.intrinsic(name)


COMBINERS = {"add": operator.add, "mul": operator.mul, "minimum": _minimum, "maximum": _maximum}

INTRINSICS: dict[str, Callable[..., Any]] = {
    # The elementwise primitives, by name.
    **COMBINERS,
    "sub": operator.sub,
    "div": _divide,
    "rem": _remainder,
    "power": _power,
    "neg": operator.neg,
    "absolute": operator.abs,
    "scale_shift": lambda x, scale, shift: x * scale + shift,
    "select": select,
    "float_bits": Lanes.bits,
    "equal": Lanes.equals,
    "not_equal": lambda a, b: a.compare("!=", b),
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    **{name: _from_llvm(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: getattr(elementary, name) for name in ("expm1", "log", "log1p", "tanh", "erf", "sin", "cos")},
    "exp": lambda x: elementary.exp(x),
    # Faster forms of some, which a writer may choose.
    **{each.__name__: each for each in (fma, elementary.half_power, elementary.exp_of_negative, convert_half_natively)},
    # Lanes and indices.
    **{f"fold_{name}": partial(fold, combine) for name, combine in COMBINERS.items()},
    "splat": _splat,
    "first": Lanes.first,
    "ramp": _ramp,
    "quotient": quotient,
    "modulo": modulo,
    "within": within,
    **{type_name(dtype): partial(lambda dtype, x: convert(x, dtype), dtype) for dtype in ALL},
}
