"""Keys by which attributes and graphs compare as what they compute, rather than as objects."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .graph import Graph


def attr_key(attr: Any) -> Hashable:
    """Constants compare by dtype and bits: -0.0 is not 0.0, and 1 is not True. Bodies compare by `graph_key`."""
    if isinstance(attr, np.ndarray):
        return attr.dtype, attr.shape, attr.tobytes()
    return graph_key(attr) if isinstance(attr, Graph) else attr


def graph_key(graph: Graph) -> Hashable:
    """Equal for graphs that have the same nodes in the same order, whatever their names and origins."""
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    key: list[Hashable] = [tuple(value.type for value in graph.inputs)]
    for node in (*graph.ordered(), graph.sink):
        attrs = frozenset((name, attr_key(attr)) for name, attr in node.attrs.items())
        key.append((node.prim, attrs, *(numbers[operand] for operand in node.operands)))
        for value in node.results:
            numbers[value] = len(numbers)
    return tuple(key)
