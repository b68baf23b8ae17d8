"""What the generated code may assume about the GPU."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from ...ir.errors import ArgumentError, DeviceError
from ...ir.sizes import at_most
from .runtime.device import Device

DEFAULT_ARCH = "sm_90"
BUSY_BLOCKS = 128  # about one for each multiprocessor of a large GPU
BUSY_THREADS = 1 << 16
FEW_UPDATES = 64
SHARED_BYTES = 48 << 10  # that every GPU gives a block unasked


@dataclass(frozen=True)
class Target:
    """
    cublas         whether matrix products are left to cuBLAS
    deterministic  whether a scatter of any length applies its updates in order
    general        whether constants and offsets are arguments, so that `x * rate` or `x[i]` is one kernel for all
    """

    device: Device
    arch: str
    cublas: bool = False
    deterministic: bool = False
    general: bool = False
    name = "cuda"

    @property
    def memory(self) -> Device:
        return self.device

    def obstacle(self) -> str:
        if self.arch != self.device.arch:
            return f"it was built for {self.arch}, and {self.device} is an {self.device.arch}"
        return "it calls cuBLAS, which does not load" if self.cublas and not self.device.cublas else ""

    def parts(self, rows: int, length: int, innermost: bool) -> int:
        """See `splitting.Parts`. A block takes one row along the innermost axis, or else 32 side by side."""
        blocks, shortest = (rows, 4096) if innermost else (-(-rows // 32), 256)
        if blocks >= BUSY_BLOCKS or length < 8 * shortest or rows * length < 1 << 17:
            return 1
        return min(4 * BUSY_BLOCKS // blocks, length // shortest)

    def in_order(self, updates: int) -> bool:
        return self.deterministic or at_most(updates, FEW_UPDATES)


def require_compiler() -> None:
    if not find_spec("numba_cuda"):
        raise DeviceError("needs the CUDA compiler, which is not installed.", 'Install cellc with its extra "cuda".')


@cache
def on_device(device: Device, deterministic: bool) -> Target:
    """For a GPU that is present. Otherwise, a DeviceError says what is missing."""
    arch = device.arch
    require_compiler()
    return Target(device, arch, device.cublas is not None, deterministic)


def for_arch(arch: str | None, device: Device, deterministic: bool = False) -> Target:
    """Needs no GPU. Without an `arch`, takes that of the one that is present, or else the default."""
    require_compiler()
    if arch is not None:
        if not (match := re.fullmatch(r"(?:sm_?)?(\d{2,3})", str(arch).strip().lower())):
            raise ArgumentError(f"needs an architecture such as {DEFAULT_ARCH!r}, but got {arch!r}.")
        arch = f"sm_{match[1]}"
    try:
        present = on_device(device, deterministic)
    except DeviceError:
        present = None
    if present and arch in (None, present.arch):
        return present
    return Target(device, arch or DEFAULT_ARCH, deterministic=deterministic)
