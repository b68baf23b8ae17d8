"""Looks at the user's frames, mostly to find their line for nodes and errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..ir.errors import CellcError, Origin

running_operator: ContextVar[str] = ContextVar("running_operator", default="")
"""The operator that the user called, as opposed to those that it is composed of."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class CellCall:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


outermost_call: ContextVar[CellCall | None] = ContextVar("outermost_call", default=None)
"""That of the outermost Cell that is running."""


def is_ours(module_globals: dict[str, Any]) -> bool:
    return module_globals.get("__name__", "").partition(".")[0] == "cellc"


def user_origin(operator: str = "", scope: str = "") -> Origin:
    frame = sys._getframe(1)
    while frame and _is_passed_over(module := frame.f_globals.get("__name__", "")):
        frame = None if module == "cellc.cli.main" else frame.f_back  # beyond that is a launcher
    if frame is None:
        return Origin(operator, scope)
    code = frame.f_code
    return Origin(operator, scope, code.co_filename, frame.f_lineno, code.co_qualname.rpartition("<locals>.")[2])


@lru_cache(maxsize=4096)
def _is_passed_over(module: str) -> bool:
    return is_ours({"__name__": module}) or module in ("contextlib", "functools")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Give errors the name of what the user called, and their line."""
    try:
        yield
    except CellcError as error:
        raise error.at(user_origin(running_operator.get() or name)).with_traceback(None) from None
