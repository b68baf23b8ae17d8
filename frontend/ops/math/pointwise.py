"""Elementwise operators that are a few steps of arithmetic, and those on the bits of integers."""

import math
from typing import Any

import numpy as np
from ml_dtypes import finfo

from ....ir import primitives as prims
from ....ir.errors import ShapeError
from ....ir.types import BITS, F32, F64, FLOATS, I32, I64, INTEGERS, NUMBERS, U8, extremes
from ...tensor import Tensor, apply, as_dtype, constant
from ..arithmetic import (
    ONE,
    TWO,
    equal,
    floor_div,
    isfinite,
    isinf,
    isnan,
    maximum,
    minimum,
    mod,
    not_equal,
    power,
    real_div,
    select,
    trunc,
)
from ..calling import Matching, Promoted, Unwrapped
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce
from ..shape.creation import full
from ..shape.shapes import expand_dims, reshape

THREE = Sample(Random(5, 19), Random(19), Random(5, 1, low=1), 2)
SHIFTS = Sample(Random(5, 19), Random(19, low=0))


@operator("Addcmul addcmul .addcmul", THREE, dtypes=NUMBERS, wide=True)
def addcmul(input: Promoted, tensor1: Promoted, tensor2: Promoted, value: Any = 1) -> Tensor:
    return input + tensor1 * tensor2 * value


@operator("Addcdiv addcdiv .addcdiv", THREE, dtypes=NUMBERS, wide=True)
def addcdiv(input: Promoted, tensor1: Promoted, tensor2: Promoted, value: Any = 1) -> Tensor:
    return input + real_div(tensor1 * value, tensor2)


@operator("Lerp lerp .lerp", Sample(Random(5, 19), Random(19), Random(5, 1)), dtypes=FLOATS, wide=True)
def lerp(input: Promoted, end: Promoted, weight: Promoted) -> Tensor:
    """From the nearer end, so that both are met exactly."""
    return select(weight < 0.5, input + weight * (end - input), end - (end - input) * (1 - weight))


@operator("Xdivy xdivy .xdivy", TWO, wide=True)
def xdivy(input: Unwrapped, other: Unwrapped) -> Tensor:
    return input / select(equal(input, 0) & equal(other, 0), 1, other)


@operator("MulNoNan", TWO, dtypes=NUMBERS)
def mul_no_nan(input: Promoted, other: Promoted) -> Tensor:
    return select(equal(other, 0), 0, input * other)


@operator("frac .frac", ONE, dtypes=NUMBERS)
def frac(input: Tensor) -> Tensor:
    return input - (trunc(input) if input.dtype.numpy in FLOATS else input)


@operator("Heaviside heaviside .heaviside", TWO)
def heaviside(input: Promoted, values: Promoted) -> Tensor:
    return select(equal(input, 0), values, select(isnan(input), input, as_dtype(input > 0, input.dtype.numpy)))


@operator("Fmax fmax .fmax", TWO)
def fmax(input: Promoted, other: Promoted) -> Tensor:
    return select(isnan(other) | (input >= other), input, other)


@operator("Fmin fmin .fmin", TWO)
def fmin(input: Promoted, other: Promoted) -> Tensor:
    return select(isnan(other) | (input <= other), input, other)


