"""The `cellc` command. Each subcommand imports what it needs, so that `--help` and `predict` start quickly."""

import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from .arguments import make_parser


class UsageError(Exception):
    """A mistake in the command itself, which needs no traceback."""


def main(argv: Sequence[str] | None = None) -> int:
    options, rest = (parser := make_parser()).parse_known_args(argv)
    files = getattr(options, "arrays", getattr(options, "paths", None))
    if rest and (files is None or any(each.startswith("-") for each in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if files is not None:  # those that come after an option
        files += rest

    def complain(message: Any, *_: Any, **__: Any) -> None:
        print(f"cellc {options.command}: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            if options.command != "run":
                warnings.showwarning = complain
            return import_module(f".{options.command}", __package__).main(options) or 0
    except KeyboardInterrupt:
        if options.command == "run":
            raise
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return 1
    except Exception as error:
        if message := _plain_message(error, options.command):
            complain(message)
            return 2
        _report(error)
        return 1


def _plain_message(error: Exception, command: str) -> str:
    """For a mistake in the command, its files or its model. Any other in the user's code needs a traceback."""
    from ..frontend.origins import is_ours
    from ..ir.errors import CellcError

    if isinstance(error, UsageError) or (isinstance(error, CellcError) and command != "run"):
        return str(error)
    frames = [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_own = all(is_ours(each) or each.get("__name__", "").partition(".")[0] in _LIBRARIES for each in frames)
    return f"{error.filename}: {error.strerror}." if is_own and isinstance(error, OSError) and error.filename else ""


def _report(error: Exception) -> None:
    """The user's own frames only, unless the fault may be cellc's."""
    from ..frontend.origins import is_ours
    from ..ir.errors import CellcError

    frames = list(traceback.walk_tb(error.__traceback__))
    report = traceback.TracebackException.from_exception(error)
    if isinstance(error, CellcError) or not is_ours(frames[-1][0].f_globals):
        hidden = [is_ours(frame.f_globals) or frame.f_globals.get("__name__") in _PLUMBING for frame, _ in frames]
        report.stack[:] = [entry for entry, hide in zip(report.stack, hidden, strict=False) if not hide]
    print("".join(report.format()), end="", file=sys.stderr)


_PLUMBING = ("runpy", "contextlib")
_LIBRARIES = {*sys.stdlib_module_names, "numpy"}
