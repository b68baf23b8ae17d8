"""The metrics of language models and translations."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ops.arguments import require
from ...origins import blaming
from .base import Measured


class Perplexity(Measured):
    """It takes chances, with the words along the last axis, and the true words."""

    def __init__(self, ignore_label: int | None = None) -> None:
        super().__init__()
        self.ignore_label = ignore_label

    def _measure(self, *inputs: np.ndarray) -> Any:
        chances, words = inputs[0].reshape(-1, inputs[0].shape[-1]), inputs[1].ravel().astype(np.int64)
        require(len(chances) == len(words), "a label for each row of chances")
        rows = np.flatnonzero(words != self.ignore_label)
        return -np.log(np.maximum(chances[rows, words[rows]].astype(np.float64), 1e-10)).sum(), len(rows)

    def eval(self) -> float:
        return math.exp(super().eval())


def _grams(words: Sequence[Any], length: int) -> Counter[tuple[Any, ...]]:
    return Counter(tuple(words[start : start + length]) for start in range(len(words) - length + 1))


class BleuScore(Measured):
    """It takes translations, each a list of words, and a list of references for each."""

    def __init__(self, n_gram: int = 4, smooth: bool = False) -> None:
        super().__init__()
        with blaming("BleuScore"):
            require(1 <= n_gram <= 4, "an n_gram from 1 to 4")
        self.n_gram, self.smooth = n_gram, smooth

    def _convert_data(self, data: Any) -> Any:
        return data if isinstance(data, list | tuple) else np.asarray(data).tolist()

    def _measure(self, *inputs: Any) -> Any:
        """Row n counts the n-grams that match, and all. Row 0 has the translations' length and the references'."""
        require(len(inputs[0]) == len(inputs[1]), "a list of references for each translation")
        counts = np.zeros((self.n_gram + 1, 2))
        for words, references in zip(*inputs, strict=True):
            lengths = [len(each) for each in references]
            counts[0] += len(words), lengths[np.abs(np.subtract(lengths, len(words))).argmin()]
            for length in range(1, self.n_gram + 1):
                found, allowed = _grams(words, length), Counter[tuple[Any, ...]]()
                for reference in references:
                    allowed |= _grams(reference, length)
                counts[length] += (found & allowed).total(), found.total()
        return counts

    def eval(self) -> float:
        counts = np.sum(self._seen(), 0)
        (length, wanted), grams = counts[0], counts[1:]
        if not grams[:, 0].all():
            return 0.0
        matched, total = (grams + 1 if self.smooth else grams).T
        return math.exp(min(0, 1 - wanted / length) + np.log(matched / total).mean())
