"""Writes the recipe for the arrays that outlive a call: constants, and weights in their packed forms."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...ir.graph import Graph, Node, Value
from ...ir.primitive import PRIMITIVES
from ...ir.primitives import CONST, PREPARE, regions
from ...ir.types import TensorType
from ...ir.walks import reachable
from ..runtime.buffers import aligned_copies
from ..runtime.recipes import Recipe, RecipeStep


def recipe_for(graph: Graph, slots: Sequence[Value], outputs: Sequence[Value]) -> Recipe:
    """`slots` are inputs of the graph. Each output is one of those, a constant or a result of a `prepare`."""
    numbers = {value: number for number, value in enumerate(slots)}
    operations: list[RecipeStep] = []

    def add(node: Node) -> None:
        if node.prim is PREPARE:
            body = node.attrs["body"]
            numbers.update(zip(body.inputs, map(numbers.__getitem__, node.operands), strict=True))
            for inner in body.ordered():
                add(inner)
            numbers.update(zip(node.results, map(numbers.__getitem__, body.outputs), strict=True))
            return
        attrs = {"value": aligned_copies([node.attrs["value"]])[0]} if node.prim is CONST else dict(node.attrs)
        numbers[node.result] = len(slots) + len(operations)
        operands = tuple(numbers[operand] for operand in node.operands)
        operations.append(RecipeStep(node.prim.name, operands, attrs, node.result.type, _digest(node.prim.name, attrs)))

    for region in regions(graph):
        for each in region.ordered(CONST, PREPARE):
            add(each)
    sources = {operand for operation in operations for operand in operation.operands if operand < len(slots)}
    return Recipe(len(slots), sorted(sources), operations, [numbers[value] for value in outputs])


def packing_graphs(recipe: Recipe, slots: Sequence[TensorType]) -> list[tuple[Graph, list[tuple[int, list[int]]]]]:
    """Returns graphs that compute the outputs which come from slots, each with its `Packer.jobs`. Layers share them."""
    found: dict[Hashable, tuple[Graph, list[tuple[int, list[int]]]]] = {}
    for output in recipe.outputs:
        needed = set(reachable([output], lambda n: recipe.operation(n).operands if n >= recipe.slots else ()))
        sources = sorted(number for number in needed if number < recipe.slots)
        if output < recipe.slots or not sources:
            continue
        places = {number: place for place, number in enumerate(sorted(needed))}
        operations = [
            each._replace(operands=tuple(map(places.__getitem__, each.operands)))
            for each in map(recipe.operation, [*places][len(sources) :])
        ]
        types = [slots[number] for number in sources]
        if (key := (*types, *((each.digest, each.operands) for each in operations))) not in found:
            found[key] = _graph_of(types, operations), []
        found[key][1].append((output, sources))
    return list(found.values())


def _graph_of(inputs: Sequence[TensorType], operations: Sequence[RecipeStep]) -> Graph:
    graph = Graph()
    values = [graph.add_input(type, f"w{number}") for number, type in enumerate(inputs)]
    for primitive, operands, attrs, *_ in operations:
        values.append(graph.add(PRIMITIVES[primitive], *(values[each] for each in operands), **attrs))
    graph.set_outputs(values[-1:])
    return graph


def _digest(primitive: str, attrs: dict[str, Any]) -> str:
    digest = hashlib.sha256(primitive.encode())
    for name, attr in sorted(attrs.items()):
        if isinstance(attr, np.ndarray):
            digest.update(f"{name} {attr.dtype} {attr.shape}".encode())
            digest.update(attr.reshape(-1).view(np.uint8).data)
        else:
            digest.update(f"{name} {attr!r}".encode())
    return digest.hexdigest()[:32]
