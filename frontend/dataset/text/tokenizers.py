"""Transforms that split a string into tokens."""

import itertools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ....ir.errors import ArgumentTypeError
from ...origins import blaming
from ..transforms import arguments
from ..transforms.base import DataError
from .patterns import compile_pattern
from .strings import NormalizeForm, TextTransform, as_text, fold_case, normalize
from .vocabulary import Vocab, checked_vocab

_SPACE = r"[^\S\x1c-\x1f]"  # Unicode's White_Space: Python adds four separators to it
_SPECIAL = re.compile(r"(\[(?:CLS|SEP|UNK|PAD|MASK|unused[0-9]+)\])")
_IDEOGRAPH = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)


class Token(NamedTuple):
    """A token, and its offsets in bytes of UTF-8."""

    text: str
    start: int
    stop: int


def _placed(pieces: Iterable[tuple[str, bool]]) -> Iterator[Token]:
    """Makes tokens from all the pieces of a string, each with whether to keep it."""
    start = 0
    for piece, keep in pieces:
        stop = start + len(piece.encode())
        if keep and piece:
            yield Token(piece, start, stop)
        start = stop


def _cut(text: str, delimiter: re.Pattern[str], keep: re.Pattern[str] | None = None) -> Iterator[tuple[str, bool]]:
    position = 0
    for match in delimiter.finditer(text):
        yield text[position : match.start()], True
        yield match[0], bool(keep and keep.fullmatch(match[0]))
        position = match.end()
    yield text[position:], True


class _Tokenizer(TextTransform):
    """Gives a vector of tokens, which is [""] for none. `with_offsets` adds columns of their starts and ends."""

    def __init__(self, with_offsets: bool = False) -> None:
        self.with_offsets = with_offsets

    def split(self, text: str) -> Iterable[Token]:
        raise NotImplementedError

    def texts(self, array: np.ndarray) -> list[str]:
        if array.ndim:
            raise DataError(f"needs one string, but got an array of shape {array.shape}.")
        return [array.item()]

    def apply(self, array: np.ndarray) -> Any:
        tokens = [token for text in self.texts(array) for token in self.split(text)] or [Token("", 0, 0)]
        texts, starts, stops = zip(*tokens, strict=True)
        if self.with_offsets:
            return np.array(texts), np.array(starts, np.uint32), np.array(stops, np.uint32)
        return np.array(texts)


class WhitespaceTokenizer(_Tokenizer):
    """Splits at white space."""

    def split(self, text: str) -> Iterable[Token]:
        return _placed(_cut(text, re.compile(_SPACE)))


class UnicodeCharTokenizer(_Tokenizer):
    """Splits into characters."""

    def split(self, text: str) -> Iterable[Token]:
        return _placed((character, True) for character in text)


class RegexTokenizer(_Tokenizer):
    """Splits at the matches of a pattern, and keeps those of them that a second pattern matches."""

    def __init__(self, delim_pattern: str, keep_delim_pattern: str = "", with_offsets: bool = False) -> None:
        super().__init__(with_offsets)
        self.delim_pattern = compile_pattern("delim_pattern", delim_pattern)
        self.keep_delim_pattern = compile_pattern("keep_delim_pattern", keep_delim_pattern)

    def split(self, text: str) -> Iterable[Token]:
        return _placed(_cut(text, self.delim_pattern, self.keep_delim_pattern))


def _role(character: str) -> str:
    if character.isspace():
        return "space"
    if character in string.punctuation or unicodedata.category(character)[0] == "P" or _IDEOGRAPH.match(character):
        return "alone"
    return "word"


class BasicTokenizer(_Tokenizer):
    """Splits as BERT does: at white space, and around punctuation and ideographs. Offsets are in the cleaned text."""

    def __init__(
        self,
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: NormalizeForm = NormalizeForm.NONE,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self.lower_case = lower_case
        self.keep_whitespace = keep_whitespace
        self.normalization_form = arguments.member("normalization_form", normalization_form, NormalizeForm)
        self.preserve_unused_token = preserve_unused_token

    def _cleaned(self, text: str) -> str:
        if self.lower_case:
            decomposed = normalize(fold_case(text), NormalizeForm.NFD)
            text = "".join(character for character in decomposed if unicodedata.category(character) != "Mn")
        else:
            text = normalize(text, self.normalization_form)
        return "".join(" " if unicodedata.category(character) in ("Cc", "Cf") else character for character in text)

    def _pieces(self, text: str) -> Iterator[tuple[str, bool]]:
        for position, part in enumerate(_SPECIAL.split(text) if self.preserve_unused_token else [text]):
            if position % 2:
                yield part, True
                continue
            for role, run in itertools.groupby(self._cleaned(part), _role):
                if role == "alone":
                    yield from ((character, True) for character in run)
                else:
                    yield "".join(run), role == "word" or self.keep_whitespace

    def split(self, text: str) -> Iterable[Token]:
        return _placed(self._pieces(text))


class WordpieceTokenizer(_Tokenizer):
    """Splits each word of a vector into the longest pieces that the vocabulary has. Offsets are in the word."""

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self.vocab = checked_vocab(vocab)
        self.suffix_indicator = arguments.string("suffix_indicator", suffix_indicator)
        self.max_bytes_per_token = arguments.integer("max_bytes_per_token", max_bytes_per_token, 0)
        self.unknown_token = arguments.string("unknown_token", unknown_token)

    def texts(self, array: np.ndarray) -> list[str]:
        if array.ndim > 1:
            raise DataError(f"needs a word or a vector of words, but got the shape {array.shape}.")
        return array.ravel().tolist()

    def split(self, text: str) -> Iterable[Token]:
        size = len(text.encode())
        unknown = [Token(self.unknown_token or text, 0, size)]
        if size > self.max_bytes_per_token:
            return unknown
        tokens, start = [], 0
        while text:
            prefix = self.suffix_indicator if tokens else ""
            length = next((n for n in range(len(text), 0, -1) if prefix + text[:n] in self.vocab.ids), 0)
            if not length:
                return unknown
            tokens.append(Token(prefix + text[:length], start, start + len(text[:length].encode())))
            text, start = text[length:], tokens[-1].stop
        return tokens


class BertTokenizer(BasicTokenizer):
    """BasicTokenizer, followed by WordpieceTokenizer."""

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: NormalizeForm = NormalizeForm.NONE,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(lower_case, keep_whitespace, normalization_form, preserve_unused_token, with_offsets)
        self.vocab = checked_vocab(vocab)
        self.wordpiece = WordpieceTokenizer(vocab, suffix_indicator, max_bytes_per_token, unknown_token)

    def split(self, text: str) -> Iterable[Token]:
        for word in super().split(text):
            for piece in self.wordpiece.split(word.text):
                yield Token(piece.text, word.start + piece.start, word.start + piece.stop)


class PythonTokenizer:
    """Splits with a function from a str to a list of them. That is the user's code, so this is no Operation."""

    @blaming("PythonTokenizer")
    def __init__(self, tokenizer: Callable[[str], Iterable[str]]) -> None:
        if not callable(tokenizer):
            raise ArgumentTypeError(f"needs a function, but got {tokenizer!r}.")
        self.pyfunc = tokenizer

    @blaming("PythonTokenizer")
    def __call__(self, in_array: Any) -> np.ndarray:
        texts = as_text(in_array)
        rows = [list(self.pyfunc(text)) for text in texts.ravel().tolist()]
        if len(set(map(len, rows))) > 1:
            raise DataError("got several strings, whose numbers of tokens differ.", "Tokenize before batching.")
        return np.array(rows).reshape(*texts.shape, len(rows[0]) if rows else 0)
