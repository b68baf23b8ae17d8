"""Walks over edges that a function gives, such as those between values, scalars or tensors.

networkx walks only the edges of a graph that it holds. Neither walk recurses, so a chain may have any length.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def reachable(
    roots: Iterable[T], neighbours: Callable[[T], Iterable[T]], key: Callable[[Any], Hashable] | None = None
) -> Iterator[T]:
    """Yields the roots and all that they lead to, each once. `key` tells items apart where equality does not."""
    seen, stack = set[Any](), list(roots)
    while stack:
        item = stack.pop()
        if (name := key(item) if key else item) not in seen:
            seen.add(name)
            yield item
            stack += neighbours(item)


def postorder(roots: Sequence[T], needs: Callable[[T], Sequence[T]], wanted: Callable[[T], bool]) -> list[T]:
    """Lists each wanted item after all that it needs, depth first. The walk stops at one that is not wanted."""
    order, seen = list[T](), set[T]()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        item, is_ready = stack.pop()
        if is_ready:
            order.append(item)
        elif item not in seen and wanted(item):
            seen.add(item)
            stack.append((item, True))
            stack += [(each, False) for each in reversed(needs(item))]
    return order
