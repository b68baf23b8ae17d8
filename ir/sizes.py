"""Sizes that are known only at run time: polynomials in symbols, their quotients and their minima.

A Size does arithmetic like an int, and annotations call it one. `==` compares the written form, so unequal Sizes may
have equal values. `<` answers only what holds for all values; `at_most` and `size_hint` serve where that is open.
"""

from __future__ import annotations

import ast
import dataclasses
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .errors import UnsupportedError

MAX_LENGTH = 8192
TYPICAL, TYPICAL_MEASURED = 32, 4096

Values: TypeAlias = Mapping[str, int]
"""By the symbols' names."""


class _Atom(NamedTuple):
    """A symbol, or `op` of two sizes."""

    text: str
    op: str = ""
    args: tuple[int, ...] = ()


_Product: TypeAlias = tuple[_Atom, ...]  # sorted


class Size(int if TYPE_CHECKING else object):
    """Never constant: arithmetic in which the symbols cancel gives an int."""

    __slots__ = ("symbols", "terms", "text")

    if TYPE_CHECKING:

        def __new__(cls, terms: Mapping[_Product, int]) -> Size: ...

    def __init__(self, terms: Mapping[_Product, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda item: (len(item[0]), item[0]), reverse=True))
        self.symbols = frozenset().union(*(symbols_in(a.args) if a.op else [a.text] for key in terms for a in key))
        parts = [
            ([str(abs(c))] if abs(c) != 1 or not key else []) + [a.text for a in key] for key, c in self.terms.items()
        ]
        signs = ["+" if c > 0 else "-" for c in self.terms.values()]
        self.text = "".join(sign + "*".join(part) for sign, part in zip(signs, parts, strict=True)).removeprefix("+")
        if len(self.text) > MAX_LENGTH:
            raise UnsupportedError(f"needs a run-time size whose formula is longer than {MAX_LENGTH} characters.")

    def __repr__(self) -> str:
        return self.text

    def __format__(self, spec: str) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Size) else NotImplemented

    def __add__(self, other: int) -> int:
        return _sum(self, other) if _is_size(other) else NotImplemented

    def __mul__(self, other: int) -> int:
        return _product(self, other) if _is_size(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return _floor(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> int:
        return _floor(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __le__(self, other: int) -> bool:
        return _proved(self, other) if _is_size(other) else NotImplemented

    def __ge__(self, other: int) -> bool:
        return _proved(other, self) if _is_size(other) else NotImplemented

    def __lt__(self, other: int) -> bool:
        return self + 1 <= other

    def __gt__(self, other: int) -> bool:
        return self - 1 >= other


def _is_size(value: Any) -> bool:
    return isinstance(value, int | Size)


def _terms(size: int) -> Iterable[tuple[_Product, int]]:
    return size.terms.items() if isinstance(size, Size) else ([((), size)] if size else [])


@lru_cache(1 << 14)
def _sum(a: Size, b: int) -> int:
    return _total([*a.terms.items(), *_terms(b)])


@lru_cache(1 << 14)
def _product(a: Size, b: int) -> int:
    return _total((tuple(sorted(left + right)), c * d) for left, c in a.terms.items() for right, d in _terms(b))


def _total(terms: Iterable[tuple[_Product, int]]) -> int:
    sums: dict[_Product, int] = {}
    for key, c in terms:
        sums[key] = sums.get(key, 0) + c
    sums = {key: c for key, c in sums.items() if c}
    return Size(sums) if any(sums) else sums.get((), 0)


@lru_cache(1 << 10)  # every call of a Cell with open sizes asks for its symbols
def symbol(name: str) -> int:
    """Its name says what is known of it: `N` is 1 or more, but `N?` may be 0, as may `_0`, which a graph measures."""
    return Size({(_Atom(name),): 1})


def is_measured(name: str) -> bool:
    return name.startswith("_")


def may_be_zero(name: str) -> bool:
    return name.endswith("?") or is_measured(name)


def with_zero(tree: Any) -> Any:
    """Sizes in nested tuples, with `N?` for each input's `N`."""
    return resolved(tree, {name: symbol(f"{name}?") for name in symbols_in(tree) if not may_be_zero(name)})


def without_zero(tree: Any) -> Any:
    """Sizes in nested tuples, with `N` for each `N?`. That is how users write them, and it may simplify a formula."""
    names = {name: symbol(name[:-1]) for name in symbols_in(tree) if name.endswith("?")}
    return resolved(tree, names) if names else tree


def symbols_in(tree: Any) -> frozenset[str]:
    """Of a size, or of those in nested tuples."""
    if isinstance(tree, Size):
        return tree.symbols
    return frozenset().union(*map(symbols_in, tree)) if isinstance(tree, tuple | list) else frozenset()


# Division.


def divide(a: int, b: int) -> tuple[int, int]:
    """`whole` and `rest` such that a is `whole * b + rest`. For a Size, `rest` is whatever b does not go into."""
    if not isinstance(a, Size) and not isinstance(b, Size):
        return divmod(a, b)
    (lead, scale), *_ = _terms(b)
    whole = 0
    while fits := [(key, c) for key, c in _terms(a) if not c % scale and not Counter(lead) - Counter(key)]:
        key, c = fits[0]
        step = _total([(tuple((Counter(key) - Counter(lead)).elements()), c // scale)])
        whole, a = whole + step, a - step * b
    return whole, a


def divides(b: int, a: int) -> bool:
    """For all values."""
    return divide(a, b)[1] == 0


def content(size: int) -> int:
    """The largest number that divides it for all values."""
    return math.gcd(*(c for _, c in _terms(size)))


def common_factor(a: int, b: int) -> int:
    """`b` is never negative, and neither is the factor. A formula's first term does not tell its sign."""
    factor = math.gcd(content(a), content(b))
    if isinstance(a, Size) and isinstance(b, Size):
        parts = a // content(a), -a // content(a), b // content(b)
        shared = (part for part in parts if divides(part, a) and divides(part, b))
        factor *= next((part for part in shared if at_most(0, part) or at_most(0, b // part)), 1)
    return factor


@lru_cache(1 << 14)
def _floor(a: int, b: int) -> int:
    if not isinstance(b, Size):
        return _floor_by_number(a, b) if b > 0 else _floor_by_number(-a, -b)
    whole, rest = divide(a, b)
    if rest == 0 or (at_most(0, rest) and at_most(rest + 1, b)):
        return whole
    if at_most(rest, -1) and at_most(0 if rest == -1 else -rest, b):  # a quotient by zero has no value to keep
        return whole - 1
    return _quotient(a, b)


def _floor_by_number(a: int, n: int) -> int:
    varying = [c for key, c in _terms(a) if key]
    if not varying:
        return a // n
    if max(varying) < 0:
        return -((n - 1 - a) // n)
    whole = _total((key, c // n) for key, c in _terms(a))
    rest = a - whole * n
    if not isinstance(rest, Size) or (at_most(0, rest) and at_most(rest + 1, n)):  # a minimum may be negative
        return whole
    if (factor := math.gcd(n, *(c for key, c in rest.terms.items() if key))) > 1:
        return whole + _total((key, c // factor) for key, c in rest.terms.items()) // (n // factor)
    match [(key, c) for key, c in rest.terms.items() if key]:
        case [((_Atom(_, "//", (top, int(by))),), 1)]:
            return whole + (top + rest.terms.get((), 0) * by) // (by * n)
    return whole + _quotient(rest, n)


def _quotient(a: int, b: int) -> int:
    top, by = (str(each) if str(each).removesuffix("?").isalnum() else f"({each})" for each in (a, b))
    return Size({(_Atom(f"({top}//{by})", "//", (a, b)),): 1})


# Order.


def at_most(a: int, b: int) -> bool:
    """Whether `a <= b` can be proved for all values."""
    return _never_negative(gap) if isinstance(gap := b - a, Size) else gap >= 0


def at_most_unless_empty(a: int, b: int, sizes: Iterable[int]) -> bool:
    """Whether `a <= b` can be proved for all values at which none of these sizes is 0."""
    if at_most(a, b) or not isinstance(gap := b - a, Size):
        return at_most(a, b)
    names = gap.symbols & frozenset().union(*(_vanishes_with(size) for size in sizes if isinstance(size, Size)))
    return bool(names) and at_most(0, resolve(gap, {name: symbol(name) + 1 for name in names}))


@lru_cache(1 << 12)
def _vanishes_with(size: Size) -> frozenset[str]:
    return frozenset(name for name in size.symbols if may_be_zero(name) and resolve(size, {name: 0}) == 0)


def _proved(a: int, b: int) -> bool:
    if not at_most(a, b) and not at_most(b + 1, a):
        raise UnsupportedError(f"needs to know whether {a} is more than {b}, which is open until the program runs.")
    return at_most(a, b)


@lru_cache(1 << 14)
def _never_negative(size: Size) -> bool:
    """Quotients and minima give way to their bounds, from the outermost. Then no coefficient may be negative."""
    atom = max((a for key in size.terms for a in key if a.op), key=lambda a: len(a.text), default=None)
    if atom is None:
        from_zero = resolve(size, {name: symbol(name) + (not may_be_zero(name)) for name in size.symbols})
        return all(c > 0 for _, c in _terms(from_zero))
    (a, b), (slope, rest) = atom.args, divide(size, Size({(atom,): 1}))
    falls = at_most(slope, 0)
    if atom.op == "min":
        return (any if falls else all)(at_most(0, slope * each + rest) for each in (a, b))
    if not falls and not at_most(0, slope):
        return False
    if at_most(0, a) and at_most(0, b) and at_most(0, slope * a + rest if falls else rest):
        return True
    return not isinstance(b, Size) and at_most(1 - b, slope * (a if falls else a - b + 1) + rest * b)


def minimum(a: int, b: int) -> int:
    if at_most(a, b) or at_most(b, a):
        return a if at_most(a, b) else b
    a, b = sorted((a, b), key=str)
    return Size({(_Atom(f"min({a},{b})", "min", (a, b)),): 1})


def maximum(a: int, b: int) -> int:
    return a + b - minimum(a, b)


# Values.


def resolve(size: int, values: Values) -> int:
    """With these symbols replaced, by numbers or by other Sizes. A quotient by zero is zero."""
    if not isinstance(size, Size):
        return size

    def value(atom: _Atom) -> int:
        if not atom.op:
            return values[atom.text] if atom.text in values else symbol(atom.text)
        a, b = (resolve(each, values) for each in atom.args)
        return minimum(a, b) if atom.op == "min" else b and a // b

    return sum(math.prod(map(value, key), start=c) for key, c in size.terms.items())


def resolved(tree: Any, values: Values) -> Any:
    """`resolve` for every Size in nested tuples, lists and records."""
    if isinstance(tree, Size):
        return resolve(tree, values)
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(resolved(each, values) for each in tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return dataclasses.replace(tree, **{name: resolved(each, values) for name, each in vars(tree).items()})
    return tree


def resolver(tree: Any) -> Callable[[Values], Any]:
    """`resolved` for one tree and many values. It works out each Size once, and builds anew only what holds one."""
    sizes: set[Size] = set()

    def builder(part: Any) -> Callable[[dict[Size, int]], Any] | None:
        if isinstance(part, Size):
            sizes.add(part)
            return operator.itemgetter(part)
        if isinstance(part, tuple | list):
            make, items = getattr(part, "_make", type(part)), part
        elif dataclasses.is_dataclass(part) and not isinstance(part, type):
            make, items = lambda fields: type(part)(*fields), list(vars(part).values())
        else:
            return None
        pairs = [(item, builder(item)) for item in items]
        if not any(build for _, build in pairs):
            return None
        return lambda numbers: make([build(numbers) if build else item for item, build in pairs])

    build = builder(tree)
    return lambda values: build({size: resolve(size, values) for size in sizes}) if build else tree


def evaluator(rows: Sequence[Sequence[int]]) -> Callable[[Values], list[tuple[int, ...]]]:
    """`resolved` as a Python function, for what each call of a program works out. Every symbol needs a number.

    It computes each atom and each Size once.
    """
    variables: dict[Any, str] = {}
    lines = ["def evaluate(values):"]

    def variable(part: Any) -> str:
        if not isinstance(part, Size | _Atom):
            return str(int(part))
        if part not in variables:
            if isinstance(part, Size):
                terms = (
                    ([str(c)] if c != 1 or not key else []) + [*map(variable, key)] for key, c in part.terms.items()
                )
                value = " + ".join(map("*".join, terms))
            elif not part.op:
                value = f"values[{part.text!r}]"
            else:
                a, b = map(variable, part.args)
                value = f"{a} if {a} < {b} else {b}" if part.op == "min" else f"{b} and {a} // {b}"
            variables[part] = f"v{len(variables)}"
            lines.append(f"{variables[part]} = {value}")
        return variables[part]

    if not symbols_in(rows):
        fixed = list(map(tuple, rows))
        return lambda values: fixed
    results = ", ".join("(" + "".join(f"{variable(size)}, " for size in row) + ")" for row in rows)
    exec("\n    ".join([*lines, f"return [{results}]"]), scope := {})
    return scope["evaluate"]


def as_combinations(sizes: Sequence[int]) -> tuple[list[int], list[list[int]]]:
    """The products of atoms that these sizes are sums of, and for each size its coefficient for each product."""
    terms = [dict(_terms(size)) for size in sizes]
    keys = list(dict.fromkeys(key for each in terms for key in each))
    return [_total([(key, 1)]) for key in keys], [[each.get(key, 0) for key in keys] for each in terms]


def size_hint(size: int, inputs: int = TYPICAL) -> int:
    """A stand-in for choices that change speed and never results. `inputs` is taken for each size of an input."""
    if not isinstance(size, Size):
        return size
    return max(
        1, abs(resolve(size, {name: TYPICAL_MEASURED if is_measured(name) else inputs for name in size.symbols}))
    )


_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_sizes(text: str) -> tuple[int, ...]:
    """Sizes with commas between them, as they are printed. Anything else is a ValueError."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)) if not isinstance(number, bool):
                return number
            case ast.Name(name):
                return symbol(name)
            case ast.Attribute(ast.Name(name), "_") if not is_measured(name):
                return symbol(f"{name}?")
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name("min"), [a, b], []):
                return minimum(value(a), value(b))
        raise ValueError(text)

    if all(part.strip().isdecimal() for part in text.split(",")):
        return tuple(map(int, text.split(",")))
    try:
        listed = ast.parse(f"[{text.replace('?', '._')}]", mode="eval").body  # Python's grammar has no such mark
        return tuple(map(value, listed.elts if isinstance(listed, ast.List) else [listed]))
    except (SyntaxError, RecursionError, MemoryError, ZeroDivisionError, UnsupportedError):
        raise ValueError(text) from None
