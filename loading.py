"""`cellc.load`. It imports only the reader that a file needs, so a saved program starts without the frontend."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .backends.program import Program


def load(file_name: str | os.PathLike[str], *, target: str | None = None, device_id: int = 0) -> Program:
    """Read a `.cellc` program or a `.mindir` model. `target` defaults to the program's own, and for MINDIR to "cpu".

    A `.cellc` file holds native code, so trust it as you would a shared library.
    """
    if os.fspath(file_name).lower().endswith(".mindir"):
        from .frontend.files.mindir import reader
    else:
        from .backends import loader as reader
    return reader.load(file_name, target, device_id)
