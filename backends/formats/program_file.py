"""Programs as `.cellc` files. docs/programs.md has the format.

The model is what every later release must read. The executable beside it is for this release alone.
"""

import json
import os
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...ir.errors import IRError
from ...ir.frozen import FrozenGraph
from ...ir.types import type_of
from ..cache.disk import release
from ..runtime.buffers import Array, Memory
from ..runtime.executable import Executable, Model
from ..runtime.random import STATE, Stream, stream, streams_among
from ..runtime.slots import Slot
from .atomic import replacing
from .container import Blocks, StoredBlocks, pack, read_bytes, read_file
from .executable import describe, restore
from .reading import Damage, naming

if TYPE_CHECKING:
    from ...ir.graph import Graph

# The keys of the header that describe the model, each with the type of its value.
_FORMAT_1_KEYS = {
    **{"graph": dict, "constants": dict, "weights": list, "reads": list, "updates": list},
    **{"single": bool, "target": str, "deterministic": bool},
}
_MODEL_KEYS = _FORMAT_1_KEYS | {"written": list, "streams": list}

Snapshot = tuple[dict[int, Array], Sequence[int | np.ndarray]]
"""What `Program.snapshot` returns."""


class Stored(NamedTuple):
    """What a file holds. `name` is for messages."""

    name: str
    model: Model
    header: dict[str, Any]
    blocks: StoredBlocks

    @property
    def target(self) -> str:
        return self.header["target"]

    @property
    def deterministic(self) -> bool:
        return self.header["deterministic"]

    def staleness(self) -> str:
        """Says why the executable must not be used, or returns "" if it may be."""
        if self.header.get("release") != release():
            return "another release of cellc, or of Python, built it"
        if self.header.get("built_from") != _fingerprint(self.header, self.model, self._description()):
            return "it was changed after it was built"
        return ""

    def executable(self, memory: Memory) -> Executable[Any]:
        """Only for a file that is not stale."""
        return restore(self._description(), lambda arrays: lambda _: arrays, self.blocks, self.target, memory)

    def graph(self) -> "Graph":
        """Parses the model's graph, and checks it against the rest of the model."""
        with naming(self.name):
            return _checked_graph(self.model)

    def _description(self) -> bytes:
        with naming(self.name):
            return self.blocks.bytes(self.header.get("executable"))


def read(path: str | os.PathLike[str]) -> Stored:
    return _stored(os.fspath(path), *read_file(path))


def from_bytes(content: bytes, name: str) -> Stored:
    return _stored(name, *read_bytes(content, name))


def _stored(name: str, version: int, header: Any, blocks: StoredBlocks) -> Stored:
    with naming(name):
        if version == 1:
            header = _from_format_1(header, blocks)
        return Stored(name, _model(header, blocks), header, blocks)


def save(path: str | os.PathLike[str], model: Model, executable: Executable[Any], values: Snapshot) -> None:
    pieces = _pieces(model, executable, values)
    with replacing(path) as partial_path, partial_path.open("wb") as file:
        file.writelines(pieces)


def to_bytes(model: Model, executable: Executable[Any], values: Snapshot) -> bytes:
    return b"".join(_pieces(model, executable, values))


def _pieces(model: Model, executable: Executable[Any], values: Snapshot) -> list[Any]:
    blocks, (arrays, persistent) = Blocks(), values
    numbers = {identity: number for number, identity in enumerate(arrays)}
    streams = {numbers[slot.identity]: slot.key for slot in (*model.slots, *model.updates) if isinstance(slot, Stream)}
    # A stream's position belongs to the process, so the file has a zero in its place.
    weights = [np.zeros((), STATE.dtype) if n in streams else array for n, array in enumerate(arrays.values())]
    header = {
        "graph": blocks.add(model.graph.text.encode()),
        "constants": {digest: blocks.add(array) for digest, array in model.graph.constants.items()},
        "weights": list(map(blocks.add, weights)),
        "reads": [numbers[slot.identity] for slot in model.slots],
        "updates": [numbers[slot.identity] for slot in model.updates],
        "written": list(model.written),
        "streams": [{"weight": number, "seed": key} for number, key in streams.items()],
        "single": model.single,
        "target": executable.target.name,
        "deterministic": getattr(executable.target, "deterministic", False),
    }
    description = describe(executable, persistent, blocks, folders=False)  # they are this machine's business
    header |= {"release": release(), "built_from": _fingerprint(header, model, description)}
    return pack(header | {"executable": blocks.add(description)}, blocks)


