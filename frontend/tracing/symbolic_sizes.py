"""Run-time sizes as a traced function sees them. What it decides by one, the graph then requires."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ...ir import sizes
from ...ir.conditions import Condition, assumptions, check_all, noting_assumptions
from ...ir.errors import ArgumentError, Origin, ShapeError, TraceError
from ...ir.graph import Graph, Node, Value
from ...ir.primitive import Kind, Primitive
from ...ir.primitives import BROADCAST, MEASURE, REQUIRE, SIZE, SLICE
from ...ir.sizes import Size, Values, is_measured, resolve, resolved, symbols_in, with_zero, without_zero
from ...ir.types import Shape
from ..origins import running_operator, user_origin
from ..tensor import Tensor, Tracer, Variable, apply, tracer
from ..trees import map_leaves
from .traced_number import Number

MOST_GUESSES = 8  # for one operator, which may refuse every size


class Host(Tracer, Protocol):
    """What `Symbols` needs of its trace."""

    graph: Graph
    speculating: list[Hashable]
    run_part: Any
    write_count: int
    fixed_because: str

    def needs_python(self, reason: str) -> None: ...
    def leave_speculation(self, reason: str) -> None: ...
    def run_so_far(self) -> None: ...
    def resolve_sizes(self, values: dict[str, int]) -> None: ...


class Symbols:
    """The run-time sizes of one trace. `examples` has those of the call that is being traced, if there is one."""

    def __init__(self, trace: Host) -> None:
        self.trace, self.in_use = trace, False
        self.examples: dict[str, int] = {}
        self.fixed: dict[str, int] = {}  # those that Python has needed: the graph has numbers in their place
        self.measured: dict[str, Value] = {}
        self.local: set[str] = set()  # measured inside a branch or loop
        self.required: dict[Condition, Origin] = {}
        self._typical = sizes.TYPICAL  # what comparisons are decided for, where there is no example
        self._guess: tuple[Condition, int] | None = None  # the latest, and how many nodes the graph then had

    def outer(self, size: int) -> Any:
        """A size such as min(1, N?) becomes the number that it is for all but 0, since a 1 must broadcast."""
        if isinstance(size := resolve(size, self.fixed), Size) and not isinstance(without_zero(size), Size):
            size = self.simplified(size)
        return TracedSize(size, self) if isinstance(size, Size) else size

    def simplified(self, size: int) -> int:
        """The formula that it has where no input is empty. A call in which the two differ is refused."""
        if (simple := with_zero(without_zero(size))) != size:
            self.require(Condition(size, "==", simple))
        return simple

    def require(self, condition: Condition, origin: Origin | None = None) -> None:
        if not condition.verdict():
            self.required.setdefault(condition, origin or user_origin(running_operator.get()))

    def inner(self, tree: Any) -> Any:
        def plain(leaf: Any) -> Any:
            return resolve(leaf.size if isinstance(leaf, TracedSize) else leaf, self.fixed)

        return map_leaves(plain, tree)

    def measure(self, count: Tensor) -> Any:
        """A number from data, as a size."""
        name, self.in_use = f"_{len(self.measured)}", True
        self.measured[name] = value = self.trace.value_of(count)
        self.local |= {name} if self.trace.speculating else set()
        self.trace.record_all(MEASURE, [value], name=name)
        return self.outer(sizes.symbol(name))

    def append(self, prim: Primitive, operands: Iterable[Value], attrs: dict[str, Any], origin: Origin) -> Node:
        """Add a node. Where it needs two sizes to be equal, and they may be, they are required to."""
        operands = list(operands)
        while True:
            attrs = {name: self.inner(attr) for name, attr in attrs.items()}
            try:
                with noting_assumptions() as assumed:
                    node = self.trace.graph.append(prim, operands, attrs, origin)
            except ShapeError as error:
                operands = self._equated(prim, operands, attrs["shape"] if prim is BROADCAST else (), error, origin)
                continue
            if any(each.verdict_without_zero() is False for each in assumed):  # it would serve empty inputs alone
                prim.infer(*(without_zero(each.type) for each in operands), **map_leaves(without_zero, attrs))
            if all(each.verdict(self.examples) is not False for each in assumed):
                return node
            self.trace.graph.remove([node])
            self.fix_inputs("they do not fit")  # so that the error is the usual one

    def _equated(
        self, prim: Primitive, operands: list[Value], wanted: Shape, error: ShapeError, origin: Origin
    ) -> list[Value]:
        """The operands, with one difference fewer among their sizes, or from the shape that a broadcast wants."""
        if not error.pairs:
            raise error
        if (condition := Condition(error.pairs[0][0], "==", error.pairs[0][1])).verdict_without_zero() is False:
            raise error
        if condition.verdict(self.examples) is False:  # one of them may be 1, which broadcasts
            self.fix_inputs("two of them differ")
            return operands
        self.required.setdefault(condition, origin)
        pair = error.pairs[0]
        new, old = sorted(pair, key=partial(_name_order, operands if prim.kind is Kind.MAP else []))

        def renamed(value: Value) -> Value:
            shape, rank = tuple(new if size == old else size for size in value.shape), value.type.rank
            if wanted:  # another axis may have the same size, and be right as it is
                axes = zip(value.shape, ((1,) * rank + wanted)[-rank:], strict=True)
                shape = tuple(asked if (own, asked) == pair else own for own, asked in axes)
            if shape == value.shape:
                return value
            return self.trace.graph.add(SLICE, value, like=origin, starts=(0,) * rank, sizes=shape, steps=(1,) * rank)

        return list(map(renamed, operands))

    def are_equal(self, a: Shape, b: Shape) -> bool:
        """Whether the sizes are the same on each axis, or have been required to be."""
        return len(a) == len(b) and all(
            x == y or Condition(x, "==", y) in self.required or Condition(y, "==", x) in self.required
            for x, y in zip(a, b, strict=True)
        )

    def with_shape(self, value: Value, shape: Shape) -> Value:
        """The value, under other names for its sizes."""
        return value if value.shape == shape else self.trace.record(BROADCAST, (value,), {"shape": shape})

    def decide(self, condition: Condition) -> bool:
        """The user's code gets the truth about a measured size, even if the graph so far must run for that."""
        if not running_operator.get() and any(map(is_measured, symbols_in(self.inner(condition)))):
            self.fix(symbols_in(condition))
        if (verdict := (condition := self.inner(condition)).verdict()) is not None:
            return verdict
        if (known := condition.verdict_without_zero()) is None:
            known = condition.verdict(self.examples)
        verdict = _likely(condition, self._typical) if known is None else known
        if (taken := condition if verdict else condition.negated()) not in self.required:
            self.required[taken] = user_origin(running_operator.get())
            self._guess = (taken, len(self.trace.graph)) if known is None and taken.relation == "<=" else None
        return verdict

    def accommodate(self, run: Callable[[], Any]) -> Any:
        """Run an operator. Where a guess at an inequality makes it refuse at once, it gets another guess."""
        writes = self.trace.write_count
        for retries_left in reversed(range(MOST_GUESSES)):
            self._guess = None
            try:
                return run()
            except ArgumentError:
                if not retries_left or writes != self.trace.write_count or not self._guess_again():
                    raise

    def _guess_again(self) -> bool:
        """Find another typical size, which overturns the latest guess and keeps those before it."""
        if not self._guess or self._guess[1] != len(self.trace.graph):
            return False
        guess = self._guess[0]
        wanted = [guess.negated(), *(each for each in self.required if each.relation == "<=" and each != guess)]
        limits = [abs(resolve(each.right - each.left, dict.fromkeys(symbols_in(each), 0))) for each in wanted]
        for size in (*(1 << power for power in (*range(6, 32), 4, 3, 2)), *limits):
            if size > 1 and all(_likely(each, size) for each in wanted):
                self._typical = size
                del self.required[guess]
                return True
        return False

    def fix(self, names: Iterable[str]) -> None:
        """Python needs these as numbers."""
        if any(map(is_measured, unknown := sorted(set(names) - self.fixed.keys()))):
            self.trace.needs_python("Python needs a size that depends on data")
            self.trace.run_so_far()
        elif unknown:
            self.trace.leave_speculation(reason := f"Python needs the size {unknown[0]} as a number")
            if not self.examples:
                hint = "Arithmetic and comparisons on it are fine, and so is `for ... in range(size)`."
                raise TraceError(f"This cannot be compiled for variable sizes: {reason}.", hint).at(user_origin())
            self.fix_inputs(reason)

    def fix_inputs(self, reason: str) -> None:
        """From here on, the trace is for the sizes of this call alone."""
        if self.examples.keys() - self.fixed.keys():
            self.trace.leave_speculation(reason)
            self.trace.fixed_because = reason
            self.learn(self.examples)

    def learn(self, values: dict[str, int]) -> None:
        self.fixed |= values
        check_all(self.required.items(), self.fixed)  # no Program will, if the graph runs by parts
        self.trace.graph.remove([node for node in self.trace.graph.ordered(MEASURE) if node.attrs["name"] in values])
        self.trace.resolve_sizes(values)

    def finish(self) -> None:
        required = {self.inner(condition): origin for condition, origin in reversed(self.required.items())}
        _add_requirements(self.trace.graph, self._rule_out_zeros([*reversed(required.items())]), set())

    def _rule_out_zeros(self, required: list[tuple[Condition, Origin]]) -> list[tuple[Condition, Origin]]:
        """Where a call with 0 is refused anyway, `N?` becomes `N`, of which the passes can prove more.

        Returns the requirements that are left, and `1 <= N` with the line that needs it.
        """
        graph = self.trace.graph
        names = [name for name in sorted(symbols_in([value.type for value in graph.inputs])) if name.endswith("?")]
        needs = [*assumptions(graph), *required] if names else []
        lines: dict[str, Origin] = {}
        for name, (condition, origin) in itertools.product(names, needs):
            if name not in lines and name in symbols_in(condition) and condition.verdict({name: 0}) is False:
                lines[name] = origin
        plain = {name: without_zero(sizes.symbol(name)) for name in lines}
        if not plain or not _keeps_its_types(graph, plain):
            return required
        graph.resolve_sizes(plain)
        left = [(resolved(condition, plain), origin) for condition, origin in required]
        left = [(condition, origin) for condition, origin in left if not condition.verdict()]
        return [*left, *((Condition(1, "<=", plain[name]), origin) for name, origin in lines.items())]


