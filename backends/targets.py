"""Finds a back end's parts by its name. CUDA's are imported on demand, so a program for the CPU starts sooner."""

from collections.abc import Sequence
from typing import Any

from ..ir.errors import ArgumentError, DeviceError
from .cpu import target as cpu
from .cpu.runtime.executor import Executor
from .runtime import runners
from .runtime.buffers import HOST, Memory
from .runtime.executable import Executable, Target


def find_target(
    name: str, arch: str | None = None, device_id: int = 0, deterministic: bool = False, tf32: Sequence[bool] = ()
) -> Target:
    """`tf32` says whether a GPU may use that for matmuls, and for convolutions."""
    if name == "cpu":
        return cpu.for_arch(arch)
    if name != "cuda":
        raise ArgumentError(f"needs the target 'cpu' or 'cuda', but got {name!r}.")
    from .cuda.runtime.device import gpu
    from .cuda.target import Tf32, for_arch

    return for_arch(arch, gpu(device_id), deterministic, Tf32(*tf32))


def find_memory(name: str, device_id: int) -> Memory:
    if name == "cpu":
        return HOST
    from .cuda.runtime.device import gpu

    return gpu(device_id)


def executor_for(executable: Executable[Any]) -> runners.Executor:
    if executable.target.name == "cpu":
        return Executor(executable)
    from .cuda.runtime.executor import Executor as CudaExecutor

    return CudaExecutor(executable)


def missing_gpu(device_id: int, compiles_because: str = "") -> str:
    """Says why a CUDA program must move to the CPU, or returns "". It raises unless CELLC_CUDA allows the move.

    One that must be compiled again needs a compiler that serves the GPU, too.
    """
    from .cuda import target
    from .cuda.runtime import device

    try:
        (target.on_device if compiles_because else device.Device.check)(device.gpu(device_id))
    except DeviceError as error:
        reason = f"{compiles_because}, and cellc" if compiles_because else "it"
        if device.setting() != "auto":
            hint = f'{error.hint} Or load it with target="cpu".' if error.hint else 'Load it with target="cpu".'
            raise DeviceError(f"This program cannot run on the GPU: {reason} {error.message}", hint) from None
        return f"{reason} {error.message.rstrip('.')}"
    return ""
