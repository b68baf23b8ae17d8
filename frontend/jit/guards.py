"""The conditions under which a trace is still right. They are checked on every call."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...backends.runtime.buffers import Array
from ..versioned import Versioned

_MISSING = object()


class Guards:
    def __init__(self) -> None:
        self._checked_at = Versioned.latest_change[0]
        self._versions: list[tuple[Versioned, object]] = []
        self._entries: list[tuple[Mapping[str, Any], str, Any]] = []
        self._tests: dict[Callable[[], bool], str] = {}  # each with what it watches

    def hold(self) -> bool:
        if (latest := Versioned.latest_change[0]) is not self._checked_at:
            if any(owner._version is not version for owner, version in self._versions):
                return False
            self._checked_at = latest
        for namespace, name, value in self._entries:
            if namespace.get(name, _MISSING) is not value:
                return False
        return not self._tests or all(test() for test in self._tests)

    def are_empty(self) -> bool:
        return not (self._versions or self._entries or self._tests)

    def changes(self) -> Iterator[str]:
        """What keeps them from holding."""
        for owner, version in self._versions:
            if owner._version and owner._version is not version:
                yield f"{type(owner).__name__}.{owner._version[0]}"
        yield from (
            repr(name) for namespace, name, value in self._entries if namespace.get(name, _MISSING) is not value
        )
        yield from (subject for test, subject in self._tests.items() if not test())

    def require(self, test: Callable[[], bool], subject: str) -> None:
        self._tests[test] = subject

    def keep_version(self, owner: Versioned) -> None:
        self._versions.append((owner, owner._version))

    def keep_entry(self, namespace: Mapping[str, Any], name: str) -> None:
        self._entries.append((namespace, name, namespace.get(name, _MISSING)))

    def keep_value(self, read: Callable[[], Any], name: str) -> Any:
        value = read()
        self.require(lambda: read() is value, repr(name))
        return value

    def keep_items(self, container: Any) -> tuple[Any, ...]:
        before = items_of(container)
        self.require(lambda: same_items(items_of(container), before), f"the contents of a {type(container).__name__}")
        return before

    def keep_array(self, array: Array) -> None:
        state = array.shape, array.tobytes()
        self.require(lambda: (array.shape, array.tobytes()) == state, f"the values in an array of shape {array.shape}")


def items_of(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, Mapping) else tuple(container)


def same_items(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
