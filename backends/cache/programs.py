"""Keeps whole Executables in the disk cache, so that a graph which was compiled before skips the passes too."""

import pickle
from collections.abc import Iterator
from typing import Any

from ...ir.errors import Origin
from ...ir.frozen import FrozenGraph
from ...ir.graph import Graph
from ..runtime.executable import Executable, Target
from . import disk

FEWEST_NODES = 64  # a smaller graph goes through the passes in about the time that this would take
MOST_CONSTANT_BYTES = 1 << 24


def key_for(graph: Graph, frozen: FrozenGraph, slots: int, target: Target) -> str | None:
    """None for a graph that is not kept. Only the CPU's are: a GPU's Executable refers to its device."""
    if target.name != "cpu" or len(graph) < FEWEST_NODES:
        return None
    return disk.key_for(f"{slots} {list(_origins(graph))}\n{frozen.text}", target)


def recall(key: str) -> Executable[Any] | None:
    content = disk.read(key)
    return pickle.loads(content) if content else None  # the cache holds machine code, so it is trusted already


def keep(key: str, executable: Executable[Any]) -> None:
    if sum(each.nbytes for each in executable.graph.constants.values()) <= MOST_CONSTANT_BYTES:
        disk.write(key, pickle.dumps(executable))


def _origins(graph: Graph) -> Iterator[Origin]:
    """The text has only the last part of a file's path."""
    for node in graph:
        yield node.origin
        for body in node.bodies():
            yield from _origins(body)
