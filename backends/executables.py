"""Keeps whole Executables in the disk cache, so that a graph which was compiled before skips the passes too."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any

from ..ir.errors import Origin
from ..ir.frozen import FrozenGraph
from ..ir.graph import Graph
from . import cache
from .steps import Executable, Target

FEWEST_NODES = 64  # a smaller graph goes through the passes in about the time that this would take
MOST_CONSTANT_BYTES = 1 << 24


def remembered(
    graph: Graph, frozen: FrozenGraph, slots: int, target: Target, make: Callable[[], Executable[Any]]
) -> Executable[Any]:
    """For the CPU alone: a GPU's Executable refers to its device."""
    if target.name != "cpu" or len(graph) < FEWEST_NODES:
        return make()
    key = cache.key_for(f"{slots} {list(_origins(graph))}\n{frozen.text}", target)
    if content := cache.read(key):
        return pickle.loads(content)  # the cache holds machine code, so it is trusted already
    executable = make()
    if sum(each.nbytes for each in executable.graph.constants.values()) <= MOST_CONSTANT_BYTES:
        cache.write(key, pickle.dumps(executable))
    return executable


def _origins(graph: Graph) -> Iterator[Origin]:
    """The text has only the last part of a file's path."""
    for node in graph:
        yield node.origin
        for body in node.bodies():
            yield from _origins(body)
