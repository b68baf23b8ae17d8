"""Keeps whole Executables in the disk cache, so that a graph which was compiled before skips the passes too."""

from collections.abc import Iterator
from typing import Any

from ...ir.errors import Origin
from ...ir.frozen import FrozenGraph
from ...ir.graph import Graph
from ..formats.container import Blocks, pack, read_bytes
from ..formats.executable import describe, restore
from ..runtime.buffers import HOST
from ..runtime.executable import Executable, Target
from . import disk

FEWEST_NODES = 64  # a smaller graph goes through the passes in about the time that this would take
MOST_CONSTANT_BYTES = 1 << 24


def key_for(graph: Graph, frozen: FrozenGraph, slots: tuple[int, ...], target: Target) -> str | None:
    """None for a graph that is not kept. Only the CPU's are: a GPU's Executable refers to its device.

    `slots` has their number, and then those of the inputs that are assigned to.
    """
    if target.name != "cpu" or len(graph) < FEWEST_NODES:
        return None
    return disk.key_for(f"{slots} {list(_origins(graph))}\n{frozen.text}", target)


def recall(key: str) -> Executable[Any] | None:
    if not (content := disk.read(key)):
        return None
    _, entry, blocks = read_bytes(content, "An entry of the kernel cache")
    return restore(blocks.bytes(entry), blocks, "cpu", HOST)


def keep(key: str, executable: Executable[Any]) -> None:
    if sum(each.nbytes for each in executable.graph.constants.values()) <= MOST_CONSTANT_BYTES:
        blocks = Blocks()
        entry = blocks.add(describe(executable, blocks, folders=True))
        disk.write(key, b"".join(pack(entry, blocks)))


def _origins(graph: Graph) -> Iterator[Origin]:
    """The text has only the last part of a file's path."""
    for node in graph:
        yield node.origin
        for body in node.bodies():
            yield from _origins(body)
