"""What a picture is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..graph import Node, Value

ENDS = ("inlet", "outlet")


class Wire(NamedTuple):
    """Stands for all values that go from one child of a box to the same others. `is_back` marks a loop's back edge."""

    source: int
    targets: tuple[int, ...]
    is_back: bool = False


@dataclass(eq=False, slots=True)
class Box:
    """`kind` is one of these, or the kind of a primitive in lower case:

    cell, operator   what the user called
    range            neighbours in a group that would otherwise be too long to take in
    kernel, prepare  a node of `fused` or `prepare`
    control, arm     a branch or a loop, and one side of a branch
    port, test       where a value enters or leaves a graph or a body, and where one decides
    inlet, outlet    a point on its parent's border, one for each wire that enters or leaves that, in their order
    """

    kind: str
    title: str = ""
    subtitle: str = ""
    reads: Sequence[Value] = ()
    gives: Sequence[Value] = ()
    node: Node | None = None
    scope: str = ""
    weights: Sequence[Value] = ()  # the Parameters that it reads, also by way of `prepare`
    children: list[Box] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    returns_to: Box | None = None  # the port at which the next step of a loop gets its value

    def walk(self) -> Iterator[Box]:
        yield self
        for child in self.children:
            yield from child.walk()


def types_of(values: Sequence[Value]) -> str:
    shown = [str(value.type) for value in values[:2]]
    return ", ".join([*shown, "…"] if len(values) > 2 else shown)
