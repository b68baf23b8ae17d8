"""Follows each NaN and infinity from where it begins to the results that it reaches.

Every element that is not finite carries a mark, which stands for its beginning. So one that a `where` discards, or that
a softmax turns into 0, is never taken for the cause of another. Where several meet, the largest mark wins.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ...ir import primitives as prims
from ...ir.graph import Graph, Node
from ...ir.interpreter import evaluate
from ...ir.primitive import Kind
from ...ir.types import BITS, I64
from .walk import Frame, Item, Walk

ENDLESS = 1000  # steps of a `while` whose test reads NaN
_SERIAL_BITS = 40

# The operands whose elements a primitive only moves, where those are not all of them.
_MOVED = {
    prims.SELECT: (1, 2),
    prims.GATHER: (0,),
    prims.DYNAMIC_SLICE: (0,),
    prims.UPDATE_SLICE: (0, 1),
    prims.UPDATE_STRIDED: (0, 1),
    prims.SCATTER: (0, 2),
}


class Rank(IntEnum):
    """How likely a beginning is to be the fault. Masks are mostly -inf, and mostly given rather than computed."""

    GIVEN_NEGATIVE = 1
    NEGATIVE = 2
    GIVEN_POSITIVE = 3
    POSITIVE = 4
    NAN = 5


@dataclass(frozen=True, eq=False)
class Beginning:
    """Some elements of one value that are NaN, or one infinity, for one reason.

    serial    counts the beginnings in the order of the run
    operands  the numbers from which an elementwise node computed the `first` element
    cause     the infinity from which a NaN was computed
    calls     how often the node's Cell had returned before
    """

    serial: int
    node: Node
    number: float
    elements: int
    shape: tuple[int, ...]
    first: tuple[int, ...]
    operands: Sequence[np.generic]
    cause: "Beginning | None"
    path: Sequence[Frame]
    calls: int

    @property
    def is_given(self) -> bool:
        """Whether it is in an input or a constant."""
        return not self.node.operands


class EndlessLoop(Exception):
    def __init__(self, loop: Node, beginning: Beginning) -> None:
        self.loop, self.beginning = loop, beginning


class Tracker(Walk):
    """An Item's shadow has its marks. An integer or a bool has one where it was computed from NaN."""

    def __init__(self) -> None:
        super().__init__()
        self.beginnings: dict[int, Beginning] = {}  # by their marks
        self._escaped: set[int] = set()
        self._constants: dict[Node, Item] = {}
        self._blind_steps = Counter[Node]()

    def track(self, graph: Graph, inputs: Sequence[np.ndarray]) -> list[Item]:
        return self.start(graph, [self._marked(v.node, each) for v, each in zip(graph.inputs, inputs, strict=True)])

    def reaching(self, item: Item) -> set[Beginning]:
        marks = [] if item.shadow is None else np.unique(item.shadow).tolist()
        return {self.beginnings[mark] for mark in marks if mark}

    def escaped(self) -> list[Beginning]:
        """Returns those that another operator has read, unlike the infinity inside a sigmoid."""
        return [beginning for mark, beginning in self.beginnings.items() if mark in self._escaped]

    def goes_on(self, test: Item) -> bool:
        loop, step = self.path[-1]
        self._blind_steps[loop] = self._blind_steps[loop] + 1 if step and test.shadow else 0
        if test.shadow is not None and self._blind_steps[loop] > ENDLESS:
            raise EndlessLoop(loop, self.beginnings[int(test.shadow)])
        return bool(test.array)

    def apply(self, node: Node, operands: Sequence[Item]) -> list[Item]:
        if node.prim is prims.CONST:
            if node not in self._constants:
                self._constants[node] = self._marked(node, node.attrs["value"])
            return [self._constants[node]]
        if node.prim is prims.WITH_GRADIENT:
            return list(operands[: len(node.results)])
        results = super().apply(node, operands)
        if node.prim.kind is Kind.STRUCTURE:
            return results
        for value, item in zip(node.operands, operands, strict=True):
            if item.shadow is not None and value.node.origin != node.origin:
                self._escaped.add(int(item.shadow.max(initial=0)))
        return [self._result(node, each.array, operands) for each in results]

    def _result(self, node: Node, array: np.ndarray, operands: Sequence[Item]) -> Item:
        is_marked = any(each.shadow is not None for each in operands)
        if array.dtype not in BITS:
            if np.isfinite(array).all():
                return Item(array)
            return self._marked(node, array, operands, _read_marks(node, array, operands) if is_marked else None)
        is_test_for_nan = node.prim in (prims.EQUAL, prims.NOT_EQUAL) and node.operands[0] is node.operands[1]
        if not is_marked or is_test_for_nan:
            return Item(array)
        marks = _read_marks(node, array, operands)
        marks = np.where(marks >> _SERIAL_BITS == Rank.NAN, marks, 0)
        return Item(array, marks if marks.any() else None)

    def _marked(
        self, node: Node, array: np.ndarray, operands: Sequence[Item] = (), read: np.ndarray | None = None
    ) -> Item:
        """`read` has the largest mark that each element has read. It keeps that, unless it is a new NaN."""
        if array.dtype in BITS or (is_finite := np.isfinite(array)).all():
            return Item(array)
        marks = np.zeros(array.shape, I64) if read is None else np.where(is_finite, 0, read)
        is_nan, is_negative = np.isnan(array), np.real(array) < 0
        is_new_nan, is_new_infinity = is_nan & (marks >> _SERIAL_BITS != Rank.NAN), ~is_finite & ~is_nan & (marks == 0)
        new = [(is_new_nan & (marks == cause), np.nan, cause) for cause in np.unique(marks[is_new_nan]).tolist()]
        new += [(is_new_infinity & ~is_negative, np.inf, 0), (is_new_infinity & is_negative, -np.inf, 0)]
        for where, number, cause in new:
            if where.any():
                marks[where] = self._begin(node, where, number, operands, cause)
        return Item(array, marks)

    def _begin(self, node: Node, where: np.ndarray, number: float, operands: Sequence[Item], cause: int) -> int:
        first = tuple(map(int, np.unravel_index(np.argmax(where), where.shape)))
        read = [np.broadcast_to(each.array, where.shape)[first] for each in operands if _is_elementwise(node)]
        serial, place = len(self.beginnings), (tuple(self.path), self.calls[node.origin.scope])
        found = int(np.count_nonzero(where)), where.shape, first, read
        beginning = Beginning(serial, node, number, *found, self.beginnings.get(cause), *place)
        self.beginnings[mark := (_rank(beginning) + 1 << _SERIAL_BITS) - 1 - serial] = beginning  # the earliest wins
        return mark


