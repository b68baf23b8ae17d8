"""The CPU features that an object file can check for as it starts. Its code may use no others."""

from dataclasses import replace
from typing import NamedTuple

from ....ir.errors import UnsupportedError
from ..target import ARM_LEVELS, Target, describe, is_arm, is_x86

EAX, EBX, ECX, EDX = range(4)
YMM, ZMM = 0x6, 0xE6  # the bits of XCR0 for the registers of AVX and of AVX-512
EXTENDED = 0x80000001
AT_HWCAP = 16


class Bit(NamedTuple):
    """Of what `cpuid` gives on x86, and on Arm of what `getauxval(leaf)` does."""

    leaf: int
    subleaf: int
    register: int
    bit: int
    saved: int = 0


def _bits(leaf: int, subleaf: int, register: int, saved: int, bits: dict[str, int]) -> dict[str, Bit]:
    return {name: Bit(leaf, subleaf, register, bit, saved) for name, bit in bits.items()}


# The older come first, so that the message names the most telling one.
CHECKED = {
    **_bits(1, 0, ECX, 0, {"sse3": 0, "ssse3": 9, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "crc32": 20, "popcnt": 23}),
    **_bits(1, 0, ECX, YMM, {"avx": 28, "fma": 12, "f16c": 29}),
    **_bits(7, 0, EBX, YMM, {"avx2": 5}),
    **_bits(7, 0, EBX, ZMM, {"avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31}),
    **_bits(7, 0, ECX, ZMM, {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11}),
    **_bits(7, 1, EAX, ZMM, {"avx512bf16": 5}),
    **_bits(7, 1, EAX, YMM, {"avxvnni": 4}),
    **_bits(7, 0, EDX, ZMM, {"avx512fp16": 23, "amx-tile": 24, "amx-bf16": 22}),  # AMX steers the choice of kernels
    **_bits(1, 0, ECX, 0, {"movbe": 22, "xsave": 26}),
    **_bits(7, 0, EBX, 0, {"bmi": 3, "bmi2": 8}),
    **_bits(EXTENDED, 0, ECX, 0, {"sahf": 0, "lzcnt": 5, "prfchw": 8}),
    "dotprod": Bit(AT_HWCAP, 0, 0, 20),
}
_EVERYWHERE = {"64bit", "cmov", "cx8", "evex512", "fxsr", "mmx", "sse", "sse2"}  # on x86-64


def standalone_target(target: Target) -> Target:
    """The nearest one whose code a linker takes, and whose features can all be checked."""
    if "linux" not in target.triple or not (is_x86(target.triple) or is_arm(target.triple)):
        raise UnsupportedError(f"Object files are for Linux on x86-64 and aarch64, not for {target.triple}.")
    if is_arm(target.triple):  # there, a CPU's name implies features that its list does not have
        levels = list(ARM_LEVELS)[: 1 + target.has("dotprod")]
        features = ",".join(f"+{each}" for level in levels for each in ARM_LEVELS[level].split())
        return describe(target.triple, levels[-1], features, is_pic=True)
    kept = _EVERYWHERE | CHECKED.keys()
    features = (each if each[1:] in kept else f"-{each[1:]}" for each in target.features.split(",") if each)
    return replace(target, features=",".join(features), is_pic=True)


def required(target: Target) -> dict[str, Bit]:
    return {name: bit for name, bit in CHECKED.items() if target.has(name)}
