"""Objects that say when they change, so that a call need not compare every attribute of a model."""

from typing import Any, ClassVar

_MISSING = object()
_PLAIN = (bool, int, str)


class Versioned:
    """The base of Cells, Parameters and operator objects."""

    latest_change: ClassVar = [object()]  # a list, since writing to a class would flush Python's method caches
    _version: dict[str, object] | None = None  # a stamp for each name that was touched. Each change makes a new dict

    def touch(self, name: str) -> None:
        stamp = object()
        self.__dict__["_version"] = {**(self._version or {}), name: stamp}
        Versioned.latest_change[0] = stamp

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name, _MISSING)
        object.__setattr__(self, name, value)
        if old is not value and not (type(old) is type(value) in _PLAIN and old == value):
            self.touch(name)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self.touch(name)
