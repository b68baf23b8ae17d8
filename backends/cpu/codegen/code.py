"""A kernel's source, and what the executor needs to know to launch it."""

from dataclasses import dataclass
from typing import NamedTuple

from .loop_writer import LoopWriter

SHARE_COST = 8000  # instructions that are worth handing to another thread


class Shares(NamedTuple):
    """How finely a kernel's tasks are worth dividing: at most, and at best if that gives each thread enough."""

    most: int
    best: int


@dataclass(frozen=True)
class Code:
    """`source` defines `kernel(args, begin, end, workspace)`, which runs those of its `tasks`.

    Tasks may run in any order. The kernel uses `workspace` bytes at that address, which is the thread's own.
    """

    style: str
    source: str
    buffers: list[int]
    sizes: list[int]
    tasks: int
    shares: Shares
    workspace: int


def finish(writer: LoopWriter, style: str, tasks: int, cost: int, best_shares: int | None = None) -> Code:
    """The run-time sizes come as one more buffer."""
    if writer.sizes:
        writer.prologue.append(f"sizes = i64_buffer(args, {len(writer.buffers) + 1})")
        writer.prologue += [f"{writer.size(size)} = first(load(sizes, {n}, 1))" for n, size in enumerate(writer.sizes)]
    source = writer.source(["args", "begin", "end", "workspace"])
    shares = Shares(cost // SHARE_COST, tasks if best_shares is None else best_shares)
    return Code(style, source, list(writer.buffers), writer.sizes, tasks, shares, writer.workspace)
