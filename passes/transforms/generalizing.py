"""Finds one graph that stands for several which differ only in their sizes and constants.

Sizes that differ become formulas in symbols, and constants that differ become inputs. The formulas are guesses from
a few examples, and need not be more: the graph serves only an instance whose every number they give.

A position that follows from no size, as in `table[step]` or `table[:step]`, gets a symbol too, which an empty
input carries as its length.
"""

import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...ir.attributes import signature
from ...ir.errors import UnsupportedError
from ...ir.graph import Graph, Value
from ...ir.primitive import Primitive
from ...ir.primitives import CONST, PAD, POW, SLICE
from ...ir.sizes import Size, resolve, symbol
from ...ir.types import BOOL, TensorType

MOST_FACTORS = 4  # of a size that is a product of symbols
MOST_POSITIONS = 8  # of one graph

_ROUNDINGS = [(stride, shift, factor) for stride in (1, 2, 3, 4) for factor in (1, stride) for shift in range(stride)]

_Column = tuple[int, ...]
"""What one size is in each example."""


class Instance(NamedTuple):
    """What tells a graph from the others of its structure."""

    sizes: tuple[int, ...]
    constants: tuple[np.ndarray, ...]


def describe(graph: Graph, pinned: Collection[int] = ()) -> tuple[Hashable, Instance]:
    """Returns a graph's structure, and the rest. The shapes of the `pinned` inputs count as structure."""
    sizes: list[int] = []
    constants: list[np.ndarray] = []

    def blank(size: int) -> None:
        sizes.append(size)

    def structure(graph: Graph) -> Hashable:
        places = {value: number for number, value in enumerate(graph.inputs)}
        items: list[Any] = [(each.dtype, _map_sizes(blank, each.shape), each.node.attrs["weight"]) for each in places]
        for node in graph.ordered():
            attrs = dict(node.attrs)
            if node.prim is CONST:
                constants.append(value := attrs["value"])
                attrs["value"] = value.dtype, _map_sizes(blank, value.shape)
            for name, attr in node.attrs.items():
                if isinstance(attr, Graph):
                    attrs[name] = structure(attr)
                elif name in _size_attributes(node.prim):
                    attrs[name] = _map_sizes(blank, attr)
            if node.prim is POW and (exponent := node.operands[1].node).prim is CONST:  # it decides the algorithm
                attrs["exponent"] = exponent.attrs["value"].tobytes()
            items.append((node.prim, *attrs.items(), *[places[value] for value in node.operands]))
            places.update(zip(node.results, itertools.count(len(places))))
        return (*items, *[places[value] for value in graph.outputs])

    key = structure(graph), *((number, graph.inputs[number].shape) for number in pinned)
    return key, Instance(tuple(sizes), tuple(constants))


@cache
def _size_attributes(prim: Primitive) -> frozenset[str]:
    return frozenset(name for name, form in signature(prim).forms.items() if "SIZE" in form.text)


def _map_sizes(function: Callable[[int], Any], attr: Any) -> Any:
    if type(attr) is tuple:
        return tuple([_map_sizes(function, item) for item in attr])
    return function(attr) if type(attr) is int else attr


class Pattern(NamedTuple):
    """The instances that a generalized graph stands for.

    formulas   for each of an instance's sizes
    symbols    the place of each among those sizes
    positions  the same, for the symbols that are one more than a position
    constants  the bytes of each, or None for one that has become an input
    """

    formulas: Sequence[int]
    symbols: dict[str, int]
    positions: dict[str, int]
    constants: Sequence[bytes | None]

    def match(self, instance: Instance) -> tuple[dict[str, int], list[np.ndarray]] | None:
        """Returns the symbols' values and the new inputs, with which the graph is this very instance."""
        values = {name: instance.sizes[place] for name, place in self.symbols.items()}
        values |= {name: instance.sizes[place] + 1 for name, place in self.positions.items()}
        numbers = {formula: resolve(formula, values) for formula in set(self.formulas)}
        if min(values.values(), default=1) < 1 or tuple(map(numbers.get, self.formulas)) != instance.sizes:
            return None
        pairs = list(zip(self.constants, instance.constants, strict=True))
        if any(kept is not None and kept != constant.tobytes() for kept, constant in pairs):
            return None
        carriers = [np.empty((values[name], 0), BOOL) for name in self.positions]
        return values, [constant for kept, constant in pairs if kept is None] + carriers


