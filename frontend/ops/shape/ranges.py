"""Operators that make sequences: evenly spaced numbers, windows and frequencies."""

import math
from typing import Any

from ....ir.errors import ArgumentError, ArgumentTypeError
from ....ir.types import F32, F64, I32, I64, INTEGERS
from ...dtype import TYPES
from ...tensor import Tensor, as_dtype, constant
from ..arguments import as_axes, as_int, positive
from ..arithmetic import cast, cos, power, select, sqrt
from ..calling import Positive
from ..math.bessel import BESSEL
from ..math.pointwise import lerp
from ..operator import Random, Sample, operator
from ..reduce.reductions import reduce
from .creation import arange, fill, ones, positions
from .rearranging import roll
from .shapes import expand_dims


class RangeError(ArgumentError, RuntimeError):
    """A range has no end, or is longer than allowed."""


def _steps(count: Any) -> Tensor:
    if (count := as_int(count, "length")) < 0:
        raise ArgumentError(f"needs a length of 0 or more, but got {count}.")
    return as_dtype(positions(count, 0, 1), F64)


@operator("Range range", Sample(2, 9, 3))
def range_of(start: Any, end: Any, step: Any, *, maxlen: Positive = 1000000) -> Tensor:
    dtype = start.dtype if isinstance(start, Tensor) else None
    first, last, stride = (each.item() if isinstance(each, Tensor) else each for each in (start, end, step))
    count = (last - first) / stride if stride else math.nan
    count = float(F32.type(count)) if dtype is TYPES[F32] else count  # the bounds were rounded, so this is too
    if not 0 <= count <= maxlen:
        raise RangeError(f"cannot go from {first} to {last} in at most {maxlen} steps of {stride}.")
    return arange(first, last, stride, dtype=dtype)[: math.ceil(count)]


def _spaced(start: Any, end: Any, steps: Any) -> Tensor:
    first, last = (expand_dims(cast(each, TYPES[F64]), -1) for each in (start, end))
    return lerp(first, last, _steps(steps) / max(as_int(steps, "number of steps") - 1, 1))


@operator("LinSpace linspace", Sample(Random(), Random(), 7))
def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None) -> Tensor:
    is_wide = isinstance(start, Tensor) and start.dtype.numpy == F64
    return cast(_spaced(start, end, steps), dtype or TYPES[F64 if is_wide else F32])


@operator("LogSpace logspace", Sample(Random(), Random(), steps=5, base=2))
def logspace(start: Any, end: Any, *, steps: int = 10, base: float = 10, dtype: Any = TYPES[F32]) -> Tensor:
    return cast(power(float(base), _spaced(start, end, steps)), dtype)


@operator("full_like", Sample(Random(2, 3), 1))
def full_like(input: Tensor, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return fill(dtype or input.dtype, input.shape, fill_value)


@operator("FillV2", Sample((2, 3), Random()))
def fill_v2(shape: Any, value: Tensor) -> Tensor:
    return fill(value.dtype, shape, value)


@operator("ScalarToTensor scalar_to_tensor", Sample(3))
def scalar_to_tensor(input_x: Any, dtype: Any = TYPES[F32]) -> Tensor:
    return cast(input_x, dtype)


@operator("TupleToArray tuple_to_array", Sample((1, 2)), Sample(range(3)))
def tuple_to_array(input_x: Any) -> Tensor:
    if not isinstance(input_x, tuple | list | range) or {type(each) for each in input_x} not in ({int}, {float}):
        raise ArgumentTypeError(f"needs a tuple of ints or one of floats, but got {input_x!r}.")
    return constant(tuple(input_x), I32 if isinstance(input_x[0], int) else F32)


@operator("sequence_mask", Sample(Random(2, 3, low=0), 4), dtypes=INTEGERS)
def sequence_mask(lengths: Tensor, maxlen: Any = None) -> Tensor:
    longest = int(reduce("maximum", lengths, None, False)) if maxlen is None else positive(maxlen, "maxlen")
    return positions(longest, 0, 1) < expand_dims(as_dtype(lengths, I64), -1)


def _window(length: Any, periodic: bool, dtype: Any, shape: Any) -> Tensor:
    """`shape` maps [-1, 1] to the window's height. A periodic one leaves out the end."""
    steps = _steps(length)
    heights = shape(2 * steps / (steps.size - (not periodic)) - 1) if steps.size > 1 else ones(steps.shape)
    return cast(heights, dtype or TYPES[F32])


@operator("BartlettWindow bartlett_window", Sample(6))
def bartlett_window(window_length: Any, *, periodic: bool = True, dtype: Any = None) -> Tensor:
    return _window(window_length, periodic, dtype, lambda x: 1 - abs(x))


@operator("BlackmanWindow blackman_window", Sample(6))
def blackman_window(window_length: Any, *, periodic: bool = True, dtype: Any = None) -> Tensor:
    return _window(window_length, periodic, dtype, lambda x: 0.42 + 0.5 * cos(math.pi * x) + 0.08 * cos(math.tau * x))


@operator("HammingWindow hamming_window", Sample(6, periodic=False))
def hamming_window(
    window_length: Any, *, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, dtype: Any = None
) -> Tensor:
    return _window(window_length, periodic, dtype, lambda x: alpha + beta * cos(math.pi * x))


@operator("hann_window", Sample(6))
def hann_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    return hamming_window(window_length, periodic, 0.5, 0.5, dtype or TYPES[F64])


@operator("kaiser_window", Sample(6))
def kaiser_window(window_length: Any, periodic: bool = True, beta: float = 12.0, *, dtype: Any = None) -> Tensor:
    i0 = BESSEL["I0"]

    def shape(x: Tensor) -> Tensor:
        return i0(beta * sqrt(1 - x * x)) / i0(constant(beta, F64))

    return _window(window_length, periodic, dtype or TYPES[F64], shape)


@operator("fftfreq", Sample(6, 0.5))
def fftfreq(n: Any, d: float = 1.0, dtype: Any = None) -> Tensor:
    steps = _steps(positive(n, "length"))
    return cast(select(steps < n / 2, steps, steps - n) / (n * d), dtype or TYPES[F32])


@operator("rfftfreq", Sample(6))
def rfftfreq(n: Any, d: float = 1.0, dtype: Any = None) -> Tensor:
    return cast(_steps(positive(n, "length") // 2 + 1) / (n * d), dtype or TYPES[F32])


def _define_shift(name: str, direction: int) -> None:
    @operator(name, Sample(Random(4, 5)))
    def body(input: Tensor, dim: Any = None) -> Tensor:
        axes = as_axes(input, dim)
        return roll(input, [direction * (input.shape[axis] // 2) for axis in axes], axes)


_define_shift("fftshift", 1)
_define_shift("ifftshift", -1)
