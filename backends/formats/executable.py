"""An Executable as JSON and blocks. It is for one release alone, so it is stored field by field, whatever those are."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial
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
from ..cuda import target as cuda
from ..cuda.runtime import binaries, cublas, device
from ..cuda.runtime import executor as cuda_executor
from ..runtime.executable import Copy, Executable, Jump, Measure, Place, Step
from .container import Blocks, StoredBlocks

_RECORDS: dict[str, Any] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (
        *(Condition, Copy, FrozenGraph, Jump, Measure, Origin, Place, Step, TensorType),
        *(cpu.Target, cpu_executor.CpuKernel, cpu_executor.Runtime, objects.Object),
        *(cuda.Target, cuda_executor.CudaKernel, binaries.Binary, cublas.Gemm, cublas.Matrix),
    )
}


def describe(executable: Executable[Any], persistent: Any, blocks: Blocks, *, folders: bool) -> bytes:
    """`persistent` is data that stands for the function of that name. Origins keep their `folders`, or lose them."""

    def encode(value: Any) -> Any:
        """All that JSON lacks becomes an object of one key."""
        if value is None or type(value) in (int, bool, str, float):
            return value
        if isinstance(value, Origin) and not folders:
            value = value._replace(file=Path(value.file).name)
        if (kind := f"{type(value).__module__}.{type(value).__name__}") in _RECORDS:
            fields = vars(value).values() if dataclasses.is_dataclass(value) else value
            return {kind: list(map(encode, fields))}
        match value:
            case np.ndarray() | bytes():
                return {type(value).__name__: blocks.add(value)}
            case np.dtype():
                return {"dtype": short_name(value)}
            case Size():
                return {"size": str(value)}
            case device.Device():
                return {"device": None}
            case dict():
                return {"dict": {key: encode(each) for key, each in value.items()}}
            case tuple() | list():
                return list(map(encode, value))
        return value

    return json.dumps(encode(vars(executable) | {"persistent": persistent})).encode()


def restore(description: bytes, revive: Callable[[Any], Any], blocks: StoredBlocks, device_id: int) -> Executable[Any]:
    """Nothing is checked: it must be just what `describe` gave in this release. `revive` makes its `persistent`."""
    fields = _decode(json.loads(description), blocks, device_id)
    return Executable(**fields | {"persistent": revive(fields["persistent"])})


def _decode(value: Any, blocks: StoredBlocks, device_id: int) -> Any:
    if not isinstance(value, dict | list):
        return value
    decode = partial(_decode, blocks=blocks, device_id=device_id)
    if isinstance(value, list):
        return tuple(map(decode, value))
    ((kind, content),) = value.items()
    match kind:
        case "ndarray":
            return blocks.array(content)
        case "bytes":
            return blocks.bytes(content)
        case "dtype":
            return DTYPES[content]
        case "size":
            return parse_sizes(content)[0]
        case "device":
            return device.gpu(device_id)
        case "dict":
            return {key: decode(each) for key, each in content.items()}
    return _RECORDS[kind](*map(decode, content))
