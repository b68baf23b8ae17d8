"""`mindspore.dataset.config`: the settings that all pipelines share."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from ...backends.runtime import random
from ...backends.runtime.cores import usable_cores
from ..ops.arguments import only_default, positive
from ..ops.random.streams import set_seed
from ..origins import blaming


class ErrorSamplesMode(IntEnum):
    RETURN = 0
    REPLACE = 1
    SKIP = 2


UNSEEDED = 5489  # what MindSpore's `get_seed` gives without a seed

_settings: dict[str, Any] = {"prefetch_size": 16}


def get_seed() -> int:
    seed = random.get_seed()
    return UNSEEDED if seed is None else seed


def set_num_parallel_workers(num: int) -> None:
    with blaming("set_num_parallel_workers"):
        _settings["num_parallel_workers"] = positive(num, "num")


def get_num_parallel_workers() -> int:
    return _settings.get("num_parallel_workers") or min(8, usable_cores())


def set_prefetch_size(size: int) -> None:
    with blaming("set_prefetch_size"):
        _settings["prefetch_size"] = positive(size, "size")


def get_prefetch_size() -> int:
    return _settings["prefetch_size"]


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    with blaming("set_error_samples_mode"):
        only_default(error_samples_mode=(error_samples_mode, ErrorSamplesMode.RETURN))


def get_error_samples_mode() -> ErrorSamplesMode:
    return ErrorSamplesMode.RETURN


def _without_effect(name: str, default: Any, keyword: str) -> tuple[Callable[..., None], Callable[[], Any]]:
    """The setter and the getter of an option that tunes MindSpore's own engine."""

    def setter(value: Any = default, *_: Any, **named: Any) -> None:
        _settings[name] = named.get(keyword, value)

    return setter, lambda: _settings.get(name, default)


set_auto_num_workers, get_auto_num_workers = _without_effect("auto_num_workers", False, "enable")
set_auto_offload, get_auto_offload = _without_effect("auto_offload", False, "offload")
set_autotune_interval, get_autotune_interval = _without_effect("autotune_interval", 0, "interval")
set_callback_timeout, get_callback_timeout = _without_effect("callback_timeout", 60, "timeout")
set_debug_mode, get_debug_mode = _without_effect("debug_mode", False, "debug_mode_flag")
set_dynamic_shape, get_dynamic_shape = _without_effect("dynamic_shape", False, "is_dynamic")
set_enable_autotune, get_enable_autotune = _without_effect("autotune", False, "enable")
set_enable_shared_mem, get_enable_shared_mem = _without_effect("shared_mem", True, "enable")
set_enable_watchdog, get_enable_watchdog = _without_effect("watchdog", True, "enable")
set_fast_recovery, get_fast_recovery = _without_effect("fast_recovery", True, "fast_recovery")
set_monitor_sampling_interval, get_monitor_sampling_interval = _without_effect("sampling", 1000, "interval")
set_multiprocessing_start_method, get_multiprocessing_start_method = _without_effect("start", "fork", "start_method")
set_multiprocessing_timeout_interval, get_multiprocessing_timeout_interval = _without_effect("wait", 300, "interval")
set_numa_enable, get_numa_enable = _without_effect("numa", False, "numa_enable")


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    _settings["iterator_mode"] = {"do_copy": do_copy, "parallel_convert": parallel_convert}


def get_iterator_mode() -> dict[str, bool]:
    return dict(_settings.get("iterator_mode", {"do_copy": False, "parallel_convert": False}))


__all__ = ["ErrorSamplesMode", "set_seed"]
__all__ += [name for name in dir() if name.startswith(("get_", "set_")) and name not in __all__]  # pyright: ignore[reportUnsupportedDunderAll]
