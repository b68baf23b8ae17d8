"""Finds the Python state that a trace depends on, and puts guards on it.

What a function can read is found from its bytecode, before it runs: the globals and closure variables that it names,
and, on every object that those lead to, each attribute that any of the functions found so far names. That takes in
more than is really read, which costs a needless trace at worst.

Cells, Parameters and operator objects count their own changes, so a call does no work for their attributes.
"""

import dis
import functools
import inspect
import pickle
import random
import sys
import sysconfig
from collections import UserDict, deque
from collections.abc import Callable, Iterator, Mapping, Set
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...backends.runtime.locks import hold_across_fork
from ..parameter import ParameterTuple
from ..tensor import Tensor
from ..versioned import Versioned
from .guards import Guards

_ATOMS = (int, float, complex, str, bytes, type(None), np.generic)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_IMPLICIT = ("construct", "__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__bool__", "__contains__")
_REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple"}  # these read attributes that no code names

# Every trace reads that generator's state. NumPy's stubs lack the function.
hold_across_fork(np.random.get_bit_generator().lock)  # pyright: ignore[reportAttributeAccessIssue]


class GuardBuilder:
    """Follows what a trace can read, and fills its `guards`."""

    def __init__(self, enabled: bool = True) -> None:
        self.guards, self.enabled = Guards(), enabled
        self._names: set[str] = set(_IMPLICIT)
        self._seen: dict[Any, Any] = {}  # holds the objects, so that their ids stay theirs
        self._owners: list[Any] = []  # objects whose attributes are followed by name
        self._pending: list[Any] = []
        self._packages: set[str] = {"__main__"}
        self._generators: list[tuple[Callable[[], Any], Any]] = []
        self._has_iterator = False
        for read in (random.getstate, lambda: _random_state(np.random)) if enabled else ():
            self._watch_generator(read)

    def used_up_something(self) -> bool:
        """Whether the trace drew random numbers, or may have advanced an iterator."""
        advanced = self._has_iterator and "next" in self._names
        return advanced or any(read() != state for read, state in self._generators)

    def watch_call(self, function: Any) -> None:
        """A function that is being traced. Its package counts as the user's, wherever that is installed."""
        self._packages.add(_package(getattr(function, "__self__", function)))
        self.watch(function)

    def watch(self, root: Any) -> None:
        self._pending += [root] * self.enabled
        while self._pending:
            value = self._pending.pop()
            if not isinstance(value, _ATOMS) and self._first_sight(id(value), value):
                self._visit(value)

    def _first_sight(self, key: Any, holder: Any) -> bool:
        fresh = key not in self._seen
        self._seen[key] = holder
        return fresh

    def _visit(self, value: Any) -> None:
        reach = self._pending.extend
        match value:
            case Versioned():
                self.guards.keep_version(value)
                reach(each for each in [*vars(value).values()] if isinstance(each, Versioned | ParameterTuple))
                self._packages.add(_package(type(value)))
                self._add_owner(value)
            case Tensor():
                pass  # an input of the graph
            case np.ndarray():
                self.guards.keep_array(value)
            case FunctionType():
                self._scan(value)
            case MethodType() | BuiltinMethodType():
                reach([value.__self__, getattr(value, "__func__", None)])
            case staticmethod() | classmethod() | functools.cached_property() | property():
                reach(getattr(value, name, None) for name in ("__func__", "func", "fget"))
            case functools.partial():
                reach([value.func, *value.args, *value.keywords.values()])
            case tuple() | frozenset():
                reach(value)
            case dict() | UserDict() | list() | set() | deque():
                reach(self.guards.keep_items(value))
                self._add_class(type(value))
            case np.random.Generator() | np.random.RandomState() | random.Random():
                self._watch_generator(lambda: _random_state(value))
            case Iterator():
                self._has_iterator = True
            case type():
                self._add_class(value)
                reach(vars(base).get("__init__") for base in value.__mro__ if self.is_users(base))
            case ModuleType():
                if self.is_users(value):
                    self._add_owner(value)
            case _:
                reach([inspect.getattr_static(value, "__wrapped__", None)])
                if _package(type(value)) != "cellc":
                    self._add_owner(value)

    def _watch_generator(self, read: Callable[[], Any]) -> None:
        self._generators.append((read, read()))

    def is_users(self, owner: Any) -> bool:
        """Whether a function, class or module is the user's own, and not a library's."""
        package = _package(owner)
        if package in ("cellc", "mindspore") or package in sys.builtin_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or not file.startswith(_LIBRARY_FOLDERS)

    def _add_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if self.is_users(base) and self._first_sight(("class", id(base)), base):
                self._owners.append(base)
                self._follow(base, self._names)

    def _add_owner(self, owner: Any) -> None:
        self._add_class(type(owner))
        self._owners.append(owner)
        self._follow(owner, self._names)

    def _follow(self, owner: Any, names: Set[str]) -> None:
        """Guard an object's attributes with these names, without running any of the user's code."""
        namespace = vars(owner) if type(owner).__dictoffset__ else {}
        kind = owner if isinstance(owner, type) else type(owner)
        inherited = {name for base in kind.__mro__ if self.is_users(base) for name in names & vars(base).keys()}
        everything = names & _REFLECTION and not isinstance(owner, type | ModuleType)
        own = set(namespace) if everything else names & namespace.keys()
        self._pending += [namespace[name] for name in own]
        if not isinstance(owner, Versioned):
            for name in own | inherited:  # an inherited name must stay absent here
                self._keep_entry(owner, namespace, name)
        for name in inherited if owner is not kind else ():
            if isinstance(inspect.getattr_static(kind, name), MemberDescriptorType):  # a slot
                self._pending.append(self.guards.keep_value(functools.partial(getattr, owner, name, None), name))

    def _keep_entry(self, owner: Any, namespace: Mapping[str, Any], name: str) -> None:
        if self._first_sight((id(owner), name), owner):
            self.guards.keep_entry(namespace, name)

    def _scan(self, function: FunctionType) -> None:
        self._pending.append(vars(function).get("__wrapped__"))
        if not self.is_users(function):
            return
        named = _named_in(function.__code__)
        for name in named.globals:
            self._keep_entry(function.__globals__, function.__globals__, name)
        self._pending += [function.__globals__.get(name) for name in named.globals]
        self._pending += [sys.modules.get(name) for name in named.modules]
        for name in named.modules - sys.modules.keys():  # once it is imported, it can be watched
            self._keep_entry(sys.modules, sys.modules, name)
        self._pending += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and self._first_sight(id(cell), cell):
                self._pending.append(self.guards.keep_value(functools.partial(_contents, cell), name))
        if new := named.attributes - self._names:
            self._names |= new
            for owner in list(self._owners):
                self._follow(owner, new)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _random_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    modern = isinstance(generator, np.random.Generator)
    return pickle.dumps(generator.bit_generator.state if modern else generator.get_state(legacy=False))


def _package(owner: Any) -> str:
    if isinstance(owner, FunctionType):  # `functools.wraps` overwrites `__module__`
        return owner.__globals__.get("__name__", "").partition(".")[0]
    module = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
    return (module or "").partition(".")[0]


class _Named(NamedTuple):
    globals: frozenset[str]
    modules: frozenset[str]
    attributes: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _named_in(code: CodeType) -> _Named:
    """In a function and those inside it."""
    instructions = list(dis.get_instructions(code))

    def arguments(*kinds: str) -> frozenset[str]:
        return frozenset(each.argval for each in instructions if any(kind in each.opname for kind in kinds))

    names = arguments("_GLOBAL")
    strings = {each for each in code.co_consts if isinstance(each, str) and each.isidentifier()}
    attributes = arguments("_ATTR", "LOAD_METHOD", "IMPORT_FROM") | (names & {"next", *_REFLECTION})
    own = _Named(names, arguments("IMPORT_NAME"), attributes | (strings if names & {"getattr", "hasattr"} else set()))
    inner = map(_named_in, filter(inspect.iscode, code.co_consts))
    return _Named(*(frozenset[str]().union(*parts) for parts in zip(own, *inner, strict=True)))
