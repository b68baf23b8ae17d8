"""Narrows an answer to the operators, Cells or lines that the user names."""

import re
from collections.abc import Iterable, Sequence


class Words:
    """A word may be part of a name, in any case. Numbers and the file in FILE:LINE match only as a whole."""

    def __init__(self, words: Sequence[str] = ()) -> None:
        self.patterns = {word: _pattern(word) for word in words}

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __str__(self) -> str:
        return " and ".join(map(repr, self.patterns))

    def are_in(self, texts: Iterable[str]) -> bool:
        """Whether each word is in one of the texts."""
        return self.missing(texts) is None

    def missing(self, texts: Iterable[str]) -> str | None:
        """Returns the first word that none of the texts has."""
        whole = "\n".join(texts)
        return next((word for word, pattern in self.patterns.items() if not pattern.search(whole)), None)


def _pattern(word: str) -> re.Pattern[str]:
    before = after = ""
    if re.fullmatch(r".+:\d+", word):
        word, before = re.split(r"[/\\]", word)[-1], r"(?<![\w.-])"  # an origin shows no folder
    elif word[:1].isdigit():
        before = r"(?<!\d)"
    if word[-1:].isdigit():
        after = r"(?!\d)"
    return re.compile(before + re.escape(word) + after, re.IGNORECASE)
