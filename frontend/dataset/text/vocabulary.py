"""Tables from tokens to ids and to vectors."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError, FileError
from ...dtype import int32
from ...origins import blaming
from ..transforms import arguments
from ..transforms.base import DataError
from .strings import TextTransform, as_text, each, lines_of


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else results


class Vocab:
    """A mapping from tokens to ids."""

    def __init__(self, ids: Mapping[str, int] | None = None) -> None:
        self.ids = dict(ids or {})

    @classmethod
    @blaming("Vocab.from_dict")
    def from_dict(cls, word_dict: Mapping[str, int]) -> Self:
        if not isinstance(word_dict, Mapping):
            raise ArgumentTypeError(f"needs a dict, but got a {type(word_dict).__name__}.")
        items = word_dict.items()
        return cls({arguments.string("a token", word): arguments.integer("an id", id_, 0) for word, id_ in items})

    @classmethod
    @blaming("Vocab.from_list")
    def from_list(
        cls, word_list: Sequence[str], special_tokens: Sequence[str] | None = None, special_first: bool = True
    ) -> Self:
        return cls._numbered(arguments.sequence("word_list", word_list), special_tokens, special_first)

    @classmethod
    @blaming("Vocab.from_file")
    def from_file(
        cls,
        file_path: Any,
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Takes a token from each line, up to any character of `delimiter`. Empty lines count, except at the end."""
        limit = None if vocab_size is None else arguments.integer("vocab_size", vocab_size, 1)
        lines = [line for _, line in itertools.islice(lines_of(file_path), limit)]
        while lines and not lines[-1]:
            lines.pop()
        if not lines:
            raise FileError(file_path, "has no tokens")
        if arguments.string("delimiter", delimiter):
            lines = [re.split(f"[{re.escape(delimiter)}]", line, maxsplit=1)[0] for line in lines]
        seen: dict[str, int] = {}
        for number, word in enumerate(lines, 1):
            if seen.setdefault(word, number) != number:
                what = f"the token {word!r}" if word else "an empty token"
                raise FileError(file_path, f"has {what} in both line {seen[word]} and line {number}")
        return cls._numbered(lines, special_tokens, special_first)

    @classmethod
    @blaming("Vocab.from_dataset")
    def from_dataset(
        cls,
        dataset: Any,
        columns: str | Sequence[str] | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Numbers the tokens of a dataset from the most frequent down, and alphabetically among equals."""
        least, most = (None, None) if freq_range is None else arguments.sequence("freq_range", freq_range, 2)
        least, most = arguments.interval("freq_range", (least or 0, np.inf if most is None else most), 0)
        limit = None if top_k is None else arguments.integer("top_k", top_k, 1)
        names = [columns] if isinstance(columns, str) else columns
        counts: Counter[str] = Counter()
        for row in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
            for name in names or row:
                if name not in row:
                    raise ArgumentError(f"finds no column {name!r} among {list(row)}.")
                counts.update(as_text(row[name]).ravel().tolist())
        ranked = sorted((-count, word) for word, count in counts.items() if least <= count <= most)
        return cls._numbered([word for _, word in ranked[:limit]], special_tokens, special_first)

    @classmethod
    def _numbered(cls, words: Iterable[str], special_tokens: Sequence[str] | None, special_first: bool) -> Self:
        special = () if special_tokens is None else arguments.sequence("special_tokens", special_tokens)
        ids: dict[str, int] = {}
        for word in (*special, *words) if special_first else (*words, *special):
            if arguments.string("a token", word) in ids:
                raise ArgumentError(
                    f"got the token {word!r} twice" + (", once as a special one." if word in special else ".")
                )
            ids[str(word)] = len(ids)
        return cls(ids)

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return {id_: word for word, id_ in self.ids.items()}

    def vocab(self) -> dict[str, int]:
        return dict(self.ids)

    @blaming("Vocab.tokens_to_ids")
    def tokens_to_ids(self, tokens: Any) -> Any:
        """Gives -1 for an unknown token. For one token, even in a list, the result is no list."""
        return _one_or_all([self.ids.get(token, -1) for token in as_text(tokens).ravel().tolist()])

    @blaming("Vocab.ids_to_tokens")
    def ids_to_tokens(self, ids: Any) -> Any:
        """Gives "" for an unknown id. For one id, even in a list, the result is no list."""
        return _one_or_all([self._tokens.get(arguments.integer("ids", id_, 0), "") for id_ in np.ravel(ids).tolist()])


def checked_vocab(vocab: Any) -> Vocab:
    if not isinstance(vocab, Vocab):
        raise ArgumentTypeError(f"needs a text.Vocab, but got a {type(vocab).__name__}.")
    return vocab


class Lookup(TextTransform):
    """Replaces each token with its id, or with that of `unknown_token`."""

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = int32) -> None:
        self.vocab = checked_vocab(vocab)
        self.unknown_token = unknown_token
        self.data_type = arguments.numeric_dtype("data_type", data_type)
        if unknown_token is not None and unknown_token not in vocab.ids:
            raise ArgumentError(f"needs an `unknown_token` from the vocabulary, but got {unknown_token!r}.")
        largest = max(vocab.ids.values(), default=0)
        if np.array(largest).astype(self.data_type).item() != largest:
            raise ArgumentError(f"cannot hold the id {largest} in {self.data_type.name}.")

    def _id(self, token: str) -> int:
        if token in self.vocab.ids:
            return self.vocab.ids[token]
        if self.unknown_token is None:
            raise DataError(f"finds no {token!r} in the vocabulary.", "Pass an `unknown_token`.")
        return self.vocab.ids[self.unknown_token]

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        return each(self._id, tokens, self.data_type)


class Vectors:
    """A mapping from tokens to vectors of one length."""

    def __init__(self, table: Mapping[str, np.ndarray]) -> None:
        self.table = table
        self.length = len(next(iter(table.values())))

    @classmethod
    @blaming("Vectors.from_file")
    def from_file(cls, file_path: Any, max_vectors: int | None = None) -> Self:
        """Reads lines of a token and its numbers, with spaces between. A first line of two counts is a header."""
        limit = None if max_vectors is None else arguments.integer("max_vectors", max_vectors, 0) or None
        rows = (
            (number, line.rstrip(" \t").split(" "))
            for number, line in lines_of(file_path)
            if line.strip() and not (number == 1 and re.fullmatch(r"[0-9]+ [0-9]+\s*", line))
        )
        table: dict[str, np.ndarray] = {}
        length = 0
        for number, (token, *values) in itertools.islice(rows, limit):
            length = length or len(values)
            if len(values) != length or not values:
                raise FileError(
                    file_path,
                    f"has {len(values)} values after the token in line {number}, not {length or 'one or more'}",
                )
            try:
                table.setdefault(token, np.array(values, np.float32))
            except ValueError as error:
                raise FileError(file_path, f"has a value that is no number in line {number}: {error}") from None
        if not table:
            raise FileError(file_path, "has no vectors")
        return cls(table)


class GloVe(Vectors):
    """Vectors from a file of GloVe's."""


class FastText(Vectors):
    """Vectors from a .vec file of fastText's."""


class ToVectors(TextTransform):
    """Replaces each token with its vector, or with `unk_init`. One token, even in a list, gives one vector."""

    def __init__(
        self, vectors: Vectors, unk_init: Sequence[float] | None = None, lower_case_backup: bool = False
    ) -> None:
        if not isinstance(vectors, Vectors):
            raise ArgumentTypeError(f"needs text.Vectors, but got a {type(vectors).__name__}.")
        self.vectors = vectors
        values = [0] * vectors.length if unk_init is None else arguments.sequence("unk_init", unk_init, vectors.length)
        self.unk_init = np.array(values, np.float32)
        self.lower_case_backup = lower_case_backup

    def _vector(self, token: str) -> np.ndarray:
        if self.lower_case_backup and token not in self.vectors.table:
            token = token.lower()
        return self.vectors.table.get(token, self.unk_init)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        rows = np.array([self._vector(token) for token in tokens.ravel().tolist()], np.float32)
        return rows[0] if tokens.size == 1 else rows.reshape(-1, self.vectors.length)
