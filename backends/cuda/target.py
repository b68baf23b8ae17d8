"""What the generated code may assume about the GPU."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from ...ir.errors import ArgumentError, DeviceError
from ...ir.sizes import at_most
from ..cache.disk import versions
from .runtime.device import Device
from .runtime.driver import version_name

DEFAULT_ARCH = "sm_90"
OLDEST_ARCH = {12: 70, 13: 75}  # that each release of the toolkit builds for
TEGRA = (72, 87, 88, 101, 110)  # these run only their own cubins
EXTRAS = {12: "cuda12", 13: "cuda"}
BUSY_BLOCKS = 132  # one for each multiprocessor of an H100
BUSY_THREADS = 1 << 17  # it takes their loads together to hide the latency of memory
FEW_UPDATES = 64
SHARED_BYTES = 48 << 10  # that every GPU gives a block unasked


class Tf32(NamedTuple):
    """Which products may round their float32 factors to TF32."""

    matmul: bool = False
    conv: bool = False


NO_TF32 = Tf32()


@dataclass(frozen=True)
class Target:
    """
    toolkit        the release of CUDA that builds the cubins. A driver runs those of its own and of earlier ones
    cublas         whether matrix products are left to cuBLAS
    fallback       whether each of those has a kernel too, for a machine without cuBLAS
    deterministic  whether a scatter of any length applies its updates in order
    general        whether constants and offsets are arguments, so that `x * rate` or `x[i]` is one kernel for all
    """

    device: Device
    arch: str
    toolkit: int
    cublas: bool = False
    fallback: bool = False
    tf32: Tf32 = NO_TF32
    deterministic: bool = False
    general: bool = False
    name = "cuda"

    @property
    def memory(self) -> Device:
        return self.device

    @property
    def capability(self) -> int:
        return _capability(self.arch)

    def obstacle(self) -> str:
        device = self.device
        device.check()
        built, present = self.capability, _capability(device.arch)
        if built != present and not (built // 10 == present // 10 and built < present and present not in TEGRA):
            return f"it was built for {self.arch}, and {device} is an {device.arch}"
        if device.version // 1000 < self.toolkit:
            return f"it was built with CUDA {self.toolkit}, and the driver is for CUDA {version_name(device.version)}"
        if self.cublas and not self.fallback and not device.cublas_library:
            return "it was built for cuBLAS, which is not installed"
        return ""

    def parts(self, rows: int, length: int, innermost: bool) -> int:
        """See `splitting.Parts`. A block takes one row along the innermost axis, or else 32 side by side."""
        blocks, shortest = (rows, 4096) if innermost else (-(-rows // 32), 128)
        if blocks >= BUSY_BLOCKS or length < 8 * shortest or rows * length < 1 << 17:
            return 1
        return min(4 * BUSY_BLOCKS // blocks, length // shortest)

    def in_order(self, updates: int) -> bool:
        return self.deterministic or at_most(updates, FEW_UPDATES)


def _capability(arch: str) -> int:
    return int(arch.removeprefix("sm_"))


@cache
def installed_toolkit() -> int:
    """NVIDIA's bindings load the compiler's libraries of their own release, from wheels or from the system."""
    if not find_spec("numba_cuda") or not (found := versions("cuda-bindings")):
        hint = 'Install cellc with its extra "cuda", or with "cuda12" for a CUDA 12 driver.'
        raise DeviceError("needs the CUDA compiler, which is not installed.", hint)
    return int(found[0].partition(".")[0])


def on_device(device: Device, deterministic: bool = False, tf32: Tf32 = NO_TF32) -> Target:
    """For a GPU that is present and that the compiler can serve. Otherwise, a DeviceError says what is missing."""
    device.check()
    toolkit, capability = installed_toolkit(), _capability(device.arch)
    if capability < (oldest := OLDEST_ARCH.get(toolkit, max(OLDEST_ARCH.values()))):
        hint = f'The extra "{EXTRAS[12]}" serves it, in place of "cuda".' if capability >= OLDEST_ARCH[12] else ""
        message = f"needs a GPU of compute capability {oldest / 10} or more, but {device} has {capability / 10}."
        raise DeviceError(message, hint)
    if (release := device.version // 1000) < toolkit:
        message = f"has the compiler of CUDA {toolkit}, but the driver is for CUDA {version_name(device.version)}."
        raise DeviceError(message, f'Update the driver, or install the extra "{EXTRAS[release]}" in a new environment.')
    return _interned(Target(device, device.arch, toolkit, bool(device.cublas_library), False, tf32, deterministic))


@cache
def _interned(target: Target) -> Target:
    return target


def for_arch(arch: str | None, device: Device, deterministic: bool = False, tf32: Tf32 = NO_TF32) -> Target:
    """Needs no GPU. Without an `arch`, takes that of the one that is present, or else the default."""
    toolkit = installed_toolkit()
    if arch is not None:
        if not (match := re.fullmatch(r"(?:sm_?)?(\d{2,3})", str(arch).strip().lower())):
            raise ArgumentError(f"needs an architecture such as {DEFAULT_ARCH!r}, but got {arch!r}.")
        arch = f"sm_{match[1]}"
    try:
        present = on_device(device, deterministic, tf32)
    except DeviceError:
        present = None
    if present and arch in (None, present.arch):
        return present
    return Target(device, arch or DEFAULT_ARCH, toolkit, True, True, tf32, deterministic)
