"""`cellc.load`. It imports only the reader that a file needs, so a saved program starts without the frontend."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .backends.bundle import Bundle
    from .backends.program import Program


def load(
    file_name: str | os.PathLike[str], *, target: str | None = None, device_id: int = 0, entry: str | None = None
) -> Program | Bundle:
    """Read a `.cellc` program, or a `.mindir` or `.onnx` model. `target` defaults to the program's own, or "cpu".

    A file with several entries gives a Bundle, or just the Program that `entry` names.
    A `.cellc` file holds native code, so trust it as you would a shared library.
    """
    if not is_model(file_name):
        from .backends import loader

        return loader.load(file_name, target, device_id, entry)
    if entry is not None:
        from .ir.errors import FileError

        raise FileError(file_name, f"has no entry {entry!r}", "Only a .cellc file has entries.")
    from .frontend.files import loading

    return loading.load(file_name, target, device_id)


def is_model(file_name: str | os.PathLike[str]) -> bool:
    """Whether the file describes a network, which is yet to be traced."""
    return os.fspath(file_name).lower().endswith((".mindir", ".onnx"))
