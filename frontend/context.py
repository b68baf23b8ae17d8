"""Settings of the whole process."""

import os
import warnings
from functools import cache, partial
from typing import Any

from ..backends.cuda import target
from ..backends.cuda.runtime import device
from ..backends.runtime.buffers import HOST, Memory
from ..ir.errors import ArgumentError, ArgumentTypeError, DeviceError
from .origins import blaming

__all__ = [
    "COMPATIBLE",
    "GRAPH_MODE",
    "LAX",
    "PYNATIVE_MODE",
    "STRICT",
    "get_context",
    "get_current_device",
    "set_context",
    "set_deterministic",
    "set_device",
]

GRAPH_MODE, PYNATIVE_MODE = 0, 1
STRICT, COMPATIBLE, LAX = 0, 1, 2  # levels of `jit_syntax_level`

# Options that tune MindSpore's compiler, memory pools or Ascend devices, beside those that have a default below.
_TUNING = """aoe_config aoe_tune_mode ascend_config auto_tune_mode compile_cache_path debug_level
    disable_format_transform enable_compile_cache enable_dump enable_hccl enable_loop_sink enable_mem_reuse
    enable_profiling enable_task_sink env_config_path exec_order grad_for_scalar inter_op_parallel_num
    memory_offload memory_optimize_level mempool_block_size op_timeout precision_mode profiling_options
    runtime_num_threads save_dump_path support_binary"""

settings: dict[str, Any] = {
    "mode": PYNATIVE_MODE,
    "device_target": "CPU",
    "device_id": 0,
    "deterministic": "OFF",
    "gpu_config": {},
    "save_graphs": False,
    "save_graphs_path": ".",
    # Kept and returned, but without effect: docs/semantics.md says so.
    "check_bprop": False,
    "enable_auto_mixed_precision": False,
    "enable_ge": False,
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
    **dict.fromkeys(_TUNING.split()),
}
_CHOICES = {
    "mode": (GRAPH_MODE, PYNATIVE_MODE),
    "device_target": ("CPU", "GPU", "Ascend"),
    "deterministic": ("ON", "OFF"),
}
_TYPES = {"save_graphs": int, "save_graphs_path": str | os.PathLike} | dict.fromkeys(_TUNING.split(), object)
_TF32_OPTIONS = "matmul_allow_tf32", "conv_allow_tf32"
_pinned: dict[str, Any] = {}
_warn_once = cache(partial(warnings.warn, stacklevel=3))


class Placement:
    """Where the settings have tensors and their computations go."""

    gpu: target.Target | None = None  # equal settings give the same object
    memory: Memory = HOST


def set_context(**changes: Any) -> None:
    """Change settings: all of them or, if one is wrong, none."""
    for key, value in changes.items():
        if not isinstance(value, _TYPES.get(key, type(get_context(key)))):
            raise ArgumentTypeError(f"The context's {key} cannot be {value!r}: it is now {settings[key]!r}.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise ArgumentError(f"The context's {key} must be one of {_CHOICES[key]}, but got {value!r}.")
    if "gpu_config" in changes:
        changes["gpu_config"] = _with_gpu_options(changes["gpu_config"])
    changes |= {key: _pinned[key] for key in changes.keys() & _pinned.keys()}
    if not changes.keys().isdisjoint(["device_target", "device_id", "deterministic", "gpu_config"]):
        with blaming("set_context"):
            gpu = _find_gpu(settings | changes)
        Placement.gpu, Placement.memory = gpu, gpu.device if gpu else HOST
    settings.update(changes)


def _with_gpu_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those that are not named stay as they are. Only the two for TF32 have an effect."""
    for key in _TF32_OPTIONS:
        if not isinstance(options.get(key, False), bool):
            raise ArgumentTypeError(f"The context's {key} must be True or False, but got {options[key]!r}.")
    return settings["gpu_config"] | options


def tf32_in(wanted: dict[str, Any]) -> target.Tf32:
    return target.Tf32(*(wanted["gpu_config"].get(key, False) for key in _TF32_OPTIONS))


def matmul_allow_tf32(value: bool) -> None:
    set_context(gpu_config={"matmul_allow_tf32": value})


def conv_allow_tf32(value: bool) -> None:
    set_context(gpu_config={"conv_allow_tf32": value})


def set_device(device_target: str, device_id: int | None = None) -> None:
    set_context(device_target=device_target, **({} if device_id is None else {"device_id": device_id}))


def get_current_device() -> tuple[str, int]:
    return settings["device_target"], settings["device_id"]


def set_deterministic(deterministic: bool) -> None:
    set_context(deterministic="ON" if deterministic else "OFF")


def pin(**values: Any) -> None:
    """Change settings for good, whatever the program sets later."""
    _pinned.update(values)
    set_context(**values)


def _find_gpu(wanted: dict[str, Any]) -> target.Target | None:
    if wanted["device_target"] == "Ascend":
        _warn_once("cellc has no back end for device_target='Ascend': everything runs on the CPU.")
    if wanted["device_target"] != "GPU":
        return None
    try:
        return target.on_device(device.gpu(wanted["device_id"]), wanted["deterministic"] == "ON", tf32_in(wanted))
    except DeviceError as error:
        if device.setting() != "auto":
            raise
        _warn_once(f"device_target='GPU' {error.message} Everything runs on the CPU. {error.hint}".strip())
        return None


def get_context(attr_key: str) -> Any:
    if attr_key not in settings:
        raise ArgumentError(f"The context has no setting {attr_key!r}.", f"It has {', '.join(sorted(settings))}.")
    return settings[attr_key]
