"""Records the reads that a trace makes of Python's state. None of this runs any of the user's code.

A write counts as a read of the old value. A function that has changed something therefore fails its own guards as
soon as it ends, and one that left all as it was needs no more than those guards.
"""

import gc
import sys
from collections.abc import Callable
from enum import Enum
from types import CellType, FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from ..versioned import Versioned
from .guards import MISSING, Guards, Reader, Source, is_same
from .purity import CONTAINERS, VIEWS, is_own, is_users_class, is_written_in_python


class Reads:
    """What a trace has read so far. `speculation` is the speculative trace that is under way, if there is one."""

    def __init__(self, enabled: bool) -> None:
        self.guards, self.enabled = Guards(), enabled
        self.obstacle = ""  # why no guards can show that the trace is still right
        # Ids will do: an object that is older than the trace never gets the id of one that was made in it.
        self._made: dict[int, Any] = {}  # each with its speculation
        self._outer: set[int] = set()  # those that are known to outlive the call
        self._cells: dict[int, CellType] = {}
        self._owners: dict[int, tuple[Any, dict[tuple[Reader, Any], Any]]] = {}  # each with what was read from it
        self._seen: dict[tuple[str, int], Any] = {}
        self.copies: dict[int, Any] = {}  # by the id of a list or dict argument, what the function has in its place
        self.originals: dict[int, Any] = {}  # the reverse
        self.bypasses_copy = False  # whether it has come upon such an argument itself all the same

    def give_up(self, reason: str) -> None:
        """The trace depends on something that has no guard, so it will serve only this call."""
        if self.enabled:
            self.obstacle = reason
            self.stop()

    def stop(self) -> None:
        self.enabled, self._owners, self._seen = False, {}, {}

    def is_first(self, purpose: str, value: Any) -> bool:
        """Whether something is to be recorded now, which needs recording only once."""
        if not self.enabled or (purpose, id(value)) in self._seen:
            return False
        self._seen[purpose, id(value)] = value
        return True

    def has_seen(self, purpose: str, value: Any) -> bool:
        return (purpose, id(value)) in self._seen

    # Objects that are made in the trace.

    def add_made(self, value: Any, speculation: Any) -> None:
        self._made[id(value)] = speculation

    def add_outer(self, value: Any) -> None:
        self._made.pop(id(value), None)
        self._outer.add(id(value))

    def is_outer(self, value: Any) -> bool:
        """Whether an object is known to outlive the call. Of some, only the end of the trace can tell."""
        return not self.is_made(value) and (id(value) in self._outer or self.has_seen("version", value))

    def add_outer_cells(self, function: FunctionType) -> None:
        """Notes the closure of a function that is older than the trace."""
        self._cells.update((id(cell), cell) for cell in function.__closure__ or ())

    def is_outer_cell(self, cell: CellType) -> bool:
        return id(cell) in self._cells

    def is_made(self, value: Any) -> bool:
        return id(_storage(value)) in self._made

    def is_made_in(self, value: Any, speculation: Any) -> bool:
        return self._made.get(id(_storage(value)), MISSING) is speculation

    # Reads.

    def touch(self, owner: Any) -> None:
        self.bypasses_copy |= id(owner) in self.copies

    def keep(self, read: Reader, owner: Any, key: Any) -> Any:
        """Reads a value, or MISSING, which later calls must find again."""
        self.touch(owner)
        value = read(owner, key, MISSING)
        if self.enabled and not self.is_made(owner):
            self.add_outer(self._owners.setdefault(id(owner), (owner, {}))[1].setdefault((read, key), value))
        return value

    def keep_items(self, container: Any) -> None:
        """Reads all that one of the CONTAINERS holds."""
        self.touch(container)
        if not self.is_made(container) and self.enabled:
            subject = f"the contents of a {type(container).__name__}"
            if (contents, subject) not in self._owners.get(id(container), (None, {}))[1]:
                self.keep(contents, container, subject)

    def keep_length(self, container: Any) -> None:
        self.keep(_length, container, f"the length of a {type(container).__name__}")

    def keep_member(self, container: Any, key: Any) -> bool:
        """Reads whether a dict or a set has a key."""
        return self.keep(_has, container, key)

    def global_source(self, function: FunctionType, name: str) -> Source:
        """Finds a global variable. A built-in depends on there being no global of its name."""
        if name in function.__globals__:
            return Source(dict.get, function.__globals__, name)
        self.keep(dict.get, function.__globals__, name)
        return Source(dict.get, function.__builtins__, name)

    def keep_function(self, function: FunctionType) -> None:
        self.keep(getattr, function, "__code__")  # which tools that reload a module replace
        if function.__defaults__:
            self.keep(getattr, function, "__defaults__")
        if function.__kwdefaults__:
            self.keep_items(self.keep(getattr, function, "__kwdefaults__"))

    def keep_array(self, array: np.ndarray, index: Any = ...) -> None:
        if array.dtype.hasobject:
            self.give_up("it reads an array of Python objects")
        elif self.enabled and not self.is_made(array) and (index is not ... or self.is_first("array", array)):
            self.guards.keep_array(array, index)

    def keep_version(self, owner: Versioned, is_read: Callable[[str], bool]) -> None:
        if self.is_first("version", owner) and not self.is_made(owner):
            self.guards.keep_version(owner, is_read)

    def keep_inherited(self, kind: type, name: str, after: type | None = None) -> Any:
        """Finds an attribute in a class or its bases, or in those that come `after` one, and does not bind it."""
        found = inherited(kind, name, after)
        if not is_written_in_python(kind):
            return found
        if after is None and type(found) is FunctionType and type(kind) is type:
            return self.keep(getattr, kind, name)  # one guard, in place of one for each base
        for base in _bases(kind, after):
            if name in vars(base) or not is_own(base):
                if is_written_in_python(base):
                    self.keep(dict.get, unwrapped(vars(base)), name)
                if name in vars(base):
                    break
        return found

    def keep_type(self, owner: Any) -> None:
        """Reads an object's class, which an assignment to `__class__` can change."""
        if issubclass(type(owner), Versioned) and self.has_seen("version", owner):
            return
        if is_users_class(type(owner)) and not issubclass(type(owner), type | tuple | Enum):
            self.keep(_class, owner, "an object's class")

    def keep_class(self, owner: Any, name: str) -> Any:
        """Finds an attribute in an object's class, and does not bind it."""
        self.keep_type(owner)
        return self.keep_inherited(type(owner), name)

    def keep_own(self, owner: Any, name: str) -> Any:
        """Reads an attribute from an object's own dictionary."""
        attributes = namespace(owner)
        is_known_absent = name not in attributes and self.has_seen("version", owner)
        if self.is_made(owner) or attributes is _NO_ATTRIBUTES or is_known_absent:
            return attributes.get(name, MISSING)
        return self.keep(dict.get, attributes, name)

    def has_changed_state(self) -> bool:
        """Whether the function has changed something that it read, so that to run it again would not be the same."""
        return not self.guards.hold() or any(
            not is_same(read(owner, key, MISSING), value)
            for owner, values in self._owners.values()
            for (read, key), value in values.items()
        )

    def finish(self) -> None:
        """Turns the reads into guards. An object that nothing else refers to any more cannot change, and needs none."""
        owners, self._cells = self._owners, {}
        self.stop()
        while dead := [key for key, record in owners.items() if _is_dead(record)]:
            for key in dead:
                del owners[key]
        for owner, values in owners.values():
            for (read, key), value in values.items():
                self.guards.keep_value(Source(read, owner, key), value)


