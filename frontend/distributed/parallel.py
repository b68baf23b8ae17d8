"""The auto-parallel context. With one process, every mode computes the same. Several can only be data-parallel."""

from typing import Any

from ...ir.errors import ArgumentError, UnsupportedError
from ..origins import blaming, user_origin
from .communication import job_size, need_launched_size
from .job import World

__all__ = [
    "ParallelMode",
    "get_auto_parallel_context",
    "get_ps_context",
    "reset_auto_parallel_context",
    "set_algo_parameters",
    "set_auto_parallel_context",
    "set_ps_context",
]


class ParallelMode:
    STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL = "stand_alone", "data_parallel", "hybrid_parallel"
    SEMI_AUTO_PARALLEL, AUTO_PARALLEL = "semi_auto_parallel", "auto_parallel"
    MODE_LIST = (STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL)


_DEFAULTS: dict[str, Any] = {
    "all_reduce_fusion_config": [],
    "auto_parallel_search_mode": "recursive_programming",
    "communi_parallel_mode": "all_group_parallel",
    "dataset_strategy": "data_parallel",
    "device_num": 1,
    "global_rank": 0,
    "grad_accumulation_step": 1,
    "gradient_fp32_sync": True,
    "loss_repeated_mean": True,
    "optimizer_weight_shard_size": -1,
    "parallel_mode": ParallelMode.STAND_ALONE,
    "pipeline_stages": 1,
    "search_mode": "recursive_programming",
    **{key: {} for key in ("comm_fusion", "parallel_optimizer_config", "pipeline_config", "strategy_ckpt_config")},
    **dict.fromkeys(("group_ckpt_save_file", "strategy_ckpt_load_file", "strategy_ckpt_save_file"), ""),
    **dict.fromkeys(("enable_alltoall", "enable_parallel_optimizer", "force_fp32_communication", "full_batch"), False),
    **dict.fromkeys(("gradients_mean", "mirror_mean", "parameter_broadcast", "sharding_propagation"), False),
}
_settings: dict[str, Any] = {}  # those that the script has set


class FirstCall:
    broadcasts = False  # whether `parameter_broadcast` is in force. Each call of a Cell asks


def get_auto_parallel_context(attr_key: str) -> Any:
    if attr_key not in _DEFAULTS:
        raise ArgumentError(f"The auto-parallel context has no setting {attr_key!r} in cellc.").at(user_origin())
    return (_DEFAULTS | {"device_num": World.size, "global_rank": World.rank} | _settings)[attr_key]


def set_auto_parallel_context(**changes: Any) -> None:
    """Changes all of the settings or, if one is wrong, none."""
    if "mirror_mean" in changes:  # its name in MindSpore 0.x
        changes.setdefault("gradients_mean", changes["mirror_mean"])
    for key in changes:
        get_auto_parallel_context(key)
    with blaming("set_auto_parallel_context"):
        _check(_DEFAULTS | {"device_num": job_size()} | _settings | changes)
    _settings.update(changes)
    FirstCall.broadcasts = is_data_parallel() and bool(_settings.get("parameter_broadcast"))


def _check(settings: dict[str, Any]) -> None:
    if (mode := settings["parallel_mode"]) not in ParallelMode.MODE_LIST:
        raise ArgumentError(f"needs a parallel_mode among {ParallelMode.MODE_LIST}, but got {mode!r}.")
    if job_size() > 1 and mode not in (ParallelMode.STAND_ALONE, ParallelMode.DATA_PARALLEL):
        raise UnsupportedError(f"does not provide the parallel_mode {mode!r} for several ranks, only 'data_parallel'.")
    for key in ("grad_accumulation_step", "pipeline_stages"):
        if settings[key] != 1:
            raise UnsupportedError(f"does not provide {key}, which is for splitting a model into a pipeline.")
    if (mode, settings["device_num"]) != (ParallelMode.STAND_ALONE, 1):
        need_launched_size(settings["device_num"], "device_num")
    if settings["global_rank"] not in range(job_size()):
        raise ArgumentError(f"needs a global_rank from 0 to {job_size() - 1}, but got {settings['global_rank']}.")


def reset_auto_parallel_context() -> None:
    _settings.clear()
    FirstCall.broadcasts = False


def is_data_parallel() -> bool:
    """Whether several ranks train one model."""
    return _settings.get("parallel_mode") == ParallelMode.DATA_PARALLEL and job_size() > 1


def set_algo_parameters(**options: Any) -> None:
    """They steer the search for a way to split a model, and have no effect."""


def set_ps_context(enable_ps: bool = False, **options: Any) -> None:
    if enable_ps:
        raise UnsupportedError("cellc does not provide parameter servers.").at(user_origin("set_ps_context"))


def get_ps_context(attr_key: str) -> bool:
    if attr_key != "enable_ps":
        raise UnsupportedError("cellc does not provide parameter servers.").at(user_origin("get_ps_context"))
    return False


class _Context:
    """Has `set_KEY` and `get_KEY` for each setting. How gradients are grouped for sending has no effect."""

    def __getattr__(self, name: str) -> Any:
        verb, _, key = name.partition("_")
        if name.startswith("set_all_reduce_fusion"):
            return lambda *args, **options: None
        if verb == "get" and key in _DEFAULTS:
            return _reader(key)
        if verb == "get" and key.removesuffix("_is_set") in _DEFAULTS:
            return lambda: key.removesuffix("_is_set") in _settings
        if verb == "set" and key in _DEFAULTS:
            return lambda value: set_auto_parallel_context(**{key: value})
        raise AttributeError(f"cellc does not provide auto_parallel_context().{name}")


def _reader(key: str) -> Any:
    return lambda: get_auto_parallel_context(key)


# What scripts take from the inner modules of `mindspore.parallel`, to write their own training steps.
INNER = {f"_get_{key}": _reader(key) for key in _DEFAULTS} | {"auto_parallel_context": _Context}
