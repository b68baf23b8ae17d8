"""Runs a graph with NumPy: the reference for every pass and back end."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .errors import CellcError
from .graph import Graph, Node


def evaluate(node: Node, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One node's results, which may be views of its operands."""
    try:
        with np.errstate(all="ignore"):
            results = node.prim.eager(*operands, **node.attrs)
    except CellcError as error:
        raise error.at(node.origin) from None
    return results if isinstance(results, list) else [np.asarray(results)]


def interpret(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    uses = Counter(operand for node in graph for operand in node.operands)
    for node in graph.ordered():
        values.update(zip(node.results, evaluate(node, [values[operand] for operand in node.operands]), strict=True))
        for operand in node.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]
    return [values[output] for output in graph.outputs]
