"""Measures the error that each narrow weight adds, where its layer gets the input that the exact model gives it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir.errors import Origin
from ...ir.graph import Graph, Node, Value
from ...ir.primitives import PREPARE
from ...ir.types import BITS, F64
from ...passes.lowering.narrow_weights import narrow_weights
from .walk import PROBE, Item, Walk, copy_of


class LayerError(NamedTuple):
    weight: str
    origin: Origin
    error: float


class Measures(NamedTuple):
    """The layers that ran, the worst first, and the graph's outputs with exact weights."""

    layers: list[LayerError]
    outputs: list[np.ndarray]


def measure(graph: Graph, inputs: Sequence[np.ndarray], width: str) -> Measures:
    def compare(region: Graph, node: Node, narrow: Value, weight: str) -> None:
        region.append(PROBE, [narrow, node.result], {"name": weight}, node)

    narrow_weights(graph := copy_of(graph), width, compare)
    # These come last as they are added, and every layer's input would be held until then.
    graph.set_order(sorted(graph.ordered(), key=lambda node: node.prim is not PREPARE))
    outputs = (walk := _Errors()).results(graph, inputs)
    layers = [LayerError(*key, _ratio(squares)) for key, squares in walk.squares.items()]
    return Measures(sorted(layers, key=lambda layer: -layer.error), outputs)


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    """For integers, that is the share of them that differ."""
    if got.shape != wanted.shape:
        return np.inf
    if wanted.dtype in BITS:
        return np.count_nonzero(got != wanted) / max(wanted.size, 1)
    return _ratio(_squares(got, wanted))


class _Errors(Walk):
    def __init__(self) -> None:
        super().__init__()
        self.squares = defaultdict[tuple[str, Origin], np.ndarray](lambda: np.zeros(2))

    def probe(self, node: Node, operands: Sequence[Item]) -> None:
        self.squares[node.attrs["name"], node.origin] += _squares(*(each.array for each in operands))


def _squares(got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns the sums of squares of the error and of the wanted elements, as far as those are finite."""
    got, wanted = (each[np.isfinite(wanted)].astype(np.promote_types(each.dtype, F64)) for each in (got, wanted))
    return np.nan_to_num([np.linalg.norm(got - wanted) ** 2, np.linalg.norm(wanted) ** 2], nan=np.inf, posinf=np.inf)


def _ratio(squares: np.ndarray) -> float:
    error, whole = map(float, squares)
    if not whole:
        return np.inf if error else 0
    return (error / whole) ** 0.5
