"""Prints code and tables: highlighted on a terminal, and plain in a pipe."""

import os
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from pygments import highlight, token
from pygments.formatters import TerminalFormatter
from pygments.lexer import RegexLexer
from pygments.lexers import get_lexer_by_name


class _IRLexer(RegexLexer):
    tokens: ClassVar[Any] = {  # pyright: ignore[reportIncompatibleVariableOverride]
        "root": [
            (r'#.*|@ ".*', token.Comment),
            (r'%("(\\.|[^"\\])*"|[\w.]+)', token.Name.Variable),
            (r'"(\\.|[^"\\])*"', token.String),
            (r"\b(version|graph|body|weight|return)\b", token.Keyword),
            (r"\w+\[[^]\n]*\]", token.Keyword.Type),
            (r"\w+(?=\()", token.Name.Function),
            (r"\w+|\s+|.", token.Text),
        ]
    }


def show(text: str, language: str) -> None:
    """`language` is "ir", or one that Pygments knows."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        text = highlight(text, _IRLexer() if language == "ir" else get_lexer_by_name(language), TerminalFormatter())
    print(text.rstrip("\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("s" if count != 1 else "")


def shortened(text: str, width: int = 100) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> str:
    """The `numeric` columns are aligned on the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    sides = [">" if column in numeric else "<" for column in range(len(header))]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in (header, *rows))