def _name_order(operands: list[Value], size: int) -> tuple[Any, ...]:
    """Which of two equal sizes gives its name to both: the simpler, but of two polynomials that of the larger operand.

    So scores keep their sizes when they meet a mask that has symbols of its own, and still match their keys and values.
    """
    is_polynomial = "(" not in str(size)
    elements = [sizes.size_hint(each.type.size) for each in operands if is_polynomial and size in each.shape]
    return isinstance(size, Size), not is_polynomial, -max(elements, default=0), len(str(size))


def _add_requirements(graph: Graph, required: list[tuple[Condition, Origin]], measured: set[str]) -> None:
    """One on a size that a branch or loop measures goes into that body, since the size is unknown outside it."""
    measured, inner = measured | {node.attrs["name"] for node in graph if node.prim is MEASURE}, []
    for condition, origin in required:
        if any(map(is_measured, (names := symbols_in(condition)) - measured)):
            inner.append((condition, origin))
        elif names:
            graph.append(REQUIRE, [], condition._asdict(), origin)
    for body in [body for node in graph for body in node.bodies()] if inner else ():
        _add_requirements(body, inner, measured)


def _keeps_its_types(graph: Graph, values: Values) -> bool:
    """Whether the type rules would write each size as the substitution does. A quotient has more than one form."""

    def keeps(node: Node) -> bool:
        if bodies := list(node.bodies()):
            return all(_keeps_its_types(body, values) for body in bodies)
        operands, results = (resolved([each.type for each in part], values) for part in (node.operands, node.results))
        inferred = node.prim.infer(*operands, **{name: resolved(attr, values) for name, attr in node.attrs.items()})
        return results == (inferred if isinstance(inferred, list) else [inferred])

    return all(keeps(node) for node in graph.ordered() if not node.symbols.isdisjoint(values))


