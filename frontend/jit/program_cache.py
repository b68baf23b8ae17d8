"""Hands a function's traced graphs to the back end, each one once."""

import itertools
import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backends.build import build
from ...backends.formats.atomic import write_atomically
from ...backends.program import Program
from ...ir.errors import ArgumentError
from ...ir.graph import Graph
from ...ir.printer import to_file_text
from ...passes.pipeline import Observer
from ..context import Placement, settings
from ..tracing.trace import Traced

MOST_KEPT = 256  # signatures or graphs of one function; beyond that, the oldest is compiled again when it is needed


class Programs:
    """Those of one function. A new trace often gives a graph that is compiled already.

    Those that are `general` take their numbers and offsets as arguments on a GPU, where an operator meets many.
    """

    def __init__(self, function: Callable[..., Any], general: bool = False) -> None:
        self.function, self.general = function, general
        self._kept: dict[Hashable, Program] = {}

    def compiled(self, traced: Traced) -> Program:
        sources = [slot.identity for slot in traced.slots + traced.updates]
        target = Placement.gpu and replace(Placement.gpu, general=self.general)
        key = (target, str(traced.graph), len(traced.slots), tuple(traced.written), *sources)
        if (program := self._kept.get(key)) is not None:
            return program
        return remember(self._kept, key, build(*traced, observe=graph_saver(self.function), target=target))


def remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    """Of threads that made a value at once, all get the first one's. Calls of one Program lose no update."""
    value = cache.setdefault(key, value)
    for oldest in list(cache)[:-MOST_KEPT]:
        cache.pop(oldest, None)
    return value


def function_name(function: Callable[..., Any]) -> str:
    owner = getattr(function, "__self__", function)
    return getattr(owner, "__name__", type(owner).__name__)


def graph_saver(function: Callable[..., Any]) -> Observer | None:
    """If the context asks for it, writes each stage to a file such as `Net_0.05_fold_tiles.ir`."""
    if not settings["save_graphs"]:
        return None
    folder, name = Path(settings["save_graphs_path"]), re.sub(r"\W", "_", function_name(function))[:80]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"The save_graphs_path {str(folder)!r} cannot be a folder: {error.strerror}.") from None
    number = next(n for n in itertools.count() if not (folder / f"{name}_{n}.00_traced.ir").exists())
    stages = itertools.count()

    def save(stage: str, graph: Graph) -> None:
        text = to_file_text(graph, constants=True)
        write_atomically(folder / f"{name}_{number}.{next(stages):02}_{stage}.ir", text.encode())

    return save
