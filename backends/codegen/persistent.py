"""The arrays that outlive a call: constants, and weights in their packed forms."""

from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...ir.frozen import FrozenGraph
from ...ir.graph import Graph, Node, Value, extract
from ...ir.interpreter import evaluate
from ...ir.parser import thaw
from ...ir.primitives import CONST, PREPARE, regions
from ...ir.printer import freeze, to_text
from ..runtime.buffers import aligned_copies
from ..runtime.slots import Slot

# By their recipe, their sources' versions and their position. Each lasts for as long as some Program is bound to it.
_prepared = WeakValueDictionary[Hashable, np.ndarray]()


class PersistentArrays:
    """An Executable's `persistent`. Programs that prepare the same weights in the same way share the arrays."""

    def __init__(self, graph: Graph, inputs: list[Value]) -> None:
        self.inputs, self.nodes = inputs, [node for each in regions(graph) for node in each.ordered(CONST, PREPARE)]
        self.numbers: dict[Value, int] = {}  # of those that steps read
        self._constants: dict[Node, np.ndarray] = {}
        self._recipes = {
            node: to_text(node.attrs["body"], origins=False) for node in self.nodes if node.prim is PREPARE
        }

    def frozen(self) -> FrozenGraph:
        return freeze(extract(self.nodes, list(self.numbers), self.inputs)[0])

    @staticmethod
    def thawed(frozen: FrozenGraph) -> "PersistentArrays":
        persistent = PersistentArrays(graph := thaw(frozen), graph.inputs)
        persistent.numbers = {value: number for number, value in enumerate(graph.outputs)}
        return persistent

    def number(self, value: Value) -> int:
        return self.numbers.setdefault(value, len(self.numbers))

    def __call__(self, slots: Sequence[Slot]) -> list[int | np.ndarray]:
        sources = dict(zip(self.inputs, slots, strict=True))
        known: dict[Value, Any] = {value: slot.array for value, slot in sources.items()}
        names: dict[Value, Hashable] = {}
        for node in self.nodes:
            if node.prim is CONST:
                if node not in self._constants:
                    self._constants[node] = aligned_copies([node.attrs["value"]])[0]
                known[node.result], names[node.result] = self._constants[node], node
                continue
            versions = tuple(sources[each].version if each in sources else names[each] for each in node.operands)
            names |= {value: (self._recipes[node], versions, value.position) for value in node.results}
            results = [_prepared.get(names[value]) for value in node.results]
            if any(result is None for result in results):
                results = aligned_copies(evaluate(node, [np.asarray(known[operand]) for operand in node.operands]))
                _prepared.update((names[value], result) for value, result in zip(node.results, results, strict=True))
            known.update(zip(node.results, results, strict=True))
        known.update({value: number for number, value in enumerate(self.inputs)})
        return [known[value] for value in self.numbers]
