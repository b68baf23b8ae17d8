"""Programs as `.cellc` files. docs/programs.md has the format.

The model is what every later release must read. The executable beside it is for this release alone, which is why it
may be stored field by field, whatever its fields are.
"""

import dataclasses
import io
import json
import mmap
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.conditions import Condition
from ..ir.errors import DeviceError, Origin
from ..ir.frozen import FrozenGraph
from ..ir.sizes import Size, parse_sizes
from ..ir.types import TensorType
from .buffers import aligned_copies
from .cache import release
from .container import Blocks, StoredBlocks, pack, unpack
from .cpu import executor as cpu_executor
from .cpu import objects
from .cpu import target as cpu
from .cuda import binaries, cublas, device
from .cuda import executor as cuda_executor
from .cuda import target as cuda
from .files import replacing
from .program import Model, Program
from .slots import Slot
from .steps import Copy, Executable, Jump, Measure, Place, Step, Target
from .targets import find_target

_RECORDS: dict[str, Any] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (
        *(Condition, Copy, FrozenGraph, Jump, Measure, Origin, Place, Step, TensorType),
        *(cpu.Target, cpu_executor.CpuKernel, cpu_executor.Runtime, objects.Object),
        *(cuda.Target, cuda_executor.CudaKernel, binaries.Binary, cublas.Gemm, cublas.Matrix),
    )
}


def save(program: Program, path: str | os.PathLike[str]) -> None:
    pieces = _pieces(program)
    with replacing(path) as partial_path, partial_path.open("wb") as file:
        file.writelines(pieces)


def to_bytes(program: Program) -> bytes:
    return b"".join(_pieces(program))


def load(path: str | os.PathLike[str], target: str | None, device_id: int) -> Program:
    return _program(os.fspath(path), *_open(path), target, device_id)


def load_model(path: str | os.PathLike[str]) -> tuple[Model, str]:
    """Without the executable, but with the name of its target."""
    header, blocks = _open(path)
    return _model(header, blocks), header["target"]


def _open(path: str | os.PathLike[str]) -> tuple[dict[str, Any], StoredBlocks]:
    with open(path, "rb") as file:
        header, start = unpack(file, os.fspath(path))
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return header, StoredBlocks(np.frombuffer(mapped, np.uint8)[start:])


def from_bytes(content: bytes, device_id: int) -> Program:
    header, start = unpack(io.BytesIO(content), name := "A pickled program")
    return _program(
        name, header, StoredBlocks(*aligned_copies([np.frombuffer(content, np.uint8)[start:]])), None, device_id
    )


def _pieces(program: Program) -> list[Any]:
    blocks, model, executable = Blocks(), program.model, program.executable
    with program.lock:  # a call in another thread may be updating the slots
        arrays = {slot.identity: slot.array for slot in (*model.slots, *model.updates)}
        numbers = {identity: number for number, identity in enumerate(arrays)}
        lasting = executable.lasting([arrays[slot.identity] for slot in model.slots])
    header = {
        "graph": blocks.add(model.graph.text.encode()),
        "constants": {digest: blocks.add(array) for digest, array in model.graph.constants.items()},
        "weights": list(map(blocks.add, arrays.values())),
        "reads": [numbers[slot.identity] for slot in model.slots],
        "updates": [numbers[slot.identity] for slot in model.updates],
        "single": model.single,
        "target": program.target,
        "deterministic": getattr(executable.target, "deterministic", False),
        "release": release(),
    }
    fields = _encode(vars(executable) | {"lasting": lasting}, blocks)
    return pack(header | {"executable": blocks.add(json.dumps(fields).encode())}, blocks)


def _model(header: dict[str, Any], blocks: StoredBlocks) -> Model:
    constants = {digest: blocks.array(entry) for digest, entry in header["constants"].items()}
    graph = FrozenGraph(blocks.bytes(header["graph"]).decode(), constants)
    slots = [Slot(blocks.array(entry)) for entry in header["weights"]]
    reads, updates = ([slots[number] for number in header[key]] for key in ("reads", "updates"))
    return Model(graph, reads, updates, header["single"])


def _program(name: str, header: dict[str, Any], blocks: StoredBlocks, wanted: str | None, device_id: int) -> Program:
    model, target = _model(header, blocks), wanted or header["target"]
    if target != header["target"]:
        reason = f"it was built for the target {header['target']!r}"
    elif target == "cuda" and not wanted and (missing := _missing_gpu(device_id)):
        target, reason = "cpu", f"it {missing}"
    elif header["release"] != release():
        reason = "another release of cellc, or of Python, built it"
    else:
        fields = _decode(json.loads(blocks.bytes(header["executable"])), blocks, device_id)
        executable = Executable(**fields | {"lasting": lambda _: fields["lasting"]})
        if not (reason := executable.target.obstacle()):
            return Program.of(model, executable)
    chosen = find_target(target, None, device_id, header["deterministic"])
    message = f"{name} is compiled again for {chosen.memory}, because {reason}. Save it anew to skip this step."
    warnings.warn(message, stacklevel=4)
    return _recompile(model, chosen)


def _missing_gpu(device_id: int) -> str:
    try:
        _ = device.gpu(device_id).arch
    except DeviceError as error:
        if device.setting() != "auto":
            raise DeviceError(f"This program {error.message}", 'Load it with target="cpu".') from None
        return error.message.rstrip(".")
    return ""


def _recompile(model: Model, target: Target) -> Program:
    from .build import build  # only now is the compiler needed

    return build(model.graph.thaw(), model.slots, model.updates, single=model.single, target=target)


def _encode(value: Any, blocks: Blocks) -> Any:
    """For JSON. All that it lacks becomes an object of one key."""
    if isinstance(value, Origin):
        value = value._replace(file=Path(value.file).name)  # the folders are this machine's business
    if (kind := f"{type(value).__module__}.{type(value).__name__}") in _RECORDS:
        fields = vars(value).values() if dataclasses.is_dataclass(value) else value
        return {kind: [_encode(each, blocks) for each in fields]}
    match value:
        case np.ndarray() | bytes():
            return {type(value).__name__: blocks.add(value)}
        case np.dtype():
            return {"dtype": value.name}
        case Size():
            return {"size": str(value)}
        case device.Device():
            return {"device": None}
        case dict():
            return {"dict": {key: _encode(each, blocks) for key, each in value.items()}}
        case tuple() | list():
            return [_encode(each, blocks) for each in value]
    return value


def _decode(value: Any, blocks: StoredBlocks, device_id: int) -> Any:
    decode = partial(_decode, blocks=blocks, device_id=device_id)
    if not isinstance(value, dict):
        return tuple(map(decode, value)) if isinstance(value, list) else value
    ((kind, content),) = value.items()
    match kind:
        case "ndarray":
            return blocks.array(content)
        case "bytes":
            return blocks.bytes(content)
        case "dtype":
            return np.dtype(content)
        case "size":
            return parse_sizes(content)[0]
        case "device":
            return device.gpu(device_id)
        case "dict":
            return {key: decode(each) for key, each in content.items()}
    return _RECORDS[kind](*map(decode, content))
