"""A text file of the tests that are known to fail, one a line. Its paths count from its own folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...backends.formats.atomic import write_atomically
from ...ir.drawing.svg import printable
from ..main import UsageError
from .results import PASSED, Result

_HEADER = "# Tests that are known to fail under `cellc conform`.\n"


class Change(NamedTuple):
    regressed: list[str]
    fixed: list[str]

    def __str__(self) -> str:
        lines = [f"Against the baseline: {len(self.regressed)} newly failing, {len(self.fixed)} newly passing."]
        lines += [f"  fails   {each}" for each in self.regressed] + [f"  passes  {each}" for each in self.fixed]
        return "\n".join(map(printable, lines))


def read(path: str, missing_ok: bool) -> set[str]:
    if not Path(path).exists():
        if not missing_ok:
            raise UsageError(f"there is no baseline {path!r}. --update-baseline writes one.")
        return set()
    try:
        lines = map(str.strip, Path(path).read_text("utf-8-sig").splitlines())
    except UnicodeError:
        raise UsageError(f"the baseline {path} is not text in UTF-8.") from None
    return {line for line in lines if line and not line.startswith("#")}


def write(path: str, known: Iterable[str]) -> None:
    write_atomically(path, "".join([_HEADER, *(f"{each}\n" for each in sorted(known))]).encode())


def compare(path: str, known: set[str], results: Sequence[Result]) -> Change:
    """A test that did not run this time is neither."""
    keyed = {_key(each.id, Path(path).absolute().parent): each for each in results}
    regressed = [key for key, each in keyed.items() if each.failed and key not in known]
    return Change(regressed, [key for key, each in keyed.items() if each.outcome == PASSED and key in known])


def _key(id: str, folder: Path) -> str:
    file, separator, test = id.partition("::")
    return Path(os.path.relpath(file, folder)).as_posix() + separator + test if file.endswith(".py") else id