def generalize(graph: Graph, examples: Sequence[Instance], arguments: int) -> tuple[Graph, Pattern]:
    """Returns a new graph for all these instances of one structure, of which the graph's own is the last.

    Its symbols are sizes of the first `arguments` inputs, and its new inputs follow those. Where there is no such
    graph, it raises a CellcError.
    """
    columns = list(zip(*(each.sizes for each in examples), strict=True))
    fitter = _Fitter(columns, sum(value.type.rank for value in graph.inputs[:arguments]))
    kept = [
        first.tobytes()
        if all(first.shape == each.shape and first.tobytes() == each.tobytes() for each in rest)
        else None
        for first, *rest in zip(*(each.constants for each in examples), strict=True)
    ]
    constants, added = iter(kept), list[Value]()

    def rebuilt(old: Graph) -> Graph:
        new = Graph()
        values = {
            each: new.add_input(fitter.type(each.type), each.node.attrs["name"], each.node.attrs["weight"])
            for each in old.inputs
        }
        for node in old.ordered():
            operands, attrs = [values[value] for value in node.operands], dict(node.attrs)
            if node.prim is CONST:
                type = fitter.type(node.result.type)
                if next(constants) is None:
                    if old is not graph:
                        raise UnsupportedError("has a constant that varies inside a branch or loop.")
                    added.append(values.setdefault(node.result, new.add_input(type, "constant")))
                    continue
            for name, attr in node.attrs.items():
                if isinstance(attr, Graph):
                    attrs[name] = rebuilt(attr)
                elif name in _size_attributes(node.prim):
                    attrs[name] = fitter.attribute(attr, operands, node.prim in (SLICE, PAD) and name != "steps")
            results = new.append(node.prim, operands, attrs, node.origin).results
            fitter.learn(results)
            values.update(zip(node.results, results, strict=True))
        new.set_outputs(values[value] for value in old.outputs)
        return new

    result = rebuilt(graph)
    added += [result.add_input(TensorType(BOOL, (symbol(name), 0)), "position") for name in fitter.positions]
    result.set_inputs([*result.inputs[:arguments], *added, *result.inputs[arguments : len(graph.inputs)]])
    return result, Pattern(fitter.formulas, fitter.symbols, fitter.positions, kept)


class _Fitter:
    """Finds a formula for each size in turn. The first `free` of them may become symbols."""

    def __init__(self, columns: Sequence[_Column], free: int) -> None:
        self.formulas: list[int] = []
        self.symbols: dict[str, int] = {}
        self.positions: dict[str, int] = {}
        self._columns = columns
        self._values: dict[str, _Column] = {}  # of each symbol
        self._known: dict[int, _Column] = {}
        # The smallest first, so that a product or a sum is not taken for a symbol.
        for place in sorted(range(free), key=lambda place: sum(columns[place])):
            if min(columns[place]) and self._formula(columns[place], ()) is None:
                self.symbols[name := f"N{len(self.symbols)}"] = place
                self._known[symbol(name)] = self._values[name] = columns[place]

    def type(self, old: TensorType) -> TensorType:
        return TensorType(old.dtype, self.attribute(old.shape, ()))

    def attribute(self, old: Any, operands: Sequence[Value], is_position: bool = False) -> Any:
        likely = [size for value in operands for size in value.shape if size in self._known]

        def fit(_: int) -> int:
            column = self._columns[place := len(self.formulas)]
            if (formula := self._formula(column, likely)) is None:
                if not is_position or len(self.positions) >= MOST_POSITIONS:
                    raise UnsupportedError("has a size that follows from no other.")
                self.positions[name := f"P{len(self.positions)}"] = place
                self._values[name] = tuple(each + 1 for each in column)
                self._known[formula := symbol(name) - 1] = column
            self.formulas.append(formula)
            return formula

        return _map_sizes(fit, old)

    def learn(self, values: Sequence[Value]) -> None:
        """Notes the sizes that a type rule has worked out, such as a convolution's."""
        for size in (size for value in values for size in value.shape):
            if isinstance(size, Size) and size not in self._known and self._values:
                examples = zip(*self._values.values(), strict=True)
                self._known[size] = tuple(
                    resolve(size, dict(zip(self._values, each, strict=True))) for each in examples
                )

    def _formula(self, column: _Column, likely: Sequence[int]) -> int | None:
        if min(column) == max(column):
            return column[0]
        if same := [size for size in (*likely, *self._known) if self._known[size] == column]:
            return same[0]
        lines = (_linear(column, size, known) for size, known in self._candidates(likely))
        return next(filter(None, lines), None) or self._filling(column, likely)

    def _candidates(self, likely: Sequence[int]) -> Iterator[tuple[int, _Column]]:
        yield from ((size, self._known[size]) for size in (*likely, *self._known))
        for count in range(2, MOST_FACTORS + 1):
            for factors in itertools.combinations_with_replacement(likely or [*map(symbol, self.symbols)], count):
                yield (
                    math.prod(factors),
                    tuple(map(math.prod, zip(*map(self._known.__getitem__, factors), strict=True))),
                )
        for size, other in itertools.product(self._known, likely):  # the end of a slice
            yield size + other, tuple(map(operator.add, self._known[size], self._known[other]))

    def _filling(self, column: _Column, likely: Sequence[int]) -> int | None:
        """Returns the padding that takes one of the `likely` sizes to a known one, as divided or rounded by a stride.

        As a remainder it would be the same number, but each later size would have a longer formula.
        """
        for (stride, shift, factor), size, other in itertools.product(_ROUNDINGS, likely, self._known):
            rows = zip(column, self._known[size], self._known[other], strict=True)
            if len(gaps := {width + old - (new + shift) // stride * factor for width, old, new in rows}) == 1:
                return (other + shift) // stride * factor + gaps.pop() - size
        return None


def _linear(column: _Column, size: int, known: _Column) -> int | None:
    """Returns `a * size + b` or `size // a`, if that gives the column. A line through just two points shows nothing."""
    (x0, y0), *others = points = sorted(set(zip(known, column, strict=True)))
    x1, y1 = others[-1]
    if x1 != x0:
        slope = (y1 - y0) // (x1 - x0)
        offset = y0 - slope * x0
        if (len(points) > 2 or not offset) and all(y == slope * x + offset for x, y in points):
            return slope * size + offset
    if y1 > 0 and (divisor := x1 // y1) > 1 and all(y == x // divisor for x, y in points):
        return size // divisor
    return None
