"""The elements of a fused body's values, as scalar expressions over loads from its buffers."""

from collections import defaultdict
from functools import partial
from typing import Any

from ...ir import scalar
from ...ir.errors import IRError
from ...ir.graph import INPUT, Graph, Node, Value
from ...ir.index import (
    At,
    Index,
)
from ...ir.primitives import (
    AS_REAL,
)
from ...ir.scalar import Operand, Scalar
from ...ir.types import COMPLEX
from ...passes.planning.layout import memory_order, offset_in_memory
from .undo_records import record_parts


class _NotComputed(Exception):
    pass


class Body:
    """Computes elements of a body's values on demand, each once."""

    def __init__(self, kernel: Node) -> None:
        self.graph: Graph = kernel.attrs["body"]
        self.operands = kernel.operands
        values = (*kernel.operands, *kernel.results)
        self.buffers: list[Any] = [AS_REAL.infer(each.type) if each.dtype in COMPLEX else each.type for each in values]
        self.orders = [
            (*memory_order(each), each.type.rank)[: type.rank] for each, type in zip(values, self.buffers, strict=True)
        ]
        self.numbers = {value: number for number, value in enumerate(self.graph.inputs)}
        self.computed: dict[Value, dict[At, Scalar]] = defaultdict(dict)
        self.record = record_parts(kernel)
        # An operand that is overwritten is read through its result's pointer, so no two of a kernel's buffers overlap.
        pairs = enumerate(kernel.attrs.get("in_place", ()), len(kernel.operands))
        self.aliases = {operand: result for result, operand in pairs if operand is not None}

    def offset(self, number: int, at: At) -> Index:
        return offset_in_memory(at, self.buffers[number].shape, self.orders[number])

    def load(self, number: int, at: At) -> Scalar:
        """Masked wherever the position may be outside the buffer, so that no load depends on its reader for safety."""
        buffer = self.buffers[number]
        mask = scalar.inside(at, buffer.shape)
        index, detail = self.offset(number, at), self.aliases.get(number, number)
        return scalar.make("load", buffer.dtype, *filter(None, [mask]), index=index, detail=detail)

    def store(self, result: int, at: At, value: Scalar) -> Scalar:
        number = len(self.numbers) + result
        return scalar.make("store", value.dtype, value, index=self.offset(number, at), detail=number)

    def element(self, value: Value, at: At) -> Scalar:
        """A rule that reads an element not yet computed is tried again after it: recursion would go too deep."""
        pending = [(value, at)]
        while pending:
            wanted, where = pending[-1]
            try:
                self.computed[wanted][where] = self._apply_rule(wanted, where)
                pending.pop()
            except _NotComputed as missing:
                pending.append(missing.args)
        return self.computed[value][at]

    def operands_of(self, node: Node) -> list[Operand]:
        return [Operand(each.dtype, each.shape, partial(self.element, each)) for each in node.operands]

    def _apply_rule(self, value: Value, at: At) -> Scalar:
        node = value.node
        if node.prim in (INPUT, AS_REAL):
            return self.load(self.numbers[value if node.prim is INPUT else node.operands[0]], at)
        if node.prim.element is None:
            raise IRError(f"A fused node cannot compute a {node.prim} on the way to its result.")
        operands = [Operand(each.dtype, each.shape, partial(self._known, each)) for each in node.operands]
        return node.prim.element(at, *operands, **node.attrs)

    def _known(self, value: Value, at: At) -> Scalar:
        if at not in self.computed[value]:
            raise _NotComputed(value, at)
        return self.computed[value][at]
