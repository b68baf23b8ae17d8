"""Sources that read the usual text collections, in the files that they are published as."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import FileError
from ..ops.arguments import one_of
from ..origins import blaming
from .images import existing_folder, files_under
from .records import CSVDataset, TextFileDataset, text_lines
from .rows import Row
from .samplers import Shuffle
from .sources import MappableDataset


def _paths(dataset_dir: Any, usage: str | None, parts: Sequence[str], pattern: str = "{}") -> list[str]:
    """The file or folder for each of the parts that `usage` stands for."""
    usage = one_of(usage or "all", (*parts, "all"), "usage")
    paths = [os.path.join(existing_folder(dataset_dir), pattern.format(p)) for p in parts if usage in (p, "all")]
    for path in paths:
        if not os.path.exists(path):
            raise FileError(path, f"does not exist, and the usage {usage!r} needs it")
    return paths


class _TableCorpus(CSVDataset):
    """From `train.csv` and `test.csv`, which have no header. All columns are strings."""

    def __init__(
        self,
        dataset_dir: Any,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        with blaming(type(self).__name__):
            files = _paths(dataset_dir, usage, ("train", "test"), "{}.csv")
        options = num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache
        super().__init__(files, ",", None, self._names, *options)


class AGNewsDataset(_TableCorpus):
    """News, by topic."""

    _names = ("index", "title", "description")


class SogouNewsDataset(_TableCorpus):
    """Chinese news in pinyin, by topic."""

    _names = ("index", "title", "content")


class DBpediaDataset(_TableCorpus):
    """Abstracts from Wikipedia, by class."""

    _names = ("class", "title", "content")


class YahooAnswersDataset(_TableCorpus):
    """Questions and their best answers, by topic."""

    _names = ("class", "title", "content", "answer")


class AmazonReviewDataset(_TableCorpus):
    """Reviews of products, by rating."""

    _names = ("label", "title", "content")


class YelpReviewDataset(_TableCorpus):
    """Reviews of businesses, by rating. Its arguments come in another order than the others'."""

    _names = ("label", "text")

    def __init__(
        self,
        dataset_dir: Any,
        usage: str | None = None,
        num_samples: int | None = None,
        shuffle: Any = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        num_parallel_workers: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(dataset_dir, usage, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)


class _LineCorpus(TextFileDataset):
    """From a text file for each of three parts."""

    _pattern: str

    def __init__(
        self,
        dataset_dir: Any,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        with blaming(type(self).__name__):
            files = _paths(dataset_dir, usage, ("train", "valid", "test"), self._pattern)
        super().__init__(files, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)


class WikiTextDataset(_LineCorpus):
    """WikiText-2 or WikiText-103."""

    _pattern = "wiki.{}.tokens"


class PennTreebankDataset(_LineCorpus):
    """The Penn Treebank, as it is prepared for language models."""

    _pattern = "ptb.{}.txt"


class IMDBDataset(MappableDataset):
    """Film reviews, each in a file of its own. Those in `pos` have the label 1, and those in `neg` 0."""

    _names = ("text", "label")

    def __init__(
        self,
        dataset_dir: Any,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("IMDBDataset"):
            parts = _paths(dataset_dir, usage, ("train", "test"))
            self._folders = [
                (os.path.join(part, name), int(name == "pos")) for part in parts for name in ("pos", "neg")
            ]
            for folder, _ in self._folders:
                if not os.path.isdir(folder):
                    raise FileError(folder, "is not a folder of reviews")

    @functools.cached_property
    def _files(self) -> list[tuple[str, int]]:
        files = [(path, label) for folder, label in self._folders for path in files_under(folder)]
        return [(path, label) for path, label in files if path.lower().endswith(".txt")]

    def num_classes(self) -> int:
        return 2

    def _stored_size(self) -> int:
        return len(self._files)

    def _row_at(self, index: int) -> Row:
        path, label = self._files[index]
        return np.array("".join(text_lines(path)).rstrip("\n")), np.array(label, np.int32)
