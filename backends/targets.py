"""Finds a back end's parts by its name. CUDA's are imported on demand, so a program for the CPU starts sooner."""

from typing import Any

from ..ir.errors import ArgumentError, DeviceError
from .cpu import target as cpu
from .cpu.runtime.executor import Executor
from .runtime import runners
from .runtime.buffers import HOST, Memory
from .runtime.executable import Executable, Target


def find_target(name: str, arch: str | None = None, device_id: int = 0, deterministic: bool = False) -> Target:
    if name == "cpu":
        return cpu.for_arch(arch)
    if name != "cuda":
        raise ArgumentError(f"needs the target 'cpu' or 'cuda', but got {name!r}.")
    from .cuda.runtime.device import gpu
    from .cuda.target import for_arch

    return for_arch(arch, gpu(device_id), deterministic)


def find_memory(name: str, device_id: int) -> Memory:
    if name == "cpu":
        return HOST
    from .cuda.runtime.device import gpu

    return gpu(device_id)


def executor_for(executable: Executable[Any]) -> runners.Executor:
    if executable.target.name == "cpu":
        return Executor(executable)
    from .cuda.runtime.executor import executor

    return executor(executable)


def missing_gpu(device_id: int) -> str:
    """Says why a CUDA program must move to the CPU, or returns "". It raises unless CELLC_CUDA allows the move."""
    from .cuda.runtime import device

    try:
        _ = device.gpu(device_id).arch
    except DeviceError as error:
        if device.setting() != "auto":
            raise DeviceError(f"This program {error.message}", 'Load it with target="cpu".') from None
        return error.message.rstrip(".")
    return ""
