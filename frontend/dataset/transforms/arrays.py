"""Transforms of any array."""

import operator
from collections.abc import Sequence
from enum import IntEnum
from numbers import Integral
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError
from ...dtype import bool_
from . import arguments
from .base import DataError, Transform


class Relational(IntEnum):
    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


def _is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "SU"


def _scalar_for(array: np.ndarray, value: Any) -> np.ndarray:
    """Casts `value` to the array's type. A string keeps its whole length."""
    scalar = np.asarray(value)
    if _is_text(scalar) != _is_text(array):
        raise DataError(f"cannot use {value!r} with an array of {array.dtype.name}: only one of them is text.")
    return scalar.astype(array.dtype.kind if _is_text(array) else array.dtype)


class TypeCast(Transform):
    """Casts to a numeric type."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = arguments.numeric_dtype("data_type", data_type)

    def apply(self, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind in "SUO":
            raise DataError(f"needs numbers, but got an array of {array.dtype.name}.", "text.ToNumber reads text.")
        return array.astype(self.data_type, order="C")


class OneHot(Transform):
    """Turns labels into one-hot rows. As in MindSpore, the labels' axes of size 1 are dropped."""

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = arguments.integer("num_classes", num_classes, 1)
        self.smoothing_rate = arguments.probability(smoothing_rate, "smoothing_rate")

    def apply(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind not in "iu":
            raise DataError(f"needs integer labels, but got {labels.dtype.name}.")
        labels = labels.squeeze()
        wrong = labels[(labels >= self.num_classes) | (labels < 0)]
        if wrong.size:
            raise DataError(f"got the label {wrong[0]}, but the classes are 0 to {self.num_classes - 1}.")
        rows = np.zeros((*labels.shape, self.num_classes), labels.dtype)
        np.put_along_axis(rows, labels[..., None].astype(np.intp), 1, axis=-1)
        if self.smoothing_rate:
            return rows * (1 - self.smoothing_rate) + self.smoothing_rate / self.num_classes
        return rows


class PadEnd(Transform):
    """Pads or cuts the end of each axis to the size in `pad_shape`, where None keeps a size."""

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        sizes = arguments.sequence("pad_shape", pad_shape)
        self.pad_shape = [None if size is None else arguments.integer("pad_shape", size, 1) for size in sizes]
        self.pad_value = pad_value

    def apply(self, array: np.ndarray) -> np.ndarray:
        if array.ndim != len(self.pad_shape):
            raise DataError(f"cannot pad an array of shape {array.shape} to {self.pad_shape}: the ranks differ.")
        fill = np.zeros((), array.dtype) if self.pad_value is None else _scalar_for(array, self.pad_value)
        shape = [old if new is None else new for old, new in zip(array.shape, self.pad_shape, strict=True)]
        padded = np.full(shape, fill, np.promote_types(array.dtype, fill.dtype))
        kept = tuple(slice(min(sizes)) for sizes in zip(shape, array.shape, strict=True))
        padded[kept] = array[kept]
        return padded


class Fill(Transform):
    """Replaces every element with `fill_value`."""

    def __init__(self, fill_value: Any) -> None:
        self.fill_value = fill_value

    def apply(self, array: np.ndarray) -> np.ndarray:
        return np.full(array.shape, _scalar_for(array, self.fill_value))


class Slice(Transform):
    """Indexes each axis by itself with an int, a list, a slice, or None or `...` for all. No axis is dropped."""

    def __init__(self, *slices: Any) -> None:
        self.slices = [self._index(index) for index in slices]

    @staticmethod
    def _index(index: Any) -> slice | list[int]:
        if index is None or index is Ellipsis:
            return slice(None)
        if isinstance(index, slice):
            return index
        positions = [index] if isinstance(index, Integral) else arguments.sequence("slices", index)
        return [arguments.integer("slices", position) for position in positions]

    def apply(self, array: np.ndarray) -> np.ndarray:
        shape = array.shape
        try:
            for axis, index in enumerate(self.slices):
                array = array[(*[slice(None)] * axis, index)]
        except IndexError as error:
            raise DataError(f"cannot index an array of shape {shape}: {error}.") from None
        return array


class Mask(Transform):
    """Compares each element with `constant`, which is first cast to the array's type."""

    def __init__(self, operator: Relational, constant: Any, dtype: Any = bool_) -> None:
        self.operator = arguments.member("operator", operator, Relational)
        self.constant = constant
        self.dtype = arguments.numeric_dtype("dtype", dtype)

    def apply(self, array: np.ndarray) -> np.ndarray:
        compare = getattr(operator, self.operator.name.lower())
        return compare(array, _scalar_for(array, self.constant)).astype(self.dtype)


class Concatenate(Transform):
    """Joins the columns, which are vectors, between `prepend` and `append`."""

    columns = None

    def __init__(self, axis: int = 0, prepend: np.ndarray | None = None, append: np.ndarray | None = None) -> None:
        self.axis = arguments.integer("axis", axis, -1, 0)
        for name, vector in (("prepend", prepend), ("append", append)):
            if vector is not None and not isinstance(vector, np.ndarray):
                raise ArgumentTypeError(f"needs a NumPy array for `{name}`, but got {vector!r}.")
            if vector is not None and vector.ndim != 1:
                raise ArgumentError(f"needs a vector for `{name}`, but got the shape {vector.shape}.")
        self.prepend, self.append = prepend, append

    def apply(self, *columns: np.ndarray) -> np.ndarray:
        vectors = [vector for vector in (self.prepend, *columns, self.append) if vector is not None]
        if any(vector.ndim != 1 for vector in vectors):
            raise DataError(f"joins only vectors, but got the shapes {[column.shape for column in columns]}.")
        types = {"text" if _is_text(vector) else vector.dtype.name for vector in vectors}
        if len(types) > 1:
            raise DataError(f"needs vectors of one type, but got {' and '.join(sorted(types))}.")
        return np.concatenate(vectors)


class Duplicate(Transform):
    """Makes two columns of one."""

    def apply(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return array, array.copy()


class Unique(Transform):
    """Gives the distinct elements in order of appearance, each element's place among them, and their counts."""

    def apply(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, first, places, counts = np.unique(array, return_index=True, return_inverse=True, return_counts=True)
        order = np.argsort(first)
        places = np.argsort(order)[places.ravel()]
        return values[order], places.astype(np.int32), counts[order].astype(np.int32)
