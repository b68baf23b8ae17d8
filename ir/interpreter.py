"""Runs a graph with NumPy: the reference for every pass and back end."""

from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from types import MappingProxyType

import numpy as np

from .errors import CellcError
from .graph import Graph, Node
from .sizes import Values, resolved
from .types import sizes_given

_sizes: ContextVar[Values] = ContextVar("sizes", default=MappingProxyType({}))  # which a body shares with its graph


def evaluate(node: Node, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One node's results, which may be views of its operands."""
    attrs = {name: resolved(attr, _sizes.get()) for name, attr in node.attrs.items()} if _sizes.get() else node.attrs
    try:
        with np.errstate(all="ignore"):
            results = node.prim.eager(*operands, **attrs)
    except CellcError as error:
        raise error.at(node.origin) from None
    return results if isinstance(results, list) else [np.asarray(results)]


def interpret(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    sizes = sizes_given([value.type for value in graph.inputs], [array.shape for array in inputs]) | {**_sizes.get()}
    token = _sizes.set(sizes)
    try:
        return _run(graph, inputs, sizes)
    finally:
        _sizes.reset(token)


def _run(graph: Graph, inputs: Sequence[np.ndarray], sizes: dict[str, int]) -> list[np.ndarray]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    uses = Counter(operand for node in graph for operand in node.operands)
    for node in graph.ordered():
        values.update(zip(node.results, evaluate(node, [values[operand] for operand in node.operands]), strict=True))
        if node.prim.name == "measure":
            sizes[node.attrs["name"]] = int(values[node.operands[0]])
        for operand in node.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]
    return [values[output] for output in graph.outputs]
