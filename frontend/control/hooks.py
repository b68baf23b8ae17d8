"""What a converted function calls. On values that Python has, each hook does what Python would."""

import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from ...ir.primitives import CHECK_INDEX, NOT
from ...ir.types import I64
from ..jit.guards import MISSING, Source
from ..jit.reach import COMPUTING, TEXT
from ..jit.reads import cell_source
from ..tensor import Tensor, apply, as_dtype, constant
from ..tracing.symbolic_sizes import as_number
from ..tracing.traced_number import Number, plain
from ..versioned import Versioned
from . import built_ins, protocols, staging  # noqa: F401 (built_ins registers its models)
from .calls import HOOKS, callee, special_method
from .joining import UNBOUND, UNSET
from .protocols import Pattern, contains, delegate, iterable, keywords, operate, tested, unpacked
from .recording import changes, follow, new, read, reads, real, result, watched
from .staging import Statement, Turn, is_traced

# Decisions.


def _statement(names: Sequence[str], live: Sequence[str]) -> Statement:
    frame = sys._getframe(2)

    def variables() -> dict[str, Any]:
        found = frame.f_locals
        return {name: found.get(name, UNBOUND) for name in names}

    return Statement((frame.f_code, frame.f_lasti), variables, live, frame.f_code.co_name == "construct")


def branch(test: Any, names: Sequence[str], live: Sequence[str]) -> Iterator[Turn]:
    return staging.branch(tested(test), _statement(names, live))


def loop(names: Sequence[str], live: Sequence[str]) -> Iterator[Turn]:
    return staging.loop(_statement(names, live))


def truth(value: Any) -> Any:
    return staging.truth(tested(value))


