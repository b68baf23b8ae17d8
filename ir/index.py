"""Index arithmetic: sums of loop variables, their quotients and remainders, simplified by their ranges.

Every movement of data is a map between indices. The simplifier is what lets a reshape, a transpose and a
tile in a row come out as one plain offset.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from .sizes import Size, at_most, at_most_unless_empty, common_factor, divide, divides, maximum, minimum, size_hint
from .types import Shape

if TYPE_CHECKING:
    from .scalar import Scalar

LARGE = 1 << 20  # as the sizes of the inputs, it leaves no axis so short that two strides tie


@dataclass(frozen=True)
class Var:
    """Runs over range(extent). `depth` is 0 for a kernel's loops and counts the nesting of reductions."""

    name: str
    extent: int
    depth: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.name, self.extent, self.depth)))

    def __hash__(self) -> int:
        return self._hash  # pyright: ignore[reportAttributeAccessIssue]


@dataclass(frozen=True)
class Div:
    inner: Index
    by: int


@dataclass(frozen=True)
class Mod:
    inner: Index
    by: int


@dataclass(frozen=True)
class Lookup:
    """An index that comes from data, already clamped to range(extent)."""

    value: Scalar
    extent: int


Atom: TypeAlias = Var | Div | Mod | Lookup
_NO_VARS: frozenset[Var] = frozenset()


