"""`mindspore.dataset.text`: tokenizers, vocabularies and transforms of strings."""

from .sequences import AddToken, Ngram, SlidingWindow, Truncate, TruncateSequencePair
from .strings import CaseFold, NormalizeForm, NormalizeUTF8, RegexReplace, ToNumber, to_bytes, to_str
from .tokenizers import (
    BasicTokenizer,
    BertTokenizer,
    PythonTokenizer,
    RegexTokenizer,
    UnicodeCharTokenizer,
    WhitespaceTokenizer,
    WordpieceTokenizer,
)
from .vocabulary import FastText, GloVe, Lookup, ToVectors, Vectors, Vocab

__all__ = [
    "AddToken",
    "BasicTokenizer",
    "BertTokenizer",
    "CaseFold",
    "FastText",
    "GloVe",
    "Lookup",
    "Ngram",
    "NormalizeForm",
    "NormalizeUTF8",
    "PythonTokenizer",
    "RegexReplace",
    "RegexTokenizer",
    "SlidingWindow",
    "ToNumber",
    "ToVectors",
    "Truncate",
    "TruncateSequencePair",
    "UnicodeCharTokenizer",
    "Vectors",
    "Vocab",
    "WhitespaceTokenizer",
    "WordpieceTokenizer",
    "to_bytes",
    "to_str",
]
