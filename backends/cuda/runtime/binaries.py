"""A compiled kernel."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, repr=False)
class Binary:
    """One kernel in three forms. `spills` counts the bytes that did not fit in a thread's registers."""

    ENTRY: ClassVar = "kernel"

    llvm: str
    ptx: str
    cubin: bytes
    registers: int
    spills: int

    @property
    def _as_parameter_(self) -> bytes:
        """What ctypes hands to the driver."""
        return self.cubin
