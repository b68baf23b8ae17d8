"""Joins boxes by the values that they give and read. A wire never crosses a border: it goes on from an inlet."""

from collections import defaultdict
from collections.abc import Sequence

from ..graph import Value
from .boxes import Box, Wire, types_of

_Bundles = Sequence[Sequence[Value]]


def connect(box: Box, entering: _Bundles = (), leaving: _Bundles = ()) -> None:
    """Gives a box, and all within it, their inlets, outlets and wires."""
    box.subtitle = box.subtitle or types_of([value for values in leaving for value in values])
    inlets, outlets = [Box("inlet", gives=each) for each in entering], [Box("outlet", reads=each) for each in leaving]
    children = box.children = [*inlets, *box.children, *outlets]
    readers = defaultdict[Value, dict[int, None]](dict)
    for number, child in enumerate(children):
        for value in child.reads:
            readers[value][number] = None
    bundles = defaultdict[Wire, list[Value]](list)
    for number, child in enumerate(children):
        for value in filter(readers.__contains__, child.gives):
            bundles[Wire(number, tuple(readers[value]))].append(value)
    arriving, departing = defaultdict[int, list](list), defaultdict[int, list](list)
    for wire, values in bundles.items():
        departing[wire.source].append(values)
        for target in wire.targets:
            arriving[target].append(values)
    box.wires = list(bundles)
    for number, child in enumerate(children):
        if child.returns_to:
            box.wires.append(Wire(number, (children.index(child.returns_to),), is_back=True))
        if child.children:
            connect(child, arriving[number], departing[number])
