"""Makes a Program of a saved one. Where the stored machine code cannot run, it compiles the stored model again."""

import copyreg
import os
import warnings
from typing import Any

from ..ir.errors import FileError, IRError
from .formats import program_file
from .formats.program_file import Stored
from .program import Program
from .targets import find_memory, find_target, missing_gpu


def load(path: str | os.PathLike[str], target: str | None, device_id: int) -> Program:
    return _program(program_file.read(path), target, device_id)


def pickled(program: Program) -> tuple[Any, ...]:
    """A Program pickles as the bytes of its file."""
    content = program_file.to_bytes(program.model, program.executable, program.snapshot())
    return _unpickled, (content, getattr(program.memory, "number", 0))


def _unpickled(content: bytes, device_id: int) -> Program:
    return _program(program_file.from_bytes(content, "A pickled program"), None, device_id)


copyreg.pickle(Program, pickled)


def _program(stored: Stored, wanted: str | None, device_id: int) -> Program:
    model, target = stored.model, wanted or stored.target
    if target != stored.target:
        reason = f"it was built for the target {stored.target!r}"
    elif target == "cuda" and not wanted and (missing := missing_gpu(device_id)):
        target, reason = "cpu", f"it {missing}"
    elif not (reason := stored.staleness()):
        executable = stored.executable(find_memory(target, device_id))
        if not (reason := executable.target.obstacle()):
            return Program.of(model, executable)
    graph, chosen = stored.graph(), find_target(target, None, device_id, stored.deterministic)
    message = f"{stored.name} is compiled again for {chosen.memory}, because {reason}. Save it anew to skip this step."
    warnings.warn(message, stacklevel=4)
    from .build import build  # only now is the compiler needed

    try:
        return build(graph, model.slots, model.updates, written=model.written, single=model.single, target=chosen)
    except IRError as error:
        raise FileError(stored.name, f"cannot be compiled: {error.message.removesuffix('.')}") from None
