"""The vocabulary of generated kernels: each name, and the function that emits its LLVM instructions."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import cgutils

from ..ir.types import ALL, I32, I64, U64, DType, extremes
from . import elementary
from .conversions import convert, convert_half_natively
from .lanes import INT64, Lanes, align, builder, call, element_type, select, shuffle
from .memory_access import Buffer, gather, load, load_where, scatter, store, stored_as
from .writer import type_name


def _minimum(a: Lanes, b: Lanes) -> Lanes:
    least = select(a < b, a, b)
    return select(a.is_nan(), a, least) if a.dtype.kind == "f" else least


def _maximum(a: Lanes, b: Lanes) -> Lanes:
    most = select(a > b, a, b)
    return select(a.is_nan(), a, most) if a.dtype.kind == "f" else most


def _safe_divisor(b: Lanes) -> Lanes:
    """The CPU traps on a division by zero, and on the lowest integer divided by -1."""
    return select(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def _divide(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype.kind == "f":
        return a / b
    lowest, highest = extremes(a.dtype)
    quotient = a / _safe_divisor(b)
    quotient = select(b.equals(-1), -a, quotient) if a.dtype.kind == "i" else quotient
    return select(b.equals(0), select(a > 0, highest, select(a < 0, lowest, a)), quotient)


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


def _fold(combine: Callable[[Lanes, Lanes], Lanes], x: Lanes) -> Lanes:
    """Combine a vector's lanes, pairwise."""
    while x.count > 1:
        half = x.value.type.count // 2
        low, high = (Lanes(shuffle(x.value, range(start, start + half)), x.dtype, half) for start in (0, half))
        paired = x.count - half
        x = low.like(shuffle(combine(low, high).value, [i if i < paired else half + i for i in range(half)], low.value))
    return x


def _ramp(start: Lanes, count: int, stride: int) -> Lanes:
    return start + Lanes.lane_numbers(I64, count) * stride


def _run_within(start: Lanes, count: int, size: Lanes) -> Lanes:
    """`within` for consecutive indices, which needs only narrow lanes."""
    lanes = Lanes.lane_numbers(I32, count)
    low, high = (convert(edge.intrinsic("smax", 0).intrinsic("smin", count), I32) for edge in (-start, size - start))
    return (lanes >= low) & (lanes < high)


def _quotient(index: Lanes, by: Lanes) -> Lanes:
    return select(index < 0, index - (by - 1), index) / by


def _checked(fault: Buffer, position: Lanes, size: Lanes, index: Lanes) -> Lanes:
    """Record the first position that is out of range, as (1, index, size). The executor stops after this kernel."""
    position, size, index = align(position, size, index)
    bad = position.view(U64) >= size.view(U64)
    with builder().if_then(bad.any(), likely=False):
        words = [Lanes.constant(word, I64) for word in range(3)]
        with builder().if_then(load(fault, words[0], 1).equals(0).first()):
            bits = bad.as_integer()
            lane = call(f"llvm.cttz.{bits.type.intrinsic_name}", bits.type, bits, cgutils.false_bit)
            found = [Lanes.of_scalar(builder().extract_element(each.value, lane), I64) for each in (index, size)]
            for word, value in zip(words, [words[1], *found], strict=True):
                store(fault, word, 1, value)
    return position


def _argument(dtype: DType, args: Lanes, number: int) -> Buffer:
    address = builder().load(builder().inttoptr((args + 8 * number).first(), INT64.as_pointer()))
    return Buffer(builder().inttoptr(address, element_type(stored_as(dtype)).as_pointer()), dtype)


def _scratch(dtype: DType, size: int) -> Buffer:
    pointer = cgutils.alloca_once(builder(), element_type(stored_as(dtype)), size)
    pointer.align = 64
    return Buffer(pointer, dtype)


def _splat(x: Lanes, count: int) -> Lanes:
    return x.splat(count)


def _from_llvm(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.intrinsic(name)


_COMBINERS = {"add": operator.add, "mul": operator.mul, "minimum": _minimum, "maximum": _maximum}

INTRINSICS: dict[str, Callable[..., Any]] = {
    # The elementwise primitives, by name.
    **_COMBINERS,
    "sub": operator.sub,
    "div": _divide,
    "rem": _remainder,
    "power": _power,
    "neg": operator.neg,
    "absolute": operator.abs,
    "scale_shift": lambda x, scale, shift: x * scale + shift,
    "select": select,
    "equal": Lanes.equals,
    "not_equal": lambda a, b: a.compare("!=", b),
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    **{name: _from_llvm(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")},
    # Faster forms of some, which a writer may choose.
    **{each.__name__: each for each in (elementary.whole_power, elementary.half_power, convert_half_natively)},
    # Lanes and indices.
    **{f"fold_{name}": partial(_fold, combine) for name, combine in _COMBINERS.items()},
    "splat": _splat,
    "first": Lanes.first,
    "ramp": _ramp,
    "quotient": _quotient,
    "modulo": lambda index, by: index - _quotient(index, by) * by,
    "within": lambda index, size: index.view(U64) < size.view(U64),
    "run_within": _run_within,
    "checked": _checked,
    # Memory.
    **{function.__name__: function for function in (load, load_where, gather, store, scatter)},
    **{type_name(dtype): partial(lambda dtype, x: convert(x, dtype), dtype) for dtype in ALL},
    **{f"{type_name(dtype)}_buffer": partial(_argument, dtype) for dtype in ALL},
    **{f"{type_name(dtype)}_scratch": partial(_scratch, dtype) for dtype in ALL},
}
