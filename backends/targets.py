"""Finds a target by its name, and the executor for an Executable's target."""

from typing import Any

from ..ir.errors import ArgumentError
from .cpu import target as cpu
from .cpu.runtime.executor import Executor
from .cuda import target as cuda
from .cuda.runtime.device import gpu
from .cuda.runtime.executor import Launcher
from .runtime import runners
from .runtime.executable import Executable, Target


def find_target(name: str, arch: str | None = None, device_id: int = 0, deterministic: bool = False) -> Target:
    if name == "cuda":
        return cuda.for_arch(arch, gpu(device_id), deterministic)
    if name != "cpu":
        raise ArgumentError(f"needs the target 'cpu' or 'cuda', but got {name!r}.")
    return cpu.for_arch(arch)


def executor_for(executable: Executable[Any], varies: bool) -> runners.Executor:
    """`varies` tells whether the Executable has run-time sizes."""
    return Executor(executable, varies) if executable.target.name == "cpu" else Launcher
