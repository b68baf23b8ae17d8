"""Puts what `cellc check` has found into words."""

import linecache
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...ir.errors import Origin
from ...ir.graph import INPUT, Graph, Node
from ...ir.primitives import COND, CONST, regions
from ...ir.types import BITS, TensorType
from ..explain import mention
from ..terminal import counted
from .differences import Difference
from .nonfinite import Beginning
from .walk import Frame, Item


class Wording:
    """`roles` says what each input is, and `calls` how often each Cell has returned in all."""

    def __init__(self, graph: Graph, roles: Mapping[Node, str], calls: Mapping[str, int]) -> None:
        self.roles, self.calls = roles, calls
        # Only an origin that was traced in this process has its function, and a path by which to find its line.
        origins = (node.origin for region in regions(graph) for node in region)
        self.sources = {origin.place: origin for origin in origins if origin.function}

    def is_deliberate(self, beginning: Beginning) -> bool:
        """An infinity that the model's own code spells out is a mask or a bound."""
        is_constant = beginning.node.prim is CONST or self.roles.get(beginning.node) == "constant"
        return is_constant and not np.isnan(beginning.number)

    def fault(self, beginning: Beginning) -> Beginning:
        """For a NaN, that is the infinity from which it came, unless that is a mask."""
        return beginning.cause if beginning.cause and not self.is_deliberate(beginning.cause) else beginning

    def fault_serial(self, beginning: Beginning) -> int:
        return self.fault(beginning).serial

    def story(self, beginning: Beginning) -> list[str]:
        lines = list(self._paragraph("It begins", fault := self.fault(beginning)))
        if fault is not beginning:
            lines += self._paragraph("It becomes NaN", beginning)
        elif beginning.cause:
            lines += [f"That comes from {self.summary(beginning.cause)}", *self._line(beginning.cause.node.origin)]
        return lines

    def summary(self, beginning: Beginning) -> str:
        return f"{beginning.number} in {self._subject(beginning)}"

    def difference(self, difference: Difference) -> list[str]:
        _, position, got, wanted = difference.mismatch
        lines = [f"{difference.culprit[0].upper()}{difference.culprit[1:]}: {got!s}{_at(position)}, for {wanted!s}."]
        lead = "It begins in" if len(difference.origins) == 1 else "It begins in one of these:"
        for origin in difference.origins:
            lines += [f"{lead} {mention(origin)}", *self._line(origin)]
            lead = " " * len(lead)
        return [*lines, *_turns(difference.path)]

    def _paragraph(self, lead: str, beginning: Beginning) -> Iterator[str]:
        node, size = beginning.node, int(np.prod(beginning.shape))
        yield f"{lead} in {self._subject(beginning)}"
        yield from self._line(node.origin)
        yield from _turns(beginning.path)
        type = TensorType(node.results[0].dtype, beginning.shape)
        extent = f"{beginning.number} in {beginning.elements:,} of the {counted(size, 'element')} of {type}"
        verb = "it has" if beginning.is_given else f"{node.prim} gives"
        if size > 1:
            yield f"    {verb} {extent}, first{_at(beginning.first)}"
        elif not beginning.operands:
            yield f"    {verb} {beginning.number}"
        if beginning.operands:
            yield f"    {node.prim}({', '.join(map(str, beginning.operands))}) = {beginning.number}"

    def _subject(self, beginning: Beginning) -> str:
        node = beginning.node
        if node.prim is INPUT:
            return f"the {self.roles[node]} {node.attrs['name']}"
        subject = mention(node.origin) or node.prim.name
        if node.prim is CONST:
            return f"a constant of {subject}"
        total = self.calls.get(node.origin.scope, 0)
        return f"{subject}, call {beginning.calls + 1} of {total}" if beginning.calls < total > 1 else subject

    def _line(self, origin: Origin) -> list[str]:
        source = self.sources.get(origin.place)
        text = linecache.getline(source.file, source.line).strip() if source else ""
        return [f"    {text}"] if text else []


def contents(item: Item) -> str:
    """Says what is wrong with an output."""
    array, size = item.array, counted(item.array.size, "element")
    if item.shadow is not None and array.dtype in BITS:
        return f"is computed from NaN in {np.count_nonzero(item.shadow):,} of its {size}"
    if array.size == 1:
        return f"is {array.flat[0]!s}"
    kinds = {"NaN": np.count_nonzero(np.isnan(array)), "an infinity": np.count_nonzero(np.isinf(array))}
    return f"has {' and '.join(f'{kind} in {count:,}' for kind, count in kinds.items() if count)} of its {size}"


def _turns(path: Sequence[Frame]) -> Iterator[str]:
    for node, number in path:
        place = f" at {node.origin.place}" if node.origin.line else ""
        if node.prim is COND:
            yield f"    where the test of the branch{place} is {bool(number)}"
        else:
            yield f"    in step {number} of the loop{place}, counting from 0"


def _at(position: Sequence[int]) -> str:
    return f" at {list(position)}" if position else ""
