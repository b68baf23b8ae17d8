"""A kernel's source, and what the executor needs to know to launch it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    """It defines `kernel(*buffers, *numbers, *sizes)`. One that `checks` has a fault record after its buffers."""

    style: str
    source: str
    buffers: list[int]
    numbers: list[int]
    sizes: list[int]
    checks: bool
    blocks: int
    threads: int
    shared_bytes: int
