"""Looks at the user's frames, mostly to find their line for nodes and errors."""

import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from ..ir.errors import CellcError, Origin

running_operator: ContextVar[str] = ContextVar("running_operator", default="")
"""The operator that the user called, as opposed to those that it is composed of."""


def is_ours(module_globals: dict[str, Any]) -> bool:
    return module_globals.get("__name__", "").partition(".")[0] == "cellc"


def user_origin(operator: str = "", scope: str = "") -> Origin:
    frame = sys._getframe(1)
    while frame and (is_ours(frame.f_globals) or frame.f_globals.get("__name__") == "contextlib"):
        frame = None if frame.f_globals["__name__"] == "cellc.cli.main" else frame.f_back  # beyond that is a launcher
    if frame is None:
        return Origin(operator, scope)
    function = frame.f_code.co_qualname.rpartition("<locals>.")[2]
    return Origin(operator, scope, frame.f_code.co_filename, frame.f_lineno, function)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Give errors the name of what the user called, and their line."""
    try:
        yield
    except CellcError as error:
        raise error.at(user_origin(running_operator.get() or name)).with_traceback(None) from None


def is_assignment_target(frame: FrameType) -> bool:
    """Whether the frame is evaluating the start of a subscript that it will assign to, as `x[i]` in `x[i][j] = 0`."""
    return frame.f_lasti // 2 in _assignment_targets(frame.f_code)


@lru_cache(maxsize=4096)
def _assignment_targets(code: CodeType) -> frozenset[int]:
    """The code units whose source text starts where that of an item assignment's target does."""
    starts = [(line, column) for line, _, column, _ in code.co_positions()]
    stores = (each for each in dis.get_instructions(code) if each.opname in ("STORE_SUBSCR", "STORE_SLICE"))
    targets = {starts[store.offset // 2] for store in stores}
    return frozenset(unit for unit, start in enumerate(starts) if start in targets)
