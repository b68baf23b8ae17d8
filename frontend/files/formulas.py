"""Variable sizes in an exported file: the nodes that compute each one, and what the graph requires of them."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from ...ir.conditions import Condition, assumptions
from ...ir.graph import Graph
from ...ir.sizes import Size, at_most, maximum, minimum, symbol, symbols_in, with_zero
from ...ir.types import Shape


def requirements(graph: Graph) -> list[Condition]:
    """What a Program would check at each call. Other runtimes clamp a slice or broadcast a 1, so the file must too."""
    return [condition for condition, _ in assumptions(graph) if not with_zero(condition).verdict()]


def shortfall(condition: Condition) -> int:
    """A formula that is 0 where the condition holds, and positive elsewhere."""
    gap = with_zero(condition.right - condition.left)
    if condition.relation == "<=":
        return -minimum(gap, 0)
    return maximum(gap, -gap) if condition.relation == "==" else 1 - _is_nonzero(gap)


def _is_nonzero(size: int) -> int:
    return minimum(maximum(size, -size), 1)


class Formulas:
    """Writes each formula once. `arithmetic` writes "+", "*", "//" or "min" of two numbers or names."""

    def __init__(self, arithmetic: Callable[[str, Any, Any], str]) -> None:
        self._arithmetic = arithmetic
        self._sources = ChainMap[str, Callable[[], str]]()
        self._written = ChainMap[Any, str]()

    def define(self, name: str, source: Callable[[], str]) -> None:
        """`source` writes the symbol's value when that is first needed."""
        self._sources.setdefault(name.removesuffix("?"), source)

    def read_from(self, shape: Shape, dimension: Callable[[int], str]) -> None:
        """Defines the symbols that are whole dimensions of an input."""
        for axis, size in enumerate(shape):
            for name in symbols_in(size):
                if size == symbol(name):
                    self.define(name, partial(dimension, axis))

    def knows(self, sizes: Any) -> bool:
        return all(name.removesuffix("?") in self._sources for name in symbols_in(sizes))

    @contextmanager
    def body(self) -> Iterator[None]:
        """What is written in a branch or a loop is unknown after it."""
        outer = self._sources, self._written
        self._sources, self._written = self._sources.new_child(), self._written.new_child()
        yield
        self._sources, self._written = outer

    def name(self, size: Size) -> str:
        terms = ([*map(self._atom, atoms), *([c] if c != 1 or not atoms else [])] for atoms, c in size.terms.items())
        return reduce(partial(self._apply, "+"), (reduce(partial(self._apply, "*"), factors) for factors in terms))

    def _operand(self, size: int) -> int | str:
        return self.name(size) if isinstance(size, Size) else size

    def _apply(self, operation: str, a: Any, b: Any) -> str:
        if (key := (operation, a, b)) not in self._written:
            self._written[key] = self._arithmetic(operation, a, b)
        return self._written[key]

    def _atom(self, atom: Any) -> str:
        if not atom.op:
            if (name := atom.text.removesuffix("?")) not in self._written:
                self._written[name] = self._sources[name]()
            return self._written[name]
        a, b = atom.args
        if atom.op == "//" and not at_most(1, with_zero(b)):  # a quotient by zero is zero
            flag = _is_nonzero(with_zero(b))
            a, b = a * flag, b + 1 - flag
        return self._apply(atom.op, self._operand(a), self._operand(b))
