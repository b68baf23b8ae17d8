"""Constant folding."""

import numpy as np

from ...ir.graph import Graph, Value
from ...ir.interpreter import evaluate
from ...ir.primitive import Kind
from ...ir.primitives import CONST


def constant(value: Value) -> np.ndarray | None:
    return value.node.attrs["value"] if value.node.prim is CONST else None


def fold_constants(graph: Graph) -> None:
    """Evaluates nodes whose operands are constants, unless that makes more data, and nodes without elements."""
    for node in graph.ordered():
        if node.prim is CONST or node.prim.kind is Kind.STRUCTURE or node.symbols:
            continue
        known = [array for array in map(constant, node.operands) if array is not None]
        result = node.result.type
        if not result.size:
            graph.rewrite(node, CONST, [], value=np.empty(result.shape, result.dtype))
        elif len(known) == len(node.operands) and result.size <= max(1, sum(array.size for array in known)):
            graph.rewrite(node, CONST, [], value=np.array(evaluate(node, known)[0], order="C"))
