"""The auto-parallel context. With one process, every mode computes the same."""

from typing import Any

from ...ir.errors import ArgumentError, UnsupportedError
from ..origins import user_origin
from .communication import need_one_process, need_own_rank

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
_settings = dict(_DEFAULTS)


def get_auto_parallel_context(attr_key: str) -> Any:
    if attr_key not in _settings:
        raise ArgumentError(f"The auto-parallel context has no setting {attr_key!r} in cellc.").at(user_origin())
    return _settings[attr_key]


def set_auto_parallel_context(**changes: Any) -> None:
    """Changes all of the settings or, if one is wrong, none."""
    new = {key: get_auto_parallel_context(key) for key in changes} | _settings | changes
    if new["parallel_mode"] not in ParallelMode.MODE_LIST:
        message = f"The parallel_mode must be one of {ParallelMode.MODE_LIST}, but got {new['parallel_mode']!r}."
        raise ArgumentError(message).at(user_origin())
    if new["grad_accumulation_step"] != 1:
        raise UnsupportedError("cellc does not provide grad_accumulation_step.").at(user_origin())
    need_one_process(new["device_num"], "device_num")
    need_one_process(new["pipeline_stages"], "pipeline_stages")
    need_own_rank(new["global_rank"])
    _settings.update(changes)


def reset_auto_parallel_context() -> None:
    _settings.update(_DEFAULTS)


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
        if verb == "get" and key in _settings:
            return lambda: _settings[key]
        if verb == "set" and key in _settings:
            return lambda value: set_auto_parallel_context(**{key: value})
        raise AttributeError(f"cellc does not provide auto_parallel_context().{name}")


def _reader(key: str) -> Any:
    return lambda: get_auto_parallel_context(key)


# What scripts take from the inner modules of `mindspore.parallel`, to write their own training steps.
INNER = {f"_get_{key}": _reader(key) for key in _DEFAULTS} | {"auto_parallel_context": _Context}
