"""Programs as `.cellc` files. docs/programs.md has the format.

The models are what every later release must read. The executable beside each is for this release alone.
"""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ...ir.errors import FileError, IRError
from ...ir.frozen import FrozenGraph
from ..cache.disk import release
from ..runtime.buffers import Memory
from ..runtime.executable import Executable, Model
from ..runtime.random import STATE, Stream, stream, streams_among
from ..runtime.recipes import EntryWeights, Preparation, Recipe
from ..runtime.signature import Signature
from ..runtime.slots import Slot
from ..runtime.turns import Access, in_turn
from .atomic import replacing
from .container import Blocks, StoredBlocks, pack, read_bytes, read_file
from .executable import describe, restore
from .reading import Damage, naming
from .weights import WeightWriter, read_weight

if TYPE_CHECKING:
    from ...ir.graph import Graph

ONLY_ENTRY = "main"  # the name of a Program that is saved by itself

# The keys that describe a model, each with the type of its value.
_FILE_KEYS = {"weights": list, "streams": list, "entries": list}
_ENTRY_KEYS = {
    **{"name": str, "graph": dict, "constants": dict, "reads": list, "updates": list, "written": list},
    **{"signature": dict, "target": str, "deterministic": bool},
}


class SavedProgram(Protocol):
    """What is saved of a Program."""

    @property
    def model(self) -> Model: ...

    @property
    def executable(self) -> Executable[Any]: ...


class StoredEntry(NamedTuple):
    """One entry of a file. `file` is for messages, and `staleness` says why the executable must not be used, if so."""

    file: str
    model: Model
    staleness: str
    entry: dict[str, Any]
    blocks: StoredBlocks

    @property
    def target(self) -> str:
        return self.entry["target"]

    @property
    def deterministic(self) -> bool:
        return self.entry["deterministic"]

    def executable(self, memory: Memory) -> Executable[Any]:
        """Only for an entry that is not stale."""
        return restore(self.blocks.bytes(self.entry["executable"]), self.blocks, self.target, memory)

    def preparation(self, recipe: Recipe) -> Preparation:
        """For the recipe of its executable. It has the arrays that the file holds."""
        preparation = recipe.preparation_for(self.model.state)
        for number, block in self.entry["prepared"]:
            preparation.values[number].array = self.blocks.array(block)
        return preparation

    def graph(self) -> "Graph":
        """Parses the model's graph, and checks it against the rest of the model."""
        with naming(self.file):
            return _checked_graph(self.model)


def read(path: str | os.PathLike[str], entry: str | None = None) -> dict[str, StoredEntry]:
    """Returns the file's entries by their names: all, or the one that is named."""
    entries = _stored(os.fspath(path), *read_file(path))
    if entry is not None and entry not in entries:
        raise FileError(path, f"has no entry {entry!r}", f"It has {', '.join(entries)}.")
    return entries if entry is None else {entry: entries[entry]}


def from_bytes(content: bytes, file: str) -> dict[str, StoredEntry]:
    return _stored(file, *read_bytes(content, file))


def save(path: str | os.PathLike[str], entries: Mapping[str, SavedProgram]) -> None:
    pieces = _pieces(entries)
    with replacing(path) as partial_path, partial_path.open("wb") as file:
        file.writelines(pieces)


def to_bytes(entries: Mapping[str, SavedProgram]) -> bytes:
    return b"".join(_pieces(entries))


def _pieces(entries: Mapping[str, SavedProgram]) -> list[Any]:
    programs, blocks = list(entries.values()), Blocks()
    slots, snapshots = snapshot(programs)
    writer, numbers = WeightWriter(snapshots, blocks), {identity: number for number, identity in enumerate(slots)}
    header: dict[str, Any] = {
        "weights": list(map(writer.weight, slots.values())),
        "streams": [{"weight": numbers[n], "seed": slot.key} for n, slot in slots.items() if isinstance(slot, Stream)],
        "entries": [],
        "release": release(),
    }
    for (name, program), own in zip(entries.items(), snapshots, strict=True):
        entry = {"name": name} | _entry(program, numbers, blocks) | {"prepared": writer.prepared(own.preparation)}
        description = describe(program.executable, blocks, folders=False)  # they are this machine's business
        built_from = _fingerprint(header, entry, program.model, description)
        header["entries"].append(entry | {"built_from": built_from, "executable": blocks.add(description)})
    return pack(header, blocks)


