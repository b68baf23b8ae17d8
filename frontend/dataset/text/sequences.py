"""Transforms of a sequence of tokens or ids."""

from numbers import Integral
from typing import Any

import numpy as np

from ..transforms import arguments
from ..transforms.base import DataError, Transform
from .strings import TextTransform


def _check_rank(array: np.ndarray, highest: int = 1) -> None:
    if not 1 <= array.ndim <= highest:
        wanted = "a sequence" if highest == 1 else "a sequence or a batch of them"
        raise DataError(f"needs {wanted}, but got the shape {array.shape}.")


class Truncate(Transform):
    """Keeps the first `max_seq_len` items."""

    def __init__(self, max_seq_len: int) -> None:
        self.max_seq_len = arguments.integer("max_seq_len", max_seq_len, 1)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        _check_rank(tokens, 2)
        return tokens[..., : self.max_seq_len]


class TruncateSequencePair(Transform):
    """Shortens the longer of two sequences, or the second of equals, until they have `max_length` items in all."""

    columns = 2

    def __init__(self, max_length: int) -> None:
        self.max_length = arguments.integer("max_length", max_length, 0)

    def apply(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _check_rank(first)
        _check_rank(second)
        second = second[: max(self.max_length // 2, self.max_length - len(first))]
        return first[: self.max_length - len(second)], second


class AddToken(TextTransform):
    """Adds a token at the beginning or the end."""

    def __init__(self, token: str, begin: bool = True) -> None:
        self.token = arguments.string("token", token)
        self.begin = begin

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        _check_rank(tokens, 2)
        added = np.full((*tokens.shape[:-1], 1), self.token)
        return np.concatenate([added, tokens] if self.begin else [tokens, added], axis=-1)


def _padding(name: str, value: Any) -> tuple[str, int]:
    token, width = arguments.sequence(name, value, 2)
    return arguments.string(name, token), arguments.integer(name, width, 0)


class Ngram(TextTransform):
    """Joins each run of n tokens, for each n in turn. An n that is too large gives one empty string."""

    def __init__(
        self, n: Any, left_pad: tuple[str, int] = ("", 0), right_pad: tuple[str, int] = ("", 0), separator: str = " "
    ) -> None:
        lengths = [n] if isinstance(n, Integral) else arguments.sequence("n", n)
        self.ngrams = [arguments.integer("n", length, 1) for length in lengths]
        self.left_pad, self.right_pad = _padding("left_pad", left_pad), _padding("right_pad", right_pad)
        self.separator = arguments.string("separator", separator)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        _check_rank(tokens)
        grams = []
        for n in self.ngrams:
            left, right = ([token] * min(width, n - 1) for token, width in (self.left_pad, self.right_pad))
            padded = [*left, *tokens.tolist(), *right]
            grams += [self.separator.join(padded[start : start + n]) for start in range(len(padded) - n + 1)] or [""]
        return np.array(grams, str)


class SlidingWindow(Transform):
    """Gives each run of `width` items as a row. A sequence that is too short gives an empty vector."""

    def __init__(self, width: int, axis: int = 0) -> None:
        self.width = arguments.integer("width", width, 1)
        self.axis = arguments.integer("axis", axis, -1, 0)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        _check_rank(tokens)
        return tokens[:0] if len(tokens) < self.width else np.lib.stride_tricks.sliding_window_view(tokens, self.width)
