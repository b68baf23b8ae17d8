"""Arrays of strings, and transforms of each string in one."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from ....ir.errors import ArgumentTypeError, FileError
from ...origins import blaming
from ..transforms import arguments
from ..transforms.base import DataError, Transform
from .patterns import compile_pattern, compile_replacement

# Unicode's Default_Ignorable_Code_Point.
_IGNORABLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


class NormalizeForm(IntEnum):
    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4


def _array(array: Any) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "SU":
        raise ArgumentTypeError(f"needs a NumPy array of strings, but got {array!r}.")
    return array


@blaming("to_str")
def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    return np.char.decode(array, encoding) if _array(array).dtype.kind == "S" else array


@blaming("to_bytes")
def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    return np.char.encode(array, encoding) if _array(array).dtype.kind == "U" else array


def as_text(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind == "S":
        return to_str(array)
    if array.dtype.kind != "U" and array.size:
        raise DataError(f"needs text, but got an array of {array.dtype.name}.")
    return array.astype(str, copy=False)


def each(function: Callable[[str], Any], texts: np.ndarray, dtype: Any = str) -> np.ndarray:
    return np.array([function(text) for text in texts.ravel().tolist()], dtype).reshape(texts.shape)


class TextTransform(Transform):
    """A transform of an array of strings."""

    def convert(self, value: Any) -> np.ndarray:
        return as_text(value)


def normalize(text: str, form: NormalizeForm) -> str:
    return text if form is NormalizeForm.NONE else unicodedata.normalize(form.name, text)  # pyright: ignore


def fold_case(text: str) -> str:
    """Applies Unicode's NFKC_Casefold."""
    return normalize(_IGNORABLE.sub("", normalize(text, NormalizeForm.NFKC).casefold()), NormalizeForm.NFKC)


class CaseFold(TextTransform):
    """Folds case and compatibility forms, and drops invisible characters."""

    def apply(self, texts: np.ndarray) -> np.ndarray:
        return each(fold_case, texts)


class NormalizeUTF8(TextTransform):
    """Gives each string one of Unicode's normal forms."""

    def __init__(self, normalize_form: NormalizeForm = NormalizeForm.NFKC) -> None:
        self.normalize_form = arguments.member("normalize_form", normalize_form, NormalizeForm)

    def apply(self, texts: np.ndarray) -> np.ndarray:
        return each(lambda text: normalize(text, self.normalize_form), texts)


class RegexReplace(TextTransform):
    """Replaces the matches of a pattern. In `replace`, `$1` stands for the first group."""

    def __init__(self, pattern: str, replace: str, replace_all: bool = True) -> None:
        self.pattern = compile_pattern("pattern", pattern)
        self.replace = compile_replacement(arguments.string("replace", replace), self.pattern)
        self.replace_all = replace_all

    def apply(self, texts: np.ndarray) -> np.ndarray:
        return each(lambda text: self.pattern.sub(self.replace, text, count=0 if self.replace_all else 1), texts)


class ToNumber(TextTransform):
    """Reads the number that each string starts with."""

    _INTEGER = re.compile(r"\s*[+-]?[0-9]+")
    _FLOAT = re.compile(r"\s*[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|nan)", re.IGNORECASE)

    def __init__(self, data_type: Any) -> None:
        self.data_type = arguments.numeric_dtype("data_type", data_type)
        if self.data_type.kind not in "iuf":
            raise ArgumentTypeError(f"needs an integer or float type, but got {data_type!r}.")

    def _read(self, text: str) -> float:
        is_float = self.data_type.kind == "f"
        match = (self._FLOAT if is_float else self._INTEGER).match(text)
        if not match:
            raise DataError(f"cannot read {text!r} as a number.")
        number, limits = (
            (float(match[0]), np.finfo(self.data_type)) if is_float else (int(match[0]), np.iinfo(self.data_type))
        )
        if number < type(number)(limits.min) or number > type(number)(limits.max):
            raise DataError(f"cannot hold {text!r} in {self.data_type.name}.")
        return number

    def apply(self, texts: np.ndarray) -> np.ndarray:
        return each(self._read, texts, self.data_type)


def lines_of(path: Any) -> Iterator[tuple[int, str]]:
    """Yields the lines of a UTF-8 file with their numbers, and without their ends."""
    try:
        with open(os.fspath(path), encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise FileError(path, f"has a NUL in line {number}", "Save it as UTF-8 text.")
                yield number, line.removesuffix("\n")
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text", "Save it as UTF-8.") from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
