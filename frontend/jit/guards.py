"""The conditions under which a trace is still right. They are checked on every call."""

import operator
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, MethodType, MethodWrapperType
from typing import Any, NamedTuple

import numpy as np

from ..versioned import Versioned

MISSING: Any = object()
Reader = Callable[[Any, Any, Any], Any]
"""Like `getattr` and `dict.get`, it takes an owner, a key, and what to return if the owner lacks the key."""

_BY_EQUALITY = (int, str, bytes, range, MethodType, BuiltinMethodType, MethodWrapperType)
_SCALARS = (int, float, str, np.number, type(None))


class Source(NamedTuple):
    """A place in Python's state."""

    read: Reader
    owner: Any
    key: Any

    def value(self) -> Any:
        return self.read(self.owner, self.key, MISSING)

    def describe(self) -> str:
        if self.read is getattr:
            is_named = isinstance(self.owner, type) or self.key in ("__code__", "__defaults__")
            return f"{self.owner.__name__ if is_named else type(self.owner).__name__}.{self.key}"
        if self.read is dict.get:
            return repr(self.key)
        return self.key if isinstance(self.key, str) else f"an item of a {type(self.owner).__name__}"


class _Snapshot:
    """The attributes of a Versioned object.

    `is_read` tells the names that cellc's own code may read. Of any other number or string, a change does not matter
    here: if the user's code reads it, it has a guard of its own.
    """

    def __init__(self, owner: Versioned, is_read: Callable[[str], bool]) -> None:
        self.owner, self.is_read = owner, is_read
        self.version, self.attributes = owner._version, dict(vars(owner))

    def changes(self) -> list[str]:
        before, now = self.version or {}, self.owner._version or {}
        return [name for name, stamp in now.items() if stamp is not before.get(name) and self._matters(name)]

    def _matters(self, name: str) -> bool:
        old, new = self.attributes.get(name, MISSING), vars(self.owner).get(name, MISSING)
        if old is MISSING:
            return True
        is_unread = isinstance(old, _SCALARS) and isinstance(new, _SCALARS) and not self.is_read(name)
        return not is_unread and not is_same(old, new)


class Guards:
    def __init__(self) -> None:
        self._checked_at = Versioned.latest_change[0]
        self._snapshots: list[_Snapshot] = []
        self._values: list[tuple[Reader, Any, Any, Any]] = []  # each source, flat for speed, and its value
        self._tests: dict[Callable[[], bool], str] = {}  # each with what it watches

    def hold(self) -> bool:
        if (latest := Versioned.latest_change[0]) is not self._checked_at:
            for snapshot in self._snapshots:
                if snapshot.owner._version is not snapshot.version and snapshot.changes():
                    return False
            self._checked_at = latest
        try:
            for read, owner, key, value in self._values:
                if (now := read(owner, key, MISSING)) is not value and not is_same(now, value):
                    return False
            return not self._tests or all(test() for test in self._tests)
        except Exception:  # a new trace meets the error again, at the user's line
            return False

    def are_empty(self) -> bool:
        return not (self._snapshots or self._values or self._tests)

    def containers(self) -> frozenset[int]:
        """The ids of the lists and dicts that were read from some place."""
        values = (each for *_, value in self._values for each in (value if type(value) is tuple else [value]))
        return frozenset(id(each) for each in values if issubclass(type(each), list | dict))

    def changes(self) -> Iterator[str]:
        """Says in words what keeps the guards from holding."""
        yield from (source.describe() for source, _, _ in self.changed_values())
        for snapshot in self._snapshots:
            yield from (f"{type(snapshot.owner).__name__}.{name}" for name in snapshot.changes())
        yield from (subject for test, subject in self._tests.items() if _attempted(test) is not True)

    def changed_values(self) -> Iterator[tuple[Source, Any, Any]]:
        """Gives each source that has changed, with its old value and its new one."""
        for read, owner, key, old in self._values:
            source = Source(read, owner, key)
            if not is_same(new := _attempted(source.value), old):
                yield source, old, new

    def require(self, test: Callable[[], bool], subject: str) -> None:
        self._tests[test] = subject

    def keep_value(self, source: Source, value: Any) -> None:
        self._values.append((source.read, source.owner, source.key, value))

    def keep_version(self, owner: Versioned, is_read: Callable[[str], bool]) -> None:
        self._snapshots.append(_Snapshot(owner, is_read))

    def keep_array(self, array: Any, index: Any = ...) -> None:
        """Guards the elements that an index selects."""

        def state() -> Any:
            part = array if index is ... else np.asarray(array[index])
            return part.shape, part.dtype, part.tobytes()

        before = state()
        self.require(lambda: state() == before, f"the values in an array of shape {array.shape}")


def _attempted(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:
        return error


def is_same(a: Any, b: Any) -> bool:
    """Whether a function could tell two values apart by nothing but their addresses. 0.0 is not -0.0, nor 1 1.0."""
    if a is b:
        return True
    if (kind := type(a)) is not type(b):
        return False
    if kind is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    if kind is float or kind is complex:
        return repr(a) == repr(b)
    if kind in _BY_EQUALITY or issubclass(kind, np.dtype):
        return a == b
    return issubclass(kind, np.number | np.bool_) and a.tobytes() == b.tobytes()
