"""Programs as `.cellc` files. docs/programs.md has the format.

The model is what every later release must read. The executable beside it is for this release alone.
"""

import io
import json
import mmap
import os
import warnings
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir.errors import DeviceError, FileError, IRError
from ...ir.frozen import FrozenGraph
from ...ir.types import type_of
from ..cache.disk import release
from ..cuda.runtime import device
from ..program import Model, Program
from ..runtime.buffers import aligned_copies
from ..runtime.slots import Slot
from ..targets import find_target
from .atomic import replacing
from .container import Blocks, StoredBlocks, pack, unpack
from .executable import describe, restore
from .reading import Damage, naming

if TYPE_CHECKING:
    from ...ir.graph import Graph

# The keys of the header that describe the model, each with the type of its value.
_MODEL_KEYS = {
    **{"graph": dict, "constants": dict, "weights": list, "reads": list, "updates": list},
    **{"single": bool, "target": str, "deterministic": bool},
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
    with naming(path):
        _checked_graph(model := _model(header, blocks))
    return model, header["target"]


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
        persistent = executable.persistent([arrays[slot.identity] for slot in model.slots])
    header = {
        "graph": blocks.add(model.graph.text.encode()),
        "constants": {digest: blocks.add(array) for digest, array in model.graph.constants.items()},
        "weights": list(map(blocks.add, arrays.values())),
        "reads": [numbers[slot.identity] for slot in model.slots],
        "updates": [numbers[slot.identity] for slot in model.updates],
        "single": model.single,
        "target": program.target,
        "deterministic": getattr(executable.target, "deterministic", False),
    }
    description = describe(executable, persistent, blocks)
    header |= {"release": release(), "built_from": _fingerprint(header, model, description)}
    return pack(header | {"executable": blocks.add(description)}, blocks)


def _fingerprint(header: dict[str, Any], model: Model, description: bytes) -> int:
    """Machine code must not run on a model, or by a schedule, that another tool has since rewritten."""
    return zlib.crc32((json.dumps([header[key] for key in _MODEL_KEYS]) + model.graph.text).encode() + description)


def _model(header: Any, blocks: StoredBlocks) -> Model:
    for key, kind in _MODEL_KEYS.items():
        if not isinstance(header, dict) or not isinstance(header.get(key), kind):
            raise Damage(f"its header has no {kind.__name__} {key!r}")
    if header["target"] not in ("cpu", "cuda"):
        raise Damage(f"there is no target {header['target']!r}")
    constants = {digest: blocks.array(entry) for digest, entry in header["constants"].items()}
    slots = [Slot(blocks.array(entry)) for entry in header["weights"]]
    if not all(isinstance(each, int) and 0 <= each < len(slots) for each in header["reads"] + header["updates"]):
        raise Damage(f"it reads or updates a weight that is none of its {len(slots)}")
    reads, updates = ([slots[number] for number in header[key]] for key in ("reads", "updates"))
    graph = FrozenGraph(blocks.bytes(header["graph"]).decode(errors="replace"), constants)
    return Model(graph, reads, updates, header["single"])


def _checked_graph(model: Model) -> "Graph":
    from ...ir.parser import thaw  # it needs networkx, which a saved program does without

    try:
        graph = thaw(model.graph)
    except IRError as error:
        raise Damage(f"its graph is wrong in {error.message.removesuffix('.')}") from None
    arguments, results = len(graph.inputs) - len(model.slots), len(graph.outputs) - len(model.updates)
    stored = [type_of(np.asarray(slot.array)) for slot in (*model.slots, *model.updates)]
    wanted = [value.type for value in (*graph.inputs[arguments:], *graph.outputs[results:])]
    if min(arguments, results) < 0 or stored != wanted:
        raise Damage("its weights do not fit the last inputs and outputs of its graph")
    if any(value.node.attrs["weight"] for value in graph.inputs[:arguments]):
        raise Damage("its graph has a weight for which it holds no value")
    if model.single and results != 1:
        raise Damage(f"it is said to have one result, but its graph has {results}")
    return graph


def _program(name: str, header: Any, blocks: StoredBlocks, wanted: str | None, device_id: int) -> Program:
    with naming(name):
        model, target = _model(header, blocks), wanted or header["target"]
        if target != header["target"]:
            reason = f"it was built for the target {header['target']!r}"
        elif target == "cuda" and not wanted and (missing := _missing_gpu(device_id)):
            target, reason = "cpu", f"it {missing}"
        elif header.get("release") != release():
            reason = "another release of cellc, or of Python, built it"
        elif header.get("built_from") != _fingerprint(header, model, built := blocks.bytes(header.get("executable"))):
            reason = "it was changed after it was built"
        else:
            executable = restore(built, blocks, device_id)
            if not (reason := executable.target.obstacle()):
                return Program.of(model, executable)
        graph = _checked_graph(model)
    chosen = find_target(target, None, device_id, header["deterministic"])
    message = f"{name} is compiled again for {chosen.memory}, because {reason}. Save it anew to skip this step."
    warnings.warn(message, stacklevel=4)
    from ..build import build  # only now is the compiler needed

    try:
        return build(graph, model.slots, model.updates, single=model.single, target=chosen)
    except IRError as error:
        raise FileError(name, f"cannot be compiled: {error.message.removesuffix('.')}") from None


def _missing_gpu(device_id: int) -> str:
    try:
        _ = device.gpu(device_id).arch
    except DeviceError as error:
        if device.setting() != "auto":
            raise DeviceError(f"This program {error.message}", 'Load it with target="cpu".') from None
        return error.message.rstrip(".")
    return ""
