"""Writes an entry's plan: its words, and the formulas by which a call works out those that depend on sizes."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

from ....ir.errors import UnsupportedError
from ....ir.sizes import Size
from ....ir.types import MAX_BYTES
from .records import FormulaRecord

_FOLDS = {
    FormulaRecord.ADD: lambda a, b: a + b,
    FormulaRecord.MULTIPLY: lambda a, b: a * b,
    FormulaRecord.DIVIDE: lambda a, b: b and a // b,
    FormulaRecord.MINIMUM: min,
    FormulaRecord.MAXIMUM: max,
}


class Computed(NamedTuple):
    """A number that lies at this offset in the plan."""

    at: int


class SizePlan:
    """A value is an int, a Size or a Computed. Each distinct formula is written once.

    symbols  where the value of each is due
    """

    def __init__(self, words: int) -> None:
        """It starts with room for that many words."""
        self.words: list[Any] = [0] * words
        self.formulas: list[int] = []
        self.symbols: dict[str, Computed] = {}
        self._known: dict[Any, Any] = {}

    def reserve(self, count: int = 1, value: Any = 0) -> int:
        """Returns the offset of that many new words."""
        self.words += [value] * count
        return 8 * (len(self.words) - count)

    def fill(self, at: int, values: Iterable[Any]) -> None:
        """For reserved words. An Address stays as it is."""
        for number, value in enumerate(map(self._lowered, values), at // 8):
            if isinstance(value, Computed):
                self.formulas += [FormulaRecord.ADD, 8 * number, value.at, self.at(0)]
            else:
                self.words[number] = _checked(value)

    def at(self, value: Any) -> int:
        """Returns the offset of a word that has the value."""
        if isinstance(value := self._lowered(value), Computed):
            return value.at
        if value not in self._known:
            self._known[value] = self.reserve(1, _checked(value))
        return self._known[value]

    def symbol(self, name: str) -> Computed:
        if name not in self.symbols:
            self.symbols[name] = Computed(self.reserve())
        return self.symbols[name]

    def apply(self, operation: int, *values: Any) -> Any:
        return reduce(lambda a, b: self._pair(operation, a, b), map(self._lowered, values))

    def _pair(self, operation: int, a: Any, b: Any) -> Any:
        if not isinstance(a, Computed) and not isinstance(b, Computed):
            return _FOLDS[operation](a, b)
        if operation == FormulaRecord.MULTIPLY and a == 1:
            return b
        if (key := (operation, self.at(a), self.at(b))) not in self._known:
            self._known[key] = Computed(self.reserve())
            self.formulas += [operation, self._known[key].at, *key[1:]]
        return self._known[key]

    def _lowered(self, value: Any) -> Any:
        if not isinstance(value, Size):
            return value
        if value not in self._known:
            terms = (self.apply(FormulaRecord.MULTIPLY, c, *map(self._atom, atoms)) for atoms, c in value.terms.items())
            self._known[value] = self.apply(FormulaRecord.ADD, *terms)
        return self._known[value]

    def _atom(self, atom: Any) -> Any:
        if not atom.op:
            return self.symbol(atom.text)
        return self.apply(FormulaRecord.MINIMUM if atom.op == "min" else FormulaRecord.DIVIDE, *atom.args)


def _checked(value: Any) -> Any:
    if isinstance(value, int) and not -MAX_BYTES - 1 <= value <= MAX_BYTES:
        raise UnsupportedError(f"An object file works out sizes in 64 bits, but this model's need the number {value}.")
    return value