def snapshot(programs: Sequence[SavedProgram]) -> tuple[dict[int, Slot], list[EntryWeights]]:
    """Returns a copy of each slot by its identity, which later updates leave alone, and each program's weights."""
    identities = frozenset(slot.identity for program in programs for slot in program.model.state)
    return in_turn(Access(identities), _snapshot, programs)


def _snapshot(programs: Sequence[SavedProgram]) -> tuple[dict[int, Slot], list[EntryWeights]]:
    slots = {slot.identity: slot for program in programs for slot in program.model.state}
    copies, snapshots = {key: slot if slot.volatile else slot.copy() for key, slot in slots.items()}, []
    for program in programs:
        state, executable = program.model.state, program.executable
        executable.check_state(state)
        preparation = executable.persistent.preparation_for(state)
        snapshots.append(EntryWeights(executable.persistent, [copies[slot.identity] for slot in state], preparation))
    return copies, snapshots


def _entry(program: SavedProgram, numbers: Mapping[int, int], blocks: Blocks) -> dict[str, Any]:
    model, target = program.model, program.executable.target
    return {
        "graph": blocks.add(model.graph.text.encode()),
        "constants": {digest: blocks.add(array) for digest, array in model.graph.constants.items()},
        "reads": [numbers[slot.identity] for slot in model.slots],
        "updates": [numbers[slot.identity] for slot in model.updates],
        "written": list(model.written),
        "signature": model.signature.to_json(),
        "target": target.name,
        "deterministic": getattr(target, "deterministic", False),
    }


def _fingerprint(header: dict[str, Any], entry: dict[str, Any], model: Model, description: bytes) -> int:
    """Machine code must not run on a model, or by a schedule, that another tool has since rewritten."""
    facts = [header["weights"], header["streams"], entry.get("prepared"), *(entry[key] for key in _ENTRY_KEYS)]
    return zlib.crc32((json.dumps(facts) + model.graph.text).encode() + description)


def _stored(file: str, version: int, header: Any, blocks: StoredBlocks) -> dict[str, StoredEntry]:
    with naming(file):
        if version < 2:
            header = _from_format_1(header, blocks)
        if version < 3:
            header = _from_format_2(header, blocks)
        models = _models(header, blocks)
        return {
            entry["name"]: StoredEntry(file, model, _staleness(header, entry, model, blocks), entry, blocks)
            for entry, model in zip(header["entries"], models, strict=True)
        }


def _staleness(header: dict[str, Any], entry: dict[str, Any], model: Model, blocks: StoredBlocks) -> str:
    if header.get("release") != release():
        return "another release of cellc, or of Python, built it"
    if entry.get("built_from") != _fingerprint(header, entry, model, blocks.bytes(entry.get("executable"))):
        return "it was changed after it was built"
    return ""


def _from_format_1(header: Any, blocks: StoredBlocks) -> dict[str, Any]:
    """Such a program writes to no argument, and holds each random stream as a weight that only its name tells."""
    _check_keys(header, {"weights": list})
    header = header | {"written": [], "streams": []}
    inputs = _checked_graph(*_models(_from_format_2(header, blocks), blocks)).inputs
    read = zip(reversed(header["reads"]), reversed(inputs), strict=False)
    updated = {number: (value.node.attrs["name"], value.type) for number, value in read if number in header["updates"]}
    streams = streams_among(dict(sorted(updated.items())))
    return header | {"streams": [{"weight": number, "seed": key} for number, key in streams.items()]}


