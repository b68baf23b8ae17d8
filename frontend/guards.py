"""Notices when Python state that a trace depends on has changed.

Cells, Parameters and operator objects count their own changes. Everything else is found by reading the bytecode
of the user's functions for the globals, closure variables and attribute chains that they name.
"""

import dis
import functools
import inspect
import operator
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from .versioned import Versioned

MAX_DEPTH = 4  # of containers and objects inside each other, below the end of a named chain
_MISSING = object()
_ATOMS = (int, float, complex, str, bytes, type(None), np.generic)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Guards:
    def __init__(self) -> None:
        self._checked_at = Versioned.latest_change[0]
        self._versions: dict[int, tuple[Versioned, object]] = {}
        self._entries: list[tuple[Mapping[str, Any], str, Any]] = []
        self._tests: list[Callable[[], bool]] = []
        self._seen: dict[Any, Any] = {}  # holds the objects, so that their ids stay theirs
        self._packages: set[str] = set()

    def hold(self) -> bool:
        if (latest := Versioned.latest_change[0]) is not self._checked_at:
            if any(owner._version is not version for owner, version in self._versions.values()):
                return False
            self._checked_at = latest
        for namespace, name, value in self._entries:
            if namespace.get(name, _MISSING) is not value:
                return False
        return not self._tests or all(test() for test in self._tests)

    def require(self, test: Callable[[], bool]) -> None:
        self._tests.append(test)

    def watch_array(self, array: np.ndarray) -> None:
        if self._first_sight(("array", id(array)), array):
            state = array.shape, array.tobytes()
            self.require(lambda: (array.shape, array.tobytes()) == state)

    def watch_version(self, root: Versioned) -> None:
        """An object, and all that it holds of its own sort."""
        stack: list[Any] = [root]
        while stack:
            if isinstance(each := stack.pop(), tuple | list):
                stack += [item for item in each if isinstance(item, Versioned)]
            elif isinstance(each, Versioned) and id(each) not in self._versions:
                self._versions[id(each)] = each, each._version
                stack += vars(each).values()

    def watch_call(self, function: Any) -> None:
        """A function that is being traced. Its package counts as the user's, wherever that is installed."""
        self._packages.add(_package(function))
        self.watch(function)

    def watch_method(self, owner: Any, name: str) -> None:
        self._packages.add(_package(type(owner)))
        self._follow(owner, [name], 0)

    def watch(self, value: Any, depth: int = 0) -> None:
        """All that code could read from an object."""
        if isinstance(value, _ATOMS) or depth > MAX_DEPTH or not self._first_sight(id(value), value):
            return
        match value:
            case Versioned():
                self.watch_version(value)
            case np.ndarray():
                self.watch_array(value)
            case FunctionType():
                self._scan(value, _MISSING)
            case MethodType(__func__=FunctionType() as function):
                self._scan(function, value.__self__)
            case BuiltinMethodType():
                self.watch(value.__self__, depth)
            case functools.partial():
                self.watch((value.func, *value.args, *value.keywords.values()), depth)
            case tuple():
                for item in value:
                    self.watch(item, depth + 1)
            case dict():
                self._watch_items(lambda: (*value.keys(), *value.values()), depth)
            case list() | set() | deque():
                self._watch_items(lambda: value, depth)
            case _ if not isinstance(value, type | ModuleType) and self._is_record(value):
                self.watch(getattr(value, "__dict__", None), depth)
                for name in ["__call__", *getattr(type(value), "__slots__", ())]:
                    self._follow(value, (name,), depth + 1)

    def _watch_items(self, items: Callable[[], Any], depth: int) -> None:
        before = tuple(items())
        self.require(lambda: len(now := items()) == len(before) and all(map(operator.is_, now, before)))
        self.watch(before, depth)

    def _first_sight(self, key: Any, owner: Any) -> bool:
        fresh = key not in self._seen
        self._seen[key] = owner
        return fresh

    def _is_users(self, owner: Any) -> bool:
        """Whether a function, class or module is the user's own, and not a library's."""
        package = _package(owner)
        if package in ("cellc", "mindspore", "builtins") or package in sys.builtin_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or package == "__main__" or not file.startswith(_LIBRARY_FOLDERS)

    def _is_record(self, value: Any) -> bool:
        return self._is_users(type(value)) or type(value).__name__ in ("Namespace", "SimpleNamespace")

    def _entry(self, owner: Any, namespace: Mapping[str, Any], name: str) -> Any:
        value = namespace.get(name, _MISSING)
        if self._first_sight((id(owner), name), owner):
            self._entries.append((namespace, name, value))
        return value

    def _scan(self, function: FunctionType, instance: Any) -> None:
        if not self._first_sight((id(function), id(instance)), (function, instance)):
            return
        if isinstance(wrapped := getattr(function, "__wrapped__", None), FunctionType):
            self._scan(wrapped, instance)
        if not self._is_users(function):
            return
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self.watch((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))
        for is_global, name, *attributes in _chains(code):
            if is_global:
                root = self._entry(function.__globals__, function.__globals__, name)
            elif name in cells:
                root = self._closure_value(cells[name])
            else:
                root = instance if code.co_argcount and name == code.co_varnames[0] else _MISSING
            if name == "super" and instance is not _MISSING:
                for base in type(instance).__mro__:
                    if isinstance(inherited := vars(base).get(function.__name__), FunctionType):
                        self._scan(inherited, instance)
            self._follow(root, attributes, 0)

    def _closure_value(self, cell: CellType) -> Any:
        def read() -> Any:
            try:
                return cell.cell_contents
            except ValueError:
                return _MISSING

        value = read()
        if self._first_sight(id(cell), cell):
            self.require(lambda: read() is value)
        return value

    def _follow(self, value: Any, attributes: Any, depth: int) -> None:
        """Guard each link of `value.a.b`, without running the user's code, then whatever the chain ends in."""
        for name in attributes:
            if value is _MISSING or (isinstance(value, ModuleType | type) and not self._is_users(value)):
                return
            if isinstance(value, np.ndarray) and name in ("shape", "ndim", "size", "dtype"):
                return  # its contents are not read
            if (found := self._attribute(value, name)) is _MISSING:
                break
            value = found
        if value is not _MISSING:
            self.watch(value, depth)

    def _attribute(self, owner: Any, name: str) -> Any:
        own = _MISSING
        if isinstance(owner, Versioned):
            self.watch_version(owner)
            own = vars(owner).get(name, _MISSING)
        elif isinstance(owner, ModuleType) or (self._is_record(owner) and hasattr(owner, "__dict__")):
            own = self._entry(owner, vars(owner), name)
        if own is not _MISSING:
            return own
        for base in filter(self._is_users, (owner if isinstance(owner, type) else type(owner)).__mro__):
            match found := self._entry(base, vars(base), name):
                case property(fget=FunctionType() as getter):
                    self._scan(getter, owner)
                    return None
                case MemberDescriptorType():  # a slot
                    value = getattr(owner, name, _MISSING)
                    self.require(lambda value=value: getattr(owner, name, _MISSING) is value)
                    return value
                case FunctionType() | staticmethod() | classmethod():
                    return found.__get__(None, owner) if isinstance(owner, type) else found.__get__(owner, type(owner))
            if found is not _MISSING:
                return found
        return _MISSING


def _package(owner: Any) -> str:
    module = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
    return (module or "").partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _chains(code: CodeType) -> tuple[tuple[Any, ...], ...]:
    """Each `name.a.b` in a function and those inside it, as (whether the name is global, name, "a", "b")."""
    return tuple(dict.fromkeys(_read_chains(code)))


def _read_chains(code: CodeType) -> Iterator[tuple[Any, ...]]:
    chain: tuple[Any, ...] = ()
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        if kind == "EXTENDED_ARG":
            continue
        if chain and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            chain += (name,)
            continue
        if chain:
            yield chain
        chain = ()
        if kind in ("LOAD_GLOBAL", "LOAD_DEREF") or "LOAD_FAST" in kind:
            *earlier, last = name if isinstance(name, tuple) else (name,)  # Python 3.13 loads two at once
            yield from ((False, each) for each in earlier)
            chain = (kind == "LOAD_GLOBAL", last)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _read_chains(inner)
