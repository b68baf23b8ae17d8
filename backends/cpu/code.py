"""A kernel's source, and what the executor needs to know to launch it."""

from dataclasses import dataclass
from typing import NamedTuple

from ..writer import Writer

SHARE_COST = 8000  # instructions that are worth handing to another thread
SHARES_PER_THREAD = 16  # enough for a fast thread to make up for a slow one


class Shares(NamedTuple):
    """How finely a kernel's tasks are worth dividing."""

    most: int
    per_thread: int


@dataclass(frozen=True)
class Code:
    """`source` defines `kernel(args, begin, end)`, which runs those of its `tasks`, in any order with the others."""

    style: str
    source: str
    buffers: list[int]
    sizes: list[int]
    tasks: int
    shares: Shares


def finish(writer: Writer, style: str, tasks: int, cost: int, per_thread: int = SHARES_PER_THREAD) -> Code:
    """The run-time sizes come as one more buffer."""
    if writer.sizes:
        writer.prologue.append(f"sizes = i64_buffer(args, {len(writer.buffers) + 1})")
        writer.prologue += [f"{writer.size(size)} = first(load(sizes, {n}, 1))" for n, size in enumerate(writer.sizes)]
    source = writer.source(["args", "begin", "end"])
    return Code(style, source, list(writer.buffers), writer.sizes, tasks, Shares(cost // SHARE_COST, per_thread))
