"""Writes the recipe for the arrays that outlive a call: constants, and weights in their packed forms."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.graph import Graph, Node, Value
from ...ir.primitives import CONST, PREPARE, regions
from ..runtime.buffers import aligned_copies
from ..runtime.recipes import Operation, Recipe


def recipe_for(graph: Graph, slots: Sequence[Value], outputs: Sequence[Value]) -> Recipe:
    """`slots` are inputs of the graph. Each output is one of those, a constant or a result of a `prepare`."""
    numbers = {value: number for number, value in enumerate(slots)}
    operations: list[Operation] = []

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
        operations.append(Operation(node.prim.name, operands, attrs, node.result.type, _digest(node.prim.name, attrs)))

    for region in regions(graph):
        for each in region.ordered(CONST, PREPARE):
            add(each)
    sources = {operand for operation in operations for operand in operation.operands if operand < len(slots)}
    return Recipe(len(slots), sorted(sources), operations, [numbers[value] for value in outputs])


def _digest(primitive: str, attrs: dict[str, Any]) -> str:
    digest = hashlib.sha256(primitive.encode())
    for name, attr in sorted(attrs.items()):
        if isinstance(attr, np.ndarray):
            digest.update(f"{name} {attr.dtype} {attr.shape}".encode())
            digest.update(attr.reshape(-1).view(np.uint8).data)
        else:
            digest.update(f"{name} {attr!r}".encode())
    return digest.hexdigest()[:32]
