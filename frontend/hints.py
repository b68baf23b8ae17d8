"""Hints to MindSpore's compiler, which change no result. They are accepted, and have no effect."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .control.calls import callee

__all__ = [
    "JitConfig",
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


def set_recursion_limit(recursion_limit: int = 1000) -> None:
    """A trace nests as deeply as Python's own limit allows."""


def ms_memory_recycle() -> None:
    """Memory is freed when its last tensor goes."""
