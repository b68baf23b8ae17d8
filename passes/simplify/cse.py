"""Common subexpression elimination."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...ir.graph import Graph, Node


def merge_duplicates(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}
    for node in graph.ordered():
        attrs = frozenset((name, _identity(attr)) for name, attr in node.attrs.items())
        if (twin := first.setdefault((node.prim, attrs, *node.operands), node)) is not node:
            graph.replace(node, *twin.results)


def _identity(attr: Any) -> Hashable:
    """Constants compare by dtype and bits: -0.0 is not 0.0, and 1 is not True."""
    return (attr.dtype, attr.shape, attr.tobytes()) if isinstance(attr, np.ndarray) else attr
