"""cellc compiles MindSpore programs, unchanged, to fused native kernels.

Names load on first use, so that importing one layer does not import the layers above it.
"""

import sys
from importlib import import_module
from typing import Any

from .loading import load as load

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in ("ir", "passes", "backends", "frontend", "cli"):
        return import_module(f"cellc.{name}")
    if name in ("set_seed", "get_seed") and "cellc.frontend" not in sys.modules:  # a saved program does without it
        return getattr(import_module("cellc.backends.runtime.random"), name)
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'cellc' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module("cellc.frontend.api.modules").module(""), name)
    return value