@operator("NanToNum nan_to_num .nan_to_num", ONE)
def nan_to_num(input: Tensor, *, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if input.dtype.numpy in BITS:
        return input
    highest = float(finfo(input.dtype.numpy).max)
    result = select(isposinf(input), highest if posinf is None else posinf, input)
    return select(isnan(input), nan or 0, select(isneginf(input), -highest if neginf is None else neginf, result))


@operator("isposinf .isposinf", ONE)
def isposinf(input: Tensor) -> Tensor:
    return isinf(input) & (input > 0)


@operator("isneginf .isneginf", ONE)
def isneginf(input: Tensor) -> Tensor:
    return isinf(input) & (input < 0)


@operator("FloatStatus", ONE, dtypes=FLOATS)
def float_status(x: Tensor) -> Tensor:
    """[1] if any element is NaN or infinite, and otherwise [0]."""
    return reshape(as_dtype(reduce("add", ~isfinite(x), None, False), F32), 1)


@operator("IsClose isclose .isclose", Sample(Random(5, 19), Random(19), rtol=0.4), wide=True)
def isclose(
    input: Unwrapped, other: Unwrapped, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    x, y = (each if each.dtype.numpy in FLOATS else as_dtype(each, F64) for each in (input, other))
    close = equal(x, y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@operator("ApproximateEqual approximate_equal .approximate_equal", TWO, dtypes=FLOATS, wide=True)
def approximate_equal(input: Promoted, other: Promoted, *, tolerance: float = 1e-5) -> Tensor:
    return abs(input - other) < tolerance


@operator("EqualCount", Sample(Random(40), Random(40)), dtypes=NUMBERS)
def equal_count(x: Tensor, y: Matching) -> Tensor:
    if x.shape != y.shape:
        raise ShapeError(f"needs tensors of one shape, but got {x.ir_type} and {y.ir_type}.")
    return reshape(as_dtype(reduce("add", as_dtype(equal(x, y), I64), None, False), x.dtype.numpy), 1)


@operator("Eps eps", ONE, dtypes=FLOATS)
def eps(x: Tensor) -> Tensor:
    return full(x.shape, float(finfo(x.dtype.numpy).eps), dtype=x.dtype)


@operator("NextAfter nextafter .nextafter", TWO, dtypes=(F32, F64))
def nextafter(input: Promoted, other: Promoted) -> Tensor:
    """A step of just over half the spacing rounds to the neighbour. Near underflow it may have to be doubled."""
    info = finfo(input.dtype.numpy)
    step = maximum(abs(input) * float(info.eps / 2 * (1 + info.eps)), float(info.smallest_subnormal))
    step = select(other > input, step, -step)
    moved = select(equal(input + step, input), input + 2 * step, input + step)
    moved = select(isinf(input), minimum(maximum(input, float(info.min)), float(info.max)), moved)
    return select(equal(input, other) | isnan(other), other, moved)


@operator("positive .positive", ONE)
def positive_of(input: Tensor) -> Tensor:
    return input


# Integers.


@operator("Invert invert .invert .bitwise_not", ONE, dtypes=BITS)
def invert(input: Tensor) -> Tensor:
    return apply(prims.NOT, input)


def _power_of_two(count: Tensor) -> Tensor:
    """0 once the bit has left the dtype."""
    return select((count < 0) | (count >= 8 * count.itemsize), 0, power(2, count))


@operator("LeftShift bitwise_left_shift .bitwise_left_shift .__lshift__", SHIFTS, dtypes=INTEGERS)
def left_shift(input: Promoted, other: Promoted) -> Tensor:
    return input * _power_of_two(other)


@operator("RightShift bitwise_right_shift .bitwise_right_shift .__rshift__", SHIFTS, dtypes=INTEGERS)
def right_shift(input: Promoted, other: Promoted) -> Tensor:
    divisor = _power_of_two(other)
    return select(divisor > 0, floor_div(input, maximum(divisor, 1)), 0 - as_dtype(input < 0, input.dtype.numpy))


@operator("PopulationCount population_count", ONE, dtypes=INTEGERS)
def population_count(input: Tensor) -> Tensor:
    bits = constant(1 << np.arange(8 * input.itemsize, dtype=np.uint64), input.dtype.numpy)
    return as_dtype(reduce("add", as_dtype(not_equal(expand_dims(input, -1) & bits, 0), I32), -1, False), U8)


@operator("Gcd gcd .gcd", Sample(Random(7), Random(7)), dtypes=INTEGERS)
def gcd(input: Promoted, other: Promoted) -> Tensor:
    """Euclid's algorithm. With the remainder that is nearest to 0, a step gains log2(1 + sqrt(2)) bits or more."""
    a, b = input, other
    for _ in range(math.ceil(math.log(extremes(a.dtype.numpy)[1], 1 + math.sqrt(2))) + 2):
        remainder = abs(mod(a, select(equal(b, 0), 1, b)))
        a, b = select(equal(b, 0), a, b), select(remainder > abs(real_div(b, 2)), abs(b) - remainder, remainder)
    return abs(a)


@operator("Lcm lcm .lcm", Sample(Random(7), Random(7)), dtypes=INTEGERS)
def lcm(input: Promoted, other: Promoted) -> Tensor:
    return abs(real_div(input, maximum(gcd(input, other), 1)) * other)
