"""The `cellc` command. Each subcommand imports what it needs, so that `--help` is quick."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from .. import __version__


class UsageError(Exception):
    """A mistake in the command itself, which needs no traceback."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cellc", description="Compile and run MindSpore programs.")
    parser.add_argument("--version", action="version", version=f"cellc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="run a script, with cellc as `mindspore`")
    run.add_argument("script")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")

    dump = commands.add_parser("dump", help="print a model's IR or its kernels")
    dump.add_argument("model", help="FILE.py:NAME, where NAME is a Cell, a Cell class or a function; or an IR file")
    dump.add_argument(
        "-i", "--input", action="append", default=[], metavar="TYPE", help="one for each argument: 'f32[1,784]'"
    )
    dump.add_argument("--target", type=str.lower, choices=["cpu", "cuda"], default="cpu")
    dump.add_argument("--arch", help="for cuda, such as sm_90 (default: that of the GPU, if there is one)")
    shown = dump.add_mutually_exclusive_group()
    shown.add_argument("--after", metavar="STAGE", help="'traced', the name of a pass, or 'all' (default: the last)")
    shown.add_argument("--kernels", action="store_true", help="print each kernel's source")
    shown.add_argument("--ptx", action="store_true", help="print each CUDA kernel's PTX")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        import_module(f".{options.command}", __package__).main(options)
    except UsageError as error:
        print(f"cellc {options.command}: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return 1
    except Exception as error:
        _report(error)
        return 1
    return 0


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
