"""Compiles kernels, through the disk cache. A warm cache imports neither Numba nor NVIDIA's compiler."""

import base64
import json
import os
import zlib
from dataclasses import asdict
from functools import cache, lru_cache
from typing import Any

from ..cache.disk import cached, key_for, versions
from .runtime.binaries import Binary

_COMPILERS = "numba-cuda cuda-bindings nvidia-nvvm nvidia-nvjitlink nvidia-cuda-nvcc-cu12 nvidia-nvjitlink-cu12"
_COPIER = "# the copier"  # in the place of a source


@cache
def _toolkit() -> list[Any]:
    """Without its wheels, the compiler comes from the toolkit that the environment names."""
    homes = [os.path.realpath(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    return [*map(versions, _COMPILERS.split()), *homes]


def key_of(source: str, arch: str) -> str:
    return key_for(source, (arch, _toolkit()))


@lru_cache(maxsize=256)
def binary_for(source: str, arch: str) -> Binary:
    def build() -> bytes:
        from .codegen import copier, nvvm

        binary = nvvm.compile_entry(*(copier.write_copier() if source == _COPIER else nvvm.lowered(source)), arch)
        return zlib.compress(json.dumps(asdict(binary) | {"cubin": base64.b64encode(binary.cubin).decode()}).encode())

    fields = json.loads(zlib.decompress(cached(key_of(source, arch), build)))
    return Binary(**fields | {"cubin": base64.b64decode(fields["cubin"])})


def copier_for(arch: str) -> Binary:
    return binary_for(_COPIER, arch)