def cell_source(cell: CellType, name: str) -> Source:
    return Source(_cell_contents, cell, repr(name))


def item_source(container: Any, key: Any) -> Source | None:
    """Returns None for an item that cannot be read apart from the others."""
    if isinstance(container, dict):
        return Source(dict.get, container, key)
    if isinstance(container, list) and type(key) is slice:
        bounds = key.start, key.stop, key.step
        return Source(_list_slice, container, bounds) if {*map(type, bounds)} <= {int, type(None)} else None
    return Source(_list_item, container, key) if isinstance(container, list) and type(key) is int else None


def _references(record: tuple[Any, Any]) -> int:
    return sys.getrefcount(record[0])


def _is_dead(record: tuple[Any, Any]) -> bool:
    is_view = issubclass(type(record[0]), (np.ndarray, MethodType, *VIEWS))  # it shows an object that may live on
    return not is_view and _references(record) <= _references((object(), None))


def _storage(value: Any) -> Any:
    while issubclass(type(value), np.ndarray) and value.base is not None:
        value = value.base
    return value


_NO_ATTRIBUTES: dict[str, Any] = {}


def namespace(owner: Any) -> dict[str, Any]:
    """Returns an object's own dictionary of attributes."""
    try:
        return unwrapped(object.__getattribute__(owner, "__dict__"))
    except AttributeError:
        return _NO_ATTRIBUTES


def unwrapped(value: Any) -> Any:
    """Returns the mapping that a read-only proxy shows, and any other value as it is."""
    return unwrapped(gc.get_referents(value)[0]) if type(value) is MappingProxyType else value


def inherited(kind: type, name: str, after: type | None = None) -> Any:
    for base in _bases(kind, after):
        if name in (attributes := base.__dict__):
            return attributes[name]
    return MISSING


def _bases(kind: type, after: type | None) -> tuple[type, ...]:
    return kind.__mro__ if after is None else kind.__mro__[kind.__mro__.index(after) + 1 :]


# Readers. They go by the built-in class, since a subclass's methods are the user's code.


def _built_in(container: Any) -> Any:
    kind = type(container)
    return kind if kind in CONTAINERS else next(base for base in CONTAINERS if issubclass(kind, base))


def contents(container: Any, subject: str = "", missing: Any = None) -> tuple[Any, ...]:
    """Of a dict, they are its keys and then its values."""
    if type(container) is list:
        return tuple(container)
    base = _built_in(container)
    if issubclass(base, dict):
        return (*base.__iter__(container), *base.values(container))
    return tuple(base.__iter__(container))


def _length(container: Any, subject: str, missing: Any) -> int:
    return _built_in(container).__len__(container)


def _has(container: Any, key: Any, missing: Any) -> bool:
    return _built_in(container).__contains__(container, key)


def _list_item(items: list[Any], index: int, missing: Any) -> Any:
    try:
        return list.__getitem__(items, index)
    except IndexError:
        return missing


def _list_slice(items: list[Any], bounds: tuple[Any, ...], missing: Any) -> tuple[Any, ...]:
    return tuple(list.__getitem__(items, slice(*bounds)))


def _cell_contents(cell: CellType, subject: str, missing: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return missing


def _class(owner: Any, subject: str, missing: Any) -> type:
    return type(owner)