def _likely(condition: Condition, size_hint: int) -> bool:
    """As for typical sizes. Those seldom equal each other, but an operator compares them to check that they do."""
    if condition.relation == "<=" or {0, 1} & {condition.left, condition.right}:
        return bool(condition.verdict(dict.fromkeys(symbols_in(condition), size_hint)))
    return (condition.relation == "==") == bool(running_operator.get())


class TracedSize(Variable, int if TYPE_CHECKING else object):
    """With whole numbers it gives another. With anything else it acts as a Number, and so does a comparison."""

    if TYPE_CHECKING:

        def __new__(cls, size: int, symbols: Symbols) -> TracedSize: ...

    def __init__(self, size: int, symbols: Symbols) -> None:
        self.size, self.symbols = size, symbols

    def number(self) -> Any:
        size = self.symbols.inner(self)
        return Number.of(apply(SIZE, value=size)) if isinstance(size, Size) else size

    def __index__(self) -> int:
        self.symbols.fix(symbols_in(self.size))
        return self.symbols.inner(self)

    def __float__(self) -> float:
        return float(operator.index(self))

    def __bool__(self) -> bool:
        return self.symbols.decide(Condition(self.size, "!=", 0))

    def __hash__(self) -> int:
        return hash(operator.index(self))

    def __repr__(self) -> str:
        """Text that the user's function makes must have the number, where a call has one."""
        if tracer() is (trace := self.symbols.trace) and trace.run_part and not running_operator.get():
            operator.index(self)
        return str(self.symbols.inner(self))

    def __format__(self, spec: str) -> str:
        return format(operator.index(self), spec) if spec else repr(self)

    def __neg__(self) -> Any:
        return self.symbols.outer(-self.size)

    def __abs__(self) -> Any:
        return self.symbols.outer(sizes.maximum(self.size, -self.size))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def compare(self, condition: Condition, as_numbers: Callable[[], Any]) -> Any:
        """An `if` can keep both its ways in the graph. Where it cannot, `bool` requires the one that it takes.

        A way that only an empty input takes is not traced, since its shapes seldom agree with those of the other.
        """
        if (verdict := condition.verdict()) is not None:
            return verdict
        if condition.verdict_without_zero() is not None:
            return self.symbols.decide(condition)
        test = as_numbers()
        vars(test)["decide"] = lambda: self.symbols.decide(condition)
        return test


