"""Fills a table of steps with run-time sizes."""

from collections.abc import Sequence

import numpy as np

from ...ir.sizes import Size, Values, as_combinations, evaluator
from ...ir.types import MAX_BYTES


class SizeWords:
    """Works out a list of sizes as int64s. There may be thousands, but they are sums of a few products of atoms."""

    def __init__(self, sizes: Sequence[int]) -> None:
        varying = {place: size for place, size in enumerate(sizes) if isinstance(size, Size)}
        rows = {size: row for row, size in enumerate(dict.fromkeys(varying.values()))}
        products, coefficients = as_combinations(list(rows))
        self.fixed = np.array([0 if isinstance(size, Size) else size for size in sizes], np.int64)
        self.places, self.rows = (np.array([*each], np.intp) for each in (varying, map(rows.get, varying.values())))
        self.products, self.exact = evaluator([products]), np.array(coefficients, object)
        # While no product is larger than this, no sum can overflow.
        self.safe = MAX_BYTES // max((sum(map(abs, row)) for row in coefficients), default=1)
        self.quick = self.exact.astype(np.int64) if self.safe else self.exact

    def __call__(self, values: Values) -> np.ndarray:
        words, (products,) = self.fixed.copy(), self.products(values)
        if products:
            matrix = self.quick if max(map(abs, products)) <= self.safe else self.exact
            words[self.places] = matrix.dot(np.array(products, matrix.dtype))[self.rows]
        return words