def _fingerprint(header: dict[str, Any], model: Model, description: bytes) -> int:
    """Machine code must not run on a model, or by a schedule, that another tool has since rewritten."""
    return zlib.crc32((json.dumps([header[key] for key in _MODEL_KEYS]) + model.graph.text).encode() + description)


def _from_format_1(header: Any, blocks: StoredBlocks) -> dict[str, Any]:
    """Such a program writes to no argument, and holds each random stream as a weight that only its name tells."""
    _check_keys(header, _FORMAT_1_KEYS)
    header = header | {"written": [], "streams": []}
    inputs = _checked_graph(_model(header, blocks)).inputs
    read = zip(reversed(header["reads"]), reversed(inputs), strict=False)
    updated = {number: (value.node.attrs["name"], value.type) for number, value in read if number in header["updates"]}
    streams = streams_among(dict(sorted(updated.items())))
    return header | {"streams": [{"weight": number, "seed": key} for number, key in streams.items()]}


def _check_keys(header: Any, kinds: dict[str, type]) -> None:
    for key, kind in kinds.items():
        if not isinstance(header, dict) or not isinstance(header.get(key), kind):
            raise Damage(f"its header has no {kind.__name__} {key!r}")


def _model(header: Any, blocks: StoredBlocks) -> Model:
    _check_keys(header, _MODEL_KEYS)
    if header["target"] not in ("cpu", "cuda"):
        raise Damage(f"there is no target {header['target']!r}")
    constants = {digest: blocks.array(entry) for digest, entry in header["constants"].items()}
    slots = [Slot(blocks.array(entry)) for entry in header["weights"]]
    if not _are_below(header["reads"] + header["updates"], len(slots)):
        raise Damage(f"it reads or updates a weight that is none of its {len(slots)}")
    for entry in header["streams"]:
        _put_stream(entry, slots, header["updates"])
    reads, updates = ([slots[number] for number in header[key]] for key in ("reads", "updates"))
    graph = FrozenGraph(blocks.bytes(header["graph"]).decode(errors="replace"), constants)
    return Model(graph, reads, updates, header["single"], tuple(header["written"]))


def _are_below(numbers: Sequence[Any], count: int) -> bool:
    return all(type(each) is int and 0 <= each < count for each in numbers)


def _put_stream(entry: Any, slots: list[Slot], updates: list[int]) -> None:
    match entry:
        case {"weight": number, "seed": key} if _are_below([number], len(slots)) and (key is None or type(key) is int):
            if type_of(np.asarray(slots[number].array)) != STATE or number not in updates:
                raise Damage(f"a random stream is not a {STATE} that the program updates")
            if isinstance(slots[number], Stream) or stream(key) in slots:
                raise Damage("two random streams have one weight or one seed")
            slots[number] = stream(key)
        case _:
            raise Damage(f"a random stream has no seed, or a weight that is none of its {len(slots)}")


def _checked_graph(model: Model) -> "Graph":
    from ...ir.parser import thaw  # it needs networkx, which a saved program does without

    try:
        graph = thaw(model.graph)
    except IRError as error:
        raise Damage(f"its graph is wrong in {error.message.removesuffix('.')}") from None
    arguments, first_update = len(graph.inputs) - len(model.slots), len(graph.outputs) - len(model.updates)
    stored = [type_of(np.asarray(slot.array)) for slot in (*model.slots, *model.updates)]
    wanted = [value.type for value in (*graph.inputs[arguments:], *graph.outputs[first_update:])]
    if min(arguments, first_update) < 0 or stored != wanted:
        raise Damage("its weights do not fit the last inputs and outputs of its graph")
    if any(value.node.attrs["weight"] for value in graph.inputs[:arguments]):
        raise Damage("its graph has a weight for which it holds no value")
    if not _are_below(model.written, arguments) or len(set(model.written)) < len(model.written):
        raise Damage(f"it writes twice to an argument, or to one that is none of its {arguments}")
    results = first_update - len(model.written)
    new_types = [value.type for value in graph.outputs[results:first_update]]
    if results < 0 or new_types != [graph.inputs[number].type for number in model.written]:
        raise Damage("the arguments that it writes to do not fit the outputs of its graph")
    if model.single and results != 1:
        raise Damage(f"it is said to have one result, but its graph has {results}")
    return graph
