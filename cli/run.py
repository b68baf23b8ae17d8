"""`cellc run`."""

import runpy
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..frontend.api.modules import install
from .main import UsageError


def main(options: Namespace) -> None:
    run_script(options.script, "__main__", options.arguments)


def run_script(path: str, name: str, arguments: list[str]) -> dict[str, Any]:
    """As `python` would, but with cellc as `mindspore` even beside a real one. Returns the script's globals."""
    if not Path(path).is_file():
        raise UsageError(f"there is no file {path!r}.")
    install()
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(Path(path).resolve().parent))
    return runpy.run_path(path, run_name=name)
