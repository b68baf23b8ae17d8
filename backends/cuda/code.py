"""A kernel's source, and what the executor needs to know to launch it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    """`source` defines `kernel(*buffers, *numbers)`. One that `checks` takes a fault record after its buffers."""

    style: str
    source: str
    buffers: list[int]
    numbers: list[int]
    checks: bool
    blocks: int
    threads: int
    shared_bytes: int
