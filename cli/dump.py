"""`cellc dump`."""

import inspect
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..backends.build import write_kernels
from ..backends.cpu.target import host
from ..frontend.cell import Cell
from ..frontend.compile import trace_whole
from ..frontend.signature import construct_of
from ..ir.errors import CellcError, IRError
from ..ir.graph import Graph
from ..ir.parser import parse
from ..ir.printer import to_file_text
from ..ir.types import parse_type
from ..passes.pipeline import pipeline, run_passes
from .main import UsageError
from .run import run_script


def main(options: Namespace) -> None:
    passes = pipeline(host().panel_width)
    stages = ["traced", *passes]
    wanted = (options.after or stages[-1]).lower().replace("-", "_")
    if wanted not in (*stages, "all"):
        raise UsageError(f"there is no stage {options.after!r}. The stages are {', '.join(stages)}.")

    def show(stage: str, graph: Graph) -> None:
        if wanted in (stage, "all") and not options.kernels:
            print(f"# {stage}\n{to_file_text(graph)}", end="\n" * (wanted == "all"))

    graph = _load(options.model, options.input)
    run_passes(graph, passes, show)
    for kernel, _, _ in write_kernels(graph, host()) if options.kernels else ():
        print(f"# {kernel.name}\n{kernel.source}")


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
