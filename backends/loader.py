"""Makes Programs of saved ones. Where the stored machine code cannot run, it compiles the stored model again."""

import copyreg
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..ir.errors import FileError, IRError
from .bundle import Bundle
from .formats import program_file
from .formats.program_file import StoredEntry
from .program import SAVERS, Program
from .runtime.executable import Target
from .runtime.state import State
from .targets import find_memory, find_target, missing_gpu

if TYPE_CHECKING:
    from ..ir.graph import Graph


def load(path: str | os.PathLike[str], target: str | None, device_id: int, entry: str | None) -> Program | Bundle:
    return _loaded(program_file.read(path, entry), target, device_id)


def pickled(compiled: Program | Bundle) -> tuple[Any, ...]:
    """A Program or a Bundle pickles as the bytes of its file."""
    entries = compiled if isinstance(compiled, Bundle) else {program_file.ONLY_ENTRY: compiled}
    return _unpickled, (program_file.to_bytes(entries), getattr(next(iter(entries.values())).memory, "number", 0))


def _unpickled(content: bytes, device_id: int) -> Program | Bundle:
    return _loaded(program_file.from_bytes(content, "A pickled program"), None, device_id)


copyreg.pickle(Program, pickled)
copyreg.pickle(Bundle, pickled)


def _save_object(path: str | os.PathLike[str], entries: Mapping[str, Program]) -> None:
    from .object_files import save  # it needs the compiler

    save(path, entries)


SAVERS[".o"] = _save_object


def _loaded(entries: dict[str, StoredEntry], wanted: str | None, device_id: int) -> Program | Bundle:
    programs: dict[str, Program] = {}
    has_warned = False
    for name, stored in entries.items():
        if isinstance(found := _as_stored(stored, wanted, device_id), Program):
            programs[name] = found
            continue
        target, reason = found
        graph, chosen = stored.graph(), find_target(target, None, device_id, stored.deterministic)
        if not has_warned:
            message = f"{stored.file} is compiled again for {chosen.memory}, because {reason}."
            warnings.warn(f"{message} Save it anew to skip this step.", stacklevel=4)
        programs[name], has_warned = _compiled_again(stored, graph, chosen), True
    for name, stored in entries.items():
        programs[name].state = State.starting_now(stored.model.updates)
    return Bundle(**programs) if len(programs) > 1 else programs.popitem()[1]


def _as_stored(stored: StoredEntry, wanted: str | None, device_id: int) -> Program | tuple[str, str]:
    """Returns the Program of the stored machine code, or else the target to compile for and the reason."""
    target = wanted or stored.target
    if target != stored.target:
        return target, f"it was built for the target {stored.target!r}"
    if target == "cuda" and not wanted and (missing := missing_gpu(device_id)):
        return "cpu", missing
    executable = None if stored.staleness else stored.executable(find_memory(target, device_id))
    if reason := executable.target.obstacle() if executable else stored.staleness:
        if target == "cuda" and not wanted and (missing := missing_gpu(device_id, reason)):
            return "cpu", missing
        return target, reason
    assert executable
    program = Program.of(stored.model, executable)
    program.preparation = stored.preparation(executable.persistent)
    return program


def _compiled_again(stored: StoredEntry, graph: "Graph", target: Target) -> Program:
    from .build import build  # only now is the compiler needed

    model = stored.model
    try:
        return build(graph, model.slots, model.updates, written=model.written, signature=model.signature, target=target)
    except IRError as error:
        raise FileError(stored.file, f"cannot be compiled: {error.message.removesuffix('.')}") from None
