"""What the generated code may assume about the CPU."""

import sys
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import llvmlite.binding as llvm

from ...ir.errors import ArgumentError, UnsupportedError
from ...ir.types import DType
from ..runtime.buffers import HOST

MAX_TILE_ROWS = 8  # each row holds an address register
WORTH_SHARING = 1 << 17  # elements
LONG_COLUMN = 1024  # elements, whose lines no longer stay in a core's cache for the next columns
FULL_SPEED_SUMS = 10  # independent totals that keep two FMA units busy
UNROLL = 4  # steps of a register tile's sum
CACHE_LINE = 64

# The levels of x86-64, with the features that each adds to the one before.
LEVELS = {
    "x86-64": "cmov cx8 fxsr mmx sse sse2",
    "x86-64-v2": "crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
# Likewise for 64-bit Arm, for which any machine compiles.
ARM_LEVELS = {"aarch64": "fp-armv8 neon", "aarch64-dotprod": "dotprod"}
ARM_LINUX = "aarch64-unknown-linux-gnu"


class DotInstruction(Enum):
    """The instructions that multiply integer codes, and add the products in each lane of 32 bits."""

    VNNI = auto()  # four unsigned bytes by four signed ones
    SDOT = auto()  # Arm's, of signed bytes
    NIBBLES = auto()  # as VNNI, with pmaddubsw, whose sums of 16 bits would saturate with codes of 8 bits
    PAIRS = auto()  # two 16-bit numbers by two, with pmaddwd
    PORTABLE = auto()  # the same, in plain arithmetic

    @property
    def interleave(self) -> int:
        return 2 if self in (DotInstruction.PAIRS, DotInstruction.PORTABLE) else 4


@dataclass(frozen=True)
class Target:
    triple: str
    arch: str
    features: str
    vector_bytes: int
    registers: int
    converts_half: bool
    is_pic: bool = False  # position-independent, as a linker needs it
    name = "cpu"
    memory = HOST

    @property
    def cpu(self) -> str:
        """LLVM's name for it."""
        return "generic" if self.arch in ARM_LEVELS else self.arch

    def obstacle(self) -> str:
        here = host()
        if self.triple != here.triple:
            return f"it was built for {self.triple}, not {here.triple}"
        if self.is_pic:
            return "it was built for a linker"
        if lacking := sorted({each for each in self.features.split(",") if "+" in each} - {*here.features.split(",")}):
            more = " and more" if len(lacking) > 6 else ""
            return f"this CPU lacks {', '.join(each[1:] for each in lacking[:6])}{more}"
        # Only on x86 does the list of features name all that the CPU's own name implies.
        is_described = is_x86(self.triple) or self.arch in (here.arch, *ARM_LEVELS)
        return "" if is_described else f"it was built for {self.arch}, not {here.arch}"

    def has(self, *features: str) -> bool:
        return {f"+{each}" for each in features} <= {*self.features.split(",")}

    @property
    def has_bfloat16_dots(self) -> bool:
        """Whether they pay. Intel's CPUs with AMX have them too, at a lower rate than float32's multiply-adds."""
        return self.has("avx512bf16", "avx512vl") and not self.has("amx-bf16")

    def dot(self, bits: int) -> DotInstruction:
        """For weights' codes of that many bits."""
        if self.has("avx512vnni", "avx512vl") or (self.has("avxvnni") and self.vector_bytes < 64):
            return DotInstruction.VNNI
        if self.has("dotprod"):
            return DotInstruction.SDOT
        if not self.has({16: "sse2", 32: "avx2", 64: "avx512bw"}[self.vector_bytes]):
            return DotInstruction.PORTABLE
        return DotInstruction.NIBBLES if bits == 4 and self.has("ssse3") else DotInstruction.PAIRS

    def interleave(self, bits: int) -> int:
        """See `panels.Interleave`."""
        if bits == 16:
            return 2 if self.has_bfloat16_dots else 1
        return self.dot(bits).interleave

    def parts(self, rows: int, length: int, innermost: bool) -> int:
        """See `splitting.Parts`. Rows that lie side by side are the lanes of vectors, which a thread takes whole."""
        is_few = rows < 8 or (not innermost and length >= LONG_COLUMN)
        return 32 if is_few and rows * length >= WORTH_SHARING else 1

    def lanes(self, dtype: DType) -> int:
        """In one register. Narrow dtypes count as 32 bits, which they are often widened to."""
        return self.vector_bytes // max(dtype.itemsize, 4)

    def masks_with_vectors(self, dtype: DType) -> bool:
        """Whether a masked load is AVX's. AVX-512 has registers for masks, and others load lane by lane."""
        return dtype.itemsize >= 4 and self.has("avx") and not self.has("avx512f")

    @property
    def slab_bytes(self) -> int:
        """Of the first-level cache, which tends to be larger where registers are wider."""
        return 1 << 15 if self.vector_bytes == 64 else 1 << 14

    def panel_width(self, dtype: DType, columns: int) -> int:
        """The one with which a row of all panels takes the least time."""
        vectors = -(-columns // self.lanes(dtype))

        def time(width: int) -> float:
            rows, (wholes, rest) = self.tile_rows(width), divmod(vectors, width)
            last = self.step_time(rows, rest) + 1 if rest else 0
            return (wholes * self.step_time(rows, width) + last) / rows

        return min(range(min(vectors, self.registers // 8), 0, -1), key=time) * self.lanes(dtype)

    def tile_rows(self, vectors: int, reserved: int = 0) -> int:
        """The most rows whose sums fit in the registers, beside a row of the panel, two more, and those `reserved`."""
        return max(1, min(MAX_TILE_ROWS, (self.registers - reserved - vectors - 2) // vectors))

    def step_time(self, rows: int, vectors: int) -> float:
        """Of one step of a tile's sum. Too few totals leave the units waiting, and loads are not quite free."""
        return max(rows * vectors, FULL_SPEED_SUMS) + (rows + vectors) / 3


def is_x86(triple: str) -> bool:
    return triple.startswith("x86_64")


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


def for_arch(arch: str | None) -> Target:
    name, triple = "native" if arch is None else str(arch).strip().lower().replace("_", "-"), host().triple
    if name == "native":
        return host()
    if name not in (known := [*(LEVELS if is_x86(triple) else ()), *ARM_LEVELS]):
        raise ArgumentError(f"needs one of {', '.join(['native', *known])} as the CPU's arch, but got {arch!r}.")
    levels = LEVELS if name in LEVELS else ARM_LEVELS
    reached = list(levels.values())[: list(levels).index(name) + 1]
    features = ",".join(f"+{each}" for level in reached for each in level.split())
    if name in ARM_LEVELS and not is_arm(triple):  # such code can only go into a file
        return describe(ARM_LINUX, name, features, is_pic=True)
    return describe(triple, name, features)


def describe(triple: str, arch: str, features: str, is_pic: bool = False) -> Target:
    present = features.split(",")
    vector_bytes = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    registers = 32 if is_arm(triple) or vector_bytes == 64 else 16
    return Target(triple, arch, features, vector_bytes, registers, is_arm(triple) or "+f16c" in present, is_pic)


@cache
def host() -> Target:
    triple = llvm.get_process_triple()
    if sys.maxsize < 2**32 or sys.byteorder != "little":  # addresses are int64s, and files are mapped as they are
        raise UnsupportedError(f"can compile only on a 64-bit, little-endian machine, but this is {triple}.")
    try:
        return describe(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # on some systems LLVM cannot list the features, so none may be assumed
        return describe(triple, "generic", "")
