"""What the generated code may assume about the CPU."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from ...ir.types import DType

MAX_TILE_ROWS = 8  # each row holds an address register
WORTH_SHARING = 1 << 17  # elements
PANEL_BYTES = 600_000  # CPUs with the registers for wide panels have 1 MiB or more of second-level cache


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    converts_half: bool

    def parts(self, rows: int, length: int, innermost: bool) -> int:
        """See `splitting.Parts`."""
        return 32 if rows < 8 and rows * length >= WORTH_SHARING else 1

    def lanes(self, dtype: DType) -> int:
        """In one register. Narrow dtypes count as 32 bits, which they are often widened to."""
        return self.vector_bytes // max(dtype.itemsize, 4)

    def panel_width(self, dtype: DType, columns: int, depth: int) -> int:
        """As wide as the registers allow, unless a narrower panel would stay in a core's own cache."""
        lanes = self.lanes(dtype)
        cached = max(2, PANEL_BYTES // (depth * lanes * dtype.itemsize) // 2 * 2)
        return min(self.registers // 8, cached, -(-columns // lanes)) * lanes

    def tile_rows(self, dtype: DType, width: int) -> int:
        """The most rows whose sums fit in the registers, beside a row of the panel and two more."""
        vectors = -(-width // self.lanes(dtype))
        return max(1, min(MAX_TILE_ROWS, (self.registers - vectors - 2) // vectors))


def describe(triple: str, cpu: str, features: str) -> Target:
    present = features.split(",")
    vector_bytes = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    arm = triple.startswith(("aarch64", "arm64"))
    registers = 32 if arm or vector_bytes == 64 else 16
    return Target(triple, cpu, features, vector_bytes, registers, converts_half=arm or "+f16c" in present)


@cache
def host() -> Target:
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