def is_whole(value: Any) -> bool:
    return isinstance(value, TracedSize | Size | int) or (hasattr(value, "__index__") and not hasattr(value, "__len__"))


def as_number(value: Any) -> Any:
    return value.number() if isinstance(value, Variable) else value


_CONDITIONS: dict[str, Callable[[int, int], Condition]] = {
    "eq": lambda a, b: Condition(a, "==", b),
    "ne": lambda a, b: Condition(a, "!=", b),
    "le": lambda a, b: Condition(a, "<=", b),
    "lt": lambda a, b: Condition(a + 1, "<=", b),
    "ge": lambda a, b: Condition(b, "<=", a),
    "gt": lambda a, b: Condition(b + 1, "<=", a),
}


def _define(name: str, reflected: bool = False) -> None:
    function = getattr(operator, name)

    def method(self: TracedSize, other: Any) -> Any:
        def as_numbers() -> Any:
            pair = self.number(), as_number(self.symbols.outer(other) if isinstance(other, Size) else other)
            return function(*pair[:: -1 if reflected else 1])

        if type(other) in (tuple, list, str) and name == "mul":
            return other * operator.index(self)
        if not is_whole(other) or name in ("truediv", "pow"):
            return (
                as_numbers() if isinstance(other, Tensor | Variable) or hasattr(other, "__float__") else NotImplemented
            )
        exact: Any = other if isinstance(other, TracedSize | Size) else operator.index(other)
        a, b = self.symbols.inner((exact, self) if reflected else (self, exact))
        return (
            self.compare(_CONDITIONS[name](a, b), as_numbers)
            if name in _CONDITIONS
            else self.symbols.outer(function(a, b))
        )

    setattr(TracedSize, f"__{'r' if reflected else ''}{name}__", method)


for _name in ("add", "sub", "mul", "floordiv", "mod", "truediv", "pow"):
    _define(_name)
    _define(_name, reflected=True)
for _name in _CONDITIONS:
    _define(_name)


def _extreme(builtin: Callable[..., Any], exact: Callable[[int, int], int]) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        traced = [each for each in args if isinstance(each, TracedSize)]
        if options or len(args) != 2 or not traced or not all(isinstance(each, TracedSize | int) for each in args):
            return builtin(*args, **options)
        return traced[0].symbols.outer(exact(*traced[0].symbols.inner(args)))

    return extreme


# For an operator's sizes: a formula, where `min` and `max` would require one of the two to be the smaller.
smaller, larger = _extreme(min, sizes.minimum), _extreme(max, sizes.maximum)

# What a traced function gets for these built-ins, which would otherwise need the number.
BUILTINS: dict[Any, Callable[..., Any]] = {
    len: lambda x: x.shape[0] if isinstance(x, Tensor) and x.ndim else len(x),
    int: lambda *args, **options: args[0] if [*map(type, args)] == [TracedSize] else int(*args, **options),
    min: smaller,
    max: larger,
}
