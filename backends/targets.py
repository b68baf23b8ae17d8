"""Finds a target by its name."""

from ..ir.errors import ArgumentError
from .cpu import target as cpu
from .cuda import target as cuda
from .cuda.runtime.device import gpu
from .runtime.executable import Target


def find_target(name: str, arch: str | None = None, device_id: int = 0, deterministic: bool = False) -> Target:
    if name == "cuda":
        return cuda.for_arch(arch, gpu(device_id), deterministic)
    if name != "cpu":
        raise ArgumentError(f"needs the target 'cpu' or 'cuda', but got {name!r}.")
    return cpu.for_arch(arch)
