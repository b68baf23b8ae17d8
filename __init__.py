"""cellc compiles MindSpore programs, unchanged, to fused native kernels.

Names load on first use, so that importing one layer does not import the layers above it.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backends.program import Program

__version__ = "0.1.0"


def load(file_name: str | os.PathLike[str], *, target: str | None = None, device_id: int = 0) -> Program:
    """Read a `.cellc` program or a `.mindir` model. `target` defaults to the program's own, and for MINDIR to "cpu".

    A `.cellc` file holds native code, so trust it as you would a shared library.
    """
    reader = (
        "frontend.files.mindir.reader"
        if os.fspath(file_name).lower().endswith(".mindir")
        else "backends.formats.program_file"
    )
    return import_module(f"cellc.{reader}").load(file_name, target, device_id)


def __getattr__(name: str) -> Any:
    if name in ("ir", "passes", "backends", "frontend", "cli"):
        return import_module(f"cellc.{name}")
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'cellc' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module("cellc.frontend.api.modules").MODULES["mindspore"], name)
    return value
