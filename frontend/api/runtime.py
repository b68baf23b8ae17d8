"""`mindspore.runtime`, `hal`, `device_context` and `log`: what scripts ask of the machine that they run on."""

import itertools
import logging
import os
from types import SimpleNamespace
from typing import Any

from ...backends.cuda import target
from ...backends.cuda.runtime import device
from ...ir.errors import DeviceError, UnsupportedError
from ..context import Placement, conv_allow_tf32, matmul_allow_tf32, settings
from ..hints import without_effect
from ..origins import blaming, user_origin
from ..tensor import Tensor


def synchronize() -> None:
    if Placement.gpu:
        Placement.gpu.device.synchronize()


def _has_gpu(number: int) -> bool:
    try:
        target.on_device(device.gpu(number), False)
    except DeviceError:
        return False
    return True


def device_count(device_target: str | None = None) -> int:
    if (kind := device_target or settings["device_target"]) == "GPU":
        return sum(1 for _ in itertools.takewhile(_has_gpu, range(64)))
    return int(kind == "CPU")


def is_available(device_target: str) -> bool:
    return _has_gpu(0) if device_target == "GPU" else device_target == "CPU"


def of_device(kind: str) -> dict[str, Any]:
    return {"device_count": lambda: device_count(kind), "is_available": lambda: is_available(kind)}


def _device_memory(device_target: str | None = None) -> int:
    """As in MindSpore, the host's memory does not count."""
    if Placement.gpu and device_target != "CPU":
        raise UnsupportedError("cellc does not provide statistics of a GPU's memory.").at(user_origin())
    return 0


_USAGE = "max_memory_allocated max_memory_reserved memory_allocated memory_reserved"
_RESETS = "reset_max_memory_allocated reset_max_memory_reserved reset_peak_memory_stats"
_TUNING = "dispatch_threads_num empty_cache launch_blocking set_cpu_affinity set_kernel_launch_group set_memory"
RUNTIME = dict.fromkeys(f"{_TUNING} {_RESETS}".split(), without_effect) | {"synchronize": synchronize}
RUNTIME |= dict.fromkeys(_USAGE.split(), _device_memory)
HAL = RUNTIME | {"device_count": device_count, "is_available": is_available}
GPU_PRECISION = {"conv_allow_tf32": conv_allow_tf32, "matmul_allow_tf32": matmul_allow_tf32}
EXECUTOR = SimpleNamespace(sync=synchronize)

_LEVELS = ["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"]  # by the digit in GLOG_v
_level = digit if (digit := os.environ.get("GLOG_v")) in ("0", "1", "2", "3", "4") else "2"  # noqa: SIM112
_logger = logging.Logger("mindspore", _LEVELS[int(_level)])
_logger.addHandler(_handler := logging.StreamHandler())
_handler.setFormatter(logging.Formatter("[%(levelname)s] %(filename)s:%(lineno)d %(message)s"))

LOG = {name.lower(): getattr(_logger, name.lower()) for name in _LEVELS} | {"get_level": lambda: _level}


def run_check() -> None:
    """What MindSpore's guide to installing tells people to run first."""
    with blaming("run_check"):
        if (Tensor([2.0]) * 3).item() != 6:
            raise DeviceError("got a wrong product.")
    print(f"cellc stands in for MindSpore, and multiplies correctly on the {'GPU' if Placement.gpu else 'CPU'}.")


CHECKS = {"run_check": run_check, "get_level": LOG["get_level"]}
