"""Samplers, which choose the rows of an epoch and their order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, BoundsError
from ..distributed.job import World
from ..ops.arguments import as_int, only_default, positive, require
from ..origins import blaming
from . import config
from .randomness import order_seed, ordering_by


class Shuffle(str, Enum):  # noqa: UP042
    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


def shuffles(shuffle: Any) -> bool:
    if not isinstance(shuffle, bool | np.bool_ | Shuffle | None):
        raise ArgumentTypeError(f"needs a bool or a Shuffle as shuffle, but got {shuffle!r}.")
    return shuffle is None or (bool(shuffle) and shuffle != Shuffle.FALSE)


def sample_limit(num_samples: Any) -> int | None:
    """0 stands for all, as None does."""
    return None if num_samples is None or num_samples == 0 else positive(num_samples, "num_samples")


def check_shard(num_shards: Any, shard_id: Any) -> None:
    require((num_shards is None) == (shard_id is None), "both num_shards and shard_id, or neither")
    if num_shards is not None and not 0 <= as_int(shard_id, "shard_id") < positive(num_shards, "num_shards"):
        raise ArgumentError(f"needs a shard_id from 0 to {num_shards - 1}, but got {shard_id}.")


class Population(NamedTuple):
    """The rows to choose from."""

    size: int
    labels: Callable[[str], np.ndarray]  # all the values of a column
    epoch: tuple[int, ...] = ()  # its number, and those of the repetitions within it


class BuiltinSampler:
    """Chooses among the rows that its child has chosen, or among all."""

    child_sampler: BuiltinSampler | None = None
    num_samples: int | None = None

    def __init__(self, num_samples: int | None = None) -> None:
        with blaming(type(self).__name__):
            self.num_samples = sample_limit(num_samples)

    def _choose_among(self, rows: Population) -> Any:
        raise NotImplementedError

    def _count_chosen(self, rows: Population) -> int | None:
        """How many it chooses, or None if only choosing can tell."""
        return rows.size

    def _epoch_indices(self, rows: Population) -> np.ndarray:
        """The indices of an epoch's rows."""
        if self.child_sampler is not None:
            among, labels = self.child_sampler._epoch_indices(rows), rows.labels
            return among[self._checked_choice(Population(len(among), lambda name: labels(name)[among], rows.epoch))]
        return self._checked_choice(rows)

    def _checked_choice(self, rows: Population) -> np.ndarray:
        chosen = np.asarray(self._choose_among(rows))[: self.num_samples or None]
        if len(chosen) and (chosen.ndim != 1 or chosen.dtype.kind not in "iu"):
            raise ArgumentTypeError(f"needs integers from its sampler, but got {chosen[0].tolist()!r}.")
        if len(outside := chosen[(chosen < 0) | (chosen >= rows.size)]):
            raise BoundsError(f"got the index {outside[0]} from its sampler, but has {rows.size} rows.")
        return chosen.astype(np.int64, copy=False)

    def _epoch_size(self, rows: Population) -> int | None:
        count = self._count_chosen(rows) if self.child_sampler is None else None
        return count and min(count, self.num_samples or count)

    def add_child(self, sampler: BuiltinSampler) -> None:
        with blaming("add_child"):
            require(self.child_sampler is None and sampler is not self, "a sampler that has no child yet")
            self.child_sampler = as_sampler(sampler)

    def get_child(self) -> BuiltinSampler | None:
        return self.child_sampler

    def get_num_samples(self) -> int | None:
        child = self.child_sampler and self.child_sampler.get_num_samples()
        return min(filter(None, [self.num_samples, child]), default=None)

    def is_shuffled(self) -> bool:
        return self.child_sampler is not None and self.child_sampler.is_shuffled()

    def is_sharded(self) -> bool:
        return self.child_sampler is not None and self.child_sampler.is_sharded()


class Sampler(BuiltinSampler):
    """A subclass defines `__iter__`, which may read `dataset_size`."""

    dataset_size = 0

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def reset(self) -> None:
        """Called after the indices of an epoch have been taken."""

    def _choose_among(self, rows: Population) -> list[int]:
        self.dataset_size = rows.size
        indices = list(itertools.islice(self, self.num_samples or None))
        self.reset()
        return indices

    def _count_chosen(self, rows: Population) -> int | None:
        self.dataset_size = rows.size
        return len(self) if isinstance(self, Sized) else None


