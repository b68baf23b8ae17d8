"""Nested tuples, lists and dicts, as arguments and results have them. Any other object is a leaf."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

_CONTAINERS = (tuple, list, dict)


def is_mapping(tree: Any) -> bool:
    return type(tree) in (dict, OrderedDict)


def is_sequence(tree: Any) -> bool:
    return type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields"))


def map_items(function: Callable[[Any], Any], container: Any) -> Any:
    if is_mapping(container):
        return type(container)({key: function(item) for key, item in container.items()})
    return getattr(container, "_make", type(container))([function(item) for item in container])


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, _CONTAINERS):
        return function(tree)
    if type(tree) is tuple:  # the commonest
        return tuple([map_leaves(function, each) if isinstance(each, _CONTAINERS) else function(each) for each in tree])
    if is_mapping(tree) or is_sequence(tree):
        return map_items(lambda item: map_leaves(function, item), tree)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _CONTAINERS) or not (is_sequence(tree) or is_mapping(tree)):
        return [tree]
    found: list[Any] = []
    for each in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(each, _CONTAINERS):
            found += leaves(each)
        else:
            found.append(each)
    return found
