"""MindSpore's regular expressions are ICU's. This translates what Python's `re` spells otherwise."""

import itertools
import re
import sys
import unicodedata
from functools import cache

from ....ir.errors import ArgumentError, UnsupportedError
from ..transforms import arguments

_PIECES = re.compile(r"\\[pP]\{[^}]*\}|\\x\{[0-9a-fA-F]+\}|\\.|\(\?<(?=\w)|\[:\^?\w+:\]|&&|.", re.DOTALL)
_HAN = ("CJK UNIFIED", "CJK COMPATIBILITY IDEOGRAPH", "CJK RADICAL", "KANGXI RADICAL")


@cache
def _ranges(name: str, negated: bool) -> str:
    """Returns the inside of a character class for a general category such as L or Lu, or for the script Han."""

    def belongs(code: int) -> bool:
        if name == "Han":
            return unicodedata.name(chr(code), "").startswith(_HAN)
        return unicodedata.category(chr(code)).startswith(name)

    runs = [list(codes) for found, codes in itertools.groupby(range(sys.maxunicode + 1), belongs) if found != negated]
    if not name or not runs or len(runs[0]) > sys.maxunicode:
        raise UnsupportedError(f"knows the general categories and Han as properties, but not \\p{{{name}}}.")
    return "".join(f"\\U{run[0]:08x}-\\U{run[-1]:08x}" for run in runs)


def compile_pattern(name: str, pattern: str) -> re.Pattern[str]:
    pieces, in_class = [], False
    for piece in _PIECES.findall(arguments.string(name, pattern)):
        if piece.startswith(("\\p{", "\\P{")):
            ranges = _ranges(piece[3:-1], piece[1] == "P")
            piece = ranges if in_class else f"[{ranges}]"
        elif piece.startswith("\\x{"):
            piece = f"\\U{int(piece[3:-1], 16):08x}"
        elif piece == "(?<" and not in_class:
            piece = "(?P<"
        elif piece.startswith("[:") or (in_class and piece in ("[", "&&")):
            raise UnsupportedError(f"has no POSIX classes or nested sets, but `{name}` is {pattern!r}.")
        elif piece in ("[", "]"):
            in_class = piece == "["
        pieces.append(piece)
    try:
        return re.compile("".join(pieces))
    except re.error as error:
        raise ArgumentError(f"cannot read `{name}`, which is {pattern!r}: {error.msg}.") from None


def compile_replacement(replacement: str, pattern: re.Pattern[str]) -> str:
    """Returns a template for `re.sub`. `$1` and `${name}` are groups, and a backslash makes a character literal."""

    def translate(match: re.Match[str]) -> str:
        number, name, code, literal = match.groups()
        if literal or code:
            return (literal or chr(int(code, 16))).replace("\\", "\\\\")
        if name not in pattern.groupindex and not (number and int(number) <= pattern.groups):
            raise ArgumentError(f"has {match[0]} in `replace`, but the pattern has no such group.")
        return f"\\g<{number or name}>"

    return re.sub(r"\$([0-9]+)|\$\{(\w+)\}|\\u([0-9a-fA-F]{4})|\\(.)|\\$", translate, replacement, flags=re.DOTALL)
