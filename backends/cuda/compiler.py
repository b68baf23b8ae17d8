"""Compiles kernels, through the disk cache. A warm cache imports neither Numba nor NVIDIA's compiler."""

import base64
import json
import zlib
from dataclasses import asdict
from functools import lru_cache

from ..cache.disk import cached, key_for, versions
from .runtime.binaries import Binary

_COMPILERS = ("numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink")


def key_of(source: str, arch: str) -> str:
    return key_for(source, (arch, versions(*_COMPILERS)))


@lru_cache(maxsize=256)
def binary_for(source: str, arch: str) -> Binary:
    def build() -> bytes:
        from .codegen.nvvm import compile_kernel

        binary = compile_kernel(source, arch)
        return zlib.compress(json.dumps(asdict(binary) | {"cubin": base64.b64encode(binary.cubin).decode()}).encode())

    fields = json.loads(zlib.decompress(cached(key_of(source, arch), build)))
    return Binary(**fields | {"cubin": base64.b64decode(fields["cubin"])})
