"""Nested tuples, lists and dicts, as arguments and results have them. Any other object is a leaf."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any


def is_mapping(tree: Any) -> bool:
    return type(tree) in (dict, OrderedDict)


def is_sequence(tree: Any) -> bool:
    return type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields"))


def map_items(function: Callable[[Any], Any], container: Any) -> Any:
    if is_mapping(container):
        return type(container)({key: function(item) for key, item in container.items()})
    return getattr(container, "_make", type(container))([function(item) for item in container])


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if is_mapping(tree) or is_sequence(tree):
        return map_items(lambda item: map_leaves(function, item), tree)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