class Index:
    """An immutable `const + sum(coefficient * atom)` that lies between `low` and `high`, both included."""

    __slots__ = ("_hash", "_range", "const", "length", "terms", "vars")

    def __init__(self, const: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.const = const
        self.terms: dict[Atom, int] = {atom: c for atom, c in terms.items() if c} if terms else {}
        self.vars: frozenset[Var] = _NO_VARS
        self.length = len(self.terms)  # of the written expression, in atoms
        for atom in self.terms:
            if isinstance(atom, Var):
                self.vars |= {atom}
            else:
                self.vars |= vars_of(atom)
                self.length += 0 if isinstance(atom, Lookup) else atom.inner.length
        # Most indices are steps on the way to another, and never need these.
        self._hash: int | None = None
        self._range: tuple[int, int] | None = None

    @property
    def low(self) -> int:
        return (self._range or self._find_range())[0]

    @property
    def high(self) -> int:
        return (self._range or self._find_range())[1]

    def _find_range(self) -> tuple[int, int]:
        lowest = highest = self.const
        for atom, c in self.terms.items():
            low, high = _bounds(atom)
            low, high = c * low, c * high
            if not at_most(0, c):
                low, high = (high, low) if at_most(c, 0) else (minimum(low, high), maximum(low, high))
            lowest, highest = lowest + low, highest + high
        self._range = lowest, highest
        return self._range

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.const, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.const == other.const and self.terms == other.terms

    def __repr__(self) -> str:
        return self.format(lambda atom: "?" if isinstance(atom, Lookup) else "")

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.const + other, self.terms) if other != 0 else self
        if not self.terms or not other.terms:
            return other + self.const if other.terms else self + other.const
        terms = dict(self.terms)
        for atom, c in other.terms.items():
            terms[atom] = terms.get(atom, 0) + c
        return Index(self.const + other.const, terms)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        return Index(self.const * factor, {atom: c * factor for atom, c in self.terms.items()})

    def __floordiv__(self, n: int) -> Index:
        if n == 0:  # a position in an empty tensor, which is never read
            return Index()
        if n == 1:
            return self
        whole, rest = self._separate(n)
        if (quotient := rest.low // n) == rest.high // n:
            return whole + quotient
        if factored := rest._factor(n):
            factor, coarse, _ = factored
            return whole + coarse // (n // factor)
        match list(rest.terms.items()):
            case [(Div(inner, by), 1)]:
                return whole + (inner + rest.const * by) // (by * n)
            case [(Mod(inner, by), 1)] if divides(n, by) and not rest.const:
                return whole + inner // n % (by // n)
        return whole + Index(0, {Div(rest, n): 1})

    def __mod__(self, n: int) -> Index:
        if n == 0:
            return Index()
        _, rest = self._separate(n)
        if rest.low // n == rest.high // n:
            return rest - rest.low // n * n
        for atom, c in rest.terms.items():
            if isinstance(atom, Mod) and divides(n, c * atom.by):
                return (rest - Index(0, {atom: c}) + atom.inner * c) % n
        if factored := rest._factor(n):
            factor, coarse, fine = factored
            return coarse % (n // factor) * factor + fine
        return Index(0, {Mod(rest, n): 1})

    def _separate(self, n: int) -> tuple[Index, Index]:
        """`whole` and `rest` such that self is `whole * n + rest`."""
        (quotient, remainder), even = divide(self.const, n), {a: c for a, c in self.terms.items() if divides(n, c)}
        if not even and quotient == 0:
            return Index(), self
        whole = Index(quotient, {atom: c // n for atom, c in even.items()})
        return whole, Index(remainder, {atom: c for atom, c in self.terms.items() if atom not in even})

    def _factor(self, n: int) -> tuple[int, Index, Index] | None:
        """A factor of n such that self is `coarse * factor + fine`, where `fine` never carries."""
        factors = {common_factor(c, n) for c in self.terms.values()}
        for factor in sorted(factors - {1}, key=lambda each: (size_hint(each), str(each)), reverse=True):
            coarse, fine = self._separate(factor)
            if fine.within(factor):
                return factor, coarse, fine
        return None

    def within(self, size: int) -> bool:
        return self._at_most(0, self.low) and self._at_most(self.high + 1, size)

    def _at_most(self, a: int, b: int) -> bool:
        """An index is worked out only inside the loops of its variables, so none of those is empty."""
        return at_most_unless_empty(a, b, (var.extent for var in self.vars))

    def stride(self, var: Var) -> int | None:
        """How far one step of `var` moves this index, or None where that is not constant."""
        if any(var in vars_of(atom) for atom in self.terms if not isinstance(atom, Var)):
            return None
        return self.terms.get(var, 0)

    def distance(self, var: Var) -> float:
        """How far the first step of `var` moves this index. Infinite where it does not, or where data decides."""
        origin = dict.fromkeys(self.vars, Index())
        step = self.substitute(origin | {var: Index(1)}).const - self.substitute(origin).const
        return abs(size_hint(step)) or math.inf

    def atoms(self) -> Iterator[Atom]:
        """Every atom at any depth, inner ones first."""
        for atom in self.terms:
            if isinstance(atom, Div | Mod):
                yield from atom.inner.atoms()
            yield atom

    def substitute(self, values: Mapping[Var, Index], scalars: Mapping[Scalar, Scalar] | None = None) -> Index:
        def rebuilt(atom: Atom) -> Index:
            match atom:
                case Div(inner, by):
                    return inner.substitute(values, scalars) // by
                case Mod(inner, by):
                    return inner.substitute(values, scalars) % by
                case Lookup(value, extent) if scalars:
                    return Index(0, {Lookup(scalars[value], extent): 1})
                case Var() if atom in values:
                    return values[atom]
            return Index(0, {atom: 1})

        if all(isinstance(atom, Var) and atom not in values for atom in self.terms):
            return self
        return total(rebuilt(atom) * c for atom, c in self.terms.items()) + self.const

    def format(self, name: Callable[[Atom], str], size: Callable[[int], str] = "({})".format) -> str:
        """As a Python expression. `name` gives the text of each lookup, and may give that of any other atom."""

        def signed(number: int) -> tuple[str, str]:
            return ("+", size(number)) if isinstance(number, Size) else ("+-"[number < 0], str(abs(number)))

        def term(atom: Atom, c: int) -> str:
            text = atom.name if isinstance(atom, Var) else name(atom)
            if not text and isinstance(atom, Div | Mod):
                inner = atom.inner.format(name, size)
                text = f"{inner if inner.isidentifier() else f'({inner})'} {'//' if isinstance(atom, Div) else '%'} "
                text += signed(atom.by)[1]
            sign, factor = signed(c)
            return f"{sign} {text}" + (f" * {factor}" if factor != "1" else "")

        parts = [term(atom, c) for atom, c in sorted(self.terms.items(), key=lambda item: -size_hint(item[1]))]
        if parts and parts[0][0] == "+":
            if self.const:
                parts.append(" ".join(signed(self.const)))
            return " ".join(parts)[2:]
        return " ".join(["".join(signed(self.const)).lstrip("+"), *parts])  # a unary minus would bind before // and %


At: TypeAlias = tuple[Index, ...]
"""The position of one element: an index for each axis."""


def _bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Div):
        return atom.inner.low // atom.by, atom.inner.high // atom.by
    if isinstance(atom, Var):
        return 0, atom.extent - 1
    # Nothing runs in a loop of no trips, but a remainder or a lookup in an empty axis has a value, which is outside it.
    extent = atom.by if isinstance(atom, Mod) else atom.extent
    return 0, extent - at_most_unless_empty(1, extent, (var.extent for var in vars_of(atom)))


def vars_of(atom: Atom) -> frozenset[Var]:
    if isinstance(atom, Var):
        return frozenset([atom])
    return atom.value.vars if isinstance(atom, Lookup) else atom.inner.vars


def free_vars(at: Iterable[Index]) -> frozenset[Var]:
    return frozenset().union(*(index.vars for index in at))


def listed_vars(at: Iterable[Index]) -> tuple[Var, ...]:
    """The variables written in `at`, in order."""
    return tuple(dict.fromkeys(atom for index in at for atom in index.atoms() if isinstance(atom, Var)))


def trips(variables: Iterable[Var]) -> int:
    return math.prod(var.extent for var in variables)


def typical_trips(variables: Iterable[Var]) -> int:
    return math.prod(size_hint(var.extent) for var in variables)


def index_of(var: Var) -> Index:
    """A loop of one trip needs no variable."""
    return Index(0, {var: 1}) if var.extent not in (0, 1) else Index()


def span(prefix: str, shape: Sequence[int], depth: int = 0) -> At:
    """A position that runs over all of `shape`."""
    return tuple(index_of(Var(f"{prefix}{axis}", size, depth)) for axis, size in enumerate(shape))


def total(parts: Iterable[Index]) -> Index:
    """A sum in which quotients and remainders of one number are joined again."""
    const, terms = 0, {}
    for part in parts:
        const += part.const
        for atom, c in part.terms.items():
            if (c := terms.get(atom, 0) + c) != 0:
                terms[atom] = c
            else:
                del terms[atom]
    result = Index(const, terms)
    while (joined := _join_remainder(result)) is not None:
        result = joined
    return result


def _join_remainder(index: Index) -> Index | None:
    remainders = [(atom, c) for atom, c in index.terms.items() if isinstance(atom, Mod)]
    for atom, c in remainders:
        quotient = atom.inner // atom.by
        rest = index - Index(0, {atom: c})
        if all(index.terms.get(part) == k * c * atom.by for part, k in quotient.terms.items()):
            return rest - quotient * (c * atom.by) + atom.inner * c
        for upper, k in remainders:
            if k == c * atom.by and upper.inner == quotient:
                joined = rest - Index(0, {upper: k}) + atom.inner % (atom.by * upper.by) * c
                if joined.length < index.length:
                    return joined
    return None


def flatten(at: Sequence[Index], shape: Sequence[int]) -> Index:
    """The offset of an element in row-major order."""
    return total(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(at))


def unflatten(offset: Index, shape: Sequence[int]) -> At:
    """The first axis takes no remainder, so an offset that is out of range gives a position that is too."""
    at = [offset // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(index % size if axis else index for axis, (index, size) in enumerate(zip(at, shape, strict=True)))


def split_vars(indices: Iterable[Index]) -> dict[Var, Index]:
    """Replace loops by pairs of nested loops, so that quotients and remainders vanish where they can.

    Where two indices ask for splits that exclude each other, the earlier one wins.
    """
    splits: dict[Var, Index] = {}
    for index in indices:
        index = index.substitute(splits)
        while step := _next_split(index):
            splits = step | {var: value.substitute(step) for var, value in splits.items()}
            index = index.substitute(step)
    return splits


def _next_split(index: Index) -> dict[Var, Index]:
    for atom in index.atoms():
        if not isinstance(atom, Div | Mod):
            continue
        for var, c in atom.inner.terms.items():
            period = atom.by // common_factor(c, atom.by)
            if isinstance(var, Var) and period not in (1, var.extent) and divides(period, var.extent):
                outer = Var(f"{var.name}a", var.extent // period, var.depth)
                return {var: index_of(outer) * period + index_of(Var(f"{var.name}b", period, var.depth))}
    return {}


def invert(at: At, shape: Shape, position: At) -> dict[Var, Index] | None:
    """The values of `at`'s variables at which it equals `position`.

    None unless `at` visits each element of `shape` exactly once.
    """
    if not all(index.within(size) for index, size in zip(at, shape, strict=True)):
        return None
    offset = flatten(at, shape)
    splits = split_vars([offset])
    offset, target = offset.substitute(splits), flatten(position, shape)
    digits: dict[Var, Index] = {}
    stride = 1
    for var, c in sorted(offset.terms.items(), key=lambda item: size_hint(item[1], LARGE)):
        if not isinstance(var, Var) or c != stride:
            return None
        digits[var] = target // stride % var.extent
        stride *= var.extent
    wholes = {var: splits.get(var, index_of(var)) for var in free_vars(at)}
    if offset.const or stride != math.prod(shape) or not free_vars(wholes.values()) <= digits.keys():
        return None
    return {var: whole.substitute(digits) for var, whole in wholes.items()}


def covers(at: At, shape: Shape) -> bool:
    """Whether `at` visits each element of `shape` exactly once, outside any reduction."""
    return not any(var.depth for var in free_vars(at)) and invert(at, shape, span("e", shape)) is not None
