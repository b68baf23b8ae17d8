"""Saves Programs as an object file for C, after compiling again those whose code would not serve there."""

import os
from collections.abc import Mapping, Set
from typing import cast

from ..ir.errors import UnsupportedError
from ..ir.parser import thaw
from .build import build
from .cpu.standalone.features import standalone_target
from .cpu.standalone.writer import header_path, write
from .cpu.target import Target as CpuTarget
from .formats.program_file import snapshot
from .program import Program
from .runtime.executable import Target
from .runtime.transfers import Start


def check_request(path: str | os.PathLike[str], target: str | None) -> None:
    """Refuses what it can before anything is compiled."""
    _check_kind(target or "cpu")
    header_path(path)


def _check_kind(target: str) -> None:
    if target != "cpu":
        hint = "Compile for the target 'cpu', or save a .cellc file."
        raise UnsupportedError("An object file holds code for the CPU, not for CUDA.", hint)


def object_target(target: Target) -> CpuTarget:
    """What to compile for, so that saving need not compile again."""
    _check_kind(target.name)
    return standalone_target(cast(CpuTarget, target))


def save(path: str | os.PathLike[str], entries: Mapping[str, Program]) -> None:
    for action, _ in (step for program in entries.values() for step in program.executable.steps):
        if isinstance(action, Start):
            message = "communicates between ranks, which an object file cannot do."
            raise UnsupportedError(message, "Save a .cellc file.").at(action.origin)
    targets = {object_target(program.executable.target) for program in entries.values()}
    if len(targets) > 1:
        archs = " and ".join(sorted(each.arch for each in targets))
        raise UnsupportedError(f"An object file is for one kind of CPU, but the entries are for {archs}.")
    header_path(path)
    target, updated = targets.pop(), {slot.identity for each in entries.values() for slot in each.model.updates}
    programs = [_suited(program, target, updated) for program in entries.values()]
    slots, weights = snapshot(programs)
    parts = [(program.model, program.executable, own) for program, own in zip(programs, weights, strict=True)]
    write(path, dict(zip(entries, parts, strict=True)), [slots[identity] for identity in updated], target)


def _suited(program: Program, target: CpuTarget, updated: Set[int]) -> Program:
    """An object file cannot pack a weight anew, so what another entry updates must be read as it lies."""
    model, executable = program.model, program.executable
    sources = {model.state[number].identity for number in executable.persistent.sources}
    if executable.target == target and updated.isdisjoint(sources):
        return program
    graph = thaw(model.graph)
    for value, slot in zip(graph.inputs[len(graph.inputs) - len(model.slots) :], model.slots, strict=True):
        if slot.identity in updated & sources:
            graph.set_attrs(value.node, weight=False)
    return build(graph, model.slots, model.updates, model.written, signature=model.signature, target=target)
