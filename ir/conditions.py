"""What a graph takes for granted about its run-time sizes. A call checks it, once it knows them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from .errors import Origin, ShapeError, SizeError
from .sizes import Size, Values, at_most, evaluator, resolve, symbols_in, without_zero

if TYPE_CHECKING:
    from .graph import Graph


class Condition(NamedTuple):
    """`relation` is "<=", "==" or "!="."""

    left: int
    relation: str
    right: int

    def verdict(self, values: Values | None = None) -> bool | None:
        """None where it depends on the symbols that have no value."""
        gap = resolve(self.right - self.left, values or {})
        if self.relation == "<=":
            return True if at_most(0, gap) else False if at_most(gap, -1) else None
        is_equal = True if gap == 0 else False if at_most(1, gap) or at_most(gap, -1) else None
        return None if is_equal is None else is_equal == (self.relation == "==")

    def verdict_without_zero(self) -> bool | None:
        """For inputs' sizes of 1 or more."""
        return without_zero(self).verdict()

    def negated(self) -> Condition:
        if self.relation == "<=":
            return Condition(self.right + 1, "<=", self.left)
        return self._replace(relation="!=" if self.relation == "==" else "==")

    def __str__(self) -> str:
        left, right = self.left, self.right
        if (
            not isinstance(left, Size)
            and isinstance(right, Size)
            and all(c < 0 for key, c in right.terms.items() if key)
        ):
            left, right = -right, -left  # `N <= 11` rather than `0 <= -N+11`
        shift = left.terms.get((), 0) if isinstance(left, Size) else 0
        return f"{left - shift} {self.relation} {right - shift}"


def assumptions(graph: Graph) -> list[tuple[Condition, Origin]]:
    """What its nodes take for granted about run-time sizes, each with the first that does."""
    found: dict[Condition, Origin] = {}
    for node in graph.ordered() if any(node.symbols for node in graph) else ():
        with noting_assumptions() as noted:
            node.infer()
        if node.prim.name == "require":  # even `1 <= N`, which needs no saying but for its line
            noted.append(Condition(**node.attrs))
        for condition, origin in [*((each, node.origin) for each in noted), *chain(*map(assumptions, node.bodies()))]:
            found.setdefault(condition, origin)
    return list(found.items())


def check_all(conditions: Iterable[tuple[Condition, Origin]], sizes: Values) -> None:
    """Those whose symbols all have values."""
    for condition, origin in conditions:
        if (names := symbols_in(condition)) <= sizes.keys() and not condition.verdict(sizes):
            found = " and ".join(f"{name} is {sizes[name]}" for name in sorted(names))
            error = SizeError(f"was compiled for sizes with {condition}, but {found}.".replace("?", ""))
            raise error.at(origin._replace(operator=origin.operator or "This line"))


def tester(conditions: Iterable[Condition]) -> Callable[[Values], bool]:
    """A quick test of whether they all hold, given a number for every symbol."""
    gaps: dict[str, dict[int, None]] = {"<=": {}, "==": {}, "!=": {}}
    for left, relation, right in conditions:
        gaps[relation][right - left] = None
    evaluate = evaluator([list(each) for each in gaps.values()])

    def all_hold(values: Values) -> bool:
        ordered, equal, unequal = evaluate(values)
        return min(ordered, default=0) >= 0 and not any(equal) and all(unequal)

    return all_hold


_assumed: ContextVar[list[Condition] | None] = ContextVar("assumed", default=None)


def assume(left: int, relation: str, right: int) -> bool:
    """For a type rule: False if this never holds. If it depends on symbols, it is noted, and taken to hold."""
    if not isinstance(gap := right - left, Size):
        return gap >= 0 if relation == "<=" else (gap == 0) == (relation == "==")
    verdict = (condition := Condition(left, relation, right)).verdict()
    if verdict is None and (noted := _assumed.get()) is not None:
        noted.append(condition)
    return verdict is not False


@contextmanager
def noting_assumptions() -> Iterator[list[Condition]]:
    token = _assumed.set(noted := [])
    try:
        yield noted
    finally:
        _assumed.reset(token)


def sizes_differ(message: str, a: Sequence[int], b: Sequence[int]) -> ShapeError:
    """For two shapes that must be equal and are not written alike. With symbols, a tracer may still make them so."""
    error = ShapeError(message)
    error.pairs = [pair for pair in zip(a, b, strict=True) if pair[0] != pair[1]] if len(a) == len(b) else []
    return error