class IterSampler(Sampler):
    """Any iterable of indices."""

    def __init__(self, sampler: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.sampler = rewindable(sampler)

    def __iter__(self) -> Iterator[int]:
        return iter(self.sampler)

    def _count_chosen(self, rows: Population) -> int | None:
        return len(self.sampler) if isinstance(self.sampler, Sized) else None


class _Replay:
    def __init__(self, items: Iterator[Any]) -> None:
        (self._start,) = itertools.tee(items, 1)

    def __iter__(self) -> Iterator[Any]:
        return self._start.__copy__()  # pyright: ignore[reportAttributeAccessIssue]


def rewindable(items: Any, convert: Callable[[Any], Any] = lambda item: item) -> Any:
    """A generator, a `zip` or the like could serve one epoch only, so its items are kept as they come.

    A class of the user's rewinds in `__iter__`.
    """
    is_built_in = isinstance(items, Iterator) and type(items).__module__ in ("builtins", "itertools")
    return _Replay(convert(item) for item in items) if is_built_in else items


class SequentialSampler(BuiltinSampler):
    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        with blaming("SequentialSampler"):
            self.start_index = as_int(start_index or 0, "start_index")
            require(self.start_index >= 0, "a start_index that is not negative")

    def _choose_among(self, rows: Population) -> np.ndarray:
        return np.arange(self.start_index, rows.size)

    def _count_chosen(self, rows: Population) -> int:
        return max(0, rows.size - self.start_index)


class RandomSampler(BuiltinSampler):
    def __init__(
        self, replacement: bool = False, num_samples: int | None = None, shuffle: Any = Shuffle.GLOBAL
    ) -> None:
        super().__init__(num_samples)
        with blaming("RandomSampler"):
            require(isinstance(replacement, bool), f"a bool as replacement, but got {replacement!r}")
            if shuffle not in (True, Shuffle.ADAPTIVE, Shuffle.PARTIAL):
                only_default(shuffle=(shuffle, Shuffle.GLOBAL))
        self.replacement = replacement

    def _choose_among(self, rows: Population) -> np.ndarray:
        return np.random.choice(rows.size, rows.size, self.replacement)

    def is_shuffled(self) -> bool:
        return True


class DistributedSampler(BuiltinSampler):
    """Deals the rows out to the shards in turn. Without an `offset`, the first rows fill up the last round."""

    def __init__(
        self, num_shards: int, shard_id: int, shuffle: Any = True, num_samples: int | None = None, offset: int = -1
    ) -> None:
        super().__init__(num_samples)
        with blaming("DistributedSampler"):
            check_shard(positive(num_shards, "num_shards"), shard_id)
            require(as_int(offset, "offset") <= num_shards, "an offset of at most num_shards")
            self.num_shards, self.shard_id, self.shuffle, self.offset = num_shards, shard_id, shuffles(shuffle), offset

    def _places(self, size: int) -> range:
        if self.offset < 0:
            return range(self.shard_id, size + -size % self.num_shards, self.num_shards)
        return range((self.shard_id - self.offset) % self.num_shards, size, self.num_shards)

    def _epoch_indices(self, rows: Population) -> np.ndarray:
        if self.num_shards == 1 or self.child_sampler is None:
            return super()._epoch_indices(rows)
        # Every shard must find the child's rows in the same order.
        return ordering_by(shared_seed(self.num_shards, rows.epoch), partial(super()._epoch_indices, rows))

    def _choose_among(self, rows: Population) -> np.ndarray:
        places = np.array(self._places(rows.size), np.int64) % max(1, rows.size)
        if not self.shuffle:
            return places
        chosen = np.random.default_rng(shared_seed(self.num_shards, rows.epoch)).permutation(rows.size)[places]
        return np.random.permutation(chosen) if World.size > 1 else chosen  # by this rank's own seed

    def _count_chosen(self, rows: Population) -> int:
        return len(self._places(rows.size))

    def set_offset(self, offset: int) -> DistributedSampler:
        self.offset = offset
        return self

    def is_shuffled(self) -> bool:
        return self.shuffle or super().is_shuffled()

    def is_sharded(self) -> bool:
        return self.num_shards > 1 or super().is_sharded()


def shared_seed(num_shards: int, epoch: tuple[int, ...]) -> tuple[int, ...]:
    """Shards are disjoint only if all shuffle alike, in whichever process and whatever else they have drawn."""
    return (order_seed(),) if num_shards == 1 else (common_seed(), *epoch)


def common_seed() -> int:
    """Each rank of a job may set a seed of its own, so they use the one that rank 0 had when it joined."""
    if World.size == 1:
        return config.get_seed()
    return config.UNSEEDED if World.seed is None else World.seed


class SubsetSampler(BuiltinSampler):
    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices = list(indices) if isinstance(indices, Iterable) else [indices]

    def _choose_among(self, rows: Population) -> Sequence[int] | np.ndarray:
        return self.indices

    def _count_chosen(self, rows: Population) -> int:
        return len(self.indices)


class SubsetRandomSampler(SubsetSampler):
    def _choose_among(self, rows: Population) -> np.ndarray:
        return np.random.permutation(np.asarray(self.indices))

    def is_shuffled(self) -> bool:
        return True


class WeightedRandomSampler(BuiltinSampler):
    def __init__(self, weights: Any, num_samples: int | None = None, replacement: bool = True) -> None:
        super().__init__(num_samples)
        self.weights, self.replacement = np.array(weights, np.float64, ndmin=1), replacement
        with blaming("WeightedRandomSampler"):
            is_valid = self.weights.ndim == 1 and (self.weights >= 0).all() and 0 < self.weights.sum() < np.inf
            require(bool(is_valid), "a list of finite weights, of which none is negative and some are positive")

    def _choose_among(self, rows: Population) -> np.ndarray:
        count = self._count_chosen(rows)
        chances = self.weights / self.weights.sum()
        return np.random.choice(len(chances), min(count, self.num_samples or count), self.replacement, chances)

    def _count_chosen(self, rows: Population) -> int:
        require(len(self.weights) <= rows.size, f"at most a weight for each of its {rows.size} rows")
        return rows.size if self.replacement else int(np.count_nonzero(self.weights))

    def is_shuffled(self) -> bool:
        return True


class PKSampler(BuiltinSampler):
    """Takes `num_val` rows of each class. A class that has fewer repeats them."""

    def __init__(
        self,
        num_val: int,
        num_class: int | None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: int | None = None,
    ) -> None:
        super().__init__(num_samples)
        with blaming("PKSampler"):
            only_default(num_class=(num_class, None))
            self.num_val, self.shuffle, self.class_column = positive(num_val, "num_val"), shuffle, class_column

    def _choose_among(self, rows: Population) -> np.ndarray:
        labels = rows.labels(self.class_column)
        order = np.random.permutation(rows.size)
        order = order[np.argsort(labels[order], kind="stable")]
        classes = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
        chosen = np.array([np.resize(members, self.num_val) for members in classes if len(members)])
        return (np.random.permutation(chosen) if self.shuffle else chosen).reshape(-1)

    def _count_chosen(self, rows: Population) -> None:
        return None

    def is_shuffled(self) -> bool:
        return self.shuffle or super().is_shuffled()


def as_sampler(sampler: Any, num_samples: int | None = None) -> BuiltinSampler:
    if isinstance(sampler, BuiltinSampler):
        require(num_samples is None, "num_samples to be given to the sampler, not beside it")
        return sampler
    if not (hasattr(sampler, "__iter__") or hasattr(sampler, "__getitem__")) or isinstance(sampler, str):
        raise ArgumentTypeError(f"needs a Sampler or an iterable of indices as its sampler, but got {sampler!r}.")
    return IterSampler(sampler, num_samples)


def select_sampler(num_samples: Any, sampler: Any, shuffle: Any, num_shards: Any, shard_id: Any) -> BuiltinSampler:
    """The sampler that a source's arguments stand for."""
    check_shard(num_shards, shard_id)
    if sampler is not None:
        is_alone = num_shards is None and (shuffle is None or not shuffles(shuffle))
        require(is_alone, "either a sampler, or shuffle and num_shards")
        return as_sampler(sampler, num_samples)
    limit = sample_limit(num_samples)
    if num_shards is not None:
        return DistributedSampler(num_shards, shard_id, shuffles(shuffle), limit)
    return RandomSampler(False, limit) if shuffles(shuffle) else SequentialSampler(0, limit)
