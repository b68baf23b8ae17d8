"""Makes arrays of what a Program is called with, and checks them against its types."""

import reprlib
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, ShapeError
from ...ir.sizes import Values, evaluator, resolved, symbols_in, without_zero
from ...ir.types import BF16, BOOL, COMPLEX, FLOATS, INTEGERS, STORED, DType, TensorType, extremes, symbol_places
from .buffers import Array
from .dlpack import as_array, is_on_gpu

PYTHON_VALUES = (bool, int, float, complex, list, tuple, range)
"""They have no dtype of their own, so they take the input's."""

_KINDS = {"bools": (BOOL,), "ints": INTEGERS, "floats": FLOATS, "complex numbers": COMPLEX}  # each holds those before
_dtype_of, _shape_of = attrgetter("dtype"), attrgetter("shape")


class Checker:
    """For a Program's inputs, by name. A size may be new on every call, so it works out each distinct shape once."""

    def __init__(self, inputs: dict[str, TensorType]) -> None:
        types = list(inputs.values())
        self.inputs, self.dtypes, self.places = inputs, [type.dtype for type in types], symbol_places(types)
        numbers = {shape: number for number, shape in enumerate(dict.fromkeys(type.shape for type in types))}
        self.shapes_for = evaluator(list(numbers))
        self.shape_numbers = [numbers[type.shape] for type in types]

    def __call__(self, values: Sequence[Any]) -> list[Array]:
        """Returns contiguous arrays of the right types, given a value for each input."""
        arrays: list[Any] = [each for each in values if type(each) is np.ndarray and each.flags.carray]
        if len(arrays) < len(values):
            arrays = [_array(name, type, each) for (name, type), each in zip(self.inputs.items(), values, strict=True)]
        shapes = [*map(_shape_of, arrays)]
        sizes = {name: shapes[n][axis] for name, (n, axis) in self.places.items() if axis < len(shapes[n])}
        if (
            len(sizes) < len(self.places)
            or shapes != [*map(self.shapes_for(sizes).__getitem__, self.shape_numbers)]
            or [*map(_dtype_of, arrays)] != self.dtypes
        ):
            for (name, expected), array, value in zip(self.inputs.items(), arrays, values, strict=True):
                check_type(name, expected, array, sizes, value)
        return arrays


def _array(name: str, expected: TensorType, value: Any) -> Array:
    if type(value) in PYTHON_VALUES:
        return from_python(name, expected, value)
    if (array := as_array(value)).dtype.kind in "OUS" and not isinstance(value, np.ndarray):
        kind = "None" if value is None else f"a {type(value).__name__}"
        raise ArgumentTypeError(f"{_compiled_for(name, expected)}, but got {kind}.")
    return array


def from_python(name: str, expected: TensorType, value: Any) -> np.ndarray:
    """A number, or nested lists of them, in the input's dtype. A float is rounded; any other loss is refused."""
    start, dtype = _compiled_for(name, expected), expected.dtype
    try:
        source = np.array(value, order="C")
    except ValueError:
        raise ShapeError(f"{start}, but got lists of different lengths.") from None
    if not source.size:
        return np.empty(source.shape, dtype)
    if source.dtype == object or (source.dtype in FLOATS and dtype in INTEGERS):  # so NumPy holds very large ints
        source = np.array(value, object, order="C")
        found = {np.dtype(int if type(each) is int else type(each)) for each in source.flat}
    else:
        found = {source.dtype}
    if (rank := max(map(_rank_of_kind, found))) == len(_KINDS):
        raise ArgumentTypeError(f"{start}, but got {reprlib.repr(value)}.")
    if rank > _rank_of_kind(dtype):
        hint = f"If that loss is meant, pass np.asarray(...).astype({_spelled(dtype)})."
        raise ArgumentTypeError(f"{start}, but got {list(_KINDS)[rank]}, which it cannot hold.", hint)
    if dtype in INTEGERS:
        low, high = extremes(dtype)
        wrong = [each for each in (int(source.min()), int(source.max())) if not low <= each <= high]
        array = source if wrong else source.astype(dtype)
    else:
        array, wrong = _rounded(source, dtype)
    if wrong:
        raise ArgumentError(f"{start}, but got {reprlib.repr(wrong[0])}, which is outside the range of {dtype}.")
    return array


def _rank_of_kind(dtype: DType) -> int:
    return next((rank for rank, dtypes in enumerate(_KINDS.values()) if dtype in dtypes), len(_KINDS))


def _rounded(source: np.ndarray, dtype: DType) -> tuple[np.ndarray, list[Any]]:
    """Also returns the numbers that have become infinite or zero."""
    try:
        wide = source.astype(complex if dtype in COMPLEX else float)
    except OverflowError:
        return source, [max(source.flat, key=abs)]
    with np.errstate(all="ignore"):
        array = wide.astype(dtype)
    is_lost = (np.isfinite(wide) & ~np.isfinite(array)) | ((wide != 0) & (array == 0))
    return array, source[is_lost][:1].tolist()


def check_type(name: str, expected: TensorType, array: Array, sizes: Values, given: Any = None) -> None:
    """`given` is what the array was made of."""
    if array.dtype != expected.dtype:
        message = f"{_compiled_for(name, expected)}, but got the dtype {array.dtype}."
        raise ArgumentTypeError(message, _how_to_convert(name, given, expected.dtype))
    if array.shape != resolved(expected.shape, sizes):
        names = sorted(symbols_in(expected) & sizes.keys())
        values = " and ".join(f"{each.removesuffix('?')} is {sizes[each]}" for each in names)
        hint = f"Here {values}. A symbol has one value in a call." if names else ""
        raise ShapeError(f"{_compiled_for(name, expected)}, but got {TensorType(array.dtype, array.shape)}.", hint)


def _compiled_for(name: str, expected: TensorType) -> str:
    return f"The program was compiled for {name}: {without_zero(expected)}"


def _how_to_convert(name: str, given: Any, dtype: DType) -> str:
    if given is None:
        return ""
    if is_on_gpu(given) or hasattr(given, "asnumpy"):
        how = f"Convert it to {dtype} first"
    else:
        how = f"Pass np.asarray({'...' if '.' in name else name}, {_spelled(dtype)})"
    can_compile = not isinstance(given, np.ndarray) or given.dtype in STORED
    return f"{how}, or compile the program for that dtype." if can_compile else f"{how}."


def _spelled(dtype: DType) -> str:
    return "ml_dtypes.bfloat16" if dtype == BF16 else "bool" if dtype == BOOL else f"np.{dtype}"
