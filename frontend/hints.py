"""Hints to MindSpore's compiler, which change no result. They are accepted, and have no effect."""

from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any, Self

from .control.calls import callee

__all__ = [
    "JitConfig",
    "Symbol",
    "constexpr",
    "jit_class",
    "lazy_inline",
    "ms_class",
    "ms_memory_recycle",
    "no_inline",
    "recompute",
    "set_recursion_limit",
]


def unchanged(fn: Any = None, **options: Any) -> Any:
    """A decorator, with or without options. Python runs while a function is traced, and every call is inlined."""
    return unchanged if fn is None else fn


constexpr = jit_class = lazy_inline = ms_class = no_inline = unchanged


class JitConfig:
    def __init__(self, jit_level: str = "", *args: Any, **options: Any) -> None:
        self.jit_config_dict = {"jit_level": jit_level, **options}


def recompute(block: Any, *args: Any, use_reentrant: bool = True, output_recompute: bool = False, **kwargs: Any) -> Any:
    return callee(block)(*args, **kwargs)


def no_init_parameters() -> AbstractContextManager[None]:
    """Parameters get their values when they are made, inside this block too."""
    return nullcontext()


def without_effect(*args: Any, **options: Any) -> None:
    return None


# A trace nests as deeply as Python allows, and memory is freed when its last tensor goes. A Symbol is a size that may
# vary, as None is, with promises about it that cellc does not need.
set_recursion_limit = ms_memory_recycle = Symbol = without_effect


class CellHints:
    """Those of a Cell's members that steer MindSpore's compiler, or spread a model over several devices."""

    bprop_debug = False
    parallel_parameter_name_list = ()
    parameter_layout_dict = MappingProxyType[str, Any]({})
    param_prefix = ""
    pipeline_stage = None

    def _hint(self, *args: Any, **options: Any) -> Self:
        return self

    # A Cell is compiled at its first call, and Parameters are made with their values.
    compile = init_parameters_data = _hint
    recompute = set_jit_config = set_boost = generate_scope = update_cell_type = _hint
    shard = set_broadcast_flag = set_comm_fusion = set_data_parallel = _hint
