"""Settings of the whole process."""

import os
import warnings
from typing import Any

from ..ir.errors import ArgumentError, ArgumentTypeError

__all__ = ["GRAPH_MODE", "PYNATIVE_MODE", "get_context", "set_context"]

GRAPH_MODE, PYNATIVE_MODE = 0, 1

settings: dict[str, Any] = {
    "mode": PYNATIVE_MODE,
    "device_target": "CPU",
    "save_graphs": False,
    "save_graphs_path": ".",
    # Kept and returned, but without effect: docs/semantics.md says so.
    "check_bprop": False,
    "deterministic": "OFF",
    "device_id": 0,
    "enable_auto_mixed_precision": False,
    "enable_graph_kernel": False,
    "enable_reduce_precision": True,
    "enable_sparse": False,
    "graph_kernel_flags": "",
    "jit_config": {},
    "jit_syntax_level": 2,
    "max_call_depth": 1000,
    "max_device_memory": "1024GB",
    "print_file_path": "",
    "pynative_synchronize": False,
    "reserve_class_name_in_scope": True,
    "variable_memory_max_size": "0",
}
_CHOICES = {"mode": (GRAPH_MODE, PYNATIVE_MODE), "device_target": ("CPU", "GPU", "Ascend")}
_TYPES = {"save_graphs": int, "save_graphs_path": str | os.PathLike}
_warned = {"CPU"}


def set_context(**changes: Any) -> None:
    """Change settings: all of them or, if one is wrong, none."""
    for key, value in changes.items():
        if not isinstance(value, _TYPES.get(key, type(get_context(key)))):
            raise ArgumentTypeError(f"The context's {key} cannot be {value!r}: it is now {settings[key]!r}.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise ArgumentError(f"The context's {key} must be one of {_CHOICES[key]}, but got {value!r}.")
    settings.update(changes)
    if (device := settings["device_target"]) not in _warned:
        _warned.add(device)
        warnings.warn(f"cellc has no back end for device_target={device!r}: everything runs on the CPU.", stacklevel=2)


def get_context(attr_key: str) -> Any:
    if attr_key not in settings:
        raise ArgumentError(f"The context has no setting {attr_key!r}.", f"It has {', '.join(sorted(settings))}.")
    return settings[attr_key]
