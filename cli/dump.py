"""`cellc dump`."""

import inspect
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..backends.build import passes_for, write_kernels
from ..frontend.cell import Cell
from ..frontend.compile import find_target, trace_whole
from ..frontend.signature import construct_of
from ..ir.errors import CellcError, IRError
from ..ir.graph import Graph
from ..ir.parser import parse
from ..ir.printer import to_file_text
from ..ir.types import parse_type
from ..passes.pipeline import run_passes
from .main import UsageError
from .run import run_script


def main(options: Namespace) -> None:
    if options.ptx and options.target != "cuda":
        raise UsageError("--ptx needs --target cuda.")
    try:
        target = find_target(options.target, options.arch)
    except CellcError as error:
        raise UsageError(error) from None
    passes = passes_for(target)
    stages = ["traced", *passes]
    wanted = (options.after or stages[-1]).lower().replace("-", "_")
    if wanted not in (*stages, "all"):
        raise UsageError(f"there is no stage {options.after!r}. The stages are {', '.join(stages)}.")
    shown = "ptx" if options.ptx else "source" if options.kernels else ""

    def show(stage: str, graph: Graph) -> None:
        if wanted in (stage, "all") and not shown:
            print(f"# {stage}\n{to_file_text(graph)}", end="\n" * (wanted == "all"))

    graph = _load(options.model, options.input)
    run_passes(graph, passes, show)
    if shown or (options.target == "cuda" and wanted in (stages[-1], "all")):
        for kernel, _, _ in write_kernels(graph, target):
            print(f"{'//' if options.ptx else '#'} {kernel}" + (f"\n{getattr(kernel, shown)}" if shown else ""))


def _load(model: str, inputs: list[str]) -> Graph:
    path, _, name = model.rpartition(":") if ".py:" in model.lower() else (model, "", "")
    if path.lower().endswith(".py"):
        return _trace(_find(path, name), inputs)
    if inputs:
        raise UsageError("--input does not apply to an IR file, which states its own inputs.")
    try:
        return parse(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, IRError) as error:
        raise UsageError(f"{path}: {error.strerror if isinstance(error, OSError) else error}") from None


def _is_cell_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Cell)


def _find(path: str, name: str) -> Any:
    names = run_script(path, Path(path).stem, [])
    if not callable(found := names.get(name)):
        own = [key for key, value in names.items() if _is_cell_class(value) and value.__module__ == names["__name__"]]
        choices = ", ".join(own + [key for key, value in names.items() if isinstance(value, Cell)]) or "none"
        problem = f"{path} has no Cell or function {name!r}" if name else f"write {path}:NAME"
        raise UsageError(f"{problem}. Its Cells: {choices}.")
    if not _is_cell_class(found):
        return found
    _check_call(found, 0, f"{name} needs arguments, so make an instance in {path} and name that")
    return found()


def _trace(function: Any, inputs: list[str]) -> Graph:
    try:
        for text in inputs:
            _ = parse_type(text).shape
    except CellcError as error:
        raise UsageError(error) from None
    _check_call(construct_of(function), len(inputs), "give one --input for each of the model's arguments")
    return trace_whole(function, inputs)[0].graph


def _check_call(function: Any, count: int, advice: str) -> None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise UsageError(f"{advice}: {error}.") from None
