"""Sources of random data, for trying a model without files. A row is the same in every epoch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ops.arguments import as_int, as_ints, positive, require
from ..origins import blaming
from .randomness import order_seed
from .rows import Row
from .schema import Schema, as_schema, dtype_of
from .sources import MappableDataset


def _draw(random: np.random.Generator, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    if dtype.kind == "f":
        return np.asarray(random.random(shape), dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))


class RandomDataset(MappableDataset):
    """Floats lie between 0 and 1, and integers anywhere in their type's range. A size of -1 varies from 1 to 32."""

    def __init__(
        self,
        total_rows: int | None = None,
        schema: Any = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        cache: Any = None,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        super().__init__(num_parallel_workers, None, num_samples, shuffle, num_shards, shard_id, cache)
        if schema is None:
            (schema := Schema()).add_column("c0", "float32", [4])
        with blaming("RandomDataset"):
            self.schema = as_schema(schema)
            self.total_rows = positive(total_rows or self.schema.num_rows or 1024, "total_rows")
            self._names = [each["name"] for each in self.schema.columns]
            self._columns = [self.schema.columns[place] for place in self._places(columns_list or self._names)]
            require(all(each["type"] != "string" for each in self._columns), "columns of numbers")
        self._names, self._seed = [each["name"] for each in self._columns], order_seed()

    def _stored_size(self) -> int:
        return self.total_rows

    def _row_at(self, index: int) -> Row:
        random, row = np.random.default_rng([self._seed, index]), []
        for column in self._columns:
            shape = [int(random.integers(1, 33)) if size < 0 else size for size in column.get("shape", [])]
            row.append(_draw(random, dtype_of(column), shape))
        return tuple(row)


class FakeImageDataset(MappableDataset):
    """Noise with random labels. Both depend on `base_seed` and the row's index alone."""

    _names = ("image", "label")

    def __init__(
        self,
        num_images: int = 1000,
        image_size: Sequence[int] = (224, 224, 3),
        num_classes: int = 10,
        base_seed: int = 0,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("FakeImageDataset"):
            self.num_images, self._classes = positive(num_images, "num_images"), positive(num_classes, "num_classes")
            self.image_size, self.base_seed = as_ints(image_size, "image_size"), as_int(base_seed, "base_seed")
            require(len(self.image_size) == 3 and min(self.image_size) > 0, "three positive sizes as image_size")

    def num_classes(self) -> int:
        return self._classes

    def _stored_size(self) -> int:
        return self.num_images

    def _row_at(self, index: int) -> Row:
        random = np.random.default_rng([self.base_seed % 2**64, index])
        return _draw(random, np.dtype(np.uint8), self.image_size), np.array(random.integers(self._classes), np.uint32)
