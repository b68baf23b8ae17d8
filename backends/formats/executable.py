"""An Executable as JSON and blocks. It is for one release alone, so it is stored field by field, whatever those are."""

import dataclasses
import json
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...ir.conditions import Condition
from ...ir.errors import Origin
from ...ir.frozen import FrozenGraph
from ...ir.sizes import Size, parse_sizes
from ...ir.types import DTYPES, TensorType, short_name
from ..cpu import target as cpu
from ..cpu.runtime import executor as cpu_executor
from ..cpu.runtime import objects
from ..runtime.buffers import Memory
from ..runtime.executable import Copy, Count, Executable, Jump, Measure, Packer, Place, Step, Target
from ..runtime.recipes import Recipe, RecipeStep
from ..runtime.transfers import Start, Wait
from ..runtime.undo import Save, SavedWindow
from .container import Blocks, StoredBlocks


@cache
def _records(target: str) -> dict[str, Any]:
    """The classes that an Executable for this target is made of, by name."""
    kinds: list[Any] = [
        Condition,
        Executable,
        FrozenGraph,
        RecipeStep,
        Origin,
        Packer,
        Place,
        Recipe,
        Step,
        TensorType,
        SavedWindow,
        Copy,
        Count,
        Jump,
        Measure,
        Save,
        Start,
        Wait,
    ]
    if target == "cpu":
        kinds += [cpu.Target, cpu_executor.CpuKernel, cpu_executor.Runtime, objects.Object]
    else:  # a program for the CPU starts sooner without these
        from ..cuda import target as cuda
        from ..cuda.runtime import binaries, cublas, table

        kinds += [cuda.Target, cuda.Tf32, table.CudaKernel, binaries.Binary, cublas.Gemm, cublas.Matrix]
    return {kind.__name__: kind for kind in kinds}


def describe(executable: Executable[Any], blocks: Blocks, *, folders: bool) -> bytes:
    """Origins keep their `folders`, or lose them. It is compressed, since a model's layers repeat its text."""
    encoded = _Encoder(executable.target, blocks, folders).encode(vars(executable))
    return zlib.compress(json.dumps(encoded, separators=(",", ":")).encode(), 1)


class _Encoder:
    """A recursive closure would be a cycle, and keep all the blocks until the next garbage collection."""

    def __init__(self, target: Target, blocks: Blocks, folders: bool) -> None:
        self.records, self.memory, self.blocks, self.folders = _records(target.name), target.memory, blocks, folders

    def encode(self, value: Any) -> Any:
        """All that JSON lacks becomes an object of one key."""
        if value is None or type(value) in (int, bool, str, float):
            return value
        if isinstance(value, Origin) and not self.folders:
            value = value._replace(file=Path(value.file).name)
        if self.records.get(kind := type(value).__name__) is type(value):
            fields = vars(value).values() if dataclasses.is_dataclass(value) else value
            return {kind: list(map(self.encode, fields))}
        match value:
            case np.ndarray() | bytes():
                return {type(value).__name__: self.blocks.add(value)}
            case np.generic():
                return value.item()
            case np.dtype():
                return {"dtype": short_name(value)}
            case Size():
                return {"size": str(value)}
            case _ if value is self.memory:
                return {"device": None}
            case dict():
                return {"dict": {key: self.encode(each) for key, each in value.items()}}
            case tuple() | list():
                return list(map(self.encode, value))
        return value


def restore(description: bytes, blocks: StoredBlocks, target: str, memory: Memory) -> Executable[Any]:
    """Nothing is checked: it must be just what `describe` gave in this release, for a target of this name.

    It is to run in `memory`.
    """
    records, parse = _records(target), cache(parse_sizes)

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return tuple(map(decode, value)) if isinstance(value, list) else value
        ((kind, content),) = value.items()
        match kind:
            case "ndarray":
                return blocks.array(content)
            case "bytes":
                return blocks.bytes(content)
            case "dtype":
                return DTYPES[content]
            case "size":
                return parse(content)[0]
            case "device":
                return memory
            case "dict":
                return {key: decode(each) for key, each in content.items()}
        return records[kind](*map(decode, content))

    return Executable(**decode(json.loads(zlib.decompress(description))))
