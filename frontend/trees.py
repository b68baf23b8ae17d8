"""Nested tuples, lists and dicts, as arguments and results have them. Any other object is a leaf."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any


def is_mapping(tree: Any) -> bool:
    return type(tree) in (dict, OrderedDict)


def is_sequence(tree: Any) -> bool:
    return type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields"))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if is_mapping(tree):
        return type(tree)({key: map_leaves(function, item) for key, item in tree.items()})
    if is_sequence(tree):
        return getattr(tree, "_make", type(tree))([map_leaves(function, item) for item in tree])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