def _rank(beginning: Beginning) -> Rank:
    if np.isnan(beginning.number):
        return Rank.NAN
    if beginning.number > 0:
        return Rank.GIVEN_POSITIVE if beginning.is_given else Rank.POSITIVE
    return Rank.GIVEN_NEGATIVE if beginning.is_given else Rank.NEGATIVE


def _is_elementwise(node: Node) -> bool:
    return node.prim.kind is Kind.MAP and node.prim not in (prims.GATHER, prims.CONCAT)


def _read_marks(node: Node, result: np.ndarray, operands: Sequence[Item]) -> np.ndarray:
    """Returns, for each element of the result, the largest mark among the elements that it is computed from."""
    prim, attrs, zero = node.prim, node.attrs, np.zeros((), I64)
    marks = [np.broadcast_to(zero, each.array.shape) if each.shadow is None else each.shadow for each in operands]
    if prim in (prims.AS_REAL, prims.AS_COMPLEX):
        return np.stack([marks[0]] * 2, -1) if prim is prims.AS_REAL else marks[0].max(-1)
    if prim is prims.ARGSORT:
        return np.broadcast_to(marks[0].max(attrs["axis"], keepdims=True, initial=0), result.shape)
    if prim is prims.MATMUL:
        rows, columns = marks[0].max(-1, keepdims=True, initial=0), marks[1].max(-2, keepdims=True, initial=0)
        return np.broadcast_to(np.maximum(rows, columns), result.shape)
    if prim is prims.CHECK_INDEX or (_is_elementwise(node) and (prim is not prims.SELECT or result.dtype in BITS)):
        return np.broadcast_to(functools.reduce(np.maximum, marks), result.shape)
    if prim.kind is Kind.CONTRACTION or prim is prims.ATTENTION_GRADIENT:
        return _by_trial(node, result, operands)
    moved = _MOVED.get(prim, range(len(operands)))
    arrays = [marks[number] if number in moved else each.array for number, each in enumerate(operands)]
    if attrs.get("op", "set") != "set":
        node = Node(prim, node.operands, attrs | {"op": "maximum"}, node.origin, node.rank)
    return np.maximum(evaluate(node, arrays)[0], 0)


def _by_trial(node: Node, result: np.ndarray, operands: Sequence[Item]) -> np.ndarray:
    """Computes the node again for each mark, with NaN in its elements alone, and sees where that shows."""
    read = np.zeros(result.shape, I64)
    if result.dtype in BITS:
        return read
    present = {mark for each in operands if each.shadow is not None for mark in np.unique(each.shadow).tolist()}
    for mark in sorted(present - {0}, reverse=True):
        arrays = [
            array
            if shadow is None or array.dtype in BITS
            else np.where(shadow == mark, np.nan, np.where(shadow == 0, array, 1)).astype(array.dtype)
            for array, shadow in operands
        ]
        read[np.isnan(evaluate(node, arrays)[0]) & (read == 0)] = mark
        if (np.isfinite(result) | (read != 0)).all():
            break
    return read
