"""What all transforms have in common: how they are called, and how they report a mistake."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from ....ir.errors import ArgumentError, CellcError, UnsupportedError
from ...origins import blaming
from ..operation import Operation

Function = TypeVar("Function")


class DataError(CellcError, ValueError, RuntimeError):
    """A transform cannot work on the value that it was given."""


class Transform(Operation):
    """A function of a row's columns. Subclasses define `apply`, which may return a view of its input."""

    columns: int | None = 1  # how many it takes, where None is any number
    in_python = False  # in MindSpore, which makes a Compose that holds it return a tuple
    name = ""  # for errors, in place of its class's
    apply: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = blaming(cls.__name__)(cls.__init__)  # pyright: ignore

    def __call__(self, *values: Any) -> Any:
        with blaming(self.name or type(self).__name__):
            if not values or self.columns not in (None, len(values)):
                raise DataError(f"got {len(values)} columns, but works on {self.columns or 'one or more'}.")
            result = self.run(*map(self.convert, values))
        if isinstance(result, tuple):
            return tuple(_detached(column, values) for column in result)
        return _detached(result, values)

    def convert(self, value: Any) -> Any:
        """Gives a column the form that `apply` works on."""
        return np.asarray(value)

    def run(self, *values: Any) -> Any:
        return self.apply(*values)

    def device(self, device_target: str = "CPU") -> Self:
        with blaming(f"{type(self).__name__}.device"):
            if device_target == "Ascend":
                raise UnsupportedError('cannot use "Ascend": cellc runs transforms on the CPU.')
            if device_target != "CPU":
                raise ArgumentError(f'needs "CPU", but got {device_target!r}.')
        return self


def _detached(result: Any, inputs: tuple[Any, ...]) -> Any:
    """Returns a result that the caller may write to without changing an input."""
    if isinstance(result, np.generic):
        return np.asarray(result)
    if not isinstance(result, np.ndarray):
        return result
    shared = any(isinstance(value, np.ndarray) and np.may_share_memory(result, value) for value in inputs)
    if shared or not (result.flags.c_contiguous and result.flags.writeable):
        return result.copy()
    return result


def packed(columns: Sequence[Any]) -> Any:
    """Returns columns as a transform does: one by itself, and several as a tuple."""
    return columns[0] if len(columns) == 1 else tuple(columns)


def is_pil(value: Any) -> bool:
    """Tells whether `value` is a PIL image, without importing Pillow."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def not_random(function: Function) -> Function:
    """Marks a function as fit for MindSpore's cache server. It has no effect here."""
    return function