def choose(test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    return staging.choose(tested(test), yes, no)


def none_of(*values: Any) -> Any:
    truths = list(map(truth, values))
    if not (open := [each for each in truths if isinstance(each, Tensor)]) or any(each is True for each in truths):
        return not any(each is True for each in truths)
    return Number.of(apply(NOT, open[0] if len(open) == 1 else staging.truth(sum(open[1:], open[0]))))


def logic(is_and: bool, value: Any, *others: Callable[[], Any]) -> Any:
    """`value and other() and ...`, or the same with `or`."""
    if not others:
        return value
    ways = (lambda: logic(is_and, others[0](), *others[1:])), (lambda: value)
    return choose(value, *ways[:: 1 if is_and else -1])


# Variables that are not the function's own. A lambda that reads one shows where it is.


def variable(getter: FunctionType) -> Any:
    value = MISSING if (source := _source(getter)) is None else read(source)
    return getter() if value is MISSING else value


def _source(getter: FunctionType) -> Source | None:
    """Returns None for a variable of a function that this trace has called."""
    if not getter.__closure__:
        return reads().global_source(getter, getter.__code__.co_names[0])
    (cell,) = getter.__closure__
    return cell_source(cell, getter.__code__.co_freevars[0]) if reads().is_outer_cell(cell) else None


def assigns(*getters: FunctionType) -> None:
    """Comes at the start of a function that may assign to these."""
    for source in filter(None, map(_source, getters)):
        reads().keep(*source)


def rebinds(name: str) -> None:
    changes(None, repr(name))


def imports(module: str, level: int, names: Sequence[str]) -> None:
    """Comes before an import."""
    builder, package = reads(), sys._getframe(1).f_globals.get("__package__")
    with suppress(ImportError):
        name = importlib.util.resolve_name("." * level + module, package)
        builder.keep(dict.get, sys.modules, name.partition(".")[0])
        if (imported := builder.keep(dict.get, sys.modules, name)) is not MISSING:
            for each in names:
                if builder.keep_own(imported, each) is MISSING:
                    callee(hasattr)(imported, each)


def unconverted(what: str) -> None:
    reads().give_up(f"it defines {what}")


# Other reads and writes.


class attributes:
    """`attributes(x).name` is `x.name`, to read, set or delete."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        _OWNER.__set__(self, owner)

    def __getattribute__(self, name: str) -> Any:
        return protocols.get_attribute(_OWNER.__get__(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        protocols.set_attribute(_OWNER.__get__(self), name, value)

    def __delattr__(self, name: str) -> None:
        protocols.delete_attribute(_OWNER.__get__(self), name)


_OWNER = vars(attributes)["owner"]


class items:
    """`items(x)[key]` is `x[key]`, to read, set or delete."""

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, key: Any) -> Any:
        if isinstance(self.container, Tensor):
            return protocols.get_item(self.container, key)
        if _is_traced_integer(key) and _is_sequence(self.container) and (choices := list(iterable(self.container))):
            if all(map(callable, choices)):
                return _Chosen(choices, key)
            return _switch([partial(operator.getitem, choices, number) for number in range(len(choices))], key)
        return protocols.get_item(self.container, plain(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        protocols.set_item(self.container, key, value)

    def __delitem__(self, key: Any) -> None:
        protocols.delete_item(self.container, key)


def is_in(item: Any, container: Any) -> Any:
    return contains(container, item)


def operand(value: Any) -> Any:
    """Is for a value that Python's own syntax goes on to hash, compare or test."""
    return watched(value, COMPUTING)


def hashed(key: Any) -> Any:
    return watched(plain(key), COMPUTING)


def formatted(value: Any) -> Any:
    return watched(plain(value), COMPUTING | TEXT)


def each_unpacked(source: Any, pattern: Pattern) -> Iterator[Any]:
    return (unpacked(item, pattern) for item in iterable(source))


class managed:
    """`with managed(x)` is `with x`."""

    def __init__(self, manager: Any, pattern: Pattern | None = None) -> None:
        self.enter, self.exit = (special_method(manager, name) for name in ("__enter__", "__exit__"))
        self.pattern = pattern
        if self.enter is None or self.exit is None:
            raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")

    def __enter__(self) -> Any:
        value = result(callee(self.enter)())
        return unpacked(value, self.pattern) if self.pattern else value

    def __exit__(self, *error: Any) -> Any:
        return callee(self.exit)(*error)


def matched(subject: Any, names: Sequence[str], *named: Callable[[], Any]) -> Any:
    """Is for the subject of a `match`, whose patterns have these attributes, and these classes and dotted names."""
    values = []
    for getter in named:
        with suppress(NameError, AttributeError):  # its case may not be reached
            values.append(plain(getter()))
    classes = [each for each in values if isinstance(each, type)]
    fields = [name for each in classes for name in callee(getattr)(each, "__match_args__", ())]
    if reach := follow([subject := plain(subject), *values], COMPUTING | {"get"}):
        reach.add_probed([*names, *fields])
        reads().follow(reach)
    return subject


# What a `for` loop runs over.


class LoopItems:
    """After a `break` on a tensor, the rest of a sequence is traced under a branch. An iterator may have no end."""

    def __init__(self, source: Any) -> None:
        self.is_finite = isinstance(source, Sized) and not isinstance(source, Iterator)
        self.rest, self.item = iter(iterable(source)), UNSET

    def has(self, count: int, going: Any) -> bool:
        if going is False or not (self.is_finite or going):
            return False
        self.item = next(self.rest, UNSET)
        return self.item is not UNSET

    def at(self, count: int) -> Any:
        return self.item


class _Counting:
    def __init__(self, *bounds: Any) -> None:
        numbers = [
            Number.of(as_dtype(each.reshape(()), I64)) if is_traced(each) else operator.index(each) for each in bounds
        ]
        self.start, self.stop = (0, *numbers) if len(numbers) == 1 else numbers[:2]
        self.step = operator.index(numbers[2]) if len(numbers) > 2 else 1

    def has(self, count: Any, going: Any) -> Any:
        more = self.at(count) < self.stop if self.step > 0 else self.at(count) > self.stop
        return going is not False and more is not False and (more if going is True else going & more)

    def at(self, count: Any) -> Any:
        """The number lies between the bounds, so it needs none of a Number's checks."""
        start, count = (Tensor.snapshot(each) if isinstance(each, Tensor) else each for each in (self.start, count))
        value = start + count * self.step
        return Number.of(value) if isinstance(value, Tensor) else value


def following(count: Any) -> Any:
    """Adds 1 to the count of a loop's steps, which cannot reach the end of 64 bits."""
    return Number.of(Tensor.snapshot(count) + 1) if isinstance(count, Tensor) else count + 1


def _is_traced_integer(value: Any) -> bool:
    return is_traced(value) and value.size == 1 and value.dtype.numpy.kind in "iu"


def counting(function: Any, *args: Any) -> Any:
    """For `function(*args)`, where that is spelled `range`."""
    if function is not range:
        return LoopItems(result(callee(function)(*args)))
    args = tuple(as_number(watched(each)) for each in args)
    range(*(1 if _is_traced_integer(each) else each for each in args))  # raises what Python would
    return _Counting(*args)


# A tensor as an index into a Python sequence.


def _is_sequence(value: Any) -> bool:
    return type(value) in (list, tuple) or (isinstance(value, Versioned) and hasattr(value, "append"))


class _Chosen:
    is_immutable = True

    def __init__(self, functions: list[Any], index: Tensor) -> None:
        self._functions, self._index = functions, index

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _switch([lambda each=each: callee(each)(*args, **kwargs) for each in self._functions], self._index)

    def __getattr__(self, name: str) -> Any:
        return protocols.get_attribute(self._functions[self._index], name)


def _switch(ways: Sequence[Callable[[], Any]], index: Tensor) -> Any:
    position = apply(CHECK_INDEX, as_dtype(index.reshape(()), I64), constant(len(ways), I64), from_end=True)

    def among(start: int, end: int) -> Any:
        if (middle := (start + end) // 2) == start:
            return ways[start]()
        return staging.choose(position < middle, lambda: among(start, middle), lambda: among(middle, end))

    return among(0, len(ways))


_OF_VARIABLES = [variable, assigns, rebinds, imports, real, unconverted]
_OF_VALUES = [attributes, items, is_in, operate, operand, hashed, formatted, keywords, managed, matched, plain]
_OF_CALLS = [callee, new, result]
_OF_LOOPS = [iterable, unpacked, each_unpacked, delegate, LoopItems, counting, following]
_OF_DECISIONS = [tested, truth, none_of, logic, choose, branch, loop]
for _hook in (*_OF_VARIABLES, *_OF_VALUES, *_OF_CALLS, *_OF_LOOPS, *_OF_DECISIONS):
    setattr(HOOKS, _hook.__name__, _hook)
vars(HOOKS).update(UNBOUND=UNBOUND, UNSET=UNSET)