def _from_format_2(header: Any, blocks: StoredBlocks) -> dict[str, Any]:
    """Its header is also its one entry. That takes its graph's arguments, and returns a tuple or a `single` array."""
    from ...ir.printer import input_names

    def with_entry(signature: Signature) -> dict[str, Any]:
        return header | {"entries": [header | {"name": ONLY_ENTRY, "signature": signature.to_json()}]}

    _check_keys(header, {"weights": list, "single": bool})
    (model,) = _models(with_entry(Signature({}, None)), blocks)
    graph = _parsed(model)
    names = list(input_names(graph).values())[: len(graph.inputs) - len(model.slots)]
    results = len(graph.outputs) - len(model.updates) - len(model.written)
    return with_entry(Signature.flat(names, results, header["single"]))


def _check_keys(header: Any, kinds: dict[str, type]) -> None:
    for key, kind in kinds.items():
        if not isinstance(header, dict) or not isinstance(header.get(key), kind):
            raise Damage(f"its header has no {kind.__name__} {key!r}")


def _models(header: Any, blocks: StoredBlocks) -> list[Model]:
    _check_keys(header, _FILE_KEYS)
    entries, slots = header["entries"], [read_weight(each, blocks) for each in header["weights"]]
    for entry in entries:
        _check_keys(entry, _ENTRY_KEYS)
        if not _are_below(entry["reads"] + entry["updates"], len(slots)):
            raise Damage(f"it reads or updates a weight that is none of its {len(slots)}")
    if not entries or len({entry["name"] for entry in entries}) < len(entries):
        raise Damage("it has no entry, or two of one name")
    if len({entry["target"] for entry in entries}) > 1:
        raise Damage("its entries have different targets")
    updates = [number for entry in entries for number in entry["updates"]]
    for each in header["streams"]:
        _put_stream(each, slots, updates)
    return [_model(entry, slots, blocks) for entry in entries]


def _model(entry: dict[str, Any], slots: Sequence[Slot], blocks: StoredBlocks) -> Model:
    if entry["target"] not in ("cpu", "cuda"):
        raise Damage(f"there is no target {entry['target']!r}")
    constants = {digest: blocks.array(each) for digest, each in entry["constants"].items()}
    reads, updates = ([slots[number] for number in entry[key]] for key in ("reads", "updates"))
    graph = FrozenGraph(blocks.bytes(entry["graph"]).decode(errors="replace"), constants)
    try:
        signature = Signature.from_json(entry["signature"])
    except ValueError as error:
        raise Damage(f"its signature is wrong: {error}") from None
    return Model(graph, reads, updates, signature, tuple(entry["written"]))


def _are_below(numbers: Sequence[Any], count: int) -> bool:
    return all(type(each) is int and 0 <= each < count for each in numbers)


def _put_stream(entry: Any, slots: list[Slot], updates: list[int]) -> None:
    match entry:
        case {"weight": number, "seed": key} if _are_below([number], len(slots)) and (key is None or type(key) is int):
            if slots[number].type != STATE or number not in updates:
                raise Damage(f"a random stream is not a {STATE} that the program updates")
            if isinstance(slots[number], Stream) or stream(key) in slots:
                raise Damage("two random streams have one weight or one seed")
            slots[number] = stream(key)
        case _:
            raise Damage(f"a random stream has no seed, or a weight that is none of its {len(slots)}")


def _parsed(model: Model) -> "Graph":
    from ...ir.parser import thaw  # it needs networkx, which a saved program does without

    try:
        return thaw(model.graph)
    except IRError as error:
        raise Damage(f"its graph is wrong in {error.message.removesuffix('.')}") from None


def _checked_graph(model: Model) -> "Graph":
    graph = _parsed(model)
    arguments, first_update = len(graph.inputs) - len(model.slots), len(graph.outputs) - len(model.updates)
    stored = [slot.type for slot in (*model.slots, *model.updates)]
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
    if (counts := model.signature.counts) != (arguments, results):
        raise Damage(f"it is said to have {counts} arguments and results, but its graph has {arguments, results}")
    return graph
