"""How a Program's arguments and results are named and nested. Its graph takes and gives flat lists of arrays.

A tree is the Python value itself, with a number in the place of each array: `{"logits": 0, "past": ((1, 2), None)}`.
The numbers count up from 0.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, TypeAlias

from ...ir.errors import ArgumentTypeError, UnsupportedError
from ...ir.types import TensorType

Tree: TypeAlias = Any
MAX_DEPTH = 32

_Collect: TypeAlias = Callable[[Any, list[Any]], None]
_Build: TypeAlias = Callable[[Sequence[Any]], Any]


class Signature:
    """`arguments` has a tree for each argument's name, in the order in which a call may give them by position.

    counts     of the arrays among the arguments, and among the results
    is_flat    whether each argument is one array
    names      of the results, if a model's file gives them some
    unflatten  makes the function's result of the graph's results
    """

    def __init__(self, arguments: dict[str, Tree], results: Tree, names: Sequence[str] = ()) -> None:
        self.arguments, self.results, self.names = arguments, results, tuple(names)
        self.counts = len(list(paths(arguments))), len(list(paths(results)))
        self.is_flat = all(map(_is_array, arguments.values()))
        self.unflatten = _builder(results)
        self._collectors = [_collector(tree, name) for name, tree in arguments.items()]

    @staticmethod
    def flat(names: Sequence[str], results: int, single: bool) -> Signature:
        """For a bare graph. A `single` result is returned as it is, and others in a tuple."""
        return Signature({name: number for number, name in enumerate(names)}, 0 if single else tuple(range(results)))

    def __repr__(self) -> str:
        return f"Signature({self.arguments}, {self.results})"

    def flatten(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Returns what a call has in the place of each of the graph's arguments."""
        if keywords or len(args) != len(self.arguments):
            args = self._in_order(args, keywords)
        found: list[Any] = []
        for collect, value in zip(self._collectors, args, strict=True):
            collect(value, found)
        return found

    def _in_order(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        given = dict(zip(self.arguments, args, strict=False))
        if len(args) > len(given):
            raise self._refusal(f"got {len(args)}")
        for name in keywords:
            if name in given or name not in self.arguments:
                raise self._refusal(f"got {name!r} twice" if name in given else f"has none named {name!r}")
        given.update(keywords)
        if missing := [name for name, tree in self.arguments.items() if name not in given and tree is not None]:
            raise self._refusal(f"got no {missing[0]!r}")
        return list(map(given.get, self.arguments))

    def _refusal(self, problem: str) -> ArgumentTypeError:
        return ArgumentTypeError(f"The program takes the arguments ({', '.join(self.arguments)}), but {problem}.")

    def result_names(self) -> list[str]:
        """Those given, or each array's path in a dict or a namedtuple, or else output0, output1 and so on."""
        if self.names:
            return list(self.names)
        if isinstance(self.results, dict) or _is_named(self.results):
            return list(paths(self.results))
        return [f"output{number}" for number in range(self.counts[1])]

    def to_json(self) -> Any:
        arguments = [[name, _to_json(tree)] for name, tree in self.arguments.items()]
        names = {"names": list(self.names)} if self.names else {}
        return {"arguments": arguments, "results": _to_json(self.results), **names}

    @staticmethod
    def from_json(data: Any) -> Signature:
        """Raises a ValueError for anything that `to_json` does not give."""
        match data:
            case {"arguments": arguments, "results": results}:
                named = _from_json({"dict": arguments}, itertools.count(), 0)
                tree, names = _from_json(results, itertools.count(), 0), data.get("names", [])
                fits = isinstance(names, list) and len(names) in (0, len(list(paths(tree))))
                if fits and all(isinstance(name, str) for name in (*named, *names)):
                    return Signature(named, tree, names)
        raise ValueError("it needs named arguments, and results")


# Trees.


def _is_array(tree: Tree) -> bool:
    return type(tree) is int


def _is_named(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields") and not isinstance(value, TensorType)


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """A container's keys and items. Anything else has None."""
    if type(value) in (dict, OrderedDict):
        return list(value.items())
    if _is_named(value):
        return list(zip(value._fields, value, strict=True))
    return list(enumerate(value)) if type(value) in (tuple, list) else None


def _maker(container: Any) -> Callable[[Sequence[Any]], Any]:
    """A function that makes such a container of other items."""
    if isinstance(container, dict):
        keys = list(container)
        return lambda items: dict(zip(keys, items, strict=True))
    return getattr(container, "_make", type(container))


def split(value: Any) -> tuple[Tree, list[Any]]:
    """Returns a nested value's tree, and what its numbers stand for."""
    found: list[Any] = []

    def tree_of(part: Any, depth: int) -> Tree:
        if part is None:
            return None
        if (items := _items(part)) is None:
            found.append(part)
            return len(found) - 1
        if depth == MAX_DEPTH:
            raise UnsupportedError(f"cannot nest tuples, lists and dicts more than {MAX_DEPTH} deep.")
        if wrong := [key for key, _ in items if type(key) not in (str, int)]:
            raise UnsupportedError(f"needs strings or ints as the keys of a dict, but got {wrong[0]!r}.")
        return _maker(part)([tree_of(item, depth + 1) for _, item in items])

    return tree_of(value, 0), found


def join(tree: Tree, arrays: Sequence[Any]) -> Any:
    """The inverse of `split`."""
    return _builder(tree)(arrays)


def paths(tree: Tree, *keys: Any) -> Iterator[str]:
    """For each array, the keys, fields and positions that lead to it, as in "past.0.key"."""
    if _is_array(tree):
        yield ".".join(map(str, keys))
    for key, item in _items(tree) or ():
        yield from paths(item, *keys, key)


# What each call runs. These functions look at a tree once, and return closures that no longer have to.


def _builder(tree: Tree) -> _Build:
    if _is_array(tree):
        return itemgetter(tree)
    if (items := _items(tree)) is None:
        return lambda arrays: None
    make, parts = _maker(tree), [item for _, item in items]
    if len(parts) > 1 and all(map(_is_array, parts)):
        take = itemgetter(*parts)
        return take if make is tuple else lambda arrays: make(take(arrays))
    builders = list(map(_builder, parts))
    return lambda arrays: make([build(arrays) for build in builders])


def _collector(tree: Tree, path: str) -> _Collect:
    """A list may stand for a tuple and the reverse, and any mapping with the same keys for a dict."""
    if _is_array(tree):
        return lambda value, found: found.append(value)
    items = _items(tree) or []
    count, keys, kind = len(items), [key for key, _ in items], type(tree)
    is_last = all(_is_array(item) for _, item in items)
    collectors = [_collector(item, f"{path}.{key}") for key, item in items]

    def ordered(value: Any) -> Sequence[Any]:
        if tree is None:
            if value is None:
                return ()
        elif kind is dict:
            if isinstance(value, Mapping) and value.keys() == tree.keys():
                return [value[key] for key in keys]
        elif isinstance(value, tuple | list) and len(value) == count and _fields_agree(tree, value):
            return value
        raise ArgumentTypeError(f"The program needs {_described(tree)} as {path}, but got {_described(value)}.")

    usual = kind if isinstance(tree, tuple | list) else None

    def collect(value: Any, found: list[Any]) -> None:
        if type(value) is not usual or len(value) != count:
            value = ordered(value)
        if is_last:
            found += value
        else:
            for collect_item, item in zip(collectors, value, strict=False):
                collect_item(item, found)

    return collect


def _fields_agree(a: Any, b: Any) -> bool:
    return not (_is_named(a) and _is_named(b)) or a._fields == b._fields


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if _is_named(value):
        return f"a {type(value).__name__}({', '.join(value._fields)})"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else "an array" if hasattr(value, "shape") else f"a {type(value).__name__}"


# As JSON.


def _to_json(tree: Tree) -> Any:
    if (items := _items(tree)) is None:
        return None if tree is None else "array"
    pairs = [[key, _to_json(item)] for key, item in items]
    if _is_named(tree):
        return {"namedtuple": pairs, "name": type(tree).__name__}
    return {type(tree).__name__: pairs if isinstance(tree, dict) else [item for _, item in pairs]}


def _from_json(data: Any, numbers: Iterator[int], depth: int) -> Tree:
    def by_key(pairs: list[Any]) -> dict[Any, Tree]:
        if not all(isinstance(pair, list) and len(pair) == 2 and type(pair[0]) in (str, int) for pair in pairs):
            raise ValueError("an item has no key")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("two items have one key")
        return {key: _from_json(item, numbers, depth + 1) for key, item in pairs}

    match data:
        case None:
            return None
        case "array":
            return next(numbers)
        case _ if depth == MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        case {"tuple": list(items)} | {"list": list(items)}:
            return (tuple if "tuple" in data else list)(_from_json(item, numbers, depth + 1) for item in items)
        case {"dict": list(pairs)}:
            return by_key(pairs)
        case {"namedtuple": list(pairs), "name": str(name)}:
            fields = by_key(pairs)
            return _named_tuple(name, tuple(fields), tuple(fields.values()))
    raise ValueError("a part is no array, tuple, list, dict or namedtuple")


def _named_tuple(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return _named_tuple_class(name, fields)._make(items)


@cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    """It stands in for the user's class, which a file does not hold. No module has it, so it pickles by its fields."""
    kind: Any = namedtuple("Stored", fields, rename=True)  # pyright: ignore
    kind.__name__ = kind.__qualname__ = name
    kind.__reduce__ = lambda self: (_named_tuple, (name, fields, tuple(self)))
    return kind
