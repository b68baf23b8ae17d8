"""`SummaryRecord`, which writes one line of JSON for each value."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....ir.errors import ArgumentError
from ...distributed.job import World
from ...ops.arguments import as_int, one_of
from ...origins import blaming
from ...tensor import Tensor
from . import operators

_PLUGINS = ("scalar", "tensor", "image", "histogram")


class SummaryRecord:
    """A scalar's line has its "value". That of a tensor, an image or a histogram has its "mean", "min" and "max".

    The options after `file_suffix` have no effect.
    """

    def __init__(
        self,
        log_dir: Any,
        file_prefix: str = "events",
        file_suffix: str = "_MS",
        num_process: int = 32,
        network: Any = None,
        max_file_size: int | None = None,
        raise_exception: bool = False,
        export_options: Any = None,
    ) -> None:
        writer = f"rank{World.rank}.{os.getpid()}" if World.size > 1 else os.getpid()  # hosts may share the folder
        name = f"{file_prefix}.summary.{int(time.time())}.{writer}{file_suffix}.jsonl"
        if Path(name).name != name:
            with blaming("SummaryRecord"):
                raise ArgumentError(f"needs a prefix and a suffix without a folder in them, but got {name!r}.")
        self._path, self._mode, self._is_closed = Path(log_dir, name).absolute(), "train", False
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._pending: list[tuple[tuple[str, str], list[float]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *err: Any) -> None:
        self.close()

    @property
    def log_dir(self) -> str:
        """As in MindSpore, it is the path of the file."""
        return str(self._path)

    def set_mode(self, mode: str) -> None:
        with blaming("SummaryRecord.set_mode"):
            self._mode = one_of(mode, ("train", "eval"), "mode")

    def add_value(self, plugin: str, name: str, value: Any) -> None:
        with blaming("SummaryRecord.add_value"):
            plugin = one_of(plugin, _PLUGINS, "plugin")
            found = operators.statistics(plugin, name, Tensor(np.asarray(value, np.float64)))
        self._pending.append(((plugin, name), found.tolist()))

    def record(self, step: Any, train_network: Any = None, plugin_filter: Callable[[str], bool] | None = None) -> bool:
        """Writes what was added, and what the summary operators were given, since the last call."""
        with blaming("SummaryRecord.record"):
            if self._is_closed:
                raise ArgumentError("cannot write to a record that is closed.")
            shared, lines = {"step": as_int(step, "step"), "mode": self._mode, "time": time.time()}, []
        for (plugin, name), (mean, least, most) in [*self._pending, *operators.take_new().items()]:
            numbers = {"value": mean} if plugin == "scalar" else {"mean": mean, "min": least, "max": most}
            if plugin_filter is None or plugin_filter(plugin):
                lines.append(json.dumps(shared | {"plugin": plugin, "name": name} | numbers) + "\n")
        with self._path.open("a", encoding="utf-8") as file:
            file.write("".join(lines))
        self._pending.clear()
        return True

    def flush(self) -> None:
        """`record` has written everything already."""

    def close(self) -> None:
        self._is_closed = True
